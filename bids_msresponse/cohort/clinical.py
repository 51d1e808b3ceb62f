"""Timing, covariates and histories, from a BIDS dataset's tables and sidecars."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.columns import Taken, read_sheets, take_columns, typed
from bids_msresponse.cohort.dictionaries import dictionary_beside, read_dictionaries
from bids_msresponse.cohort.headers import name_ignored, refuse_arms_and_scanners
from bids_msresponse.cohort.labels import participant_key, session_key
from bids_msresponse.cohort.linking import histories_of
from bids_msresponse.cohort.registry import Registry
from bids_msresponse.cohort.schema import Column, Type
from bids_msresponse.cohort.timing import with_times_from_dates
from bids_msresponse.errors import InputError, noting
from bids_msresponse.io.names import list_participants
from bids_msresponse.io.sidecars import Sidecars
from bids_msresponse.io.tables import only_sheet, refuse_rows, tidy

PER_PATIENT = schema.names([schema.SITE, *schema.PATIENT])
PER_VISIT = schema.names(schema.TIMING)
SCANNER = schema.names(schema.SCANNER)
HISTORY = schema.names(schema.HISTORY)
DATES = schema.names(schema.TREATMENT_DATES)

AGE_AT_TREATMENT = replace(schema.AGE, name="age_at_treatment", synonyms=("age_at_start",))
_EITHER_FILE = (schema.SITE, *schema.PATIENT, *schema.TREATMENT_DATES, *schema.SCANNER)
PARTICIPANTS_FILE = (schema.PARTICIPANT, AGE_AT_TREATMENT, *_EITHER_FILE)
# One patient's file cannot show whether a `treatment` column holds arms, so it is no synonym here.
SESSIONS_FILE = tuple(
    replace(column, synonyms=()) if column.name == "arm" else column
    for column in (schema.SESSION, schema.PARTICIPANT, *schema.TIMING, *_EITHER_FILE)
)
SCANS_FILE = (Column("filename", Type.TEXT, "The scan's path"), schema.ACQ_TIME)

Scans = dict[tuple[str, str | None], list[Path]]
"""Each visit's scans, by participant and session."""


def _read(root: Path, path: Path, columns: Sequence[Column], key: Callable[[str], str]) -> Taken:
    """A BIDS table, which may be absent, with one row for each label, as its `key`."""
    label = columns[0].name
    if not path.exists():
        return Taken(pd.DataFrame({label: pd.Series(dtype=str)}), pd.DataFrame())
    inherited = root / dictionary_beside(path).name.rpartition("_")[2]
    dictionary = read_dictionaries([inherited, dictionary_beside(path)])
    name, cells = only_sheet(read_sheets(path, columns))
    taken = take_columns(cells, name, columns, dictionary)
    rows, written = taken.known, taken.known[label].copy()
    rows[label] = written.map(key, na_action="ignore").astype(str)
    if rows[label].hasnans or not rows[label].is_unique:
        rows = rows.dropna(subset=label).drop_duplicates()
        refuse_rows(
            rows[label].duplicated(),
            lambda row: f"there are two different rows for {written[rows.index[row]]}. Keep one.",
        )
        return Taken(rows, taken.ignored.loc[rows.index])
    return taken


def _patients(root: Path, names: list[str], own: schema.Columns) -> pd.DataFrame:
    """What participants.tsv says of these patients, by their names."""
    taken = _read(root, root / "participants.tsv", (*PARTICIPANTS_FILE, *own), participant_key)
    refuse_arms_and_scanners(taken.ignored, taken.known, "participants.tsv")
    name_ignored("participants.tsv", taken.ignored)
    keys = taken.known["participant_id"]
    wanted = [participant_key(name) for name in names]
    folders = dict(zip(wanted, names, strict=True))
    rows = taken.known.set_axis([f"{at} ({folders.get(key, key)})" for at, key in keys.items()])
    # Other patients' dates can settle the order of day and month, but their faults stop nothing.
    try:
        rows = typed(rows, PARTICIPANTS_FILE)
    except InputError:
        rows = typed(rows[keys.isin(wanted).to_numpy()], PARTICIPANTS_FILE)
    return rows.set_index("participant_id").reindex(wanted).set_axis(names)


