"""Each measure's yearly rate with and without treatment: `regions.tsv`."""

import numpy as np
import pandas as pd

from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.composites import unit_of
from bids_msresponse.stats.designs.design import Design


def regional_effects(design: Design, rng: np.random.Generator) -> pd.DataFrame:
    """Return one row for each measure, strongest evidence first.

    `benefit_z` is the change over its error, positive where damage is slower, and missing for a
    measure whose direction is not claimed. `step` is in the rate's unit, times a year.
    """
    measures, estimates = design.study.measures, design.contrast.rate_changes()
    units, scale = map(np.array, zip(*map(unit_of, measures.names), strict=True))
    untreated, step = design.evidence.comparator.value, design.evidence.step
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
            "step": scale * np.where(step.standard_error > 0, step.value, np.nan),
            "p_familywise": design.contrast.familywise_p(rng),
        }
    )
    order = np.lexsort([-np.abs(np.nan_to_num(z)), table["p_familywise"]])
    return table.iloc[order].reset_index(drop=True)
