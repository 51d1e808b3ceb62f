"""BIDS labels and file names."""

import re
from collections.abc import Collection
from pathlib import Path

from bids_msresponse.errors import InputError


def entities(path: Path) -> dict[str, str]:
    return dict(re.findall(r"(?:^|_)([a-z]+)-([^_.]+)", path.name))


def natural(label: str) -> list:
    """A sorting key under which ses-2 comes before ses-10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", label))]


def list_participants(root: Path) -> list[str]:
    return sorted((p.name for p in root.glob("sub-*") if p.is_dir()), key=natural)


def with_prefix(label: str, prefix: str) -> str:
    return f"{prefix}-{label[4:] if label.lower().startswith(f'{prefix}-') else label}"


def visit_stem(participant: str, session: str | None) -> str:
    """The start of the paths of a visit's files, within a dataset."""
    labels = list(filter(None, (participant, session)))
    return "/".join([*labels, "anat", "_".join(labels)])


def select_labels(
    asked: Collection[str], present: Collection[str], prefix: str, where: object
) -> list[str]:
    """Those of `present` that were asked for, with or without their prefix; all if none was."""
    wanted = {with_prefix(label, prefix) for label in asked}
    if unknown := sorted(wanted - {with_prefix(label, prefix) for label in present}):
        examples = ", ".join(list(present)[:3]) or "none"
        raise InputError(
            f"{where} has no {', '.join(unknown)}. Leading zeros count; it has {examples}."
        )
    return [label for label in present if not wanted or with_prefix(label, prefix) in wanted]
