"""Parse the command line, run a level, and turn errors into messages and exit codes."""

import os
import sys
from collections.abc import Sequence

from bids_msresponse import limits
from bids_msresponse.errors import (
    EXIT_INPUT,
    EXIT_INTERRUPTED,
    EXIT_SYSTEM,
    SYSTEM_REMEDY,
    InputError,
)
from bids_msresponse.options import build_parser, misplaced_flags


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    args = parser.parse_args(argv)
    if misplaced := misplaced_flags(parser, args):
        parser.error(f"{', '.join(misplaced)} does not apply to the {args.level} level")
    # Only an output folder that the level will accept may hold caches.
    in_source = args.out.is_relative_to(args.source) and not args.out.is_relative_to(
        args.source / "derivatives"
    )
    limits.confine_libraries(None if args.dry_run or in_source else args.out)
    args.n_cpus = args.n_cpus or limits.allowed_cpus()
    if "numba" not in sys.modules:  # It raises if this changes once its threads run.
        os.environ.setdefault("NUMBA_NUM_THREADS", str(args.n_cpus))
    args.mem_mb = args.mem_mb or limits.allowed_memory_mb()
    try:
        if not args.source.exists():
            raise InputError(
                f"{args.source} does not exist. Check the path, and a container's mounts."
            )
        if args.level == "participant":
            from bids_msresponse.workflows.participant import run_participant

            return run_participant(args)
        from bids_msresponse.workflows.group import run_group

        return run_group(args)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except (InputError, OSError) as error:
        if args.verbose:
            raise
        if isinstance(error, InputError):
            print(f"error: {error}", file=sys.stderr)
            return EXIT_INPUT
        print(f"error: {error}. {SYSTEM_REMEDY}", file=sys.stderr)
        return EXIT_SYSTEM
