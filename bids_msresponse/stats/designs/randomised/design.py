"""A trial's patients, estimates and reasons to withhold, put together."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort import traits
from bids_msresponse.cohort.eligibility import Admission, LeftOut, admit
from bids_msresponse.cohort.measures import is_volume, linearised
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.arrays import runs_of
from bids_msresponse.stats.designs.design import (
    CONFOUNDED,
    MIN_PATIENTS,
    SCANNER_COINCIDES,
    Design,
    Evidence,
)
from bids_msresponse.stats.designs.randomised import conventional, follow_up
from bids_msresponse.stats.designs.randomised.arms import Arms, refuse_unclear_control, strata_of
from bids_msresponse.stats.designs.randomised.baseline import (
    NOT_RANDOMISED_P,
    baseline_p,
    baseline_table,
)
from bids_msresponse.stats.designs.randomised.slopes import SlopeModel, against_control
from bids_msresponse.stats.end_points import find_effects
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import BASELINE_YEARS, Division
from bids_msresponse.stats.records import Checks, Effect, Secondary, Wording
from bids_msresponse.stats.settling import LEAST_INFORMATION_KEPT, settled_years, with_step
from bids_msresponse.stats.study import Study

TOTAL_CHANGE = (
    "Volumes are the total change from baseline, pseudoatrophy included, because these visits "
    "cannot tell a step from a slope."
)
ON_TREATMENT = (
    "Visits after stopping treatment are left out, so the arms are no longer as randomised."
)
TOO_EARLY = f"too early, over {12 * BASELINE_YEARS:g} months before randomisation"
TREND = "highest dose"


def _share_explained_by_acquisitions(study: Study, in_arm: np.ndarray) -> float:
    """Return R² for being `in_arm`, from changes of acquisition in follow-up, within sites."""
    periods, explained, total = study.periods, 0.0, 0.0
    for rows in runs_of(periods.site):
        arm = in_arm[rows] - in_arm[rows].mean()
        changed = np.sign(periods.offset_slopes[rows, : study.offsets.width].round(9))
        changed -= changed.mean(axis=0)
        explained += arm @ changed @ np.linalg.lstsq(changed, arm)[0]
        total += arm @ arm
    return explained / total if total else 0.0


@dataclass(frozen=True, eq=False)
class Randomised(Design):
    """One treatment against a control. The module `slopes` has the model."""

    name = "two-arm"
    no_visits = "No visit has a time from randomisation. Add years_from_treatment."

    @classmethod
    def admit(cls, table: pd.DataFrame, settings: Analysis) -> Admission:
        refuse_unclear_control(table, settings.control_arm)
        return admit(table, settings.window, trial=True, on_treatment=settings.on_treatment)

    @cached_property
    def arms(self) -> Arms:
        """Of the patients of `study`."""
        return Arms.of(self.visits, self.settings.control_arm)

    @cached_property
    def study(self) -> Study:
        panel = Panel.of(self.visits)
        division = Division.follow_up(panel, self.arms.number > 0)
        return Study(self.visits, panel, linearised(self.visits), division)

    def _at_baseline(self, names: tuple[str, ...]) -> pd.DataFrame:
        return traits.at_baseline(self.visits, names, self.study.panel.years)

    @cached_property
    def _strata(self) -> np.ndarray:
        factors = self._at_baseline(self.settings.strata)
        traits.refuse_many_levels(factors, "--strata")
        return strata_of(self.study.panel.site, self.arms, factors)

    def _follow_up_lines(self, stepped: np.ndarray) -> LineFits:
        """Each period's lines: from baseline, or for the `stepped` measures from after the step."""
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
        study = self.study
        settles = with_step(study.measures, self.settings.rebaseline)
        settled = self._follow_up_lines(settles)
        in_arm = np.eye(len(self.arms.names))[self.arms.number[study.periods.patient]]
        enough_patients = (in_arm.T @ settled.has_slope).min(axis=0) >= MIN_PATIENTS
        whole = study.period_lines.precision.sum(axis=0)
        enough_information = settled.precision.sum(axis=0) >= LEAST_INFORMATION_KEPT * whole
        stepped = settles & enough_patients & enough_information
        volumes = np.array(list(map(is_volume, study.measures.names)))
        return np.where(volumes, stepped[volumes].any(), stepped)

    @cached_property
    def _model(self) -> SlopeModel:
        patient = self.study.periods.patient
        covariates = traits.as_regressors(self._at_baseline(self.settings.covariates))
        return SlopeModel(
            study=self.study,
            during=self._follow_up_lines(self._stepped),
            stepped=self._stepped,
            arm=self.arms.number[patient],
            stratum=self._strata[patient],
            covariates=covariates.to_numpy(float)[patient],
        )

    @cached_property
    def evidence(self) -> Evidence:
        """Of all active arms together."""
        return self._model.evidence(np.minimum(np.arange(len(self.arms.names)), 1.0))

    def _in_arms(self, patients: np.ndarray) -> np.ndarray:
        """Count those patients, by their numbers, in each arm."""
        return np.bincount(self.arms.number[patients], minlength=max(len(self.arms.names), 2))

    def patients_needed(self) -> int:
        counts = self._in_arms(self.study.timed_periods.patient)
        return int(np.maximum(MIN_PATIENTS - counts, 0).sum())

    @cached_property
    def _early_baseline(self) -> np.ndarray:
        """(patient,): whether they lack a slope that a later baseline scan would have given."""
        panel, number = self.study.panel, np.arange(self.study.panel.n_patients)
        years = pd.Series(panel.years)
        last_before = years.where(years <= 0).groupby(panel.patient).max()
        early = (last_before < -BASELINE_YEARS) & (years.groupby(panel.patient).max() > 0)
        return early.to_numpy() & ~np.isin(number, self.study.timed_periods.patient)

    @cached_property
    def _baseline_p(self) -> float:
        return baseline_p(self.study, self.arms.number, self._strata)

    def why_withheld(self) -> str | None:
        if missing := self.patients_needed():
            needs = (
                f"A verdict needs {MIN_PATIENTS} patients in each arm with two or more visits from "
                f"baseline on. This cohort needs {missing} more patient{'s' * (missing > 1)}."
            )
            if early := self._early_baseline.sum():
                return (
                    f"The baseline scan of {early} patients is {TOO_EARLY}, so their change would "
                    f"hold untreated time. {needs} If the protocol allowed that, count "
                    "years_from_treatment from the baseline scan."
                )
            return needs
        patient = self.study.periods.patient
        if self._in_arms(patient).min() < MIN_PATIENTS:
            return SCANNER_COINCIDES
        if self._in_arms(patient[self._model.compared]).min() < MIN_PATIENTS or any(
            np.count_nonzero(evidence.contrast.signs > 0) < MIN_PATIENTS
            for evidence in self.comparisons.values()
        ):
            return (
                f"Arms are compared within sites and strata, and fewer than {MIN_PATIENTS} "
                "patients of an arm share one with a control."
            )
        for number in range(len(self.arms.names)):
            in_arm = self.arms.number[patient] == number
            if _share_explained_by_acquisitions(self.study, in_arm) > CONFOUNDED:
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

    def unused_patients(self) -> pd.DataFrame:
        early = self.study.panel.patients[self._early_baseline].assign(
            reason=f"no slope: the baseline scan is {TOO_EARLY}", cause=LeftOut.NO_SLOPE.value
        )
        return early.combine_first(super().unused_patients())

    def secondary(
        self, table: pd.DataFrame, effects: list[Effect], rng: np.random.Generator
    ) -> Secondary:
        study, arms = self.study, self.arms
        factors = self._at_baseline(self.settings.strata).apply(traits.as_labels)
        covariates = self._at_baseline(self.settings.covariates)
        terms = traits.as_regressors(covariates.join(factors.add_suffix(" stratum")))
        dropouts = follow_up.dropouts(table, study, arms)
        return Secondary(
            baseline=baseline_table(study, arms, covariates.combine_first(factors)),
            dropouts=dropouts,
            tipping_points=follow_up.tipping_points(effects, dropouts),
            new_lesions=conventional.new_lesion_rates(study, arms, terms.to_numpy(float)),
            brain_change=conventional.brain_change(study, arms),
        )

    def wording(self) -> Wording:
        control, treated = self.arms.names[0], " or ".join(self.arms.names[1:])
        volumes = np.array(list(map(is_volume, self.study.measures.names)))
        followed = (volumes & self.study.period_lines.has_slope.any(axis=0)).any()
        total = followed and self.settings.rebaseline > 0 and not self._stepped[volumes].any()
        return Wording(
            question=f"{treated} against {control}",
            treated=treated,
            comparator=control,
            found=f"The course on {treated} differed from that on {control}",
            not_found=f"No difference between {treated} and {control} was detected",
            limit="Randomisation does not vouch for the time after a patient's last visit.",
            remarks=(TOTAL_CHANGE,) * bool(total) + (ON_TREATMENT,) * self.settings.on_treatment,
            total_volumes=bool(total),
        )

    def groups(self) -> dict[str, np.ndarray]:
        return {name: self.arms.number == k for k, name in enumerate(self.arms.names)}

    def group_sizes(self) -> dict[str, int]:
        counts = self._in_arms(self.study.periods.patient).tolist()
        return dict(zip(self.arms.names, counts, strict=True))

    def years_treated(self) -> np.ndarray:
        panel, division = self.study.panel, self.study.division
        years = np.where(self.arms.number[panel.patient] > 0, panel.years, 0)
        return np.where(division.later, years, np.nan)


@dataclass(frozen=True, eq=False)
class MultiArm(Randomised):
    """Several treatments or doses, each against one control."""

    name = "multi-arm"

    @cached_property
    def comparisons(self) -> dict[str, Evidence]:
        names = self.arms.names
        exposures = {names[k]: against_control(k, len(names)) for k in range(1, len(names))}
        return {name: self._model.evidence(exposure) for name, exposure in exposures.items()}

    def secondary(
        self, table: pd.DataFrame, effects: list[Effect], rng: np.random.Generator
    ) -> Secondary:
        """With doses, add the test of a change in proportion to them."""
        others = super().secondary(table, effects, rng)
        if (doses := self.arms.doses(self.visits)) is None:
            return others
        trend = find_effects(self, rng, comparisons={TREND: self._model.evidence(doses)})
        return replace(others, trend=tuple(trend.effects))
