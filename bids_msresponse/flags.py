"""Declaring a setting once, for the command line, the Python API, the manual and Boutiques.

A setting is a field of a frozen record in `settings.py` or `request.py`, made with `flag`. To add
one, add its field and run `scripts/generate.py`.
"""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

from bids_msresponse.errors import InputError


class WithPlusSign(float):
    """A number that was typed with a plus sign, for settings in which no sign means minus."""


@dataclass(frozen=True)
class Flag:
    """What a setting means, and which values it takes."""

    kind: type
    """`bool`, `int`, `float`, `str` or `Path`."""
    help: str
    metavar: str | tuple[str, ...] | None = None
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] | None = None
    count: int | Literal["+"] | None = None
    """How many values, as argparse's `nargs`. They are held as a tuple."""
    record: Any = None
    """A named tuple to hold the values instead. Its method `of` makes it from them."""
    table: bool = False
    """Whether the Python API takes a DataFrame in place of the path."""
    short: str | None = None
    both_levels: bool = False
    """Whether the other level accepts it too, although its record has no use for it."""

    def check_one(self, value: Any) -> Any:
        """One value as `kind`. Raises `ValueError`, with what the value is not."""
        if self.kind is Path:
            return self._path(value)
        if self.kind is str:
            if not isinstance(value, str) or (self.choices and value not in self.choices):
                raise ValueError(f"one of {', '.join(self.choices)}" if self.choices else "text")
            return value
        value = value.item() if getattr(value, "ndim", None) == 0 else value  # NumPy's scalars.
        if self.kind is bool:
            if not isinstance(value, int) or value not in (0, 1):
                raise ValueError("True or False")
            return bool(value)
        if isinstance(value, bool) or not isinstance(value, Real):
            raise ValueError("a number")
        if not self.low <= float(value) <= self.high:
            raise ValueError(f"from {self.low:g} to {self.high:g}")
        if self.kind is int and not float(value).is_integer():
            raise ValueError("a whole number")
        return value if isinstance(value, WithPlusSign) else self.kind(value)

    def _path(self, value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return Path(value).expanduser().resolve()
        import pandas as pd  # Only the API comes this far, so `--help` stays quick.

        if not (self.table and isinstance(value, pd.DataFrame)):
            raise ValueError("a path or a DataFrame" if self.table else "a path")
        return value

    def check(self, value: Any) -> Any:
        """The setting's whole value. Where a list is due, one value stands for a list of one."""
        if not self.count:
            return self.check_one(value)
        single = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) != 1
        values = [value] if single or not isinstance(value, Iterable) else value
        checked = tuple(map(self.check_one, values))
        if self.count not in ("+", len(checked)):
            raise ValueError(f"{self.count} values")
        if self.record:
            return value if isinstance(value, self.record) else self.record.of(checked)
        return checked


def flag(kind: type, help: str, *, default: Any = None, **details: Any) -> Any:
    """A record's field that is also a flag.

    Parameters
    ----------
    kind, help, **details
        As in `Flag`. `{default}` in `help` stands for the default.
    default
        The value if none is given, or a function that finds it.
    """
    metadata = {"flag": Flag(kind, help.format(default=default), **details)}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """A record that checks its flags when it is made. A field may be another such record."""

    def __post_init__(self) -> None:
        for own in fields(self):
            value, declared = getattr(self, own.name), own.metadata.get("flag")
            if declared is None or value is own.default:
                continue
            try:
                object.__setattr__(self, own.name, declared.check(value))
            except ValueError as error:
                raise InputError(f"{own.name} is {value!r:.60}, which is not {error}.") from None

    @classmethod
    def flags(cls) -> Iterator[Field]:
        """The fields that are flags, those of inner records included."""
        for own in fields(cls):
            if inner := _inner(own):
                yield from inner.flags()
            elif "flag" in own.metadata:
                yield own

    @classmethod
    def of(cls, given: Mapping[str, Any], **others: Any) -> Self:
        """The record, from flags' values by name and from its fields that are no flags.

        A flag whose value is None takes its default. An unknown or ill-typed one raises
        `InputError`.
        """
        known = [own.name for own in cls.flags()]
        if unknown := [name for name in given if name not in known]:
            raise InputError(
                f"There is no setting {', '.join(unknown)}. The settings are {', '.join(known)}."
            )
        for own in fields(cls):
            if inner := _inner(own):
                others[own.name] = inner.of({f.name: given.get(f.name) for f in inner.flags()})
            elif "flag" in own.metadata and given.get(own.name) is not None:
                others[own.name] = given[own.name]
        return cls(**others)


def _inner(own: Field) -> type[Settings] | None:
    return own.type if isinstance(own.type, type) and issubclass(own.type, Settings) else None
