import os
import re
import shlex
import subprocess
import sys
from unittest import mock

import pytest

import boutiques
from bids_msresponse import demo, draft_plan
from bids_msresponse.imaging.quality import LIMITS
from scripts.generate import FILES
from tests.helpers import ROOT, assert_no_leak, call, cohort, summary

OTHER_PROGRAMS = {"bids-msresponse-demo": demo.main, "bids-msresponse-plan": draft_plan.main}


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def run_commands(page, *group_flags):
    for command in blocks(page, "sh"):
        program, *arguments = shlex.split(command.replace("\\\n", " "))
        if program in OTHER_PROGRAMS:
            assert OTHER_PROGRAMS[program](arguments) == 0
        else:
            result = call(*arguments, *group_flags)
            assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", FILES)
def test_generated_files_are_up_to_date(name):
    assert (ROOT / name).read_text("utf-8") == FILES[name]()


def test_the_descriptor_is_valid():
    descriptor = (ROOT / "boutiques/bids-msresponse.json").read_text()
    boutiques.validate(descriptor)
    with pytest.raises(boutiques.DescriptorValidationError):
        boutiques.validate(descriptor.replace("[SOURCE] ", ""))


def test_the_pins_are_exact_and_hold_no_address():
    lines = (ROOT / "requirements.txt").read_text("utf-8").splitlines()
    assert all(re.fullmatch(r"#[^/]*|[\w.-]+==[\w.]+", line) for line in lines)


def test_the_manual_builds_and_gives_the_quality_limits(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "-q", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    page = (ROOT / "docs/outputs.md").read_text("utf-8")
    for name, (low, high, _) in LIMITS.items():
        assert f"`qc_{name}` | {low if low >= 0 else high} " in page


def test_the_tutorial(copied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exclude.tsv").write_text(
        "participant_id\tsession_id\treason\nsub-01\tses-2\tmotion\n"
    )
    run_commands("tutorial-scans.md")
    assert "motion" in str(summary(tmp_path / "out")["left_out"])


@pytest.mark.slow
def test_the_tutorials_on_the_demos_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        run_commands("index.md")
    for page in ("tutorial-archive.md", "tutorial-trial.md", "tutorial-before-after.md"):
        run_commands(page, "--splits", 5, "--flips", 3)
    found = {name: summary(tmp_path / name) for name in ("archive", "trial", "course")}
    assert [(own["design"], own["verdict"]) for own in found.values()] == [
        ("matched", "effect"),
        ("multi-arm", "effect"),
        ("before-after", "changed"),
    ]
    pages = {name: (tmp_path / name / "group.html").read_text("utf-8") for name in found}
    assert found["trial"]["plan"]["sha256"] in pages["trial"]
    assert "non-commercial" in pages["trial"] and "Synthetic data" in pages["trial"]
    assert "randomi" not in pages["archive"].replace("randomised trees", "")
    assert not any(re.search(r">[^<]*\b(vol|disc)_\w", page) for page in pages.values())


@pytest.mark.slow
def test_the_pages_on_studies_and_the_api(tmp_path, monkeypatch):
    for seed, site in enumerate(("north", "south")):
        cohort(seed, effect=0.9, regions=3).to_csv(tmp_path / f"{site}.tsv", sep="\t", index=False)
    monkeypatch.chdir(tmp_path)
    run_commands("studies.md", "--splits", 5, "--flips", 3)
    names = {}
    exec(blocks("api.md", "python")[0], names)
    assert len(names["scores"]) == 4
    assert (
        names["results"].summary["verdict"] == summary(tmp_path / "pooled")["verdict"] == "changed"
    )


@pytest.mark.slow
def test_the_demo_says_that_it_is_synthetic_and_leaks_nothing(tmp_path, watched):
    script = "from bids_msresponse.demo import main; raise SystemExit(main())"
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, env=watched
    )
    assert_no_leak(result, watched)
    assert result.returncode == 0 and "SYNTHETIC" in result.stdout
    assert all("Synthetic data" in page.read_text("utf-8") for page in tmp_path.glob("*/*.html"))
    assert summary(tmp_path / "analysis")["verdict"] == "effect"
