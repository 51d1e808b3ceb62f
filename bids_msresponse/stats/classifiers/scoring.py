"""Scores under the primary model, for its own patients and for patients that it has not seen."""

import numpy as np
import pandas as pd
from scipy import special

from bids_msresponse.cohort.acquisitions import known_acquisition_names
from bids_msresponse.errors import InputError
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.classifiers.discriminant import winsorised_slopes
from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.classifiers.model import Model
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.offsets import RIDGE
from bids_msresponse.stats.study import Study

NO_RESPONSE = (
    "A score says how much a course resembles the treated group's. It is not that patient's "
    "response, since mild disease scores high without any drug, and it must not guide their care."
)
DRIVERS = 3
MIN_WEIGHT_PRESENT = 0.5
"""The share of the model's weight that a table's measures must carry."""
UNDETERMINED_SDS = 10.0
"""A score this uncertain, next to the reference patients', says nothing."""


def acquisitions_in_model(visits: pd.DataFrame, model: Model) -> pd.Series:
    """Name each visit's acquisition as `model` does, where it has seen it at that site."""
    known = {site: calibration.acquisitions for site, calibration in model.sites.items()}
    names = [
        known_acquisition_names(rows, known.get(str(site), []))
        for site, rows in visits.groupby("site")
    ]
    return pd.concat(names).reindex(visits.index)


def _offsets_at(model: Model, site: str, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return these acquisitions' offsets and their covariance, which is vast for an unseen one."""
    offsets, covariance = np.zeros((len(names), len(model.measures))), np.eye(len(names)) / RIDGE
    if known := model.sites.get(site):
        row = pd.Index(known.acquisitions).get_indexer(pd.Index(names))
        seen = row >= 0
        offsets[seen] = np.array(known.offsets)[row[seen]]
        inverse = np.linalg.inv(known.information)
        covariance[np.ix_(seen, seen)] = inverse[np.ix_(row[seen], row[seen])]
    return offsets, covariance


def _generalised_slopes(
    years: np.ndarray, values: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit one period's lines by generalised least squares.

    `values` is (visit, measure), and `covariance` is that of the visits' errors. Returns each
    measure's slope and its precision, which is 0 where there is no slope.
    """
    slopes, precision = np.zeros((2, values.shape[1]))
    present = np.isfinite(values)
    pattern = np.zeros(len(slopes), int)
    if not present.all():
        pattern = np.unique(present.T, axis=0, return_inverse=True)[1]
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


def _terms(model: Model, slopes: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return what each measure adds to each period's score, as (period, measure)."""
    limit, departures = np.array(model.limit), slopes - model.centre
    return winsorised_slopes(departures, precision, limit, model.usual_precision) * model.weights


def _score_table(
    model: Model, labels: pd.DataFrame, score: np.ndarray, precision: np.ndarray, terms: np.ndarray
) -> pd.DataFrame:
    """Return `labels` with scores, limits, centiles among the reference and leading measures."""
    spread = max(sd for _, (_, sd) in model.reference) or 1.0
    error = model.visit_noise / np.sqrt(np.maximum(precision, 1e-30))
    # Visits close in time are only imprecise; an unknown scanner's offset can be anything.
    known = precision > 100 * RIDGE
    error = np.where(known, error, UNDETERMINED_SDS * spread)
    score = np.where(known, score, 0.0)
    table = labels.assign(score=score, low=score - Z95 * error, high=score + Z95 * error)
    for name, (mean, sd) in model.reference:
        centile = 100 * special.ndtr(divide(score - mean, np.array(sd)))
        table[f"centile_{name}"] = np.where(known, centile, np.nan)
    leading = np.argsort(-terms * np.sign(score)[:, None], axis=1, kind="stable")[:, :DRIVERS]
    drivers = [", ".join(model.measures[column] for column in columns) for columns in leading]
    return table.assign(
        drivers=np.where(known, drivers, ""),
        note=np.where(known, "", "undetermined: the acquisition changed to one of unknown offset"),
    )


def training_scores(model: Model, study: Study, held_out_scores: np.ndarray) -> pd.DataFrame:
    """Return `scores.tsv` for the model's own patients, each scored by fits that held them out."""
    columns, slopes = study.sets[JOINT], study.slopes.learned_from(None)
    precision = np.broadcast_to(study.period_lines.precision, slopes.shape)
    terms = _terms(model, slopes[:, columns], precision[:, columns])
    labels = study.periods.labels(study.panel)
    return _score_table(model, labels, held_out_scores, precision.max(axis=1), terms)


def _model_measures(model: Model, study: Study) -> np.ndarray:
    """Return the study's (visit, measure) values in the model's order, with NaN where missing.

    A stored model may take one side alone, such as `vol_left_thalamus`, where `study` pairs them.
    """
    paired = pd.DataFrame(study.measures.values, columns=study.measures.names)
    sided = pd.DataFrame(study.sided.values, columns=study.sided.names)
    table = paired.join(sided.drop(columns=paired.columns, errors="ignore"))
    values = table.reindex(columns=model.measures).to_numpy()
    present = np.isfinite(values).any(axis=0)
    influence = np.square(np.multiply(model.weights, model.limit))
    if influence[present].sum() < MIN_WEIGHT_PRESENT * influence.sum():
        absent = model.measures[int(np.argmin(present))]
        raise InputError(
            f"The table lacks most of the model's measures, such as {absent}. "
            "Process the scans with the atlas that the model was trained with."
        )
    return values


def score_patients(model: Model, study: Study) -> pd.DataFrame:
    """Return `scores.tsv` for new patients. Each period is scored from its own visits alone.

    The uncertainty of the model's offsets enters as correlated error, so a change to an
    acquisition that the model has not seen costs precision and moves no score.
    """
    panel, periods, values = study.panel, study.timed_periods, _model_measures(model, study)
    sites = [_offsets_at(model, site, names) for site, names in panel.acquisitions.items()]
    slopes, precision = np.zeros((2, len(periods), len(model.measures)))
    members = periods.lines(panel).total
    for period, visits in enumerate(np.split(members.indices, members.indptr[1:-1])):
        (offsets, uncertainty), used = sites[periods.site[period]], panel.acquisition[visits]
        # Only differences between a period's offsets matter.
        changes = np.eye(len(offsets))[used] - np.eye(len(offsets))[used[0]]
        covariance = np.eye(len(visits)) + changes @ uncertainty @ changes.T
        slopes[period], precision[period] = _generalised_slopes(
            panel.years[visits], values[visits] - offsets[used], covariance
        )
    terms = _terms(model, slopes, precision)
    labels = periods.labels(panel)
    return _score_table(model, labels, terms.sum(axis=1), precision.max(axis=1), terms)
