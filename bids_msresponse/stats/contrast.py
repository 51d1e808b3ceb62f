"""The test that gives the verdict, for either design.

Each patient contributes a vector over measures. The statistic is the squared length of their
whitened, signed sum. Its null flips one sign per patient, or permutes arms within sites.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from bids_msresponse.stats.covariance import clip_limits, whitener
from bids_msresponse.stats.nuisance import Lines, Nuisance
from bids_msresponse.stats.periods import Periods
from bids_msresponse.stats.series import ratio, site_rows, summing

RELABELLINGS = 9999
CHUNK = 500
HEAVIEST = 3.0  # Times the 90th centile: the most that one patient's contribution counts.
MIN_NOISE_FREEDOM = 10
SITE_PRIOR_FREEDOM = 10


def permuted_within(
    values: np.ndarray, site: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` shuffles of `values` that keep each within its (sorted) site."""
    return values[np.argsort(site + rng.random((count, len(site))), axis=1)]


def exceedance(null: np.ndarray, seen: np.ndarray | float) -> np.ndarray:
    """The permutation p-value of each statistic in `seen`; ties count against it."""
    below = np.searchsorted(np.sort(null), seen - 1e-9 * np.abs(seen) - 1e-12)
    return (1 + len(null) - below) / (1 + len(null))


@dataclass(frozen=True)
class Estimates:
    """Per measure, the change in yearly rate that goes with treatment."""

    change: np.ndarray
    error: np.ndarray
    margin: np.ndarray
    """Half the 95% interval."""


@dataclass(frozen=True, eq=False)
class Contrast(ABC):
    contributions: np.ndarray
    """(patient, measure), of the patients that carry information."""
    information: np.ndarray
    """(patient, measure): a signed contribution's expectation per unit of effect."""
    signs: np.ndarray
    site: np.ndarray
    noise: np.ndarray
    """Rows with the measures' covariance. No relabelling changes it."""
    freedom: float
    holds_effect: bool

    @abstractmethod
    def relabel(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, patient) signs as they could have been without an effect."""

    @abstractmethod
    def statistic(self, signs: np.ndarray, whitened: np.ndarray) -> np.ndarray: ...

    def variance(self, signs: np.ndarray) -> np.ndarray:
        """Of each relabelling's sum, relative to the observed one's."""
        return np.ones(len(signs))

    def among(self, rows: np.ndarray) -> "Contrast":
        """The same test on some of the patients."""
        own = {
            name: getattr(self, name)[rows]
            for name in ("contributions", "information", "signs", "site")
        }
        return replace(self, **own)

    def _relabellings(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return (self.relabel(min(CHUNK, count - done), rng) for done in range(0, count, CHUNK))

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        white = whitener(self.noise[:, columns], self.freedom, self.holds_effect)
        vectors = self.contributions[:, columns] @ white
        expected = np.sqrt(self.information[:, columns].mean(axis=1)) / np.abs(self.signs)
        size = ratio(np.linalg.norm(vectors, axis=1), expected)
        if not size.any():
            return vectors
        heaviest = HEAVIEST * np.quantile(size[size > 0], 0.9, method="lower")
        return vectors * np.minimum(ratio(heaviest, size), 1)[:, None]

    def p_value(
        self, columns: np.ndarray, rng: np.random.Generator, count: int = RELABELLINGS
    ) -> float:
        whitened = self.whitened(columns)
        null = [self.statistic(signs, whitened) for signs in self._relabellings(count, rng)]
        return float(
            exceedance(np.concatenate(null), self.statistic(self.signs[None], whitened))[0]
        )

    def familywise_p(self, rng: np.random.Generator, count: int = RELABELLINGS) -> np.ndarray:
        """Each measure against the largest of all under relabelling (max-T)."""
        scaled = ratio(self.contributions, np.linalg.norm(self.contributions, axis=0))
        largest = [
            np.abs(signs @ scaled).max(axis=1) / np.sqrt(self.variance(signs))
            for signs in self._relabellings(count, rng)
        ]
        return exceedance(np.concatenate(largest), np.abs(self.signs @ scaled))

    def estimates(self) -> Estimates:
        """With errors from leaving out one patient at a time, which suit few, unequal patients."""
        signed, total = self.signs[:, None] * self.contributions, self.information.sum(axis=0)
        change = ratio(signed.sum(axis=0), total)
        pulls = ratio(signed - self.information * change, total - self.information)
        error = np.linalg.norm(pulls, axis=0)
        effective = ratio(total**2, (self.information**2).sum(axis=0))
        known = np.where(effective > 1.5, 1, np.nan)
        margin = error * stats.t.ppf(0.975, np.maximum(effective - 1, 1))
        return Estimates(change * known, error * known, margin * known)


@dataclass(frozen=True, eq=False)
class BeforeAfter(Contrast):
    absorbed: np.ndarray
    """(patient, offset): how much of a patient's regressor the site's offsets could take up."""

    def among(self, rows: np.ndarray) -> Contrast:
        share = self.information[rows].max(axis=1).sum() / self.information.max(axis=1).sum()
        return Contrast.among(replace(self, absorbed=self.absorbed[rows] / np.sqrt(share)), rows)

    def relabel(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(0, 2, (count, len(self.signs))) * 2.0 - 1

    def variance(self, signs: np.ndarray) -> np.ndarray:
        # Residuals are orthogonal to the offsets, so a flipped regressor loses its part along them.
        taken = (signs[:, rows] @ self.absorbed[rows] for rows in site_rows(self.site))
        lost = sum(np.square(part).sum(axis=1) for part in taken)
        return np.maximum(1 - lost, 1e-6)

    def statistic(self, signs: np.ndarray, whitened: np.ndarray) -> np.ndarray:
        return np.square(signs @ whitened).sum(axis=1) / self.variance(signs)


@dataclass(frozen=True, eq=False)
class TwoArm(Contrast):
    def relabel(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return permuted_within(self.signs, self.site, count, rng)

    def statistic(self, signs: np.ndarray, whitened: np.ndarray) -> np.ndarray:
        # Without each patient's own square, an arm that is merely noisier does not stand out.
        own = signs**2 @ np.square(whitened).sum(axis=1)
        return np.square(signs @ whitened).sum(axis=1) - own


def _site_noise(noise: np.ndarray, site: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Each site's noise relative to the cohort's, given the rows' sites and the sites' freedom."""
    energy = ratio(noise**2, (noise**2).sum(axis=0)).sum(axis=1)
    share = ratio(np.bincount(site, energy, len(freedom)), energy.sum()) * freedom.sum()
    return np.sqrt((share + SITE_PRIOR_FREEDOM) / (freedom + SITE_PRIOR_FREEDOM))


