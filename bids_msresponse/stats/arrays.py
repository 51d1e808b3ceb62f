"""Array operations that the estimators share: sums by group, and division that may meet a zero."""

import numpy as np
from scipy import sparse

NEGLIGIBLE = 1e-12
"""A sum of squares below this is rounding error."""


def sum_by(group: np.ndarray, groups: int) -> sparse.csr_array:
    """Return the (groups, rows) matrix that sums rows by group.

    Parameters
    ----------
    group : (rows,) int array
        Each row's group. A row whose group is negative is in none.
    groups : int
        The number of groups.

    Examples
    --------
    >>> sum_by(np.array([0, 1, 0, -1]), 2) @ np.array([1.0, 2.0, 3.0, 4.0])
    array([4., 2.])
    """
    rows = np.flatnonzero(group >= 0)
    return sparse.csr_array((np.ones(len(rows)), (group[rows], rows)), (groups, len(group)))


def runs_of(group: np.ndarray) -> list[slice]:
    """Return each group's run of rows, for a sorted array of groups that are not negative.

    Examples
    --------
    >>> [len(range(9)[run]) for run in runs_of(np.array([0, 0, 2]))]
    [2, 1]
    """
    edges = np.flatnonzero(np.diff(group, prepend=-1, append=-1))
    return list(map(slice, edges, edges[1:]))


def divide(numerator: np.ndarray, denominator: np.ndarray | np.floating) -> np.ndarray:
    """Return the quotient, and 0 wherever the denominator, a weight or a variance, is negligible.

    A patient or a measure that carries no information then adds nothing to a sum.
    """
    inverse = np.divide(
        1.0, denominator, out=np.zeros(np.shape(denominator)), where=denominator > NEGLIGIBLE
    )
    return numerator * inverse


def weighted_mean(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the mean of each column of (rows, columns) `values`, or 0 where it has no weight."""
    return divide((weight * values).sum(axis=0), weight.sum(axis=0))


def centred_within(values: np.ndarray, weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return (rows, columns) `values` less the weighted mean of each row's group."""
    total = sum_by(group, group.max() + 1)
    return values - divide(total @ (weight * values), total @ weight)[group]


def less_part_along(values: np.ndarray, regressor: np.ndarray) -> np.ndarray:
    """Return each column of `values` less its least-squares fit to that column of `regressor`."""
    return values - regressor * divide((regressor * values).sum(axis=0), (regressor**2).sum(axis=0))
