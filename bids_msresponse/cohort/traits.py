"""The baseline columns that a user names as covariates, strata or subgroups.

They may be the schema's, or the user's own. Those are kept as text, and are numbers if every
cell is one.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.headers import headers_of
from bids_msresponse.cohort.labels import one_spelling
from bids_msresponse.cohort.schema import PATIENT_KEY, Column, Level, Type
from bids_msresponse.errors import InputError
from bids_msresponse.io.tables import column_name, header_key, numbers_if_all

MAX_LEVELS = 12
"""A column with more values is no stratum or category, and may hold labels or dates."""
MAX_NUMBERED_GROUPS = 4
"""A column with more different numbers is split at its median."""
NOT_BASELINE = ("arm", "dose", "years_on_treatment", "years_from_treatment")


@cache
def own_columns(names: tuple[str, ...]) -> tuple[Column, ...]:
    """Return a column for each of those names that the schema lacks."""
    known = headers_of(schema.COLUMNS)
    own = {header_key(name): column_name(name) for name in names if not known.find(name)}
    return tuple(
        Column(name, Type.TEXT, "The user's", level=Level.PATIENT) for name in own.values()
    )


def _header(table: pd.DataFrame, name: str) -> str:
    column = headers_of(schema.COLUMNS).find(name)
    if column and (column.name in NOT_BASELINE or not column.shareable):
        raise InputError(f"{name} is not a baseline column. Name one that was known at the start.")
    key = header_key(column.name if column else name)
    for header in table:
        if header_key(header) == key and table[header].notna().any():
            return str(header)
    raise InputError(
        f"The cohort has no column {name}, or it is empty. Check its spelling; for a dataset, put "
        "it in participants.tsv."
    )


def so_far(visits: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return those columns as they were last known at each visit, which are in order.

    A column that never changes within a patient is known throughout.
    """
    patient, known = visits.groupby(PATIENT_KEY).ngroup(), pd.DataFrame(index=visits.index)
    for header in (_header(visits, name) for name in names):
        values = visits[header]
        if not schema.column(header):
            numbers = numbers_if_all(values)
            values = one_spelling(values, str.casefold) if numbers is None else numbers
        by_patient = values.groupby(patient)
        constant = by_patient.nunique().max() <= 1
        known[header] = by_patient.transform("first") if constant else by_patient.ffill()
    refuse_many_levels(known.select_dtypes(exclude="number"))
    return known


def at_baseline(visits: pd.DataFrame, names: Iterable[str], years: np.ndarray) -> pd.DataFrame:
    """Return a row for each patient, with those columns as they were known at `years` = 0."""
    known, patient = so_far(visits, names), visits.groupby(PATIENT_KEY).ngroup()
    varies = known.groupby(patient).nunique().max() > 1
    early = np.logical_or.outer(years <= 0, ~varies.to_numpy(bool))
    return known.where(early).groupby(patient).last().reset_index(drop=True)


def refuse_many_levels(columns: pd.DataFrame, flag: str = "") -> None:
    """Refuse a column with over `MAX_LEVELS` values. A number is only refused for a `flag`."""
    for name in columns.drop(columns="site", errors="ignore"):
        values = columns[name].dropna().drop_duplicates()
        if len(values) > MAX_LEVELS:
            remedy = f"Give {flag} groups, and give a measurement to --covariates."
            if not flag:
                words = values[pd.to_numeric(values, errors="coerce").isna()]
                remedy = f"If they are numbers, correct '{[*words, *values][0]}'; else group them."
            raise InputError(f"{name} has {len(values)} different values. {remedy}")


def as_regressors(columns: pd.DataFrame) -> pd.DataFrame:
    """Return numbers for a regression with an intercept, with no value missing.

    A category gets an indicator for each value but its first. An unknown value takes the mean and
    an indicator, which is sound for baseline values in a trial (White and Thompson 2005).
    """
    numbers = columns.select_dtypes("number")
    terms = [(numbers - numbers.mean()).fillna(0), columns.isna().add_suffix(" unknown")]
    for name in columns.columns.difference(numbers.columns, sort=False):
        terms.append(pd.get_dummies(columns[name], name, " ", drop_first=True))
    regressors = pd.concat(terms, axis=1).astype(float)
    return regressors.loc[:, regressors.nunique() > 1]


def as_labels(values: pd.Series) -> pd.Series:
    """Return a column as text, with 1 for 1.0."""
    return values.map("{:g}".format, "ignore").astype(str) if values.dtype.kind == "f" else values


def as_groups(values: pd.Series) -> pd.Series:
    """Return a column as categories, each named as a reader would name it."""
    if values.dtype.kind != "f" or values.nunique() <= MAX_NUMBERED_GROUPS:
        return as_labels(values).astype("category")
    # The split is at a value that was seen, and leaves some patients above it.
    middle = min(values.quantile(0.5, interpolation="lower"), values[values < values.max()].max())
    labels = [f"up to {middle:.4g}", f"over {middle:.4g}"]
    return pd.cut(values, [-np.inf, middle, np.inf], labels=labels)
