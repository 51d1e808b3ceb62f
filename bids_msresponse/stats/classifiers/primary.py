"""The primary model, cross-validated: the discriminant on all regional measures."""

from dataclasses import dataclass

import numpy as np

from bids_msresponse.parallel import Progress, in_threads, silent
from bids_msresponse.stats.classifiers.discriminant import discriminant_scores
from bids_msresponse.stats.classifiers.evaluation import Concordance
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.classifiers.splits import held_out_patients, out_of_fold
from bids_msresponse.stats.study import Study


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The splits, and how the primary model did on them.

    Attributes
    ----------
    held_out : (split, patient) bool array
    scores : (period,) array
        Each period's mean score over the splits that held its patient out.
    """

    held_out: np.ndarray
    concordance: Concordance
    scores: np.ndarray


def primary_scores(study: Study, slopes: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Return every period's score, from a fit to the `slopes` of those not `held_out`."""
    periods, sets = study.periods, {JOINT: study.sets[JOINT]}
    train = ~held_out[None, periods.patient]
    return discriminant_scores(slopes, study.period_lines.precision, periods, train, sets)[JOINT][0]


def cross_validate(
    study: Study,
    splits: int,
    rng: np.random.Generator,
    threads: int = 1,
    progress: Progress = silent,
) -> CrossValidation | None:
    """Fit offsets and discriminant in each split, or return None if no AUC can be had.

    That needs treated and untreated slopes, of different patients at one site.
    """
    periods = study.periods
    held_out = held_out_patients(periods, study.panel.n_patients, splits, rng)
    if np.bincount(periods.treated, minlength=2).min() < 2:
        return None

    def fit(test_patients: np.ndarray) -> np.ndarray:
        return primary_scores(study, study.slopes.learned_from(~test_patients), test_patients)

    scores = np.array(in_threads(fit, held_out, threads, "Primary model", progress))
    test = held_out[:, periods.patient]
    concordance = Concordance.of(scores, test, periods)
    if np.isnan(concordance.auc):
        return None
    return CrossValidation(held_out, concordance, out_of_fold(scores, test))
