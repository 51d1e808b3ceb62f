"""Linear operations that treat each axis of an image by itself, as products with small matrices.

BLAS does those several times as fast as SciPy filters or transforms an image of this size. A NaN
spreads through the whole result, so images must have none.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import ndimage

GAUSSIAN_RADIUS_SDS = 3  # Holds 99.7% of the kernel.


def along_axes(
    data: np.ndarray, matrices: Sequence[np.ndarray | None], first: int = 0
) -> np.ndarray:
    """``out[a, b, c] = Σ X[a, i] Y[b, j] Z[c, k] data[i, j, k]``, for the matrices X, Y and Z.

    Parameters
    ----------
    data
        The three axes from `first` on are the image's. Others, such as channels, stay as they are.
    matrices
        Each is (new size, old size), or None for an axis that is left alone.

    Examples
    --------
    >>> along_axes(np.ones((2, 1, 3)), [np.ones((1, 2)), None, np.eye(3)[:2]]).tolist()
    [[[2.0, 2.0]]]
    """
    steps = [(axis, m) for axis, m in enumerate(matrices, first) if m is not None]
    for axis, matrix in sorted(steps, key=lambda step: len(step[1]) / step[1].shape[1]):
        before, after = data.shape[:axis], data.shape[axis + 1 :]
        if axis == first + 2:  # One wide product is quicker than a narrow one for each row.
            wide = np.kron(matrix, np.eye(int(np.prod(after)), dtype=matrix.dtype))
            data = data.reshape(-1, wide.shape[1]) @ wide.T
        else:
            data = matrix @ data.reshape(*before, matrix.shape[1], -1)
        data = data.reshape(*before, len(matrix), *after)
    return data


@lru_cache(maxsize=64)
def gaussian_matrix(
    size: int, sigma: float, mode: str = "nearest", radius_sds: float = GAUSSIAN_RADIUS_SDS
) -> np.ndarray:
    """The (size, size) matrix of `ndimage.gaussian_filter1d`, with `sigma` in voxels."""
    identity = np.eye(size, dtype=np.float32)
    return ndimage.gaussian_filter(identity, sigma, mode=mode, truncate=radius_sds, axes=0)


def interpolation_matrix(positions: np.ndarray, size: int) -> np.ndarray:
    """The (position, size) matrix of linear interpolation, in which the edges extend.

    Examples
    --------
    >>> interpolation_matrix(np.array([-1, 0.25]), 2).tolist()
    [[1.0, 0.0], [0.75, 0.25]]
    """
    distances = np.abs(np.clip(positions, 0, size - 1)[:, None] - np.arange(size))
    return np.maximum(1 - distances, 0).astype(np.float32)
