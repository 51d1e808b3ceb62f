"""An atlas's table of names, checked against its label image.

A table that does not fit its image gives every measure a wrong name, and may swap left and right.
Tables that count from 0 for an image that counts from 1, as FSL's do, are the common case.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from bids_msresponse.errors import InputError
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io.tables import read_table

MAX_REGIONS = 2_000  # Each is a parameter of the change model, whose Hessian is dense.
MIDLINE_MARGIN_MM = 3  # Halves of midline structures, such as the third ventricle, stay within it.
EXAMPLES_SHOWN = 3
UNNAMED = "region"
BACKGROUND = re.compile(
    rf"^({UNNAMED}|bg|bkg|air|na|none|null|nothing|empty|\W*)$|back.?ground|unknown|outside|"
    r"un(labell?|assign|defin|classifi)ed|(clear|no|not|non).?(label|brain|region)|medial.?wall",
    re.IGNORECASE,
)
# A word is surer than a letter, which may also stand for "lateral" or "rostral".
SIDES = [re.compile(rf"(?:^|_)({words})(?:_|$)") for words in ("left|right|lh|rh", "l|r")]


@dataclass(frozen=True)
class MatchedNames:
    """A table's names, under the image's own labels."""

    by_label: dict[int, str]
    renumbered: bool
    """Whether the table counts from 0, so that 1 was added to its indices."""
    absent: list[str]
    """Names that no voxel of the image has."""


def region_key(name: str) -> str:
    """A region's name as it appears in column names, with its side last.

    Examples
    --------
    >>> region_key("Left Frontal Pole"), region_key("7Networks_RH_Vis_1"), region_key("Brain-Stem")
    ('frontal_pole_L', '7networks_vis_1_R', 'brain_stem')
    """
    words = re.sub(r"[^a-z0-9]+", "_", name.casefold()).strip("_")
    for pattern in SIDES:
        if side := pattern.search(words):
            return f"{pattern.sub('_', words, 1).strip('_')}_{side[1][0].upper()}"
    return words


def read_names(table: Path) -> dict[int, str]:
    """The names by index, as written. A row 0 is left out if it names the background.

    TemplateFlow's CerebrA table calls the index `label`, and has the side in a `hemi` column.
    """
    rows = read_table(table, "name", lambda column: column == "index")
    index = rows.get("index", rows.get("label"))
    if index is None or not index.astype(str).str.fullmatch(r"\d+(\.0)?").all():
        raise InputError(f"{table.name} needs a whole number in an index column on every row.")
    if len(rows) > MAX_REGIONS:
        raise InputError(f"{table.name} has over {MAX_REGIONS:,} regions. Use a coarser atlas.")
    names = rows["name"].fillna(UNNAMED)
    if "hemi" in rows:
        names = (names + " " + rows["hemi"]).fillna(names)
    by_index: dict[int, str] = {}
    for number, name in zip(index.astype(float).astype(int), names, strict=True):
        if by_index.setdefault(number, name) != name:
            raise InputError(
                f"{table.name} gives index {number} to both {by_index[number]} and {name}. Give "
                "each region a label of its own."
            )
    return {i: name for i, name in by_index.items() if i > 0 or not BACKGROUND.search(name)}


def completed_from_bilateral(names: dict[int, str], bilateral: dict[int, str]) -> dict[int, str]:
    """`names` with its gaps filled, if every row of it is a half of a bilateral region in order.

    Examples
    --------
    >>> completed_from_bilateral({0: "Left Pole", 3: "Right Insula"}, {1: "Pole", 2: "Insula"})
    {0: 'Left Pole', 1: 'Right Pole', 2: 'Left Insula', 3: 'Right Insula'}
    """
    halves = (f"{side} {bilateral[i]}" for i in sorted(bilateral) for side in ("Left", "Right"))
    whole = dict(enumerate(halves, min(names, default=0)))
    agrees = all(region_key(whole.get(i, "")) == region_key(name) for i, name in names.items())
    return whole if agrees else names


def _label_sides(labels: Volume, midline_mm: float) -> dict[int, str | None]:
    """For each label in the image, L or R if most of it is clearly on that side, else None."""
    voxels = np.argwhere(labels.data)
    values = labels.data[tuple(voxels.T)]
    x_mm = apply_affine(labels.affine, voxels)[:, 0] - midline_mm
    size, left, right = (
        np.bincount(values, weights)
        for weights in (None, x_mm < -MIDLINE_MARGIN_MM, x_mm > MIDLINE_MARGIN_MM)
    )

    def side(label: int) -> str | None:
        if left[label] > size[label] / 2:
            return "L"
        return "R" if right[label] > size[label] / 2 else None

    return {label: side(label) for label in np.flatnonzero(size).tolist()}


def _named_side(name: str) -> str | None:
    key = region_key(name)
    return key[-1] if key.endswith(("_L", "_R")) else None


def _some(items: Iterable[object]) -> str:
    shown = list(map(str, items))
    rest = len(shown) - EXAMPLES_SHOWN
    return ", ".join(shown[:EXAMPLES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _misfits(names: dict[int, str], sides: dict[int, str | None]) -> list[str]:
    """What speaks against these names for the labels of `sides`, each with its remedy."""
    unnamed = [label for label in sides if label not in names]
    crossed = [
        f"{names[label]} ({label})"
        for label, side in sides.items()
        if label in names and {side, _named_side(names[label])} == {"L", "R"}
    ]
    misfits = []
    if unnamed:
        misfits.append(
            f"These labels have no name: {_some(unnamed)}. Add their rows, or set them to 0 in the "
            "image."
        )
    if crossed:
        misfits.append(
            f"These regions lie on the other side of the brain than their names say: "
            f"{_some(crossed)}. Correct the table, or the image's left and right."
        )
    return misfits


def match_names(
    names: dict[int, str], labels: Volume, midline_mm: float, where: str
) -> MatchedNames:
    """Give each label of an image its name, if the table allows one reading only.

    A reading fits if every label has a name, and none lies on the other side than its name says.
    A table with a region at index 0 has a second reading, with 1 added to each index.

    Parameters
    ----------
    names
        From `read_names`.
    labels
        Whole numbers, with 0 for the background.
    midline_mm
        The x coordinate between the hemispheres.
    where
        Starts an error's message, naming the two files.

    Raises
    ------
    InputError
        If no reading fits, or if the image cannot tell two apart.
    """
    sides = _label_sides(labels, midline_mm)
    readings = {0: names} | ({1: {i + 1: name for i, name in names.items()}} if 0 in names else {})
    misfits = {shift: _misfits(reading, sides) for shift, reading in readings.items()}
    fitting = [shift for shift in readings if not misfits[shift]]
    if not fitting:
        shift = min(readings, key=lambda shift: len(misfits[shift]))
        note = "The table seems to count from 0, so 1 was added to its indices. " if shift else ""
        raise InputError(f"{where} {note}{' '.join(misfits[shift])}")
    if len(fitting) > 1:
        raise InputError(
            f"{where} Index 0 is the image's background, but is named {names[0]}. If the table "
            "counts from 0, add 1 to every index; if not, delete that row."
        )
    reading = readings[fitting[0]]
    by_label = {label: reading[label] for label in sides}
    absent = {i: name for i, name in reading.items() if i not in sides}
    # Labels 1 to n under a longer table: it may be off by one, or belong to a finer atlas.
    outruns = len(sides) + 1 in absent and max(sides) == len(sides)
    if outruns and not any(map(_named_side, by_label.values())):
        raise InputError(
            f"{where} The image's labels end at {len(sides)}, but the table goes on with "
            f"{_some(absent.values())}. Check that it is this image's table, and that both count "
            "from 1; then delete the rows that have no voxels."
        )
    return MatchedNames(by_label, fitting == [1], list(absent.values()))
