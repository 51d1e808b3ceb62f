"""Before and after one start of treatment, with each patient as their own control.

For each measure, at visit j of patient i::

    y_ij = level_i + slope_i * t_ij + offset[acquisition_ij]
           + step * [t_ij > 0] + change * max(t_ij, 0) + noise

This is a segmented regression (Wagner et al. 2002), and max(t, 0) is its hinge. Only the measures
that settle have a step. `change` is tested by a score test: the model is fitted without it, and a
patient's score is the sum over their visits of the hinge's residual times the measure's. Patients
are independent, so the null flips one sign for each, and nothing is assumed of the noise within a
patient.

A course also changes when the disease fades, or when treatment starts at its worst. Nothing here
can tell that from a drug's effect, so the most that this design says is `changed`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import Admission, admit
from bids_msresponse.cohort.measures import is_measure, is_volume, linearised
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.errors import InputError
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.arrays import divide, less_part_along, runs_of
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.contrast import (
    MIN_NOISE_DEGREES_OF_FREEDOM,
    Estimate,
    Noise,
    SignFlipContrast,
    site_noise,
)
from bids_msresponse.stats.covariance import winsorising_limits
from bids_msresponse.stats.designs.design import (
    CONFOUNDED,
    MIN_PATIENTS,
    SCANNER_COINCIDES,
    Design,
    Evidence,
    NullDraw,
)
from bids_msresponse.stats.end_points import MissingEndPoint, find_effects
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.offsets import OffsetModel
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division, Periods
from bids_msresponse.stats.records import Checks, Recheck, Verdict, Wording
from bids_msresponse.stats.settling import (
    LEAST_INFORMATION_KEPT,
    settled_years,
    with_step,
)
from bids_msresponse.stats.study import Study

NEAR_START_YEARS = 0.5
"""Treatment often starts just after a flare, whose swelling takes some months to go."""
RECHECK_RELABELLINGS = 1999
STEP_LIKE_SLOPE = (
    "these visits cannot tell pseudoatrophy, a step at the start, from a change of slope"
)


def _winsorised_by_patient(residuals: np.ndarray, panel: Panel) -> np.ndarray:
    """Shrink an outlying patient's residuals together, so they stay orthogonal to their line."""
    largest = np.maximum.reduceat(np.abs(residuals), panel.by_patient.indptr[:-1])
    return residuals * np.minimum(divide(winsorising_limits(residuals), largest), 1)[panel.patient]


def _along_offsets(offsets: OffsetModel, regressor: np.ndarray) -> np.ndarray:
    """Return `SignFlipContrast.along_offsets` for every patient, from the (visit,) `regressor`."""
    panel = offsets.panel
    indicators = np.eye(offsets.width)[offsets.acquisition_of(offsets.reference)]
    along = panel.by_patient @ (indicators * regressor[:, None])
    for rows, information in zip(runs_of(panel.site), offsets.information, strict=True):
        along[rows] = np.linalg.solve(np.linalg.cholesky(information), along[rows].T).T
    return divide(along, np.linalg.norm(regressor))


def _noise(residuals: np.ndarray, hinge: np.ndarray, offsets: OffsetModel) -> Noise:
    """Take each patient's own change out of `residuals`, if that leaves enough of them."""
    panel, lines = offsets.panel, offsets.lines
    degrees_of_freedom = lines.degrees_of_freedom[:, offsets.reference].sum()
    spare, rows = degrees_of_freedom - panel.spans_start.sum(), residuals.any(axis=1)
    if spare < MIN_NOISE_DEGREES_OF_FREEDOM:
        return Noise(residuals[rows], degrees_of_freedom, holds_effect=True)
    own_hinge = lines.residuals(hinge)
    own_change = divide(panel.by_patient @ (own_hinge * residuals), panel.by_patient @ own_hinge**2)
    return Noise((residuals - own_hinge * own_change[panel.patient])[rows], spare)


