"""The group level: gather, analyse, and replace the `group` folder."""

import argparse
from dataclasses import fields, replace
from pathlib import Path

import pandas as pd

from bids_msresponse import __version__
from bids_msresponse.cohort import pooling, reading, sources
from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json
from bids_msresponse.io.folders import check_destination, describe, is_synthetic
from bids_msresponse.io.names import select_labels
from bids_msresponse.io.store import Record, Store, files_under
from bids_msresponse.io.tables import write_table
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.analysis import Results, analyse, preview, score
from bids_msresponse.stats.model_file import read_model, write_model
from bids_msresponse.workflows.console import say, showing_progress, warn

SUMMARY = "group/summary.json"
ALWAYS_WRITTEN = (SUMMARY, "group/cohort.tsv", "group/left_out.tsv")
NAMED_ON_SCREEN = 20

# Measured by benchmarks/speed.py, with a margin.
BASE_MB, THREAD_MB_PER_1000_VISITS, MB_PER_1000_VISITS = 450, 15, 18


def _gather(args: argparse.Namespace) -> sources.Gathered:
    paths = [args.source, *args.pool]
    if len(set(paths)) < len(paths):
        raise InputError(f"{max(paths, key=paths.count)} is given twice. Give each source once.")
    sites = sources.site_names(paths) if args.pool else [reading.DEFAULT_SITE]
    found = {
        str(p): sources.gather(p, args.out, site) for p, site in zip(paths, sites, strict=True)
    }
    table = pooling.pool({name: gathered.table for name, gathered in found.items()})
    missing = pd.concat(gathered.missing for gathered in found.values())
    if args.exclude:
        table = sources.with_exclusions(table, args.exclude)
    if args.participant_label:
        present = pd.concat([table["participant_id"], missing["participant_id"]]).unique()
        wanted = select_labels(args.participant_label, list(present), "sub", args.source)
        table, missing = (t[t["participant_id"].isin(wanted)] for t in (table, missing))
    return sources.Gathered(table, missing, [p for g in found.values() for p in g.read])


def _threads(args: argparse.Namespace, visits: int) -> int:
    spare = args.mem_mb - BASE_MB - MB_PER_1000_VISITS * visits / 1000
    fitting = int(spare / (THREAD_MB_PER_1000_VISITS * max(visits, 1) / 1000))
    if fitting < 1:
        raise InputError(
            f"{visits} visits need more than {args.mem_mb} MB. Raise --mem-mb, or the job's memory."
        )
    return min(args.n_cpus, fitting)


def _write(results: Results, staged: Path) -> None:
    write_json(results.summary, staged / SUMMARY)
    for name, table in results.tables.items():
        write_table(
            reading.shareable(table) if name == "cohort" else table,
            staged / "group" / f"{name}.tsv",
        )
    if results.model:
        write_model(results.model, staged / "group" / "model.json")


def run_group(args: argparse.Namespace) -> int:
    check_destination(args.out, args.source if sources.is_dataset(args.source) else None)
    model = args.model and read_model(args.model)
    found = _gather(args)
    store = Store(args.out, "group")
    read = [*found.read, *filter(None, (args.model, args.exclude))]
    store.refuse_to_replace(read, [*store.record().files, *ALWAYS_WRITTEN])
    chosen = {f.name: getattr(args, f.name) for f in fields(Analysis)}
    settings = replace(Analysis(**chosen), n_cpus=_threads(args, len(found.table)))
    if args.dry_run:
        results = preview(found.table, settings)
    else:
        describe(args.out)
        with showing_progress() as progress:
            results = (
                score(found.table, model, settings)
                if model
                else analyse(found.table, settings, progress)
            )

    left_out = results.tables["left_out"] = pd.concat(
        [results.tables["left_out"], found.missing], ignore_index=True
    )
    failed = left_out[left_out["reason"].str.startswith(("quality", sources.NOT_PROCESSED))]
    for row in (left_out if args.dry_run else failed).fillna("").head(NAMED_ON_SCREEN).itertuples():
        warn(f"left out: {row.participant_id} {row.session_id}: {row.reason}")
    synthetic = any(map(is_synthetic, (args.source, *args.pool)))
    if synthetic:
        say("SYNTHETIC DATA: these results describe no real patient.")
    summary = results.summary
    say(
        f"{summary['patients']} patients, {summary['visits']} visits, {summary['design']} "
        f"design; {len(left_out)} patients or visits left out."
    )
    if args.dry_run:
        say(summary["reason"])
        return 0

    del chosen["n_cpus"]
    summary |= {"synthetic": synthetic, "version": __version__, "settings": chosen}
    summary["left_out"] = left_out.to_dict("records")
    with store.lock(), store.staging() as staged:
        _write(results, staged)
        if not settings.primary_only:
            # Plotting is slow to import.
            from bids_msresponse.reports.group import write_group_report

            write_group_report(results, found.table, settings, model, args.out, staged)
        store.refuse_to_replace(read, files_under(staged))
        store.publish(staged, Record("done"), SUMMARY)
    say(summary["reason"] if model else f"Verdict: {summary['verdict']}. {summary['reason']}")
    say(f"Results are in {args.out / 'group'}.")
    return 0
