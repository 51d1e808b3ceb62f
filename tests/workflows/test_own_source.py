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
        "north.csv out group --exclude out/group/cohort.tsv",
    ],
)
def test_a_run_that_would_replace_its_input_is_refused(analysed, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(analysed, tmp_path / "copy"))
    out = tmp_path / "copy/out"
    out.with_name("link.tsv").symlink_to(out / "group/cohort.tsv")
    out.with_name("linked").symlink_to(out)
    before = contents(out)
    result = call(*command.split(), *BRIEF)
    assert result.returncode == 3 and "would replace" in result.stderr
    assert contents(out) == before


def test_a_folder_of_fingerprints_is_analysed_in_place_and_loses_nothing(clinic):
    _, out = clinic
    assert call(out, out, "group", "--window", 0.5, 0.5, *BRIEF).returncode == 0
    assert summary(out)["visits"] == 3
    assert call(out, out, "group", *BRIEF).returncode == 0
    assert summary(out)["visits"] == 9
