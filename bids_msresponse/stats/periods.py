"""The periods that get a slope: before and after time zero, or a trial's follow-up."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.offsets import OffsetModel
from bids_msresponse.stats.panel import Panel

BASELINE_YEARS = 0.25
"""A scan this shortly before randomisation starts the follow-up, as trials' protocols allow."""
UNKNOWABLE = 1e3
"""A slope is lost if an offset's uncertainty adds this many times its own variance."""


@dataclass(frozen=True, eq=False)
class Division:
    """How a design divides each patient's visits into an earlier and a later period.

    Attributes
    ----------
    later : (visit,) bool array
        Whether the visit is in the later period.
    compared, treated : (patient, 2) bool arrays
        Whether the earlier and the later period enter the comparison, and whether each counts as
        treated.
    """

    later: np.ndarray
    compared: np.ndarray
    treated: np.ndarray

    @classmethod
    def at_start(cls, panel: Panel) -> "Division":
        """Untreated up to time zero, and treated after it. A visit on that day is untreated."""
        both = np.ones((panel.n_patients, 2), bool)
        return cls(panel.years > 0, both, both & [False, True])

    @classmethod
    def follow_up(cls, panel: Panel, treated: np.ndarray) -> "Division":
        """Only the time from baseline on, which is treated for the (patient,) `treated`."""
        after = panel.years > 0
        last_before = pd.Series(panel.years).where(~after).groupby(panel.patient).transform("max")
        baseline = (panel.years == last_before) & (last_before >= -BASELINE_YEARS)
        compared = np.tile([False, True], (panel.n_patients, 1))
        return cls(after | baseline.to_numpy(), compared, compared & treated[:, None])


@dataclass(frozen=True, eq=False)
class Periods:
    """One row for each compared period that has visits on two days, in the patients' order.

    Attributes
    ----------
    of_visit : (visit,) int array
        Each visit's period, or -1.
    patient, site : (period,) int arrays
    post : (period,) bool array
        Whether it is the later period.
    treated : (period,) bool array
        The class that classifiers predict.
    offset_slopes : (period, 2 * acquisitions) array
        What an offset of 1 in each acquisition adds to the period's slope, and then to the slope
        through all of its patient's visits.
    """

    of_visit: np.ndarray
    patient: np.ndarray
    site: np.ndarray
    post: np.ndarray
    treated: np.ndarray
    offset_slopes: np.ndarray

    def __len__(self) -> int:
        return len(self.patient)

    def lines(self, panel: Panel, present: np.ndarray | None = None) -> LineFits:
        """Return one line for each period, through the (visit, measure) values `present`."""
        return LineFits(self.of_visit, len(self), panel.years, present)

    def labels(self, panel: Panel) -> pd.DataFrame:
        """Return each period's `participant_id`, `site` and `period` (pre or post)."""
        rows = panel.patients.iloc[self.patient].reset_index(drop=True)
        rows = rows.assign(period=np.where(self.post, "post", "pre"))
        return rows[["participant_id", "site", "period"]]


def find_periods(panel: Panel, division: Division, offsets: OffsetModel | None = None) -> Periods:
    """Return the compared periods that have a slope.

    With `offsets`, a period is dropped if its slope cannot be told from a change of acquisition.
    """
    group = 2 * panel.patient + division.later
    lines = LineFits(group, 2 * panel.n_patients, panel.years)
    keep = lines.has_slope[:, 0] & division.compared.ravel()
    indicators = np.eye(panel.max_acquisitions)[panel.acquisition]
    offset_slopes = lines.slopes(indicators)
    if offsets is not None:
        for site, covariance in enumerate(np.linalg.inv(offsets.information)):
            rows = np.repeat(panel.site == site, 2)
            added = ((offset_slopes[rows] @ covariance) * offset_slopes[rows]).sum(axis=1)
            keep[rows] &= added * lines.precision[rows, 0] < UNKNOWABLE
    patient, post = np.divmod(np.flatnonzero(keep), 2)
    overall = panel.patient_lines().slopes(indicators)
    return Periods(
        of_visit=np.where(keep[group], np.cumsum(keep)[group] - 1, -1),
        patient=patient,
        site=panel.site[patient],
        post=post == 1,
        treated=division.treated.ravel()[keep],
        offset_slopes=np.hstack([offset_slopes[keep], overall[patient]]),
    )
