"""Messages and progress, for a terminal or a cluster's log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from bids_msresponse.parallel import Progress

LOG_EVERY_SECONDS = 10


def say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # A cluster's locale may lack a label's letters.
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def warn(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar on a terminal; elsewhere a line now and then."""
    console, last = Console(stderr=True), time.monotonic()
    name = bars.TextColumn("{task.description}", markup=False)
    columns = name, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()
    with bars.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int) -> None:
            nonlocal last
            bar.update(task, description=stage, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - last > LOG_EVERY_SECONDS:
                last = time.monotonic()
                warn(f"{stage}: {done} of {total}")

        yield show
