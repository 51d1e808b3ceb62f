"""The command line, built from the requests' flags.

The manual's options page and the Boutiques descriptor are made from its parser.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any

from bids_msresponse import __version__
from bids_msresponse.flags import Flag, WithPlusSign
from bids_msresponse.request import GroupRequest, ParticipantRequest, Request

LEVELS: dict[str, type[ParticipantRequest | GroupRequest]] = {
    "participant": ParticipantRequest,
    "group": GroupRequest,
}
BOTH = "both levels"
METAVARS = {int: "N", float: "X", str: "NAME", Path: "FILE"}


def _converter(declared: Flag) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        signed = declared.record and declared.kind is float and text.startswith("+")
        value = WithPlusSign(text) if signed else declared.kind(text)
        try:
            return declared.check_one(value)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text} is not {error}") from None

    # argparse names the type in its messages, and the descriptor goes by it.
    convert.__name__ = "_path" if declared.kind is Path else declared.kind.__name__
    return convert


def _sections() -> dict[str, list[Field]]:
    """The flags under each heading of `--help`."""
    sections = {BOTH: list(Request.flags())}
    for level, request in LEVELS.items():
        for own in request.flags():
            if own not in sections[BOTH]:
                title = BOTH if own.metadata["flag"].both_levels else level
                sections.setdefault(title, []).append(own)
    return sections


def _dashed(own: Field) -> str:
    return "--" + own.name.replace("_", "-")


def _arguments(declared: Flag) -> dict[str, Any]:
    if declared.kind is bool:
        return {"action": "store_true"}
    return {
        "type": _converter(declared),
        "nargs": declared.count,
        "choices": declared.choices,
        "metavar": None if declared.choices else declared.metavar or METAVARS[declared.kind],
    }


def add_flags(parser: argparse.ArgumentParser, title: str, members: Sequence[Field]) -> None:
    """Add those flags under a heading. One that is not given is None."""
    group = parser.add_argument_group(title)
    for own in members:
        declared = own.metadata["flag"]
        spellings = dict.fromkeys(filter(None, (_dashed(own), f"--{own.name}", declared.short)))
        group.add_argument(*spellings, help=declared.help, default=None, **_arguments(declared))


def build_parser() -> argparse.ArgumentParser:
    """The parser. A flag that is not given is None, and takes its default in the request."""
    parser = argparse.ArgumentParser(
        prog="bids-msresponse",
        description="Learn from routine MRI whether a treatment for multiple sclerosis works.",
    )
    for name, text in (
        ("source", "a BIDS dataset; for group, also an earlier output folder or a cohort table"),
        ("out", "the output folder"),
    ):
        parser.add_argument(name, type=_converter(Flag(Path, text)), help=text)
    parser.add_argument(
        "level", choices=LEVELS, help="participant measures scans; group analyses the measures"
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    for title, members in _sections().items():
        add_flags(parser, title, members)
    return parser


def parse_request(argv: Sequence[str] | None = None) -> ParticipantRequest | GroupRequest:
    """The request that a command line makes. Bad usage exits with status 2."""
    parser = build_parser()
    given = vars(parser.parse_args(argv))
    level = given["level"]
    if misplaced := [
        _dashed(own)
        for other in LEVELS.keys() - {level}
        for own in _sections()[other]
        if given[own.name] not in (None, own.default)
    ]:
        parser.error(f"{', '.join(misplaced)} does not apply to the {level} level")
    flags = {own.name: given[own.name] for own in LEVELS[level].flags()}
    return LEVELS[level].of(flags, source=given["source"], out=given["out"])
