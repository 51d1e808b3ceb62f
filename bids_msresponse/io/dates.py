"""Calendar days from the ways that dates get written. A date with two readings is refused."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
from dateutil import parser

from bids_msresponse.io.tables import refuse_rows

WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?\s*")
TIME = r"(?:(?:t|,?\s+)\d\d?[:.h]?\d\d.*|z)?"
SEPARATED = re.compile(rf"(\d{{4}}|\d\d?)([-/._ ]) ?(\d\d?)[-/._ ] ?(\d{{4}}|\d\d?)\.?{TIME}")
PACKED = re.compile(rf"(\d{{8}}|\d{{6}})(?:\.0|\d{{6}})?{TIME}")
SPREADSHEET_DAY = re.compile(r"(\d{5})(?:[.,]\d+)?")
SPREADSHEET_EPOCH = date(1899, 12, 30)
ORDERS = ("ymd", "dmy", "mdy")
FIRST_SHORT_YEAR = 1980  # A two-digit year is between the first clinical MRI and today.
LONG_YEARS = range(1800, 10_000)  # Anonymisers shift dates to 1925 or before, or far ahead.


def _year(digits: str) -> int:
    if len(digits) == 4 and int(digits) in LONG_YEARS:
        return int(digits)
    year = FIRST_SHORT_YEAR + (int(digits) - FIRST_SHORT_YEAR) % 100
    if len(digits) != 2 or year > date.today().year:
        raise ValueError(digits)
    return year


def _in_figures(text: str) -> tuple[str, dict[str, date]] | None:
    """For a date in figures: its style, and the day that it is in each order that can hold."""
    if match := SEPARATED.fullmatch(text):
        style, parts = match[2], dict.fromkeys(ORDERS, match.group(1, 3, 4))
    elif match := PACKED.fullmatch(text):
        digits = match[1]
        style, parts = "", dict.fromkeys(ORDERS, (digits[:2], digits[2:4], digits[4:]))
        parts["ymd"] = (digits[:-4], digits[-4:-2], digits[-2:])
    else:
        return None
    readings = {}
    for order, figures in parts.items():
        part = dict(zip(order, figures, strict=True))
        with suppress(ValueError):
            readings[order] = date(_year(part["y"]), int(part["m"]), int(part["d"]))
    if "ymd" in readings and len(parts["ymd"][0]) == 4:
        return "ISO", {"ymd": readings["ymd"]}  # It says nothing of the other dates' order.
    return style, readings


def _in_words(text: str) -> date:
    """A spreadsheet's count of days, or a date that names its month."""
    if match := SPREADSHEET_DAY.fullmatch(text):
        return SPREADSHEET_EPOCH + timedelta(int(match[1]))
    if not re.search(r"[a-z]{3}", text):
        raise ValueError("it is not a day, a month and a year")
    # Parsed against two defaults, a date that lacks a part shows itself.
    first, second = (
        parser.parse(text, default=default, ignoretz=True).date()
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if first != second:
        raise ValueError("it lacks a day, month or year")
    return first


def calendar_days(dates: pd.Series) -> pd.Series:
    """The days that a column of text names.

    The order of day, month and year is one that fits all of the column's dates of the same style.
    Times of day are dropped, so that a scan on the first day of treatment is at time 0.

    Parameters
    ----------
    dates
        Text, NaN where missing. Its name and index say where a value is, in messages.

    Returns
    -------
    pandas.Series
        Midnights as ``datetime64[s]``, NaT where missing.
    """
    texts = {value: WEEKDAY.sub("", value.casefold()) for value in dates.dropna().unique()}
    figures = {value: found for value, text in texts.items() if (found := _in_figures(text))}
    orders: dict[str, set[str]] = defaultdict(lambda: set(ORDERS))
    for style, readings in figures.values():
        orders[style] &= set(readings or ORDERS)

    def day(value: str) -> date:
        if value not in figures:
            return _in_words(texts[value])
        style, readings = figures[value]
        days = {readings[order] for order in orders[style] or ORDERS if order in readings}
        if len(days) != 1:
            raise ValueError("its parts could be in either order" if days else "no such day exists")
        return days.pop()

    days, faults = {}, {}
    for value in texts:
        try:
            days[value] = day(value)
        except (ValueError, OverflowError) as error:
            faults[value] = f"'{value}' is not a clear date ({error}). Write it as YYYY-MM-DD."
    refuse_rows(dates.isin(list(faults)), lambda row: f"{dates.name} {faults[dates.iloc[row]]}")
    midnights = np.array([days.get(value) for value in dates], "datetime64[s]")
    return pd.Series(midnights, dates.index, name=dates.name)
