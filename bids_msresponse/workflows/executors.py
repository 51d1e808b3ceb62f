"""Running patients in watched processes on this machine, and what each one needs."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import psutil

from bids_msresponse.workflows.graph import JobResult, process_patient
from bids_msresponse.workflows.plan import Job

# Rough figures with a margin; benchmarks/speed.py measures them.
PATIENT_MB, SCAN_MB = 2800, 80
VISIT_SECONDS = 50


def memory_mb(job: Job) -> int:
    """The memory, in MB, that a patient's process needs."""
    return PATIENT_MB + SCAN_MB * sum(len(visit.scans) for visit in job.visits)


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
