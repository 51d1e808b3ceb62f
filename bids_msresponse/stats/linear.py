"""The linear discriminant on slopes.

Class means and covariance weight each slope by its precision, but the score is of the unweighted
slope: noise alone then cannot tell a short period from a long one.
"""

from dataclasses import dataclass

import numpy as np

from bids_msresponse.stats.covariance import clip_limits, whitener
from bids_msresponse.stats.series import ratio, site_rows


@dataclass(frozen=True, eq=False)
class Moments:
    """What the training periods say about each measure."""

    centre: np.ndarray
    """Midway between the classes."""
    limit: np.ndarray
    """How far from the centre a slope of unit precision may lie before it is clipped."""
    usual_precision: float
    difference: np.ndarray
    noise: np.ndarray
    freedom: float

    def departures(self, slopes: np.ndarray, precision: np.ndarray) -> np.ndarray:
        return clipped(slopes - self.centre, precision, self.limit, self.usual_precision)

    def weights(self, columns: np.ndarray) -> np.ndarray:
        """Scaled so that a slope of unit precision scores with about unit noise."""
        white = whitener(self.noise[:, columns], self.freedom)
        direction = self.difference[columns] @ white
        return white @ ratio(direction, np.linalg.norm(direction))


def clipped(
    departures: np.ndarray, precision: np.ndarray, limit: np.ndarray, usual_precision: float
) -> np.ndarray:
    """Wild slopes cut back, and missing ones (precision 0) set to the centre."""
    reach = limit * np.sqrt(ratio(1 + precision / usual_precision, precision))
    return np.minimum(np.maximum(departures, -reach), reach)


def _unexplained(
    values: np.ndarray, site: np.ndarray, steps: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, float]:
    """What site and changes of acquisition do not predict, and its degrees of freedom."""
    design = np.column_stack([np.ones(len(site)), steps])
    left, freedom = values.copy(), float(len(site))
    for rows in site_rows(site):
        weighted = design[rows].T * weight[rows]
        gram = weighted @ design[rows] + 1e-9 * np.eye(design.shape[1])
        fit = np.linalg.solve(gram, weighted)
        left[rows] -= design[rows] @ (fit @ left[rows])
        freedom -= np.sum(fit.T * design[rows])
    return np.where(np.abs(left) > 1e-8, left, 0), freedom


def fit_moments(
    slopes: np.ndarray,
    precision: np.ndarray,
    label: np.ndarray,
    site: np.ndarray,
    steps: np.ndarray,
) -> Moments:
    """The class means and noise of training periods; `steps` is as in `Periods`.

    Classes are compared at equal site and steps. Otherwise a site's own rate, or the error in an
    estimated offset, which training and test patients share, would be learned as the effect.
    """
    fullest = precision.max(axis=1)
    usual = float(np.median(fullest))
    middle = np.median(slopes, axis=0)
    limit = clip_limits((slopes - middle) * np.sqrt(precision))
    slopes = middle + clipped(slopes - middle, precision, limit, usual)
    left, freedom = _unexplained(np.column_stack([label, slopes]), site, steps, fullest)
    treated, left = left[:, :1], left[:, 1:]
    contrast = precision * treated
    difference = ratio((contrast * left).sum(axis=0), (contrast * treated).sum(axis=0))
    midway = precision * (slopes + (0.5 - label[:, None]) * difference)
    return Moments(
        centre=ratio(midway.sum(axis=0), precision.sum(axis=0)),
        limit=limit,
        usual_precision=usual,
        difference=difference,
        noise=(left - treated * difference) * np.sqrt(precision),
        freedom=freedom - 1,
    )
