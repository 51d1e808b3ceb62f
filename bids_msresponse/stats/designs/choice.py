"""Which design a cohort table has, and the timing that its histories give it."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.histories import (
    Histories,
    has_histories,
    with_days_since_steroids,
    with_start_of,
)
from bids_msresponse.cohort.schema import in_order
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.designs.before_after import BeforeAfter
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.designs.matched.design import Matched
from bids_msresponse.stats.designs.randomised.arms import arm_names
from bids_msresponse.stats.designs.randomised.design import MultiArm, Randomised


def choose_design(table: pd.DataFrame, settings: Analysis) -> type[Design]:
    """Return the matched design if a drug is named, a trial's given arms, or before-after."""
    if settings.drug:
        return Matched
    arms = len(arm_names(table))
    if arms > 2:
        return MultiArm
    return Randomised if arms == 2 or settings.control_arm else BeforeAfter


def with_timing_from_histories(table: pd.DataFrame, settings: Analysis) -> pd.DataFrame:
    """Return the table `in_order`, with what its histories say of steroids and of the start.

    The start is that of the drug named. With none named and no other timing, it is that of the only
    drug that anyone started after their first visit, if there is just one.
    """
    table, drugs = with_days_since_steroids(table), settings.drug
    if not has_histories(table):
        return in_order(table)
    if not drugs and table["years_from_treatment"].isna().all():
        histories = Histories.of(table)
        started = np.unique(histories.drug[np.isfinite(histories.start) & (histories.start >= 0)])
        drugs = (histories.drugs[started[0]],) if len(started) == 1 else ()
    return in_order(with_start_of(table, drugs) if drugs else table)
