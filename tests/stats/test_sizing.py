import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.power import TTestIndPower

from bids_msresponse import api
from bids_msresponse.stats.trials.fisher import exact_p
from bids_msresponse.stats.trials.observed import power_curve
from bids_msresponse.stats.trials.plans import TwoArmPlan
from bids_msresponse.stats.trials.population import Population
from bids_msresponse.stats.trials.schedules import Schedules
from tests.helpers import cohort

RATE, SPREAD, NOISE = 0.005, 0.002, 0.003


@pytest.fixture(scope="module")
def untreated():
    """A cohort with dates and no treatment, whose brains have known rates and noise."""
    rng, years = np.random.default_rng(0), np.tile(np.arange(4), 1500)
    loss = np.repeat(rng.normal(RATE, SPREAD, 1500), 4) * years
    activity = np.repeat(rng.gamma(2, 1, 1500), 4)
    return pd.DataFrame(
        {
            "participant_id": np.repeat(np.arange(1500), 4),
            "acq_time": [f"{2010 + year}-06-01" for year in years],
            "brain_ml": 1100 * np.exp(rng.normal(-loss, NOISE)),
            "new_lesion_count": np.where(years > 0, rng.poisson(activity), np.nan),
        }
    )


def needed(table, end_point, **settings):
    sizes = api.size_trial(table, **{"slowing": 0.3, "rebaseline": 0} | settings)[1]
    return sizes.query("design == 'two-arm' and end_point == @end_point and power == 0.8").iloc[0]


@pytest.mark.parametrize(("allocation", "alpha"), [(1, 0.05), (2, 0.01)])
def test_brain_volume_needs_what_the_t_test_does(untreated, allocation, alpha):
    control, treated = (NOISE**2 / 2 + (left * SPREAD) ** 2 for left in (1, 0.7))
    variance = (allocation * control + treated) / (1 + allocation)
    controls = TTestIndPower().solve_power(0.3 * RATE / variance**0.5, None, alpha, 0.8, allocation)
    ours = needed(
        untreated, "brain_volume", trial_visits=(0, 1, 2), allocation=allocation, alpha=alpha
    )
    assert ours.low < ours.patients < ours.high
    assert ours.patients == pytest.approx(controls * (1 + allocation), rel=0.07)
    assert ours.rate == pytest.approx(-100 * RATE, rel=0.04)


def test_new_lesions_need_what_negative_binomial_counts_do(untreated):
    variance = sum(2 * left / 2 + 2 * left**2 for left in (1, 0.7))  # Rate / years + its spread.
    expected = 2 * variance * (stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) ** 2 / 0.6**2
    ours = needed(untreated, "new_lesions", trial_visits=(0, 2))
    assert ours.patients == pytest.approx(expected, rel=0.1)


def test_dropout_costs_the_patients_who_leave_before_their_second_scan(untreated):
    whole, lossy = (
        needed(untreated, "brain_volume", trial_visits=(0, 2), dropout=share).patients
        for share in (0, 0.2)
    )
    assert lossy == pytest.approx(whole / 0.8**2, rel=0.03)


def test_sizes_need_no_effect_and_lead_with_the_design_that_was_analysed():
    for two_arm, first in ((False, "before-after"), (True, "two-arm")):
        sizes = api.size_trial(cohort(two_arm=two_arm))[1]
        assert (sizes.design[0], set(sizes.slowing)) == (first, {0.3, 0.5})
        assert sizes.query("model == 'primary'").patients.notna().all()


def test_a_before_after_change_is_not_taken_for_the_drugs_unless_asked():
    null, changed = (api.size_trial(cohort(patients=80, effect=share))[1] for share in (0, 0.9))
    rows = null.end_point == "brain_volume"
    np.testing.assert_allclose(changed.patients[rows], null.patients[rows], rtol=0.1)
    assert api.size_trial(cohort(), effect_fraction=1)[1].empty


@pytest.mark.slow
def test_half_the_observed_effect_needs_about_four_times_the_patients():
    table = cohort(effect=0.6).filter(regex="^(?!brain_ml|lesion_)")
    full, half = (needed(table, "pattern", slowing=None, effect_fraction=f) for f in (1, 0.5))
    assert full.low <= full.patients <= full.high
    assert 2.5 < half.patients / full.patients < 5.5


def test_simulated_trials_of_one_measure_match_the_t_test():
    plan = TwoArmPlan(Schedules.of(np.zeros(2, int), np.array([0, np.sqrt(2)])))
    population = Population(np.array([0.4]), (0, 1), np.zeros((1, 1)), np.eye(1))
    curve = power_curve(population, 1.0, plan, plan.estimator(False), 0.05, seed=0)
    assert curve.power(200) == pytest.approx(TTestIndPower().power(0.4, 100, 0.05), abs=0.06)


@pytest.mark.parametrize("table", np.random.default_rng(0).integers(0, 15, (8, 4)).tolist())
def test_fishers_test_matches_scipy(table):
    assert exact_p(*table) == pytest.approx(stats.fisher_exact(np.reshape(table, (2, 2))).pvalue)


def test_a_verdict_on_one_measure_needs_what_that_end_point_does(untreated):
    counts = untreated.drop(columns="brain_ml")
    assert needed(counts, "all").patients == needed(counts, "new_lesions").patients
