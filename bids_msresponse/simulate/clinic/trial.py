"""A synthetic randomised trial, in patients with the synthetic clinic's disease."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from bids_msresponse.cohort.schema import YEAR_DAYS
from bids_msresponse.simulate.clinic.archive import (
    MONTH_DAYS,
    SCAN_DAY,
    START_DAY,
    Clinic,
    events_table,
    visits_table,
)
from bids_msresponse.simulate.clinic.course import (
    FIRST_LINE,
    Course,
    Drug,
    Practice,
    simulate_course,
    true_slowing,
)
from bids_msresponse.simulate.clinic.regions import Regions

BASELINE_MONTH = 24
"""The disease runs this long first. Treatment starts a week after that month's scan."""
PLACEBO = Drug("placebo")


@dataclass(frozen=True)
class Trial:
    """A trial of `drugs` against placebo.

    Attributes
    ----------
    block : tuple of int
        The patients of each arm in a block, placebo first. By default, one each.
    months : tuple of int
        Of the scans, from baseline.
    stratified : bool
        Whether blocks are within the `stratum`, which is of those with the more active disease.
    """

    patients: int = 160
    drugs: tuple[Drug, ...] = (Drug("alphamab"),)
    block: tuple[int, ...] = ()
    months: tuple[int, ...] = (0, 6, 12, 18, 24)
    sites: int = 1
    stratified: bool = False
    yearly_dropout: float = 0.0
    regions: Regions = field(default_factory=Regions.of_atlas)


@dataclass(frozen=True, eq=False)
class TrialData:
    """A trial's tables, as `group` takes them, and each arm's true slowing of each end point."""

    visits: pd.DataFrame
    events: pd.DataFrame
    truth: dict[str, dict[str, float]]


class _Investigators:
    """Randomises in permuted blocks, and scans on schedule."""

    def __init__(self, trial: Trial, course: Course, rng: np.random.Generator) -> None:
        self.trial, self.course = trial, course
        activity = course.lesion_rate[BASELINE_MONTH] * rng.lognormal(0, 0.5, trial.patients)
        self.active = activity > np.quantile(activity, 0.6)
        numbers = np.arange(FIRST_LINE, len(trial.drugs))
        block = np.repeat(numbers, trial.block or 1)
        self.drug, self.arm = np.full((2, trial.patients), FIRST_LINE)
        for stratum in (False, True):
            rows = np.flatnonzero((self.active & trial.stratified) == stratum)
            blocks = rng.permuted(np.tile(block, (len(rows), 1)), axis=1)
            self.arm[rows] = blocks.ravel()[: len(rows)]

    def begin_month(self, month: int) -> None:
        self.drug = np.where(month > BASELINE_MONTH, self.arm, FIRST_LINE)

    def end_month(self, month: int) -> None:
        due = month - BASELINE_MONTH in self.trial.months
        self.course.scanned[month] = self.course.followed[month] & due


def simulate_trial(trial: Trial, seed: int) -> TrialData:
    """Simulate one trial. Patients drop out twice as often while their disease is active."""
    rng = np.random.default_rng([seed, 5])

    @cache  # Asked again below, for the arms that they drew.
    def investigators(course: Course) -> _Investigators:
        return _Investigators(trial, course, rng)

    entry, months = np.full(trial.patients, BASELINE_MONTH), BASELINE_MONTH + max(trial.months) + 1
    practice = Practice(yearly_dropout=trial.yearly_dropout)
    course = simulate_course(entry, months, trial.drugs, practice, investigators, rng)
    clinic = Clinic(trial.patients, regions=trial.regions, scanners_change=False)
    visits, (patient, month) = visits_table(clinic, course, rng), np.nonzero(course.scanned.T)
    days = (month - BASELINE_MONTH - 1) * MONTH_DAYS + SCAN_DAY - START_DAY
    names = np.array([drug.name for drug in (*trial.drugs, PLACEBO)])
    visits = visits.drop(columns=["age_at_visit", "duration_at_visit"]).assign(
        years_from_treatment=np.round(days / YEAR_DAYS, 3),
        site=[f"site{n + 1:02d}" for n in rng.integers(0, trial.sites, trial.patients)[patient]],
        arm=names[investigators(course).arm[patient]],
        stratum=np.where(investigators(course).active[patient], "active", "quiet"),
        age=course.age[patient].round(1),
    )
    truth = {d.name: true_slowing(course, d, PLACEBO, k) for k, d in enumerate(trial.drugs)}
    return TrialData(visits, events_table(course, rng), truth)
