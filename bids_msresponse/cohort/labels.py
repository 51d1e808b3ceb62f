"""When two labels mean the same patient, visit or site."""

import re
import unicodedata
from collections.abc import Callable

import pandas as pd

from bids_msresponse.cohort.measures import visit_years
from bids_msresponse.cohort.schema import PATIENT_KEY


def participant_key(label: str) -> str:
    """What two spellings of one patient's label share.

    The BIDS prefix and letter case do not count. Leading zeros do.

    >>> [participant_key(label) for label in ("sub-01", "01", "1", "sub-sub01", "sub-bus")]
    ['01', '01', '1', 'sub01', 'bus']
    """
    return re.sub(r"^sub[-_ ]", "", label.strip().casefold())


def session_key(label: str) -> str:
    """What two spellings of one visit's label share, as `participant_key` is for patients."""
    return re.sub(r"^ses[-_ ]", "", label.strip().casefold())


def site_key(label: str) -> str:
    """What two spellings of one site share: letter case, accents and punctuation do not count.

    >>> site_key("St. Mary's") == site_key("st marys")
    True
    """
    letters = unicodedata.normalize("NFKD", label.casefold())
    return re.sub(r"[\u0300-\u036f\s.,'’_-]", "", letters) or label


def one_spelling(labels: pd.Series, key: Callable[[str], str], *within: pd.Series) -> pd.Series:
    """Labels with the same `key`, in each group of `within`, all in one of their spellings.

    It is the longest, so that a prefix stays, and does not depend on the order of the rows.
    """
    spellings = sorted(labels.dropna().unique(), key=lambda label: (-len(label), label))
    keys = {label: key(label) for label in spellings}
    if len(set(keys.values())) == len(keys):
        return labels
    rank = labels.map({label: k for k, label in enumerate(spellings)})
    best = rank.groupby([labels.map(keys), *within]).transform("min")
    return best.map(dict(enumerate(spellings))).astype(str)


def visit_numbers(table: pd.DataFrame) -> pd.Series:
    """`visit01`, `visit02` and so on, in each patient's order of time, and else of the rows."""
    patients = [table[name].fillna("") for name in PATIENT_KEY]
    order = visit_years(table).groupby(patients).rank(method="first", na_option="bottom")
    return order.map("visit{:02.0f}".format).astype(str)
