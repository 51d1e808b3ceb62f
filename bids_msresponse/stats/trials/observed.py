"""The power of a future trial for a share of the effect that this cohort showed.

Trials are drawn from the cohort's effect, visit noise and spread of rates, and analysed with the
test of the pattern, so the price of estimating a covariance from few patients is included.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from bids_msresponse.parallel import Progress, in_threads
from bids_msresponse.settings import PATTERN, Analysis
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.settling import settles
from bids_msresponse.stats.trials.plans import Estimator, TrialPlan
from bids_msresponse.stats.trials.population import Population, estimate_population

MODELS = {
    "primary": (JOINT, PATTERN),
    "brain_volume": ("brain_volume", "brain_volume"),
    "lesion_count": ("lesion_count", "new_lesions"),
    "lesion_volume": ("lesion_volume", "lesion_volume"),
}
"""Each one's set of measures, and its end point."""
SIMULATED_TRIALS = 800
LARGEST_DRAWN = 160
"""A larger trial is drawn at this size, with its effect scaled to give the same power."""
LARGEST_SIZED = 100_000


@dataclass(frozen=True)
class PowerCurve:
    """``power = Φ(intercept + slope * sqrt(patients))``, and never less than `alpha`."""

    intercept: float
    slope: float
    alpha: float

    def power(self, patients: np.ndarray) -> np.ndarray:
        """Return the power of trials with these numbers of patients."""
        probit = self.intercept + self.slope * np.sqrt(patients)
        return np.maximum(scipy.stats.norm.cdf(probit), self.alpha)

    @classmethod
    def fit(cls, patients: np.ndarray, rejected: np.ndarray, alpha: float) -> "PowerCurve":
        """Fit it by probit regression to simulated trials' sizes and outcomes."""
        root, side = np.sqrt(patients), np.where(rejected, 1, -1)
        usual, floor = np.median(root), scipy.stats.norm.ppf(alpha)

        def deviance(logs: np.ndarray) -> float:
            # With no patients, power is at most alpha, so the intercept lies below that probit.
            # A weak prior holds it where the trials' sizes hardly vary.
            probit = floor - np.exp(logs[0]) + np.exp(logs[1]) * root / usual
            return 0.1 * logs[0] ** 2 - scipy.stats.norm.logcdf(side * probit).sum()

        below, rise = np.exp(scipy.optimize.minimize(deviance, [0.0, 1.0]).x)
        return cls(floor - below, rise / usual, alpha)


def power_curve(
    population: Population,
    fraction: float,
    plan: TrialPlan,
    estimator: Estimator,
    alpha: float,
    seed: int,
) -> PowerCurve:
    """Simulate trials of that `fraction` of the effect.

    Each trial's outcome sets the size of the next, by Robbins and Monro's (1951) stochastic
    approximation. It aims at 50% power for a third of the trials and then at 85%, so that they
    fall where the curve is read.
    """
    rng, columns = np.random.default_rng(seed), np.arange(population.to_measures.shape[1])
    size, sizes, rejected = 40.0, [], []
    for trial in range(SIMULATED_TRIALS):
        drawn = min(2 * round(size / 2), LARGEST_DRAWN)
        patients = size if size > LARGEST_DRAWN else drawn
        effect = fraction * population.effect * np.sqrt(patients / drawn)
        contrast = plan.draw(estimator, population, effect, drawn, rng)
        sizes.append(patients)
        p_value = contrast.pattern_p(columns, rng, round(5 / alpha) - 1) if contrast else 1
        rejected.append(p_value <= alpha)
        aim, gain = (0.5 if trial < SIMULATED_TRIALS / 3 else 0.85), max(3 / (1 + trial / 4), 0.35)
        size *= np.exp(gain * (aim - rejected[-1]))
        size = float(np.clip(size, plan.least_patients, LARGEST_SIZED))
    return PowerCurve.fit(np.array(sizes), np.array(rejected), alpha)


def _power(
    curve: PowerCurve, population: Population, patients: np.ndarray, bound: int
) -> np.ndarray:
    """A stronger effect acts like more patients. `bound` is -1 or 1 for its 95% limits."""
    strength, (weak, strong) = population.effect @ population.effect, population.strength_limits
    return curve.power(patients * (weak, strength, strong)[bound + 1] / strength)


def observed_powers(
    design: Design, plans: list[TrialPlan], settings: Analysis, progress: Progress
) -> Iterator[tuple[TrialPlan, str, str, Callable[..., np.ndarray]]]:
    """Yield each plan and model that has an effect, with its end point and its power."""
    study, cases = design.classified, []
    for model, (name, end_point) in MODELS.items():
        if name not in study.sets:
            continue
        population = estimate_population(study, design.contrast, study.sets[name])
        stepped = any(settles(study.measures.names[column]) for column in study.sets[name])
        for plan in plans:
            if population.effect.any() and (estimator := plan.estimator(stepped)):
                cases.append((plan, model, end_point, population, estimator))

    def curve_of(case: tuple) -> PowerCurve:
        plan, _, _, population, estimator = case
        fraction, alpha = settings.effect_fraction or 1, settings.verdict_alpha
        return power_curve(population, fraction, plan, estimator, alpha, settings.seed)

    curves = in_threads(curve_of, cases, settings.n_cpus, "Simulated trials", progress)
    for (plan, model, end_point, population, _), curve in zip(cases, curves, strict=True):
        yield plan, model, end_point, partial(_power, curve, population)
