"""Randomised arms, compared by each patient's slope after randomisation.

For each measure, patient i's slope is::

    slope_i = site_mean + adjustment * earlier_slope_i + change * treated_i + noise

It is an analysis of covariance on summary slopes (Frison and Pocock 1997). The model is fitted
without `change`, so nothing in a patient's score depends on their arm, and permuting the arms
within sites gives an exact test.

A slope runs from baseline. For the measures that settle, it runs in both arms from the first visit
after `--rebaseline`, and the step is how far that line, taken back to baseline, misses it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import Admission, admit
from bids_msresponse.cohort.measures import is_volume, linearised
from bids_msresponse.errors import InputError
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.arrays import centred_within, divide, runs_of
from bids_msresponse.stats.contrast import Estimate, Noise, PermutationContrast, site_noise
from bids_msresponse.stats.covariance import winsorised
from bids_msresponse.stats.designs.baseline import NOT_RANDOMISED_P, baseline_p
from bids_msresponse.stats.designs.design import (
    CONFOUNDED,
    MIN_PATIENTS,
    SCANNER_COINCIDES,
    Design,
    Evidence,
)
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division, Periods
from bids_msresponse.stats.records import Checks, Wording
from bids_msresponse.stats.settling import LEAST_INFORMATION_KEPT, settled_years, with_step
from bids_msresponse.stats.study import Study

CONTROL_NAMES = ("control", "placebo")
TOTAL_CHANGE = (
    "Volumes are the total change from baseline, pseudoatrophy included, because these visits "
    "cannot tell a step from a slope."
)


def has_arms(table: pd.DataFrame, control_arm: str | None) -> bool:
    """Return whether the table is of a trial: it names two arms, or the user named a control."""
    return control_arm is not None or ("arm" in table and table["arm"].str.casefold().nunique() > 1)


def _in_control(table: pd.DataFrame, control_arm: str | None) -> pd.Series:
    wanted = [control_arm.casefold()] if control_arm else CONTROL_NAMES
    return table["arm"].str.casefold().isin(wanted)


def _adjusted_slopes(study: Study, during: LineFits) -> tuple[np.ndarray, np.ndarray]:
    """Return the (period, measure) residuals of the model without `change`, and their weights."""
    panel, periods = study.panel, study.periods
    before = np.where(panel.years <= 0, panel.patient, -1)
    earlier = LineFits(before, panel.n_patients, panel.years, study.offsets.lines.present)
    # Long follow-up is worth more, up to the point where patients' own rates differ.
    typical = np.median(during.precision.max(axis=1))
    weight, earlier_weight = (
        divide(precision, precision + typical)
        for precision in (during.precision, earlier.precision[periods.patient])
    )
    slopes = centred_within(during.slopes(study.corrected), weight, periods.site)
    covariate = earlier.slopes(study.corrected)[periods.patient]
    covariate = centred_within(covariate, earlier_weight, periods.site) * earlier_weight
    covariate = centred_within(covariate, weight, periods.site)
    adjustment = divide(
        (weight * covariate * slopes).sum(axis=0), (weight * covariate**2).sum(axis=0)
    )
    residuals = slopes - covariate * adjustment
    return np.where(np.abs(residuals) > 1e-10, residuals, 0), np.broadcast_to(weight, slopes.shape)


def _steps(study: Study, during: LineFits, weight: np.ndarray) -> Estimate:
    """Return the arms' difference in how far the line `during`, taken back, misses baseline."""
    panel, periods = study.panel, study.periods
    at_baseline = np.where(panel.years <= 0, periods.of_visit, -1)
    baseline = LineFits(at_baseline, len(periods), panel.years, study.offsets.lines.present)
    expected = during.slopes(study.corrected) * (during.mean_years - baseline.mean_years)
    missed = during.levels(study.corrected) - baseline.levels(study.corrected) - expected
    weight = weight * (baseline.visits > 0)
    arm = centred_within(periods.treated[:, None] * 1.0, weight, periods.site)
    missed = centred_within(missed, weight, periods.site)
    return Estimate.of_ratio(weight * arm * missed, weight * arm**2)


def compare_arms(study: Study, during: LineFits, stepped: np.ndarray) -> Evidence:
    """Fit the model above, at the sites that have both arms.

    Parameters
    ----------
    during : LineFits
        Each period's lines, through the visits that give its slope.
    stepped : (measure,) bool array
        The measures whose lines start after the step.
    """
    site, treated = study.periods.site, study.periods.treated[:, None]
    residuals, weight = _adjusted_slopes(study, during)
    noise = winsorised(residuals * np.sqrt(weight))
    degrees_of_freedom = np.maximum(np.bincount(site) - 1, 0)
    scale = site_noise(noise, site, degrees_of_freedom)[site, None]
    equally = np.ones((len(site), 1))
    signs = centred_within(treated * 1.0, equally, site)
    compared = signs[:, 0] != 0
    # Patients without a slope have no weight, so the arms are centred again by weight.
    information = weight * centred_within(treated * 1.0, weight, site) * signs / scale**2
    contrast = PermutationContrast(
        scores=centred_within(noise * np.sqrt(weight) / scale**2, equally, site)[compared],
        information=information[compared],
        signs=signs[compared, 0],
        site=site[compared],
        noise=Noise(noise / scale, degrees_of_freedom.sum(), holds_effect=True),
    )
    in_control = (weight / scale**2 * ~treated)[compared]
    rate = Estimate.of_ratio(in_control * during.slopes(study.corrected)[compared], in_control)
    return Evidence(contrast, rate, _steps(study, during, weight * stepped))


