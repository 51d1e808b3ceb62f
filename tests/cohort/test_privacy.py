import re

import numpy as np
import pandas as pd
import pytest

from bids_msresponse import cli
from bids_msresponse.cohort.privacy import neutral_labels, shareable
from bids_msresponse.cohort.reading import from_frame, read_cohort
from tests.cohort.tables import small, with_cell
from tests.helpers import read
from tests.workflows import clinic


def sent(table):
    table = from_frame(table, "table")
    return shareable(table, neutral_labels(table))


@pytest.mark.parametrize(
    "label",
    ["ses-20150304", "ses-07Nov2012", "ses-120806", "9/10/2013", "ses-0304", "ses-93", "jo"],
)
def test_one_label_that_is_no_plain_ordinal_renumbers_all_visits(label):
    table = with_cell(small(patients=2, visits=(1, -1, 0)), "session_id", label)
    assert sent(table).session_id.tolist() == ["visit03", "visit01", "visit02"] * 2


def test_labels_last_when_the_table_is_read_again_without_some_visits():
    table = small(patients=2, visits=(-1, 0, 1))
    assert sent(table).session_id.tolist() == table.session_id.tolist()
    first = sent(table.assign(session_id=table.session_id + "-2015")).drop(index=[0, 4])
    assert sent(first).session_id.tolist() == ["visit02", "visit03", "visit01", "visit03"]


def test_no_age_past_89_can_be_read_or_worked_out():
    table = small(patients=3, visits=(-1, 0, 2.5)).assign(age=np.repeat([93.4, 88, 60.5], 3))
    found = sent(table.assign(age_at_visit=table.age + table.years_from_treatment))
    assert (found.age + found.years_from_treatment).max() <= 89
    assert found.age_at_visit.tolist() == [85.5, 86.5, 89] * 2 + [59.5, 60.5, 63]
    assert found.age.iloc[-1] == 60.5
    pd.testing.assert_frame_equal(sent(found), found)


def test_a_scanners_label_hides_its_serial_number_once():
    labels = ["Avanto 45678", "Aera #123", "Discovery MR750", "SN166042b"]
    found = sent(small(patients=1, visits=(0, 1, 2, 3)).assign(scanner=labels))
    assert found.scanner[1:3].tolist() == labels[1:3]
    assert not found.scanner.str.contains(r"\d{4}").any()
    assert sent(found).scanner.equals(found.scanner)


def test_nothing_that_the_group_level_writes_holds_a_date_a_path_or_a_high_age(tmp_path):
    table = small(patients=4, visits=(-1, 0, 1)).assign(
        session_id=["ses-07Nov2012", "ses-131107", "ses-20141107"] * 4,
        acq_time=["2012-11-07", "2013-11-07", "2014-11-07"] * 4,
        age=93.4,
        qc_status=["pass"] * 11 + ["fail"],
        qc_reason=[None] * 11 + ["Jo Smith moved, see /home/jsmith/scan.nii"],
    )
    table.round(2).to_csv(tmp_path / "in.tsv", sep="\t", index=False)
    (tmp_path / "exclude.tsv").write_text(
        "participant_id\tsession_id\treason\nsub-00001\tses-131107\t"
        "motion on 7 Nov 2013 in ses-131107 (C:\\jsmith\\scan.nii)\n"
    )
    arguments = [
        tmp_path / "in.tsv",
        tmp_path / "out",
        "group",
        "--exclude",
        tmp_path / "exclude.tsv",
    ]
    assert cli.main([*map(str, arguments), "--n-cpus", "1"]) == 0
    out = tmp_path / "out"
    for path in (out / "group.html", *(out / "group").glob("*.*")):
        text = re.sub(r"base64,[^\"]*", "", path.read_text("utf-8"))
        assert not re.search(r"ses-|Nov|201[234]-?11|[Ss]mith|(?<![\d.])93\.4\b", text), path.name
    left_out, cohort = read(out / "group/left_out.tsv"), read_cohort(out / "group/cohort.tsv")
    assert left_out.session_id.dropna().tolist() == ["visit02", "visit03"]
    assert "motion" in left_out.reason[0]
    assert cohort.session_id[:2].tolist() == ["visit01", "visit03"]


def test_a_datasets_dates_reach_no_output(tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    clinic.write_scans(scans, patients=1)
    assert clinic.measure(scans, out).returncode == 0
    assert clinic.analysed(scans, out).years_from_treatment.round().tolist() == [-1, 0, 1]
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        assert not re.search(rb"201[456]-06-15", path.read_bytes()), path.name
