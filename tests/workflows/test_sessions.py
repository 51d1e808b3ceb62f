"""What a dataset's sessions say of which scans are one visit, and of the visits' order."""

import pytest

from bids_msresponse.request import ParticipantRequest
from bids_msresponse.workflows import participant
from tests.workflows.clinic import analysed, edit, measure, read, write_scans


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that the participant level planned."""
    planned, make_plan = [], participant.make_plan

    def watched(request: ParticipantRequest):
        plan = make_plan(request)
        planned[:] = plan.jobs
        return plan

    monkeypatch.setattr(participant, "make_plan", watched)
    return planned


@pytest.mark.parametrize(("day", "visits"), [("2015-06-15", 3), ("2015-06-16", 4)])
def test_a_t1w_and_a_flair_in_two_sessions_of_one_day_are_one_visit(clinic, jobs, day, visits):
    scans, out = clinic
    flair = scans / "sub-01/ses-0/anat/sub-01_ses-0_FLAIR.nii"
    flair.parent.mkdir(parents=True)
    flair.write_bytes((scans / "sub-02/ses-1/anat/sub-02_ses-1_T1w.nii").read_bytes()[:-1] + b"x")
    edit(scans / "sub-01/sub-01_sessions.tsv", "ses-3", f"ses-0\t{day}\nses-3")
    assert measure(scans, out).returncode == 0
    second = jobs[0].visits[1]
    assert (len(jobs[0].visits), second.session) == (visits, "ses-2")
    assert ("flair" in second.scans) == (visits == 3)
    assert (analysed(scans, out).participant_id == "sub-01").sum() == visits
    assert "ses-0" not in set(read(out / "group/left_out.tsv").session_id)


def test_named_sessions_have_no_order_until_they_have_dates(tmp_path, jobs):
    scans, patient = tmp_path / "scans", tmp_path / "scans/sub-01"
    write_scans(scans, patients=1)
    dates = (patient / "sub-01_sessions.tsv").rename(tmp_path / "dates.tsv")
    measure(scans, tmp_path / "numbered", "--dry-run")
    assert jobs[0].ordered
    for old, new in (("ses-1", "ses-FU"), ("ses-2", "ses-month06"), ("ses-3", "ses-screening")):
        for path in list((patient / old).rename(patient / new).glob("anat/*")):
            path.rename(path.with_name(path.name.replace(old, new)))
        edit(dates, old, new)
    measure(scans, tmp_path / "out")
    assert not jobs[0].ordered
    dates.rename(patient / "sub-01_sessions.tsv")
    assert "1 patient to process" in measure(scans, tmp_path / "out").stdout and jobs[0].ordered
