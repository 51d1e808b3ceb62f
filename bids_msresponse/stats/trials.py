"""How many patients a future trial needs.

Trials are drawn from this cohort's effect, visit noise and spread of rates, and analysed with the
verdict's own test, so the price of estimating a covariance from few patients is included.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, stats

from bids_msresponse.errors import InputError
from bids_msresponse.parallel import Progress, in_threads, silent
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.contrast import MIN_NOISE_FREEDOM, BeforeAfter, Contrast, TwoArm
from bids_msresponse.stats.covariance import clip_limits, spikes, whitener
from bids_msresponse.stats.evaluation import Z95
from bids_msresponse.stats.nuisance import Lines
from bids_msresponse.stats.periods import BASELINE_YEARS
from bids_msresponse.stats.predictors import GLOBAL_SETS
from bids_msresponse.stats.series import ratio, summing
from bids_msresponse.stats.study import Study
from bids_msresponse.stats.verdict import MIN_PATIENTS

DESIGNS = {"before-after": MIN_PATIENTS, "two-arm": 2 * MIN_PATIENTS}  # With their least size.
SIZES = [8, 10, 12, 16, 20, 24, 30, 40, 50, 60, 80, 100, 124, 150, 200, 300, 500]
SIZES += [1000, 2000, 5000, 10_000]
TARGETS = (0.8, 0.9)
TRIALS = 800
LARGEST_DRAWN = 160  # A larger trial is drawn at this size, with its effect scaled to match.
LARGEST_SIZED = 100_000


@dataclass(frozen=True, eq=False)
class Endpoint:
    """What the cohort says of one end point, in coordinates where a visit's noise is white."""

    effect: np.ndarray
    """Shortened by what its own sampling error adds."""
    strength_limits: tuple[float, float]
    """95% limits of the effect's squared length."""
    spread: np.ndarray
    """A factor of the covariance of patients' own rates."""
    to_measures: np.ndarray


def _visit_noise(study: Study, columns: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, float]:
    """Residuals about each period's line; with two visits a period, the slopes have to do."""
    freedom = study.lines.freedom.max(axis=1).sum()
    if freedom < MIN_NOISE_FREEDOM:
        return rates, len(rates) - 2
    left = study.lines.residuals(study.corrected)[:, columns]
    limit = clip_limits(left)
    return np.clip(left, -limit, limit), freedom


def _rate_departures(study: Study, columns: np.ndarray) -> np.ndarray:
    """Slopes about their site's and class's mean, scaled to the size of one visit's noise."""
    periods = study.periods
    slopes = study.slopes.learned_from(None)
    precision, cell = study.lines.precision, 2 * periods.site + periods.label
    total = summing(cell, cell.max() + 1)
    left = (slopes - ratio(total @ (precision * slopes), total @ precision)[cell]) * np.sqrt(
        precision
    )
    limit = clip_limits(left[:, columns])
    return np.clip(left[:, columns], -limit, limit)


def estimate_endpoint(study: Study, columns: np.ndarray) -> Endpoint:
    rates = _rate_departures(study, columns)
    white = whitener(*_visit_noise(study, columns, rates))
    contrast = study.contrast
    information = contrast.information[:, columns]
    parts = ratio(
        contrast.signs[:, None] * contrast.contributions[:, columns], information.sum(axis=0)
    )
    parts, share = parts @ white, information.mean(axis=1) / information.mean(axis=1).sum()
    change = parts.sum(axis=0)
    # Products of different patients' contributions estimate the squared length without bias.
    strength = (change @ change - np.square(parts).sum()) / (1 - share @ share)
    errors = parts - share[:, None] * change
    gram = errors @ errors.T if len(errors) < errors.shape[1] else errors.T @ errors
    by_noise = max(np.square(gram).sum() - np.square(np.square(errors).sum(axis=1)).sum(), 0)
    direction = ratio(change, np.linalg.norm(change))
    along = np.square(errors @ direction).sum()
    root, wobble = np.sqrt(max(strength, 0)), Z95 * np.sqrt(along)
    margins = np.hypot(
        2 * root * wobble + np.array([-1, 1]) * wobble**2, Z95 * np.sqrt(2 * by_noise)
    )
    low = 0 if wobble > np.linalg.norm(change) else max(strength - margins[0], 0)

    # Patients' own rates: what slopes vary beyond visit noise, in a few modes and all round.
    freedom = max(len(rates) - 2, 1)
    values, vectors = np.linalg.eigh((rates @ white).T @ (rates @ white) / freedom)
    bulk = len(values) - spikes(values, freedom)
    values[bulk:] -= values[:bulk].mean() * bulk / freedom
    values[:bulk] = values[:bulk].mean()
    spread = vectors * np.sqrt(np.maximum(values - 1, 0) / study.lines.precision.max(axis=1).mean())
    return Endpoint(
        direction * root, (low, max(strength, 0) + margins[1]), spread.T, np.linalg.pinv(white)
    )


