"""Threads for work that releases the interpreter lock, with results that ignore their number."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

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

    `progress` is told of each one that is done, under the name `stage`. An error cancels the rest.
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


def together(
    first: Callable[[], Item], second: Callable[[], Output], threads: int
) -> tuple[Item, Output]:
    """Return what two functions give, which run at once if there are two threads."""
    with ThreadPoolExecutor(threads) as pool:
        one, other = pool.submit(first), pool.submit(second)
        return one.result(), other.result()
