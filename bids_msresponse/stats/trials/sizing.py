"""How many patients a future trial needs: `trial.tsv` and `sample_sizes.tsv`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bids_msresponse.parallel import Progress, silent
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.designs.design import MIN_PATIENTS, Design
from bids_msresponse.stats.settling import settled_years
from bids_msresponse.stats.study import Study
from bids_msresponse.stats.trials.fisher import odds_ratios, random_trials
from bids_msresponse.stats.trials.observed import LARGEST_SIZED, observed_powers
from bids_msresponse.stats.trials.plans import TrialPlan, fixed_visits, trial_plans
from bids_msresponse.stats.trials.rates import Courses
from bids_msresponse.stats.trials.stated import StatedPower

SIZES = [8, 10, 12, 16, 20, 24, 30, 40, 50, 60, 80, 100, 124, 150, 200, 300, 500]
SIZES += [1000, 2000, 5000, 10_000]
TARGET_POWERS = (0.8, 0.9)
SEARCHED_SIZES = 60
PRIMARY, EVERY = "primary", "all"
KEYS = ["design", "model", "end_point", "slowing"]
BASIS = ["rate", "unit", "basis"]
BOUNDS = {"power": 0, "power_low": -1, "power_high": 1}
"""Each column's `bound`: 0 takes the estimated rate or effect, and ±1 its 95% limits."""
COUNTS = {"patients": 0, "low": 1, "high": -1}
"""Likewise. The fewest patients are needed at the upper limit."""


@dataclass(frozen=True, eq=False)
class TrialSizes:
    """`trial.tsv`, which is power against patients, and `sample_sizes.tsv`.

    `visits` are the trials' times, unless they have the cohort's own.
    """

    power: pd.DataFrame
    needed: pd.DataFrame
    visits: tuple[float, ...] | None


@dataclass(frozen=True, eq=False)
class _Curve:
    """`power` takes numbers of patients, and a `bound` of -1, 0 or 1. `about` labels its rows."""

    plan: TrialPlan
    about: dict[str, object]
    power: Callable[..., np.ndarray]


def _stated_curves(
    courses: Courses, plans: list[TrialPlan], in_pattern: set[str], settings: Analysis
) -> Iterator[_Curve]:
    """The verdict's power first, and then each end point's alone.

    `in_pattern` are the measures that the test of any pattern takes.
    """
    rates, alpha = courses.rates(np.random.default_rng(settings.seed)), settings.verdict_alpha
    basis = {"basis": "untreated visits" if courses.untreated else "all visits"}
    for plan in plans:
        estimators = {name: plan.estimator(own.settles) for name, (own, _) in rates.items()}
        usable = {name: (own, rates[name][1]) for name, own in estimators.items() if own}
        cases: list[tuple[str, dict[str, object], StatedPower]] = []
        for name, own in usable.items():
            composite, rate = rates[name]
            about = {
                "end_point": name,
                "rate": -composite.benefit * rate.mean,
                "unit": composite.unit,
            }
            alone = StatedPower.of(plan, [own], None, alpha)
            cases.append((name, about, alone))
            if name == settings.end_point:
                cases.insert(0, (PRIMARY, about, alone))
        if usable and not settings.end_point:
            correlation = courses.correlation([rates[name][0] for name in usable])
            # The pattern of one measure is that measure's end point again, and costs no more α.
            is_end_point = any(in_pattern == set(rates[name][0].weights) for name in usable)
            pattern = len(in_pattern) != 1 or not is_end_point
            verdict = StatedPower.of(plan, list(usable.values()), correlation, alpha, pattern)
            cases.insert(0, (PRIMARY, {"end_point": EVERY}, verdict))
        for slowing in settings.sized_slowings:
            for model, about, test in cases:
                labels = {"model": model, "slowing": slowing} | about | basis
                yield _Curve(plan, labels, partial(test.power, slowing=slowing))


def _patients_for(curve: _Curve, bound: int) -> np.ndarray:
    """Return the patients for each of `TARGET_POWERS`, or NaN past `LARGEST_SIZED`."""
    sizes = np.geomspace(curve.plan.least_patients, LARGEST_SIZED, SEARCHED_SIZES)
    power = np.maximum.accumulate(curve.power(sizes, bound=bound))
    return np.ceil(np.exp(np.interp(TARGET_POWERS, power, np.log(sizes), right=np.nan)).round(6))


def size_trials(
    design: Design, detected: bool, settings: Analysis, progress: Progress = silent
) -> TrialSizes | None:
    """Size each kind of trial, or return None if too few patients have a slope to give rates.

    The observed effect is sized only if the user asks, and it was `detected`.
    """
    courses = Courses(design.study, design.years_treated(), settled_years(settings.rebaseline))
    if courses.reference.sum() < MIN_PATIENTS:
        return None
    plans, curves = trial_plans(design, settings), list[_Curve]()
    if settings.sized_slowings:
        in_pattern = {design.study.measures.names[k] for k in design.study.sets[JOINT]}
        curves += _stated_curves(courses, plans, in_pattern, settings)
    if settings.effect_fraction and detected:
        for plan, model, end_point, power in observed_powers(design, plans, settings, progress):
            labels = {"model": model, "end_point": end_point, "basis": "the observed effect"}
            curves.append(_Curve(plan, dict(labels), power))
    power_rows, needed_rows = [], []
    for curve in sorted(curves, key=lambda curve: plans.index(curve.plan)):
        about = {"design": curve.plan.name} | curve.about
        sizes = np.array([size for size in SIZES if size >= curve.plan.least_patients])
        powers = {name: curve.power(sizes, bound=bound) for name, bound in BOUNDS.items()}
        power_rows += pd.DataFrame(about | {"patients": sizes} | powers).to_dict("records")
        counts = {name: _patients_for(curve, bound) for name, bound in COUNTS.items()}
        needed_rows += pd.DataFrame(about | {"power": TARGET_POWERS} | counts).to_dict("records")
    needed = pd.DataFrame(needed_rows, columns=[*KEYS, "power", *COUNTS, *BASIS])
    return TrialSizes(
        pd.DataFrame(power_rows, columns=[*KEYS, "patients", *BOUNDS]),
        needed.astype(dict.fromkeys(COUNTS, "Int64")),
        fixed_visits(design, settings),
    )


def with_odds_ratios(
    sizes: TrialSizes, scores: dict[str, np.ndarray], study: Study, rng: np.random.Generator
) -> TrialSizes:
    """Add the paper's odds ratio at each size, for the models that have held-out `scores`."""
    cases = sizes.power[["model", "patients"]].drop_duplicates(ignore_index=True)
    odds = [
        odds_ratios(random_trials(scores[model], study.periods, study.panel.n_patients, size, rng))
        if model in scores
        else {}
        for model, size in cases.itertuples(index=False)
    ]
    columns = ["odds_ratio", "odds_ratio_low", "odds_ratio_high"]
    cases = cases.join(pd.DataFrame(odds, columns=columns))
    return replace(sizes, power=sizes.power.merge(cases, how="left"))
