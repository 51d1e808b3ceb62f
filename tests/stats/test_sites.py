import pandas as pd
import pytest
from scipy import stats

from bids_msresponse import api
from tests.helpers import cohort


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("lacking", [["a"], ["a", "b", "c"]])
def test_a_site_with_regions_at_baseline_only_has_no_effect_of_its_own(lacking):
    table = pd.concat(
        [cohort(k, two_arm=True, regions=2).assign(site=site) for k, site in enumerate("abc")],
        ignore_index=True,
    )
    later = table.duplicated(["site", "participant_id"]) & table.site.isin(lacking)
    table.loc[later, table.filter(regex="^(vol|disc)_").columns] = None
    sites = api.analyse(table, primary_only=True, splits=5).tables["sites"]
    assert sites.site[sites.effect.isna()].tolist() == lacking
    assert sites.site[sites.p_pattern.isna()].tolist() == lacking


def test_patients_without_regions_do_not_narrow_their_sites_interval():
    table = pd.concat(
        [cohort(k, regions=2).assign(site=site) for k, site in enumerate("ab")], ignore_index=True
    )
    lacking = (table.site == "a") & ~table.participant_id.isin(table.participant_id.unique()[:4])
    table.loc[lacking, table.filter(regex="^(vol|disc)_").columns] = None
    site = api.analyse(table, primary_only=True, splits=5).tables["sites"].iloc[0]
    assert (site.high - site.effect) / site.error == pytest.approx(stats.t.ppf(0.975, 3))
