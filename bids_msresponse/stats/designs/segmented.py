"""Segmented regression (Wagner et al. 2002), with a score test of the change of slope.

For each measure, at visit j of patient i::

    y_ij = level_i + slope_i * t_ij + offset[acquisition_ij]
           + step * [t_ij > 0] + change * max(t_ij, 0) + noise

max(t, 0) is the hinge. Only the measures that settle have a step. The model is fitted without
`change`, and a patient's score is the sum over their visits of the hinge's residual times the
measure's. Patients are independent, so the null flips one sign for each, and nothing is assumed of
the noise within a patient.
"""

from dataclasses import replace

import numpy as np

from bids_msresponse.cohort.measures import Measures
from bids_msresponse.stats.arrays import divide, less_part_along, runs_of
from bids_msresponse.stats.contrast import (
    LEAST_INFORMATION,
    MIN_NOISE_DEGREES_OF_FREEDOM,
    Estimate,
    Noise,
    SignFlipContrast,
    site_noise,
)
from bids_msresponse.stats.covariance import winsorising_limits
from bids_msresponse.stats.designs.design import Evidence
from bids_msresponse.stats.offsets import OffsetModel
from bids_msresponse.stats.panel import Panel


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


def _step_given_change(
    change: Estimate,
    residuals: np.ndarray,
    hinge: np.ndarray,
    step: np.ndarray,
    panel: Panel,
    used: np.ndarray,
) -> Estimate:
    """Estimate the step from what the `change` leaves, so that it shares in the change's error.

    `residuals`, `hinge` and `step` are (visit, measure), all without lines and offsets. `used` is
    the (patient,) mask of those whom `change` comes from.
    """
    information = (panel.by_patient @ step**2)[used]
    scores = (panel.by_patient @ (step * (residuals - hinge * change.value)))[used]
    estimate = Estimate.of_ratio(scores, information)
    per_change = divide((step * hinge).sum(axis=0), information.sum(axis=0))
    return replace(estimate, influence=estimate.influence - per_change * change.influence)


def _rate_before_start(
    offsets: OffsetModel,
    values: np.ndarray,
    terms: list[tuple[np.ndarray, Estimate]],
    used: np.ndarray,
) -> Estimate:
    """Estimate the mean slope of `values` less the `terms`, whose errors it shares in.

    Each term is a (visit, measure) regressor and its coefficient. `used` is as above.
    """
    panel, lines = offsets.panel, offsets.lines
    weight = lines.precision * panel.spans_start[:, None]
    weight = np.broadcast_to(weight, (panel.n_patients, values.shape[1]))[used]

    def mean_slope(series: np.ndarray) -> Estimate:
        return Estimate.of_ratio(weight * lines.slopes(series)[used], weight)

    for regressor, coefficient in terms:
        values = values - regressor * coefficient.value
    rate = mean_slope(offsets.corrected(values))
    influence = rate.influence
    for regressor, coefficient in terms:
        influence = influence - mean_slope(regressor).value * coefficient.influence
    return replace(rate, influence=influence)


def hinge_and_step(offsets: OffsetModel, stepped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
    hinge, step = hinge_and_step(offsets, stepped)
    hinge_residuals, step_residuals = offsets.residuals(hinge), offsets.residuals(step)
    unstepped = offsets.residuals(values)
    residuals = _winsorised_by_patient(less_part_along(unstepped, step_residuals), panel)

    # Weighted least squares: a noisier site counts for less.
    visit_site = panel.site[panel.patient]
    site_degrees_of_freedom = panel.by_site @ lines.degrees_of_freedom[:, offsets.reference]
    scale = site_noise(residuals, visit_site, site_degrees_of_freedom)[visit_site, None]
    regressor = less_part_along(hinge_residuals / scale, step_residuals / scale)
    information = by_patient @ regressor**2
    used = information.max(axis=1) > LEAST_INFORMATION

    # The first measure that has a step stands for all, in correcting the flips' variance.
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

    change = contrast.change
    step_size = _step_given_change(change, unstepped, hinge_residuals, step_residuals, panel, used)
    rate = _rate_before_start(offsets, values, [(hinge, change), (step, step_size)], used)
    return Evidence(contrast, comparator=rate, step=step_size)


def straightest_lesion_volume(panel: Panel, logarithm: np.ndarray) -> np.ndarray:
    """Return the (visit,) lesion volume on the scale on which its course bends least.

    A volume that gains steady millilitres seems to slow on a logarithmic scale, and one that gains
    a steady share seems to quicken on a linear one. Neither is a change. So this is the mixture of
    the two scales whose change of slope is nearest to 0. The linear one is in shares of each
    patient's geometric mean, so a slope is a share a year on both.
    """
    lines = panel.patient_lines(np.isfinite(logarithm)[:, None])
    mean = lines.levels(logarithm[:, None])[panel.patient, 0]
    scales = np.column_stack([logarithm, mean + np.expm1(logarithm - mean)])
    offsets = OffsetModel(panel, Measures(["lesion_ml"] * 2, scales))
    evidence = segmented_regression(offsets, scales, stepped=np.zeros(2, bool))
    on_log, on_linear = evidence.contrast.change.value
    linear_share = np.clip(on_log / (on_log - on_linear), 0, 1) if on_log != on_linear else 0
    return scales @ [1 - linear_share, linear_share]
