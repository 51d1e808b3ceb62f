"""Each site's effect, how much the sites disagree, and how a model travels between them."""

import numpy as np
import pandas as pd
from scipy import stats

from bids_msresponse.stats.comparison import primary_scores
from bids_msresponse.stats.contrast import exceedance
from bids_msresponse.stats.evaluation import Performance
from bids_msresponse.stats.series import ratio, summing
from bids_msresponse.stats.study import Study

FLIPS = 1999
MIN_SITE_PATIENTS = 4


def _held_out_auc(study: Study, site: int) -> float:
    """The site's scanners are calibrated on its own scans, which takes no labels."""
    held_out, periods = study.series.site == site, study.periods
    scores = primary_scores(study, held_out, study.slopes.learned_from(None))
    return Performance.of(scores[None], held_out[periods.patient][None], periods).auc


def _heterogeneity_p(
    departures: np.ndarray, weight: np.ndarray, site: np.ndarray, rng: np.random.Generator
) -> float:
    """Do the sites' sums of departures from the pooled effect exceed those with random signs?"""
    signs = np.vstack([np.ones(len(site)), rng.choice([-1.0, 1.0], (FLIPS, len(site)))])
    between, pooled = np.zeros(len(signs)), 0
    for number in np.unique(site):
        rows = site == number
        total = signs[:, rows] @ departures[rows]
        between, pooled = (
            between + np.square(total).sum(axis=1) / weight[rows].sum(),
            pooled + total,
        )
    between -= np.square(pooled).sum(axis=1) / weight.sum()
    # Fitting the pooled effect took each patient's share of it out of their own departure.
    between[1:] /= 1 - np.square(weight).sum() / weight.sum() ** 2
    return float(exceedance(between[1:], between[0]))


def site_effects(study: Study, rng: np.random.Generator) -> tuple[pd.DataFrame, dict]:
    """One row per site, and the heterogeneity.

    A site's effect is measured along the pattern found at the other sites, so that its own noise
    cannot make it look large. The unit is one visit's noise per year.
    """
    contrast, columns, names = study.contrast, study.sets["joint"], list(study.series.acquisitions)
    whitened = contrast.whitened(columns)
    vectors, weight = (
        contrast.signs[:, None] * whitened,
        contrast.information[:, columns].mean(axis=1),
    )
    by_site = summing(contrast.site, len(names))
    sums, rows = by_site @ vectors, []
    for number, name in enumerate(names):
        here = contrast.site == number
        row = {
            "site": name,
            "patients": (study.series.site == number).sum(),
            "informative": here.sum(),
        }
        row |= dict.fromkeys(("effect", "low", "high", "error", "p_value"), np.nan)
        others = sums.sum(axis=0) - sums[number]
        if here.sum() >= MIN_SITE_PATIENTS:
            row["p_value"] = contrast.among(here).p_value(columns, rng, FLIPS)
            if not here.all():
                along = vectors[here] @ ratio(others, np.linalg.norm(others))
                total = weight[here].sum()
                effect = along.sum() / total
                error = np.linalg.norm(ratio(along - effect * weight[here], total - weight[here]))
                margin = error * stats.t.ppf(0.975, here.sum() - 1)
                row |= {
                    "effect": effect,
                    "low": effect - margin,
                    "high": effect + margin,
                    "error": error,
                }
        rows.append(row | {"auc_left_out": _held_out_auc(study, number)})
    table = pd.DataFrame(rows)
    known = table[table["error"] > 0]
    if len(known) < 2:
        return table, {"p_value": None, "i_squared": None}
    precision = known["error"] ** -2
    q = float(precision @ (known["effect"] - np.average(known["effect"], weights=precision)) ** 2)
    departures = vectors - weight[:, None] * vectors.sum(axis=0) / weight.sum()
    return table, {
        "p_value": _heterogeneity_p(departures, weight, contrast.site, rng),
        "i_squared": max(1 - (len(known) - 1) / q, 0.0),
    }
