"""The visits that a future trial's patients would have, dropout included."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_msresponse.stats.lines import LineFits

MOST_PATIENTS = 300
"""Of a cohort, whose schedules stand for the rest."""


@dataclass(frozen=True, eq=False)
class Schedules:
    """Series of visit times, each with its chance of being a patient's.

    Attributes
    ----------
    number, years : (visit,) arrays
        Each visit's schedule and time, sorted by both.
    chance : (schedule,) array
    """

    number: np.ndarray
    years: np.ndarray
    chance: np.ndarray

    @classmethod
    def of(cls, patient: np.ndarray, years: np.ndarray, dropout: float = 0) -> "Schedules":
        """Take them from patients' visits, and let the share `dropout` leave each year.

        A schedule then becomes one for each visit that could be the last.
        """
        series, chances = [], []
        planned = [np.sort(own) for _, own in pd.Series(years).groupby(patient)]
        for times in planned[:: -(-len(planned) // MOST_PATIENTS)]:
            staying = (1 - dropout) ** np.maximum(times, 0)
            staying[0] = 1
            for last, chance in enumerate(-np.diff(staying, append=0)):
                if chance > 0:
                    series.append(times[: last + 1])
                    chances.append(chance)
        number = np.repeat(np.arange(len(series)), list(map(len, series)))
        return cls(number, np.concatenate(series), np.array(chances) / sum(chances))

    def lines(self, used: np.ndarray) -> LineFits:
        """Return each schedule's line through the (visit,) mask `used`."""
        return LineFits(self.number, len(self.chance), self.years, used[:, None])

    def total(self, values: np.ndarray) -> np.ndarray:
        """Return each schedule's sum of the (visit,) `values`."""
        return np.bincount(self.number, values, len(self.chance))


def random_walk_variance(weights: np.ndarray, group: np.ndarray, years: np.ndarray) -> np.ndarray:
    """Return what each visit adds to the variance of its group's sum of `weights` times a count.

    The count is a running total with a variance of 1 a year, and the weights sum to 0 in each
    group. Each interval's increment enters the sum by the weights of all the later visits. The
    arguments are (visit,) arrays, in order of time within each group.

    >>> random_walk_variance(np.array([-0.5, 0.5]), np.zeros(2), np.array([0.0, 2.0]))
    array([0. , 0.5])
    """
    later = pd.Series(weights)[::-1].groupby(group[::-1]).cumsum().sort_index()
    return (pd.Series(years).groupby(group).diff().fillna(0) * later**2).to_numpy()
