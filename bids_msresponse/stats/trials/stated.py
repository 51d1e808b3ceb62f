"""The power of a future trial for a stated slowing, from a cohort's own rates and noise.

With n patients, an end point's statistic is about normal with variance 1 and the mean::

    slowing * sqrt(n / V)

where V is `TrialPlan.variance`, in units of the untreated rate squared. The verdict's power takes
every end point to be slowed alike, and its critical value from their largest statistic.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.trials.plans import Estimator, TrialPlan
from bids_msresponse.stats.trials.rates import Rate

DRAWS = 2048
"""Quasi-random draws of the statistics without an effect. Sobol points need a power of 2."""


@dataclass(frozen=True, eq=False)
class StatedPower:
    """One kind of trial, decided by one end point or by several.

    Attributes
    ----------
    end_points : list of tuples
        Each one's estimator and rate.
    noise : (draw, end point) array
        Their statistics without an effect.
    critical : float
        The size that the largest of those passes with the chance α.
    """

    plan: TrialPlan
    end_points: list[tuple[Estimator, Rate]]
    noise: np.ndarray
    critical: float

    @classmethod
    def of(
        cls,
        plan: TrialPlan,
        end_points: list[tuple[Estimator, Rate]],
        correlation: np.ndarray | None,
        alpha: float,
        pattern: bool = True,
    ) -> "StatedPower":
        """Find the critical value for one end point, or for the verdict on several.

        The verdict's needs the end points' `correlation`. With `pattern`, the test of any pattern
        shares in α too, as one more statistic that is independent of the rest.
        """
        if correlation is None or (len(end_points) == 1 and not pattern):
            noise = scipy.stats.norm.ppf((np.arange(DRAWS)[:, None] + 0.5) / DRAWS)
            return cls(plan, end_points, noise, scipy.stats.norm.isf(alpha / 2))
        joint = np.pad(correlation, (0, int(pattern)))
        np.fill_diagonal(joint, 1)
        definite = joint + 1e-9 * np.eye(len(joint))
        normal = scipy.stats.qmc.MultivariateNormalQMC(np.zeros(len(joint)), definite, rng=0)
        noise = normal.random(8 * DRAWS)  # The tail's quantile takes more draws than a power does.
        critical = np.quantile(np.abs(noise).max(axis=1), 1 - alpha)
        return cls(plan, end_points, noise[:DRAWS, : len(end_points)], critical)

    def power(self, patients: np.ndarray, slowing: float, bound: int = 0) -> np.ndarray:
        """Return it for those numbers of patients. A `bound` of ±1 takes the rates' limits."""
        means = []
        for estimator, rate in self.end_points:
            residuals = patients * (estimator.chance @ np.maximum(estimator.spare, 1))
            variance = self.plan.variance(estimator, rate, slowing)
            variance = np.interp(np.log(residuals), np.log(rate.residuals), variance)
            factor = max(1 + bound * Z95 * rate.error / rate.mean, 0)
            means.append(factor * slowing * np.sqrt(patients / np.maximum(variance, 1e-12)))
        critical = scipy.stats.t.isf(scipy.stats.norm.sf(self.critical), patients - self.plan.arms)
        largest = (self.noise[:, :, None] + np.array(means)).max(axis=1)
        return (largest > critical).mean(axis=0)
