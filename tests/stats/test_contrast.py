from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from benchmarks.common import design_for, finding_of
from bids_msresponse.stats.offsets import OffsetModel
from bids_msresponse.stats.settling import settles
from tests.helpers import cohort, design_of, study_of


@pytest.mark.parametrize("missing", [0, 0.1])
def test_change_and_step_equal_a_full_least_squares_fit(missing):
    design = design_of(cohort(effect=0.5, upgrades=0.6, missing=missing, shares=(0.6, 0.1, 0.3)))
    study, panel = design.study, design.study.panel
    changes, steps = design.contrast.change.value, design.evidence.step.value
    who, years = np.eye(panel.n_patients)[panel.patient], panel.years[:, None]
    nuisance = np.hstack([who, who * years, np.eye(6)[panel.acquisition]])
    for k, name in enumerate(study.measures.names):
        values, stepped = study.measures.values[:, k], settles(name)
        seen = np.isfinite(values) & ~(stepped & (panel.years > 0) & (panel.years < 0.4))
        terms = np.hstack([np.maximum(years, 0), (years > 0) * stepped, nuisance])
        expected = np.linalg.lstsq(terms[seen], values[seen])[0][:2]
        if name == "lesion_ml":  # Whichever is nearest to 0, from the log scale to the linear one.
            relative = values - pd.Series(values).groupby(panel.patient).transform("mean")
            linear = np.linalg.lstsq(terms[seen], np.exp(relative)[seen])[0][0]
            expected[0] = np.clip(0, *sorted([expected[0], linear]))
        assert [changes[k], steps[k]] == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_a_scanners_offset_changes_nothing():
    table = cohort(upgrades=0.7)
    shifted = table.copy()
    shifted.loc[table.scanner == "scanner4", table.filter(like="vol_").columns] *= 1.04
    before, after = (design_of(t).contrast.scores for t in (table, shifted))
    np.testing.assert_allclose(after, before, atol=1e-6)


def slower_site_with_only_treated_scans(seed):
    slow = cohort(seed + 500, patients=20, shares=(0, 0, 1), decline=0.001, site=1, regions=3)
    return pd.concat([cohort(seed, patients=20, regions=3).assign(site="a"), slow.assign(site="b")])


@pytest.mark.slow
@pytest.mark.parametrize(
    "null_cohort",
    [
        partial(cohort, regions=3, upgrades=0.7, pre_years=1.2, post_years=4, heavy_tails=True),
        partial(cohort, regions=3, two_arm=True, shared_slowing=0.8),
        slower_site_with_only_treated_scans,
    ],
)
def test_false_verdicts_stay_under_seven_and_a_half_percent(null_cohort):
    findings = (
        finding_of(design_for(null_cohort(seed).assign(site=lambda t: t.get("site", "a"))), 0, 199)
        for seed in range(240)
    )
    values = np.array([finding.p_value for finding in findings if finding])
    assert len(values) > 230
    assert 0.015 <= (values <= 0.05).mean() <= 0.075
    assert 0.44 < values.mean() < 0.58


@pytest.mark.parametrize("two_arm", [False, True])
def test_an_effect_is_found_with_more_measures_than_patients(two_arm):
    design = design_of(cohort(patients=20, regions=72, effect=0.9, two_arm=two_arm))
    assert finding_of(design, 0, 9999).p_value <= 0.01


def test_intervals_cover_the_true_change_of_zero():
    estimates = [design_of(cohort(seed, patients=15)).contrast.rate_changes() for seed in range(40)]
    assert 0.92 < np.mean([np.abs(e.change) < e.margin for e in estimates]) < 0.99


def test_flipping_keeps_the_shared_decline_and_removes_the_effect():
    study = study_of(cohort(effect=1.0, affected=1.0, noise=0.002))
    signs = np.resize([1.0, -1.0], 40)
    flipped = study.offsets.sign_flipped(study.measures.values, signs)
    real, null = (
        study.period_lines.slopes(v)[:, study.sets["regional_atrophy"]].mean(axis=1)
        for v in (study.measures.values, flipped)
    )
    post = study.periods.treated
    assert real[post].mean() - real[~post].mean() > 0.006
    assert abs(null[post].mean() - null[~post].mean()) < 0.001
    assert null.mean() == pytest.approx(real.mean(), rel=0.15)


def test_a_change_of_flair_alone_gives_volumes_no_offset():
    study = study_of(cohort(upgrades=0.6))
    panel, names = study.panel, study.measures.names
    split = 2 * panel.acquisition + (panel.years > 1)
    finer = replace(
        panel,
        acquisition=split,
        volume_acquisition=2 * panel.acquisition,
        acquisitions={"site": list("abcdefghijkl")},
    )
    residuals = OffsetModel(finer, study.measures).residuals(study.measures.values)
    who = np.eye(panel.n_patients)[panel.patient]
    for name, acquisition in (("vol_region01", panel.acquisition), ("disc_region01", split)):
        design = np.hstack([who, who * panel.years[:, None], np.eye(12)[acquisition]])
        values = study.measures.values[:, names.index(name)]
        expected = values - design @ np.linalg.lstsq(design, values)[0]
        np.testing.assert_allclose(residuals[:, names.index(name)], expected, atol=1e-6)
