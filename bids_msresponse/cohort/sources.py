"""The three kinds of source of a cohort, each with one meaning.

=============  ==========================================  ======================================
Source         Measures                                    Timing and covariates
=============  ==========================================  ======================================
BIDS dataset   Its patients' fingerprints in the output    The dataset's, read afresh
               folder
Output folder  Its fingerprints, or else its               The folder's own, never a dataset's
               `group/cohort.tsv`
Table          Its own                                     Its own
=============  ==========================================  ======================================
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import fingerprints, migration, reading, schema
from bids_msresponse.cohort.clinical import Scans, clinical_table, listed_sessions
from bids_msresponse.cohort.eligibility import LeftOut
from bids_msresponse.cohort.fingerprints import LABELS, Changes
from bids_msresponse.cohort.labels import session_key
from bids_msresponse.cohort.other_tools.joining import with_other_volumes
from bids_msresponse.cohort.reading import Reading
from bids_msresponse.errors import InputError
from bids_msresponse.io import folders
from bids_msresponse.io.names import NO_SCAN, anatomical_images, list_participants
from bids_msresponse.io.store import Store

NOT_PROCESSED = "not processed, or its processing broke down: run the participant level"
STALE = "its scans changed after processing: run the participant level again"
ABSENT_COLUMNS = [*schema.VISIT_KEY, "reason", "cause"]


def _absent(rows: Iterable[tuple] = ()) -> pd.DataFrame:
    """From tuples of participant, session, reason and cause."""
    table = pd.DataFrame(rows, columns=ABSENT_COLUMNS[1:])
    return table.reindex(columns=ABSENT_COLUMNS).astype(str)


@dataclass(frozen=True, eq=False)
class Source:
    """What one source gives."""

    table: pd.DataFrame
    """Its rows of the cohort table."""
    absent: pd.DataFrame = field(default_factory=_absent)
    """The patients and visits that it knows of but has no measures for, as in `left_out.tsv`."""
    file: Path | None = None
    """The cohort table that was read, if one was."""
    folder: Path | None = None
    """The output folder whose fingerprints were read, if they were."""
    changes: Changes | None = None
    """What that folder's fingerprints do not say yet."""
    removed: tuple[str, ...] = ()
    """That folder's patients whom the dataset no longer has."""
    remarks: tuple[str, ...] = ()
    """What the user should be told of how it was read."""


def is_dataset(source: Path) -> bool:
    """Whether a path is a BIDS dataset, and not one of this product's outputs."""
    return (
        source.is_dir()
        and not folders.is_output(source)
        and (any(source.glob("sub-*/*_sessions.tsv")) or any(source.glob("sub-*/**/*.nii*")))
        and not any(source.glob("sub-*/*_fingerprints.tsv"))
    )


def _marked_if_synthetic(table: pd.DataFrame, synthetic: bool) -> pd.DataFrame:
    return table.assign(synthetic="yes") if synthetic else table


def _visits(table: pd.DataFrame) -> list[tuple[str, str | None]]:
    return list(map(tuple, table[LABELS].to_numpy(object, na_value=None)))


def _of_fingerprints(
    folder: Path,
    table: pd.DataFrame,
    stale: pd.Series,
    absent: list[tuple],
    name: str,
    how: Reading,
) -> Source:
    """`table` without its `stale` visits, which join the `absent`."""
    if stale.all():
        raise InputError(
            f"No visit in {folder} was measured from the scans that the dataset now has. Check "
            "that it is the right dataset, and run the participant level again."
        )
    missing = _absent(
        [*((*visit, STALE, LeftOut.STALE) for visit in _visits(table[stale])), *absent]
    )
    cohort = reading.from_frame(table[~stale], name, how)
    sites = cohort.drop_duplicates("participant_id").set_index("participant_id")["site"]
    missing["site"] = missing["participant_id"].map(sites).astype(str)
    if sites.nunique() == 1:
        missing["site"] = sites.iloc[0]
    return Source(cohort, missing, folder=folder)


