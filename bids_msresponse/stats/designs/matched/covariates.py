"""What the doctor could know at each time zero, which decides both the switch and the outlook."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.histories import EDSS_VALID_YEARS, NO_DRUG, Histories
from bids_msresponse.cohort.traits import so_far
from bids_msresponse.stats.designs.matched.archive import Archive
from bids_msresponse.stats.designs.matched.time_zeros import GRACE_YEARS, RELAPSE_YEARS, TimeZeros

SLOPE_PRIOR_PRECISION = 2.0
"""In years². An earlier slope is shrunk to the mean unless its visits span about two years."""
LEVELS = {
    "lesion_count": "lesion count (log)",
    "lesion_ml": "lesion volume (log)",
    "brain_ml": "brain over intracranial volume (log)",
}
CALENDAR = "calendar year"
MOST_RELAPSES, LONGEST_GAP_YEARS, SHORTEST_GAP_YEARS = 4, 3, 0.5
"""Caps, which keep a few extreme histories from deciding a coefficient."""


def _earlier_slope(values: pd.Series, years: pd.Series, patient: np.ndarray) -> pd.Series:
    """Return, at each visit, the shrunken least-squares slope of that patient's visits so far."""
    seen = values.notna()
    terms = {"n": 1.0, "t": years, "y": values, "tt": years**2, "ty": years * values}
    sums = pd.DataFrame(terms).where(seen, 0).groupby(patient).cumsum()
    precision = (sums["tt"] - sums["t"] ** 2 / sums["n"]).fillna(0)
    moment = (sums["ty"] - sums["t"] * sums["y"] / sums["n"]).fillna(0)
    usual = moment.sum() / max(precision.sum(), 1e-9)
    return (moment - usual * precision) / (precision + SLOPE_PRIOR_PRECISION)


def _from_scans(archive: Archive) -> pd.DataFrame:
    """Return, at every visit, what it and the patient's earlier ones showed."""
    study = archive.study
    panel, names = study.panel, study.measures.names
    years, patient = pd.Series(panel.years), panel.patient
    measured = pd.DataFrame(study.measures.values, columns=names)
    corrected = pd.DataFrame(study.corrected, columns=names).where(measured.notna())
    new, gap_years = archive.new_lesions, years.groupby(patient).diff()
    seen = {
        "years since the last scan": gap_years.clip(upper=LONGEST_GAP_YEARS),
        "new lesions at this scan (log)": np.log1p(new),
        "any new lesion at this scan": (new >= 1).where(new.notna()),
        "three or more new lesions at this scan": (new >= 3).where(new.notna()),
        "new lesions a year since the last scan (log)": np.log1p(
            new / gap_years.clip(lower=SHORTEST_GAP_YEARS)
        ),
        "new lesions at the scan before (log)": np.log1p(new.groupby(patient).shift()),
        "earlier rate of new lesions": _earlier_slope(
            corrected[archive.activity_measure], years, patient
        ),
    }
    for name in (name for name in LEVELS if name in names):
        level = measured[name].groupby(patient).ffill()
        seen[LEVELS[name]] = np.log1p(level) if name == "lesion_count" else level
    tissue = corrected.loc[:, study.measures.benefit > 0]
    courses = {
        "earlier slope of volumes": (tissue - tissue.mean()).mean(axis=1),
        "earlier slope of lesion volume": corrected.reindex(columns=["lesion_ml"])["lesion_ml"],
    }
    seen |= {label: _earlier_slope(course, years, patient) for label, course in courses.items()}
    return pd.DataFrame(seen).astype(float)


def _relapse_before_the_start(zeros: TimeZeros, histories: Histories) -> np.ndarray:
    """Return whether a relapse came between the scan and the start, which it may have caused.

    A patient who started nothing has no such interval. Theirs is the chance that it would have
    held a relapse, had they waited as long as a starter does.
    """
    started = zeros.decision >= 0
    delays = np.sort((zeros.decided_by - zeros.years)[started])
    times = histories.relapses.years[zeros.patient] - zeros.years[:, None]
    first = np.where(times > 0, times, np.inf).min(axis=1)
    first = np.where(
        first <= np.minimum(zeros.decided_by - zeros.years, GRACE_YEARS), first, np.inf
    )
    still_waiting = 1 - np.searchsorted(delays, first) / max(len(delays), 1)
    return np.where(started, np.isfinite(first), still_waiting * np.isfinite(first))


def _from_registry(zeros: TimeZeros, histories: Histories) -> pd.DataFrame:
    patient, years = zeros.patient, zeros.years

    def relapses(from_years_ago: float, to_years_ago: float = 0) -> np.ndarray:
        return histories.relapses.count(patient, years - from_years_ago, years - to_years_ago)

    since_edss, edss = histories.edss.last(patient, years)
    _, earlier_edss = histories.edss.last(patient, years - EDSS_VALID_YEARS / 2)
    edss = np.where(since_edss <= EDSS_VALID_YEARS, edss, np.nan)
    recent_steroids = histories.steroids.count(patient, years - RELAPSE_YEARS, years)
    known = {
        "relapses in the last year": np.minimum(relapses(1), MOST_RELAPSES),
        "any relapse in the last year": relapses(1) > 0,
        "a relapse in the last three months": relapses(RELAPSE_YEARS) > 0,
        "relapses in the year before that": np.minimum(relapses(2, 1), MOST_RELAPSES),
        "a relapse between the scan and the start": _relapse_before_the_start(zeros, histories),
        "steroids in the last three months": recent_steroids > 0,
        "EDSS": edss,
        "rise in EDSS": edss - earlier_edss,
        "years on the current treatment (log)": np.log1p(zeros.years_on_current),
        "treatments so far": (histories.start[patient] < years[:, None]).sum(axis=1),
    }
    for drug in np.unique(zeros.current):
        name = "untreated" if drug == NO_DRUG else f"on {histories.drugs[drug]}"
        known[name] = zeros.current == drug
    return pd.DataFrame(known).astype(float)


def _trait(visits: pd.DataFrame, at_visit: str, at_start: str) -> pd.Series:
    """Return a trait at each visit or, failing that, its one value, if every patient has one.

    A value at the start that only starters have would tell the future.
    """
    own, once = (visits.reindex(columns=[name])[name] for name in (at_visit, at_start))
    return once if own.isna().all() and once.notna().all() else own


def history_at(zeros: TimeZeros, archive: Archive, named: tuple[str, ...]) -> pd.DataFrame:
    """Return a row of covariates for each time zero, named for `balance.tsv`; NaN where unknown.

    They include the columns that the user has `named`.
    """
    study = archive.study
    sex = study.visits.reindex(columns=["sex"])["sex"]
    traits = {
        "age": _trait(study.visits, "age_at_visit", "age"),
        "disease duration": _trait(study.visits, "duration_at_visit", "disease_duration"),
        "female": (sex == "F").where(sex.notna()),
        "years since the first scan (log)": np.log1p(np.maximum(study.panel.years, 0)),
        CALENDAR: archive.calendar,
    }
    by_visit = pd.DataFrame(traits).astype(float).join(_from_scans(archive))
    if named:
        own = so_far(study.visits, named)
        by_visit = by_visit.assign(**pd.get_dummies(own, prefix_sep=" ", dtype=float))
    at_zeros = by_visit.iloc[zeros.visit].reset_index(drop=True)
    history = _from_registry(zeros, archive.histories).join(at_zeros)
    return history.loc[:, history.nunique() > 1]
