"""The figure of a patient's treatments, relapses, scanners and volumes, on one axis of time."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_msresponse.cohort.acquisitions import acquisition_names, volume_acquisition_names
from bids_msresponse.cohort.histories import Histories, clock, has_histories
from bids_msresponse.reports.page import BLUE, GREEN, PALETTE, VERMILION, styled, svg

# The difference between real scans under three months apart, as a share of the volume: see "Change"
# in the manual's benchmarks.
BRAIN_ERROR, LESION_ERROR = 0.003, 0.07
MARGIN_YEARS = 0.5  # Shown before the first visit and after the last.
ROW_INCHES, PLOT_INCHES = 0.24, 1.45
LONGEST_LABEL = 32


def _times(table: pd.DataFrame) -> tuple[np.ndarray, str]:
    """Return each visit's place on the axis, and the axis's label."""
    for years, label in (
        (table["years_from_treatment"], "Years from the start of treatment"),
        (clock(table), "Years from the first visit"),
    ):
        if years.notna().all():
            return years.to_numpy(float), label
    return np.arange(1.0, len(table) + 1), "Visit (not all are dated)"


def _short(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else f"{label[: LONGEST_LABEL - 1]}…"


def scanner_names(table: pd.DataFrame) -> pd.Series:
    """Return each visit's scanner and protocol as a letter, in the order of their first use."""
    passed = table[table["qc_status"] == "pass"]
    numbers = pd.factorize(acquisition_names(passed))[0] if len(passed) else []
    letters = [chr(ord("A") + number % 26) * (1 + number // 26) for number in numbers]
    return pd.Series(letters, passed.index, dtype=str).reindex(table.index)


def _courses(table: pd.DataFrame, times: np.ndarray) -> dict[str, list[tuple[float, float]]]:
    """Return the start and end of each drug's courses on the axis. An open end is infinite."""
    courses: dict[str, list[tuple[float, float]]] = {}
    if has_histories(table) and clock(table).notna().all():
        own, shift = Histories.of(table), times[0] - clock(table).iloc[0]
        for drug, start, end in zip(own.drug[0], own.start[0], own.end[0], strict=True):
            if np.isfinite(start):
                name = _short(own.drugs[drug].capitalize())
                courses.setdefault(name, []).append((start + shift, end + shift))
    elif table["years_from_treatment"].notna().all():
        lasted = table.reindex(columns=["years_on_treatment"]).max(axis=None)
        courses["Treatment"] = [(0, np.inf if pd.isna(lasted) else lasted)]
    return courses


def _events(table: pd.DataFrame, times: np.ndarray) -> dict[str, np.ndarray]:
    """Return the times of relapses and of steroids on the axis, if the patient has a record."""
    if "event_history" not in table or clock(table).hasnans:
        return {}
    own, shift = Histories.of(table), times[0] - clock(table).iloc[0]
    kinds = {"Relapses": own.relapses.years[0], "Steroids": own.steroids.years[0]}
    return {name: years[np.isfinite(years)] + shift for name, years in kinds.items()}


def _history(axes: Axes, table: pd.DataFrame, times: np.ndarray, last: float) -> int:
    """Draw a row for each drug, each kind of event and the scans. Return the number of rows."""
    courses, events = _courses(table, times), _events(table, times)
    for row, spans in enumerate(courses.values()):
        bars = [(start, min(end, last) - start) for start, end in spans]
        axes.broken_barh(bars, (row - 0.3, 0.6), color=GREEN)
    marks = ("v", VERMILION), ("P", "black")
    for row, years, (marker, colour) in zip(range(2), events.values(), marks, strict=False):
        axes.plot(years, np.full(len(years), len(courses) + row), marker, color=colour)
    labels, scanners = [*courses, *events, "Scanner and protocol"], scanner_names(table)
    colours = {letter: PALETTE[k % len(PALETTE)] for k, letter in enumerate(scanners.unique())}
    for time, letter in zip(times, scanners, strict=True):
        text, colour = ("×", "grey") if pd.isna(letter) else (letter, colours[letter])
        row = len(labels) - 1
        axes.text(time, row, text, color=colour, ha="center", va="center", weight="bold")
    axes.set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.4, -0.6))
    return len(labels)


def _volumes(
    axes: Axes, times: np.ndarray, ml: pd.Series, error: pd.Series, acquisitions: pd.Series
) -> None:
    """Join visits by a line only within an acquisition: a step between two may be the scanner's."""
    axes.errorbar(times, ml, error, fmt="o", color=BLUE, capsize=3, markersize=4)
    runs = (acquisitions != acquisitions.shift()).cumsum()
    for run in runs.unique():
        axes.plot(times[runs == run], ml[runs == run], color=BLUE)
    axes.ticklabel_format(useOffset=False, axis="y")


def timeline(table: pd.DataFrame) -> bytes | None:
    """Return the figure as SVG, for a patient's rows of the cohort table; None if none passed."""
    passed = (table["qc_status"] == "pass").to_numpy()
    if not passed.any():
        return None
    times, label = _times(table)
    first, last = times.min() - MARGIN_YEARS, times.max() + MARGIN_YEARS
    measures = table[passed].reindex(columns=["brain_ml", "lesion_ml", "new_lesion_count"])
    brain, lesions, new = (measures[name] for name in measures)
    with styled():
        figure = Figure()
        history, of_brain, of_lesions = figure.subplots(3, sharex=True)
        rows = _history(history, table, times, last)
        heights = ROW_INCHES * (rows + 0.2), PLOT_INCHES, PLOT_INCHES
        history.get_gridspec().set_height_ratios(heights)  # type: ignore[union-attr]
        figure.set_size_inches(11, sum(heights) + 0.7)
        visits, x = table[passed], times[passed]
        _volumes(of_brain, x, brain, BRAIN_ERROR * brain, volume_acquisition_names(visits))
        error = LESION_ERROR * lesions
        _volumes(of_lesions, x, lesions, error, acquisition_names(visits))
        for time, top, count in zip(x, lesions + error, new, strict=True):
            if count > 0:
                text = f"+{count:.0f}"
                of_lesions.text(time, top, text, color=VERMILION, ha="center", va="bottom")
        of_brain.set(ylabel="Brain volume, ml")
        of_lesions.set(ylabel="Lesion volume, ml", xlabel=label, xlim=(first, last))
        of_lesions.set_ylim(0, 1.2 * np.fmax((lesions + error).max(), 1))
        of_lesions.locator_params("x", integer=True)
        return svg(figure)