def before_after(nuisance: Nuisance, values: np.ndarray) -> BeforeAfter:
    """Does each patient's course bend at the start of treatment?"""
    series, lines = nuisance.series, nuisance.lines
    visit_site, fullest = series.site[series.patient], nuisance.example[nuisance.fullest]
    hinge = np.maximum(series.years, 0)[:, None] * lines.seen
    bend, left = nuisance.residuals(hinge), nuisance.residuals(values)
    # A patient's residuals shrink together, so they stay orthogonal to that patient's line.
    limit = clip_limits(left)
    worst = np.maximum.reduceat(np.abs(left), series.by_patient.indptr[:-1])
    left *= np.minimum(ratio(limit, worst), 1)[series.patient]
    freedom = series.by_site @ lines.freedom[:, fullest]
    scale = _site_noise(left, visit_site, freedom)[visit_site, None]
    bend, left = bend / scale, left / scale

    information = np.broadcast_to(series.by_patient @ bend**2, worst.shape)
    informative = information.max(axis=1) > 1e-9
    along = series.by_patient @ (np.eye(nuisance.width)[series.acquisition] * bend[:, [fullest]])
    for site, precision in enumerate(nuisance.information()[nuisance.fullest]):
        rows = series.site == site
        along[rows] = np.linalg.solve(np.linalg.cholesky(precision), along[rows].T).T
    noise, spare = left, freedom.sum() - series.spanning.sum()
    if spare >= MIN_NOISE_FREEDOM:  # Without each patient's own bend, the noise holds no effect.
        own = lines.residuals(hinge)
        bent = ratio(series.by_patient @ (own * left), series.by_patient @ own**2)
        noise = left - own * bent[series.patient]
    return BeforeAfter(
        contributions=(series.by_patient @ (bend * left))[informative],
        information=information[informative],
        signs=np.ones(informative.sum()),
        site=series.site[informative],
        noise=noise[left.any(axis=1)],
        freedom=freedom.sum() if noise is left else spare,
        holds_effect=noise is left,
        absorbed=ratio(along[informative], np.sqrt(information[:, fullest].sum())),
    )


def _centred(values: np.ndarray, weight: np.ndarray, site: np.ndarray) -> np.ndarray:
    total = summing(site, site.max() + 1)
    return values - ratio(total @ (weight * values), total @ weight)[site]


def two_arm(nuisance: Nuisance, periods: Periods, values: np.ndarray) -> TwoArm:
    """Do the arms' rates differ after randomisation? Nothing but `signs` depends on the arms."""
    series, site = nuisance.series, periods.site
    clean, seen = nuisance.corrected(values), nuisance.lines.seen
    during = periods.lines(series, seen)
    earlier = Lines(
        np.where(series.years <= 0, series.patient, -1), len(series.site), series.years, seen
    )
    # Long follow-up is worth more, up to the point where patients' own rates differ.
    typical = np.median(during.precision.max(axis=1))
    weight, prior_weight = (
        precision / (precision + typical)
        for precision in (during.precision, earlier.precision[periods.patient])
    )
    rate = _centred(during.slopes(clean), weight, site)
    prior = _centred(earlier.slopes(clean)[periods.patient], prior_weight, site) * prior_weight
    prior = _centred(prior, weight, site)
    rate -= prior * ratio((weight * prior * rate).sum(axis=0), (weight * prior**2).sum(axis=0))
    noise = np.where(np.abs(rate) > 1e-10, rate, 0) * np.sqrt(weight)
    limit = clip_limits(noise)
    noise = np.clip(noise, -limit, limit)
    freedom = np.maximum(np.bincount(site) - 1, 0)
    scale = _site_noise(noise, site, freedom)[site, None]
    arm = periods.label[:, None].astype(float)
    signs = _centred(arm, np.ones_like(arm), site)[:, 0]
    both = signs != 0
    information = np.broadcast_to(weight * (signs[:, None] / scale) ** 2, rate.shape)
    return TwoArm(
        contributions=_centred(noise * np.sqrt(weight) / scale**2, np.ones_like(arm), site)[both],
        information=information[both],
        signs=signs[both],
        site=site[both],
        noise=noise / scale,
        freedom=freedom.sum(),
        holds_effect=True,
    )
