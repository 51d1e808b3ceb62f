"""The cohort in figures (the paper's Table 6) and its mean course over time (its Figure 4)."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.stats.series import ratio, summing
from bids_msresponse.stats.study import Study

COURSE_STEP_YEARS = 0.5
MIN_VISITS_PER_STEP = 3


def describe_cohort(study: Study) -> pd.DataFrame:
    table, periods = study.table, study.timed_periods
    patients = table.groupby(PATIENT_KEY)
    kinds = np.bincount(periods.patient, 1 + periods.post, len(study.series.site))
    counts = {
        "patients": patients.ngroups,
        "visits": len(table),
        "sites": table["site"].nunique(),
        "acquisitions": sum(map(len, study.series.acquisitions.values())),
        "patients whose visits span the start": study.series.spanning.sum(),
        "patients with a pre slope only": (kinds == 1).sum(),
        "patients with a post slope only": (kinds == 2).sum(),
        "patients with both slopes": (kinds == 3).sum(),
    }
    for column in table.columns.intersection(["sex", "arm"]):
        counts |= {
            f"{column} {k}": n
            for k, n in patients[column].first().value_counts().sort_index().items()
        }
    years = patients["years_from_treatment"]
    figures = {"follow-up in years": years.max() - years.min()}
    figures |= {c: patients[c].first() for c in ("age", "disease_duration", "edss") if c in table}
    rows = [{"characteristic": name, "count": count} for name, count in counts.items()]
    for name, values in figures.items():
        summary = {
            "mean": values.mean(),
            "sd": values.std(),
            "min": values.min(),
            "max": values.max(),
        }
        rows.append({"characteristic": name, "count": values.count()} | summary)
    return pd.DataFrame(rows)


def mean_course(study: Study, names: list[str]) -> pd.DataFrame:
    """Each measure per half year, relative to the start, with every patient's own level removed."""
    series, groups = study.series, {"all": np.ones(len(study.table), bool)}
    if series.treated is not None:
        groups = {
            "control": ~series.treated[series.patient],
            "treated": series.treated[series.patient],
        }
    step, curves = np.round(series.years / COURSE_STEP_YEARS).astype(int), []
    for name in names:
        column = study.measures.names.index(name)
        for group, members in groups.items():
            rows = members & np.isfinite(study.measures.values[:, column])
            steps, at, visits = np.unique(step[rows], return_inverse=True, return_counts=True)
            if not rows.any():
                continue
            total, design = summing(series.patient[rows], len(series.site)), np.eye(len(steps))[at]
            design -= ratio(total @ design, total.sum(axis=1)[:, None])[series.patient[rows]]
            level = np.linalg.lstsq(design, study.corrected[rows, column])[0]
            level -= level[np.argmin(np.abs(steps))]
            curve = {"years": steps * COURSE_STEP_YEARS, "change": level, "visits": visits}
            curves.append(pd.DataFrame({"measure": name, "group": group} | curve))
    return pd.concat(curves, ignore_index=True).query(f"visits >= {MIN_VISITS_PER_STEP}")


def without_slopes(study: Study) -> pd.DataFrame:
    """The patients who were admitted but add nothing, with the reason."""
    patients, number = study.series.patients, np.arange(len(study.series.site))
    timed = np.isin(number, study.timed_periods.patient)
    reason = np.where(
        timed,
        "no slope: a change of acquisition of unknown size hides it",
        "no slope: no period has visits on two days",
    )
    absent = ~np.isin(number, study.periods.patient) & ~study.series.spanning
    return patients.assign(reason=reason)[absent]
