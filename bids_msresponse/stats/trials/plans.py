"""The two kinds of future trial: what a schedule of visits tells in each, and drawing one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_msresponse.stats.contrast import (
    MIN_NOISE_DEGREES_OF_FREEDOM,
    Contrast,
    Noise,
    PermutationContrast,
    SignFlipContrast,
)
from bids_msresponse.stats.designs.design import MIN_PATIENTS
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.periods import BASELINE_YEARS
from bids_msresponse.stats.trials.population import Population

MOST_RESIDUALS = 320
"""More would barely sharpen a simulated trial's covariance, and would slow it."""


@dataclass(frozen=True, eq=False)
class TrialPlan(ABC):
    """A kind of trial, with the schedules that its patients are drawn from.

    Attributes
    ----------
    schedules : (schedule, 2) array
        Each one's information on a change in rate, in years², and its spare degrees of freedom.
    """

    schedules: np.ndarray

    name: ClassVar[str]
    least_patients: ClassVar[int]

    @classmethod
    def of(cls, patient: np.ndarray, years: np.ndarray) -> "TrialPlan":
        """Take the schedules from visits with these patients and times."""
        information, lines = cls._information(patient, years)
        schedules = np.hstack([information, lines.degrees_of_freedom - 1])
        return cls(schedules[information[:, 0] > 1e-9])

    @staticmethod
    @abstractmethod
    def _information(patient: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, LineFits]:
        """Return each patient's (patient, 1) information, and the lines that the analysis fits."""

    @abstractmethod
    def draw(
        self, population: Population, effect: np.ndarray, patients: int, rng: np.random.Generator
    ) -> Contrast:
        """Simulate one trial with that whitened `effect`, ready for the verdict's test."""


class BeforeAfterPlan(TrialPlan):
    """Each patient is their own control. With no run-in to go by, it mirrors the follow-up."""

    name, least_patients = "before-after", MIN_PATIENTS

    @staticmethod
    def _information(patient: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, LineFits]:
        if not (years < -BASELINE_YEARS).any():
            later = years > 0
            patient, years = np.append(patient, patient[later]), np.append(years, -years[later])
        lines = LineFits(patient, patient.max() + 1, years)
        return lines.total @ lines.residuals(np.maximum(years, 0)[:, None]) ** 2, lines

    def draw(
        self, population: Population, effect: np.ndarray, patients: int, rng: np.random.Generator
    ) -> Contrast:
        schedules = rng.choice(self.schedules, patients)
        information, noise = schedules[:, :1], rng.standard_normal((patients, len(effect)))
        changes = (np.sqrt(information) * effect + noise) @ population.to_measures
        spare = int(min(schedules[:, 1].sum(), MOST_RESIDUALS))
        residuals = rng.standard_normal((spare, len(effect))) @ population.to_measures
        too_few = spare < MIN_NOISE_DEGREES_OF_FREEDOM
        residuals = np.vstack([residuals, changes]) if too_few else residuals
        return SignFlipContrast.plain(
            scores=changes * np.sqrt(information),
            information=information,
            site=np.zeros(patients, int),
            noise=Noise(residuals, len(residuals), holds_effect=too_few),
        )


class TwoArmPlan(TrialPlan):
    """Patients are randomised in equal numbers, and followed from baseline on."""

    name, least_patients = "two-arm", 2 * MIN_PATIENTS

    @staticmethod
    def _information(patient: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, LineFits]:
        lines = LineFits(np.where(years >= -BASELINE_YEARS, patient, -1), patient.max() + 1, years)
        followed = lines.total @ (years > 0) > 0
        return lines.precision * followed[:, None], lines

    def draw(
        self, population: Population, effect: np.ndarray, patients: int, rng: np.random.Generator
    ) -> Contrast:
        information = rng.choice(self.schedules, patients)[:, :1]
        signs, shape = np.arange(patients) % 2 - 0.5, (patients, len(effect))
        rates = rng.standard_normal(shape) / np.sqrt(information)
        rates += rng.standard_normal(shape) @ population.spread
        rates = (rates + signs[:, None] * effect) @ population.to_measures
        weight = information / (information + np.median(information))
        rates -= np.average(rates, axis=0, weights=weight[:, 0])
        return PermutationContrast(
            scores=rates * weight,
            information=np.broadcast_to(weight / 4, rates.shape),
            signs=signs,
            site=np.zeros(patients, int),
            noise=Noise(rates * np.sqrt(weight), patients - 1, holds_effect=True),
        )


PLANS = (BeforeAfterPlan, TwoArmPlan)
