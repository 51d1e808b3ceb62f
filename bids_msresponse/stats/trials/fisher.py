"""The paper's simulated trials: Fisher's exact test of the predicted against the true class."""

from functools import cache

import numpy as np
import pandas as pd
import scipy

from bids_msresponse.stats.classifiers.evaluation import TIE, Z95
from bids_msresponse.stats.periods import Periods

SUBSETS = 500
SMALLEST_SHARE, SIZES = 0.15, 22
"""As in Kanber et al. 2019, whose Figure 5 runs from 19 to 124 patients."""


@cache
def exact_p(tp: int, fp: int, fn: int, tn: int) -> float:
    """Return the chance of a table with these margins that is no likelier than this one.

    That is `scipy.stats.fisher_exact`, two-sided, which the `metrics` part of
    ``benchmarks/speed.py`` shows to be slower.
    """
    chances = scipy.stats.hypergeom.pmf(np.arange(tp + fp + 1), tp + fp + fn + tn, tp + fn, tp + fp)
    return float(chances[chances <= chances[tp] * (1 + 1e-9)].sum())


def random_trials(
    scores: np.ndarray, periods: Periods, patients: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Classify random subsets of `size` of the `patients`, by their (period,) held-out `scores`.

    Subsets larger than the cohort are drawn with replacement.

    Returns
    -------
    (subset, 4) int array
        True and false positives, then false and true negatives.
    """
    cell = np.where(scores > TIE, 0, 2) + ~periods.treated
    known = np.isfinite(scores)
    counts = np.bincount(4 * periods.patient[known] + cell[known], minlength=4 * patients)
    kinds, frequency = np.unique(counts.reshape(-1, 4), axis=0, return_counts=True)
    if size > patients:
        return rng.multinomial(size, frequency / patients, SUBSETS) @ kinds
    return rng.multivariate_hypergeometric(frequency, size, SUBSETS) @ kinds


def odds_ratios(counts: np.ndarray) -> dict[str, float]:
    """Return the mean odds ratio of `random_trials`, and the 95% limits of that mean.

    Half a count in each cell (Haldane and Anscombe's correction) keeps it finite.
    """
    tp, fp, fn, tn = counts.T + 0.5
    odds = tp * tn / (fp * fn)
    mean, margin = odds.mean(), Z95 * odds.std() / np.sqrt(len(odds))
    return {"odds_ratio": mean, "odds_ratio_low": mean - margin, "odds_ratio_high": mean + margin}


def fisher_trials(
    scores: np.ndarray, periods: Periods, patients: int, alpha: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the paper's Figure 5: odds ratio and power against the number of patients."""
    rows = []
    sizes = np.linspace(SMALLEST_SHARE * patients, patients, SIZES).round().astype(int)
    for size in np.unique(sizes):
        counts = random_trials(scores, periods, patients, size, rng)
        found = sum(exact_p(*table) <= alpha for table in counts.tolist())
        low, high = scipy.stats.binomtest(found, SUBSETS).proportion_ci(method="wilson")
        power = {"power": found / SUBSETS, "power_low": low, "power_high": high}
        rows.append({"patients": size} | power | odds_ratios(counts))
    return pd.DataFrame(rows)
