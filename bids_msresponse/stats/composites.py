"""What each end point measures: one measure, or the best weighted sum of many regions.

Regions have mean rates μ and noise covariance Σ. Against a treatment that slows them all by one
share, the most powerful sum has the weights Σ⁻¹μ: O'Brien's (1984) generalised least-squares
composite. Some of those count a region's damage as benefit, so that a treatment which spared only
that region would read as harm. Here the sum is the most powerful one without such weights. It is
mixed with a plain sum, as far as that is the more precise. All of this comes from all patients,
without regard to treatment, so no region is picked for its effect.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bids_msresponse.cohort.measures import Kind, Measures, is_logarithmic
from bids_msresponse.settings import END_POINTS
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.contrast import Estimate, Noise
from bids_msresponse.stats.settling import settles
from bids_msresponse.stats.study import Study

SINGLE_MEASURES = {
    "new_lesions": ("new_lesion_count", "lesion_count"),
    "brain_volume": ("brain_ml",),
    "lesion_volume": ("lesion_ml", "new_lesion_ml"),
}
"""The first of these that a table has. Without new lesions, the rise in the count stands in."""
REGIONAL = {"atrophy": "vol_", "disconnection": "disc_"}
MOST_ALIKE = 0.999
"""Two sums that correlate by more are one."""


@dataclass(frozen=True, eq=False)
class Composite:
    """An end point as a weighted sum of the measures' yearly rates.

    Attributes
    ----------
    weights : dict
        By measure. They give the rate in `unit`.
    benefit : int
        +1 if a higher rate is less damage, and -1 if it is more.
    optimism : float
        What fitting the weights to these patients adds to the composite's own mean rate.
    """

    weights: dict[str, float]
    unit: str
    benefit: int
    optimism: float = 0.0

    @property
    def settles(self) -> bool:
        """Whether its measures get a step at the start of treatment."""
        return any(map(settles, self.weights))

    @property
    def counted(self) -> bool:
        """Whether it is a count of new lesions, which cannot fall."""
        return "new_lesion_count" in self.weights

    def weights_in(self, measures: Measures) -> np.ndarray:
        """Return the (measure,) weights of those `measures`."""
        return np.array([self.weights.get(name, 0.0) for name in measures.names])

    def of_visits(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """Return its (visit, 1) values without the offsets, and which visits have one.

        A visit has one if it has most of the weight. A region that it lacks is taken from the
        patient's own line.
        """
        weights = self.weights_in(study.measures)
        present = np.isfinite(study.measures.values) @ np.abs(weights) > np.abs(weights).sum() / 2
        return (study.filled @ weights)[:, None], present[:, None]


def unit_of(measure: str) -> tuple[str, float]:
    """Return the unit that a measure's rate is shown in, and the factor that converts to it."""
    if is_logarithmic(measure):
        return "% a year", 100.0
    if measure.startswith("disc_"):
        return "points a year", 100.0
    return ("ml a year" if measure.endswith("_ml") else "lesions a year"), 1.0


def _most_powerful(
    rates: np.ndarray, influence: np.ndarray, whitener: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the w that minimises ``wᵀ Σ w - 2 wᵀ μ`` with each weight 0 or of its sign.

    Also return what fitting w adds to ``wᵀ μ``. By Stein's lemma that is the trace of ``Σ⁻¹ var μ``
    over the regions that have a weight.
    """
    root = np.linalg.pinv(whitener)  # Σ is its square.
    sizes = optimize.nnls(root * signs, rates @ whitener, maxiter=50 * len(signs))[0]
    used = sizes > 0
    inverse = np.linalg.pinv(root[:, used])
    return signs * sizes, float(np.square(influence[:, used] @ inverse).sum())


def _blended(
    rates: np.ndarray, influence: np.ndarray, noise: Noise, columns: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the weights, and what fitting them to these `rates` adds to the sum's own rate.

    They are the most precise mixture of two sums: `_most_powerful`, and the plain one of each
    region over its noise. In a small cohort the first follows chance differences between regions.
    """
    fitted, gain = _most_powerful(rates, influence, noise.whitener(columns), signs)
    plain = divide(signs * 1.0, np.linalg.norm(noise.residuals[:, columns], axis=0))
    sums = np.column_stack([fitted, plain])
    optimism = np.array([gain, 0])
    errors = influence @ sums
    size = np.linalg.norm(errors, axis=0)
    z = divide(rates @ sums - optimism, size)
    correlation = divide(errors[:, 0] @ errors[:, 1], size.prod())
    mixture = z - correlation * z[::-1]
    if mixture.min() <= 0 or correlation > MOST_ALIKE:
        mixture = np.eye(2)[z.argmax()]
    mixture = divide(mixture, size) if size.all() else np.array([0.0, 1.0])
    return sums @ mixture, float(optimism @ mixture)


def _regional_composite(
    measures: Measures, columns: np.ndarray, mean: Estimate, noise: Noise
) -> Composite:
    """Weight those measures, scaled so that the sum's rate is the typical region's."""
    benefit, kinds = measures.benefit[columns], np.array(measures.kinds)[columns]
    typical = kinds == Kind.TISSUE if (kinds == Kind.TISSUE).any() else np.ones(len(columns), bool)
    sign = int(benefit[typical][0])
    # Only a rate of damage can be slowed. If no region shows any, all count alike.
    damage = np.maximum(-benefit * mean.value[columns], 0)
    rates = -benefit * (damage if damage[typical].any() else np.full(len(columns), 1e-3))

    weights, optimism = _blended(rates, mean.influence[:, columns], noise, columns, -benefit)
    unit, to_unit = unit_of(measures.names[columns[0]])
    seen = weights @ rates
    scale = float(divide(to_unit * rates[typical].mean(), max(seen - optimism, seen / 2)))
    names = (measures.names[column] for column in columns)
    return Composite(
        dict(zip(names, (scale * weights).tolist(), strict=True)), unit, sign, scale * optimism
    )


def composites(
    measures: Measures, informative: np.ndarray, mean: Estimate, noise: Noise
) -> dict[str, Composite]:
    """Return each end point that the `informative` measures, a mask, can give, in their order.

    A volume whose direction is not claimed is in none of them.
    """
    found, names = {}, np.array(measures.names)
    for end_point, candidates in SINGLE_MEASURES.items():
        if name := next((name for name in candidates if name in names[informative]), None):
            unit, to_unit = unit_of(name)
            benefit = int(measures.benefit[names == name][0])
            found[end_point] = Composite({name: to_unit}, unit, benefit)
    kinds = np.array(measures.kinds)
    claimed = informative & (kinds != Kind.UNKNOWN) & (kinds != Kind.LESION)
    for end_point, prefix in REGIONAL.items():
        if len(columns := np.flatnonzero(claimed & np.strings.startswith(names, prefix))):
            found[end_point] = _regional_composite(measures, columns, mean, noise)
    return {n: found[n] for n in END_POINTS if n in found and any(found[n].weights.values())}
