"""Refusing a visit that is given twice, and a patient who is given as two.

Either makes a cohort seem larger than it is. Each table is indexed by its rows' places in words.
"""

import re
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from bids_msresponse.cohort.labels import participant_key, site_key
from bids_msresponse.cohort.measures import is_measure, visit_years
from bids_msresponse.cohort.schema import PATIENT_KEY, VISIT_KEY
from bids_msresponse.errors import InputError

COMPARED_MEASURES = 12  # Enough to tell any two visits apart.
DECIMALS = 5  # These survive a spreadsheet.
# Two of 250,000 visits agree on 11 digits by chance; leading digits tell less, hence the margin.
TELLING_DIGITS = 16
MAX_LOG_RATIO = {"icv_ml": 0.03, "brain_ml": 0.10}  # Between visits of one head.
SIMILAR_NAMES = 0.8  # difflib's ratio: one slip in five letters.
MIN_SPLIT_PATIENTS = 3  # So many lookalikes at two sites are no chance, whatever the sites' names.
PERSONAL = ["age", "sex", "disease_duration", "edss"]


def _visit(table: pd.DataFrame, row: int) -> str:
    return " ".join(table[["participant_id", "session_id"]].iloc[row].dropna())


def _first_repeat(keys: pd.Series) -> tuple[int, int] | None:
    """The index labels of the first key that repeats one before it, and of that one."""
    again = keys.duplicated()
    if not again.any():
        return None
    return again.idxmax(), (keys == keys[again.idxmax()]).idxmax()


def _hashes(table: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(table, index=False).reset_index(drop=True)


def content(table: pd.DataFrame) -> pd.DataFrame:
    """Enough of the measures to recognise a visit by, rounded as a spreadsheet might."""
    names = sorted(filter(is_measure, table.columns), key=lambda name: name.startswith("disc_"))
    return table[names[:COMPARED_MEASURES]].round(DECIMALS)


def digits(measures: pd.DataFrame) -> np.ndarray:
    """How many digits each row's values have after their first: how unlikely a chance match is."""
    values = measures.where(measures > 0).to_numpy(float)
    decimals = sum(np.round(values, k) != values for k in range(DECIMALS))
    return np.nansum(decimals + np.floor(np.log10(values)), axis=1)


def refuse_repeated_visits(table: pd.DataFrame) -> None:
    """Refuse a label that is on two rows, and a patient's unlabelled row that repeats another."""
    labelled = table["session_id"].notna().to_numpy()
    unlabelled = content(table).join(table[PATIENT_KEY]).assign(years=visit_years(table))
    measured = unlabelled.notna().sum(axis=1).to_numpy() > len(PATIENT_KEY)
    for keys in (_hashes(table[VISIT_KEY])[labelled], _hashes(unlabelled)[~labelled & measured]):
        if rows := _first_repeat(keys):
            raise InputError(
                f"{table.index[rows[0]]}: {_visit(table, rows[0])} is given twice; it is also at "
                f"{table.index[rows[1]]}. Keep one row per visit."
            )


def refuse_copied_patients(table: pd.DataFrame) -> None:
    """Refuse two patients who share a visit, or all visits, to more digits than chance allows."""
    measures = content(table)
    rows = _hashes(measures.assign(years=visit_years(table)))
    patient = table.groupby(PATIENT_KEY).ngroup().to_numpy()
    detail = pd.Series(digits(measures))
    whole = rows.groupby(patient).transform("sum")
    for keys, evidence in ((rows, detail), (whole, detail.groupby(patient).transform("sum"))):
        telling = keys.to_frame("key").assign(patient=patient)[evidence >= TELLING_DIGITS]
        if found := _first_repeat(telling.drop_duplicates()["key"]):
            copy, first = found
            raise InputError(
                f"{table.index[copy]}: {_visit(table, copy)} has the very measures of "
                f"{_visit(table, first)} ({table.index[first]}), so one patient is given twice. "
                "Keep one."
            )


def _similar(first: str, second: str) -> bool:
    """Whether one site's name could be a slip for the other's. Numbered sites are not."""
    a, b = site_key(first), site_key(second)
    same_numbers = re.findall(r"[1-9]\d*", a) == re.findall(r"[1-9]\d*", b)
    return same_numbers and SequenceMatcher(None, a, b).ratio() >= SIMILAR_NAMES


def _lookalikes(people: pd.DataFrame) -> pd.DataFrame:
    """Pairs of `people`, as columns ending in `_x` and `_y`, who share a `key` and could be one.

    They have the same age or the very same intracranial volume, and differ in nothing that both
    state.
    """
    people = people.assign(row=np.arange(len(people)))
    candidates = []
    for same in ("age", "icv_ml"):
        stated = people[["key", same, "row"]].dropna()
        candidates.append(stated.merge(stated, on=["key", same])[["row_x", "row_y"]])
    rows = pd.concat(candidates).query("row_x < row_y").drop_duplicates()
    x, y = (people.iloc[rows[end]].reset_index(drop=True) for end in rows)
    unlike = ((x[PERSONAL] != y[PERSONAL]) & x[PERSONAL].notna() & y[PERSONAL].notna()).any(axis=1)
    for size, limit in MAX_LOG_RATIO.items():
        unlike |= np.log(x[size] / y[size]).abs() > limit
    return x.add_suffix("_x").join(y.add_suffix("_y"))[~unlike]


def refuse_split_patients(table: pd.DataFrame) -> None:
    """Refuse one patient whose visits are under two sites, or under `01` and `1`.

    Sites often number their patients alike, so a shared label proves nothing. Two records look
    like one person if they also agree on age, sex and the size of the head, and have no visit's
    label or time in common. A pair of sites is refused where most of the labels that they share
    are such, and either those are several or the sites' names are similar.
    """
    visits = table.reindex(columns=[*VISIT_KEY, *PERSONAL]).assign(
        years=visit_years(table), place=table.index
    )
    sizes = table.reindex(columns=list(MAX_LOG_RATIO))
    own = visits.join(sizes.where(sizes > 0)).groupby(PATIENT_KEY)
    people = own.first().reset_index()
    keys = people["participant_id"].map(participant_key)
    people["key"] = keys.str.replace(r"(?<!\d)0+(?=\d)", "", regex=True)
    labels = {site: set(at_site) for site, at_site in people.groupby("site")["key"]}

    def marks(site: str, label: str) -> set:
        rows = own.get_group((site, label))
        return {*rows["session_id"].dropna(), *rows["years"].dropna()}

    pairs = _lookalikes(people)
    for (x, y), rows in pairs.groupby(["site_x", "site_y"]).indices.items():
        shared = len(labels[x] & labels[y]) if x != y else len(rows)
        if len(rows) <= shared / 2:
            continue
        split = [
            pair
            for pair in pairs.iloc[rows].itertuples()
            if marks(x, pair.participant_id_x).isdisjoint(marks(y, pair.participant_id_y))
        ]
        if len(split) > shared / 2 and (len(split) >= MIN_SPLIT_PATIENTS or _similar(x, y)):
            pair = split[0]
            raise InputError(
                f"{pair.place_y}: {pair.participant_id_y} at '{y}' seems to be the same patient "
                f"as {pair.participant_id_x} at '{x}' ({pair.place_x}). Give each patient one "
                "label and one site, in one spelling; or different people different labels."
            )
