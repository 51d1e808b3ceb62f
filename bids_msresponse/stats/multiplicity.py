"""P-values that allow for several tests."""

import numpy as np
import pandas as pd

from bids_msresponse.stats.contrast import permutation_p


def min_p(statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each test's p-value alone, and family-wise (Westfall and Young 1993).

    `statistics` is (1 + relabelling, test), with the observed ones first. Every row is turned into
    p-values against the others, and a test's family-wise p-value is the share of rows whose
    smallest is at most its own.
    """
    every = np.column_stack([permutation_p(column, column) for column in statistics.T])
    smallest = every.min(axis=1)
    alone = [permutation_p(column[1:], column[0]) for column in statistics.T]
    return np.array(alone), (smallest[:, None] <= every[0]).mean(axis=0)


def holm(p_values: pd.Series) -> pd.Series:
    """Return Holm's (1979) adjusted p-values. A missing one stays so, and counts as no test."""
    ordered = p_values.astype(float).dropna().sort_values()
    adjusted = (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1)
    return adjusted.reindex(p_values.index)
