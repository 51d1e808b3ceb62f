"""Before and after one start of treatment, with each patient as their own control.

The test is a `segmented_regression`. A course also changes when the disease fades, or when
treatment starts at its worst. Nothing here can tell that from a drug's effect, so the most that
this design says is `changed`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import Admission, admit
from bids_msresponse.cohort.histories import has_histories
from bids_msresponse.cohort.measures import is_measure, is_volume, linearised
from bids_msresponse.cohort.new_lesions import carried_over
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.errors import InputError
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.arrays import less_part_along, runs_of
from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.contrast import LEAST_INFORMATION
from bids_msresponse.stats.designs.design import (
    CONFOUNDED,
    MIN_PATIENTS,
    SCANNER_COINCIDES,
    Design,
    Evidence,
    NullDraw,
)
from bids_msresponse.stats.designs.segmented import (
    hinge_and_step,
    segmented_regression,
    straightest_lesion_volume,
)
from bids_msresponse.stats.end_points import MissingEndPoint, find_effects
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division, Periods
from bids_msresponse.stats.records import Checks, Recheck, Verdict, Wording
from bids_msresponse.stats.settling import LEAST_INFORMATION_KEPT, settled_years, with_step
from bids_msresponse.stats.study import Study

NEAR_START_YEARS = 0.5
"""Treatment often starts just after a flare, whose swelling takes some months to go."""
LEAST_SPAN_YEARS = 0.25
"""On each side of the start. A baseline scan just before it shows nothing of the earlier course."""
RECHECK_RELABELLINGS = 1999
STEP_LIKE_SLOPE = (
    "these visits cannot tell pseudoatrophy, a step at the start, from a change of slope"
)
SCALE_CHANGES_COURSE = (
    "the scanner's scale, as read from the skull, changes course at the start, and by more than "
    "the brain does"
)
COMPARATORS_AT_HAND = (
    "To learn whether the drug works, name it with --drug: the histories then give comparators."
)
DRIFTING_VOLUMES = f"The table has only volumes, and {SCALE_CHANGES_COURSE}."


def _share_explained_by_acquisitions(panel: Panel) -> float:
    """Return R² for being on treatment, from acquisitions, within patients who span the start."""
    group = np.where(panel.spans_start[panel.patient], panel.patient, -1)
    means = LineFits(group, panel.n_patients, np.zeros(len(group)))
    treated = means.residuals((panel.years > 0)[:, None].astype(float))[:, 0]
    indicators = means.residuals(np.eye(panel.max_acquisitions)[panel.acquisition])
    explained = sum(
        treated[rows] @ indicators[rows] @ np.linalg.lstsq(indicators[rows], treated[rows])[0]
        for rows in runs_of(panel.site[panel.patient])
    )
    return explained / (treated @ treated)


def _at_sham_start(visits: pd.DataFrame) -> pd.DataFrame:
    """Return the visits timed from the middle of each patient's own, where nothing happened."""
    years = visits.groupby(PATIENT_KEY)["years_from_treatment"]
    middle = (years.transform("min") + years.transform("max")) / 2
    return visits.assign(years_from_treatment=visits["years_from_treatment"] - middle)


