"""What the official BIDS validator says. It runs with no network, and never stops a run."""

import json
import os
import subprocess
import tempfile
from importlib import resources
from pathlib import Path

from deno import find_deno_bin

MAX_PATIENTS = 20
ABOUT_ABSENT_PATIENTS = ("PARTICIPANT_ID_MISMATCH", "PHENOTYPE_SUBJECTS_MISSING")


def validation_errors(dataset: Path) -> list[dict]:
    """The validator's issues of severity `error`, each with its `code` and `location`."""
    bundle = resources.files("bids_validator_deno") / "bids-validator.js"
    with tempfile.TemporaryDirectory() as scratch:
        result = subprocess.run(
            [
                find_deno_bin(),
                "--allow-read",
                "--allow-env",
                "--allow-run=git",
                str(bundle),
                dataset,
                "--format",
                "json",
            ],
            capture_output=True,
            env=os.environ | {"DENO_DIR": scratch, "DENO_NO_UPDATE_CHECK": "1"},
            check=False,
        )
    try:
        issues = json.loads(result.stdout)["issues"]["issues"]
    except ValueError:
        return [
            {
                "code": "VALIDATOR_DID_NOT_RUN",
                "location": result.stderr.decode(errors="replace")[:200],
            }
        ]
    return [issue for issue in issues if issue["severity"] == "error"]


def remarks(dataset: Path, participants: list[str]) -> list[str]:
    """One line per kind of error, for the first few patients: a large dataset takes minutes."""
    with tempfile.TemporaryDirectory() as view:
        files = [path for path in dataset.glob("*") if not path.name.startswith("sub-")]
        files += [p for name in participants[:MAX_PATIENTS] for p in (dataset / name).rglob("*")]
        unfetched = set()
        for path in (path for path in files if not path.is_dir()):
            link = Path(view, path.relative_to(dataset))
            link.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                link.symlink_to(path)
            else:  # DataLad has not fetched it. Other files still refer to it by name.
                link.touch()
                unfetched.add(f"/{path.relative_to(dataset).as_posix()}")
        errors = validation_errors(Path(view))
    places = {
        error["code"]: error.get("location", "")
        for error in errors
        if error["code"] not in ABOUT_ABSENT_PATIENTS and error.get("location") not in unfetched
    }
    return [f"BIDS validator: {code} at {place}" for code, place in places.items()]
