"""What a row of the cohort table says of its acquisition, and when two such statements are one."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from bids_msresponse.cohort.schema import SCANS
from bids_msresponse.io.scans import PART_SEPARATOR, UNSTATED_PART


def scan_columns(scan: str) -> tuple[str, ...]:
    """Those that describe one of `schema.SCANS`."""
    names = ("sequence", "coil", "gradient_correction", "tr_ms", "te_ms", "ti_ms", "flip_degrees")
    return tuple(f"{scan}_{name}" for name in (*names, "slice_mm", "voxel_mm3"))


_OF_SCANS = tuple(column for scan in SCANS for column in scan_columns(scan))
VOLUME_COLUMNS = (
    *("scanner", "manufacturer", "field_strength", "software", "contrast_agent"),
    *(*_OF_SCANS, "volume_contrasts", "skull_stripped"),
)
"""What volumes can depend on. Columns that say more of which scanner it was come first."""
LESION_COLUMNS = (*_OF_SCANS, "lesion_contrasts", "lesion_source")
"""What lesions and disconnection can depend on besides."""

NAMING = "naming=2;"
"""Starts every name. Models from release 0.1.0 hold names without it."""
FIRST_IN_A_NAME = (
    *("scanner", "manufacturer", "field_strength", "contrast_agent", "lesion_source"),
    *("t1w_slice_mm", "flair_slice_mm", "t1w_voxel_mm3", "flair_voxel_mm3"),
)
"""Sorted names order the offsets' columns, and the last digits of results depend on that."""


@dataclass(frozen=True)
class Tolerance:
    """How far a number wanders within one protocol, as ratios of a larger value to a smaller."""

    gap: float
    """Between neighbouring values."""
    width: float
    """Between the extremes, so that a chain of small steps does not join 3 mm to 6 mm."""


# Times are from the 403 sidecars of OpenNeuro's ds004889 and ds004712, on three makers' scanners.
SLICE = Tolerance(1.08, 1.16)  # 6 and 6.5 mm differ.
VOXEL = Tolerance(1.15, 1.35)  # Operators fit the field of view, such as 240 to 256 mm, to a head.
SHORTEST_TIME = Tolerance(1.17, 1.25)  # One protocol has TR 7.5 to 8.5 ms and TE 3.4 to 4.0 ms.
T1_2D_TR = Tolerance(1.4, 2.0)  # It is proportional to the number of slices.
LONG_2D_TR = Tolerance(1.12, 1.35)  # So is an inversion recovery's, but 9 and 11 s differ.
LONG_3D_TR = Tolerance(1.03, 1.05)  # It is set by hand: 2,039 to 2,051 ms; 2.3 and 2.4 s differ.
SPIN_ECHO_TE = Tolerance(1.1, 1.15)  # 101 to 104 ms; 120 and 140 ms differ.
LONG_TRAIN_TE = Tolerance(1.21, 1.25)  # One 3D FLAIR has 329 to 395 ms.
INVERSION_TIME = Tolerance(1.04, 1.15)  # GE computes it for each scan: 1,603 to 1,612 ms.
FLIP_ANGLE = Tolerance(1.08, 1.2)  # It is lowered to limit heating; 8 and 9 degrees differ.
LONG_TR_MS, GRADIENT_ECHO_TR_MS = 1000, 60
"""Inversion recovery and T2w scans are above the first; gradient echoes, below the second."""
GRADIENT_ECHO_TE_MS, LONG_TRAIN_TE_MS = 6, 220
"""The echo times of 2D spin echoes lie between these."""
NUMERIC = ("_mm", "_mm3", "_ms", "_degrees")

Range = tuple[float, float]


