"""An exclusion takes what it names, and lasts."""

import shutil

import pytest

from tests.helpers import BRIEF, call, cohort, read
from tests.workflows.clinic import add_patient, analysed, copy_visible, edit, measure, visits

STORED = "stored_exclusions.tsv"
WITHOUT = {"01": 2, "03": 3}


@pytest.fixture
def excluded(clinic, tmp_path):
    """sub-02 withdrew consent, and one visit of sub-01 is spoilt."""
    (tmp_path / "list.csv").write_text("subject,visit,reason\n02,,withdrew\nsub-01,3,motion\n")
    assert visits(analysed(*clinic, "--exclude", tmp_path / "list.csv")) == WITHOUT
    return clinic


def test_the_excluded_never_come_back(excluded, tmp_path):
    scans, out = excluded
    add_patient(scans, "sub-02", seed=1)
    shutil.copytree(scans / "sub-02/ses-3", scans / "sub-02/ses-4")
    for path in (scans / "sub-02/ses-4/anat").iterdir():
        path.rename(path.with_name(path.name.replace("ses-3", "ses-4")))
    measure(scans, out)
    analysed(scans, out, "--participant-label", "03")
    copy = copy_visible(out, tmp_path / "copy")
    for k, (source, folder) in enumerate(((scans, out), (out, out), (out, None), (copy, None))):
        assert visits(analysed(source, folder or tmp_path / f"new{k}")) == WITHOUT
    assert visits(analysed(scans, copy)) == WITHOUT
    left_out = read(copy / "group/left_out.tsv").query("cause == 'excluded'")
    assert left_out.reason.value_counts().to_dict() == {
        "excluded: withdrew": 4,
        "excluded: motion": 1,
    }


def test_a_folders_exclusions_spare_another_sites_patients(excluded, tmp_path):
    scans, out = excluded
    add_patient(tmp_path / "south", "sub-02", seed=1)
    shutil.copy(scans / "dataset_description.json", tmp_path / "south")
    measure(tmp_path / "south", other := tmp_path / "other")
    for source, folder, pooled in ((scans, out, other), (other, tmp_path / "new", out)):
        table = analysed(source, folder, "--pool", pooled)
        assert set(table.query("participant_id == 'sub-02'").site) == {"other"}
        assert len(table) == 8


def test_an_exclusion_from_a_table_follows_it_in_and_out_of_a_pool(tmp_path):
    north, south, out = (tmp_path / name for name in ("north.csv", "south.csv", "out"))
    for seed, path in enumerate((north, south)):
        cohort(seed, patients=2, regions=2).to_csv(path, index=False)

    def patients(*arguments):
        table = analysed(*arguments)
        return set(table.site + " " + table.participant_id.str[-1])

    (listed := tmp_path / "list.csv").write_text("participant_id\n00001\n")
    assert patients(north, out, "--exclude", listed) == {"unnamed 2"}
    assert patients(south, out, "--pool", north) == {"north 2", "south 1", "south 2"}
    listed.write_text("participant_id,site\n00002,South\n")
    assert patients(north, out, "--pool", south, "--exclude", listed) == {"north 2", "south 1"}
    assert patients(north.rename(tmp_path / "renamed.csv"), out) == {"unnamed 2"}
    assert "no such site" in call(tmp_path / "renamed.csv", out, "group", "--dry-run").stderr


def test_deleting_its_row_lifts_an_exclusion_and_losing_the_file_does_not(excluded):
    scans, out = excluded
    edit(out / STORED, "n/a\tsub-01\t3\tmotion\tn/a\n", "")
    assert visits(analysed(scans, out)) == {"01": 3, "03": 3}
    for damage in (lambda path: path.write_text(""), lambda path: path.unlink()):
        damage(out / STORED)
        result = call(scans, out, "group", *BRIEF)
        assert result.returncode == 3 and STORED in result.stderr
    (out / STORED).write_text("participant_id")
    assert len(analysed(scans, out)) == 9


def test_the_same_list_again_adds_nothing_even_once_the_patient_is_gone(excluded, tmp_path):
    scans, out = excluded
    before = (out / STORED).read_bytes()
    for gone in (scans / "sub-02", out / "sub-02"):
        shutil.rmtree(gone)
        assert visits(analysed(scans, out, "--exclude", tmp_path / "list.csv")) == WITHOUT
    assert (out / STORED).read_bytes() == before


def test_a_dry_run_stores_no_exclusion(clinic, tmp_path):
    (tmp_path / "list.csv").write_text("participant_id\n02\n")
    result = call(*clinic, "group", "--dry-run", "--exclude", tmp_path / "list.csv")
    assert "sub-02 ses-1: excluded" in result.stderr
    assert len(analysed(*clinic)) == 9


@pytest.mark.parametrize(
    "text",
    [
        "participant_id,session\nsub-01,ses-3",
        "Subject;Ses;Notes\n01;3;blurred",
        "Patient ID\tTimepoint\nSUB-01\t3",
    ],
)
def test_a_visit_under_any_usual_header_goes_alone(clinic, tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    assert visits(analysed(*clinic, "--exclude", tmp_path / "list.csv")) == WITHOUT | {"02": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("participant_id,scan\n01,ses-3", "column scan"),
        ("participant_id,acq_time\n01,2016-06-15", "column acq_time"),
        ("participant_id,exclude\n01,no", "column exclude"),
        ("participant_id,session_id\n01,3\n,2", "line 3"),
        ("participant_id,session_id\n01,7", "no such visit"),
        ("participant_id\n1", "no such visit"),
    ],
)
def test_a_list_that_could_take_the_wrong_visits_is_refused(clinic, tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    result = call(*clinic, "group", "--exclude", tmp_path / "list.csv", *BRIEF)
    assert result.returncode == 3 and message in result.stderr
    assert not (clinic[1] / STORED).exists()
