"""Patients and visits that the user leaves out. An output folder stores them, so that they last."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.cohort import migration, schema
from bids_msresponse.cohort.columns import read_sheets, refuse_gaps, take_columns, typed
from bids_msresponse.cohort.headers import name_ignored
from bids_msresponse.cohort.labels import participant_key, session_key, site_key
from bids_msresponse.cohort.schema import Column, Type
from bids_msresponse.errors import InputError
from bids_msresponse.io.folders import EXCLUSIONS, LEFT_OUT, SUMMARY, read_object
from bids_msresponse.io.tables import header_key, only_sheet, write_table

COLUMNS = [*schema.VISIT_KEY, "reason", "source"]
"""No `session_id` means all of a patient's visits. No `site` means the folder's own patients, or
else those of the run's first source; `source` then keeps that source's name."""
REASON = Column(
    "reason",
    Type.TEXT,
    "Why the patient or the visit is left out",
    synonyms=("exclusion_reason", "reason_for_exclusion", "why"),
)
SOURCE = Column("source", Type.TEXT, "The name of the source that has the patient")
FILE = (schema.PARTICIPANT, schema.SESSION, schema.SITE, REASON, SOURCE)
REMARKS = ("note", "notes", "comment", "comments", "reviewer", "rater", "initials", "excluded_by")
"""Other headers that cannot narrow an exclusion."""


def _shaped(table: pd.DataFrame | None) -> pd.DataFrame:
    return pd.DataFrame(table).reindex(columns=COLUMNS).astype(str)


def read_exclusions(given: Path | pd.DataFrame) -> pd.DataFrame:
    """A list of exclusions as `COLUMNS`, indexed by each row's place in words.

    A column that is not understood is refused: under another header, a visit's label or date would
    be ignored, and the whole patient would go.
    """
    name, cells = (
        only_sheet(read_sheets(given, FILE)) if isinstance(given, Path) else ("exclude", given)
    )
    taken = take_columns(cells, name, FILE)
    for header in taken.ignored:
        if header_key(header) not in map(header_key, REMARKS):
            raise InputError(
                f"{name} has a column {header}, which might say what to leave out. Name visits "
                "under session_id, and put remarks under reason or notes; delete other columns."
            )
    name_ignored(name, taken.ignored)
    table = typed(taken.known, FILE)
    refuse_gaps(table["participant_id"])
    return _shaped(table)


def stored_exclusions(folder: Path) -> pd.DataFrame:
    """An output folder's exclusions as `COLUMNS`, those of a run by release 0.1.0 included."""
    path = folder / EXCLUSIONS
    if path.exists():
        return read_exclusions(path).rename(index=lambda place: f"{folder}/{place}")
    if read_object(folder / SUMMARY).get("exclusions"):
        raise InputError(
            f"{path} is missing, so patients who were excluded would come back. Restore it; or, to "
            "lift every exclusion, make it a file with the one word participant_id."
        )
    first = _shaped(migration.first_exclusions(folder))
    return first.set_axis([f"{folder / LEFT_OUT}, exclusion {k + 1}" for k in range(len(first))])


def store_exclusions(exclusions: pd.DataFrame, folder: Path) -> None:
    """Make these the folder's exclusions. A file that has them all is left as it is."""
    path = folder / EXCLUSIONS
    if len(exclusions) > (len(stored_exclusions(folder)) if path.exists() else 0):
        write_table(exclusions, path)


def _keys(table: pd.DataFrame) -> pd.DataFrame:
    """The labels in the spelling under which they are compared."""
    spell = dict(zip(schema.VISIT_KEY, (site_key, participant_key, session_key), strict=True))
    keys = {name: table[name].map(key, na_action="ignore") for name, key in spell.items()}
    return pd.DataFrame(keys).astype(str)


@dataclass(frozen=True, eq=False)
class Roster:
    """Every visit of a run's sources, measured or not, against which exclusions are matched."""

    visits: pd.DataFrame
    """`VISIT_KEY`, with these columns:

    - `source`: the name of the visit's source;
    - `first`: whether that is the run's first source, or has the folder's own patients;
    - `own`: whether the visit is among the folder's own fingerprints;
    - `sited`: whether it takes its site to tell the patient from others, in a later run.
    """

    def _pairs(self, exclusions: pd.DataFrame) -> pd.DataFrame:
        """Each exclusion's `line`, with each `visit` of that label, whatever its site."""
        listed = _keys(exclusions).assign(line=exclusions.index, named=exclusions["source"])
        visits = self.visits.assign(**_keys(self.visits), visit=self.visits.index)
        pairs = listed.merge(visits, on="participant_id", suffixes=("_listed", ""))
        session = pairs["session_id_listed"]
        return pairs[session.isna() | (session == pairs["session_id"])]

    def match(self, exclusions: pd.DataFrame, stored: bool) -> pd.Series:
        """The line of the exclusion that applies to each visit that one applies to.

        A `stored` exclusion without a site is for the source that it was made for; a new one may
        be for any. Raises `InputError` if one could be for several sites' patients.
        """
        pairs = self._pairs(exclusions)
        site = pairs["site_listed"]
        at_site = (site == pairs["site"]) | (
            ~pairs["sited"] & (site == pairs["source"].map(site_key))
        )
        present = pairs["named"].isin(self.visits["source"])
        in_source = (pairs["named"] == pairs["source"]).where(present, pairs["first"])
        pairs = pairs[at_site | (site.isna() & (in_source | (not stored)))]
        sites = pairs.groupby("line")["site"].nunique()
        for line in sites.index[sites > 1]:
            raise InputError(
                f"{line}: several sites have a {exclusions['participant_id'][line]}. "
                "Add a site column, and name theirs."
            )
        return pairs.set_index("visit")["line"]

    def elsewhere(self, exclusions: pd.DataFrame) -> pd.DataFrame:
        """The exclusions for a site that this run lacks, of a label that another site has."""
        pairs, sites = self._pairs(exclusions), self.visits[["site", "source"]].stack().dropna()
        lost = pairs["site_listed"].notna() & ~pairs["site_listed"].isin(map(site_key, set(sites)))
        return exclusions.loc[pairs["line"][lost].unique()]

    def add(self, stored: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
        """`stored`, and those of the `new` exclusions that it lacks.

        Raises `InputError` for one that fits no visit and is not stored: it is a slip of the pen.
        """
        lines = self.match(new, stored=False)
        labels = schema.VISIT_KEY[1:]
        known = _keys(new).reset_index(names="line").merge(_keys(stored), on=labels)["line"]
        for line in new.index.difference(lines).difference(known):
            raise InputError(
                f"{line}: the cohort has no such visit of "
                f"{new['participant_id'][line]}. Check its labels."
            )
        found = self.visits.loc[lines.index].set_axis(lines.to_numpy())
        found = found[~found.index.duplicated()]
        added = new[new.index.isin(found.index)].assign(
            site=found["site"].where(found["sited"]),
            participant_id=found["participant_id"],
            source=found["source"].mask(found["sited"] | found["own"]),
        )
        both = pd.concat([stored, _shaped(added)])
        again = _keys(both).assign(source=both["source"].to_numpy()).duplicated()
        return both[~again.to_numpy() | (np.arange(len(both)) < len(stored))]
