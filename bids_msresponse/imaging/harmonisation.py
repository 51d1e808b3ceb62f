"""Making a patient's scans comparable: one resolution and one intensity scale for all."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy import fft, ndimage

from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Grid, Volume

QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9)  # None higher: lesions and vessels lie there.
QUANTILE_STRIDE = 3  # Every third point is plenty for quantiles.
QUADRATIC_RANGE = (0.005, 0.99)  # Quantiles, beyond which it is level.
EXTRAPOLATION = 9  # In units of typical brain: past any intensity that matters.
STRIPPED_MARGIN_MM = 3  # The edge of a stripped brain caused most of the difference of rescans.
UPSAMPLED_MM = 1.3  # Thick slices are split by splines into parts of about this size.
# Cycles per voxel at which the response is tabulated. It is 0 at 1, and is divided by.
TABULATED_CYCLES = np.linspace(0, 0.95, 512)


def _frequencies(grid: Grid) -> tuple[np.ndarray, ...]:
    """Cycles per mm along x, y and z of an upright grid's real FFT, shaped to broadcast."""
    along = zip((fft.fftfreq, fft.fftfreq, fft.rfftfreq), grid.shape, grid.spacing, strict=True)
    return np.ix_(*(frequencies(size, mm).astype(np.float32) for frequencies, size, mm in along))


def _subdivisions(scan: Volume) -> np.ndarray:
    """(3,): into how many parts each voxel is split along each axis."""
    return np.maximum(np.round(scan.grid.spacing / UPSAMPLED_MM), 1)


def _frequency_response(scan: Volume, grid: Grid) -> np.ndarray:
    """The frequency response of slice averaging and of `_interpolated`, on a grid's real FFT.

    Along each voxel axis, at f cycles per voxel and with n subdivisions, it is the product of
    sinc(f) for the voxel's own width, ``3 sinc⁴(f) / (2 + cos 2πf)`` for the cubic spline if n > 1,
    and sinc²(f / n) for the linear interpolation.
    """
    f, response = TABULATED_CYCLES, np.ones(1, np.float32)
    for axis_mm, parts in zip(scan.affine[:3, :3].T, _subdivisions(scan), strict=True):
        spline = np.sinc(f) ** 4 * 3 / (2 + np.cos(2 * np.pi * f)) if parts > 1 else 1
        table = (np.sinc(f) * spline * np.sinc(f / parts) ** 2).astype(np.float32)
        position = sum(
            cycles * np.float32(mm / f[1])
            for cycles, mm in zip(_frequencies(grid), axis_mm, strict=True)
        )
        response = response * table.take((np.abs(position) + 0.5).astype(np.int32), mode="clip")
    return response


def _gaussian_response(sigma_mm: float, grid: Grid) -> np.ndarray:
    """The frequency response of a Gaussian blur, on a grid's real FFT."""
    return np.exp(-2 * (np.pi * sigma_mm) ** 2 * sum(f**2 for f in _frequencies(grid)))


def _interpolated(scan: Volume, grid: Grid) -> Volume:
    """On `grid`, where its edges extend. Splines blur alike on and between thick slices."""
    data = scan.data
    for axis, parts in enumerate(_subdivisions(scan).astype(int)):
        if parts > 1:
            size = data.shape[axis]
            spline = ndimage.zoom(np.eye(size), (parts, 1), order=3, mode="reflect", grid_mode=True)
            data = np.moveaxis(np.moveaxis(data, axis, -1) @ spline.T.astype(np.float32), -1, axis)
    fine = scan.grid.respaced(scan.grid.spacing / _subdivisions(scan))
    return resample(Volume(data, fine.affine), grid, fill=None)


