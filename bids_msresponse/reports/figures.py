"""The group page's figures. Each takes result tables and draws nothing else."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from bids_msresponse.cohort.acquisitions import acquisition_names
from bids_msresponse.cohort.measures import unsided
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.io import resources
from bids_msresponse.reports.page import BLUE, PALETTE, VERMILION
from bids_msresponse.reports.slices import grey, strip, tinted

MOST_REGIONS, MOST_PATIENTS = 15, 300
MARKERS = "osD^vP*X"
LINES = ("-", "--", "-.", ":")
STRONGEST_Z = 5


def _intervals(
    axes: Axes, table: pd.DataFrame, value: str, labels: pd.Series, reference: float
) -> None:
    rows = np.arange(len(table))
    axes.hlines(rows, table["low"], table["high"], color=BLUE)
    axes.plot(table[value], rows, "o", color=BLUE, markersize=4, label="Observed")
    axes.axvline(reference, color="grey", linewidth=0.8)
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(table) - 0.5, -0.5)


def timeline(cohort: pd.DataFrame) -> Figure:
    first = cohort.groupby(PATIENT_KEY)["years_from_treatment"].transform("min")
    cohort = cohort.assign(first=first, acquisition=acquisition_names(cohort)).sort_values(
        ["first", *PATIENT_KEY]
    )
    number = cohort.groupby(PATIENT_KEY, sort=False).ngroup()
    step = number.max() // MOST_PATIENTS + 1
    cohort = cohort.assign(row=number + 1)[number % step == 0]
    figure = Figure((9, min(2 + cohort["row"].nunique() / 30, 8)))
    axes, spans = (
        figure.subplots(),
        cohort.groupby("row")["years_from_treatment"].agg(["min", "max"]),
    )
    axes.hlines(spans.index, spans["min"], spans["max"], color="lightgrey", linewidth=0.8, zorder=0)
    rank = cohort["acquisition"].map(
        {a: k for k, a in enumerate(cohort["acquisition"].value_counts().index)}
    )
    for k, rows in cohort.groupby(np.minimum(rank, len(PALETTE) - 1)):
        label = f"Acquisition {k + 1}" + (
            "" if rows["acquisition"].nunique() == 1 else " and others"
        )
        axes.scatter(
            rows["years_from_treatment"],
            rows["row"],
            10,
            PALETTE[k],
            marker=MARKERS[k],
            label=label,
        )
    axes.axvline(0, color="black", linewidth=1)
    axes.set(
        xlabel="Years from treatment",
        ylabel="Patient" + (f" (one in {step} shown)" if step > 1 else ""),
    )
    figure.legend(loc="outside right upper")
    return figure


def models(table: pd.DataFrame, roc: pd.DataFrame) -> Figure:
    figure = Figure((10, 1.5 + 0.17 * max(len(table), 15)))
    curves, axes = figure.subplots(1, 2)
    for style, (name, curve) in zip(LINES, roc.groupby("model"), strict=False):
        curves.plot(curve["false_positive_rate"], curve["true_positive_rate"], style, label=name)
    curves.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    curves.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
    curves.legend(loc="lower right")
    _intervals(axes, table, "auc", table["name"], 0.5)
    axes.plot(
        table["null_auc"],
        np.arange(len(table)),
        "x",
        color=VERMILION,
        label="With the effect removed",
    )
    axes.set(xlabel="AUC")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure


def regions(table: pd.DataFrame) -> Figure:
    figure, units = Figure((11, 3.8)), list(table.groupby("unit"))
    units = [(unit, rows) for unit, rows in units if len(rows) > 1] or units
    for axes, (unit, rows) in zip(
        figure.subplots(1, len(units), squeeze=False)[0], units, strict=True
    ):
        rows = rows.head(MOST_REGIONS)
        _intervals(
            axes,
            rows,
            "change",
            rows["measure"] + np.where(rows["p_familywise"] <= 0.05, " *", ""),
            0,
        )
        axes.set(xlabel=f"Change in rate ({unit})")
    return figure


def brain(table: pd.DataFrame) -> Figure | None:
    """None unless the measures are regions of the built-in atlas."""
    atlas, benefit = resources.atlas(), table.set_index("measure")["benefit_z"]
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
    panels, background = (
        figure.subplots(len(kinds), squeeze=False)[:, 0],
        grey(strip(resources.template_t1w()), 1),
    )
    for axes, (title, z) in zip(panels, kinds.items(), strict=True):
        axes.imshow(
            tinted(background, np.asarray(scale(np.nan_to_num(z))), "RdBu", 0.85 * np.isfinite(z))
        )
        axes.set_title(title)
        axes.set_axis_off()
    figure.colorbar(
        ScalarMappable(scale, "RdBu"), ax=panels, label="z: faster (red), slower (blue)", pad=0.01
    )
    return figure


def paper_regions(table: pd.DataFrame, stepwise: bool) -> Figure | None:
    """Each region alone, with its better classifier; or the forest's forward selection."""
    table = table[table["predictors"] != "global"]
    if table.empty:
        return None
    if stepwise:
        table = table[table["classifier"] == "ert"]
    else:
        table = table.sort_values("auc", ascending=False).drop_duplicates("measure")
    figure, sets = Figure((11, 3.8)), list(table.groupby("predictors"))
    for axes, (name, rows) in zip(
        figure.subplots(1, len(sets), squeeze=False)[0], sets, strict=True
    ):
        rows = rows.head(MOST_REGIONS)
        _intervals(axes, rows, "auc", ("+ " if stepwise else "") + rows["measure"], 0.5)
        axes.set(title=name, xlabel="Mean AUC over splits")
    return figure


