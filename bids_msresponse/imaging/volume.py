"""Images as plain arrays with an affine.

World coordinates are RAS millimetres throughout. A transform named ``a_to_b`` is a (4, 4) affine
that maps *points* of space a to space b, so it is the one that pulls an image of b onto a grid in
a. A warp is a `Volume` of (x, y, z, 3) displacements u in mm, which map p to p + u(p).
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes

TIE_BREAK = 1e-3  # Added before rounding, so that the last digits of a header decide no size.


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
        flat = np.arange(np.prod(self.shape)) if mask is None else np.flatnonzero(mask)
        indices = np.array(np.unravel_index(flat, self.shape), float)
        return indices.T @ self.affine[:3, :3].T + self.affine[:3, 3]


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

    def cropped(self, low_mm: np.ndarray, high_mm: np.ndarray, to_world: np.ndarray) -> "Volume":
        """The fewest voxels that hold a box, as far as the image reaches. The data are copied.

        The box has those (3,) corners in a space that the (4, 4) `to_world` takes to the image's.
        """
        corners = list(product(*zip(low_mm, high_mm, strict=True)))
        voxels = apply_affine(np.linalg.inv(self.affine) @ to_world, corners)
        highest = np.subtract(self.grid.shape, 1)
        first = np.clip(np.floor(voxels.min(axis=0)), 0, highest).astype(int)
        last = np.maximum(np.ceil(voxels.max(axis=0)).astype(int), first)
        data = self.data[tuple(map(slice, first, last + 1))].copy()
        return Volume(data, self.affine @ from_matvec(np.eye(3), first))
