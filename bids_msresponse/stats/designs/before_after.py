"""Before and after one start of treatment, with each patient as their own control.

For each measure, at visit j of patient i::

    y_ij = level_i + slope_i * t_ij + offset[acquisition_ij] + change * max(t_ij, 0) + noise

This is a segmented regression (Wagner et al. 2002), and max(t, 0) is its hinge. `change` is tested
by a score test: the model is fitted without it, and a patient's score is the sum over their visits
of the hinge's residual times the measure's. Patients are independent, so the null flips one sign
for each, and nothing is assumed of the noise within a patient.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import linearised
from bids_msresponse.stats.arrays import divide, runs_of, weighted_mean
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.contrast import (
    MIN_NOISE_DEGREES_OF_FREEDOM,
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
    NullDraw,
)
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.offsets import OffsetModel
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division, Periods
from bids_msresponse.stats.study import Study

NEAR_START_YEARS = 0.5
"""Treatment often starts just after a flare, whose swelling takes some months to go."""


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


def hinge_contrast(offsets: OffsetModel, values: np.ndarray) -> SignFlipContrast:
    """Return the patients' scores for a change of slope at time zero.

    Parameters
    ----------
    offsets : OffsetModel
        The model without a change.
    values : (visit, measure) array
    """
    panel, lines = offsets.panel, offsets.lines
    hinge = np.maximum(panel.years, 0)[:, None] * lines.present
    regressor = offsets.residuals(hinge)
    residuals = _winsorised_by_patient(offsets.residuals(values), panel)

    # Weighted least squares: a noisier site counts for less.
    visit_site = panel.site[panel.patient]
    freedom_by_site = panel.by_site @ lines.degrees_of_freedom[:, offsets.reference]
    scale = site_noise(residuals, visit_site, freedom_by_site)[visit_site, None]
    regressor, residuals = regressor / scale, residuals / scale

    scores = panel.by_patient @ (regressor * residuals)
    information = np.broadcast_to(panel.by_patient @ regressor**2, scores.shape)
    informative = information.max(axis=1) > 1e-9
    return SignFlipContrast(
        scores=scores[informative],
        information=information[informative],
        signs=np.ones(informative.sum()),
        site=panel.site[informative],
        noise=_noise(residuals, hinge, offsets),
        along_offsets=_along_offsets(offsets, regressor[:, offsets.reference])[informative],
    )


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


@dataclass(frozen=True, eq=False)
class BeforeAfter(Design):
    """The design described above."""

    name = "before-after"

    @classmethod
    def of(cls, visits: pd.DataFrame) -> "BeforeAfter":
        """Build it from admitted visits that are `in_order`."""
        panel = Panel.of(visits)
        return cls(Study(visits, panel, linearised(visits), Division.at_start(panel)))

    @cached_property
    def contrast(self) -> SignFlipContrast:
        return hinge_contrast(self.study.offsets, self.study.measures.values)

    def patients_needed(self) -> int:
        return max(MIN_PATIENTS - int(self.study.panel.spans_start.sum()), 0)

    def why_withheld(self) -> str | None:
        if missing := self.patients_needed():
            return (
                f"A verdict needs {MIN_PATIENTS} patients with three or more visits that span the "
                f"start of treatment. This cohort has {MIN_PATIENTS - missing}: it needs "
                f"{missing} more."
            )
        if _share_explained_by_acquisitions(self.study.panel) > CONFOUNDED:
            return SCANNER_COINCIDES
        if self.contrast.information[:, self.study.sets[JOINT]].any(axis=1).sum() < MIN_PATIENTS:
            return (
                "Missing values or changes of scanner or protocol leave fewer than "
                f"{MIN_PATIENTS} patients whose course can be compared across the start."
            )
        return None

    def comparator_rates(self) -> np.ndarray:
        panel, lines = self.study.panel, self.study.offsets.lines
        change = np.nan_to_num(self.contrast.rate_changes().change)
        rates = lines.slopes(self.study.corrected - np.maximum(panel.years, 0)[:, None] * change)
        return weighted_mean(rates, lines.precision * panel.spans_start[:, None])

    def draw_null(self, periods: Periods, rng: np.random.Generator) -> NullDraw:
        return NullDraw(periods.treated, rng.choice([-1.0, 1.0], self.study.panel.n_patients))

    def course_groups(self) -> dict[str, np.ndarray]:
        return {"all": np.ones(self.study.panel.n_patients, bool)}
