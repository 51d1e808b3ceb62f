"""The figures of what was found: slowings, courses, regions, sites and future trials."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bids_msresponse.cohort.measures import unsided
from bids_msresponse.reports.page import BLUE, LINES, MARKERS, PALETTE
from bids_msresponse.reports.words import STANDS_OUT_P, name_of, sized_for
from bids_msresponse.settings import PATTERN

MOST_REGIONS = 15
STRONGEST_Z = 5
WIDEST_SLOWINGS = (-1.5, 1.5)


def row_of_axes(figure: Figure, count: int, sharey: bool = False) -> list[Axes]:
    """Return that many panels side by side, as a list even if there is one."""
    return list(figure.subplots(1, count, squeeze=False, sharey=sharey)[0])


def draw_intervals(
    axes: Axes, table: pd.DataFrame, value: str, labels: pd.Series, reference: float
) -> None:
    """Draw a row for each estimate, with its `low` and `high`."""
    rows = np.arange(len(table))
    axes.hlines(rows, table["low"], table["high"], color=BLUE)
    axes.plot(table[value], rows, "o", color=BLUE, markersize=4, label="Observed")
    axes.axvline(reference, color="grey", linewidth=0.8)
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(table) - 0.5, -0.5)


def _draw_slowings(axes: Axes, table: pd.DataFrame, labels: pd.Series) -> None:
    """A row for each label, and a mark for each arm. Limits without a bound are dotted."""
    row, names = pd.factorize(labels)
    arm, arms = pd.factorize(table["arm"])
    height = row + 0.7 * ((arm + 0.5) / len(arms) - 0.5)
    shown = table[["low", "high", "slowing"]].clip(*WIDEST_SLOWINGS).stack()
    left, right = min(shown.min(), -0.1) - 0.05, max(shown.max(), 0.1) + 0.05
    left, right = np.nan_to_num(left, nan=-1), np.nan_to_num(right, nan=1)
    for number, name in enumerate(arms):
        own, y, colour = table[arm == number], height[arm == number], PALETTE[number % len(PALETTE)]
        axes.hlines(y, own["low"], own["high"], colour, linewidth=2)
        unbounded = (own["slowing"].notna() & own["low"].isna()).to_numpy()
        axes.hlines(y[unbounded], left, right, colour, ":", linewidth=1)
        axes.plot(own["slowing"], y, MARKERS[number % len(MARKERS)], color=colour, label=name)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(left, right), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def forest(effects: pd.DataFrame, comparator: str) -> Figure | None:
    """Each end point's slowing, with its interval."""
    effects = effects[effects["end_point"] != PATTERN]
    if effects["slowing"].isna().all():
        return None
    arms = effects["arm"].nunique()
    figure = Figure((9, 0.75 + effects["end_point"].nunique() * (0.2 + 0.1 * arms)))
    axes = figure.subplots()
    _draw_slowings(axes, effects, effects["end_point"].map(name_of))
    axes.set_xlabel(f"Share of damage prevented, against {comparator} (below 0, damage is faster)")
    if arms > 1:
        figure.legend(loc="outside right center")
    return figure


def subgroups(table: pd.DataFrame) -> Figure | None:
    """A forest plot of the subgroups for each end point."""
    if table["slowing"].isna().all():
        return None
    end_points = list(table.groupby("end_point", sort=False))
    figure = Figure((11, 1 + len(end_points[0][1]) * 0.25))
    panels = row_of_axes(figure, len(end_points), sharey=True)
    for axes, (name, rows) in zip(panels, end_points, strict=True):
        labels = rows["column"].map(name_of) + ": " + rows["subgroup"].astype(str)
        _draw_slowings(axes, rows, labels)
        axes.set(title=name_of(str(name)), xlabel="Slowing")
    if table["arm"].nunique() > 1:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def course(table: pd.DataFrame, comparator_first: bool) -> Figure | None:
    """Each end point's mean change from time zero in each group, with a 95% band."""
    end_points = list(table[table["unit"].notna()].groupby("measure", sort=False))
    if not end_points:
        return None
    columns = min(len(end_points), 3)
    panel_rows = math.ceil(len(end_points) / columns)
    figure = Figure((11, 0.4 + 2.5 * panel_rows))
    # The comparator is grey, so that the arms keep their colours from the forest plot.
    colours = ["grey"] * comparator_first + list(PALETTE) * table["group"].nunique()
    style = {name: k for k, name in enumerate(table["group"].unique())}
    for place, (name, rows) in enumerate(end_points, 1):
        axes = figure.add_subplot(panel_rows, columns, place)
        for group, curve in rows.groupby("group", sort=False):
            colour, marker = colours[style[group]], MARKERS[style[group] % len(MARKERS)]
            years, change = curve["years"], curve["change"]
            axes.plot(years, change, marker=marker, markersize=3, color=colour, label=group)
            axes.fill_between(years, curve["low"], curve["high"], color=colour, alpha=0.15, lw=0)
        axes.axvline(0, color="black", linewidth=0.8)
        unit = rows["unit"].iloc[0]
        axes.set(title=name_of(str(name)), xlabel="Years from time zero", ylabel=f"Change, {unit}")
    if len(style) > 1:
        handles, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=4)
    return figure


