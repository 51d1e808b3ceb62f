"""The periods that get a slope: before and after the start, or a trial's follow-up."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_msresponse.stats.nuisance import Lines, Nuisance
from bids_msresponse.stats.series import Series

BASELINE_YEARS = 0.25  # A scan this shortly before randomisation starts the trial period.
UNKNOWABLE = 1e3  # Times a slope's own variance, from an offset that nothing reveals.


def after_start(series: Series) -> np.ndarray:
    """The visits of the later period. One on the first day of treatment ends the earlier."""
    after = series.years > 0
    if series.treated is None:
        return after
    years = pd.Series(series.years)
    baseline = years.where(~after).groupby(series.patient).transform("max").to_numpy()
    return after | ((series.years == baseline) & (baseline >= -BASELINE_YEARS))


@dataclass(frozen=True, eq=False)
class Periods:
    """One row per period with visits on two days or more, in the patients' order."""

    of_visit: np.ndarray
    patient: np.ndarray
    site: np.ndarray
    post: np.ndarray
    label: np.ndarray
    """What classifiers predict: the period is on treatment."""
    steps: np.ndarray
    """What each acquisition's unit offset adds to the period's slope, and to its patient's."""

    def __len__(self) -> int:
        return len(self.patient)

    def lines(self, series: Series, seen: np.ndarray) -> Lines:
        return Lines(self.of_visit, len(self), series.years, seen)

    def named(self, series: Series) -> pd.DataFrame:
        rows = series.patients.iloc[self.patient].reset_index(drop=True)
        rows = rows.assign(period=np.where(self.post, "post", "pre"))
        return rows[["participant_id", "site", "period"]]


def find_periods(series: Series, nuisance: Nuisance | None = None) -> Periods:
    """With `nuisance`, a period is dropped if its slope cannot be told from a change of scanner."""
    group, groups = 2 * series.patient + after_start(series), 2 * len(series.site)
    lines = Lines(group, groups, series.years, np.ones((len(group), 1)))
    precision = lines.precision[:, 0]
    keep = precision > 1e-12
    if series.treated is not None:
        keep[::2] = False
    used = np.eye(series.acquisition.max() + 1)[series.acquisition]
    steps = lines.slopes(used)
    if nuisance is not None:
        covariance = np.linalg.inv(nuisance.information()[nuisance.fullest])
        for site, uncertainty in enumerate(covariance):
            rows = np.repeat(series.site == site, 2)
            added = ((steps[rows] @ uncertainty) * steps[rows]).sum(axis=1)
            keep[rows] &= added * precision[rows] < UNKNOWABLE
    patient, post = np.divmod(np.flatnonzero(keep), 2)
    label = post == 1 if series.treated is None else series.treated[patient]
    of_visit = np.where(keep[group], np.cumsum(keep)[group] - 1, -1)
    overall = Lines(series.patient, len(series.site), series.years, lines.seen).slopes(used)
    steps = np.hstack([steps[keep], overall[patient]])
    return Periods(of_visit, patient, series.site[patient], post == 1, label, steps)


def slopes_or_nan(lines: Lines, values: np.ndarray) -> np.ndarray:
    return np.where(lines.precision > 1e-12, lines.slopes(values), np.nan)


def trajectories(slopes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The paper's features: each slope's sign, summed over left and right. Missing counts as 0."""
    signs = (slopes > 1e-10).astype(np.float32) - (slopes < -1e-10)
    return np.clip(signs @ sides.astype(np.float32), -2, 2).astype(np.int8)
