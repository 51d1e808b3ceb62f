import numpy as np
import pandas as pd
import pytest

from bids_msresponse import api
from bids_msresponse.parallel import silent
from bids_msresponse.stats.classifiers.nested import Features, fit_all_models
from bids_msresponse.stats.paper.confounders import confounder_check
from tests.helpers import DATA, cohort, needs_data, study_of

QUICK = {"primary_only": True, "splits": 10}
SMALL = {"splits": 10, "flips": 19, "alpha": 0.05}


def reasons(results):
    return results.tables["left_out"].set_index(["participant_id", "session_id"])["reason"]


@needs_data
@pytest.mark.parametrize(
    ("name", "verdict", "low", "high"),
    [
        ("effect", "changed", 0.94, 1),
        ("effect-clinic", "changed", 0.84, 1),
        *((name, "not-detected", 0.38, 0.62) for name in ("null", "null-schedule", "null-upgrade")),
    ],
)
def test_reference_cohorts(name, verdict, low, high):
    summary = api.analyse(
        api.read_cohort(DATA / f"cohorts/{name}.tsv.gz"), primary_only=True
    ).summary
    assert summary["verdict"] == verdict
    assert low <= summary["primary"]["auc"] <= high


@pytest.mark.parametrize(("effect", "direction"), [(0.9, "slower"), (-0.9, "faster")])
@pytest.mark.parametrize("two_arm", [False, True])
def test_direction(effect, direction, two_arm):
    summary = api.analyse(cohort(effect=effect, two_arm=two_arm, noise=0.008), **QUICK).summary
    assert (summary["verdict"], summary["primary"]["direction"]) == (
        "effect" if two_arm else "changed",
        direction,
    )


def test_shrinking_ventricles_are_not_damage():
    table = cohort(effect=0.9, affected=1.0).filter(regex="^(?!vol_|disc_)|disc_region01")
    table = table.rename(
        columns=lambda name: name.replace("disc_region01", "vol_lateral_ventricle")
    )
    assert api.analyse(table, **QUICK).summary["primary"]["direction"] == "slower"


def test_a_flare_before_the_start_does_not_survive_the_recheck():
    table = cohort(1, visits=(-2, -1, -0.1, 1, 2))
    table.loc[table.years_from_treatment == -0.1, table.filter(like="disc_").columns] += 0.04
    summary = api.analyse(table, **QUICK).summary
    assert summary["verdict"] == "changed"
    assert "does not survive" in summary["reason"]


def test_too_few_patients_withholds_and_says_how_many_more():
    results = api.analyse(cohort(patients=5, effect=1.0))
    assert (results.summary["verdict"], results.summary["primary"]) == ("withheld", None)
    assert "3 more" in results.summary["reason"]
    assert len(results.tables["slopes"]) == 10


@pytest.mark.parametrize("two_arm", [False, True])
def test_a_scanner_change_that_coincides_with_treatment_withholds(two_arm):
    table = cohort(effect=0.9, two_arm=two_arm, visits=(-2, -1, 0, 1, 2))
    treated = (table.years_from_treatment > 0) & (table.arm == "drug" if two_arm else True)
    summary = api.analyse(table.assign(scanner=np.where(treated, "new", "old")), **QUICK).summary
    assert summary["verdict"] == "withheld"
    assert "coincides" in summary["reason"]


def test_a_baseline_shortly_before_randomisation_starts_the_trial_period():
    summary = api.analyse(
        cohort(two_arm=True, effect=1.0, visits=(-0.1, 2), noise=0.005), **QUICK
    ).summary
    assert (summary["design"], summary["verdict"]) == ("two-arm", "effect")


def test_arms_without_a_known_control_ask_for_one():
    table = cohort(two_arm=True, effect=1.0).replace({"arm": {"placebo": "A", "drug": "B"}})
    with pytest.raises(api.InputError, match="--control-arm"):
        api.analyse(table, **QUICK)
    assert api.analyse(table, control_arm="b", **QUICK).summary["primary"]["direction"] == "faster"


def test_visits_left_out_are_listed_with_their_reason():
    table = cohort(visits=(-3, -1, 0, 1, 2)).assign(
        days_since_steroids=np.nan, years_on_treatment=np.nan, qc_status="pass"
    )
    table.loc[1, "days_since_steroids"], table.loc[5:9, "years_on_treatment"] = 12, 1.5
    table.loc[12, "qc_status"], table.loc[17, "years_from_treatment"] = "FAIL", np.nan
    table.loc[23, table.filter(like="vol_").columns] *= 0.6
    found = reasons(api.analyse(table, window=(2, 5), **QUICK))
    assert found["sub-00001", "ses-01"] == "outside --window"
    assert "steroids" in found["sub-00001", "ses-02"]
    assert "stopped" in found["sub-00002", "ses-05"]
    assert "quality" in found["sub-00003", "ses-03"]
    assert "no time" in found["sub-00004", "ses-03"]
    assert "implausibly" in found["sub-00005", "ses-04"]
    assert len(found) == 45


