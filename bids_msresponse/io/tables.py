"""Tables as people and spreadsheets save them, in; plain TSV that stays text, out."""

import codecs
import csv
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, product
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_text

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 600_000_000, 250_000, 5_000
MAX_TITLE_LINES = 50
MAX_NAMED_ROWS = 10
SAMPLED_ROWS = 500  # Of each column, to find the decimal mark.
SEPARATORS = "\t;,|"
MISSING_TEXT = ("", "n/a", "#n/a", "nan")
MISSING_WORDS = ("na", "null", "-", "--", "–", "—", ".", "?", "unknown", "unk", "missing")
"""These are missing too, in any column but free text: a site may be called NA."""
MISSING_VALUE = (*MISSING_TEXT, *MISSING_WORDS, "none", "n.a.", "not known")
FORMULA = r"'*[=+\-@]"
GROUPED = r"[-+]?[1-9]\d{0,2}(?:\%s\d{3})+"
UNREADABLE = (OSError, EOFError, ValueError, KeyError, csv.Error, zlib.error, ParseError)

IsNumber = Callable[[str], bool]
"""Whether the column with this header holds numbers."""


class NoHeader(InputError):
    """No line of the file has a header that marks the table."""


def column_name(header: object) -> str:
    """A header in lower case with underscores, but for a side.

    >>> column_name(" Vol Thalamus-l")
    'vol_thalamus_L'
    """
    name = re.sub(r"[\s-]+", "_", str(header).strip().strip("\ufeff").casefold())
    return re.sub(r"_[lr]$", lambda side: side[0].upper(), name)


def header_key(header: object) -> str:
    """What the spellings of a header share: `Field strength`, `FieldStrength`, `field.strength`."""
    return re.sub(r"[\W_]", "", str(header).casefold())


def place(source: str, rows: pd.Index, row: object) -> str:
    """Where a row is, for a message: `cohort.tsv, line 4`."""
    return f"{source}, {rows.name or 'row'} {row}"


def refuse_rows(bad: pd.Series, fault: Callable[[int], str]) -> None:
    """Refuse the rows that are `bad`, if any, with a line for each of the first few.

    The index gives each row's `place`, and `fault` words its fault and remedy, given its position.
    """
    rows = np.flatnonzero(bad)
    lines = [f"{bad.index[row]}: {fault(row)}" for row in rows[:MAX_NAMED_ROWS]]
    if len(rows) > MAX_NAMED_ROWS:
        lines.append(f"{len(rows) - MAX_NAMED_ROWS:,} more rows have this fault.")
    if lines:
        raise InputError("\n".join(lines))


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path.name} is past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or "
        f"{MAX_BYTES // 10**6} MB. Check that it is the right file."
    )


def decoded(content: bytes | bytearray) -> str:
    """UTF-8 if that is valid, UTF-16 if it is marked so, and else Windows-1252."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def _texts(path: Path) -> dict[str, str]:
    """The file's text, or each sheet's, by the name that messages give it."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        with zipfile.ZipFile(path) as workbook:
            if sum(part.file_size for part in workbook.infolist()) > MAX_BYTES:
                raise _too_large(path)
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
        return {
            f"{path.name}, sheet {name}": sheet.to_csv(sep="\t", header=False, index=False)
            for name, sheet in sheets.items()
        }
    content = bytearray()
    with gzip.open(path) if suffix == ".gz" else path.open("rb") as file:
        rows = 0
        while block := file.read(1 << 22):
            content += block
            rows += block.count(b"\n")
            if max(len(content), path.stat().st_size) > MAX_BYTES or rows > MAX_ROWS:
                raise _too_large(path)
    if "\0" in (text := decoded(content)):
        raise InputError(
            f"{path.name} holds bytes that are no text: it is damaged, or in a binary format "
            f"({suffix or 'unnamed'}) that cannot be read. Save it as .xlsx, .csv or .tsv."
        )
    return {path.name: text}


