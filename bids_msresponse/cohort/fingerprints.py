"""The patients' tables in an output folder, and what the folder knows to have changed since.

The participant level writes a patient's timing into their table. The group level reads the dataset
afresh, and rewrites no table: where the dataset now says otherwise, it leaves a note beside it.
So the folder alone always gives what the dataset last said, and a wrong dataset destroys nothing.
"""

import io
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.new_lesions import SINCE_PREVIOUS_VISIT
from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_text
from bids_msresponse.io.folders import fingerprints_name, removed_name, timing_name
from bids_msresponse.io.names import list_participants
from bids_msresponse.io.store import Store
from bids_msresponse.io.tables import write_table

LABELS = ["participant_id", "session_id"]
DECIMALS = 6  # Of the numbers in a patient's table.
REMOVED = (
    "The dataset no longer had this patient when it was last read, so they are not analysed.\n"
    "This file goes by itself if they come back.\n"
)


def measured_patients(out: Path) -> list[str]:
    """The patients who have a table in this output folder, removed ones included."""
    return [name for name in list_participants(out) if (out / fingerprints_name(name)).exists()]


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is empty, cut short or altered. Copy it again, or rerun the level that made it."
    )


def _parse(header: bytes, rows: Iterable[bytes]) -> pd.DataFrame:
    known = map(schema.column, header.decode().split("\t"))
    types = {c.name: float if c.type == schema.Type.NUMBER else str for c in known if c}
    text = io.BytesIO(b"\n".join([header, *rows]))
    return pd.read_csv(text, sep="\t", dtype=types, na_values=["n/a", ""], keep_default_na=False)


def read_written(fewest_rows: dict[Path, int]) -> pd.DataFrame:
    """One table of many that the product wrote. Each must be whole, with at least so many rows.

    Those that share a header are parsed at once, which is far quicker than one by one.
    """
    alike: dict[bytes, dict[Path, list[bytes]]] = defaultdict(dict)
    for path, fewest in fewest_rows.items():
        content = path.read_bytes()
        header, *rows = content.splitlines() or [b""]
        ragged = any(row.count(b"\t") != header.count(b"\t") for row in rows)
        headed = set(LABELS) <= set(header.decode(errors="replace").split("\t"))
        if ragged or not headed or len(rows) < fewest or not content.endswith(b"\n"):
            raise _damaged(path)
        alike[header][path] = rows
    tables = []
    for header, files in alike.items():
        try:
            tables.append(_parse(header, (row for rows in files.values() for row in rows)))
        except ValueError:
            for path, rows in files.items():
                try:
                    _parse(header, rows)
                except ValueError:
                    raise _damaged(path) from None
            raise
    return pd.concat(tables, ignore_index=True).copy()  # The copy joins the columns into one block.


def read_fingerprints(out: Path, participants: list[str]) -> pd.DataFrame:
    """These patients' tables as one, as the participant level wrote them.

    Raises `InputError` for a table that is damaged, or lacks a visit that was measured.
    """

    def visits(name: str) -> int:
        if recorded := Store(out, name).record().scans:
            return len(recorded)
        return max(len({p.parent for p in (out / name).glob("ses-*/anat/*_dseg.nii.gz")}), 1)

    return read_written({out / fingerprints_name(name): visits(name) for name in participants})


def with_timing(table: pd.DataFrame, timing: pd.DataFrame) -> pd.DataFrame:
    """`table` with the columns of `timing` in place of its own, in the rows that `timing` has.

    A patient's rows are in the order in which their new lesions were found. If the timing now gives
    another, those are unknown until the participant level is run again.
    """
    columns = timing.columns.difference(LABELS, sort=False)
    kept = table.reindex(columns=columns).drop(index=timing.index)
    newer = pd.concat([timing[columns], kept]) if len(kept) else timing[columns]
    table = table.drop(columns=columns, errors="ignore").join(newer)
    times = table.filter(["years_from_treatment", "days_from_first_visit"]).astype(float)
    patient = table["participant_id"]
    backwards = (
        (times < times.groupby(patient).cummax()).any(axis=1).groupby(patient).transform("any")
    )
    table.loc[backwards, table.columns.intersection(list(SINCE_PREVIOUS_VISIT))] = np.nan
    return table


def apply_noted_timing(out: Path, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """The folder's fingerprints with the timing that `Changes.write` noted.

    Returns
    -------
    table : DataFrame
        With the same rows.
    stale : Series of bool
        The visits that a patient's note leaves out, because their scans had changed.
    """
    paths = {name: out / timing_name(name) for name in table["participant_id"].unique()}
    noted = {name: path for name, path in paths.items() if path.exists()}
    if not noted:
        return table, pd.Series(False, table.index)
    notes = read_written(dict.fromkeys(noted.values(), 0))
    timing = table[LABELS].reset_index().merge(notes, on=LABELS).set_index("index")
    stale = table["participant_id"].isin(noted) & ~table.index.isin(timing.index)
    return with_timing(table, timing), stale


def forget_changes(out: Path, participant: str) -> None:
    """Delete the notes beside a patient's table, once it says what the dataset says."""
    for name in (timing_name(participant), removed_name(participant)):
        (out / name).unlink(missing_ok=True)


def note_removed(out: Path, participant: str) -> None:
    """Keep a patient out of the folder's cohort, and leave their files alone."""
    write_text(REMOVED, out / removed_name(participant))


@dataclass(frozen=True, eq=False)
class Changes:
    """Where a dataset no longer says what the patients' tables say."""

    timing: pd.DataFrame
    """`LABELS` and the dataset's columns, for every visit whose scans are as they were."""
    changed: list[str]
    """The patients of whom that says something new."""
    unchanged: list[str]
    removed: list[str]
    """The patients who have a table, and are not in the dataset."""

    @classmethod
    def between(cls, table: pd.DataFrame, timing: pd.DataFrame, removed: list[str]) -> "Changes":
        """From the fingerprints, and today's `timing` of those of its rows that still stand."""
        timing = timing.drop(columns="acq_time", errors="ignore").round(DECIMALS)
        today = timing.reindex(table.index).to_numpy(object, na_value=None)
        written = table.reindex(columns=timing.columns).to_numpy(object, na_value=None)
        same = np.all(today == written, axis=1) & table.index.isin(timing.index)
        patients = pd.Series(same, table.index).groupby(table["participant_id"]).all()
        changed, unchanged = patients.index[~patients], patients.index[patients]
        return cls(table.loc[timing.index, LABELS].join(timing), [*changed], [*unchanged], removed)

    def write(self, out: Path) -> None:
        """Leave the notes that make the folder `out` say what the dataset says."""
        for name in self.unchanged:
            forget_changes(out, name)
        rows = self.timing.groupby("participant_id").indices
        for name in self.changed:
            write_table(self.timing.iloc[rows.get(name, [])], out / timing_name(name))
            (out / removed_name(name)).unlink(missing_ok=True)
        for name in self.removed:
            note_removed(out, name)
