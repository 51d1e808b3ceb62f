"""Straight lines in time, fitted to many groups of visits and many measures at once."""

import numpy as np

from bids_msresponse.stats.arrays import NEGLIGIBLE, divide, sum_by


def observed(values: np.ndarray) -> np.ndarray:
    """Return which of the (visit, measure) `values` are present.

    Where none is missing, the result is one column, which stands for all measures and saves most
    of the arithmetic in `LineFits`.
    """
    present = np.isfinite(values)
    return present[:, :1] if present.all() else present


class LineFits:
    """Ordinary least-squares lines ``y = level + slope * (t - mean t)``, one for each group.

    A group is a patient, or one period of a patient. The weights that give levels and slopes
    depend on the visits' times alone, so they are computed once and applied to any values.

    Parameters
    ----------
    group : (visit,) int array
        Each visit's group, or -1 for a visit that is in none.
    groups : int
        The number of groups.
    years : (visit,) array
        Each visit's time.
    present : (visit, measure) or (visit, 1) bool array, optional
        Which values exist, as from `observed`. By default all do.

    Attributes
    ----------
    visits : (group, measure) array
        The number of values in each line.
    precision : (group, measure) array
        The sum of squared times about their mean, in years². A slope's variance is one visit's
        variance divided by this. It is 0 where there is no slope.

    Examples
    --------
    >>> fits = LineFits(np.zeros(3, int), 1, np.array([0.0, 1.0, 2.0]))
    >>> fits.slopes(np.array([[5.0], [7.0], [9.0]]))
    array([[2.]])
    """

    def __init__(
        self, group: np.ndarray, groups: int, years: np.ndarray, present: np.ndarray | None = None
    ) -> None:
        self.group, self.total = group, sum_by(group, groups)
        grouped = (group >= 0)[:, None].astype(float)
        self.present = grouped if present is None else present * grouped
        self.visits = self.total @ self.present
        self.mean_years = divide(self.total @ (self.present * years[:, None]), self.visits)
        self.centred_years = self.present * (years[:, None] - self.mean_years[group])
        self.precision = self.total @ self.centred_years**2
        self.level_weight = divide(self.present, self.visits[group])
        self.slope_weight = divide(self.centred_years, self.precision[group])

    @property
    def has_slope(self) -> np.ndarray:
        """(group, measure): whether there are values on two days or more."""
        return self.precision > NEGLIGIBLE

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """(group, measure): the residual degrees of freedom of each line."""
        return self.visits - (self.visits > 0) - self.has_slope

    def levels(self, values: np.ndarray) -> np.ndarray:
        """Return the (group, measure) means of (visit, measure) `values`."""
        return self.total @ (self.level_weight * values)

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """Return (group, measure) slopes per year, and 0 where there is none.

        `values` is (visit, measure), and may hold any finite number where a value is missing.
        """
        return self.total @ (self.slope_weight * values)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Return (visit, measure) `values` less their group's line, and 0 where missing."""
        trend = self.centred_years * self.slopes(values)[self.group]
        return self.present * (values - self.levels(values)[self.group]) - trend
