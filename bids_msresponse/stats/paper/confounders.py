"""The paper's confounder regression over all scans, and its check (Table 3)."""

import numpy as np
import pandas as pd
from sklearn.linear_model import BayesianRidge

from bids_msresponse.parallel import Progress, in_threads
from bids_msresponse.stats.evaluation import Performance, held_out_patients, mean_interval
from bids_msresponse.stats.measures import Measures, is_logarithmic
from bids_msresponse.stats.periods import Periods
from bids_msresponse.stats.series import ratio
from bids_msresponse.stats.study import Study
from bids_msresponse.stats.svm import svm_scores

REGRESSED = (
    "age",
    "sex",
    "manufacturer",
    "field_strength",
    "disease_duration",
    "edss",
    "t1w_voxel_mm3",
    "flair_voxel_mm3",
)
CHECKED = (*REGRESSED, "t1w_slice_mm", "flair_slice_mm")
THICK_SLICE_MM = 6
LOW_FIELD_TESLA = 2.25


def on_paper_scale(measures: Measures) -> np.ndarray:
    """Volumes over intracranial volume, not their logarithms."""
    values, logged = measures.values.copy(), list(map(is_logarithmic, measures.names))
    values[:, logged] = np.exp(values[:, logged])
    return values


def _standardised(values: np.ndarray) -> np.ndarray:
    """Missing values and constant columns become 0."""
    centred = pd.DataFrame(values).pipe(lambda frame: frame - frame.mean()).fillna(0).to_numpy()
    return ratio(centred, centred.std(axis=0))


def deconfounded(table: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    """Residuals of a Bayesian ridge regression of each measure on the covariates at hand."""
    covariates = table[[c for c in REGRESSED if c in table and table[c].nunique() > 1]]
    if covariates.empty:
        return values
    design, left = _standardised(pd.get_dummies(covariates).to_numpy(float)), _standardised(values)
    for column, seen in zip(left.T, np.isfinite(values).T, strict=True):
        if column.any():
            column -= BayesianRidge().fit(design[seen], column[seen]).predict(design)
    return np.where(np.isfinite(values), left, np.nan)


def _dichotomised(values: pd.Series) -> np.ndarray:
    """As in the footnotes of the paper's Table 3."""
    if values.name in ("sex", "manufacturer"):
        return (values == values.mode()[0]).to_numpy(bool)
    cuts = {"field_strength": LOW_FIELD_TESLA} | dict.fromkeys(CHECKED[-2:], THICK_SLICE_MM)
    return (values < cuts.get(str(values.name), values.mean())).to_numpy(bool)


def confounder_check(
    study: Study, splits: int, seed: int, threads: int, progress: Progress
) -> pd.DataFrame:
    """How well an SVM predicts each confounder from a scan, before and after the regression."""
    table, series, before = study.table, study.series, on_paper_scale(study.sided)
    stages = {"before": _standardised(before), "after": _standardised(deconfounded(table, before))}

    def check(name: str) -> dict:
        known = table[name].notna().to_numpy() if name in table else np.zeros(len(table), bool)
        row: dict = {"confounder": name}
        if not known.any():
            return row
        label, patient = _dichotomised(table.loc[known, name]), series.patient[known]
        scans = Periods(patient, patient, 0 * patient, label, label, np.empty(0))
        rng = np.random.default_rng(seed)
        test = held_out_patients(scans, len(series.site), splits, rng)[:, patient]
        for stage, features in stages.items():
            scores = svm_scores(features[known], label, ~test, test)
            figures = mean_interval(Performance.of(scores, test, scans).split_aucs)
            row |= dict(zip((stage, f"{stage}_low", f"{stage}_high"), figures, strict=True))
        return row

    return pd.DataFrame(in_threads(check, CHECKED, threads, "Confounder check", progress))