def regions(table: pd.DataFrame) -> Figure:
    """The largest changes in rate, in a panel for each unit."""
    regional = table[table["measure"].str.startswith(("vol_", "disc_"))]
    units = list((regional if len(regional) else table).groupby("unit"))
    figure = Figure((11, 3.8))
    for axes, (unit, rows) in zip(row_of_axes(figure, len(units)), units, strict=True):
        rows = rows.head(MOST_REGIONS)
        labels = rows["measure"].map(name_of)
        if table["arm"].nunique() > 1:
            labels += ", " + rows["arm"]
        stars = np.where(rows["p_familywise"] <= STANDS_OUT_P, " *", "")
        draw_intervals(axes, rows, "change", labels + stars, 0)
        axes.set(xlabel=f"Difference in rate, {unit}")
    return figure


def brain(table: pd.DataFrame) -> Figure | None:
    """The evidence in each region of the built-in atlas, or None if the measures are of none."""
    from bids_msresponse.io import resources  # These load the imaging libraries.
    from bids_msresponse.reports.slices import grey, strip, tinted

    atlas, benefit = resources.atlas(), table.groupby("measure")["benefit_z"].mean()
    kinds = {}
    for title, prefix in (("Volume", "vol"), ("Disconnection", "disc")):
        z = np.full(256, np.nan)
        for region in atlas.regions:
            z[region.index] = benefit.get(f"{prefix}_{unsided(region.key)}", np.nan)
        if np.isfinite(z).any():
            kinds[title] = z[strip(atlas.labels, nearest=True)]
    if not kinds:
        return None
    figure, scale = Figure((11, 0.4 + 1.7 * len(kinds))), Normalize(-STRONGEST_Z, STRONGEST_Z)
    panels = figure.subplots(len(kinds), squeeze=False)[:, 0]
    background = grey(strip(resources.template_t1w()), 1)
    for axes, (title, z) in zip(panels, kinds.items(), strict=True):
        shares = np.asarray(scale(np.nan_to_num(z)))
        axes.imshow(tinted(background, shares, "RdBu", 0.85 * np.isfinite(z)))
        axes.set_title(title)
        axes.set_axis_off()
    label = "z: faster (red), slower (blue)"
    figure.colorbar(ScalarMappable(scale, "RdBu"), ax=panels, label=label, pad=0.01)
    return figure


def sites(table: pd.DataFrame) -> Figure:
    """Each site's effect."""
    figure = Figure((6, 1.2 + 0.2 * len(table)))
    axes = figure.subplots()
    draw_intervals(axes, table, "effect", table["site"], 0)
    axes.set(xlabel="Effect along the other sites' pattern, in a visit's noise a year")
    return figure


def draw_against_patients(axes: Axes, rows: pd.DataFrame, value: str, by: str) -> None:
    """Draw a curve of `value` for each value of the column `by`, with its limits as a band."""
    for number, (name, curve) in enumerate(rows.groupby(by, sort=False)):
        colour, style = PALETTE[number % len(PALETTE)], LINES[number % len(LINES)]
        axes.plot(curve["patients"], curve[value], style, color=colour, label=name_of(str(name)))
        limits = curve[f"{value}_low"], curve[f"{value}_high"]
        axes.fill_between(curve["patients"], *limits, alpha=0.08, linewidth=0, color=colour)
    axes.set(xlabel="Patients", ylabel=name_of(value), xscale="log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter("")


def power(table: pd.DataFrame) -> Figure | None:
    """Power against patients for the first kind of trial, in a panel for each slowing."""
    if table.empty:
        return None
    table = table[table["design"] == table["design"].iloc[0]]
    table = table.drop_duplicates(["end_point", "slowing", "patients"])
    cases = list(table.groupby("slowing", sort=False, dropna=False))[:3]
    figure = Figure((11, 3.2))
    for axes, (_, rows) in zip(row_of_axes(figure, len(cases)), cases, strict=True):
        draw_against_patients(axes, rows, "power", "end_point")
        case = sized_for(rows["slowing"].iloc[0])
        axes.set_title(f"{name_of(rows['design'].iloc[0])}, {case}")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(fontsize=7, loc="lower right")
    return figure
