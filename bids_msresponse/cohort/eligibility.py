"""Which visits enter the analysis, and why the others do not."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import is_measure, is_volume, linearised
from bids_msresponse.cohort.schema import PATIENT_KEY, VISIT_KEY
from bids_msresponse.errors import InputError
from bids_msresponse.settings import PROVENANCE, Analysis

STEROID_DAYS = 30
FAILED = ("fail", "failed", "excluded", "exclude", "reject", "rejected", "bad")
NO_TIME = "no time from treatment"

# MS takes about 1% a year and a new scanner moves volumes by a few; more is a failed measurement.
WILD_STEP, WILD_PER_YEAR = 0.10, 0.02


def _wild(table: pd.DataFrame) -> np.ndarray:
    """Visits whose volumes are implausibly far from most of the same patient's other visits."""
    columns = [c for c in table.columns if is_volume(c) or c in (*PATIENT_KEY, "icv_ml")]
    volumes = linearised(table[columns]).values
    years = table["years_from_treatment"].to_numpy(float)
    rows = table[PATIENT_KEY].assign(row=np.arange(len(table)))
    pairs = rows.merge(rows, on=PATIENT_KEY).query("row_x < row_y")
    compared, disputed = np.zeros((2, len(table)))
    for chunk in np.array_split(pairs[["row_x", "row_y"]].to_numpy(), len(pairs) // 20_000 + 1):
        a, b = chunk.T
        gap = np.abs(volumes[a] - volumes[b])
        shared = np.isfinite(gap).sum(axis=1)
        allowed = WILD_STEP + WILD_PER_YEAR * np.abs(years[a] - years[b])
        far = (gap > allowed[:, None]).sum(axis=1) > shared / 2
        for end in (a, b):
            np.add.at(compared, end, shared > 0)
            np.add.at(disputed, end, far)
    return disputed > compared / 2


def _reasons_to_leave_out(
    table: pd.DataFrame, window: tuple[float, float] | None, two_arm: bool
) -> pd.Series:
    """For each visit, the first reason that applies, or an empty text."""
    years = table["years_from_treatment"]
    optional = table.reindex(columns=["years_on_treatment", "days_since_steroids"])
    text = table.reindex(columns=["qc_status", "qc_reason", "arm"]).astype("string").fillna("")
    before, after = np.abs(window or (np.inf, np.inf))
    rules = [
        (text["qc_status"].str.casefold().isin(FAILED), "quality: " + text["qc_reason"]),
        (table[[c for c in table.columns if is_measure(c)]].isna().all(axis=1), "no measures"),
        (years.isna(), NO_TIME),
        (two_arm & (text["arm"] == ""), "no arm"),
        (years > optional["years_on_treatment"], "after treatment stopped"),
        (
            optional["days_since_steroids"].between(0, STEROID_DAYS),
            f"within {STEROID_DAYS} days of steroids",
        ),
        (~years.between(-before, after), "outside --window"),
    ]
    reason = pd.Series("", index=table.index)
    for applies, why in reversed(rules):
        reason = reason.mask(applies.to_numpy(bool), why)
    kept = table[reason == ""]
    reason[kept.index[_wild(kept)]] = "volumes implausibly far from the patient's other visits"
    return reason.str.rstrip(": ")


def provenance(table: pd.DataFrame) -> dict[str, str]:
    """How the measures were made, which has to be one way for the whole table."""
    found = {}
    for column in table.columns.intersection(PROVENANCE):
        values = table[column].fillna("none").unique()
        if len(values) > 1:
            examples = table.groupby(table[column].fillna("none")).first()
            names = "; ".join(
                f"{v} for {e.participant_id} at {e.site}" for v, e in examples.iterrows()
            )
            raise InputError(
                f"These visits are not comparable: {column} is {names}. "
                "Process all patients with the same settings and version."
            )
        if table[column].notna().any():
            found[column] = str(values[0])
    return found


def admit(table: pd.DataFrame, settings: Analysis, two_arm: bool) -> tuple[pd.DataFrame, dict]:
    """The visits to analyse, and the tables that say who is in and who is not."""
    reason = _reasons_to_leave_out(table, settings.window, two_arm)
    left_out = table.loc[reason != "", VISIT_KEY].assign(reason=reason[reason != ""])
    tables = {"cohort": table[reason.isin(["", NO_TIME])], "left_out": left_out}
    return table[reason == ""], tables
