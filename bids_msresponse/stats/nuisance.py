"""Each patient's own level and rate, and the offsets that acquisitions add.

Offsets are estimated within patients, with no treatment term. Measures that are missing at the same
visits share one least-squares problem, so missing values are left out exactly, never imputed.
"""

import numpy as np
from scipy import sparse

from bids_msresponse.stats.series import Series, ratio, summing

RIDGE = 1e-7  # Sets offsets that no patient's visits can reveal to zero.


class Lines:
    """Least-squares lines in time through groups of visits (group -1: in none)."""

    def __init__(self, group: np.ndarray, groups: int, years: np.ndarray, seen: np.ndarray) -> None:
        self.group, self.total = group, summing(group, groups)
        seen = seen * (group >= 0)[:, None].astype(float)
        self.count = self.total @ seen
        middle = ratio(self.total @ (seen * years[:, None]), self.count)
        self.centred = seen * (years[:, None] - middle[group])
        self.precision = self.total @ self.centred**2
        self.seen = seen
        self.mean_weight = ratio(seen, self.count[group])
        self.slope_weight = ratio(self.centred, self.precision[group])

    @property
    def freedom(self) -> np.ndarray:
        """Degrees of freedom that each group's line leaves."""
        return self.count - (self.count > 0) - (self.precision > 1e-12)

    def slopes(self, values: np.ndarray) -> np.ndarray:
        return self.total @ (self.slope_weight * values)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """0 where not seen. `values` may hold anything finite there."""
        level = self.total @ (self.mean_weight * values)
        trend = self.centred * self.slopes(values)[self.group]
        return self.seen * (values - level[self.group]) - trend


def observed(values: np.ndarray) -> np.ndarray:
    """Which values are present; one column stands for all where none is missing."""
    seen = np.isfinite(values)
    return seen[:, :1] if seen.all() else seen


class Nuisance:
    """The model without an effect, for one pattern of visits and missing values."""

    def __init__(self, series: Series, seen: np.ndarray) -> None:
        self.series = series
        self.lines = Lines(series.patient, len(series.site), series.years, seen)
        self.width = max(map(len, series.acquisitions.values()))
        self.slot = series.site[series.patient] * self.width + series.acquisition
        self.by_slot = summing(self.slot, len(series.acquisitions) * self.width)
        numbers: dict[bytes, int] = {}
        pattern = [numbers.setdefault(column.tobytes(), len(numbers)) for column in seen.T]
        _, self.example, self.pattern = np.unique(pattern, return_index=True, return_inverse=True)
        self._information = self._patient_information()

    def _patient_information(self) -> sparse.csr_array:
        """What each patient (column) tells of each pair of offsets in each pattern (rows)."""
        series, lines = self.series, self.lines
        first = series.acquisition[np.searchsorted(series.patient, series.patient)]
        switches = series.by_patient @ (series.acquisition != first) > 0
        own = summing(np.where(switches[series.patient], series.patient, -1), len(switches))
        a, b = (own.T @ own).nonzero()
        seen, mean, centred, slope = (
            x[:, self.example]
            for x in (lines.seen, lines.mean_weight, lines.centred, lines.slope_weight)
        )
        entry = seen[a] * ((a == b)[:, None] - mean[b]) - centred[a] * slope[b]
        block = self.by_slot.shape[0] * self.width
        cell = self.slot[a] * self.width + series.acquisition[b]
        rows = cell[:, None] + block * np.arange(len(self.example))
        columns = np.repeat(series.patient[a], len(self.example))
        shape = (block * len(self.example), len(switches))
        return sparse.csr_array(sparse.coo_array((entry.ravel(), (rows.ravel(), columns)), shape))

    def information(self, train: np.ndarray | None = None) -> np.ndarray:
        """The offsets' precision in units of one visit's, as (pattern, site, offset, offset)."""
        weight = np.ones(len(self.series.site)) if train is None else train.astype(float)
        blocks = (self._information @ weight).reshape(len(self.example), -1, self.width, self.width)
        return blocks + RIDGE * np.eye(self.width)

    @property
    def fullest(self) -> int:
        """The pattern with the fewest missing values."""
        return int(self.pattern[np.argmax(self.lines.seen.sum(axis=0))])

    def offsets(self, detrended: np.ndarray, train: np.ndarray | None = None) -> np.ndarray:
        """(slot, measure) offsets from `lines.residuals`, of the `train` patients alone."""
        used = self.by_slot if train is None else self.by_slot * train[self.series.patient]
        evidence = (used @ detrended).reshape(-1, self.width, detrended.shape[1])
        information = self.information(train)
        if len(information) == 1:
            return np.linalg.solve(information[0], evidence).reshape(-1, detrended.shape[1])
        per_measure = np.moveaxis(evidence, -1, 0)[..., None]
        solved = np.linalg.solve(information[self.pattern], per_measure)
        return solved.reshape(detrended.shape[1], -1).T

    def corrected(self, values: np.ndarray) -> np.ndarray:
        """`values` without their acquisition's offset; finite but meaningless where missing."""
        values = np.nan_to_num(values)
        return values - self.offsets(self.lines.residuals(values))[self.slot]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """What patients' lines and the offsets leave. Rounding error becomes an exact 0."""
        left = self.lines.residuals(self.corrected(values))
        return np.where(np.abs(left) > 1e-9, left, 0)

    def flipped(self, values: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """A cohort without an effect: departures from the site's rate take their patient's sign.

        Visit times, scanners, shared decline, noise and the correlation of regions all stay.
        """
        series, lines = self.series, self.lines
        clean = self.corrected(values)
        own_rate = lines.slopes(clean)
        rate = ratio(
            series.by_site @ (lines.precision * own_rate), series.by_site @ lines.precision
        )
        departure = lines.centred * (own_rate - rate[series.site])[series.patient]
        departure += lines.residuals(clean)
        return values + (signs - 1)[series.patient, None] * departure
