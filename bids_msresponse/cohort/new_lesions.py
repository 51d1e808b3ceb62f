"""Counts of new lesions, which belong to the interval since the previous visit."""

import pandas as pd

from bids_msresponse.cohort.schema import PATIENT_KEY

SINCE_PREVIOUS_VISIT = ("new_lesion_count", "new_lesion_ml")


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
