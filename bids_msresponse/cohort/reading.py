"""The cohort table, from a file or from memory: in one spelling, or refused."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import duplicates, schema
from bids_msresponse.cohort.columns import Taken, read_sheets, refuse_gaps, take_columns, typed
from bids_msresponse.cohort.dictionaries import Entry, dictionary_beside, read_dictionaries
from bids_msresponse.cohort.headers import headers_of, name_ignored, refuse_arms_and_scanners
from bids_msresponse.cohort.labels import (
    one_spelling,
    participant_key,
    session_key,
    site_key,
    visit_numbers,
)
from bids_msresponse.cohort.measures import is_measure, visit_years
from bids_msresponse.cohort.new_lesions import refuse_running_totals
from bids_msresponse.cohort.privacy import capped_ages
from bids_msresponse.cohort.registry import Registry
from bids_msresponse.cohort.schema import COLUMNS, PATIENT_KEY, VISIT_KEY, Columns
from bids_msresponse.cohort.timing import check_years, with_times_from_dates
from bids_msresponse.errors import InputError
from bids_msresponse.io.scans import pseudonym
from bids_msresponse.io.tables import refuse_rows
from bids_msresponse.settings import FORMAT_VERSION

DEFAULT_SITE = "unnamed"  # Counts as no site, or two such tables would pool as one hospital.
MAKERS = {
    "siemens": "Siemens",
    "philips": "Philips",
    r"^ge\b|^gems|general electric": "GE",
    "canon|toshiba": "Canon",
    "hitachi|fujifilm": "Hitachi",
}
LOW_FIELD_TESLA = 0.8  # Above it, scanners are sold in steps of half a tesla.
IN_A_YEAR = {"day": schema.YEAR_DAYS, "week": schema.YEAR_DAYS / 7, "month": 12}


@dataclass(frozen=True, eq=False)
class Reading:
    """How a source is to be read."""

    site: str = DEFAULT_SITE
    """The site of rows that name none."""
    own: Columns = ()
    """The user's own columns to read too, as from `traits.own_columns`."""
    keep_ignored: bool = False
    """Whether the other columns stay, as they are written, for an analysis to name later."""
    timing_only: bool = False
    """Whether it need hold no measure, because another tool's are to be joined."""
    registry: Registry | None = None
    """Treatments and events, in place of a dataset's own."""

    @property
    def columns(self) -> Columns:
        """All that are read."""
        return (*COLUMNS, *self.own)


PLAINLY = Reading()


def _maker(name: str) -> str:
    return next(
        (short for pattern, short in MAKERS.items() if re.search(pattern, name, re.I)), name
    )


def _nominal_tesla(tesla: float) -> float:
    """Makers report 2.89362 or 1.494."""
    return round(2 * tesla) / 2 if tesla > LOW_FIELD_TESLA else round(tesla, 2)


def _without_serial_number(scanner: str) -> str:
    """A pseudonym has three characters, so a label that has one already stays as it is."""
    return re.sub(r"\d{4,}", lambda serial: "#" + pseudonym(serial[0]), scanner)


def _respelt(table: pd.DataFrame) -> pd.DataFrame:
    spellings: dict[str, Callable] = {
        "manufacturer": _maker,
        "field_strength": _nominal_tesla,
        "scanner": _without_serial_number,
        "format_version": lambda version: re.sub(r"[.,]0$", "", version),
    }
    for name in table.columns.intersection(list(spellings)):
        spelt = {value: spellings[name](value) for value in table[name].dropna().unique()}
        table[name] = table[name].map(spelt).astype(table[name].dtype)
    if "atlas" in table:
        networks = table.reindex(columns=["networks"])["networks"].astype(str)
        table["networks"] = networks.mask(
            networks.isna() & table["atlas"].notna(), schema.FIRST_NETWORKS
        )
    return table


def _labelled(table: pd.DataFrame, site: str) -> pd.DataFrame:
    """With a site on every row, and each site, patient and visit under one label."""
    table = table.reindex(columns=table.columns.union(VISIT_KEY, sort=False))
    labels = table[VISIT_KEY].astype(str)
    refuse_gaps(labels["participant_id"])
    sites = one_spelling(labels["site"].mask(labels["site"] == DEFAULT_SITE), site_key)
    # Spreadsheets often hold a patient's site and arm on the first row only.
    by_label = sites.groupby(one_spelling(labels["participant_id"], participant_key))
    if by_label.nunique().max() == 1:
        sites = sites.fillna(by_label.transform("first"))
    sites = sites.fillna(site)
    patients = one_spelling(labels["participant_id"], participant_key, sites)
    sessions = one_spelling(labels["session_id"], session_key, sites, patients)
    return table.assign(site=sites, participant_id=patients, session_id=sessions)


def _per_patient(table: pd.DataFrame) -> pd.DataFrame:
    """With a patient's arm and end of treatment on all of their rows."""
    patient = [table[name] for name in PATIENT_KEY]
    if "arm" in table:
        arms = table["arm"].str.casefold()
        refuse_rows(
            arms.notna() & (arms != arms.groupby(patient).transform("first")),
            lambda row: (
                f"{table['participant_id'].iloc[row]} is in two arms. Give each patient one arm."
            ),
        )
        table["arm"] = table["arm"].fillna(table["arm"].groupby(patient).transform("first"))
    if "years_on_treatment" in table:
        table["years_on_treatment"] = table["years_on_treatment"].groupby(patient).transform("max")
    return table


