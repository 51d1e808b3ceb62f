"""Score tests of a change in rate, by relabelling patients.

Every design reduces its patients to the same form. Patient i has a vector of scores u_i, one for
each measure, an information v_i, and a sign s_i, such that the treatment's effect on the yearly
rates is estimated by::

    change = sum(s_i * u_i) / sum(v_i)

Without an effect, the signs could as well have been others: flipped at random (Hemerik, Goeman and
Finos 2020), or permuted between patients as the arms were. Comparing a statistic with its values
under such relabellings gives a p-value that assumes no distribution.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bids_msresponse.stats.arrays import divide, runs_of
from bids_msresponse.stats.covariance import whitener

RELABELLINGS = 9999
RELABELLINGS_AT_ONCE = 500
LEAST_INFORMATION = 1e-9
"""Less is rounding error: the patient says nothing of that measure's change."""
HEAVIEST_TIMES_90TH_CENTILE = 3.0
"""The most that one patient's whitened scores count, relative to other patients'."""
MIN_NOISE_DEGREES_OF_FREEDOM = 10
SITE_PRIOR_DEGREES_OF_FREEDOM = 10
"""A site's noise is shrunk to the cohort's as if by this many more residuals."""


def permuted_within(
    values: np.ndarray, stratum: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (count, rows) shuffles of `values` that keep each within its `stratum`."""
    shuffled = np.argsort(stratum + rng.random((count, len(stratum))), axis=1)
    return values[shuffled[:, np.argsort(np.argsort(stratum, kind="stable"))]]


def permutation_p(null: np.ndarray, observed: np.ndarray | float) -> np.ndarray:
    """Return ``(1 + #{null >= observed}) / (1 + #null)`` for each observed statistic.

    Counting the observed labelling keeps the test valid (Phipson and Smyth 2010). A tie, to
    within rounding, counts against the effect.
    """
    below = np.searchsorted(np.sort(null), observed - 1e-9 * np.abs(observed) - 1e-12)
    return (1 + len(null) - below) / (1 + len(null))


def site_noise(
    residuals: np.ndarray, site: np.ndarray, degrees_of_freedom: np.ndarray
) -> np.ndarray:
    """Return each site's standard deviation of noise, relative to the whole cohort's.

    Parameters
    ----------
    residuals : (row, measure) array
    site : (row,) int array
    degrees_of_freedom : (site,) array
        Of each site's residuals.
    """
    squares = divide(residuals**2, (residuals**2).sum(axis=0)).sum(axis=1)
    share = divide(np.bincount(site, squares, len(degrees_of_freedom)), squares.sum())
    prior = SITE_PRIOR_DEGREES_OF_FREEDOM
    return np.sqrt((share * degrees_of_freedom.sum() + prior) / (degrees_of_freedom + prior))


@dataclass(frozen=True, eq=False)
class Noise:
    """Residuals that show the measures' covariance, and that no relabelling changes.

    The fields are the arguments of `covariance.whitener`.
    """

    residuals: np.ndarray
    degrees_of_freedom: float
    holds_effect: bool = False

    def whitener(self, columns: np.ndarray) -> np.ndarray:
        """Return the matrix that whitens those measures."""
        return whitener(self.residuals[:, columns], self.degrees_of_freedom, self.holds_effect)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A (measure,) `value`, and the (patient, measure) `influence` of each patient on it.

    The influences sum to 0, and their squares sum to the value's variance.
    """

    value: np.ndarray
    influence: np.ndarray

    @classmethod
    def of_ratio(cls, numerators: np.ndarray, denominators: np.ndarray) -> "Estimate":
        """Estimate the ratio of two sums over patients, from their (patient, measure) terms."""
        total = denominators.sum(axis=0)
        value = divide(numerators.sum(axis=0), total)
        return cls(value, divide(numerators - denominators * value, total))

    @property
    def standard_error(self) -> np.ndarray:
        """(measure,)."""
        return np.linalg.norm(self.influence, axis=0)


@dataclass(frozen=True)
class RateChanges:
    """For each measure, the change in its yearly rate that goes with treatment.

    `margin` is half the 95% interval. All are NaN for a measure with too few patients.
    """

    change: np.ndarray
    standard_error: np.ndarray
    margin: np.ndarray


@dataclass(frozen=True, eq=False)
class Contrast(ABC):
    """The patients who carry information on the effect, in the form described above.

    Attributes
    ----------
    scores, information : (patient, measure) arrays
    signs : (patient,) array
    site : (patient,) int array, sorted
    """

    scores: np.ndarray
    information: np.ndarray
    signs: np.ndarray
    site: np.ndarray
    noise: Noise

    @abstractmethod
    def relabel(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, patient) signs, as they could have been without an effect."""

    @abstractmethod
    def pattern_statistic(self, signs: np.ndarray, whitened: np.ndarray) -> np.ndarray:
        """Return the squared length of the signed sum of `whitened`, for each row of `signs`."""

    def relative_variance(self, signs: np.ndarray) -> np.ndarray:
        """Return the variance of each relabelling's sum, where the observed one's is 1."""
        return np.ones(len(signs))

    def among(self, rows: np.ndarray) -> "Contrast":
        """Return the same test on the patients that the mask `rows` selects."""
        by_patient = (name for name, own in vars(self).items() if isinstance(own, np.ndarray))
        return replace(self, **{name: getattr(self, name)[rows] for name in by_patient})

    def expected_size(self, columns: np.ndarray) -> np.ndarray:
        """Return the (patient,) size that scores in those measures have, up to one factor."""
        return np.sqrt(self.information[:, columns].mean(axis=1))

    def relabellings(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield `count` relabellings, a few hundred at a time, which bounds the memory."""
        for done in range(0, count, RELABELLINGS_AT_ONCE):
            yield self.relabel(min(RELABELLINGS_AT_ONCE, count - done), rng)

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        """Return the patients' whitened scores in those measures, with outlying ones shortened."""
        vectors = self.scores[:, columns] @ self.noise.whitener(columns)
        size = divide(np.linalg.norm(vectors, axis=1), self.expected_size(columns))
        if not size.any():
            return vectors
        heaviest = HEAVIEST_TIMES_90TH_CENTILE * np.quantile(size[size > 0], 0.9, method="lower")
        return vectors * np.minimum(divide(heaviest, size), 1)[:, None]

    def pattern_p(
        self, columns: np.ndarray, rng: np.random.Generator, count: int = RELABELLINGS
    ) -> float:
        """Test for a change of any pattern in those measures, as Hotelling's T² does."""
        whitened = self.whitened(columns)
        null = [self.pattern_statistic(signs, whitened) for signs in self.relabellings(count, rng)]
        observed = self.pattern_statistic(self.signs[None], whitened)
        return float(permutation_p(np.concatenate(null), observed)[0])

    def familywise_p(self, rng: np.random.Generator, count: int = RELABELLINGS) -> np.ndarray:
        """Test each measure against each relabelling's largest (Westfall and Young's max-T)."""
        scaled = divide(self.scores, np.linalg.norm(self.scores, axis=0))
        largest = [
            np.abs(signs @ scaled).max(axis=1) / np.sqrt(self.relative_variance(signs))
            for signs in self.relabellings(count, rng)
        ]
        return permutation_p(np.concatenate(largest), np.abs(self.signs @ scaled))

    @property
    def change(self) -> Estimate:
        """The change in each measure's yearly rate."""
        return Estimate.of_ratio(self.signs[:, None] * self.scores, self.information)

    def rate_changes(self) -> RateChanges:
        """Estimate each measure's change, with a jackknife error that suits few, unequal patients.

        The t interval has Kish's effective number of patients, less one, as degrees of freedom.
        """
        estimate, total = self.change, self.information.sum(axis=0)
        left_out = divide(estimate.influence * total, total - self.information)
        change, error = estimate.value, np.linalg.norm(left_out, axis=0)
        effective_patients = divide(total**2, (self.information**2).sum(axis=0))
        known = np.where(effective_patients > 1.5, 1, np.nan)
        margin = error * special.stdtrit(np.maximum(effective_patients - 1, 1), 0.975)
        return RateChanges(change * known, error * known, margin * known)


@dataclass(frozen=True, eq=False)
class SignFlipContrast(Contrast):
    """Each patient's scores have mean 0 without an effect, so the null flips their sign.

    Attributes
    ----------
    along_offsets : (patient, offset) array
        Each patient's share of the regressor along their site's offsets, in orthonormal
        coordinates. The residuals are orthogonal to the offsets, so a flipped regressor loses its
        part along them, and its sum would vary too little without this correction.
    along_step : (patient,) array
        The same along the step of pseudoatrophy, which all sites share.
    """

    along_offsets: np.ndarray
    along_step: np.ndarray

    @classmethod
    def plain(
        cls, scores: np.ndarray, information: np.ndarray, site: np.ndarray, noise: Noise
    ) -> "SignFlipContrast":
        """Build it from scores whose variance needs no correction."""
        patients, information = len(scores), np.broadcast_to(information, scores.shape)
        nothing = np.zeros((patients, 1))
        return cls(scores, information, np.ones(patients), site, noise, nothing, nothing[:, 0])

    def among(self, rows: np.ndarray) -> Contrast:
        share = self.information[rows].max(axis=1).sum() / self.information.max(axis=1).sum()
        rescaled = replace(
            self,
            along_offsets=self.along_offsets / np.sqrt(share),
            along_step=self.along_step / np.sqrt(share),
        )
        return Contrast.among(rescaled, rows)

    def relabel(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(0, 2, (count, len(self.signs))) * 2.0 - 1

    def relative_variance(self, signs: np.ndarray) -> np.ndarray:
        parts = (signs[:, rows] @ self.along_offsets[rows] for rows in runs_of(self.site))
        lost = sum(np.square(part).sum(axis=1) for part in parts)
        return np.maximum(1 - lost - np.square(signs @ self.along_step), 1e-6)

    def pattern_statistic(self, signs: np.ndarray, whitened: np.ndarray) -> np.ndarray:
        return np.square(signs @ whitened).sum(axis=1) / self.relative_variance(signs)


@dataclass(frozen=True, eq=False)
class PermutationContrast(Contrast):
    """The signs are the arms, centred within strata, and the null permutes them within strata.

    Attributes
    ----------
    stratum : (patient,) int array
    weight : (patient,) array
        What each patient's follow-up is worth, whatever their arm.
    """

    stratum: np.ndarray
    weight: np.ndarray

    def expected_size(self, columns: np.ndarray) -> np.ndarray:
        return np.sqrt(self.weight)

    def relabel(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return permuted_within(self.signs, self.stratum, count, rng)

    def pattern_statistic(self, signs: np.ndarray, whitened: np.ndarray) -> np.ndarray:
        # Without each patient's own square, an arm that is merely noisier does not stand out
        # (Chen and Qin 2010).
        own = signs**2 @ np.square(whitened).sum(axis=1)
        return np.square(signs @ whitened).sum(axis=1) - own
