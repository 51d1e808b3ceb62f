"""A dataset, an output folder and a table each have one meaning."""

import json
import shutil

import pytest

from bids_msresponse.cohort.schema import FIRST_NETWORKS
from bids_msresponse.workflows.plan import networks_digest
from tests.helpers import BRIEF, call, cohort, contents, read, summary
from tests.workflows.clinic import (
    add_patient,
    analysed,
    copy_visible,
    edit,
    measure,
    visits,
    write_scans,
)

ALL = {"01": 3, "02": 3, "03": 3}
RERUNS = {
    "participant": lambda scans, out: measure(scans, out),
    "group": lambda scans, out: analysed(scans, out),
    "both": lambda scans, out: (measure(scans, out), analysed(scans, out)),
}


def first_time(table):
    return round(table.query("participant_id == 'sub-01'").years_from_treatment.min())


@pytest.mark.parametrize("rerun", RERUNS.values(), ids=RERUNS)
def test_a_corrected_date_and_a_removed_patient_reach_the_folder(clinic, tmp_path, rerun):
    scans, out = clinic
    analysed(scans, out)
    edit(scans / "sub-01/sub-01_sessions.tsv", "2014", "2012")
    shutil.move(scans / "sub-03", tmp_path)
    rerun(scans, out)
    for folder in (out, copy_visible(out, tmp_path / "copy")):
        table = analysed(folder, tmp_path / "again")
        assert (first_time(table), visits(table)) == (-3, {"01": 3, "02": 3})
        assert "sub-03" not in (tmp_path / "again/group/summary.json").read_text()

    edit(scans / "sub-01/sub-01_sessions.tsv", "2012", "2014")
    shutil.move(tmp_path / "sub-03", scans)
    rerun(scans, out)
    table = analysed(out, tmp_path / "again")
    assert (first_time(table), visits(table)) == (-1, ALL)


def test_the_group_level_rewrites_nothing_of_the_patients(clinic):
    scans, out = clinic
    before = contents(out / "sub-01")
    analysed(scans, out)
    assert contents(out / "sub-01") == before
    edit(scans / "sub-01/sub-01_sessions.tsv", "2014", "2012")
    analysed(scans, out)
    assert before.items() <= contents(out / "sub-01").items()
    assert not any(b"2012-" in content for content in contents(out).values())


def test_an_added_patient_joins_and_an_earlier_runs_window_and_labels_do_not_last(clinic, tmp_path):
    scans, out = clinic
    analysed(scans, out, "--window", 0.5, 0.5, "--participant-label", "01")
    add_patient(scans, "sub-04")
    assert measure(scans, out, "--participant-label", "04").returncode == 0
    assert visits(analysed(out, tmp_path / "again")) == ALL | {"04": 3}


def test_a_folder_never_reads_the_dataset_that_now_sits_where_its_own_did(clinic, tmp_path):
    scans, out = clinic
    measure(scans, out)
    shutil.rmtree(scans)
    write_scans(scans, seed=1)
    edit(scans / "participants.tsv", "2015-06-15", "2013-06-15")
    measure(scans, tmp_path / "south")
    table = analysed(out, tmp_path / "pooled", "--pool", tmp_path / "south")
    assert table.groupby("site").years_from_treatment.min().round().to_dict() == {
        "out": -1,
        "south": 1,
    }
    before = contents(out)
    for result in (call(scans, out, "group", *BRIEF), measure(scans, out)):
        assert result.returncode == 3 and "the right dataset" in result.stderr
    assert contents(out) == before


def test_two_datasets_cannot_share_one_folders_measures(clinic, tmp_path):
    scans, out = clinic
    result = call(scans, out, "group", "--pool", shutil.copytree(scans, tmp_path / "other"))
    assert result.returncode == 3 and "both BIDS datasets" in result.stderr


def test_a_part_of_the_dataset_or_another_one_removes_nobody(clinic, tmp_path):
    scans, out = clinic
    shutil.rmtree(scans / "sub-03")
    assert measure(scans, out, "--participant-label", "01").returncode == 0
    add_patient(tmp_path / "other", "sub-09")
    shutil.copy(scans / "dataset_description.json", tmp_path / "other")
    assert measure(tmp_path / "other", out).returncode == 0
    assert visits(analysed(out, tmp_path / "again")) == ALL | {"09": 3}


def test_a_visit_whose_scan_changed_or_went_stays_out_of_the_folder(clinic, tmp_path):
    scans, out = clinic
    shutil.rmtree(scans / "sub-01/ses-3")
    (scans / "sub-02/ses-1/anat/sub-02_ses-1_T1w.nii").write_bytes(b"another scan")
    for source, folder in ((scans, out), (out, tmp_path / "again")):
        assert visits(analysed(source, folder)) == {"01": 2, "02": 2, "03": 3}
        assert read(folder / "group/left_out.tsv").cause.tolist().count("stale") == 2


def test_a_visit_without_a_known_contrast_is_named_by_both_levels(clinic):
    scans, out = clinic
    (scans / "sub-01/ses-4/anat").mkdir(parents=True)
    (scans / "sub-01/ses-4/anat/sub-01_ses-4_T2starw.nii").touch()
    for flags in ((), ("--dry-run",)):
        assert "sub-01 ses-4: it has no T1w, UNIT1" in measure(scans, out, *flags).stderr
    analysed(scans, out)
    left_out = read(out / "group/left_out.tsv").query("session_id == 'ses-4'")
    assert left_out.reason.str.contains("only T2starw").tolist() == [True]


