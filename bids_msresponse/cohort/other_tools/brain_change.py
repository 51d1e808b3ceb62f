"""Per cent brain volume change, as SIENA gives it, turned into volumes."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.other_tools.structures import SINCE_PREVIOUS, UNSTATED
from bids_msresponse.errors import InputError

NOMINAL_ML = 1000.0
"""Every patient's volume at the visit that their changes count from."""
LARGEST_PERCENT = 50
LEAST_PAIRS, MARGIN_Z = 8, 2.5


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
    if np.arctanh(correlation) + MARGIN_Z / np.sqrt(len(pairs) - 3) < np.arctanh(0.5):
        raise InputError(
            "pbvc seems to be counted from each previous visit, and not from the first. Head it "
            "pbvc_from_previous if so, and pbvc_from_baseline if not."
        )


def brain_from_change(change: pd.Series, patient: pd.Series) -> pd.Series:
    """Return `brain_ml` from a column of `structures.CHANGES`, for visits in order of time.

    Unless one of a patient's visits has a change of 0, the one before their first value is the
    baseline. A missing interval breaks the chain, and leaves the later visits without a volume.
    """
    if (outside := change.abs() > LARGEST_PERCENT).any():
        raise InputError(
            f"A pbvc of {change[outside].iloc[0]:g} is no per cent change. Correct it."
        )
    if change.name == UNSTATED:
        _refuse_intervals(change, patient)
    begun = change.notna().groupby(patient).cummax()
    stated = change.groupby(patient).transform("first") == 0
    baseline = ~begun & begun.groupby(patient).shift(-1, fill_value=False) & ~stated
    ratio = 1 + change.mask(baseline, 0) / 100
    if change.name == SINCE_PREVIOUS:
        ratio = ratio[begun | baseline].groupby(patient).cumprod(skipna=False)
    return NOMINAL_ML * ratio.reindex(change.index)
