"""A brain of three layers with known volumes, under slabs that cover all or part of it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bids_msresponse.imaging.change import NO_CHANGE
from bids_msresponse.imaging.disconnection import Disconnection
from bids_msresponse.imaging.fingerprint import fingerprint
from bids_msresponse.imaging.parcellation import Parcellation, Region, slab_of
from bids_msresponse.imaging.patient import FittedVisit, Patient
from bids_msresponse.imaging.quality import Quality
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume

REGIONS = [Region(1, "", "base"), Region(2, "", "top"), Region(3, "", "ventricle", fluid=True)]
TO_VISIT = np.diag([2.0, 1, 1, 1])


def measured(slices):
    """From the bottom: 10 slices of fluid, 95 of `base` and 5 of `top`, each of 0.1 ml."""
    compartment = np.zeros(GRID.shape, int)
    compartment[:10, :10, :110] = np.repeat([4 + 3, 1, 2], [10, 95, 5])
    voxels = np.flatnonzero(compartment)
    shares = np.ones(len(voxels)), (compartment.flat[voxels], voxels)
    parcellation = Parcellation(None, sparse.csr_array(shares, (8, compartment.size)))
    lesions = Volume(np.zeros((10, 10, slices), bool), GRID.affine)
    lesions.data[:5, :5, 20:24] = lesions.data[8, 8, 20] = True
    visit = Visit({"flair": lesions.moved(TO_VISIT)}, TO_VISIT)
    new = lesions.with_data(lesions.data & (np.arange(slices) > 22))
    change = replace(NO_CHANGE, volume_ratios=np.array([1, 0.9, 1, 1, 1, 1, 1, 1.2]))
    whole = parcellation.brain_is_within(slab_of(lesions))
    fitted = FittedVisit(
        visit, Quality(), TO_VISIT, change, lesions, new, "", whole, {"flair": True}
    )
    cut = Disconnection(None, None, np.array([np.nan, 0.25, 0.5, 0.75]))
    patient = Patient(None, parcellation, {"visit": fitted})
    return fingerprint(patient, "visit", cut).columns(REGIONS)


def test_volumes_are_the_mean_anatomys_under_the_visits_change_and_scale():
    assert measured(110) == pytest.approx(
        {"icv_ml": 4400, "brain_ml": 18.1, "lesion_ml": 0.202, "lesion_count": 1}
        | {"new_lesion_ml": 0.05, "new_lesion_count": 1}
        | {"vol_base": 17.1, "vol_top": 1, "vol_ventricle": 2.4, "disc_base": 0.25, "disc_top": 0.5}
    )


@pytest.mark.parametrize(("slices", "kept"), [(107, "^(?!vol_top)"), (90, "icv_ml|vol_ventricle")])
def test_what_a_short_slab_leaves_out_is_missing_and_never_smaller(slices, kept):
    expected = pd.Series(measured(110)).filter(regex=kept)
    assert pd.Series(measured(slices)).dropna().to_dict() == expected.to_dict()
