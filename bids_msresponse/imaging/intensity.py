"""Bringing any scanner's intensities to one scale: air is 0 and typical brain is 1."""

import numpy as np
import SimpleITK as sitk
from nibabel.affines import from_matvec
from scipy import ndimage

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.itk import itk_array, to_itk
from bids_msresponse.imaging.sampling import downsample, resample
from bids_msresponse.imaging.separable import along_axes
from bids_msresponse.imaging.template import HEAD_GRID
from bids_msresponse.imaging.volume import Volume

FINEST_MM, NETWORK_MM = 0.7, 1.0  # Finer voxels cost memory and add nothing at the networks' 1 mm.
THICK_MM = 2.5  # Between 3D acquisitions and the usual 3 mm or more of 2D ones.
ANISOTROPY = 1.5  # Voxels this much longer than wide are slices.
CUT_SHARE = 0.35  # Of the largest slice. A head or a stripped brain ends in smaller ones.
AIR_PERCENTILE = 20  # Of the image's faces: low, because the neck crosses one of them.
DARKEST_PERCENTILE, DARKEST_STRIDE = 0.1, 7  # The minimum but for stray voxels, from a sample.
# Air is loud if its noise is over this share of the brain's signal, and this many times the brain's
# own noise. In magnitude images it is under 0.03 of the one, and less than the other.
LOUD_AIR, LOUDER = 0.08, 2.0
NOISE_WINDOW_SLICES, NOISE_WINDOW_PIXELS = 3, 5
NOISE_SHARE = 0.5  # Of the air's roughness, which when clipped at its median averages 0.75.
MEDIAN_STRIDE = 3  # Every third voxel of the brain is plenty.
MIN_BRAIN_ML = 100  # Under a tenth of an adult brain.

MIN_SLICE_BRAIN_MM2 = 3000  # A slice with less brain has too little to tell its gain.
GAIN_PERCENTILE = 70  # Of a slice's brain: above its fluid, and below its lesions.
UNEVEN_GAIN = 0.12  # Smaller steps are anatomy, and levelling them would move the brain's edge.

# The field is smooth, so two coarse levels fit it, on a sparse sample of a lightly blurred scan.
N4_GRID, N4_BLUR_MM, N4_ITERATIONS = HEAD_GRID.respaced(8.0), 4, [15, 15]
N4_DARKEST = 0.4  # In units of typical brain: leaves fluid out of the fit.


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


