import numpy as np
import pandas as pd
import pytest

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.columns import read_columns
from bids_msresponse.cohort.headers import IgnoredColumns
from bids_msresponse.cohort.reading import from_frame
from bids_msresponse.cohort.schema import Column, Type
from bids_msresponse.errors import InputError
from bids_msresponse.io.tables import header_key
from tests.cohort.tables import causes, from_file, small, with_cell


def test_every_number_has_a_range_and_no_spelling_has_two_meanings():
    assert all(column.range for column in schema.COLUMNS if column.type is Type.NUMBER)
    headers = [header_key(h) for c in schema.COLUMNS for h in (c.name, *c.synonyms)]
    assert len(set(headers)) == len(headers)
    for column in (c for c in schema.COLUMNS if c.vocabulary):
        pairs = [(w, value) for value, words in column.vocabulary.items() for w in (value, *words)]
        written, meant = zip(*pairs, strict=True)
        table = pd.DataFrame({"participant_id": "a", column.name: [w.upper() for w in written]})
        assert tuple(read_columns(table, schema.COLUMNS)[column.name]) == meant


@pytest.mark.parametrize(
    ("column", "written", "meant"),
    [
        ("contrast_agent", "without", "no"),
        ("contrast_agent", "Non contrast", "no"),
        ("contrast_agent", "Gd-", "no"),
        ("contrast_agent", "Gd+", "yes"),
        ("contrast_agent", "with", "yes"),
        ("contrast_agent", "Unknown", "unknown"),
        ("qc_status", "failed QC", "fail"),
        ("qc_status", "poor", "fail"),
        ("qc_status", False, "fail"),
        ("qc_status", 0.0, "fail"),
        ("qc_status", "OK", "pass"),
        ("sex", "Mujer", "F"),
        ("field_strength", 15000, 1.5),
        ("age", ">89", 89),
    ],
)
def test_a_word_is_read_as_what_it_means(tmp_path, column, written, meant):
    table = with_cell(small(), column, written)
    assert from_file(tmp_path, table)[column][3] == meant
    assert from_frame(table, "table")[column][3] == meant


@pytest.mark.parametrize("code", [".", "NA", "?", "-", "unknown", "NULL", -99, 999])
def test_a_missing_code_is_no_arm(tmp_path, code):
    table = small().assign(arm="natalizumab").astype({"arm": object})
    table.loc[table.participant_id == "sub-00002", "arm"] = code
    assert from_file(tmp_path, table).arm.dropna().unique().tolist() == ["natalizumab"]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("contrast_agent", "maybe"),
        ("qc_status", "borderline"),
        ("qc_status", 3),
        ("sex", 2),
        ("t1w_gradient_correction", "4d"),
        ("years_from_treatment", -99),
        ("years_from_treatment", 730),
        ("years_on_treatment", -999),
        ("years_on_treatment", 99),
        ("days_since_steroids", -9),
        ("age", -999),
        ("age", 999),
        ("edss", 99),
        ("disease_duration", -1),
        ("field_strength", 9999),
        ("t1w_slice_mm", 0),
        ("disc_region01_L", 30.2),
        ("brain_ml", 1_100_000),
        ("lesion_ml", 999),
        ("lesion_count", 9999),
        ("new_lesion_count", -1),
    ],
)
def test_a_value_outside_the_schema_is_refused_with_its_cell(tmp_path, column, value):
    with pytest.raises(InputError, match=rf"^cohort.tsv, line 5: .*{column} "):
        from_file(tmp_path, with_cell(small(), column, value))


def test_a_failed_visit_may_hold_any_number():
    table = with_cell(with_cell(small(), "brain_ml", -1), "qc_status", "fail")
    assert causes(table) == {3: "quality"}


@pytest.mark.parametrize(
    ("column", "units", "factor"),
    [
        ("age", "month", 12),
        ("age", "years old", 1),
        ("years_from_treatment", "Days", 365.25),
        ("disease_duration", "weeks", 365.25 / 7),
        ("brain_ml", "mm^3", 1000),
        ("vol_region01_L", "mm³", 1000),
        ("icv_ml", "cm3", 1),
        ("disc_region01_L", "%", 100),
    ],
)
def test_a_dictionarys_units_are_honoured(tmp_path, column, units, factor):
    table = small()
    found = from_file(
        tmp_path, table.assign(**{column: table[column] * factor}), {column: {"Units": units}}
    )
    np.testing.assert_allclose(found[column], table[column], rtol=1e-12)


def test_a_dictionary_explains_codes_and_an_unknown_unit_is_refused(tmp_path):
    table = small()
    levels = {"sex": {"Levels": {"1": "male", "2": {"Description": "Female"}}}}
    coded = table.assign(sex=table.sex.map({"M": 1, "F": 2}))
    assert from_file(tmp_path, coded, levels).sex.tolist() == table.sex.tolist()
    with pytest.raises(InputError, match="cohort.json: age has the Units 'ml'"):
        from_file(tmp_path, table, {"age": {"Units": "ml"}})
    with pytest.raises(InputError, match="line 5: years_from_treatment of -9999"):
        days = {"years_from_treatment": {"Units": "days"}}
        from_file(tmp_path, with_cell(table, "years_from_treatment", -9999), days)


def test_the_dictionary_that_is_written_reads_back_unchanged(tmp_path):
    table = from_frame(small().assign(t1w_tr_ms=2300, t1w_flip_degrees=9), "table")
    pd.testing.assert_frame_equal(from_file(tmp_path, table, schema.dictionary(table)), table)


def test_any_table_can_be_read_by_its_columns(tmp_path):
    columns = (
        schema.PARTICIPANT,
        Column("date", Type.DATE, "When", synonyms=("day",)),
        Column("event", Type.CATEGORY, "What", vocabulary={"relapse": ("attack",)}),
    )
    path = tmp_path / "events.csv"
    path.write_text(
        "Our events\nSubject;Day;Event;Notes\n01;24.03.2015;Attack;mild\n02;;relapse;\n"
    )
    with pytest.warns(IgnoredColumns, match="events.csv: .* Notes"):
        table = read_columns(path, columns)
    assert table.loc["events.csv, line 3"].tolist() == ["01", pd.Timestamp("2015-03-24"), "relapse"]
    with pytest.warns(IgnoredColumns), pytest.raises(InputError, match="line 4: .* has no date"):
        read_columns(path, columns, required=["date"])
