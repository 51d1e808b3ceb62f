"""SYNTHETIC scans of the whole heads in `head-labels`, and what scanners and diseases do to scans.

No network, atlas or prior was made from these heads. Settings were chosen on the first three.
"""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_msresponse.imaging.sampling import smooth
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io.images import read_volume
from bids_msresponse.simulate.acquisition import random_field, random_pose, slab_average
from bids_msresponse.simulate.scans import shrinking

FLUID, VENTRICLES = (24,), (4, 5, 14, 15, 43, 44, 72)
WHITE, THALAMUS = (2, 41, 7, 46, 16, 28, 60, 85), (10, 49)
CEREBELLUM, BONE, FIRST_OUTSIDE = (8, 47), (515, 516), 500
# On T1w, FLAIR, T2w and PDw. They are meant to look like clinical scans; none is measured.
GREY_LEVELS, SOFT_LEVELS = (0.72, 1.2, 1.3, 1.2), (0.7, 0.6, 0.55, 0.9)
LEVELS = {
    (0, 502): (0, 0, 0, 0),
    FLUID + VENTRICLES: (0.28, 0.18, 2.6, 1.3),
    WHITE: (1, 1, 1, 1),
    (10, 49, 12, 51, 13, 52): (0.86, 1.08, 1.1, 1.12),
    (506, 508): (0.3, 0.2, 2.3, 1.2),  # The eyes.
    (511,): (1.6, 1.2, 1.4, 1.4),  # Skin and its fat.
    (515,): (0.08, 0.06, 0.1, 0.1),  # Compact bone.
    (516,): (0.9, 0.6, 0.8, 0.8),  # Marrow.
}
SUFFIXES = ("T1w", "FLAIR", "T2w", "PDw")
NOISE, BIAS, TEXTURE = 0.025, 0.06, 0.04


def head_labels(data, number):
    """The label map, cut to the head above the neck."""
    labels = read_volume(data / f"head-labels/head{number:02d}.nii.gz")
    (box,) = ndimage.find_objects(intracranial(labels).view(np.uint8))
    box = tuple(slice(max(s.start - 22, 0), s.stop + 22) for s in box)
    affine = labels.affine.copy()
    affine[:3, 3] = apply_affine(affine, [s.start for s in box])
    return Volume(labels.data[box].astype(np.int16), affine)


def intracranial(labels):
    """Brain and fluid with what they enclose, down to the lowest slice of the cerebellum."""
    inside = ndimage.binary_fill_holes((labels.data > 0) & (labels.data < FIRST_OUTSIDE))
    inside[..., : np.isin(labels.data, CEREBELLUM).any(axis=(0, 1)).argmax()] = False
    return inside


def brain(labels):
    return (labels.data > 0) & (labels.data < 100) & ~np.isin(labels.data, FLUID + VENTRICLES)


def wasted(labels, share):
    """With that share of the brain, from its surfaces inwards, turned to fluid."""
    tissue = brain(labels)
    depth = ndimage.gaussian_filter(tissue.astype(np.float32), 1.5)
    lost = tissue & (depth < np.quantile(depth[tissue], share))
    return labels.with_data(np.where(lost, np.int16(FLUID[0]), labels.data))


def painted(labels, suffix):
    """A noise-free image at 1 mm, with a faint texture that belongs to the head."""
    k = SUFFIXES.index(suffix)
    table = np.where(np.arange(600) < FIRST_OUTSIDE, GREY_LEVELS[k], SOFT_LEVELS[k])
    for group, levels in LEVELS.items():
        table[list(group)] = levels[k]
    texture = 1 + TEXTURE * random_field(labels.grid, 6, np.random.default_rng(0)).data
    return smooth(labels.with_data(table.astype(np.float32)[labels.data] * texture), 0.5)


def scanned(image, slice_mm, rng, pose=None):
    """With its own coil and Rician noise, and its own slices unless given their `pose`."""
    pose = random_pose(image.grid, 4, 3, rng) if pose is None else pose
    scan = slab_average(image, np.array([1.0, 1, slice_mm]), pose)
    signal = scan.data * np.exp(BIAS * random_field(scan.grid, 90, rng).data)
    real, imaginary = NOISE * rng.standard_normal((2, *signal.shape), np.float32)
    return scan.with_data(np.hypot(signal + real, imaginary))


