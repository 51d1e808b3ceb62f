"""The inner surface of the skull, found along rays from the brain, and the volume within it."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_msresponse.imaging.sampling import resample, sample, smooth
from bids_msresponse.imaging.template import HEAD_GRID
from bids_msresponse.imaging.volume import Volume

CELL_MM = float(HEAD_GRID.spacing[0])
CLOSING_MM = 14  # A ball this large bridges the sulci and fissures, as the dura does.
HULL_BLUR_MM = 2.5
STEP_MM = 0.5
RAY_MM = np.arange(-3, 16, STEP_MM)  # From within the cortex to beyond the widest fluid.
# In units of typical brain: compact bone is darker than the first, and marrow or scalp rises above
# it by more than the second.
BRIGHTEST_BONE, RISE = 0.6, 0.25
BONE_PERCENTILE = 20  # Of the rays' darkest values: low, since thin bone is blurred brighter.
HALF_TABLE_MM = 0.75  # Half the thickness of the skull's inner table.
MIN_SHARE_WITH_BONE = 0.2  # Of the rays. A sound head has bone on over half.
GAP_BLUR_MM, GAP_OUTLIER_MM = 6.0, 2.0  # Rays that differ from their neighbours have met a hole.
GAP_REWEIGHTINGS = 3
# A scan shows the skull if this share of the rays meets tissue beyond the dark gap. A stripped
# brain has none there, and a defaced head lacks it over a tenth of its surface.
MIN_SHARE_WITH_SCALP, SCALP_MM, SCALP_LEVEL = 0.5, 8.0, 0.15


@dataclass(frozen=True, eq=False)
class Cranium:
    """Signed distances in mm on `HEAD_GRID`, positive outwards."""

    from_brain: Volume
    """From the brain's surface, with its sulci closed."""
    from_skull: Volume
    """From the inner surface of the skull."""

    @property
    def inside(self) -> Volume:
        """The share of each cell that is intracranial."""
        return self.from_skull.with_data(np.clip(0.5 - self.from_skull.data / CELL_MM, 0, 1))

    @property
    def volume_ml(self) -> float:
        """The intracranial volume, in the patient's space."""
        return float(self.inside.data.sum(dtype=float)) * HEAD_GRID.voxel_ml


def distance_from_brain(brain: Volume) -> Volume:
    """`Cranium.from_brain`, for a brain mask."""

    def distance(mask: np.ndarray) -> np.ndarray:
        return ndimage.distance_transform_edt(mask, CELL_MM)

    margin = round(CLOSING_MM / CELL_MM)
    mask = np.pad(resample(brain, HEAD_GRID).data > 0.5, margin)
    closed = distance(ndimage.binary_fill_holes(distance(~mask) <= CLOSING_MM)) > CLOSING_MM
    hull = (closed | mask)[(slice(margin, -margin),) * 3]
    signed = np.where(hull, CELL_MM / 2 - distance(hull), distance(~hull) - CELL_MM / 2)
    return smooth(Volume(signed, HEAD_GRID.affine), HULL_BLUR_MM)


def outward_normals(from_brain: Volume, cells: np.ndarray) -> np.ndarray:
    """(n, 3) unit vectors at the cells of a mask on `HEAD_GRID`."""
    slopes = np.column_stack([slope[cells] for slope in np.gradient(from_brain.data)])
    return slopes / (np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-9)


