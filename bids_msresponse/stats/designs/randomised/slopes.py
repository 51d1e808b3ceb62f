"""Randomised arms, compared by each patient's slope after randomisation.

For each measure, patient i's slope is::

    slope_i = stratum_mean + adjustments . covariates_i + change[arm_i] + noise

It is an analysis of covariance on summary slopes. The covariates are the measure's earlier slope,
its baseline value, and the user's. The model is fitted without `change`, so nothing in a patient's
score depends on their arm, and permuting the arms within strata gives an exact test.

A slope runs from baseline. For the measures that settle, it runs in every arm from the first visit
after `--rebaseline`, and the step is how far that line, taken back to baseline, misses it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort.new_lesions import SINCE_PREVIOUS_VISIT
from bids_msresponse.stats.arrays import centred_within, divide, less_part_along
from bids_msresponse.stats.contrast import Estimate, Noise, PermutationContrast, site_noise
from bids_msresponse.stats.covariance import winsorised
from bids_msresponse.stats.designs.design import Evidence
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.study import Study

ROUNDING = 1e-10
"""A smaller residual is rounding error, which must not become a regressor or a score."""


def against_control(number: int, arms: int) -> np.ndarray:
    """Return the exposures that compare arm `number` with the control, and leave others aside."""
    exposure = np.full(arms, np.nan)
    exposure[[0, number]] = 0, 1
    return exposure


@dataclass(frozen=True, eq=False)
class SlopeModel:
    """The model above. Its rows are the study's periods, one for each patient who has a slope.

    Attributes
    ----------
    during : LineFits
        Each period's lines, through the visits that give its slope.
    stepped : (measure,) bool array
        The measures whose lines start after the step.
    arm, stratum : (period,) int arrays
        Arm 0 is the control.
    covariates : (period, covariate) array
    """

    study: Study
    during: LineFits
    stepped: np.ndarray
    arm: np.ndarray
    stratum: np.ndarray
    covariates: np.ndarray

    @cached_property
    def _slopes(self) -> np.ndarray:
        return self.during.slopes(self.study.corrected)

    @cached_property
    def _typical_precision(self) -> float:
        return float(np.median(self.during.precision.max(axis=1)))

    @cached_property
    def _weight(self) -> np.ndarray:
        """Long follow-up is worth more, up to the point where patients' own rates differ."""
        precision = self.during.precision
        weight = divide(precision, precision + self._typical_precision)
        return np.broadcast_to(weight, self._slopes.shape)

    @cached_property
    def _baseline(self) -> LineFits:
        """Each period's one baseline visit."""
        panel, periods = self.study.panel, self.study.periods
        at_baseline = np.where(panel.years <= 0, periods.of_visit, -1)
        return LineFits(at_baseline, len(periods), panel.years, self.study.offsets.lines.present)

    def _earlier_slopes(self) -> np.ndarray:
        """Return the slopes before randomisation, shrunk to the mean as far as they are unsure."""
        study, patient = self.study, self.study.periods.patient
        panel = study.panel
        before = np.where(panel.years <= 0, panel.patient, -1)
        lines = LineFits(before, panel.n_patients, panel.years, study.offsets.lines.present)
        weight = divide(lines.precision, lines.precision + self._typical_precision)[patient]
        return centred_within(lines.slopes(study.corrected)[patient], weight, self.stratum) * weight

    def _baseline_values(self) -> np.ndarray:
        """Return them about the mean, which stands in for a missing one.

        New lesions have no baseline of their own, so the load of lesions serves.
        """
        names, known = self.study.measures.names, self._baseline.visits * np.ones(len(self.stepped))
        values = centred_within(self._baseline.levels(self.study.corrected), known, self.stratum)
        source = np.arange(len(names))
        if load := [names.index(name) for name in ("lesion_ml", "lesion_count") if name in names]:
            source[np.isin(names, SINCE_PREVIOUS_VISIT)] = load[0]
        return (values * known)[:, source]

    @cached_property
    def _regressors(self) -> list[np.ndarray]:
        """The weighted covariates, each (period, measure), made orthogonal by Gram-Schmidt."""
        regressors: list[np.ndarray] = []
        for values in (self._earlier_slopes(), self._baseline_values(), *self.covariates.T):
            regressors.append(self._adjusted(values.reshape(len(values), -1), regressors))
        return regressors

    def _adjusted(self, values: np.ndarray, regressors: list[np.ndarray]) -> np.ndarray:
        """Return what the strata and `regressors` leave of `values`, times the weights' root."""
        residuals = centred_within(values, self._weight, self.stratum) * np.sqrt(self._weight)
        for regressor in regressors:
            residuals = less_part_along(residuals, regressor)
        return np.where(np.abs(residuals) > ROUNDING, residuals, 0)

    def _centred(self, values: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Return (period, column) `values` less their stratum's mean over `members`; else 0."""
        return centred_within(values, members[:, None] * 1.0, self.stratum) * members[:, None]

    @cached_property
    def compared(self) -> np.ndarray:
        """(period,): whether its stratum has another arm too."""
        return (pd.Series(self.arm).groupby(self.stratum).transform("nunique") > 1).to_numpy()

    @cached_property
    def _noise(self) -> tuple[Noise, np.ndarray]:
        """The residuals in units of their site's noise, and that (period, 1) unit."""
        site = self.study.periods.site
        residuals = winsorised(self._adjusted(self._slopes, self._regressors))
        degrees_of_freedom = np.bincount(site, 1 - 1 / np.bincount(self.stratum)[self.stratum])
        scale = site_noise(residuals, site, degrees_of_freedom)[site, None]
        return Noise(residuals / scale, degrees_of_freedom.sum(), holds_effect=True), scale

    def contrast(self, exposure: np.ndarray) -> PermutationContrast:
        """Return the test of a change in proportion to each arm's `exposure`.

        It is NaN for the arms that are left aside. Every contrast has the same patients and
        scores, so one permutation serves them all.
        """
        (noise, scale), rows = self._noise, self.compared
        members, amount = np.isfinite(exposure)[self.arm], np.nan_to_num(exposure)[self.arm, None]
        signs, root = self._centred(amount, members), np.sqrt(self._weight) / scale
        # Adjusting takes a little of the arms' own difference with it, which this puts back.
        kept = (signs * root * self._adjusted(amount, self._regressors) / scale).sum(axis=0)
        information = (signs * root) ** 2
        information = information * np.maximum(divide(kept, information.sum(axis=0)), 0)
        return PermutationContrast(
            scores=self._centred(noise.residuals * root, rows)[rows],
            information=information[rows],
            signs=signs[rows, 0],
            site=self.study.periods.site[rows],
            noise=noise,
            stratum=self.stratum[rows],
            weight=(root**2).mean(axis=1)[rows],
        )

    @cached_property
    def _arm_contrasts(self) -> list[PermutationContrast]:
        arms = self.arm.max() + 1
        return [self.contrast(against_control(number, arms)) for number in range(1, arms)]

    @cached_property
    def _control_rate(self) -> Estimate:
        """Everyone's mean rate, less each arm's change: the control's, at the mean covariates."""
        (_, scale), rows = self._noise, self.compared
        weight = (self._weight / scale**2)[rows]
        mean = Estimate.of_ratio(weight * self._slopes[rows], weight)
        value, influence = mean.value, mean.influence
        for number, contrast in enumerate(self._arm_contrasts, 1):
            share = Estimate.of_ratio(weight * (self.arm[rows] == number)[:, None], weight)
            change = contrast.change
            value = value - share.value * change.value
            influence = influence - share.value * change.influence - share.influence * change.value
        return Estimate(value, influence)

    def _step(self, exposure: np.ndarray) -> Estimate:
        """Return the arms' difference in how far the line `during`, taken back, misses baseline."""
        values, during, baseline = self.study.corrected, self.during, self._baseline
        expected = self._slopes * (during.mean_years - baseline.mean_years)
        missed = during.levels(values) - baseline.levels(values) - expected
        weight = self._weight * self.stepped * (baseline.visits > 0)
        weight = weight * np.isfinite(exposure)[self.arm, None]
        amount = centred_within(np.nan_to_num(exposure)[self.arm, None], weight, self.stratum)
        missed = centred_within(missed, weight, self.stratum)
        return Estimate.of_ratio(weight * amount * missed, weight * amount**2)

    def evidence(self, exposure: np.ndarray) -> Evidence:
        """Return the estimates for that `exposure` of each arm, as in `contrast`."""
        return Evidence(self.contrast(exposure), self._control_rate, self._step(exposure))
