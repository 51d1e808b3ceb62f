"""Repeated, stratified k-fold splits by patient."""

import numpy as np

from bids_msresponse.stats.arrays import divide, runs_of
from bids_msresponse.stats.periods import Periods

FOLDS = 5
"""The paper's 80/20 splits."""


def _ranks(keys: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(keys, axis=1), axis=1)


def held_out_patients(
    periods: Periods, patients: int, splits: int, rng: np.random.Generator, folds: int = FOLDS
) -> np.ndarray:
    """Draw test sets, such that each `folds` in a row hold every patient out once.

    Patients are dealt to the folds in turn, site by site and class by class. scikit-learn's
    splitters cannot do this, since a patient can be in both classes and a site can be smaller than
    the number of folds.

    An AUC compares patients of one site. So a site with fewer than two patients for each fold is
    dealt in pairs, of unlike classes where it has them.

    Returns
    -------
    (split, patient) bool array
    """
    periods_each = np.bincount(periods.patient, minlength=patients)
    code = np.bincount(periods.patient, 1 + periods.treated + 2 * periods.site, patients)
    stratum = np.round(2 * divide(code, periods_each))
    repeats = -(-splits // folds)
    lottery = rng.random((repeats, patients))
    fold = _ranks(stratum + lottery) % folds

    pairs_dealt = 0
    for rows in runs_of(periods.site):
        members = np.unique(periods.patient[rows])
        if len(members) < 2 * folds:
            place = _ranks(stratum[members] + lottery[:, members])
            pair = np.minimum(place, len(members) - 1 - place)
            fold[:, members] = (pairs_dealt + pair) % folds
            pairs_dealt += (len(members) + 1) // 2
    return (fold[:, None] == np.arange(folds)[:, None]).reshape(-1, patients)[:splits]


def out_of_fold(scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return each period's mean score over the splits that held it out, or NaN if none did.

    `scores` and the mask `test` are (split, period).
    """
    times = test.sum(axis=0)
    return np.where(times > 0, divide((scores * test).sum(axis=0), times), np.nan)
