"""Threads and processes, with results that ignore their number."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

BATCHES_PER_PROCESS = 12
"""Enough for the processes to finish together. More cost time, since all the data that a function
refers to are sent again with each batch."""

Progress = Callable[[str, int, int], None]
"""Told the name of a stage, how many of its steps are done, and how many it has."""


def silent(stage: str, done: int, total: int) -> None:
    """Progress that shows nothing."""


def in_threads(
    function: Callable[[Item], Output],
    items: Iterable[Item],
    threads: int,
    stage: str = "",
    progress: Progress = silent,
) -> list[Output]:
    """Apply `function` to each item, and return what it gives in the order of `items`.

    Threads suit work that releases the interpreter lock. `progress` is told of each item that is
    done, under the name `stage`. An error cancels the rest.
    """
    items, results = list(items), []
    pool = ThreadPoolExecutor(threads)
    try:
        for result in pool.map(function, items):
            results.append(result)
            progress(stage, len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def end_with(parent: int) -> None:
    """Make this process exit once its parent, with that id, has gone, even if that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def in_processes(
    function: Callable[[Item], Output],
    items: Sequence[Item],
    processes: int,
    stage: str = "",
    progress: Progress = silent,
) -> list[Output]:
    """As `in_threads`, for long work that holds the interpreter lock."""
    from joblib import Parallel, delayed

    def run_batch(batch: Sequence[Item]) -> list[Output]:
        return list(map(function, batch))

    size = math.ceil(len(items) / (BATCHES_PER_PROCESS * processes))
    batches = (items[first : first + size] for first in range(0, len(items), size))
    pool = Parallel(
        processes,
        return_as="generator",
        batch_size=1,
        max_nbytes=None,
        initializer=end_with,
        initargs=(os.getpid(),),
    )
    results: list[Output] = []
    for done in pool(map(delayed(run_batch), batches)):
        results += done
        progress(stage, len(results), len(items))
    return results


def together(
    first: Callable[[], Item], second: Callable[[], Output], threads: int
) -> tuple[Item, Output]:
    """Return what two functions give, which run at once if there are two threads."""
    with ThreadPoolExecutor(threads) as pool:
        one, other = pool.submit(first), pool.submit(second)
        return one.result(), other.result()
