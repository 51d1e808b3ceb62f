"""A patient's visits, measured together."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from bids_msresponse.imaging.anatomy import (
    Anatomy,
    filled,
    fit_anatomy,
    match_visits,
    patient_space,
)
from bids_msresponse.imaging.change import NO_CHANGE, Change, measure_change
from bids_msresponse.imaging.deformable import compose
from bids_msresponse.imaging.disconnection import Disconnection, Streamlines, disconnect
from bids_msresponse.imaging.intensity import THICK_MM
from bids_msresponse.imaging.lesion_series import (
    MIN_LESION_ML,
    LesionScan,
    reconcile,
    without_specks,
)
from bids_msresponse.imaging.parcellation import Atlas, Parcellation, parcellate
from bids_msresponse.imaging.quality import MIN_BRAIN_COVERAGE, MIN_REGION_COVERAGE, Quality
from bids_msresponse.imaging.template import GRID, Models, Tissue
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume, resample

# The template has no skull. This makes a young adult's brain fill about 85% of the head.
TEMPLATE_ICV_ML = 2200.0


@dataclass(frozen=True, eq=False)
class Examined:
    """All that one visit says alone."""

    visit: Visit
    quality: Quality
    lesions: Volume | None
    """In the visit's space."""


@dataclass(frozen=True, eq=False)
class Measured:
    """A visit after the joint fit. Its masks are in the patient's space, on their own grids."""

    visit: Visit
    quality: Quality
    patient_to_visit: np.ndarray
    change: Change = NO_CHANGE
    lesions: Volume | None = None
    new_lesions: Volume | None = None

    def in_patient_space(self, volume: Volume) -> Volume:
        return volume.moved(np.linalg.inv(self.patient_to_visit))

    def from_template(self, anatomy: Anatomy) -> Volume:
        """The displacement of template points to this visit, short of `patient_to_visit`."""
        return compose(anatomy.to_template.backward, self.change.shift)

    def to_mean_anatomy(self) -> Volume:
        """The inverse of the visit's shift, to second order."""
        shift = self.change.shift
        return shift.with_data(-resample(shift, shift.grid, shift.with_data(-shift.data)).data)


@dataclass(frozen=True, eq=False)
class Patient:
    anatomy: Anatomy
    parcellation: Parcellation
    visits: dict[str, Measured]


def place_visits(examined: dict[str, Examined], models: Models) -> dict[str, Measured]:
    """Rigidly, in the patient's space. A visit that does not match says so in its quality."""
    visits = [e.visit for e in examined.values()]
    rigid, matches = match_visits(visits, models)
    placed = {}
    for (name, e), to_visit, match in zip(
        examined.items(), patient_space(visits, rigid), matches, strict=True
    ):
        lesions = e.lesions and e.lesions.moved(np.linalg.inv(to_visit))
        quality = replace(e.quality, visit_match=float(match))
        placed[name] = Measured(e.visit, quality, to_visit, lesions=lesions)
    return placed


def _weighted_scans(visits: list[Measured], models: Models) -> list[tuple[Volume, float]]:
    """Thin slices count for more. FLAIR helps where T1w is scarce and thick."""
    white = models.priors.with_data(models.priors.data[..., Tissue.WHITE_MATTER])
    scans = [(m, m.visit.t1w) for m in visits if m.visit.t1w]
    if len(scans) < 2 and all(scan.grid.spacing.max() > THICK_MM for _, scan in scans):
        scans += [(m, m.visit.flair) for m in visits if m.visit.flair]
    return [
        (filled(m.in_patient_space(scan), m.lesions, white), 1 / scan.grid.spacing.max())
        for m, scan in scans
    ]


