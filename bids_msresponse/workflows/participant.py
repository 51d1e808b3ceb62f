"""The participant level: plan, run what is out of date, and report what failed."""

import math

import pandas as pd

from bids_msresponse.cohort.fingerprints import note_removed
from bids_msresponse.errors import EXIT_INCOMPLETE, EXIT_INPUT, EXIT_SYSTEM, InputError
from bids_msresponse.io.folders import check_destination, describe, remove_unused_atlases
from bids_msresponse.reports.words import counted
from bids_msresponse.request import ParticipantRequest
from bids_msresponse.settings import DEFAULT_ATLAS
from bids_msresponse.workflows.console import naming_ignored_columns, say, showing_progress, warn
from bids_msresponse.workflows.executors import VISIT_SECONDS, run_locally, workers
from bids_msresponse.workflows.job import Job, JobResult
from bids_msresponse.workflows.plan import Plan, make_plan
from bids_msresponse.workflows.summary import refresh_summary
from bids_msresponse.workflows.validation import validating


def _show(plan: Plan, request: ParticipantRequest) -> None:
    """For a dry run: list the visits, and say what will be measured and how long it will take."""
    slopes = {"pre": 0, "post": 0}
    for job in plan.jobs:
        years = job.clinical["years_from_treatment"]
        slopes["pre"] += years[years <= 0].nunique() > 1
        slopes["post"] += years[years > 0].nunique() > 1
        for visit, time in zip(job.visits, years, strict=True):
            when = "no time from treatment" if pd.isna(time) else f"{time:+.2f} years"
            say(f"{visit.name} ({when}): {', '.join(path.name for path in visit.inputs)}")
    untimed = sum((~job.timed).sum() for job in plan.jobs)
    todo = [job for job in plan.jobs if not job.is_current()]
    seconds = VISIT_SECONDS * sum(len(job.visits) for job in todo)
    minutes = seconds / 60 / workers(todo, request.n_cpus, request.mem_mb)
    visits = counted(sum(len(job.visits) for job in plan.jobs), "visit")
    say(f"{counted(len(plan.jobs), 'patient')}, {visits}, {untimed} without timing.")
    with_pre = counted(slopes["pre"], "patient")
    say(f"{with_pre} will have a pre slope and {slopes['post']} a post slope.")
    takes = f": about {counted(math.ceil(minutes), 'minute')} on {counted(request.n_cpus, 'core')}"
    say(f"{counted(len(todo), 'patient')} to process{takes if todo else ''}.")
    unordered = [job.participant for job in plan.jobs if len(job.visits) > 1 and not job.ordered]
    if unordered:
        say(f"New lesions need dates or numbered sessions, which {', '.join(unordered)} lack.")
    if untimed:
        say(
            "For group, add acq_time to the sessions files and treatment_start to participants.tsv."
        )


def _run(jobs: list[Job], request: ParticipantRequest) -> list[JobResult]:
    results, done = [], 0
    on_slurm = request.executor == "slurm"
    steps = len(jobs) if on_slurm else sum(len(job.visits) + 1 for job in jobs)
    with showing_progress() as progress:

        def stepping(job: Job) -> None:
            nonlocal done
            done += 1
            progress(f"Steps (now {job.participant})", done, steps)

        if on_slurm:
            from bids_msresponse.workflows.slurm import run_on_slurm

            finished = run_on_slurm(jobs, request.sbatch_args, request.max_jobs, stepping)
        else:
            finished = run_locally(jobs, request.n_cpus, request.mem_mb, stepping, request.verbose)
        for job, result in finished:
            results.append(result)
            outcome = "has failures" if result.failures else "is done"
            say(f"{job.participant} {outcome} ({len(results)} of {len(jobs)}).")
    return results


def _reported_plan(request: ParticipantRequest) -> Plan:
    """Make the plan, and say what stands in its way."""
    with naming_ignored_columns():
        plan = make_plan(request)
    if plan.fatal:
        raise InputError("\n".join(plan.fatal + plan.problems))
    if request.dry_run:
        _show(plan, request)
    for visit in plan.skipped:
        warn(f"not measured: {visit.name}: {visit.reason}")
    for name in plan.removed:
        warn(f"removed: {name} is no longer in the dataset. Its files stay, and are not analysed.")
    for problem in plan.problems:
        warn(f"problem: {problem}")
    return plan


def run_participant(request: ParticipantRequest) -> int:
    """Bring the outputs of the request's patients up to date, and return the exit status."""
    out = request.out
    check_destination(out, request.source)
    if request.work_dir:
        check_destination(request.work_dir, request.source, work=True)
    plan = _reported_plan(request)
    if request.dry_run:
        return EXIT_INPUT if plan.problems else 0

    if plan.jobs:
        made_with = plan.jobs[0].provenance | {"output_space": request.processing.output_space}
        describe(out, request.source, made_with)
    for name in plan.removed:
        note_removed(out, name)
    current = {job for job in plan.jobs if job.is_current()}
    for job in current:
        refresh_summary(job)
    results = [JobResult(job.store.record().failures) for job in current]
    outdated = counted(len(plan.jobs) - len(current), "patient")
    say(f"{outdated} to process, {len(current)} up to date.")
    if todo := [job for job in plan.jobs if job not in current]:
        with validating(request, [job.participant for job in todo]):
            results += _run(todo, request)
        remove_unused_atlases(out, todo[0].atlas.name if todo[0].atlas else DEFAULT_ATLAS)
    failures = list(plan.failures.items())
    for result in results:
        failures += result.failures.items()
    for name, why in sorted(failures):
        warn(f"failed: {name}: {why}")
    if any(result.system_fault for result in results):
        return EXIT_SYSTEM
    return EXIT_INCOMPLETE if failures else 0
