"""Putting another tool's volumes in the place of a cohort table's own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import is_volume, visit_years
from bids_msresponse.cohort.other_tools.brain_change import brain_from_change, unclear_baselines
from bids_msresponse.cohort.other_tools.formats import Rows, read_measures
from bids_msresponse.cohort.other_tools.matching import LONGITUDINAL, VisitFinder
from bids_msresponse.cohort.other_tools.structures import CHANGES, without_repeats
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.errors import InputError

SAME_VALUE = 1e-4
"""Tables repeat a few totals, which may differ by this share through rounding."""
NAMED_IDS = 3


def _matched(
    files: list[Rows], table: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Return every row that names a visit: its `visit`, `id` and `made_by`, and its values.

    The last result has the ids that name none.
    """
    values = pd.concat(own.values for own in files)
    about = pd.DataFrame(
        [(label, own.tool, own.version) for own in files for label in own.values.index],
        columns=["id", "tool", "version"],
    )
    finder = VisitFinder(table)
    about["visit"] = about["id"].map({label: finder.find(label) for label in about["id"].unique()})
    if (unknown := about["visit"].isna()).all():
        raise InputError(
            f"No id in --measures names a visit: they are like {about['id'].iloc[0]}, and the "
            f"visits like {' '.join(table[['participant_id', 'session_id']].iloc[0])}. Use the "
            "same labels in both; leading zeros count."
        )
    found = about[~unknown].astype({"visit": int})
    return (
        found,
        values.reset_index(drop=True)[~unknown],
        about.loc[unknown, "id"].unique().tolist(),
    )


def _superseded(about: pd.DataFrame, patient: pd.Series) -> pd.Series:
    """Return the cross-sectional results of patients who have longitudinal ones too."""
    longitudinal = about["id"].str.contains(LONGITUDINAL)
    patient_has_some = longitudinal.groupby(patient[about["visit"]].to_numpy()).transform("any")
    same_tool = about["tool"].isin(about.loc[longitudinal, "tool"])
    return ~longitudinal & patient_has_some & same_tool


def _one_row_a_visit(about: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    by_visit = values.groupby(about["visit"])
    highest, lowest = by_visit.max(), by_visit.min()
    differs = (highest - lowest) > SAME_VALUE * highest.abs()
    if differs.any(axis=None):
        row, column = np.argwhere(differs.to_numpy())[0]
        name = differs.columns[column]
        ids = about.loc[(about["visit"] == differs.index[row]) & values[name].notna(), "id"]
        raise InputError(
            f"--measures gives one visit two values of {name}, in {' and '.join(ids.head(2))}. "
            "Keep one result for each visit."
        )
    return by_visit.first()


def _by_maker(table: pd.DataFrame, about: pd.DataFrame) -> pd.Series:
    """Return `scanner`. Another tool or version shifts volumes as another scanner does."""
    scanner = table.reindex(columns=["scanner"])["scanner"].astype(str)
    by_visit = about.sort_values(["tool", "version"]).groupby("visit")[["tool", "version"]].last()
    maker = (by_visit["tool"] + " " + by_visit["version"]).str.strip().reindex(table.index)
    if maker.nunique() == 1:
        return scanner
    return (scanner.fillna("") + " with " + maker).str.strip().fillna(scanner)


def with_other_volumes(
    table: pd.DataFrame, paths: Sequence[Path]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the cohort table with the volumes in those files or folders, and remarks for the user.

    Its lesions and disconnection stay. A patient with any result of FreeSurfer's longitudinal
    stream gets only those, since the two streams differ by more than a year's atrophy. Each
    patient's intracranial volume is their median, which keeps its noise out of their course.
    """
    table, remarks = table.reset_index(drop=True), []
    about, values, unknown = _matched([r for path in paths for r in read_measures(path)], table)
    if unknown:
        remarks.append(
            f"Ids in --measures that name no visit are not used ({len(unknown)} in all): "
            f"{', '.join(unknown[:NAMED_IDS])}{', and others' * (len(unknown) > NAMED_IDS)}."
        )
    patient = table.groupby(PATIENT_KEY).ngroup()
    superseded = _superseded(about, patient)
    if superseded.any():
        remarks.append("Where FreeSurfer's longitudinal stream was run, only its results are used.")
    about, values = about[~superseded], values[~superseded].dropna(axis=1, how="all")
    volumes = _one_row_a_visit(about, values).reindex(table.index)

    changes = volumes.filter(CHANGES)
    volumes = without_repeats(volumes.drop(columns=changes.columns))
    if len(changes.columns) + ("brain_ml" in volumes) > 1:
        raise InputError(
            "--measures gives the brain's volume in two ways. Keep pbvc or the volumes."
        )
    for name in changes:
        in_time = visit_years(table).dropna().sort_values(kind="stable").index
        change = changes.loc[in_time, name]
        volumes["brain_ml"] = brain_from_change(change, patient[in_time])
        if unclear := unclear_baselines(change, patient[in_time]):
            remarks.append(
                f"For {unclear} of the patients, several visits precede the first pbvc, so their "
                "baseline is unknown and is not used. Give its row a pbvc of 0."
            )
    if "lesion_ml" in volumes and table.filter(["lesion_ml"]).notna().any(axis=None):
        volumes = volumes.drop(columns="lesion_ml")
        remarks.append("The source has its own lesion_ml, so that of --measures is not used.")
    own = [*filter(is_volume, table.columns), "volume_contrasts", "skull_stripped"]
    replaced = own if volumes.filter(like="vol_").size else []
    table = table.drop(columns=[*replaced, *volumes.columns], errors="ignore").join(volumes).copy()
    if "icv_ml" in table:
        table["icv_ml"] = table["icv_ml"].groupby(patient).transform("median")
    tools = " and ".join(sorted(about["tool"].unique()))
    return table.assign(scanner=_by_maker(table, about), volumes_from=tools), remarks
