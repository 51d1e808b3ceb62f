"""The group level: gather, analyse, and replace the `group` folder."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from bids_msresponse import __version__
from bids_msresponse.cohort import privacy
from bids_msresponse.cohort.eligibility import LeftOut, provenance
from bids_msresponse.cohort.exclusions import store_exclusions
from bids_msresponse.cohort.gathering import Cohort, gather, request_dataset
from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json
from bids_msresponse.io.folders import COHORT, SUMMARY, check_destination, describe, group_outputs
from bids_msresponse.io.store import Record, Store, files_under
from bids_msresponse.io.tables import write_table
from bids_msresponse.parallel import Progress, silent
from bids_msresponse.reports.words import counted, interval, name_of, number
from bids_msresponse.request import GroupRequest
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.analysis import analyse, preview
from bids_msresponse.stats.classifiers.model import Model, read_model, write_model
from bids_msresponse.stats.results import Results
from bids_msresponse.stats.saved_model import score
from bids_msresponse.stats.trials.sizing import PRIMARY, TARGET_POWERS, TrialSizes
from bids_msresponse.workflows.console import naming_ignored_columns, say, showing_progress, warn

NAMED_ON_SCREEN = 20
BY_DESIGN = (
    LeftOut.WINDOW,
    LeftOut.AFTER_TREATMENT,
    LeftOut.STEROIDS,
    LeftOut.NO_SLOPE,
    LeftOut.NO_SCORE,
    LeftOut.NO_TIME_ZERO,
)
"""The causes for leaving a visit out that ask nothing of the user, so only a dry run names them."""
NAME_A_DRUG = "Name one of the treatments with --drug, to compare its starters with like patients."

# Measured by benchmarks/speed.py, with a margin.
PROCESS_MB, MB_PER_1000_VISITS = 450, 33


def prepare(request: GroupRequest) -> tuple[Cohort, Analysis]:
    """The request's cohort, and its settings with as many cores as its memory allows."""
    cohort = gather(request)
    fitting = int(request.mem_mb / (PROCESS_MB + MB_PER_1000_VISITS * len(cohort.table) / 1000))
    if fitting < 1:
        raise InputError(
            f"{len(cohort.table)} visits need more than {request.mem_mb} MB. Raise --mem-mb, or "
            "the job's memory."
        )
    cores = min(request.n_cpus, max(fitting - 1, 1))  # Several are processes beside this one.
    return cohort, replace(request.analysis, n_cpus=cores, plan_digest=request.plan_digest)


def _lacks_a_drug(results: Results, settings: Analysis) -> bool:
    """Whether there are treatments to choose from, and no start until one is named."""
    listed = results.drugs is not None and not results.drugs.empty
    return listed and not settings.drug and results.cohort["years_from_treatment"].count() == 0


def answer(
    cohort: Cohort,
    settings: Analysis,
    model: Model | None = None,
    dry_run: bool = False,
    progress: Progress = silent,
) -> Results:
    """Who would be analysed, the scores under a saved `model`, or else the whole analysis.

    Those left out include the visits that the sources have no measures for.
    """
    if dry_run:
        results = preview(cohort.table, settings)
    elif model:
        results = score(cohort.table, model, settings)
    else:
        results = analyse(cohort.table, settings, progress)
    if _lacks_a_drug(results, settings):
        results = replace(results, reason=NAME_A_DRUG)
    left_out = pd.concat([results.left_out, cohort.absent], ignore_index=True)
    return replace(results, left_out=left_out, plan_digest=settings.plan_digest)


def _files_read(request: GroupRequest, cohort: Cohort) -> list[Path]:
    """The tables of the sources, and every file that a flag names."""
    given: list = [source.file for source in cohort.sources]
    for flag in request.flags():
        value = getattr(request, flag.name, None)
        given += value if isinstance(value, tuple) else [value]
    return [path for path in given if isinstance(path, Path) and path.is_file()]


def _kept(cohort: Cohort, settings: Analysis, out: Path) -> list[str]:
    """The folder's cohort table, if it is the run's source and would lose no visit.

    It then stays as it is, and still describes the analysis beside it.
    """
    source, *others = cohort.sources
    own = source.file and (out / COHORT).exists() and source.file.samefile(out / COHORT)
    whole = own and not others and len(preview(cohort.table, settings).cohort) == len(source.table)
    return [COHORT] if whole else []


