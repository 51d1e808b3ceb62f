"""What each end point measures: one measure, or the best weighted sum of many regions.

Regions with mean rates μ and noise covariance Σ are weighted by Σ⁻¹μ. That is O'Brien's (1984)
generalised least-squares composite, and it is the most powerful sum against a treatment that slows
every region by the same share. Both μ and Σ come from all patients, without regard to treatment, so
no region is picked for its effect.
"""

from dataclasses import dataclass

import numpy as np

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


def _regional_composite(
    measures: Measures, columns: np.ndarray, mean: Estimate, noise: Noise
) -> Composite:
    """Weight those measures by Σ⁻¹μ, scaled so that the sum's rate is the typical region's."""
    benefit, kinds = measures.benefit[columns], np.array(measures.kinds)[columns]
    typical = kinds == Kind.TISSUE if (kinds == Kind.TISSUE).any() else np.ones(len(columns), bool)
    sign = int(benefit[typical][0])
    # Only a rate of damage can be slowed. If no region shows any, all count alike.
    damage = np.maximum(-benefit * mean.value[columns], 0)
    rates = -benefit * (damage if damage[typical].any() else np.full(len(columns), 1e-3))

    whitener = noise.whitener(columns)
    white_rates = rates @ whitener
    # The rates' own sampling error adds to their squared length, and so to the sum's mean rate.
    error = np.square(mean.influence[:, columns] @ whitener).sum()
    strength = max(white_rates @ white_rates - error, white_rates @ white_rates / 2)
    unit, to_unit = unit_of(measures.names[columns[0]])
    scale = float(divide(to_unit * rates[typical].mean(), strength))
    names = (measures.names[column] for column in columns)
    weights = dict(zip(names, (scale * whitener @ white_rates).tolist(), strict=True))
    return Composite(weights, unit, sign, optimism=scale * error)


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