def fit_patient(
    placed: dict[str, Measured], own_lesions: set[str], atlas: Atlas, models: Models
) -> Patient:
    """`placed` is in the order of time, which matters only for which lesions are new."""
    visits = dict(placed)
    ever = np.zeros(GRID.shape, bool)
    for m in visits.values():
        if m.lesions:
            ever |= resample(m.lesions, GRID).data > 0.3
    lesions = Volume(ever, GRID.affine)
    anatomy = fit_anatomy(_weighted_scans(list(visits.values()), models), models)

    parcellation = parcellate(anatomy.probabilities, anatomy.to_template.forward, atlas)
    t1w = {n: m.in_patient_space(m.visit.t1w) for n, m in visits.items() if m.visit.t1w}
    changes = measure_change(list(t1w.values()), anatomy.brain, lesions, parcellation.pieces)
    for name, change in zip(t1w, changes, strict=True):
        visits[name] = replace(visits[name], change=change)

    scans = {}
    for name, m in visits.items():
        if mask := m.lesions:
            if name not in own_lesions:
                mask = mask.with_data(mask.data & (resample(anatomy.brain, mask.grid).data > 0.5))
            flair = m.visit.flair and m.in_patient_space(m.visit.flair)
            scans[name] = LesionScan(flair, mask, m.change.shift, name in own_lesions)
    for name, mask, new in zip(scans, *reconcile(list(scans.values()), anatomy.brain), strict=True):
        visits[name] = replace(visits[name], lesions=mask, new_lesions=new)

    for name, m in visits.items():
        quality = replace(
            m.quality,
            change_mismatch=m.change.mismatch,
            atlas_overlap=anatomy.atlas_overlap,
            brain_fraction=parcellation.brain.sum() * GRID.voxel_ml / TEMPLATE_ICV_ML,
        )
        visits[name] = replace(m, quality=quality)
    return Patient(anatomy, parcellation, visits)


def disconnect_visits(
    patient: Patient, tractograms: Iterable[Streamlines], atlas: Atlas, rule: str
) -> dict[str, Disconnection]:
    masks = {
        name: resample(m.lesions, GRID, m.from_template(patient.anatomy)).data >= 0.5
        for name, m in patient.visits.items()
        if m.lesions
    }
    results = disconnect(list(masks.values()), tractograms if masks else [], atlas.labels, rule)
    return dict(zip(masks, results, strict=True))


def _covered(scan: Volume) -> np.ndarray:
    """Which flat voxels of `GRID` lie within the scan's slab."""
    return resample(scan.with_data(np.ones(scan.grid.shape, np.float32)), GRID).data.ravel()


def fingerprint(
    patient: Patient, name: str, cut: Disconnection | None, atlas: Atlas
) -> dict[str, float]:
    """One visit's measures. What its scans do not show is NaN."""
    m, brain = patient.visits[name], patient.parcellation.brain
    sizes, scale = patient.parcellation.amounts(), abs(np.linalg.det(m.patient_to_visit))
    volumes, brain_ml = np.full(sizes.shape[1], np.nan), np.nan
    if m.visit.t1w:
        covered = _covered(m.in_patient_space(m.visit.t1w))
        grown = sizes.ravel() * m.change.growth * GRID.voxel_ml * scale
        tissue_ml, fluid_ml = grown.reshape(sizes.shape)
        seen = patient.parcellation.amounts(covered).sum(axis=0)
        whole = seen > MIN_REGION_COVERAGE * sizes.sum(axis=0)
        volumes = np.where(whole, tissue_ml + fluid_ml, np.nan)
        if np.average(covered, weights=brain) > MIN_BRAIN_COVERAGE:
            brain_ml = tissue_ml.sum()
    lesion_ml = count = np.nan
    disconnection = np.full(sizes.shape[1], np.nan)
    # Lesions outside a short slab would look healed.
    if m.lesions and cut and np.average(_covered(m.lesions), weights=brain) > MIN_BRAIN_COVERAGE:
        mask = m.lesions.moved(m.patient_to_visit)
        lesion_ml, disconnection = mask.data.sum() * mask.grid.voxel_ml, cut.regions
        count = without_specks(mask, MIN_LESION_ML)[1]
    measured = [region for region in atlas.regions if region.key]
    return (
        {"icv_ml": TEMPLATE_ICV_ML * scale, "brain_ml": brain_ml}
        | {"lesion_ml": lesion_ml, "lesion_count": count}
        | {f"vol_{r.key}": volumes[r.index] for r in measured}
        | {f"disc_{r.key}": disconnection[r.index] for r in measured if not r.fluid}
    )
