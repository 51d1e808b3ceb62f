"""Joining a registry's rows to the cohort table, without their dates.

Each patient's history becomes two columns of the cohort table, counted in days from their first
visit. It then goes wherever their rows go, and a site's `cohort.tsv` holds all that the matched
design needs.
"""

import json
from collections import defaultdict
from math import inf

import numpy as np
import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.drugs import Drug, Role
from bids_msresponse.cohort.labels import participant_key, site_key
from bids_msresponse.cohort.registry import Registry
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.errors import InputError
from bids_msresponse.io.tables import refuse_rows

PAUSE_DAYS = 90
"""Courses of one drug at most this far apart are one: a pause, or one row for each dose."""
MAX_YEARS_FROM_VISITS = 60


def _patient_numbers(rows: pd.DataFrame, patients: pd.DataFrame) -> pd.Series:
    """Return the row of `patients` that each of a registry's `rows` is of, or NaN."""
    keys = {"participant_id": participant_key}
    if patients["site"].nunique() > 1 and "site" in rows:
        keys["site"] = site_key

    def key_of(table: pd.DataFrame) -> pd.Series:
        parts = (table[name].fillna("").map(key) for name, key in keys.items())
        return pd.Series(list(zip(*parts, strict=True)), table.index)

    known, asked = key_of(patients), key_of(rows)
    refuse_rows(
        asked.isin(known[known.duplicated()]),
        lambda row: f"several sites have a {rows['participant_id'].iloc[row]}. Add a site column.",
    )
    number = asked.map(dict(zip(known, range(len(known)), strict=True)))

    # A label that lost its zeros in a spreadsheet would make a treated patient an untreated one.
    def without_zeros(labels: pd.Series) -> pd.Series:
        return labels.map(participant_key).astype(str).str.lstrip("0")

    unclaimed = without_zeros(patients["participant_id"][~known.isin(asked)])
    refuse_rows(
        number.isna() & without_zeros(rows["participant_id"]).isin(unclaimed),
        lambda row: (
            f"{rows['participant_id'].iloc[row]} has no visit, but a label that differs only by "
            "its leading zeros or its site has. Write it as the visits do."
        ),
    )
    return number