def _find_header(lines: list[str], keys: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """The number, separator and cells of the first line with the first key, or else with any."""
    for wanted in ({header_key(keys[0])}, set(map(header_key, keys))):
        for (number, line), separator in product(enumerate(lines, 1), SEPARATORS):
            if len(line) > csv.field_size_limit() and separator not in line:
                continue  # A very wide header, which is not one cell.
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if not wanted.isdisjoint(map(header_key, cells)):
                return number, separator, cells
    return None


def _parse(text: str, path: Path, keys: Sequence[str], is_number: IsNumber) -> pd.DataFrame | None:
    """The cells under the header, by line number, if there is a header."""
    stream = io.StringIO(text, newline=None)
    lines = list(islice(stream, MAX_TITLE_LINES))
    if not (found := _find_header(lines, keys)):
        return None
    number, separator, headers = found
    if len(headers) > MAX_COLUMNS:
        raise _too_large(path)
    headers = [header.strip() or f"unnamed_{k}" for k, header in enumerate(headers)]
    refuse_repeated_headers(headers, path.name)
    start, numeric = sum(map(len, lines[:number])), set(filter(is_number, headers))
    stream.seek(start)
    cells = _cells(stream, separator, headers, numeric)
    written = [cells[header] for header in numeric if cells[header].dtype.kind not in "if"]
    if written and "," in _decimal_marks(w.dropna().astype(str).str.strip() for w in written):
        # Among decimal commas, 1.400 is not the number that the parser took it for.
        stream.seek(start)
        cells = _cells(stream, separator, headers, set())
    return cells.set_axis((cells.index + number + 1).rename("line"))


def _cells(
    stream: io.StringIO, separator: str, headers: list[str], numeric: set[str]
) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(
            stream,
            sep=separator,
            names=headers,
            index_col=False,
            dtype={header: str for header in headers if header not in numeric},
            keep_default_na=False,
            na_values=["", "n/a"],
            skip_blank_lines=False,
            skipinitialspace=True,
        )


def refuse_repeated_headers(headers: Iterable[object], source: str) -> None:
    """Refuse two headers that differ in letter case or spacing at most."""
    names = pd.Index([column_name(header) for header in headers])
    if names.has_duplicates:
        raise InputError(
            f"{source} has two columns named {names[names.duplicated()][0]}. Keep one."
        )


def read_sheets(path: Path, keys: Sequence[str], is_number: IsNumber) -> dict[str, pd.DataFrame]:
    """Every table in a file: one for text, and one for each sheet of a workbook that has one.

    Parameters
    ----------
    path
        A `.xlsx` file, or delimited text, which may be gzipped.
    keys
        A header that marks the table, so that a title above it is passed over, and its synonyms.
    is_number
        Which columns may be parsed as numbers at once. The others stay text.

    Returns
    -------
    dict
        By the name that messages give it, each table's untidied cells, indexed by line number.
    """
    try:
        found = {name: _parse(text, path, keys, is_number) for name, text in _texts(path).items()}
    except (pd.errors.ParserWarning, pd.errors.ParserError) as error:
        raise InputError(
            f"{path.name} has a row that does not fit its header ({str(error).strip()}). "
            "Look for a stray separator or quote, or for decimal commas in a comma-separated file."
        ) from None
    except (*UNREADABLE, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a table ({error}). Save it again.") from None
    if sheets := {name: cells for name, cells in found.items() if cells is not None}:
        return sheets
    raise NoHeader(f"{path.name} has no header with a {keys[0]} column. Add one.")


def only_sheet(sheets: dict[str, pd.DataFrame]) -> tuple[str, pd.DataFrame]:
    """The name and cells of the one table in a file. Several are refused."""
    if len(sheets) > 1:
        raise InputError(f"There are several tables: {'; '.join(sheets)}. Keep all rows in one.")
    return next(iter(sheets.items()))


def read_table(path: Path, key: str, is_number: IsNumber) -> pd.DataFrame:
    """The table under the header that names `key`, made `tidy`, and indexed by line number."""
    name, cells = only_sheet(read_sheets(path, [key], lambda h: is_number(column_name(h))))
    return tidy(cells, name, key, is_number)


def _decimal_marks(cells: Iterable[pd.Series]) -> set[str]:
    """The marks that some cell uses in a way that cannot be grouping thousands."""
    text = pd.concat([pd.Series(dtype=str), *cells]).drop_duplicates()
    return {
        mark
        for mark in ",."
        if (text.str.contains(rf"\{mark}\d+(?:e.*)?$") & ~text.str.fullmatch(GROUPED % mark)).any()
    }


def _figures(written: pd.Series) -> pd.Series:
    """The cells that are not missing, with one minus sign and no spaces or apostrophes."""
    text = written.dropna().str.casefold()
    text = text[~text.isin(MISSING_VALUE)].str.replace("[\u2212\u2013]", "-", regex=True)
    return text.str.replace(r"[\s'\u2019]", "", regex=True)


def _numbers(written: pd.Series, table_marks: set[str], source: str) -> pd.Series:
    """The finite numbers in a column's text, given the decimal marks of the whole table."""
    text = _figures(written)

    def refuse(bad: pd.Series, why: str) -> None:
        if bad.any():
            row = bad.idxmax()
            raise InputError(
                f"{place(source, text.index, row)}: {text.name} is '{written[row]}', {why}"
            )

    marks = table_marks if len(table_marks) == 1 else _decimal_marks([text])
    if len(marks) != 1:
        for mark in {","} | table_marks:
            refuse(
                text.str.fullmatch(GROUPED % mark),
                "where the mark may be a decimal or a thousands mark. Write all numbers with a "
                "decimal point, and no other mark.",
            )
    grouping = {",": ".", ".": ","}.get("".join(marks), "_")
    grouped = text.str.fullmatch(GROUPED % grouping + r"(?:[.,]\d*)?")
    plain = text.mask(grouped, text.str.replace(grouping, "")).str.replace(",", ".")
    # Ages are capped as 89+ or >89, and field strengths come as 3T.
    plain = plain.str.replace(r"^[>≥]=?(?=(?:89|90)$)|(?<=\d)(?:\+|t|tesla)$", "", regex=True)
    numbers = pd.to_numeric(plain, errors="coerce")
    refuse(numbers.isna(), "which is not a number. Correct it, or write n/a.")
    return numbers.where(np.isfinite(numbers)).reindex(written.index).astype(float)


def numbers_if_all(written: pd.Series) -> pd.Series | None:
    """A column of text as numbers, if every cell is one or is missing."""
    try:
        return _numbers(written, _decimal_marks([_figures(written)]), "")
    except InputError:
        return None


def _trimmed(values: pd.Series) -> pd.Series:
    """As text, NaN where missing, without `table_text`'s apostrophe before a formula."""
    cells = values.astype(str).tolist()
    spelt = {}
    for written in set(cells):
        word = re.sub(f"^'(?={FORMULA})", "", str(written).strip())
        spelt[written] = None if word.casefold() in MISSING_TEXT else word
    return pd.Series([spelt[cell] for cell in cells], values.index, str, values.name)


def without_labels(table: pd.DataFrame, column: str, labels: Iterable[str]) -> pd.DataFrame:
    """Less the rows that have one of `labels` in `column`, compared by their `header_key`."""
    keys = set(map(header_key, labels))
    found = [cell for cell in set(table[column].tolist()) if header_key(cell) in keys]
    return table[~table[column].isin(found)] if found else table


def tidy(table: pd.DataFrame, source: str, key: str, is_number: IsNumber) -> pd.DataFrame:
    """Trimmed text and finite numbers under `column_name`s, less empty rows and repeated headers.

    `source` names the table in messages, and `key` is a column that it must have.
    """
    table = table.rename(columns=column_name)
    if key not in table:
        raise InputError(f"{source} has no {key} column. Add one.")
    table = without_labels(table, key, [key])
    parsed = [name for name, held in table.dtypes.items() if held.kind in "iuf" and is_number(name)]
    columns = {name: _trimmed(table[name]) for name in set(table) - set(parsed)}
    if written := [name for name in table if name in columns and is_number(name)]:
        marks = _decimal_marks(
            _figures(columns[name].dropna().head(SAMPLED_ROWS)) for name in written
        )
        columns |= {name: _numbers(columns[name], marks, source) for name in written}
    values = table[parsed].to_numpy(float, na_value=np.nan)
    numeric = pd.DataFrame(np.where(np.isfinite(values), values, np.nan), table.index, parsed)
    whole = pd.concat([pd.DataFrame(columns, table.index), numeric], axis=1)
    return whole[table.columns].dropna(how="all")


def table_text(table: pd.DataFrame) -> str:
    """TSV in which text that a spreadsheet would run as a formula has an apostrophe before it."""
    safe = {}
    for name in table.select_dtypes(exclude=["number", "bool"]):
        text = table[name].astype(str).str.replace(r"[\t\r\n]", " ", regex=True)
        safe[name] = text.str.replace(f"^(?={FORMULA})", "'", regex=True).replace("", None)
    headers = [re.sub(f"^(?={FORMULA})", "'", str(name)) for name in table.columns]
    return table.assign(**safe).to_csv(
        sep="\t", na_rep="n/a", index=False, header=headers, lineterminator="\n"
    )


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write `table_text`, whole or not at all."""
    write_text(table_text(table), path)
