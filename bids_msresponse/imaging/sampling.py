"""Sampling an image on a grid or at points, and smoothing it. See `volume` for conventions."""

import numpy as np

from bids_msresponse.imaging.interpolation import (
    interpolate_grid,
    interpolate_points,
    interpolate_with_gradient,
)
from bids_msresponse.imaging.separable import along_axes, gaussian_matrix, interpolation_matrix
from bids_msresponse.imaging.volume import TIE_BREAK, Grid, Volume

ANTI_ALIAS_SD = 0.45  # In voxels: a Gaussian whose full width at half maximum is about one voxel.
SUBVOXEL_MM = 1.5  # The step at which `average_onto` samples a thick voxel.
WARP_STEP_MM = 2.0  # A warp is read at steps of at least this along a grid that is turned to it.
_NO_WARP = Volume(np.empty((0, 0, 0, 3), np.float32), np.eye(4))


def _rows(affine: np.ndarray) -> tuple:
    """An affine as `interpolation` takes it: the 12 numbers in its first three rows."""
    return tuple(affine[:3].astype(float).ravel().tolist())


def _channels(volume: Volume, dtype: type = np.float32) -> np.ndarray:
    """The data as `interpolation` takes them: (x, y, z, channel), in C order."""
    data = np.require(volume.data, dtype, ["C_CONTIGUOUS", "WRITEABLE"])
    return data.reshape(*volume.grid.shape, -1)


def _along_axes_of(grid: Grid, warp: Volume) -> Volume:
    """The warp on a grid whose axes are those of `grid`."""
    linear = (np.linalg.inv(warp.affine) @ grid.affine)[:3, :3]
    if np.allclose(linear, np.diag(np.diag(linear)), atol=1e-9):
        return warp
    return resample(warp, grid.respaced(np.maximum(grid.spacing, WARP_STEP_MM)), fill=None)


def resample(
    volume: Volume,
    grid: Grid,
    warp: Volume | None = None,
    *,
    nearest: bool = False,
    fill: float | None = 0.0,
) -> Volume:
    """The image on another grid: ``out(p) = volume(p + warp(p))``.

    Parameters
    ----------
    volume
        With or without channels.
    grid
        The points p.
    warp
        Displacements in mm, on any grid. Beyond it they continue as at its edge.
    nearest
        Take the nearest voxel and keep the data's type. Otherwise the result is trilinear, in
        single precision, so that a mask becomes each voxel's share.
    fill
        The value more than half a voxel beyond the image's outer voxel centres. With None, the
        image continues as at its edge.

    Examples
    --------
    >>> ramp = Volume(np.arange(3.0).reshape(3, 1, 1), np.eye(4))
    >>> warp = ramp.with_data(np.tile([0.75, 0, 0], (3, 1, 1, 1)))
    >>> resample(ramp, ramp.grid, warp, fill=np.nan).data.ravel().tolist()
    [0.75, 1.75, nan]
    """
    data, to_voxel = _channels(volume), np.linalg.inv(volume.affine)
    warp = _along_axes_of(grid, warp) if warp else _NO_WARP
    mm_to_voxels = to_voxel[:3, :3].T.astype(np.float32)
    in_voxels = warp.data.reshape(-1, 3).astype(np.float32, copy=False) @ mm_to_voxels
    out = np.full((*grid.shape, data.shape[3]), fill or 0, np.float32)
    interpolate_grid(
        data.ravel(),
        data.shape,
        out.shape[:3],
        _rows(to_voxel @ grid.affine),
        in_voxels.reshape(warp.data.shape),
        _rows(np.linalg.inv(warp.affine) @ grid.affine),
        nearest,
        fill is None,
        out.ravel(),
    )
    out = out.reshape(*grid.shape, *volume.data.shape[3:])
    return Volume(out.astype(volume.data.dtype, copy=False) if nearest else out, grid.affine)


def sample(volume: Volume, points: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """Trilinear values, (n,) or (n, channel), at (n, 3) world positions; `fill` outside the image.

    Examples
    --------
    >>> ramp = Volume(np.arange(3.0).reshape(3, 1, 1), np.diag([2.0, 2, 2, 1]))
    >>> sample(ramp, np.array([[3.0, 0, 0], [9, 0, 0]])).tolist()
    [1.5, 0.0]
    """
    data = _channels(volume, np.int16 if volume.data.dtype == np.int16 else np.float32)
    out = np.full((len(points), data.shape[3]), fill, np.float32)
    points, to_voxel = np.ascontiguousarray(points, float), _rows(np.linalg.inv(volume.affine))
    interpolate_points(data.ravel(), data.shape, points, to_voxel, out.ravel())
    return out.reshape(len(points), *volume.data.shape[3:])


def sample_with_gradient(volume: Volume, points: np.ndarray, to_voxel: np.ndarray) -> np.ndarray:
    """(4, n): an image's trilinear values, and their derivatives along its three voxel axes.

    The (4, 4) affine `to_voxel` takes the (n, 3) points to its indices. Its edges extend.
    """
    data, out = _channels(volume), np.empty((4, len(points)), np.float32)
    points = np.ascontiguousarray(points, float)
    interpolate_with_gradient(data.ravel(), data.shape, points, _rows(to_voxel), out)
    return out


def smooth(volume: Volume, sigma_mm: float | np.ndarray) -> Volume:
    """Each channel under a Gaussian with that standard deviation, one for all axes or (3,).

    The image must have no NaN.
    """
    sigmas = zip(volume.grid.shape, sigma_mm / volume.grid.spacing, strict=True)
    matrices = [gaussian_matrix(size, sigma) if sigma else None for size, sigma in sigmas]
    return volume.with_data(along_axes(volume.data.astype(np.float32, copy=False), matrices))


def downsample(volume: Volume, spacing_mm: float | np.ndarray) -> Volume:
    """Without aliasing, on voxels of at least `spacing_mm`; thicker slices stay as they are.

    The image must have no NaN.
    """
    old = volume.grid.spacing
    new = np.maximum(old, spacing_mm)
    if np.allclose(new, old):
        return volume.with_data(volume.data.astype(np.float32, copy=False))
    grid = volume.grid.respaced(new)
    sigmas = ANTI_ALIAS_SD * np.sqrt(new**2 - old**2) / old
    to_old, matrices = np.linalg.inv(volume.affine) @ grid.affine, []
    for axis, size in enumerate(volume.grid.shape):
        positions = to_old[axis, axis] * np.arange(grid.shape[axis]) + to_old[axis, 3]
        matrices.append(interpolation_matrix(positions, size) @ gaussian_matrix(size, sigmas[axis]))
    return Volume(along_axes(volume.data.astype(np.float32, copy=False), matrices), grid.affine)


def average_onto(volume: Volume, grid: Grid, warp: Volume | None = None) -> Volume:
    """Like `resample`, but each thick voxel of `grid` takes the mean over its extent."""
    parts = np.maximum(np.round(grid.spacing / SUBVOXEL_MM + TIE_BREAK), 1).astype(int)
    fine = resample(volume, grid.respaced(grid.spacing / parts), warp).data
    total = sum(fine[i :: parts[0], j :: parts[1], k :: parts[2]] for i, j, k in np.ndindex(*parts))
    return Volume(np.divide(total, np.float32(parts.prod())), grid.affine)
