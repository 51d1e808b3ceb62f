"""Times from dates, and the checks that times are what they claim to be: years, and possible."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.measures import Kind, is_volume, kind_of, on_linear_scale
from bids_msresponse.errors import InputError
from bids_msresponse.io.tables import refuse_rows

SHIFTED_YEAR = 1925  # BIDS advises shifting dates to this year or earlier, to hide them.
MAX_YEARS, MAX_TREATED_YEARS = schema.MAX_YEARS_FROM_TREATMENT, schema.MAX_YEARS_ON_TREATMENT
CLOCK_SLACK_YEARS = 1.5  # Ages come in whole years, and times are sometimes those of the protocol.

# What tells months from years. Each is of a site's median patient.
IMPOSSIBLE_FOLLOW_UP = 25.0  # Years: longer than any treated cohort has been scanned for.
LONG_FOLLOW_UP = 5.9  # Six months, as the shortest trials last.
SITE_RATIO = 6.0  # Half of the twelve by which a site in months differs from the others.
MIN_PATIENTS = 8  # For a rate of atrophy to be judged alone.
LEAST_YEARLY_LOSS = 0.0015  # MS takes 0.5% to 1.3% of the brain a year; a twelfth is under this.
HEALTHY_YEARLY_LOSS = 0.0025  # A confidence limit has to exclude what ageing alone takes.


def _years(later: pd.Series, earlier: pd.Series) -> pd.Series:
    return (later - earlier).dt.days / schema.YEAR_DAYS


def with_times_from_dates(table: pd.DataFrame, patient: pd.Series) -> pd.DataFrame:
    """With `years_from_treatment` and `years_on_treatment` filled in from the dates.

    A stated time from treatment stands. The treatment's own dates are dropped.

    Parameters
    ----------
    table
        Typed columns, indexed by each row's place in words.
    patient
        What tells its patients apart, on the same index.
    """
    names = ["acq_time", *schema.names(schema.TREATMENT_DATES)]
    dates = table.reindex(columns=names).astype("datetime64[s]")
    day, by_patient = dates["acq_time"], dates.groupby(patient.to_numpy())
    start, end = (dates[name].fillna(by_patient[name].transform("first")) for name in names[1:])
    stated = table.reindex(columns=["years_from_treatment", "years_on_treatment"]).astype(float)
    undated, today = stated["years_from_treatment"].isna(), pd.Timestamp.today()

    def visit(row: int) -> str:
        return f"{table['participant_id'].iloc[row]} has an acq_time of {day.iloc[row]:%Y-%m-%d}"

    def treatment(row: int) -> str:
        return f"treatment_start of {start.iloc[row]:%Y-%m-%d}"

    refuse_rows(
        start.notna() & (start != by_patient["treatment_start"].transform("first")),
        lambda row: f"{table['participant_id'].iloc[row]} has a second {treatment(row)}. Keep one.",
    )
    years, lasted = _years(day, start), _years(end, start)
    refuse_rows(
        undated & (years.abs() > MAX_YEARS) & (np.minimum(day, start).dt.year <= SHIFTED_YEAR),
        lambda row: (
            f"{visit(row)} and a {treatment(row)}: one was shifted, to hide it, and the other was "
            "not. Shift both by the same number of days, or give years_from_treatment."
        ),
    )
    # Dates that were all shifted into the future are as good as any.
    first = by_patient["acq_time"].transform("min")
    refuse_rows(
        (day > today + pd.Timedelta(days=1)) & ((first <= today) | (undated & (start <= today))),
        lambda row: f"{visit(row)}, which is in the future. Correct it.",
    )
    refuse_rows(
        undated & ((years.abs() > MAX_YEARS) | (_years(day, first) > MAX_YEARS)),
        lambda row: (
            f"{visit(row)}, over {MAX_YEARS} years from their other dates. Correct it, or shift "
            "all of the patient's dates alike."
        ),
    )
    lasted = lasted.mask((lasted > MAX_TREATED_YEARS) & (end > today))  # As 9999-12-31: ongoing.
    refuse_rows(
        (lasted < 0) | (lasted > MAX_TREATED_YEARS),
        lambda row: (
            f"{table['participant_id'].iloc[row]} has treatment_end "
            f"{'before' if lasted.iloc[row] < 0 else 'decades after'} treatment_start. Correct it."
        ),
    )
    table = table.drop(columns=names[1:], errors="ignore")
    table = table.assign(years_from_treatment=stated["years_from_treatment"].fillna(years))
    if lasted.notna().any():
        table["years_on_treatment"] = lasted.fillna(stated["years_on_treatment"])
    return table


def _check_clocks(table: pd.DataFrame, patient: pd.Series) -> pd.Series:
    """Refuse times that the ages or dates contradict. Returns the rows that they confirm."""
    years = table["years_from_treatment"]
    ages = table.reindex(columns=["age", "age_at_visit"])
    refuse_rows(
        ages["age"] + years < 0,
        lambda row: (
            f"a years_from_treatment of {years.iloc[row]:g} at an age of "
            f"{ages['age'].iloc[row]:g} is before birth. Give years, not months or days."
        ),
    )
    clocks = dict(ages.where(ages < schema.MAX_SHARED_AGE).items())  # Higher ones may be capped.
    if "acq_time" in table:
        clocks["acq_time"] = _years(table["acq_time"], table["acq_time"].min())
    confirmed = pd.Series(False, table.index)
    for name, clock in clocks.items():
        if name != "age_at_visit":  # These are no clock where they stand still.
            clock = clock.where(clock.groupby(patient).transform("nunique") > 1)
        offset = (years - clock).groupby(patient)
        drift = offset.transform("max") - offset.transform("min")
        if (drift > CLOCK_SLACK_YEARS).any():
            row = (years - clock - offset.transform("median")).abs().idxmax()
            raise InputError(
                f"{row}: years_from_treatment ({years[row]:g}) and {name} disagree by "
                f"{drift[row]:.1f} years on the time between visits of "
                f"{table.loc[row, 'participant_id']}. Give years, not months or days."
            )
        confirmed |= offset.transform("count") > 1
    return confirmed


def _courses(table: pd.DataFrame, patient: pd.Series) -> pd.DataFrame:
    """Each patient's `site`, `follow_up` and yearly `rate` of change in log tissue volume."""
    tissue = [name for name in table if is_volume(name) and kind_of(name) is Kind.TISSUE]
    ordered = table["years_from_treatment"].dropna().sort_values(kind="stable").index
    ends = ordered.to_series().groupby(patient[ordered]).agg(["first", "last"])
    first, last = (table.loc[ends[end]] for end in ends)
    follow_up = last["years_from_treatment"].to_numpy() - first["years_from_treatment"].to_numpy()
    volumes = pd.DataFrame(on_linear_scale(table, tissue), table.index, tissue)
    change = (volumes.loc[last.index] - volumes.loc[first.index].to_numpy()).reset_index(drop=True)
    # The whole brain is the steadiest measure, where there is one.
    overall = change.reindex(columns=["brain_ml"])["brain_ml"].fillna(change.mean(axis=1))
    courses = pd.DataFrame({"site": first["site"].to_numpy(), "follow_up": follow_up})
    return courses.assign(rate=overall.astype(float) / courses["follow_up"])[follow_up > 0]


