"""Whether a design can answer the question, and the answer in one sentence."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_msresponse.cohort.schema import in_order
from bids_msresponse.stats.nuisance import Lines
from bids_msresponse.stats.study import Study

MIN_PATIENTS = 8
CONFOUNDED = 0.8  # The share of the switch to treatment that acquisitions alone can predict.
NEAR_START_YEARS = 0.5
COURSES = {
    "slower": "damage was slower",
    "faster": "damage was faster",
    "mixed": "regions changed both ways",
}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _scanner_confounding(study: Study) -> float:
    """How well acquisitions predict being on treatment, within patients seen in both periods."""
    series = study.series
    group = np.where(series.spanning[series.patient], series.patient, -1)
    means = Lines(group, len(series.site), np.zeros(len(group)), np.ones((len(group), 1)))
    switch = means.residuals((series.years > 0)[:, None].astype(float))[:, 0]
    used = means.residuals(np.eye(study.nuisance.width)[series.acquisition])
    explained = 0.0
    for site in range(len(series.acquisitions)):
        rows = series.site[series.patient] == site
        explained += switch[rows] @ used[rows] @ np.linalg.lstsq(used[rows], switch[rows])[0]
    return explained / (switch @ switch)


def _arm_confounding(study: Study) -> float:
    """How well changes of acquisition during the trial predict the arm."""
    periods, explained, total = study.periods, 0.0, 0.0
    for site in np.unique(periods.site):
        rows = periods.site == site
        arm = periods.label[rows] - periods.label[rows].mean()
        changed = np.sign(periods.steps[rows, : study.nuisance.width].round(9))
        changed -= changed.mean(axis=0)
        explained, total = (
            explained + arm @ changed @ np.linalg.lstsq(changed, arm)[0],
            total + arm @ arm,
        )
    return explained / total


def patients_needed(study: Study) -> int:
    """How many more patients a verdict needs."""
    if study.series.treated is None:
        return max(MIN_PATIENTS - int(study.series.spanning.sum()), 0)
    arms = np.bincount(study.timed_periods.label, minlength=2)
    return int(np.maximum(MIN_PATIENTS - arms, 0).sum())


def why_withheld(study: Study) -> str | None:
    """The reason that this cohort can give no verdict, if there is one."""
    before_after, missing = study.series.treated is None, patients_needed(study)
    if missing and before_after:
        return (
            f"A verdict needs {MIN_PATIENTS} patients with three or more visits that span the "
            "start "
            f"of treatment. This cohort has {MIN_PATIENTS - missing}: it needs {missing} more."
        )
    if missing:
        return (
            f"A verdict needs {MIN_PATIENTS} patients in each arm with two or more visits from "
            f"baseline on. This cohort needs {_count(missing, 'more patient')}."
        )
    coincides = (
        "A change of scanner or protocol coincides with treatment in nearly every patient, so "
        "their effects cannot be told apart. Add patients who kept one acquisition throughout."
    )
    if before_after:
        if _scanner_confounding(study) > CONFOUNDED:
            return coincides
        informative = study.contrast.information[:, study.sets["joint"]].any(axis=1)
        if informative.sum() < MIN_PATIENTS:
            return (
                "Missing values or changes of scanner or protocol leave fewer than "
                f"{MIN_PATIENTS} patients whose course can be compared across the start."
            )
    elif np.bincount(study.periods.label, minlength=2).min() < MIN_PATIENTS:
        return coincides
    elif min((study.contrast.signs > 0).sum(), (study.contrast.signs < 0).sum()) < MIN_PATIENTS:
        return (
            f"Arms are compared within sites, and fewer than {MIN_PATIENTS} per arm share a site."
        )
    elif _arm_confounding(study) > CONFOUNDED:
        return coincides
    return None


@dataclass(frozen=True)
class Recheck:
    """The test without the months around the start, where flares and pseudoatrophy act."""

    p_value: float | None
    patients: int


def recheck(study: Study, rng: np.random.Generator) -> Recheck:
    kept = study.table[study.table["years_from_treatment"].abs() > NEAR_START_YEARS]
    if kept.empty:
        return Recheck(None, 0)
    away = Study.of(in_order(kept))
    p_value = None if why_withheld(away) else away.contrast.p_value(away.sets["joint"], rng)
    return Recheck(p_value, int(away.series.spanning.sum()))


def _p(value: float) -> str:
    return f"p = {value:.2g}"


def sentence(primary: dict, strongest: pd.Series, check: Recheck | None, alpha: float) -> str:
    """The verdict for a reader; `check` is None in a two-arm study."""
    figures = _p(primary["p_value"])
    if primary["auc"] is not None:
        figures += "; AUC {:.2f}, 95% interval {:.2f} to {:.2f}".format(
            primary["auc"], *primary["ci"]
        )
    if primary["p_value"] > alpha:
        subject = (
            "change of course at the start of treatment" if check else "difference between the arms"
        )
        return f"No {subject} was detected ({figures}), which does not show that there is none."
    course = COURSES[primary["direction"]]
    rates = (
        f"most clearly in {strongest['measure']} ({strongest['rate_treated']:+.2f} against "
        f"{strongest['rate_untreated']:+.2f} {strongest['unit']})"
    )
    if check is None:
        return f"The arms differed ({figures}): {course} on treatment, {rates}."
    if check.p_value is None:
        survival = "too few patients remain to check this"
    else:
        outcome = "survives" if check.p_value <= alpha else "does not survive"
        survival = f"the change {outcome} ({_p(check.p_value)} in {check.patients} patients)"
    return (
        f"The course changed at the start of treatment ({figures}): {course} afterwards, {rates}; "
        f"without the six months on either side of the start, {survival}. "
        "With no control arm, this does not show that the treatment caused it."
    )