def schedules_for(study: Study, design: str, visits: tuple[float, ...] | None) -> np.ndarray:
    """(patient, 2): information and spare degrees of freedom, for these or the cohort's visits."""
    patient, years = study.series.patient, study.series.years
    if visits is not None:
        years = np.array(visits, float)
        if np.unique(years[years >= -BASELINE_YEARS]).size < 2 or years.max() <= 0:
            raise InputError("--trial-visits needs two times from 0 on, such as -1 0 1 2.")
        patient = np.zeros(len(years), int)
    if design == "before-after" and not (years < -BASELINE_YEARS).any():
        # With no run-in to go by, one as long as the follow-up is assumed.
        patient, years = np.append(patient, patient[years > 0]), np.append(years, -years[years > 0])
    group = patient if design == "before-after" else np.where(years >= -BASELINE_YEARS, patient, -1)
    lines = Lines(group, patient.max() + 1, years, np.ones((len(years), 1)))
    if design == "before-after":
        information = lines.total @ lines.residuals(np.maximum(years, 0)[:, None]) ** 2
    else:
        information = lines.precision * (lines.total @ (years > 0) > 0)[:, None]
    return np.hstack([information, lines.freedom - 1])[information[:, 0] > 1e-9]


def _draw_trial(
    endpoint: Endpoint,
    effect: np.ndarray,
    design: str,
    schedules: np.ndarray,
    rng: np.random.Generator,
) -> Contrast:
    information, count, size = schedules[:, :1], len(schedules), len(effect)
    noise, site = rng.standard_normal((count, size)), np.zeros(count, int)
    if design == "before-after":
        bends = (np.sqrt(information) * effect + noise) @ endpoint.to_measures
        spare = int(min(schedules[:, 1].sum(), 2 * LARGEST_DRAWN))
        rows = rng.standard_normal((spare, size)) @ endpoint.to_measures
        few = spare < MIN_NOISE_FREEDOM
        rows = np.vstack([rows, bends]) if few else rows
        parts, every = bends * np.sqrt(information), np.broadcast_to(information, bends.shape)
        return BeforeAfter(
            parts, every, np.ones(count), site, rows, len(rows), few, np.zeros((count, 1))
        )
    signs = np.arange(count) % 2 - 0.5
    rates = noise / np.sqrt(information) + rng.standard_normal((count, size)) @ endpoint.spread
    rates = (rates + signs[:, None] * effect) @ endpoint.to_measures
    weight = information / (information + np.median(information))
    rates -= np.average(rates, axis=0, weights=weight[:, 0])
    every = np.broadcast_to(weight / 4, rates.shape)
    return TwoArm(rates * weight, every, signs, site, rates * np.sqrt(weight), count - 1, True)


@dataclass(frozen=True)
class PowerCurve:
    """Power as a probit in the root of the number of patients."""

    intercept: float
    slope: float
    alpha: float

    def power(self, patients: np.ndarray) -> np.ndarray:
        return np.maximum(
            stats.norm.cdf(self.intercept + self.slope * np.sqrt(patients)), self.alpha
        )

    def patients(self, power: float) -> float:
        return max((stats.norm.ppf(power) - self.intercept) / self.slope, 0) ** 2


