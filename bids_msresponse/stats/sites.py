"""Each site's effect, how much the sites disagree, and how a model travels between them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bids_msresponse.stats.arrays import divide, runs_of
from bids_msresponse.stats.classifiers.evaluation import Concordance
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.classifiers.primary import primary_scores
from bids_msresponse.stats.contrast import LEAST_INFORMATION, permutation_p
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.study import Study

RELABELLINGS = 1999
MIN_SITE_PATIENTS = 4
COLUMNS = [
    "site",
    "patients",
    "informative",
    "effect",
    "low",
    "high",
    "error",
    "p_value",
    "p_pattern",
    "auc_left_out",
]


@dataclass(frozen=True)
class Heterogeneity:
    """The test of whether sites differ, and Higgins and Thompson's (2002) I².

    Both are None with fewer than two sites that have an effect of their own.
    """

    p_value: float | None = None
    i_squared: float | None = None


@dataclass(frozen=True, eq=False)
class SiteEffects:
    """`sites.tsv`, and the heterogeneity."""

    table: pd.DataFrame
    heterogeneity: Heterogeneity


def _left_out_auc(study: Study, slopes: np.ndarray, name: str) -> float:
    """Return a site's AUC under a model of the others. Its offsets take no labels, so are kept."""
    held_out, periods = (study.panel.patients["site"] == name).to_numpy(), study.periods
    scores = primary_scores(study, slopes, held_out)
    return Concordance.of(scores[None], held_out[periods.patient][None], periods).auc


def _effect_along(scores: np.ndarray, information: np.ndarray, pattern: np.ndarray) -> dict:
    """Return the effect of (patient, coordinate) `scores` along `pattern`, by the jackknife."""
    along, total = scores @ divide(pattern, np.linalg.norm(pattern)), information.sum()
    effect = along.sum() / total
    error = np.linalg.norm(divide(along - effect * information, total - information))
    margin = error * special.stdtrit(len(along) - 1, 0.975)
    p_value = 2 * special.stdtr(len(along) - 1, -divide(abs(effect), error))
    limits = {"low": effect - margin, "high": effect + margin}
    return {"effect": effect, "error": error, "p_value": p_value} | limits


def _heterogeneity_p(
    scores: np.ndarray, information: np.ndarray, site: np.ndarray, rng: np.random.Generator
) -> float:
    """Test Cochran's Q over all measures, by flipping each patient's departure from the mean.

    Q is the sum over sites of |total score|² / information, less the same for all sites pooled.
    Row 0 of `signs` flips nobody, and so gives the observed Q.
    """
    departures = scores - information[:, None] * scores.sum(axis=0) / information.sum()
    signs = np.vstack([np.ones(len(site)), rng.choice([-1.0, 1.0], (RELABELLINGS, len(site)))])
    between, pooled = np.zeros(len(signs)), np.zeros((len(signs), scores.shape[1]))
    for rows in runs_of(site):
        total = signs[:, rows] @ departures[rows]
        between += divide(np.square(total).sum(axis=1), information[rows].sum())
        pooled += total
    between -= np.square(pooled).sum(axis=1) / information.sum()
    # Fitting the pooled effect took each patient's share of it out of their own departure.
    between[1:] /= 1 - np.square(information).sum() / information.sum() ** 2
    return float(permutation_p(between[1:], between[0]))


def _i_squared(effect: pd.Series, error: pd.Series) -> float:
    """Return the share of the variance between sites' effects that their errors do not explain."""
    precision = error**-2
    cochran_q = float(precision @ (effect - np.average(effect, weights=precision)) ** 2)
    return max(1 - (len(effect) - 1) / cochran_q, 0.0)


def site_effects(design: Design, classified: bool, rng: np.random.Generator) -> SiteEffects:
    """Estimate and test the effect at each site.

    A site's effect is measured along the pattern found at the other sites, so that its own noise
    cannot make it look large. The unit is one visit's noise per year. `p_value` is of that
    effect, and `p_pattern` of any pattern at that site alone. Each site's AUC is given if the
    cohort could be `classified`.
    """
    study, contrast, columns = design.study, design.contrast, design.study.sets[JOINT]
    scores = contrast.signs[:, None] * contrast.whitened(columns)
    information = contrast.information[:, columns].mean(axis=1)
    has_slope = information > LEAST_INFORMATION
    slopes = design.classified.slopes.learned_from(None) if classified else None
    rows = []
    for number, name in enumerate(study.panel.acquisitions):
        here = contrast.site == number
        row = {
            "site": name,
            "patients": (study.panel.site == number).sum(),
            "informative": here.sum(),
        }
        if slopes is not None:
            row["auc_left_out"] = _left_out_auc(design.classified, slopes, name)
        sloped = here & has_slope
        if sloped.sum() >= MIN_SITE_PATIENTS:
            row["p_pattern"] = contrast.among(here).pattern_p(columns, rng, RELABELLINGS)
            if has_slope[~here].any():
                row |= _effect_along(scores[sloped], information[sloped], scores[~here].sum(axis=0))
        rows.append(row)
    table = pd.DataFrame(rows, columns=COLUMNS)
    known = table[table["error"] > 0]
    if len(known) < 2:
        return SiteEffects(table, Heterogeneity())
    p_value = _heterogeneity_p(scores, information, contrast.site, rng)
    return SiteEffects(table, Heterogeneity(p_value, _i_squared(known["effect"], known["error"])))
