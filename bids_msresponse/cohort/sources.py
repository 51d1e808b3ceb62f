"""Gathering the cohort table from a BIDS dataset's outputs, an output folder or a file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import reading
from bids_msresponse.cohort.clinical import SCANNER, clinical_table
from bids_msresponse.cohort.eligibility import NO_TIME
from bids_msresponse.errors import InputError
from bids_msresponse.io.folders import fingerprints_name, is_output, linked_dataset
from bids_msresponse.io.names import list_participants, with_prefix
from bids_msresponse.io.store import Store
from bids_msresponse.io.tables import read_table, tidy

NOT_PROCESSED = "not processed, or its processing broke down: run the participant level"
STALE = "its scans changed after processing: run the participant level again"
GENERIC_NAMES = ("cohort", "group", "derivatives", "bids-msresponse")


@dataclass(frozen=True, eq=False)
class Gathered:
    table: pd.DataFrame
    missing: pd.DataFrame
    """Patients and visits that the dataset has and the outputs lack, with a `reason`."""
    read: list[Path] = field(default_factory=list)
    """The cohort tables that were read, which the run must not replace."""


def is_dataset(source: Path) -> bool:
    return (
        source.is_dir()
        and not is_output(source)
        and any(source.glob("sub-*/**/*.nii*"))
        and not any(source.glob("sub-*/*_fingerprints.tsv"))
    )


def _fingerprints(folder: Path, participants: list[str]) -> pd.DataFrame | None:
    paths = [path for name in participants if (path := folder / fingerprints_name(name)).exists()]
    tables = [read_table(path, "participant_id", reading.is_number) for path in paths]
    return pd.concat(tables, ignore_index=True) if tables else None


def _unprocessed(dataset: Path, participants: list[str], done: set[tuple]) -> list[tuple]:
    missing = []
    for name in participants:
        scans = (
            p
            for p in (dataset / name).glob("**/anat/sub-*.nii*")
            if re.search(r"_(T1w|FLAIR)\.", p.name)
        )
        sessions = {p.parts[-3] if p.parts[-3] != name else None for p in scans} or {None}
        missing += [
            (name, s, NOT_PROCESSED) for s in sorted(sessions, key=str) if (name, s) not in done
        ]
    return missing


def _from_dataset(dataset: Path, out: Path, site: str, table: pd.DataFrame) -> Gathered:
    """The fingerprints in `table`, with timing and covariates read afresh."""
    participants = list_participants(dataset)
    records = {name: Store(out, name).record() for name in table["participant_id"].unique()}
    visits = {}
    for name, label in zip(table["participant_id"], table["session_id"], strict=True):
        session = label if pd.notna(label) else None
        visits[name, session] = [
            dataset / scan for scan in records[name].scans.get(session or "", [])
        ]
    fresh = clinical_table(dataset, visits).drop(columns="clock")
    # Outputs copied without their records no longer say which sidecars apply.
    unrecorded = pd.Series([not scans for scans in visits.values()])
    scanner = table.columns.intersection(SCANNER)
    fresh[scanner] = fresh[scanner].fillna(table.loc[unrecorded, scanner])
    table = pd.concat([table.drop(columns=fresh.columns, errors="ignore"), fresh], axis=1)
    stale = [any(map(records[name].predates, scans)) for (name, _), scans in visits.items()]
    table = table.astype({"qc_status": str, "qc_reason": str})
    table.loc[stale, ["qc_status", "qc_reason"]] = "fail", STALE
    table = reading.as_cohort(table, dataset.name, site)
    missing = pd.DataFrame(
        _unprocessed(dataset, participants, set(visits)),
        columns=["participant_id", "session_id", "reason"],
    )
    return Gathered(table, missing)


def gather(
    source: Path | pd.DataFrame, out: Path | None, site: str = reading.DEFAULT_SITE
) -> Gathered:
    """`out` holds a BIDS dataset's participant outputs. `site` is for rows that name none."""
    none = pd.DataFrame(columns=["participant_id", "session_id", "reason"])
    if isinstance(source, pd.DataFrame):
        return Gathered(reading.from_frame(source, site=site), none)
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    if is_dataset(source):
        if out is None or (table := _fingerprints(out, list_participants(source))) is None:
            raise InputError(
                f"{out} has no participant outputs for {source}. Run the participant level first."
            )
        return _from_dataset(source, out, site, table)
    if not source.is_dir():
        return Gathered(reading.read_cohort(source, site), none, [source])
    table = _fingerprints(source, list_participants(source))
    analysed = source / "cohort.tsv" if source.name == "group" else source / "group" / "cohort.tsv"
    # A site's own group run holds its reviewer's exclusions, so it stands while it is up to date.
    if analysed.exists() and (table is None or (source != out and _covers(analysed, table))):
        return Gathered(reading.read_cohort(analysed, site), none, [analysed])
    if table is None:
        raise InputError(
            f"{source} is neither a BIDS dataset nor an output folder. Check the path."
        )
    if dataset := linked_dataset(source):
        return _from_dataset(dataset, source, site, table)
    return Gathered(reading.as_cohort(table, source.name, site), none)


