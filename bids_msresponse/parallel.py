"""Threads for work that releases the interpreter lock, with results that ignore their number."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Told the name of a stage, how many of its steps are done, and how many it has."""


def silent(stage: str, done: int, total: int) -> None:
    """Progress that shows nothing."""


def in_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    stage: str = "",
    progress: Progress = silent,
) -> list[Result]:
    items, results = list(items), []
    pool = ThreadPoolExecutor(threads)
    try:
        for result in pool.map(function, items):
            results.append(result)
            progress(stage, len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results
