import gzip
import re

import numpy as np
import pandas as pd
import pytest

from bids_msresponse import api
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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t, "sub-00001 ses-01 of b is also in a"),
        (lambda t: t.assign(participant_id="x" + t.participant_id), "also in a"),
        (lambda t: cohort(1).assign(atlas="other"), "cannot be pooled"),
        (lambda t: cohort(1).drop(columns="vol_region01_L"), "vol_region01_L"),
        (lambda t: cohort(1).assign(format_version=2), "newer format"),
    ],
)
def test_pooling_refuses_repeats_and_unlike_tables(change, message):
    with pytest.raises(InputError, match=message):
        api.pool({"a": cohort(), "b": change(cohort())})
