"""Predicted power and sample sizes, against fresh synthetic trials."""

from dataclasses import replace

import numpy as np

from benchmarks.calibration import BOTH
from benchmarks.common import design_of, patients_for_power, report, run_parts, seeds
from bids_msresponse.simulate.cohort import Scenario
from bids_msresponse.stats.classifiers.predictors import GLOBAL_SETS
from bids_msresponse.stats.trials.population import estimate_population
from bids_msresponse.stats.trials.sizing import power_curve, trial_plans

ALPHA = 0.01
VISITS = {"before-after": (-2, -1, 0, 1, 2), "two-arm": (0, 1, 2)}


def rejection_rates(scenario, design, patients, trials, names=("joint",)):
    trial = [
        replace(scenario, patients=patients, visits=VISITS[design], two_arm=design == "two-arm")
    ]
    studies, rng = (
        (design_of(trial, s + 3000, source=scenario.source) for s in seeds(trials)),
        np.random.default_rng(0),
    )
    return np.mean(
        [
            [s.contrast.pattern_p(s.study.sets[n], rng, 499) <= ALPHA for n in names]
            for s in studies
        ],
        axis=0,
    )


def power(args):
    """power predicted from 12 cohorts of each kind, where the true rate is 0.3 to 0.9"""
    sources = {
        "124 patients, 27 with both periods": Scenario(effect=0.8, source=1),
        "100 patients with both periods": Scenario(100, shares=BOTH, effect=0.5, source=2),
    }
    for label, source in sources.items():
        cohorts, errors = [design_of([source], s, source=source.source) for s in seeds(12)], []
        for design, sizes in (("before-after", (20, 30, 44, 60)), ("two-arm", (30, 44, 60, 90))):
            fraction = {"before-after": 0.3, "two-arm": 0.4}[design] / source.effect
            weaker = replace(source, effect=source.effect * fraction)
            truth = np.array([rejection_rates(weaker, design, n, 150)[0] for n in sizes])
            for seed, cohort in enumerate(cohorts):
                study = cohort.study
                population = estimate_population(study, cohort.contrast, study.sets["joint"])
                plan = next(p for p in trial_plans(study.panel, VISITS[design]) if p.name == design)
                curve = power_curve(population, fraction, plan, ALPHA, seed)
                predicted = curve.power(np.array(sizes))
                errors += list((predicted - truth)[(truth >= 0.3) & (truth <= 0.9)])
            report(
                f"{label}, {design}",
                true=truth.round(2).tolist(),
                last_predicted=predicted.round(2).tolist(),
            )
        report(
            label,
            comparisons=len(errors),
            mean_error=np.mean(errors),
            mean_absolute_error=np.abs(errors).mean(),
        )


def end_points(args):
    """patients in a two-arm trial for 80% power, by direct simulation"""
    for label, scenario in (
        ("regional", Scenario(effect=0.8)),
        ("diffuse", Scenario(effect=0.4, affected=0.9)),
    ):
        ours = patients_for_power(
            lambda n, s=scenario: rejection_rates(s, "two-arm", n, 100)[0],
            [16, 24, 36, 54, 80, 120],
        )
        theirs = patients_for_power(
            lambda n, s=scenario: rejection_rates(s, "two-arm", n, 60, GLOBAL_SETS).max(),
            [50, 100, 200, 400, 800, 1600],
        )
        report(label, primary=ours, best_conventional=theirs, ratio=ours / theirs)


if __name__ == "__main__":
    run_parts(__doc__, [power, end_points])
