"""Affine alignment of a scan to the template, from any plausible position of the head."""

import itertools

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from bids_msresponse.imaging.affine_fit import (
    BRAIN_RADIUS_MM,
    MIN_OVERLAP,
    Residuals,
    affine_from,
    gauss_newton,
    polish,
)
from bids_msresponse.imaging.template import BRAIN_LEVEL, TEMPLATE_CENTRE
from bids_msresponse.imaging.volume import Volume, downsample, resample, sample, smooth

WORKING_MM, FINE_MM, COARSE_MM = 2, 3, 5  # Voxel sizes: of the scan, and of the two comparisons.
NEIGHBOURHOOD_VOXELS = 2.5  # The standard deviation of the window for local mean and variance.
VARIANCE_FLOOR = 0.05  # Of the mean local variance: keeps the noise of flat areas from growing.
BRAIN_SHARE_OF_PEAK = 0.15  # A stripped template is brighter than this within its brain.
DEEP_MM = 15  # Below the template's surface, past the cortex and its outline.

# An adult brain's size along each axis is about 0.92 of the template's, and varies by about 5%. A
# weak prior on the scales and shears holds the axis that a slab cuts short.
TYPICAL_SHAPE = np.append(np.full(3, BRAIN_RADIUS_MM * np.log(0.92)), np.zeros(3))
SHAPE_PRIOR_WEIGHT = 0.015

# The first guess, from typical adult proportions, measured down from the top of the head.
TOP_PERCENTILE, CRANIUM_HEIGHT_MM, TOP_TO_CENTRE_MM = 99.5, 100, 65
# The poses that are tried around it.
START_FORWARD_MM, START_UP_MM = (-6, 6), range(-20, 29, 8)
START_PITCH, START_ROLL, START_YAW = range(-36, 37, 12), (-15, 0, 15), (-20, 0, 20)  # Degrees.
COARSE_STARTS, FINE_STARTS = 6, 2  # How many of the best are refined at each scale.
COARSE_ITERATIONS, FINE_ITERATIONS, FINAL_ITERATIONS = 12, 6, 20

# A schematic scalp: a bright shell at this distance from the brain, above the base of the skull.
SCALP_MM, SCALP_SHARE_OF_PEAK = (8, 15), 0.75
SKULL_BASE_SLOPE, SKULL_BASE_MM = 0.25, -15  # The plane z = slope * y + height.
# Intensities are clipped at a percentile of a cube that fits within the brain.
CLIP_PERCENTILE, CLIP_HALF_WIDTH_MM, CLIP_POINTS = 90, 35, 2000


def _locally_normalised(volume: Volume, spacing_mm: float) -> Volume:
    """Less its local mean, over its local deviation, so that scalp fat and bias carry no weight."""
    coarse, window_mm = downsample(volume, spacing_mm), NEIGHBOURHOOD_VOXELS * spacing_mm
    detail = coarse.with_data(coarse.data - smooth(coarse, window_mm).data)
    variance = smooth(detail.with_data(detail.data**2), window_mm).data
    deviation = np.sqrt(variance + VARIANCE_FLOOR * variance.mean() + 1e-12)
    return detail.with_data(detail.data / deviation)


def _guess_brain_centre(scan: Volume) -> np.ndarray:
    """A (3,) point in mm, found from the top of the head, which a long neck does not disturb."""
    coarse = downsample(scan, 4)
    above_air = coarse.data > 0.5 * coarse.data.mean() + 0.1 * coarse.data.std()
    head = ndimage.binary_opening(above_air)
    points = coarse.grid.points(head if head.any() else coarse.data >= 0)
    top = np.percentile(points[:, 2], TOP_PERCENTILE)
    cranium = points[points[:, 2] > top - CRANIUM_HEIGHT_MM]
    return np.append(cranium[:, :2].mean(axis=0), top - TOP_TO_CENTRE_MM)


def _with_scalp(template: Volume) -> Volume:
    """The stripped template under a schematic scalp, so a real scalp is not taken for cortex."""
    peak = template.data.max()
    brain = smooth(template.with_data(template.data > BRAIN_SHARE_OF_PEAK * peak), 4).data > 0.5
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


