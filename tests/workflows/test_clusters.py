"""Stand-ins for SLURM's commands. `scripts/check_slurm.sh` tries a real one."""

import errno
import fcntl
import pickle
import re
import subprocess
from pathlib import Path

import pytest

from bids_msresponse import limits
from bids_msresponse.io.validator import remarks
from bids_msresponse.workflows import slurm
from bids_msresponse.workflows.runner import process_patient
from tests.helpers import BRIEF, call, cohort
from tests.workflows.clinic import measure, write_scans

ON_SLURM = ("--executor", "slurm", "--max-jobs", 2, "--sbatch-args=-p short")


class Cluster:
    """Runs one task of array 7 each time that it is asked, unless that task is to die."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.states, self.dying, self.cancelled = folder, {}, {}, []
        self.silences = 0
        (programs := folder / "bin").mkdir()
        self.sbatch = programs / "sbatch"
        for program in (self.sbatch, programs / "srun"):
            program.write_text(
                f'#!/bin/sh\ncp "$1" "{folder}/script"\necho Submitted batch job 7\n'
            )
            program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{programs}:/usr/bin:/bin")
        monkeypatch.setattr(slurm.subprocess, "run", self.answer)
        monkeypatch.setattr(slurm, "LOOK_SECONDS", 0)
        monkeypatch.setattr(slurm, "ASK_SECONDS", 0)

    def answer(self, command, **_):
        if command[0] == "scancel":
            return self.cancelled.append(command[1])
        if self.silences:
            self.silences -= 1
            return subprocess.CompletedProcess(command, 1, "", "Socket timed out")
        tasks = {
            p.name.removesuffix("_submitted.pkl"): p for p in self.folder.rglob("*_submitted.pkl")
        }
        for name in sorted(tasks.keys() - self.states.keys())[:1]:
            self.states[name] = self.run(name, tasks[name])
        listed = "".join(f"{name} {self.states.get(name, 'PENDING')}\n" for name in tasks)
        return subprocess.CompletedProcess(command, 0, listed, "")

    def run(self, name, submitted):
        if isinstance(death := self.dying.get(name), BaseException):
            raise death
        if death:
            submitted.with_name(f"{name}_0_log.err").write_text(f"slurmstepd: error: {death}\n")
            return "OUT_OF_MEMORY"
        results = list(map(process_patient, *pickle.loads(submitted.read_bytes()).args))
        submitted.with_name(f"{name}_0_result.pkl").write_bytes(pickle.dumps(("success", results)))
        return "COMPLETED"

    def measure(self):
        write_scans(self.folder / "scans", patients=6)
        return measure(self.folder / "scans", self.folder / "my out", *ON_SLURM)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return Cluster(tmp_path, monkeypatch)


def test_a_job_that_dies_fails_its_patient_in_slurms_words_and_the_rest_finish(cluster):
    cluster.dying, cluster.silences = {"7_1": "Detected 1 oom-kill event"}, 3
    result = cluster.measure()
    assert result.returncode == 1 and not cluster.cancelled
    assert re.findall(r"failed: (\S+): .*OUT_OF_MEMORY.*oom-kill", result.stderr) == ["sub-02"]
    assert len(list(cluster.folder.rglob("*_fingerprints.tsv"))) == 5
    directives = re.findall(r"^#SBATCH (.*)", (cluster.folder / "script").read_text(), re.M)
    assert "--array=0-5%2" in directives and directives[-1] == "-p short"


def test_more_patients_than_an_array_may_have_share_tasks(cluster, monkeypatch):
    monkeypatch.setattr(slurm, "MOST_TASKS", 4)
    assert cluster.measure().returncode == 0 and len(cluster.states) == 4
    assert len(list(cluster.folder.rglob("*_fingerprints.tsv"))) == 6


def test_a_refused_submission_is_given_in_sbatchs_words(cluster):
    cluster.sbatch.write_text("#!/bin/sh\necho 'sbatch: error: Invalid account' >&2\nexit 1\n")
    result = cluster.measure()
    assert result.returncode == 1 and result.stderr.count("job: sbatch: error: Invalid") == 6


def test_an_interrupt_cancels_the_array(cluster):
    cluster.dying = {"7_2": KeyboardInterrupt()}
    assert cluster.measure().returncode == 130 and cluster.cancelled == ["7"]


def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    cohort(regions=1).to_csv(tmp_path / "table.csv", index=False)
    monkeypatch.setattr(fcntl, "flock", flock)
    result = call(tmp_path / "table.csv", tmp_path / "out", "group", *BRIEF)
    assert result.returncode == 3 and "has no locks" in result.stderr


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("0::/slurm/job_7/step_batch", "slurm/job_7/memory.max"),
        ("4:memory:/slurm/job_7/step_batch", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("0::/hidden/from/the/container", "memory.max"),
    ],
)
def test_limits_default_to_the_jobs_and_the_containers(line, limit, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "900")
    assert (limits.allowed_cpus(), limits.allowed_memory_mb()) == (1, 900)
    (tmp_path / limit).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / limit).write_text(f"{700 * 2**20}\n")
    (tmp_path / "own").write_text(f"9:cpu:/\n{line}\n")
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    assert limits.allowed_memory_mb() == 700


def test_unfetched_links_are_no_errors_of_the_dataset(tmp_path):
    write_scans(tmp_path, patients=1)
    scan = tmp_path / "sub-01/ses-1/anat/sub-01_ses-1_T1w.nii"
    (tmp_path / "sub-01/ses-1/sub-01_ses-1_scans.tsv").write_text(f"filename\nanat/{scan.name}\n")
    whole = remarks(tmp_path, ["sub-01"])
    scan.unlink()
    scan.symlink_to(Path("../../../.git/annex/objects/absent"))
    assert {line.split()[2] for line in remarks(tmp_path, ["sub-01"])} <= {
        w.split()[2] for w in whole
    }
