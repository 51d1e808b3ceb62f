"""Synthetic heads in any contrast, drawn around real labelled brains and real lesion shapes."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import WHITE, Tissue
from bids_msresponse.imaging.volume import Grid, Volume
from bids_msresponse.simulate.acquisition import random_field


@dataclass(frozen=True, eq=False)
class Person:
    """One labelled brain, affinely aligned to the template."""

    age: int
    t1w: Volume
    labels: Volume
    tissue: Volume
    levels: list[float]
    """The T1w's median in ventricles, cortex and white matter."""
    outside_mm: Volume
    """The signed distance from the inside of the skull."""
    towards_ventricles: Volume
    """(x, y, z, 3): a warp along which the ventricles widen."""


@dataclass(frozen=True)
class Brain:
    """One person's anatomy, deformed and with lesions, on some grid."""

    grid: Grid
    tissue: np.ndarray
    texture: np.ndarray
    """The real T1w, on a scale where fluid is 1, cortex 2 and white matter 3."""
    outside_mm: np.ndarray
    lesions: np.ndarray


def pick_person(people: list[Person], rng: np.random.Generator) -> Person:
    """Older brains are drawn more often: their ventricles and sulci are more like patients'."""
    weights = np.array([3.0 if person.age > 50 else 1.0 for person in people])
    return people[rng.choice(len(people), p=weights / weights.sum())]


def draw_brain(person: Person, shapes: list[Volume], grid: Grid, rng: np.random.Generator) -> Brain:
    """The person under a random warp, with resized ventricles and up to three lesion `shapes`."""
    coarse = grid.respaced(4.0)
    shift = random_field(coarse, 25, rng, 3).data * rng.uniform(0, 1.3)
    shift += resample(person.towards_ventricles, coarse).data * rng.uniform(-5, 35)
    warp = resample(Volume(shift, coarse.affine), grid)
    tissue = resample(person.tissue, grid, warp, nearest=True).data.astype(np.uint8)
    fluid, cortex, white = person.levels
    t1w = resample(person.t1w, grid, warp).data
    texture = np.interp(t1w, [0, fluid, cortex, white, 2 * white - cortex], [1, 1, 2, 3, 4])
    lesions = np.zeros(grid.shape, bool)
    for _ in range(rng.integers(0, 4)):
        lesions |= resample(shapes[rng.integers(len(shapes))], grid, nearest=True).data > 0
    return Brain(
        grid,
        tissue,
        texture.astype(np.float32),
        resample(person.outside_mm, grid, warp, fill=40).data,
        lesions & np.isin(tissue, WHITE),
    )


def _head(brain: Brain, fluid: float, rng: np.random.Generator) -> np.ndarray:
    """Fluid, dura, skull, marrow and scalp by distance from the brain, and clutter below."""
    wobble, clutter, sharp = (random_field(brain.grid, mm, rng).data for mm in (25, 14, 6))
    depth = brain.outside_mm * np.exp(0.25 * wobble)
    widths = rng.uniform([0.2, 0.3, 0.5, 0.5, 0.5, 2, 2], [3.5, 1.5, 3, 4, 3, 7, 15])
    dura = rng.uniform(0.2, 2 if rng.random() < 0.25 else 0.9)
    bone = rng.uniform(0.02, 0.3)
    beyond = rng.uniform(0, 1.2) if rng.random() < 0.5 else 0.03
    layers = [fluid, dura, bone, rng.uniform(0.1, 2), bone, rng.uniform(0.8, 3), beyond, beyond]
    head = np.array(layers, np.float32)[np.searchsorted(np.cumsum(widths), depth)]
    head *= np.where(depth > widths[0], np.exp(0.3 * clutter), 1)
    soft = np.array([0.05, *rng.uniform(0.4, 1.1, 2), rng.uniform(1, 2.5)], np.float32)
    blobs = soft[np.searchsorted([-0.6, 0.2, 1.0], clutter + 0.5 * sharp)] * (1 + 0.08 * sharp)
    crowded = (wobble > rng.uniform(-1.5, 2)) & (brain.outside_mm > rng.uniform(0.7, 3))
    head = np.where(crowded, blobs, head)
    if rng.random() < 0.25:  # Enhancing vessels in the sulci.
        head = np.where((sharp > 1.3) & (brain.outside_mm < 5), np.float32(2), head)
    return head


def draw_scan(brain: Brain, flair: bool, rng: np.random.Generator, stripped: bool) -> Volume:
    """A noise-free T1w-like or FLAIR-like image, with brain tissue near 1."""
    if flair:
        fluid, grey, lesion = rng.uniform([0.02, 1.02, 1.05], [0.45, 1.45, 1.5])
        lesion *= max(grey, 1.25)
    else:
        fluid, grey, lesion = rng.uniform([0.08, 0.55, 0.45], [0.48, 0.93, 0.95])
    texture = brain.texture
    if (
        rng.random() < 0.25
    ):  # Painted from the labels alone, so that edges also come without texture.
        painted = np.full(len(Tissue), 2.0, np.float32)
        painted[[Tissue.OUTSIDE, Tissue.VENTRICLE]], painted[WHITE] = 1, 3
        painted[[Tissue.THALAMUS, Tissue.PUTAMEN, Tissue.PALLIDUM]] = rng.uniform(2, [2.7, 2.5, 3])
        texture = ndimage.gaussian_filter(painted[brain.tissue], 0.6)
    knots = [1, rng.uniform(1.7, 2) if flair else 2, 3, 4]
    image = np.interp(texture, knots, [fluid, grey, 1, 1 + 0.6 * (1 - grey)]).astype(np.float32)
    gains = 1 + rng.uniform(0, 0.06) * rng.standard_normal(len(Tissue), np.float32)
    image *= gains[brain.tissue]
    outer = (brain.tissue == 0) & ((brain.outside_mm > 0) | (brain.texture <= 1.5))
    if stripped and rng.random() < 0.5:
        image[outer & (brain.texture <= 1)] = 0
    else:
        image[outer] = _head(brain, fluid, rng)[outer]
        if stripped:
            margin = rng.uniform(0, 5) * np.exp(0.6 * random_field(brain.grid, 30, rng).data)
            image[outer & (brain.outside_mm > margin)] = 0
    if flair:  # The ventricles' lining is normally bright, and is not a lesion.
        lining = ndimage.gaussian_filter((brain.tissue == Tissue.VENTRICLE).astype(np.float32), 1)
        image += np.where(brain.tissue != Tissue.VENTRICLE, lining * rng.uniform(0, 1.2), 0)
    if brain.lesions.any():
        share = ndimage.gaussian_filter(brain.lesions.astype(np.float32), rng.uniform(0.4, 0.9))
        shade = 1 + (lesion - 1) * np.exp(0.2 * random_field(brain.grid, 10, rng).data)
        image += share * (np.maximum(shade, fluid) - image)
    scan = Volume(image / np.float32((1 + grey) / 2), brain.grid.affine)
    return smooth(scan, rng.uniform(0.2, 0.7))
