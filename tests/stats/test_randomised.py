from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from benchmarks.common import finding_of
from benchmarks.trials import slowing_by
from bids_msresponse import api
from bids_msresponse.simulate.clinic.regions import Regions
from bids_msresponse.simulate.clinic.trial import Trial, simulate_trial
from bids_msresponse.stats.contrast import permuted_within
from bids_msresponse.stats.designs.randomised.conventional import planned_visits
from tests.helpers import DATA, cohort, design_of, needs_data

QUICK = {"primary_only": True, "splits": 5}
DOSES = tuple(slowing_by(share, f"{mg} mg", 0.01) for mg, share in ((5, 0), (20, 0.3), (40, 0.6)))
TRIAL = Trial(400, DOSES, stratified=True, yearly_dropout=0.1, regions=Regions.of_atlas(pairs=8))
pytestmark = pytest.mark.filterwarnings("ignore::bids_msresponse.cohort.headers.IgnoredColumns")


@pytest.fixture(scope="module")
def data():
    return simulate_trial(TRIAL, 0)


@pytest.fixture(scope="module")
def results(data):
    return api.analyse(data.visits, strata="stratum", covariates="age", **QUICK)


def test_each_arm_has_its_own_slowing_and_the_doses_a_trend(results):
    atrophy = results.tables["effects"].query("end_point == 'atrophy'").set_index("arm")
    assert (results.design, results.verdict) == ("multi-arm", "effect")
    assert atrophy.index.tolist() == ["5 mg", "20 mg", "40 mg"]
    assert (atrophy.low < [0, 0.3, 0.6]).all() and (atrophy.high > [0, 0.3, 0.6]).all()
    assert atrophy.p_familywise["5 mg"] > 0.05 > atrophy.p_familywise["40 mg"]
    assert results.tables["trend"].set_index("end_point").p_familywise["atrophy"] < 0.01


def test_a_dose_column_gives_the_trend_that_names_do_not(data, results):
    names = {"5 mg": "a", "20 mg": "b", "40 mg": "c"}
    table = data.visits.assign(dose=data.visits.arm.str.extract(r"(\d+)")[0]).replace(
        {"arm": names}
    )
    given = {"strata": "stratum", "covariates": "age"} | QUICK
    pd.testing.assert_frame_equal(
        api.analyse(table, **given).tables["trend"], results.tables["trend"]
    )
    assert "trend" not in api.analyse(table.drop(columns="dose"), **QUICK).tables


def test_a_chosen_end_point_is_still_corrected_for_the_arms(data):
    finding = finding_of(
        design_of(data.visits.query("arm != '40 mg'"), end_point="lesion_volume"), 0
    )
    alone = min(e.p_value for e in finding.effects if e.end_point == "lesion_volume")
    assert 1.3 * alone < finding.p_value < 2.2 * alone


def test_permutations_keep_to_strata_in_any_order():
    stratum, values = np.array([2, 0, 2, 1, 0, 2]), np.arange(6)
    shuffled = permuted_within(values, stratum, 200, np.random.default_rng(0))
    assert (stratum[shuffled] == stratum).all()
    assert len(np.unique(shuffled, axis=0)) == 12


def prognostic_trial(seed=0, treated_share=(0.5, 0.5), slowing=0.0):
    """Half the patients lose brain three times as fast, and `score` says which."""
    rng = np.random.default_rng(seed)
    fast = np.arange(200) % 2
    treated = rng.random(200) < np.array(treated_share)[fast]
    rate = 0.003 * (1 + 2 * fast) * (1 - slowing * treated)
    patients = pd.DataFrame({"participant_id": range(200), "Risk score": fast, "rate": rate})
    patients["arm"] = np.where(treated, "drug", "placebo")
    table = patients.merge(pd.DataFrame({"years_from_treatment": [0, 1, 2]}), how="cross")
    loss = table.pop("rate") * table.years_from_treatment
    return table.assign(brain_ml=1100 * np.exp(rng.normal(-loss, 0.002)))


@pytest.mark.parametrize("setting", ["covariates", "strata"])
def test_a_prognostic_column_narrows_the_interval_and_removes_its_imbalance(setting):
    def brain(table, **settings):
        return api.analyse(table, **QUICK, **settings).effects[0]

    plain, adjusted = (brain(prognostic_trial(), **own) for own in ({}, {setting: "risk_score"}))
    assert np.ptp(adjusted.ci) < 0.8 * np.ptp(plain.ci)
    uneven = prognostic_trial(treated_share=(0.75, 0.25))
    assert brain(uneven).p_value < 0.001 and brain(uneven, **{setting: "risk score"}).p_value > 0.05


