"""Messages and progress, for a terminal or a cluster's log."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console

from bids_msresponse.cohort.headers import IgnoredColumns
from bids_msresponse.parallel import Progress

LOG_EVERY_SECONDS = 10


def say(text: str) -> None:
    """Print a line of the run's account on standard output."""
    encoding = sys.stdout.encoding or "utf-8"  # A cluster's locale may lack a label's letters.
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def warn(text: str) -> None:
    """Print a line about a problem, or about progress, on standard error."""
    print(text, file=sys.stderr, flush=True)


@contextmanager
def naming_ignored_columns() -> Iterator[dict[str, list[str]]]:
    """Name each table's ignored columns once, in a plain line, and collect them by table."""
    ignored: dict[str, list[str]] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("always", IgnoredColumns)
        show_others = warnings.showwarning

        def show(message: Warning | str, *details: Any) -> None:
            if not isinstance(message, IgnoredColumns):
                show_others(message, *details)
            elif new := [c for c in message.columns if c not in ignored.get(message.source, ())]:
                ignored.setdefault(message.source, []).extend(new)
                warn(str(message))

        warnings.showwarning = show  # type: ignore[assignment]
        yield ignored


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar on a terminal; elsewhere a line now and then."""
    console, last = Console(stderr=True), time.monotonic()
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    with bar:
        task = bar.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int) -> None:
            nonlocal last
            bar.update(task, description=stage, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - last > LOG_EVERY_SECONDS:
                last = time.monotonic()
                warn(f"{stage}: {done} of {total}")

        yield show
