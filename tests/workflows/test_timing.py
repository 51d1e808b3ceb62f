import pytest

from tests.helpers import contents, read
from tests.workflows.clinic import add_patient, analysed, edit, measure

SESSIONS = "sub-02/sub-02_sessions.tsv"


def times(out, name):
    return read(out / name / f"{name}_fingerprints.tsv").years_from_treatment.round(1).tolist()


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (SESSIONS, "2014-06-15", "2014-16-15"),
        (SESSIONS, "session_id", "sesion_id"),
        (SESSIONS, "ses-1\t", "ses-1\t\t\t"),
        ("sub-02/ses-1/anat/sub-02_ses-1_T1w.json", "}", ""),
        (SESSIONS, "acq_time", "acq_tme"),
        ("participants.tsv", "participant_id", "participnt"),
        ("participants.tsv", "treatment_start", "began"),
        ("participants.tsv", "02\t2015-06-15", "02\tsummer"),
    ],
)
def test_a_broken_file_is_named_and_changes_no_output(clinic, file, old, new):
    scans, out = clinic
    assert measure(scans, out).returncode == 0
    before = contents(out)
    edit(scans / file, old, new)
    result = measure(scans, out)
    assert result.returncode == 1
    assert (scans / file).name in result.stderr and "failed: sub-02" in result.stderr
    assert contents(out) == before


def test_other_patients_go_on_beside_a_broken_sessions_file(clinic):
    scans, out = clinic
    add_patient(scans, "sub-04")
    edit(scans / SESSIONS, "2014-06-15", "soon")
    edit(scans / "sub-01/sub-01_sessions.tsv", "2014", "2013")
    result = measure(scans, out)
    assert (result.returncode, result.stderr.count("failed:")) == (1, 1)
    assert times(out, "sub-01") == [-2, 0, 1]
    assert times(out, "sub-02") == times(out, "sub-04") == [-1, 0, 1]


def test_dates_that_reorder_the_visits_leave_new_lesions_unknown(clinic, tmp_path):
    scans, out = clinic
    edit(scans / "sub-01/sub-01_sessions.tsv", "2016-06-15", "2013-06-15")
    for table in (analysed(scans, out), analysed(out, tmp_path / "from the folder")):
        known = table.groupby(table.participant_id.str[-2:]).new_lesion_count.count()
        assert known.to_dict() == {"01": 0, "02": 3, "03": 3}
