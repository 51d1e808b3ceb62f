"""Parse the command line, run a level, and turn errors into messages and exit codes."""

import gc
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from bids_msresponse import limits
from bids_msresponse.errors import (
    EXIT_INPUT,
    EXIT_INTERRUPTED,
    EXIT_SYSTEM,
    SYSTEM_REMEDY,
    InputError,
)
from bids_msresponse.options import parse_request
from bids_msresponse.request import GroupRequest, ParticipantRequest
from bids_msresponse.workflows.validation import validating


def _run(request: ParticipantRequest | GroupRequest) -> int:
    source, out = request.source, request.out
    assert isinstance(source, Path) and out  # Only the API gives a table, or no folder.
    # Only an output folder that the level will accept may hold caches.
    in_source = out.is_relative_to(source) and not out.is_relative_to(source / "derivatives")
    limits.confine_libraries(None if request.dry_run or in_source else out)
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path, and a container's mounts.")
    # The levels are imported only now, because libraries read their limits when they load.
    if isinstance(request, ParticipantRequest):
        # A real run validates only the patients whom it has to measure.
        with validating(request) if request.dry_run else nullcontext():
            from bids_msresponse.workflows.participant import run_participant

            return run_participant(request)
    from bids_msresponse.workflows.group import run_group

    return run_group(request, out)


def program() -> int:
    """Run `main` as the whole process, whose garbage collector is then its own to tune."""
    # Importing the libraries makes a million lasting objects, which the collector would keep
    # going through: that is a tenth of a short run.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()  # Or the collector goes through them all once more at exit.
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's, and return its exit status."""
    request = None
    try:
        limits.confine_threads()  # Counting the cores, for the request, already loads NumPy.
        request = parse_request(argv)
        return _run(request)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except (InputError, OSError) as error:
        if request and request.verbose:
            raise
        if isinstance(error, InputError):
            print(f"error: {error}", file=sys.stderr)
            return EXIT_INPUT
        print(f"error: {error}. {SYSTEM_REMEDY}", file=sys.stderr)
        return EXIT_SYSTEM
