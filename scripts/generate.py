"""Write the files that are made from the code: two manual pages and the Boutiques descriptor."""

import json
from pathlib import Path

from bids_msresponse import __version__
from bids_msresponse.cohort import schema
from bids_msresponse.cohort.registry import EVENT_COLUMNS, TREATMENT_COLUMNS
from bids_msresponse.io import resources
from bids_msresponse.options import build_parser

ROOT = Path(__file__).parents[1]
MADE = "<!-- Made by scripts/generate.py. -->"
TYPES = {"int": "Number", "float": "Number", "_path": "File"}


def _row(*cells):
    return "| " + " | ".join(str(cell).replace("|", " or ") for cell in cells) + " |"


def options_page():
    lines = [MADE, "# Options", "", "```", "bids-msresponse SOURCE OUT LEVEL [options]", "```", ""]
    lines.append("Each flag also works with underscores, as in `--participant_label`.")
    for group in build_parser()._action_groups:
        if group.title == "options":
            continue
        lines += [
            "",
            f"## {group.title.capitalize()}",
            "",
            _row("Option", "Meaning"),
            _row("---", "---"),
        ]
        for action in group._group_actions:
            value = action.metavar or "|".join(action.choices or ())
            value = (
                " ".join(value)
                if isinstance(value, tuple)
                else value + " ..." * (action.nargs == "+")
            )
            usage = (
                f"{action.option_strings[0]} {value}"
                if action.option_strings
                else action.dest.upper()
            )
            lines.append(_row(f"`{usage.strip()}`", action.help))
    return "\n".join(lines) + "\n"


def _values(column):
    if column.range:
        return "{:g} to {:g} {}".format(*column.range, column.unit).strip()
    return ", ".join(f"`{value}`" for value in column.vocabulary) or column.type


def _code(words):
    return ", ".join(f"`{word}`" for word in words)


def _columns(columns):
    lines = [_row("Column", "Meaning", "Values", "Of the", "Other headers"), _row(*["---"] * 5)]
    for column in columns:
        region = column.name.endswith("_")
        meaning = column.description + " the region" * region
        lines.append(
            _row(
                _code([column.name + "<region>" * region]),
                meaning if column.shareable else f"{meaning}. Never in `cohort.tsv`",
                _values(column),
                column.level,
                _code(column.synonyms),
            )
        )
    return lines


def _registry_columns(title, columns):
    rows = (_row(_code([c.name]), c.description, _code(c.synonyms)) for c in columns)
    return [
        "",
        f"## {title}",
        "",
        _row("Column", "Meaning", "Other headers"),
        _row(*["---"] * 3),
        *rows,
    ]


def columns_page():
    lines = [
        MADE,
        "# Columns of the cohort table",
        "",
        "A value outside its column's range or vocabulary is refused. Letter case and punctuation",
        "do not count in headers. [Inputs](inputs.md#tables) has the other rules.",
        "",
        *_columns(schema.COLUMNS),
        *_registry_columns("Treatments", TREATMENT_COLUMNS),
        *_registry_columns("Events", EVENT_COLUMNS),
    ]
    lines += ["", "## Spellings", "", _row("Column", "Value", "Also"), _row(*["---"] * 3)]
    lines += [
        _row(_code([column.name]), _code([value]), _code(spellings))
        for column in (*schema.COLUMNS, *EVENT_COLUMNS)
        for value, spellings in {**column.vocabulary, "n/a": column.missing}.items()
        if spellings
    ]
    lines += [
        "",
        "## Regions of the default atlas",
        "",
        _row("Index", "Name", "`<region>`"),
        _row("---", "---", "---"),
    ]
    lines += [
        _row(r.index, r.name, f"`{r.key}`" if r.key else "not measured")
        for r in resources.atlas().regions
    ]
    return "\n".join(lines) + "\n"


def _input(action):
    kind = (
        "Flag" if action.nargs == 0 else TYPES.get(getattr(action.type, "__name__", ""), "String")
    )
    entry = {
        "id": action.dest,
        "name": action.dest.replace("_", " "),
        "description": action.help,
        "type": "String" if action.dest in ("out", "work_dir") else kind,
        "value-key": f"[{action.dest.upper()}]",
        "optional": bool(action.option_strings),
    }
    if action.option_strings:
        entry["command-line-flag"] = action.option_strings[0]
    if getattr(action.type, "__name__", "") == "int":
        entry["integer"] = True
    if action.choices:
        entry["value-choices"] = list(action.choices)
    if action.nargs not in (None, 0):
        entry["list"] = True
    if action.dest == "sbatch_args":
        entry["command-line-flag-separator"] = "="
    return entry


def descriptor():
    parser = build_parser()
    inputs = [
        _input(action) for action in parser._actions if action.dest not in ("help", "version")
    ]
    content = {
        "name": parser.prog,
        "description": parser.description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs)]),
        "container-image": {
            "type": "docker",
            "image": f"{parser.prog}:{__version__}",
            "entrypoint": True,
        },
        "inputs": inputs,
        "output-files": [{"id": "results", "name": "output folder", "path-template": "[OUT]"}],
    }
    return json.dumps(content, indent=2) + "\n"


FILES = {
    "docs/options.md": options_page,
    "docs/columns.md": columns_page,
    "boutiques/bids-msresponse.json": descriptor,
}

if __name__ == "__main__":
    for name, make in FILES.items():
        (ROOT / name).write_text(make(), encoding="utf-8")
