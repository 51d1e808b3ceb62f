"""A visit's measures, read from its patient's fit. What its scans do not show is NaN."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bids_msresponse.imaging.disconnection import Disconnection, Streamlines, disconnect
from bids_msresponse.imaging.longitudinal_lesions import MIN_LESION_ML, remove_small_lesions
from bids_msresponse.imaging.parcellation import Atlas, Parcellation, Region
from bids_msresponse.imaging.patient import FittedVisit, Patient
from bids_msresponse.imaging.template import GRID, TEMPLATE_ICV_ML
from bids_msresponse.imaging.volume import Volume, resample

# The shares that a slab must cover. Its missing part is taken to change as the rest does.
MIN_REGION_COVERAGE, MIN_BRAIN_COVERAGE = 0.95, 0.9


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """One visit's measures. The manual's page on columns defines each."""

    icv_ml: float
    brain_ml: float
    lesion_ml: float
    lesion_count: float
    volumes_ml: np.ndarray
    """(label,)"""
    disconnection: np.ndarray
    """(label,), from 0 to 1."""

    def columns(self, regions: list[Region]) -> dict[str, float]:
        """As cells of the cohort table, for those of the atlas's regions that are measured."""
        measured = [region for region in regions if region.key]
        return (
            {"icv_ml": self.icv_ml, "brain_ml": self.brain_ml}
            | {"lesion_ml": self.lesion_ml, "lesion_count": self.lesion_count}
            | {f"vol_{r.key}": self.volumes_ml[r.index] for r in measured}
            | {f"disc_{r.key}": self.disconnection[r.index] for r in measured if not r.fluid}
        )


def disconnect_visits(
    patient: Patient, tractograms: Iterable[Streamlines], atlas: Atlas, rule: str
) -> dict[str, Disconnection]:
    """`disconnect` for each visit that has a lesion mask, which is warped to the template."""
    masks = {
        name: resample(fitted.lesions, GRID, fitted.from_template(patient.anatomy)).data >= 0.5
        for name, fitted in patient.visits.items()
        if fitted.lesions
    }
    results = disconnect(list(masks.values()), tractograms if masks else [], atlas.labels, rule)
    return dict(zip(masks, results, strict=True))


def _slab(scan: Volume) -> np.ndarray:
    """(flat voxel of `GRID`,): 1 within the field of view of a scan in the patient's space."""
    return resample(scan.with_data(np.ones(scan.grid.shape, np.float32)), GRID).data.ravel()


def _covers_brain(slab: np.ndarray, parcellation: Parcellation) -> bool:
    return bool(np.average(slab, weights=parcellation.brain) > MIN_BRAIN_COVERAGE)


def fingerprint(
    fitted: FittedVisit, parcellation: Parcellation, disconnection: Disconnection | None
) -> Fingerprint:
    """One visit's measures.

    A compartment's volume is its size in the mean anatomy, times the visit's volume ratio, times
    the determinant of the affine from the patient's space to the visit's. The intracranial volume
    is the template's times that determinant, which is the same for all of a patient's visits.

    References
    ----------
    Buckner et al. (2004). A unified approach for morphometric and functional data analysis in
    young, old, and demented adults using automated atlas-based head size normalization. NeuroImage
    23, 724-738: intracranial volume from the affine's determinant.
    """
    sizes, scale = parcellation.sizes, abs(np.linalg.det(fitted.patient_to_visit))
    volumes_ml = disconnected = np.full(sizes.shape[1], np.nan)
    brain_ml = lesion_ml = count = np.nan
    if fitted.visit.t1w:
        slab = _slab(fitted.in_patient_space(fitted.visit.t1w))
        compartments_ml = sizes.ravel() * fitted.change.volume_ratios * GRID.voxel_ml * scale
        tissue_ml, fluid_ml = compartments_ml.reshape(sizes.shape)
        seen = parcellation.sizes_within(slab).sum(axis=0)
        covered = seen > MIN_REGION_COVERAGE * sizes.sum(axis=0)
        volumes_ml = np.where(covered, tissue_ml + fluid_ml, np.nan)
        if _covers_brain(slab, parcellation):
            brain_ml = tissue_ml.sum()
    # Lesions outside a short slab would look healed.
    if fitted.lesions and disconnection and _covers_brain(_slab(fitted.lesions), parcellation):
        mask = fitted.lesions.moved(fitted.patient_to_visit)
        lesion_ml, disconnected = mask.data.sum() * mask.grid.voxel_ml, disconnection.regions
        _, count = remove_small_lesions(mask, MIN_LESION_ML)
    icv_ml = TEMPLATE_ICV_ML * scale
    return Fingerprint(icv_ml, brain_ml, lesion_ml, count, volumes_ml, disconnected)
