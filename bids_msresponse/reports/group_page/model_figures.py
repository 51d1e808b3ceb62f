"""The figures of the classifiers, as in Kanber et al. 2019, and of patients' scores."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_msresponse.reports.group_page.effect_figures import (
    MOST_REGIONS,
    draw_against_patients,
    draw_intervals,
    row_of_axes,
)
from bids_msresponse.reports.page import GREEN, LINES, VERMILION
from bids_msresponse.reports.words import name_of
from bids_msresponse.stats.classifiers.model import Reference

MOST_SCORES = 60


def models(table: pd.DataFrame, roc: pd.DataFrame) -> Figure:
    """The mean ROC curves, and each model's AUC beside its AUC with the effect removed."""
    figure = Figure((10, 1.5 + 0.17 * max(len(table), 15)))
    curves, axes = figure.subplots(1, 2)
    for style, (name, curve) in zip(LINES, roc.groupby("model"), strict=False):
        points = curve["false_positive_rate"], curve["true_positive_rate"]
        curves.plot(*points, style, label=name_of(str(name)))
    curves.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    curves.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    curves.legend(loc="lower right", fontsize=7)
    draw_intervals(axes, table, "auc", table["name"].map(name_of), 0.5)
    rows = np.arange(len(table))
    axes.plot(table["null_auc"], rows, "x", color=VERMILION, label="With the effect removed")
    axes.set(xlabel="AUC")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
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
    for axes, (name, rows) in zip(row_of_axes(figure, len(sets)), sets, strict=True):
        rows = rows.head(MOST_REGIONS)
        draw_intervals(axes, rows, "auc", "+ " * stepwise + rows["measure"].map(name_of), 0.5)
        axes.set(title=name_of(str(name)), xlabel="Mean AUC over splits")
    return figure


def paper_trials(table: pd.DataFrame) -> Figure:
    """The power of Fisher's exact test, and the odds ratio, against patients."""
    figure = Figure((11, 3.4))
    power, odds = figure.subplots(1, 2)
    draw_against_patients(power, table, "power", "model")
    draw_against_patients(odds, table, "odds_ratio", "model")
    label = "With the effect removed"
    power.plot(table["patients"], table["null_power"], "x", color="grey", markersize=3, label=label)
    power.legend(fontsize=7)
    return figure


def scores(table: pd.DataFrame, reference: Reference) -> Figure:
    """Each period's score, against the groups that the model was trained on."""
    table = table.head(MOST_SCORES)
    figure = Figure((7, 1.4 + 0.2 * len(table)))
    axes = figure.subplots()
    draw_intervals(axes, table, "score", table["participant_id"] + " " + table["period"], 0)
    styles = (VERMILION, "//"), (GREEN, "\\\\")
    for (colour, hatch), (name, (mean, sd)) in zip(styles, reference, strict=True):
        label = f"Reference, {name} (± 1 SD)"
        axes.axvspan(mean - sd, mean + sd, color=colour, alpha=0.15, hatch=hatch, label=label)
    axes.set(xlabel="Resemblance to the treated group's course")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
