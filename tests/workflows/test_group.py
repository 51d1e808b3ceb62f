import re
import shutil
import subprocess
import sys

import pytest

from tests.browser import SOUND, in_browser, needs_browser
from tests.helpers import call, cohort, read, summary

QUICK = ("--splits", 10, "--flips", 9, "--alpha", 0.05)
MARKUP = "<img src=x onerror=document.write(6*7+'pwned')>$\\frac$"


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pooled")
    for seed, site in enumerate(("north", "south")):
        (folder / site).mkdir()
        table = cohort(seed, effect=0.8, affected=0.5, regions=4, site=seed).replace(
            {"participant_id": {"sub-00002": MARKUP}}
        )
        table.assign(**{"site": MARKUP} if seed else {}).to_csv(
            folder / site / "cohort.csv", index=False
        )
    (folder / "exclude.tsv").write_text(
        "participant_id\tsession_id\tsite\treason\n00001\t01\tnorth\t<b>blurred\n"
    )
    sources = (
        folder / "north/cohort.csv",
        folder / "out",
        "group",
        "--pool",
        folder / "south/cohort.csv",
    )
    result = call(*sources, "--exclude", folder / "exclude.tsv", *QUICK)
    assert (result.returncode, result.stderr.count("Warning")) == (0, 0), result.stderr
    return folder


def test_the_same_label_at_two_sites_is_two_people(pooled):
    found = summary(pooled / "out")
    assert (found["patients"], found["verdict"], len(found["models"])) == (80, "changed", 24)
    assert read(pooled / "out/group/left_out.tsv").values.tolist() == [
        ["north", "sub-00001", "ses-01", "excluded: <b>blurred", "excluded"]
    ]
    assert read(pooled / "out/group/trial.tsv").query("model == 'primary'").odds_ratio.min() > 1


def test_the_analysed_table_gives_the_same_verdict_again(pooled, tmp_path):
    assert call(pooled / "out", tmp_path, "group", "--primary-only", *QUICK).returncode == 0
    assert summary(tmp_path)["primary"] == summary(pooled / "out")["primary"]


def test_tables_from_sites_that_gave_no_name_pool_as_two_sites(tmp_path):
    for seed in (0, 1):
        cohort(seed, regions=2).to_csv(tmp_path / "table.csv", index=False)
        call(
            tmp_path / "table.csv", tmp_path / f"hospital{seed}", "group", "--primary-only", *QUICK
        )
    sources = (
        tmp_path / "hospital0",
        tmp_path / "out",
        "group",
        "--pool",
        tmp_path / "hospital1/group/cohort.tsv",
    )
    call(*sources, "--primary-only", *QUICK)
    assert read(tmp_path / "out/group/sites.tsv")[["site", "patients"]].values.tolist() == [
        ["hospital0", 40],
        ["hospital1", 40],
    ]


def test_one_new_patient_is_scored(pooled, tmp_path):
    cohort(9, patients=1, regions=4).to_csv(tmp_path / "new.csv", index=False)
    result = call(
        tmp_path / "new.csv", tmp_path / "out", "group", "--model", pooled / "out/group/model.json"
    )
    assert result.returncode == 0, result.stderr
    assert read(tmp_path / "out/group/scores.tsv").period.tolist() == ["pre", "post"]
    assert "research tool" in (tmp_path / "out/group.html").read_text()


@pytest.mark.slow
def test_another_protocol_replaces_the_earlier_ones_files(pooled, tmp_path):
    out, table = shutil.copytree(pooled / "out", tmp_path / "out"), pooled / "north/cohort.csv"
    (out / "group/mine.txt").touch()
    assert call(table, out, "group", "--protocol", "paper", *QUICK).returncode == 0
    assert len(list(out.glob("group/paper/table*.tsv"))) == 6
    assert len(list(out.glob("group/paper/figure*.tsv"))) == 5
    assert not (out / "group/sites.tsv").exists()
    assert call(table, out, "group", "--primary-only", *QUICK).returncode == 0
    assert (out / "group/mine.txt").exists() and not (out / "group/paper").exists()
    assert [path.name for path in out.glob("group/figures/*")] == ["effects.svg"]
    assert "Slowing" in (page := (out / "group.html").read_text()) and "AUC" not in page


@needs_browser
def test_in_a_browser_the_page_loads_sorts_and_prints_and_markup_stays_text(pooled, tmp_path):
    page = pooled / "out/group.html"
    assert not re.search(r'(src|href)="(?!data:)', page.read_text("utf-8"))
    probe = f"""
      document.querySelectorAll("details").forEach(part => part.open = true);
      const table = [...document.querySelectorAll("table")].find(t => t.rows.length == 25);
      const aucs = () => [...table.tBodies[0].rows].map(row => +row.cells[1].textContent);
      const sorted = () => aucs().every((auc, k, all) => k == 0 || all[k - 1] <= auc);
      const before = sorted();
      table.querySelectorAll("th")[1].click();
      document.title = [{SOUND}, before, sorted()];"""
    shown = in_browser(page, probe, tmp_path)
    assert "<title>true,false,true</title>" in shown
    assert "42pwned" not in shown and "&lt;img src=x" in shown and "&lt;b&gt;blurred" in shown


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--splits", "0"], 2, "not from 1"),
        (["--atlas", "x"], 2, "does not apply"),
        (["--model", "absent.json"], 3, "not a saved model"),
    ],
)
def test_bad_usage_and_bad_input_have_their_own_status(pooled, tmp_path, flags, status, message):
    result = call(pooled / "north/cohort.csv", tmp_path, "group", *flags)
    assert result.returncode == status
    assert message in result.stderr and "Traceback" not in result.stderr


def test_help_imports_nothing_heavy():
    script = "import sys, bids_msresponse.cli; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
