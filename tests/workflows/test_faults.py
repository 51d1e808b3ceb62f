import resource
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from bids_msresponse.io.derivatives import VisitWriter
from bids_msresponse.io.examinations import read_examination
from bids_msresponse.io.store import Record, Store
from bids_msresponse.options import parse_request
from bids_msresponse.workflows.plan import make_plan
from tests.helpers import COMMAND, call, cohort, run, summary

TABLE = "sub-01/sub-01_fingerprints.tsv"


def wait_for(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def files_up_to(size):
    """Writes past that size then fail, as on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def start(*arguments):
    return psutil.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.slow
def test_killed_it_resumes_and_two_jobs_for_one_patient_give_the_same_table(processed, tmp_path):
    """The reference ran on one thread and these run on two, so cores change no result either."""
    out, work = tmp_path / "out", tmp_path / "work"
    flags = "--participant-label", "01", "--n-cpus", 2, "--work-dir", work
    arguments = processed.scans, out, "participant", *flags
    first = start(*arguments)
    cached = wait_for(lambda: list(work.glob("*/visit-*.npz")))[0]
    workers, stamp = first.children(recursive=True), cached.stat().st_mtime_ns
    first.kill()
    assert not psutil.wait_procs(workers, timeout=30)[1] or all(
        w.status() == "zombie" for w in workers if w.is_running()
    )
    assert not (out / TABLE).exists()
    twins = [start(*arguments), start(*arguments)]
    assert [twin.wait() for twin in twins] == [0, 0]
    assert cached.stat().st_mtime_ns == stamp
    assert (out / TABLE).read_bytes() == (processed.out / TABLE).read_bytes()
    assert [path.suffix for path in work.glob("*/visit-*")] == [".npz"] * 2
    assert not list(out.rglob("visit-*.npz"))


@pytest.mark.slow
def test_a_damaged_work_file_is_made_again_and_a_sound_one_gives_the_same_table(copied):
    scans, out = copied
    damaged, sound = out.rglob("work/sub-01/visit-*.npz")
    damaged.write_bytes(damaged.read_bytes()[:500])
    table, stamp = (out / TABLE).read_bytes(), sound.stat().st_mtime_ns
    shutil.rmtree(out / "sub-01")
    assert run(scans, out, "participant", "--participant-label", "01").returncode == 0
    assert (out / TABLE).read_bytes() == table
    assert sound.stat().st_mtime_ns == stamp and read_examination(damaged)


@pytest.mark.slow
def test_a_worker_past_the_memory_ceiling_fails_its_patient_and_the_rest_finish(
    processed, tmp_path
):
    result = run(processed.scans, tmp_path, "participant", "--mem-mb", 900)
    assert result.returncode == 1
    assert "failed: sub-01: Its process was killed" in result.stderr
    assert (tmp_path / "sub-02.html").exists()


@pytest.mark.parametrize(
    ("change", "flags", "current"),
    [
        (lambda scans: None, [], True),
        (lambda scans: next(scans.glob("sub-01/ses-1/anat/*T1w*")).touch(), [], True),
        (lambda scans: None, ["--session-label", "2"], True),
        (lambda scans: next(scans.glob("sub-01/ses-1/anat/*T1w*")).write_text("new"), [], False),
        (lambda scans: next(scans.glob("sub-01/ses-2/anat/*FLAIR*")).unlink(), [], False),
        (
            lambda scans: (scans / "sub-01/sub-01_sessions.tsv").write_text(
                "session_id\tyears_from_treatment\n1\t0\n2\t-3"
            ),
            [],
            False,
        ),
        (lambda scans: None, ["--disconnection", "any"], False),
        (lambda scans: None, ["--lesion-masks", "{}/derivatives/truth"], False),
    ],
)
def test_only_what_an_output_depends_on_redoes_it(copied, change, flags, current):
    scans, out = copied
    change(scans)
    arguments = [str(scans), str(out), "participant", *(flag.format(scans) for flag in flags)]
    assert make_plan(parse_request(arguments)).jobs[0].is_current() == current


@pytest.mark.parametrize("renames", range(6))
def test_a_crash_while_publishing_never_looks_finished(tmp_path, monkeypatch, renames):
    store, rename, done = Store(tmp_path, "owner"), Path.replace, []

    def publish(key, names):
        with store.staging() as staged:
            for name in names:
                (staged / name).write_text(key)
            store.publish(staged, Record(key), "seal")

    def failing(path, target):
        done.append(target)
        if len(done) > renames:
            raise KeyboardInterrupt
        return rename(path, target)

    publish("old", ["a", "stale", "seal"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", failing)
        publish("new", ["a", "b", "z", "seal"])
    files = {path.name: path.read_text() for path in tmp_path.glob("[a-z]*")}
    assert "seal" not in files or set(files.values()) == {files["seal"]}
    assert not store.holds("new")
    publish("last", ["seal"])
    assert [path.name for path in tmp_path.glob("[a-z]*")] == ["seal"]


def test_a_failed_write_gives_a_clear_message_and_keeps_earlier_results(tmp_path):
    cohort().to_csv(tmp_path / "cohort.csv", index=False)
    arguments = tmp_path / "cohort.csv", tmp_path / "out", "group", "--primary-only", "--splits"
    call(*arguments, 5)
    result = run(*arguments, 10, preexec_fn=files_up_to(20_000))
    assert result.returncode == 4
    assert "free space" in result.stderr and "Traceback" not in result.stderr
    assert summary(tmp_path / "out")["settings"]["splits"] == 5


@pytest.mark.slow
def test_a_full_disk_fails_a_patient_clearly_and_keeps_their_earlier_results(copied):
    scans, out = copied
    before = {path: path.read_bytes() for path in out.glob("sub-01*/**/*.*")}
    flags = "--participant-label", "01", "--disconnection", "any", "--skip-bids-validator"
    result = run(scans, out, "participant", *flags, preexec_fn=files_up_to(2_000_000))
    assert result.returncode == 4
    assert "free space" in result.stderr and "Traceback" not in result.stderr
    assert {path: path.read_bytes() for path in out.glob("sub-01*/**/*.*")} == before
    assert "0 patients to process" in call(scans, out, "participant", "--dry-run").stdout


def test_a_transform_that_cannot_be_written_is_a_system_fault(tmp_path):
    (tmp_path / "sub-01_from-a_to-b_mode-image_xfm.txt").mkdir()
    with pytest.raises(OSError, match="could not be written"):
        VisitWriter(tmp_path, "sub-01", []).transform("a", "b", np.eye(4))


def test_a_folder_that_cannot_be_written_gives_a_clear_message(clinic, tmp_path):
    (tmp_path / "file").touch()
    result = call(clinic[0], tmp_path / "file/out", "participant", "--skip-bids-validator")
    assert result.returncode == 4
    assert "permissions" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_jobs_for_different_patients_share_output_and_work_folders(copied, tmp_path):
    scans, out = copied
    for label in ("03", "04"):
        (scans / f"sub-{label}/anat").mkdir(parents=True)
        shutil.copy(
            scans / "sub-02/anat/sub-02_T1w.nii.gz",
            scans / f"sub-{label}/anat/sub-{label}_T1w.nii.gz",
        )
    jobs = {
        label: start(
            scans, out, "participant", "--participant-label", label, "--work-dir", tmp_path / "work"
        )
        for label in ("03", "04")
    }
    for label, job in jobs.items():
        assert f"failed: sub-{label}: sub-{label}_T1w.nii.gz is truncated" in job.communicate()[1]
    assert len(list(out.glob("sub-*/*_fingerprints.tsv"))) == 4


@pytest.mark.slow
def test_a_killed_analysis_leaves_no_process(tmp_path):
    cohort().to_csv(tmp_path / "cohort.csv", index=False)
    job = start(tmp_path / "cohort.csv", tmp_path, "group", "--n-cpus", 2, "--flips", 5000)
    wait_for(lambda: sum("LokyProcess" in "".join(c.cmdline()) for c in job.children()) == 2)
    job.kill()
    # Its output stays open for as long as any worker lives.
    assert "Verdict" not in job.communicate(timeout=30)[0]


@pytest.mark.slow
def test_one_core_means_one_core(tmp_path):
    cohort(regions=72).to_csv(tmp_path / "cohort.csv", index=False)
    started, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    assert (
        run(tmp_path / "cohort.csv", tmp_path, "group", "--primary-only", "--n-cpus", 1).returncode
        == 0
    )
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before < 1.05 * (
        time.monotonic() - started
    )
