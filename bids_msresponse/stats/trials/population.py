"""What a cohort says of the patients that a future trial would draw: effect, noise and spread."""

from dataclasses import dataclass

import numpy as np

from bids_msresponse.stats.arrays import centred_within, divide
from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.contrast import MIN_NOISE_DEGREES_OF_FREEDOM, Contrast
from bids_msresponse.stats.covariance import count_spikes, whitener, winsorised
from bids_msresponse.stats.study import Study


@dataclass(frozen=True, eq=False)
class Population:
    """One set of measures, in coordinates where a visit's noise has unit covariance.

    Attributes
    ----------
    effect : (coordinate,) array
        The change in yearly rates, shortened by what its own sampling error adds to its length.
    strength_limits : tuple
        95% limits of the effect's squared length.
    spread : (coordinate, coordinate) array
        A factor of the covariance of patients' own rates: it is ``spread.T @ spread``.
    to_measures : (coordinate, measure) array
    """

    effect: np.ndarray
    strength_limits: tuple[float, float]
    spread: np.ndarray
    to_measures: np.ndarray


def _slope_residuals(study: Study, columns: np.ndarray) -> np.ndarray:
    """Return slopes about their site's and class's mean, at the size of one visit's noise."""
    periods, precision = study.periods, study.period_lines.precision
    cell = 2 * periods.site + periods.treated
    residuals = centred_within(study.slopes.learned_from(None), precision, cell)
    return winsorised((residuals * np.sqrt(precision))[:, columns])


def _visit_whitener(study: Study, columns: np.ndarray, slope_residuals: np.ndarray) -> np.ndarray:
    """From residuals about each period's line. With two visits a period, the slopes have to do."""
    degrees_of_freedom = study.period_lines.degrees_of_freedom.max(axis=1).sum()
    if degrees_of_freedom < MIN_NOISE_DEGREES_OF_FREEDOM:
        return whitener(slope_residuals, len(slope_residuals) - 2)
    residuals = study.period_lines.residuals(study.corrected)[:, columns]
    return whitener(winsorised(residuals), degrees_of_freedom)


def _unbiased_effect(
    contrast: Contrast, columns: np.ndarray, to_white: np.ndarray
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return the whitened effect, and 95% limits of its squared length.

    The estimate's own squared length includes its sampling error, which grows with the number of
    measures. Products of different patients' terms are free of it: they are a U-statistic, whose
    variance has one part along the effect and one from the noise alone (Chen and Qin 2010).
    """
    information = contrast.information[:, columns]
    signed = contrast.signs[:, None] * contrast.scores[:, columns]
    terms = divide(signed, information.sum(axis=0)) @ to_white
    share = information.mean(axis=1) / information.mean(axis=1).sum()
    change = terms.sum(axis=0)
    strength = (change @ change - np.square(terms).sum()) / (1 - share @ share)
    direction, length = divide(change, np.linalg.norm(change)), np.sqrt(max(strength, 0))

    errors = terms - share[:, None] * change
    gram = errors @ errors.T if len(errors) < errors.shape[1] else errors.T @ errors
    from_noise = max(np.square(gram).sum() - np.square(np.square(errors).sum(axis=1)).sum(), 0)
    length_margin = Z95 * np.sqrt(np.square(errors @ direction).sum())
    along_effect = 2 * length * length_margin + np.array([-1, 1]) * length_margin**2
    below, above = np.hypot(along_effect, Z95 * np.sqrt(2 * from_noise))
    low = 0 if length_margin > np.linalg.norm(change) else max(strength - below, 0)
    return direction * length, (low, max(strength, 0) + above)


def _spread_of_rates(white_residuals: np.ndarray, mean_precision: float) -> np.ndarray:
    """Return what slopes vary beyond visit noise: in a few shared modes, and equally all round."""
    degrees_of_freedom = max(len(white_residuals) - 2, 1)
    values, vectors = np.linalg.eigh(white_residuals.T @ white_residuals / degrees_of_freedom)
    bulk = len(values) - count_spikes(values, degrees_of_freedom)
    # Sampling raises a spike by the bulk's mean times the number of measures per residual.
    values[bulk:] -= values[:bulk].mean() * bulk / degrees_of_freedom
    values[:bulk] = values[:bulk].mean()
    return (vectors * np.sqrt(np.maximum(values - 1, 0) / mean_precision)).T


def estimate_population(study: Study, contrast: Contrast, columns: np.ndarray) -> Population:
    """Estimate the effect from `contrast`, and the noise from `study`, in those measures."""
    slope_residuals = _slope_residuals(study, columns)
    to_white = _visit_whitener(study, columns, slope_residuals)
    effect, limits = _unbiased_effect(contrast, columns, to_white)
    mean_precision = study.period_lines.precision.max(axis=1).mean()
    spread = _spread_of_rates(slope_residuals @ to_white, mean_precision)
    return Population(effect, limits, spread, np.linalg.pinv(to_white))
