"""Train one lesion network, without the patients of its fold."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import from_matvec
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from bids_msresponse.imaging.contrasts import FLAIR, T1W
from bids_msresponse.imaging.lesions import network_slices, view_axes
from bids_msresponse.imaging.sampling import average_onto, resample
from bids_msresponse.imaging.template import GRID, white_matter_prior
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.simulate.acquisition import (
    add_bias_and_noise,
    random_field,
    random_pose,
    slab_average,
)
from training.networks import LesionNetwork, export, train
from training.prepare import arguments, lesion_shapes, load
from training.split import FOLDS
from training.synthesis import draw_brain, draw_scan, pick_person

PATCH, BATCH = 64, 16
SOURCE_SHARES = {"thick": 0.42, "thin": 0.28, "synthetic": 0.3}
SYNTHETIC_HEADS = 36

Scans = tuple[Volume, Volume, Volume]  # FLAIR, T1w and the lesions' share of each FLAIR voxel


class Stack:
    """One scan's network input with the true mask as last channel, and where to cut patches."""

    def __init__(
        self, scans: Scans, template_to_visit: np.ndarray, rng: np.random.Generator
    ) -> None:
        flair, t1w, mask = scans
        priors = resources.priors().moved(template_to_visit)
        slices = network_slices(flair, t1w, priors, rng.choice(view_axes(flair)))
        truth = resample(mask, slices.grid).data > 0.45
        self.data = torch.from_numpy(np.concatenate([slices.data, truth[..., None]], -1)).half()
        brain = slices.data[..., 4] > 0.2
        bright = brain & ~truth & (slices.data[..., 0] > 0.35)
        places = (np.argwhere(where).astype(np.int16) for where in (brain, bright, truth))
        self.places = [p for p in places if len(p)]

    def patch(self, rng: np.random.Generator) -> Tensor:
        """(channel, `PATCH`, `PATCH`), turned, scaled and with a new contrast and noise."""
        pool = self.places[rng.integers(len(self.places))]
        k, *centre = pool[rng.integers(len(pool))]
        plane = self.data[k].permute(2, 0, 1).float()[None]
        size = np.array(plane.shape[2:])
        angle = rng.uniform(-0.35, 0.35)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = turn * rng.choice([-1, 1], 2) * rng.uniform(0.85, 1.2) * PATCH / size[::-1, None]
        shift = (2 * (centre + rng.uniform(-20, 20, 2)) + 1) / size - 1
        theta = torch.tensor(np.column_stack([linear, shift[::-1]]), dtype=torch.float32)[None]
        with torch.autocast("cpu", enabled=False):
            grid = functional.affine_grid(theta, [1, 1, PATCH, PATCH], align_corners=False)
            x = functional.grid_sample(plane, grid, padding_mode="border", align_corners=False)[0]
        for channels, spread in ((slice(0, 3), 0.22), (slice(3, 4), 0.4)):
            scan = (x[channels] / 2 + 1).clamp(min=0)
            scan = scan ** float(np.exp(rng.normal(0, spread))) * rng.normal(1, 0.035)
            noise = rng.standard_normal(scan.shape, np.float32) * rng.uniform(0, 0.22) ** 2
            x[channels] = 2 * (scan + torch.from_numpy(noise)).clamp(0, 3) - 2
        if rng.random() < 0.12:
            x[3] = 0  # A visit without T1w.
        if rng.random() < 0.5:
            x[[1, 2]] = x[[2, 1]]
        return x


def thicken(scans: Scans, rng: np.random.Generator) -> Scans:
    """Thin scans as thick slices, in any direction."""
    spacing = np.ones(3)
    spacing[rng.choice(3, p=[0.15, 0.15, 0.7])] = rng.uniform(2.5, 7.5)
    pose = random_pose(scans[0].grid, 12, 3, rng)
    flair, mask = (slab_average(scans[i], spacing, pose, 0.85) for i in (0, 2))
    return flair, scans[1], mask


def _new_contrast(scans: Scans, rng: np.random.Generator) -> Scans:
    """As from a 3D FLAIR sequence, where cortex can be nearly as bright as lesions."""
    flair, t1w, mask = scans
    lesion = np.minimum(3 * ndimage.gaussian_filter(mask.data, 1.5 / flair.grid.spacing), 1)
    grey = np.interp(average_onto(t1w, flair.grid).data, [0.45, 0.7, 0.9, 1.1], [0, 1, 1, 0])
    data = flair.data - rng.uniform(0.1, 0.5) * np.maximum(flair.data - 1.1, 0)
    data *= 1 + rng.uniform(0.05, 0.3) * (grey * (1 - lesion) - 0.4)
    data += rng.uniform(0, 1) * (data - ndimage.gaussian_filter(data, 1 / flair.grid.spacing))
    return flair.with_data(np.maximum(data, 0)), t1w, mask


