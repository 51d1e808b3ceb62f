"""The answer in words: what was found, each end point's size, and what the design cannot show."""

from collections.abc import Iterator

from bids_msresponse.settings import END_POINTS, PATTERN
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.end_points import VOLUME_END_POINTS, Finding
from bids_msresponse.stats.records import Checks, Direction, Effect, Recheck, Sentences
from bids_msresponse.stats.settling import Pseudoatrophy

COURSES = {
    Direction.SLOWER: "damage was slower",
    Direction.FASTER: "damage was faster",
    Direction.MIXED: "some damage was slower and some faster",
}


def _size(effect: Effect) -> str:
    name, (low, high) = END_POINTS[effect.end_point], effect.ci
    if effect.slowing is None or low is None or high is None:
        return (
            f"{name} unknown ({effect.rate_treated:+.2f} against {effect.rate_comparator:+.2f} "
            f"{effect.unit})"
        )
    return f"{name} {effect.slowing:z.0%} ({100 * low:z.0f} to {100 * high:z.0f})"


def _course(design: Design, finding: Finding, arms: str) -> str:
    """Say which way the finding goes. A loss that may be pseudoatrophy is not called damage."""
    settings = design.settings
    if not (design.wording().total_volumes and finding.finds_faster_atrophy(settings)):
        return COURSES[finding.direction] + arms
    others = dict.fromkeys(
        f"; other {COURSES[effect.direction]}"
        for effect in finding.effects
        if effect.end_point not in (*VOLUME_END_POINTS, PATTERN)
        and effect.p_familywise <= settings.verdict_alpha
    )
    loss = f"more volume was lost{arms}, which may be pseudoatrophy and not damage"
    return loss + "".join(others)


def _step(step: Pseudoatrophy | None) -> str:
    if not (step and step.evident):
        return ""
    return (
        f"At the start, {step.measure} made a step of {step.percent:+.1f}% ({step.ci[0]:+.1f} to "
        f"{step.ci[1]:+.1f}), which is not counted as damage."
    )


def _survival(check: Recheck | None, alpha: float) -> str:
    if check is None:
        return ""
    survival = "too few patients remain to check this"
    if check.p_value is not None:
        outcome = "survives" if check.p_value <= alpha else "does not survive"
        survival = f"the change {outcome} (p = {check.p_value:.2g} in {check.patients} patients)"
    return f"Without the six months on either side of the start, {survival}."


def _shams(checks: Checks, alpha: float) -> str:
    shams = {"before": checks.sham_before, "after": checks.sham_after}
    tested = {when: s.p_value for when, s in shams.items() if s and s.p_value is not None}
    if not tested:
        return ""
    figures = " and ".join(f"p = {p_value:.2g} {when} it" for when, p_value in tested.items())
    if min(tested.values()) <= alpha:
        figures += ", so this cohort's course also changes by itself"
    return f"At sham starts, the same test gives {figures}."


def _sizes(finding: Finding, arms: list[str]) -> Iterator[str]:
    for arm in arms:
        if sized := [e for e in finding.effects if e.arm == arm and e.end_point != PATTERN]:
            which = f" on {arm}" if len(arms) > 1 else ""
            yield f"Slowing{which}, with 95% intervals: {'; '.join(map(_size, sized))}."


def in_words(design: Design, finding: Finding, checks: Checks) -> Sentences:
    """Return the verdict for a reader. It quotes the end points' sizes, and no single region."""
    wording, alpha = design.wording(), design.settings.verdict_alpha
    chosen, detected = design.settings.end_point, finding.p_value <= alpha
    p_value = f"p = {finding.p_value:.2g}"
    p_value = f"{p_value} for {END_POINTS[chosen]}" if chosen else f"family-wise {p_value}"
    found = f"{wording.not_found} ({p_value}), which does not show that there is none."
    remarks = [_step(design.pseudoatrophy), *design.remarks, *wording.remarks]
    if detected:
        which = f" on {' and on '.join(finding.arms)}" if len(design.comparisons) > 1 else ""
        found = f"{wording.found} ({p_value}): {_course(design, finding, which)}."
        significant = {e.end_point for e in finding.effects if e.p_familywise <= alpha}
        if not chosen and significant == {PATTERN}:
            found += " It shows only in the pattern of change, and in no single end point."
        remarks += [_survival(checks.without_months_around_start, alpha), _shams(checks, alpha)]
    sizes = tuple(_sizes(finding, list(design.comparisons)))
    return Sentences(found, sizes, tuple(filter(None, remarks)), wording.limit if detected else "")