def test_fingerprints_name_their_weights_and_others_do_not_pool(clinic, tmp_path):
    _, out = clinic
    assert set(analysed(out, out).networks) == {networks_digest()} != {FIRST_NETWORKS}
    other = read(out / "group/cohort.tsv").assign(networks="0f0f0f0f")
    other.assign(brain_ml=other.brain_ml + 9).to_csv(tmp_path / "other.csv", index=False)
    result = call(out, tmp_path / "pooled", "group", "--pool", tmp_path / "other.csv")
    assert result.returncode == 3 and "0f0f0f0f" in result.stderr


def test_a_datasets_synthetic_keyword_travels_with_its_rows(clinic, tmp_path):
    scans, out = clinic
    analysed(scans, out)
    assert not summary(out)["synthetic"]
    (scans / "dataset_description.json").write_text(json.dumps({"Keywords": ["Synthetic"]}))
    assert "0 patients to process" in measure(scans, out).stdout
    assert set(read(out / "sub-01/sub-01_fingerprints.tsv").synthetic) == {"yes"}
    analysed(scans, out)
    analysed(shutil.copy(out / "group/cohort.tsv", tmp_path / "sent.tsv"), tmp_path / "again")
    assert summary(tmp_path / "again")["synthetic"]


@pytest.mark.parametrize(
    ("name", "column", "labelled"),
    [
        ("north.csv", "yes", True),
        ("synthetic-north.csv", None, True),
        ("synthetic-north.csv", "no", False),
        ("non-synthetic.csv", None, False),
        ("SyntheticMR-volumes.csv", None, False),
    ],
)
def test_the_synthetic_label_survives_pooling_and_renaming(tmp_path, name, column, labelled):
    for seed, (file, label) in enumerate(((name, column), ("south.csv", None))):
        table = cohort(seed, patients=3, regions=2).assign(synthetic=label)
        table.dropna(axis=1, how="all").to_csv(tmp_path / file, index=False)
    analysed(tmp_path / "south.csv", tmp_path / "pooled", "--pool", tmp_path / name)
    sent = shutil.copy(tmp_path / "pooled/group/cohort.tsv", tmp_path / "sent.tsv")
    analysed(sent, tmp_path / "again")
    assert [summary(tmp_path / n)["synthetic"] for n in ("pooled", "again")] == [labelled] * 2


def test_ignored_columns_are_named_on_screen_and_in_the_summary(tmp_path):
    cohort(patients=3, regions=2).assign(Shoe=7).to_csv(tmp_path / "table.csv", index=False)
    for flags in (("--dry-run",), ()):
        result = call(tmp_path / "table.csv", tmp_path / "out", "group", *BRIEF, *flags)
        assert result.stderr.count("table.csv: these columns are ignored: Shoe.") == 1
    assert summary(tmp_path / "out")["ignored_columns"] == {"table.csv": ["Shoe"]}


def test_no_session_label_of_the_users_is_in_what_a_site_sends(tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    write_scans(scans, patients=2)
    for path in sorted(scans.rglob("*ses-1*"), reverse=True):
        path.rename(path.with_name(path.name.replace("ses-1", "ses-15Jun2014")))
    for path in scans.glob("*/*_sessions.tsv"):
        edit(path, "ses-1", "ses-15Jun2014")
    measure(scans, out, "--participant-label", "01")
    (tmp_path / "exclude.tsv").write_text("participant_id\tsession_id\n01\t15Jun2014\n")
    assert call(scans, out, "group", "--exclude", tmp_path / "exclude.tsv").returncode == 0
    causes = read(out / "group/left_out.tsv").cause.tolist()
    assert (causes.count("excluded"), causes.count("not_processed")) == (1, 3)
    sent = [*contents(out / "group").values(), (out / "group.html").read_bytes()]
    assert not any(b"Jun2014" in content for content in sent)


def test_a_datasets_histories_are_read_by_both_levels_and_stay_with_its_folder(tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    write_scans(scans)
    (scans / "participants.tsv").write_text("participant_id\nsub-01\nsub-02\nsub-03\n")
    (scans / "phenotype").mkdir()
    treatments = scans / "phenotype/treatments.tsv"
    treatments.write_text("participant_id\ttreatment\tstart\tend\nsub-02\tTysabri\t2015-06-15\t\n")
    assert measure(scans, out, "--participant-label", "01").returncode == 0
    assert measure(scans, out).returncode == 0

    def histories(source, *flags):
        table = analysed(source, out, *flags)
        return table.groupby("participant_id")["treatment_history"].first().tolist()

    assert histories(out) == ["[]", '[["natalizumab",365,null]]', "[]"]
    assert read(out / "group/cohort.tsv").years_from_treatment.dropna().round().tolist() == [
        -1,
        0,
        1,
    ]
    other = tmp_path / "other.tsv"
    other.write_text(treatments.read_text().replace("sub-02", "sub-03"))
    assert histories(scans, "--treatments", other)[1:] == ["[]", '[["natalizumab",365,null]]']
    assert histories(scans) == histories(out) == ["[]", '[["natalizumab",365,null]]', "[]"]
