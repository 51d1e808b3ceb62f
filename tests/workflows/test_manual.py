import re
import shlex
import subprocess
import sys

import pytest

import boutiques
from bids_msresponse.imaging.quality import LIMITS
from scripts.generate import FILES
from tests.helpers import ROOT, assert_no_leak, call, cohort, summary


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def run_commands(page, *group_flags):
    for command in blocks(page, "sh"):
        arguments = shlex.split(command)[1:]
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
    assert all(f"`qc_{name}` | {low} " in page for name, (low, *_) in LIMITS.items())


def test_the_tutorial(copied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exclude.tsv").write_text(
        "participant_id\tsession_id\treason\nsub-01\tses-2\tmotion\n"
    )
    run_commands("index.md")
    assert "motion" in str(summary(tmp_path / "out")["left_out"])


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
