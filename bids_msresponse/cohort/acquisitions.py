"""Which visits were scanned alike, and so share one offset in the analysis.

Splitting one acquisition in two costs one degree of freedom. Joining two turns the step between
them into a change in the patients, so whatever is in doubt stays apart.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np
import pandas as pd

from bids_msresponse.cohort.protocols import (
    FIRST_IN_A_NAME,
    LESION_COLUMNS,
    NAMING,
    VOLUME_COLUMNS,
    Protocol,
    cluster,
    normalised,
    read_protocols,
    scan_columns,
)
from bids_msresponse.cohort.schema import SCANS

COLUMNS = tuple(dict.fromkeys([*VOLUME_COLUMNS, *LESION_COLUMNS]))
ONE_WAY_Z = 1.5  # Of a sign test; three patients who all cross the same way exceed it.
BINS_OF_0_1 = {"slice_mm": 1.08, "voxel_mm3": 1.2}
"""The ratios between the fixed sizes to which release 0.1.0 rounded geometry in its names."""

Spans = dict[int, tuple[float, float]]
"""The times of each patient's first and last visits on an acquisition."""


def volume_acquisition_names(table: pd.DataFrame) -> pd.Series:
    """Each visit's acquisition, for volumes: its scanner, and the scans that they come from.

    As `acquisition_names`, of which it is a coarsening: visits that share a name there share one
    here, and a change of `lesion_source`, or of a scan that only gave lesions, changes no name.
    """
    return _names(table, *_by_volume_protocol(table))


def acquisition_names(table: pd.DataFrame) -> pd.Series:
    """Each visit's acquisition, for lesions and disconnection: all the scans that were used.

    Visits are alike if their texts agree and their numbers are near. Those that lack some values
    join the only acquisition that they could be, unless nothing ties them to it, or patients
    cross between the two mostly in one direction.

    Parameters
    ----------
    table
        Visits, in any order, with any of the cohort table's columns. Each `site` is taken alone.

    Returns
    -------
    Series of str
        With the index of `table`. Equal names within a site are one acquisition.
    """
    years = _years(table)
    if "lesion_ml" in table:  # A visit without a FLAIR has no lesions for a hidden change to move.
        years = np.where(table["lesion_ml"].notna(), years, np.nan)
    besides = _describing(table, _used(table, "lesion") & ~_used(table, "volume"))
    return _names(table, *_refine(besides, *_by_volume_protocol(table), LESION_COLUMNS, years))


def known_acquisition_names(table: pd.DataFrame, known: list[str]) -> pd.Series:
    """Each visit's name among those of a saved model, or else a new one.

    No patient's names depend on which other patients are in the table.

    Parameters
    ----------
    table
        One site's visits.
    known
        The `acquisition_names` that the model holds for that site, from this release or 0.1.0.

    Returns
    -------
    Series of str
        With the index of `table`. A patient's visits that match nothing share a new name where
        they are alike.
    """
    used = _used(table, "volume") | _used(table, "lesion")
    numbers, protocols = read_protocols(_describing(table, used), COLUMNS)
    if any(not name.startswith(NAMING) for name in known):
        names = _matches_of_0_1(table, known)
    else:
        names = np.array(_matches(protocols, known), object)[numbers]

    @cache
    def new_names(own: frozenset[int]) -> dict[int, str]:
        spanning = cluster([protocols[number] for number in own])
        joined = _join(dict.fromkeys(spanning, {}), Protocol())
        return {n: f"{joined[p].rounded().name}new" for n, p in zip(own, spanning, strict=True)}

    unmatched, patients = defaultdict(list), _numbered(table, ["participant_id"])
    for row in np.flatnonzero(pd.isna(names)):
        unmatched[patients[row]].append(row)
    for rows in unmatched.values():
        own = numbers[rows].tolist()
        names[rows] = list(map(new_names(frozenset(own)).get, own))
    return pd.Series(names, table.index, str)


