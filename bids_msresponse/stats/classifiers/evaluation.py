"""How well held-out scores separate the classes: the AUC, its interval, and the usual metrics.

Throughout, `scores` and the mask `test` are (split, period) arrays, and `treated` is (period,).
"""

from dataclasses import dataclass

import numba
import numpy as np
import pandas as pd
from scipy import optimize, special

from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.periods import Periods

Z95 = float(special.ndtri(0.975))
TIE = 1e-9
"""Scores closer than this are equal, whatever the rounding."""
CROSS_VALIDATION_INFLATION = 2.0
"""Each patient both trains and tests, which with no signal doubles the AUC's variance."""


@numba.njit(cache=True, nogil=True)
def _compare_pairs(
    scores: np.ndarray, test: np.ndarray, treated: np.ndarray, site: np.ndarray, patient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each period's concordant pairs, with ties as half, and all its pairs, by split."""
    concordant, pairs = np.zeros(scores.shape), np.zeros(scores.shape)
    for split in range(len(scores)):
        rows = np.flatnonzero(test[split])
        for position, a in enumerate(rows):
            for b in rows[position + 1 :]:
                if site[b] != site[a]:
                    break
                if treated[a] != treated[b] and patient[a] != patient[b]:
                    lead = (scores[split, a] - scores[split, b]) * (1 if treated[a] else -1)
                    outcome = 0.5 if abs(lead) < TIE else 1.0 * (lead > 0)
                    concordant[split, a] += outcome
                    concordant[split, b] += outcome
                    pairs[split, a] += 1
                    pairs[split, b] += 1
    return concordant, pairs


@dataclass(frozen=True, eq=False)
class Concordance:
    """The AUC, as the share of pairs in which the treated period has the higher score.

    A pair is a treated and an untreated test period, of different patients at one site. Comparing
    across sites, as `sklearn.metrics.roc_auc_score` would, rewards a model for knowing the site.

    Attributes
    ----------
    concordant, pairs : (split, period) arrays
        The pairs that each period is in.
    """

    periods: Periods
    concordant: np.ndarray
    pairs: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, test: np.ndarray, periods: Periods) -> "Concordance":
        """Count the pairs among each split's test periods."""
        counts = _compare_pairs(scores, test, periods.treated, periods.site, periods.patient)
        return cls(periods, *counts)

    @property
    def auc(self) -> float:
        """Over all splits; NaN where there is no pair."""
        return float(self.concordant.sum() / self.pairs.sum()) if self.pairs.any() else np.nan

    @property
    def split_aucs(self) -> np.ndarray:
        """The AUC of each split that has a pair."""
        pairs = self.pairs.sum(axis=1)
        return self.concordant.sum(axis=1)[pairs > 0] / pairs[pairs > 0]

    @property
    def influence(self) -> np.ndarray:
        """How far each patient moves the AUC: DeLong et al.'s (1988) components, by patient."""
        concordant, pairs = self.concordant.sum(axis=0), self.pairs.sum(axis=0)
        components = divide(concordant - self.auc * pairs, pairs.sum() / 2)
        return np.bincount(self.periods.patient, components)

    def interval(self) -> tuple[float, float]:
        """Return 95% limits for the AUC in new patients.

        They are the values a with ``(auc - a)² <= z² * inflation(a) * variance(a)``: Newcombe's
        (2006) score interval, with Hanley and McNeil's (1982) variance, which holds near 1. That
        variance is scaled up to DeLong's where his is larger.
        """
        auc, counted = self.auc, self.pairs.any(axis=0)
        if np.isnan(auc):
            return np.nan, np.nan
        m, n = (np.sum(counted & (self.periods.treated == c)) for c in (False, True))

        def variance(a: float) -> float:
            shape = 1 + ((m + n) / 2 - 1) * ((1 - a) / (2 - a) + a / (1 + a))
            return a * (1 - a) * shape / (m * n)

        scale = max(float(divide(np.square(self.influence).sum(), np.array(variance(auc)))), 1)

        def excess(a: float) -> float:
            inflation = 1 + (CROSS_VALIDATION_INFLATION - 1) * 4 * a * (1 - a)
            return (a - auc) ** 2 - Z95**2 * inflation * scale * variance(a)

        inside = min(max(auc, 1e-9), 1 - 1e-9)
        low = optimize.brentq(excess, 0, inside) if auc > 0 else 0.0
        high = optimize.brentq(excess, inside, 1) if auc < 1 else 1.0
        return low, high


def mean_interval(values: np.ndarray) -> tuple[float, float, float]:
    """Return the paper's mean over splits, with 95% limits that say nothing of new patients."""
    splits = pd.Series(values, dtype=float)
    mean, margin = splits.mean(), Z95 * splits.sem()
    return mean, mean - margin, mean + margin


def classification_metrics(
    scores: np.ndarray, test: np.ndarray, treated: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each metric's value in every split that has both classes. Above 0 is called treated.

    These are scikit-learn's metrics, for all splits at once. Calling it for each split takes longer
    than the whole analysis: see the `metrics` part of ``benchmarks/speed.py``.
    """
    called = scores > TIE
    cells = called & treated, called & ~treated, ~called & treated, ~called & ~treated
    counts = np.array([(test & cell).sum(axis=1) for cell in cells], float)
    has_both_classes = (test & treated).any(axis=1) & (test & ~treated).any(axis=1)
    tp, fp, fn, tn = counts[:, has_both_classes]
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return {
        "accuracy": (tp + tn) / (tp + tn + fp + fn),
        "sensitivity": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "f_score": 2 * tp / (2 * tp + fp + fn),
        "matthews": divide(tp * tn - fp * fn, np.sqrt(margins)),
    }


def roc_curve(scores: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """Return the (2, threshold) false and true positive rates of one split's (period,) arrays.

    scikit-learn's would add a second to every analysis, for its import and its checks.

    Examples
    --------
    >>> roc_curve(np.array([3, 2, 2, 1]), np.array([True, True, False, False])).tolist()
    [[0.0, 0.0, 0.5, 1.0], [0.0, 0.5, 1.0, 1.0]]
    """
    thresholds = np.append(np.inf, np.unique(scores)[::-1])
    classes = np.sort(scores[~treated]), np.sort(scores[treated])
    return np.array([1 - np.searchsorted(own, thresholds) / len(own) for own in classes])


def mean_roc_curve(
    model: str, scores: np.ndarray, test: np.ndarray, treated: np.ndarray
) -> pd.DataFrame:
    """Return the vertical mean of the splits' ROC curves, with the 95% limits of that mean."""
    rates, curves = np.linspace(0, 1, 51), []
    for score, rows in zip(scores, test, strict=True):
        if 0 < treated[rows].sum() < rows.sum():
            false_rate, true_rate = roc_curve(score[rows], treated[rows])
            curves.append([0, *np.interp(rates, false_rate, true_rate)])
    mean, margin = np.mean(curves, axis=0), Z95 * np.std(curves, axis=0) / np.sqrt(len(curves))
    return pd.DataFrame(
        {
            "model": model,
            "false_positive_rate": [0, *rates],  # A curve may rise at once from the corner.
            "true_positive_rate": mean,
            "low": mean - margin,
            "high": mean + margin,
        }
    )
