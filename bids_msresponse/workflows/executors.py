"""Running patients in watched processes on this machine, and what each one needs."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait

import psutil

from bids_msresponse.parallel import end_with
from bids_msresponse.workflows.job import Job, JobResult

# Rough figures with a margin; benchmarks/speed.py measures them.
PATIENT_MB, SCAN_MB = 1800, 60
VISIT_SECONDS = 15
WATCH_SECONDS = 0.2  # Between looks at the workers' memory.


def memory_mb(job: Job) -> int:
    """The memory, in MB, that a patient's process needs."""
    return PATIENT_MB + SCAN_MB * sum(len(visit.scans) for visit in job.visits)


def workers(jobs: list[Job], n_cpus: int, mem_mb: int) -> int:
    """How many of these patients can run at once; at least one."""
    largest_mb = max(map(memory_mb, jobs), default=1)
    return max(min(len(jobs), n_cpus, mem_mb // largest_mb), 1)


def _serve(pipe: Connection, parent: int, verbose: bool) -> None:
    """Process each job that comes, sending None after each of its steps and then its result."""
    end_with(parent)
    with suppress(KeyboardInterrupt, EOFError):
        from bids_msresponse.workflows.runner import process_patient  # Only workers need imaging.

        while True:
            pipe.send(process_patient(pipe.recv(), partial(pipe.send, None), verbose))


def _resident_mb(pid: int | None) -> int:
    try:
        return psutil.Process(pid).memory_info().rss // 2**20
    except psutil.NoSuchProcess:
        return 0


class _Worker:
    """A process that takes patient after patient, so that it loads the resources only once."""

    def __init__(self, verbose: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, os.getpid(), verbose))
        self.process.start()
        theirs.close()

    def give(self, job: Job) -> None:
        self.job = job
        with suppress(ConnectionError):  # `message` then tells that it has died.
            self.pipe.send(job)

    def message(self) -> JobResult | None:
        """The result of its job, or None for the end of a step."""
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            if self.process.exitcode == -signal.SIGKILL:
                needs = f"It needs about {memory_mb(self.job)} MB (--mem-mb)."
                why = f"Its process was killed, probably for memory. {needs}"
            else:
                why = f"Its process broke down, with status {self.process.exitcode}."
            return JobResult({self.job.participant: why})

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def _keep_within(mem_mb: int, busy: list[_Worker]) -> None:
    """Stop the largest worker if they and this process together hold more than `mem_mb`."""
    used = {worker: _resident_mb(worker.process.pid) for worker in busy}
    if used and sum(used.values()) + _resident_mb(os.getpid()) > mem_mb:
        max(used, key=lambda worker: used[worker]).stop()


def run_locally(
    jobs: list[Job], n_cpus: int, mem_mb: int, stepping: Callable[[Job], None], verbose: bool
) -> Iterator[tuple[Job, JobResult]]:
    """Run the patients in other processes, and yield each job with its result as it ends.

    A pool of `concurrent.futures` would fail every patient when one process is killed. Here only
    that one fails, as does the largest whenever all together pass `mem_mb`. `stepping` is told of
    each step.
    """
    slots = workers(jobs, n_cpus, mem_mb)
    waiting = sorted(jobs, key=lambda job: len(job.visits))  # The longest start first.
    busy: list[_Worker] = []

    def employ(worker: _Worker) -> None:
        worker.give(replace(waiting.pop(), threads=n_cpus // slots))

    try:
        while waiting or busy:
            while waiting and len(busy) < slots:
                busy.append(_Worker(verbose))
                employ(busy[-1])
            ready = wait([worker.pipe for worker in busy], timeout=WATCH_SECONDS)
            for worker in [worker for worker in busy if worker.pipe in ready]:
                job, result = worker.job, worker.message()
                if result is None:
                    stepping(job)
                    continue
                if waiting and worker.process.is_alive():
                    employ(worker)
                else:
                    worker.stop()
                    busy.remove(worker)
                yield job, result
            _keep_within(mem_mb, busy)
    finally:
        for worker in busy:
            worker.stop()
