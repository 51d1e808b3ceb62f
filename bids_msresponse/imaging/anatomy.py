"""A patient's anatomy, fitted once to all visits in a space that favours none of them.

References
----------
Reuter, Schmansky, Rosas and Fischl (2012). Within-subject template estimation for unbiased
longitudinal image analysis. NeuroImage 61, 1402-1418.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine

from bids_msresponse.imaging.affine_fit import Alignment, nearest_rigid
from bids_msresponse.imaging.contrasts import CONTRASTS, FLAIR
from bids_msresponse.imaging.nonrigid import Deformation, register, tissue_features
from bids_msresponse.imaging.rigid import align_rigidly, detail_match
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID, TEMPLATE_CENTRE, Pretrained, Template
from bids_msresponse.imaging.tissue import Segmentation, segment
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume

UNSEEN_WEIGHT = 1e-3  # Beyond its slab, a scan's segmentation counts only where no other reaches.
SURELY_WHITE = 0.9  # The prior probability above which a voxel shows normal white matter.


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The patient's mean anatomy, on `GRID` in the patient's space."""

    segmentation: Segmentation
    """Beyond `brain`, all is `Tissue.OUTSIDE`."""
    brain: Volume
    to_template: Deformation
    atlas_overlap: float
    """The soft Dice coefficient of its tissue with the registered atlas's."""


def _align_visit(anchor: Visit, visit: Visit, template: Template) -> Alignment:
    """By the first contrast that they share, if any. The match is `detail_match`."""
    brain = template.brain.moved(anchor.template_to_visit)
    centre = apply_affine(anchor.template_to_visit, TEMPLATE_CENTRE)
    start = nearest_rigid(visit.template_to_visit @ np.linalg.inv(anchor.template_to_visit), centre)
    shared = [contrast for contrast in visit.scans if contrast in anchor.scans]
    if shared:
        fixed, moving = anchor.scans[shared[0]], visit.scans[shared[0]]
    else:
        fixed, moving = anchor.anatomical, visit.anatomical
    transform = align_rigidly(fixed, moving, brain, [start]).transform
    depth = template.depth.moved(anchor.template_to_visit)
    match = detail_match(fixed, moving.moved(np.linalg.inv(transform)), depth)
    # A FLAIR has little but the fluid's edges in common with other contrasts. The square root puts
    # such a match on the scale of the rest, for one person and for two.
    faint = not shared and FLAIR in (anchor.contrast, visit.contrast)
    return Alignment(transform, np.sqrt(match) if faint else match)


def align_visits(visits: list[Visit], template: Template) -> list[Alignment]:
    """For each visit, the rigid transform from a common frame to it, and how well it matches.

    The frame is that of an anchor, a visit chosen by its content so that the visits' order cannot
    matter. It only starts the fit: `patient_space` and the measurement of change have no reference.
    A visit with no match of its own, such as the anchor, is given the best of the others'.
    """
    unmatched = Alignment(np.eye(4), np.nan)
    if len(visits) == 1:
        return [unmatched]

    def preference(visit: Visit) -> tuple:
        scan = visit.anatomical
        # The head's position breaks a tie: unlike a checksum, it survives a change of file format.
        place = visit.template_to_visit[:3, 3].round(1).tolist()
        rank = list(CONTRASTS).index(visit.contrast)
        return rank, -len(visit.scans), round(scan.grid.spacing.max()), place

    def aligned_to(anchor: Visit) -> list[Alignment]:
        fits = [unmatched if v is anchor else _align_visit(anchor, v, template) for v in visits]
        best = pd.Series([fit.match for fit in fits]).max()
        return [Alignment(fit.transform, best) if np.isnan(fit.match) else fit for fit in fits]

    def typical_match(fits: list[Alignment]) -> float:
        """Rounded, so that the preferred anchor wins unless the other is clearly better."""
        return round(float(np.median([fit.match for fit in fits])), 1)

    # Two anchors are tried, in case the first is the odd one out.
    anchors = sorted(visits, key=preference)[: 2 if len(visits) > 2 else 1]
    return max(map(aligned_to, anchors), key=typical_match)


def patient_space(visits: list[Visit], rigid: list[np.ndarray]) -> list[np.ndarray]:
    """The (4, 4) transforms from the patient's space to each visit's, which differ only rigidly.

    With Rᵥ the `rigid` transform from the common frame to visit v, and Aᵥ its affine from the
    template, the result is ``Rᵥ mean(Rᵤ⁻¹ Aᵤ)`` over all visits u.
    """
    fits = [np.linalg.inv(r) @ v.template_to_visit for v, r in zip(visits, rigid, strict=True)]
    return [r @ np.mean(fits, axis=0) for r in rigid]


def mean_image(scans: Iterable[tuple[Volume, float]]) -> np.ndarray:
    """The (x, y, z) mean on `GRID` of scans with their weights; NaN where none reaches."""
    total, weights = np.zeros((2, *GRID.shape), np.float32)
    for scan, weight in scans:
        aligned = resample(scan, GRID, fill=np.nan).data
        seen = np.isfinite(aligned)
        np.add(total, np.float32(weight) * aligned, out=total, where=seen)
        np.add(weights, np.float32(weight), out=weights, where=seen)
    with np.errstate(invalid="ignore"):
        return total / weights


def mean_segmentation(
    images: list[tuple[np.ndarray, float]], pretrained: Pretrained
) -> Segmentation:
    """The weighted mean of the segmentations of images on `GRID`, which are NaN where unseen."""

    def weights(image: np.ndarray, weight: float) -> np.ndarray:
        return np.where(np.isnan(image), np.float32(UNSEEN_WEIGHT * weight), np.float32(weight))

    each = [segment(image, pretrained.priors, pretrained.tissue_network) for image, _ in images]
    total = sum(weights(*image) for image in images)
    parts = (own.weighted(weights(*image) / total) for own, image in zip(each, images, strict=True))
    return Segmentation(reduce(operator.add, parts))


def fit_anatomy(segmentation: Segmentation, brain: Volume, atlas_features: Volume) -> Anatomy:
    """Cut a segmentation to its `brain_mask`, and register it to the atlas."""
    segmentation = Segmentation(segmentation.weighted(brain.data))
    own = tissue_features(segmentation)
    to_template = register(own, atlas_features)
    expected = resample(atlas_features, own.grid, to_template.forward).data
    overlap = 2 * np.minimum(own.data, expected).sum() / (own.data.sum() + expected.sum())
    return Anatomy(segmentation, brain, to_template, float(overlap))


def fill_lesions(scan: Volume, lesions: Volume | None, white_prior: Volume) -> Volume:
    """The scan with lesions painted as normal white matter, lest they be segmented as grey.

    All three are in one space, on any grids. A voxel that is half lesion is filled wholly.

    References
    ----------
    Chard, Jackson, Miller and Wheeler-Kingshott (2010). Reducing the impact of white matter lesions
    on automated measures of brain gray and white matter volumes. J Magn Reson Imaging 32, 223-228.
    """
    if lesions is None or not lesions.data.any():
        return scan
    share = np.minimum(2 * resample(lesions, scan.grid).data, 1)
    normal = (resample(white_prior, scan.grid).data > SURELY_WHITE) & (share == 0)
    return scan.with_data(scan.data + share * (np.median(scan.data[normal]) - scan.data))
