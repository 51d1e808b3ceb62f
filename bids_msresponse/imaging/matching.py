"""Making a patient's scans comparable: one sharpness and one intensity scale for all."""

from functools import reduce

import numpy as np
from scipy import fft, ndimage

from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Grid, Volume, resample

QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9)
STRIPPED_MARGIN_MM = 3


def _waves() -> tuple[np.ndarray, ...]:
    """Cycles per mm of `GRID`'s real Fourier transform."""
    x, y, z = GRID.shape
    return np.ix_(
        *(w.astype(np.float32) for w in (fft.fftfreq(x), fft.fftfreq(y), fft.rfftfreq(z)))
    )


def _transfer(scan: Volume) -> np.ndarray:
    """What slabs, splines and linear steps leave of each wave in `_interpolated(scan)`."""
    cycles, kept = np.linspace(0, 0.95, 512), np.ones(1, np.float32)
    for axis, parts in zip(scan.affine[:3, :3].T, _subdivisions(scan), strict=True):
        spline = np.sinc(cycles) ** 4 * 3 / (2 + np.cos(2 * np.pi * cycles)) if parts > 1 else 1
        curve = (np.sinc(cycles) * spline * np.sinc(cycles / parts) ** 2).astype(np.float32)
        along = sum(
            wave * np.float32(mm / cycles[1]) for wave, mm in zip(_waves(), axis, strict=True)
        )
        kept = kept * curve.take((np.abs(along) + 0.5).astype(np.int32), mode="clip")
    return kept


def _subdivisions(scan: Volume) -> np.ndarray:
    return np.maximum(np.round(scan.grid.spacing / 1.3), 1)


def _interpolated(scan: Volume) -> Volume:
    """On `GRID`, NaN beyond the slab. Splines blur alike on and between thick slices."""
    data = scan.data
    for axis, parts in enumerate(_subdivisions(scan).astype(int)):
        if parts > 1:
            size = data.shape[axis]
            spline = ndimage.zoom(np.eye(size), (parts, 1), order=3, mode="reflect", grid_mode=True)
            data = np.moveaxis(np.moveaxis(data, axis, -1) @ spline.T.astype(np.float32), -1, axis)
    fine = scan.grid.respaced(scan.grid.spacing / _subdivisions(scan))
    return resample(Volume(data, fine.affine), GRID, fill=np.nan)


def equally_sharp(scans: list[Volume], extra_mm: float) -> list[Volume]:
    """The scans, which are in the patient's space, on `GRID`, each as blurred as the worst."""
    common = reduce(np.minimum, map(_transfer, scans))
    common = common * np.exp(-2 * (np.pi * extra_mm) ** 2 * sum(wave**2 for wave in _waves()))
    matched = []
    for scan in scans:
        data = _interpolated(scan).data
        known = np.isfinite(data)
        data = fft.irfftn(
            fft.rfftn(np.where(known, data, np.float32(0.5))) * common / _transfer(scan)
        )
        matched.append(Volume(np.where(known, data, np.float32(np.nan)), GRID.affine))
    return matched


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
    """Where on `grid` the scan has data on all sides: not in its outer half slices.

    Nor near the edge of a stripped brain, which shows the mask that was used and not the anatomy.
    """
    steps = max(2, round(STRIPPED_MARGIN_MM / scan.grid.spacing.max()))
    kept = ndimage.binary_fill_holes(scan.data > 0)
    inner = np.pad(ndimage.binary_erosion(kept, None, steps, border_value=1)[1:-1, 1:-1, 1:-1], 1)
    return resample(scan.with_data(inner), grid).data > 0.5
