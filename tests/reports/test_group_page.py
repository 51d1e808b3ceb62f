"""What the group level's page and screen say, for SYNTHETIC tables."""

import re

import pytest

from bids_msresponse import api
from bids_msresponse.methods import methods_of
from bids_msresponse.reports.group_page.tables import answer_tables, other_tables
from bids_msresponse.settings import Analysis
from bids_msresponse.simulate.examples import DRUG, write_examples
from tests.helpers import BRIEF, call, cohort, summary


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_examples(folder)
    return {n: folder / f"synthetic-clinic/{n}.tsv" for n in ("visits", "treatments", "events")}


def test_a_dry_run_without_a_drug_lists_the_drugs_and_asks_for_one(clinic, tmp_path):
    histories = "--treatments", clinic["treatments"], "--events", clinic["events"]
    result = call(clinic["visits"], tmp_path, "group", "--dry-run", *histories)
    assert DRUG.name in result.stdout and "--drug" in result.stdout.splitlines()[-1]
    assert not re.search("left out:|before-after|treatment_start", result.stdout + result.stderr)


def test_a_calendar_year_has_no_thousands_mark(clinic):
    visits, histories = api.read_cohort(clinic["visits"]), dict(list(clinic.items())[1:])
    results = api.analyse(visits, **histories, drug=DRUG.name, primary_only=True, splits=5)
    row = other_tables(results)["balance"].set_index("At time zero").loc["Calendar year"]
    assert row.iloc[:4].str.fullmatch(r"20\d\d\.\d").all()


def test_sizes_that_were_asked_for_are_shown_as_whole_numbers(tmp_path):
    cohort(two_arm=True).to_csv(tmp_path / "trial.csv", index=False)
    result = call(tmp_path / "trial.csv", tmp_path / "out", "group", *BRIEF, "--slowing", 0.25)
    patients = summary(tmp_path / "out")["sample_sizes"][0]["patients"]
    assert isinstance(patients, int) and f"25% slowing: {patients:,} (" in result.stdout
    assert f"<td>{patients:,} (" in (tmp_path / "out/group.html").read_text()


@pytest.mark.parametrize(
    ("dropped", "name"),
    [("^disc_", "Any regional pattern"), ("^(vol|disc)_", "Any pattern in whole-brain measures")],
)
def test_the_pattern_is_regional_only_with_regions(dropped, name):
    table = cohort(two_arm=True)
    table = table.drop(columns=table.filter(regex=dropped).columns)
    results = api.analyse(table, primary_only=True, splits=5)
    assert answer_tables(results)["effects"]["End point"].iloc[-1] == name
    assert set(other_tables(results)["dropouts"]["Stopped treatment"]) == {"none recorded"}


def test_the_methods_name_only_the_steps_that_the_table_allows():
    def text(*columns):
        return methods_of("before-after", Analysis(), columns).measures

    counts, full = text("new_lesion_count"), text("vol_x", "icv_ml", "days_since_steroids")
    for step in ("intracranial", "regional end point", "steroids"):
        assert step in full and step not in counts
