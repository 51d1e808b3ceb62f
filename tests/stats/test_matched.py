from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.clinic import STRONG, designs_of
from benchmarks.common import finding_of
from bids_msresponse import api
from bids_msresponse.simulate.clinic.archive import Clinic, simulate_archive, write_archive
from bids_msresponse.simulate.clinic.regions import Regions
from bids_msresponse.stats.designs.matched.propensity import PENALTY, logistic_probabilities
from bids_msresponse.stats.end_points import e_value
from tests.helpers import BRIEF, DATA, call, needs_data, read, summary

INERT = Clinic(300, regions=Regions.of_atlas(pairs=8))
QUICK = {"primary_only": True, "splits": 5}


@pytest.fixture(scope="module")
def archive():
    return simulate_archive(replace(INERT, patients=500, drug=STRONG), 1)


def analysed(archive, **changes):
    given = {"treatments": archive.treatments, "events": archive.events, "drug": "alphamab"}
    return api.analyse(archive.visits, **given | QUICK | changes)


@pytest.fixture(scope="module")
def results(archive):
    return analysed(archive)


def test_the_intervals_hold_the_counterfactual_truth(archive, results):
    effects = results.tables["effects"].set_index("end_point")
    assert (results.design, results.verdict) == ("matched", "effect")
    for name in ("new_lesions", "atrophy"):
        assert 0.1 < effects.low[name] < archive.against_stay[name] < effects.high[name]
    assert results.pseudoatrophy.percent == pytest.approx(-1, abs=0.35)
    assert "regional atrophy" in results.reason and "vol_" not in results.reason


def test_weighting_makes_unlike_groups_alike(results):
    balance = results.tables["balance"].set_index("covariate")
    assert balance.smd_before["new lesions at this scan (log)"] > 0.5
    assert balance.smd_after.abs().max() < 0.1
    assert results.tables["eligibility"]["time_zeros"].is_monotonic_decreasing
    assert results.primary.auc > 0.6 and results.tables["scores"].participant_id.is_unique


def test_what_follows_a_time_zero_does_not_change_its_history(archive):
    late = pd.Timestamp("2019-01-01")
    quiet = replace(archive, events=archive.events[archive.events.date < late])
    (whole,), (cut,) = (designs_of(one, ["stay"]) for one in (archive, quiet))
    histories = []
    for design in (whole, cut):
        visits = design.study.visits.iloc[design._zeros.visit].reset_index(drop=True)
        early = visits.acq_time < late - pd.Timedelta(days=100)
        histories.append(design._history.join(visits[["participant_id", "session_id"]])[early])
    both = histories[0].merge(histories[1], on=["participant_id", "session_id"])
    assert len(both) > 300
    for name in ("relapses in the last year", "EDSS", "steroids in the last three months"):
        np.testing.assert_array_equal(both[f"{name}_x"], both[f"{name}_y"])


@pytest.mark.slow
def test_an_inert_drug_is_not_credited_though_its_starters_do_badly():
    found = [
        finding_of(design, seed, 199)
        for seed in range(40)
        for design in designs_of(simulate_archive(INERT, seed))
    ]
    assert np.mean([finding.p_value <= 0.05 for finding in found]) <= 0.075
    slowing = [[effect.slowing for effect in finding.effects[:2]] for finding in found]
    assert np.abs(np.median(slowing, axis=0)).max() < 0.05


@needs_data
@pytest.mark.parametrize("name", ["null-shrinks", "effect-shrinks"])
def test_the_reference_clinics(name):
    folder = DATA / "clinics" / name
    files = {kind: folder / f"{kind}.tsv" for kind in ("treatments", "events")}
    table = api.read_cohort(folder / "visits.tsv.gz")
    results = api.analyse(table, drug="alphamab", **files, **QUICK)
    assert results.pseudoatrophy.percent == pytest.approx(-1, abs=0.35)
    assert results.verdict == ("effect" if name == "effect-shrinks" else "not-detected")
    if results.verdict == "effect":
        lesions, atrophy = results.effects[:2]
        assert lesions.ci[0] > 0.4 and atrophy.ci[0] < 1 / 3 < atrophy.ci[1]


