"""Faults of a scan that would read as change: slices doubled or lost in export, and motion."""

import numpy as np
from nibabel.affines import from_matvec
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from bids_msresponse.imaging.intensity import is_anisotropic, slice_axis, slices_with_brain
from bids_msresponse.imaging.sampling import downsample, resample, smooth
from bids_msresponse.imaging.volume import Grid, Volume

# A slice repeats the one before if it differs from it by under this share of what the pairs on
# either side do. In sound scans the least is over a half.
REPEAT_SHARE = 0.25
# With more of its slices repeated, a scan was enlarged, and nothing is amiss.
RESAMPLED_SHARE = 0.1

PIXEL_MM, DETAIL_MM = 2.5, 6.0  # Slices are compared in the band between these sizes.
SHIFTS = np.linspace(-1.5, 1.5, 9)  # In slices.
SIDE_MM, MIN_SIDE_SLICES = 9.0, 2  # A jump is between the medians of so much on either side.
MIN_CORRELATION = 0.5  # A slice that matches no better has no known place.
THICKEST_REFERENCE = 1.4  # In slices. A thicker one cannot place them.
THINNEST_MM = 1.9  # Sound scans with 1 mm slices have jumps of 0.7 mm against each other.

AIR_VOXEL_MM, AIR_MARGIN_MM, MIN_AIR_VOXELS = 3.0, 4.0, 200
HEAD_LEVEL = 0.5  # In units of typical brain: above any ghost that leaves a scan worth reading.
ABOVE_EYES_MM = 0.0  # In the template.


def _stacking_axes(scan: Volume) -> list[int]:
    """The axes along which slices may have been exported: any, for a 3D acquisition."""
    return [slice_axis(scan)] if is_anisotropic(scan) else [0, 1, 2]


def _brain_by_slice(brain: Volume, grid: Grid, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The (slice, row, column) mask on `grid`, and the numbers of the slices that hold enough."""
    inside = np.moveaxis(resample(brain, grid).data > 0.5, axis, 0)
    return inside, slices_with_brain(inside, grid.spacing, axis)


def repeated_slices(scan: Volume, brain: Volume) -> int:
    """How many slices through the mask `brain` are a copy of the slice before."""
    total = 0
    for axis in _stacking_axes(scan):
        inside, slices = _brain_by_slice(brain, scan.grid, axis)
        data = np.moveaxis(scan.data, axis, 0)
        # How much slice k differs from the one before, and how much the pair around those two do.
        step = np.array([np.std((data[k] - data[k - 1])[inside[k]]) for k in slices[2:-2]])
        outer = np.array([np.std((data[k + 1] - data[k - 2])[inside[k]]) for k in slices[2:-2]])
        least = REPEAT_SHARE * np.minimum(step[:-2], step[2:])
        # At the midline of a symmetric phantom the next pair out is alike too.
        count = int(np.sum((step[1:-1] < least) & (outer[1:-1] > 2 * least)))
        total += count if count <= max(RESAMPLED_SHARE * len(step), 1) else 0
    return total


def _slice_shifts(scan: Volume, reference: Volume, brain: Volume, axis: int) -> np.ndarray:
    """(slice,): how many slices further along `axis` each one is found in `reference`, or NaN."""
    in_plane = np.arange(3) != axis
    grid = scan.grid.respaced(np.where(in_plane, PIXEL_MM, scan.grid.spacing))
    inside, slices = _brain_by_slice(brain, grid, axis)

    def detail(image: Volume, shift: float) -> np.ndarray:
        moved = Grid(grid.shape, grid.affine @ from_matvec(np.eye(3), shift * ~in_plane))
        planes = resample(image, moved)
        data = np.moveaxis(planes.data - smooth(planes, DETAIL_MM * in_plane).data, axis, 0)[slices]
        data = (data * inside[slices]).reshape(len(slices), inside[0].size)
        return data / (np.linalg.norm(data, axis=1, keepdims=True) + 1e-9)

    def blurred(image: Volume) -> Volume:
        """Within its planes that lie nearest to the scan's slices."""
        along = np.abs(image.affine[:3, :3].T @ grid.affine[:3, axis]) / image.grid.spacing
        return downsample(image, PIXEL_MM * (along < along.max()))

    own, reference = detail(blurred(scan), 0), blurred(reference)
    match = np.abs([(own * detail(reference, shift)).sum(axis=1) for shift in SHIFTS])
    # A parabola through the best shift and its two neighbours finds the peak between them.
    best = np.clip(match.argmax(axis=0), 1, len(SHIFTS) - 2)
    before, peak, after = (match[best + step, np.arange(len(slices))] for step in (-1, 0, 1))
    vertex = np.clip((after - before) / np.maximum(2 * (2 * peak - before - after), 1e-9), -1, 1)
    return np.where(peak > MIN_CORRELATION, SHIFTS[best] + vertex * (SHIFTS[1] - SHIFTS[0]), np.nan)


def slice_gap(scan: Volume, reference: Volume, brain: Volume) -> float:
    """The most anatomy, in slices, that `scan` skips between two slices and `reference` has.

    Each slice is placed in the reference by correlation. A lost slice shows as a step of 1 in those
    places; a scanner's distortion, as a gentle slope. NaN if the slices are too thin to
    place, or the reference cannot tell.

    Parameters
    ----------
    scan, reference, brain
        Two scans of one head and a mask of its brain, aligned in one space.
    """
    axis = slice_axis(scan)
    step, slice_mm = scan.affine[:3, axis], scan.grid.spacing[axis]
    reference_mm = np.abs(step @ reference.affine[:3, :3]).max() / slice_mm
    if slice_mm < THINNEST_MM or reference_mm > THICKEST_REFERENCE * slice_mm:
        return np.nan
    shifts = _slice_shifts(scan, reference, brain, axis)
    shifts = shifts[np.isfinite(shifts)]
    side = max(round(SIDE_MM / slice_mm), MIN_SIDE_SLICES)
    if len(shifts) < 2 * side:
        return np.nan
    medians = np.median(sliding_window_view(shifts, side), axis=1)
    return float((medians[side:] - medians[:-side]).max())


def ghosting(scan: Volume) -> float:
    """The ghosting ratio of a standardised scan in the template's space; NaN if it shows no air.

    Motion throws signal along the phase-encoding axis alone. So this is the median of the air in
    line with the head along one voxel axis, less that along another, for the two that differ most.
    Noise raises all alike. Only the air above the eyes is read, which move by themselves.
    """
    small = downsample(scan, AIR_VOXEL_MM)
    head = ndimage.binary_opening(small.data > HEAD_LEVEL)
    near = ndimage.distance_transform_edt(~head, small.grid.spacing) <= AIR_MARGIN_MM
    near = ndimage.binary_fill_holes(near, axes=(0, 1))
    air = ~near & (small.grid.points()[:, 2] > ABOVE_EYES_MM).reshape(head.shape)
    encoded_axes = [a for a in range(3) if not is_anisotropic(scan) or a != slice_axis(scan)]
    in_line = (air & head.any(axis, keepdims=True) for axis in encoded_axes)
    levels = [np.median(small.data[own]) for own in in_line if own.sum() > MIN_AIR_VOXELS]
    return float(np.ptp(levels)) if len(levels) > 1 else np.nan
