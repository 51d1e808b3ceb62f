"""The paper's simulated trials: Fisher's exact test of predicted against true period."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

from bids_msresponse.stats.evaluation import Z95
from bids_msresponse.stats.periods import Periods

SUBSETS = 500


@cache
def _exact_p(tp: int, fp: int, fn: int, tn: int) -> float:
    """Two-sided: the chance of a table with these margins that is no likelier than this one."""
    chances = stats.hypergeom.pmf(np.arange(tp + fp + 1), tp + fp + fn + tn, tp + fn, tp + fp)
    return float(chances[chances <= chances[tp] * (1 + 1e-9)].sum())


def random_trials(
    scores: np.ndarray, periods: Periods, patients: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """(subset, 4) counts of true and false positives, then false and true negatives.

    Subsets larger than the cohort are drawn with replacement.
    """
    cell = np.where(scores > 1e-9, 0, 2) + ~periods.label
    known = np.isfinite(scores)
    counts = np.bincount(4 * periods.patient[known] + cell[known], minlength=4 * patients)
    kinds, frequency = np.unique(counts.reshape(-1, 4), axis=0, return_counts=True)
    if size > patients:
        return rng.multinomial(size, frequency / patients, SUBSETS) @ kinds
    return rng.multivariate_hypergeometric(frequency, size, SUBSETS) @ kinds


def odds_ratios(counts: np.ndarray) -> dict[str, float]:
    """The mean over subsets and its interval. Half a count in each cell keeps it finite."""
    tp, fp, fn, tn = counts.T + 0.5
    odds = tp * tn / (fp * fn)
    mean, margin = odds.mean(), Z95 * odds.std() / np.sqrt(len(odds))
    return {"odds_ratio": mean, "odds_ratio_low": mean - margin, "odds_ratio_high": mean + margin}


def fisher_trials(
    scores: np.ndarray, periods: Periods, patients: int, alpha: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Odds ratio and power, from 15% of the cohort to all of it."""
    rows = []
    for size in np.unique(np.linspace(0.15 * patients, patients, 22).round().astype(int)):
        counts = random_trials(scores, periods, patients, size, rng)
        found = sum(_exact_p(*table) <= alpha for table in counts.tolist())
        low, high = stats.binomtest(found, SUBSETS).proportion_ci(method="wilson")
        power = {"power": found / SUBSETS, "power_low": low, "power_high": high}
        rows.append({"patients": size} | power | odds_ratios(counts))
    return pd.DataFrame(rows)
