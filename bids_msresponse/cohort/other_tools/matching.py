"""Which of the cohort's visits an id names, such as `sub-07_ses-2_T1w.long.sub-07_base`."""

import re
from collections import defaultdict
from itertools import count

import pandas as pd

from bids_msresponse.cohort.labels import participant_key, session_key
from bids_msresponse.errors import InputError

LONGITUDINAL = re.compile(r"\.long\.[^/]*")
"""FreeSurfer's longitudinal stream adds this, and the template's name, to a visit's id."""

MOST_WORDS = 12
"""Of one label. It bounds the search through a long path."""

Words = tuple[str, ...]


def _words(text: str) -> Words:
    """Split at punctuation, and where a letter follows a digit, as in `P07V2`."""
    return tuple(re.findall(r"[^\W\d_]*\d+|[^\W\d_]+", text.casefold()))


def _key(text: str) -> str:
    """Return what a label's spellings share. Punctuation counts only between digits.

    >>> [_key(label) for label in ("Week 26", "week26", "Follow-up_1", "101_001")]
    ['week26', 'week26', 'followup1', '101 001']
    """
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(_words(text)))


def _runs(words: Words) -> list[tuple[int, int, str]]:
    """Return the start, the end and the `_key` of each run of `words` that could be a label."""
    return [
        (start, end, _key(" ".join(words[start:end])))
        for start in range(len(words))
        for end in range(start + 1, min(start + MOST_WORDS, len(words)) + 1)
    ]


class VisitFinder:
    """Finds rows of a cohort table by the labels in an id.

    BIDS's `sub-` and `ses-` say which label is which. Otherwise the patient's label must come
    before the visit's label or its date. A visit's label alone will do if no two share one.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table
        self._visits: dict[str, list[tuple[str, int]]] = defaultdict(list)
        days = table.reindex(columns=["acq_time"])["acq_time"].astype("datetime64[s]")
        labels = zip(table["participant_id"], table["session_id"], days, strict=True)
        for row, (patient, session, day) in enumerate(labels):
            spellings = [session_key(session)]
            spellings += [] if pd.isna(day) else [f"{day:%Y%m%d}", f"{day:%Y-%m-%d}"]
            self._visits[_key(participant_key(patient))] += [(_key(s), row) for s in spellings]
        sessions = table["session_id"].map(session_key).map(_key)
        self._by_session = dict(zip(sessions, count())) if sessions.is_unique else {}

    def _by_entities(self, patient: str, session: str) -> set[int]:
        return {row for label, row in self._visits.get(_key(patient), []) if label == _key(session)}

    def _by_order(self, words: Words) -> set[int]:
        """Of the visits whose labels are in `words`, those that account for most of them."""
        found: dict[int, set[int]] = defaultdict(set)
        runs = _runs(words)
        for start, end, patient in runs:
            for label, row in self._visits.get(patient, []):
                for first, last, key in runs:
                    if first >= end and key == label:
                        found[end - start + last - first].add(row)
        return found[max(found)] if found else set()

    def find(self, written: str) -> int | None:
        """Return the position of the visit that an id names, or None. Two of them are refused."""
        text = LONGITUDINAL.sub("", written).casefold()
        patient, session = (
            re.findall(rf"(?<![^\W_]){key}-([^\W_]+)", text) for key in ("sub", "ses")
        )
        rows = self._by_entities(patient[-1], session[-1]) if patient and session else set()
        if not (patient and session):
            rows = self._by_order(_words(text))
        if not rows and not patient:
            labels = (_key(session_key(part)) for part in text.split("/"))
            rows = {self._by_session[label] for label in labels if label in self._by_session}
        if len(rows) > 1:
            sites = self._table["site"].to_numpy()
            named = {key for _, _, key in _runs(_words(text))}
            rows = {row for row in rows if _key(sites[row]) in named} or rows
        if len(rows) > 1:
            visits = self._table.iloc[sorted(rows)[:2]]
            either = " or ".join(visits["participant_id"] + " " + visits["session_id"])
            raise InputError(
                f"The id {written} could be {either}. Write it as sub-<patient>_ses-<visit>, after "
                "the site if several have that label."
            )
        return rows.pop() if rows else None