def _scan_time(root: Path, participant: str, session: str | None, scans: list[Path]) -> dict:
    """The date of a visit's scans in its scans file, or else of any other scan there."""
    labels = list(filter(None, (participant, session)))
    path = root.joinpath(*labels, "_".join([*labels, "scans.tsv"]))
    if not path.exists():
        return {}
    rows = _read(root, path, SCANS_FILE, lambda name: Path(name.replace("\\", "/")).name).known
    rows = rows.reindex(columns=schema.names(SCANS_FILE)).dropna()
    own = rows[rows["filename"].isin([scan.name for scan in scans])]
    dates = (own if len(own) else rows)["acq_time"]
    return {"acq_time": dates.iloc[0], "place": dates.index[0]} if len(dates) else {}


def listed_sessions(root: Path, participant: str) -> list[str]:
    """The `session_key` of each row of a patient's sessions file."""
    path = root / participant / f"{participant}_sessions.tsv"
    return _read(root, path, SESSIONS_FILE, session_key).known["session_id"].tolist()


def _sessions(root: Path, visits: Scans, problems: list[str]) -> Taken:
    """What the sessions and scans files say of each visit, not yet `typed`."""
    written: dict[tuple[str, str], tuple[dict, dict]] = {}
    for name in dict.fromkeys(participant for participant, _ in visits):
        with noting(problems):
            if (path := root / name / f"{name}_sessions.tsv").exists():
                taken = _read(root, path, SESSIONS_FILE, session_key)
                others = taken.ignored.to_dict("index")
                for place, row in taken.known.to_dict("index").items():
                    written[name, row["session_id"]] = row | {"place": place}, others[place]
    rows, ignored = [], []
    for (name, session), scans in visits.items():
        row, other = written.get((name, session_key(session or "")), ({}, {}))
        if pd.isna(row.get("acq_time")):
            with noting(problems):
                dated = _scan_time(root, name, session, scans)
                if dated and row:
                    dated["place"] = f"{row['place']} with {dated['place']}"
                row = row | dated
        rows.append({"place": f"{name} {session or ''}".strip()} | row | {"participant_id": name})
        ignored.append(other)
    known = pd.DataFrame(rows).set_index("place")
    return Taken(known, pd.DataFrame(ignored, known.index))


def _sidecars(root: Path, visits: Scans, problems: list[str]) -> pd.DataFrame:
    """The scanner columns that the sidecars give for each visit."""
    sidecars, rows = Sidecars(root), dict[str, dict]()
    for (name, session), scans in visits.items():
        row = rows[f"{name} {session or ''}".strip()] = {"participant_id": name}
        with noting(problems):
            row |= sidecars.scanner(scans) if scans else {}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("visit")
    numbers = [column.name for column in schema.SCANNER if column.type is Type.NUMBER]
    table = tidy(table, "A sidecar", "participant_id", numbers.__contains__)
    return typed(table.set_axis("A sidecar of " + table.index), schema.SCANNER)


