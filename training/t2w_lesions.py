"""Tune each FLAIR lesion network for T2w and PDw, without the patients of its fold.

The raters drew on FLAIR, so the networks learn what a FLAIR would have shown.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bids_msresponse.imaging.contrasts import FLAIR, T1W, T2W
from bids_msresponse.imaging.sampling import average_onto, resample, smooth
from bids_msresponse.imaging.template import Tissue
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from training.lesions import PATCH, Stack, add_lesions, batch_loss, thicken
from training.networks import LesionNetwork, export, load_exported, train
from training.prepare import arguments
from training.raters import LESIONS, load_visit, rated_mask, rated_visits
from training.split import FOLDS

STEPS, RATE = 4000, 2e-3
THICK_SHARE = 0.6
WITHOUT_T1W = 0.35  # Beyond the share of patches from which `Stack` takes the T1w.
# No public set has PDw with masks. A blend of FLAIR and T2w has its grey fluid and bright lesions.
FLAIR_IN_PDW = (0.5, 0.7)

Rated = dict[str, tuple[Visit, Volume]]


def _imitated_t2w(visit: Visit, mask: Volume, rng: np.random.Generator) -> Volume:
    """A FLAIR with its fluid bright, its cortex brighter and its lesions as a T2w has them."""
    flair = visit.scans[FLAIR]
    priors = resources.priors()
    brain = priors.with_data(1 - priors.data[..., Tissue.OUTSIDE]).moved(visit.template_to_visit)
    within = np.minimum(4 * resample(brain, flair.grid).data, 1)
    t1w = average_onto(visit.scans[T1W], flair.grid).data
    lesion = np.minimum(2 * smooth(resample(mask, flair.grid), 1).data, 1)
    dark_t1w = np.interp(t1w, [0.02, 0.15, 0.4, 0.85], [0, 1, 1, 0])
    fluid = within * np.sqrt(dark_t1w * np.interp(flair.data, [0.25, 1.15], [1, 0]))
    grey = np.interp(t1w, [0.6, 1.15], [1, 0])
    tissue = np.maximum(flair.data, 0.9 * within) * (0.85 + rng.uniform(0.1, 0.4) * grey)
    tissue += lesion * rng.uniform(0, 0.6) * np.maximum(flair.data - 1.1, 0)
    return flair.with_data((tissue + fluid * (rng.uniform(1.7, 2.8) - tissue)).astype(np.float32))


def _stacks(patients: Rated, rng: np.random.Generator) -> Iterator[tuple[str, Stack]]:
    """Each patient as scanned, as a PDw, and with the lesions of the others painted in.

    A patient who has no T2w gets an imitation.
    """
    shapes = [m.moved(np.linalg.inv(v.template_to_visit)) for v, m in patients.values()]
    for name, (visit, mask) in patients.items():
        t2w, t1w = visit.scans.get(T2W) or _imitated_t2w(visit, mask, rng), visit.scans[T1W]
        share, flair = resample(mask, t2w.grid), resample(visit.scans[FLAIR], t2w.grid).data
        pdw = t2w.with_data(t2w.data + np.float32(rng.uniform(*FLAIR_IN_PDW)) * (flair - t2w.data))
        real = t2w, t1w, share
        painted = [add_lesions(real, shapes[k], visit, rng) for k in rng.choice(len(shapes), 2)]
        versions = [real, real, real, (pdw, t1w, share), *painted]
        thick = name.startswith("ms-thick")
        if not thick:
            versions[1], versions[4] = thicken(real, rng), thicken(painted[0], rng)
        if T2W not in visit.scans:
            versions = versions[1::2]
        for scan, anatomy, truth in versions:
            if rng.random() < WITHOUT_T1W:
                anatomy = scan.with_data(np.ones_like(scan.data))
            stack = Stack((scan, anatomy, truth), visit.template_to_visit, rng)
            yield "thick" if thick else "thin", stack


def tune(fold: int, patients: Rated, work: Path) -> None:
    """Write one fold's network to the package's resources."""
    kept = {name: own for name, own in patients.items() if not name.startswith(FOLDS[fold])}
    stacks: dict[str, list[Stack]] = {}
    for source, stack in _stacks(kept, np.random.default_rng(fold)):
        stacks.setdefault(source, []).append(stack)
    shares = {"thick": THICK_SHARE, "thin": 1 - THICK_SHARE} if "thin" in stacks else {"thick": 1}
    network, example = LesionNetwork(), torch.zeros(1, 9, PATCH, PATCH)
    load_exported(network, example, resources.RESOURCES / f"lesions-{fold}.onnx")
    network.to(memory_format=torch.channels_last)
    loss = partial(batch_loss, network, stacks, shares)
    train(network, loss, STEPS, work / f"t2w-lesions-{fold}.pt", RATE)
    export(network, {"slices": example}, resources.RESOURCES / f"t2w-lesions-{fold}.onnx")


def main() -> None:
    args = arguments(__doc__).parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    patients = {}
    for name in rated_visits(args.data, "ms-*"):
        visit = load_visit(args.data, name, (T1W, FLAIR, T2W))
        patients[name] = visit, rated_mask(args.data, name, LESIONS, visit)
    for fold in range(len(FOLDS)):
        tune(fold, patients, args.work)


if __name__ == "__main__":
    main()