@dataclass(frozen=True, eq=False)
class BeforeAfter(Design):
    """The design described above."""

    name, detected = "before-after", Verdict.CHANGED
    future_trial = "before-after"
    no_visits = (
        "No visit has a time from treatment. Add treatment_start to participants.tsv and acq_time "
        "to the sessions files, or years_from_treatment; or give treatment histories, and name a "
        f"drug with --drug. A verdict needs {MIN_PATIENTS} more patients whose visits span the "
        "start."
    )

    @classmethod
    def admit(cls, table: pd.DataFrame, settings: Analysis) -> Admission:
        if settings.covariates or settings.strata:
            raise InputError(
                "--covariates and --strata need arms or --drug. Before and after, each patient is "
                "their own control, which already allows for every baseline value."
            )
        return admit(table, settings.window)

    @cached_property
    def study(self) -> Study:
        panel = Panel.of(self.visits)
        return Study(self.visits, panel, linearised(self.visits), Division.at_start(panel))

    def _settled(self, stepped: np.ndarray) -> Study:
        """Return the study without the `stepped` measures of the months after the start."""
        years, names = self.study.panel.years, np.array(self.study.measures.names)
        settling = (years > 0) & (years < settled_years(self.settings.rebaseline))
        return self.study.without(settling, names[stepped])

    @cached_property
    def _separable(self) -> np.ndarray:
        """(measure,): whether the visits can tell a step from a change of slope."""
        study, stepped = self.study, with_step(self.study.measures, self.settings.rebaseline)
        # The information on the change: each patient's with a step, and everyone's without one.
        settled = self._settled(stepped).offsets
        hinge, step = map(settled.residuals, hinge_and_step(settled, stepped))
        kept = study.panel.by_patient @ less_part_along(hinge, step) ** 2
        whole_hinge, _ = hinge_and_step(study.offsets, stepped)
        whole = np.square(study.offsets.residuals(whole_hinge)).sum(axis=0)
        enough = np.count_nonzero(kept > LEAST_INFORMATION, axis=0) >= MIN_PATIENTS
        return ~stepped | (enough & (kept.sum(axis=0) >= LEAST_INFORMATION_KEPT * whole))

    @cached_property
    def _volumes(self) -> np.ndarray:
        """(measure,): whether it is a volume."""
        return np.array(list(map(is_volume, self.study.measures.names)))

    @cached_property
    def _volumes_separable(self) -> bool:
        return not self._volumes.any() or self._separable[self._volumes].any()

    @cached_property
    def evidence(self) -> Evidence:
        # A count of lesions that cannot wait for the step is taken whole, which only dilutes it.
        measures = self.study.measures
        stepped = with_step(measures, self.settings.rebaseline) & (self._separable | self._volumes)
        settled = self._settled(stepped)
        values = settled.measures.values.copy()
        if "lesion_ml" in measures.names:
            column = measures.names.index("lesion_ml")
            values[:, column] = straightest_lesion_volume(settled.panel, values[:, column])
        return segmented_regression(settled.offsets, values, stepped)

    @cached_property
    def _scale_changes_course(self) -> bool:
        """Whether a scanner's drift that begins with treatment could explain the brain's change.

        The skull takes out most of a drift, and precise scans show the rest. So the scale is a
        negative control outcome (Lipsitch et al. 2010), and gets the brain's own test. Atrophy
        moves it too, but by far less than it moves the brain.
        """
        names, scale = self.study.measures.names, self.visits.get("qc_scale_percent")
        if scale is None or scale.isna().all() or "brain_ml" not in names:
            return False
        others = [*filter(is_measure, self.visits.columns), "icv_ml", "qc_scale_percent"]
        visits = self.visits.drop(columns=others, errors="ignore").assign(brain_ml=1 + scale / 100)
        control = BeforeAfter(visits, self.settings)
        if control.why_withheld():
            return False
        drift = control.contrast.change
        brain = self.contrast.change.value[names.index("brain_ml")]
        return abs(drift.value[0]) > max(Z95 * drift.standard_error[0], abs(brain))

    @cached_property
    def _followed_on_both_sides(self) -> int:
        panel = self.study.panel
        years = pd.Series(panel.years).groupby(panel.patient)
        long_enough = np.minimum(-years.min(), years.max()) >= LEAST_SPAN_YEARS
        return int((panel.spans_start & long_enough).sum())

    def patients_needed(self) -> int:
        return max(MIN_PATIENTS - self._followed_on_both_sides, 0)

    @cached_property
    def _withheld(self) -> str | None:
        if missing := self.patients_needed():
            return (
                f"A verdict needs {MIN_PATIENTS} patients with three or more visits that span the "
                f"start of treatment, by {12 * LEAST_SPAN_YEARS:g} months or more on each side. "
                f"This cohort has {MIN_PATIENTS - missing}: it needs {missing} more."
            )
        if _share_explained_by_acquisitions(self.study.panel) > CONFOUNDED:
            return SCANNER_COINCIDES
        if not self._volumes_separable:
            return (
                f"The table has only volumes, and {STEP_LIKE_SLOPE}. That needs two visits on each "
                "side of it. If this treatment shrinks no brain, give --rebaseline 0."
            )
        if self.contrast.information[:, self.study.sets[JOINT]].any(axis=1).sum() < MIN_PATIENTS:
            return (
                "Missing values or changes of scanner or protocol leave fewer than "
                f"{MIN_PATIENTS} patients whose course can be compared across the start."
            )
        return DRIFTING_VOLUMES if self._scale_changes_course else None

    def why_withheld(self) -> str | None:
        return self._withheld

    def _why_no_volumes(self) -> str | None:
        if not self._volumes_separable:
            return STEP_LIKE_SLOPE
        return SCALE_CHANGES_COURSE if self._withheld == DRIFTING_VOLUMES else None

    def narrowed(self) -> Self:
        """Also leave out volumes that can give no verdict, if the table has other measures."""
        design = super().narrowed()
        if design.patients_needed() or not (why := design._why_no_volumes()):
            return design
        visits = design.visits.drop(columns=list(filter(is_volume, design.visits.columns)))
        if visits[list(filter(is_measure, visits.columns))].isna().all(axis=None):
            return design
        remark = f"Volumes are left out, because {why}."
        return type(self)(visits, self.settings, (*design.remarks, remark))

    def _recheck(
        self, visits: pd.DataFrame, rebaseline: float, rng: np.random.Generator
    ) -> Recheck:
        """Repeat the verdict's test on other `visits`."""
        if visits.empty:
            return Recheck(None, 0)
        settings = replace(self.settings, rebaseline=rebaseline)
        design = BeforeAfter(visits, settings).narrowed()
        patients = design._followed_on_both_sides
        if design.why_withheld():
            return Recheck(None, patients)
        try:
            finding = find_effects(design, rng, RECHECK_RELABELLINGS)
        except MissingEndPoint:
            return Recheck(None, patients)
        return Recheck(finding.p_value, patients, finding.direction)

    def checks(self, rng: np.random.Generator | None = None) -> Checks:
        """Repeat the test away from the start, and at sham starts before it and after it.

        A sham start has no pseudoatrophy, so it has no step. A course that changes there too
        changes by itself.
        """
        if rng is None:
            return Checks()
        visits, rebaseline = self.visits, self.settings.rebaseline
        years = visits["years_from_treatment"]
        before, after = years <= 0, (years > 0) & (years >= settled_years(rebaseline))
        away = carried_over(visits, years, visits.index[years.abs() > NEAR_START_YEARS])
        return Checks(
            without_months_around_start=self._recheck(away, rebaseline, rng),
            sham_before=self._recheck(_at_sham_start(visits[before]), 0, rng),
            sham_after=self._recheck(_at_sham_start(visits[after]), 0, rng),
        )

    def wording(self) -> Wording:
        return Wording(
            question="The course before and after the start of treatment",
            treated="after the start",
            comparator="before the start",
            found="The course changed at the start of treatment",
            not_found="No change of course at the start of treatment was detected",
            limit="With no comparator, no change can be shown to be the treatment's.",
            remarks=(COMPARATORS_AT_HAND,) if has_histories(self.visits) else (),
        )

    def draw_null(self, periods: Periods, rng: np.random.Generator) -> NullDraw:
        return NullDraw(periods.treated, rng.choice([-1.0, 1.0], self.study.panel.n_patients))

    def groups(self) -> dict[str, np.ndarray]:
        return {"all": np.ones(self.study.panel.n_patients, bool)}