def _used(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    """(visit, scan): whether its `volume` or `lesion` measures come from each of `SCANS`.

    Where a table does not say, volumes are from the T1w and lesions from the FLAIR.
    """
    stated = table.reindex(columns=[f"{measure}_contrasts"]).iloc[:, 0].astype(object)
    stated = stated.where(stated.notna(), "t1w" if measure == "volume" else "flair").astype(str)
    stated = stated.str.casefold().str.replace("unit1", "t1w")
    return pd.DataFrame({scan: stated.str.contains(scan) for scan in SCANS}, dtype=bool)


def _describing(table: pd.DataFrame, used: pd.DataFrame) -> pd.DataFrame:
    """The table's columns on acquisitions, blank for the scans that are not `used`."""
    table = table.filter(["participant_id", *COLUMNS])
    own = {scan: table.columns.intersection(scan_columns(scan)) for scan in SCANS}
    return table.assign(**{c: table[c].where(used[scan]) for scan in SCANS for c in own[scan]})


def _names(table: pd.DataFrame, numbers: np.ndarray, protocols: list[Protocol]) -> pd.Series:
    return pd.Series(np.array([p.name for p in protocols], object)[numbers], table.index, str)


def _numbered(table: pd.DataFrame, keys: list[str]) -> np.ndarray:
    """A number for each row's values in those of `keys` that the table has."""
    if keys := [key for key in keys if key in table]:
        return table.groupby(keys, dropna=False, sort=False).ngroup().to_numpy()
    return np.zeros(len(table), int)


def _years(table: pd.DataFrame) -> np.ndarray:
    return table.reindex(columns=["years_from_treatment"]).to_numpy(float, na_value=np.nan)[:, 0]


def _by_volume_protocol(table: pd.DataFrame) -> tuple[np.ndarray, list[Protocol]]:
    sites = _numbered(table, ["site"])
    nothing = [Protocol()] * (sites.max(initial=0) + 1)
    described = _describing(table, _used(table, "volume"))
    return _refine(described, sites, nothing, VOLUME_COLUMNS, _years(table))


def _refine(
    table: pd.DataFrame,
    groups: np.ndarray,
    shared: list[Protocol],
    columns: tuple[str, ...],
    years: np.ndarray,
) -> tuple[np.ndarray, list[Protocol]]:
    """Divide groups of visits by more columns.

    Parameters
    ----------
    groups : (rows,) int
        Each row's place in `shared`, which holds what each group's visits have in common.
    years : (rows,) float
        The visits' times; NaN for those whose order does not matter.

    Returns
    -------
    The new `groups` and `shared`.
    """
    numbers, protocols = read_protocols(table, columns)
    patients = _numbered(table, ["participant_id"])
    refined, found = np.zeros(len(table), int), list[Protocol]()
    for group, rows in pd.Series(groups).groupby(groups).indices.items():
        present, own = np.unique(numbers[rows], return_inverse=True)
        spanning = cluster([protocols[number] for number in present])
        places = {protocol: k for k, protocol in enumerate(dict.fromkeys(spanning))}
        own = np.array([places[protocol] for protocol in spanning])[own]
        spans: list[Spans] = [{} for _ in places]
        if len({protocol.fields for protocol in places}) > 1:
            for k, patient, time in zip(own, patients[rows], years[rows].tolist(), strict=True):
                if not math.isnan(time):
                    _extend(spans[k], patient, time, time)
        joined = _join(dict(zip(places, spans, strict=True)), shared[group])
        kept = {p: len(found) + k for k, p in enumerate(dict.fromkeys(joined.values()))}
        refined[rows] = np.array([kept[joined[protocol]] for protocol in places])[own]
        found += [shared[group] | protocol for protocol in kept]
    return refined, found


def _extend(spans: Spans, patient: int, first: float, last: float) -> None:
    earlier, later = spans.get(patient, (first, last))
    spans[patient] = min(first, earlier), max(last, later)


def _join(spans: dict[Protocol, Spans], shared: Protocol) -> dict[Protocol, Protocol]:
    """For each protocol, the fuller one that it joins, or itself. All have `shared` in common."""
    joined = {}
    kept: dict[frozenset[str], list[Protocol]] = defaultdict(list)
    for partial in sorted(spans, key=lambda protocol: (-len(protocol.fields), protocol.name)):
        fuller = (p for fields, own in kept.items() if fields > partial.fields for p in own)
        candidates = [p for p in fuller if partial.could_be(p) and partial.distance(p) < math.inf]
        if len(candidates) == 1:
            (full,) = candidates
            before, between, after = _crossings(spans[partial], spans[full])
            one_way = abs(before - after) > ONE_WAY_Z * math.sqrt(before + after)
            if (between or _is_tied(shared | partial, shared | full)) and not one_way:
                joined[partial] = full
                for patient, span in spans[partial].items():
                    _extend(spans[full], patient, *span)
                continue
        joined[partial] = partial
        kept[partial.fields].append(partial)
    return joined


def _crossings(partial: Spans, full: Spans) -> tuple[int, int, int]:
    """How many patients have a `partial` visit before, only between, and after their `full` ones.

    A column that was filled in only after some date shows as many before and none after. The
    scanner may have changed on that date, which is often why the records did.
    """
    pairs = [(span, full[patient]) for patient, span in partial.items() if patient in full]
    before = [first < start for (first, _), (start, _) in pairs]
    after = [last > end for (_, last), (_, end) in pairs]
    return sum(before), sum(not (b or a) for b, a in zip(before, after, strict=True)), sum(after)


def _is_tied(partial: Protocol, full: Protocol) -> bool:
    """Whether `partial` states what best identifies `full`: its scanner, else its maker, and so on.

    To agree on the size of the voxels says little when one of the two names a scanner.
    """
    identifying = (c for c in COLUMNS if c in full.fields and c != "contrast_agent")
    return next(identifying, None) in partial.fields


def _matches(protocols: Iterable[Protocol], known: list[str]) -> list[str | None]:
    """The nearest known name that states the same fields, or the only one that states more."""
    stored = {name: Protocol.from_name(name) for name in sorted(known)}

    @cache
    def candidates(texts: tuple, numeric: tuple[str, ...]) -> list[str]:
        visit = Protocol(texts, tuple((field, (1, 1)) for field in numeric))
        return [
            name
            for name, full in stored.items()
            if visit.could_be(full) and (visit.fields == full.fields or _is_tied(visit, full))
        ]

    def match(visit: Protocol) -> str | None:
        names = candidates(visit.texts, tuple(visit.range))
        near = {name: d for name in names if (d := visit.distance(stored[name])) < math.inf}
        if same := [name for name in near if stored[name].fields == visit.fields]:
            return min(same, key=near.__getitem__)
        return next(iter(near)) if len(near) == 1 else None

    return list(map(match, protocols))


def _matches_of_0_1(table: pd.DataFrame, known: list[str]) -> np.ndarray:
    """Each row's name in a model from release 0.1.0, or None, by that release's rule.

    It read no other columns than these, kept a model's underscores, and wrote `no` for a dataset's
    scans whose contrast agent was unknown.
    """
    names = pd.Series("", table.index, str)
    for column in (column for column in FIRST_IN_A_NAME if column in table):
        values = table[column]
        if step := BINS_OF_0_1.get(column.partition("_")[2]):
            values = values.astype(float)
            values = (step ** np.round(np.log(values.where(values > 0)) / np.log(step))).round(2)
        names += (f"{column}=" + values.astype(str).str.casefold() + ";").where(values.notna(), "")
    stored = {normalised(name): name for name in known} | {name: name for name in known}

    def match(name: str) -> str | None:
        agents = ("", "contrast_agent=no;")
        readings = [name.replace("contrast_agent=unknown;", agent) for agent in agents]
        spellings = (*readings, *map(normalised, readings))
        return next((stored[spelling] for spelling in spellings if spelling in stored), None)

    numbers, distinct = pd.factorize(names)
    return np.array(list(map(match, distinct)), object)[numbers]
