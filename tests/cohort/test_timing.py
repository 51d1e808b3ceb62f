import numpy as np
import pandas as pd
import pytest

from bids_msresponse.cohort.pooling import pool
from bids_msresponse.cohort.reading import from_frame
from bids_msresponse.errors import InputError
from tests.cohort.tables import causes, from_file, small, with_cell

START = pd.Timestamp("2015-03-24")


def in_unit(table, per_year, rows=True):
    years = table.years_from_treatment
    return table.assign(years_from_treatment=years.mask(rows & years.notna(), years * per_year))


def dated(table):
    days = pd.to_timedelta((table.years_from_treatment * 365.25).round(), "D")
    dates = {"acq_time": (START + days).dt.strftime("%Y-%m-%d"), "treatment_start": "2015-03-24"}
    return table.drop(columns="years_from_treatment").assign(**dates)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("visits", "per_year"),
    [
        (None, 12),
        (None, 365.25),
        ((0, 0.5, 1, 2), 12),
        ((-0.5, 0, 0.5), 12),
        ((0, 0.25, 0.5), 52),
    ],
)
def test_a_smaller_unit_than_years_is_refused(seed, visits, per_year):
    with pytest.raises(InputError, match="Give years, not"):
        from_frame(in_unit(small(seed, patients=60, visits=visits), per_year), "table")


def test_one_site_in_months_is_refused_in_a_table_or_a_pool():
    table = small(visits=(0, 0.5, 1)).filter(regex="_id|years|lesion")
    sites = table.assign(site=np.where(table.participant_id < "sub-00004", "North", "South"))
    wrong = in_unit(sites, 12, sites.site == "North")
    with pytest.raises(InputError, match="at North are followed for 12.0 years, against 1.0"):
        from_frame(wrong, "table")
    with pytest.raises(InputError, match="at North are followed for 12.0 years"):
        pool({site: from_frame(rows, site) for site, rows in wrong.groupby("site")})


@pytest.mark.parametrize("clock", ["age_at_visit", "acq_time"])
def test_ages_and_dates_show_months_in_the_shortest_study(clock):
    table = small(patients=2, visits=(0, 0.125, 0.25))
    table["age_at_visit"] = np.floor(table.age + table.years_from_treatment)
    table["acq_time"] = dated(table).acq_time
    table = table.drop(columns=list({"age_at_visit", "acq_time"} - {clock}))
    assert len(from_frame(table, "table")) == 6
    with pytest.raises(InputError, match=f"row .*: years_from_treatment .* and {clock} disagree"):
        from_frame(in_unit(table, 12), "table")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "scenario",
    [
        {"pre_years": 6, "post_years": 8},
        {"visits": (0, 3, 6, 9, 12)},
        {"visits": (-1, 0, 8), "effect": 0.5, "affected": 1, "upgrades": 0.5},
        {"visits": (0, 0.25), "patients": 3},
        {"decline": 0},
    ],
)
def test_long_and_short_follow_up_in_years_is_read(seed, scenario):
    table = small(seed, **{"patients": 30} | scenario)
    assert from_frame(table, "table").years_from_treatment.equals(table.years_from_treatment)


def test_ages_vouch_for_a_long_study_without_atrophy():
    table = small(patients=30, visits=(0, 5, 10), decline=0)
    with pytest.raises(InputError, match="add age_at_visit"):
        from_frame(table, "table")
    assert len(from_frame(table.assign(age_at_visit=table.age + [0, 5, 10] * 30), "table")) == 90


def test_a_visit_before_birth_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 5: .* before birth"):
        from_file(tmp_path, with_cell(small().assign(age=25), "years_from_treatment", -30))


def test_dates_give_the_times(tmp_path):
    table = small()
    ended = np.where(table.participant_id == "sub-00001", "24 March 2019", "Ongoing")
    found = from_file(tmp_path, dated(table).assign(treatment_end=ended))
    np.testing.assert_allclose(found.years_from_treatment, table.years_from_treatment, atol=0.002)
    assert found.groupby("participant_id").years_on_treatment.first().dropna().tolist() == [4]
    assert "treatment_start" not in found
    pd.testing.assert_frame_equal(from_frame(found, "table"), found)


def test_dates_need_no_start_of_treatment(tmp_path):
    table = dated(small()).drop(columns="treatment_start")
    found = from_file(tmp_path, table)
    assert found.acq_time.dt.strftime("%Y-%m-%d").tolist() == table.acq_time.tolist()
    assert set(causes(table).values()) == {"no_time"}


@pytest.mark.parametrize(
    ("column", "date", "message"),
    [
        ("acq_time", "1925-01-01", "shifted"),
        ("acq_time", "1900-01-01T00:00:00", "shifted"),
        ("acq_time", f"{pd.Timestamp.today().year + 2}-03-04", "in the future"),
        ("acq_time", "1961-03-04", "over 40 years"),
        ("treatment_start", "2016-03-24", "a second treatment_start"),
        ("treatment_end", "2014-03-24", "treatment_end before treatment_start"),
    ],
)
def test_an_impossible_date_is_refused(tmp_path, column, date, message):
    with pytest.raises(InputError, match=f"line 5: sub-00001 .*{message}"):
        from_file(tmp_path, with_cell(dated(small()), column, date))


@pytest.mark.parametrize("century", ["19", "21"])
def test_dates_that_were_all_shifted_alike_are_read(century):
    table = dated(small())
    dates = {name: century + table[name].str[2:] for name in ("acq_time", "treatment_start")}
    shifted, true = (
        from_frame(t, "t").years_from_treatment for t in (table.assign(**dates), table)
    )
    assert shifted.equals(true)
