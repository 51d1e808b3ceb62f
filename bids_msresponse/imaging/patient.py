"""A patient's visits, fitted together. Visits are kept by name, in the order of time."""

from dataclasses import dataclass, replace

import numpy as np

from bids_msresponse.imaging.anatomy import (
    Anatomy,
    align_visits,
    fill_lesions,
    fit_anatomy,
    patient_space,
)
from bids_msresponse.imaging.change import NO_CHANGE, Change, measure_change
from bids_msresponse.imaging.intensity import THICK_MM
from bids_msresponse.imaging.longitudinal_lesions import LesionScan, reconcile
from bids_msresponse.imaging.nonrigid import compose
from bids_msresponse.imaging.parcellation import Atlas, Parcellation, parcellate
from bids_msresponse.imaging.quality import Quality
from bids_msresponse.imaging.template import (
    GRID,
    TEMPLATE_ICV_ML,
    Pretrained,
    Template,
    white_matter_prior,
)
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume, resample

MIN_LESION_SHARE = 0.3  # Under a half, so that a lesion's rim is also kept out of the change.


@dataclass(frozen=True, eq=False)
class ExaminedVisit:
    """All that one visit says alone."""

    visit: Visit
    quality: Quality
    lesions: Volume | None
    """In the visit's space."""


@dataclass(frozen=True, eq=False)
class FittedVisit:
    """A visit within the joint fit. Its masks are in the patient's space, on their own grids."""

    visit: Visit
    quality: Quality
    patient_to_visit: np.ndarray
    change: Change = NO_CHANGE
    lesions: Volume | None = None
    new_lesions: Volume | None = None

    def in_patient_space(self, volume: Volume) -> Volume:
        """An image of the visit's space, placed in the patient's. Nothing is resampled."""
        return volume.moved(np.linalg.inv(self.patient_to_visit))

    def from_template(self, anatomy: Anatomy) -> Volume:
        """The warp from template points to this visit's, in the patient's space."""
        return compose(anatomy.to_template.backward, self.change.displacement)

    def to_mean_anatomy(self) -> Volume:
        """The inverse of the visit's displacement u, to second order: ``-u(p - u(p))``."""
        u = self.change.displacement
        return u.with_data(-resample(u, u.grid, u.with_data(-u.data)).data)


@dataclass(frozen=True, eq=False)
class Patient:
    """The mean anatomy, its regions, and how each visit differs from it."""

    anatomy: Anatomy
    parcellation: Parcellation
    visits: dict[str, FittedVisit]


def place_visits(examined: dict[str, ExaminedVisit], template: Template) -> dict[str, FittedVisit]:
    """The visits, rigidly in the patient's space. Each one's quality says how well it matches."""
    visits = [alone.visit for alone in examined.values()]
    alignments = align_visits(visits, template)
    transforms = patient_space(visits, [alignment.transform for alignment in alignments])
    placed = {}
    for (name, alone), to_visit, alignment in zip(
        examined.items(), transforms, alignments, strict=True
    ):
        lesions = alone.lesions and alone.lesions.moved(np.linalg.inv(to_visit))
        quality = replace(alone.quality, visit_match=float(alignment.match))
        placed[name] = FittedVisit(alone.visit, quality, to_visit, lesions=lesions)
    return placed


def place_sound_visits(
    examined: dict[str, ExaminedVisit], template: Template
) -> tuple[dict[str, FittedVisit], dict[str, Quality]]:
    """The visits that pass alone and match each other, and the quality of every visit.

    Those that fail, such as another person's, are dropped and the rest are placed again, so that
    they leave no trace in the patient's space. Of two visits that do not match, both fail.
    """
    qualities = {name: alone.quality for name, alone in examined.items()}
    while sound := {name: examined[name] for name in examined if not qualities[name].faults()}:
        placed = place_visits(sound, template)
        qualities |= {name: fitted.quality for name, fitted in placed.items()}
        if not any(fitted.quality.faults() for fitted in placed.values()):
            return placed, qualities
    return {}, qualities


def _scans_to_segment(visits: list[FittedVisit], white_prior: Volume) -> list[tuple[Volume, float]]:
    """Each weighted by 1 over its slice thickness. FLAIR helps a T1w that is alone and thick."""
    scans = [(fitted, fitted.visit.t1w) for fitted in visits if fitted.visit.t1w]
    if len(scans) < 2 and all(scan.grid.spacing.max() > THICK_MM for _, scan in scans):
        scans += [(fitted, fitted.visit.flair) for fitted in visits if fitted.visit.flair]
    return [
        (
            fill_lesions(fitted.in_patient_space(scan), fitted.lesions, white_prior),
            1 / scan.grid.spacing.max(),
        )
        for fitted, scan in scans
    ]


def _with_change(
    visits: dict[str, FittedVisit], brain: Volume, parcellation: Parcellation
) -> dict[str, FittedVisit]:
    """The visits, each with its `change` if it has a T1w."""
    ever_lesion = np.zeros(GRID.shape, bool)
    for fitted in visits.values():
        if fitted.lesions:
            ever_lesion |= resample(fitted.lesions, GRID).data > MIN_LESION_SHARE
    t1w = {name: v.in_patient_space(v.visit.t1w) for name, v in visits.items() if v.visit.t1w}
    changes = measure_change(
        list(t1w.values()), brain, Volume(ever_lesion, GRID.affine), parcellation.partial_volumes
    )
    return visits | {
        name: replace(visits[name], change=change)
        for name, change in zip(t1w, changes, strict=True)
    }


def _with_reconciled_lesions(
    visits: dict[str, FittedVisit], brain: Volume, user_masks: set[str]
) -> dict[str, FittedVisit]:
    """The visits, with the networks' masks kept within the brain and made to agree."""
    scans = {}
    for name, fitted in visits.items():
        if mask := fitted.lesions:
            if name not in user_masks:
                mask = mask.with_data(mask.data & (resample(brain, mask.grid).data > 0.5))
            flair = fitted.visit.flair and fitted.in_patient_space(fitted.visit.flair)
            scans[name] = LesionScan(flair, mask, fitted.change.displacement, name in user_masks)
    return visits | {
        name: replace(visits[name], lesions=lesions.mask, new_lesions=lesions.new)
        for name, lesions in zip(scans, reconcile(list(scans.values()), brain), strict=True)
    }


def fit_patient(
    placed: dict[str, FittedVisit], user_masks: set[str], atlas: Atlas, pretrained: Pretrained
) -> Patient:
    """Fit the mean anatomy and its regions, then each visit's change, then the lesions.

    Lesions come last because they are compared at points that the change has brought together.

    Parameters
    ----------
    placed
        From `place_visits`, in the order of time, which matters only for which lesions are new.
    user_masks
        The names of the visits whose lesion masks are the user's.
    """
    scans = _scans_to_segment(list(placed.values()), white_matter_prior(pretrained.priors))
    anatomy = fit_anatomy(scans, pretrained)
    del scans  # Copies of every scan, which the memory of the next steps would add to.
    parcellation = parcellate(anatomy.probabilities, anatomy.to_template.forward, atlas)
    visits = _with_change(placed, anatomy.brain, parcellation)
    visits = _with_reconciled_lesions(visits, anatomy.brain, user_masks)
    for name, fitted in visits.items():
        quality = replace(
            fitted.quality,
            change_mismatch=fitted.change.mismatch,
            atlas_overlap=anatomy.atlas_overlap,
            brain_fraction=parcellation.brain.sum() * GRID.voxel_ml / TEMPLATE_ICV_ML,
        )
        visits[name] = replace(fitted, quality=quality)
    return Patient(anatomy, parcellation, visits)
