"""Does it matter? Confirmed worsening of EDSS, by group and by what the first scans showed.

Worsening is a rise of 1 point from baseline: 1.5 from 0, and 0.5 from over 5.5. It is confirmed if
every score holds it up to one at least six months later that is clear of a relapse. It dates from
its first score. These results play no part in the verdict.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from bids_msresponse.cohort.histories import EDSS_VALID_YEARS, Histories, clock
from bids_msresponse.cohort.schema import YEAR_DAYS
from bids_msresponse.stats.arrays import centred_within
from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.composites import Composite
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.multiplicity import holm
from bids_msresponse.stats.regression import proportional_hazards
from bids_msresponse.stats.settling import settled_years
from bids_msresponse.stats.study import Study

CONFIRMATION_YEARS = 24 * 7 / YEAR_DAYS
"""Trials take 24 weeks for six months."""
RELAPSE_YEARS = 30 / YEAR_DAYS
SAME_DAY = 0.5 / YEAR_DAYS
LANDMARK_YEARS, LANDMARK_WINDOW_YEARS = 2.0, 0.25
"""Scans up to the end of the window predict worsening after it."""
MIN_EVENTS = 10
"""With fewer, Wald's interval for a hazard ratio is not to be trusted."""
RATIO_COLUMNS = ["hazard_ratio", "low", "high", "p_value"]


@dataclass(frozen=True, eq=False)
class Disability:
    """`worsening.tsv` and `prediction.tsv`."""

    worsening: pd.DataFrame
    prediction: pd.DataFrame


def confirmed_worsening(histories: Histories, origin: np.ndarray) -> pd.DataFrame:
    """Return the `years` from each patient's `origin` to worsening or their last score, and which.

    The index is the patients' numbers. It lacks those without a recent baseline or a later score.
    """
    patient = np.arange(len(origin))
    since, baseline = histories.edss.last(patient, origin + SAME_DAY)
    needed = baseline + np.select([baseline == 0, baseline > 5.5], [1.5, 0.5], 1.0)
    years, scores = histories.edss.years - origin[:, None], histories.edss.values
    later = np.isfinite(years) & (years > SAME_DAY)
    worse = later & (scores >= needed[:, None])

    onset, found = np.full((2, len(origin)), np.nan)
    for k in range(years.shape[1]):
        onset = np.where(worse[:, k], np.fmin(onset, years[:, k]), np.nan)
        assessed = np.where(later[:, k], histories.edss.years[:, k], 0)
        since_relapse, _ = histories.relapses.last(patient, assessed)
        confirms = (years[:, k] - onset >= CONFIRMATION_YEARS) & ~(since_relapse <= RELAPSE_YEARS)
        found = np.fmin(found, np.where(confirms, onset, np.nan))
    last = np.where(later, years, 0).max(axis=1)
    table = pd.DataFrame({"years": np.fmin(found, last), "worsened": np.isfinite(found)})
    return table[(since <= EDSS_VALID_YEARS) & (last > 0)]


def _from_time_zero(study: Study, after_years: float = 0) -> pd.DataFrame:
    zero = (clock(study.visits) - study.panel.years).groupby(study.panel.patient).median()
    return confirmed_worsening(Histories.of(study.visits), zero.to_numpy() + after_years)


def _hazard_ratio(course: pd.DataFrame, covariate: np.ndarray, stratum: np.ndarray) -> dict:
    if course["worsened"].sum() < MIN_EVENTS:
        return {}
    times = course["years"].to_numpy(), course["worsened"].to_numpy()
    logarithm, error = proportional_hazards(*times, covariate, stratum)
    ratios = np.exp(logarithm + error * np.array([0, -Z95, Z95]))
    figures = [*ratios, 2 * scipy.stats.norm.sf(abs(logarithm / error))]
    return dict(zip(RATIO_COLUMNS, figures, strict=True))


def _worsening_by_group(design: Design, course: pd.DataFrame) -> pd.DataFrame:
    """Kaplan and Meier's risk in each group, and Cox's ratio to the first, within sites.

    The groups' `patient_years` at risk can differ widely, as where comparators' time zeros are
    later than the starters'. The risk and the ratio allow for that, and the counts do not.
    """
    groups = {name: members[course.index] for name, members in design.groups().items()}
    comparator, site = next(iter(groups.values())), design.compared.panel.site[course.index]
    rows = []
    for name, members in groups.items():
        own = course[members]
        row = {"group": name, "patients": len(own), "worsened": own["worsened"].sum()}
        row["patient_years"] = own["years"].sum()
        if own["years"].max() >= LANDMARK_YEARS - LANDMARK_WINDOW_YEARS:
            times = scipy.stats.CensoredData.right_censored(own["years"], ~own["worsened"])
            row["risk_at_2_years"] = float(scipy.stats.ecdf(times).cdf.evaluate(LANDMARK_YEARS))
        if members is not comparator:
            both = members | comparator
            row |= _hazard_ratio(course[both], members[both] * 1.0, site[both])
        rows.append(row)
    columns = ["group", "patients", "worsened", "patient_years", "risk_at_2_years", *RATIO_COLUMNS]
    return pd.DataFrame(rows, columns=columns)


def _prediction(design: Design, end_points: dict[str, Composite]) -> pd.DataFrame:
    """A landmark analysis: the hazard ratio for one standard deviation more of early damage.

    Patients are compared within their site and group, on ranks turned into normal scores, so that
    neither the treatment nor one outlying scan makes the association.
    """
    study, landmark = design.compared, LANDMARK_YEARS + LANDMARK_WINDOW_YEARS
    panel, course, rows = study.panel, _from_time_zero(study, landmark), []
    group = np.argmax(list(design.groups().values()), axis=0)
    stratum = panel.site * (group.max() + 1) + group
    for name, composite in end_points.items():
        start = settled_years(design.settings.rebaseline) if composite.settles else 0
        early = (panel.years >= start) & (panel.years <= landmark)
        values, present = composite.of_visits(study)
        lines = LineFits(np.where(early, panel.patient, -1), panel.n_patients, panel.years, present)
        own = course[lines.has_slope[course.index, 0]]
        row = {"end_point": name, "patients": len(own), "worsened": own["worsened"].sum()}
        if len(own):
            damage = -composite.benefit * lines.slopes(values)[own.index]
            damage = centred_within(damage, np.ones_like(damage), stratum[own.index])[:, 0]
            scores = scipy.stats.norm.ppf((scipy.stats.rankdata(damage.round(9)) - 0.5) / len(own))
            row |= _hazard_ratio(own, scores, stratum[own.index])
        rows.append(row)
    table = pd.DataFrame(rows, columns=["end_point", "patients", "worsened", *RATIO_COLUMNS])
    return table.assign(p_familywise=holm(table["p_value"]))


def disability(design: Design, end_points: dict[str, Composite]) -> Disability | None:
    """Return both tables, or None unless some patient has a baseline EDSS and a later one."""
    if "event_history" not in design.visits or clock(design.visits).isna().all():
        return None
    if (course := _from_time_zero(design.compared)).empty:
        return None
    return Disability(_worsening_by_group(design, course), _prediction(design, end_points))
