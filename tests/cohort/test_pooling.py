import numpy as np
import pytest

from bids_msresponse import api
from bids_msresponse.cohort.eligibility import provenance
from bids_msresponse.cohort.schema import FIRST_NETWORKS
from bids_msresponse.errors import InputError
from tests.helpers import cohort


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t, "sub-00001 ses-01 of b is also in a"),
        (lambda t: t.assign(participant_id="x" + t.participant_id), "also in a"),
        (lambda t: cohort(1).assign(atlas="other"), "cannot be pooled"),
        (lambda t: cohort(1).drop(columns="vol_region01_L"), "vol_region01_L"),
        (lambda t: cohort(1).assign(format_version=3), "newer format"),
    ],
)
def test_pooling_refuses_repeats_and_unlike_tables(change, message):
    with pytest.raises(InputError, match=message):
        api.pool({"a": cohort(), "b": change(cohort())})


def test_tables_of_the_first_release_pool_with_those_of_the_same_networks_only():
    old, new = (cohort(seed).assign(atlas="neuromorphometrics") for seed in (0, 1))
    pooled = api.pool({"a": old, "b": new.assign(networks=FIRST_NETWORKS)})
    assert pooled.networks.unique().tolist() == [FIRST_NETWORKS]
    with pytest.raises(InputError, match="cannot be pooled"):
        api.pool({"a": old, "b": new.assign(networks="12345678")})


def test_a_site_that_sends_its_visits_in_two_spellings_has_each_patient_once():
    table = cohort().assign(site="St Marys")
    late = table.years_from_treatment > 0
    second = table[late].assign(site="St. Marys", participant_id=table.participant_id.str[4:])
    pooled = api.pool({"a": table[~late], "b": second})
    assert pooled.groupby(["site", "participant_id"]).ngroups == 40


def test_format_versions_may_differ_between_sites_and_never_within_one():
    made = {"atlas": "neuromorphometrics", "networks": FIRST_NETWORKS, "format_version": "1"}
    old = cohort(0).assign(site="north", **made)
    new = cohort(1).assign(site="south", **made | {"networks": "1234abcd", "format_version": "2"})
    assert provenance(api.pool({"a": old, "b": new}))["format_version"] == "1, 2"
    upgraded = old.assign(format_version=np.where(old.years_from_treatment > 0, "2", "1"))
    with pytest.raises(
        InputError, match="format_version is 1 for sub-00001 at north; 2 for sub-00001"
    ):
        provenance(upgraded)
