"""Lesion masks that agree between a patient's visits wherever the images do.

A visit borrows another's mask only where their scans look the same. Time plays no part in that, so
real growth is not smoothed away.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from bids_msresponse.imaging.harmonisation import match_quantiles, match_resolution
from bids_msresponse.imaging.lesions import TOUCHING
from bids_msresponse.imaging.sampling import average_onto, resample, sample
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Volume

SAME_BRIGHTNESS = 0.15  # In units of normal brain; lesions are brighter by 0.3 to 1.
SIMILARITY_POWER = 4  # Steeper than a Gaussian's 2: noise counts as alike, and a lesion does not.
EXTRA_BLUR_MM = 0.8  # Against noise, since single points are compared.
BRAIN_STRIDE = 11  # Every eleventh voxel of the brain is plenty for matching intensities.
MIN_LESION_ML = 0.003  # The smallest that is counted: three voxels of 1 mm.
MIN_NEW_ML = 0.025  # A ball 3.6 mm across, just over the 3 mm of the usual rule for a lesion.
MIN_SUPPORT = 0.05  # No voxel with a smaller share of lesion is added to a mask.
MAX_EARLIER_SHARE = 0.3  # A point with a smaller share of lesion at the visit before had none.
MIN_APPEARED_SHARE = 0.4  # A voxel is new if lesion has appeared in more of it than this.


@dataclass(frozen=True, eq=False)
class LesionScan:
    """A visit's lesion mask and the scans that show lesions, rigidly in the patient's space."""

    images: dict[str, Volume]
    """Standardised, by contrast, the best first."""
    mask: Volume
    displacement: Volume
    """From the mean anatomy's points to this visit's, in mm."""
    from_user: bool
    """Whether the mask is the user's, which must stay as it is."""
    whole: bool = True
    """Whether it covers the brain. Otherwise nothing is new in it, or since it."""


@dataclass(frozen=True, eq=False)
class ReconciledLesions:
    """Masks on the grid of the visit's `LesionScan.mask`."""

    mask: Volume
    new: Volume | None
    """What is new or enlarged since the visit `earlier`; None if the two cannot be compared."""
    earlier: int | None = None


def remove_small_lesions(mask: Volume, smallest_ml: float) -> tuple[Volume, int]:
    """The mask's connected components of at least that volume, and their number.

    Examples
    --------
    >>> row = Volume(np.array([[[1, 1, 1, 0, 1]]], bool), np.eye(4))
    >>> kept, count = remove_small_lesions(row, smallest_ml=0.002)
    >>> kept.data.astype(int).ravel(), count
    (array([1, 1, 1, 0, 0]), 1)
    """
    components, count = ndimage.label(mask.data, TOUCHING)
    sizes_ml = np.bincount(components[mask.data], minlength=count + 1) * mask.grid.voxel_ml
    large = sizes_ml >= smallest_ml
    return mask.with_data(large[components]), int(large.sum())


def _at(scan: LesionScan, image: Volume, points: np.ndarray) -> np.ndarray:
    """One of the visit's images at (n, 3) points of the mean anatomy; NaN beyond its slab."""
    return sample(image, points + sample(scan.displacement, points), np.nan)


def _shared_contrast(one: LesionScan, other: LesionScan) -> str | None:
    return next((contrast for contrast in one.images if contrast in other.images), None)


def _brightness(
    scans: list[LesionScan], contrast: str, points: np.ndarray, brain: Volume
) -> np.ndarray:
    """(visit, point) intensity in that contrast, on one scale; NaN where a visit has none."""
    everywhere = np.vstack([points, GRID.points(brain.data)[::BRAIN_STRIDE]])
    rows = [k for k, scan in enumerate(scans) if contrast in scan.images]
    values = np.full((len(scans), len(everywhere)), np.nan, np.float32)
    images = match_resolution([scans[k].images[contrast] for k in rows], EXTRA_BLUR_MM)
    for k, image in zip(rows, images, strict=True):
        within = np.isfinite(_at(scans[k], scans[k].images[contrast], everywhere))
        values[k, within] = _at(scans[k], image, everywhere[within])
    usable = np.isfinite(values[rows]).all(axis=0) & (np.arange(len(everywhere)) >= len(points))
    values[rows] = match_quantiles(values[rows], usable)
    return values[:, : len(points)]


