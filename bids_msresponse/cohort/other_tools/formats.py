"""The files that FreeSurfer, SAMSEG and SynthSeg write, and plain tables, as rows of numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.headers import headers_of, name_ignored
from bids_msresponse.cohort.measures import unsided
from bids_msresponse.cohort.other_tools.structures import (
    CHANGES,
    IN_ML,
    IN_MM3,
    column_of,
    is_known,
)
from bids_msresponse.errors import InputError
from bids_msresponse.io import tables

FREESURFER, SAMSEG, SYNTHSEG, TABLE = "FreeSurfer", "SAMSEG", "SynthSeg", "a table"
FIRST_HEADER = re.compile(r"(?:measure:|[lr]h\.aparc(?:\.\w+)*\.)(\w+)", re.I)
"""What `asegstats2table` and `aparcstats2table` head their ids with. It ends in what they list."""
HEADER_MARKS = (
    "Measure:volume",
    *(
        f"{side}.aparc{atlas}.volume"
        for side in ("lh", "rh")
        for atlas in ("", ".a2009s", ".DKTatlas")
    ),
    *("BrainSegVolNotVent", "eTIV", "total intracranial", "Left-Thalamus", "Left-Hippocampus"),
    *("id", "Measure:mean", "lh.aparc.thickness", "rh.aparc.thickness"),
    *(
        name
        for column in (schema.PARTICIPANT, schema.SESSION)
        for name in (column.name, *column.synonyms)
    ),
)
"""A line with any of these is a table's header."""
LARGEST_REGION_ML = 400
"""No sided region is larger, and few are smaller in cubic millimetres."""
CEREBRAL_LABELS = {"2", "3", "41", "42"}
"""FreeSurfer's numbers for the white matter and the cortex of each side."""
USE_NAMES = "Head the structures with their names: label numbers are not read."


@dataclass(frozen=True, eq=False)
class Rows:
    """What one file says.

    Attributes
    ----------
    values : DataFrame
        Under the names of `structures.column_of`, with volumes in ml. The index is each row's id:
        any text that names its patient and visit.
    """

    path: Path
    tool: str
    values: pd.DataFrame
    version: str = ""


def _in_ml(values: pd.DataFrame, known_mm3: bool) -> pd.DataFrame:
    """Rename the structures, and convert their volumes to ml.

    A header that ends in ml is believed. The other columns are all in cubic millimetres if the
    format is `known_mm3`, if a header says so, or if some are too large to be ml.
    """
    headers: dict[str, str] = {}
    for header in values:
        if name := column_of(header):
            headers.setdefault(name, header)
    values = values[list(headers.values())].set_axis(list(headers), axis=1)
    others = [name for name in headers if name not in CHANGES and not IN_ML.search(headers[name])]
    medians = values[others].median()
    in_mm3 = (
        known_mm3
        or any(map(IN_MM3.search, headers.values()))
        or (medians > schema.MAX_HEAD_ML).any()
        or any(medians[name] > LARGEST_REGION_ML for name in others if unsided(name) != name)
    )
    return values.assign(**{name: values[name] / 1000 for name in others}) if in_mm3 else values


def _stats_values(path: Path, text: str) -> dict[str, float]:
    """Read the `# Measure` lines of a stats file, and the volumes in its table if it has one."""
    values, headers = {}, []
    side = path.name[:3] if path.name.startswith(("lh.", "rh.")) else ""
    for line in text.splitlines():
        if line.startswith("# Measure"):
            *names, value, unit = (part.strip() for part in line[len("# Measure") :].split(","))
            if unit == "mm^3" and not side:
                # FreeSurfer's usual name is the second of three; SAMSEG gives just one.
                values[names[1] if len(names) > 1 else names[0]] = float(value)
        elif line.startswith("# ColHeaders"):
            headers = line.split()[2:]
        elif line.strip() and not line.startswith("#"):
            row = dict(zip(headers, line.split(), strict=True))
            values[side + row["StructName"]] = float(row.get("Volume_mm3") or row["GrayVol"])
    stated = re.search(r"^# NRows (\d+)", text, re.M)
    if not values or (stated and len(re.findall(r"^ *[^#\s]", text, re.M)) < int(stated[1])):
        raise ValueError("it is empty or cut short")
    return values


def read_stats(path: Path, label: str) -> Rows:
    """Read `aseg.stats`, `?h.aparc.stats`, `samseg.stats` or `sbtiv.stats`."""
    text = tables.decoded(path.read_bytes())
    try:
        values = _stats_values(path, text)
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} cannot be read as volumes ({error}). Copy it again.") from None
    tool = SAMSEG if path.name.endswith(("samseg.stats", "sbtiv.stats")) else FREESURFER
    version = re.search(r"^# cvs_version\D*(\d+(?:\.\d+)+)", text, re.M)
    row = _in_ml(pd.DataFrame([values], [label]), known_mm3=True)
    return Rows(path, tool, row, version[1] if version and "aseg" in path.name else "")


