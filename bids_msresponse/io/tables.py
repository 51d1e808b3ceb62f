"""Tables as people and spreadsheets save them, in; plain TSV that stays text, out."""

import csv
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import charset_normalizer
import pandas as pd

from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_text

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 600_000_000, 250_000, 5_000
MAX_TITLE_LINES = 50
SEPARATORS = "\t;,|"
MISSING_TEXT = ("", "n/a", "#n/a", "nan")
MISSING_VALUE = (*MISSING_TEXT, "na", "null", "none", "-", ".", "?", "unknown")  # A site may be NA.
FORMULA = r"'*[=+\-@]"
GROUPED = r"-?[1-9]\d{0,2}(?:\%s\d{3})+"


def column_name(header: object) -> str:
    name = re.sub(r"[\s-]+", "_", str(header).strip().strip("\ufeff").casefold())
    return re.sub(r"_[lr]$", lambda side: side[0].upper(), name)


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path.name} is past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or "
        f"{MAX_BYTES // 10**6} MB. Check that it is the right file."
    )


def _texts(path: Path) -> list[str]:
    """The file's text; for a workbook, each sheet's."""
    name = path.name.lower()
    if name.endswith(".xlsx"):
        with zipfile.ZipFile(path) as workbook:
            if sum(part.file_size for part in workbook.infolist()) > MAX_BYTES:
                raise _too_large(path)
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False).values()
        return [sheet.to_csv(sep="\t", header=False, index=False) for sheet in sheets]
    content = bytearray()
    with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
        rows = 0
        while block := file.read(1 << 22):
            content += block
            rows += block.count(b"\n")
            if max(len(content), path.stat().st_size) > MAX_BYTES or rows > MAX_ROWS:
                raise _too_large(path)
    encodings = ["utf_8", "utf_16", "cp1252"]
    return [str(charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1).best())]


def _find_header(path: Path, key: str) -> tuple[io.StringIO, str, list[str], int]:
    """The text after the header, the separator, the column names and the header's line number."""
    for text in _texts(path):
        stream = io.StringIO(text, newline=None)
        for number in range(1, MAX_TITLE_LINES):
            line = stream.readline()
            if max(map(line.count, SEPARATORS)) >= MAX_COLUMNS:
                raise _too_large(path)
            for separator in SEPARATORS:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if key in (names := list(map(column_name, cells))):
                    return stream, separator, names, number
    raise InputError(f"{path.name} has no header with a {key} column. Add one.")


def read_table(path: Path, key: str, is_number: Callable[[str], bool]) -> pd.DataFrame:
    """The table under the header that names `key`, as text and numbers, by line number."""
    try:
        stream, separator, names, line = _find_header(path, key)
        labels = [name or f"unnamed_{k}" for k, name in enumerate(names)]
        if repeated := pd.Index(labels)[pd.Index(labels).duplicated()].tolist():
            raise InputError(f"{path.name} has two columns named {repeated[0]}. Keep one.")
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            table = pd.read_csv(
                stream,
                sep=separator,
                names=labels,
                index_col=False,
                dtype={name: str for name in labels if not is_number(name)},
                keep_default_na=False,
                na_values=["", "n/a"],
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (pd.errors.ParserWarning, pd.errors.ParserError) as error:
        raise InputError(
            f"{path.name} has a row that does not fit its header ({str(error).strip()}). "
            "Look for a stray separator or quote, or for decimal commas in a comma-separated file."
        ) from None
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        csv.Error,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"{path} cannot be read as a table ({error}). Save it again.") from None
    table.index += line + 1
    return tidy(table, path.name, key, is_number)


def _decimal_marks(cells: Iterable[pd.Series]) -> set[str]:
    """The marks that some cell uses in a way that cannot be grouping thousands."""
    text = pd.concat([pd.Series(dtype=str), *cells]).drop_duplicates()
    return {
        mark
        for mark in ",."
        if (text.str.contains(rf"\{mark}\d+(?:e.*)?$") & ~text.str.fullmatch(GROUPED % mark)).any()
    }


def _numbers(text: pd.Series, marks: set[str], source: str) -> pd.Series:
    def refuse(bad: pd.Series, why: str) -> None:
        if bad.any():
            line = bad.idxmax()
            raise InputError(f"{source}, line {line}: {text.name} is '{text[line]}', {why}")

    if len(marks) != 1:
        marks = _decimal_marks([text])
    if len(marks) != 1:
        why = "where the comma may be a decimal or a thousands mark. Write it with a decimal point."
        refuse(text.str.fullmatch(GROUPED % ","), why)
    grouping = {",": ".", ".": ","}.get("".join(marks), "_")
    grouped = text.str.fullmatch(GROUPED % grouping + r"(?:[.,]\d*)?")
    plain = text.mask(grouped, text.str.replace(grouping, "")).str.replace(",", ".")
    # Ages are capped as 89+, and field strengths come as 3T.
    numbers = pd.to_numeric(plain.str.replace(r"(?<=\d)(\+|t)$", "", regex=True), errors="coerce")
    refuse(numbers.isna(), "which is not a number. Correct it, or write n/a.")
    return numbers


def tidy(
    table: pd.DataFrame, source: str, key: str, is_number: Callable[[str], bool]
) -> pd.DataFrame:
    """Trimmed text and finite numbers, without empty rows and repeated headers."""
    table = table.rename(columns=column_name)
    if key not in table:
        raise InputError(f"{source} has no {key} column. Add one.")
    table = table[table[key].astype(str).str.strip().map(column_name) != key]
    columns, written = {}, {}
    for name, values in table.items():
        if is_number(str(name)) and pd.api.types.is_numeric_dtype(values):
            columns[name] = values.astype(float)
            continue
        text = values.astype(str).str.strip().str.replace(f"^'(?={FORMULA})", "", regex=True)
        columns[name] = text.mask(text.str.casefold().isin(MISSING_TEXT))
        if is_number(str(name)):
            text = text.dropna().str.casefold().str.replace("\u2212", "-")
            written[name] = text[~text.isin(MISSING_VALUE)].str.replace(
                r"[\s'\u2019]", "", regex=True
            )
    marks = _decimal_marks(text.head(500) for text in written.values())
    for name, text in written.items():
        columns[name] = _numbers(text, marks, source).reindex(table.index).astype(float)
    table = pd.DataFrame(columns).replace([float("inf"), -float("inf")], float("nan"))
    return table.dropna(how="all")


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
    write_text(table_text(table), path)
