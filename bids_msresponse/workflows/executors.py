"""Where patients run: in watched processes on this machine, or as SLURM jobs."""

import multiprocessing
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from shutil import rmtree, which

import psutil
from nipype import Node

from bids_msresponse.errors import InputError
from bids_msresponse.settings import PRIVATE
from bids_msresponse.workflows.graph import JobResult, Step, new_workflow, on_end, process_patient
from bids_msresponse.workflows.plan import Job

# Measured by benchmarks/speed.py, with a margin.
PATIENT_MB, VISIT_MB = 2800, 120
VISIT_SECONDS = 35
SLURM_CPUS, SLURM_MINUTES_PER_VISIT = 2, 10


def memory_mb(job: Job) -> int:
    """The memory, in MB, that a patient's process needs."""
    return PATIENT_MB + VISIT_MB * len(job.visits)


def workers(jobs: list[Job], n_cpus: int, mem_mb: int) -> int:
    """How many of these patients can run at once; at least one."""
    return max(min(len(jobs), n_cpus, mem_mb // max(map(memory_mb, jobs), default=1)), 1)


def _work(job: Job, pipe: Connection, verbose: bool) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):
        pipe.send(process_patient(job, partial(pipe.send, None), verbose))


def _resident_mb(pid: int | None) -> int:
    try:
        return psutil.Process(pid).memory_info().rss >> 20
    except psutil.NoSuchProcess:
        return 0


def run_locally(
    jobs: list[Job], n_cpus: int, mem_mb: int, stepping: Callable[[Job], None], verbose: bool
) -> Iterator[tuple[Job, JobResult]]:
    """Run each patient in a process of their own, and yield each job with its result as it ends.

    nipype's MultiProc would wait for ever on a process that was killed. Here that patient fails,
    as does the largest one whenever all together pass `mem_mb`. `stepping` is told of each step.
    """
    context, slots = multiprocessing.get_context("spawn"), workers(jobs, n_cpus, mem_mb)
    waiting = sorted(jobs, key=lambda job: len(job.visits))  # The longest start first.
    running: dict[Connection, tuple[Job, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < slots:
                job, (ours, theirs) = (
                    replace(waiting.pop(), threads=n_cpus // slots),
                    context.Pipe(False),
                )
                running[ours] = job, context.Process(target=_work, args=(job, theirs, verbose))
                running[ours][1].start()
                theirs.close()
            ready = wait(list(running), timeout=0.2)
            for pipe in [pipe for pipe in running if pipe in ready]:
                job, process = running[pipe]
                try:
                    message = pipe.recv()
                except EOFError:
                    why = (
                        "Its process was killed, probably for memory. It needs about "
                        f"{memory_mb(job)} MB (--mem-mb)."
                    )
                    message = JobResult({job.participant: why})
                if message is None:
                    stepping(job)
                else:
                    process.join()
                    del running[pipe]
                    yield job, message
            used = {process: _resident_mb(process.pid) for _, process in running.values()}
            if used and sum(used.values()) + _resident_mb(None) > mem_mb:
                max(used, key=used.__getitem__).kill()
    finally:
        for _, process in running.values():
            process.kill()


def run_on_slurm(
    jobs: list[Job], sbatch_args: str, stepping: Callable[[Job], None]
) -> Iterator[tuple[Job, JobResult]]:
    """One job per patient, through nipype's plugin. The nodes must see the output folder."""
    if not which("sbatch"):
        raise InputError(
            "--executor slurm needs sbatch. Run it on a submit host, outside a container."
        )
    os.environ.setdefault("LOGNAME", "user")  # nipype names jobs after it, and fails without it.
    private = jobs[0].out / PRIVATE
    private.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir=private))
    workflow, nodes = new_workflow("patients", folder), {}
    workflow.config["execution"] |= {"stop_on_first_crash": False, "job_finished_timeout": 20}
    for number, job in enumerate(jobs):
        node = Node(
            Step(call=partial(process_patient, replace(job, threads=SLURM_CPUS))),
            f"patient{number}",
        )
        minutes = SLURM_MINUTES_PER_VISIT * (1 + len(job.visits))
        requests = f"--cpus-per-task={SLURM_CPUS} --mem={memory_mb(job)}M --time={minutes}"
        node.plugin_args = {"sbatch_args": f"{requests} {sbatch_args}".strip(), "overwrite": True}
        workflow.add_nodes([node])
        nodes[node.name] = job
    refusal = ""
    try:
        workflow.run("SLURM", on_end(lambda name: stepping(nodes[name])))
    except RuntimeError as error:  # A job that died leaves no result, which is reported below.
        refusal = str(error).strip().splitlines()[-1]
    paths = {job: folder / "patients" / name / "result.pickle" for name, job in nodes.items()}
    for job, path in paths.items():
        lost = JobResult(
            {
                job.participant: (
                    f"Its SLURM job gave no result ({refusal}). See the logs in {folder}."
                )
            }
        )
        yield job, pickle.loads(path.read_bytes()) if path.exists() else lost
    if all(path.exists() for path in paths.values()):
        rmtree(folder, ignore_errors=True)