def _onto_mask_grid(scan: LesionScan, where: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(point,) `values` at the voxels `where` of `GRID`, on the grid of the visit's mask."""
    field = np.zeros(GRID.shape, np.float32)
    field[where] = values
    inverse = scan.displacement.with_data(-scan.displacement.data)
    return average_onto(Volume(field, GRID.affine), scan.mask.grid, inverse).data


def _consensus(visit: int, shares: np.ndarray, brightening: np.ndarray) -> np.ndarray:
    """(point,): the mean of the (visit, point) lesion shares, weighted by likeness to `visit`."""
    weights = np.nan_to_num(np.exp(-((brightening / SAME_BRIGHTNESS) ** SIMILARITY_POWER)))
    weights[visit] = 1
    return (weights * shares).sum(axis=0) / weights.sum(axis=0)


def _corrected_mask(scan: LesionScan, where: np.ndarray, correction: np.ndarray) -> Volume:
    """The mask whose volume is the corrected one, made of the best supported voxels."""
    support = scan.mask.data + _onto_mask_grid(scan, where, correction)
    candidates = np.flatnonzero(support > MIN_SUPPORT)
    wanted = scan.mask.data.sum() + correction.sum() * GRID.voxel_ml / scan.mask.grid.voxel_ml
    ranked = candidates[np.argsort(-support.flat[candidates], kind="stable")]
    mask = np.zeros(support.shape, bool)
    mask.flat[ranked[: max(round(wanted), 0)]] = True
    return scan.mask.with_data(mask)


def reconcile(scans: list[LesionScan], brain: Volume) -> list[ReconciledLesions]:
    """Each visit's mask after comparison with the others, and what is new in it.

    At each point that is lesion at any visit, with m a visit's mask and F its harmonised scan in
    the best contrast that two visits share,

        m'ᵥ = Σᵤ wᵤᵥ mᵤ / Σᵤ wᵤᵥ,      wᵤᵥ = exp(-((Fᵤ - Fᵥ) / SAME_BRIGHTNESS)⁴).

    The visit's mask becomes the voxels with the highest m', as many as make its volume Σ m'. A part
    of it is new if the visit before covered it, had no lesion there and was darker there. Between
    two of the user's masks, brightness is not asked for. Between other visits that share no
    contrast, what is new is unknown.

    Parameters
    ----------
    scans
        In the order of time.
    brain
        The mean anatomy's mask, on `GRID`.
    """
    if len(scans) < 2:
        return [ReconciledLesions(scan.mask, None) for scan in scans]
    where = np.zeros(GRID.shape, bool)
    for scan in scans:
        where |= resample(scan.mask, GRID, scan.displacement).data > 0
    points = GRID.points(where)
    shares = np.array([_at(scan, scan.mask, points) for scan in scans])
    covered, shares = np.isfinite(shares), np.nan_to_num(shares)
    brightness = cache(lambda contrast: _brightness(scans, contrast, points, brain))

    def brightening(k: int, other: int) -> np.ndarray:
        """(point,): from the other visit to visit k; NaN if they share no contrast."""
        if k == other or not (contrast := _shared_contrast(scans[k], scans[other])):
            return np.full(len(points), np.nan, np.float32)
        return brightness(contrast)[k] - brightness(contrast)[other]

    def new_since(earlier: int, k: int, mask: Volume) -> Volume | None:
        appeared = covered[earlier] & (shares[earlier] < MAX_EARLIER_SHARE)
        if not (scans[k].from_user and scans[earlier].from_user):
            if not _shared_contrast(scans[k], scans[earlier]):
                return None
            appeared &= brightening(k, earlier) >= SAME_BRIGHTNESS
        fresh = mask.data & (_onto_mask_grid(scans[k], where, appeared) > MIN_APPEARED_SHARE)
        return remove_small_lesions(mask.with_data(fresh), MIN_NEW_ML)[0]

    results: list[ReconciledLesions] = []
    earlier: int | None = None
    for k, scan in enumerate(scans):
        mask = scan.mask
        if not scan.from_user:
            differences = np.array([brightening(k, other) for other in range(len(scans))])
            mask = _corrected_mask(scan, where, _consensus(k, shares, differences) - shares[k])
        new = new_since(earlier, k, mask) if scan.whole and earlier is not None else None
        results.append(ReconciledLesions(mask, new, earlier if new else None))
        if scan.whole:
            earlier = k
    return results