def _rays(from_brain: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The mask of the cells on the brain's surface, and their rays' (cell, step, 3) points."""
    surface = np.abs(from_brain.data) < CELL_MM / 2
    along = RAY_MM - from_brain.data[surface][:, None]
    normals = outward_normals(from_brain, surface)
    return surface, HEAD_GRID.points(surface)[:, None] + along[..., None] * normals[:, None]


def _profiles(scan: Volume, rays: np.ndarray) -> np.ndarray:
    """(ray, step) intensities at (ray, step, 3) points; NaN beyond the slab."""
    return sample(scan, rays.reshape(-1, 3), np.nan).reshape(rays.shape[:2])


def shows_skull(scan: Volume, from_brain: Volume) -> bool:
    """Whether a standardised scan in the patient's space is of a whole head, and not stripped."""
    beyond = _profiles(scan, _rays(from_brain)[1][:, RAY_MM > SCALP_MM])
    beyond = beyond[np.isfinite(beyond).all(axis=1)]
    return bool(len(beyond) and np.mean(beyond.max(axis=1) > SCALP_LEVEL) > MIN_SHARE_WITH_SCALP)


def _inner_table(profiles: np.ndarray, fluid: float) -> np.ndarray:
    """(ray,): where each (ray, step) profile passes from fluid to bone, in mm; NaN if nowhere.

    The bone is the darkest point before the profile rises to marrow or scalp. Bright fluid ends at
    the steepest fall before it, and dark fluid where the profile is midway between the two.
    """
    steps, ray = np.arange(len(RAY_MM)), np.arange(len(profiles))
    darkest = np.minimum.accumulate(np.where(RAY_MM >= 0, profiles, np.inf), axis=1)
    passed = np.maximum.accumulate((darkest < BRIGHTEST_BONE) & (profiles > darkest + RISE), axis=1)
    bone = np.where(passed | (RAY_MM < 0), np.inf, profiles).argmin(axis=1)
    levels, before = profiles[ray, bone], steps < bone[:, None]
    if fluid > 1:  # Brighter than typical brain.
        falls = np.where(before, np.maximum(-np.gradient(profiles, axis=1), 0), 0) ** 4 + 1e-12
        edge = falls @ RAY_MM / falls.sum(axis=1)
    else:
        midway = (fluid + np.percentile(levels, BONE_PERCENTILE)) / 2
        last = np.where(before & (profiles > midway), steps, 0).max(axis=1)
        high, low = profiles[ray, last], profiles[ray, last + 1]
        edge = RAY_MM[last] + STEP_MM * np.clip((high - midway) / (high - low + 1e-9), 0, 1)
        edge = np.minimum(edge, RAY_MM[bone] - HALF_TABLE_MM)
    return np.where(levels < BRIGHTEST_BONE, edge, np.nan)


def _spread(gaps: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """The rays' (cell,) gaps as a smooth field on `HEAD_GRID`, by robust normalised convolution."""
    found = np.isfinite(gaps)
    typical, weights = np.median(gaps[found]), found.astype(float)
    gaps = np.where(found, gaps - typical, 0)
    sums = np.zeros((*HEAD_GRID.shape, 2), np.float32)
    for _ in range(GAP_REWEIGHTINGS):
        sums[surface] = np.column_stack([weights * gaps, weights])
        total, count = np.moveaxis(smooth(Volume(sums, HEAD_GRID.affine), GAP_BLUR_MM).data, -1, 0)
        field = total / (count + 1e-3)  # Far from any ray, the gap is the typical one.
        weights = found / (1 + np.square((gaps - field[surface]) / GAP_OUTLIER_MM))
    return field + np.float32(typical)


def find_cranium(scans: list[Volume], fluid: float, from_brain: Volume) -> Cranium | None:
    """Find the skull in the mean of a patient's scans, along rays from the brain's surface.

    The brain only says where to look, so atrophy widens the gap and leaves the skull where it is.
    The result is None if too few rays meet bone.

    Parameters
    ----------
    scans
        Whole heads of one contrast, standardised, in the patient's space.
    fluid
        Their intensity in the ventricles.
    from_brain
        From `distance_from_brain`.

    References
    ----------
    Smith et al. (2002). Accurate, robust, and automated longitudinal and cross-sectional brain
    change analysis. NeuroImage 17, 479-489, which finds the skull's outer surface along such rays.
    """
    surface, rays = _rays(from_brain)
    total, count = np.zeros((2, *rays.shape[:2]))
    for profiles in (_profiles(scan, rays) for scan in scans):
        whole = np.isfinite(profiles).all(axis=1)
        total[whole] += profiles[whole]
        count[whole] += 1
    seen, gaps = count[:, 0] > 0, np.full(len(rays), np.nan)
    if seen.any():
        gaps[seen] = _inner_table(total[seen] / count[seen], fluid)
    if np.isfinite(gaps).mean() < MIN_SHARE_WITH_BONE:
        return None
    # From length along the ray to the level of `from_brain`, which is not quite a distance.
    step = (rays[:, 1] - rays[:, 0]) / STEP_MM
    edges = rays[:, 0] + np.nan_to_num(gaps - RAY_MM[0])[:, None] * step
    gaps = np.where(np.isfinite(gaps), sample(from_brain, edges, np.nan), np.nan)
    return Cranium(from_brain, from_brain.with_data(from_brain.data - _spread(gaps, surface)))
