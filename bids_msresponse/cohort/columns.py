"""Reading any table of the user's by a list of `Column`s, with errors that name the cell.

There are two steps. `take_columns` finds the headers and the numbers, which can differ from file
to file. `typed` reads categories and dates and checks ranges, and can take several files' rows at
once, so that one file's dates may settle the order of another's.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.cohort.dictionaries import Entry, dictionary_beside, read_dictionaries
from bids_msresponse.cohort.headers import headers_of, name_ignored
from bids_msresponse.cohort.schema import MISSING_CODES, Column, Type
from bids_msresponse.errors import InputError
from bids_msresponse.io import tables
from bids_msresponse.io.dates import calendar_days

TOTALS = ("total", "totals", "grandtotal", "sum", "mean", "average")
GAUSS_PER_TESLA, MIN_GAUSS = 10_000, 1000
ROUNDING = 1e-5  # A share that was summed in single precision may pass 1 by this much.
OTHER_UNITS = {"year": "years, not days or months", "mL": "ml, not cubic millimetres"}
LIKE_A_DATE = re.compile(r"(?i)\d+([-/. ])\w+\1\d+|\d[a-z]{3}\d\d|^\d{5,8}(?:\.0)?$")


@dataclass(frozen=True, eq=False)
class Taken:
    """A table's rows, indexed by their place in words, such as `cohort.tsv, line 4`."""

    known: pd.DataFrame
    """Under the columns' own names: numbers in their unit, and all else as text."""
    ignored: pd.DataFrame
    """The other columns that hold anything, under the user's headers."""


def read_sheets(path: Path, columns: Sequence[Column]) -> dict[str, pd.DataFrame]:
    """`tables.read_sheets`, for tables whose header names the first of `columns`."""
    headers = headers_of(tuple(columns))

    def is_number(header: str) -> bool:
        return (column := headers.find(header)) is not None and column.type is Type.NUMBER

    return tables.read_sheets(path, [columns[0].name, *columns[0].synonyms], is_number)


def take_columns(
    cells: pd.DataFrame,
    source: str,
    columns: Sequence[Column],
    dictionary: Mapping[str, Entry] | None = None,
) -> Taken:
    """Tell the known columns from the rest, and read the numbers.

    Parameters
    ----------
    cells
        A table as `read_sheets` gives it, or a caller's own.
    source
        Its name, for messages.
    columns
        What it may hold. It must have the first, whose rows of totals are dropped.
    dictionary
        The `Units` and `Levels` of its columns.
    """
    tables.refuse_repeated_headers(cells.columns, source)
    cells = cells.rename(columns=str)
    if cells.index.name != "line":
        cells = cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row"))
    key, found = columns[0].name, headers_of(tuple(columns)).assign(cells)
    for header in (header for header, column in found.items() if column.name == key):
        cells = tables.without_labels(cells, header, [*TOTALS, header])
    numbers = {column.name for column in found.values() if column.type is Type.NUMBER}
    known = cells[[header for header in cells if header in found]]
    known = known.rename(columns=lambda header: found[header].name)
    known = tables.tidy(known, source, key, numbers.__contains__)
    for header, column in found.items():
        if entry := (dictionary or {}).get(tables.column_name(header)):
            known[column.name] = _as_described(known[column.name], column, entry)
    start = tables.place(source, known.index, "")
    places = pd.Index([f"{start}{row}" for row in known.index.tolist()], str)
    ignored = pd.DataFrame(index=places)
    if others := [header for header in cells if header not in found]:
        ignored = cells.loc[known.index, others].dropna(axis=1, how="all").set_axis(places)
    return Taken(known.set_axis(places), ignored)


def _as_described(values: pd.Series, column: Column, entry: Entry) -> pd.Series:
    if column.type is Type.NUMBER:
        # A code for a missing value has no unit, and must not shrink into the column's range.
        return values.where((-values).isin(MISSING_CODES[2:]), values * entry.factor(column))
    spellings = _spellings(column)
    meant = {code: text for code, text in entry.levels.items() if _word(text) in spellings}
    return values.replace(meant) if column.type is Type.CATEGORY else values


def _word(text: str) -> str:
    """What the spellings of a word share. A sign at either end counts, as in `Gd+` and `Gd-`."""
    return re.sub(r"(?<=\d)[.,]0$|(?<=[^\W_])[\s_-]+(?=[^\W_])|\s", "", text.casefold())


def _spellings(column: Column) -> dict[str, str | None]:
    """The value that each of a column's `_word`s stands for; None for a missing one."""
    missing = (*column.missing, *(tables.MISSING_VALUE if column.type is not Type.TEXT else ()))
    spelt = {w: value for value, words in column.vocabulary.items() for w in (value, *words)}
    return {_word(word): value for word, value in (dict.fromkeys(missing) | spelt).items()}


