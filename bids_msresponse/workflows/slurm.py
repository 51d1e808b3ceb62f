"""Patients as one SLURM job array, through submitit."""

import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from shutil import rmtree, which

import submitit
from submitit.core.utils import FailedJobError, pickle_load

from bids_msresponse.errors import InputError
from bids_msresponse.settings import PRIVATE
from bids_msresponse.workflows.executors import memory_mb
from bids_msresponse.workflows.job import Job, JobResult
from bids_msresponse.workflows.runner import process_patient

CPUS, MINUTES_PER_VISIT = 2, 10
MOST_TASKS = 1000
"""SLURM's default limit on an array. With more patients, a task takes several in turn."""
LOOK_SECONDS, ASK_SECONDS = 2, 30
"""Between looks for results on disk, and between questions to the scheduler."""
ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "TIMEOUT",
}
FORGOTTEN = "ENDED"
"""In place of the state of a task that SLURM no longer lists."""


def _task(jobs: list[Job]) -> list[JobResult]:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore a cancellation.
    return [process_patient(replace(job, threads=CPUS)) for job in jobs]


def _submit(
    batches: list[list[Job]], folder: Path, sbatch_args: str, most_running: int
) -> list[submitit.Job]:
    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name="bids-msresponse",
        cpus_per_task=CPUS,
        mem=f"{max(memory_mb(job) for batch in batches for job in batch)}M",
        time=MINUTES_PER_VISIT * max(sum(1 + len(j.visits) for j in batch) for batch in batches),
        array_parallelism=most_running,
        wckey=None,
        use_srun=False,
        # These lines follow submitit's own directives, and so override them.
        setup=[f"#SBATCH {' '.join(sbatch_args.splitlines())}"] if sbatch_args.strip() else [],
    )
    return executor.map_array(_task, batches)


def _states(array: str) -> dict[str, str] | None:
    """Return each task's state, or None if the scheduler does not answer.

    submitit would ask `sacct`, which a cluster without accounting lacks.
    """
    command = ["squeue", "--noheader", "--array", "--states=all", "--format=%i %T", "--jobs", array]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=4 * ASK_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    if listed.returncode:
        return {} if "Invalid job id" in listed.stderr else None
    return dict(line.split()[:2] for line in listed.stdout.splitlines() if " " in line.strip())


def _results(task: submitit.Job, jobs: list[Job], state: str) -> list[JobResult]:
    """Return what a task gave. If it died, its unfinished patients fail with SLURM's words."""
    if task.paths.result_pickle.exists():
        outcome, results = pickle_load(task.paths.result_pickle)
        if outcome == "success":
            return results
    log = (task.stderr() or "").strip().splitlines()
    said = [line for line in log if line.startswith(("slurmstepd", "srun"))] or log[-1:]
    why = (
        f"Its SLURM job {task.job_id} gave no result: {'; '.join([state, *said[-3:]])}. "
        f"See the logs in {task.paths.folder}."
    )
    return [
        JobResult(job.store.record().failures if job.is_current() else {job.participant: why})
        for job in jobs
    ]


def run_on_slurm(
    jobs: list[Job], sbatch_args: str, most_running: int, stepping: Callable[[Job], None]
) -> Iterator[tuple[Job, JobResult]]:
    """Yield each job with its result as it ends. The nodes must see the output folder.

    If this is interrupted, the array is cancelled.
    """
    if not (which("sbatch") and which("srun")):
        raise InputError(
            "--executor slurm needs sbatch and srun. Run it on a submit host, outside a container."
        )
    private = jobs[0].out / PRIVATE
    private.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir=private))
    batches = [jobs[first::MOST_TASKS] for first in range(min(len(jobs), MOST_TASKS))]
    try:
        tasks = _submit(batches, folder, sbatch_args, most_running)
    except FailedJobError as error:
        rmtree(folder)
        why = f"SLURM refused its job: {' '.join(str(error).split())}"
        yield from ((job, JobResult({job.participant: why})) for job in jobs)
        return
    waiting = dict(zip(tasks, batches, strict=True))
    array = tasks[0].job_id.partition("_")[0]
    asked, all_succeeded = time.monotonic(), True
    ended: dict[submitit.Job, str] = {}
    lost: dict[submitit.Job, str] = {}
    try:
        while waiting:
            time.sleep(LOOK_SECONDS)
            if time.monotonic() - asked >= ASK_SECONDS:
                # A result may take a while to show on a shared disk, so a task is given up only
                # at the question after the one that found it ended.
                lost = ended
                states = _states(array)
                asked = time.monotonic()
                if states is not None:
                    now = {task: states.get(task.job_id, FORGOTTEN) for task in waiting}
                    ended = {t: s for t, s in now.items() if s in ENDED or s == FORGOTTEN}
            for task in [t for t in waiting if t in lost or t.paths.result_pickle.exists()]:
                batch = waiting.pop(task)
                results = _results(task, batch, lost.get(task, "FAILED"))
                all_succeeded &= not any(result.failures for result in results)
                for job, result in zip(batch, results, strict=True):
                    stepping(job)
                    yield job, result
    finally:
        if waiting:
            with suppress(OSError):
                subprocess.run(["scancel", array], check=False)
    if all_succeeded:  # Otherwise the user needs the logs.
        rmtree(folder, ignore_errors=True)
