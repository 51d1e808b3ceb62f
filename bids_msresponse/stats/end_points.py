"""Each end point's slowing with its interval, and one p-value over them all.

For an end point, a patient's term u_i is their weighted score, so that ``sum(u_i)`` is the
difference in rate. Its statistic is ``|sum(u_i)| / sqrt(sum(u_i²))``. One set of the design's
relabellings gives the null of every end point and of the pattern, in every arm, and so the
family-wise p-values, by Westfall and Young's (1993) min-p.
"""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from bids_msresponse.errors import InputError
from bids_msresponse.settings import PATTERN, Analysis
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.composites import Composite, composites
from bids_msresponse.stats.contrast import LEAST_INFORMATION, RELABELLINGS, Contrast
from bids_msresponse.stats.designs.design import Design, Evidence
from bids_msresponse.stats.multiplicity import min_p
from bids_msresponse.stats.records import Direction, Effect, Limits
from bids_msresponse.stats.study import Study

ONE_DIRECTION = 0.75
"""The share of the pattern's evidence that has to point one way."""
NOTABLE_Z = 2.0
"""A measure stands out from the rest past this z, which is about p = 0.05."""
VOLUME_END_POINTS = ("atrophy", "brain_volume")
"""Those that pseudoatrophy moves."""


class MissingEndPoint(InputError):
    """The end point that the user chose cannot be had from these visits."""


@dataclass(frozen=True, eq=False)
class Terms:
    """Each patient's part in one end point's estimates, which are the sums of these arrays.

    Attributes
    ----------
    difference, comparator : (patient,) arrays
        Of the difference in rate, and of the comparator's rate.
    share : (patient,) array
        Of the information.
    critical : float
        The statistic's 95th centile under the relabellings.
    """

    difference: np.ndarray
    comparator: np.ndarray
    share: np.ndarray
    critical: float

    @classmethod
    def of(
        cls, evidence: Evidence, weights: np.ndarray, optimism: float, null: np.ndarray
    ) -> "Terms":
        """From the end point's (measure,) `weights`, and its statistics under the `null`."""
        contrast, total = evidence.contrast, evidence.contrast.information.sum(axis=0)
        share = divide(contrast.information, total) @ np.abs(weights) / np.abs(weights).sum()
        rate = evidence.comparator.value @ weights - optimism
        # The null of a few discrete terms can lack its upper tail, which no slowing but 0 would.
        critical = float(np.quantile(null, 0.95, method="inverted_cdf"))
        return cls(
            difference=contrast.signs * (divide(contrast.scores, total) @ weights),
            comparator=evidence.comparator.influence @ weights + divide(share * rate, share.sum()),
            share=share,
            critical=critical if critical > 1 else Z95,
        )


@dataclass(frozen=True, eq=False)
class Finding:
    """The `effects`, and the p-value and the direction that decide the verdict.

    `arms` are those in which it finds an effect. `terms` are by end point and arm.
    """

    effects: list[Effect]
    p_value: float
    direction: Direction
    arms: list[str]
    end_points: dict[str, Composite]
    terms: dict[tuple[str, str], Terms]

    def finds_faster_atrophy(self, settings: Analysis) -> bool:
        """Return whether there is a finding, and a faster loss of volume is part of it."""
        alpha = settings.verdict_alpha
        faster = {
            effect.end_point
            for effect in self.effects
            if effect.direction == Direction.FASTER and effect.p_value <= alpha
        }
        if settings.end_point not in (None, PATTERN):
            faster &= {settings.end_point}
        return self.p_value <= alpha and not faster.isdisjoint(VOLUME_END_POINTS)


def _statistics(
    contrast: Contrast, signs: np.ndarray, terms: np.ndarray, whitened: np.ndarray
) -> np.ndarray:
    """Return (relabelling, end point) statistics for (patient, end point) `terms`, then pattern."""
    variance = signs**2 @ terms**2 * contrast.relative_variance(signs)[:, None]
    studentised = np.abs(signs @ terms) / np.sqrt(np.maximum(variance, np.finfo(float).tiny))
    return np.column_stack([studentised, contrast.pattern_statistic(signs, whitened)])


def fieller_limits(difference: np.ndarray, comparator: np.ndarray, critical: float) -> Limits:
    """Return the slowings s that the test does not reject (Fieller 1954).

    Under a slowing s, the patients' terms ``difference + s * comparator`` have mean 0. So s is
    kept where their ``sum² <= critical² * sum of squares``, which is a quadratic inequality. It
    has no bounds where the comparator's own rate may be 0.
    """

    def form(a: np.ndarray, b: np.ndarray) -> float:
        return a.sum() * b.sum() - critical**2 * (a @ b)

    a = form(comparator, comparator)
    b = form(difference, comparator)
    c = form(difference, difference)
    if a <= 0:
        return None, None
    half_width = np.sqrt(max(b * b - a * c, 0))
    return float((-b - half_width) / a), float((-b + half_width) / a)