def add_lesions(scans: Scans, shape: Volume, visit: Visit, rng: np.random.Generator) -> Scans:
    """Paint another patient's lesions into this one's white matter."""
    flair, t1w, mask = scans
    place = visit.template_to_visit @ from_matvec(np.diag([rng.choice([-1, 1]), 1, 1]))
    place = place @ random_pose(GRID, 5, 5, rng)
    white = white_matter_prior(resources.priors()).moved(visit.template_to_visit)
    t1w = average_onto(t1w, flair.grid)
    share = average_onto(shape.moved(place), flair.grid).data
    share *= (resample(white, flair.grid).data > 0.5) & (t1w.data > 0.95) & (flair.data > 0.7)
    share = ndimage.gaussian_filter(share, 0.7 / flair.grid.spacing) * (mask.data < 0.5)
    vary = np.exp(0.2 * random_field(flair.grid, 12, rng).data)
    return (
        flair.with_data(flair.data + share * vary * rng.uniform(0.35, 0.9)),
        t1w.with_data(t1w.data * (1 - share * vary * rng.uniform(0, 0.3))),
        mask.with_data(np.maximum(mask.data, share)),
    )


def _stacks(data: Path, work: Path, fold: int) -> Iterator[tuple[str, Stack]]:
    rng = np.random.default_rng(fold)
    held_out = FOLDS[fold]
    patients = {
        n: p for n, p in load(work / "patients.pickle").items() if not n.startswith(held_out)
    }
    if "ms-isotropic" in held_out:
        shapes = [m.moved(np.linalg.inv(v.template_to_visit)) for v, m in patients.values()]
    else:
        shapes = lesion_shapes(data)
    for name, (visit, mask) in patients.items():
        scans = visit.scans[FLAIR], visit.scans[T1W], mask.with_data(mask.data.astype(np.float32))
        extra = [
            add_lesions(scans, shapes[rng.integers(len(shapes))], visit, rng) for _ in range(2)
        ]
        if name.startswith("ms-thick"):
            source, versions = "thick", [scans] * 4 + extra + [_new_contrast(scans, rng)]
        else:
            thin = [scans, extra[0], *(_new_contrast(s, rng) for s in (scans, scans, *extra))]
            source, versions = "thin", thin + [thicken(s, rng) for s in (scans, scans, thin[-1])]
        made = {id(v): Stack(v, visit.template_to_visit, rng) for v in versions}
        # One patient's three visits must not outweigh the others.
        repeats = 1 if name.startswith("ms-followup/sub-14") or source == "thick" else 2
        yield from [(source, made[id(v)]) for v in versions] * repeats
    people = load(work / "anatomy.pickle")
    for i in range(SYNTHETIC_HEADS):
        brain = draw_brain(pick_person(people, rng), shapes, GRID, rng)
        stripped = rng.random() < 0.4
        flair, t1w = (draw_scan(brain, is_flair, rng, stripped) for is_flair in (True, False))
        scans = flair, t1w, flair.with_data(brain.lesions.astype(np.float32))
        flair, t1w, mask = scans if i % 3 else thicken(scans, rng)
        noisy = add_bias_and_noise(flair, 0.03, rng.uniform(0.01, 0.05), rng)
        yield "synthetic", Stack((noisy, t1w, mask), np.eye(4), rng)


def batch_loss(
    network: LesionNetwork,
    stacks: dict[str, list[Stack]],
    shares: dict[str, float],
    rng: np.random.Generator,
) -> Tensor:
    """Soft Dice and cross-entropy on a batch of patches, drawn from each source by its share."""
    sources = rng.choice(list(shares), BATCH, p=list(shares.values()))
    x = torch.stack([stacks[s][rng.integers(len(stacks[s]))].patch(rng) for s in sources])
    logits = network(x[:, :-1].contiguous(memory_format=torch.channels_last))[:, 0].float()
    truth, p = x[:, -1], logits.sigmoid()
    # Dice over pairs of patches, so that heavy lesion loads do not drown light ones.
    overlap, size = (a.reshape(BATCH // 2, -1).sum(1) for a in (p * truth, p + truth))
    dice = ((2 * overlap + 20) / (size + 20)).mean()
    return 1 - dice + 3 * functional.binary_cross_entropy_with_logits(logits, truth)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("fold", type=int, choices=range(len(FOLDS)))
    parser.add_argument("--steps", type=int, default=9000)
    args = parser.parse_args()
    torch.manual_seed(args.fold)
    stacks: dict[str, list[Stack]] = {source: [] for source in SOURCE_SHARES}
    for source, stack in _stacks(args.data, args.work, args.fold):
        stacks[source].append(stack)
    network = LesionNetwork().to(memory_format=torch.channels_last)

    loss = partial(batch_loss, network, stacks, SOURCE_SHARES)
    train(network, loss, args.steps, args.work / f"lesions-{args.fold}.pt")
    example = {"slices": torch.zeros(1, 9, PATCH, PATCH)}
    export(network, example, resources.RESOURCES / f"lesions-{args.fold}.onnx")


if __name__ == "__main__":
    main()