def test_switchers_against_stayers_are_not_taken_for_a_trial(archive):
    starts = archive.treatments.query("treatment == 'alphamab'").groupby("participant_id").start
    visits, by_patient = archive.visits, archive.visits.groupby("participant_id").acq_time
    start = visits.participant_id.map(starts.min())
    table = visits.assign(
        arm=np.where(start.isna(), "control", "switched"),
        years_from_treatment=(
            visits.acq_time - start.fillna(by_patient.transform("median"))
        ).dt.days
        / 365.25,
    )
    results = api.analyse(table, **QUICK)
    assert results.verdict == "withheld" and "--drug" in results.reason


def test_without_the_history_that_drives_switching_there_is_no_verdict(archive):
    starters = archive.treatments.query("treatment == 'alphamab'").participant_id
    for events in (None, archive.events[archive.events.participant_id.isin(starters)]):
        results = analysed(archive, events=events)
        assert results.verdict == "withheld" and "relapses" in results.reason
    volumes = replace(archive, visits=archive.visits.filter(regex="^(?!disc_|.*lesion)"))
    assert "no measure of lesions" in analysed(volumes).reason


def test_an_archive_of_switchers_alone_has_nobody_who_stayed(archive):
    switched = archive.treatments.query("treatment != 'interferon beta'").participant_id
    only = replace(archive, visits=archive.visits[archive.visits.participant_id.isin(switched)])
    assert "never switched" in analysed(only).reason
    assert analysed(only, versus="betamod").verdict == "effect"


def test_a_history_that_decides_the_switch_leaves_no_overlap(archive):
    starters = archive.treatments.query("treatment == 'alphamab'").participant_id
    older = archive.visits.age_at_visit + 45 * archive.visits.participant_id.isin(starters)
    apart = replace(archive, visits=archive.visits.assign(age_at_visit=older - 15))
    assert "cannot be made alike" in analysed(apart, versus="betamod").reason


def test_a_misspelt_drug_is_named_with_the_nearest(archive):
    with pytest.raises(api.InputError, match="Is it alphamab"):
        analysed(archive, drug="alfamab")


def test_sites_pool_without_dates_and_repeat_the_analysis(tmp_path):
    sent = []
    for seed, site in enumerate(("north", "south")):
        made = simulate_archive(replace(INERT, patients=200, drug=STRONG), seed)
        visits, treatments, events = write_archive(made, tmp_path / site)
        given = visits, tmp_path / site / "out", "group", "--treatments", treatments
        given += "--events", events, *BRIEF
        assert call(*given, "--drug", "Alphamab").returncode == 0
        sent.append(tmp_path / site / "out/group/cohort.tsv")
        assert not read(sent[-1]).astype(str).stack().str.contains(r"\d{4}-\d\d").any()
    listed = call(*given, "--dry-run").stdout
    assert all(word in listed for word in ("starters", "comparators", "alphamab", "betamod"))

    call(sent[1], tmp_path / "again", "group", "--drug", "alphamab", *BRIEF)
    assert summary(tmp_path / "again")["effects"] == summary(sent[1].parents[1])["effects"]
    call(sent[0], tmp_path / "both", "group", "--pool", sent[1], "--drug", "alphamab", *BRIEF)
    pooled = summary(tmp_path / "both")
    assert (pooled["verdict"], pooled["patients"], len(pooled["sites"])) == ("effect", 400, 2)


def test_the_propensity_is_scikit_learns():
    rng = np.random.default_rng(0)
    terms, weight = rng.standard_normal((200, 5)), rng.uniform(0.5, 1.5, 200)
    outcome = terms[:, 0] + rng.logistic(size=200) > 1
    theirs = LogisticRegression(C=1 / PENALTY, tol=1e-10).fit(terms, outcome, weight)
    ours = logistic_probabilities(np.column_stack([np.ones(200), terms]), outcome, weight)
    np.testing.assert_allclose(ours, theirs.predict_proba(terms)[:, 1], atol=1e-6)


def test_the_e_value_of_vanderweele_and_dings_example():
    assert [e_value(3.9), e_value(1 / 3.9)] == pytest.approx([7.26, 7.26], abs=0.005)
