"""Counts of new lesions, which belong to the interval since the previous visit."""

import pandas as pd

from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.errors import InputError

SINCE_PREVIOUS_VISIT = ("new_lesion_count", "new_lesion_ml")

# Over like intervals, a count above 0 is followed by a fall at least as often as by a rise. Chance
# then gives 20 rises and at most one fall once in 100,000 times.
LEAST_RISES, MOST_FALLS_PER_RISE = 20, 0.05
LIKE_INTERVAL = 1.25
"""An interval that is longer than the one before by more than this factor explains a rise."""


def _rises_and_falls(visits: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return by site how often a count above 0 rose over a like interval, and how often one fell.

    `visits` are in order of time, and have the `interval` since the patient's previous one.
    """
    counted = visits.dropna(subset=name)
    before = counted.groupby(PATIENT_KEY)[[name, "interval"]].shift()
    alike = counted["interval"] <= LIKE_INTERVAL * before["interval"]
    rises = (counted[name] > before[name]) & (before[name] > 0) & alike
    steps = pd.DataFrame({"rises": rises, "falls": counted[name] < before[name]})
    return steps.groupby(counted["site"]).sum()


def refuse_running_totals(table: pd.DataFrame, years: pd.Series, source: str) -> None:
    """Refuse new lesions that are plainly counted from baseline, at one site or at all.

    Taken as counts since the previous visit, they would show a rate that keeps rising.
    """
    names = table.columns.intersection(SINCE_PREVIOUS_VISIT)
    visits = table[[*PATIENT_KEY, *names]].assign(years=years).dropna(subset="years")
    visits = visits.sort_values("years", kind="stable", ignore_index=True)
    visits["interval"] = visits.groupby(PATIENT_KEY)["years"].diff()
    for name in names:
        sites = _rises_and_falls(visits, name)
        places = {"": sites.sum()} | {f" at {site}": own for site, own in sites.iterrows()}
        for where, (rises, falls) in places.items():
            if rises >= LEAST_RISES and falls <= MOST_FALLS_PER_RISE * rises:
                raise InputError(
                    f"{source}: {name} seems to be a running total from baseline{where}, since "
                    f"between visits its rises outnumber its falls by {rises} to {falls}. That "
                    "would give a false change. Give only what is new since the previous visit: "
                    "subtract each visit's total from the next one's."
                )


def carried_over(table: pd.DataFrame, years: pd.Series, kept: pd.Index) -> pd.DataFrame:
    """Return the `kept` rows, each with the new lesions since the previous one that is kept.

    A visit that is left out, as after steroids, is often the one that showed most new lesions.
    Dropping them with it would make that patient look well.
    """
    names, rows = table.columns.intersection(SINCE_PREVIOUS_VISIT), table.loc[kept]
    if names.empty or len(kept) == len(table):
        return rows
    latest_first = table.loc[years.dropna().sort_values(ascending=False, kind="stable").index]
    patient = latest_first.groupby(PATIENT_KEY).ngroup()
    totals = {}
    for name in names:
        receives = latest_first.index.isin(kept) & latest_first[name].notna()
        interval = receives.groupby(patient).cumsum()
        total = latest_first[name].groupby([patient, interval]).transform("sum")[receives]
        totals[name] = total.combine_first(rows[name])
    return rows.assign(**totals)


def running_total(visits: pd.DataFrame, name: str) -> pd.Series:
    """Return the new lesions so far, whose slope is their yearly rate. `visits` are in order.

    The total starts at the first visit that shows lesions. A later visit that shows them but has
    no count breaks it, since the next count is from that visit, so each patient's longest unbroken
    run is used. In a table with no other measure of lesions, only the first visit may lack a count.
    """
    patient, counted = visits.groupby(PATIENT_KEY).ngroup(), visits[name].notna()
    others = visits.filter(regex="^(lesion_ml|lesion_count|disc_.*)$").notna().any(axis=1)
    earlier_count = counted.groupby(patient).cummax()
    just_before = counted.groupby(patient).shift(-1, fill_value=False) & ~earlier_count
    # `shows` is whether lesions were looked at; `run` numbers the stretches between breaks.
    shows = counted | others | (just_before & ~others.groupby(patient).cummax())
    run = (shows & ~counted).groupby(patient).cumsum()
    length = counted.groupby([patient, run]).transform("sum")
    longest = run.where(length == length.groupby(patient).transform("max"))
    used = shows & (length > 0) & (run == longest.groupby(patient).transform("first"))
    return visits[name].fillna(0).groupby([patient, run]).cumsum().where(used)