@pytest.mark.parametrize(("effect", "verdict"), [(0.0, "not-detected"), (0.9, "changed")])
@pytest.mark.parametrize("protocol", ["calibrated", "paper"])
def test_untidy_data_neither_stop_the_analysis_nor_decide_it(effect, verdict, protocol):
    table = cohort(effect=effect, missing=0.05, regions=6, affected=0.5).assign(
        edss=3.0,
        vol_region01_L=5.0,
        disc_region02_L=0.0,
        disc_region02_R=0.0,
        vol_region03_R=np.nan,
    )
    table["disease_duration"] = table["age"] - 18
    table.loc[::7, ["age", "sex", "icv_ml"]] = np.nan
    table.loc[3, "scanner"] = "used once"
    table.loc[20, "vol_region04_L"] *= 30
    table.loc[31, table.filter(like="disc_").columns] = 1.0
    table.loc[41, "years_from_treatment"] = table.loc[40, "years_from_treatment"]
    results = api.analyse(table, protocol=protocol, **SMALL)
    assert results.summary["verdict"] == verdict
    assert results.tables["models"]["auc"].notna().all()


@pytest.mark.parametrize("kept", ["brain_ml", "lesion_count", "vol_region01_L", "vol_.*"])
def test_a_table_may_hold_few_measures(kept):
    table = cohort(effect=1.0, affected=1.0, noise=0.004).filter(
        regex=f"^(participant_id|years_from_treatment|{kept})$"
    )
    assert api.analyse(table, **SMALL).summary["verdict"] == "changed"


def test_measures_that_never_vary_are_no_effect():
    table = (
        cohort()
        .filter(["participant_id", "years_from_treatment"])
        .assign(lesion_count=0, lesion_ml=0.0)
    )
    assert api.analyse(table, **SMALL).summary["primary"]["p_value"] == 1


@pytest.mark.parametrize("protocol", ["calibrated", "paper"])
def test_row_order_and_cores_change_no_result(protocol):
    table = cohort(effect=0.7, upgrades=0.4, regions=4)
    first = api.analyse(table, protocol=protocol, n_cpus=1, **SMALL)
    second = api.analyse(table.sample(frac=1, random_state=0), protocol=protocol, n_cpus=3, **SMALL)
    assert first.summary["primary"] == second.summary["primary"]
    for name, expected in first.tables.items():
        pd.testing.assert_frame_equal(second.tables[name], expected, check_exact=True)


def test_a_test_patients_data_change_nothing_that_is_fitted():
    """Every other patient's score is a function of what was fitted, and stays the same."""
    table = cohort(effect=0.5, upgrades=1.0, missing=0.02)
    changed, held_out = table.copy(), np.arange(40) % 5 == 0
    rows, measures = (
        table.participant_id == "sub-00001",
        table.filter(regex="^vol_|^disc_|_ml$").columns,
    )
    changed.loc[rows, measures] *= np.random.default_rng(0).lognormal(
        0, 0.05, (rows.sum(), len(measures))
    )
    studies = [study_of(t) for t in (table, changed)]
    before, after = (
        fit_all_models(Features.observed(s), s.sets, s.sided.sides()[1], held_out, seed=0)
        for s in studies
    )
    patient = studies[0].periods.patient
    others = held_out[patient] & (patient > 0)
    assert len(before) == 24
    for model in before:
        np.testing.assert_allclose(after[model][others], before[model][others], atol=1e-9)
    assert not np.allclose(
        after["joint", "linear"][patient == 0], before["joint", "linear"][patient == 0]
    )


def test_unequal_follow_up_lifts_the_signs_and_their_null_alike():
    table = cohort(patients=60, regions=30, pre_years=0.8, post_years=5)
    models = api.analyse(table, **SMALL).tables["models"].set_index("name")
    assert models.loc["joint-svm", ["auc", "null_auc"]].min() > 0.8
    assert "follow-up" in models.loc["joint-svm", "note"]
    assert abs(models.loc["joint-linear", "null_auc"] - 0.5) < 0.06
    assert models["p_value"].min() > 0.05


def test_the_papers_search_finds_an_auc_in_noise_and_null_auc_shows_it():
    results = api.analyse(cohort(regions=24, decline=0.0), protocol="paper", splits=20)
    best = results.tables["paper/table1_auc"].set_index("name").loc["best_high_dimensional-svm"]
    assert min(best["auc"], best["null_auc"]) > 0.65
    assert results.summary["verdict"] == "not-detected"
    assert len(results.tables["paper/table1_auc"]) == 14
    assert all(pd.isna(model["p_value"]) for model in results.summary["models"])


def test_regression_takes_a_confounder_from_predictable_to_chance():
    table = cohort(patients=124)
    table.loc[table.sex == "M", table.filter(like="vol_").columns] *= 1.08
    sex = confounder_check(study_of(table), 10, 0, 1, silent).set_index("confounder").loc["sex"]
    assert sex["before"] > 0.9
    assert 0.35 < sex["after"] < 0.65


def test_sites_report_their_own_effects():
    sites = {
        name: cohort(k, effect=effect, site=k, affected=0.5)
        for k, (name, effect) in enumerate(zip("abc", (0.9, 0.9, 0), strict=True))
    }
    results = api.analyse(api.pool(sites), **QUICK)
    table = results.tables["sites"].set_index("site")
    assert results.summary["patients"] == 120
    assert results.summary["heterogeneity"]["p_value"] < 0.01
    assert table.loc["c", "low"] < 0 < table.loc[["a", "b"], "low"].min()
    assert table.loc["c", "auc_left_out"] < 0.7 < table.loc["a", "auc_left_out"]
