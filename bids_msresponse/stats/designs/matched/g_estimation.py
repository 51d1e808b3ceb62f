"""G-estimation of a structural nested mean model (Robins 1994; Vansteelandt and Joffe 2014).

Had no drug been started from time zero k on, a measure at a later visit would have been::

    H(t) = y(t) - y(t_k) - sum over drugs d of (effect_d * dose_d(t) + step_d * started_d(t))

If the recorded history explains who was switched, then at the true effects and steps, the course of
H is unrelated to what the doctor did beyond the chance p that the history gives. So for each drug,
with A = 1 where it was started::

    sum over k of  w_k * (A_k - p_k) * residual of slope_k(H)     = 0
    sum over k of  w_k * (A_k - p_k) * residual of intercept_k(H) = 0

The slope and the intercept are those of H's least-squares line through the later visits, w_k is
what that line is worth, and the residuals are from a regression on the history with weights
w p (1 - p). The equations are linear, and are solved together for all drugs. A comparator who
switches later stays in, with the drug's effect taken out, so no follow-up is cut where it goes
badly. Either the chances or the regression may be wrong, so long as one is right.

Errors are a sandwich by patient, with each patient's residuals as they would be from a regression
without them (Bell and McCaffrey 2002). The plain sandwich is too narrow with this many covariates.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from bids_msresponse.stats.arrays import divide, runs_of, sum_by
from bids_msresponse.stats.contrast import Estimate, SignFlipContrast
from bids_msresponse.stats.covariance import winsorised
from bids_msresponse.stats.designs.design import Evidence
from bids_msresponse.stats.designs.matched.exposure import Exposure
from bids_msresponse.stats.designs.matched.propensity import PENALTY, Propensity
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.study import Study

EM_ITERATIONS = 3
SLOPE = 0
"""The place of the slope among `FollowUp.summaries`. The intercept follows it."""
LEAST_SHARE_OF_INFORMATION = 1e-3
"""Of the mean. It is that of a patient who bears only on another drug's effect."""


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The later visits of every time zero.

    Attributes
    ----------
    lines : LineFits
        One for each time zero, through its pairs with later visits, in years from it.
    changes : (pair, measure) array
        Each measure at the later visit, less at time zero.
    exposures : list of Exposure
        To each class of drugs. The one in question is first, and any that it is compared with next.
    known : (time zero, measure) bool array
        Whether the measure has a line worth using.
    with_steps : bool
        Whether each drug has a `step`, and so an equation for the intercept.
    """

    lines: LineFits
    changes: np.ndarray
    exposures: list[Exposure]
    known: np.ndarray
    with_steps: bool

    @cached_property
    def regressors(self) -> np.ndarray:
        """(pair, parameter): each drug's dose and then, with steps, whether it was started."""
        steps = [own.started for own in self.exposures] if self.with_steps else []
        return np.column_stack([*(own.dose for own in self.exposures), *steps])

    def summed(self, summary: int, rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return (measure, parameter) sums of one of the `summaries` of the regressors.

        The sums are over those `rows` of the time zeros, by `weight`, where a measure is known.
        """
        by_row = np.zeros(len(self.known))
        by_row[rows] = weight
        by_pair = (by_row[:, None] * self.known)[self.lines.group] * self.summaries[summary]
        shape = self.changes.shape[1], self.regressors.shape[1]
        return np.broadcast_to(by_pair.T @ self.regressors, shape)

    @cached_property
    def summaries(self) -> list[np.ndarray]:
        """The (pair, measure) weights that give each line's slope, and then its intercept."""
        lines = self.lines
        intercept = lines.level_weight - lines.mean_years[lines.group] * lines.slope_weight
        return [lines.slope_weight, intercept] if self.with_steps else [lines.slope_weight]


class _Adjustment:
    """The regression on the history for one decision, and its instrument w * (A - p).

    Attributes
    ----------
    root_weight : (row,) array
        The root of w p (1 - p), by which the rows of `design` are multiplied.
    raw_instrument, instrument : (row,) arrays
        w * (A - p), before and after the part that the history explains is taken out.
    left_out_instrument : (row,) array
        Times the residuals, it gives each patient's term in the sandwich.
    """

    def __init__(self, propensity: Propensity, patients: int) -> None:
        self.rows, self.by_patient = propensity.rows, sum_by(propensity.patient, patients)
        chance, weight = propensity.chance, propensity.precision_weight
        self.root_weight = np.sqrt(weight * np.maximum(chance * (1 - chance), 1e-9))
        self.design = propensity.design * self.root_weight[:, None]
        gram = self.design.T @ self.design
        penalty = PENALTY * weight.mean() * (np.arange(len(gram)) > 0)  # Not on the intercept.
        self.to_coefficients = np.linalg.inv(gram + np.diag(penalty)) @ self.design.T

        # The penalty leaves the chances slightly off balance. This takes the rest out.
        instrument = weight * (propensity.treated - chance) / self.root_weight
        self.raw_instrument = self.root_weight * instrument
        instrument -= self.design @ (self.to_coefficients @ instrument)
        self.instrument = self.root_weight * instrument
        self.left_out_instrument = self.root_weight * self._as_if_left_out(
            instrument, propensity.patient
        )

    def _as_if_left_out(self, instrument: np.ndarray, patient: np.ndarray) -> np.ndarray:
        """Return (I - H)⁻¹ times each patient's `instrument`; H is their part of the hat matrix."""
        runs = runs_of(patient)
        first, sizes = np.array([(run.start, run.stop - run.start) for run in runs]).T
        inflated = np.empty_like(instrument)
        for size in np.unique(sizes):
            rows = first[sizes == size, None] + np.arange(size)
            hat = self.design[rows] @ np.moveaxis(self.to_coefficients[:, rows], 0, 1)
            inflated[rows] = np.linalg.solve(np.eye(size) - hat, instrument[rows, None])[..., 0]
        return inflated

    def residuals(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return its rows of (time zero, measure) `values`, less their regression on the history.

        Unknown values give 0. They are filled with their fit a few times over, which is the EM
        algorithm, so that one decomposition serves all measures.
        """
        values, known, root = values[self.rows], known[self.rows], self.root_weight[:, None]
        fitted = divide((known * root**2 * values).sum(axis=0), (known * root**2).sum(axis=0))
        for _ in range(1 if known.all() else EM_ITERATIONS):
            filled = np.where(known, values, fitted)
            fitted = self.design @ (self.to_coefficients @ (root * filled)) / root
        return known * (values - fitted)

    def patient_terms(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return each patient's part of the estimating equation, as (patient, measure)."""
        residuals = self.residuals(values, known)
        return self.by_patient @ (self.left_out_instrument[:, None] * residuals)


def _without_outliers(values: np.ndarray, known: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return (time zero, measure) `values` with those far from the median brought back."""
    root, median = np.sqrt(weight)[:, None] * known, np.median(values[weight > 0], axis=0)
    return median + divide(winsorised((values - median) * root), root)


@dataclass(frozen=True, eq=False)
class _Solution:
    """The solved equations.

    Attributes
    ----------
    parameters : list of Estimate
        Each drug's effect per dose, and then its step. Influences are over all patients.
    untreated_slopes : (time zero, measure) array
        The slopes of H.
    """

    parameters: list[Estimate]
    untreated_slopes: np.ndarray


def _solve(
    follow_up: FollowUp, decisions: list[Propensity], precision_weight: np.ndarray, patients: int
) -> _Solution:
    """Solve for every measure. There is an equation for each decision and each summary.

    In the subscripts, m is a measure, p a parameter, e an equation and n a patient.
    """
    lines, known = follow_up.lines, follow_up.known
    adjustments = [_Adjustment(decision, patients) for decision in decisions]
    outcomes = [
        _without_outliers(lines.total @ (summary * follow_up.changes), known, precision_weight)
        for summary in follow_up.summaries
    ]
    equations = list(product(range(len(outcomes)), adjustments))
    sums, jacobian = [], []
    for summary, adjustment in equations:
        sums.append(adjustment.raw_instrument @ adjustment.residuals(outcomes[summary], known))
        jacobian.append(follow_up.summed(summary, adjustment.rows, adjustment.instrument))
    inverse = np.linalg.pinv(np.stack(jacobian, axis=1), rcond=1e-8)
    estimates = np.einsum("mpe,em->pm", inverse, np.array(sums))

    removed = follow_up.regressors @ estimates
    untreated = [
        outcome - lines.total @ (summary * removed)
        for outcome, summary in zip(outcomes, follow_up.summaries, strict=True)
    ]
    terms = [
        adjustment.patient_terms(untreated[summary], known) for summary, adjustment in equations
    ]
    influences = np.einsum("mpe,enm->pnm", inverse, np.array(terms))
    return _Solution(list(map(Estimate, estimates, influences)), untreated[SLOPE])


def _rates(
    follow_up: FollowUp, solution: _Solution, main: Propensity, against_drug: bool, patients: int
) -> tuple[Estimate, Estimate]:
    """Return the yearly rates on the drug and under the comparator, in the weighted groups.

    Each is the mean slope of H, plus the drug's effect per dose times its takers' dose a year.
    Their influences follow by the delta method.
    """
    by_patient, lines = sum_by(main.patient, patients), follow_up.lines
    weight = main.overlap_weight[:, None] * follow_up.known[main.rows]

    def mean_slope(numerator: np.ndarray, denominator: np.ndarray, weight: np.ndarray) -> Estimate:
        return Estimate.of_ratio(*(by_patient @ (weight * x) for x in (numerator, denominator)))

    untreated = mean_slope(solution.untreated_slopes[main.rows], np.ones((1, 1)), weight)
    regressor_slopes = divide(
        follow_up.summed(SLOPE, main.rows, main.overlap_weight).T, weight.sum(axis=0)
    )
    through_parameters = sum(
        slope * parameter.influence
        for slope, parameter in zip(regressor_slopes, solution.parameters, strict=True)
    )
    untreated = Estimate(untreated.value, untreated.influence - through_parameters)

    def on_drug(number: int, takers: np.ndarray) -> Estimate:
        own, effect = follow_up.exposures[number], solution.parameters[number]
        dose, years = (lines.slopes(x[:, None])[main.rows] for x in (own.dose, own.years))
        yearly = mean_slope(dose, years, weight * takers[:, None])
        return Estimate(
            untreated.value + effect.value * yearly.value,
            untreated.influence + effect.influence * yearly.value + effect.value * yearly.influence,
        )

    return on_drug(0, main.treated), on_drug(1, ~main.treated) if against_drug else untreated


def g_estimate(
    follow_up: FollowUp,
    decisions: list[Propensity],
    precision_weight: np.ndarray,
    study: Study,
    against_drug: bool,
) -> Evidence:
    """Solve the equations above for every measure.

    Parameters
    ----------
    decisions
        One for each of `follow_up.exposures`.
    precision_weight : (time zero,) array
    study : Study
        The whole archive. Its noise whitens the pattern: that of these residuals would make the
        observed scores stand out from flipped ones, having had the estimate taken out.
    against_drug
        Whether the comparators took the second of the exposures.
    """
    main, patients = decisions[0], study.panel.n_patients
    solution = _solve(follow_up, decisions, precision_weight, patients)
    treated, comparator = _rates(follow_up, solution, main, against_drug, patients)

    used = np.isin(np.arange(patients), np.concatenate([own.patient for own in decisions]))
    by_zero = main.precision_weight * (main.treated - main.chance) ** 2
    information = sum_by(main.patient, patients) @ (by_zero[:, None] * follow_up.known[main.rows])
    information = information[used] + LEAST_SHARE_OF_INFORMATION * information.mean(axis=0)
    share = divide(information, information.sum(axis=0))
    influence = (treated.influence - comparator.influence)[used]
    # Each score is the patient's influence plus their share of the estimate, and they sum to it.
    scores = influence + share * (treated.value - comparator.value - influence.sum(axis=0))
    contrast = SignFlipContrast.plain(scores, share, study.panel.site[used], study.trends.noise())

    step = Estimate(np.zeros_like(treated.value), np.zeros_like(influence))
    if follow_up.with_steps:
        own, *others = solution.parameters[len(decisions) :]
        other = others[0] if against_drug else Estimate(step.value, np.zeros_like(own.influence))
        step = Estimate(own.value - other.value, own.influence - other.influence)
    return Evidence(contrast, Estimate(comparator.value, comparator.influence[used]), step)