class _LocalCorrelation:
    """The correlation r of a scan with the template, both locally normalised, at brain points."""

    def __init__(self, scan: Volume, template: Volume, spacing_mm: float) -> None:
        fixed = _locally_normalised(template, spacing_mm)
        self.moving = _locally_normalised(scan, spacing_mm)
        brain = resample(template, fixed.grid).data > BRAIN_SHARE_OF_PEAK * template.data.max()
        inside = ndimage.binary_dilation(ndimage.binary_fill_holes(brain))
        if spacing_mm < COARSE_MM:  # Every third voxel is enough.
            inside &= np.indices(inside.shape).sum(axis=0) % 3 == 0
        self.points, self.expected = fixed.grid.points(inside), fixed.data[inside]

    def keep(self, wanted: np.ndarray) -> None:
        self.points, self.expected = self.points[wanted], self.expected[wanted]

    def keep_covered(self, template_to_scan: np.ndarray) -> None:
        """Drop points beyond the slab, which would otherwise squeeze the brain into it."""
        seen = np.isfinite(sample(self.moving, apply_affine(template_to_scan, self.points), np.nan))
        if seen.mean() > MIN_OVERLAP:
            self.keep(seen)

    def residuals(self, template_to_scan: np.ndarray) -> np.ndarray:
        """(point,): the difference of two unit vectors, whose squares sum to 2 - 2r."""
        values = sample(self.moving.moved(np.linalg.inv(template_to_scan)), self.points)
        values = values / (np.linalg.norm(values) + 1e-9)
        return values.astype(float) - self.expected / np.linalg.norm(self.expected)


def template_match(scan: Volume, template: Volume, template_to_scan: np.ndarray) -> float:
    """Their local correlation, from -1 to 1, deep in the brain, where an outline cannot help."""
    scan = _clipped(downsample(scan, WORKING_MM), apply_affine(template_to_scan, TEMPLATE_CENTRE))
    correlation = _LocalCorrelation(scan, template, FINE_MM)
    depth_mm = ndimage.distance_transform_edt(template.data > BRAIN_LEVEL, template.grid.spacing)
    correlation.keep(sample(template.with_data(depth_mm), correlation.points) > DEEP_MM)
    correlation.keep_covered(template_to_scan)
    return 1 - float(np.square(correlation.residuals(template_to_scan)).sum()) / 2


def _starting_poses() -> list[np.ndarray]:
    poses = itertools.product(START_FORWARD_MM, START_UP_MM, START_PITCH, START_ROLL, START_YAW)
    return [
        np.array([0, forward, up, *(BRAIN_RADIUS_MM * np.radians(angles)), *TYPICAL_SHAPE])
        for forward, up, *angles in poses
    ]


def align_to_template(scan: Volume, template: Volume) -> np.ndarray:
    """The (4, 4) affine from template to scan points, for a whole head or a stripped brain.

    It minimises ``2 - 2r + w² |s - s₀|²``, where r is the correlation of the locally normalised
    images, s are the scales and shears, s₀ is `TYPICAL_SHAPE` and w is `SHAPE_PRIOR_WEIGHT`. Many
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
    scan = _clipped(scan, centre)

    def objective(correlation: _LocalCorrelation) -> Residuals:
        return lambda p: np.append(
            correlation.residuals(centring @ affine_from(p)),
            SHAPE_PRIOR_WEIGHT * (p[6:] - TYPICAL_SHAPE),
        )

    fine, starts, candidates = _LocalCorrelation(scan, template, FINE_MM), _starting_poses(), []
    for target in (template, _with_scalp(template)):
        coarse = objective(_LocalCorrelation(scan, target, COARSE_MM))
        likely = np.argsort([np.square(coarse(start)).sum() for start in starts])[:COARSE_STARTS]
        fits = [gauss_newton(coarse, starts[i], COARSE_ITERATIONS) for i in likely]
        for fit in sorted(fits, key=lambda fit: fit.cost)[:FINE_STARTS]:
            candidates.append(gauss_newton(objective(fine), fit.parameters, FINE_ITERATIONS))
    best = min(candidates, key=lambda fit: fit.cost).parameters
    fine.keep_covered(centring @ affine_from(best))
    best = gauss_newton(objective(fine), best, FINAL_ITERATIONS).parameters
    for _ in range(2):  # Which points the slab covers depends on the fit.
        fine = _LocalCorrelation(scan, template, FINE_MM)
        fine.keep_covered(centring @ affine_from(best))
        best = polish(objective(fine), best)
    return centring @ affine_from(best)
