"""Diffeomorphic registration between different brains, by the demons algorithm.

ITK's demons take one channel. greedy takes several, but needed several times as long for the same
overlap of regions, and its warps changed with the last digits of its input.

References
----------
Vercauteren, Pennec, Perchant and Ayache (2009). Diffeomorphic demons: efficient non-parametric
image registration. NeuroImage 45, S61-S72.
"""

from dataclasses import dataclass

import numba
import numpy as np

from bids_msresponse.imaging.sampling import downsample, resample, smooth
from bids_msresponse.imaging.template import COARSE_GRID, WHITE, Template, Tissue
from bids_msresponse.imaging.template_alignment import (
    WORKING_MM,
    align_to_template,
    locally_normalised,
)
from bids_msresponse.imaging.tissue import Segmentation
from bids_msresponse.imaging.volume import Grid, Volume

# Chosen on the atlas's own brains. Each level is a multiple of the voxel size, with its iterations.
LEVELS = ((4, 30), (2, 30), (1, 12))
UPDATE_BLUR_VOXELS, WARP_BLUR_VOXELS = 1.5, 0.7
STEP = 4.0  # Smoothing shortens an update, which before it is under half a voxel.
FLAT_SQUARED_GRADIENT = 0.06  # Per voxel. Where images are flatter, they pull less.
INVERSION_STEPS = 10
INVERSION_DAMPING = 0.7  # Undamped, the inversion diverges where the warp doubles lengths.
FEATURE_BLUR_MM = 0.8  # Gives the maps' edges a gradient to follow.
FEATURE_TISSUES = (
    [Tissue.CORTEX, Tissue.CEREBELLAR_CORTEX],
    WHITE,
    [Tissue.VENTRICLE],
    [tissue for tissue in Tissue if tissue >= Tissue.THALAMUS and tissue not in WHITE],
)


@dataclass(frozen=True, eq=False)
class Deformation:
    """Two (x, y, z, 3) warps in mm, which take points of one space to another, and back."""

    forward: Volume
    backward: Volume


def compose(first: Volume, then: Volume) -> Volume:
    """The warp ``u(p) = first(p) + then(p + first(p))``, on the grid of `first`."""
    return first.with_data(first.data + resample(then, first.grid, first, fill=None).data)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _demons_update(fixed: np.ndarray, moved: np.ndarray, flat: float) -> np.ndarray:
    """(x, y, z, 3) in voxels: ``Σ d g / (Σ |g|² + Σ d² + flat)``, summed over the channels.

    d is the difference of the two (x, y, z, channel) images, and g is the gradient of their mean.
    """
    nx, ny, nz, channels = fixed.shape
    update, both = np.zeros((nx, ny, nz, 3), np.float32), fixed + moved
    for i in range(1, nx - 1):
        for j in range(1, ny - 1):
            for k in range(1, nz - 1):
                x, y, z, norm = 0.0, 0.0, 0.0, flat
                for c in range(channels):
                    gx = (both[i + 1, j, k, c] - both[i - 1, j, k, c]) / 4
                    gy = (both[i, j + 1, k, c] - both[i, j - 1, k, c]) / 4
                    gz = (both[i, j, k + 1, c] - both[i, j, k - 1, c]) / 4
                    difference = fixed[i, j, k, c] - moved[i, j, k, c]
                    x, y, z = x + difference * gx, y + difference * gy, z + difference * gz
                    norm += gx * gx + gy * gy + gz * gz + difference * difference
                update[i, j, k, 0], update[i, j, k, 1] = x / norm, y / norm
                update[i, j, k, 2] = z / norm
    return update


def invert(warp: Volume) -> Volume:
    """The warp v, on the same grid, for which ``v(p) + warp(p + v(p)) = 0``."""
    inverse = warp.with_data(-warp.data)
    for _ in range(INVERSION_STEPS):
        inverse = warp.with_data(inverse.data - INVERSION_DAMPING * compose(inverse, warp).data)
    return inverse


def register(fixed: Volume, moving: Volume) -> Deformation:
    """The deformation from `fixed` to `moving` points that lowers their squared difference.

    From coarse to fine, each iteration composes the warp with a small, smoothed update, and smooths
    the result. The number of iterations is fixed, so the warp is a smooth function of the images.

    Parameters
    ----------
    fixed, moving
        (x, y, z, channel), affinely aligned, on one grid of cubic voxels, with values of about 1.
    """
    warp = Volume(np.zeros((1, 1, 1, 3), np.float32), fixed.affine)
    for multiple, iterations in LEVELS:
        voxel_mm = multiple * float(fixed.grid.spacing[0])
        target, source = (downsample(image, voxel_mm) for image in (fixed, moving))
        warp = resample(warp, target.grid, fill=None)
        to_step_mm = STEP * target.affine[:3, :3].T.astype(np.float32)
        for _ in range(iterations):
            moved = resample(source, target.grid, warp, fill=None)
            voxels = _demons_update(target.data, moved.data, FLAT_SQUARED_GRADIENT)
            update = target.with_data((voxels.reshape(-1, 3) @ to_step_mm).reshape(voxels.shape))
            warp = compose(smooth(update, UPDATE_BLUR_VOXELS * voxel_mm), warp)
            warp = smooth(warp, WARP_BLUR_VOXELS * voxel_mm)
    return Deformation(warp, invert(warp))


def tissue_features(segmentation: Segmentation) -> Volume:
    """What registration to the atlas compares, which does not depend on a scanner's contrast.

    It is (x, y, z, 4) on `COARSE_GRID`: cortex, white matter, ventricles and deep grey matter.
    """
    shares = [resample(segmentation.share(group), COARSE_GRID).data for group in FEATURE_TISSUES]
    return smooth(Volume(np.stack(shares, axis=-1), COARSE_GRID.affine), FEATURE_BLUR_MM)


def _as_warp(affine: np.ndarray, grid: Grid) -> Volume:
    displacements = grid.points() @ (affine[:3, :3] - np.eye(3)).T + affine[:3, 3]
    return Volume(displacements.reshape(*grid.shape, 3).astype(np.float32), grid.affine)


def to_default_space(other: Volume, template: Template) -> Deformation:
    """From the points of another stripped T1w template to those of the default one.

    The affine part is folded into the warps, so that callers need only those.
    """
    default_to_other = align_to_template(other, template.t1w)
    other_to_default = np.linalg.inv(default_to_other)
    aligned = resample(downsample(other, WORKING_MM).moved(other_to_default), COARSE_GRID)
    details = (locally_normalised(image, WORKING_MM) for image in (aligned, template.t1w))
    fit = register(*(detail.with_data(detail.data[..., None] / 2) for detail in details))
    return Deformation(
        compose(_as_warp(other_to_default, other.grid.respaced(WORKING_MM)), fit.forward),
        compose(fit.backward, _as_warp(default_to_other, COARSE_GRID)),
    )
