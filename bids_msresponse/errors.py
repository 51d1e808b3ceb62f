"""Faults that the user can fix. Each is shown as a message, never as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

EXIT_INCOMPLETE = 1
EXIT_INPUT = 3
EXIT_SYSTEM = 4
EXIT_INTERRUPTED = 130
SYSTEM_REMEDY = "Check free space and permissions, then run again. Earlier results are whole."


class InputError(Exception):
    """An input cannot be used. The message names the file, the cause and the remedy."""


class ScanError(InputError):
    """One visit's scan cannot be measured. Other visits go on."""


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add an input error's lines to `problems` and go on, so that all can be listed at once."""
    try:
        yield
    except InputError as error:
        problems.extend(line for line in str(error).splitlines() if line not in problems)
