"""A patient's anatomy, fitted once to all visits in a space that favours none of them."""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine

from bids_msresponse.imaging.alignment import TEMPLATE_CENTRE, align_rigidly, nearest_rigid
from bids_msresponse.imaging.deformable import Deformation, landmarks, register
from bids_msresponse.imaging.template import GRID, Models, Tissue
from bids_msresponse.imaging.tissue import brain_mask, tissue_probabilities
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume, resample

UNSEEN_WEIGHT = 1e-3  # Beyond its slab, a scan's opinion counts only where no other scan reaches.


@dataclass(frozen=True, eq=False)
class Anatomy:
    """On `GRID`: the patient's head, scaled and turned to fit the template."""

    probabilities: np.ndarray
    brain: Volume
    to_template: Deformation
    atlas_overlap: float


def _match(anchor: Visit, visit: Visit, models: Models) -> tuple[np.ndarray, float]:
    """Between scans of one contrast where they share one; otherwise the match says little."""
    brain = models.template.brain.moved(anchor.template_to_visit)
    centre = apply_affine(anchor.template_to_visit, TEMPLATE_CENTRE)
    start = nearest_rigid(visit.template_to_visit @ np.linalg.inv(anchor.template_to_visit), centre)
    alike = anchor.t1w if visit.t1w else anchor.flair
    transform, match = align_rigidly(alike or anchor.anatomical, visit.anatomical, brain, [start])
    return transform, match if alike else np.nan


def match_visits(visits: list[Visit], models: Models) -> tuple[list[np.ndarray], np.ndarray]:
    """Rigid transforms from a common frame to each visit, and how well each visit matches it.

    The frame is that of a scan chosen by its content, so the visits' order cannot matter. It only
    starts the fit: `patient_space` and the measurement of change have no reference.
    """
    if len(visits) == 1:
        return [np.eye(4)], np.array([np.nan])

    def preference(visit: Visit) -> tuple:
        scan = visit.anatomical
        return visit.t1w is None, round(scan.grid.spacing.max()), zlib.crc32(scan.data.tobytes())

    def fit_to(anchor: Visit) -> tuple[list[np.ndarray], np.ndarray]:
        fits = [(np.eye(4), np.nan) if v is anchor else _match(anchor, v, models) for v in visits]
        match = pd.Series([fit[1] for fit in fits])
        return [fit[0] for fit in fits], match.fillna(match.max()).to_numpy()

    # Two anchors are tried, in case the first is the odd one out.
    anchors = sorted(visits, key=preference)[: 2 if len(visits) > 2 else 1]
    return max(map(fit_to, anchors), key=lambda fit: round(float(np.median(fit[1])), 1))


def patient_space(visits: list[Visit], rigid: list[np.ndarray]) -> list[np.ndarray]:
    """Transforms from the patient's space to each visit's. They differ only rigidly."""
    fits = [np.linalg.inv(r) @ v.template_to_visit for v, r in zip(visits, rigid, strict=True)]
    return [r @ np.mean(fits, axis=0) for r in rigid]


def fit_anatomy(scans: list[tuple[Volume, float]], models: Models) -> Anatomy:
    """From weighted, lesion-filled scans in the patient's space."""
    total = np.zeros((*GRID.shape, len(Tissue)), np.float32)
    for scan, weight in scans:
        aligned = resample(scan, GRID, fill=np.nan).data
        opinion = tissue_probabilities(aligned, models.priors, models.tissue)
        opinion *= np.where(np.isnan(aligned), UNSEEN_WEIGHT * weight, weight).astype(np.float32)[
            ..., None
        ]
        total += opinion
        del opinion
    total /= (total @ np.ones(len(Tissue), np.float32))[..., None]
    brain = brain_mask(Volume(total, GRID.affine))
    total[~brain.data] = np.eye(len(Tissue))[Tissue.OUTSIDE]
    own = landmarks(Volume(total, GRID.affine))
    to_template = register(own, models.landmarks, threads=models.threads)
    expected = resample(models.landmarks, own.grid, to_template.forward).data
    overlap = 2 * np.minimum(own.data, expected).sum() / (own.data.sum() + expected.sum())
    return Anatomy(total, brain, to_template, float(overlap))


def filled(scan: Volume, lesions: Volume | None, white: Volume) -> Volume:
    """The scan with lesions painted as white matter, which they would otherwise be taken from."""
    if lesions is None or not lesions.data.any():
        return scan
    share = np.minimum(2 * resample(lesions, scan.grid).data, 1)
    normal = np.median(scan.data[(resample(white, scan.grid).data > 0.9) & (share == 0)])
    return scan.with_data(scan.data + share * (normal - scan.data))
