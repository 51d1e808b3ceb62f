"""An analysis plan: a TOML file that fixes the group level's settings before the data are seen."""

import hashlib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import Field
from pathlib import Path
from typing import Any

from bids_msresponse.errors import InputError
from bids_msresponse.flags import WithPlusSign
from bids_msresponse.settings import Window

FIXED = (
    *("drug", "versus", "control_arm", "end_point", "alpha", "rebaseline", "window"),
    *("on_treatment", "covariates", "strata", "subgroups", "seed"),
)
"""The settings that bear on the verdict. One that a plan does not name is fixed at its default."""


def _read(path: Path) -> tuple[dict[str, Any], str]:
    try:
        content = path.read_bytes()
        settings = tomllib.loads(content.decode("utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} cannot be read as a plan ({error}). Give a TOML file.") from None
    named = {key.lstrip("-").replace("-", "_").casefold(): value for key, value in settings.items()}
    if len(named) < len(settings):
        raise InputError(f"{path.name} gives a setting twice, in two spellings. Keep one.")
    return named, hashlib.sha256(content).hexdigest()


def _checked(own: Field, value: Any, source: str) -> Any:
    try:
        return own.metadata["flag"].check(value)
    except ValueError as error:
        raise InputError(f"{source}{own.name} is {value!r:.60}, which is not {error}.") from None


def _signed_window(times: dict, path: Path) -> Window:
    """TOML drops a plus sign, so a span is written as ``{earliest = 0.5, latest = 2}``."""
    try:
        return Window.of((WithPlusSign(times["earliest"]), times["latest"]))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path.name}: window needs the numbers earliest and latest.") from None


def follow_plan(
    path: Path, given: Mapping[str, Any], flags: Iterable[Field]
) -> tuple[dict[str, Any], str]:
    """Return the `given` settings with the plan's, and the plan's SHA-256.

    Paths in a plan are from its own folder. A given setting that departs from it is refused.
    """
    planned, digest = _read(path)
    known = {own.name: own for own in flags if own.name != "plan"}
    if unknown := sorted(planned.keys() - known.keys()):
        raise InputError(
            f"{path.name} has no setting {unknown[0]}. Name the group level's flags, outside any "
            "[table], and put notes after a #."
        )
    for name, value in planned.items():
        if name == "window" and isinstance(value, dict):
            value = _signed_window(value, path)
        elif known[name].metadata["flag"].kind is Path:
            files = value if isinstance(value, list) else [value]
            files = [path.parent / Path(str(file)).expanduser() for file in files]
            value = files if isinstance(value, list) else files[0]
        planned[name] = _checked(known[name], value, f"{path.name}: ")
    for name, fixed in ({name: known[name].default for name in FIXED} | planned).items():
        if given.get(name) is None:
            continue
        value = _checked(known[name], given[name], "")
        if repr(value) != repr(fixed):
            raise InputError(
                f"{path.name} fixes {name}, and --{name.replace('_', '-')} departs from it. Leave "
                "the flag out; or, for an analysis that was not planned, leave out --plan."
            )
    return {**given, **planned}, digest
