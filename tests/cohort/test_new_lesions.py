import numpy as np
import pandas as pd
import pytest

from bids_msresponse.cohort.reading import from_frame
from bids_msresponse.errors import InputError


def counts(years, rate=2, patients=60, seed=0, site="one"):
    """SYNTHETIC new lesions since each previous visit, at each patient's steady rate."""
    rng = np.random.default_rng(seed)
    expected = np.outer(rng.gamma(1, rate, patients), np.diff(years, prepend=years[0]))
    return pd.DataFrame(
        {
            "site": site,
            "participant_id": np.repeat([f"{site}{k}" for k in range(patients)], len(years)),
            "years_from_treatment": np.tile(years, patients),
            "new_lesion_count": rng.poisson(expected).ravel(),
        }
    )


def totalled(table):
    return table.assign(new_lesion_count=table.groupby("participant_id").new_lesion_count.cumsum())


@pytest.mark.parametrize("name", ["new_lesion_count", "new_lesion_ml"])
@pytest.mark.parametrize("years", [(-2, -1, 0, 1, 2), (0, 0.5, 1, 2)])
def test_a_running_total_is_refused(years, name):
    table = totalled(counts(years)).rename(columns={"new_lesion_count": name})
    with pytest.raises(InputError, match=f"{name} seems to be a running total.*subtract"):
        from_frame(table.sample(frac=1, random_state=0))


def test_one_sites_running_total_is_refused_by_name():
    years = (-1, 0, 1, 2)
    table = pd.concat([counts(years), totalled(counts(years, seed=1, site="two"))])
    with pytest.raises(InputError, match="from baseline at two"):
        from_frame(table)


@pytest.mark.parametrize("rate", [0.2, 2, 20])
@pytest.mark.parametrize("years", [(0, 1, 2), (0, 0.08, 1), (0, 0.25, 1, 3), (0, 0.4, 0.9, 1.5)])
def test_counts_pass_even_if_their_intervals_lengthen(years, rate):
    table = counts(years, rate, patients=300)
    assert from_frame(table).new_lesion_count.sum() == table.new_lesion_count.sum()


def test_lesions_that_return_after_a_year_without_any_pass():
    table = counts((0, 1, 2), patients=300)
    table.loc[table.years_from_treatment == 1, "new_lesion_count"] = 0
    assert len(from_frame(table)) == len(table)
