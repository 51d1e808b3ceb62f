"""Identifiers and numbers as a reader would write them."""

import math
import re
from collections.abc import Mapping

import pandas as pd

from bids_msresponse.cohort.measures import is_measure
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.settings import PATTERN

MINUS = "\N{MINUS SIGN}"
STANDS_OUT_P = 0.05
"""A region is marked at this family-wise p, whatever the verdict's α."""
WHOLE_BRAIN_PATTERN = "whole_brain_pattern"
NAMES = {
    "new_lesions": "New lesions",
    "atrophy": "Regional atrophy",
    PATTERN: "Any regional pattern",
    WHOLE_BRAIN_PATTERN: "Any pattern in whole-brain measures",
    "all": "The verdict",
    "brain_ml": "Brain volume",
    "lesion_ml": "Lesion volume",
    "new_lesion_count": "New lesions",
    "new_lesion_ml": "Volume of new lesions",
    "edss": "EDSS",
    "participant_id": "Patient",
    "session_id": "Visit",
    "p_value": "p",
    "two-arm": "Two arms",
    "before-after": "Before and after",
}
UNITS = {"age": "years", "disease_duration": "years", "brain_ml": "ml", "lesion_ml": "ml"}
CLASSIFIERS = {"linear": "discriminant", "svm": "SVM", "ert": "trees"}
CAPITALS = re.compile(r"\b(dc|csf|flair)\b")
LOBULES = re.compile(r"(?<=lobules )([ivx]+) ([ivx]+)\b")


def name_of(identifier: str) -> str:
    """Return the words for an end point, a measure, a model or a column.

    >>> [name_of(n) for n in ("vol_thalamus", "disc_insula_L", "new_lesions", "joint-svm")]
    ['Thalamus', 'Insula, left (disconnection)', 'New lesions', 'Joint (SVM)']
    >>> [name_of(n) for n in ("vol_ventral_dc", "vol_cerebellar_vermal_lobules_vi_vii")]
    ['Ventral DC', 'Cerebellar vermal lobules VI-VII']
    """
    if identifier in NAMES:
        return NAMES[identifier]
    text, note = identifier, ""
    if is_measure(text) and text.startswith(("vol_", "disc_")):
        kind, _, text = text.partition("_")
        text = re.sub("_R$", ", right", re.sub("_L$", ", left", text))
        note = " (disconnection)" if kind == "disc" else ""
    elif (parts := text.rpartition("-"))[2] in CLASSIFIERS:
        text, note = parts[0], f" ({CLASSIFIERS[parts[2]]})"
    text = CAPITALS.sub(lambda word: word[0].upper(), text.replace("_", " "))
    text = LOBULES.sub(lambda span: f"{span[1]}-{span[2]}".upper(), text)
    return text[:1].upper() + text[1:] + note


def with_unit(identifier: str) -> str:
    """Return `name_of` a baseline column, with its unit if it has one."""
    return name_of(identifier) + (f", {UNITS[identifier]}" if identifier in UNITS else "")


def number(value: float | None, digits: int = 2) -> str:
    """Return that many significant digits, but every digit before the point.

    >>> [number(value) for value in (1234.5, 0.04567, 0.5, 0.999, None)]
    ['1,234', '0.046', '0.50', '1.0', 'n/a']
    """
    if value is None or pd.isna(value):
        return "n/a"
    rounded = float(f"{value:.{digits}g}")
    decimals = digits - 1 - math.floor(math.log10(abs(rounded))) if value else 0
    return f"{value:z,.{min(max(decimals, 0), 4)}f}".replace("-", MINUS)


def counted(count: int, noun: str) -> str:
    """Return `1 visit` or `2,000 visits`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cohort_size(visits: pd.DataFrame) -> str:
    """Return how many patients and visits a table has."""
    patients = len(visits.drop_duplicates(PATIENT_KEY))
    return f"{counted(patients, 'patient')} with {counted(visits['session_id'].count(), 'visit')}"


def group_sizes(groups: Mapping[str, int], visits: pd.DataFrame) -> str:
    """Return the groups' patients in brackets, and why they add up to more than all if they do."""
    if len(groups) < 2:
        return ""
    parts = [f"{name}: {count:,}" for name, count in groups.items()]
    if (both := sum(groups.values()) - len(visits.drop_duplicates(PATIENT_KEY))) > 0:
        parts.append(f"{both:,} in both, at different times")
    return f" ({'; '.join(parts)})"


def percent(share: float | None) -> str:
    """Return a share in whole per cent."""
    return "n/a" if share is None or pd.isna(share) else f"{share:z.0%}".replace("-", MINUS)


def sized_for(slowing: float) -> str:
    """Return what a trial is sized for: a stated slowing or, where that is NaN, the cohort's."""
    return "the observed effect" if pd.isna(slowing) else f"{slowing:.0%} slowing"


def p_value(value: float | None) -> str:
    """Return a p-value as journals print it."""
    return "<0.001" if value is not None and value < 0.001 else number(value)


def interval(value: str, low: str, high: str) -> str:
    """Return an estimate with its limits, all already in words."""
    if value == "n/a":
        return value
    if low == high == "n/a":
        return f"{value} (no limits)"
    return f"{value} ({low} to {'no limit' if high == 'n/a' else high})"
