"""Each measure's yearly rate with and without treatment: `regions.tsv`."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import Measures
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.composites import unit_of
from bids_msresponse.stats.designs.design import Design, Evidence


def _rows(measures: Measures, evidence: Evidence, rng: np.random.Generator) -> pd.DataFrame:
    estimates = evidence.contrast.rate_changes()
    units, scale = map(np.array, zip(*map(unit_of, measures.names), strict=True))
    untreated, step = evidence.comparator.value, evidence.step
    z = divide(estimates.change, estimates.standard_error)
    return pd.DataFrame(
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
            "p_familywise": evidence.contrast.familywise_p(rng),
            "weakness": -np.abs(np.nan_to_num(z)),
        }
    )


def regional_effects(design: Design, rng: np.random.Generator) -> pd.DataFrame:
    """Return one row for each measure and treated arm, strongest evidence first.

    `benefit_z` is the change over its error, positive where damage is slower, and missing for a
    measure whose direction is not claimed. `step` is in the rate's unit, times a year.
    `p_familywise` allows for several arms by Bonferroni's rule.
    """
    measures, arms = design.study.measures, design.comparisons
    table = pd.concat(_rows(measures, own, rng).assign(arm=arm) for arm, own in arms.items())
    table["p_familywise"] = np.minimum(len(arms) * table["p_familywise"], 1)
    table = table.sort_values(["p_familywise", "weakness"], kind="stable", ignore_index=True)
    return table.drop(columns="weakness")
