"""The scans at which a patient could have started the drug, and what was then decided.

Nothing after a scan's three months of grace decides whether it is a time zero. A patient has one at
each such scan until they start the drug, so they can be a comparator several times, and later a
starter.
"""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from bids_msresponse.cohort.histories import Histories
from bids_msresponse.stats.panel import Panel

GRACE_YEARS = 0.25
"""A start this soon after a scan was decided at it."""
RELAPSE_YEARS = 0.25
"""A scan this soon after a relapse shows a swollen brain, and was often made because of it."""
FOLLOW_UP_YEARS = 4.5
STAYED, STOPPED = -1, -2
"""In place of the number of a drug that was started."""


@dataclass(frozen=True, eq=False)
class TimeZeros:
    """One row for each scan, in the order of the panel's visits. All fields are (row,) arrays.

    Attributes
    ----------
    visit, patient, years
        The scan's number in the panel, its patient, and its time on that patient's clock.
    decision
        The number of the drug that was started after it, or `STAYED` or `STOPPED`.
    decided_by
        The time of that start, or else the end of the grace period.
    current, years_on_current
        The treatment at the scan, as from `Histories.current`.
    """

    visit: np.ndarray
    patient: np.ndarray
    years: np.ndarray
    decision: np.ndarray
    decided_by: np.ndarray
    current: np.ndarray
    years_on_current: np.ndarray

    @classmethod
    def at_every_scan(cls, panel: Panel, histories: Histories) -> "TimeZeros":
        """Find what followed each scan, before the next one and within the grace period."""
        patient, years = panel.patient, panel.years
        following = pd.Series(years).groupby(patient).shift(-1).fillna(np.inf).to_numpy()
        until = np.minimum(years + GRACE_YEARS, following)

        def within(times: np.ndarray) -> np.ndarray:
            return (times >= years[:, None]) & (times < until[:, None])

        starts = histories.start[patient]
        first_start = np.where(within(starts), starts, np.inf)
        started = np.isfinite(first_start).any(axis=1)
        unchanged = np.where(within(histories.end[patient]).any(axis=1), STOPPED, STAYED)
        drug = histories.drug[patient, first_start.argmin(axis=1)]
        return cls(
            np.arange(len(years)),
            patient,
            years,
            np.where(started, drug, unchanged),
            np.minimum(first_start.min(axis=1), until),
            *histories.current(patient, years),
        )

    def __len__(self) -> int:
        return len(self.visit)

    def where(self, rows: np.ndarray) -> "TimeZeros":
        """Return the rows that a mask selects."""
        return TimeZeros(*(getattr(self, field.name)[rows] for field in fields(self)))
