"""The participant level: plan, run what is out of date, and report what failed."""

import pandas as pd

from bids_msresponse.errors import EXIT_INCOMPLETE, EXIT_INPUT, EXIT_SYSTEM, InputError
from bids_msresponse.io import validator
from bids_msresponse.io.derivatives import remove_unused_atlases
from bids_msresponse.io.folders import check_destination, describe
from bids_msresponse.request import ParticipantRequest
from bids_msresponse.settings import DEFAULT_ATLAS
from bids_msresponse.workflows.console import say, showing_progress, warn
from bids_msresponse.workflows.executors import VISIT_SECONDS, run_locally, run_on_slurm, workers
from bids_msresponse.workflows.graph import Result
from bids_msresponse.workflows.plan import Job, Plan, make_plan
from bids_msresponse.workflows.summary import refresh_summary


def _show(plan: Plan, request: ParticipantRequest) -> None:
    slopes = {"pre": 0, "post": 0}
    for job in plan.jobs:
        years = job.clinical["years_from_treatment"]
        slopes["pre"] += years[years <= 0].nunique() > 1
        slopes["post"] += years[years > 0].nunique() > 1
        for visit, time in zip(job.visits, years, strict=True):
            when = "no time from treatment" if pd.isna(time) else f"{time:+.2f} years"
            used = [
                p.name if p else f"no {k}" for k, p in (("T1w", visit.t1w), ("FLAIR", visit.flair))
            ]
            used += [visit.lesions.name] if visit.lesions else []
            say(f"{visit.name} ({when}): {', '.join(used)}")
    untimed = sum(job.clinical["years_from_treatment"].isna().sum() for job in plan.jobs)
    todo = [job for job in plan.jobs if not job.is_current()]
    seconds = VISIT_SECONDS * sum(len(job.visits) for job in todo)
    minutes = seconds / 60 / workers(todo, request.n_cpus, request.mem_mb)
    say(
        f"{len(plan.jobs)} patients, {sum(len(job.visits) for job in plan.jobs)} visits, "
        f"{untimed} without timing."
    )
    say(f"{slopes['pre']} patients will have a pre slope and {slopes['post']} a post slope.")
    say(f"{len(todo)} patients to process: about {minutes:.0f} minutes on {request.n_cpus} cores.")
    if untimed:
        say(
            "For group, add acq_time to the sessions files and treatment_start to participants.tsv."
        )


def _run(jobs: list[Job], request: ParticipantRequest) -> list[Result]:
    results, done = [], 0
    on_slurm = request.executor == "slurm"
    steps = len(jobs) if on_slurm else sum(len(job.visits) + 1 for job in jobs)
    with showing_progress() as progress:

        def stepping(job: Job) -> None:
            nonlocal done
            done += 1
            progress(f"Steps (now {job.participant})", done, steps)

        if on_slurm:
            finished = run_on_slurm(jobs, request.sbatch_args, stepping)
        else:
            finished = run_locally(jobs, request.n_cpus, request.mem_mb, stepping, request.verbose)
        for job, result in finished:
            results.append(result)
            say(
                f"{job.participant} {'has failures' if result.failures else 'is done'} "
                f"({len(results)} of {len(jobs)})."
            )
    return results


def run_participant(request: ParticipantRequest) -> int:
    check_destination(request.out, request.source)
    if request.work_dir:
        check_destination(request.work_dir, request.source, work=True)
    plan = make_plan(request)
    if plan.fatal:
        raise InputError("\n".join(plan.fatal + plan.problems))
    if not request.skip_bids_validator:
        for remark in validator.remarks(request.source, [job.participant for job in plan.jobs]):
            warn(remark)
    if request.dry_run:
        _show(plan, request)
    for problem in plan.problems:
        warn(f"problem: {problem}")
    if request.dry_run:
        return EXIT_INPUT if plan.problems else 0

    if plan.jobs:
        made_with = plan.jobs[0].provenance | {"output_space": request.processing.output_space}
        describe(request.out, request.source, made_with)
    current = {job for job in plan.jobs if job.is_current()}
    for job in current:
        refresh_summary(job)
    results = [Result(job.store.record().failures) for job in current]
    say(f"{len(plan.jobs) - len(current)} patients to process, {len(current)} up to date.")
    if todo := [job for job in plan.jobs if job not in current]:
        results += _run(todo, request)
        remove_unused_atlases(request.out, todo[0].atlas.name if todo[0].atlas else DEFAULT_ATLAS)
    failures = plan.untimed | {name: why for r in results for name, why in r.failures.items()}
    failures |= dict.fromkeys(plan.without_scans, "It has no T1w or FLAIR scan.")
    for name, why in sorted(failures.items()):
        warn(f"failed: {name}: {why}")
    if any(result.system_fault for result in results):
        return EXIT_SYSTEM
    return EXIT_INCOMPLETE if failures else 0