def _first_stated(tables: Sequence[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    """These columns, each cell from the first of the `tables` that has it."""
    stated: dict[str, pd.Series] = {}
    for table in tables:
        for name in table.columns.intersection(names):
            if table[name].notna().any():
                stated[name] = stated[name].fillna(table[name]) if name in stated else table[name]
    return pd.DataFrame(stated, tables[-1].index).reindex(columns=names)


def _scanner_columns(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """`SCANNER`, as `_first_stated` gives it, but with `unknown` only where no table knows."""
    categories = [column.name for column in schema.SCANNER if "unknown" in column.vocabulary]
    known = [table.replace(dict.fromkeys(categories, "unknown"), np.nan) for table in tables]
    return _first_stated([*known, *tables], SCANNER)


def _timing(patient: pd.DataFrame, visit: pd.DataFrame) -> pd.DataFrame:
    """`PER_VISIT`, `years_on_treatment`, `age_at_treatment` and `clock`, from dates or ages.

    `patient` and `visit` are what participants.tsv and the sessions files say of each visit.
    """
    who = visit["participant_id"]
    timed = _first_stated([patient, visit], [*DATES, *PER_VISIT, "years_on_treatment"])
    timed = with_times_from_dates(timed.assign(participant_id=who), who)
    timed["acq_time"] = timed["acq_time"].astype("datetime64[s]")

    # A sessions file's `age` is the age at the visit, unless it is one number on every row.
    written_age = _first_stated([visit], ["age"])["age"]
    by_patient = written_age.groupby(who)
    of_visit = (by_patient.transform("nunique") > 1) | (by_patient.transform("count") == 1)
    timed["age_at_visit"] = timed["age_at_visit"].fillna(written_age.where(of_visit))
    timed["age_at_treatment"] = _first_stated([patient], ["age_at_treatment"])["age_at_treatment"]
    age = timed["age_at_visit"].fillna(written_age)
    years = timed["years_from_treatment"].fillna(age - timed["age_at_treatment"])

    # The last of these that all of a patient's visits have puts them in order.
    days = (timed["acq_time"] - timed["acq_time"].min()).dt.days
    clock = pd.Series(np.nan, timed.index)
    for times in (age, days, years):
        clock = times.where(times.notna().groupby(who).transform("all"), clock)
    return timed.assign(years_from_treatment=years, clock=clock)


def _histories(root: Path, visits: pd.DataFrame, registry: Registry | None) -> pd.DataFrame:
    """The columns `HISTORY`, which are empty without a registry or without dates."""
    registry = registry or Registry.read(dataset=root)
    if registry is None or visits["acq_time"].isna().all():
        return visits.reindex(columns=HISTORY)
    registry.refuse_strangers(list_participants(root))
    return histories_of(visits, registry, everyone=True).reindex(columns=HISTORY)


def clinical_table(
    root: Path, visits: Scans, registry: Registry | None = None, own: schema.Columns = ()
) -> pd.DataFrame:
    """What a BIDS dataset's tables and sidecars say of some of its visits.

    `registry` stands in for the tables of treatments and events in its `phenotype` folder. `own`
    are the user's own columns of `participants.tsv` to read too.

    Returns
    -------
    pandas.DataFrame
        A row for each of `visits`, in their order, with the cohort table's columns `PER_PATIENT`,
        `PER_VISIT`, `HISTORY` and `SCANNER`. It includes `acq_time`, which must never be written.
        `clock` is a number that orders a patient's visits, or NaN for all of them.

    Raises
    ------
    InputError
        With a line for each fault, which names the patient where it is one patient's.

    Warns
    -----
    IgnoredColumns
        For `participants.tsv`, and once for all the sessions files.
    """
    problems: list[str] = []
    names = [name for name, _ in visits]
    sessions = _sessions(root, visits, problems)
    places = sessions.known.index
    with noting(problems):
        patient = _patients(root, names, own).set_axis(places)
    with noting(problems):
        scanned = _sidecars(root, visits, problems).set_axis(places)
    with noting(problems):
        visit = typed(sessions.known, SESSIONS_FILE)
    if problems:
        raise InputError("\n".join(problems))
    who = visit["participant_id"]
    scanner = _scanner_columns([visit, scanned, patient])
    read = _first_stated([patient, visit], PER_PATIENT).join(scanner).assign(participant_id=who)
    refuse_arms_and_scanners(sessions.ignored, read, "The sessions files")
    name_ignored("The sessions files", sessions.ignored)

    timed = _timing(patient, visit)
    # What only the sessions file gives is taken from the visit nearest the start.
    nearest_first = timed["years_from_treatment"].abs().sort_values(kind="stable").index
    nearest = visit.loc[nearest_first].groupby(who).transform("first").loc[places]
    table = _first_stated([timed, patient, nearest], PER_PATIENT)
    table["age"] = timed["age_at_treatment"].fillna(table["age"])
    table = table.join([scanner, timed[[*PER_VISIT, "clock"]]])
    table = table.join(patient.filter(schema.names(own)))
    table = table.join(_histories(root, table.assign(participant_id=who), registry))
    return table.reset_index(drop=True)