def warped(image, warp):
    """``image(p + warp(p))`` by cubic splines, for (x, y, z, 3) mm on the image's grid."""
    steps = np.moveaxis(warp @ np.linalg.inv(image.affine[:3, :3]).T.astype(np.float32), -1, 0)
    voxels = steps + np.indices(image.grid.shape, np.float32)
    return image.with_data(np.maximum(ndimage.map_coordinates(image.data, voxels), 0))


def offsets(image, mask=None):
    """(x, y, z, 3) mm from the middle of the mask, or of the image."""
    points = image.grid.points().astype(np.float32).reshape(*image.grid.shape, 3)
    return points - (
        points.mean(axis=(0, 1, 2), dtype=float)
        if mask is None
        else points[mask].mean(axis=0, dtype=float)
    ).astype(np.float32)


def recalibration(offset_mm):
    """Every axis is 0.5% shorter."""
    return 0.005 * offset_mm


def gradient_distortion(offset_mm):
    """Points 100 mm from the middle move inwards by 1.5 mm, and others as their distance cubed."""
    return 1.5 * offset_mm * np.square(offset_mm).sum(axis=-1, keepdims=True) / 100**3


def change_percent(mask, warp):
    """Of the volume of a mask of 1 mm voxels, under a small warp."""
    return -100 * sum(np.gradient(warp[..., a], axis=a) for a in range(3))[mask].mean()


def _within_skull(labels, warp):
    """The warp, faded to nothing over the last 2 mm before the bone."""
    depth = ndimage.distance_transform_edt(intracranial(labels))
    fade = ndimage.gaussian_filter(np.clip((depth - 1) / 2, 0, 1).astype(np.float32), 0.7)
    return warp * (fade * (depth > 0))[..., None]


def scaling(labels, share=0.02):
    """The whole brain shrinks towards its middle, and fluid fills the gap."""
    return _within_skull(labels, share / 3 * offsets(labels, brain(labels)))


def flow(labels, share=0.02):
    """Every part of the tissue loses that share, and all fluid swells alike to take its place."""
    tissue = brain(labels)
    fluid = intracranial(labels) & ~tissue
    loss = share * tissue - share * tissue.sum() / fluid.sum() * fluid
    return _within_skull(labels, shrinking(labels.with_data(loss.astype(np.float32))).data)


def erosion(labels):
    """The brain's surfaces recede, in sulci and ventricles, and its depths stay where they are."""
    soft = ndimage.gaussian_filter(brain(labels).astype(np.float32), 2.5)
    return _within_skull(labels, -1.5 * np.stack(np.gradient(soft), axis=-1))


def thalamic_focus(labels):
    """A Gaussian shrinkage around each thalamus, which heeds no boundary."""
    around = [offsets(labels, labels.data == side) for side in THALAMUS]
    return sum(
        0.02 * p * np.exp(-np.square(p).sum(axis=-1, keepdims=True) / (2 * 12**2)) for p in around
    )


def thalamic_flow(labels):
    """The thalami alone lose 4%."""
    loss = np.float32(0.04) * np.isin(labels.data, THALAMUS)
    return _within_skull(labels, shrinking(labels.with_data(loss)).data)


def thalamic_squeeze(labels):
    """The thalami and what lies near them narrow from left to right."""
    thalami = np.isin(labels.data, THALAMUS)
    near = ndimage.gaussian_filter(
        ndimage.binary_dilation(thalami, iterations=5) * np.float32(1), 3
    )
    return offsets(labels, thalami) * np.float32([0.04, 0, 0]) * near[..., None]


def scalp_swelling(labels):
    """What lies outside the skull grows a fifth thicker."""
    bone = np.isin(labels.data, BONE) | intracranial(labels)
    outside = ndimage.gaussian_filter(
        ndimage.distance_transform_edt(~ndimage.binary_closing(bone, iterations=3)).astype(
            np.float32
        ),
        1,
    )
    return -0.2 * np.minimum(outside, 10)[..., None] * np.stack(np.gradient(outside), axis=-1)