def power_curve(
    endpoint: Endpoint, fraction: float, design: str, schedules: np.ndarray, alpha: float, seed: int
) -> PowerCurve | None:
    """None for an effect too small to size. Each simulated trial steers the size of the next."""
    if not endpoint.effect.any():
        return None
    rng, columns = np.random.default_rng(seed), np.arange(endpoint.to_measures.shape[1])
    size, sizes, found = 40.0, [], []
    for trial in range(TRIALS):
        drawn = min(2 * round(size / 2), LARGEST_DRAWN)
        patients = size if size > LARGEST_DRAWN else drawn
        effect = fraction * endpoint.effect * np.sqrt(patients / drawn)
        contrast = _draw_trial(endpoint, effect, design, rng.choice(schedules, drawn), rng)
        sizes.append(patients)
        found.append(contrast.p_value(columns, rng, round(5 / alpha) - 1) <= alpha)
        # A staircase that lingers at 50% power for a third of the trials, then at 85%.
        aim, stride = (0.5 if trial < TRIALS / 3 else 0.85), max(3 / (1 + trial / 4), 0.35)
        size = float(
            np.clip(size * np.exp(stride * (aim - found[-1])), DESIGNS[design], LARGEST_SIZED)
        )
    root, side = np.sqrt(sizes), np.where(found, 1, -1)
    usual = np.median(root)

    def misfit(p: np.ndarray) -> float:
        # With no patients, power is at most alpha: the intercept lies below that probit.
        z = stats.norm.ppf(alpha) - np.exp(p[0]) + np.exp(p[1]) * root / usual
        return 0.1 * p[0] ** 2 - stats.norm.logcdf(side * z).sum()

    below, rise = np.exp(optimize.minimize(misfit, [0.0, 1.0]).x)
    return PowerCurve(stats.norm.ppf(alpha) - below, rise / usual, alpha)


def size_trials(
    study: Study, detected: bool, settings: Analysis, progress: Progress = silent
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Power against patients, and the patients needed. Without a `detected` effect, it is 0."""
    models = {"primary": "joint"} | {name: name for name in GLOBAL_SETS if name in study.sets}
    endpoints = {
        model: estimate_endpoint(study, study.sets[name]) for model, name in models.items()
    }
    schedules = {design: schedules_for(study, design, settings.trial_visits) for design in DESIGNS}
    cases = [(design, model) for design in DESIGNS if len(schedules[design]) for model in models]
    alpha = settings.trial_alpha

    def curve_of(case: tuple[str, str]) -> PowerCurve | None:
        design, model = case
        arguments = settings.effect_fraction, design, schedules[design], alpha, settings.seed
        return power_curve(endpoints[model], *arguments) if detected else None

    curves = in_threads(curve_of, cases, settings.n_cpus, "Simulated trials", progress)
    power, needed = [], []
    for (design, model), curve in zip(cases, curves, strict=True):
        sizes = np.array([n for n in SIZES if n >= DESIGNS[design]])
        rows = pd.DataFrame({"design": design, "model": model, "patients": sizes})
        if curve is None:
            power.append(rows.assign(power=alpha, power_low=np.nan, power_high=np.nan))
            continue
        # A stronger effect acts like more patients.
        effect = endpoints[model].effect
        weak, strong = np.array(endpoints[model].strength_limits) / (effect @ effect)
        factors = {"power": 1, "power_low": weak, "power_high": strong}
        power.append(rows.assign(**{name: curve.power(sizes * f) for name, f in factors.items()}))
        for target in TARGETS:
            count = curve.patients(target) / np.array([1, strong, weak or np.nan])
            count = np.ceil(
                np.maximum(np.where(count < LARGEST_SIZED, count, np.nan), DESIGNS[design])
            )
            needed.append((design, model, target, *count))
    columns = ["design", "model", "power", "patients", "low", "high"]
    return pd.concat(power, ignore_index=True), pd.DataFrame(needed, columns=columns)
