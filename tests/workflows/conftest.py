import os
import shutil
from types import SimpleNamespace

import pytest

from bids_msresponse.simulate.dataset import Course, write_dataset
from tests.helpers import ROOT, run
from tests.workflows.clinic import measure, write_scans

REPORT_CONNECTIONS = """
import sys
print("watching", file=sys.stderr)
EVENTS = "socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"
sys.addaudithook(lambda event, args: event in EVENTS and print("NETWORK", args, file=sys.stderr))
"""


@pytest.fixture(scope="session")
def watched(tmp_path_factory):
    """An environment with an empty home, in which every Python process reports its connections.

    It has none of the variables with which this process turned telemetry off.
    """
    home, hooks = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("hooks")
    (hooks / "sitecustomize.py").write_text(REPORT_CONNECTIONS)
    cleared = ("XDG_", "ORT_", "MPL", "NUMBA_", "TEMPLATEFLOW_", "DENO_", "CI")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(cleared)}
    return kept | {"HOME": str(home), "PYTHONPATH": os.pathsep.join([str(hooks), str(ROOT)])}


@pytest.fixture(scope="session")
def processed(tmp_path_factory, phantom, watched):
    """sub-01 has two synthetic visits three years apart, and sub-02 one that is cut short."""
    folder = tmp_path_factory.mktemp("processed")
    scans, out = folder / "scans", folder / "out"
    truth = write_dataset(scans, [(phantom, Course((-3.0, 0.0), ((1.2, 1.2, 3.0),) * 2, 0.0))])
    broken = scans / "sub-02/anat/sub-02_T1w.nii.gz"
    broken.parent.mkdir(parents=True)
    broken.write_bytes((scans / "sub-01/ses-1/anat/sub-01_ses-1_T1w.nii.gz").read_bytes()[:20_000])
    before = {path: path.stat().st_mtime_ns for path in scans.rglob("*")}
    flags = "--participant_label", "01", "02", "--n_cpus", 2
    result = run(scans, out, "participant", *flags, env=watched)
    return SimpleNamespace(scans=scans, out=out, truth=truth, result=result, before=before)


@pytest.fixture
def copied(processed, tmp_path):
    """The same, in folders that a test may change."""
    return [
        shutil.copytree(folder, tmp_path / folder.name)
        for folder in (processed.scans, processed.out)
    ]


@pytest.fixture(scope="session")
def measured_clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    write_scans(folder / "scans")
    result = measure(folder / "scans", folder / "out")
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture
def clinic(measured_clinic, tmp_path):
    """The dataset and the outputs of three patients with simulated measures, free to change."""
    return [shutil.copytree(measured_clinic / name, tmp_path / name) for name in ("scans", "out")]
