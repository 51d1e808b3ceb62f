"""The paper's confounder regression over all scans, and its check (Table 3)."""

import numpy as np
import pandas as pd
from sklearn.linear_model import BayesianRidge

from bids_msresponse.cohort.measures import Measures, is_logarithmic
from bids_msresponse.parallel import Progress, in_threads
from bids_msresponse.stats.evaluation import FOLDS, Performance, held_out_patients, mean_interval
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


class Regression:
    """A Bayesian ridge regression of each standardised measure on the covariates at hand."""

    def __init__(self, table: pd.DataFrame, values: np.ndarray) -> None:
        covariates = table[[c for c in REGRESSED if c in table and table[c].nunique() > 1]]
        dummies = (
            pd.get_dummies(covariates).to_numpy(float) if len(covariates.columns) else values[:, :0]
        )
        self.design, self.values, self.seen = (
            _standardised(dummies),
            _standardised(values),
            np.isfinite(values),
        )
        self.penalty, self.fitted = np.ones(values.shape[1]), np.zeros(values.shape)
        for k in np.flatnonzero(self.values.any(axis=0) & self.design.any()):
            model = BayesianRidge().fit(
                self.design[self.seen[:, k]], self.values[self.seen[:, k], k]
            )
            self.penalty[k], self.fitted[:, k] = (
                model.lambda_ / model.alpha_,
                model.predict(self.design),
            )

    @property
    def residuals(self) -> np.ndarray:
        return np.where(self.seen, self.values - self.fitted, np.nan)

    def residuals_learned_from(self, train: np.ndarray) -> np.ndarray:
        """With the same priors, but coefficients from the `train` scans alone; 0 where missing."""
        x, y = (a - a[train].mean(axis=0) for a in (self.design, self.values))
        sizes, axes = np.linalg.eigh(x[train].T @ x[train])
        x = x @ axes
        left = y - x @ (x[train].T @ y[train] / (sizes[:, None] + self.penalty))
        return ratio(left * self.seen, left[train].std(axis=0))


def _dichotomised(values: pd.Series) -> np.ndarray:
    """As in the footnotes of the paper's Table 3."""
    if values.name in ("sex", "manufacturer"):
        return (values == values.mode()[0]).to_numpy(bool)
    cuts = {"field_strength": LOW_FIELD_TESLA} | dict.fromkeys(CHECKED[-2:], THICK_SLICE_MM)
    return (values < cuts.get(str(values.name), values.mean())).to_numpy(bool)


def confounder_check(
    study: Study, splits: int, seed: int, threads: int, progress: Progress
) -> pd.DataFrame:
    """How well an SVM predicts each confounder from a scan, before and after the regression.

    The regression is refitted in each split. Fitted to all scans, it makes test scans err opposite
    to training scans, and the AUC falls to nearly 0 instead of 0.5.
    """
    table, series = study.table, study.series
    regression = Regression(table, on_paper_scale(study.sided))

    def check(name: str) -> dict:
        known = table[name].notna().to_numpy() if name in table else np.zeros(len(table), bool)
        row: dict = {"confounder": name}
        if len(np.unique(series.patient[known])) < FOLDS:
            return row
        label, patient = _dichotomised(table.loc[known, name]), series.patient[known]
        scans = Periods(patient, patient, 0 * patient, label, label, np.empty(0))
        rng = np.random.default_rng(seed)
        test = held_out_patients(scans, len(series.site), splits, rng)[:, patient]
        after = []
        for rows in test:
            train = known.copy()
            train[known] = ~rows
            left = regression.residuals_learned_from(train)[known]
            after.append(svm_scores(left, label, ~rows[None], rows[None])[0])
        before = svm_scores(regression.values[known], label, ~test, test)
        for stage, scores in (("before", before), ("after", np.array(after))):
            figures = mean_interval(Performance.of(scores, test, scans).split_aucs)
            row |= dict(zip((stage, f"{stage}_low", f"{stage}_high"), figures, strict=True))
        return row

    return pd.DataFrame(in_threads(check, CHECKED, threads, "Confounder check", progress))
