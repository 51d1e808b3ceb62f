"""Images as plain arrays with an affine, and sampling between their grids.

World coordinates are RAS millimetres throughout. A transform named ``a_to_b`` maps *points* of
space a to space b, so it is the one that pulls an image of b onto a grid in a.
"""

from dataclasses import dataclass

import numba
import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxel centres in the world."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine))) / 1000

    def respaced(self, spacing_mm: float | np.ndarray) -> "Grid":
        """The same field of view and centre with another voxel size."""
        step = spacing_mm / self.spacing
        shape = np.maximum(np.round(self.shape / step), 1).astype(int)
        to_old = np.diag([*step, 1.0])
        to_old[:3, 3] = (np.array(self.shape) - 1 - (shape - 1) * step) / 2
        return Grid(tuple(shape.tolist()), self.affine @ to_old)

    def moved(self, transform: np.ndarray) -> "Grid":
        return Grid(self.shape, transform @ self.affine)

    def points(self, mask: np.ndarray) -> np.ndarray:
        """World positions of the voxels in `mask`, as (n, 3)."""
        return apply_affine(self.affine, np.argwhere(mask))


@dataclass(frozen=True, eq=False)
class Volume:
    """An (x, y, z) or (x, y, z, channel) array placed in the world."""

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape[:3], self.affine)

    def with_data(self, data: np.ndarray) -> "Volume":
        return Volume(data, self.affine)

    def moved(self, transform: np.ndarray) -> "Volume":
        return Volume(self.data, transform @ self.affine)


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
    first = ((i * ny + j) * nz + k) * channels
    dx, dy, dz = (
        (i < nx - 1) * ny * nz * channels,
        (j < ny - 1) * nz * channels,
        (k < nz - 1) * channels,
    )
    u, v, w = np.float32(x - i), np.float32(y - j), np.float32(z - k)
    for c in range(channels):
        p = first + c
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
def _pull(
    data: np.ndarray,
    shape: tuple,
    grid: tuple,
    to_world: tuple,
    shift: np.ndarray,
    to_voxel: tuple,
    nearest: bool,
    out: np.ndarray,
) -> None:
    for i in numba.prange(grid[0]):
        for j in range(grid[1]):
            for k in range(grid[2]):
                voxel = (numba.int64(i) * grid[1] + j) * grid[2] + k
                x, y, z = _mapped(to_world, i, j, k)
                if shift.size:
                    x, y, z = (
                        x + shift[3 * voxel],
                        y + shift[3 * voxel + 1],
                        z + shift[3 * voxel + 2],
                    )
                _interpolate(data, shape, _mapped(to_voxel, x, y, z), nearest, out, voxel)


@numba.njit(cache=True)
def _pull_points(
    data: np.ndarray, shape: tuple, points: np.ndarray, to_voxel: tuple, out: np.ndarray
) -> None:
    for n in range(len(points)):
        _interpolate(
            data, shape, _mapped(to_voxel, points[n, 0], points[n, 1], points[n, 2]), False, out, n
        )


def _rows(affine: np.ndarray) -> tuple:
    return tuple(affine[:3].astype(float).ravel().tolist())


def _channels(volume: Volume) -> np.ndarray:
    return np.ascontiguousarray(volume.data, np.float32).reshape(*volume.grid.shape, -1)


def resample(
    volume: Volume,
    grid: Grid,
    warp: Volume | None = None,
    *,
    nearest: bool = False,
    fill: float = 0.0,
) -> Volume:
    """`volume` at the voxel centres of `grid`, each first displaced by `warp` (mm)."""
    data = _channels(volume)
    shift = np.empty(0, np.float32) if warp is None else resample(warp, grid).data.ravel()
    out = np.full((*grid.shape, data.shape[3]), fill, np.float32)
    to_world, to_voxel = _rows(grid.affine), _rows(np.linalg.inv(volume.affine))
    _pull(data.ravel(), data.shape, out.shape[:3], to_world, shift, to_voxel, nearest, out.ravel())
    out = out.reshape(*grid.shape, *volume.data.shape[3:])
    return Volume(out.astype(volume.data.dtype) if nearest else out, grid.affine)


def sample(volume: Volume, points: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """Trilinear values at (n, 3) world positions."""
    data = _channels(volume)
    out = np.full((len(points), data.shape[3]), fill, np.float32)
    points, to_voxel = np.ascontiguousarray(points, float), _rows(np.linalg.inv(volume.affine))
    _pull_points(data.ravel(), data.shape, points, to_voxel, out.ravel())
    return out.reshape(len(points), *volume.data.shape[3:])


def smooth(volume: Volume, sigma_mm: float | np.ndarray) -> Volume:
    data = volume.data.astype(np.float32, copy=False)
    sigma = sigma_mm / volume.grid.spacing
    return volume.with_data(
        ndimage.gaussian_filter(data, sigma, mode="nearest", truncate=3, axes=(0, 1, 2))
    )


def coarsen(volume: Volume, spacing_mm: float) -> Volume:
    """Without aliasing, on voxels of at least `spacing_mm`; thicker slices stay as they are."""
    old = volume.grid.spacing
    new = np.maximum(old, spacing_mm)
    return resample(smooth(volume, 0.45 * np.sqrt(new**2 - old**2)), volume.grid.respaced(new))


def average_onto(volume: Volume, grid: Grid, warp: Volume | None = None) -> Volume:
    """Like `resample`, but each thick voxel of `grid` takes the mean over its extent."""
    parts = np.maximum(np.round(grid.spacing / 1.5), 1).astype(int)
    fine = resample(volume, grid.respaced(grid.spacing / parts), warp).data
    blocks = fine.reshape(*np.column_stack([grid.shape, parts]).ravel(), *fine.shape[3:])
    return Volume(blocks.mean(axis=(1, 3, 5)), grid.affine)


def to_itk(volume: Volume) -> sitk.Image:
    """The same image for ITK, which reverses the array's axes and counts in LPS."""
    data = np.swapaxes(volume.data, 0, 2)
    image = sitk.GetImageFromArray(data, isVector=data.ndim == 4)
    affine = RAS_TO_LPS @ volume.affine
    spacing = volume.grid.spacing
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    return image


def itk_array(image: sitk.Image) -> np.ndarray:
    return np.ascontiguousarray(np.swapaxes(sitk.GetArrayFromImage(image), 0, 2))
