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

    def holding(self, data: np.ndarray) -> "Volume":
        return Volume(data, self.affine)

    def moved(self, transform: np.ndarray) -> "Volume":
        return Volume(self.data, transform @ self.affine)


@numba.njit(cache=True, nogil=True, inline="always")
def _interpolate(
    data: np.ndarray, x: float, y: float, z: float, nearest: bool, out: np.ndarray
) -> None:
    """Write the channels at one voxel position to `out`; leave it alone outside the image."""
    nx, ny, nz, channels = data.shape
    if not (-0.5 <= x <= nx - 0.5 and -0.5 <= y <= ny - 0.5 and -0.5 <= z <= nz - 0.5):
        return
    x, y, z = min(max(x, 0.0), nx - 1.0), min(max(y, 0.0), ny - 1.0), min(max(z, 0.0), nz - 1.0)
    if nearest:
        for c in range(channels):
            out[c] = data[int(x + 0.5), int(y + 0.5), int(z + 0.5), c]
        return
    i, j, k = int(x), int(y), int(z)
    p, q, r = min(i + 1, nx - 1), min(j + 1, ny - 1), min(k + 1, nz - 1)
    a, b, w = x - i, y - j, z - k
    for c in range(channels):
        near = (1 - b) * ((1 - w) * data[i, j, k, c] + w * data[i, j, r, c]) + b * (
            (1 - w) * data[i, q, k, c] + w * data[i, q, r, c]
        )
        far = (1 - b) * ((1 - w) * data[p, j, k, c] + w * data[p, j, r, c]) + b * (
            (1 - w) * data[p, q, k, c] + w * data[p, q, r, c]
        )
        out[c] = (1 - a) * near + a * far


@numba.njit(cache=True, nogil=True)
def _pull(
    data: np.ndarray,
    m: np.ndarray,
    shift: np.ndarray,
    d: np.ndarray,
    nearest: bool,
    out: np.ndarray,
) -> None:
    """Fill `out` from `data` at ``m @ index + d @ shift[index]``."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                x = m[0, 0] * i + m[0, 1] * j + m[0, 2] * k + m[0, 3]
                y = m[1, 0] * i + m[1, 1] * j + m[1, 2] * k + m[1, 3]
                z = m[2, 0] * i + m[2, 1] * j + m[2, 2] * k + m[2, 3]
                if shift.size:
                    u, v, w = shift[i, j, k, 0], shift[i, j, k, 1], shift[i, j, k, 2]
                    x += d[0, 0] * u + d[0, 1] * v + d[0, 2] * w
                    y += d[1, 0] * u + d[1, 1] * v + d[1, 2] * w
                    z += d[2, 0] * u + d[2, 1] * v + d[2, 2] * w
                _interpolate(data, x, y, z, nearest, out[i, j, k])


@numba.njit(cache=True, nogil=True)
def _pull_points(data: np.ndarray, voxels: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(voxels)):
        _interpolate(data, voxels[n, 0], voxels[n, 1], voxels[n, 2], False, out[n])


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
    to_voxel = np.linalg.inv(volume.affine)
    shift = np.empty((0, 0, 0, 3), np.float32) if warp is None else resample(warp, grid).data
    out = np.full((*grid.shape, data.shape[3]), fill, np.float32)
    _pull(data, to_voxel @ grid.affine, shift, to_voxel, nearest, out)
    out = out.reshape(*grid.shape, *volume.data.shape[3:])
    return Volume(out.astype(volume.data.dtype) if nearest else out, grid.affine)


def sample(volume: Volume, points: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """Trilinear values at (n, 3) world positions."""
    data = _channels(volume)
    out = np.full((len(points), data.shape[3]), fill, np.float32)
    voxels = np.ascontiguousarray(apply_affine(np.linalg.inv(volume.affine), points), np.float64)
    _pull_points(data, voxels, out)
    return out.reshape(len(points), *volume.data.shape[3:])


def smooth(volume: Volume, sigma_mm: float | np.ndarray) -> Volume:
    data = volume.data.astype(np.float32, copy=False)
    sigma = sigma_mm / volume.grid.spacing
    return volume.holding(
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