def _share_explained_by_acquisitions(periods: Periods, acquisitions: int) -> float:
    """Return R² for the arm, from the changes of acquisition during follow-up, within sites."""
    explained = total = 0.0
    for rows in runs_of(periods.site):
        arm = periods.treated[rows] - periods.treated[rows].mean()
        changed = np.sign(periods.offset_slopes[rows, :acquisitions].round(9))
        changed -= changed.mean(axis=0)
        explained += arm @ changed @ np.linalg.lstsq(changed, arm)[0]
        total += arm @ arm
    return explained / total


@dataclass(frozen=True, eq=False)
class Randomised(Design):
    """The design described above."""

    name = "two-arm"
    no_visits = "No visit has a time from randomisation. Add years_from_treatment."

    @classmethod
    def admit(cls, table: pd.DataFrame, settings: Analysis) -> Admission:
        names = sorted(table["arm"].str.casefold().dropna().unique()) if "arm" in table else []
        if not names or not (control := _in_control(table, settings.control_arm)).any():
            raise InputError(
                f"The arms are {names}. Name the control among them with --control-arm."
            )
        if table.loc[~control, "arm"].str.casefold().nunique() > 1:
            raise InputError(f"The arms are {names}. Keep the control and one treatment at a time.")
        return admit(table, settings.window, two_arm=True)

    @cached_property
    def study(self) -> Study:
        panel = Panel.of(self.visits)
        in_control = _in_control(self.visits, self.settings.control_arm).to_numpy(float)
        division = Division.follow_up(panel, panel.by_patient @ in_control == 0)
        return Study(self.visits, panel, linearised(self.visits), division)

    def _follow_up_lines(self, stepped: np.ndarray) -> LineFits:
        study, present = self.study, self.study.offsets.lines.present
        if stepped.any():
            settled = study.panel.years >= settled_years(self.settings.rebaseline)
            present = present * (settled[:, None] | ~stepped)
        return study.periods.lines(study.panel, present)

    @cached_property
    def _stepped(self) -> np.ndarray:
        """(measure,): whether it settles, and enough visits come after that to give its slope.

        Volumes all go one way, so that their sum has one meaning.
        """
        study, every = self.study, with_step(self.study.measures, self.settings.rebaseline)
        settled, treated = self._follow_up_lines(every), study.periods.treated
        fewer = np.minimum(*(settled.has_slope[arm].sum(axis=0) for arm in (treated, ~treated)))
        whole = study.period_lines.precision.sum(axis=0)
        kept = settled.precision.sum(axis=0) >= LEAST_INFORMATION_KEPT * whole
        stepped = every & (fewer >= MIN_PATIENTS) & kept
        volumes = np.array(list(map(is_volume, study.measures.names)))
        return np.where(volumes, stepped[volumes].any(), stepped)

    @cached_property
    def evidence(self) -> Evidence:
        return compare_arms(self.study, self._follow_up_lines(self._stepped), self._stepped)

    def patients_needed(self) -> int:
        arms = np.bincount(self.study.timed_periods.treated, minlength=2)
        return int(np.maximum(MIN_PATIENTS - arms, 0).sum())

    @cached_property
    def _baseline_p(self) -> float:
        return baseline_p(self.study)

    def why_withheld(self) -> str | None:
        if missing := self.patients_needed():
            return (
                f"A verdict needs {MIN_PATIENTS} patients in each arm with two or more visits from "
                f"baseline on. This cohort needs {missing} more patient{'s' * (missing > 1)}."
            )
        periods = self.study.periods
        if np.bincount(periods.treated, minlength=2).min() < MIN_PATIENTS:
            return SCANNER_COINCIDES
        if np.bincount(self.contrast.signs > 0, minlength=2).min() < MIN_PATIENTS:
            return (
                f"Arms are compared within sites, and fewer than {MIN_PATIENTS} per arm share a "
                "site."
            )
        if _share_explained_by_acquisitions(periods, self.study.offsets.width) > CONFOUNDED:
            return SCANNER_COINCIDES
        if self._baseline_p < NOT_RANDOMISED_P:
            return (
                "The arms differ at baseline or in their earlier course far beyond chance "
                f"(p = {self._baseline_p:.1g}), so they were not randomised, and a later "
                "difference would not be the treatment's. For patients whom doctors switched, give "
                "their treatments and events, and name the drug with --drug."
            )
        return None

    def checks(self, rng: np.random.Generator | None = None) -> Checks:
        return Checks() if self.patients_needed() else Checks(baseline_p=self._baseline_p)

    def wording(self) -> Wording:
        in_control = _in_control(self.visits, self.settings.control_arm)
        treated, control = (
            self.visits.loc[rows, "arm"].min() for rows in (~in_control, in_control)
        )
        volumes = np.array(list(map(is_volume, self.study.measures.names)))
        total = volumes.any() and self.settings.rebaseline > 0 and not self._stepped[volumes].any()
        return Wording(
            treated=treated,
            comparator=control,
            found=f"The course on {treated} differed from that on {control}",
            not_found=f"No difference between {treated} and {control} was detected",
            remarks=(TOTAL_CHANGE,) if total else (),
        )
