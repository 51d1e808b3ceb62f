"""One cohort, made ready for every analysis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import Measures, linearised
from bids_msresponse.stats.contrast import Contrast, before_after, two_arm
from bids_msresponse.stats.nuisance import Lines, Nuisance, observed
from bids_msresponse.stats.periods import Periods, find_periods, slopes_or_nan
from bids_msresponse.stats.predictors import predictor_sets
from bids_msresponse.stats.series import Series, to_series


class Slopes:
    """Each period's slopes, with acquisition offsets learned from chosen patients only."""

    def __init__(self, nuisance: Nuisance, lines: Lines, values: np.ndarray) -> None:
        values = np.nan_to_num(values)
        self.nuisance, self.lines = nuisance, lines
        self._detrended, self._raw = nuisance.lines.residuals(values), lines.slopes(values)

    def learned_from(self, train: np.ndarray | None) -> np.ndarray:
        offsets = self.nuisance.offsets(self._detrended, train)
        if self.lines.seen.shape[1] > 1:
            return self._raw - self.lines.slopes(offsets[self.nuisance.slot])
        return self._raw - self._steps @ offsets

    @cached_property
    def _steps(self) -> np.ndarray:
        """With no value missing, one small matrix takes offsets to the slopes that they cause."""
        return (self.lines.total * self.lines.slope_weight[:, 0]) @ self.nuisance.by_slot.T


@dataclass(frozen=True, eq=False)
class Study:
    table: pd.DataFrame
    """The visits that are analysed, in order."""
    series: Series
    sided: Measures

    @classmethod
    def of(cls, table: pd.DataFrame, treated: pd.Series | None = None) -> "Study":
        return cls(table, to_series(table, treated), linearised(table))

    @property
    def design(self) -> str:
        return "before-after" if self.series.treated is None else "two-arm"

    @cached_property
    def measures(self) -> Measures:
        return self.sided.merged()

    @cached_property
    def sets(self) -> dict[str, np.ndarray]:
        return predictor_sets(self.measures.names)

    @cached_property
    def nuisance(self) -> Nuisance:
        return Nuisance(self.series, observed(self.measures.values))

    @cached_property
    def sided_nuisance(self) -> Nuisance:
        return Nuisance(self.series, observed(self.sided.values))

    @cached_property
    def timed_periods(self) -> Periods:
        """All with visits on two days, even where a change of scanner hides the slope."""
        return find_periods(self.series)

    @cached_property
    def periods(self) -> Periods:
        return find_periods(self.series, self.nuisance)

    @cached_property
    def lines(self) -> Lines:
        return self.periods.lines(self.series, self.nuisance.lines.seen)

    @cached_property
    def corrected(self) -> np.ndarray:
        return self.nuisance.corrected(self.measures.values)

    @cached_property
    def slopes(self) -> Slopes:
        return Slopes(self.nuisance, self.lines, self.measures.values)

    @cached_property
    def contrast(self) -> Contrast:
        if self.series.treated is None:
            return before_after(self.nuisance, self.measures.values)
        return two_arm(self.nuisance, self.periods, self.measures.values)

    def slope_table(self) -> pd.DataFrame:
        """Yearly rates after removing acquisition offsets; logarithmic for volumes."""
        if not len(self.periods):
            return pd.DataFrame(columns=["participant_id", "site", "period", *self.measures.names])
        rates = pd.DataFrame(slopes_or_nan(self.lines, self.corrected), columns=self.measures.names)
        rows = self.periods.named(self.series).assign(visits=self.lines.count.max(axis=1))
        return pd.concat([rows, rates], axis=1)
