import numpy as np
import pandas as pd
import pytest

from benchmarks.common import finding_of
from bids_msresponse import api
from bids_msresponse.simulate.cohort import Scenario, simulate_cohort
from bids_msresponse.stats.end_points import fieller_limits
from bids_msresponse.stats.multiplicity import min_p
from tests.helpers import DATA, cohort, design_of, needs_data

QUICK = {"primary_only": True, "splits": 5}
YEARLY = (-2, -1, 0, 1, 2)


def effects_of(table, **settings):
    finding = finding_of(design_of(table, **settings), 0)
    return {effect.end_point: effect for effect in finding.effects}


@pytest.mark.parametrize("two_arm", [False, True])
@pytest.mark.parametrize("pseudoatrophy", [0, 0.02])
def test_a_known_slowing_is_recovered_whatever_the_step(two_arm, pseudoatrophy):
    table = cohort(
        patients=300,
        effect=0.4,
        affected=1,
        noise=0.003,
        two_arm=two_arm,
        visits=(-2, -1, 0, 0.25, 0.5, 1, 2),
        pseudoatrophy=pseudoatrophy,
    )
    for name, effect in effects_of(table).items():
        if name != "pattern":
            assert effect.slowing == pytest.approx(0.4, abs=0.09), name
            assert effect.slowing == pytest.approx(1 - effect.rate_treated / effect.rate_comparator)
    assert design_of(table).pseudoatrophy.percent == pytest.approx(-100 * pseudoatrophy, abs=0.1)


def test_a_step_is_no_change_of_course_unless_rebaseline_is_off():
    table = cohort(pseudoatrophy=0.02, visits=(-2, -1, 0, 0.5, 1), noise=0.005)
    results = api.analyse(table, **QUICK)
    assert results.verdict == "not-detected" and "made a step of -2.0%" in results.reason
    assert api.analyse(table, rebaseline=0, **QUICK).primary.direction == "faster"


def test_visits_that_cannot_tell_a_step_from_a_slope():
    before_after = api.analyse(cohort(pseudoatrophy=0.02, visits=(-1, 0, 1)), **QUICK)
    assert "Volumes are left out" in before_after.reason
    assert not {"atrophy", "brain_volume"} & {effect.end_point for effect in before_after.effects}
    trial = api.analyse(cohort(pseudoatrophy=0.02, visits=(0, 1), two_arm=True), **QUICK)
    assert "total change from baseline" in trial.reason


def test_a_course_that_fades_by_itself_changes_at_sham_starts_too():
    table = cohort(visits=np.arange(-3, 3.1, 0.5), noise=0.004, regions=3)
    volumes = table.filter(like="vol_").columns
    table[volumes] = table[volumes].mul(np.exp(0.002 * table.years_from_treatment**2), axis=0)
    results = api.analyse(table, **QUICK)
    assert results.verdict == "changed" and "changes by itself" in results.reason


def test_new_lesions_alone_give_one_less_the_rate_ratio():
    rng = np.random.default_rng(0)
    table = cohort(patients=400, two_arm=True, visits=(0, 1, 2, 3))
    rate = np.repeat(rng.gamma(1.5, 2, 400), 4) * np.where(table.arm == "drug", 0.4, 1)
    counts = pd.Series(rng.poisson(rate)).where(table.years_from_treatment > 0)
    table = table[["participant_id", "years_from_treatment", "arm"]].assign(new_lesion_count=counts)
    effect = effects_of(table)["new_lesions"]
    assert effect.ci[0] < 0.6 < effect.ci[1] < 0.72
    assert effect.rate_comparator == pytest.approx(rate[table.arm == "placebo"].mean(), rel=0.07)


def test_a_visit_that_is_left_out_hands_on_its_new_lesions():
    table = cohort(patients=1, visits=YEARLY).assign(
        new_lesion_count=[np.nan, 1, 5, 2, 0], days_since_steroids=[99, 99, 3, 99, 99]
    )
    assert api.analyse(table).cohort["new_lesion_count"].tolist()[1:] == [1, 7, 0]