@dataclass(frozen=True)
class Protocol:
    """What is stated of one visit's acquisition, or of several that are alike.

    A field is a column, or one part of a column that is written in parts, as `software.1`. What is
    not stated has no entry; nor has a `contrast_agent` that is unknown.
    """

    texts: tuple[tuple[str, str], ...] = ()
    """Fields and their values, in one spelling."""
    ranges: tuple[tuple[str, Range], ...] = ()
    """Fields and their least and greatest values."""

    @cached_property
    def text(self) -> dict[str, str]:
        """`texts`, by field."""
        return dict(self.texts)

    @cached_property
    def range(self) -> dict[str, Range]:
        """`ranges`, by field."""
        return dict(self.ranges)

    @cached_property
    def fields(self) -> frozenset[str]:
        """All that it states."""
        return frozenset([*self.text, *self.range])

    @cached_property
    def name(self) -> str:
        """As models store it: `naming=2;scanner=aera #4f1;t1w_tr_ms=7.49..8.54;`."""
        values = self.text | {
            field: f"{low:g}" if low == high else f"{low:g}..{high:g}"
            for field, (low, high) in self.ranges
        }
        order = [field for field in FIRST_IN_A_NAME if field in values]
        order += sorted(values.keys() - order)
        return NAMING + "".join(f"{field}={values[field]};" for field in order)

    @classmethod
    def from_name(cls, name: str) -> "Protocol":
        """The inverse of `name`. A range that cannot be read is kept as text, and matches none."""
        texts, ranges = [], []
        for field, value in re.findall(r"([^=;]+)=([^;]*);", name.removeprefix(NAMING)):
            limits = pd.to_numeric(value.split(".."), errors="coerce")
            if field.endswith(NUMERIC) and (limits > 0).all():
                ranges.append((field, (float(limits[0]), float(limits[-1]))))
            else:
                texts.append((field, value))
        return cls(tuple(texts), tuple(ranges))

    def __or__(self, other: "Protocol") -> "Protocol":
        """Both statements, of which no field may be in both."""
        return Protocol(self.texts + other.texts, self.ranges + other.ranges)

    def tolerance(self, field: str, value: float) -> Tolerance:
        """For a numeric field near `value`, whose size tells what kind of sequence this is."""
        scan, quantity = field.split("_")[:2]
        if quantity == "tr" and value >= LONG_TR_MS:
            return LONG_3D_TR if self.text.get(f"{scan}_sequence") == "3d" else LONG_2D_TR
        if quantity == "tr":
            return SHORTEST_TIME if value < GRADIENT_ECHO_TR_MS else T1_2D_TR
        if quantity == "te" and value < GRADIENT_ECHO_TE_MS:
            return SHORTEST_TIME
        if quantity == "te":
            return SPIN_ECHO_TE if value < LONG_TRAIN_TE_MS else LONG_TRAIN_TE
        return {"slice": SLICE, "voxel": VOXEL, "ti": INVERSION_TIME, "flip": FLIP_ANGLE}[quantity]

    def could_be(self, other: "Protocol") -> bool:
        """Whether `other` states all these texts and numbers, and the same contrast agent."""
        return (
            self.fields <= other.fields
            and self.text.items() <= other.text.items()
            and self.text.get("contrast_agent") == other.text.get("contrast_agent")
        )

    def distance(self, other: "Protocol") -> float:
        """The sum of the log ratios by which these numbers lie outside the ranges of `other`.

        It is infinite if any is beyond its tolerance. `other` must state them all.
        """
        total = 0.0
        for field, (low, high) in self.ranges:
            least, greatest = other.range.get(field, (math.inf, math.inf))
            gap = max(low / greatest, least / high, 1)
            if gap > 1:
                allowed = other.tolerance(field, min(low, least))
                if gap > allowed.gap or max(high, greatest) / min(low, least) > allowed.width:
                    return math.inf
                total += math.log(gap)
        return total

    def rounded(self) -> "Protocol":
        """With each range replaced by a round number within a gap of its lower end."""
        ranges = []
        for field, (low, _) in self.ranges:
            step = self.tolerance(field, low).gap
            near = float(f"{step ** round(math.log(low, step)):.3g}")
            ranges.append((field, (near, near)))
        return Protocol(self.texts, tuple(ranges))


def normalised(text: str) -> str:
    """Text as it is compared and named: `Aera_X` is `aera x`."""
    return " ".join(re.sub(r"[_;]", " ", text).casefold().split())


