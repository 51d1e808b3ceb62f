"""Fisher's linear discriminant on slopes, which is the primary model.

A period with slopes x scores ``w . (x - centre)``, with w proportional to the inverse covariance
times the difference of the class means. Means and covariance weight each slope by its precision,
but the score is of the unweighted slope, so noise alone cannot tell a short period from a long one.
"""

from dataclasses import dataclass

import numpy as np

from bids_msresponse.stats.arrays import divide, runs_of, weighted_mean
from bids_msresponse.stats.contrast import Noise
from bids_msresponse.stats.covariance import winsorising_limits
from bids_msresponse.stats.periods import Periods


@dataclass(frozen=True, eq=False)
class Discriminant:
    """What the training periods say about each measure.

    Attributes
    ----------
    centre, difference : (measure,) arrays
        Midway between the classes' mean slopes, and treated less untreated.
    limit : (measure,) array
        How far from the centre a slope of unit precision may lie before it is winsorised.
    usual_precision : float
        The median period's.
    """

    centre: np.ndarray
    difference: np.ndarray
    limit: np.ndarray
    usual_precision: float
    noise: Noise

    def departures(self, slopes: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Return (period, measure) `slopes` less the centre, winsorised."""
        return winsorised_slopes(slopes - self.centre, precision, self.limit, self.usual_precision)

    def weights(self, columns: np.ndarray, whitener: np.ndarray | None = None) -> np.ndarray:
        """Return w for those measures, scaled so that a slope of unit precision has unit noise.

        Their `whitener` is by default that of its own noise.
        """
        whitener = self.noise.whitener(columns) if whitener is None else whitener
        direction = self.difference[columns] @ whitener
        return whitener @ divide(direction, np.linalg.norm(direction))


def winsorised_slopes(
    departures: np.ndarray, precision: np.ndarray, limit: np.ndarray, usual_precision: float
) -> np.ndarray:
    """Return (period, measure) `departures` with outlying ones cut back, and missing ones at 0.

    The limit widens with a slope's own noise, ``1 / precision``, and never falls below the usual
    period's, since patients' true rates differ too.
    """
    reach = limit * np.sqrt(divide(1 + precision / usual_precision, precision))
    return np.minimum(np.maximum(departures, -reach), reach)


def _residuals_within_sites(
    values: np.ndarray, site: np.ndarray, covariates: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the residuals of a weighted regression in each site, and their degrees of freedom."""
    design = np.column_stack([np.ones(len(site)), covariates])
    residuals, degrees_of_freedom = values.copy(), float(len(site))
    for rows in runs_of(site):
        weighted = design[rows].T * weight[rows]
        gram = weighted @ design[rows] + 1e-9 * np.eye(design.shape[1])
        to_coefficients = np.linalg.solve(gram, weighted)
        residuals[rows] -= design[rows] @ (to_coefficients @ residuals[rows])
        degrees_of_freedom -= np.sum(to_coefficients.T * design[rows])
    return np.where(np.abs(residuals) > 1e-8, residuals, 0), degrees_of_freedom


def fit_discriminant(
    slopes: np.ndarray, precision: np.ndarray, periods: Periods, train: np.ndarray
) -> Discriminant:
    """Estimate the class means and the noise.

    Classes are compared at equal site and equal changes of acquisition. Otherwise a site's own
    rate, or the error in an estimated offset, which training and test patients share, would be
    learned as the effect.

    Parameters
    ----------
    slopes, precision : (period, measure) arrays
        One column of `precision` may stand for all.
    train : (period,) bool array
        The periods to learn from.
    """
    slopes, precision, treated = slopes[train], precision[train], periods.treated[train]
    period_weight = precision.max(axis=1)
    usual = float(np.median(period_weight))
    ranked = np.sort(slopes, axis=0)  # Several times as quick as `np.median`, in thousands of fits.
    median = (ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2
    limit = winsorising_limits((slopes - median) * np.sqrt(precision))
    slopes = median + winsorised_slopes(slopes - median, precision, limit, usual)

    residuals, degrees_of_freedom = _residuals_within_sites(
        np.column_stack([treated, slopes]),
        periods.site[train],
        periods.offset_slopes[train],
        period_weight,
    )
    regressor, residuals = residuals[:, :1], residuals[:, 1:]
    weighted = precision * regressor
    difference = divide((weighted * residuals).sum(axis=0), (weighted * regressor).sum(axis=0))
    noise = (residuals - regressor * difference) * np.sqrt(precision)
    return Discriminant(
        centre=weighted_mean(slopes + (0.5 - treated[:, None]) * difference, precision),
        difference=difference,
        limit=limit,
        usual_precision=usual,
        noise=Noise(noise, degrees_of_freedom - 1),
    )


def discriminant_scores(
    slopes: np.ndarray,
    precision: np.ndarray,
    periods: Periods,
    train: np.ndarray,
    sets: dict[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """Return the (fit, period) scores under the discriminant of each set of predictors.

    The arguments are those of `fit_discriminant`, and each set's columns. `train` is (fit, period),
    and its later rows are parts of the first. They share its covariance, which is most of the work.
    """
    scores = {name: np.zeros(train.shape) for name in sets}
    whiteners: dict[str, np.ndarray] = {}
    for number in np.flatnonzero(train.any(axis=1)):
        fit = fit_discriminant(slopes, precision, periods, train[number])
        departures = fit.departures(slopes, precision)
        for name, columns in sets.items():
            if name not in whiteners:
                whiteners[name] = fit.noise.whitener(columns)
            scores[name][number] = departures[:, columns] @ fit.weights(columns, whiteners[name])
    return scores
