"""A synthetic clinic's doctors.

They switch the patients who do badly, scan those who relapse, and give up on a drug that fails. So
treatment is confounded by the disease in all the ways that it is in a real archive.
"""

import numpy as np
from scipy.special import expit

from bids_msresponse.simulate.clinic.course import (
    FIRST_LINE,
    MONTH,
    USUAL_AGE,
    YEARS,
    Course,
    Practice,
)

# The shortest and the longest delays, in months.
SCAN_TO_SCAN = (8, 18)
RELAPSE_TO_SCAN = (0, 2)
DECISION_TO_START = (1, 3)
START_TO_SCAN = (4, 9)
TRIES_OTHER_DRUG = 0.6
"""The chance that a patient who stops one drug starts the other."""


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
        self.next_scan = np.where(starting, self._in_months(month, START_TO_SCAN), self.next_scan)

    def end_month(self, month: int) -> None:
        """Scan those who are due, and decide on the month's relapses and scans."""
        course = self.course
        scanned = course.scanned[month] = self._scan(month)
        self.unseen_lesions += course.lesions[month]
        new_lesions = self.unseen_lesions * (month > course.entry)
        yearly_relapses = course.relapsed[max(month - 11, 0) : month + 1].sum(axis=0)

        undecided = course.followed[month] & (month > course.entry) & (self.change_month <= month)
        self._consider_starting(month, undecided, yearly_relapses, new_lesions)
        self._consider_stopping(month, undecided, yearly_relapses, new_lesions)

        self.lesions_at_last_scan = np.where(scanned, new_lesions, self.lesions_at_last_scan)
        self.unseen_lesions = np.where(scanned, 0, self.unseen_lesions)

    def _in_months(self, month: int, delay: tuple[int, int]) -> np.ndarray:
        """Draw a month for each patient, between the two ends of the `delay` from this one."""
        return month + self.rng.integers(*delay, len(self.drug), endpoint=True)

    def _scan(self, month: int) -> np.ndarray:
        """Return who is scanned this month, and book their next scans."""
        course = self.course
        prompted = course.relapsed[month] & (month > course.entry)
        prompted &= self._chance(self.practice.prompted_scans)
        soon = np.minimum(self.next_scan, self._in_months(month, RELAPSE_TO_SCAN))
        self.next_scan = np.where(prompted, soon, self.next_scan)
        scanned = course.followed[month] & (self.next_scan <= month)
        self.next_scan = np.where(scanned, self._in_months(month, SCAN_TO_SCAN), self.next_scan)
        return scanned

    def _consider_starting(
        self, month: int, undecided: np.ndarray, relapses: np.ndarray, new_lesions: np.ndarray
    ) -> None:
        """Plan a first switch, by a logistic model whose coefficients are made up.

        Switches are likelier with more active disease, in later years and in younger patients.
        """
        course, practice = self.course, self.practice
        activity = (
            1.1 * np.minimum(relapses, 2)
            + 0.45 * np.minimum(new_lesions, 4)
            + 0.15 * np.minimum(self.lesions_at_last_scan, 3)
        )
        log_odds = -2.1 + practice.switching * (activity - 1.4) + self.eagerness
        log_odds += 0.08 * (month * MONTH - YEARS / 2) - 0.02 * (course.age - USUAL_AGE)
        switching = course.scanned[month] & self._chance(expit(log_odds))
        without_scan = self._chance(practice.switches_without_scan * practice.switching)
        switching |= course.relapsed[month] & without_scan
        # The first drug is the stronger in the doctors' eyes, so it goes to the more active.
        choice = np.where(self._chance(expit(0.4 + 0.3 * (activity - 2))), 0, 1)
        starting = undecided & switching & (self.started < 0)
        self._plan(starting, choice, self._in_months(month, DECISION_TO_START))

    def _consider_stopping(
        self, month: int, undecided: np.ndarray, relapses: np.ndarray, new_lesions: np.ndarray
    ) -> None:
        """Plan to leave a drug under which the disease is still active after a year."""
        active = (relapses > 0) | (new_lesions > 1)
        failing = self.course.scanned[month] & (month - self.started > 12) & active
        stopping = undecided & failing & (self.drug != FIRST_LINE)
        stopping &= self._chance(self.practice.stopping_on_failure)
        next_drug = np.where(self._chance(TRIES_OTHER_DRUG), 1 - self.drug, FIRST_LINE)
        self._plan(stopping, next_drug, month + 1)
