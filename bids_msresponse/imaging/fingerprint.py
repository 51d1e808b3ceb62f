"""A visit's measures, read from its patient's fit. What its scans do not show is NaN."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bids_msresponse.imaging.disconnection import Disconnection, StreamlineIndex, disconnect
from bids_msresponse.imaging.longitudinal_lesions import MIN_LESION_ML, remove_small_lesions
from bids_msresponse.imaging.parcellation import Region, slab_of
from bids_msresponse.imaging.patient import Patient
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Volume

MIN_REGION_COVERAGE = 0.95  # The missing part is taken to change as the rest does.


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """One visit's measures. The manual's page on columns defines each."""

    icv_ml: float
    brain_ml: float
    lesion_ml: float
    lesion_count: float
    new_lesion_ml: float
    new_lesion_count: float
    volumes_ml: np.ndarray
    """(label,)"""
    disconnection: np.ndarray
    """(label,), from 0 to 1."""

    def columns(self, regions: list[Region]) -> dict[str, float]:
        """As cells of the cohort table, for those of the atlas's regions that are measured."""
        measured = [region for region in regions if region.key]
        return {
            "icv_ml": self.icv_ml,
            "brain_ml": self.brain_ml,
            "lesion_ml": self.lesion_ml,
            "lesion_count": self.lesion_count,
            "new_lesion_ml": self.new_lesion_ml,
            "new_lesion_count": self.new_lesion_count,
            **{f"vol_{r.key}": self.volumes_ml[r.index] for r in measured},
            **{f"disc_{r.key}": self.disconnection[r.index] for r in measured if not r.fluid},
        }


def disconnect_visits(
    patient: Patient, tractograms: Iterable[StreamlineIndex], rule: str
) -> dict[str, Disconnection]:
    """`disconnect` for each visit that has a lesion mask, which is warped to the template."""
    masks = {
        name: resample(fitted.lesions, GRID, fitted.from_template(patient.anatomy)).data >= 0.5
        for name, fitted in patient.visits.items()
        if fitted.lesions
    }
    results = disconnect(list(masks.values()), tractograms, rule) if masks else []
    return dict(zip(masks, results, strict=True))


def fingerprint(patient: Patient, name: str, disconnection: Disconnection | None) -> Fingerprint:
    """One visit's measures.

    A compartment's volume is its size in the mean anatomy, times the visit's volume ratio, times
    the determinant of the affine from the patient's space to the visit's. The intracranial volume
    is the patient's times that determinant, which is the same for all of a patient's visits.

    References
    ----------
    Buckner et al. (2004). A unified approach for morphometric and functional data analysis in
    young, old, and demented adults using automated atlas-based head size normalization. NeuroImage
    23, 724-738: intracranial volume from the affine's determinant, as for stripped scans.
    """
    fitted, parcellation = patient.visits[name], patient.parcellation
    sizes, scale = parcellation.sizes, abs(np.linalg.det(fitted.patient_to_visit))
    slab = np.maximum.reduce([slab_of(fitted.scan(contrast)) for contrast in fitted.stripped])
    compartments_ml = sizes.ravel() * fitted.change.volume_ratios * GRID.voxel_ml * scale
    tissue_ml, fluid_ml = compartments_ml.reshape(sizes.shape)
    covered = parcellation.sizes_within(slab).sum(axis=0) > MIN_REGION_COVERAGE * sizes.sum(axis=0)

    def lesion_load(mask: Volume | None) -> tuple[float, float]:
        """Its volume and its number of lesions. Those outside a short slab would look healed."""
        if mask is None or not fitted.shows_all_lesions:
            return np.nan, np.nan
        mask = mask.moved(fitted.patient_to_visit)
        return mask.data.sum() * mask.grid.voxel_ml, remove_small_lesions(mask, MIN_LESION_ML)[1]

    lesion_ml, lesion_count = lesion_load(fitted.lesions)
    new_lesion_ml, new_lesion_count = lesion_load(fitted.new_lesions)
    shown = disconnection if fitted.shows_all_lesions else None
    return Fingerprint(
        icv_ml=patient.intracranial_ml * scale,
        brain_ml=tissue_ml.sum() if parcellation.brain_is_within(slab) else np.nan,
        lesion_ml=lesion_ml,
        lesion_count=lesion_count,
        new_lesion_ml=new_lesion_ml,
        new_lesion_count=new_lesion_count,
        volumes_ml=np.where(covered, tissue_ml + fluid_ml, np.nan),
        disconnection=shown.regions if shown else np.full(sizes.shape[1], np.nan),
    )
