"""Visits whose measures the same patient's other visits contradict."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import is_measure, is_volume, on_linear_scale
from bids_msresponse.cohort.schema import MISSING_CODES, PATIENT_KEY

# MS takes about 1% a year and a new scanner moves volumes by a few; more is a failed measurement.
MAX_LOG_STEP, MAX_LOG_CHANGE_PER_YEAR = 0.10, 0.02
PAIRS_AT_ONCE = 20_000  # Bounds the memory, which is pairs times regions.

# Lesions persist. A small one can be missed at the next visit, but not a load of this size.
LASTING_LOAD = {"lesion_ml": 1.0, "lesion_count": 5.0}
# A first load may be large. One that passes this, and this again for each year, was there before.
SUDDEN_LOAD = {"lesion_ml": 2.0, "lesion_count": 10.0}
LASTING_DISCONNECTION = 0.05  # As a mean over regions; it stands for both of the above.
MIN_FALSE_ZEROS = 3  # To be a table's habit, and no accident.
CODE_RATIO = 3.0  # A measure that trebles and lands on 99 exactly was not measured.


def _patients(table: pd.DataFrame) -> pd.Series:
    return table.groupby(PATIENT_KEY, sort=False).ngroup()


def outlying_volumes(table: pd.DataFrame, years: pd.Series) -> pd.Series:
    """Whether each visit's volumes are implausibly far from most of its patient's other visits.

    Two visits disagree when, in most of the regions that both have,

        |log v1 - log v2| > MAX_LOG_STEP + MAX_LOG_CHANGE_PER_YEAR * |t1 - t2|,

    where v is a volume over the intracranial volume, and t is the time in `years`.
    """
    volumes = on_linear_scale(table, [name for name in table.columns if is_volume(name)])
    time = years.to_numpy(float)
    rows = pd.DataFrame({"patient": _patients(table), "row": np.arange(len(table))})
    pairs = rows.merge(rows, on="patient").query("row_x < row_y")[["row_x", "row_y"]].to_numpy()
    compared, disputed = np.zeros((2, len(table)))
    for chunk in np.array_split(pairs, len(pairs) // PAIRS_AT_ONCE + 1):
        a, b = chunk.T
        gap = np.abs(volumes[a] - volumes[b])
        shared = np.isfinite(gap).sum(axis=1)
        allowed = MAX_LOG_STEP + MAX_LOG_CHANGE_PER_YEAR * np.abs(time[a] - time[b])
        far = (gap > allowed[:, None]).sum(axis=1) > shared / 2
        for end in (a, b):
            np.add.at(compared, end, shared > 0)
            np.add.at(disputed, end, far)
    return pd.Series(disputed > compared / 2, table.index)


def _contradicted(
    load: pd.Series, years: pd.Series, patient: pd.Series, lasting: float, sudden: float
) -> pd.Series:
    """Zeros after a load that would have lasted, or before one too large to have arisen since."""
    found = pd.DataFrame({"load": load, "years": years}).where(load > 0)
    before, after = found.groupby(patient).ffill(), found.groupby(patient).bfill()
    too_sudden = after["load"] > sudden * (1 + after["years"] - years)
    return (load == 0) & ((before["load"] >= lasting) | too_sudden)


def zeros_for_missing(table: pd.DataFrame, years: pd.Series) -> pd.Series:
    """Whether each visit has zeros where nothing was measured, as for a missing FLAIR.

    A brain of 0 ml is one. So is no lesion at all, where the patient had a clear load at the visit
    before, or has more at the next than could have arisen since. A patient who never has lesions,
    or who gains a first few, is not affected.
    """
    order = years.sort_values(kind="stable").index
    time, patient = years[order], _patients(table)[order]
    found = pd.Series(False, table.index)
    # The volume decides where there is one: a count of 0 beside a volume is the count's own noise.
    for name in table.columns.intersection(list(LASTING_LOAD)):
        zeros = _contradicted(
            table.loc[order, name], time, patient, LASTING_LOAD[name], SUDDEN_LOAD[name]
        )
        found |= zeros & ~(table.reindex(columns=["lesion_ml"])["lesion_ml"] > 0)
    disconnection = table.filter(regex="^disc_").mean(axis=1)[order]
    found |= _contradicted(
        disconnection, time, patient, LASTING_DISCONNECTION, LASTING_DISCONNECTION
    )
    # Where most such zeros are false, the table writes 0 for missing, and the rest are false too.
    load = table.reindex(columns=list(LASTING_LOAD)).bfill(axis=1).iloc[:, 0]
    doubtful = (load == 0) & (load.groupby(patient).transform("max") > 0)
    if found.sum() >= MIN_FALSE_ZEROS and found[doubtful].mean() > 0.5:
        found |= doubtful
    return (found | (table.reindex(columns=["brain_ml"])["brain_ml"] == 0)).reindex(table.index)


def repeated_visits(table: pd.DataFrame, years: pd.Series) -> pd.Series:
    """Whether each visit is an earlier row again: its patient, its time and all of its measures."""
    when = table[PATIENT_KEY].assign(years=years)
    same_day = when.duplicated(keep=False)
    rows = when[same_day].join(table.loc[same_day, list(filter(is_measure, table.columns))])
    return rows.duplicated().reindex(table.index, fill_value=False)


def codes_for_missing(table: pd.DataFrame) -> pd.Series:
    """Whether each visit has a measure of exactly 99 or 999, far above the patient's others.

    Such a code is inside the range of most measures, so only the other visits can show it.
    """
    measures = table[[name for name in table.columns if is_measure(name)]]
    coded = measures.isin(MISSING_CODES[1:])
    measures, coded = (part.loc[:, coded.any()] for part in (measures, coded))
    others = measures.mask(coded)
    highest = others.groupby(_patients(table)).transform("max").fillna(others.max())
    return (coded & (measures > CODE_RATIO * highest)).any(axis=1)
