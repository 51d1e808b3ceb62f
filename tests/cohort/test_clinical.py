import pytest

from bids_msresponse.cohort.clinical import clinical_table


def timing(root, files):
    visits = {
        ("sub-01", session): [root / f"sub-01/{session}/anat/sub-01_{session}_T1w.nii"]
        for session in ("ses-2", "ses-10")
    }
    for (scan,) in visits.values():
        scan.parent.mkdir(parents=True)
        scan.touch()
    for name, text in files.items():
        (root / name).write_text(text, encoding="utf-8")
    return clinical_table(root, visits)


@pytest.mark.parametrize(
    "files",
    [
        {"sub-01/sub-01_sessions.tsv": "session_id\tyears_from_treatment\nses-2\t1\nses-10\t0\n"},
        {
            "participants.tsv": "Our patients\nParticipant_ID;Treatment Start\n01;25.03.2015\n",
            "sub-01/sub-01_sessions.tsv": (
                "session_id,acq_time\r\nses-2,2016-03-24 09:00\r\nses-10,2015-03-25T16:00:00Z\r\n"
            ),
        },
        {
            "participants.tsv": "participant_id\ttreatment_start\nsub-01\t1900-01-01\n",
            "sub-01/ses-2/sub-01_ses-2_scans.tsv": (
                "filename\tacq_time\nanat/sub-01_ses-2_T1w.nii\t1901-01-01\n"
            ),
            "sub-01/ses-10/sub-01_ses-10_scans.tsv": (
                "filename\tacq_time\nanat/sub-01_ses-10_T1w.nii\t1900-01-01\n"
            ),
        },
        {
            "participants.tsv": "participant_id\tage_at_treatment\nsub-01\t40,5\n",
            "sub-01/sub-01_sessions.tsv": "session_id\tage\n2\t41.5\n10\t40.5\n",
        },
    ],
)
def test_every_source_of_timing_gives_the_same_years(tmp_path, files):
    table = timing(tmp_path, files)
    assert table["years_from_treatment"].tolist() == [pytest.approx(1, abs=0.002), 0]
    assert table["clock"].is_monotonic_decreasing


def test_sidecars_inherit_and_the_sessions_file_overrules_them(tmp_path):
    table = timing(
        tmp_path,
        {
            "T1w.json": (
                '{"Manufacturer": "GE", "MagneticFieldStrength": 1.5, "InstitutionName": '
                '"Hôpital", "DeviceSerialNumber": "987654"}'
            ),
            "sub-01/ses-2/anat/sub-01_ses-2_T1w.json": (
                '{"MagneticFieldStrength": 3, "run": 1, "ContrastBolusIngredient": "GADOLINIUM"}'
            ),
            "sub-01/sub-01_sessions.tsv": "session_id\tmanufacturer\nses-10\tPhilips\n",
            "participants.tsv": (
                "participant_id\ttreatment_start\ttreatment_end\nsub-01\t2010-01-01\t2014-01-01\n"
            ),
        },
    )
    columns = ["manufacturer", "field_strength", "contrast_agent", "years_on_treatment"]
    assert table[columns].values.tolist() == [["GE", 3, "yes", 4], ["Philips", 1.5, "unknown", 4]]
    assert "987654" not in table["scanner"][0]