def _ids(cells: pd.DataFrame, label: str) -> tuple[pd.Series, list[str]]:
    """Return each row's id, and the headers that it is made from.

    A table that SynthSeg wrote for one scan has none, and goes by its file's `label`.
    """
    found = headers_of((schema.PARTICIPANT, schema.SESSION, schema.SITE)).assign(cells)
    if any(column is not schema.SITE for column in found.values()):
        headers = sorted(found, key=lambda header: schema.VISIT_KEY.index(found[header].name))
    elif is_known(str(cells.columns[0])):
        return pd.Series(label, cells.index), []
    else:
        headers = [cells.columns[0]]
    return cells[headers].fillna("").astype(str).agg("/".join, axis=1), headers


def read_volume_table(path: Path, label: str) -> Rows:
    """Read a table with a row for each visit, or with a column for each, as `--transpose` gives."""
    try:
        sheets = tables.read_sheets(path, HEADER_MARKS, lambda _: False)
    except tables.NoHeader:
        raise InputError(
            f"{path.name} has no header of volumes or of participant_id. Save it with tabs or "
            f"commas between its cells. {USE_NAMES}"
        ) from None
    name, cells = tables.only_sheet(sheets)
    first = str(cells.columns[0])
    if (listed := FIRST_HEADER.fullmatch(first)) and listed[1].casefold() != "volume":
        raise InputError(f"{name} lists {listed[1]}, not volumes. Make it with --meas volume.")
    if (cells := cells.dropna(how="all")).empty:
        raise InputError(f"{name} has no rows. Check that it is the right file.")
    transposed = cells[first].fillna("").map(is_known).mean() > 0.5
    if transposed:
        cells = cells.set_index(first).T.rename_axis(first).reset_index().rename_axis(columns=None)
    if CEREBRAL_LABELS.issubset(cells.columns):
        raise InputError(f"{name} has numbers for headers. {USE_NAMES}")
    ids, used = _ids(cells, label)
    cells = cells.drop(columns=used).assign(id=ids)
    cells = tables.without_labels(cells, "id", ["total", "mean", "/".join(used)])

    # A plain table's other columns, such as ages, must not pass for volumes.
    measured = [h for h in cells.columns.drop("id") if listed or is_known(h) or _is_sided(h)]
    if not measured:
        raise InputError(
            f"{name} has no volume and no pbvc column. Check that it is the right file."
        )
    name_ignored(name, cells.columns.difference([*measured, "id"], sort=False))
    values = tables.tidy(cells[["id", *measured]], name, "id", lambda header: header != "id")
    synthseg = "total_intracranial" in values or "left_ventral_dc" in values
    tool = FREESURFER if listed else SYNTHSEG if synthseg else TABLE
    return Rows(path, tool, _in_ml(values.set_index("id"), known_mm3=bool(listed)))


def _is_sided(header: str) -> bool:
    return (column_of(header) or "").endswith(("_L", "_R"))


def _is_synthseg(path: Path) -> bool:
    with path.open("rb") as file:
        return b"left cerebral white matter" in file.readline(10_000).lower()


def _files_in(folder: Path) -> list[Path]:
    """Return one tool's files under a folder. FreeSurfer's own may hold SynthSeg's and SAMSEG's."""
    freesurfer = ("aseg.stats", "lh.aparc.stats", "rh.aparc.stats")
    stats = [p for p in sorted(folder.rglob("*.stats")) if not p.name.startswith(".")]
    for found in (
        [path for path in stats if path.name in freesurfer],
        [path for path in stats if path.name.endswith(("samseg.stats", "sbtiv.stats"))],
    ):
        if found:
            return found
    if found := list(filter(_is_synthseg, sorted(folder.rglob("[!.]*.csv")))):
        return found
    raise InputError(
        f"{folder} has no aseg.stats, no samseg.stats and no table of SynthSeg's. Give a subjects "
        f"folder, or the tables themselves. {USE_NAMES}"
    )


def read_measures(path: Path) -> Iterator[Rows]:
    """Read one argument of `--measures`: a file, or a folder of a tool's results."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    for file in _files_in(path) if path.is_dir() else [path]:
        # The ids are in the folder's own name or below it, or in a lone file's last few folders.
        parts = file.relative_to(path.parent).parts if path.is_dir() else file.parts[-5:]
        read = read_stats if file.suffix == ".stats" else read_volume_table
        yield read(file, "/".join(parts))
