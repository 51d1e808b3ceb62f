import numpy as np
import pandas as pd
import pytest

from bids_msresponse import api
from bids_msresponse.options import build_parser, parse_request
from bids_msresponse.request import GroupRequest
from tests.helpers import BRIEF, call, cohort, read, summary

TABLE = cohort(patients=4, regions=2, visits=(-3, -2, -1, 0, 0.25, 1, 2, 3))


def kept(**settings):
    return api.analyse(TABLE, dry_run=True, **settings).tables["cohort"]


def test_the_command_line_and_the_api_make_the_same_request(tmp_path):
    flags = "--splits 7 --window 1 2 --trial_visits -1 0 --participant-label 01 --n-cpus 3 -v"
    settings = {"splits": np.int64(7), "window": [1, 2], "trial_visits": np.array([-1, 0])}
    settings |= {"participant_label": "01", "n_cpus": 3, "verbose": True, "alpha": None}
    assert parse_request([str(tmp_path), str(tmp_path), "group", *flags.split()]) == (
        GroupRequest.of(settings, source=tmp_path, out=tmp_path)
    )


def test_every_flag_of_the_group_level_is_a_setting():
    groups = [g for g in build_parser()._action_groups if g.title in ("both levels", "group")]
    flags = {action.dest for group in groups for action in group._group_actions}
    assert flags == {own.name for own in GroupRequest.flags()}


@pytest.mark.parametrize(
    "setting",
    [
        {"split": 5},
        {"atlas": "x"},
        {"splits": "5"},
        {"splits": 2.5},
        {"splits": 0},
        {"splits": True},
        {"alpha": 0.9},
        {"alpha": float("nan")},
        {"seed": -1},
        {"n_cpus": 0},
        {"primary_only": "no"},
        {"protocol": "Paper"},
        {"control_arm": 0},
        {"window": 1},
        {"window": "1 2"},
        {"window": (1, 2, 3)},
        {"window": (1, -1)},
        {"trial_visits": (0, 365)},
        {"participant_label": [1]},
        {"exclude": ["sub-00001"]},
        {"pool": {"south": TABLE}},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_an_unknown_or_ill_typed_setting_is_refused_by_name(setting):
    with pytest.raises(api.InputError, match=next(iter(setting))):
        api.analyse(TABLE, **setting)


@pytest.mark.parametrize(
    ("typed", "span", "times"),
    [
        ("1 1", [-1, 1], [-1, 0, 0.25, 1]),
        ("-1 1", [-1, 1], [-1, 0, 0.25, 1]),
        ("0.45 2.2", [-0.45, 2.2], [0, 0.25, 1, 2]),
        ("+0.45 2.2", [0.45, 2.2], [1, 2]),
        ("-3 -1", [-3, -1], [-3, -2, -1]),
    ],
)
def test_a_window_keeps_what_was_asked_and_says_so(tmp_path, typed, span, times):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    result = call(tmp_path / "table.csv", tmp_path, "group", "--window", *typed.split(), *BRIEF)
    assert sorted(set(read(tmp_path / "group/cohort.tsv").years_from_treatment)) == times
    assert summary(tmp_path)["settings"]["window"] == span
    assert f"from {span[0]:+g} to {span[1]:+g} years" in result.stdout


@pytest.mark.parametrize("typed", ["1 -1", "3 -1", "-1 -3", "+2 1"])
def test_a_window_that_would_lose_a_sign_is_refused(tmp_path, typed):
    result = call(tmp_path, tmp_path, "group", "--window", *typed.split())
    assert result.returncode == 3 and "ends before it starts" in result.stderr


def test_the_api_chooses_visits_as_the_flags_do(tmp_path):
    listed = pd.DataFrame({"participant_id": ["00001", "00002"], "session_id": [None, "01"]})
    listed.to_csv(tmp_path / "listed.csv", index=False)
    for exclude in (listed, tmp_path / "listed.csv", str(tmp_path / "listed.csv")):
        assert kept(exclude=exclude).participant_id.value_counts().sort_index().tolist() == [
            7,
            8,
            8,
        ]
    assert set(kept(participant_label="00003").participant_id) == {"sub-00003"}
    assert set(kept(window=api.Window(0.5, 2)).years_from_treatment) == {1, 2}
    assert kept(pool=cohort(1, patients=4, regions=2)).site.nunique() == 2
