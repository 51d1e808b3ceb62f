"""Splits by patient, the AUC over them, and its interval for new patients."""

from dataclasses import dataclass

import numba
import numpy as np
import pandas as pd
from scipy import optimize, stats

from bids_msresponse.stats.periods import Periods
from bids_msresponse.stats.series import ratio

FOLDS = 5
Z95 = float(stats.norm.ppf(0.975))

# Each patient both trains and tests, which at worst (with no signal) doubles the AUC's variance.
CROSS_VALIDATION_INFLATION = 2.0


def held_out_patients(
    periods: Periods, patients: int, splits: int, rng: np.random.Generator, folds: int = FOLDS
) -> np.ndarray:
    """(split, patient) test sets. Each `folds` in a row share out every site and class."""
    rows = np.bincount(periods.patient, minlength=patients)
    kind = np.round(
        2
        * ratio(np.bincount(periods.patient, 1 + periods.label + 2 * periods.site, patients), rows)
    )
    repeats = -(-splits // folds)
    rank = np.argsort(np.argsort(kind + rng.random((repeats, patients)), axis=1), axis=1)
    return (rank[:, None] % folds == np.arange(folds)[:, None]).reshape(-1, patients)[:splits]


@numba.njit(cache=True, nogil=True)
def _pairs(
    scores: np.ndarray, test: np.ndarray, label: np.ndarray, site: np.ndarray, patient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    won, played = np.zeros(scores.shape), np.zeros(scores.shape)
    for split in range(len(scores)):
        rows = np.flatnonzero(test[split])
        for position, a in enumerate(rows):
            for b in rows[position + 1 :]:
                if site[b] != site[a]:
                    break
                if label[a] != label[b] and patient[a] != patient[b]:
                    lead = (scores[split, a] - scores[split, b]) * (1 if label[a] else -1)
                    outcome = 0.5 if abs(lead) < 1e-9 else 1.0 * (lead > 0)
                    won[split, a] += outcome
                    won[split, b] += outcome
                    played[split, a] += 1
                    played[split, b] += 1
    return won, played


@dataclass(frozen=True, eq=False)
class Performance:
    """How treated test periods ranked against untreated ones of other patients at their site."""

    periods: Periods
    won: np.ndarray
    played: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, test: np.ndarray, periods: Periods) -> "Performance":
        return cls(periods, *_pairs(scores, test, periods.label, periods.site, periods.patient))

    @property
    def auc(self) -> float:
        return float(self.won.sum() / self.played.sum()) if self.played.any() else np.nan

    @property
    def split_aucs(self) -> np.ndarray:
        pairs = self.played.sum(axis=1)
        return self.won.sum(axis=1)[pairs > 0] / pairs[pairs > 0]

    @property
    def influence(self) -> np.ndarray:
        """How far each patient moves the AUC (DeLong's components, summed within patients)."""
        won, played = self.won.sum(axis=0), self.played.sum(axis=0)
        return np.bincount(self.periods.patient, ratio(won - self.auc * played, played.sum() / 2))

    def interval(self) -> tuple[float, float]:
        """95% limits: the AUCs from which this one is within sampling error of new patients.

        The variance follows the AUC as in Hanley and McNeil, so the limits hold near 1, and is
        scaled up to the observed one where that is larger.
        """
        auc, counted = self.auc, self.played.any(axis=0)
        if np.isnan(auc):
            return np.nan, np.nan
        m, n = (np.sum(counted & (self.periods.label == c)) for c in (False, True))

        def variance(a: float) -> float:
            shape = 1 + ((m + n) / 2 - 1) * ((1 - a) / (2 - a) + a / (1 + a))
            return a * (1 - a) * shape / (m * n)

        scale = max(float(ratio(np.square(self.influence).sum(), np.array(variance(auc)))), 1)

        def excess(a: float) -> float:
            inflation = 1 + (CROSS_VALIDATION_INFLATION - 1) * 4 * a * (1 - a)
            return (a - auc) ** 2 - Z95**2 * inflation * scale * variance(a)

        inside = min(max(auc, 1e-9), 1 - 1e-9)
        low = optimize.brentq(excess, 0, inside) if auc > 0 else 0.0
        return low, optimize.brentq(excess, inside, 1) if auc < 1 else 1.0


def mean_interval(values: np.ndarray) -> tuple[float, float, float]:
    """The paper's mean over splits and its 95% interval, which says nothing of new patients."""
    splits = pd.Series(values, dtype=float)
    mean, margin = splits.mean(), Z95 * splits.sem()
    return mean, mean - margin, mean + margin


def out_of_fold(scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Each period's mean score over the splits that held it out."""
    times = test.sum(axis=0)
    return np.where(times > 0, ratio((scores * test).sum(axis=0), times), np.nan)


def classification(
    scores: np.ndarray, test: np.ndarray, label: np.ndarray
) -> dict[str, np.ndarray]:
    """Each split's figures when a score above 0 means treated; one-class splits are dropped."""
    called = scores > 1e-9
    counts = np.array(
        [(test & (called == c) & (label == t)).sum(axis=1) for c in (1, 0) for t in (1, 0)], float
    )
    tp, fp, fn, tn = counts[:, (counts[0] + counts[2] > 0) & (counts[1] + counts[3] > 0)]
    return {
        "accuracy": (tp + tn) / (tp + tn + fp + fn),
        "sensitivity": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "f_score": 2 * tp / (2 * tp + fp + fn),
        "matthews": ratio(
            tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
        ),
    }


def roc_curve(scores: np.ndarray, test: np.ndarray, label: np.ndarray) -> dict[str, np.ndarray]:
    """The mean ROC curve over splits, with the 95% interval of that mean."""
    rates, curves = np.linspace(0, 1, 51), []
    for score, rows in zip(scores, test, strict=True):
        treated, untreated = score[rows & label], score[rows & ~label]
        if len(treated) and len(untreated):
            cuts = np.unique(score[rows])[::-1, None]
            false, true = (np.append(0, (x >= cuts).mean(axis=1)) for x in (untreated, treated))
            curves.append(np.interp(rates, false, true))
    mean, margin = np.mean(curves, axis=0), Z95 * np.std(curves, axis=0) / np.sqrt(len(curves))
    return {
        "false_positive_rate": rates,
        "true_positive_rate": mean,
        "low": mean - margin,
        "high": mean + margin,
    }
