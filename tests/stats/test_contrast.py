from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bids_msresponse.stats.offsets import OffsetModel
from tests.helpers import cohort, design_of, study_of


def p_value(table, count=199):
    design = design_of(table)
    return design.contrast.pattern_p(design.study.sets["joint"], np.random.default_rng(0), count)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_change_in_rate_equals_a_full_least_squares_fit(missing):
    design = design_of(cohort(effect=0.5, upgrades=0.6, missing=missing, shares=(0.6, 0.1, 0.3)))
    study, changes = design.study, design.contrast.rate_changes().change
    series = study.panel
    who = np.eye(len(series.site))[series.patient]
    years = series.years[:, None]
    design = np.hstack([np.maximum(years, 0), who, who * years, np.eye(6)[series.acquisition]])
    for values, ours in zip(study.measures.values.T, changes, strict=True):
        seen = np.isfinite(values)
        assert ours == pytest.approx(
            np.linalg.lstsq(design[seen], values[seen])[0][0], rel=1e-3, abs=1e-6
        )


def test_a_scanners_offset_changes_nothing():
    table = cohort(upgrades=0.7)
    shifted = table.copy()
    shifted.loc[table.scanner == "scanner4", table.filter(like="vol_").columns] *= 1.04
    before, after = (design_of(t).contrast.scores for t in (table, shifted))
    np.testing.assert_allclose(after, before, atol=1e-6)


@pytest.mark.parametrize(
    "trap",
    [
        {"upgrades": 0.7, "pre_years": 1.2, "post_years": 4, "heavy_tails": True},
        {"shares": (0.4, 0, 0.6), "post_only_slower": 0.8, "noise": 0.003},
        {"two_arm": True, "shared_slowing": 0.8},
    ],
)
def test_p_values_are_uniform_without_an_effect(trap):
    values = np.array([p_value(cohort(seed, **trap)) for seed in range(80)])
    assert (values <= 0.05).mean() <= 0.125
    assert 0.4 < values.mean() < 0.62


@pytest.mark.parametrize("two_arm", [False, True])
def test_an_effect_is_found_with_more_measures_than_patients(two_arm):
    assert p_value(cohort(patients=20, regions=72, effect=0.9, two_arm=two_arm)) <= 0.01


def test_intervals_cover_the_true_change_of_zero():
    estimates = [design_of(cohort(seed, patients=15)).contrast.rate_changes() for seed in range(40)]
    assert 0.92 < np.mean([np.abs(e.change) < e.margin for e in estimates]) < 0.99


def test_a_slower_site_with_only_treated_scans_is_no_effect():
    def pooled(seed):
        slow = cohort(seed + 500, shares=(0, 0, 1), decline=0.001, site=1)
        return pd.concat([cohort(seed, patients=20).assign(site="a"), slow.assign(site="b")])

    assert np.mean([p_value(pooled(seed)) <= 0.05 for seed in range(40)]) <= 0.125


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
