"""Bringing any scanner's intensities to one scale: air is 0 and typical brain is 1."""

import numpy as np
import SimpleITK as sitk
from nibabel.affines import from_matvec

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.volume import Volume, coarsen, itk_array, resample, to_itk

FINEST_MM = 0.7  # Finer voxels cost memory and add nothing at the networks' 1 mm.
THICK_MM = 2.5
CUT_SHARE = 0.35  # Of the largest slice. A head or a stripped brain ends in smaller ones.
MIN_SLICE_BRAIN_MM2 = 3000
UNEVEN_GAIN = 0.12  # Smaller steps are anatomy, and levelling them would move the brain's edge.


def _without_padding(scan: Volume) -> Volume:
    """Blank slices beyond a cut through the head are dropped: they are unseen, not empty."""
    signal, kept = scan.data > 0, []
    for axis in range(3):
        area = signal.sum(axis=tuple(a for a in range(3) if a != axis))
        filled, cut = area > 0, area > CUT_SHARE * area.max()
        first, last = filled.argmax(), len(area) - 1 - filled[::-1].argmax()
        kept.append(slice(first if cut[first] else 0, last + 1 if cut[last] else None))
    corner = from_matvec(np.eye(3), np.array([part.start for part in kept]))
    return Volume(np.ascontiguousarray(scan.data[tuple(kept)]), scan.affine @ corner)


def zero_background(scan: Volume) -> Volume:
    """The scan with air at 0, whether it came as NaN, as a fill value or with an offset."""
    data = np.nan_to_num(scan.data, nan=0.0, posinf=0.0, neginf=0.0)
    faces = np.concatenate([np.take(data, [0, -1], axis).ravel() for axis in range(3)])
    level = np.median(faces)
    if np.mean(faces == level) > 0.5:
        tissue = data != level
        if not tissue.any():
            raise ScanError("The scan is blank. Check its conversion from DICOM.")
        darkest = np.percentile(data[tissue][::7], 0.1)
        if abs(darkest - level) < abs(darkest):
            data -= level
        data[~tissue] = 0
    else:
        data -= np.percentile(faces, 20)
    scan = _without_padding(scan.with_data(np.maximum(data, 0, out=data)))
    return coarsen(scan, 1.0) if np.prod(scan.grid.spacing) < FINEST_MM**3 else scan


def slice_axis(scan: Volume) -> int:
    """The direction that the slices are stacked in; axial for a 3D acquisition."""
    spacing = scan.grid.spacing
    return int(np.argmax(spacing)) if spacing.max() > 1.5 * np.median(spacing) else 2


def _level_slices(scan: Volume, expected: np.ndarray, brain: np.ndarray) -> Volume:
    """Undo per-slice gains, which interleaved slices and some converters leave."""
    axis, spacing = slice_axis(scan), scan.grid.spacing
    if spacing[axis] < max(THICK_MM, 1.5 * np.median(spacing)):
        return scan
    seen, wanted, inside = (np.moveaxis(a, axis, 0) for a in (scan.data, expected, brain))
    area = inside.sum(axis=(1, 2)) * spacing.prod() / spacing[axis]
    slices = np.flatnonzero(area > MIN_SLICE_BRAIN_MM2)
    gains = [
        np.percentile(seen[k][inside[k]], 70) / np.percentile(wanted[k][inside[k]], 70)
        for k in slices
    ]
    if not (np.abs(np.diff(np.log(gains))) > UNEVEN_GAIN).any():
        return scan
    gain = np.interp(np.arange(len(area)), slices, gains).astype(np.float32)
    return scan.with_data(np.moveaxis(seen / gain[:, None, None], 0, axis))


def standardise(scan: Volume, expected: Volume) -> Volume:
    """The scan without its bias field (N4), scaled so that the median of brain tissue is 1.

    `expected` is the template, in this scan's contrast and space, and 0 outside brain tissue.
    """
    wanted = resample(expected, scan.grid, nearest=True).data
    brain = (wanted > 0) & (scan.data > 0)
    if brain.sum() * scan.grid.voxel_ml < 100:
        raise ScanError("No brain was found in the scan. Check that it is a scan of the head.")
    scan = _level_slices(scan, wanted, brain)
    scan = scan.with_data(scan.data / np.median(scan.data[brain]))
    small = coarsen(scan, 4)
    tissue = (resample(expected, small.grid, nearest=True).data > 0) & (small.data > 0.4)
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetNumberOfWorkUnits(1)  # Its sums would otherwise depend on the number of cores.
    n4.SetMaximumNumberOfIterations([20, 20])
    upright = np.diag([*small.grid.spacing, 1.0])  # ITK refuses a sheared grid.
    image = to_itk(Volume(small.data, upright))
    n4.Execute(image, to_itk(Volume(tissue.astype(np.uint8), upright)))
    log_bias = small.with_data(itk_array(n4.GetLogBiasFieldAsImage(image)).astype(np.float32))
    corrected = scan.data / np.exp(resample(log_bias, scan.grid).data)
    return scan.with_data(np.ascontiguousarray(corrected / np.median(corrected[brain])))