def _unmeasured(dataset: Path, participant: str, measured: dict[tuple, list[Path]]) -> list[tuple]:
    """A patient's visits that the dataset has and the fingerprints lack."""
    from bids_msresponse.io.dataset import skipped_visits  # A table needs no imaging libraries.

    parents = (image.parts[-3] for image in anatomical_images(dataset / participant))
    sessions = (None if parent == participant else parent for parent in parents)
    why = dict.fromkeys(sessions, (NOT_PROCESSED, LeftOut.NOT_PROCESSED))
    why |= {
        v.session: (v.reason, LeftOut.NO_MEASURES) for v in skipped_visits(dataset, participant)
    }
    why = why or {None: (NO_SCAN, LeftOut.NO_MEASURES)}
    # A visit may hold the scans of several sessions of one day.
    own = [session for session in why if (participant, session) in measured]
    used = {*own, *(path.parts[-3] for session in own for path in measured[participant, session])}
    return [(participant, session, *said) for session, said in why.items() if session not in used]


def from_dataset(dataset: Path, out: Path, how: Reading) -> Source:
    """The fingerprints in `out` of the dataset's patients, with timing and covariates read afresh.

    A visit whose scans are no longer those that were measured is left out.
    """
    participants, measured = list_participants(dataset), fingerprints.measured_patients(out)
    removed = sorted(set(measured).difference(participants))
    if not (present := sorted(set(measured).intersection(participants))):
        raise InputError(
            f"{out} has no participant outputs for {dataset}. Run the participant level first."
        )
    table = fingerprints.read_fingerprints(out, present)
    records = {name: Store(out, name).record() for name in table["participant_id"].unique()}
    scans = {
        (name, session): [dataset / scan for scan in records[name].scans.get(session or "", [])]
        for name, session in _visits(table)
    }

    def is_stale(name: str, session: str | None) -> bool:
        if records[name].scans:
            return any(map(records[name].predates, scans[name, session]))
        return bool(session) and not (dataset / name / str(session)).exists()

    if len(scans) < len(table):
        raise InputError(f"{out} has two rows for one visit. Run the participant level again.")
    stale = pd.Series([is_stale(*visit) for visit in scans])
    standing = {visit: scans[visit] for visit in _visits(table[~stale])}
    timing = table.loc[~stale, []]
    if standing:
        timing = clinical_table(dataset, standing, how.registry, how.own).set_axis(timing.index)
        timing = timing.drop(columns="clock")
    # Without its record, a visit no longer says which sidecars apply.
    unrecorded = table[[not paths for paths in scans.values()]]
    timing = timing.fillna(unrecorded[table.columns.intersection(schema.names(schema.SCANNER))])

    absent = [row for name in participants for row in _unmeasured(dataset, name, scans)]
    today = _marked_if_synthetic(
        fingerprints.with_timing(table, timing), folders.is_synthetic(dataset)
    )
    remarks = [f"{name} is no longer in the dataset, and is not analysed." for name in removed]
    if unchecked := sum(not record.scans for record in records.values()):
        remarks.append(
            f"{out} has lost the records of {unchecked} of its patients, so nothing shows that "
            "their measures are of this dataset's scans. The participant level would measure them "
            "again."
        )
    return replace(
        _of_fingerprints(out, today, stale, absent, dataset.name, how),
        changes=Changes.between(table, timing, removed),
        removed=tuple(removed),
        remarks=tuple(remarks),
    )


def _timing_of_dataset(dataset: Path, how: Reading) -> Source:
    """Every visit that has scans or a row in a sessions file, without measures."""
    from bids_msresponse.io.dataset import find_visits  # A table needs no imaging libraries.

    participants, visits = list_participants(dataset), Scans()
    found = find_visits(dataset, participants)
    for name in participants:
        visits |= {(name, visit.session): list(visit.scans.values()) for visit in found[name]}
        scanned = {session_key(visit.session or "") for visit in found[name]}
        listed = set(listed_sessions(dataset, name)) - scanned
        visits |= {(name, f"ses-{label}"): [] for label in sorted(listed)}
    if not visits:
        raise InputError(f"{dataset} has no visit. Give each patient a sessions file.")
    table = clinical_table(dataset, visits, how.registry, how.own).drop(columns="clock")
    table = _marked_if_synthetic(
        pd.DataFrame(list(visits), columns=LABELS).join(table), folders.is_synthetic(dataset)
    )
    return Source(reading.from_frame(table, dataset.name, how))