def _in_days(rows: pd.DataFrame, dates: list[str], patients: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the cohort's patients, with `dates` in days from their first visit."""
    rows = rows.assign(patient=_patient_numbers(rows, patients))
    rows = rows.dropna(subset="patient").astype({"patient": int})
    origin = patients["first_visit"].to_numpy()[rows["patient"]]
    rows = rows.assign(**{column: (rows[column] - origin).dt.days for column in dates})
    refuse_rows(
        rows[dates[0]].abs() > MAX_YEARS_FROM_VISITS * schema.YEAR_DAYS,
        lambda _: (
            f"{dates[0]} is over {MAX_YEARS_FROM_VISITS} years from the patient's visits. Correct "
            "it; if the visits' dates were shifted, shift these alike."
        ),
    )
    return rows


def _courses(rows: list[tuple[float, float, Drug]]) -> list[list]:
    """Return one patient's [name, start, end] courses, from (start, end, drug) rows in order.

    An open end, and a drug's action after its last dose, stop where the next drug starts. A name
    that is not listed may be no disease-modifying drug, so it ends no course of one that is.
    """
    courses: list[list] = []
    for start, end, drug in rows:
        replacing = (drug.role, Role.DISEASE_MODIFYING)
        others = (day for day, _, other in rows if other != drug and other.role in replacing)
        until = min((day for day in others if day > start), default=inf)
        end = until if np.isnan(end) else max(end, min(end + drug.acts_on_days, until))
        earlier = [c for c in courses if c[0] == drug.name and start <= c[2] + PAUSE_DAYS]
        if earlier:
            earlier[-1][2] = max(earlier[-1][2], end)
        else:
            courses.append([drug.name, int(start), end])
    return [[name, start, None if end == inf else int(end)] for name, start, end in courses]


def _treatment_entries(rows: pd.DataFrame) -> dict[int, list]:
    by_patient = defaultdict(list)
    for row in rows.sort_values(["start", "end"]).itertuples():
        by_patient[row.patient].append((row.start, row.end, row.treatment))
    return {patient: _courses(own) for patient, own in by_patient.items()}


def _event_entries(rows: pd.DataFrame) -> dict[int, list]:
    columns, entries = ["patient", "date", "event", "value"], defaultdict(list)
    in_order = rows[columns].drop_duplicates().sort_values(columns)
    for patient, day, event, value in in_order.itertuples(index=False):
        entries[patient].append([event, int(day), None if np.isnan(value) else value])
    return entries


def _history_columns(registry: Registry, patients: pd.DataFrame, everyone: bool) -> pd.DataFrame:
    """Return each patient's JSON: an empty list without a row, and NaN if they are not covered."""

    def column(entries: dict[int, list], rows: pd.DataFrame) -> pd.Series:
        texts = [
            json.dumps(entries.get(n, []), separators=(",", ":"), ensure_ascii=False)
            for n in patients.index
        ]
        covered = patients["site"].isin(patients["site"][rows["patient"]]) | everyone
        return pd.Series(texts, dtype=str).where(covered)

    found, happened = pd.DataFrame(index=patients.index), []
    if registry.treatments is not None:
        rows = _in_days(registry.treatments, ["start", "end"], patients)
        given = rows.dropna(subset="treatment")
        steroids = given["treatment"].map(lambda drug: drug.role is Role.STEROIDS).astype(bool)
        found["treatment_history"] = column(_treatment_entries(given[~steroids]), rows)
        if steroids.any():
            last_dose = given["end"].fillna(given["start"])
            happened.append(given.assign(event="steroids", date=last_dose, value=np.nan)[steroids])
    if registry.events is not None:
        happened.append(_in_days(registry.events, ["date"], patients))
    if happened:
        rows = pd.concat(happened)
        found["event_history"] = column(_event_entries(rows), rows)
    return found


def histories_of(visits: pd.DataFrame, registry: Registry, everyone: bool = False) -> pd.DataFrame:
    """Return the columns `schema.HISTORY` for these visits, which have an `acq_time` column.

    The registry covers `everyone`, or else each site of which it names a patient. There, a patient
    without a row had no treatment, or no event.
    """
    # A table that already has histories keeps the first visit that they count from.
    elapsed = visits.reindex(columns=["days_from_first_visit"])["days_from_first_visit"].fillna(0)
    keys = visits[PATIENT_KEY].astype(str).fillna("")
    origins = keys.assign(first_visit=visits["acq_time"] - pd.to_timedelta(elapsed, "D"))
    patients = origins.dropna().groupby(PATIENT_KEY, as_index=False).min()
    patients = patients.join(_history_columns(registry, patients, everyone))
    own = keys.merge(patients, how="left").set_axis(visits.index)
    own["days_from_first_visit"] = (visits["acq_time"] - own["first_visit"]).dt.days.astype(float)
    own["first_visit_year"] = own["first_visit"].dt.year.astype(float)
    return own.drop(columns=[*PATIENT_KEY, "first_visit"])


def with_histories(table: pd.DataFrame, registry: Registry) -> pd.DataFrame:
    """Return the cohort table with the registry's histories. Other sites keep their own."""
    dated = table.reindex(columns=["acq_time"])["acq_time"].notna()
    if not dated.any():
        raise InputError(
            "Treatments and events have dates, and no visit has one. Give the visits an acq_time. "
            "An output folder or a group/cohort.tsv already holds the histories that it was made "
            "with, and needs neither --treatments nor --events."
        )
    registry.refuse_strangers(table.loc[dated, "participant_id"].unique())
    fresh = histories_of(table, registry)
    fresh = fresh.combine_first(table.reindex(columns=fresh.columns)).astype(fresh.dtypes)
    merged = table.drop(columns=fresh.columns, errors="ignore").join(fresh)
    return schema.in_column_order(merged)
