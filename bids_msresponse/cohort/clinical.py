"""Timing and covariates, from participants.tsv, the sessions and scans files, and the sidecars."""

from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import reading, schema
from bids_msresponse.errors import InputError, noting
from bids_msresponse.io.dates import day_numbers
from bids_msresponse.io.names import with_prefix
from bids_msresponse.io.sidecars import Sidecars
from bids_msresponse.io.tables import read_table, tidy

YEAR_DAYS = 365.25
PER_PATIENT = ["site", "arm", "age", "sex", "disease_duration", "edss", "years_on_treatment"]
PER_VISIT = ["years_from_treatment", "days_since_steroids"]
SCANNER = schema.names(schema.SCANNER)
DATES = ["treatment_start", "treatment_end"]

Scans = dict[tuple[str, str | None], list[Path]]  # By participant and session.


def _is_number(column: str) -> bool:
    return column in reading.NUMBERS or column == "age_at_treatment"


def _rows(path: Path, key: str, prefix: str | None = None) -> dict[str, dict]:
    """A BIDS table's values by label, without missing ones. The file need not exist."""
    if not path.exists():
        return {}
    rows: dict[str, dict] = {}
    for row in read_table(path, key, _is_number).dropna(subset=key).to_dict("records"):
        label = with_prefix(row[key], prefix) if prefix else Path(row[key].replace("\\", "/")).name
        values = {str(k): v for k, v in row.items() if pd.notna(v) and k != key}
        if rows.setdefault(label, values) != values:
            raise InputError(f"{path.name} has two different rows for {label}. Keep one.")
    return rows


def _scan_time(root: Path, participant: str, session: str | None, scans: list[Path]) -> dict:
    labels = list(filter(None, (participant, session)))
    path = root.joinpath(*labels, "_".join([*labels, "scans.tsv"]))
    times = {
        name: row["acq_time"] for name, row in _rows(path, "filename").items() if "acq_time" in row
    }
    found = [times[scan.name] for scan in scans if scan.name in times] or list(times.values())
    return {"acq_time": found[0], "file": path.name} if found else {}


def _gather(root: Path, visits: Scans) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What is written of each visit's patient, and of the visit itself."""
    problems: list[str] = []
    people, sessions, rows, sidecars = {}, {}, [], Sidecars(root)
    with noting(problems):
        people = _rows(root / "participants.tsv", "participant_id", "sub")
    for name in dict(visits.keys()):
        with noting(problems):
            sessions[name] = _rows(root / name / f"{name}_sessions.tsv", "session_id", "ses")
    for (name, session), scans in visits.items():
        row = {"file": f"{name}_sessions.tsv"} | sessions.get(name, {}).get(session or "", {})
        with noting(problems):
            row |= {} if "acq_time" in row else _scan_time(root, name, session, scans)
        with noting(problems):
            rows.append((sidecars.scanner(scans) if scans else {}) | row | {"participant_id": name})
    if problems:
        raise InputError("\n".join(problems))
    patients = pd.DataFrame(
        [people.get(participant, {}) for participant, _ in visits], range(len(rows))
    )
    own = pd.DataFrame(rows).reindex(
        columns=["participant_id", "file", "acq_time", *PER_PATIENT, *PER_VISIT, *SCANNER]
    )
    patients = patients.reindex(columns=[*PER_PATIENT, *DATES, "age_at_treatment", *SCANNER])
    patients["participant_id"] = own["participant_id"]
    return tidy(patients, "participants.tsv", "participant_id", _is_number), tidy(
        own, "A sidecar", "participant_id", _is_number
    )


def clinical_table(root: Path, visits: Scans) -> pd.DataFrame:
    """Cohort table columns for `visits`, in their order, and `clock`, which orders one's visits."""
    patient, visit = _gather(root, visits)
    day = day_numbers(visit["acq_time"], visit["file"])
    start, end = (
        day_numbers(patient[c], pd.Series("participants.tsv", patient.index)) for c in DATES
    )
    if (end < start).any():
        name = patient["participant_id"][(end < start).idxmax()]
        raise InputError(
            f"participants.tsv: {name} has treatment_end before treatment_start. Correct it."
        )
    years = visit["years_from_treatment"].fillna((day - start) / YEAR_DAYS)
    years = years.fillna(visit["age"] - patient["age_at_treatment"])

    # What only the sessions file gives is taken from the visit nearest the start.
    nearest = visit.loc[years.abs().sort_values(kind="stable").index].groupby("participant_id")
    table = patient[PER_PATIENT].fillna(nearest[PER_PATIENT].transform("first"))
    table["age"] = patient["age_at_treatment"].fillna(table["age"])
    table["years_on_treatment"] = ((end - start) / YEAR_DAYS).fillna(table["years_on_treatment"])
    table[SCANNER] = visit[SCANNER].fillna(patient[SCANNER])
    table[PER_VISIT] = visit[PER_VISIT].assign(years_from_treatment=years)
    table["clock"] = float("nan")
    for clock in (visit["age"], day, years):
        complete = clock.notna().groupby(visit["participant_id"]).transform("all")
        table["clock"] = clock.where(complete, table["clock"])
    return table
