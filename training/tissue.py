"""Train the tissue network, which also gives the brain mask: on synthetic heads, then real ones.

The networks that left out one fold of real heads stay in the work folder, for the benchmark.
"""

import copy
from collections import deque
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from torch import Tensor

from bids_msresponse.imaging.affine_fit import affine_from
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import COARSE_GRID, Tissue
from bids_msresponse.imaging.tissue import network_image
from bids_msresponse.imaging.volume import Grid, Volume
from bids_msresponse.io import resources
from bids_msresponse.simulate.acquisition import add_bias_and_noise, random_pose, slab_average
from training.heads import Head, label_heads
from training.inference import for_inference
from training.networks import TissueNetwork, export, train
from training.prepare import arguments, lesion_shapes, load
from training.split import FOLDS
from training.synthesis import Person, draw_brain, draw_scan, pick_person

PATCH, MARGIN, BATCH = 56, 4, 3
REAL_STEPS, REAL_RATE = 600, 7e-4

Example = tuple[np.ndarray, np.ndarray, np.ndarray]  # A patch's image, priors and true classes


def _cube(centre: np.ndarray, size: int) -> Grid:
    return Grid((size,) * 3, from_matvec(np.eye(3), centre - (size - 1) / 2))


def _misalignment(rng: np.random.Generator) -> np.ndarray:
    """What affine alignment may leave, and half the time a mirror."""
    transform = affine_from(rng.standard_normal(12) * rng.uniform(0.3, 1.8))
    return np.diag([-1, 1, 1, 1]) @ transform if rng.random() < 0.5 else transform


def _acquire(scan: Volume, rng: np.random.Generator) -> Volume:
    """Thick slices in any direction, sometimes with ghosting from motion and uneven slice gain."""
    if rng.random() < 0.15:
        ghost = np.roll(scan.data, rng.integers(2, 9), rng.integers(3))
        scan = scan.with_data(scan.data + rng.uniform(0, 0.15) * (ghost - scan.data))
    kind = rng.random()
    if kind < 0.65:
        spacing = np.full(3, rng.uniform(1, 1.2))
        axis = rng.choice(3, p=[0.12, 0.12, 0.76])
        spacing[axis] = rng.uniform(2, 8.5)
        scan = slab_average(scan, spacing, random_pose(scan.grid, 12, 2, rng), rng.uniform(0.7, 1))
        gain = 1 + rng.uniform(0, 0.05) * rng.standard_normal(scan.data.shape[axis], np.float32)
        scan = scan.with_data(np.moveaxis(np.moveaxis(scan.data, axis, -1) * gain, -1, axis))
    elif kind < 0.72:
        scan = slab_average(scan, np.full(3, rng.uniform(1.5, 3)), np.eye(4))
    return add_bias_and_noise(scan, rng.uniform(0, 0.08), rng.uniform(0, 0.25) ** 2, rng)


def draw_example(
    people: list[Person], shapes: list[Volume], centres: list[np.ndarray], rng: np.random.Generator
) -> Example:
    """A patch of a new synthetic scan, near one of the (n, 3) `centres`: brain, or deep nuclei."""
    pool = centres[rng.choice(len(centres), p=[0.75, 0.25])]
    centre = pool[rng.integers(len(pool))] + rng.uniform(-8, 8, 3)
    patch = _cube(centre, PATCH)
    misalignment = _misalignment(rng)
    canvas = _cube(centre, PATCH + 2 * MARGIN)
    brain = draw_brain(pick_person(people, rng), shapes, canvas.moved(misalignment), rng)
    scan = draw_scan(brain, rng.random() < 0.22, rng, stripped=rng.random() < 0.4)
    aligned = resample(_acquire(Volume(scan.data, canvas.affine), rng), patch, fill=np.nan).data
    aligned = aligned ** rng.uniform(0.85, 1.15) * rng.uniform(0.9, 1.1)
    if rng.random() < 0.25:  # The slab ends within the brain.
        _, y, z = apply_affine(patch.affine, np.indices(patch.shape).T).T
        height = z + rng.uniform(-0.3, 0.3) * y
        aligned[(height > rng.uniform(55, 85)) | (height < rng.uniform(-70, -35))] = np.nan
    return _example(aligned, patch, brain.tissue[(slice(MARGIN, -MARGIN),) * 3])


