"""A synthetic clinic's doctors.

They switch the patients who do badly, scan those who relapse, and give up on a drug that fails. So
treatment is confounded by the disease in all the ways that it is in a real archive.
"""

import numpy as np
from scipy.special import expit

from bids_msresponse.simulate.clinic.course import FIRST_LINE, MONTH, YEARS, Course, Practice


class Doctors:
    """The state of each patient's care, and each month's decisions on scans and drugs."""

    def __init__(self, course: Course, practice: Practice, rng: np.random.Generator) -> None:
        self.course, self.practice, self.rng = course, practice, rng
        patients = len(course.entry)
        self.next_scan = course.entry.copy()
        self.unseen_lesions, self.lesions_at_last_scan = np.zeros((2, patients), int)
        self.drug, self.next_drug = np.full((2, patients), FIRST_LINE)
        self.change_month, self.started = np.full((2, patients), -1)
        self.eagerness = rng.normal(0, 0.4, patients)  # The patient's wishes, which no table holds.

    def _chance(self, probability: np.ndarray | float) -> np.ndarray:
        return self.rng.random(len(self.drug)) < probability

    def _plan(self, who: np.ndarray, drug: np.ndarray | int, month: np.ndarray | int) -> None:
        self.next_drug = np.where(who, drug, self.next_drug)
        self.change_month = np.where(who, month, self.change_month)

    def begin_month(self, month: int) -> None:
        """Make the changes of drug that were planned, and book a scan after each start."""
        changing = (self.change_month == month) & self.course.followed[month]
        starting = changing & (self.next_drug != FIRST_LINE)
        self.drug = np.where(changing, self.next_drug, self.drug)
        self.started = np.where(starting, month, self.started)
        soon = month + self.rng.integers(4, 10, len(self.drug))
        self.next_scan = np.where(starting, soon, self.next_scan)

    def end_month(self, month: int) -> None:
        """Scan those who are due, and decide on the month's relapses and scans."""
        course, practice, rng, size = self.course, self.practice, self.rng, len(self.drug)
        relapsed, followed = course.relapsed[month], course.followed[month]
        prompted = relapsed & (month > course.entry) & self._chance(practice.prompted_scans)
        soon = np.minimum(self.next_scan, month + rng.integers(0, 3, size))
        self.next_scan = np.where(prompted, soon, self.next_scan)
        scanned = course.scanned[month] = followed & (self.next_scan <= month)
        self.next_scan = np.where(scanned, month + rng.integers(8, 19, size), self.next_scan)
        self.unseen_lesions += course.lesions[month]
        new = self.unseen_lesions * (month > course.entry)

        relapses = course.relapsed[max(month - 11, 0) : month + 1].sum(axis=0)
        activity = (
            1.1 * np.minimum(relapses, 2)
            + 0.45 * np.minimum(new, 4)
            + 0.15 * np.minimum(self.lesions_at_last_scan, 3)
        )
        odds = -2.1 + practice.switching * (activity - 1.4) + self.eagerness
        odds += 0.08 * (month * MONTH - YEARS / 2) - 0.02 * (course.age - 38)
        free = followed & (month > course.entry) & (self.change_month <= month)
        switching = scanned & self._chance(expit(odds))
        switching |= relapsed & self._chance(practice.switches_without_scan * practice.switching)
        # The first drug is the stronger in the doctors' eyes, so it goes to the more active.
        choice = np.where(self._chance(expit(0.4 + 0.3 * (activity - 2))), 0, 1)
        self._plan(free & switching & (self.started < 0), choice, month + rng.integers(1, 4, size))

        failing = scanned & (month - self.started > 12) & ((relapses > 0) | (new > 1))
        stopping = free & failing & (self.drug != FIRST_LINE)
        stopping &= self._chance(practice.stopping_on_failure)
        self._plan(stopping, np.where(self._chance(0.6), 1 - self.drug, FIRST_LINE), month + 1)

        self.lesions_at_last_scan = np.where(scanned, new, self.lesions_at_last_scan)
        self.unseen_lesions = np.where(scanned, 0, self.unseen_lesions)
