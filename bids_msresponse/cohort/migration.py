"""What release 0.1.0 kept only in a folder's `group` results, and is now stored as data."""

import re
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from bids_msresponse.cohort import reading
from bids_msresponse.cohort.fingerprints import DECIMALS, LABELS, measured_patients, read_written
from bids_msresponse.cohort.schema import PATIENT_KEY, VISIT_KEY
from bids_msresponse.io.folders import (
    COHORT,
    DESCRIPTION,
    LEFT_OUT,
    SUMMARY,
    fingerprints_name,
    read_object,
)

EXCLUDED = re.compile(r"^quality: excluded by (?:.*?\.\w+ \((.*)\)$)?")
FROM_DATASET = [
    *("years_from_treatment", "years_on_treatment", "days_since_steroids"),
    *("site", "arm", "age", "sex", "disease_duration", "edss"),
    *("scanner", "manufacturer", "field_strength", "contrast_agent"),
]
SAME_FIT = ["participant_id", "brain_ml", "lesion_ml"]  # Session labels may have been renumbered.


def _left_out(folder: Path) -> pd.DataFrame | None:
    """The left-out table of a group run by 0.1.0; None if the last run was a later release's."""
    path, summary = folder / LEFT_OUT, read_object(folder / SUMMARY)
    if "exclusions" in summary or not (path.exists() or "left_out" in summary):
        return None
    # The summary has the same rows, and is whole if it can be read at all.
    listed = summary.get("left_out")
    table = pd.DataFrame(listed) if listed or not path.exists() else read_written({path: 0})
    return None if "cause" in table else table.reindex(columns=[*VISIT_KEY, "reason"]).astype(str)


def first_exclusions(folder: Path) -> pd.DataFrame | None:
    """The visits that `--exclude` took from a run of 0.1.0: `VISIT_KEY`, and the user's `reason`.

    That release listed a patient's visits one by one. If none of them was kept, it is the patient
    who is excluded, so that a later visit does not bring them back.
    """
    if (left_out := _left_out(folder)) is None:
        return None
    excluded = left_out["reason"].str.match(EXCLUDED.pattern)
    if not excluded.any():
        return None
    rows = left_out[excluded].assign(reason=left_out["reason"].str.extract(EXCLUDED)[0])
    analysed = read_written({folder / COHORT: 0}) if (folder / COHORT).exists() else None
    others = pd.concat([left_out[~excluded].dropna(subset="site"), analysed])[PATIENT_KEY]
    whole = ~pd.MultiIndex.from_frame(rows[PATIENT_KEY]).isin(pd.MultiIndex.from_frame(others))
    rows["session_id"] = rows["session_id"].mask(whole)
    # The folder's own patients have no site here. In a pooled run theirs was named after a path.
    own = pd.Series(False, rows.index)
    if measured_patients(folder):
        raw = unquote(str(read_object(folder / DESCRIPTION).get("DatasetLinks", {}).get("raw")))
        names = [part.split(".")[0] for part in (*raw.split("/"), *folder.parts)]
        own = rows["site"].isin(names) | (pd.concat([rows, others])["site"].nunique() == 1)
    rows["site"] = rows["site"].mask(own | (rows["site"] == reading.DEFAULT_SITE))
    return rows.drop_duplicates(VISIT_KEY)


def first_timing(folder: Path, table: pd.DataFrame) -> pd.DataFrame | None:
    """The timing and covariates that only a 0.1.0 `group/cohort.tsv` holds.

    That release's group level read the dataset afresh, and wrote what it read nowhere else. It
    fills the gaps of a patient's table that is older, or lacks its times. Where it contradicts that
    table's times or arm it replaces them, and a visit that it lacks then has no time.

    Returns
    -------
    DataFrame or None
        `LABELS` and `FROM_DATASET`, for those rows of the fingerprints `table` that change.
    """
    path = folder / COHORT
    if not path.exists() or _left_out(folder) is None:
        return None
    analysed = read_written({path: 0}).reindex(columns=[*SAME_FIT, *FROM_DATASET])
    fits = table.reindex(columns=SAME_FIT)
    pooled = len(analysed.merge(fits.drop_duplicates())) < len(analysed)  # So sites may be paths.
    analysed["site"] = analysed["site"].mask(pooled | (analysed["site"] == reading.DEFAULT_SITE))
    analysed = analysed.drop_duplicates(SAME_FIT, keep=False)
    later = fits.merge(analysed, how="left").set_axis(table.index)[FROM_DATASET]
    own, patient = table.reindex(columns=FROM_DATASET), table["participant_id"]

    def of_patient(rows: pd.Series) -> pd.Series:
        return patient.isin(patient[rows])

    written = patient.map(lambda name: (folder / fingerprints_name(name)).stat().st_mtime_ns)
    untimed = of_patient(own["years_from_treatment"].isna() & later["years_from_treatment"].notna())
    first = table.reindex(columns=["networks"])["networks"].isna()  # Later releases state them.
    older = first & (untimed | (written < path.stat().st_mtime_ns))
    moved = (later["years_from_treatment"] - own["years_from_treatment"]).abs() > 10**-DECIMALS
    replaced = older & of_patient(moved | (later["arm"].notna() & (later["arm"] != own["arm"])))
    filled = older & of_patient((own.isna() & later.notna()).any(axis=1))
    timing = own.astype(object).mask(own.isna(), later).mask(replaced, later, axis=0)
    rows = replaced | filled
    return table.loc[rows, LABELS].join(timing.infer_objects()) if rows.any() else None


def was_synthetic(table: Path) -> bool:
    """Whether 0.1.0 wrote this table, in a run on synthetic data or in its demo."""
    if table.name == "synthetic-cohort.tsv":
        return table.with_name("SYNTHETIC.txt").exists()
    summary = read_object(table.with_name("summary.json"))
    return table.name == "cohort.tsv" and summary.get("synthetic") is True
