"""The group level: gather, analyse, and replace the `group` folder."""

from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from bids_msresponse import __version__
from bids_msresponse.cohort import pooling, privacy, reading, sources
from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json
from bids_msresponse.io.folders import check_destination, describe, is_synthetic
from bids_msresponse.io.names import select_labels
from bids_msresponse.io.store import Record, Store, files_under
from bids_msresponse.io.tables import write_table
from bids_msresponse.parallel import Progress, silent
from bids_msresponse.request import GroupRequest
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.analysis import analyse, preview, score
from bids_msresponse.stats.classifiers.model import Model, read_model, write_model
from bids_msresponse.stats.results import Results
from bids_msresponse.workflows.console import say, showing_progress, warn

SUMMARY = "group/summary.json"
ALWAYS_WRITTEN = (SUMMARY, "group/cohort.tsv", "group/left_out.tsv")
NAMED_ON_SCREEN = 20

# Measured by benchmarks/speed.py, with a margin.
BASE_MB, THREAD_MB_PER_1000_VISITS, MB_PER_1000_VISITS = 450, 15, 18


def _gather(request: GroupRequest) -> sources.Gathered:
    given = [request.source, *request.pool]
    names = [s if isinstance(s, Path) else Path(f"site{k}") for k, s in enumerate(given, 1)]
    if len(set(names)) < len(names):
        raise InputError(f"{max(names, key=names.count)} is given twice. Give each source once.")
    sites = sources.site_names(names) if request.pool else [reading.DEFAULT_SITE]
    found = {
        str(name): sources.gather(source, request.out, site)
        for name, source, site in zip(names, given, sites, strict=True)
    }
    table = pooling.pool({name: gathered.table for name, gathered in found.items()})
    missing = pd.concat(gathered.missing for gathered in found.values())
    if request.exclude is not None:
        table = sources.with_exclusions(table, request.exclude)
    if request.participant_label:
        present = pd.concat([table["participant_id"], missing["participant_id"]]).unique()
        wanted = select_labels(request.participant_label, list(present), "sub", "The cohort")
        table, missing = (t[t["participant_id"].isin(wanted)] for t in (table, missing))
    return sources.Gathered(table, missing, [p for g in found.values() for p in g.read])


def prepare(request: GroupRequest) -> tuple[sources.Gathered, Analysis]:
    """The request's cohort, and its settings with as many threads as its memory allows."""
    found = _gather(request)
    thousands = max(len(found.table), 1) / 1000
    spare = request.mem_mb - BASE_MB - MB_PER_1000_VISITS * thousands
    fitting = int(spare / (THREAD_MB_PER_1000_VISITS * thousands))
    if fitting < 1:
        raise InputError(
            f"{len(found.table)} visits need more than {request.mem_mb} MB. Raise --mem-mb, or "
            "the job's memory."
        )
    return found, replace(request.analysis, n_cpus=min(request.n_cpus, fitting))


def answer(
    table: pd.DataFrame,
    settings: Analysis,
    model: Model | None,
    dry_run: bool,
    progress: Progress = silent,
) -> Results:
    """Who would be analysed, the scores under a saved `model`, or else the whole analysis."""
    if dry_run:
        return preview(table, settings)
    return score(table, model, settings) if model else analyse(table, settings, progress)


def _write(results: Results, staged: Path) -> None:
    write_json(results.summary, staged / SUMMARY)
    for name, table in results.tables.items():
        write_table(table, staged / "group" / f"{name}.tsv")
    if results.model:
        write_model(results.model, staged / "group" / "model.json")


def run_group(request: GroupRequest, out: Path) -> int:
    """Analyse the request's sources into the folder `out`, and return the exit status."""
    paths = [path for path in (request.source, *request.pool) if isinstance(path, Path)]
    check_destination(out, next(filter(sources.is_dataset, paths), None))
    model = read_model(request.model) if request.model else None
    found, settings = prepare(request)
    store = Store(out, "group")
    read = [*found.read, *(p for p in (request.model, request.exclude) if isinstance(p, Path))]
    store.refuse_to_replace(read, [*store.record().files, *ALWAYS_WRITTEN])
    if not request.dry_run:
        describe(out)
    with showing_progress() as progress:
        results = answer(found.table, settings, model, request.dry_run, progress)

    left_out = results.tables["left_out"] = pd.concat(
        [results.tables["left_out"], found.missing], ignore_index=True
    )
    failed = left_out[left_out["reason"].str.startswith(("quality", sources.NOT_PROCESSED))]
    for row in (
        (left_out if request.dry_run else failed).fillna("").head(NAMED_ON_SCREEN).itertuples()
    ):
        warn(f"left out: {row.participant_id} {row.session_id}: {row.reason}")
    synthetic = any(map(is_synthetic, paths))
    if synthetic:
        say("SYNTHETIC DATA: these results describe no real patient.")
    if settings.window:
        say(f"Visits are kept from {settings.window}.")
    summary = results.summary
    say(
        f"{summary['patients']} patients, {summary['visits']} visits, {summary['design']} "
        f"design; {len(left_out)} patients or visits left out."
    )
    if request.dry_run:
        say(summary["reason"])
        return 0

    chosen = {name: value for name, value in asdict(settings).items() if name != "n_cpus"}
    summary |= {"synthetic": synthetic, "version": __version__, "settings": chosen}
    labels = privacy.neutral_labels(pd.concat([found.table, found.missing]))
    for name in ("cohort", "left_out"):
        results.tables[name] = privacy.shareable(results.tables[name], labels)
    summary["left_out"] = results.tables["left_out"].to_dict("records")
    with store.lock(), store.staging() as staged:
        _write(results, staged)
        if not settings.primary_only:
            # Plotting is slow to import.
            from bids_msresponse.reports.group import write_group_report

            visits = privacy.shareable(found.table, labels)
            write_group_report(results, visits, settings, model, out, staged)
        store.refuse_to_replace(read, files_under(staged))
        store.publish(staged, Record("done"), SUMMARY)
    say(summary["reason"] if model else f"Verdict: {summary['verdict']}. {summary['reason']}")
    say(f"Results are in {out / 'group'}.")
    return 0
