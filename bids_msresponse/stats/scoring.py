"""The primary model as plain numbers, and scores for patients that it has not seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from bids_msresponse.errors import InputError
from bids_msresponse.stats.evaluation import Z95
from bids_msresponse.stats.linear import clipped, fit_moments
from bids_msresponse.stats.nuisance import RIDGE, Lines
from bids_msresponse.stats.series import ratio
from bids_msresponse.stats.study import Study

DRIVERS = 3
MIN_WEIGHT_PRESENT = 0.5
UNDETERMINED_SDS = 10.0  # A score this uncertain, next to the reference patients', says nothing.


@dataclass(frozen=True, eq=False)
class Calibration:
    """A site's acquisitions: their offsets, and how well its patients determined them."""

    acquisitions: list[str]
    offsets: np.ndarray
    information: np.ndarray


@dataclass(frozen=True, eq=False)
class Model:
    """Sums over patients only: it holds no patient's rows."""

    design: str
    verdict: str
    provenance: dict[str, str]
    measures: list[str]
    weights: np.ndarray
    centre: np.ndarray
    limit: np.ndarray
    usual_precision: float
    visit_noise: float
    """The standard deviation that one visit's noise has along `weights`."""
    sites: dict[str, Calibration]
    reference: dict[str, list[float]]
    """Mean and standard deviation of the held-out scores of `untreated` and `treated` periods."""


def fit_model(study: Study, held_out_scores: np.ndarray, verdict: str, provenance: dict) -> Model:
    columns, periods, nuisance = study.sets["joint"], study.periods, study.nuisance
    moments = fit_moments(
        study.slopes.learned_from(None),
        study.lines.precision,
        periods.label,
        periods.site,
        periods.steps,
    )
    weights = moments.weights(columns)
    left = study.lines.residuals(study.corrected)[:, columns] @ weights
    freedom = study.lines.freedom.max(axis=1).sum()
    offsets = nuisance.offsets(nuisance.lines.residuals(np.nan_to_num(study.measures.values)))
    offsets = offsets[:, columns].reshape(-1, nuisance.width, len(columns))
    information, sites = nuisance.information()[nuisance.fullest], {}
    for number, (site, names) in enumerate(study.series.acquisitions.items()):
        count = len(names)
        sites[site] = Calibration(
            names, offsets[number, :count], information[number, :count, :count]
        )
    classes = {
        "untreated": held_out_scores[~periods.label],
        "treated": held_out_scores[periods.label],
    }
    return Model(
        design=study.design,
        verdict=verdict,
        provenance=provenance,
        measures=[study.measures.names[c] for c in columns],
        weights=weights,
        centre=moments.centre[columns],
        limit=moments.limit[columns],
        usual_precision=moments.usual_precision,
        visit_noise=float(np.sqrt(left @ left / freedom)) if freedom >= 10 else 1.0,
        sites=sites,
        reference={
            name: np.nan_to_num([pd.Series(s).mean(), pd.Series(s).std()]).tolist()
            for name, s in classes.items()
        },
    )