def _example(aligned: np.ndarray, patch: Grid, truth: np.ndarray) -> Example:
    priors = resample(resources.priors(), patch.respaced(2.0)).data
    priors[..., 0] += 1 - priors.sum(axis=-1)
    return network_image(aligned), np.moveaxis(np.maximum(priors, 0), -1, 0), truth


def real_example(heads: list[Head], rng: np.random.Generator) -> Example:
    """A patch of a real head's T1w or FLAIR, more often than not at the ventricles."""
    head = heads[rng.integers(len(heads))]
    pool = head.centres[rng.choice(2, p=[0.35, 0.65])]
    patch = _cube(pool[rng.integers(len(pool))] + rng.uniform(-8, 8, 3), PATCH)
    source = patch.moved(_misalignment(rng))
    aligned = resample(head.scans[rng.integers(2)], source, fill=np.nan).data
    aligned = aligned ** rng.uniform(0.8, 1.25) * rng.uniform(0.92, 1.08)
    return _example(aligned, patch, resample(head.tissue, source, nearest=True).data)


def _loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy, plus soft Dice so that small nuclei count."""
    half = PATCH // 2
    cells = truth.reshape(-1, half, 2, half, 2, half, 2).permute(0, 1, 3, 5, 2, 4, 6).reshape(-1)
    log_p = logits.reshape(-1, len(Tissue)).float().log_softmax(1)
    right = log_p.gather(1, cells[:, None].long())[:, 0]
    overlap = torch.zeros(len(Tissue)).index_add(0, cells.long(), right.exp())
    size = torch.bincount(cells, minlength=len(Tissue))
    dice = (2 * overlap + 50) / (log_p.exp().sum(0) + size + 50)
    return 1 - dice.mean() - 2 * right.mean()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--steps", type=int, default=13000)
    parser.add_argument("--synthetic-only", action="store_true", help="stop before the real heads")
    args = parser.parse_args()
    torch.manual_seed(0)
    people = load(args.work / "anatomy.pickle")
    shapes = [s.with_data(s.data.astype(np.float32)) for s in lesion_shapes(args.data)]
    people = [
        replace(p, tissue=p.tissue.with_data(p.tissue.data.astype(np.float32))) for p in people
    ]
    priors = resources.priors().data
    centres = [
        COARSE_GRID.points(priors[..., Tissue.OUTSIDE] < 0.8),
        COARSE_GRID.points(priors[..., Tissue.THALAMUS :].sum(axis=-1) > 0.3),
    ]
    network = TissueNetwork().to(memory_format=torch.channels_last_3d)
    recent: deque[Example] = deque(maxlen=600)

    def batch(heads: list[Head], rng: np.random.Generator) -> list[Tensor]:
        # Drawing a patch costs more than learning from it, so each is seen again, also mirrored.
        recent.append(draw_example(people, shapes, centres, rng))
        examples = [recent[-1], *(recent[i] for i in rng.integers(len(recent), size=BATCH - 1))]
        examples[1] = tuple(np.flip(part, -3) for part in examples[1])
        if heads:
            examples[2] = real_example(heads, rng)
        return [torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True)]

    def loss(network: TissueNetwork, heads: list[Head], rng: np.random.Generator) -> Tensor:
        *inputs, truth = batch(heads, rng)
        inputs = [x.contiguous(memory_format=torch.channels_last_3d) for x in inputs]
        return _loss(network(*inputs), truth)

    def save(network: TissueNetwork, path: Path) -> None:
        image, prior, _ = batch([], np.random.default_rng(0))
        export(network, {"image": image, "priors": prior}, path)
        for_inference(path, path)

    train(network, partial(loss, network, []), args.steps, args.work / "tissue.pt")
    save(network, args.work / "tissue.onnx")
    if args.synthetic_only:
        return
    heads = label_heads(args.data, args.work)
    for name, held_out in [*enumerate(FOLDS), ("all", ())]:
        tuned, path = copy.deepcopy(network), args.work / f"tissue-{name}.onnx"
        kept = [head for patient, head in heads.items() if not patient.startswith(held_out)]
        train(tuned, partial(loss, tuned, kept), REAL_STEPS, path.with_suffix(".pt"), REAL_RATE)
        save(tuned, path if held_out else resources.RESOURCES / "tissue.onnx")


if __name__ == "__main__":
    main()
