import hashlib

import pytest

from bids_msresponse import api, draft_plan
from bids_msresponse.request import GroupRequest
from bids_msresponse.settings import DESIGNS, Analysis, Window
from tests.helpers import BRIEF, call, cohort, summary


@pytest.mark.parametrize("design", DESIGNS)
def test_a_draft_holds_the_model_and_reads_back_as_its_settings(design, tmp_path):
    plan = tmp_path / "plan.toml"
    flags = ["--drug", 'a "b"'] if design == "matched" else ["--window", "+0.5", "2"]
    assert draft_plan.main([design, str(plan), *flags, "--subgroups", "sex", "âge"]) == 0
    assert all(word in plan.read_text("utf-8") for word in ("ESTIMAND", "slowing", " = "))
    own = {"drug": ('a "b"',)} if design == "matched" else {"window": Window(0.5, 2)}
    expected = Analysis(subgroups=("sex", "âge"), alpha=0.05, **own)
    assert GroupRequest.of({"plan": plan}, source=tmp_path).analysis == expected
    assert draft_plan.main([design, str(plan), *flags]) == 3


def test_a_plan_fixes_the_analysis_and_the_summary_has_its_digest(tmp_path):
    table, plan = tmp_path / "trial.tsv", tmp_path / "plans/plan.toml"
    cohort(two_arm=True).to_csv(table, sep="\t", index=False)
    plan.parent.mkdir()
    plan.write_text('end-point = "atrophy"\nalpha = 0.01\nexclude = "out.tsv"\n')
    (plan.parent / "out.tsv").write_text("participant_id\nsub-00001\n")
    command = table, tmp_path / "out", "group", "--plan", plan, *BRIEF
    assert call(*command, "--alpha", 0.01).returncode == 0
    found = summary(tmp_path / "out")
    assert found["plan"]["sha256"] == hashlib.sha256(plan.read_bytes()).hexdigest()
    assert (found["alpha"], found["settings"]["end_point"], found["patients"]) == (
        0.01,
        "atrophy",
        39,
    )
    for departure in (("--alpha", 0.05), ("--covariates", "age"), ("--seed", 7)):
        result = call(*command, *departure)
        assert result.returncode == 3 and "departs from it" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("endpoint = 'atrophy'", "no setting endpoint"),
        ("alpha = 5", "plan.toml: alpha is 5"),
        ("alpha: 0.05", "cannot be read as a plan"),
        ("[analysis]\nalpha = 0.05", "outside any"),
    ],
)
def test_a_faulty_plan_is_refused(text, message, tmp_path):
    (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(api.InputError, match=message):
        api.analyse(cohort(), plan=tmp_path / "plan.toml")
