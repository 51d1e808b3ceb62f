"""Each measure's yearly rate with and without treatment."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import benefit_sign, is_logarithmic
from bids_msresponse.stats.series import ratio
from bids_msresponse.stats.study import Study

ONE_DIRECTION = 0.75  # The share of the evidence that has to point one way.


def _unit(name: str) -> tuple[str, float]:
    if is_logarithmic(name):
        return "% a year", 100.0
    return ("points a year", 100.0) if name.startswith("disc_") else ("lesions a year", 1.0)


def _untreated_rate(study: Study, change: np.ndarray) -> np.ndarray:
    """Of the patients that the change was estimated in: before the start, or in the control arm."""
    series = study.series
    if series.treated is None:
        lines, counted = study.nuisance.lines, series.spanning
        rates = lines.slopes(study.corrected - np.maximum(series.years, 0)[:, None] * change)
    else:
        lines, counted = study.lines, ~study.periods.label
        rates = lines.slopes(study.corrected)
    weight = lines.precision * counted[:, None]
    return ratio((weight * rates).sum(axis=0), weight.sum(axis=0))


def regional_effects(study: Study, rng: np.random.Generator) -> pd.DataFrame:
    """One row per measure, strongest evidence first."""
    names, estimates = study.measures.names, study.contrast.estimates()
    units, scale = map(np.array, zip(*map(_unit, names), strict=True))
    untreated = _untreated_rate(study, np.nan_to_num(estimates.change))
    benefit = ratio(estimates.change, estimates.error) * list(map(benefit_sign, names))
    table = pd.DataFrame(
        {
            "measure": names,
            "unit": units,
            "rate_untreated": scale * untreated,
            "rate_treated": scale * (untreated + estimates.change),
            "change": scale * estimates.change,
            "low": scale * (estimates.change - estimates.margin),
            "high": scale * (estimates.change + estimates.margin),
            "benefit_z": benefit,
            "p_familywise": study.contrast.familywise_p(rng),
        }
    )
    order = np.lexsort([-np.abs(np.nan_to_num(benefit)), table["p_familywise"]])
    return table.iloc[order].reset_index(drop=True)


def direction(benefit_z: np.ndarray) -> str:
    """Whether damage is slower or faster on treatment, by the measures that stand out most."""
    z = np.nan_to_num(benefit_z)
    evidence = np.maximum(z**2 - min(4, np.max(z**2) / 2), 0)
    slower = evidence[z > 0].sum() / evidence.sum() if evidence.any() else 0.5
    return (
        "slower" if slower > ONE_DIRECTION else "faster" if slower < 1 - ONE_DIRECTION else "mixed"
    )
