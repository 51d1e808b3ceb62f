"""No run shrinks or replaces what it reads."""

import shutil

import pytest

from tests.helpers import BRIEF, call, cohort, contents, summary


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysed")
    for seed, name in enumerate(("north", "south")):
        cohort(seed, patients=20, regions=2).to_csv(folder / f"{name}.csv", index=False)
    assert call(folder / "north.csv", folder / "out", "group", *BRIEF).returncode == 0
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "out out group --window 1 1",
        "out/group out group --window 1 1",
        "out/group/cohort.tsv out group --participant-label 00001",
        "link.tsv out group --window 1 1",
        "out linked group --window 1 1",
        "south.csv out group --pool out",
        "south.csv out group --model out/group/model.json",
        "out out group --exclude exclude.tsv",
        "north.csv out group --exclude out/group/left_out.tsv",
    ],
)
def test_a_run_that_would_replace_its_input_is_refused(analysed, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(analysed, tmp_path / "copy"))
    out = tmp_path / "copy/out"
    out.with_name("link.tsv").symlink_to(out / "group/cohort.tsv")
    out.with_name("linked").symlink_to(out)
    for listed in (out.with_name("exclude.tsv"), out / "group/left_out.tsv"):
        listed.write_text("participant_id\nsub-00001\n")
    before = contents(out)
    result = call(*command.split(), *BRIEF)
    assert result.returncode == 3 and "would replace" in result.stderr
    assert contents(out) == before


def test_a_table_is_analysed_again_in_its_own_folder_and_stays_as_it_is(analysed, tmp_path):
    out = shutil.copytree(analysed / "out", tmp_path / "out")
    table = out / "group/cohort.tsv"
    before = table.stat().st_mtime_ns, table.read_bytes()
    for source in (out, table):
        assert call(source, out, "group", *BRIEF, "--splits", 6).returncode == 0
        assert summary(out)["settings"]["splits"] == 6
        assert (table.stat().st_mtime_ns, table.read_bytes()) == before


def test_a_users_table_under_the_name_of_an_output_is_not_replaced(analysed, tmp_path):
    (tmp_path / "group").mkdir()
    table = shutil.copy(analysed / "north.csv", tmp_path / "group/scores.tsv")
    assert "would replace" in call(table, tmp_path, "group", *BRIEF).stderr
    assert table.read_bytes() == (analysed / "north.csv").read_bytes()


def test_a_folder_of_fingerprints_is_analysed_in_place_and_loses_nothing(clinic):
    _, out = clinic
    assert call(out, out, "group", "--window", 0.5, 0.5, *BRIEF).returncode == 0
    assert summary(out)["visits"] == 3
    assert call(out, out, "group", *BRIEF).returncode == 0
    assert summary(out)["visits"] == 9