def _filled_if_constant(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """With a baseline value on all of a patient's rows, since its own visit may be left out."""
    by_patient = table.groupby(PATIENT_KEY)
    constant = [name for name in names if by_patient[name].nunique().max() <= 1]
    return table.assign(**{name: by_patient[name].transform("first") for name in constant})


def _timing_hint(headers: Iterable[str]) -> str:
    """What to do with the first of these ignored headers that names a unit of time, if any does."""
    for header in headers:
        for unit, count in IN_A_YEAR.items():
            if re.search(rf"(?<![a-z]){unit}s?(?![a-z])", header.casefold()):
                return (
                    f" If {header} counts {unit}s from the start of treatment, divide it by "
                    f"{count:.5g} and head it years_from_treatment."
                )
    return ""


def _refuse_unusable(
    table: pd.DataFrame, ignored: Iterable[str], source: str, timing_only: bool
) -> None:
    """Refuse what is no cohort table of this format, before any of its values is judged."""
    if "format_version" in table:
        newer = pd.to_numeric(table["format_version"], errors="coerce") > FORMAT_VERSION
        if newer.any():
            raise InputError(f"{source} is in a newer format. Upgrade bids-msresponse.")
    if table.empty:
        raise InputError(f"{source} has no rows. Check that it is the right file.")
    if table.columns.intersection(["years_from_treatment", "acq_time"]).empty:
        raise InputError(
            f"{source} has no years_from_treatment column. Add one, or acq_time."
            + _timing_hint(ignored)
        )
    if not (timing_only or any(map(is_measure, table.columns))):
        raise InputError(
            f"{source} has no measure. Add brain_ml, lesion_ml, new_lesion_count, or vol_ or "
            "disc_ columns; or give --measures."
        )


def _cohort(taken: Taken, source: str, how: Reading) -> pd.DataFrame:
    # A row with nothing but a label is a note under the table.
    table = taken.known[taken.known.drop(columns="participant_id").notna().any(axis=1)]
    _refuse_unusable(table, taken.ignored.columns, source, how.timing_only)
    table = _respelt(_labelled(typed(table, how.columns), how.site))
    refuse_arms_and_scanners(taken.ignored.loc[table.index], table, source)
    name_ignored(source, taken.ignored)
    table = _per_patient(with_times_from_dates(table, table.groupby(PATIENT_KEY).ngroup()))
    check_years(table, source)
    duplicates.refuse_repeated_visits(table)
    duplicates.refuse_copied_patients(table)
    duplicates.refuse_split_patients(table)
    refuse_running_totals(table, visit_years(table), source)
    table["session_id"] = table["session_id"].fillna(visit_numbers(table))
    own = [column.name for column in how.own if column.name in table]
    table = schema.in_column_order(capped_ages(_filled_if_constant(table, own)))
    if how.keep_ignored:
        table = table.join(taken.ignored)
    return table.reset_index(drop=True).copy()  # The copy joins the columns into one block.


def _from_sheets(
    sheets: dict[str, pd.DataFrame], source: str, columns: Columns, dictionary: Mapping[str, Entry]
) -> Taken:
    """The rows of every sheet that has measures, if nothing is lost by taking just those."""
    headers = headers_of(columns)
    known = {
        name: {column.name for column in headers.assign(cells).values()}
        for name, cells in sheets.items()
    }
    visits = [name for name in sheets if any(map(is_measure, known[name]))] or list(sheets)[:1]
    parts = [take_columns(sheets[name], name, columns, dictionary) for name in visits]
    whole = Taken(pd.concat(p.known for p in parts), pd.concat(p.ignored for p in parts))
    for name in (name for name in sheets if name not in visits):
        if lacking := sorted(known[name] - set(whole.known)):
            raise InputError(
                f"{name} has {', '.join(lacking)}, which the visits in {'; '.join(visits)} lack. "
                "Copy that to the visits' rows, or remove the sheet."
            )
        other = take_columns(sheets[name], name, COLUMNS[:1])
        unknown = other.ignored[[h for h in other.ignored if not headers.find(h)]]
        refuse_arms_and_scanners(unknown, other.known, name)
        name_ignored(name, other.ignored)
    # Sheets are often sites or arms, which their rows must then say too.
    groups = pd.concat(p.known.reindex(columns=["site", "arm"]).drop_duplicates() for p in parts)
    if groups.duplicated().any() or any(known[name] != known[visits[0]] for name in visits):
        raise InputError(
            f"{source} has visits in several sheets ({'; '.join(visits)}). Give them the same "
            "columns, with a site or an arm that tells the sheets apart, or put all rows in one."
        )
    return whole


def read_cohort(path: Path, how: Reading = PLAINLY) -> pd.DataFrame:
    """The cohort table in a file, in the units that a JSON dictionary beside it states.

    See `from_frame`. A workbook's sheets of visits are read together.
    """
    dictionary = read_dictionaries([dictionary_beside(path)])
    taken = _from_sheets(read_sheets(path, how.columns), path.name, how.columns, dictionary)
    return _cohort(taken, path.name, how)


def from_frame(
    table: pd.DataFrame, source: str = "The table", how: Reading = PLAINLY
) -> pd.DataFrame:
    """A table in memory as a cohort table. Doing this again changes nothing.

    Parameters
    ----------
    table
        A row for each visit, as text or typed, in any of the spellings that a file may have.
    source
        Its name, for messages.

    Returns
    -------
    pandas.DataFrame
        The schema's columns that it has, in the schema's order, with the rows in theirs. Every row
        has a site and a session, and there is a `years_from_treatment`, which may be all NaN.

    Raises
    ------
    InputError
        For a value outside the schema, times that are not years, a visit or a patient given twice,
        or an unknown column that holds arms or scanners.

    Warns
    -----
    IgnoredColumns
        With the other unknown columns.
    """
    return _cohort(take_columns(table.reset_index(drop=True), source, how.columns), source, how)
