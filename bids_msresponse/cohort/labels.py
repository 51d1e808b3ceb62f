"""When two labels mean the same patient, visit or site."""

import re
import unicodedata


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
