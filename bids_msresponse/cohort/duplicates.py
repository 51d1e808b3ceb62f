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
SAME_ICV, SAME_BRAIN = 0.03, 0.10  # The most that one head's visits differ by, as log ratios.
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


def refuse_split_patients(table: pd.DataFrame) -> None:
    """Refuse one patient whose visits are under two sites, or under `01` and `1`.

    Sites often number their patients alike, so a shared label proves nothing. Two records look
    like one person if they also agree on age, sex and the size of the head, as far as those are
    given, and have no visit's label or time in common. A pair of sites is refused where most of
    the labels that they share are such, and those are several, or the sites' names are similar.
    """
    personal = list(table.columns.intersection(PERSONAL))
    visits = table[[*VISIT_KEY, *personal]].assign(years=visit_years(table), place=table.index)
    sizes = table.reindex(columns=["icv_ml", "brain_ml"])
    visits[["icv", "brain"]] = np.log(sizes.where(sizes > 0))
    people = visits.groupby(PATIENT_KEY).first().reset_index()
    keys = people["participant_id"].map(participant_key)
    people["key"] = keys.str.replace(r"(?<!\d)0+(?=\d)", "", regex=True)
    people = people[people.duplicated("key", keep=False)].reset_index()
    pairs = people.merge(people, on="key").query("index_x < index_y").copy()
    if pairs.empty:
        return
    icv, brain = ((pairs[f"{size}_x"] - pairs[f"{size}_y"]).abs() for size in ("icv", "brain"))
    alike = ~((icv > SAME_ICV) | (brain > SAME_BRAIN))
    for name in personal:
        x, y = pairs[f"{name}_x"], pairs[f"{name}_y"]
        alike &= (x == y) | x.isna() | y.isna()
    # Where the table says next to nothing of them, two records are two people.
    ages = pairs.reindex(columns=["age_x", "age_y"]).notna().all(axis=1)
    alike &= ages | (icv == 0)
    own = visits.groupby(PATIENT_KEY)

    def marks(site: str, label: str) -> set:
        rows = own.get_group((site, label))
        return {*rows["session_id"].dropna(), *rows["years"].dropna()}

    pairs["alike"] = alike
    sites = ["site_x", "site_y"]
    mostly_alike = pairs.groupby(sites)["alike"].transform("mean") > 0.5
    for (x, y), shared in pairs[mostly_alike].groupby(sites):
        split = [
            pair
            for pair in shared[shared["alike"]].itertuples()
            if marks(x, pair.participant_id_x).isdisjoint(marks(y, pair.participant_id_y))
        ]
        if len(split) > len(shared) / 2 and (len(split) >= MIN_SPLIT_PATIENTS or _similar(x, y)):
            pair = split[0]
            raise InputError(
                f"{pair.place_y}: {pair.participant_id_y} at '{y}' seems to be the same patient "
                f"as {pair.participant_id_x} at '{x}' ({pair.place_x}). Give each patient one "
                "label and one site, in one spelling; or different people different labels."
            )
