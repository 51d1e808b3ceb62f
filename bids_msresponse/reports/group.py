"""The group page, and its figures as SVG files."""

from pathlib import Path
from urllib.parse import quote

import pandas as pd
from matplotlib.figure import Figure

from bids_msresponse.cohort.eligibility import provenance
from bids_msresponse.io.files import write_text
from bids_msresponse.reports import figures
from bids_msresponse.reports.page import data_uri, render, styled, svg
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.model import Model
from bids_msresponse.stats.results import Results


def _draw(tables: dict[str, pd.DataFrame], saved: Model | None) -> dict[str, Figure | None]:
    drawn: dict[str, Figure | None] = {}
    if len(timed := tables["cohort"].dropna(subset="years_from_treatment")):
        drawn["timeline"] = figures.timeline(timed)
    if saved:
        drawn["scores"] = figures.scores(tables["scores"], dict(saved.reference))
    if "models" in tables:
        drawn["models"] = figures.models(
            tables["models"], tables.get("roc", tables.get("paper/figure1_roc"))
        )
    if "regions" in tables:
        drawn |= {
            "regions": figures.regions(tables["regions"]),
            "brain": figures.brain(tables["regions"]),
        }
    if "paper/figure2_regions" in tables:
        drawn["paper_regions"] = figures.paper_regions(
            tables["paper/figure2_regions"], stepwise=False
        )
        drawn["paper_selection"] = figures.paper_regions(
            tables["paper/figure3_selection"], stepwise=True
        )
        drawn["paper_trials"] = figures.trials(tables["paper/figure5_trials"])
    for name, draw in (
        ("course", figures.course),
        ("sites", figures.sites),
        ("trial", figures.trials),
    ):
        if name in tables:
            drawn[name] = draw(tables[name])
    return drawn


def write_group_report(
    results: Results,
    visits: pd.DataFrame,
    settings: Analysis,
    saved: Model | None,
    synthetic: bool,
    out: Path,
    staged: Path,
) -> None:
    """`visits` are all that were gathered, and `saved` is the model that scored them, if any."""
    pictures = {}
    with styled():
        for name, figure in _draw(results.tables, saved).items():
            if figure:
                if synthetic:
                    figure.suptitle("Synthetic data", x=0.005, ha="left", color="grey", fontsize=8)
                content = svg(figure)
                write_text(content.decode(), staged / "group" / "figures" / f"{name}.svg")
                pictures[name] = data_uri(content)
    quality = visits.filter(regex="^(site|participant_id|session_id|years_from_treatment|qc_.*)$")
    if "qc_status" in quality:
        quality = quality.sort_values("qc_status", kind="stable")
    pages = {path.stem: quote(path.name) for path in out.glob("sub-*.html")}
    page = render(
        "group.html",
        title="Patients' scores" if saved else "Response to treatment",
        synthetic=synthetic,
        summary=results.summary,
        tables=results.tables,
        pictures=pictures,
        settings=settings,
        scoring=saved is not None,
        made_with=provenance(results.tables["cohort"]),
        quality=quality.rename(columns=lambda name: name.removeprefix("qc_")),
        pages=pages if visits["site"].nunique() == 1 else {},
    )
    write_text(page, staged / "group.html")
