"""A trial's arms at baseline, and whether they were alike, as randomised ones are.

Everything known by time zero is ranked, and the arms' rank sums are compared within strata: one by
one, with Bonferroni's correction, and all together, by Hansen and Bowers's (2008) omnibus test.
"""

import numpy as np
import pandas as pd
import scipy

from bids_msresponse.cohort.new_lesions import SINCE_PREVIOUS_VISIT
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.cohort.traits import at_baseline
from bids_msresponse.stats.arrays import centred_within, divide
from bids_msresponse.stats.designs.randomised.arms import Arms
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.study import Study

NOT_RANDOMISED_P = 0.001
"""One sound trial in a thousand, at most, is withheld by this."""
TRAITS = ("age", "disease_duration", "edss")
DESCRIBED = (*TRAITS, "sex", "brain_ml", "lesion_ml", "lesion_count")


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


def _alike_p(ranks: np.ndarray, in_arm: np.ndarray, stratum: np.ndarray) -> float:
    """Test one arm against the rest, on (patient, figure) `ranks` centred within strata."""
    arm = centred_within(in_arm[:, None] * 1.0, np.ones((len(in_arm), 1)), stratum)[:, 0]
    # The exact covariance of the sums under permutation within strata.
    arm_variance = divide(np.bincount(stratum, arm**2), np.bincount(stratum) - 1.0)
    sums, covariance = arm @ ranks, (ranks.T * arm_variance[stratum]) @ ranks
    varies = np.diag(covariance) > 1e-9
    if not varies.any():
        return 1.0
    z = sums[varies] / np.sqrt(np.diag(covariance)[varies])
    one_by_one = 2 * scipy.stats.norm.sf(np.abs(z).max()) * varies.sum()
    solution, _, rank, _ = np.linalg.lstsq(covariance, sums, rcond=1e-9)
    omnibus = scipy.stats.chi2.sf(sums @ solution, rank)
    return 2 * min(one_by_one, omnibus)  # Bonferroni's correction again, for the two tests.


def baseline_p(study: Study, arm: np.ndarray, stratum: np.ndarray) -> float:
    """Return the p-value for the (patient,) arms having been alike, over all tests and arms."""
    ranks = _baseline_figures(study).astype(float).round(9).rank(pct=True)
    known = ranks.notna().to_numpy(float)
    centred = centred_within(ranks.fillna(0).to_numpy(), known, stratum) * known
    tested = range(arm.max() + 1) if arm.max() > 1 else [1]  # Two arms make one test.
    smallest = min(_alike_p(centred, arm == number, stratum) for number in tested)
    return float(min(len(tested) * smallest, 1))


def baseline_table(study: Study, arms: Arms, named: pd.DataFrame) -> pd.DataFrame:
    """Return `baseline.tsv`: by arm, the usual characteristics and the user's `named` ones.

    A number has its `mean` and `sd` over the `count` of patients who have it. A category has a row
    for each value, with its `count` and `share`.
    """
    usual = study.visits.columns.intersection(DESCRIBED).difference(named.columns, sort=False)
    usual = usual[study.visits[usual].notna().any()]
    columns = at_baseline(study.visits, usual, study.panel.years).join(named)
    rows = []
    for number, arm in enumerate(arms.names):
        own = columns[arms.number == number]
        rows.append({"characteristic": "patients", "arm": arm, "count": len(own)})
        for name, values in own.items():
            row = {"characteristic": name, "arm": arm, "count": values.count()}
            if values.dtype.kind == "f":
                rows.append(row | {"mean": values.mean(), "sd": values.std()})
                continue
            for value in sorted(columns[name].dropna().unique()):
                count = (values == value).sum()
                share = count / max(values.count(), 1)
                rows.append(row | {"value": value, "count": count, "share": share})
    names = ["characteristic", "value", "arm", "count", "share", "mean", "sd"]
    table = pd.DataFrame(rows, columns=names)
    order = table.groupby(["characteristic", "value"], sort=False, dropna=False).ngroup()
    return table.iloc[np.argsort(order, kind="stable")].reset_index(drop=True)