def _in_words(text: pd.Series, column: Column) -> pd.Series:
    """With each word of a vocabulary in its one spelling, and NaN for words that mean missing."""
    spellings = _spellings(column)
    if not spellings:
        return text.astype(str)
    words = {written: _word(written) for written in text.dropna().unique()}
    if column.type is Type.CATEGORY:
        tables.refuse_rows(
            text.isin([written for written, word in words.items() if word not in spellings]),
            lambda row: (
                f"{column.name} is '{text.iloc[row]}', which has no clear meaning. Write one of "
                f"{', '.join(column.vocabulary)}, or n/a."
            ),
        )
    return text.map({w: spellings.get(word, w) for w, word in words.items()}).astype(str)


def _refuse_out_of_range(values: pd.Series, outside: pd.Series, column: Column) -> None:
    low, high = column.range or (0, 0)
    unit = "a share, not per cent" if high == 1 else OTHER_UNITS.get(column.unit, column.unit)

    def fault(row: int) -> str:
        value, remedy = values.iloc[row], "Write n/a for a missing value."
        if abs(value) not in MISSING_CODES and not value < 0 <= low:
            remedy = f"{f'Give {unit}' if unit else 'Correct it'}; write n/a if it is missing."
        what = f"a negative {column.name}" if value < 0 <= low else column.name
        return f"{what} of {value:g} is outside {low:g} to {high:g}. {remedy}"

    tables.refuse_rows(outside, fault)


def typed(table: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    """`Taken.known`, with categories in one spelling, dates as days, and every number in range.

    A visit that failed quality control or was excluded may hold any number: one that is out of
    range is dropped, since the visit is not analysed.
    """
    headers = headers_of(tuple(columns))
    known = {name: column for name in table if (column := headers.find(name))}
    changed = {}
    for name, column in known.items():
        if column.type is not Type.NUMBER:
            words = _in_words(table[name], column)
            changed[name] = calendar_days(words) if column.type is Type.DATE else words
        elif column.unit == "T":  # Some makers give gauss.
            gauss = (table[name] >= MIN_GAUSS) & ~table[name].isin(MISSING_CODES)
            changed[name] = table[name].mask(gauss, table[name] / GAUSS_PER_TESLA)
    table = table.assign(**changed)
    unused = table.reindex(columns=["qc_status"])["qc_status"].isin(["fail", "excluded"])
    ranges = {name: column.range for name, column in known.items() if column.range}
    low, high = np.reshape(list(ranges.values()), (-1, 2)).T
    values = table[list(ranges)].to_numpy(float)
    outside = pd.DataFrame((values < low) | (values > high + ROUNDING), table.index, list(ranges))
    for name in outside.columns[outside.any()]:
        _refuse_out_of_range(table[name], outside[name] & ~unused, known[name])
        table[name] = table[name].mask(outside[name])
    return table


def refuse_gaps(values: pd.Series) -> None:
    """Refuse the rows that lack a value in this column."""
    fault = f"this row has no {values.name}. Fill it in on every row."
    tables.refuse_rows(values.isna(), lambda _: fault)


def _refuse_unread_dates(ignored: pd.DataFrame, lacking: str, source: str) -> None:
    """Refuse an ignored column of dates, which could be the column that the table is `lacking`."""
    for header in ignored:
        if any(LIKE_A_DATE.search(str(cell)) for cell in ignored[header].dropna().unique()):
            raise InputError(
                f"{source} has no {lacking} column, and {header} seems to hold dates. Head it "
                f"{lacking} if it is that; if not, add an empty {lacking} column."
            )


def read_columns(
    source: Path | pd.DataFrame,
    columns: Sequence[Column],
    required: Collection[str] = (),
    name: str = "The table",
    optional_date: str | None = None,
) -> pd.DataFrame:
    """A user's table, in the names, units and spellings of `columns`.

    Other columns are named in an `IgnoredColumns` warning.

    Parameters
    ----------
    source
        A file, with or without a JSON dictionary beside it, or a table in memory.
    columns
        What the table may hold. The first marks the header, and is required.
    required
        Further columns that it must have, with a value on every row.
    name
        What messages call a table in memory.
    optional_date
        A column of dates that is taken as empty if the table lacks it, unless one of the ignored
        columns holds dates.

    Returns
    -------
    pandas.DataFrame
        Those of `columns` that the table has: text, floats and ``datetime64[s]`` days. The index
        is each row's place in words, such as ``events.tsv, line 4``, to start a message with.

    Raises
    ------
    InputError
        For a value outside its column's type, range or vocabulary. It names the cell.
    """
    if isinstance(source, pd.DataFrame):
        taken = take_columns(source, name, columns)
    else:
        name, cells = tables.only_sheet(read_sheets(source, columns))
        taken = take_columns(cells, name, columns, read_dictionaries([dictionary_beside(source)]))
    name_ignored(name, taken.ignored)
    table = typed(taken.known, columns)
    if optional_date and optional_date not in table:
        _refuse_unread_dates(taken.ignored, optional_date, name)
        table[optional_date] = pd.Series(pd.NaT, table.index, "datetime64[s]")
    for header in (columns[0].name, *required):
        if header not in table:
            raise InputError(f"{name} has no {header} column. Add one.")
        refuse_gaps(table[header])
    return table
