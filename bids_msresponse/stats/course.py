"""Each group's mean course over time (the paper's Figure 4).

It is a two-way fixed-effects model of patient and half year, so patients who join or leave do not
move the curve. Its limits are from a sandwich by patient.
"""

import numpy as np
import pandas as pd

from bids_msresponse.stats.arrays import centred_within, sum_by
from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.composites import Composite
from bids_msresponse.stats.study import Study

STEP_YEARS = 0.5
MIN_VISITS_PER_STEP = 3
LEAST_SHARE_OF_VISITS = 0.1
"""Of the fullest half year's. Thinner ones are fitted, but are too unsure to show."""


def _curve(patient: np.ndarray, years: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    """Return the change from time zero in each half year, at the mean time of its visits."""
    half_year = np.round(years / STEP_YEARS)
    half_year[(half_year == 0) & (years > 0)] = 1  # No treated visit joins the baseline.
    steps, step, visits = np.unique(half_year, return_inverse=True, return_counts=True)
    indicators = np.eye(len(steps))[step] * (np.arange(len(steps)) != np.argmin(np.abs(steps)))
    equal_weights = np.ones((len(step), 1))
    centred = centred_within(np.column_stack([values, indicators]), equal_weights, patient)
    outcome, design = centred[:, 0], centred[:, 1:]
    to_levels = np.linalg.pinv(design.T @ design, hermitian=True) @ design.T
    change = to_levels @ outcome
    influence = sum_by(patient, patient.max() + 1) @ (to_levels * (outcome - design @ change)).T
    margin = Z95 * np.linalg.norm(influence, axis=0)
    curve = {"years": np.bincount(step, years) / visits, "change": change, "visits": visits}
    shown = visits >= max(MIN_VISITS_PER_STEP, LEAST_SHARE_OF_VISITS * visits.max())
    return pd.DataFrame(curve | {"low": change - margin, "high": change + margin})[shown]


def mean_course(
    study: Study,
    end_points: dict[str, Composite],
    measures: list[str],
    groups: dict[str, np.ndarray],
) -> pd.DataFrame:
    """Return `course.tsv`, for the `groups`, which are (patient,) masks.

    The end points are in their `unit`. The `measures` have none, and are on their linear scale.
    """
    series = {name: Composite({name: 1.0}, "", 0) for name in measures} | end_points
    panel, curves = study.panel, []
    for name, composite in series.items():
        values, present = (own[:, 0] for own in composite.of_visits(study))
        about = {"measure": name, "unit": composite.unit.removesuffix(" a year") or None}
        for group, members in groups.items():
            if (rows := members[panel.patient] & present).any():
                curve = _curve(panel.patient[rows], panel.years[rows], values[rows])
                curves.append(curve.assign(group=group, **about))
    columns = ["measure", "group", "years", "change", "visits", "low", "high", "unit"]
    return pd.concat(curves, ignore_index=True)[columns]
