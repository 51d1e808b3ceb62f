import json

import numpy as np
import pandas as pd
import pytest

from bids_msresponse.cohort.drugs import drugs_named
from bids_msresponse.cohort.histories import with_days_since_steroids, with_start_of
from bids_msresponse.cohort.linking import with_histories
from bids_msresponse.cohort.reading import from_frame
from bids_msresponse.cohort.registry import Registry
from bids_msresponse.errors import InputError

DAYS = ["2015-01-01", "2016-01-01", "2017-01-01"]


def visits(**columns):
    table = pd.DataFrame({"participant_id": np.repeat(["sub-01", "sub-02"], 3)})
    table = table.assign(acq_time=DAYS * 2, age_at_visit=[30, 31, 32] * 2, **columns)
    return from_frame(table.assign(brain_ml=1100.0 - np.arange(6)))


def treatments(*rows, patient="sub-01"):
    table = pd.DataFrame(rows, columns=["treatment", "start", "end"])
    return table.assign(participant_id=patient)


def events(*rows):
    return pd.DataFrame(rows, columns=["date", "event", "value"]).assign(participant_id="01")


def joined(treatments=None, events=None):
    return with_histories(visits(), Registry.read(treatments, events))


def courses(*rows):
    return json.loads(joined(treatments(*rows))["treatment_history"][0])


@pytest.mark.parametrize(
    ("written", "generic"),
    [
        ("TYSABRI® 300 mg i.v.", "natalizumab"),
        ("Ocrevus", "ocrelizumab"),
        ("Interferon β-1a (Rebif 44)", "interferon beta"),
        ("Dimethyl Fumarate", "dimethyl fumarate"),
        ("diroximel fumarate", "diroximel fumarate"),
        ("Alphamab 300mg", "alphamab"),
        ("Drug no 2", "drug no 2"),
        ("no treatment", "none"),
    ],
)
def test_a_drug_has_one_name(written, generic):
    assert [drug.name for drug in drugs_named(written)] == [generic]


def test_an_open_end_lasts_until_the_next_drug():
    found = courses(("Avonex", "2014-12-22", ""), ("Tysabri", "2015-04-11", "ongoing"))
    assert found == [["interferon beta", -10, 100], ["natalizumab", 100, None]]


def test_rows_for_single_doses_are_one_course_that_acts_on():
    doses = [("Ocrevus", day, day) for day in ("2015-01-11", "2015-07-11", "2016-01-11")]
    assert courses(*doses) == [["ocrelizumab", 10, 375 + 183]]


def test_a_long_gap_parts_courses_and_a_symptomatic_drug_is_none():
    found = courses(
        ("Gilenya", "2015-01-01", "2015-02-01"),
        ("baclofen", "2015-03-01", ""),
        ("fingolimod", "2016-01-01", "9999-12-31"),
    )
    assert found == [["fingolimod", 0, 31], ["fingolimod", 365, None]]


def test_the_order_of_rows_changes_nothing():
    rows = [("a", "2015-01-01", "2015-09-01"), ("b", "2015-06-01", ""), ("a", "2016-06-01", "")]
    assert courses(*rows) == courses(*rows[::-1])


def test_a_patient_without_a_row_was_never_treated_and_no_date_is_kept():
    table = joined(treatments(("Tysabri", "2015-04-11", "")), events(("2015-12-12", "Relapse", "")))
    assert table["treatment_history"][3] == table["event_history"][3] == "[]"
    assert table["event_history"][0] == '[["relapse",345,null]]'
    assert table["days_from_first_visit"].tolist() == [0, 365, 731] * 2


def test_time_zero_steroids_and_edss_are_derived():
    table = joined(
        treatments(("Tysabri", "2016-01-01", "2016-12-31"), ("Solu-Medrol", "2016-12-20", "")),
        events(("2015-03-01", "edss", 2), ("2015-12-01", "EDSS", "3,5"), ("2016-02-01", "edss", 5)),
    )
    table = with_start_of(with_days_since_steroids(table), ["natalizumab"])
    assert table["years_from_treatment"][:3].tolist() == pytest.approx([-1, 0, 1], abs=0.01)
    assert table.loc[0, ["edss", "age", "years_on_treatment"]].tolist() == pytest.approx(
        [3.5, 31, 1], abs=0.01
    )
    assert table["days_since_steroids"].dropna().to_dict() == {2: 12}
    assert table["years_from_treatment"][3:].isna().all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (treatments(("Tysabri", "2016-01-01", "2015-01-01")), "row 1: the end is before"),
        (treatments(("Tysabri", "", "")), "has no start"),
        (treatments(("Tysabri + Avonex", "2016-01-01", "")), "several drugs"),
        (treatments(("Tysabri", "03/04/2015", "")), "03/04/2015"),
        (treatments(("Tysabri", "1925-01-01", "")), "shift these alike"),
        (treatments(("Tysabri", "2016-01-01", ""), patient="P7"), "same labels"),
        (treatments(*[("a", "2016-01-01", "")] * 2, patient=["01", "2"]), "leading zeros"),
    ],
)
def test_a_treatment_that_could_be_misread_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        joined(table)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("2015-03-01", "edss", 99), "outside 0 to 10"),
        (("2015-03-01", "relapse", 0), "may mean that there was none"),
        (("2015-03-01", "mri", ""), "no clear meaning"),
        (("", "relapse", ""), "has no date"),
    ],
)
def test_an_event_that_could_be_misread_is_refused(row, message):
    with pytest.raises(InputError, match=message):
        joined(events=events(row))


@pytest.mark.filterwarnings("ignore:.*columns are ignored")
def test_without_an_end_column_courses_are_open_unless_another_holds_dates():
    rows = treatments(("Avonex", "2014-12-22", "side effects"), ("Tysabri", "2015-04-11", ""))
    rows = rows.rename(columns={"end": "Discontinued"})
    found = json.loads(joined(rows)["treatment_history"][0])
    assert found == [["interferon beta", -10, 100], ["natalizumab", 100, None]]
    for day in ("2015-02-01", "1/2/15", "01FEB2015", "1 Feb 2015", "42036"):
        with pytest.raises(InputError, match="no end column, and Discontinued seems to hold dates"):
            joined(rows.assign(Discontinued=[day, ""]))


@pytest.mark.parametrize("written", ["IV steroids", "IV methylprednisolone", "Oral steroids"])
def test_steroids_may_state_their_route(written):
    table = joined(events=events(("2015-01-11", written, "")))
    assert json.loads(table["event_history"][0]) == [["steroids", 10, None]]
