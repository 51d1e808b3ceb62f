"""Starters paired with like comparators, so that classifiers and trial sizes have two groups.

The verdict does not use these pairs. They leave most comparators out, and a comparator's later
switch stays in their slope, which makes the groups look more alike than they are.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from bids_msresponse.stats.designs.matched.archive import Archive
from bids_msresponse.stats.designs.matched.propensity import Propensity
from bids_msresponse.stats.designs.matched.time_zeros import FOLLOW_UP_YEARS, TimeZeros
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division
from bids_msresponse.stats.study import Study

CALIPER = 0.2
"""In standard deviations of the log odds of starting, as Austin (2011) advises."""


def match_pairs(propensity: Propensity, calendar: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Pair each starter with the nearest comparator at their site, using every patient once.

    This is risk-set matching (Li, Propert and Rosenbaum 2001). Starters are taken in the order of
    the `calendar`, and a comparator's time zero is never earlier than theirs. So whether a patient
    is still free cannot depend on what became of them afterwards.

    Returns
    -------
    (pair, 2) int array
        The starter's and the comparator's positions in `propensity.rows`.
    """
    log_odds, patient = logit(np.clip(propensity.chance, 1e-9, 1 - 1e-9)), propensity.patient
    free, pairs = np.ones(len(log_odds), bool), []
    starters = np.flatnonzero(propensity.treated)
    for starter in starters[np.argsort(calendar[starters], kind="stable")]:
        candidates = free & ~propensity.treated & (patient != patient[starter])
        candidates &= (site == site[starter]) & (calendar >= calendar[starter])
        distance = np.where(candidates, np.abs(log_odds - log_odds[starter]), np.inf)
        if free[starter] and distance.min() <= CALIPER * log_odds.std():
            pairs.append((starter, distance.argmin()))
            free &= ~np.isin(patient, patient[list(pairs[-1])])
    return np.array(pairs, int).reshape(-1, 2)


def paired_study(archive: Archive, zeros: TimeZeros, treated: np.ndarray) -> Study:
    """Return a two-arm study of the follow-up of `zeros`, which are of different patients.

    `treated` says which of them are starters.
    """
    study, panel = archive.study, archive.study.panel
    origin, in_arm = np.full(panel.n_patients, np.nan), np.zeros(panel.n_patients, bool)
    origin[zeros.patient], in_arm[zeros.patient] = zeros.years, treated
    years = panel.years - origin[panel.patient]
    rows = (years <= 0) | (archive.usable & (years <= FOLLOW_UP_YEARS))
    visits = study.visits[rows].assign(years_from_treatment=years[rows])
    paired = Panel.of(visits)
    sided = replace(study.sided, values=study.sided.values[rows])
    return Study(visits, paired, sided, Division.follow_up(paired, in_arm[np.isfinite(origin)]))
