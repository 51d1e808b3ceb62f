"""Randomised arms, compared by each patient's slope from baseline on.

For each measure, patient i's slope after randomisation is::

    slope_i = site_mean + adjustment * earlier_slope_i + change * treated_i + noise

It is an analysis of covariance on summary slopes (Frison and Pocock 1997). The model is fitted
without `change`, so nothing in a patient's score depends on their arm, and permuting the arms
within sites gives an exact test.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import linearised
from bids_msresponse.errors import InputError
from bids_msresponse.stats.arrays import centred_within, divide, runs_of, weighted_mean
from bids_msresponse.stats.contrast import Noise, PermutationContrast, permuted_within, site_noise
from bids_msresponse.stats.covariance import winsorised
from bids_msresponse.stats.designs.design import (
    CONFOUNDED,
    MIN_PATIENTS,
    SCANNER_COINCIDES,
    Design,
    NullDraw,
)
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division, Periods
from bids_msresponse.stats.study import Study

CONTROL_NAMES = ("control", "placebo")


def treated_rows(table: pd.DataFrame, control_arm: str | None) -> pd.Series | None:
    """Return whether each row is in the treated arm, or None where the table has no two arms."""
    arm = table["arm"].str.casefold() if "arm" in table else pd.Series(dtype=str)
    names = sorted(arm.dropna().unique())
    if len(names) < 2 and control_arm is None:
        return None
    wanted = [control_arm.casefold()] if control_arm else CONTROL_NAMES
    controls = [name for name in names if name in wanted]
    if not controls:
        raise InputError(f"The arms are {names}. Name the control among them with --control-arm.")
    if len(names) - len(controls) > 1:
        raise InputError(f"The arms are {names}. Keep the control and one treatment at a time.")
    return ~arm.isin(controls)


def _adjusted_slopes(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """Return the (period, measure) residuals of the model without `change`, and their weights."""
    panel, periods, during = study.panel, study.periods, study.period_lines
    before = np.where(panel.years <= 0, panel.patient, -1)
    earlier = LineFits(before, panel.n_patients, panel.years, study.offsets.lines.present)
    # Long follow-up is worth more, up to the point where patients' own rates differ.
    typical = np.median(during.precision.max(axis=1))
    weight, earlier_weight = (
        precision / (precision + typical)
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
    return np.where(np.abs(residuals) > 1e-10, residuals, 0), weight


def arm_contrast(study: Study) -> PermutationContrast:
    """Return the scores for a difference between the arms, at the sites that have both."""
    site = study.periods.site
    residuals, weight = _adjusted_slopes(study)
    noise = winsorised(residuals * np.sqrt(weight))
    degrees_of_freedom = np.maximum(np.bincount(site) - 1, 0)
    scale = site_noise(noise, site, degrees_of_freedom)[site, None]
    equally = np.ones((len(site), 1))
    signs = centred_within(study.periods.treated[:, None].astype(float), equally, site)
    scores = centred_within(noise * np.sqrt(weight) / scale**2, equally, site)
    compared = signs[:, 0] != 0
    return PermutationContrast(
        scores=scores[compared],
        information=np.broadcast_to(weight * (signs / scale) ** 2, scores.shape)[compared],
        signs=signs[compared, 0],
        site=site[compared],
        noise=Noise(noise / scale, degrees_of_freedom.sum(), holds_effect=True),
    )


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

    @classmethod
    def of(cls, visits: pd.DataFrame, treated: pd.Series) -> "Randomised":
        """Build it from admitted visits that are `in_order`, and whether each row is treated."""
        panel = Panel.of(visits)
        by_patient = panel.by_patient @ treated[visits.index].to_numpy(float) > 0
        return cls(Study(visits, panel, linearised(visits), Division.follow_up(panel, by_patient)))

    @cached_property
    def contrast(self) -> PermutationContrast:
        return arm_contrast(self.study)

    def patients_needed(self) -> int:
        arms = np.bincount(self.study.timed_periods.treated, minlength=2)
        return int(np.maximum(MIN_PATIENTS - arms, 0).sum())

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
        return None

    def comparator_rates(self) -> np.ndarray:
        lines, control = self.study.period_lines, ~self.study.periods.treated
        return weighted_mean(lines.slopes(self.study.corrected), lines.precision * control[:, None])

    def draw_null(self, periods: Periods, rng: np.random.Generator) -> NullDraw:
        panel = self.study.panel
        treated = permuted_within(periods.treated, panel.site[periods.patient], 1, rng)[0]
        return NullDraw(treated, np.ones(panel.n_patients))

    def course_groups(self) -> dict[str, np.ndarray]:
        treated = self.study.division.treated[:, 1]
        return {"control": ~treated, "treated": treated}
