"""A SYNTHETIC dataset with its participant outputs, made in a second because no scan is measured.

Each scan is a small block of noise, and its measures are simulated from its content. All else, from
the plan to the records, is the product's own.
"""

import hashlib
import shutil
from contextlib import contextmanager
from unittest import mock

import nibabel as nib
import numpy as np

from bids_msresponse.io.files import write_json
from bids_msresponse.reports.patient_page.views import VisitView
from bids_msresponse.workflows import participant, runner
from bids_msresponse.workflows.summary import write_summary
from tests.helpers import BRIEF, call, read

DATES = {"ses-1": "2014-06-15", "ses-2": "2015-06-15", "ses-3": "2016-06-15"}


def add_patient(scans, name, seed=0):
    """Three yearly visits, of which the second is on the first day of treatment."""
    rng = np.random.default_rng([seed, *name.encode()])
    for session in DATES:
        stem = scans / name / session / "anat" / f"{name}_{session}_T1w"
        write_json({"Manufacturer": "Siemens"}, stem.with_suffix(".json"))
        noise = rng.integers(1, 200, (24, 24, 24), dtype=np.uint8)
        nib.Nifti1Image(noise, np.diag([4, 4, 4, 1])).to_filename(stem.with_suffix(".nii"))
    rows = ["session_id\tacq_time", *map("\t".join, DATES.items())]
    (scans / name / f"{name}_sessions.tsv").write_text("\n".join(rows) + "\n")
    rows = [f"{path.name}\t2015-06-15" for path in sorted(scans.glob("sub-*"))]
    (scans / "participants.tsv").write_text("\n".join(["participant_id\ttreatment_start", *rows]))


def write_scans(scans, patients=3, seed=0):
    write_json(
        {"Name": "A test's clinic", "BIDSVersion": "1.9.0"}, scans / "dataset_description.json"
    )
    for number in range(1, patients + 1):
        add_patient(scans, f"sub-{number:02d}", seed)


def _examine(files, *_):
    rng = np.random.default_rng(list(hashlib.sha256(files.inputs[0].read_bytes()).digest()))
    volumes = rng.normal([1100, 8, 8], [5, 0.05, 0.05])
    return dict(zip(("brain_ml", "vol_thalamus_L", "vol_thalamus_R"), volumes, strict=True))


def _measure(job, staged, measures):
    rows = [
        {"participant_id": v.participant, "session_id": v.session, "qc_status": "pass"}
        | {
            "qc_reason": None,
            "icv_ml": 1400,
            "lesion_ml": 1,
            "lesion_count": 2,
            "new_lesion_count": 1,
        }
        | job.provenance
        | own
        for v, own in zip(job.visits, measures, strict=True)
    ]
    for visit in job.visits:
        write_json({"Description": "Stands for an image"}, staged / f"{visit.stem}_mask.json")
    write_summary(job, staged, rows, [VisitView(v.name, [], None) for v in job.visits])
    return {}


def _in_this_process(jobs, *_):
    return ((job, runner.process_patient(job)) for job in jobs)


@contextmanager
def without_imaging():
    with (
        mock.patch.multiple(runner, examine_visit=_examine, measure_patient=_measure),
        mock.patch.object(participant, "run_locally", _in_this_process),
        mock.patch("bids_msresponse.reports.patient_page.timeline.timeline", return_value=None),
    ):
        yield


def measure(scans, out, *flags):
    """The participant level."""
    with without_imaging():
        return call(scans, out, "participant", "--skip-bids-validator", *flags)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def analysed(source, out, *flags):
    """Run the group level, and give the cohort table that it wrote."""
    result = call(source, out, "group", *BRIEF, *flags)
    assert result.returncode == 0, result.stderr
    return read(out / "group/cohort.tsv")


def visits(table):
    """How many visits each patient has, by the end of their label."""
    return table.participant_id.str[-2:].value_counts().to_dict()


def copy_visible(folder, target):
    """As `cp -r folder/* target`."""
    return shutil.copytree(folder, target, ignore=shutil.ignore_patterns(".*"))
