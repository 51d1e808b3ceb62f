"""Each end point's slowing with its interval, and one p-value over them all.

For an end point, a patient's term u_i is their weighted score, so that ``sum(u_i)`` is the
difference in rate. Its statistic is ``|sum(u_i)| / sqrt(sum(u_i²))``. One set of the design's
relabellings gives the null of every end point and of the pattern, and so the family-wise p-values,
by Westfall and Young's (1993) min-p.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from bids_msresponse.errors import InputError
from bids_msresponse.settings import END_POINTS, PATTERN
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.composites import Composite, composites
from bids_msresponse.stats.contrast import RELABELLINGS, Contrast, permutation_p
from bids_msresponse.stats.designs.design import Design, Evidence
from bids_msresponse.stats.records import Direction, Effect, Limits

ONE_DIRECTION = 0.75
"""The share of the pattern's evidence that has to point one way."""
NOTABLE_Z = 2.0


class MissingEndPoint(InputError):
    """The end point that the user chose cannot be had from these visits."""


@dataclass(frozen=True)
class Finding:
    """The `effects`, and the p-value and the direction that decide the verdict."""

    effects: list[Effect]
    p_value: float
    direction: Direction


def _statistics(
    contrast: Contrast, signs: np.ndarray, terms: np.ndarray, whitened: np.ndarray
) -> np.ndarray:
    """Return (relabelling, end point) statistics for (patient, end point) `terms`, then pattern."""
    variance = signs**2 @ terms**2 * contrast.relative_variance(signs)[:, None]
    studentised = np.abs(signs @ terms) / np.sqrt(np.maximum(variance, np.finfo(float).tiny))
    return np.column_stack([studentised, contrast.pattern_statistic(signs, whitened)])


