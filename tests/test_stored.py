"""What release 0.1.0 wrote still opens whole. All of it is SYNTHETIC: see `make.py` beside it."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

from bids_msresponse import api
from tests.helpers import ROOT, cohort, contents, read, summary
from tests.workflows.clinic import analysed, copy_visible, edit, measure, visits, write_scans

STORED = ROOT / "tests/stored/format-1"
KEPT = {"01": 2, "03": 1}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def assert_whole(opened, written):
    """Every row and column of `written` is in `opened`, with its values."""
    written = written.dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(
        opened[written.columns].reset_index(drop=True),
        written.reset_index(drop=True),
        check_dtype=False,
        rtol=1e-12,
    )


@pytest.mark.parametrize(
    "name",
    [
        "synthetic-cohort.tsv",
        "folder/sub-01/sub-01_fingerprints.tsv",
        "folder/group/cohort.tsv",
        "pooled/group/cohort.tsv",
    ],
)
def test_a_table_opens_whole(name, recwarn):
    written = read(STORED / name)
    if "format_version" in written:
        written["format_version"] = written["format_version"].astype(str)
    assert_whole(api.read_cohort(STORED / name), written)
    assert not recwarn


@pytest.mark.parametrize("name", ["folder", "pooled", "pooled/group", "pooled/group/cohort.tsv"])
def test_a_folder_gives_the_cohort_that_it_gave_and_is_left_alone(stored, tmp_path, name):
    table = analysed(stored / name, tmp_path / "new")
    assert_whole(table, read(stored / name.split("/")[0] / "group/cohort.tsv"))
    assert summary(tmp_path / "new")["synthetic"] and set(table.synthetic) == {"yes"}
    assert contents(stored) == contents(STORED)


def test_without_its_results_a_folder_gives_every_fingerprint(stored, tmp_path):
    shutil.rmtree(stored / "folder/group")
    written = pd.concat(map(read, sorted(stored.glob("folder/sub-*/*.tsv"))))
    assert_whole(analysed(stored / "folder", tmp_path / "new"), written)


@pytest.mark.parametrize("records", [True, False])
def test_its_exclusions_are_stored_by_the_first_run_and_last(stored, tmp_path, records):
    out = stored / "folder" if records else copy_visible(stored / "folder", tmp_path / "copy")
    for _ in range(2):
        assert visits(analysed(out, out)) == KEPT
    listed = read(out / "stored_exclusions.tsv").astype(str).fillna("")
    assert listed[["participant_id", "session_id", "reason"]].values.tolist() == [
        ["sub-02", "", "withdrew consent"],
        ["sub-03", "ses-1", "motion"],
    ]


@pytest.mark.parametrize(
    ("old", "age", "used"), [("n/a", 9, -2), ("-1.5", -9, -2), ("-1.5", 9, -1.5)]
)
def test_timing_that_only_its_group_level_read_is_kept(stored, old, age, used):
    """0.1.0 did not bring the fingerprints up to date when `group` read a corrected date."""
    out, table = stored / "folder", stored / "folder/sub-01/sub-01_fingerprints.tsv"
    edit(table, "\t-2.0\t", f"\t{old}\t")
    os.utime(table, (0, (out / "group/cohort.tsv").stat().st_mtime + age))
    for _ in range(2):
        assert analysed(out, out).years_from_treatment.tolist() == [used, 0, 0]


def test_a_scanner_that_only_its_group_level_read_is_kept(stored, tmp_path):
    path = stored / "folder/group/cohort.tsv"
    table = read(path).assign(scanner=["old", "new", "new"], site="Ely")
    table.to_csv(path, sep="\t", index=False)
    assert_whole(analysed(stored / "folder", tmp_path / "new"), table)


def test_a_copy_without_records_keeps_no_old_model_beside_a_withheld_verdict(stored, tmp_path):
    out = copy_visible(stored / "pooled", tmp_path / "copy")
    (out / "group/mine.tsv").touch()
    analysed(stored / "new/group/cohort.tsv", out, "--participant-label", "00001")
    left = {path.name for path in (out / "group").iterdir()}
    assert summary(out)["verdict"] == "withheld"
    assert left & {"model.json", "sites.tsv", "mine.tsv"} == {"mine.tsv"}


def test_it_pools_with_todays_folders_and_tables(stored, tmp_path):
    write_scans(tmp_path / "scans", patients=1)
    measure(tmp_path / "scans", tmp_path / "today")
    table = analysed(stored / "folder", tmp_path / "one", "--pool", tmp_path / "today")
    assert table.site.value_counts().to_dict() == {"folder": 3, "today": 3}
    (today := cohort(9, patients=3, regions=3)).to_csv(tmp_path / "today.csv", index=False)
    table = analysed(stored / "pooled", tmp_path / "two", "--pool", tmp_path / "today.csv")
    assert len(table) == len(read(stored / "pooled/group/cohort.tsv")) + len(today)


@pytest.mark.parametrize(
    ("model", "table", "scores"),
    [
        ("model.json", "synthetic-cohort.tsv", "scores.tsv"),
        ("pooled/group/model.json", "new/group/cohort.tsv", "new/group/scores.tsv"),
    ],
)
def test_a_model_gives_the_same_scores(model, table, scores):
    """The pooled model knows six acquisitions at each of two sites; one new site is not of them."""
    found = api.score(api.read_cohort(STORED / table), api.load_model(STORED / model))
    written = read(STORED / scores).select_dtypes("number").dropna(axis=1, how="all")
    assert np.isfinite(written["score"]).all()
    np.testing.assert_allclose(found[written.columns], written, atol=1e-6)


def test_a_model_that_takes_a_side_alone_gives_the_same_scores(stored):
    """0.1.0 paired only `_L` and `_R`, so its models have measures such as `vol_left_thalamus`."""
    edit(stored / "model.json", '"vol_', '"vol_left_')
    table = read(STORED / "synthetic-cohort.tsv")
    for left in table.filter(regex="^vol_.*_L$"):
        region = left[len("vol_") : -len("_L")]
        both = table.pop(left) * table.pop(f"vol_{region}_R")
        table[f"vol_Left-{region}"], table[f"vol_Right-{region}"] = np.sqrt(both), 5.0
    found = api.score(table, api.load_model(stored / "model.json"))
    np.testing.assert_allclose(found["score"], read(STORED / "scores.tsv")["score"], atol=1e-6)
