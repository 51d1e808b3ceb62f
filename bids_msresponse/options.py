"""The command line. The manual's options page and the Boutiques descriptor are made from it."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bids_msresponse import __version__
from bids_msresponse.settings import PROTOCOLS, Analysis, Processing

LEVELS = ("participant", "group")


def _within(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low:g} to {high:g}")
        return value

    convert.__name__ = kind.__name__
    return convert


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _flags(parser: argparse.ArgumentParser, title: str) -> Callable[..., None]:
    group = parser.add_argument_group(title)

    def add(flag: str, text: str, *aliases: str, **options: Any) -> None:
        underscored = "--" + flag[2:].replace("-", "_")
        group.add_argument(*dict.fromkeys((flag, underscored, *aliases)), help=text, **options)

    return add


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bids-msresponse",
        description="Learn from routine MRI whether a treatment for multiple sclerosis works.",
    )
    parser.add_argument(
        "source",
        type=_path,
        help="a BIDS dataset; for group, also an earlier output folder or a cohort table",
    )
    parser.add_argument("out", type=_path, help="the output folder")
    parser.add_argument(
        "level", choices=LEVELS, help="participant measures scans; group analyses the measures"
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")

    add = _flags(parser, "both levels")
    add(
        "--participant-label",
        "only these patients, with or without sub-",
        nargs="+",
        default=[],
        metavar="LABEL",
    )
    add(
        "--n-cpus",
        "cores for the whole run (default: what the container or job allows)",
        type=_within(int, 1),
        metavar="N",
    )
    add(
        "--mem-mb",
        "memory for the whole run (default: what the container or job allows)",
        type=_within(int, 500),
        metavar="N",
    )
    add(
        "--seed",
        "the same seed gives the same tables, whatever --n-cpus is (default 0)",
        type=_within(int, 0),
        default=0,
        metavar="N",
    )
    add(
        "--dry-run",
        "show what was found and what would run, and write nothing",
        action="store_true",
    )
    add("--skip-bids-validator", "do not show what the BIDS validator says", action="store_true")
    add("--verbose", "show tracebacks and every step", "-v", action="count", default=0)

    add = _flags(parser, "participant")
    add(
        "--session-label",
        "these sessions, fitted together with any that were processed before",
        nargs="+",
        default=[],
        metavar="LABEL",
    )
    add(
        "--bids-filter-file",
        "a JSON file of entities that t1w and flair scans must have",
        type=_path,
        metavar="FILE",
    )
    add(
        "--lesion-masks",
        "a derivatives folder whose label-L_mask files replace the network's",
        type=_path,
        metavar="DIR",
    )
    add(
        "--atlas",
        "neuromorphometrics (default), a TemplateFlow atlas, or a label image with its TSV",
        default=Processing.atlas,
        metavar="NAME|FILE",
    )
    add(
        "--tractogram",
        ".tck or .trk files in the default template's space; several are averaged",
        type=_path,
        nargs="+",
        default=[],
        metavar="FILE",
    )
    add(
        "--disconnection",
        "the share of streamlines cut (default), or whether any is",
        choices=("share", "any"),
        default=Processing.disconnection,
    )
    add(
        "--output-space",
        f"a TemplateFlow template (default {Processing.output_space}, built in)",
        default=Processing.output_space,
        metavar="NAME",
    )
    add(
        "--work-dir",
        "keep work files here; by default they go once a patient is done",
        "-w",
        type=_path,
        metavar="DIR",
    )
    add(
        "--executor",
        "run patients here (default) or as SLURM jobs",
        choices=("local", "slurm"),
        default="local",
    )
    add(
        "--sbatch-args",
        "more options for sbatch, as in --sbatch-args='--partition=short'",
        default="",
        metavar="TEXT",
    )

    add = _flags(parser, "group")
    add(
        "--pool",
        "more output folders or cohort tables, from other sites",
        type=_path,
        nargs="+",
        default=[],
        metavar="SOURCE",
    )
    add(
        "--protocol",
        "calibrated (default), or the analysis of Kanber et al. 2019",
        choices=PROTOCOLS,
        default=Analysis.protocol,
    )
    add(
        "--primary-only",
        "only the verdict, the primary model and their tables",
        action="store_true",
    )
    add(
        "--splits",
        f"train/test splits (default {Analysis.splits})",
        type=_within(int, 1, 1e5),
        default=Analysis.splits,
        metavar="N",
    )
    add(
        "--flips",
        f"no-effect refits behind each model's p-value (default {Analysis.flips})",
        type=_within(int, 1, 1e5),
        default=Analysis.flips,
        metavar="N",
    )
    add(
        "--alpha",
        "significance level (default 0.05, and 0.01 in simulated trials)",
        type=_within(float, 0.001, 0.5),
        metavar="X",
    )
    add(
        "--null-repeats",
        "no-effect repeats of the paper's whole search (default 1)",
        type=_within(int, 0),
        default=Analysis.null_repeats,
        metavar="N",
    )
    add(
        "--window",
        "years kept before and after the start",
        type=_within(float, -math.inf),
        nargs=2,
        metavar=("PRE", "POST"),
    )
    add("--exclude", "a table of patients or visits to leave out", type=_path, metavar="FILE")
    add("--control-arm", "the control arm's name, unless it is control or placebo", metavar="NAME")
    add(
        "--effect-fraction",
        "size trials for this share of the observed effect (default 1)",
        type=_within(float, 0.01, 10),
        default=Analysis.effect_fraction,
        metavar="X",
    )
    add(
        "--trial-visits",
        "size trials for these visit times (default: the cohort's own)",
        type=_within(float, -50, 50),
        nargs="+",
        metavar="YEARS",
    )
    add(
        "--model",
        "score patients with this model.json, and train nothing",
        type=_path,
        metavar="FILE",
    )
    return parser


def misplaced_flags(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[str]:
    """Flags that were given but belong to the other level, which would ignore them."""
    others = (group for group in parser._action_groups if group.title in set(LEVELS) - {args.level})
    actions = (action for group in others for action in group._group_actions)
    return [a.option_strings[0] for a in actions if getattr(args, a.dest) != a.default]