def min_p(statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each test's p-value alone, and family-wise.

    `statistics` is (1 + relabelling, test), with the observed ones first. Every row is turned into
    p-values against the others, and a test's family-wise p-value is the share of rows whose
    smallest is at most its own.
    """
    every = np.column_stack([permutation_p(column, column) for column in statistics.T])
    smallest = every.min(axis=1)
    alone = [permutation_p(column[1:], column[0]) for column in statistics.T]
    return np.array(alone), (smallest[:, None] <= every[0]).mean(axis=0)


def fieller_limits(difference: np.ndarray, comparator: np.ndarray, critical: float) -> Limits:
    """Return the slowings s that the test does not reject (Fieller 1954).

    Under a slowing s, the patients' terms ``difference + s * comparator`` have mean 0. So s is
    kept where their ``sum² <= critical² * sum of squares``, which is a quadratic inequality. It
    has no bounds where the comparator's own rate may be 0.
    """

    def form(a: np.ndarray, b: np.ndarray) -> float:
        return a.sum() * b.sum() - critical**2 * (a @ b)

    a, b, c = (
        form(comparator, comparator),
        form(difference, comparator),
        form(difference, difference),
    )
    if a <= 0:
        return None, None
    half_width = np.sqrt(max(b * b - a * c, 0))
    return float((-b - half_width) / a), float((-b + half_width) / a)


def _with_size(effect: Effect, composite: Composite, evidence: Evidence, critical: float) -> Effect:
    contrast, weights = evidence.contrast, composite.weights
    total = contrast.information.sum(axis=0)
    terms = contrast.signs * (divide(contrast.scores, total) @ weights)
    share = divide(contrast.information, total) @ np.abs(weights) / np.abs(weights).sum()
    difference = float(terms.sum())
    rate = float(evidence.comparator.value @ weights - composite.optimism)
    # The difference's own limits are those of a slowing of a comparator that is known to be -1.
    effect = replace(
        effect,
        direction=Direction.SLOWER if difference * composite.benefit > 0 else Direction.FASTER,
        rate_treated=rate + difference,
        rate_comparator=rate,
        difference=difference,
        difference_ci=fieller_limits(terms, -share, critical),
        unit=composite.unit,
    )
    if rate * composite.benefit >= 0:
        return effect
    comparator = evidence.comparator.influence @ weights + share * rate
    limits = fieller_limits(terms, comparator, critical)
    return replace(effect, slowing=-difference / rate, ci=limits)


def e_value(rate_ratio: float) -> float | None:
    """Return VanderWeele and Ding's (2017) E-value, or None for a ratio that is not positive.

    A hidden confounder explains the ratio away only if it multiplies both the chance of starting
    and the rate of damage by at least this much, beyond what the recorded history does.
    """
    if rate_ratio <= 0:
        return None
    ratio = max(rate_ratio, 1 / rate_ratio)
    return float(ratio + np.sqrt(ratio * (ratio - 1)))


def _with_e_values(effect: Effect) -> Effect:
    low, high = effect.ci
    if effect.slowing is None or low is None or high is None:
        return effect
    nearest = float(np.clip(0, low, high))
    return replace(effect, e_value=e_value(1 - effect.slowing), e_value_limit=e_value(1 - nearest))


def pattern_direction(benefit_z: np.ndarray) -> Direction:
    """Return the way that the measures which stand out most point.

    A measure's evidence is what its z² exceeds `NOTABLE_Z`² by, or half the largest z² if less.
    """
    z = np.nan_to_num(benefit_z)
    evidence = np.maximum(z**2 - min(NOTABLE_Z**2, np.max(z**2) / 2), 0)
    slower = evidence[z > 0].sum() / evidence.sum() if evidence.any() else 0.5
    if slower > ONE_DIRECTION:
        return Direction.SLOWER
    return Direction.FASTER if slower < 1 - ONE_DIRECTION else Direction.MIXED


def _decide(effects: list[Effect], chosen: str | None, alpha: float) -> Finding:
    """The direction is that of the end points that are found, or else of the leading one."""
    if chosen:
        for effect in effects:
            if effect.end_point == chosen:
                return Finding(effects, effect.p_value, effect.direction)
        raise MissingEndPoint(
            f"These visits cannot give the end point {chosen}. Choose one of "
            f"{', '.join(effect.end_point for effect in effects)}."
        )
    leading = min(effects, key=lambda effect: effect.p_value)
    found = {effect.direction for effect in effects if effect.p_familywise <= alpha}
    ways = (found - {Direction.MIXED}) or {leading.direction}
    return Finding(effects, leading.p_familywise, ways.pop() if len(ways) == 1 else Direction.MIXED)


def find_effects(design: Design, rng: np.random.Generator, count: int = RELABELLINGS) -> Finding:
    """Estimate and test every end point that the measures give, on `count` relabellings."""
    study, contrast, arm = design.study, design.contrast, design.wording().treated
    total, joint = contrast.information.sum(axis=0), study.sets[JOINT]
    sized = composites(study, np.count_nonzero(contrast.information > 1e-9, axis=0) > 1)
    names = [name for name in END_POINTS if name in sized and sized[name].weights.any()]
    weights = np.reshape([sized[name].weights for name in names], (len(names), len(total)))
    terms, whitened = divide(contrast.scores, total) @ weights.T, contrast.whitened(joint)
    statistics = np.vstack(
        [
            _statistics(contrast, signs, terms, whitened)
            for signs in (contrast.signs[None], *contrast.relabellings(count, rng))
        ]
    )
    estimates = contrast.rate_changes()
    benefit_z = divide(estimates.change, estimates.standard_error) * study.measures.benefit
    direction = pattern_direction(benefit_z[joint])
    effects = [
        Effect(name, arm, float(alone), float(familywise), direction)
        for name, alone, familywise in zip([*names, PATTERN], *min_p(statistics), strict=True)
    ]
    for number, name in enumerate(names):
        # The null of a few discrete terms can lack its upper tail, which no slowing but 0 would.
        critical = np.quantile(statistics[:, number], 0.95, method="inverted_cdf")
        critical = critical if critical > 1 else stats.norm.ppf(0.975)
        effects[number] = _with_size(effects[number], sized[name], design.evidence, critical)
    if design.observational:
        effects = list(map(_with_e_values, effects))
    return _decide(effects, design.settings.end_point, design.settings.verdict_alpha)
