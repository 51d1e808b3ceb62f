"""Which of a user's headers is which column, and what is said of those that are none."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import pandas as pd

from bids_msresponse.cohort.schema import Column
from bids_msresponse.errors import InputError
from bids_msresponse.io.tables import MISSING_VALUE, column_name, header_key

MAX_ARMS = 8  # More groups than this are something else, such as sites or free text.
PLACEBO = re.compile(r"\b(?:placebo|pbo|sham)\b")
CONTROL = re.compile(rf"{PLACEBO.pattern}|^(?:controls?|ctrl|comparator)(?: arm| group)?$")
DIAGNOSIS = re.compile(
    r"(?:rr|sp|pp|p|pw)?ms(?: patients?)?|multiple sclerosis|rr|sp|pp|cis|ris|nmo(?:sd)?|mogad"
    r"|patients?|pat|cases?|hc|hv|healthy(?: controls?| volunteers?)?|controls?|ctrl"
)
SCANNER_NAME = re.compile(
    r"\b(?:siemens|philips|ge|general electric|canon|toshiba|hitachi|magnetom|aera|avanto|espree"
    r"|prisma|skyra|sola|sonata|symphony|trio|verio|vida|achieva|ingenia|intera|signa|discovery"
    r"|optima|architect|vantage|scanner|(?:1[.,]5|3|3[.,]0|7) ?t(?:esla)?\b)(?:tim|fit|\b|\d)?\b"
)
# A header is plainly of arms or scanners if it has a word of the first kind, and only such words.
ARM_WORDS = (
    "arm|group|grp|treat(?:ment|ed)?|trt|tx|rx|drug|therapy|intervention|alloc(?:ation|ated)?"
    "|rand(?:om(?:i[sz](?:ed|ation))?)?|assign(?:ed|ment)|armcd|actarm",
    "study|trial|actual|planned|to|id|code|name|label|type|no|num(?:ber)?|[apn]",
)
SCANNER_WORDS = (
    "scanner|machine|magnet|device|station|vendor|manufacturers?|tesla|fieldstrength|strength"
    "|system|upgraded?|b0",
    "mri?|scan|field|magnetic|make|model|serial|id|code|name|label|type|no|num(?:ber)?|used|t",
)
ACQUISITION = ["site", "scanner", "manufacturer", "field_strength"]


class IgnoredColumns(UserWarning):
    """A table has columns that are not read.

    Attributes
    ----------
    source
        The name of the file or table.
    columns
        The headers, as they are written there.
    """

    def __init__(self, source: str, columns: Sequence[str]) -> None:
        super().__init__(source, list(columns))
        self.source, self.columns = source, list(columns)

    def __str__(self) -> str:
        return f"{self.source}: these columns are ignored: {', '.join(self.columns)}."


def name_ignored(source: str, headers: Iterable[str]) -> None:
    """Warn with `IgnoredColumns`, if there are any."""
    if ignored := list(headers):
        warnings.warn(IgnoredColumns(source, ignored), stacklevel=3)


class Headers:
    """Finds the column that a header names, among `columns`."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._families = [column for column in columns if column.name.endswith("_")]
        self._ranked = {
            header_key(spelling): (rank, column)
            for column in columns
            if column not in self._families
            for rank, spelling in enumerate((column.name, *column.synonyms))
        }

    def find(self, header: object) -> Column | None:
        """The column with this name or synonym, or None."""
        name = column_name(header)
        for family in self._families:
            if name.startswith(family.name):
                return replace(family, name=name)
        return self._ranked.get(header_key(header), (0, None))[1]

    def rank(self, header: object) -> int:
        """0 for a column's own name, and more for each later synonym."""
        return self._ranked.get(header_key(header), (0, None))[0]

    def assign(self, cells: pd.DataFrame) -> dict[str, Column]:
        """The column that each header is read as. Of several for one column, the plainest is.

        A synonym of `arm` is passed over if it holds diagnoses, or what is taken at each visit.
        """
        chosen: dict[str, tuple[str, Column]] = {}
        known = [(h, column) for h in sorted(cells, key=self.rank) if (column := self.find(h))]
        patients = [header for header, column in known if column.name == "participant_id"][:1]
        for header, column in known:
            if column.name == "arm" and self.rank(header):
                sites = [h for h, other in known if other.name == "site"][:1]
                if not _could_be_arms(cells[header], cells[sites + patients]):
                    continue
            chosen.setdefault(column.name, (header, column))
        return dict(chosen.values())


@cache
def headers_of(columns: tuple[Column, ...]) -> Headers:
    """The `Headers` of these columns, made once: a dataset has thousands of small tables."""
    return Headers(columns)


def _stated(values: pd.Series) -> pd.Series:
    """The cells that say something, in lower case and with spaces between words."""
    text = values.dropna().astype(str).str.strip().str.casefold()
    return text[~text.isin(set(MISSING_VALUE) - {"none"})].str.replace("_", " ")


def _varies_within(text: pd.Series, groups: pd.DataFrame) -> bool:
    keys = groups.loc[text.index].astype(str).fillna("").assign(everyone="")
    return bool((text.groupby([keys[name] for name in keys]).nunique() > 1).any())


def _could_be_arms(values: pd.Series, patients: pd.DataFrame) -> bool:
    text = _stated(values)
    words = text.unique()
    if any(map(PLACEBO.search, words)):
        return True
    if all(map(DIAGNOSIS.fullmatch, words)) and not all(map(CONTROL.search, words)):
        return False
    return any(map(CONTROL.search, words)) or not _varies_within(text, patients)


def _is_headed(header: str, words: tuple[str, str]) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold()
    tokens = re.findall(r"b0|[a-z]+", spaced)
    return any(re.fullmatch(words[0], token) for token in tokens) and all(
        re.fullmatch("|".join(words), token) for token in tokens
    )


def refuse_arms_and_scanners(ignored: pd.DataFrame, read: pd.DataFrame, source: str) -> None:
    """Refuse an ignored column that plainly holds arms or scanners, which `read` lacks.

    Without its arms a trial is taken for a before-after study, and an unknown change of scanner is
    taken for a change in the brain. Either gives an effect that is not there.

    Parameters
    ----------
    ignored, read
        The cells under the headers that are ignored, and the columns that are read, on one index.
    source
        The table's name, for the message.
    """
    known = read.reindex(columns=["participant_id", "arm", *ACQUISITION])
    for header in ignored:
        text = _stated(ignored[header])
        words = text.unique()
        if len(words) < 2:
            continue
        if (
            known["arm"].nunique() < 2
            and len(words) <= MAX_ARMS
            and (_is_headed(header, ARM_WORDS) or any(map(CONTROL.search, words)))
            and _could_be_arms(text, known[["site", "participant_id"]])
        ):
            held, name = "arms", "arm"
        elif (
            _is_headed(header, SCANNER_WORDS)
            or sum(bool(SCANNER_NAME.match(word)) for word in words) > len(words) / 2
        ) and _varies_within(text, known[ACQUISITION]):
            held, name = "scanners", "scanner"
        else:
            continue
        raise InputError(
            f"{source}: the column {header} seems to hold {held} ({', '.join(words[:3])}), and "
            f"ignoring it could give a false effect. Put them in the {name} column, or remove it."
        )
