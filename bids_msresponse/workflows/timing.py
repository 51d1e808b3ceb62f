"""Reading the patients' timing, so that one patient's broken file costs nobody else theirs."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.cohort.clinical import clinical_table
from bids_msresponse.errors import InputError
from bids_msresponse.imaging.contrasts import CONTRASTS
from bids_msresponse.io.dataset import VisitFiles

# Each attempt reads every patient's files. One error lists all the files that cannot be read, so
# further attempts are only for bad values, which are reported one at a time.
MAX_ATTEMPTS = 5


@dataclass(frozen=True, eq=False)
class Timing:
    """What a dataset's tables and sidecars say of its visits."""

    rows: pd.DataFrame
    """As `clinical_table` gives them, a row for each visit; empty cells for the `unreadable`."""
    unreadable: set[str]
    """The patients of whom nothing is known, because a file that applies to them is broken."""
    problems: list[str]


def join_sessions(visits: list[VisitFiles], rows: pd.DataFrame) -> list[VisitFiles]:
    """The visits, with a patient's sessions of one day as one if no contrast is in two of them.

    It keeps the label of the session with the first contrast. `rows` are those of `Timing`.
    """
    times = rows.reindex(columns=["acq_time", "years_from_treatment"])
    dates = pd.to_datetime(times["acq_time"]).dt.date
    days = dates.where(dates.notna(), times["years_from_treatment"])
    by_day = defaultdict(list)
    for visit, day in zip(visits, days, strict=True):
        by_day[visit.participant, visit.name if pd.isna(day) else day].append(visit)
    joined = []
    for sessions in by_day.values():
        contrasts = [contrast for visit in sessions for contrast in visit.scans]
        if len(set(contrasts)) == len(contrasts):
            sessions.sort(key=lambda visit: list(CONTRASTS).index(next(iter(visit.scans))))
            sessions = [reduce(VisitFiles.joined, sessions)]
        joined += sessions
    return joined if len(joined) < len(visits) else visits


def read_timing(dataset: Path, visits: list[VisitFiles]) -> Timing:
    """Read all patients together, and again without those whom an error names.

    They are read together because one patient's date can settle whether another's `03/04/2015` is
    in March. An error that names no patient, as in `participants.tsv`, applies to them all.
    """
    everyone = {visit.participant for visit in visits}
    readable, problems = set(everyone), list[str]()
    for _ in range(MAX_ATTEMPTS):
        if not readable:
            break
        own = {k: visit for k, visit in enumerate(visits) if visit.participant in readable}
        scans = {(v.participant, v.session): list(v.scans.values()) for v in own.values()}
        try:
            rows = clinical_table(dataset, scans).set_axis(list(own))
            return Timing(rows.reindex(range(len(visits))), everyone - readable, problems)
        except InputError as error:
            problems += [line for line in str(error).splitlines() if line not in problems]
            named = readable & set(re.findall(r"sub-[^\W_]+", str(error)))
            readable = readable - named if named else set()
    blank = pd.DataFrame({"clock": np.nan, "years_from_treatment": np.nan}, range(len(visits)))
    return Timing(blank, everyone, problems)
