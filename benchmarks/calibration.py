"""False positives, interval coverage and power of the group level, on synthetic cohorts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.common import (
    design_of,
    each,
    finding_of,
    patients_for_power,
    report,
    run_parts,
    seeds,
)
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
from bids_msresponse.stats.records import Verdict
from bids_msresponse.stats.sites import site_effects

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


def null_design(kind, seed):
    """Single sites take 30 to 500 patients in turn; the smallest have more with both periods."""
    sites = NO_EFFECT[kind]
    if len(sites) > 1:
        return design_of(sites, seed)
    patients = (30, 60, 124, 30, 60, 124, 250, 500)[seed % 8]
    shares = (0.5, 0.15, 0.3) if patients < 100 else sites[0].shares
    return design_of(sites, seed, patients=patients, shares=shares)


def _null_outcome(kind, seed):
    design, rng = null_design(kind, seed), np.random.default_rng(seed)
    if not (finding := finding_of(design, seed, 499)):
        return None
    regional = design.contrast.familywise_p(rng, 499).min()
    auc = cross_validate(design.classified, 5, rng).concordance.auc
    return finding.p_value <= 0.05, regional <= 0.05, auc


def primary(args):
    """the verdict and the regional tests at 0.05, on 400 cohorts of each kind with no effect"""
    for k, kind in enumerate(NO_EFFECT):
        outcomes = each(_null_outcome, [kind] * 400, [seed + 1000 * k for seed in seeds(400)])
        rows = list(filter(None, outcomes))
        false, regional, auc = np.nanmean(rows, axis=0)
        report(kind, answered=len(rows), false_positives=false, regional=regional, mean_auc=auc)


def _with_pseudoatrophy(scenario, seed):
    finding = finding_of(design_of([scenario], seed, regions=24, pseudoatrophy=0.01), seed, 499)
    return finding and (finding.p_value <= 0.05, finding.direction)


def pseudoatrophy(args):
    """before and after a lasting 1% loss in the first months, with straight courses"""
    for label, scenario in {
        "a clinic's schedule": Scenario(60, shares=BOTH, upgrades=0.4),
        "yearly visits": Scenario(60, visits=(-2, -1, 0, 1, 2)),
        "visits at 3 and 6 months too": Scenario(60, visits=(-1, -0.5, 0, 0.25, 0.5, 1, 2)),
    }.items():
        for slowing, count in ((0, 400), (0.3, 100)):
            slowed = [replace(scenario, effect=slowing, affected=1)] * count
            rows = list(filter(None, each(_with_pseudoatrophy, slowed, seeds(count))))
            report(
                f"{label}, slowing {slowing}",
                answered=len(rows),
                changed=np.mean([changed for changed, _ in rows]),
                changed_and_faster=np.mean([changed and way == "faster" for changed, way in rows]),
            )


def models(args):
    """every model's p-value at 0.05, on 240 cohorts of 60 patients, of all kinds in turn"""
    tables, paired = [], []
    for seed in seeds(240):
        sites = list(NO_EFFECT.values())[seed % len(NO_EFFECT)]
        design = design_of(sites, seed, **{} if len(sites) > 1 else {"patients": 60}, regions=24)
        study = design.classified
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
        design = design_of([scenario], seed, patients=(60, 124, 250)[seed % 3])
        validated = cross_validate(design.classified, 20, np.random.default_rng(seed))
        performance = validated.concordance
        new = design_of(
            [scenario], seed + 5000, source=seed, patients=600, shares=(0.26, 0.16, 0.58)
        ).study
        scored = score_patients(fit_model(design, validated.scores, Verdict.NOT_DETECTED, {}), new)[
            "score"
        ].to_numpy()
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


def power(args):
    """patients for 80% power at 0.01; the SVM's threshold comes from 500 cohorts with no effect"""
    thresholds = {}
    for label, effect, affected in (("30% of regions", 0.3, 0.3), ("90% of regions", 0.2, 0.9)):
        sites = [Scenario(shares=BOTH, effect=effect, affected=affected)]

        def test_power(size, sites=sites):
            findings = (finding_of(design_of(sites, s, patients=size), s) for s in seeds(150))
            return np.mean([bool(found) and found.p_value <= 0.01 for found in findings])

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
            site_effects(design_of(sites, s), False, np.random.default_rng(s)).heterogeneity.p_value
            <= 0.05
            for s in seeds(200)
        ]
        report(label, rejected=np.mean(found))


if __name__ == "__main__":
    run_parts(__doc__, [primary, pseudoatrophy, models, coverage, power, heterogeneity])
