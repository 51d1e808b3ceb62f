import numpy as np
import pandas as pd
import pytest

from bids_msresponse.cohort.clinical import clinical_table
from bids_msresponse.cohort.headers import IgnoredColumns
from bids_msresponse.errors import InputError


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


SESSIONS = "sub-01/sub-01_sessions.tsv"
DATED = {SESSIONS: "session_id\tacq_time\nses-2\t2016-03-24\nses-10\t2015-03-24\n"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "participants.tsv",
            "participant_id\tcontrast_agent\tt1w_gradient_correction\n01\ty\t3D\n",
        ),
        ("T1w.json", '{"ContrastBolusAgent": "Dotarem", "ImageType": ["DIS3D"]}'),
    ],
)
def test_an_unknown_value_hides_no_known_one(tmp_path, name, text):
    unknown = "session_id\tcontrast_agent\tt1w_gradient_correction\nses-2\tunknown\t?\n"
    table = timing(tmp_path, {name: text, SESSIONS: unknown})
    assert (
        table[["contrast_agent", "t1w_gradient_correction"]].values.tolist() == [["yes", "3d"]] * 2
    )


def test_the_dictionaries_units_are_honoured(tmp_path):
    table = timing(
        tmp_path,
        {
            "participants.tsv": "participant_id\tage_at_treatment\nsub-01\t480\n",
            "participants.json": '{"age_at_treatment": {"Units": "month"}}',
            SESSIONS: "session_id\tage\nses-2\t498\nses-10\t480\n",
            "sessions.json": '{"age": {"Description": "Age", "Units": "months"}}',
        },
    )
    found = table[["age", "age_at_visit", "years_from_treatment"]].to_numpy()
    np.testing.assert_allclose(found, [[40, 41.5, 1.5], [40, 40, 0]])


def test_synonyms_are_read_and_the_other_columns_named(tmp_path):
    files = {
        "participants.tsv": (
            "participant_id\tgroup\thandedness\tsite\ttreatment_start\ttreatment_end\n"
            "sub-01\tplacebo\tleft\t割膀澜膘\t03/04/2015\tongoing\n"
            "sub-02\tdrug\tleft\tNA\t13/04/2015\t.\n"
        ),
        SESSIONS: (
            "session_id\tacq_time\tscanner_id\tMagneticFieldStrength\tmood\n"
            "ses-2\t2016-04-02\tB\t3\tgood\nses-10\t2015-04-03\tA\t1.5\tgood\n"
        ),
    }
    with pytest.warns(IgnoredColumns) as caught:
        table = timing(tmp_path, files)
    assert [entry.message.columns for entry in caught] == [["handedness"], ["mood"]]
    columns = ["arm", "site", "scanner", "field_strength", "years_from_treatment", "acq_time"]
    assert table.loc[1, columns].tolist() == [
        *("placebo", "割膀澜膘", "A", 1.5, 0, pd.Timestamp("2015-04-03"))
    ]
    assert table["years_on_treatment"].isna().all()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"participants.tsv": "participant_id\tage\n01\t-999\n"}, r"line 2 \(sub-01\): .* age"),
        (
            {"participants.tsv": "participant_id\tx\nsub-01\tplacebo\nsub-02\tdrug\n"},
            "participants.tsv: the column x seems to hold arms",
        ),
        (
            {"participants.tsv": "participant_id\tage\nsub-01\t40\n01\t41\n"},
            "line 3: there are two different rows for 01",
        ),
        (
            {SESSIONS: "session_id\tMRI\nses-2\tSkyra\nses-10\tAvanto\n"},
            "the column MRI seems to hold scanners",
        ),
        (
            {SESSIONS: "session_id\tcontrast_agent\nses-2\tperhaps\n"},
            "sub-01_sessions.tsv, line 2: contrast_agent is 'perhaps'",
        ),
        (
            {
                "participants.tsv": "participant_id\ttreatment_start\nsub-01\t2017-01-01\n",
                SESSIONS: "session_id\tacq_time\nses-2\t1925-01-01T10:00:00\n",
            },
            "sub-01_sessions.tsv, line 2: .* shifted",
        ),
    ],
)
def test_a_fault_in_a_datasets_tables_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        timing(tmp_path, files)


def test_another_patients_fault_stops_nothing_and_dates_alone_order_visits(tmp_path):
    people = {"participants.tsv": "participant_id\tage\nsub-01\t40\nsub-02\t-999\n"}
    table = timing(tmp_path, DATED | people)
    assert (table["age"].tolist(), table["clock"].tolist()) == ([40, 40], [366, 0])
    assert table["years_from_treatment"].isna().all()


def test_what_is_taken_at_each_visit_is_no_arm(tmp_path):
    courses = {"sub-01": ("none", "drug"), "sub-02": ("none", "none"), "sub-03": ("drug", "drug")}
    for name, taken in courses.items():
        (tmp_path / name).mkdir()
        text = "session_id\ttreatment\nses-1\t{}\nses-2\t{}\n".format(*taken)
        (tmp_path / name / f"{name}_sessions.tsv").write_text(text)
    visits = {(name, session): [] for name in courses for session in ("ses-1", "ses-2")}
    with pytest.warns(IgnoredColumns, match="treatment"):
        assert clinical_table(tmp_path, visits)["arm"].isna().all()
    with pytest.raises(InputError, match="treatment seems to hold arms"):
        clinical_table(tmp_path, {visit: [] for visit in visits if visit[0] != "sub-01"})


def test_a_fault_in_participants_names_the_patients_folder(tmp_path):
    (tmp_path / "participants.tsv").write_text("participant_id\tedss\nMS01\t99\n")
    with pytest.raises(InputError, match=r"line 2 \(sub-MS01\): edss of 99"):
        clinical_table(tmp_path, {("sub-MS01", None): []})
