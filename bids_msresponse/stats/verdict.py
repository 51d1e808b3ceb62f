"""The answer in one sentence."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.schema import in_order
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.designs.before_after import NEAR_START_YEARS, BeforeAfter
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.regions import Direction
from bids_msresponse.stats.results import Primary, Recheck

COURSES = {
    Direction.SLOWER: "damage was slower",
    Direction.FASTER: "damage was faster",
    Direction.MIXED: "regions changed both ways",
}


def recheck(design: Design, rng: np.random.Generator) -> Recheck | None:
    """Repeat a before-after test without the months around the start."""
    if not isinstance(design, BeforeAfter):
        return None
    visits = design.study.visits
    kept = visits[visits["years_from_treatment"].abs() > NEAR_START_YEARS]
    if kept.empty:
        return Recheck(None, 0)
    away = BeforeAfter.of(in_order(kept))
    p_value = None if away.why_withheld() else away.contrast.pattern_p(away.study.sets[JOINT], rng)
    return Recheck(p_value, int(away.study.panel.spans_start.sum()))


def sentence(primary: Primary, strongest: pd.Series, alpha: float) -> str:
    """Return the verdict for a reader. `strongest` is the leading row of `regions.tsv`."""
    check, figures = primary.without_months_around_start, f"p = {primary.p_value:.2g}"
    if primary.ci and primary.auc is not None:
        figures += "; AUC {:.2f}, 95% interval {:.2f} to {:.2f}".format(primary.auc, *primary.ci)
    if primary.p_value > alpha:
        subject = (
            "change of course at the start of treatment" if check else "difference between the arms"
        )
        return f"No {subject} was detected ({figures}), which does not show that there is none."
    course = COURSES[primary.direction]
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
        survival = f"the change {outcome} (p = {check.p_value:.2g} in {check.patients} patients)"
    return (
        f"The course changed at the start of treatment ({figures}): {course} afterwards, {rates}; "
        f"without the six months on either side of the start, {survival}. "
        "With no control arm, this does not show that the treatment caused it."
    )
