"""The two kinds of future trial: what a schedule of visits tells in each, and drawing one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_msresponse.errors import InputError
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.contrast import (
    LEAST_INFORMATION,
    MIN_NOISE_DEGREES_OF_FREEDOM,
    Contrast,
    Noise,
    PermutationContrast,
    SignFlipContrast,
)
from bids_msresponse.stats.designs.design import MIN_PATIENTS, Design
from bids_msresponse.stats.periods import BASELINE_YEARS
from bids_msresponse.stats.settling import LEAST_INFORMATION_KEPT, settled_years
from bids_msresponse.stats.trials.population import Population
from bids_msresponse.stats.trials.rates import Rate
from bids_msresponse.stats.trials.schedules import Schedules, random_walk_variance

USUAL_VISITS = (0.0, 0.5, 1.0, 1.5, 2.0)
"""For a cohort that has no schedule of its own from a start."""
MOST_RESIDUALS = 320
"""More would barely sharpen a simulated trial's covariance, and would slow it."""


@dataclass(frozen=True, eq=False)
class Estimator:
    """How the analysis would estimate a change in rate: ``sum(g * y) / sum(information)``.

    Attributes
    ----------
    information, noise, walk : (schedule,) arrays
        The last two are the variance of a patient's ``sum(g * y)``, if visits have independent
        errors of variance 1, and if `y` is a count with a variance of 1 a year.
    spare : (schedule,) array
        The degrees of freedom that are left to estimate the noise.
    """

    chance: np.ndarray
    information: np.ndarray
    noise: np.ndarray
    walk: np.ndarray
    spare: np.ndarray

    @classmethod
    def of(
        cls, schedules: Schedules, weights: np.ndarray, regressor: np.ndarray, spare: np.ndarray
    ) -> "Estimator":
        """From the (visit,) `weights` g, and the `regressor` whose coefficient is the change."""
        number, years = schedules.number, schedules.years
        walk = random_walk_variance(weights, number, years)
        information, noise, walk = map(schedules.total, (weights * regressor, weights**2, walk))
        return cls(schedules.chance, information, noise, walk, np.maximum(spare, 0))

    @property
    def precision(self) -> np.ndarray:
        """(schedule,): of one patient's estimate, in years², where a visit's variance is 1."""
        return divide(self.information**2, self.noise)

    def variance(self, noise: np.ndarray, walk: float, spread: np.ndarray) -> np.ndarray:
        """Return the estimate's variance times the number of patients.

        The arguments are the variances of a visit, of a year's count, and of patients' own rates.
        """
        parts = self.chance @ np.column_stack([self.noise, self.walk, self.information**2])
        total = noise * parts[0] + walk * parts[1] + spread * parts[2]
        return total / (self.chance @ self.information) ** 2

    def draw(self, patients: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """Return the (patient, 1) `precision` of those who have any, and their spare residuals."""
        drawn = rng.choice(len(self.chance), patients, p=self.chance)
        drawn = drawn[self.precision[drawn] > 0]
        return self.precision[drawn, None], int(self.spare[drawn].sum())


@dataclass(frozen=True, eq=False)
class TrialPlan(ABC):
    """A kind of trial.

    Attributes
    ----------
    settled : float
        The years after the start at which the step of pseudoatrophy is over.
    treated_share : float
        Of the patients, where there are two arms.
    """

    schedules: Schedules
    settled: float = 0.0
    treated_share: float = 0.5

    name: ClassVar[str]
    least_patients: ClassVar[int]
    arms: ClassVar[int]

    @staticmethod
    def visits(patient: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the visits that such a trial would make of these."""
        return patient, years

    @abstractmethod
    def _fit(self, stepped: bool) -> Estimator:
        """Return the estimator with a step, or without."""

    def estimator(self, settles: bool) -> Estimator | None:
        """Return that of a measure that `settles` or not, or None if these visits give none."""
        plain = self._fit(False)
        whole = plain.chance @ plain.precision
        if not whole > LEAST_INFORMATION:
            return None
        if not (settles and self.settled):
            return plain
        stepped = self._fit(True)
        if stepped.chance @ stepped.precision >= LEAST_INFORMATION_KEPT * whole:
            return stepped
        # As in the analysis, only a comparison of arms can take the total change instead.
        return plain if self.arms > 1 else None

    @abstractmethod
    def variance(self, estimator: Estimator, rate: Rate, slowing: float) -> np.ndarray:
        """Return the variance of the estimated change, times the number of patients."""

    @abstractmethod
    def draw(
        self,
        estimator: Estimator,
        population: Population,
        effect: np.ndarray,
        patients: int,
        rng: np.random.Generator,
    ) -> Contrast | None:
        """Simulate one trial with that whitened `effect`. It is None if too few stayed."""


class BeforeAfterPlan(TrialPlan):
    """Each patient is their own control."""

    name, least_patients, arms = "before-after", MIN_PATIENTS, 1

    @staticmethod
    def visits(patient: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With no run-in to go by, it mirrors the follow-up."""
        later = (years > 0) & ~(years < -BASELINE_YEARS).any()
        return np.append(patient, patient[later]), np.append(years, -years[later])

    def _fit(self, stepped: bool) -> Estimator:
        schedules, years = self.schedules, self.schedules.years
        lines = schedules.lines(~(stepped & (years > 0) & (years < self.settled)))
        hinge, step = lines.residuals(np.column_stack([np.maximum(years, 0), years > 0])).T
        along = step * schedules.chance[schedules.number] * stepped
        hinge = hinge - step * divide(along @ hinge, along @ step)
        spare = lines.degrees_of_freedom[:, 0] - 1
        return Estimator.of(schedules, hinge, np.maximum(years, 0), spare)

    def variance(self, estimator: Estimator, rate: Rate, slowing: float) -> np.ndarray:
        walk = rate.counted * (1 - slowing / 2)
        return estimator.variance(rate.noise, walk, rate.spread * slowing**2)

    def draw(
        self,
        estimator: Estimator,
        population: Population,
        effect: np.ndarray,
        patients: int,
        rng: np.random.Generator,
    ) -> Contrast | None:
        information, spare = estimator.draw(patients, rng)
        if len(information) < self.least_patients:
            return None
        noise = rng.standard_normal((len(information), len(effect)))
        changes = (np.sqrt(information) * effect + noise) @ population.to_measures
        residuals = rng.standard_normal((min(spare, MOST_RESIDUALS), len(effect)))
        residuals = residuals @ population.to_measures
        too_few = spare < MIN_NOISE_DEGREES_OF_FREEDOM
        residuals = np.vstack([residuals, changes]) if too_few else residuals
        return SignFlipContrast.plain(
            scores=changes * np.sqrt(information),
            information=information,
            site=np.zeros(len(information), int),
            noise=Noise(residuals, len(residuals), holds_effect=too_few),
        )


class TwoArmPlan(TrialPlan):
    """Patients are randomised, and followed from baseline on."""

    name, least_patients, arms = "two-arm", 2 * MIN_PATIENTS, 2

    def _fit(self, stepped: bool) -> Estimator:
        schedules, years = self.schedules, self.schedules.years
        followed = (schedules.total(years > 0) > 0)[schedules.number]
        start = self.settled if stepped else -BASELINE_YEARS
        lines = schedules.lines(followed & (years >= start))
        precision = lines.precision[:, 0]
        chance = schedules.chance * (precision > 0) + 1e-12
        typical = np.quantile(precision, 0.5, weights=chance, method="inverted_cdf")
        patient_weight = divide(precision, precision + typical)
        weights = lines.slope_weight[:, 0] * patient_weight[schedules.number]
        return Estimator.of(schedules, weights, years, np.bincount(schedules.number) - 2)

    def variance(self, estimator: Estimator, rate: Rate, slowing: float) -> np.ndarray:
        control, treated = (
            estimator.variance(rate.noise, rate.counted * remaining, rate.spread * remaining**2)
            for remaining in (1, 1 - slowing)
        )
        return control / (1 - self.treated_share) + treated / self.treated_share

    def draw(
        self,
        estimator: Estimator,
        population: Population,
        effect: np.ndarray,
        patients: int,
        rng: np.random.Generator,
    ) -> Contrast | None:
        information, _ = estimator.draw(patients, rng)
        treated = np.arange(len(information)) < self.treated_share * len(information)
        if np.bincount(treated, minlength=2).min() < MIN_PATIENTS:
            return None
        signs, shape = treated - treated.mean(), (len(treated), len(effect))
        rates = rng.standard_normal(shape) / np.sqrt(information)
        rates += rng.standard_normal(shape) @ population.spread
        rates = (rates + signs[:, None] * effect) @ population.to_measures
        weight = information / (information + np.median(information))
        rates -= np.average(rates, axis=0, weights=weight[:, 0])
        return PermutationContrast(
            scores=rates * weight,
            information=np.broadcast_to(weight * signs[:, None] ** 2, shape),
            signs=signs,
            site=np.zeros(len(signs), int),
            noise=Noise(rates * np.sqrt(weight), len(signs) - 1, holds_effect=True),
            stratum=np.zeros(len(signs), int),
            weight=weight[:, 0],
        )


def fixed_visits(design: Design, settings: Analysis) -> tuple[float, ...] | None:
    """Return the times at which all patients would be seen, or None for the cohort's own."""
    has_own = design.scheduled and (design.study.panel.years > 0).any()
    return settings.trial_visits or (None if has_own else USUAL_VISITS)


def trial_plans(design: Design, settings: Analysis) -> list[TrialPlan]:
    """Return each kind of trial, the design's own first, on the visits asked for or its own."""
    patient, years = design.study.panel.patient, design.study.panel.years
    if visits := fixed_visits(design, settings):
        patient, years = np.zeros(len(visits), int), np.array(visits)
        if np.unique(years[years >= -BASELINE_YEARS]).size < 2 or years.max() <= 0:
            raise InputError("--trial-visits needs two times from 0 on, such as -1 0 1 2.")
    settled, share = settled_years(settings.rebaseline), 1 - 1 / (1 + settings.allocation)
    plans = [
        kind(Schedules.of(*kind.visits(patient, years), settings.dropout), settled, share)
        for kind in (TwoArmPlan, BeforeAfterPlan)
    ]
    return sorted(plans, key=lambda plan: plan.name != design.future_trial)
