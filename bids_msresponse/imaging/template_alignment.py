"""Affine alignment of a scan to the template, from any plausible position of the head."""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from bids_msresponse.imaging.affine_fit import (
    BRAIN_RADIUS_MM,
    CONVERGED_GRADIENT,
    MIN_OVERLAP,
    AffineProblem,
    affine_from,
)
from bids_msresponse.imaging.sampling import (
    downsample,
    resample,
    sample,
    sample_with_gradient,
    smooth,
)
from bids_msresponse.imaging.template import TEMPLATE_CENTRE
from bids_msresponse.imaging.volume import Volume

WORKING_MM, FINE_MM, COARSE_MM = 2, 3, 5  # Voxel sizes: of the scan, and of the two comparisons.
NEIGHBOURHOOD_VOXELS = 2.5  # The standard deviation of the window for local mean and variance.
VARIANCE_FLOOR = 0.05  # Of the mean local variance: keeps the noise of flat areas from growing.
BRAIN_SHARE_OF_PEAK = 0.15  # A stripped template is brighter than this within its brain.
DEEP_MM = 15  # Below the template's surface, past the cortex and its outline.

# An adult brain's size along each axis is about 0.92 of the template's, and varies by about 5%. A
# weak prior on the scales and shears holds the axis that a slab cuts short.
TYPICAL_HEAD = np.repeat([0, 0, BRAIN_RADIUS_MM * np.log(0.92), 0], 3)
PRIOR_WEIGHTS = np.repeat([0, 0, 0.015, 0.015], 3)

# The first guess, from typical adult proportions, measured down from the top of the head.
TOP_PERCENTILE, CRANIUM_HEIGHT_MM, TOP_TO_CENTRE_MM = 99.5, 100, 65
GUESS_VOXEL_MM = 4
HEAD_MEAN_SHARE, HEAD_SD_SHARE = 0.5, 0.1  # Of the image's mean and deviation: above that is head.
# The poses that are tried around it.
START_FORWARD_MM, START_UP_MM = (-6, 6), range(-20, 29, 8)
START_PITCH, START_ROLL, START_YAW = range(-36, 37, 12), (-15, 0, 15), (-20, 0, 20)  # Degrees.
COARSE_STARTS, FINE_STARTS = 6, 2  # How many of the best are refined at each scale.
POSE_STRIDE = 7  # Every seventh point is enough to rank the poses.
COVERAGE_ROUNDS = 3  # Which points the slab covers depends on the fit, so the two alternate.

# A schematic scalp: a bright shell at this distance from the brain, above the base of the skull.
SCALP_MM, SCALP_SHARE_OF_PEAK = (8, 15), 0.75
OUTLINE_BLUR_MM = 4
SKULL_BASE_SLOPE, SKULL_BASE_MM = 0.25, -15  # The plane z = slope * y + height.
# Intensities are clipped at a percentile of a cube that fits within the brain.
CLIP_PERCENTILE, CLIP_HALF_WIDTH_MM, CLIP_POINTS = 90, 35, 2000


def locally_normalised(volume: Volume, spacing_mm: float) -> Volume:
    """Less its local mean, over its local deviation, so that scalp fat and bias carry no weight."""
    coarse, window_mm = downsample(volume, spacing_mm), NEIGHBOURHOOD_VOXELS * spacing_mm
    detail = coarse.with_data(coarse.data - smooth(coarse, window_mm).data)
    variance = smooth(detail.with_data(detail.data**2), window_mm).data
    deviation = np.sqrt(variance + VARIANCE_FLOOR * variance.mean() + 1e-12)
    return detail.with_data(detail.data / deviation)


def _guess_brain_centre(scan: Volume) -> np.ndarray:
    """A (3,) point in mm, found from the top of the head, which a long neck does not disturb."""
    coarse = downsample(scan, GUESS_VOXEL_MM)
    threshold = HEAD_MEAN_SHARE * coarse.data.mean() + HEAD_SD_SHARE * coarse.data.std()
    head = ndimage.binary_opening(coarse.data > threshold)
    points = coarse.grid.points(head if head.any() else coarse.data >= 0)
    top = np.percentile(points[:, 2], TOP_PERCENTILE)
    cranium = points[points[:, 2] > top - CRANIUM_HEIGHT_MM]
    return np.append(cranium[:, :2].mean(axis=0), top - TOP_TO_CENTRE_MM)


@lru_cache(maxsize=4)
def _with_scalp(template: Volume) -> Volume:
    """The stripped template under a schematic scalp, so a real scalp is not taken for cortex."""
    peak = template.data.max()
    mask = template.with_data(template.data > BRAIN_SHARE_OF_PEAK * peak)
    brain = smooth(mask, OUTLINE_BLUR_MM).data > 0.5
    outside_mm = ndimage.distance_transform_edt(~brain, template.grid.spacing)
    _, y, z = template.grid.points().T.reshape(3, *brain.shape)
    shell = (outside_mm > SCALP_MM[0]) & (outside_mm < SCALP_MM[1])
    scalp = shell & (z > SKULL_BASE_SLOPE * y + SKULL_BASE_MM)
    return template.with_data(np.where(scalp, SCALP_SHARE_OF_PEAK * peak, template.data))


def _clipped(scan: Volume, centre: np.ndarray) -> Volume:
    """Without the brightness of fat and vessels, so that the brain sets the contrast."""
    rng = np.random.default_rng(0)
    near = centre + rng.uniform(-CLIP_HALF_WIDTH_MM, CLIP_HALF_WIDTH_MM, (CLIP_POINTS, 3))
    return scan.with_data(np.minimum(scan.data, np.percentile(sample(scan, near), CLIP_PERCENTILE)))


