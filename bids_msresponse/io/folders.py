"""The output folder: where it may be, what describes it, and where things lie in it."""

import json
import re
from pathlib import Path

from bids_msresponse import __version__
from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json, write_text
from bids_msresponse.io.store import Store, files_under
from bids_msresponse.settings import PRIVATE

NAME = "bids-msresponse"
DESCRIPTION = "dataset_description.json"
EXCLUSIONS = "stored_exclusions.tsv"
SUMMARY, COHORT, LEFT_OUT = "group/summary.json", "group/cohort.tsv", "group/left_out.tsv"
IGNORED = (
    *("*.html", "group", "*_fingerprints.tsv", "*_fingerprints.json", "*_xfm.*"),
    *("*_timing.tsv", "*_removed.txt", "*_lesions.tsv", "*_lesions.json", EXCLUSIONS),
)

# The product's own names, by which its outputs are known once their records are lost.
VISIT_OUTPUT = re.compile(
    r"(ses-[^/]+/)?anat/sub-[^_]+(_ses-[^_]+)?_(from-[^_]+_to-[^_]+_mode-image_xfm\.(txt|h5)|"
    r"(space-[^_]+_)?(label-L_mask|atlas-[^_]+_dseg|desc-(brain_mask|newlesions_mask|"
    r"disconnectome_probseg|preproc_(T1w|UNIT1|FLAIR|T2w|PDw)))\.(nii\.gz|json))"
)
FIRST_GROUP_OUTPUT = re.compile(
    r"summary\.json|model\.json|(cohort|left_out|description|slopes|regions|scores|sites|models|"
    r"dimensions|roc|course|trial|sample_sizes)\.tsv|"
    r"paper/((table|figure)[1-6]_[a-z_]+|ks_tests|subsampled|joint)\.tsv|figures/(timeline|scores|"
    r"models|regions|brain|course|sites|trial|paper_(regions|selection|trials))\.svg"
)
"""Those of release 0.1.0. Later summaries list their files."""

# Synthetic MRI is a way of scanning real patients.
SAYS_SYNTHETIC = re.compile(r"(?<!no[nt])(?<!no[nt][ _-])synthetic(?![ _-]?mr)", re.I)


def fingerprints_name(participant: str) -> str:
    """The path of a patient's table, within the output folder."""
    return f"{participant}/{participant}_fingerprints.tsv"


def lesions_name(participant: str) -> str:
    """The path of the table of a patient's lesions, within the output folder."""
    return f"{participant}/{participant}_lesions.tsv"


def timing_name(participant: str) -> str:
    """The path of a patient's timing and covariates, where they are newer than the table's."""
    return f"{participant}/{participant}_timing.tsv"


def removed_name(participant: str) -> str:
    """The path of the file that says that the dataset no longer has this patient."""
    return f"{participant}/{participant}_removed.txt"


def read_object(path: Path) -> dict:
    """A JSON file's object; an empty one if the file is absent or damaged."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        return {}


def is_output(folder: Path) -> bool:
    """Whether the product made this folder, going by its records if its description is damaged."""
    if description := read_object(folder / DESCRIPTION):
        return NAME in str(description.get("GeneratedBy"))
    return (folder / PRIVATE / "records").is_dir()


def is_synthetic(folder: Path) -> bool:
    """Whether a dataset, or an output folder, has that keyword in its description."""
    return bool(SAYS_SYNTHETIC.search(str(read_object(folder / DESCRIPTION).get("Keywords"))))


def patient_outputs(out: Path, participant: str) -> list[str]:
    """A patient's images and transforms: by the record, or by their names if it is lost."""
    return Store(out, participant).record().files or [
        f"{participant}/{name}"
        for name in files_under(out / participant)
        if VISIT_OUTPUT.fullmatch(name) or re.fullmatch(r"sub-[^_/]+_lesions\.(tsv|json)", name)
    ]


def group_outputs(out: Path) -> list[str]:
    """The files of the last group run: by its record, or else its summary, or else their names."""
    if recorded := Store(out, "group").record().files:
        return recorded
    present = [f"group/{name}" for name in files_under(out / "group")]
    if not {SUMMARY, LEFT_OUT}.intersection(present):
        return []
    listed = read_object(out / SUMMARY).get("files")
    return ["group.html"] + [
        name
        for name in present
        if (name in listed if listed else FIRST_GROUP_OUTPUT.fullmatch(name.removeprefix("group/")))
    ]


def check_destination(folder: Path, dataset: Path | None, *, work: bool = False) -> None:
    """Refuse a folder whose use would write into the raw dataset or over another tool's outputs.

    A `work` folder gets no description, so it may hold another's.
    """
    if (
        dataset
        and folder.is_relative_to(dataset)
        and not folder.is_relative_to(dataset / "derivatives")
    ):
        raise InputError(
            f"{folder} is inside the dataset. Use {dataset / 'derivatives' / NAME} or a folder "
            "outside it."
        )
    if not work and (folder / DESCRIPTION).exists() and not is_output(folder):
        raise InputError(
            f"{folder} holds another dataset, going by its {DESCRIPTION}. Give {NAME} a folder "
            "of its own."
        )


def describe(out: Path, dataset: Path | None = None, settings: dict | None = None) -> None:
    """Write the folder's description and `.bidsignore`.

    The participant level gives its `dataset` and `settings`. The group level gives neither, and
    leaves an earlier description alone.
    """
    description: dict = {
        "Name": f"{NAME} outputs",
        "BIDSVersion": "1.11.0",
        "DatasetType": "derivative",
        "GeneratedBy": [
            {"Name": NAME, "Version": __version__} | ({"Settings": settings} if settings else {})
        ],
    }
    if dataset:
        description["DatasetLinks"] = {"raw": dataset.as_uri()}  # For BIDS URIs; never followed.
        if is_synthetic(dataset):
            description["Keywords"] = ["synthetic"]
    if dataset or not read_object(out / DESCRIPTION):
        write_json(description, out / DESCRIPTION)
    ignore = out / ".bidsignore"
    present = ignore.read_text("utf-8").splitlines() if ignore.exists() else []
    write_text("\n".join(dict.fromkeys([*present, *IGNORED])) + "\n", ignore)


def remove_unused_atlases(out: Path, current: str) -> None:
    """Delete the tables and descriptions of atlases that no image in `out` uses any more."""
    for path in out.glob("atlas-*_description.json"):
        atlas = path.name.split("_")[0]
        if atlas == f"atlas-{current}":
            continue
        if NAME in path.read_text("utf-8") and not any(out.glob(f"sub-*/**/*_{atlas}_dseg.nii.gz")):
            path.unlink(missing_ok=True)
            (out / f"{atlas}_dseg.tsv").unlink(missing_ok=True)
