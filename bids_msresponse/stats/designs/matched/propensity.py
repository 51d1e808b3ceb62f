"""The chance of starting the drug, given the history, and how alike it makes the groups.

It is a logistic regression. The groups are then compared under overlap weights (Li, Morgan and
Zaslavsky 2018): a starter counts by their chance of not starting, and a comparator by their chance
of starting. So the estimate is for the patients whose doctors could have gone either way.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
from scipy.special import expit

from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.designs.matched.covariates import CALENDAR
from bids_msresponse.stats.records import Overlap

PENALTY = 3.0
"""On each standardised coefficient. It is a normal prior that holds most odds ratios per standard
deviation under 3, and keeps a small clinic's fit finite."""
CALENDAR_DEGREE = 3
STARTERS_PER_KNOT, MOST_KNOTS = 40, 6
LEAST_MISSING = 10
"""A covariate that is unknown at this many time zeros gets an indicator of that."""


def design_matrix(history: pd.DataFrame, site: np.ndarray, starters: int) -> np.ndarray:
    """Return an intercept and the standardised covariates, as (time zero, term).

    An unknown value takes the mean and an indicator. Calendar time is a cubic spline, with more
    knots for more `starters`, since drugs, habits and scanners all change over the years.
    """
    missing = history.isna().to_numpy()
    indicators = np.unique(missing[:, missing.sum(axis=0) >= LEAST_MISSING], axis=1)
    terms = [history.fillna(history.mean()), indicators, pd.get_dummies(site)]
    if CALENDAR in history and history[CALENDAR].nunique() > CALENDAR_DEGREE:
        year = history[CALENDAR].to_numpy()
        inner = min(starters // STARTERS_PER_KNOT, MOST_KNOTS)
        knots = np.pad(
            np.unique(np.quantile(year, np.linspace(0, 1, inner + 2))), CALENDAR_DEGREE, "edge"
        )
        terms.append(BSpline.design_matrix(year, knots, CALENDAR_DEGREE).toarray())
    matrix = np.nan_to_num(np.hstack([np.asarray(term, float) for term in terms]))
    matrix -= matrix.mean(axis=0)
    spread = matrix.std(axis=0)
    return np.column_stack([np.ones(len(matrix)), matrix[:, spread > 1e-9] / spread[spread > 1e-9]])


def logistic_probabilities(
    design: np.ndarray, outcome: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return the fitted chances of a weighted logistic regression with a ridge `PENALTY`.

    The first column of `design` is the intercept, which is not penalised. These are scikit-learn's
    `LogisticRegression` probabilities, without the second that it takes to import.
    """
    penalty = PENALTY * (np.arange(design.shape[1]) > 0)
    coefficients = np.zeros(design.shape[1])
    for _ in range(100):
        chance = expit(design @ coefficients)
        gradient = design.T @ (weight * (outcome - chance)) - penalty * coefficients
        hessian = (design.T * (weight * chance * (1 - chance))) @ design + np.diag(penalty)
        step = np.linalg.solve(hessian, gradient)
        # Newton's full step can overshoot where a covariate nearly separates the groups.
        coefficients += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-8:
            break
    return expit(design @ coefficients)


@dataclass(frozen=True, eq=False)
class Propensity:
    """One decision between two courses of action. Arrays are by time zero.

    Attributes
    ----------
    rows : int array
        Which of all the time zeros led to one of the two.
    treated : bool array
    precision_weight : array
        What each one's follow-up is worth, from 0 to 1.
    design : (time zero, term) array
    chance : array
        Of being treated.
    """

    rows: np.ndarray
    patient: np.ndarray
    treated: np.ndarray
    precision_weight: np.ndarray
    history: pd.DataFrame
    design: np.ndarray
    chance: np.ndarray

    @classmethod
    def fit(
        cls,
        rows: np.ndarray,
        patient: np.ndarray,
        treated: np.ndarray,
        precision_weight: np.ndarray,
        history: pd.DataFrame,
        site: np.ndarray,
    ) -> "Propensity":
        """Fit it to those `rows` of the other arguments, which are given for all time zeros."""
        treated, weight, history = treated[rows], precision_weight[rows], history.iloc[rows]
        design = design_matrix(history, site[rows], int(min(treated.sum(), (~treated).sum())))
        chance = logistic_probabilities(design, treated, weight / weight.mean())
        return cls(rows, patient[rows], treated, weight, history, design, chance)

    @property
    def overlap_weight(self) -> np.ndarray:
        """Each time zero's weight in the comparison."""
        return self.precision_weight * np.abs(self.treated - self.chance)

    def balance(self) -> pd.DataFrame:
        """Return `balance.tsv`: each covariate's means and standardised difference.

        The difference is over the groups' pooled standard deviation before weighting (Austin
        2009). Overlap weights match the means of the regression's own terms almost by design, so
        the ratio of the groups' variances is given too, which nothing forces.
        """
        values, known = self.history.fillna(0).to_numpy(), self.history.notna().to_numpy()

        def moments(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean = divide(weight @ values, weight @ known)
            return mean, divide(weight @ (known * (values - mean) ** 2), weight @ known)

        table, spread = {"covariate": self.history.columns}, None
        for stage, weight in (("before", np.ones(len(values))), ("after", self.overlap_weight)):
            (treated, own_variance), (comparator, other_variance) = (
                moments(weight * group) for group in (self.treated, ~self.treated)
            )
            spread = np.sqrt((own_variance + other_variance) / 2) if spread is None else spread
            ratio = own_variance / np.where(other_variance > 0, other_variance, np.nan)
            table |= {
                f"treated_{stage}": treated,
                f"comparator_{stage}": comparator,
                f"smd_{stage}": divide(treated - comparator, spread),
                f"variance_ratio_{stage}": ratio,
            }
        return pd.DataFrame(table)

    def histogram(self) -> pd.DataFrame:
        """Return `propensity.tsv`: the time zeros of each group, by tenths of the chance."""
        edges = np.linspace(0, 1, 11).round(1)
        counts = {
            name: np.histogram(self.chance[group], edges)[0]
            for name, group in (("treated", self.treated), ("comparator", ~self.treated))
        }
        return pd.DataFrame({"chance_from": edges[:-1], "chance_to": edges[1:]} | counts)

    def overlap(self) -> Overlap:
        """Summarise how far the groups could be made alike."""
        weight = self.overlap_weight
        groups = [np.bincount(self.patient, weight * g) for g in (self.treated, ~self.treated)]
        effective = [float(divide(own.sum() ** 2, own @ own)) for own in groups]  # Kish's sizes.
        return Overlap(
            starters=len(np.unique(self.patient[self.treated])),
            comparators=len(np.unique(self.patient[~self.treated])),
            effective_starters=effective[0],
            effective_comparators=effective[1],
            share_of_starters=float(groups[0].sum() / self.precision_weight[self.treated].sum()),
            largest_imbalance=float(self.balance()["smd_after"].abs().max()),
        )