@dataclass(frozen=True, eq=False)
class _Target:
    """The locally normalised template's (point,) values, at (point, 3) places in its brain."""

    points: np.ndarray
    values: np.ndarray

    def __getitem__(self, kept: np.ndarray | slice) -> "_Target":
        return _Target(np.ascontiguousarray(self.points[kept]), self.values[kept])

    def covered_by(self, scan: Volume, template_to_scan: np.ndarray) -> "_Target":
        """Less the points beyond the slab, which would otherwise squeeze the brain into it."""
        seen = np.isfinite(sample(scan, apply_affine(template_to_scan, self.points), np.nan))
        return self[seen] if seen.mean() > MIN_OVERLAP else self

    def mismatch(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """2 - 2r, with r their correlation with a scan's (point,) values; and its derivatives."""
        length, expected = np.linalg.norm(values) + 1e-9, self.values / np.linalg.norm(self.values)
        correlation = values @ expected / length
        return 2 - 2 * correlation, 2 * (correlation * values / length - expected) / length

    def problem(self, scan: Volume) -> AffineProblem:
        prior = TYPICAL_HEAD, PRIOR_WEIGHTS
        return AffineProblem(scan, self.points, self.mismatch, TEMPLATE_CENTRE, *prior)


@lru_cache(maxsize=12)
def _target(template: Volume, spacing_mm: float) -> _Target:
    fixed = locally_normalised(template, spacing_mm)
    brain = resample(template, fixed.grid).data > BRAIN_SHARE_OF_PEAK * template.data.max()
    inside = ndimage.binary_dilation(ndimage.binary_fill_holes(brain))
    if spacing_mm < COARSE_MM:  # Every third voxel is enough.
        inside &= np.indices(inside.shape).sum(axis=0) % 3 == 0
    # Points in planes would all cross a scan's slices at once, and leave kinks in the cost.
    points = fixed.grid.points(inside)
    points += spacing_mm * np.random.default_rng(0).uniform(-0.5, 0.5, points.shape)
    return _Target(points, sample(fixed, points).astype(float))


def template_match(
    scan: Volume, template: Volume, depth: Volume, template_to_scan: np.ndarray
) -> float:
    """Their local correlation, from -1 to 1, deep in the brain, where an outline cannot help.

    `depth` is `Template.depth`.
    """
    scan = _clipped(downsample(scan, WORKING_MM), apply_affine(template_to_scan, TEMPLATE_CENTRE))
    scan, target = locally_normalised(scan, FINE_MM), _target(template, FINE_MM)
    target = target[sample(depth, target.points) > DEEP_MM].covered_by(scan, template_to_scan)
    return 1 - target.mismatch(sample(scan, apply_affine(template_to_scan, target.points)))[0] / 2


def _fading(scan: Volume) -> Volume:
    """With a border of zeros, so that what lies beyond the slab matches nothing."""
    return Volume(np.pad(scan.data, 1), scan.affine @ from_matvec(np.eye(3), -np.ones(3)))


def _likely_poses(scan: Volume, target: _Target) -> np.ndarray:
    """The (`COARSE_STARTS`, parameter) best of a lattice of poses."""
    lattice = itertools.product(
        [0], START_FORWARD_MM, START_UP_MM, START_PITCH, START_ROLL, START_YAW
    )
    units = np.repeat([1, BRAIN_RADIUS_MM * np.radians(1)], 3)
    # The lattice gives the six rigid parameters. Scales and shears start as a typical head's.
    poses = TYPICAL_HEAD + np.pad(units * list(lattice), ((0, 0), (0, 6)))
    few = target[::POSE_STRIDE]
    to_voxels = np.linalg.inv(scan.affine) @ affine_from(poses)
    costs = [few.mismatch(sample_with_gradient(scan, few.points, a)[0])[0] for a in to_voxels]
    return poses[np.argsort(costs)[:COARSE_STARTS]]


def align_to_template(scan: Volume, template: Volume) -> np.ndarray:
    """The (4, 4) affine from template to scan points, for a whole head or a stripped brain.

    It minimises ``2 - 2r + w² |s - s₀|²``, where r is the correlation of the locally normalised
    images, s are the scales and shears, s₀ is `TYPICAL_HEAD`'s and w is `PRIOR_WEIGHTS`. Many
    poses are scored, and the best few are refined at a coarse and then a fine scale.

    Parameters
    ----------
    scan
        With its background at 0.
    template
        Stripped, and in the scan's contrast.
    """
    scan = downsample(scan, WORKING_MM)
    centre = _guess_brain_centre(scan)
    centring = from_matvec(np.eye(3), centre - TEMPLATE_CENTRE)
    scan = _clipped(scan, centre).moved(np.linalg.inv(centring))
    coarse, fine = _fading(locally_normalised(scan, COARSE_MM)), locally_normalised(scan, FINE_MM)
    target, faded = _target(template, FINE_MM), _fading(fine)
    candidates = []
    for head in (template, _with_scalp(template)):
        rough = _target(head, COARSE_MM)
        fits = [rough.problem(coarse).solve(pose) for pose in _likely_poses(coarse, rough)]
        for fit in sorted(fits, key=lambda fit: fit.cost)[:FINE_STARTS]:
            candidates.append(target.problem(faded).solve(fit.parameters))
    best = min(candidates, key=lambda fit: fit.cost).parameters
    for _ in range(COVERAGE_ROUNDS):
        covered = target.covered_by(fine, affine_from(best))
        best = covered.problem(fine).solve(best, CONVERGED_GRADIENT).parameters
    return centring @ affine_from(best)
