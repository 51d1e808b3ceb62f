"""The figures of who was analysed: their flow, their visits, and how alike the groups are."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_msresponse.cohort.acquisitions import acquisition_names
from bids_msresponse.cohort.eligibility import LeftOut
from bids_msresponse.cohort.schema import PATIENT_KEY, VISIT_KEY
from bids_msresponse.reports.page import BLUE, MARKERS, PALETTE, VERMILION
from bids_msresponse.reports.words import cohort_size, counted, name_of
from bids_msresponse.stats.results import Results

MOST_PATIENTS = 300
USUAL_IMBALANCE = 0.1
CAUSES = {
    LeftOut.QUALITY: "failed quality control",
    LeftOut.STALE: "scans changed since measured",
    LeftOut.STEROIDS: "soon after steroids",
    LeftOut.AFTER_TREATMENT: "after treatment stopped",
    LeftOut.NO_TIME_ZERO: "never eligible",
}
"""Where a cause's own name does not say it."""
BOX = {"boxstyle": "round,pad=0.5", "facecolor": "#eef5fa", "edgecolor": BLUE}


def flow(results: Results) -> Figure:
    """Patients and visits from the sources to the groups, with why the others went."""
    gone = results.left_out
    whole = gone["session_id"].isna()
    everyone = pd.concat([results.cohort[VISIT_KEY], gone[VISIT_KEY]]).drop_duplicates()
    reasons = [
        f"{counted(len(rows), 'patient' if patients else 'visit')}: "
        + CAUSES.get(LeftOut(str(cause)), str(cause).replace("_", " "))
        for (patients, cause), rows in gone.groupby([whole, "cause"])
    ]
    middle = 0.65 + 0.18 * max(len(reasons), 1)
    figure = Figure((9, middle + 1.5))
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(-0.85, middle + 0.65))
    axes.set_axis_off()

    def box(x: float, y: float, text: str, ha: str = "center") -> None:
        axes.text(x, y, text, ha=ha, va="center", multialignment=ha, bbox=BOX)

    top = middle + 0.4
    box(0.4, top, f"On record: {cohort_size(everyone)}")
    axes.plot([0.4, 0.4, np.nan, 0.4, 0.55], [top, 0.1, np.nan, *[top / 2] * 2], color=BLUE, lw=1)
    box(0.55, top / 2, "\n".join(["Not used", *(reasons or ["none"])]), "left")
    box(0.4, 0.1, f"Analysed: {cohort_size(results.contributing)}")
    spread = (np.arange(len(results.groups)) - (len(results.groups) - 1) / 2) * 0.8
    centres = 0.4 + spread / max(len(spread), 3)
    for x, (name, count) in zip(centres, results.groups.items(), strict=True):
        axes.plot([0.4, x], [0.1, -0.55], color=BLUE, lw=1)
        box(x, -0.55, f"{name}\n{counted(count, 'patient')}")
    return figure


def balance(table: pd.DataFrame, chances: pd.DataFrame) -> Figure:
    """The standardised differences before and after weighting, and the groups' overlap."""
    table = table.sort_values("smd_before", key=np.abs)
    figure, rows = Figure((11, 1.2 + 0.17 * len(table))), np.arange(len(table))
    axes, overlap = figure.subplots(1, 2, width_ratios=(3, 2))
    axes.axvspan(-USUAL_IMBALANCE, USUAL_IMBALANCE, color="#eeeeee")
    axes.plot(table["smd_before"], rows, "x", color=VERMILION, label="Before weighting")
    axes.plot(table["smd_after"], rows, "o", color=BLUE, markersize=4, label="After")
    axes.set_yticks(rows, table["covariate"].map(name_of), fontsize=8)
    axes.set(xlabel="Starters less comparators, in standard deviations", ylim=(-1, len(rows)))
    axes.legend(loc="lower right")
    edges = [*chances["chance_from"], 1]
    for group, label, colour in (
        ("treated", "Starters", BLUE),
        ("comparator", "Comparators", "grey"),
    ):
        share = 100 * chances[group] / chances[group].sum()
        overlap.stairs(share, edges, fill=True, alpha=0.45, color=colour, label=label)
    overlap.set(xlabel="Chance of starting, from the history", ylabel="% of the group's time zeros")
    overlap.legend()
    return figure


def timeline(cohort: pd.DataFrame) -> Figure | None:
    """Each timed patient's visits, marked by their acquisition."""
    cohort = cohort.dropna(subset="years_from_treatment")
    if cohort.empty:
        return None
    first = cohort.groupby(PATIENT_KEY)["years_from_treatment"].transform("min")
    cohort = cohort.assign(first=first, acquisition=acquisition_names(cohort))
    cohort = cohort.sort_values(["first", *PATIENT_KEY])
    number = cohort.groupby(PATIENT_KEY, sort=False).ngroup()
    step = int(number.max()) // MOST_PATIENTS + 1
    cohort = cohort.assign(row=number + 1)[number % step == 0]
    figure = Figure((9, min(2 + cohort["row"].nunique() / 30, 8)))
    axes = figure.subplots()
    spans = cohort.groupby("row")["years_from_treatment"].agg(["min", "max"])
    axes.hlines(spans.index, spans["min"], spans["max"], color="lightgrey", linewidth=0.8, zorder=0)
    commonest = cohort["acquisition"].value_counts().index
    rank = commonest.get_indexer(pd.Index(cohort["acquisition"]))
    for k, rows in cohort.groupby(np.minimum(rank, len(PALETTE) - 1)):
        label = f"Acquisition {k + 1}" + " and others" * (rows["acquisition"].nunique() > 1)
        years = rows["years_from_treatment"]
        axes.scatter(years, rows["row"], 10, PALETTE[k], marker=MARKERS[k], label=label)
    axes.axvline(0, color="black", linewidth=1)
    ylabel = "Patient" + f" (one in {step} shown)" * (step > 1)
    axes.set(xlabel="Years from treatment", ylabel=ylabel)
    figure.legend(loc="outside right upper")
    return figure
