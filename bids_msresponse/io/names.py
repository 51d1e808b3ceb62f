"""BIDS labels and file names."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from bids_msresponse.errors import InputError

SUFFIXES = {"T1w": "t1w", "UNIT1": "t1w", "FLAIR": "flair", "T2w": "t2w", "PDw": "pdw"}
"""The BIDS suffixes that are measured, and each one's contrast: its prefix in the cohort table."""
NO_SCAN = "it has no T1w, UNIT1, FLAIR, T2w or PDw scan"
EXTENSIONS = (".nii", ".nii.gz")


def entities(path: Path) -> dict[str, str]:
    """A file name's keys and labels: `sub-01_acq-tse_T1w.nii` has `{"sub": "01", "acq": "tse"}`.

    On valid BIDS names this agrees with pybids's `parse_file_entities`. That drops unknown keys
    and cuts a label at a hyphen or an accent, so it reads `acq-t1-pre` and `acq-t1-post` as one.
    """
    return dict(re.findall(r"(?:^|_)([a-z]+)-([^_.]+)", path.name))


def suffix(path: Path) -> str:
    """The last part of a file's name before its extension, such as `T1w`."""
    return path.name.rpartition("_")[2].partition(".")[0]


def scan_kind(path: Path) -> str:
    """The entities that stay the same from visit to visit, as in `acq-tse_ce-gad`."""
    named = entities(path).items()
    return "_".join(f"{key}-{label}" for key, label in named if key not in ("sub", "ses", "run"))


def anatomical_images(patient: Path) -> list[Path]:
    """The NIfTI files in the `anat` folders of a patient's folder and of its sessions."""
    found = (p for where in ("anat", "ses-*/anat") for p in patient.glob(f"{where}/sub-*"))
    return sorted(path for path in found if path.name.endswith(EXTENSIONS))


def natural(label: str) -> list:
    """A sorting key under which ses-2 comes before ses-10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", label))]


def are_numbered(sessions: Collection[str]) -> bool:
    """Whether session labels give an order: they differ only in a number or a year-first date.

    Examples
    --------
    >>> are_numbered(["ses-month06", "ses-month12"]), are_numbered(["ses-20151224", "ses-20160105"])
    (True, True)
    >>> are_numbered(["ses-screening", "ses-month06"]), are_numbered(["ses-pre1", "ses-post2"])
    (False, False)
    """
    parts = [re.fullmatch(r"(\D*)(\d{1,4}|(?:19|20)\d\d[01]\d+)(\D*)", s) for s in sessions]
    numbered = [part for part in parts if part]
    alike = len({(part[1].casefold(), part[3].casefold()) for part in numbered}) == 1
    return alike and len({int(part[2]) for part in numbered}) == len(sessions)


def list_participants(root: Path) -> list[str]:
    """The names of a dataset's `sub-*` folders, in natural order."""
    return sorted((p.name for p in root.glob("sub-*") if p.is_dir()), key=natural)


def with_prefix(label: str, prefix: str) -> str:
    """The label with its prefix once: `01` and `SUB-01` give `sub-01`, and `sub01` `sub-sub01`."""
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


def chosen_patients(dataset: Path, labels: Sequence[str]) -> list[str]:
    """The names of the dataset's patients who have those labels; with none, of all."""
    present = list_participants(dataset) if dataset.is_dir() else []
    if not present:
        raise InputError(f"{dataset} has no sub-* folders. Give the root of a BIDS dataset.")
    return select_labels(labels, present, "sub", dataset)
