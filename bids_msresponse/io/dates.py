"""Calendar days from the ways that dates get written."""

import re
from datetime import date, timedelta

import pandas as pd
from dateutil import parser

from bids_msresponse.errors import InputError
from bids_msresponse.io.tables import MISSING_VALUE

YEAR_FIRST = re.compile(r"(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)(?:[t\s].*)?")
YEAR_LAST = re.compile(r"(\d\d?)[-/.]\s?(\d\d?)[-/.]\s?(\d{4}|\d\d)(?:[t\s,].*)?")
SPREADSHEET_DAY = re.compile(r"(\d{5})(?:[.,]\d+)?")
SPREADSHEET_EPOCH = date(1899, 12, 30)


def _day(text: str, day_first: bool | None) -> date:
    if match := SPREADSHEET_DAY.fullmatch(text):
        return SPREADSHEET_EPOCH + timedelta(int(match[1]))
    if match := YEAR_LAST.fullmatch(text):
        if day_first is None and int(match[1]) != int(match[2]):
            raise ValueError("the day and the month could be either way round")
        return parser.parse("/".join(match.groups()), dayfirst=bool(day_first)).date()
    if (match := YEAR_FIRST.fullmatch(text)) and (len(text) >= 8):
        return date(*map(int, match.groups()))
    # Parsed against two defaults, a date that lacks a part shows itself.
    first, second = (
        parser.parse(text, default=pd.Timestamp(d), ignoretz=True)
        for d in ("2000-01-01", "2004-03-03")
    )
    if first.date() != second.date():
        raise ValueError("it lacks a day, month or year")
    return first.date()


def day_numbers(dates: pd.Series, files: pd.Series) -> pd.Series:
    """Days since year 1, NaN where missing; `files` names each value's file for messages.

    Times of day are dropped, so that a scan on the first day of treatment is at time 0.
    """
    text = dates.dropna().str.casefold()
    text = text[~text.isin(MISSING_VALUE)]
    parts = [match for match in map(YEAR_LAST.fullmatch, text) if match]
    orders = {int(m[1]) > 12 for m in parts if max(int(m[1]), int(m[2])) > 12}
    day_first, days = orders.pop() if len(orders) == 1 else None, {}
    for row, value in text.items():
        try:
            days[row] = _day(value, day_first).toordinal()
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{files[row]}: {dates.name} '{dates[row]}' is not a clear date ({error}). "
                "Write it as YYYY-MM-DD."
            ) from None
    return pd.Series(days, dtype=float).reindex(dates.index)
