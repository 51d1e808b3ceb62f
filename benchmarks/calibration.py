"""False positives, interval coverage and power of the group level, on synthetic cohorts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.common import design_of, report, run_parts
from bids_msresponse.settings import Analysis
from bids_msresponse.simulate.cohort import Scenario
from bids_msresponse.stats.classifiers.comparison import compare_models
from bids_msresponse.stats.classifiers.evaluation import Concordance
from bids_msresponse.stats.classifiers.model import fit_model
from bids_msresponse.stats.classifiers.primary import cross_validate
from bids_msresponse.stats.classifiers.scoring import score_patients
from bids_msresponse.stats.classifiers.signs import trajectories
from bids_msresponse.stats.classifiers.splits import held_out_patients
from bids_msresponse.stats.classifiers.svm import svm_scores
from bids_msresponse.stats.sites import site_effects

FIRST_SEED = 10_000  # Seeds below this were used while the methods were developed.
BOTH = (1, 0, 0)
CLINIC = Scenario(pre_years=1.2, post_years=4, upgrades=0.5)
TRIAL = Scenario(80, two_arm=True, shares=(0.6, 0, 0.4), shared_slowing=0.5, upgrades=0.4)
NO_EFFECT = {
    "longer after": [Scenario(pre_years=1.2, post_years=4)],
    "longer before": [Scenario(pre_years=4, post_years=1.2)],
    "scanner upgrades": [replace(CLINIC, upgrades=0.7)],
    "protocol change, no scanner column": [replace(CLINIC, scanner_column=False)],
    "heavy tails": [replace(CLINIC, heavy_tails=True)],
    "correlated regions": [Scenario(correlation=0.8)],
    "patients differ in rate": [Scenario(rate_spread=1.0)],
    "post-only patients slower": [Scenario(post_only_slower=0.3)],
    "missing regions": [replace(CLINIC, missing=0.05)],
    "lesions in jumps": [replace(CLINIC, lesion_jumps=True, noise=0.003)],
    "unlike sites": [
        replace(CLINIC, patients=60, shares=(0.4, 0.3, 0.3)),
        Scenario(40, shares=(0.4, 0.5, 0.1), noise=0.04, decline=0.014),
        Scenario(60, shares=(0, 0, 1), decline=0.003, upgrades=0.5),
    ],
    "two arms, two sites": [TRIAL, replace(TRIAL, patients=40, noise=0.03, decline=0.012)],
}


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def null_design(kind, seed):
    """Single sites take 30 to 500 patients in turn; the smallest have more with both periods."""
    sites = NO_EFFECT[kind]
    if len(sites) > 1:
        return design_of(sites, seed)
    patients = (30, 60, 124, 30, 60, 124, 250, 500)[seed % 8]
    shares = (0.5, 0.15, 0.3) if patients < 100 else sites[0].shares
    return design_of(sites, seed, patients=patients, shares=shares)


def primary(args):
    """the verdict and the regional tests at 0.05, on 400 cohorts of each kind with no effect"""
    for k, kind in enumerate(NO_EFFECT):
        rows = []
        for seed in seeds(400):
            design, rng = null_design(kind, seed + 1000 * k), np.random.default_rng(seed)
            if not design.why_withheld():
                p_value = design.contrast.pattern_p(design.study.sets["joint"], rng, 499)
                regional = design.contrast.familywise_p(rng, 499).min()
                auc = cross_validate(design.study, 5, rng).concordance.auc
                rows.append((p_value <= 0.05, regional <= 0.05, auc))
        false, regional, auc = np.nanmean(rows, axis=0)
        report(kind, answered=len(rows), false_positives=false, regional=regional, mean_auc=auc)


def models(args):
    """every model's p-value at 0.05, on 240 cohorts of 60 patients, of all kinds in turn"""
    tables, paired = [], []
    for seed in seeds(240):
        sites = list(NO_EFFECT.values())[seed % len(NO_EFFECT)]
        design = design_of(sites, seed, **{} if len(sites) > 1 else {"patients": 60}, regions=24)
        study = design.study
        held_out = held_out_patients(
            study.periods, study.panel.n_patients, 5, np.random.default_rng(seed)
        )
        result = compare_models(design, held_out, Analysis(flips=19, seed=seed))
        tables.append(result.models.set_index("name")[["p_value", "p_refit"]] <= 0.05)
        paired.append(result.dimensions["p_value"] <= 0.05)
    rates = pd.concat(tables).groupby("name").mean()
    for column, values in rates.items():
        report(column, lowest=values.min(), mean=values.mean(), highest=values.max())
    report("high against low dimension", highest=np.mean(paired, axis=0).max())


