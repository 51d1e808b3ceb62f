"""Images as plain arrays with an affine, and sampling between their grids.

World coordinates are RAS millimetres throughout. A transform named ``a_to_b`` is a (4, 4) affine
that maps *points* of space a to space b, so it is the one that pulls an image of b onto a grid in
a. A warp is a `Volume` of (x, y, z, 3) displacements u in mm, which map p to p + u(p).
"""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage

from bids_msresponse.imaging.interpolation import interpolate_grid, interpolate_points

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
ANTI_ALIAS_SD = 0.45  # In voxels: a Gaussian whose full width at half maximum is about one voxel.
SUBVOXEL_MM = 1.5  # The step at which `average_onto` samples a thick voxel.
TIE_BREAK = 1e-3  # Added before rounding, so that the last digits of a header decide no size.
GAUSSIAN_RADIUS_SDS = 3  # Holds 99.7% of the kernel.


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxel centres in the world: an (x, y, z) shape, and the affine from indices to mm."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        """The (3,) voxel size in mm."""
        return voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel."""
        return abs(float(np.linalg.det(self.affine))) / 1000

    def respaced(self, spacing_mm: float | np.ndarray) -> "Grid":
        """The same field of view and centre with another voxel size, one for all axes or (3,).

        Examples
        --------
        >>> coarse = Grid((4, 4, 8), np.eye(4)).respaced(2.0)
        >>> coarse.shape, coarse.affine[:3, 3]
        ((2, 2, 4), array([0.5, 0.5, 0.5]))
        """
        step = spacing_mm / self.spacing
        shape = np.maximum(np.round(self.shape / step + TIE_BREAK), 1).astype(int)
        to_old = np.diag([*step, 1.0])
        to_old[:3, 3] = (np.array(self.shape) - 1 - (shape - 1) * step) / 2
        return Grid(tuple(shape.tolist()), self.affine @ to_old)

    def moved(self, transform: np.ndarray) -> "Grid":
        """This grid of space a, in space b, for a transform ``a_to_b``."""
        return Grid(self.shape, transform @ self.affine)

    def points(self, mask: np.ndarray | None = None) -> np.ndarray:
        """The (n, 3) world positions of the voxels in `mask`, or of all voxels, in C order."""
        mask = np.ones(self.shape, bool) if mask is None else mask
        return apply_affine(self.affine, np.argwhere(mask))


@dataclass(frozen=True, eq=False)
class Volume:
    """An (x, y, z) or (x, y, z, channel) array, and the affine from its indices to mm."""

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        """Where its voxels lie."""
        return Grid(self.data.shape[:3], self.affine)

    def with_data(self, data: np.ndarray) -> "Volume":
        """Other values on the same grid."""
        return Volume(data, self.affine)

    def moved(self, transform: np.ndarray) -> "Volume":
        """This image of space a, in space b, for a transform ``a_to_b``. Nothing is resampled."""
        return Volume(self.data, transform @ self.affine)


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
    """The image on another grid: ``out(p) = volume(p + warp(p))``.

    Parameters
    ----------
    volume
        With or without channels.
    grid
        The points p.
    warp
        Displacements in mm, on any grid.
    nearest
        Take the nearest voxel and keep the data's type. Otherwise the result is trilinear, in
        single precision, so that a mask becomes each voxel's share.
    fill
        The value more than half a voxel beyond the image's outer voxel centres.

    Examples
    --------
    >>> ramp = Volume(np.arange(3.0).reshape(3, 1, 1), np.eye(4))
    >>> warp = ramp.with_data(np.tile([0.75, 0, 0], (3, 1, 1, 1)))
    >>> resample(ramp, ramp.grid, warp, fill=np.nan).data.ravel().tolist()
    [0.75, 1.75, nan]
    """
    data = _channels(volume)
    displacement = np.empty(0, np.float32) if warp is None else resample(warp, grid).data.ravel()
    out = np.full((*grid.shape, data.shape[3]), fill, np.float32)
    to_world, to_voxel = _rows(grid.affine), _rows(np.linalg.inv(volume.affine))
    interpolate_grid(
        data.ravel(),
        data.shape,
        out.shape[:3],
        to_world,
        displacement,
        to_voxel,
        nearest,
        out.ravel(),
    )
    out = out.reshape(*grid.shape, *volume.data.shape[3:])
    return Volume(out.astype(volume.data.dtype) if nearest else out, grid.affine)


def sample(volume: Volume, points: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """Trilinear values, (n,) or (n, channel), at (n, 3) world positions; `fill` outside the image.

    Examples
    --------
    >>> ramp = Volume(np.arange(3.0).reshape(3, 1, 1), np.diag([2.0, 2, 2, 1]))
    >>> sample(ramp, np.array([[3.0, 0, 0], [9, 0, 0]])).tolist()
    [1.5, 0.0]
    """
    data = _channels(volume)
    out = np.full((len(points), data.shape[3]), fill, np.float32)
    points, to_voxel = np.ascontiguousarray(points, float), _rows(np.linalg.inv(volume.affine))
    interpolate_points(data.ravel(), data.shape, points, to_voxel, out.ravel())
    return out.reshape(len(points), *volume.data.shape[3:])


def smooth(volume: Volume, sigma_mm: float | np.ndarray) -> Volume:
    """Each channel under a Gaussian with that standard deviation, one for all axes or (3,)."""
    data = volume.data.astype(np.float32, copy=False)
    sigma = sigma_mm / volume.grid.spacing
    return volume.with_data(
        ndimage.gaussian_filter(
            data, sigma, mode="nearest", truncate=GAUSSIAN_RADIUS_SDS, axes=(0, 1, 2)
        )
    )


def downsample(volume: Volume, spacing_mm: float) -> Volume:
    """Without aliasing, on voxels of at least `spacing_mm`; thicker slices stay as they are."""
    old = volume.grid.spacing
    new = np.maximum(old, spacing_mm)
    blurred = smooth(volume, ANTI_ALIAS_SD * np.sqrt(new**2 - old**2))
    return resample(blurred, volume.grid.respaced(new))


def average_onto(volume: Volume, grid: Grid, warp: Volume | None = None) -> Volume:
    """Like `resample`, but each thick voxel of `grid` takes the mean over its extent."""
    parts = np.maximum(np.round(grid.spacing / SUBVOXEL_MM + TIE_BREAK), 1).astype(int)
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
    """An ITK image's values as (x, y, z) or (x, y, z, channel)."""
    return np.ascontiguousarray(np.swapaxes(sitk.GetArrayFromImage(image), 0, 2))
