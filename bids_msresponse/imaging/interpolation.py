"""Compiled loops for trilinear and nearest-neighbour interpolation, behind `sampling`.

They stand in for `scipy.ndimage` because every step of a fit samples images: they take a fraction
of its time (`benchmarks.speed --only resampling`). They also share one pass between channels, give
the gradient, and apply a warp without an array of coordinates.

Arrays are flat and in C order, and indices are unsigned, which spares Numba its checks for negative
ones. An affine is a tuple of the 12 numbers in its first three rows.
"""

import numba
import numpy as np

_inlined = numba.njit(forceinline=True, fastmath={"contract"})


@_inlined
def _mapped(m: tuple, x: float, y: float, z: float) -> tuple[float, float, float]:
    """By the affine whose first three rows are `m`."""
    return (
        m[0] * x + m[1] * y + m[2] * z + m[3],
        m[4] * x + m[5] * y + m[6] * z + m[7],
        m[8] * x + m[9] * y + m[10] * z + m[11],
    )


@_inlined
def _is_inside(at: tuple, shape: tuple) -> bool:
    """Whether a voxel position is within half a voxel of the outer voxel centres."""
    (x, y, z), (nx, ny, nz, _) = at, shape
    return -0.5 <= x <= nx - 0.5 and -0.5 <= y <= ny - 0.5 and -0.5 <= z <= nz - 0.5


@_inlined
def _bracket(x: float, size: int, stride: int) -> tuple:
    """Along one axis: the offset of the voxel below x, the step to the next, and that one's share.

    Beyond the outer voxel centres the step is 0, so the image continues as at its edge.
    """
    if 0 <= x < size - 1:
        below = int(x)
        return numba.uint64(below * stride), numba.uint64(stride), np.float32(x - below)
    return numba.uint64((size - 1) * stride if x > 0 else 0), numba.uint64(0), np.float32(0)


@_inlined
def _cell(at: tuple, shape: tuple, channels: int) -> tuple:
    """The offset of the lowest corner around a position, and `_bracket`'s steps and shares."""
    i, dx, u = _bracket(at[0], shape[0], shape[1] * shape[2] * channels)
    j, dy, v = _bracket(at[1], shape[1], shape[2] * channels)
    k, dz, w = _bracket(at[2], shape[2], channels)
    return i + j + k, (dx, dy, dz), (u, v, w)


@_inlined
def _trilinear(data: np.ndarray, corner: int, steps: tuple, shares: tuple) -> tuple:
    """The value within a cell, and its three derivatives per voxel."""
    (dx, dy, dz), (u, v, w) = steps, shares
    # The cell's four edges along z are interpolated first, then two along y, then one along x.
    a, b, e, f = data[corner], data[corner + dy], data[corner + dx], data[corner + dx + dy]
    a_z, b_z = data[corner + dz] - a, data[corner + dy + dz] - b
    e_z, f_z = data[corner + dx + dz] - e, data[corner + dx + dy + dz] - f
    a, b, e, f = a + w * a_z, b + w * b_z, e + w * e_z, f + w * f_z
    low, high = a + v * (b - a), e + v * (f - e)
    low_z, high_z = a_z + v * (b_z - a_z), e_z + v * (f_z - e_z)
    along_y = b - a + u * (f - e - b + a)
    return low + u * (high - low), high - low, along_y, low_z + u * (high_z - low_z)


@_inlined
def _write(
    data: np.ndarray, shape: tuple, at: tuple, nearest: bool, out: np.ndarray, n: int
) -> None:
    """Give row n of `out` the channels at a voxel position."""
    channels = shape[3]
    corner, steps, shares = _cell(at, shape, channels)
    if nearest:
        for axis in range(3):
            corner += steps[axis] * numba.uint64(shares[axis] >= 0.5)
    if channels == 1:  # The usual case, in which the loop below would double the time.
        out[numba.uint64(n)] = (
            data[corner] if nearest else _trilinear(data, corner, steps, shares)[0]
        )
        return
    for channel in range(channels):
        own = corner + numba.uint64(channel)
        value = data[own] if nearest else _trilinear(data, own, steps, shares)[0]
        out[numba.uint64(n * channels + channel)] = value


@_inlined
def _warp_row(warp: np.ndarray, to_warp: tuple, i: int, j: int, row: np.ndarray) -> None:
    """Fill the flat (z, 3) `row` with an (x, y, z, 3) warp where it crosses the grid's row i, j."""
    x, y, _ = _mapped(to_warp, i, j, 0)
    x0, dx, u = _bracket(x, warp.shape[0], 1)
    y0, dy, v = _bracket(y, warp.shape[1], 1)
    a, b = warp[x0, y0].ravel(), warp[x0, y0 + dy].ravel()
    e, f = warp[x0 + dx, y0].ravel(), warp[x0 + dx, y0 + dy].ravel()
    for n in range(len(row)):
        low, high = a[n] + v * (b[n] - a[n]), e[n] + v * (f[n] - e[n])
        row[n] = low + u * (high - low)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def interpolate_grid(
    data: np.ndarray,
    shape: tuple,
    grid: tuple,
    to_voxel: tuple,
    warp: np.ndarray,
    to_warp: tuple,
    nearest: bool,
    extend: bool,
    out: np.ndarray,
) -> None:
    """Fill `out`, (*grid, channel), from `data` of `shape` (x, y, z, channel).

    Each voxel of `grid` is taken `to_voxel` of `data`, and moved by `warp` unless that is empty.
    The warp is (x, y, z, 3) in voxels of `data`. Its axes are those of `grid`, so `to_warp` only
    scales and shifts. What falls outside the image is left alone, unless its edges `extend`.
    """
    row = np.zeros(3 * warp.shape[2], np.float32)
    one, two = numba.uint64(1), numba.uint64(2)
    for i in range(grid[0]):
        for j in range(grid[1]):
            if warp.size:
                _warp_row(warp, to_warp, i, j, row)
            for k in range(grid[2]):
                x, y, z = _mapped(to_voxel, i, j, k)
                if warp.size:
                    p, dz, w = _bracket(to_warp[10] * k + to_warp[11], warp.shape[2], 3)
                    x += row[p] + w * (row[p + dz] - row[p])
                    y += row[p + one] + w * (row[p + dz + one] - row[p + one])
                    z += row[p + two] + w * (row[p + dz + two] - row[p + two])
                if extend or _is_inside((x, y, z), shape):
                    _write(data, shape, (x, y, z), nearest, out, (i * grid[1] + j) * grid[2] + k)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def interpolate_points(
    data: np.ndarray, shape: tuple, points: np.ndarray, to_voxel: tuple, out: np.ndarray
) -> None:
    """Fill `out`, (point, channel), from `data` at those (point, 3) world positions within it."""
    for n in range(len(points)):
        at = _mapped(to_voxel, points[n, 0], points[n, 1], points[n, 2])
        if _is_inside(at, shape):
            _write(data, shape, at, False, out, n)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def interpolate_with_gradient(
    data: np.ndarray, shape: tuple, points: np.ndarray, to_voxel: tuple, out: np.ndarray
) -> None:
    """Fill `out`, (4, point), with one channel's values and derivatives. Its edges extend."""
    for n in range(len(points)):
        at = _mapped(to_voxel, points[n, 0], points[n, 1], points[n, 2])
        corner, steps, shares = _cell(at, shape, 1)
        out[0, n], out[1, n], out[2, n], out[3, n] = _trilinear(data, corner, steps, shares)