def coverage(args):
    """the primary model's interval, against its saved model's AUC on 600 new patients"""
    rows = []
    for seed in seeds(400):
        scenario = replace((Scenario(), CLINIC)[seed % 2], effect=(0, 0.3, 0.5, 0.8, 0)[seed % 5])
        study = design_of([scenario], seed, patients=(60, 124, 250)[seed % 3]).study
        validated = cross_validate(study, 20, np.random.default_rng(seed))
        performance = validated.concordance
        new = design_of(
            [scenario], seed + 5000, source=seed, patients=600, shares=(0.26, 0.16, 0.58)
        ).study
        scored = score_patients(
            fit_model(study, validated.scores, "before-after", "not-detected", {}), new
        )["score"].to_numpy()
        truth = Concordance.of(scored[None], np.ones((1, len(scored)), bool), new.timed_periods).auc
        low, high = performance.interval()
        rows.append(
            (
                low <= truth <= high,
                truth - performance.auc,
                abs(truth - performance.auc),
                scenario.effect,
            )
        )
    covered, bias, gap, effect = np.array(rows).T
    report(
        "400 cohorts", covered=covered.mean(), mean_difference=bias.mean(), mean_absolute=gap.mean()
    )
    report(
        "those with an effect",
        covered=covered[effect > 0].mean(),
        mean_absolute=gap[effect > 0].mean(),
    )


def _svm_auc(study, seed):
    held_out = held_out_patients(
        study.periods, study.panel.n_patients, 10, np.random.default_rng(seed)
    )
    lines = study.periods.lines(study.panel)
    signs = trajectories(lines.slopes(study.sided.values), study.sided.sides()[1])
    test = held_out[:, study.periods.patient]
    scores = svm_scores(signs[:, study.sets["joint"]], study.periods.treated, ~test, test)
    return Concordance.of(scores, test, study.periods).auc


def patients_for_power(power_at, sizes):
    """By interpolation on a log scale between the sizes on either side of 80%."""
    found = []
    for size in sizes:
        found.append(power_at(size))
        if found[-1] >= 0.8:
            return float(np.exp(np.interp(0.8, found[-2:], np.log(sizes[: len(found)][-2:]))))
    return np.inf


def power(args):
    """patients for 80% power at 0.01; the SVM's threshold comes from 500 cohorts with no effect"""
    thresholds = {}
    for label, effect, affected in (("30% of regions", 0.3, 0.3), ("90% of regions", 0.2, 0.9)):
        sites = [Scenario(shares=BOTH, effect=effect, affected=affected)]

        def test_power(size, sites=sites):
            studies = (design_of(sites, seed, patients=size) for seed in seeds(150))
            rng = np.random.default_rng(0)
            return np.mean(
                [s.contrast.pattern_p(s.study.sets["joint"], rng, 999) <= 0.01 for s in studies]
            )

        def svm_power(size, sites=sites):
            def aucs(count, **changes):
                return np.array(
                    [
                        _svm_auc(design_of(sites, s, patients=size, **changes).study, s)
                        for s in seeds(count)
                    ]
                )

            if size not in thresholds:
                thresholds[size] = np.quantile(aucs(500, effect=0), 0.99)
            return np.mean(aucs(150) > thresholds[size])

        ours = patients_for_power(test_power, [14, 20, 28, 40, 56, 80, 112])
        theirs = patients_for_power(svm_power, [40, 70, 120, 200, 340])
        report(label, primary=ours, signs_svm=theirs, ratio=ours / theirs)


def heterogeneity(args):
    """the test of whether sites differ, at 0.05"""
    site = Scenario(30, shares=BOTH, effect=0.5)
    for label, sites in (
        ("same effect", [site, replace(site, noise=0.025), replace(site, patients=12)]),
        ("one site without", [site, site, replace(site, effect=0)]),
    ):
        found = [
            site_effects(design_of(sites, s), np.random.default_rng(s)).heterogeneity.p_value
            <= 0.05
            for s in seeds(200)
        ]
        report(label, rejected=np.mean(found))


if __name__ == "__main__":
    run_parts(__doc__, [primary, models, coverage, power, heterogeneity])
