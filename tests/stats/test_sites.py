import pandas as pd
import pytest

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
