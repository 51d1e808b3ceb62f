"""One cohort, made ready for every analysis: its measures, offsets, periods and slopes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import Measures, is_volume, unsided
from bids_msresponse.stats.classifiers.predictors import predictor_sets
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.offsets import OffsetModel
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division, Periods, find_periods
from bids_msresponse.stats.trends import Trends


class PeriodSlopes:
    """Each period's slopes, corrected by offsets that are learned from chosen patients only.

    Parameters
    ----------
    offsets : OffsetModel
    lines : LineFits
        One line for each period.
    values : (visit, measure) array
    """

    def __init__(self, offsets: OffsetModel, lines: LineFits, values: np.ndarray) -> None:
        values = np.nan_to_num(values)
        self.offsets, self.lines = offsets, lines
        self._detrended, self._uncorrected = offsets.lines.residuals(values), lines.slopes(values)

    def learned_from(self, train: np.ndarray | None) -> np.ndarray:
        """Return (period, measure) slopes, with the offsets of the `train` patients, or of all."""
        offsets = self.offsets.offsets(self._detrended, train)
        if self.lines.present.shape[1] > 1:
            return self._uncorrected - self.lines.slopes(offsets[self.offsets.slot])
        return self._uncorrected - self._offsets_to_slopes @ offsets

    @cached_property
    def _offsets_to_slopes(self) -> np.ndarray:
        """(period, slot). With no value missing, one small matrix serves all measures."""
        return (self.lines.total * self.lines.slope_weight[:, 0]) @ self.offsets.by_slot.T


@dataclass(frozen=True, eq=False)
class Study:
    """The visits that a design analyses. What is derived from them is computed on first use.

    Attributes
    ----------
    visits : DataFrame
        Their rows of the cohort table, in the order of `panel`.
    sided : Measures
        The measures with left and right apart, as the paper's classifiers take them.
    """

    visits: pd.DataFrame
    panel: Panel
    sided: Measures
    division: Division

    def without(self, visits: np.ndarray, names: Iterable[str]) -> "Study":
        """Return it with those of `measures` missing at the (visit,) mask `visits`."""
        hidden = visits[:, None] & np.isin(list(map(unsided, self.sided.names)), list(names))
        if not hidden.any():
            return self
        values = np.where(hidden, np.nan, self.sided.values)
        return replace(self, sided=replace(self.sided, values=values))

    def from_rebaseline(self, years: float) -> "Study":
        """Return it with volumes entering each later period only `years` after time zero."""
        if not years:
            return self
        settling = self.division.later & (self.panel.years < years)
        return self.without(settling, filter(is_volume, self.measures.names))

    @cached_property
    def measures(self) -> Measures:
        """The measures with left and right averaged, as every test takes them."""
        return self.sided.merged()

    @cached_property
    def sets(self) -> dict[str, np.ndarray]:
        """The columns of `measures` in each set of predictors."""
        return predictor_sets(self.measures.names)

    @cached_property
    def offsets(self) -> OffsetModel:
        """The acquisitions' offsets in `measures`."""
        return OffsetModel(self.panel, self.measures)

    @cached_property
    def sided_offsets(self) -> OffsetModel:
        """The acquisitions' offsets in `sided`."""
        return OffsetModel(self.panel, self.sided)

    @cached_property
    def corrected(self) -> np.ndarray:
        """(visit, measure): `measures` without the offsets."""
        return self.offsets.corrected(self.measures.values)

    @cached_property
    def filled(self) -> np.ndarray:
        """(visit, measure): `corrected`, with a missing value taken from the patient's line."""
        lines, patient = self.offsets.lines, self.panel.patient
        elapsed = self.panel.years[:, None] - lines.mean_years[patient]
        on_line = lines.levels(self.corrected)[patient] + elapsed * self.trends.slopes[patient]
        return np.where(np.isfinite(self.measures.values), self.corrected, on_line)

    @cached_property
    def trends(self) -> Trends:
        """Each patient's line through all of their visits."""
        return Trends(self.offsets.lines, self.corrected)

    @cached_property
    def timed_periods(self) -> Periods:
        """All periods with visits on two days, even where a change of scanner hides the slope."""
        return find_periods(self.panel, self.division)

    @cached_property
    def periods(self) -> Periods:
        """The periods whose slope can be estimated."""
        return find_periods(self.panel, self.division, self.offsets)

    @cached_property
    def period_lines(self) -> LineFits:
        """One line for each of `periods`."""
        return self.periods.lines(self.panel, self.offsets.lines.present)

    @cached_property
    def slopes(self) -> PeriodSlopes:
        """The slopes of `measures` in each of `periods`."""
        return PeriodSlopes(self.offsets, self.period_lines, self.measures.values)

    def slope_table(self) -> pd.DataFrame:
        """Return `slopes.tsv`: yearly rates without the offsets; for volumes, of the logarithm."""
        names = self.measures.names
        if not len(self.periods):
            return pd.DataFrame(columns=["participant_id", "site", "period", *names])
        lines = self.period_lines
        rates = np.where(lines.has_slope, lines.slopes(self.corrected), np.nan)
        rows = self.periods.labels(self.panel).assign(visits=lines.visits.max(axis=1))
        return pd.concat([rows, pd.DataFrame(rates, columns=names)], axis=1)
