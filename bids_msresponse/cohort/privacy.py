"""What may leave a site: no date, no label that could be one, no path and no age past 89.

These are among the identifiers that the HIPAA Safe Harbor rule lists (45 CFR 164.514(b)(2)).
"""

import re

import numpy as np
import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.eligibility import LeftOut
from bids_msresponse.cohort.labels import visit_numbers

# One number under 90 is neither a date nor an age past 89. `visit_numbers` may count further.
ORDINAL = r"(?i:ses-)?(?i:v|visit)?[0-8]?\d|visit\d{2,3}"
MONTH = (
    r"\b(?:jan|feb|mar|apr|may(?= \d)|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b"
)
PATH = r"(?<![^\s('\"])[/~]\w|[/\\]\S*[/\\]|:\\|[/\\]\S*\.\w"
IDENTIFYING = re.compile(rf"\S*(?:\d[./-]?\d|(?<![a-z])ses-|{MONTH}|{PATH})\S*", re.I)
"""A word that could be, or be part of, a date, an age, a path or a visit's label."""
FAILED_QUALITY = "quality: failed quality control; the patient's page or qc_reason says why"


def capped_ages(table: pd.DataFrame) -> pd.DataFrame:
    """With no age past 89. A patient's ages at visits are lowered alike, to keep their spacing."""
    capped = {}
    if "age" in table:
        capped["age"] = table["age"].clip(upper=schema.MAX_SHARED_AGE)
    if "age_at_visit" in table:
        oldest = table.groupby(schema.PATIENT_KEY)["age_at_visit"].transform("max")
        lowered = (schema.MAX_SHARED_AGE + (table["age_at_visit"] - oldest)).round(3)
        capped["age_at_visit"] = table["age_at_visit"].mask(oldest > schema.MAX_SHARED_AGE, lowered)
    return table.assign(**capped)


def neutral_labels(visits: pd.DataFrame) -> pd.Series:
    """The label under which each visit may leave the site, indexed by `VISIT_KEY`.

    If every label is a plain ordinal, as `ses-2` or `V01`, they stay. Otherwise all become
    `visit01`, `visit02` and so on, in each patient's order of time. These are plain ordinals, so a
    table that is read again keeps them.

    Parameters
    ----------
    visits
        Every visit that any output names, with its time where that is known.
    """
    visits = visits.dropna(subset="session_id").drop_duplicates(schema.VISIT_KEY)
    visits = visits.sort_values("session_id", ignore_index=True)  # For visits without a time.
    labels = visits["session_id"].astype(str)
    if not labels.str.fullmatch(ORDINAL).all():
        labels = visit_numbers(visits)
    return labels.set_axis(pd.MultiIndex.from_frame(visits[schema.VISIT_KEY]))


def _shareable_reasons(left_out: pd.DataFrame) -> pd.Series:
    """The product's own reasons hold nothing of the user's, but for these two causes."""
    reason, cause = left_out["reason"].astype(str), left_out["cause"]
    reason = reason.mask(
        cause == LeftOut.EXCLUDED, reason.str.replace(IDENTIFYING, "…", regex=True)
    )
    return reason.mask(cause == LeftOut.QUALITY, FAILED_QUALITY)


def shareable(table: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """A cohort or left-out table as it may be written under `group/`.

    It has neutral labels for visits, and no column that the schema keeps at the site. An `age` is
    lowered as far as it must be for `age + years_from_treatment` not to pass 89.

    Parameters
    ----------
    table
        Any table; what it lacks of these columns needs no change.
    labels
        The `neutral_labels` of the whole run, so that its tables agree.
    """
    private = [column.name for column in schema.COLUMNS if not column.shareable]
    table = table.drop(columns=private, errors="ignore")
    if "session_id" in table and len(table):
        visits = pd.MultiIndex.from_frame(table.reindex(columns=schema.VISIT_KEY))
        table["session_id"] = labels.reindex(visits).to_numpy()
    if "cause" in table:
        table["reason"] = _shareable_reasons(table)
    if {"age", "years_from_treatment"} <= set(table):
        last = table.groupby(schema.PATIENT_KEY)["years_from_treatment"].transform("max")
        oldest = schema.MAX_SHARED_AGE - last
        table["age"] = table["age"].mask(table["age"] > oldest, np.floor(oldest))
    return table
