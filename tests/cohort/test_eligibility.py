import numpy as np
import pytest

from bids_msresponse.cohort.eligibility import admit, admit_visits, provenance
from bids_msresponse.cohort.measures import visit_years
from bids_msresponse.cohort.reading import from_frame, read_cohort
from bids_msresponse.errors import InputError
from tests.cohort.tables import causes, small, with_cell
from tests.helpers import DATA, needs_data

TABLE = small(visits=(-1, 0, 1, 2))
FROM_FLAIR = TABLE.filter(regex="^(lesion|disc)_").columns


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("qc_status", "poor", "quality"),
        ("qc_status", "excluded", "excluded"),
        ("years_from_treatment", None, "no_time"),
        ("years_on_treatment", 1.5, "after_treatment"),
        ("days_since_steroids", 12, "steroids"),
        ("brain_ml", 0, "zero_for_missing"),
        ("lesion_ml", 0, "zero_for_missing"),
        ("vol_region01_L", 999, "code_for_missing"),
        ("lesion_ml", 99, "code_for_missing"),
        ("icv_ml", 999, "implausible"),
    ],
)
def test_each_visit_that_is_left_out_has_its_cause(column, value, cause):
    assert causes(with_cell(TABLE, column, value)) == {3: cause}


def test_a_brain_of_999_ml_is_no_code():
    assert causes(with_cell(TABLE, "brain_ml", 999)) == {}


@pytest.mark.parametrize(
    ("window", "kept"), [((0.45, 2.2), [1, 2]), ((-2, -0.5), [-1]), ((0, 1), [0, 1])]
)
def test_the_window_keeps_its_signs(window, kept):
    analysed = admit(from_frame(TABLE, "table"), window).analysed
    assert analysed.years_from_treatment.unique().tolist() == kept


@pytest.mark.parametrize("columns", [FROM_FLAIR, ["lesion_count"], FROM_FLAIR[2:]], ids=len)
@pytest.mark.parametrize("year", [-1, 1])
def test_zeros_for_a_missing_flair_are_left_out(columns, year):
    table = TABLE.drop(columns=FROM_FLAIR.difference(columns))
    missing = table.years_from_treatment == year
    table.loc[missing, columns] = 0
    assert causes(table) == dict.fromkeys(table.index[missing], "zero_for_missing")


@pytest.mark.parametrize("course", [(0, 0, 0, 0), (0, 0, 0.3, 1.1), (0, 0.05, 0, 0), (0, 0, 2, 2)])
def test_a_patient_without_lesions_or_with_a_first_one_stays(course):
    table = TABLE.copy()
    table.loc[:15, FROM_FLAIR] = np.outer(np.tile(course, 4), [1, 3, 0.01, 0.02, 0, 0])
    assert causes(table) == {}


def test_the_first_visit_stays_where_new_lesions_are_the_only_measure():
    table = TABLE.filter(regex="_id|years").assign(new_lesion_count=[None, 0, 2, 0] * 12)
    assert causes(table) == {}


def test_a_table_that_mixes_networks_is_refused():
    table = from_frame(with_cell(TABLE.assign(atlas="a"), "networks", "12345678"), "table")
    with pytest.raises(InputError, match="networks is a6945959 for .*; 12345678 for"):
        provenance(table)


@needs_data
@pytest.mark.filterwarnings("error")
def test_every_visit_of_the_sound_shared_tables_is_admitted():
    paths = [*DATA.glob("cohorts/*.tsv.gz"), *DATA.glob("clinics/*/visits.tsv.gz")]
    assert paths
    for table in map(read_cohort, paths):
        assert admit_visits(table, visit_years(table)).left_out.empty
