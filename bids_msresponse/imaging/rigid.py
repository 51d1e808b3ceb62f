"""Rigid alignment of two scans of one head, which may differ in contrast."""

import numpy as np
from nibabel.affines import apply_affine

from bids_msresponse.imaging.affine_fit import (
    BRAIN_RADIUS_MM,
    MIN_OVERLAP,
    RIGID_PARAMETERS,
    Alignment,
    affine_from,
    gauss_newton,
)
from bids_msresponse.imaging.volume import Volume, downsample, resample, sample

PYRAMID_MM = (5.0, 3.0, 1.5)  # Voxel sizes, from coarse to fine.
MAX_POINTS = 25_000  # Bounds the time that a level takes.
MAX_ITERATIONS = 15
INTENSITY_KNOTS, KNOT_PERCENTILES = 8, (0.5, 99.5)  # Of the map from one contrast to the other.


def _regression_residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Of (n,) `values` on the (n, k) `design`, scaled so that their squares sum to 1 - R².

    Points outside the image (NaN) count as neither better nor worse than the rest.
    """
    seen = np.isfinite(values)
    residuals = np.zeros(len(values))
    if seen.mean() < MIN_OVERLAP or np.ptp(values[seen]) == 0:
        return residuals + len(values) ** -0.5
    x, y = design[seen], values[seen] - values[seen].mean()
    gram = x.T @ x + 1e-6 * np.eye(x.shape[1])
    residuals[seen] = (y - x @ np.linalg.solve(gram, x.T @ y)) / np.linalg.norm(y)
    return residuals


def _sample_points(fixed: Volume, inside: Volume) -> np.ndarray:
    """(n, 3) points in the mask, between voxel centres so that no scan sticks to its grid."""
    rng = np.random.default_rng(0)
    points = fixed.grid.points(resample(inside, fixed.grid).data > 0.5)
    points = rng.permutation(points)[:MAX_POINTS]
    return points + rng.uniform(-0.5, 0.5, points.shape) @ fixed.affine[:3, :3].T


def _design(fixed: Volume, points: np.ndarray) -> np.ndarray:
    """(point, term): a piecewise linear function of intensity, and intensity times a quadratic."""
    values = sample(fixed, points)
    lowest, highest = (np.percentile(values, q) for q in KNOT_PERCENTILES)
    knots = np.linspace(lowest, highest, INTENSITY_KNOTS)
    hats = np.column_stack([np.interp(values, knots, peak) for peak in np.eye(len(knots))])
    x, y, z = (points - points.mean(axis=0)).T / BRAIN_RADIUS_MM
    gain = np.column_stack([x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])
    return np.hstack([hats, gain * values[:, None]])


def _refine(moving: Volume, points: np.ndarray, design: np.ndarray, start: np.ndarray) -> Alignment:
    centre = points.mean(axis=0)

    def residuals(parameters: np.ndarray) -> np.ndarray:
        moved = apply_affine(start @ affine_from(parameters, centre), points)
        return _regression_residuals(sample(moving, moved, np.nan), design)

    fit = gauss_newton(residuals, np.zeros(RIGID_PARAMETERS), MAX_ITERATIONS)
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
    for spacing_mm in PYRAMID_MM:
        target, source = downsample(fixed, spacing_mm), downsample(moving, spacing_mm)
        points = _sample_points(target, inside)
        design = _design(target, points)
        fits = [_refine(source, points, design, start) for start in candidates]
        best = max(fits, key=lambda fit: fit.match)
        # The coarsest scale has little contrast and can mislead, so the starts get a second try.
        candidates = [best.transform, *starts] if spacing_mm == PYRAMID_MM[0] else [best.transform]
    return best
