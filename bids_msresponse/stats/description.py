"""The cohort in figures (the paper's Table 6), and who adds nothing to it."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import LeftOut
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.stats.study import Study


def describe_cohort(study: Study) -> pd.DataFrame:
    """Return `description.tsv`: counts, then the mean, SD and range of each baseline figure."""
    visits, periods = study.visits, study.timed_periods
    patients = visits.groupby(PATIENT_KEY)
    pre, post = (
        np.isin(np.arange(patients.ngroups), periods.patient[periods.post == later])
        for later in (False, True)
    )
    counts = {
        "patients": patients.ngroups,
        "visits": len(visits),
        "sites": visits["site"].nunique(),
        "acquisitions": sum(map(len, study.panel.acquisitions.values())),
        "patients whose visits span the start": study.panel.spans_start.sum(),
        "patients with a pre slope only": (pre & ~post).sum(),
        "patients with a post slope only": (post & ~pre).sum(),
        "patients with both slopes": (pre & post).sum(),
    }
    for column in visits.columns.intersection(["sex", "arm"]):
        by_value = patients[column].first().value_counts().sort_index()
        counts |= {f"{column} {value}": count for value, count in by_value.items()}
    years = patients["years_from_treatment"]
    figures = {"follow-up in years": years.max() - years.min()}
    figures |= {c: patients[c].first() for c in ("age", "disease_duration", "edss") if c in visits}
    rows = [{"characteristic": name, "count": count} for name, count in counts.items()]
    for name, values in figures.items():
        spread = {
            "mean": values.mean(),
            "sd": values.std(),
            "min": values.min(),
            "max": values.max(),
        }
        rows.append({"characteristic": name, "count": values.count()} | spread)
    return pd.DataFrame(rows)


def without_slopes(study: Study) -> pd.DataFrame:
    """Return left-out rows for the patients who were admitted but add nothing."""
    panel, number = study.panel, np.arange(study.panel.n_patients)
    reason = np.where(
        np.isin(number, study.timed_periods.patient),
        "no slope: a change of acquisition of unknown size hides it",
        "no slope: no period has visits on two days",
    )
    absent = ~np.isin(number, study.periods.patient) & ~panel.spans_start
    return panel.patients.assign(reason=reason, cause=LeftOut.NO_SLOPE.value)[absent]
