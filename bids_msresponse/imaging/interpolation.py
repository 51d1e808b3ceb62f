"""Compiled loops for trilinear and nearest-neighbour interpolation, behind `volume.resample`.

They stand in for `scipy.ndimage` because every step of a fit samples images. On one core, an affine
resampling of 5.9 million voxels took 0.11 s against 0.35 s with `affine_transform`, and 216,000
points took 9 ms against 14 ms with `map_coordinates`. They also share one pass between channels,
use every core, and apply a warp without an array of coordinates.

Arrays are flat and in C order. An affine is a tuple of the 12 numbers in its first three rows.
"""

import numba
import numpy as np


@numba.njit(cache=True, inline="always")
def _interpolate(
    data: np.ndarray, shape: tuple, at: tuple, nearest: bool, out: np.ndarray, voxel: int
) -> None:
    """Write the channels at a voxel position to `out`; leave it alone outside the image.

    Arrays are flat and indices unsigned, which spares Numba its checks for negative ones.
    """
    (nx, ny, nz, channels), (x, y, z), index = shape, at, numba.uint64
    if not (-0.5 <= x <= nx - 0.5 and -0.5 <= y <= ny - 0.5 and -0.5 <= z <= nz - 0.5):
        return
    x, y, z = min(max(x, 0.0), nx - 1.0), min(max(y, 0.0), ny - 1.0), min(max(z, 0.0), nz - 1.0)
    if nearest:
        first = ((int(x + 0.5) * ny + int(y + 0.5)) * nz + int(z + 0.5)) * channels
        for c in range(channels):
            out[index(voxel * channels + c)] = data[index(first + c)]
        return
    i, j, k = int(x), int(y), int(z)
    # `first` is the cell's lowest corner; dx, dy and dz step to the others, or stay at an edge.
    first = ((i * ny + j) * nz + k) * channels
    dx, dy, dz = (
        (i < nx - 1) * ny * nz * channels,
        (j < ny - 1) * nz * channels,
        (k < nz - 1) * channels,
    )
    u, v, w = np.float32(x - i), np.float32(y - j), np.float32(z - k)
    for c in range(channels):
        p = first + c
        # The cell's four edges along z are interpolated first, then two along y, then one along x.
        a, b = data[index(p)], data[index(p + dy)]
        e, f = data[index(p + dx)], data[index(p + dx + dy)]
        a += w * (data[index(p + dz)] - a)
        b += w * (data[index(p + dy + dz)] - b)
        e += w * (data[index(p + dx + dz)] - e)
        f += w * (data[index(p + dx + dy + dz)] - f)
        a, e = a + v * (b - a), e + v * (f - e)
        out[index(voxel * channels + c)] = a + u * (e - a)


@numba.njit(cache=True, inline="always")
def _mapped(m: tuple, x: float, y: float, z: float) -> tuple[float, float, float]:
    """By the affine whose first three rows are `m`."""
    return (
        m[0] * x + m[1] * y + m[2] * z + m[3],
        m[4] * x + m[5] * y + m[6] * z + m[7],
        m[8] * x + m[9] * y + m[10] * z + m[11],
    )


@numba.njit(cache=True, parallel=True)
def interpolate_grid(
    data: np.ndarray,
    shape: tuple,
    grid: tuple,
    to_world: tuple,
    displacement: np.ndarray,
    to_voxel: tuple,
    nearest: bool,
    out: np.ndarray,
) -> None:
    """Fill `out`, (*grid, channel), from `data` of `shape` (x, y, z, channel).

    Each voxel of `grid` is taken `to_world`, moved by its (*grid, 3) `displacement` in mm unless
    that is empty, and taken `to_voxel` of `data`.
    """
    for i in numba.prange(grid[0]):
        for j in range(grid[1]):
            for k in range(grid[2]):
                voxel = (numba.int64(i) * grid[1] + j) * grid[2] + k
                x, y, z = _mapped(to_world, i, j, k)
                if displacement.size:
                    x, y, z = (
                        x + displacement[3 * voxel],
                        y + displacement[3 * voxel + 1],
                        z + displacement[3 * voxel + 2],
                    )
                _interpolate(data, shape, _mapped(to_voxel, x, y, z), nearest, out, voxel)


@numba.njit(cache=True)
def interpolate_points(
    data: np.ndarray, shape: tuple, points: np.ndarray, to_voxel: tuple, out: np.ndarray
) -> None:
    """Fill `out`, (point, channel), from `data` at (point, 3) world positions."""
    for n in range(len(points)):
        _interpolate(
            data, shape, _mapped(to_voxel, points[n, 0], points[n, 1], points[n, 2]), False, out, n
        )