def check_years(table: pd.DataFrame, source: str) -> None:
    """Refuse a cohort table whose `years_from_treatment` is plainly in a smaller unit.

    The ages and dates decide, where there are any. Else a site is refused if its follow-up is
    impossibly long; or if it is long, while the brains hardly shrink in it, and either the other
    sites' is several times shorter, or enough patients show that even ageing would take more.

    Parameters
    ----------
    table
        Indexed by each row's place in words.
    source
        Its name, for messages.
    """
    patient = table.groupby(schema.PATIENT_KEY).ngroup()
    confirmed = _check_clocks(table, patient).groupby(table["site"]).any()
    courses = _courses(table, patient)
    for site, own in courses.groupby("site"):
        follow_up = own["follow_up"].median()
        if confirmed[site] or follow_up < LONG_FOLLOW_UP:
            continue
        others = courses.loc[courses["site"] != site].groupby("site")["follow_up"].median().median()
        rates = own["rate"].dropna()
        rate = abs(rates.mean())
        shrinking = rate >= LEAST_YEARLY_LOSS
        slower_than_ageing = rate + 2 * rates.sem() < HEALTHY_YEARLY_LOSS
        if follow_up > IMPOSSIBLE_FOLLOW_UP:
            why = "longer than any treated cohort"
        elif follow_up > SITE_RATIO * others and not shrinking:
            why = f"against {others:.1f} at the other sites"
        elif len(rates) >= MIN_PATIENTS and not shrinking and slower_than_ageing:
            why = f"while their brains change by only {rate:.2%} a year"
        else:
            continue
        where = f" at {site}" if table["site"].nunique() > 1 else ""
        raise InputError(
            f"{source}: by years_from_treatment, patients{where} are followed for "
            f"{follow_up:.1f} years, {why}. Give years, not months or days. If these are years, "
            "add age_at_visit to show it."
        )
