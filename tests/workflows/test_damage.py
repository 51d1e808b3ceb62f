"""Outputs that are damaged or out of date are redone or refused by name."""

import hashlib
import shutil
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pytest

from bids_msresponse.io.folders import FIRST_GROUP_OUTPUT, group_outputs
from bids_msresponse.reports.words import counted
from bids_msresponse.workflows import plan
from tests.helpers import BRIEF, call, cohort, summary
from tests.workflows.clinic import analysed, copy_visible, measure, visits

TABLE = "sub-02/sub-02_fingerprints.tsv"
DAMAGE = {
    "empty": lambda text: b"",
    "header": lambda text: text.splitlines(True)[0],
    "rows": lambda text: b"".join(text.splitlines(True)[:-1]),
    "digits": lambda text: text[:-3],
    "zeros": lambda text: bytes(len(text)),
    "word": lambda text: text.replace(b"1400.0", b"14oo.0"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_table_is_refused_by_group_and_remade_by_participant(clinic, tmp_path, damage):
    scans, out = clinic
    whole = (out / TABLE).read_bytes()
    (out / TABLE).write_bytes(damage(whole))
    for source in (scans, out):
        result = call(source, out, "group", *BRIEF)
        assert result.returncode == 3 and TABLE in result.stderr
    assert measure(scans, out).returncode == 0
    assert (out / TABLE).read_bytes() == whole


@pytest.mark.parametrize("content", ["", "[]", '{"key": 1}'])
@pytest.mark.parametrize(
    "name",
    [
        ".bids-msresponse/records/sub-02.json",
        ".bids-msresponse/records/group.json",
        ".bids-msresponse/findings/sub-02.json",
        "sub-02/ses-1/anat/sub-02_ses-1_mask.json",
        "sub-02.html",
    ],
)
def test_any_other_damaged_file_is_made_again(clinic, name, content):
    scans, out = clinic
    analysed(scans, out)
    (out / name).write_text(content)
    assert measure(scans, out).returncode == 0
    assert len(analysed(scans, out)) == 9
    assert (out / name).read_text() != content


def test_a_cut_cohort_table_is_refused_when_its_folder_is_the_source(tmp_path):
    cohort(patients=3, regions=2).to_csv(tmp_path / "table.csv", index=False)
    analysed(tmp_path / "table.csv", tmp_path / "out")
    path = tmp_path / "out/group/cohort.tsv"
    path.write_bytes(DAMAGE["rows"](path.read_bytes()))
    result = call(tmp_path / "out", tmp_path / "again", "group", *BRIEF)
    assert result.returncode == 3 and "cohort.tsv is shorter" in result.stderr


def test_without_its_records_a_folder_keeps_no_old_result_beside_a_new_one(tmp_path):
    table = tmp_path / "table.csv"
    cohort(patients=20, regions=2).to_csv(table, index=False)
    analysed(table, tmp_path / "out")
    copy = copy_visible(tmp_path / "out", tmp_path / "copy")
    assert group_outputs(copy) == group_outputs(tmp_path / "out")
    (copy / "group.html").write_text("The old report")
    (copy / "group/trial.tsv").write_text("The user's own")
    analysed(table, copy, "--participant-label", "00001")
    assert summary(copy)["verdict"] == "withheld"
    assert not (copy / "group/model.json").exists()
    assert "withheld" in (copy / "group.html").read_text()
    assert FIRST_GROUP_OUTPUT.fullmatch("trial.tsv") and (copy / "group/trial.tsv").exists()


def test_without_its_records_a_patient_is_redone_and_only_the_products_files_go(clinic, tmp_path):
    scans, out = clinic
    copy = copy_visible(out, tmp_path / "copy")
    stale, own = (
        copy / f"sub-01/ses-1/anat/sub-01_ses-1_{name}.nii.gz"
        for name in ("space-Old_atlas-Old_dseg", "desc-manual_label-L_mask")
    )
    stale.touch(), own.touch()
    assert "lost the records of 3" in call(scans, copy, "group", *BRIEF).stderr
    assert "3 patients to process" in measure(scans, copy, "--session-label", "2").stdout
    assert (stale.exists(), own.exists()) == (False, True)
    assert visits(analysed(scans, copy)) == {"01": 3, "02": 3, "03": 3}


def test_dropping_an_annexed_scan_loses_no_result(clinic, tmp_path):
    scans, out = clinic
    link, before = scans / "sub-02/ses-1/anat/sub-02_ses-1_T1w.nii", (out / TABLE).read_bytes()
    link.symlink_to(content := link.rename(tmp_path / "key"))
    assert measure(scans, out).returncode == 0
    content.unlink()
    assert measure(scans, out).returncode == 0
    assert len(analysed(scans, out)) == 9
    assert "was dropped" in measure(scans, out, "--disconnection", "any").stderr
    shutil.rmtree(out / ".bids-msresponse")
    assert "was dropped" in measure(scans, out).stderr
    assert (out / TABLE).read_bytes() == before


@pytest.mark.parametrize("changed", [False, True])
def test_a_touched_scan_is_read_once(clinic, changed):
    scans, out = clinic
    scan = scans / "sub-02/ses-1/anat/sub-02_ses-1_T1w.nii"
    scan.write_bytes(scan.read_bytes() + b"\0" * changed)
    with mock.patch.object(hashlib, "file_digest", wraps=hashlib.file_digest) as reading:
        assert f"{counted(int(changed), 'patient')} to process" in measure(scans, out).stdout
        measure(scans, out)
    assert [Path(c.args[0].name) for c in reading.call_args_list].count(scan) == 1


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("resources/tissue.onnx", True),
        ("io/images.py", True),
        ("workflows/export.py", True),
        ("reports/templates/participant.html", True),
        ("stats/analysis.py", False),
        ("io/__pycache__/images.pyc", False),
    ],
)
def test_every_file_that_shapes_an_output_is_in_the_key(tmp_path, monkeypatch, name, shapes):
    monkeypatch.setattr(plan, "PACKAGE", tmp_path)
    (tmp_path / name).parent.mkdir(parents=True)
    digests = set()
    for content in ("old", "new"):
        (tmp_path / name).write_text(content)
        digests.add(plan.code_digest.__wrapped__())
    assert (len(digests) == 2) == shapes


def test_another_template_under_the_same_name_redoes_the_patients(clinic, tmp_path, monkeypatch):
    template = tmp_path / "template.nii"
    monkeypatch.setattr(plan, "template_files", lambda space: (template, template))
    for content, todo in ((1, 1), (1, 0), (2, 1)):
        nib.Nifti1Image(np.full((8, 8, 8), content, np.uint8), np.diag([9, 9, 9, 1])).to_filename(
            template
        )
        result = measure(*clinic, "--output-space", "Other", "--participant-label", "01")
        assert f"{counted(todo, 'patient')} to process" in result.stdout
