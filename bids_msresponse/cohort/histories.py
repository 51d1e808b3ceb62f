"""Patients' treatments and events as arrays, and what follows from them for each visit."""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from operator import itemgetter
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from bids_msresponse.cohort.drugs import drugs_named
from bids_msresponse.cohort.schema import PATIENT_KEY, YEAR_DAYS
from bids_msresponse.errors import InputError

NO_DRUG = -1
EDSS_VALID_YEARS = 1.0
"""An older score no longer describes the patient."""

_ENTRIES: dict[str, TypeAdapter] = {
    "treatment_history": TypeAdapter(list[tuple[str, int, int | None]]),
    "event_history": TypeAdapter(
        list[tuple[Literal["relapse", "steroids", "edss"], int, float | None]]
    ),
}


def _padded(rows: list[list[float]], fill: float) -> np.ndarray:
    array = np.full((len(rows), max([1, *map(len, rows)])), fill)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return array


@dataclass(frozen=True, eq=False)
class Events:
    """One kind of event. `years` is (patient, event), in order, and padded with infinity.

    Every method takes arrays of equal length: patients' numbers, and times on their clocks.
    """

    years: np.ndarray
    values: np.ndarray

    def count(self, patient: np.ndarray, after: np.ndarray, until: np.ndarray) -> np.ndarray:
        """Return the number of events in each interval (after, until]."""
        years = self.years[patient]
        return ((years > after[:, None]) & (years <= until[:, None])).sum(axis=1)

    def last(self, patient: np.ndarray, until: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the years since the last event up to each time, and its value; NaN if none."""
        latest = (self.years[patient] <= until[:, None]).sum(axis=1) - 1
        since, value = until - self.years[patient, latest], self.values[patient, latest]
        return np.where(latest >= 0, since, np.nan), np.where(latest >= 0, value, np.nan)


@dataclass(frozen=True, eq=False)
class Histories:
    """What the history columns of a cohort table hold, in years from each patient's first visit.

    Attributes
    ----------
    drugs : list of str
        The names that `drug` numbers.
    drug, start, end : (patient, course) arrays
        In the order of their starts, padded with `NO_DRUG` and infinity. An open end is infinity.
    """

    drugs: list[str]
    drug: np.ndarray
    start: np.ndarray
    end: np.ndarray
    relapses: Events
    steroids: Events
    edss: Events

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Histories":
        """Read them from a cohort table. Patients are numbered in the order of `PATIENT_KEY`."""
        texts = table.reindex(columns=[*PATIENT_KEY, *_ENTRIES]).groupby(PATIENT_KEY).first()
        courses, events = (_parse(texts[column]) for column in _ENTRIES)
        courses = [sorted(own, key=lambda course: course[1]) for own in courses]
        drugs = sorted({name for own in courses for name, _, _ in own})

        def of_kind(kind: str) -> Events:
            found = ([(day, value) for what, day, value in row if what == kind] for row in events)
            own = [sorted(row, key=itemgetter(0)) for row in found]
            years = _padded([[day / YEAR_DAYS for day, _ in row] for row in own], np.inf)
            return Events(years, _padded([[value for _, value in row] for row in own], np.nan))

        ends = [[np.inf if end is None else end for _, _, end in own] for own in courses]
        return cls(
            drugs=drugs,
            drug=_padded([[drugs.index(name) for name, _, _ in own] for own in courses], NO_DRUG),
            start=_padded([[start for _, start, _ in own] for own in courses], np.inf) / YEAR_DAYS,
            end=_padded(ends, np.inf) / YEAR_DAYS,
            relapses=of_kind("relapse"),
            steroids=of_kind("steroids"),
            edss=of_kind("edss"),
        )

    def numbers_of(self, names: Collection[str]) -> list[int]:
        """Return the numbers of the drugs that a user names, by any of their names."""
        numbers = set()
        for name in names:
            generic = drugs_named(name)[0].name
            if generic not in self.drugs:
                near = get_close_matches(generic, self.drugs, 1)
                raise InputError(
                    f"No patient had {name}.{f' Is it {near[0]}?' if near else ''} The treatments "
                    f"are: {', '.join(self.drugs) or 'none'}."
                )
            numbers.add(self.drugs.index(generic))
        return sorted(numbers)

    def first_course(self, drugs: Collection[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return when each patient first started one of `drugs`, and its end; infinite if never."""
        start = np.where(np.isin(self.drug, list(drugs)), self.start, np.inf)
        rows, first = np.arange(len(start)), start.argmin(axis=1)
        start = start[rows, first]
        return start, np.where(np.isfinite(start), self.end[rows, first], np.inf)

    def current(self, patient: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the drug that was being taken just before each time, and for how many years.

        Of two at once, it is the later one. With none, it is `NO_DRUG` for 0 years.
        """
        start, at = self.start[patient], years[:, None]
        began = np.where((start < at) & (self.end[patient] >= at), start, -np.inf)
        course, taking = began.argmax(axis=1), np.isfinite(began).any(axis=1)
        drug = np.where(taking, self.drug[patient, course], NO_DRUG)
        return drug, np.where(taking, years - began.max(axis=1), 0)


def _parse(texts: pd.Series) -> list[list[tuple]]:
    entries = []
    for (_, patient), text in texts.items():  # type: ignore[misc]
        try:
            entries.append([] if pd.isna(text) else _ENTRIES[str(texts.name)].validate_json(text))
        except ValidationError as error:
            raise InputError(
                f"The {texts.name} of {patient} is damaged ({error.errors()[0]['msg']}). Use the "
                "cohort.tsv that the group level wrote, or give --treatments and --events."
            ) from None
    return entries


def has_histories(table: pd.DataFrame) -> bool:
    """Return whether any patient's treatments are on record."""
    return "treatment_history" in table and bool(table["treatment_history"].notna().any())


def clock(table: pd.DataFrame) -> pd.Series:
    """Return each visit's years from the patient's first, or NaN where no history gives them."""
    return table.reindex(columns=["days_from_first_visit"])["days_from_first_visit"] / YEAR_DAYS


def with_days_since_steroids(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with `days_since_steroids` filled in from the events."""
    if "event_history" not in table or table["event_history"].isna().all():
        return table
    patient = table.groupby(PATIENT_KEY).ngroup().to_numpy()
    since, _ = Histories.of(table).steroids.last(patient, clock(table).to_numpy())
    stated = table.reindex(columns=["days_since_steroids"])["days_since_steroids"]
    return table.assign(days_since_steroids=np.fmin(stated, np.round(since * YEAR_DAYS)))


def with_start_of(table: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Return the table timed from each patient's first course of those drugs.

    That gives `years_from_treatment`, `years_on_treatment`, and the `age`, `disease_duration` and
    `edss` at the start. They stay missing for a patient who never had one.
    """
    histories, years = Histories.of(table), clock(table)
    patient = table.groupby(PATIENT_KEY).ngroup().to_numpy()
    start, end = (times[patient] for times in histories.first_course(histories.numbers_of(names)))
    start = np.where(np.isfinite(start), start, np.nan)
    since_edss, edss = histories.edss.last(patient, start)
    stated = table.reindex(columns=["age_at_visit", "duration_at_visit"])
    at_start = stated.sub(years - start, axis=0).groupby(patient).transform("median")
    derived = pd.DataFrame(
        {
            "years_from_treatment": years - start,
            "years_on_treatment": np.where(np.isfinite(end), end - start, np.nan),
            "age": at_start["age_at_visit"],
            "disease_duration": at_start["duration_at_visit"].clip(lower=0),
            "edss": np.where(since_edss <= EDSS_VALID_YEARS, edss, np.nan),
        }
    ).round(6)
    # Timing from another start would be wrong here. Traits that cannot be derived stay as stated.
    traits = ["age", "disease_duration", "edss"]
    known = derived[traits].dropna(axis=1, how="all")
    return table.assign(**derived.drop(columns=traits), **known)
