"""Making a patient's scans comparable: one sharpness and one intensity scale for all."""

import numpy as np
from scipy import fft, ndimage

from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Grid, Volume, resample

QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9)


def _blur(scan: Volume) -> np.ndarray:
    """The covariance (mm²) of the blur in `_interpolated(scan)`: slabs, and the last linear step."""
    axes = scan.affine[:3, :3]
    variance = 1 / 12 + 1 / (6 * _subdivisions(scan) ** 2)
    return axes @ np.diag(variance) @ axes.T


def _subdivisions(scan: Volume) -> np.ndarray:
    return np.maximum(np.round(scan.grid.spacing / 1.3), 1)


def _interpolated(scan: Volume) -> Volume:
    """On `GRID`, NaN beyond the slab. Splines keep the blur the same on and between thick slices."""
    data = scan.data
    for axis, parts in enumerate(_subdivisions(scan).astype(int)):
        if parts > 1:
            size = data.shape[axis]
            spline = ndimage.zoom(np.eye(size), (parts, 1), order=3, mode="reflect", grid_mode=True)
            data = np.moveaxis(np.moveaxis(data, axis, -1) @ spline.T.astype(np.float32), -1, axis)
    fine = scan.grid.respaced(scan.grid.spacing / _subdivisions(scan))
    return resample(Volume(data, fine.affine), GRID, fill=np.nan)


def _convolved(data: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """A Gaussian blur along any axes. NaN stays, and is taken as the median meanwhile."""
    known = np.isfinite(data)
    waves = [fft.fftfreq(data.shape[0]), fft.fftfreq(data.shape[1]), fft.rfftfreq(data.shape[2])]
    k = np.ix_(*(np.float32(2 * np.pi) * wave.astype(np.float32) for wave in waves))
    power = sum(np.float32(covariance[a, b]) * k[a] * k[b] for a, b in np.ndindex(3, 3))
    blurred = fft.irfftn(fft.rfftn(np.where(known, data, np.float32(0.5))) * np.exp(-power / 2))
    return np.where(known, blurred, np.float32(np.nan))


def equally_sharp(scans: list[Volume], extra_mm: float) -> list[Volume]:
    """The scans, which are in the patient's space, on `GRID` with the same blur."""
    blurs = [_blur(scan) for scan in scans]
    common = np.mean(blurs, axis=0)
    for _ in range(4):  # Widen until it contains every scan's own blur, in every direction.
        values, vectors = np.linalg.eigh(np.array(blurs) - common)
        worst = np.argmax(values[:, -1])
        common += vectors[worst] * np.maximum(values[worst], 0) @ vectors[worst].T
    common += extra_mm**2 * np.eye(3)
    return [
        Volume(_convolved(_interpolated(scan).data, common - blur), GRID.affine)
        for scan, blur in zip(scans, blurs, strict=True)
    ]


def equal_contrast(values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Each row of (visit, point) `values` mapped so that its quantiles are the visits' mean ones.

    Quantiles come from the `usable` points. Unlike a regression, this treats all visits alike.
    """
    knots = np.quantile(values[:, usable][:, ::3], QUANTILES, axis=1).T
    knots += 1e-6 * np.arange(len(QUANTILES))
    wanted, mapped = knots.mean(axis=0), np.empty_like(values)
    for row, own, out in zip(values, knots, mapped, strict=True):
        # Past the outer quantiles the map goes straight on, so that lesions keep their contrast.
        low, high = (
            np.ptp(wanted[part]) / np.ptp(own[part]) for part in (slice(3), slice(-4, None))
        )
        out[:] = np.interp(
            row,
            [own[0] - 9, *own, own[-1] + 9],
            [wanted[0] - 9 * low, *wanted, wanted[-1] + 9 * high],
        )
    return mapped


def well_inside(scan: Volume, grid: Grid) -> np.ndarray:
    """Where on `grid` the scan has data on all sides: not in its outer half slices."""
    inner = np.zeros(scan.grid.shape, np.float32)
    inner[1:-1, 1:-1, 1:-1] = 1
    return resample(scan.holding(inner), grid).data > 0.5
