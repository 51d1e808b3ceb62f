"""Which visits enter the analysis, and why the others do not."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import is_measure
from bids_msresponse.cohort.new_lesions import carried_over
from bids_msresponse.cohort.plausibility import (
    codes_for_missing,
    outlying_volumes,
    repeated_visits,
    zeros_for_missing,
)
from bids_msresponse.cohort.schema import PROVENANCE, VISIT_KEY
from bids_msresponse.errors import InputError

STEROID_DAYS = 30  # Steroids shrink the brain for some weeks; trials wait this long to scan.
NO_TIME = "no time from treatment"


class LeftOut(StrEnum):
    """Why a visit or a patient is not analysed: the `cause` column of the left-out table."""

    QUALITY = "quality"
    EXCLUDED = "excluded"
    NOT_PROCESSED = "not_processed"
    STALE = "stale"
    NO_MEASURES = "no_measures"
    NO_TIME = "no_time"
    NO_ARM = "no_arm"
    AFTER_TREATMENT = "after_treatment"
    STEROIDS = "steroids"
    WINDOW = "outside_window"
    REPEATED = "repeated"
    CODE_FOR_MISSING = "code_for_missing"
    ZERO_FOR_MISSING = "zero_for_missing"
    IMPLAUSIBLE = "implausible"
    NO_HISTORY = "no_history"
    NO_TIME_ZERO = "no_time_zero"
    NO_SLOPE = "no_slope"
    NO_SCORE = "no_score"


@dataclass(frozen=True, eq=False)
class Rule:
    """One reason to leave visits out."""

    cause: LeftOut
    applies: pd.Series
    """True for each visit that goes."""
    reason: str | pd.Series
    """In words, for all of them or for each."""


@dataclass(frozen=True, eq=False)
class Admission:
    """Who is in and who is not. Each table keeps the index of the one that was given."""

    analysed: pd.DataFrame
    """The visits to analyse."""
    cohort: pd.DataFrame
    """Those, and the sound visits that only lack a time: the rows of `cohort.tsv`."""
    left_out: pd.DataFrame
    """`site`, `participant_id`, `session_id`, `reason` in words, and `cause`, a `LeftOut`."""


def admit_visits(table: pd.DataFrame, years: pd.Series, rules: Sequence[Rule] = ()) -> Admission:
    """Apply the rules that need no start of treatment, and any `rules` of the design's own.

    A visit goes if it failed quality control, was excluded, has no measure or no time, or follows
    steroids. The rest are then compared with the same patient's other visits. Each visit that goes
    is listed once, with the first cause that applies.

    Parameters
    ----------
    table
        A cohort table, in any order.
    years
        Each visit's time in years, from any origin that a patient's visits share; NaN if unknown.
    rules
        Further reasons to leave visits out.
    """
    said = table.reindex(columns=["qc_status", "qc_reason"]).astype("string").fillna("")
    why = ("quality: " + said["qc_reason"]).str.rstrip(": ")
    steroids = table.reindex(columns=["days_since_steroids"])["days_since_steroids"]
    verdicts = pd.DataFrame({"reason": "", "cause": ""}, table.index)

    def apply(rule: Rule) -> None:
        goes = rule.applies.reindex(table.index, fill_value=False).to_numpy(bool)
        goes = goes & (verdicts["cause"] == "")
        verdicts["reason"] = verdicts["reason"].mask(goes, rule.reason)
        verdicts["cause"] = verdicts["cause"].mask(goes, rule.cause.value)

    measures = table[[name for name in table.columns if is_measure(name)]]
    # A first visit has no new lesions to count, yet it starts the interval of the second.
    only_new = len(measures.columns) and measures.columns.str.startswith("new_").all()
    for rule in (
        Rule(LeftOut.QUALITY, said["qc_status"] == "fail", why),
        Rule(
            LeftOut.EXCLUDED,
            said["qc_status"] == "excluded",
            said["qc_reason"].replace("", "excluded"),
        ),
        Rule(LeftOut.NO_MEASURES, measures.isna().all(axis=1) & (not only_new), "no measures"),
        Rule(LeftOut.NO_TIME, years.isna(), NO_TIME),
        *rules,
        Rule(
            LeftOut.STEROIDS,
            steroids.between(0, STEROID_DAYS),
            f"within {STEROID_DAYS} days of steroids",
        ),
    ):
        apply(rule)
    advice = "write n/a for what was not measured"
    apply(
        Rule(
            LeftOut.CODE_FOR_MISSING, codes_for_missing(table), f"99 or 999 for a measure: {advice}"
        )
    )
    for cause, find, reason in (
        (LeftOut.REPEATED, repeated_visits, "the same time and measures as another visit"),
        (
            LeftOut.ZERO_FOR_MISSING,
            zeros_for_missing,
            f"zeros that other visits contradict: {advice}",
        ),
        (
            LeftOut.IMPLAUSIBLE,
            outlying_volumes,
            "volumes implausibly far from the patient's other visits",
        ),
    ):
        kept = verdicts["cause"] == ""
        apply(Rule(cause, find(table[kept], years[kept]), reason))
    kept = verdicts["cause"] == ""
    cohort = carried_over(table, years, table.index[kept | (verdicts["cause"] == LeftOut.NO_TIME)])
    return Admission(
        analysed=cohort[kept[cohort.index]],
        cohort=cohort,
        left_out=table[VISIT_KEY].join(verdicts)[~kept],
    )


def admit(
    table: pd.DataFrame,
    window: tuple[float, float] | None = None,
    trial: bool = False,
    on_treatment: bool = True,
) -> Admission:
    """Apply every rule of a design in which each patient has one start of treatment.

    Parameters
    ----------
    table
        A cohort table, in any order.
    window
        The earliest and the latest time to keep, in years from treatment, negative before it.
    trial
        Whether a patient needs an arm.
    on_treatment
        Whether visits after the end of treatment go.
    """
    years = table["years_from_treatment"]
    optional = table.reindex(columns=["arm", "years_on_treatment"])
    stopped = (years > optional["years_on_treatment"]) & on_treatment
    rules = (
        Rule(LeftOut.NO_ARM, optional["arm"].isna() & trial, "no arm"),
        Rule(LeftOut.AFTER_TREATMENT, stopped, "after treatment stopped"),
        Rule(LeftOut.WINDOW, ~years.between(*window or (-np.inf, np.inf)), "outside --window"),
    )
    return admit_visits(table, years, rules)


def provenance(table: pd.DataFrame) -> dict[str, str]:
    """How the measures were made, by column of `PROVENANCE`. A table that mixes ways is refused.

    Sites may differ in `format_version`, and so in `networks`, since patients are compared only
    within a site. The result then lists the values, as `1, 2`.
    """
    found, groups = {}, table.reindex(columns=["site", "format_version"]).astype(str).fillna("")
    within = {"format_version": groups["site"], "networks": groups["format_version"]}
    for column in table.columns.intersection(PROVENANCE):
        stated = table[column].fillna("none")
        ways = table[VISIT_KEY].assign(value=stated)
        alike = within.get(column, np.zeros(len(ways)))
        mixed = ways[stated.groupby(alike).transform("nunique") > 1].drop_duplicates("value")
        if len(mixed):
            examples = "; ".join(
                f"{e.value} for {e.participant_id} at {e.site}" for e in mixed.itertuples()
            )
            raise InputError(
                f"These visits are not comparable: {column} is {examples}. "
                "Process all patients with the same settings and version."
            )
        if table[column].notna().any():
            found[column] = ", ".join(sorted(stated.astype(str).unique()))
    return found
