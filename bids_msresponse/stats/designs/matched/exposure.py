"""How much of each drug a patient has had by each later visit, since each time zero.

A drug prevents a share of the damage, so it does more in a year of active disease than in a quiet
one. The lesions that still appear on it show how active the disease is, so a year on a drug counts
by them. For new lesions themselves, that makes the effect exactly a rate ratio. It matters because
comparators switch when their disease is at its most active.
"""

from dataclasses import dataclass

import numpy as np

from bids_msresponse.stats.designs.matched.archive import Archive
from bids_msresponse.stats.designs.matched.time_zeros import TimeZeros

QUIET_YEAR = 0.1
"""What a year without a new lesion counts for, in lesions. A drug may leave none at all."""


@dataclass(frozen=True, eq=False)
class Exposure:
    """One class of drugs. Each field has an entry for each pair of a time zero and a later visit.

    Attributes
    ----------
    years : array
        Taken so far.
    dose : array
        Those years, each counted by the activity of the disease in it.
    started : bool array
    """

    years: np.ndarray
    dose: np.ndarray
    started: np.ndarray


def _years_taken(start: np.ndarray, end: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Return the years up to `at` within (row, course) intervals; two at once count once."""
    end = np.minimum(end, at[:, None])
    reached = np.maximum.accumulate(np.where(start < end, end, -np.inf), axis=1)
    already = np.column_stack([np.full(len(at), -np.inf), reached[:, :-1]])
    return np.maximum(end - np.maximum(start, already), 0).sum(axis=1)


def exposure(
    archive: Archive, drugs: list[int], zeros: TimeZeros, row: np.ndarray, visit: np.ndarray
) -> Exposure:
    """Return the exposure to `drugs` of each pair of a `row` of `zeros` and a later `visit`.

    Only courses that start from the time zero on count. One that was already under way is part of
    staying.
    """
    histories, panel = archive.histories, archive.study.panel
    every_row, every_visit, first = archive.later_visits(zeros)
    patient, at = zeros.patient[every_row], panel.years[every_visit]
    start = histories.start[patient]
    counted = np.isin(histories.drug[patient], drugs) & (start >= zeros.years[every_row, None])
    start = np.where(counted, start, np.inf)
    years = _years_taken(start, histories.end[patient], at)

    # The first of each row's visits is its time zero, where nothing has been taken.
    taken = np.maximum(np.diff(years, prepend=0), 0)
    dose = np.cumsum(taken * (archive.activity[every_visit] + QUIET_YEAR))
    pair = first[row] + visit - zeros.visit[row]
    started = (start < at[:, None]).any(axis=1)
    return Exposure(years[pair], dose[pair] - dose[first[row]], started[pair])
