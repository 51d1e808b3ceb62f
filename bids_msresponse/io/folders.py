"""The output folder: where it may be, what describes it, and where things lie in it."""

import json
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from bids_msresponse import __version__
from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json, write_text
from bids_msresponse.io.names import list_participants

NAME = "bids-msresponse"
IGNORED = ("*.html", "group", "*_fingerprints.tsv", "*_fingerprints.json", "*_xfm.*")


def fingerprints_name(participant: str) -> str:
    return f"{participant}/{participant}_fingerprints.tsv"


def _description(folder: Path) -> dict:
    path = folder / "dataset_description.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        return {"Name": "unreadable"}


def is_output(folder: Path) -> bool:
    return NAME in str(_description(folder).get("GeneratedBy"))


def linked_dataset(out: Path) -> Path | None:
    """The raw dataset that these outputs came from, if it still holds their patients."""
    link = _description(out).get("DatasetLinks", {}).get("raw", "")
    dataset = Path(url2pathname(urlsplit(link).path))
    same = (
        link
        and list_participants(out)
        and all((dataset / name).is_dir() for name in list_participants(out))
    )
    return dataset if same else None


def check_destination(folder: Path, dataset: Path | None, *, work: bool = False) -> None:
    """Refuse a folder whose use would write into the raw dataset or over another tool's outputs."""
    if (
        dataset
        and folder.is_relative_to(dataset)
        and not folder.is_relative_to(dataset / "derivatives")
    ):
        raise InputError(
            f"{folder} is inside the dataset. Use {dataset / 'derivatives' / NAME} or a folder "
            "outside it."
        )
    if not work and _description(folder) and not is_output(folder):
        raise InputError(f"{folder} holds another dataset. Give {NAME} a folder of its own.")


def describe(out: Path, dataset: Path | None = None, settings: dict | None = None) -> None:
    """Write the dataset's description. The group level leaves the participant level's alone."""
    if settings is None and is_output(out):
        return
    description: dict = {
        "Name": f"{NAME} outputs",
        "BIDSVersion": "1.11.0",
        "DatasetType": "derivative",
        "GeneratedBy": [
            {"Name": NAME, "Version": __version__} | ({"Settings": settings} if settings else {})
        ],
    }
    if dataset:
        description["DatasetLinks"] = {"raw": dataset.as_uri()}
        if is_synthetic(dataset):
            description["Keywords"] = ["synthetic"]
    write_json(description, out / "dataset_description.json")
    ignore = out / ".bidsignore"
    present = ignore.read_text("utf-8").splitlines() if ignore.exists() else []
    write_text("\n".join(dict.fromkeys([*present, *IGNORED])) + "\n", ignore)


def is_synthetic(source: Path) -> bool:
    """A dataset that has that keyword, or a table with that word in its name."""
    if source.is_dir():
        return "synthetic" in str(_description(source).get("Keywords")).casefold()
    return "synthetic" in source.name.casefold()
