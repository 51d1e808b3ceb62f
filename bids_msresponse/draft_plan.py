"""Write a draft analysis plan: the estimand and the model in words, and the settings for --plan."""

import argparse
import json
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from bids_msresponse import __version__
from bids_msresponse.analysis_plan import FIXED
from bids_msresponse.errors import EXIT_INPUT, InputError
from bids_msresponse.methods import methods_of
from bids_msresponse.options import add_flags
from bids_msresponse.settings import DESIGNS, Analysis, Window

WIDTH = 100
FIXED_FLAGS = [own for own in Analysis.flags() if own.name in FIXED]


def _comment(text: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent="# ", subsequent_indent="# ")


def _toml(value: object) -> str:
    if isinstance(value, Window):
        return f"{{earliest = {value.earliest}, latest = {value.latest}}}"
    return json.dumps(value, ensure_ascii=False)  # TOML has the same strings, numbers and lists.


def draft(design: str, settings: Analysis) -> str:
    """Return the plan as TOML. Its text is in comments, which the plan's digest covers too."""
    if bool(settings.drug) != (design == "matched"):
        raise InputError("The matched design needs --drug, and no other design takes it.")
    methods = methods_of(design, settings)
    equations = "\n".join(f"#     {equation}" for equation in methods.equations)
    paragraphs = [
        f"DRAFT analysis plan: the {design} design, in bids-msresponse {__version__}. Complete it, "
        "and register its SHA-256 before the data are seen. Then give it to the group level as "
        "--plan.",
        f"ESTIMAND. {methods.estimand}",
        f"MEASURES. {methods.measures}",
        f"MODEL. {methods.model}",
    ]
    blocks = [*map(_comment, paragraphs), equations, _comment(f"TEST. {methods.testing}")]
    lines = ["\n#\n".join(blocks)]
    for own in FIXED_FLAGS:
        value = settings.verdict_alpha if own.name == "alpha" else getattr(settings, own.name)
        setting = f"# {own.name} =" if value in (None, ()) else f"{own.name} = {_toml(value)}"
        lines += ["", _comment(own.metadata["flag"].help), setting]
    return "\n".join(lines) + "\n"


def main(argv: Sequence[str] | None = None) -> int:
    """Run `bids-msresponse-plan`, and return its exit status."""
    parser = argparse.ArgumentParser(prog="bids-msresponse-plan", description=__doc__)
    parser.add_argument("design", choices=DESIGNS)
    parser.add_argument("file", type=Path, help="the TOML file to write, which must be new")
    add_flags(parser, "settings", FIXED_FLAGS)
    given = vars(parser.parse_args(argv))
    design, path = given.pop("design"), given.pop("file")
    try:
        text = draft(design, Analysis.of(given))
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_INPUT
    print(f"Wrote {path}. Read and complete it before the data are seen.")
    return 0