def _with_size(effect: Effect, composite: Composite, terms: Terms) -> Effect:
    difference, rate = float(terms.difference.sum()), float(terms.comparator.sum())
    # The difference's own limits are those of a slowing of a comparator that is known to be -1.
    effect = replace(
        effect,
        direction=Direction.SLOWER if difference * composite.benefit > 0 else Direction.FASTER,
        rate_treated=rate + difference,
        rate_comparator=rate,
        difference=difference,
        difference_ci=fieller_limits(terms.difference, -terms.share, terms.critical),
        unit=composite.unit,
    )
    if rate * composite.benefit >= 0:
        return effect
    low, high = fieller_limits(terms.difference, terms.comparator, terms.critical)
    most = 1.0 if composite.counted else np.inf
    limits = (None, None) if low is None or high is None else (min(low, most), min(high, most))
    return replace(effect, slowing=min(-difference / rate, most), ci=limits)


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


def _direction(effects: list[Effect], p_values: np.ndarray, alpha: float) -> Direction:
    """Return that of the effects that are found, or else of the leading one."""
    found = {e.direction for e, p_value in zip(effects, p_values, strict=True) if p_value <= alpha}
    leading = min(effects, key=lambda effect: effect.p_value)
    ways = (found - {Direction.MIXED}) or {leading.direction}
    return ways.pop() if len(ways) == 1 else Direction.MIXED


def _with_null(
    contrast: Contrast, weights: np.ndarray, joint: np.ndarray, seed: int, count: int
) -> np.ndarray:
    """Return the observed row of `_statistics`, and then those of `count` relabellings.

    One `seed` gives every arm's contrast the same relabellings.
    """
    terms = divide(contrast.scores, contrast.information.sum(axis=0)) @ weights.T
    whitened, rng = contrast.whitened(joint), np.random.default_rng(seed)
    batches = chain([contrast.signs[None]], contrast.relabellings(count, rng))
    return np.vstack([_statistics(contrast, signs, terms, whitened) for signs in batches])


def _pattern_direction(contrast: Contrast, study: Study) -> Direction:
    estimates = contrast.rate_changes()
    benefit_z = divide(estimates.change, estimates.standard_error) * study.measures.benefit
    return pattern_direction(benefit_z[study.sets[JOINT]])


def _informative_measures(comparisons: dict[str, Evidence]) -> np.ndarray:
    """Return the (measure,) mask of those that two or more patients inform, in every arm."""
    patients = [
        (evidence.contrast.information > LEAST_INFORMATION).sum(axis=0)
        for evidence in comparisons.values()
    ]
    return np.min(patients, axis=0) > 1


def find_effects(
    design: Design,
    rng: np.random.Generator,
    count: int = RELABELLINGS,
    comparisons: dict[str, Evidence] | None = None,
    end_points: dict[str, Composite] | None = None,
) -> Finding:
    """Estimate and test every end point in every arm, on `count` relabellings.

    By default, the `comparisons` are the design's, and the `end_points` all that its measures give.
    """
    study, settings, comparisons = design.study, design.settings, comparisons or design.comparisons
    informative = _informative_measures(comparisons)
    if end_points is None:
        trends = study.trends
        end_points = composites(study.measures, informative, trends.mean_rate(), trends.noise())
    weights = {
        name: own.weights_in(study.measures) * informative for name, own in end_points.items()
    }
    weights = {name: own for name, own in weights.items() if own.any()}
    stacked = np.reshape(list(weights.values()), (len(weights), len(informative)))
    seed = int(rng.integers(2**63))
    statistics = np.hstack(
        [
            _with_null(own.contrast, stacked, study.sets[JOINT], seed, count)
            for own in comparisons.values()
        ]
    )

    tests = [(name, arm) for arm in comparisons for name in (*weights, PATTERN)]
    effects, terms = [], {}
    for (name, arm), null, alone, familywise in zip(
        tests, statistics.T, *min_p(statistics), strict=True
    ):
        effect = Effect(name, arm, float(alone), float(familywise), Direction.MIXED)
        if name == PATTERN:
            effect = replace(effect, direction=_pattern_direction(comparisons[arm].contrast, study))
        else:
            composite = end_points[name]
            terms[name, arm] = Terms.of(comparisons[arm], weights[name], composite.optimism, null)
            effect = _with_size(effect, composite, terms[name, arm])
        effects.append(_with_e_values(effect) if design.observational else effect)

    deciding = [k for k, (name, _) in enumerate(tests) if settings.end_point in (None, name)]
    if not deciding:
        raise MissingEndPoint(
            f"These visits cannot give the end point {settings.end_point}. Choose one of "
            f"{', '.join([*weights, PATTERN])}."
        )
    alone, familywise = min_p(statistics[:, deciding])
    p_values = familywise if len(deciding) > 1 else alone
    direction = _direction([effects[k] for k in deciding], p_values, settings.verdict_alpha)
    found = {tests[k][1] for k in np.compress(p_values <= settings.verdict_alpha, deciding)}
    arms = [arm for arm in comparisons if arm in found]
    return Finding(effects, float(p_values.min()), direction, arms, end_points, terms)