def _tell(results: Results, cohort: Cohort, settings: Analysis, everyone: bool) -> None:
    """Say who is in, and name those who are not: `everyone`, or those who need attention."""
    left_out, design = results.left_out, f", {results.design} design"
    if _lacks_a_drug(results, settings):
        left_out, design = left_out[left_out["cause"] != LeftOut.NO_TIME], ""
    named = left_out if everyone else left_out[~left_out["cause"].isin(BY_DESIGN)]
    for row in named.head(NAMED_ON_SCREEN).fillna("").itertuples():
        warn(f"left out: {row.participant_id} {row.session_id}: {row.reason}")
    if cohort.synthetic:
        say("SYNTHETIC DATA: these results describe no real patient.")
    made_with = provenance(results.cohort)
    if "volumes_from" in made_with and "atlas" not in made_with:
        say(f"Volumes are from {made_with['volumes_from']}. No non-commercial resource is used.")
    if settings.window:
        say(f"Visits are kept from {settings.window}.")
    admitted = f"{counted(results.patients, 'patient')}, {counted(results.visits, 'visit')}"
    units = "patient or visit" if len(left_out) == 1 else "patients or visits"
    say(f"{admitted}{design}; {len(left_out)} {units} left out.")
    if results.drugs is not None:
        say("Patients who had each treatment, and who could be compared, against staying:")
        say(results.drugs.to_string(index=False))
    if everyone and results.checks.eligibility is not None:
        say(results.checks.eligibility.to_string(index=False))


def _tell_sizes(trials: TrialSizes | None) -> None:
    """Say how many patients each kind of trial needs, if it is decided as the verdict is."""
    if trials is None or trials.needed.empty:
        say("No trial can be sized from these visits.")
        return
    power, needed = TARGET_POWERS[0], trials.needed
    say(f"Patients in all for {power:.0%} power, with 95% limits:")
    for _, row in needed[(needed["model"] == PRIMARY) & (needed["power"] == power)].iterrows():
        case = "the observed effect" if pd.isna(row["slowing"]) else f"{row['slowing']:.0%} slowing"
        patients = interval(*(number(row[name], 1) for name in ("patients", "low", "high")))
        say(f"  {name_of(row['design'])}, {case}: {patients}")


def _stage(
    results: Results,
    cohort: Cohort,
    settings: Analysis,
    model: Model | None,
    ignored: dict[str, list[str]],
    out: Path,
    staged: Path,
) -> None:
    """Write the results under `staged`, with nothing in them that must not leave the site."""
    labels = privacy.neutral_labels(pd.concat([cohort.table, cohort.absent]))
    results = replace(
        results,
        cohort=privacy.shareable(results.cohort, labels),
        left_out=privacy.shareable(results.left_out, labels),
    )
    for name, table in results.tables.items():
        write_table(table, staged / "group" / f"{name}.tsv")
    if results.model:
        write_model(results.model, staged / "group" / "model.json")
    # Plotting is slow to import, which the API and a dry run are spared.
    from bids_msresponse.reports.group_page.page import write_group_report

    status = cohort.table.reindex(columns=["qc_status"])["qc_status"]
    visits = privacy.shareable(cohort.table[status != "excluded"], labels)
    write_group_report(results, visits, settings, model, cohort.synthetic, out, staged)
    about = {
        "synthetic": cohort.synthetic,
        "version": __version__,
        "settings": {own.name: getattr(settings, own.name) for own in settings.flags()},
        "ignored_columns": ignored,
        "exclusions": len(cohort.exclusions),
        "left_out": results.left_out.to_dict("records"),
        "files": sorted([*files_under(staged), SUMMARY]),
    }
    write_json(results.summary | about, staged / SUMMARY)


def run_group(request: GroupRequest, out: Path) -> int:
    """Analyse the request's sources into the folder `out`, and return the exit status."""
    check_destination(out, request_dataset(request))
    model = read_model(request.model) if request.model else None
    with naming_ignored_columns() as ignored:
        cohort, settings = prepare(request)
    for remark in dict.fromkeys(remark for source in cohort.sources for remark in source.remarks):
        warn(remark)
    store = Store(out, "group")
    read, kept = _files_read(request, cohort), _kept(cohort, settings, out)
    store.refuse_to_replace(read, {*group_outputs(out), COHORT}.difference(kept))
    if request.dry_run:
        results = answer(cohort, settings, dry_run=True)
        _tell(results, cohort, settings, everyone=True)
        say(results.reason)
        return 0

    # What was learned of the cohort is stored first: it holds even if the analysis fails.
    describe(out)
    with store.lock():
        store_exclusions(cohort.exclusions, out)
        for source in cohort.sources:
            if source.changes and source.folder == out:
                source.changes.write(out)
    with showing_progress() as progress:
        results = answer(cohort, settings, model, progress=progress)
    _tell(results, cohort, settings, everyone=False)
    with store.lock(), store.staging() as staged:
        _stage(results, cohort, settings, model, ignored, out, staged)
        for name in kept:
            (staged / name).unlink()
        store.refuse_to_replace(read, files_under(staged))
        store.publish(staged, Record("done"), SUMMARY, group_outputs(out), kept)
    say(results.reason if model else f"Verdict: {results.verdict}. {results.reason}")
    if not model and (settings.slowing or (results.detected and settings.effect_fraction)):
        _tell_sizes(results.trials)
    say(f"Results are in {out / 'group'}.")
    return 0
