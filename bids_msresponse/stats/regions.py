"""Each measure's yearly rate with and without treatment: `regions.tsv`."""

from enum import StrEnum

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import is_logarithmic
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.designs.design import Design

ONE_DIRECTION = 0.75
"""The share of the evidence that has to point one way."""
NOTABLE_Z = 2.0


class Direction(StrEnum):
    """How damage goes on treatment."""

    SLOWER = "slower"
    FASTER = "faster"
    MIXED = "mixed"


def unit_of(measure: str) -> tuple[str, float]:
    """Return the unit that a measure's rate is shown in, and the factor that converts to it."""
    if is_logarithmic(measure):
        return "% a year", 100.0
    return ("points a year", 100.0) if measure.startswith("disc_") else ("lesions a year", 1.0)


def regional_effects(design: Design, rng: np.random.Generator) -> pd.DataFrame:
    """Return one row for each measure, strongest evidence first.

    `benefit_z` is the change over its error, positive where damage is slower, and missing for a
    measure whose direction is not claimed.
    """
    measures, estimates = design.study.measures, design.contrast.rate_changes()
    units, scale = map(np.array, zip(*map(unit_of, measures.names), strict=True))
    untreated = design.comparator_rates()
    z = divide(estimates.change, estimates.standard_error)
    table = pd.DataFrame(
        {
            "measure": measures.names,
            "unit": units,
            "rate_untreated": scale * untreated,
            "rate_treated": scale * (untreated + estimates.change),
            "change": scale * estimates.change,
            "low": scale * (estimates.change - estimates.margin),
            "high": scale * (estimates.change + estimates.margin),
            "benefit_z": z * np.where(measures.benefit == 0, np.nan, measures.benefit),
            "p_familywise": design.contrast.familywise_p(rng),
        }
    )
    order = np.lexsort([-np.abs(np.nan_to_num(z)), table["p_familywise"]])
    return table.iloc[order].reset_index(drop=True)


def direction(benefit_z: np.ndarray) -> Direction:
    """Return the way that the measures which stand out most point.

    A measure's evidence is what its z² exceeds `NOTABLE_Z`² by, or half the largest z² if less.
    """
    z = np.nan_to_num(benefit_z)
    evidence = np.maximum(z**2 - min(NOTABLE_Z**2, np.max(z**2) / 2), 0)
    slower = evidence[z > 0].sum() / evidence.sum() if evidence.any() else 0.5
    if slower > ONE_DIRECTION:
        return Direction.SLOWER
    return Direction.FASTER if slower < 1 - ONE_DIRECTION else Direction.MIXED
