import gzip
import re

import numpy as np
import pandas as pd
import pytest

from bids_msresponse import api
from bids_msresponse.cohort import schema
from bids_msresponse.cohort.headers import IgnoredColumns
from bids_msresponse.errors import InputError
from bids_msresponse.io import tables
from tests.helpers import cohort

CLEAN = (
    "participant_id\tsession_id\tsite\tyears_from_treatment\ticv_ml\tvol_thalamus_L\n"
    "01\t1\tMálaga\t-1.25\t1400.5\t7.125\n"
    "01\t2\tMálaga\t0.5\t1400.5\tn/a\n"
    "1\t1\tNA\t2.0\t1350.0\t6.5\n"
)


def commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text)


SAVED_AS = {
    "comma-separated": CLEAN.replace("\t", ",").encode(),
    "decimal commas": commas(CLEAN).replace("\t", ";").encode(),
    "thousands": CLEAN.replace("1400.5", "1,400.5").replace("1350.0", "1,350").encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "title": f"Our cohort, 2026\n\n{CLEAN}".encode(),
    "headers over headers": f"Patient\tVisit\t\t\tVolumes\n{CLEAN}".encode(),
    "empty rows and columns": CLEAN.replace("\n", "\t\n\t\t\n\n").encode(),
    "letter case": CLEAN.replace("participant_id", "Participant ID")
    .replace("vol_thalamus_L", "VOL_THALAMUS_l")
    .encode(),
    "spaces": CLEAN.replace("\t", " \t ").replace("n/a", "NA").encode(),
    "total and note below": f"{CLEAN}Total\t\t\t1.25\t4151\t13.6\nExported in May\n".encode(),
    "case of a site": CLEAN.replace("2\tMálaga", "2\tmálaga").encode(),
    "repeated header": (CLEAN + CLEAN.splitlines()[0]).encode(),
}


def read(tmp_path, content, name="cohort.tsv"):
    (tmp_path / name).write_bytes(content)
    return api.read_cohort(tmp_path / name)


def test_labels_stay_text(tmp_path):
    table = read(tmp_path, CLEAN.encode())
    assert table.participant_id.tolist() == ["01", "01", "1"]
    assert table.site.tolist() == ["Málaga", "Málaga", "NA"]
    np.testing.assert_array_equal(table.vol_thalamus_L, [7.125, np.nan, 6.5])


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    pd.testing.assert_frame_equal(read(tmp_path, SAVED_AS[form]), read(tmp_path, CLEAN.encode()))


