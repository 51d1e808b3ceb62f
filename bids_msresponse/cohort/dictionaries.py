"""What a table's JSON dictionary says of its columns: their units, and what their codes mean."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bids_msresponse.cohort.schema import YEAR_DAYS, Column
from bids_msresponse.errors import InputError
from bids_msresponse.io.tables import column_name, decoded

# Units of one quantity, each with its spellings in the singular and its size.
QUANTITIES = (
    {
        "year y yr a": YEAR_DAYS,
        "month mo mon mth": YEAR_DAYS / 12,
        "week w wk": 7,
        "day d": 1,
    },
    {"ms msec millisecond": 1, "s sec second": 1000},
    {
        "ml cm3 cc ccm milliliter millilitre cubiccentimeter cubiccentimetre": 1000,
        "mm3 ul μl microliter microlitre cubicmillimeter cubicmillimetre": 1,
        "l liter litre": 10**6,
    },
    {"mm millimeter millimetre": 1, "cm centimeter centimetre": 10},
    {"t tesla": 10_000, "mt millitesla": 10, "g gauss": 1},
    {"degree deg °": 1},
)
PER_CENT = ("%", "percent", "percentage")


@dataclass(frozen=True)
class Entry:
    """One column's part of a dictionary."""

    file: str
    units: str = ""
    levels: dict[str, str] = field(default_factory=dict)
    """What each code stands for."""

    def factor(self, column: Column) -> float:
        """What to multiply the column's numbers by, to have them in the schema's unit."""
        stated = _plain(self.units)
        if not column.unit:
            return 0.01 if stated in PER_CENT and column.range == (0, 1) else 1
        if stated in ("", "n/a"):
            return 1
        for quantity in QUANTITIES:
            size = {word: size for words, size in quantity.items() for word in words.split()}
            given = size.get(stated) or size.get(stated.removesuffix("s"))
            if given and _plain(column.unit) in size:
                return given / size[_plain(column.unit)]
        raise InputError(
            f"{self.file}: {column.name} has the Units '{self.units}', which cannot be converted. "
            f"Give it in '{column.unit}'."
        )


def _plain(unit: str) -> str:
    """`Years old`, `year(s)` and `mm^3` as `years`, `years` and `mm3`."""
    kept = (letter for letter in unit.casefold().replace("³", "3") if letter not in " ^*().")
    return "".join(kept).removeprefix("in").removesuffix("old")


def dictionary_beside(table: Path) -> Path:
    """Where BIDS puts a table's dictionary: `cohort.json` for `cohort.tsv.gz`."""
    return table.with_name(table.name.removesuffix(".gz")).with_suffix(".json")


def read_dictionaries(paths: Iterable[Path]) -> dict[str, Entry]:
    """The entries, by `column_name`, of those files that exist. A later file has the last word."""
    entries = {}
    for path in filter(Path.is_file, paths):
        try:
            content = dict(json.loads(decoded(path.read_bytes())))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"{path.name} is not a valid dictionary ({error}). Correct it."
            ) from None
        for header, said in content.items():
            if isinstance(said, dict):
                said = {key.casefold(): value for key, value in said.items()}
                levels = said["levels"] if isinstance(said.get("levels"), dict) else {}
                entries[column_name(header)] = Entry(
                    path.name,
                    str(said.get("units") or said.get("unit") or ""),
                    {
                        code: str(text.get("Description") if isinstance(text, dict) else text)
                        for code, text in levels.items()
                    },
                )
    return entries