def test_a_chosen_end_point_decides_alone():
    table = cohort(visits=YEARLY, noise=0.005)
    treated = cohort(visits=YEARLY, noise=0.005, effect=0.9)
    table.update(treated.filter(like="disc_"))
    assert api.analyse(table, **QUICK).verdict == "changed"
    chosen = api.analyse(table, end_point="brain_volume", **QUICK)
    assert chosen.verdict == "not-detected"
    assert chosen.primary.p_value == effects_of_results(chosen)["brain_volume"].p_value
    with pytest.raises(api.InputError, match="cannot give the end point atrophy"):
        api.analyse(table.filter(regex="^(?!vol_)"), end_point="atrophy", **QUICK)


def effects_of_results(results):
    return {effect.end_point: effect for effect in results.effects}


@needs_data
@pytest.mark.parametrize(
    ("name", "end_point"),
    [("trial-lesions-only", "lesion_volume"), ("trial-pseudoatrophy", "new_lesions")],
)
def test_the_trials_that_were_missed(name, end_point):
    results = api.analyse(api.read_cohort(DATA.parent / f"faults/{name}.tsv.gz"), **QUICK)
    assert (results.verdict, results.primary.direction) == ("effect", "slower")
    assert effects_of_results(results)[end_point].p_familywise <= 0.05


def test_min_p_is_sidaks_for_independent_tests_and_no_correction_for_copies():
    statistics = np.abs(np.random.default_rng(0).standard_normal((20_000, 3)))
    statistics[0] = 2.0
    alone, familywise = min_p(statistics)
    assert alone == pytest.approx(0.0455, abs=0.004)
    assert familywise == pytest.approx(1 - (1 - alone) ** 3, abs=0.006)
    np.testing.assert_allclose(*min_p(statistics[:, [0, 0]]))


def test_fiellers_limits_are_where_the_test_turns():
    difference, comparator = np.random.default_rng(0).normal([[0.3], [-1]], 1, (2, 50))
    for limit in fieller_limits(difference, comparator, 1.96):
        terms = difference + limit * comparator
        assert abs(terms.sum()) / np.linalg.norm(terms) == pytest.approx(1.96)
    assert fieller_limits(difference, comparator - comparator.mean(), 1.96) == (None, None)


def test_sparing_some_regions_does_not_read_as_faster_atrophy():
    """With free weights, the spared regions' lower rates would give them the wrong sign."""
    table = simulate_cohort(Scenario(effect=0.6), 0)
    assert effects_of(table)["atrophy"].ci[1] > 0
    assert "only in the pattern" in api.analyse(table, **QUICK).summary["reason"]


def with_lesions(growth, effect=0.0):
    """Each patient's lesion volume is `growth` of their untreated years, within 2%."""
    table, rng = cohort(visits=YEARLY), np.random.default_rng(0)
    years = table["years_from_treatment"]
    untreated = years - effect * years.clip(lower=0) - YEARLY[0]
    return table.assign(lesion_ml=growth(untreated) * rng.normal(1, 0.02, len(table)))


@pytest.mark.parametrize("growth", [lambda t: 1 + 0.8 * t, lambda t: 2 * np.exp(0.2 * t)])
def test_lesions_that_grow_by_steady_millilitres_or_a_steady_share_have_not_changed(growth):
    steady = effects_of(with_lesions(growth))["lesion_volume"]
    assert steady.ci[0] < 0 < steady.ci[1] < 0.1
    assert effects_of(with_lesions(growth, effect=0.7))["lesion_volume"].ci[0] > 0.4


def drifting(drift, effect=0.0):
    """From the start, the scanner takes `drift` of volume a year, and the skull shows 3/4 of it."""
    table = cohort(visits=YEARLY, noise=0.001, effect=effect, affected=1.0)
    taken = drift * table["years_from_treatment"].clip(lower=0)
    volumes = table.filter(regex="^(vol_|brain_ml)")
    table[volumes.columns] = volumes.mul(1 - taken / 4, axis=0)
    return table.assign(qc_scale_percent=np.random.default_rng(0).normal(-75 * taken, 0.1))


