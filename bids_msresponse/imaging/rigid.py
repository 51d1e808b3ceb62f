"""Rigid alignment of two scans of one head, which may differ in contrast."""

import numpy as np

from bids_msresponse.imaging.affine_fit import (
    BRAIN_RADIUS_MM,
    CONVERGED_GRADIENT,
    MIN_OVERLAP,
    RIGID_PARAMETERS,
    ROUGH_GRADIENT,
    AffineProblem,
    Alignment,
    Mismatch,
    affine_from,
)
from bids_msresponse.imaging.sampling import downsample, resample, sample, smooth
from bids_msresponse.imaging.volume import Volume

PYRAMID_MM = (5.0, 3.0, 1.5)  # Voxel sizes, from coarse to fine.
MAX_POINTS = (8000, 8000, 25_000)  # At each of those sizes.
INTENSITY_KNOTS, KNOT_PERCENTILES = 8, (0.5, 99.5)  # Of the map from one contrast to the other.
DETAIL_MM, DETAIL_WINDOW_MM = 2.0, 6.0  # The voxels and the window of `detail_match`.
COARSEST_DETAIL_MM = 2.5  # What a blur this wide leaves is alike in all brains.
DETAIL_DEPTH_MM = 6  # Below the brain's surface, whose outline any two brains share.


def _unexplained_variance(design: np.ndarray) -> Mismatch:
    """1 - R² of the regression of (point,) values on the (point, term) `design`."""
    inverse = np.linalg.inv(design.T @ design + 1e-6 * np.eye(design.shape[1]))

    def mismatch(values: np.ndarray) -> tuple[float, np.ndarray]:
        centred = values - values.mean()
        residuals, total = centred - design @ (inverse @ (centred @ design)), centred @ centred
        if total < 1e-12:
            return 1.0, np.zeros(len(values))
        share = residuals @ residuals / total
        return share, 2 * (residuals - share * centred) / total

    return mismatch


def _sample_points(fixed: Volume, inside: Volume, most: int) -> np.ndarray:
    """(n, 3) points in the mask, between voxel centres so that no scan sticks to its grid."""
    rng = np.random.default_rng(0)
    # Each voxel has its own draws, so that one more voxel in the mask changes no other point.
    order, mask = rng.random(fixed.grid.shape), resample(inside, fixed.grid).data > 0.5
    jitter = rng.random((*fixed.grid.shape, 3), np.float32) - 0.5
    mask &= order * mask.sum() < most
    return fixed.grid.points(mask) + jitter[mask] @ fixed.affine[:3, :3].T


def _design(fixed: Volume, points: np.ndarray) -> np.ndarray:
    """(point, term): a piecewise linear function of intensity, and intensity times a quadratic."""
    values = sample(fixed, points)
    lowest, highest = (np.percentile(values, q) for q in KNOT_PERCENTILES)
    knots = np.linspace(lowest, highest, INTENSITY_KNOTS)
    hats = np.column_stack([np.interp(values, knots, peak) for peak in np.eye(len(knots))])
    x, y, z = (points - points.mean(axis=0)).T / BRAIN_RADIUS_MM
    gain = np.column_stack([x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])
    return np.hstack([hats, gain * values[:, None]])


def _refine(
    moving: Volume, points: np.ndarray, design: np.ndarray, start: np.ndarray, tolerance: float
) -> Alignment:
    """On the points that `start` puts within the moving scan."""
    scan, centre = moving.moved(np.linalg.inv(start)), points.mean(axis=0)
    seen = np.isfinite(sample(scan, points, np.nan))
    if seen.mean() < MIN_OVERLAP:
        return Alignment(start, 0.0)
    problem = AffineProblem(scan, points[seen], _unexplained_variance(design[seen]), centre)
    fit = problem.solve(np.zeros(RIGID_PARAMETERS), tolerance)
    return Alignment(start @ affine_from(fit.parameters, centre), 1 - fit.cost)


def align_rigidly(
    fixed: Volume, moving: Volume, inside: Volume, starts: list[np.ndarray]
) -> Alignment:
    """The rigid transform T from `fixed` to `moving` points that maximises a correlation ratio.

    The match is the R² of ``moving(T p) = f(fixed(p)) + g(p) fixed(p) + error``, where f is
    piecewise linear and g, a quadratic in position, stands for the coil's gain.

    Parameters
    ----------
    inside
        A mask of the points p, in the world of `fixed`.
    starts
        (4, 4) first guesses, of which the best is refined.

    References
    ----------
    Roche, Malandain, Pennec and Ayache (1998). The correlation ratio as a new similarity measure
    for multimodal image registration. MICCAI.
    """
    candidates = starts
    finest = [downsample(scan, PYRAMID_MM[-1]) for scan in (fixed, moving)]
    for spacing_mm, most in zip(PYRAMID_MM, MAX_POINTS, strict=True):
        target, source = (downsample(scan, spacing_mm) for scan in finest)
        points = _sample_points(target, inside, most)
        design = _design(target, points)
        tolerance = CONVERGED_GRADIENT if spacing_mm == PYRAMID_MM[-1] else ROUGH_GRADIENT
        fits = [_refine(source, points, design, start, tolerance) for start in candidates]
        best = max(fits, key=lambda fit: fit.match)
        # The coarsest scale has little contrast and can mislead, so the starts get a second try.
        candidates = [best.transform, *starts] if spacing_mm == PYRAMID_MM[0] else [best.transform]
    return best


def detail_match(fixed: Volume, moving: Volume, depth: Volume) -> float:
    """How alike two aligned scans' folds and ventricles are, from 0 to 1, whatever their contrasts.

    It is the median, over the brain, of the absolute correlation of their fine detail within
    a Gaussian window. Neither a coil's gain nor an artefact in part of the head lowers it much.
    `depth` is `Template.depth`, in their space.
    """
    grid = depth.grid.respaced(DETAIL_MM)
    x, y = (resample(downsample(s, DETAIL_MM), grid, fill=np.nan).data for s in (fixed, moving))
    seen = np.isfinite(x + y)
    used = seen & (resample(depth, grid).data > DETAIL_DEPTH_MM)
    if not used.any():
        return 0.0
    # Detail is what is left after the local mean, which is taken over what both scans see.
    sums = Volume(np.nan_to_num(np.stack([seen, x * seen, y * seen], axis=-1)), grid.affine)
    sums = smooth(sums, COARSEST_DETAIL_MM)
    weight, sum_x, sum_y = np.moveaxis(sums.data, -1, 0)
    x = np.where(used, x - sum_x / (weight + 1e-9), 0)
    y = np.where(used, y - sum_y / (weight + 1e-9), 0)
    products = Volume(np.stack([x * x, y * y, x * y], axis=-1), grid.affine)
    xx, yy, xy = smooth(products, DETAIL_WINDOW_MM).data[used].T
    return float(np.median(np.abs(xy) / np.sqrt(xx * yy + 1e-20)))
