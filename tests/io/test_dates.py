import pandas as pd
import pytest

from bids_msresponse.errors import InputError
from bids_msresponse.io.dates import calendar_days


def days(*values):
    places = [f"f.tsv, line {k + 2}" for k in range(len(values))]
    found = calendar_days(pd.Series(values, places, name="acq_time", dtype=str))
    return found.dt.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    "text",
    [
        "2015-03-24T23:30:00-05:00",
        "2015-03-24T10:00:00.123456Z",
        "2015-03-24 10:00",
        "2015/3/24",
        "20150324",
        "20150324T101500",
        "24032015",
        "24.03.2015",
        "24. 3. 2015",
        "24 03 2015",
        "3/24/15",
        "3/24/2015 1:05 PM",
        "Tue 24/03/2015",
        "24 Mar 2015",
        "24-Mar-15",
        "24MAR2015",
        "Tuesday, March 24, 2015",
        "42087",
    ],
)
def test_date_spellings(text):
    assert days(text, "1900-01-01T00:00:00") == ["2015-03-24", "1900-01-01"]


@pytest.mark.parametrize(
    ("unclear", "other", "meant"),
    [
        ("03/04/2015", "13/04/2015", "2015-04-03"),
        ("03/04/2015", "03/14/2015", "2015-03-04"),
        ("04 03 2015", "24 03 2015", "2015-03-04"),
        ("Wed 04/03/2015", "Tue 24/03/2015", "2015-03-04"),
        ("15-03-04", "98-11-30", "2015-03-04"),
        ("15.03.04", "30.11.98", "2004-03-15"),
        ("150304", "981130", "2015-03-04"),
    ],
)
def test_a_date_with_two_readings_is_refused_unless_its_column_settles_it(unclear, other, meant):
    assert days(unclear, other)[0] == meant
    with pytest.raises(InputError, match="f.tsv, line 2: acq_time .* YYYY-MM-DD"):
        days(unclear, "2015-03-24")


@pytest.mark.parametrize(
    "column",
    [
        ["03/04/2015", "13/04/2015", "04/13/2015"],
        ["15-03-04", "24/03/2015"],
        ["2015-03"],
        ["March 2015"],
        ["2015"],
        ["2015-02-30"],
        ["soon"],
    ],
)
def test_what_is_no_clear_day_is_refused(column):
    with pytest.raises(InputError, match="line 2: acq_time .* YYYY-MM-DD"):
        days(*column)


@pytest.mark.parametrize(
    "style", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y%m%d", "%a %m-%d-%y", "%d %B %Y"]
)
def test_a_long_column_in_any_one_style_reads_back(style):
    true = pd.date_range("1995-01-01", "2024-12-31", freq="37D")
    assert days(*true.strftime(style)) == true.strftime("%Y-%m-%d").tolist()
