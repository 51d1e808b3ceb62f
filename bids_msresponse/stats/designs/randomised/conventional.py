"""The results that MS trials usually report, from baseline on and with nothing taken out.

They stand beside the verdict and play no part in it. Their p-values are nominal.
"""

import numpy as np
import pandas as pd
import scipy

from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.designs.randomised.arms import Arms
from bids_msresponse.stats.regression import negative_binomial
from bids_msresponse.stats.study import Study

VISIT_WINDOW_YEARS = 0.05
"""About the standard deviation of a planned visit's time."""
LEAST_SHARE_AT_A_VISIT = 0.1
"""Of the commonest visit's patients. Fewer are unscheduled visits."""


def _follow_up(study: Study, values: np.ndarray) -> pd.DataFrame:
    """Return the `patient`, `years` and `value` of the visits from baseline on that have one."""
    visits = pd.DataFrame(
        {"patient": study.panel.patient, "years": study.panel.years, "value": values}
    )
    return visits[study.division.later].dropna()


def new_lesion_rates(study: Study, arms: Arms, covariates: np.ndarray) -> pd.DataFrame | None:
    """Return `new_lesions.tsv`: a negative binomial regression of each patient's total.

    The offset is the logarithm of the years over which they were counted, and the terms are the arm
    and the (patient, covariate) `covariates`. An arm without any lesion has no finite ratio, and is
    left out of the fit.
    """
    if "new_lesion_count" not in study.measures.names:
        return None
    total = study.measures.values[:, study.measures.names.index("new_lesion_count")]
    by_patient = _follow_up(study, total).groupby("patient")
    counts = (by_patient.last() - by_patient.first()).query("years > 0")
    counts = counts.rename(columns={"value": "lesions"}).assign(arm=arms.number[counts.index])
    table = counts.groupby("arm").agg(
        patients=("years", "size"), lesions=("lesions", "sum"), years=("years", "sum")
    )
    table = table.reindex(range(len(arms.names)), fill_value=0)
    table["rate"] = table["lesions"] / table["years"]
    table[["rate_ratio", "low", "high", "p_value", "dispersion"]] = np.nan
    fitted = table.index[table["lesions"] > 0]
    if len(fitted) > 1 and fitted[0] == 0:
        counts = counts[counts["arm"].isin(fitted)]
        in_arm = counts["arm"].to_numpy()[:, None] == fitted[1:].to_numpy()
        design = np.column_stack([np.ones(len(counts)), in_arm, covariates[counts.index]])
        fit = negative_binomial(counts["lesions"].to_numpy(), design, counts["years"].to_numpy())
        arm_terms = slice(1, len(fitted))
        log_ratio, error = fit.coefficients[arm_terms], fit.standard_errors[arm_terms]
        limits = np.exp(log_ratio[:, None] + error[:, None] * [0, -Z95, Z95])
        table.loc[fitted[1:], ["rate_ratio", "low", "high"]] = limits
        table.loc[fitted[1:], "p_value"] = 2 * scipy.stats.norm.sf(np.abs(log_ratio / error))
        table["dispersion"] = fit.dispersion
    return table.set_axis(arms.names).rename_axis("arm").reset_index()


def planned_visits(years: np.ndarray) -> np.ndarray:
    """Return the times around which the positive `years` cluster: their density's peaks."""
    step = VISIT_WINDOW_YEARS / 5
    counts = np.pad(np.bincount(np.round(years / step).astype(int)), 1)
    density = scipy.ndimage.gaussian_filter1d(
        counts * 1.0, VISIT_WINDOW_YEARS / step, mode="constant"
    )
    peaks, _ = scipy.signal.find_peaks(
        np.pad(density, 1), prominence=LEAST_SHARE_AT_A_VISIT * density.max()
    )
    return (peaks - 2) * step  # Less the two bins of padding, which let an end be a peak.


def _against_control(own: pd.Series, control: pd.Series) -> dict[str, float]:
    if min(len(own), len(control)) < 2:
        return {}
    test = scipy.stats.ttest_ind(own, control, equal_var=False)
    low, high = test.confidence_interval()
    difference = own.mean() - control.mean()
    return {"difference": difference, "low": low, "high": high, "p_value": test.pvalue}


def brain_change(study: Study, arms: Arms) -> pd.DataFrame | None:
    """Return `brain_change.tsv`: per cent change from baseline, by planned visit and arm.

    A patient counts at a planned visit by their scan nearest to it, of those nearer to it than to
    any other. Each arm is compared with the control by Welch's t-test.
    """
    visits = _follow_up(study, study.visits.reindex(columns=["brain_ml"]).to_numpy()[:, 0])
    baseline = visits["value"].where(visits["years"] <= 0).groupby(visits["patient"])
    visits["change"] = 100 * (visits["value"] / baseline.transform("mean") - 1)
    visits = visits[visits["years"] > 0].dropna()
    if visits.empty:
        return None
    distance = np.abs(visits[["years"]].to_numpy() - planned_visits(visits["years"].to_numpy()))
    visits = visits.assign(visit=distance.argmin(axis=1), distance=distance.min(axis=1))
    visits = visits.sort_values("distance", kind="stable").drop_duplicates(["patient", "visit"])
    rows = []
    for _, at_visit in visits.groupby("visit"):
        by_arm = dict(list(at_visit["change"].groupby(arms.number[at_visit["patient"]])))
        for number, own in by_arm.items():
            row = {"years": round(at_visit["years"].median(), 2), "arm": arms.names[int(number)]}
            row |= {"patients": len(own), "mean": own.mean(), "sd": own.std()}
            rows.append(row | (_against_control(own, by_arm[0]) if number and 0 in by_arm else {}))
    columns = ["years", "arm", "patients", "mean", "sd", "difference", "low", "high", "p_value"]
    return pd.DataFrame(rows, columns=columns)