def _calibration_here(model: Model, site: str, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Offsets of these acquisitions and their covariance, which is vast for an unseen one."""
    known = model.sites.get(
        site, Calibration([], np.zeros((0, len(model.measures))), np.zeros((0, 0)))
    )
    at = pd.Index(known.acquisitions, dtype=str).get_indexer(pd.Index(names))
    seen = at >= 0
    offsets, covariance = np.zeros((len(names), len(model.measures))), np.eye(len(names)) / RIDGE
    offsets[seen] = known.offsets[at[seen]]
    covariance[np.ix_(seen, seen)] = np.linalg.inv(known.information)[np.ix_(at[seen], at[seen])]
    return offsets, covariance


def _period_slopes(
    years: np.ndarray, values: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Generalised least squares per measure: slopes, and their precisions (0 where unknown)."""
    slopes, precision = np.zeros((2, values.shape[1]))
    present = np.isfinite(values)
    pattern = (
        np.unique(present.T, axis=0, return_inverse=True)[1] if not present.all() else 0 * slopes
    )
    for number in np.unique(pattern):
        columns = pattern == number
        rows = present[:, np.argmax(columns)]
        if rows.any() and np.ptp(years[rows]) > 0:
            design = np.column_stack([np.ones(rows.sum()), years[rows] - years[rows].mean()])
            weighted = np.linalg.solve(covariance[np.ix_(rows, rows)], design).T
            inverse = np.linalg.inv(weighted @ design)
            slopes[columns] = (inverse @ weighted)[1] @ values[np.ix_(rows, columns)]
            precision[columns] = 1 / inverse[1, 1]
    return slopes, precision


def describe_scores(
    model: Model, rows: pd.DataFrame, score: np.ndarray, precision: np.ndarray, parts: np.ndarray
) -> pd.DataFrame:
    """`rows` with limits, centiles among the reference patients and the leading measures."""
    spread = max(sd for _, sd in model.reference.values()) or 1.0
    error = model.visit_noise / np.sqrt(np.maximum(precision, 1e-30))
    # Visits close in time are only imprecise; an unknown scanner's offset can be anything.
    known = precision > 100 * RIDGE
    error = np.where(known, error, UNDETERMINED_SDS * spread)
    score = np.where(known, score, 0.0)
    rows = rows.assign(score=score, low=score - Z95 * error, high=score + Z95 * error)
    for name, (mean, sd) in model.reference.items():
        centile = 100 * stats.norm.cdf(ratio(score - mean, np.array(sd)))
        rows[f"centile_{name}"] = np.where(known, centile, np.nan)
    leading = np.argsort(-parts * np.sign(score)[:, None], axis=1, kind="stable")[:, :DRIVERS]
    drivers = [", ".join(model.measures[m] for m in top) for top in leading]
    return rows.assign(
        drivers=np.where(known, drivers, ""),
        note=np.where(known, "", "undetermined: the acquisition changed to one of unknown offset"),
    )


def training_scores(model: Model, study: Study, held_out_scores: np.ndarray) -> pd.DataFrame:
    columns = study.sets["joint"]
    precision = np.broadcast_to(
        study.lines.precision, (len(study.periods), len(study.measures.names))
    )
    departures = study.slopes.learned_from(None)[:, columns] - model.centre
    parts = (
        clipped(departures, precision[:, columns], model.limit, model.usual_precision)
        * model.weights
    )
    rows = study.periods.named(study.series)
    return describe_scores(model, rows, held_out_scores, precision.max(axis=1), parts)


def score_patients(model: Model, study: Study) -> pd.DataFrame:
    """Each period's score from that patient's own visits alone."""
    series = study.series
    values = pd.DataFrame(study.measures.values, columns=study.measures.names)
    values = values.reindex(columns=model.measures).to_numpy()
    present = np.isfinite(values).any(axis=0)
    influence = np.square(model.weights * model.limit)
    if influence[present].sum() < MIN_WEIGHT_PRESENT * influence.sum():
        absent = model.measures[int(np.argmin(present))]
        raise InputError(
            f"The table lacks most of the model's measures, such as {absent}. "
            "Process the scans with the atlas that the model was trained with."
        )
    periods = study.timed_periods
    sites = [_calibration_here(model, site, names) for site, names in series.acquisitions.items()]
    slopes, precision = np.zeros((2, len(periods), len(model.measures)))
    visits = Lines(periods.of_visit, len(periods), series.years, np.ones((len(values), 1))).total
    for row, at in enumerate(np.split(visits.indices, visits.indptr[1:-1])[: len(periods)]):
        (offsets, uncertainty), used = sites[periods.site[row]], series.acquisition[at]
        # Only differences between a period's offsets matter.
        step = np.eye(len(offsets))[used] - np.eye(len(offsets))[used[0]]
        covariance = np.eye(len(at)) + step @ uncertainty @ step.T
        slopes[row], precision[row] = _period_slopes(
            series.years[at], values[at] - offsets[used], covariance
        )
    parts = (
        clipped(slopes - model.centre, precision, model.limit, model.usual_precision)
        * model.weights
    )
    return describe_scores(
        model, periods.named(series), parts.sum(axis=1), precision.max(axis=1), parts
    )
