"""Faults that the user can fix. Each is shown as a message, never as a traceback."""

EXIT_INCOMPLETE = 1
EXIT_INPUT = 3
EXIT_SYSTEM = 4
EXIT_INTERRUPTED = 130


class InputError(Exception):
    """An input cannot be used. The message names the file, the cause and the remedy."""


class ScanError(InputError):
    """One visit's scan cannot be measured. Other visits go on."""
