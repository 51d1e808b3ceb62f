"""How many patients a future trial needs.

Trials are drawn from this cohort's effect, visit noise and spread of rates, and analysed with the
test of the pattern, so the price of estimating a covariance from few patients is included.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, stats

from bids_msresponse.errors import InputError
from bids_msresponse.parallel import Progress, in_threads, silent
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.predictors import GLOBAL_SETS, JOINT
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import BASELINE_YEARS
from bids_msresponse.stats.study import Study
from bids_msresponse.stats.trials.fisher import odds_ratios, random_trials
from bids_msresponse.stats.trials.plans import PLANS, TrialPlan
from bids_msresponse.stats.trials.population import Population, estimate_population

SIZES = [8, 10, 12, 16, 20, 24, 30, 40, 50, 60, 80, 100, 124, 150, 200, 300, 500]
SIZES += [1000, 2000, 5000, 10_000]
TARGET_POWERS = (0.8, 0.9)
SIMULATED_TRIALS = 800
LARGEST_DRAWN = 160
"""A larger trial is drawn at this size, with its effect scaled to give the same power."""
LARGEST_SIZED = 100_000


@dataclass(frozen=True, eq=False)
class TrialSizes:
    """`trial.tsv`, which is power against patients, and `sample_sizes.tsv`."""

    power: pd.DataFrame
    needed: pd.DataFrame


@dataclass(frozen=True)
class PowerCurve:
    """``power = Φ(intercept + slope * sqrt(patients))``, and never less than `alpha`."""

    intercept: float
    slope: float
    alpha: float

    def power(self, patients: np.ndarray) -> np.ndarray:
        """Return the power of trials with these numbers of patients."""
        probit = self.intercept + self.slope * np.sqrt(patients)
        return np.maximum(stats.norm.cdf(probit), self.alpha)

    def patients(self, power: float) -> float:
        """Return the number of patients that gives this power."""
        return max((stats.norm.ppf(power) - self.intercept) / self.slope, 0) ** 2

    @classmethod
    def fit(cls, patients: np.ndarray, rejected: np.ndarray, alpha: float) -> "PowerCurve":
        """Fit it by probit regression to simulated trials' sizes and outcomes."""
        root, side = np.sqrt(patients), np.where(rejected, 1, -1)
        usual, floor = np.median(root), stats.norm.ppf(alpha)

        def deviance(logs: np.ndarray) -> float:
            # With no patients, power is at most alpha, so the intercept lies below that probit.
            # A weak prior holds it where the trials' sizes hardly vary.
            probit = floor - np.exp(logs[0]) + np.exp(logs[1]) * root / usual
            return 0.1 * logs[0] ** 2 - stats.norm.logcdf(side * probit).sum()

        below, rise = np.exp(optimize.minimize(deviance, [0.0, 1.0]).x)
        return cls(floor - below, rise / usual, alpha)


def trial_plans(panel: Panel, visits: tuple[float, ...] | None) -> list[TrialPlan]:
    """Return each kind of trial that these visit times, or else the cohort's own, allow."""
    patient, years = panel.patient, panel.years
    if visits is not None:
        patient, years = np.zeros(len(visits), int), np.array(visits, float)
        if np.unique(years[years >= -BASELINE_YEARS]).size < 2 or years.max() <= 0:
            raise InputError("--trial-visits needs two times from 0 on, such as -1 0 1 2.")
    plans = (kind.of(patient, years) for kind in PLANS)
    return [plan for plan in plans if len(plan.schedules)]


def power_curve(
    population: Population, fraction: float, plan: TrialPlan, alpha: float, seed: int
) -> PowerCurve | None:
    """Simulate trials of that `fraction` of the effect, or return None if there is none.

    Each trial's outcome sets the size of the next, by Robbins and Monro's (1951) stochastic
    approximation. It aims at 50% power for a third of the trials and then at 85%, so that they
    fall where the curve is read.
    """
    if not population.effect.any():
        return None
    rng, columns = np.random.default_rng(seed), np.arange(population.to_measures.shape[1])
    size, sizes, rejected = 40.0, [], []
    for trial in range(SIMULATED_TRIALS):
        drawn = min(2 * round(size / 2), LARGEST_DRAWN)
        patients = size if size > LARGEST_DRAWN else drawn
        effect = fraction * population.effect * np.sqrt(patients / drawn)
        contrast = plan.draw(population, effect, drawn, rng)
        sizes.append(patients)
        rejected.append(contrast.pattern_p(columns, rng, round(5 / alpha) - 1) <= alpha)
        aim, gain = (0.5 if trial < SIMULATED_TRIALS / 3 else 0.85), max(3 / (1 + trial / 4), 0.35)
        size *= np.exp(gain * (aim - rejected[-1]))
        size = float(np.clip(size, plan.least_patients, LARGEST_SIZED))
    return PowerCurve.fit(np.array(sizes), np.array(rejected), alpha)


def size_trials(
    design: Design, detected: bool, settings: Analysis, progress: Progress = silent
) -> TrialSizes:
    """Size each kind of trial on each model. Without a `detected` effect, power is α throughout."""
    study, alpha = design.classified, settings.trial_alpha
    models = {"primary": JOINT} | {name: name for name in GLOBAL_SETS if name in study.sets}
    populations = {
        model: estimate_population(study, design.contrast, study.sets[name])
        for model, name in models.items()
    }
    cases = [(plan, m) for plan in trial_plans(study.panel, settings.trial_visits) for m in models]

    def curve_of(case: tuple[TrialPlan, str]) -> PowerCurve | None:
        plan, model = case
        if not detected:
            return None
        return power_curve(populations[model], settings.effect_fraction, plan, alpha, settings.seed)

    curves = in_threads(curve_of, cases, settings.n_cpus, "Simulated trials", progress)
    power, needed = [], []
    for (plan, model), curve in zip(cases, curves, strict=True):
        sizes = np.array([size for size in SIZES if size >= plan.least_patients])
        rows = pd.DataFrame({"design": plan.name, "model": model, "patients": sizes})
        if curve is None:
            power.append(rows.assign(power=alpha, power_low=np.nan, power_high=np.nan))
            continue
        # A stronger effect acts like more patients.
        effect = populations[model].effect
        weak, strong = np.array(populations[model].strength_limits) / (effect @ effect)
        factors = {"power": 1, "power_low": weak, "power_high": strong}
        power.append(rows.assign(**{name: curve.power(sizes * f) for name, f in factors.items()}))
        for target in TARGET_POWERS:
            count = curve.patients(target) / np.array([1, strong, weak or np.nan])
            count = np.where(count < LARGEST_SIZED, count, np.nan)
            needed.append(
                (plan.name, model, target, *np.ceil(np.maximum(count, plan.least_patients)))
            )
    columns = ["design", "model", "power", "patients", "low", "high"]
    return TrialSizes(pd.concat(power, ignore_index=True), pd.DataFrame(needed, columns=columns))


def with_odds_ratios(
    sizes: TrialSizes, scores: dict[str, np.ndarray], study: Study, rng: np.random.Generator
) -> TrialSizes:
    """Add the paper's odds ratio at each size, for the models that have held-out `scores`."""
    odds = [
        odds_ratios(random_trials(scores[model], study.periods, study.panel.n_patients, size, rng))
        if model in scores
        else {}
        for model, size in zip(sizes.power["model"], sizes.power["patients"], strict=True)
    ]
    columns = ["odds_ratio", "odds_ratio_low", "odds_ratio_high"]
    return TrialSizes(sizes.power.join(pd.DataFrame(odds, columns=columns)), sizes.needed)
