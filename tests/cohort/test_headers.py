import pickle

import pandas as pd
import pytest

from bids_msresponse.cohort.headers import IgnoredColumns
from bids_msresponse.cohort.reading import from_frame
from bids_msresponse.errors import InputError
from tests.cohort.tables import from_file, small

pytestmark = pytest.mark.filterwarnings("error")
TRIAL = small(two_arm=True, upgrades=0.5)


def by_patient(*values):
    return TRIAL.participant_id.map(lambda label: values[int(label[-2:]) % len(values)])


@pytest.mark.parametrize(
    "headers",
    [
        {"arm": "group"},
        {"arm": "Treatment Arm"},
        {"arm": "TRT01P"},
        {"scanner": "scanner_id", "field_strength": "MagneticFieldStrength"},
        {"participant_id": "Subject", "session_id": "visit", "sex": "Gender"},
        {"age": "Age (years)", "brain_ml": "Brain (ml)", "manufacturer": "Vendor"},
    ],
)
def test_plain_synonyms_are_read(tmp_path, headers):
    renamed = from_file(tmp_path, TRIAL.rename(columns=headers))
    pd.testing.assert_frame_equal(renamed, from_file(tmp_path, TRIAL))


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Gruppe", ("Placebo", "Verum")),
        ("cohort", ("control", "active")),
        ("x", ("placebo 0 mg", "low", "high")),
        ("rand_grp", ("A", "B")),
        ("Treated", (0, 1)),
        ("studyDrug", ("alphamab", "interferon")),
    ],
)
def test_an_unknown_column_of_arms_is_refused(tmp_path, header, values):
    table = TRIAL.drop(columns="arm").assign(**{header: by_patient(*values)})
    with pytest.raises(InputError, match=f"cohort.tsv: the column {header} seems to hold arms"):
        from_file(tmp_path, table)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("MRI machine", "ABCDEF"),
        ("DeviceSerialNumber", range(6)),
        ("Gerät", ["Avanto", "Skyra", "Prisma_fit", "TrioTim", "Achieva", "Signa HDxt"]),
        ("B", ["1.5T"] * 3 + ["3 T"] * 3),
    ],
)
def test_an_unknown_column_of_scanners_is_refused_unless_it_adds_nothing(header, names):
    table = TRIAL.assign(**{header: [names[int(s[-1]) - 1] for s in TRIAL.scanner]})
    with pytest.raises(InputError, match=f"the column {header} seems to hold scanners"):
        from_frame(table.drop(columns=["scanner", "manufacturer", "field_strength"]), "table")
    with pytest.warns(IgnoredColumns, match=header):
        from_frame(table, "table")


@pytest.mark.parametrize(
    "columns",
    [
        {"group": "MS"},
        {"group": by_patient("RRMS", "SPMS")},
        {"group": by_patient("patient", "control")},
        {"treatment": TRIAL.years_from_treatment.gt(0).map({True: "alphamab", False: "none"})},
        {"previous_treatment": by_patient("interferon", "none"), "age_group": by_patient(1, 2)},
        {"Scanner operator": by_patient("Ann", "Gerd"), "notes": by_patient("moved", "fine")},
    ],
    ids="-".join,
)
def test_other_columns_are_named_and_change_nothing(tmp_path, columns):
    table = TRIAL.drop(columns="arm")
    with pytest.warns(IgnoredColumns) as caught:
        found = from_file(tmp_path, table.assign(**columns))
    (warning,) = (pickle.loads(pickle.dumps(entry.message)) for entry in caught)
    assert (warning.source, warning.columns) == ("cohort.tsv", list(columns))
    pd.testing.assert_frame_equal(found, from_file(tmp_path, table))


def test_the_arms_are_found_beside_a_group_of_diagnoses():
    table = TRIAL.rename(columns={"arm": "treatment"}).assign(group="MS")
    with pytest.warns(IgnoredColumns, match="group"):
        assert from_frame(table, "table").arm.tolist() == TRIAL.arm.tolist()


def test_a_clinics_and_a_trials_usual_headers_are_read():
    written = {"USUBJID": "101-001", "RANDDT": "03JAN2019", "MRIDT": ["03JAN2019", "03JAN2020"]}
    written |= {"Brain volume (ml)": [1100, 1095], "T2 lesion volume (ml)": [3.5, 4]}
    row = from_frame(pd.DataFrame(written)).iloc[1]
    assert (row.participant_id, row.brain_ml, row.lesion_ml) == ("101-001", 1095, 4)
    assert row.years_from_treatment == 365 / 365.25


@pytest.mark.parametrize(("header", "per_year"), [("Week", 52.179), ("months_on_study", 12)])
def test_a_time_in_another_unit_gets_a_hint(header, per_year):
    with pytest.raises(InputError, match=f"If {header} counts .* divide it by {per_year} "):
        from_frame(TRIAL.rename(columns={"years_from_treatment": header}))