def _without_bright_noise(data: np.ndarray, axis: int) -> np.ndarray:
    """With 0 wherever a ratio image, such as MP2RAGE's, has loud noise for want of signal.

    The noise is read within slices along `axis`, by the mixed second difference of Immerkær (1996),
    Fast noise variance estimation, Comput Vis Image Underst 64, 300-302. Edges hardly raise that.
    """
    in_plane = [a for a in range(3) if a != axis]
    second_difference = np.array([1, -2, 1]) / np.sqrt(6)
    filters = [
        None if a == axis else ndimage.correlate1d(np.eye(size, dtype="f4"), second_difference, 0)
        for a, size in enumerate(data.shape)
    ]
    rough = np.abs(along_axes(data, filters))
    rim_roughness, rim_values = (
        np.concatenate([np.take(image, [1, -2], along).ravel() for along in in_plane])
        for image in (rough, data)
    )
    middle = tuple(slice(size // 3, -(size // 3) or None) for size in data.shape)
    air = np.median(rim_roughness)
    darkest = np.percentile(data[::2, ::2, ::2], DARKEST_PERCENTILE)
    signal, brain_noise = np.median(data[middle]) - darkest, np.median(rough[middle])
    if air <= max(LOUD_AIR * signal, LOUDER * brain_noise):
        return data
    window = np.where(np.arange(3) == axis, NOISE_WINDOW_SLICES, NOISE_WINDOW_PIXELS)
    loud = ndimage.uniform_filter(np.minimum(rough, air), window) > NOISE_SHARE * air
    # Anything brighter than the air is fat, whose edges are rough too.
    loud &= data <= np.percentile(rim_values, 100 - DARKEST_PERCENTILE)
    return np.where(loud, np.float32(0), np.maximum(data - darkest, 0))


def zero_background(scan: Volume) -> Volume:
    """The scan with air at 0, whether it came as NaN, a fill value, an offset or loud noise.

    Blank slices beyond a cut through the head are dropped, and very fine voxels are downsampled.

    Raises
    ------
    ScanError
        If the scan has one value throughout.
    """
    data = np.nan_to_num(scan.data, nan=0.0, posinf=0.0, neginf=0.0)
    data = _without_bright_noise(data, slice_axis(scan))
    faces = np.concatenate([np.take(data, [0, -1], axis).ravel() for axis in range(3)])
    background = np.median(faces)
    if np.mean(faces == background) > 0.5:  # It is one exact value, with no noise.
        tissue = data != background
        if not tissue.any():
            raise ScanError("The scan is blank. Check its conversion from DICOM.")
        # An offset moves the darkest tissue along with the air. A fill value leaves it near 0.
        darkest = np.percentile(data[tissue][::DARKEST_STRIDE], DARKEST_PERCENTILE)
        if abs(darkest - background) < abs(darkest):
            data -= background
        data[~tissue] = 0
    else:
        data -= np.percentile(faces, AIR_PERCENTILE)
    scan = _without_padding(scan.with_data(np.maximum(data, 0, out=data)))
    return downsample(scan, NETWORK_MM) if np.prod(scan.grid.spacing) < FINEST_MM**3 else scan


def is_anisotropic(scan: Volume) -> bool:
    """Whether its voxels are much longer than wide, as in a 2D acquisition."""
    spacing = scan.grid.spacing
    return bool(spacing.max() > ANISOTROPY * np.median(spacing))


def slice_axis(scan: Volume) -> int:
    """The array axis that the slices are stacked along; axial for a 3D acquisition."""
    return int(np.argmax(scan.grid.spacing)) if is_anisotropic(scan) else 2


def slices_with_brain(inside: np.ndarray, spacing: np.ndarray, axis: int) -> np.ndarray:
    """The indices of the slices that hold over `MIN_SLICE_BRAIN_MM2` of a brain mask.

    `inside` is (slice, row, column). The slices are along `axis` of the (3,) voxel size `spacing`.
    """
    area_mm2 = inside.sum(axis=(1, 2)) * spacing.prod() / spacing[axis]
    return np.flatnonzero(area_mm2 > MIN_SLICE_BRAIN_MM2)


def _level_slices(scan: Volume, expected: np.ndarray, brain: np.ndarray) -> Volume:
    """Undo per-slice gains, which interleaved slices and some converters leave."""
    axis, spacing = slice_axis(scan), scan.grid.spacing
    if spacing[axis] < max(THICK_MM, ANISOTROPY * np.median(spacing)):
        return scan
    seen, wanted, inside = (np.moveaxis(a, axis, 0) for a in (scan.data, expected, brain))
    slices = slices_with_brain(inside, spacing, axis)
    gains = [
        np.percentile(seen[k][inside[k]], GAIN_PERCENTILE)
        / np.percentile(wanted[k][inside[k]], GAIN_PERCENTILE)
        for k in slices
    ]
    if not (np.abs(np.diff(np.log(gains))) > UNEVEN_GAIN).any():
        return scan
    gain = np.interp(np.arange(len(inside)), slices, gains).astype(np.float32)
    return scan.with_data(np.moveaxis(seen / gain[:, None, None], 0, axis))


def _bias_field(scan: Volume, expected: Volume, template_to_scan: np.ndarray) -> np.ndarray:
    """N4's estimate, on the grid of a scan whose typical brain is 1."""
    small = resample(downsample(scan, N4_BLUR_MM), N4_GRID.moved(template_to_scan))
    tissue = (resample(expected, N4_GRID, nearest=True).data > 0) & (small.data > N4_DARKEST)
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetNumberOfWorkUnits(1)  # Its sums would otherwise depend on the number of cores.
    n4.SetMaximumNumberOfIterations(N4_ITERATIONS)
    n4.SetConvergenceThreshold(0)  # Where it stopped would depend on a scan's last digits.
    upright = np.diag([*small.grid.spacing, 1.0])  # ITK refuses a sheared grid.
    image = to_itk(Volume(small.data, upright))
    n4.Execute(image, to_itk(Volume(tissue.astype(np.uint8), upright)))
    bias = small.with_data(np.exp(itk_array(n4.GetLogBiasFieldAsImage(image))))
    return resample(bias, scan.grid, fill=None).data


def standardise(scan: Volume, expected: Volume, template_to_scan: np.ndarray) -> Volume:
    """The scan over its slice gains and its bias field, scaled so that median brain tissue is 1.

    Parameters
    ----------
    scan
        From `zero_background`.
    expected
        The template in this scan's contrast, and 0 outside brain tissue.
    template_to_scan
        The (4, 4) affine that places it.

    Raises
    ------
    ScanError
        If the scan has next to no signal where the brain should be.

    References
    ----------
    Tustison et al. (2010). N4ITK: improved N3 bias correction. IEEE Trans Med Imaging 29,
    1310-1320.
    """
    wanted = resample(expected.moved(template_to_scan), scan.grid, nearest=True).data
    brain = (wanted > 0) & (scan.data > 0)
    if brain.sum() * scan.grid.voxel_ml < MIN_BRAIN_ML:
        raise ScanError("No brain was found in the scan. Check that it is a scan of the head.")
    scan = _level_slices(scan, wanted, brain)
    scan = scan.with_data(scan.data / np.median(scan.data[brain][::MEDIAN_STRIDE]))
    corrected = scan.data / _bias_field(scan, expected, template_to_scan)
    typical = np.median(corrected[brain][::MEDIAN_STRIDE])
    return scan.with_data(np.ascontiguousarray(corrected / typical))