def _covers(analysed: Path, fingerprints: pd.DataFrame) -> bool:
    """Whether a group run saw just these fingerprints: each is in its table or listed as out."""
    rows = read_table(analysed, "participant_id", reading.is_number)
    left_out = read_table(analysed.with_name("left_out.tsv"), "participant_id", lambda _: False)
    gone = left_out["session_id"].notna() & ~left_out["reason"].isin([NOT_PROCESSED, NO_TIME])
    same_fit = rows["brain_ml"].isin(fingerprints["brain_ml"]).all()
    timed = rows["years_from_treatment"].notna().any()
    return timed and same_fit and len(rows) + gone.sum() == len(fingerprints)


def site_names(sources: list[Path]) -> list[str]:
    """For sources without a site column: each one's own name, or its folder's where they clash."""
    parts = [
        [p.split(".")[0] for p in reversed(s.parts) if p.split(".")[0] not in GENERIC_NAMES]
        for s in sources
    ]
    for names in zip(*parts, strict=False):
        if len(set(names)) == len(sources):
            return list(names)
    return [f"site{number + 1}" for number in range(len(sources))]


def with_exclusions(table: pd.DataFrame, given: Path | pd.DataFrame) -> pd.DataFrame:
    """The table with the visits that `path` lists marked as failed. No session means all."""
    if isinstance(given, Path):
        path, listed = given, read_table(given, "participant_id", lambda _: False)
    else:
        path, listed = Path("exclude"), tidy(given, "exclude", "participant_id", lambda _: False)
    listed = listed.reindex(columns=["participant_id", "session_id", "site", "reason"])
    marked = table.reindex(
        columns=table.columns.union(["qc_status", "qc_reason"], sort=False)
    ).astype({"qc_status": str, "qc_reason": str})
    labels = {
        c: table[c].map(lambda label, p=p: with_prefix(label, p))
        for c, p in (("participant_id", "sub"), ("session_id", "ses"))
    }
    for line, (participant, session, site, reason) in listed.iterrows():
        rows = labels["participant_id"] == with_prefix(str(participant), "sub")
        if pd.notna(session):
            rows &= labels["session_id"] == with_prefix(session, "ses")
        if pd.notna(site):
            rows &= table["site"] == site
        if not rows.any():
            raise InputError(
                f"{path.name}, line {line}: the cohort has no such visit of {participant}. Check "
                "its labels."
            )
        if table.loc[rows, "site"].nunique() > 1:
            raise InputError(
                f"{path.name}, line {line}: several sites have a {participant}. Add a site column."
            )
        marked.loc[rows, ["qc_status", "qc_reason"]] = (
            "excluded",
            f"excluded by {path.name}" + (f" ({reason})" if pd.notna(reason) else ""),
        )
    return marked
