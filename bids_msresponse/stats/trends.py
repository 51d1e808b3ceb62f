"""The mean rate and the noise of every measure, without regard to treatment."""

from functools import cached_property

import numpy as np

from bids_msresponse.stats.contrast import MIN_NOISE_DEGREES_OF_FREEDOM, Estimate, Noise
from bids_msresponse.stats.covariance import winsorised
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.offsets import ROUNDING


class Trends:
    """Straight lines through (visit, measure) `values`, summarised over any choice of the lines.

    Attributes
    ----------
    slopes, weight : (line, measure) arrays
        The weights level off with length, where patients' own rates begin to differ.
    """

    def __init__(self, lines: LineFits, values: np.ndarray) -> None:
        self.lines, self._values, self.slopes = lines, values, lines.slopes(values)
        typical = np.median(lines.precision[lines.has_slope])
        weight = lines.precision / (lines.precision + typical)
        self.weight = np.broadcast_to(weight, self.slopes.shape)
        self._every = np.ones(len(self.slopes), bool)

    @cached_property
    def _residuals(self) -> np.ndarray:
        residuals = self.lines.residuals(self._values)
        return winsorised(np.where(np.abs(residuals) > ROUNDING, residuals, 0))

    def mean_rate(self, chosen: np.ndarray | None = None) -> Estimate:
        """Return each measure's yearly rate, over the (line,) mask `chosen` or over all."""
        rows = self._every if chosen is None else chosen
        return Estimate.of_ratio(self.weight[rows] * self.slopes[rows], self.weight[rows])

    def noise(self, chosen: np.ndarray | None = None) -> Noise:
        """Return the residuals about those lines.

        Where most have only two visits, their slopes have to show the noise.
        """
        lines, rows = self.lines, self._every if chosen is None else chosen
        with_slope = lines.has_slope[rows].any(axis=1).sum()
        degrees_of_freedom = lines.degrees_of_freedom[rows].max(axis=1).sum()
        residuals = self._residuals[rows[lines.group]]
        if degrees_of_freedom < max(MIN_NOISE_DEGREES_OF_FREEDOM, with_slope / 2):
            departures = self.slopes[rows] - self.mean_rate(rows).value
            residuals = winsorised(departures * np.sqrt(self.weight[rows]))
            degrees_of_freedom = with_slope - 1
        return Noise(residuals[residuals.any(axis=1)], degrees_of_freedom)