def test_what_the_skull_leaves_of_a_drift_from_the_start_is_no_change():
    table = drifting(0.006)
    unseen = api.analyse(table.drop(columns="qc_scale_percent"), **QUICK).summary
    assert unseen["verdict"] == "changed"
    seen = api.analyse(table, **QUICK).summary
    assert seen["verdict"] == "not-detected" and "scanner's scale" in seen["reason"]
    volumes = table.drop(columns=table.filter(regex="^(disc_|lesion_(ml|count))").columns)
    assert api.analyse(volumes, **QUICK).summary["verdict"] == "withheld"


def test_a_slight_drift_does_not_hide_a_larger_change_of_the_brain():
    assert effects_of(drifting(0.002, effect=0.8))["brain_volume"].ci[0] > 0.5


def slowly_shrinking(two_arm, effect=0.0, step=0.01, seed=0):
    """Treatment takes the share `step` of every volume, evenly over its first year."""
    visits = (0, 0.5, 1, 1.5, 2, 3) if two_arm else (-2, -1, 0, 0.5, 1, 1.5, 2, 3)
    table = cohort(
        seed, patients=200, visits=visits, two_arm=two_arm, noise=0.004, effect=effect, affected=1.0
    )
    treated = table["arm"] != "placebo" if two_arm else True
    volumes = table.filter(regex="^(vol_|brain_ml)")
    taken = step * table["years_from_treatment"].clip(0, 1) * treated
    table[volumes.columns] = volumes.mul(1 - taken, axis=0)
    return table


@pytest.mark.parametrize("two_arm", [False, True])
def test_pseudoatrophy_that_takes_a_year_is_not_faster_atrophy(two_arm):
    assert effects_of(slowly_shrinking(two_arm))["brain_volume"].ci[1] < 0
    cohorts = [api.analyse(slowly_shrinking(two_arm, seed=seed), **QUICK) for seed in range(5)]
    assert sum(results.detected for results in cohorts) <= 1
    for results in cohorts:
        assert "after that year" in results.reason
        assert results.pseudoatrophy.percent == pytest.approx(-1, abs=0.2)


@pytest.mark.parametrize("step", [0, 0.01])
def test_a_lasting_harm_is_found_with_or_without_a_long_step(step):
    results = api.analyse(slowly_shrinking(True, effect=-0.5, step=step), **QUICK)
    brain = next(effect for effect in results.effects if effect.end_point == "brain_volume")
    assert "damage was faster" in results.reason and brain.ci[0] < -0.5 < brain.ci[1] < 0


def test_a_trial_with_two_scans_does_not_call_pseudoatrophy_damage():
    table = cohort(patients=100, visits=(0, 2), two_arm=True, pseudoatrophy=0.02, noise=0.005)
    reason = api.analyse(table, **QUICK).reason
    assert "may be pseudoatrophy" in reason and "damage was" not in reason


def test_a_baseline_scan_just_before_the_start_is_no_earlier_course():
    results = api.analyse(cohort(visits=(-0.04, 0.5, 1, 1.5, 2)), **QUICK)
    assert results.verdict == "withheld" and "3 months or more on each side" in results.reason


def test_no_trial_is_sized_on_a_year_of_pseudoatrophy():
    table = slowly_shrinking(True)
    needed = api.size_trial(table, effect_fraction=1)[1]
    pd.testing.assert_frame_equal(needed, api.size_trial(table, effect_fraction=1, rebaseline=1)[1])


def test_the_recheck_keeps_the_new_lesions_of_the_visits_that_it_leaves_out():
    table = cohort(patients=100, visits=(-2, -0.1, 1, 2)).filter(regex="^(part|years_from)")
    interval = table.groupby("participant_id")["years_from_treatment"].diff()
    counts = np.random.default_rng(0).poisson(3 * interval.fillna(0))
    design = design_of(
        table.assign(new_lesion_count=np.where(interval > 0, counts, np.nan)), rebaseline=0
    )
    assert design.checks(np.random.default_rng(0)).without_months_around_start.p_value > 0.05
