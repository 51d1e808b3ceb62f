import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from bids_msresponse.reports.patient_page.timeline import _courses, _events, _times, timeline
from bids_msresponse.workflows.summary import _with_days


def patient(visits=20):
    """A SYNTHETIC one, scanned twice a year, who switched drugs after two years."""
    days, later = 182.625 * np.arange(visits), np.arange(visits) >= 12
    courses = [["interferon beta", -365, 731], ["natalizumab", 731, None]]
    return pd.DataFrame(
        {
            "participant_id": "sub-01",
            "site": "one",
            "qc_status": np.where(np.arange(visits) == 3, "fail", "pass"),
            "days_from_first_visit": days,
            "years_from_treatment": days / 365.25 - 2,
            "treatment_history": json.dumps(courses),
            "event_history": json.dumps([["relapse", 548, None], ["steroids", 552, None]]),
            "manufacturer": np.where(later, "GE", "Siemens"),
            "brain_ml": 1200 - days / 60 + 15 * later,
            "lesion_ml": 4 + np.minimum(days, 731) / 300,
            "new_lesion_count": np.where(days < 740, 2, 0),
        }
    )


def words(table):
    return list(map(str.strip, ElementTree.fromstring(timeline(table)).itertext()))


def test_histories_are_placed_on_the_visits_axis():
    table = patient()
    times, _ = _times(table)
    courses = _courses(table, times)
    assert courses["Interferon beta"][0] == pytest.approx((-3, 0), abs=0.01)
    assert courses["Natalizumab"][0] == pytest.approx((0, np.inf), abs=0.01)
    assert _events(table, times)["Relapses"] == pytest.approx([-0.5], abs=0.01)


def test_each_visit_shows_its_scanner_or_that_it_failed():
    shown = words(patient())
    assert [shown.count(mark) for mark in ("A", "B", "×", "+2")] == [11, 8, 1, 4]


def test_without_dates_or_lesions_it_counts_visits():
    table = patient(2).filter(["participant_id", "qc_status", "brain_ml"])
    assert "Visit (not all are dated)" in words(table.assign(years_from_treatment=np.nan))


@pytest.mark.filterwarnings("error")
def test_dates_alone_give_years_from_the_first_visit():
    names = ["years_from_treatment", *(f"vol_{k}" for k in range(200))]
    table = pd.concat([pd.Series([np.nan] * 2, name=name) for name in names], axis=1)
    dates = pd.DataFrame({"acq_time": pd.to_datetime(["1900-01-01", "1900-03-23"])})
    times, label = _times(_with_days(table, dates))
    assert (times.tolist(), label) == ([0, 81 / 365.25], "Years from the first visit")