def _text_fields(column: str, value: object) -> tuple[tuple[str, str], ...]:
    """A cell's fields. A column of numbers reads as 3 or 3.0, by whether it has blanks."""
    text = normalised(str(float(value) if isinstance(value, int) else value))
    in_parts = column == "software" or column.endswith("_sequence")
    return tuple(
        (f"{column}.{k}" if k else column, part)
        for k, part in enumerate(text.split(PART_SEPARATOR) if in_parts else [text])
        if part not in ("", "unknown", UNSTATED_PART)
    )


def read_protocols(
    table: pd.DataFrame, columns: Sequence[str]
) -> tuple[np.ndarray, list[Protocol]]:
    """What the rows state in those of `columns` that the table has.

    Returns
    -------
    numbers : (rows,) int
        Each row's place in `protocols`.
    protocols : list
        One for each distinct row.
    """
    stated = table[[column for column in columns if column in table]]
    if stated.empty:
        return np.zeros(len(table), int), [Protocol()]
    numbers = stated.groupby(list(stated), dropna=False, sort=False).ngroup().to_numpy()
    distinct = stated.iloc[np.unique(numbers, return_index=True)[1]]
    texts: list[tuple] = [()] * len(distinct)
    ranges: list[tuple] = [()] * len(distinct)
    fields = cache(_text_fields)
    for column, values in distinct.items():
        if str(column).endswith(NUMERIC):
            sizes = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan).tolist()
            ranges = [
                (*own, (column, (size, size))) if 0 < size < math.inf else own
                for own, size in zip(ranges, sizes, strict=True)
            ]
        else:
            words = values.astype(object).where(values.notna(), "")
            texts = [own + fields(column, word) for own, word in zip(texts, words, strict=True)]
    return numbers, list(map(Protocol, texts, ranges))


def _starts(values: list[float], protocol: Protocol, field: str) -> Iterator[float]:
    """The least value of each cluster of the sorted, distinct `values`.

    This is single-linkage clustering of their logarithms, with a limit on a cluster's width. A
    cluster that is too wide is cut at its widest gap.
    """
    cuts = [
        k
        for k, (low, high) in enumerate(pairwise(values), 1)
        if high / low > protocol.tolerance(field, low).gap
    ]
    runs = [values[start:stop] for start, stop in pairwise([0, *cuts, len(values)])]
    while runs:
        run = runs.pop()
        if run[-1] / run[0] <= protocol.tolerance(field, run[0]).width:
            yield run[0]
            continue
        logs = np.log(run)
        # Gaps count for less towards the ends, so that a wide run is not shaved value by value.
        inwards = np.minimum(logs[1:] - logs[0], logs[-1] - logs[:-1])
        cut = int(np.argmax(np.diff(logs) * np.sqrt(inwards))) + 1
        runs += [run[:cut], run[cut:]]


def cluster(protocols: Sequence[Protocol]) -> list[Protocol]:
    """For each visit's protocol, the one that spans all those near it.

    Only protocols with the same texts and fields are compared, one numeric field after another.
    The result does not depend on their order.
    """
    alike = defaultdict(list)
    for k, protocol in enumerate(protocols):
        alike[protocol.texts, tuple(field for field, _ in protocol.ranges)].append(k)
    spanning = list(protocols)
    for (texts, fields), members in alike.items():
        if len(members) == 1:
            continue
        example = Protocol(texts)
        values = np.array([[low for _, (low, _) in protocols[k].ranges] for k in members])
        groups = [np.arange(len(members))]
        # Geometry is last among the columns, and tells protocols apart best.
        for axis, field in reversed(list(enumerate(fields))):
            groups = [part for g in groups for part in _split(g, values[g, axis], example, field)]
        for group in groups:
            limits = zip(values[group].min(0).tolist(), values[group].max(0).tolist(), strict=True)
            whole = Protocol(texts, tuple(zip(fields, limits, strict=True)))
            for k in group.tolist():
                spanning[members[k]] = whole
    return spanning


def _split(
    group: np.ndarray, values: np.ndarray, protocol: Protocol, field: str
) -> list[np.ndarray]:
    starts = sorted(_starts(sorted(set(values.tolist())), protocol, field))
    if len(starts) == 1:
        return [group]
    numbers = np.searchsorted(starts, values, side="right") - 1
    return [group[numbers == number] for number in range(len(starts))]