def _regressors(offsets: OffsetModel, stepped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (visit, measure) hinge and step, with the step 0 unless a measure is `stepped`."""
    years, present = offsets.panel.years[:, None], offsets.lines.present
    return np.maximum(years, 0) * present, (years > 0) * present * stepped


def segmented_regression(offsets: OffsetModel, values: np.ndarray, stepped: np.ndarray) -> Evidence:
    """Fit the model above.

    Parameters
    ----------
    offsets : OffsetModel
        The model with neither a step nor a change.
    values : (visit, measure) array
    stepped : (measure,) bool array
        Which measures have a step.
    """
    panel, lines, by_patient = offsets.panel, offsets.lines, offsets.panel.by_patient
    hinge, step = _regressors(offsets, stepped)
    hinge_residuals, step_residuals = offsets.residuals(hinge), offsets.residuals(step)
    unstepped = offsets.residuals(values)
    residuals = _winsorised_by_patient(less_part_along(unstepped, step_residuals), panel)

    # Weighted least squares: a noisier site counts for less.
    visit_site = panel.site[panel.patient]
    freedom_by_site = panel.by_site @ lines.degrees_of_freedom[:, offsets.reference]
    scale = site_noise(residuals, visit_site, freedom_by_site)[visit_site, None]
    regressor = less_part_along(hinge_residuals / scale, step_residuals / scale)
    information = by_patient @ regressor**2
    used = information.max(axis=1) > 1e-9

    first = [int(stepped.argmax())]
    along_step = by_patient @ (regressor[:, first] * step_residuals[:, first] / scale)
    lengths = np.linalg.norm(regressor[:, first]) * np.linalg.norm(step_residuals[:, first] / scale)
    contrast = SignFlipContrast(
        scores=(by_patient @ (regressor * residuals / scale))[used],
        information=information[used],
        signs=np.ones(used.sum()),
        site=panel.site[used],
        noise=_noise(residuals / scale, hinge, offsets),
        along_offsets=_along_offsets(offsets, regressor[:, offsets.reference])[used],
        along_step=divide(along_step[used, 0], lengths),
    )

    # The step and the earlier rate are what the change leaves, so they share in its error.
    change = contrast.change
    step_information = (by_patient @ step_residuals**2)[used]
    rest = by_patient @ (step_residuals * (unstepped - hinge_residuals * change.value))
    jump = Estimate.of_ratio(rest[used], step_information)
    per_change = divide(
        (step_residuals * hinge_residuals).sum(axis=0), step_information.sum(axis=0)
    )
    jump = replace(jump, influence=jump.influence - per_change * change.influence)

    weight = np.broadcast_to(lines.precision * panel.spans_start[:, None], information.shape)[used]
    untreated = offsets.corrected(values - hinge * change.value - step * jump.value)
    rate = Estimate.of_ratio(weight * lines.slopes(untreated)[used], weight)
    influence = rate.influence
    for term, estimate in ((hinge, change), (step, jump)):
        mean_slope = Estimate.of_ratio(weight * lines.slopes(term)[used], weight).value
        influence = influence - mean_slope * estimate.influence
    return Evidence(contrast, replace(rate, influence=influence), jump)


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
    future_trial, own_control = "before-after", True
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
        study, every = self.study, with_step(self.study.measures, self.settings.rebaseline)
        settled = self._settled(every).offsets
        hinge, step = map(settled.residuals, _regressors(settled, every))
        kept = study.panel.by_patient @ less_part_along(hinge, step) ** 2
        whole = np.square(study.offsets.residuals(_regressors(study.offsets, every)[0])).sum(axis=0)
        enough = np.count_nonzero(kept > 1e-9, axis=0) >= MIN_PATIENTS
        return ~every | (enough & (kept.sum(axis=0) >= LEAST_INFORMATION_KEPT * whole))

    @cached_property
    def _volumes_separable(self) -> bool:
        volumes = np.array(list(map(is_volume, self.study.measures.names)))
        return not volumes.any() or self._separable[volumes].any()

    @cached_property
    def evidence(self) -> Evidence:
        # A count of lesions that cannot wait for the step is taken whole, which only dilutes it.
        measures = self.study.measures
        volumes = np.array(list(map(is_volume, measures.names)))
        stepped = with_step(measures, self.settings.rebaseline) & (self._separable | volumes)
        settled = self._settled(stepped)
        return segmented_regression(settled.offsets, settled.measures.values, stepped)

    def patients_needed(self) -> int:
        return max(MIN_PATIENTS - int(self.study.panel.spans_start.sum()), 0)

    @cached_property
    def _withheld(self) -> str | None:
        if missing := self.patients_needed():
            return (
                f"A verdict needs {MIN_PATIENTS} patients with three or more visits that span the "
                f"start of treatment. This cohort has {MIN_PATIENTS - missing}: it needs "
                f"{missing} more."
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
        return None

    def why_withheld(self) -> str | None:
        return self._withheld

    def narrowed(self) -> Self:
        design = super().narrowed()
        if design.patients_needed() or design._volumes_separable:
            return design
        visits = design.visits.drop(columns=list(filter(is_volume, design.visits.columns)))
        if visits[list(filter(is_measure, visits.columns))].isna().all(axis=None):
            return design
        remark = f"Volumes are left out, because {STEP_LIKE_SLOPE}."
        return type(self)(visits, self.settings, (*design.remarks, remark))

    def _recheck(
        self, visits: pd.DataFrame, rebaseline: float, rng: np.random.Generator
    ) -> Recheck:
        if visits.empty:
            return Recheck(None, 0)
        settings = replace(self.settings, rebaseline=rebaseline)
        design = BeforeAfter(visits, settings).narrowed()
        patients = int(design.study.panel.spans_start.sum())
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
        return Checks(
            without_months_around_start=self._recheck(
                visits[years.abs() > NEAR_START_YEARS], rebaseline, rng
            ),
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
        )

    def draw_null(self, periods: Periods, rng: np.random.Generator) -> NullDraw:
        return NullDraw(periods.treated, rng.choice([-1.0, 1.0], self.study.panel.n_patients))

    def groups(self) -> dict[str, np.ndarray]:
        return {"all": np.ones(self.study.panel.n_patients, bool)}
