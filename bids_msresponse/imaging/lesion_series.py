"""Lesion masks that agree between a patient's visits wherever the images do.

A visit borrows another's opinion only where their FLAIRs look the same. Time plays no part, so real
growth is not smoothed away.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_msresponse.imaging.matching import equal_contrast, equally_sharp
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Volume, average_onto, resample, sample

SAME_BRIGHTNESS = 0.15  # In units of normal brain; lesions are brighter by 0.3 to 1.
BLUR_MM = 0.8
MIN_LESION_ML = 0.003  # The smallest that is counted: 3 mm across is the usual rule for a lesion.
MIN_NEW_ML = 0.025
TOUCHING = np.ones((3, 3, 3))


@dataclass(frozen=True, eq=False)
class LesionScan:
    """A visit's FLAIR and mask in the patient's space, before the visit's own `shift`."""

    flair: Volume | None
    mask: Volume
    shift: Volume
    own: bool
    """The mask is the user's, and must stay as it is."""


def without_specks(mask: Volume, smallest_ml: float) -> tuple[Volume, int]:
    """The mask's pieces of at least that volume, and their number."""
    pieces, count = ndimage.label(mask.data, TOUCHING)
    large = np.bincount(pieces[mask.data], minlength=count + 1) * mask.grid.voxel_ml >= smallest_ml
    return mask.with_data(large[pieces]), int(large.sum())


def _brightness(scans: list[LesionScan], points: np.ndarray, brain: Volume) -> np.ndarray:
    """(visit, point) FLAIR intensity on one scale; NaN where a visit has none."""
    everywhere = np.vstack([points, GRID.points(brain.data)[::11]])
    present = {k: scan.flair for k, scan in enumerate(scans) if scan.flair}
    values = np.full((len(scans), len(everywhere)), np.nan, np.float32)
    if present:
        rows = list(present)
        for k, image in zip(rows, equally_sharp(list(present.values()), BLUR_MM), strict=True):
            values[k] = sample(image, everywhere + sample(scans[k].shift, everywhere), np.nan)
        usable = np.isfinite(values[rows]).all(axis=0) & (np.arange(len(everywhere)) >= len(points))
        values[rows] = equal_contrast(values[rows], usable)
    return values[:, : len(points)]


def _onto(scan: LesionScan, where: np.ndarray, values: np.ndarray) -> np.ndarray:
    field = np.zeros(GRID.shape, np.float32)
    field[where] = values
    back = scan.shift.with_data(-scan.shift.data)
    return average_onto(Volume(field, GRID.affine), scan.mask.grid, back).data


def _revised(scan: LesionScan, where: np.ndarray, correction: np.ndarray) -> Volume:
    """The mask whose volume is the corrected one, made of the best supported voxels."""
    support = scan.mask.data + _onto(scan, where, correction)
    candidates = np.flatnonzero(support > 0.05)
    wanted = scan.mask.data.sum() + correction.sum() * GRID.voxel_ml / scan.mask.grid.voxel_ml
    ranked = candidates[np.argsort(-support.flat[candidates], kind="stable")]
    mask = np.zeros(support.shape, bool)
    mask.flat[ranked[: max(round(wanted), 0)]] = True
    return scan.mask.with_data(mask)


def reconcile(scans: list[LesionScan], brain: Volume) -> tuple[list[Volume], list[Volume | None]]:
    """Each visit's mask, and what in it is new or enlarged since the visit before."""
    if len(scans) < 2:
        return [scan.mask for scan in scans], [None] * len(scans)
    where = np.zeros(GRID.shape, bool)
    for scan in scans:
        where |= resample(scan.mask, GRID, scan.shift).data > 0
    points = GRID.points(where)
    shares = np.array([sample(s.mask, points + sample(s.shift, points), np.nan) for s in scans])
    covered, shares = np.isfinite(shares), np.nan_to_num(shares)
    brightness = _brightness(scans, points, brain)

    masks, agreed = [], shares.copy()
    for k, scan in enumerate(scans):
        if not scan.own:
            alike = np.nan_to_num(np.exp(-(((brightness - brightness[k]) / SAME_BRIGHTNESS) ** 4)))
            alike[k] = 1
            agreed[k] = (alike * shares).sum(axis=0) / alike.sum(axis=0)
        masks.append(scan.mask if scan.own else _revised(scan, where, agreed[k] - shares[k]))

    new: list[Volume | None] = [None]
    for k, scan in list(enumerate(scans))[1:]:
        brighter = ~(brightness[k] - brightness[k - 1] < SAME_BRIGHTNESS)
        users = scan.own and scans[k - 1].own
        appeared = covered[k - 1] & (shares[k - 1] < 0.3) & (brighter | users)
        fresh = masks[k].data & (_onto(scan, where, appeared) > 0.4)
        new.append(without_specks(scan.mask.with_data(fresh), MIN_NEW_ML)[0])
    return masks, new
