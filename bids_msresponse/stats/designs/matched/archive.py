"""A clinic's visits and histories, ready for a trial of any of its drugs to be emulated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import STEROID_DAYS
from bids_msresponse.cohort.histories import Histories, clock
from bids_msresponse.cohort.measures import is_volume, linearised
from bids_msresponse.cohort.schema import in_order
from bids_msresponse.stats.arrays import divide, less_part_along
from bids_msresponse.stats.designs.matched.time_zeros import (
    FOLLOW_UP_YEARS,
    RELAPSE_YEARS,
    TimeZeros,
)
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division
from bids_msresponse.stats.study import Study

NEW_LESIONS = ("new_lesion_count", "lesion_count", "new_lesion_ml", "lesion_ml")
"""The first of these that a table has stands for the activity that each scan showed."""


@dataclass(frozen=True, eq=False)
class Archive:
    """Every admitted visit, in years from the patient's first.

    `settled_years` is how long after a time zero, or any start, follow-up begins.
    """

    study: Study
    histories: Histories
    settled_years: float

    @classmethod
    def of(cls, visits: pd.DataFrame, settled_years: float) -> "Archive":
        """Build it from rows of the cohort table that have histories."""
        visits = in_order(visits.assign(years_from_treatment=clock(visits)))
        panel = Panel.of(visits)
        study = Study(visits, panel, linearised(visits), Division.at_start(panel))
        return cls(study, Histories.of(visits), settled_years)

    @cached_property
    def scans(self) -> TimeZeros:
        """Every visit as a time zero."""
        return TimeZeros.at_every_scan(self.study.panel, self.histories)

    @cached_property
    def calendar(self) -> np.ndarray:
        """(visit,): the middle of the year of the patient's first visit, plus the time since.

        That is all that a site's table tells of dates.
        """
        return self.study.visits["first_visit_year"].to_numpy() + 0.5 + self.study.panel.years

    @cached_property
    def _after_steroids(self) -> np.ndarray:
        """(visit,): whether steroids had just shrunk the brain."""
        days = self.study.visits.reindex(columns=["days_since_steroids"]).to_numpy()[:, 0]
        return days <= STEROID_DAYS

    @cached_property
    def usable(self) -> np.ndarray:
        """(visit,): whether it is clear of steroids and of any start, as follow-up must be."""
        patient, years = self.study.panel.patient, self.study.panel.years
        since_start = years[:, None] - self.histories.start[patient]
        settling = ((since_start > 0) & (since_start < self.settled_years)).any(axis=1)
        return ~self._after_steroids & ~settling

    @cached_property
    def corrected(self) -> np.ndarray:
        """(visit, measure): without the offsets, and without the swelling that follows a relapse.

        Such scans are more often a comparator's, so their swelling would hide a comparator's
        atrophy. Dropping them would hide it too, since they belong to those who do badly. So their
        mean departure from their patient's own line is taken out, as a scanner's offset is.
        """
        study, panel = self.study, self.study.panel
        relapses = self.histories.relapses.count(
            panel.patient, panel.years - RELAPSE_YEARS, panel.years
        )
        volumes = np.array(list(map(is_volume, study.measures.names)), float)
        swollen = np.outer((relapses > 0) & ~self._after_steroids, volumes)
        shrunk = np.outer(self._after_steroids, volumes)
        # The coefficient of `swollen`, adjusted for the lines, the offsets and `shrunk`.
        regressor = less_part_along(*map(study.offsets.residuals, (swollen, shrunk)))
        swelling = divide((regressor * study.corrected).sum(axis=0), (regressor**2).sum(axis=0))
        return study.corrected - swollen * swelling

    @cached_property
    def precision(self) -> np.ndarray:
        """(visit,): the precision of the slope that would follow it as a time zero, in years²."""
        return self.follow_up(self.scans)[0].precision[:, 0]

    @cached_property
    def activity_measure(self) -> str | None:
        """The measure whose rise from scan to scan shows new lesions, if there is one."""
        return next((name for name in NEW_LESIONS if name in self.study.measures.names), None)

    def _rise(self, values: np.ndarray) -> pd.Series:
        """Return the rise in `values` since each patient's previous visit that shows lesions."""
        measures, patient = self.study.measures, self.study.panel.patient
        shows = np.isfinite(measures.values[:, measures.names.index(str(self.activity_measure))])
        total = pd.Series(values).where(shows)
        return total - total.groupby(patient).ffill().groupby(patient).shift()

    @cached_property
    def new_lesions(self) -> pd.Series:
        """(visit,): the new lesions that each scan showed, as the doctor saw them, offsets and all.

        Where only a volume of lesions is known, its typical rise counts as one.
        """
        measures, name = self.study.measures, str(self.activity_measure)
        new = self._rise(measures.values[:, measures.names.index(name)]).clip(lower=0)
        return new if name.endswith("count") else new / np.nan_to_num(new[new > 0].median(), nan=1)

    @cached_property
    def activity(self) -> np.ndarray:
        """(visit,): new lesions a year up to each visit. Where unknown, it is the usual rate."""
        years = self._rise(self.study.panel.years)
        rate = (self.new_lesions / years.where(years > 0)).groupby(self.study.panel.patient).bfill()
        return rate.fillna(self.new_lesions.sum() / max(years.sum(), 1)).to_numpy()

    def later_visits(self, zeros: TimeZeros) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pair each time zero with itself and all of its patient's later visits.

        Returns each pair's row of `zeros`, each pair's visit, and each row's first pair.
        """
        past_last_visit = np.searchsorted(self.study.panel.patient, zeros.patient, side="right")
        counts = past_last_visit - zeros.visit
        row, first = np.repeat(np.arange(len(zeros)), counts), np.cumsum(counts) - counts
        return row, np.arange(len(row)) + (zeros.visit - first)[row], first

    def follow_up(
        self, zeros: TimeZeros, present: np.ndarray | None = None
    ) -> tuple[LineFits, np.ndarray]:
        """Pair each time zero with its later, usable visits, up to `FOLLOW_UP_YEARS`.

        They go on through any change of treatment, since comparators who do badly are the ones who
        switch.

        Parameters
        ----------
        present : (visit, measure) bool array, optional
            A pair has a measure if both its visits do.

        Returns
        -------
        lines : LineFits
            One for each time zero, through its pairs, in years from it.
        visit : (pair,) int array
            Each pair's later visit.
        """
        panel = self.study.panel
        row, visit, _ = self.later_visits(zeros)
        elapsed = panel.years[visit] - zeros.years[row]
        kept = self.usable[visit] & (elapsed >= self.settled_years) & (elapsed <= FOLLOW_UP_YEARS)
        row, visit = row[kept], visit[kept]
        both = None if present is None else present[visit] & present[zeros.visit[row]]
        return LineFits(row, len(zeros), elapsed[kept], both), visit