def match_resolution(
    scans: list[Volume], extra_blur_mm: float, grid: Grid = GRID
) -> Iterator[Volume]:
    """The scans on `grid`, one by one, each as blurred as the worst in every direction.

    A scan with the frequency response Hᵥ is filtered by ``G min(Hᵤ) / Hᵥ``, over all scans u. A
    Gaussian alone would not do: it read a change of slice thickness as atrophy. Beyond its slab,
    a scan continues as at its edge.

    Parameters
    ----------
    scans
        Standardised, and in the patient's space.
    extra_blur_mm
        The standard deviation of the Gaussian G.

    References
    ----------
    Unser (1999). Splines: a perfect fit for signal and image processing. IEEE Signal Process Mag
    16(6), 22-38: the frequency response of spline interpolation.
    """
    common = reduce(np.minimum, (_frequency_response(scan, grid) for scan in scans))
    common = common * _gaussian_response(extra_blur_mm, grid)
    for scan in scans:
        spectrum = fft.rfftn(_interpolated(scan, grid).data)
        spectrum *= common / _frequency_response(scan, grid)
        yield Volume(fft.irfftn(spectrum, overwrite_x=True), grid.affine)


def match_quantiles(values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Map each visit's intensities, piecewise linearly, so that its quantiles are the mean ones.

    Unlike a regression on one of them, this treats all visits alike.

    Parameters
    ----------
    values
        (visit, point), as is the result.
    usable
        (point,): those that the quantiles are taken from.

    References
    ----------
    Nyúl, Udupa and Zhang (2000). New variants of a method of MRI scale standardization. IEEE Trans
    Med Imaging 19, 143-150.

    Examples
    --------
    >>> ramp = np.linspace(0, 1, 301)
    >>> match_quantiles(np.array([ramp, 3 * ramp]), ramp >= 0)[:, 150].round(3)
    array([1., 1.])
    """
    knots = np.quantile(values[:, usable][:, ::QUANTILE_STRIDE], QUANTILES, axis=1).T
    knots += 1e-6 * np.arange(len(QUANTILES))  # Interpolation needs them to increase strictly.
    wanted, mapped = knots.mean(axis=0), np.empty_like(values)
    for row, own, out in zip(values, knots, mapped, strict=True):
        # Past the outer quantiles the map goes straight on, so that lesions keep their contrast.
        low_slope = np.ptp(wanted[:3]) / np.ptp(own[:3])
        high_slope = np.ptp(wanted[-4:]) / np.ptp(own[-4:])
        lowest = wanted[0] - EXTRAPOLATION * low_slope
        highest = wanted[-1] + EXTRAPOLATION * high_slope
        extended = [own[0] - EXTRAPOLATION, *own, own[-1] + EXTRAPOLATION]
        out[:] = np.interp(row, extended, [lowest, *wanted, highest])
    return mapped


def match_to_mean(values: np.ndarray, mean: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Take from each visit's intensities what a quadratic in the (point,) `mean` explains.

    That is for aligned scans of one contrast. `match_quantiles`, whose other arguments it shares,
    is freer, and would take a third of a brain's widening sulci for a change of contrast.

    Examples
    --------
    >>> ramp = np.linspace(0, 1, 301)
    >>> match_to_mean(np.array([ramp**2, 3 * ramp]), ramp, ramp >= 0)[:, 150].round(3)
    array([0.5, 0.5])
    """
    sampled = np.flatnonzero(usable)[::QUANTILE_STRIDE]
    level = np.clip(mean, *np.quantile(mean[sampled], QUADRATIC_RANGE).astype(mean.dtype))
    powers = np.array([np.ones_like(level), level, level**2])
    differences = (values[:, sampled] - mean[sampled]).T.astype(float)
    coefficients = np.linalg.lstsq(powers[:, sampled].T, differences)[0]
    explained = coefficients.T.astype(values.dtype) @ powers
    return np.subtract(values, explained, out=explained)


def interior(scan: Volume, grid: Grid, stripped: bool) -> np.ndarray:
    """The mask, on `grid`, of where the scan has data on all sides: not in its outer slices.

    Nor near the edge of a `stripped` brain, which shows the mask that was used and not the anatomy.
    """
    kept = np.ones(scan.grid.shape, bool)
    if stripped:
        steps = max(2, round(STRIPPED_MARGIN_MM / scan.grid.spacing.max()))
        kept = ndimage.binary_fill_holes(scan.data > 0)
        kept = ndimage.binary_erosion(kept, None, steps, border_value=1)
    return resample(scan.with_data(np.pad(kept[1:-1, 1:-1, 1:-1], 1)), grid).data > 0.5