def test_the_change_is_the_analysis_of_covariances():
    table = prognostic_trial(slowing=0.4)
    logarithms = np.log(
        table.pivot(index="participant_id", columns="years_from_treatment", values="brain_ml")
    )
    rows = table.groupby("participant_id").first().rename(columns={"Risk score": "score"})
    rows = rows.assign(slope=100 * (logarithms[2] - logarithms[0]) / 2, baseline=logarithms[0])
    theirs = smf.ols("slope ~ I(arm == 'drug') + score + baseline", rows).fit().params.iloc[1]
    ours = api.analyse(table, covariates="risk_score", rebaseline=0, **QUICK).effects[0]
    assert ours.difference == pytest.approx(theirs, rel=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": "bmi"}, "no column bmi"),
        ({"covariates": "arm"}, "not a baseline column"),
        ({"strata": "brain_ml"}, "different values"),
        ({"covariates": "weight"}, "correct '70 kg'"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(settings, message):
    table = prognostic_trial().assign(weight=lambda t: (t.participant_id + 40).astype(str))
    table["weight"] = table["weight"].replace("70", "70 kg")
    with pytest.raises(api.InputError, match=message):
        api.analyse(table, **settings)


def test_a_covariate_is_taken_from_before_randomisation():
    table = prognostic_trial(slowing=0.5)
    later = table["Risk score"].where(table.years_from_treatment == 0, table.arm == "drug") * 1.0
    first, second = (
        api.analyse(own, covariates="risk_score", **QUICK).effects
        for own in (table, table.assign(**{"Risk score": later}))
    )
    assert first == second


def test_visits_after_stopping_are_kept_unless_on_treatment_is_asked():
    table = prognostic_trial().assign(
        years_on_treatment=lambda t: np.where(t.participant_id < 50, 1.2, np.nan)
    )
    kept, cut = (api.analyse(table, on_treatment=own, **QUICK) for own in (False, True))
    assert (kept.visits, cut.visits) == (600, 550)
    assert kept.tables["dropouts"].stopped_treatment.sum() == 50
    assert "no longer as randomised" in cut.reason


def test_everyone_randomised_is_counted_and_the_tipping_point_tips():
    table = prognostic_trial(slowing=0.4).assign(qc_status="pass")
    left = (table.arm == "drug") & (table.participant_id < 80)
    table.loc[left & (table.participant_id < 10), "qc_status"] = "fail"
    table = table[~(left & (table.years_from_treatment == 2))]
    tables = api.analyse(table, rebaseline=0, covariates="risk_score", **QUICK).tables
    drug, arms = (
        tables["dropouts"].iloc[1],
        table.groupby("participant_id").first().query("arm == 'drug'"),
    )
    failed, halved = (arms.qc_status == "fail").sum(), (arms.index < 80).sum()
    assert (drug.randomised, drug.analysed, drug.dropped_out) == (
        len(arms),
        len(arms) - failed,
        halved,
    )
    assert drug.missing_share == pytest.approx((halved + failed) / 2 / len(arms))
    tipping = tables["tipping_points"].tipping_point[0]
    assert tipping * drug.missing_share == pytest.approx(tables["effects"].low[0])


def test_patients_at_small_sites_are_all_compared_unless_sites_chose_the_arm():
    table = prognostic_trial().assign(site=lambda t: t.participant_id // 3)
    assert len(design_of(table).contrast.signs) == 200
    by_site = table.assign(arm=np.where(table.site % 2, "drug", "placebo"))
    assert "within sites" in design_of(by_site).why_withheld()


def test_the_negative_binomial_is_statsmodels(data, results):
    visits = results.cohort.sort_values("years_from_treatment").groupby("participant_id")
    rows = visits.first()[["arm", "age", "stratum"]].assign(
        lesions=visits.new_lesion_count.sum(), years=visits.years_from_treatment.agg(np.ptp)
    )
    rows, formula = rows[rows.years > 0], "lesions ~ C(arm, Treatment('placebo')) + age + stratum"
    theirs = smf.negativebinomial(formula, rows, exposure=rows.years).fit(
        method="newton", disp=False
    )
    ours = results.tables["new_lesions"].set_index("arm").loc[["20 mg", "40 mg", "5 mg"]]
    np.testing.assert_allclose(ours.rate_ratio, np.exp(theirs.params[1:4]), rtol=1e-4)
    assert ours.dispersion.iloc[0] == pytest.approx(theirs.params["alpha"], rel=1e-3)
    family = sm.families.NegativeBinomial(alpha=theirs.params["alpha"])
    limits = smf.glm(formula, rows, exposure=rows.years, family=family).fit().conf_int()[1:4]
    np.testing.assert_allclose(ours[["low", "high"]], np.exp(limits), rtol=1e-3)


def test_brain_change_by_visit_is_statsmodels_t_test(results):
    cohort = results.cohort
    baseline = cohort.brain_ml.where(cohort.years_from_treatment < 0).groupby(cohort.participant_id)
    rows = cohort.assign(change=100 * (cohort.brain_ml / baseline.transform("max") - 1))
    rows = rows[rows.years_from_treatment.between(0.9, 1.1)].dropna(subset="change")
    arms = [sm.stats.DescrStatsW(rows.change[rows.arm == arm]) for arm in ("40 mg", "placebo")]
    ours = results.tables["brain_change"].query("0.9 < years < 1.1 and arm == '40 mg'").iloc[0]
    limits = sm.stats.CompareMeans(*arms).tconfint_diff(usevar="unequal")
    assert [ours["mean"], ours.low, ours.high] == pytest.approx([arms[0].mean, *limits])


def test_planned_visits_are_found_among_early_and_late_ones():
    planned = np.array([12, 24, 48, 96]) * 7 / 365.25
    years = np.random.default_rng(0).normal(planned, 0.03, (100, 4)).ravel()
    np.testing.assert_allclose(planned_visits(np.append(years, 1.4)), planned, atol=0.02)


def test_a_baseline_that_is_too_early_is_named():
    table = cohort(two_arm=True, visits=(-0.3, 2))
    results = api.analyse(table, **QUICK)
    assert (
        results.verdict == "withheld"
        and "baseline scan of 40 patients is too early" in results.reason
    )
    assert results.left_out.reason.str.contains("too early").sum() == 40


@needs_data
def test_a_files_own_columns_reach_the_analysis_through_the_api():
    table = api.read_cohort(DATA.parent / "faults/trial-pseudoatrophy.tsv.gz")
    results = api.analyse(table, strata="stratum", **QUICK)
    assert "stratum" in results.cohort and "baseline_gd" not in results.cohort


def test_a_subgroup_that_alone_responds_shows_an_interaction():
    table = prognostic_trial(slowing=0.6)
    equal = api.analyse(table, subgroups="risk score", **QUICK).tables["subgroups"]
    assert equal.p_interaction[0] > 0.05 and (equal.low < 0.6).all() and (equal.high > 0.6).all()
    table = table.where(table["Risk score"] == 1, prognostic_trial())
    unequal = api.analyse(table, subgroups="risk score", **QUICK).tables["subgroups"]
    assert unequal.subgroup.tolist() == ["0", "1"] and unequal.p_interaction_familywise[0] < 0.05


def test_a_measurement_is_split_at_its_median_and_a_tiny_subgroup_has_no_figures():
    table = prognostic_trial().assign(age=lambda t: 20 + t.participant_id // 5)
    table["kind"] = np.where(table.participant_id < 4, "rare", "usual")
    rows = api.analyse(table, subgroups=["age", "kind"], **QUICK).tables["subgroups"]
    assert rows.subgroup.tolist() == ["up to 39", "over 39", "rare", "usual"]
    assert rows.slowing.isna().tolist() == [False, False, True, False]


@pytest.mark.slow
def test_false_verdicts_over_arms_and_end_points_stay_under_seven_and_a_half_percent():
    drugs = [replace(drug, lesions=0, degeneration=0) for drug in DOSES]
    trial = replace(TRIAL, patients=90, drugs=drugs, block=(2, 1, 1, 2), sites=12)
    designs = (design_of(simulate_trial(trial, seed).visits) for seed in range(160))
    findings = list(filter(None, (finding_of(design, 0, 499) for design in designs)))
    assert len(findings) > 150
    assert 0.01 <= np.mean([finding.p_value <= 0.05 for finding in findings]) <= 0.075