def with_measures(source: Source, paths: Sequence[Path], how: Reading) -> Source:
    """The source with another tool's volumes, checked as any table is."""
    table, remarks = with_other_volumes(source.table, paths)
    table = reading.from_frame(table, "The visits with --measures", replace(how, timing_only=False))
    return replace(source, table=table, remarks=(*source.remarks, *remarks))


def from_folder(folder: Path, how: Reading) -> Source:
    """An output folder's fingerprints, or its `group/cohort.tsv` if it has none."""
    if not (measured := fingerprints.measured_patients(folder)):
        return _from_results(folder, how)
    standing = [
        n for n in list_participants(folder) if not (folder / folders.removed_name(n)).exists()
    ]
    if not (present := sorted(set(measured).intersection(standing))):
        raise InputError(f"Every patient in {folder} was removed from its dataset. Check the path.")
    table, changes = fingerprints.read_fingerprints(folder, present), None
    if (timing := migration.first_timing(folder, table)) is not None:
        changes = Changes(timing, [*timing["participant_id"].unique()], [], [])
        table = fingerprints.with_timing(table, timing)
    table, stale = fingerprints.apply_noted_timing(folder, table)
    unfinished = sorted(set(standing).difference(measured))
    absent = [(name, None, NOT_PROCESSED, LeftOut.NOT_PROCESSED) for name in unfinished]
    table = _marked_if_synthetic(table, folders.is_synthetic(folder))
    source = _of_fingerprints(folder, table, stale, absent, folder.name, how)
    return replace(source, changes=changes, removed=tuple(set(measured).difference(standing)))


def _from_results(folder: Path, how: Reading) -> Source:
    """The cohort table of an output folder, or of a `group` folder on its own."""
    path = next(filter(Path.exists, (folder / folders.COHORT, folder / "cohort.tsv")), None)
    if path is None:
        raise InputError(
            f"{folder} is neither a BIDS dataset nor an output folder. Check the path."
        )
    source = from_file(path, how)
    analysed = folders.read_object(path.with_name("summary.json")).get("visits", 0)
    if len(source.table) < analysed or not path.read_bytes().endswith(b"\n"):
        raise InputError(
            f"{path} is shorter than the table that was analysed. Copy it again; or, if it was "
            "edited on purpose, give the table itself as the source."
        )
    return source


def from_file(path: Path, how: Reading) -> Source:
    """A cohort table. Where it has no `synthetic` column, 0.1.0's ways of saying so give it one."""
    table = reading.read_cohort(path, how)
    if "synthetic" in table:
        return Source(table, file=path)
    if migration.was_synthetic(path):
        return Source(_marked_if_synthetic(table, True), file=path)
    named = bool(folders.SAYS_SYNTHETIC.search(path.name))
    remark = (
        f"{path.name} is taken to be synthetic, as its name says. A column synthetic, of yes or "
        "no, would settle it."
    )
    return Source(_marked_if_synthetic(table, named), file=path, remarks=(remark,) if named else ())


def read_source(given: Path | pd.DataFrame, out: Path | None, how: Reading) -> Source:
    """Read a source of any kind.

    Parameters
    ----------
    given
        A BIDS dataset, an output folder, or a cohort table as a file or in memory.
    out
        The run's output folder, which holds a dataset's fingerprints.
    """
    if isinstance(given, pd.DataFrame):
        return Source(reading.from_frame(given, how=how))
    if not given.exists():
        raise InputError(f"{given} does not exist. Check the path.")
    if not given.is_dir():
        return from_file(given, how)
    if not is_dataset(given):
        return from_folder(given, how)
    if how.timing_only and not (out and fingerprints.measured_patients(out)):
        return _timing_of_dataset(given, how)
    if out is None:
        raise InputError(f"{given} is a BIDS dataset. Give the folder of its outputs instead.")
    return from_dataset(given, out, how)
