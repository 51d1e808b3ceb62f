"""Putting the group page together, and writing its figures as SVG files."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from matplotlib.figure import Figure

from bids_msresponse.cohort.eligibility import provenance
from bids_msresponse.io.files import write_text
from bids_msresponse.methods import methods_of
from bids_msresponse.reports import words
from bids_msresponse.reports.group_page import cohort_figures, effect_figures, model_figures
from bids_msresponse.reports.group_page.tables import answer_tables, other_tables
from bids_msresponse.reports.page import data_uri, render, styled, svg
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.model import Model
from bids_msresponse.stats.classifiers.scoring import NO_RESPONSE
from bids_msresponse.stats.results import Results

Drawn = Iterator[tuple[str, Figure | None]]
"""Figures by the names of their files. One is None where its table has nothing to show."""


def _of_the_answer(results: Results) -> Drawn:
    if results.effects and results.wording:
        comparator = results.wording.comparator
        yield "effects", effect_figures.forest(results.tables["effects"], comparator)


def _of_the_evidence(results: Results) -> Drawn:
    checks = results.checks
    yield "flow", cohort_figures.flow(results)
    if checks.balance is not None and checks.propensity is not None:
        yield "balance", cohort_figures.balance(checks.balance, checks.propensity)
    if results.course is not None:
        yield "course", effect_figures.course(results.course, len(results.groups) > 1)
    if results.regions is not None:
        yield "regions", effect_figures.regions(results.regions)
        # The atlas is for non-commercial use, and another tool's regions are not its regions.
        if "volumes_from" not in provenance(results.cohort):
            yield "brain", effect_figures.brain(results.regions)
    if results.subgroups is not None:
        yield "subgroups", effect_figures.subgroups(results.subgroups)
    if results.sites:
        yield "sites", effect_figures.sites(results.sites.table)
    if results.trials:
        yield "trial", effect_figures.power(results.trials.power)
    yield "timeline", cohort_figures.timeline(results.cohort)


def _of_the_models(results: Results, saved: Model | None) -> Drawn:
    if saved and results.scores is not None:
        yield "scores", model_figures.scores(results.scores, saved.reference)
    if results.comparison:
        yield "models", model_figures.models(results.comparison.models, results.comparison.roc)
    if paper := results.paper:
        yield "models", model_figures.models(paper.models, paper.figure1_roc)
        yield "paper_regions", model_figures.paper_regions(paper.figure2_regions, stepwise=False)
        yield "paper_selection", model_figures.paper_regions(paper.figure3_selection, stepwise=True)
        yield "paper_trials", model_figures.paper_trials(paper.figure5_trials)


def _write_figures(drawn: Drawn, synthetic: bool, folder: Path) -> dict[str, str]:
    """Write each figure in `folder`, and return it in the form that the page embeds."""
    pictures = {}
    with styled():
        for name, figure in drawn:
            if not figure:
                continue
            if synthetic:
                figure.suptitle("Synthetic data", x=0.005, ha="left", color="grey", fontsize=8)
            content = svg(figure)
            write_text(content.decode(), folder / f"{name}.svg")
            pictures[name] = data_uri(content)
    return pictures


def write_group_report(
    results: Results,
    visits: pd.DataFrame,
    settings: Analysis,
    saved: Model | None,
    synthetic: bool,
    out: Path,
    staged: Path,
) -> None:
    """Write `group.html` and `group/figures` under `staged`.

    With `settings.primary_only`, that is the page's first screen.

    Parameters
    ----------
    visits
        All that were gathered, for their quality figures.
    saved
        The model that scored them, if any did.
    out
        The output folder, whose patients' pages are linked.
    """
    drawn, tables = [_of_the_answer(results)], answer_tables(results)
    if not settings.primary_only:
        drawn += [_of_the_evidence(results), _of_the_models(results, saved)]
        tables |= other_tables(results)
    pictures = _write_figures(chain(*drawn), synthetic, staged / "group" / "figures")
    quality = visits.filter(regex="^(site|participant_id|session_id|years_from_treatment|qc_.*)$")
    if "qc_status" in quality and quality["qc_status"].notna().any():
        quality = quality.sort_values("qc_status", kind="stable")
        tables["quality"] = quality.rename(columns=lambda n: words.name_of(n.removeprefix("qc_")))
    pages = {path.stem: quote(path.name) for path in out.glob("sub-*.html")}
    question = results.wording.question if results.wording else "Response to treatment"
    stated = results.cohort.dropna(axis=1, how="all")
    page = render(
        "group.html",
        title="Patients' scores" if saved else question,
        synthetic=synthetic,
        results=results,
        tables=tables,
        pictures=pictures,
        settings=settings,
        scoring=saved is not None,
        methods=methods_of(results.design, settings, list(stated)),
        made_with=provenance(results.cohort),
        pages=pages if visits["site"].nunique() == 1 else {},
        words=words,
        no_response=NO_RESPONSE,
    )
    write_text(page, staged / "group.html")