def test_gzip_and_workbooks(tmp_path):
    clean = read(tmp_path, CLEAN.encode())
    with pd.ExcelWriter(tmp_path / "cohort.xlsx") as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="About")
        clean.to_excel(book, sheet_name="Data", startrow=2, index=False)
    pd.testing.assert_frame_equal(api.read_cohort(tmp_path / "cohort.xlsx"), clean)
    pd.testing.assert_frame_equal(read(tmp_path, gzip.compress(CLEAN.encode()), "c.csv.gz"), clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("6.5", "six"), "line 4: vol_thalamus_L is 'six'"),
        (CLEAN.replace("1400.5", "1,400").replace("1350.0", "1,350"), "decimal or a thousands"),
        (commas(CLEAN).replace("\t", ","), "does not fit its header"),
        (CLEAN.replace("01\t2", "01\t1"), "given twice"),
        (CLEAN.replace("6.5", "-999"), "negative vol_thalamus_L"),
        (CLEAN.replace("\t2.0", "\t730"), "years, not days"),
        (CLEAN.replace("icv_ml", "Site"), "two columns named site"),
        (CLEAN.replace("years_from", "days_from"), "no years_from_treatment"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no header"),
        (CLEAN + "\n" * tables.MAX_ROWS, "past the limit"),
        ("participant_id" + "\tx" * tables.MAX_COLUMNS, "past the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text.encode())


@pytest.mark.parametrize("seed", range(5))
def test_any_label_survives_a_round_trip_and_none_is_a_formula(tmp_path, seed):
    rng, table = np.random.default_rng(seed), cohort(seed, patients=12, regions=2)
    labels = {
        name: "".join(rng.choice(list("=+-@'\"<>;,é0"), 3)) + name[-2:]
        for name in table.participant_id.unique()
    }
    table = api.pool({"=site": table.replace({"participant_id": labels})})
    tables.write_table(table, tmp_path / "cohort.tsv")
    pd.testing.assert_frame_equal(api.read_cohort(tmp_path / "cohort.tsv"), table)
    written = pd.read_csv(tmp_path / "cohort.tsv", sep="\t")
    assert not written[["participant_id", "site"]].stack().str.match(r"[=+\-@]").any()


def test_makers_fields_and_sexes_get_one_spelling():
    table = cohort(patients=1, visits=(0, 1, 2)).assign(
        manufacturer=["SIEMENS", "Siemens", "Siemens Healthineers"],
        field_strength=["3", "3.0T", "2.89362"],
        sex=["M", "m", "male"],
        age="89+",
    )
    spelt = api.pool({"a": table})[["manufacturer", "field_strength", "sex", "age"]]
    assert spelt.drop_duplicates().values.tolist() == [["Siemens", 3.0, "M", 89.0]]


def test_a_thousands_point_among_decimal_commas(tmp_path):
    text = (
        "participant_id;years_from_treatment;days_since_steroids;brain_ml\n"
        "01;-1,5;1.400;1.200,5\n01;0,5;120;1198,2\n"
    )
    table = read(tmp_path, text.encode(), "cohort.csv")
    assert table.iloc[0][["days_since_steroids", "brain_ml"]].tolist() == [1400, 1200.5]
    with pytest.raises(InputError, match="line 2: days_since_steroids is '1.400'"):
        read(tmp_path, text.replace("0,5;120", "0.5;120").encode(), "cohort.csv")


@pytest.mark.parametrize("site", ["割膀澜膘" * 3, "Łódź", "Ã", "Αθήνα"])
def test_valid_utf8_is_utf8(tmp_path, site):
    text = f"participant_id\tsite\tyears_from_treatment\tbrain_ml\n01\t{site}\t\u22122.08\t1200\n"
    table = read(tmp_path, text.encode())
    assert (table.site[0], table.years_from_treatment[0]) == (site, -2.08)


@pytest.mark.parametrize("name", ["cohort.xls", "cohort.ods", "cohort.sav"])
def test_a_format_that_cannot_be_read_is_named(tmp_path, name):
    with pytest.raises(InputError, match=rf"binary format \({name[6:]}\).* Save it as .xlsx"):
        read(tmp_path, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), name)


VISITS = cohort(patients=4, regions=1, two_arm=True).round(3)
NORTH = VISITS.participant_id < "sub-00003"
PATIENTS = VISITS.drop_duplicates("participant_id")


def workbook(folder, **sheets):
    with pd.ExcelWriter(folder / "book.xlsx") as book:
        for name, sheet in sheets.items():
            sheet.to_excel(book, sheet_name=name, index=False)
    return api.read_cohort(folder / "book.xlsx")


def test_every_sheet_of_visits_is_read(tmp_path):
    table = VISITS.assign(site=np.where(NORTH, "North", "South"))
    with pytest.warns(IgnoredColumns, match="sheet Patients"):
        found = workbook(
            tmp_path, Patients=PATIENTS[["participant_id", "age"]], A=table[NORTH], B=table[~NORTH]
        )
    pd.testing.assert_frame_equal(found, api.pool({"": table}))


@pytest.mark.parametrize(
    "sheets",
    [
        {arm: rows.drop(columns="arm") for arm, rows in VISITS.groupby("arm")},
        {"Volumes": VISITS.drop(columns="lesion_ml"), "Lesions": VISITS.filter(regex="_id|lesion")},
        {"Patients": PATIENTS[["participant_id", "arm"]], "Visits": VISITS.drop(columns="arm")},
    ],
    ids="-".join,
)
def test_sheets_that_cannot_just_be_stacked_are_refused_by_name(tmp_path, sheets):
    with pytest.raises(InputError, match=".*".join(f"sheet {name}" for name in sheets)):
        workbook(tmp_path, **sheets)


def test_the_protocols_columns_survive_being_written_and_read(tmp_path):
    said = {c.name: next(iter(c.vocabulary), 3.0 if c.range else "x 1") for c in schema.SCANNER}
    table = api.pool({"a": VISITS.assign(**said, synthetic=True)})
    tables.write_table(table, tmp_path / "cohort.tsv")
    found = api.read_cohort(tmp_path / "cohort.tsv").iloc[0]
    assert found[[*said, "synthetic"]].tolist() == [*said.values(), "yes"]
