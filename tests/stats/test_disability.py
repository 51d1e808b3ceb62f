import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.multitest import multipletests

from benchmarks.trials import slowing_by
from bids_msresponse import api
from bids_msresponse.cohort.histories import Histories
from bids_msresponse.simulate.clinic.regions import Regions
from bids_msresponse.simulate.clinic.trial import Trial, simulate_trial
from bids_msresponse.stats.disability import confirmed_worsening
from bids_msresponse.stats.multiplicity import holm
from bids_msresponse.stats.regression import proportional_hazards


@pytest.mark.parametrize(
    ("scores", "relapse", "day", "worsened"),
    [
        ({0: 2, 100: 3, 300: 3.5}, None, 100, True),
        ({0: 2, 100: 3, 200: 3}, None, 200, False),
        ({0: 2, 100: 3, 200: 2.5, 300: 3, 500: 3}, None, 300, True),
        ({0: 0, 100: 1, 300: 1}, None, 300, False),
        ({0: 6, 100: 6.5, 300: 6.5}, None, 100, True),
        ({0: 2, 100: 3, 300: 3}, 290, 300, False),
        ({0: 2, 100: 3, 300: 3, 400: 3, 500: 2}, 290, 100, True),
    ],
)
def test_worsening_is_confirmed_as_trials_confirm_it(scores, relapse, day, worsened):
    events = [["edss", *score] for score in scores.items()]
    events += [["relapse", relapse, None]] if relapse else []
    table = pd.DataFrame(
        [{"site": "a", "participant_id": "1", "event_history": json.dumps(events)}]
    )
    found = confirmed_worsening(Histories.of(table), np.zeros(1)).iloc[0]
    assert (round(found.years * 365.25), found.worsened) == (day, worsened)


def test_the_hazard_ratio_is_statsmodels():
    rng = np.random.default_rng(0)
    covariate, stratum = rng.standard_normal(150), rng.integers(0, 3, 150)
    years, happened = rng.exponential(np.exp(-covariate / 2)).round(1) + 0.1, rng.random(150) < 0.7
    theirs = sm.PHReg(years, covariate[:, None], happened, strata=stratum).fit()
    ours = proportional_hazards(years, happened, covariate, stratum)
    assert ours == pytest.approx((theirs.params[0], theirs.bse[0]))
    assert np.isnan(proportional_hazards(years, happened, happened * 1.0, stratum)[0])


def test_holm_is_statsmodels():
    p_values = pd.Series([0.04, 0.001, np.nan, 0.03, 0.5])
    np.testing.assert_allclose(
        holm(p_values).dropna(), multipletests(p_values.dropna(), method="holm")[1]
    )


def test_a_drug_that_slows_damage_slows_worsening_and_early_lesions_predict_it():
    months, regions = tuple(range(0, 73, 6)), Regions.of_atlas(pairs=4)
    data = simulate_trial(Trial(500, (slowing_by(0.6),), months=months, regions=regions), 0)
    visits = data.visits.drop(columns="stratum")
    tables = api.analyse(visits, events=data.events, primary_only=True, splits=5).tables
    placebo, drug = (row for _, row in tables["worsening"].iterrows())
    assert drug.high < 1 and drug.risk_at_2_years < placebo.risk_at_2_years
    crude = (drug.worsened / drug.patient_years) / (placebo.worsened / placebo.patient_years)
    assert crude == pytest.approx(drug.hazard_ratio, rel=0.1)
    assert tables["prediction"].set_index("end_point").low["new_lesions"] > 1

    labels = visits.participant_id.unique()
    strangers = data.events.replace(
        {"participant_id": dict(zip(labels, labels[::-1], strict=True))}
    )
    tables = api.analyse(visits, events=strangers, primary_only=True, splits=5).tables
    assert min(tables["prediction"].p_familywise.min(), tables["worsening"].p_value.min()) > 0.05
