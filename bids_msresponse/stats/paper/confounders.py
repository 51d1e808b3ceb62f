"""The paper's regression of confounders over all scans, and its check of them (Table 3)."""

import numpy as np
import pandas as pd
from sklearn.linear_model import BayesianRidge

from bids_msresponse.cohort.measures import Measures, is_logarithmic
from bids_msresponse.parallel import Progress, in_threads
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.classifiers.evaluation import Concordance, mean_interval
from bids_msresponse.stats.classifiers.splits import FOLDS, held_out_patients
from bids_msresponse.stats.classifiers.svm import svm_scores
from bids_msresponse.stats.periods import Periods
from bids_msresponse.stats.study import Study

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
CUTS = {"field_strength": 2.25, "t1w_slice_mm": 6, "flair_slice_mm": 6}
"""From the footnotes of the paper's Table 3. Other numbers are cut at their mean."""


def on_paper_scale(measures: Measures) -> np.ndarray:
    """Return (visit, measure) values with volumes over intracranial volume, not logarithms."""
    values, logged = measures.values.copy(), list(map(is_logarithmic, measures.names))
    values[:, logged] = np.exp(values[:, logged])
    return values


def _standardised(values: np.ndarray) -> np.ndarray:
    """Return z-scores by column, in which missing values and constant columns are 0."""
    centred = pd.DataFrame(values).pipe(lambda frame: frame - frame.mean()).fillna(0).to_numpy()
    return divide(centred, centred.std(axis=0))


class ConfounderRegression:
    """A Bayesian ridge regression (MacKay 1992) of each standardised measure on `REGRESSED`.

    Parameters
    ----------
    visits : DataFrame
        Rows of the cohort table. Confounders that it lacks, or that are constant, are skipped.
    values : (visit, measure) array
    """

    def __init__(self, visits: pd.DataFrame, values: np.ndarray) -> None:
        varying = [name for name in REGRESSED if name in visits and visits[name].nunique() > 1]
        dummies = pd.get_dummies(visits[varying]).to_numpy(float) if varying else values[:, :0]
        self.design, self.values = _standardised(dummies), _standardised(values)
        self.present = np.isfinite(values)
        self.penalty, self.fitted = np.ones(values.shape[1]), np.zeros(values.shape)
        for column in np.flatnonzero(self.values.any(axis=0) & self.design.any()):
            rows = self.present[:, column]
            model = BayesianRidge().fit(self.design[rows], self.values[rows, column])
            self.penalty[column] = model.lambda_ / model.alpha_
            self.fitted[:, column] = model.predict(self.design)

    @property
    def residuals(self) -> np.ndarray:
        """(visit, measure), from the fit to all scans; NaN where missing."""
        return np.where(self.present, self.values - self.fitted, np.nan)

    def residuals_learned_from(self, train: np.ndarray) -> np.ndarray:
        """Return standardised residuals, from a ridge fit to the `train` scans; 0 where missing.

        Each measure keeps its penalty, so that one eigendecomposition serves them all.
        """
        x, y = (a - a[train].mean(axis=0) for a in (self.design, self.values))
        eigenvalues, axes = np.linalg.eigh(x[train].T @ x[train])
        x = x @ axes
        residuals = y - x @ (x[train].T @ y[train] / (eigenvalues[:, None] + self.penalty))
        return divide(residuals * self.present, residuals[train].std(axis=0))


def _dichotomised(values: pd.Series) -> np.ndarray:
    if values.name in ("sex", "manufacturer"):
        return (values == values.mode()[0]).to_numpy(bool)
    return (values < CUTS.get(str(values.name), values.mean())).to_numpy(bool)


def confounder_check(
    study: Study, splits: int, seed: int, threads: int, progress: Progress
) -> pd.DataFrame:
    """Return how well an SVM predicts each confounder from a scan, before and after regression.

    The regression is refitted in each split. Fitted to all scans, it makes test scans err opposite
    to training scans, and the AUC falls to nearly 0 instead of 0.5.
    """
    visits, panel = study.visits, study.panel
    regression = ConfounderRegression(visits, on_paper_scale(study.sided))

    def check(name: str) -> dict:
        known = visits[name].notna().to_numpy() if name in visits else np.zeros(len(visits), bool)
        row: dict = {"confounder": name}
        if len(np.unique(panel.patient[known])) < FOLDS:
            return row
        label, patient = _dichotomised(visits.loc[known, name]), panel.patient[known]
        # Each scan takes the place of a period, at one site.
        scans = Periods(patient, patient, np.zeros_like(patient), label, label, np.empty(0))
        rng = np.random.default_rng(seed)
        test = held_out_patients(scans, panel.n_patients, splits, rng)[:, patient]
        after = []
        for rows in test:
            train = known.copy()
            train[known] = ~rows
            residuals = regression.residuals_learned_from(train)[known]
            after.append(svm_scores(residuals, label, ~rows[None], rows[None])[0])
        before = svm_scores(regression.values[known], label, ~test, test)
        for stage, scores in (("before", before), ("after", np.array(after))):
            figures = mean_interval(Concordance.of(scores, test, scans).split_aucs)
            row |= dict(zip((stage, f"{stage}_low", f"{stage}_high"), figures, strict=True))
        return row

    return pd.DataFrame(in_threads(check, CHECKED, threads, "Confounder check", progress))
