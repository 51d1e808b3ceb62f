"""Per cent brain volume change, as SIENA gives it, turned into volumes."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.other_tools.structures import SINCE_PREVIOUS, UNSTATED
from bids_msresponse.errors import InputError

NOMINAL_ML = 1000.0
"""Every patient's volume at the visit that their changes count from."""
LARGEST_PERCENT = 50
LEAST_PAIRS = 8
LEAST_CORRELATION, MARGIN_Z = 0.5, 2.5
"""Of successive changes from one baseline, and the standard errors by which it must be missed."""


def _refuse_intervals(change: pd.Series, patient: pd.Series) -> None:
    """Refuse values that are plainly each from the previous visit, and not from the first.

    They would show a loss that stops. Successive changes from one baseline share its error and the
    patient's rate, so they correlate by 0.5 or more. Successive intervals hardly do.
    """
    known = change[change.notna() & (change != 0)]
    departures = known - known.groupby(known.groupby(patient).cumcount()).transform("mean")
    pairs = pd.concat([departures, departures.groupby(patient).shift()], axis=1).dropna()
    if len(pairs) < LEAST_PAIRS:
        return
    correlation = pairs.corr().to_numpy()[0, 1]
    fisher_z, error = np.arctanh(correlation), 1 / np.sqrt(len(pairs) - 3)
    if np.tanh(fisher_z + MARGIN_Z * error) < LEAST_CORRELATION:
        raise InputError(
            "pbvc seems to be counted from each previous visit, and not from the first. Head it "
            "pbvc_from_previous if so, and pbvc_from_baseline if not."
        )


def _before_first_value(change: pd.Series, patient: pd.Series) -> pd.Series:
    """Return the visits that could be the baseline, of patients who have no 0 to mark it."""
    begun = change.notna().groupby(patient).cummax()
    if change.name == SINCE_PREVIOUS:
        marked = change.groupby(patient).transform("first") == 0
        return ~begun & begun.groupby(patient).shift(-1, fill_value=False) & ~marked
    marked = (change == 0).groupby(patient).transform("any")
    return ~begun & begun.groupby(patient).transform("any") & ~marked


def unclear_baselines(change: pd.Series, patient: pd.Series) -> int:
    """Return how many patients have several visits that their changes could count from."""
    return int((_before_first_value(change, patient).groupby(patient).sum() > 1).sum())


def brain_from_change(change: pd.Series, patient: pd.Series) -> pd.Series:
    """Return `brain_ml` from a column of `structures.CHANGES`, for visits in order of time.

    The baseline is the visit with a change of 0, or else the only one that it could be. Where it
    could be several, none gets a volume: too late a guess would show a fast loss that then slows.
    A missing interval breaks the chain, and leaves the later visits without a volume.
    """
    if (outside := change.abs() > LARGEST_PERCENT).any():
        raise InputError(
            f"A pbvc of {change[outside].iloc[0]:g} is no per cent change. Correct it."
        )
    if change.name == UNSTATED:
        _refuse_intervals(change, patient)
    candidates = _before_first_value(change, patient)
    baseline = candidates & (candidates.groupby(patient).transform("sum") == 1)
    ratio = 1 + change.mask(baseline, 0) / 100
    if change.name == SINCE_PREVIOUS:
        begun = ratio.notna().groupby(patient).cummax()
        ratio = ratio[begun].groupby(patient).cumprod(skipna=False)
    return NOMINAL_ML * ratio.reindex(change.index)