def course(table: pd.DataFrame) -> Figure | None:
    measures = list(table.groupby("measure", sort=False))
    if not measures:
        return None
    figure = Figure((11, 2.8))
    for axes, (name, rows) in zip(
        figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True
    ):
        for marker, (group, curve) in zip(MARKERS, rows.groupby("group"), strict=False):
            axes.plot(
                curve["years"], 100 * curve["change"], marker=marker, markersize=3, label=group
            )
        axes.axvline(0, color="black", linewidth=1)
        axes.set(title=name, xlabel="Years from treatment", ylabel="Change from the start (× 100)")
        if rows["group"].nunique() > 1:
            axes.legend()
    return figure


def sites(table: pd.DataFrame) -> Figure:
    figure = Figure((6, 1.2 + 0.2 * len(table)))
    axes = figure.subplots()
    _intervals(axes, table, "effect", table["site"], 0)
    axes.set(xlabel="Effect along the other sites' pattern")
    return figure


def trials(table: pd.DataFrame) -> Figure:
    """Power for each design, and the odds ratio."""
    designs = (
        list(table.groupby("design")) if "design" in table else [("Fisher's exact test", table)]
    )
    figure = Figure((11, 3.4))
    *panels, odds = figure.subplots(1, len(designs) + 1)
    curves: list[tuple] = [
        (axes, "power", *design) for axes, design in zip(panels, designs, strict=True)
    ]
    for axes, value, title, rows in [*curves, (odds, "odds_ratio", "Odds ratio", designs[0][1])]:
        for style, (name, curve) in zip(LINES, rows.groupby("model", sort=False), strict=False):
            (line,) = axes.plot(curve["patients"], curve[value], style, label=name)
            axes.fill_between(
                curve["patients"],
                curve[f"{value}_low"],
                curve[f"{value}_high"],
                alpha=0.1,
                linewidth=0,
                color=line.get_color(),
            )
            if value == "power" and "null_power" in curve:
                axes.plot(
                    curve["patients"],
                    curve["null_power"],
                    "x",
                    color=line.get_color(),
                    markersize=3,
                    label="with the effect removed",
                )
        axes.set(
            title=title,
            xlabel="Patients",
            ylabel=value.replace("_", " ").capitalize(),
            xscale="log",
        )
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.xaxis.set_minor_formatter("")
    panels[0].legend(fontsize=7)
    return figure


def scores(table: pd.DataFrame, reference: dict[str, list[float]]) -> Figure:
    table = table.head(MOST_PATIENTS // 5)
    figure = Figure((7, 1.4 + 0.2 * len(table)))
    axes = figure.subplots()
    _intervals(axes, table, "score", table["participant_id"] + " " + table["period"], 0)
    for colour, hatch, (name, (mean, sd)) in zip(
        PALETTE[1:], ("//", "\\\\"), reference.items(), strict=False
    ):
        axes.axvspan(
            mean - sd,
            mean + sd,
            color=colour,
            alpha=0.15,
            hatch=hatch,
            label=f"Reference, {name} (± 1 SD)",
        )
    axes.set(xlabel="Score (higher is more like treated)")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
