"""Whether a trial's arms were alike before it began, as randomised ones are.

Everything known by time zero is ranked, and the arms' rank sums are compared within sites: one by
one, with Bonferroni's correction, and all together, by Hansen and Bowers's (2008) omnibus test.
"""

import numpy as np
import pandas as pd
from scipy import stats

from bids_msresponse.cohort.new_lesions import SINCE_PREVIOUS_VISIT
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.stats.arrays import centred_within, divide
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.study import Study

NOT_RANDOMISED_P = 0.001
"""One sound trial in a thousand, at most, is withheld by this."""
TRAITS = ("age", "disease_duration", "edss")


def _baseline_figures(study: Study) -> pd.DataFrame:
    """Return each patient's traits, and each kind of measure's level and slope up to time zero."""
    panel, measures = study.panel, study.measures
    patients = study.visits.groupby(PATIENT_KEY).first().reset_index()
    figures = patients.filter(TRAITS)
    if "sex" in patients:
        figures["sex"] = (patients["sex"] == "F").where(patients["sex"].notna()).astype(float)

    before = np.where(panel.years <= 0, panel.patient, -1)
    figures["years scanned before"] = pd.Series(-panel.years).groupby(panel.patient).max().clip(0)
    lines = LineFits(before, panel.n_patients, panel.years, np.isfinite(measures.values))
    levels = np.where(lines.visits > 0, lines.levels(np.nan_to_num(measures.values)), np.nan)
    slopes = np.where(lines.has_slope, lines.slopes(study.corrected), np.nan)
    kinds = pd.Series(measures.names).str.replace(r"^(vol|disc)_.*", r"\1", regex=True)
    for name, values in (("level", levels), ("slope", slopes)):
        signed = pd.DataFrame(values * measures.benefit)
        means = (signed - signed.mean()).T.groupby(kinds).mean().T
        if name == "level":  # A running total has no level.
            means = means.drop(columns=list(SINCE_PREVIOUS_VISIT), errors="ignore")
        figures = figures.join(means.add_suffix(f" {name}"))
    return figures


def baseline_p(study: Study) -> float:
    """Return the p-value for the arms having been alike, from the smaller of the two tests."""
    site, equally = study.panel.site, np.ones((study.panel.n_patients, 1))
    ranks = _baseline_figures(study).astype(float).round(9).rank(pct=True)
    known = ranks.notna().to_numpy(float)
    ranks = centred_within(ranks.fillna(0).to_numpy(), known, site) * known
    arm = centred_within(study.division.treated[:, 1:] * 1.0, equally, site)[:, 0]

    # The exact covariance of the sums under permutation within sites.
    arm_variance = divide(np.bincount(site, arm**2), np.bincount(site) - 1.0)
    sums, covariance = arm @ ranks, (ranks.T * arm_variance[site]) @ ranks
    varies = np.diag(covariance) > 1e-9
    if not varies.any():
        return 1.0
    z = sums[varies] / np.sqrt(np.diag(covariance)[varies])
    one_by_one = 2 * stats.norm.sf(np.abs(z).max()) * varies.sum()
    solution, _, rank, _ = np.linalg.lstsq(covariance, sums, rcond=1e-9)
    return float(min(2 * one_by_one, 2 * stats.chi2.sf(sums @ solution, rank), 1))
