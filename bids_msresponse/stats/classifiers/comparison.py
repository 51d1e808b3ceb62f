"""Low- against high-dimensional models, each read against itself with the effect removed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bids_msresponse.parallel import Progress, in_processes, silent
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.evaluation import (
    CROSS_VALIDATION_INFLATION,
    Z95,
    Concordance,
    classification_metrics,
    mean_roc_curve,
)
from bids_msresponse.stats.classifiers.nested import (
    CLASSIFIERS,
    PRIMARY,
    Features,
    ModelName,
    fit_all_models,
)
from bids_msresponse.stats.classifiers.predictors import GLOBAL_SETS, HIGH, JOINT, LOW
from bids_msresponse.stats.classifiers.splits import FOLDS, out_of_fold
from bids_msresponse.stats.contrast import permutation_p
from bids_msresponse.stats.designs.design import Design

MISLEADING_NULL = 0.06
"""A null AUC further than this from 0.5 gets a note."""
RELABELLINGS_PER_SET = 1999
PLOTTED = (PRIMARY, ModelName(LOW, "linear"), ModelName(HIGH, "linear"))

Scores = dict[ModelName, np.ndarray]
"""Each model's (split, period) scores."""


@dataclass(frozen=True, eq=False)
class ModelComparison:
    """`models.tsv`, `dimensions.tsv` and `roc.tsv`.

    `conventional_scores` are the discriminant's held-out scores on each conventional end point.
    """

    models: pd.DataFrame
    dimensions: pd.DataFrame
    roc: pd.DataFrame
    conventional_scores: dict[str, np.ndarray]


def explain_null(null_auc: float, searched: bool = False) -> str:
    """Say why a model's AUC without an effect is far from 0.5, or return nothing if it is not."""
    if np.isnan(null_auc) or abs(null_auc - 0.5) <= MISLEADING_NULL:
        return ""
    causes = "the lengths of follow-up or the scanners differ between the periods"
    if null_auc < 0.5:
        causes = "small training sets err away from the patients that they leave out"
    elif searched:
        causes = f"features are chosen on the splits that score them, or {causes}"
    return (
        f"With the effect removed, this model still scores an AUC of {null_auc:.2f} here, because "
        f"{causes}. Compare its AUC with that, not with 0.5."
    )


def _stacked(splits: list[dict[ModelName, np.ndarray]]) -> Scores:
    return {model: np.array([split[model] for split in splits]) for model in splits[0]}


def _fit_observed_and_null(
    design: Design, held_out: np.ndarray, settings: Analysis, progress: Progress
) -> tuple[Scores, dict[ModelName, np.ndarray]]:
    """Return the scores on every split, and each model's AUCs over the refits without an effect.

    A refit takes only the first `FOLDS` splits, which hold each patient out once.
    """
    study, seed, cores = design.classified, settings.seed, settings.n_cpus
    observed, sides = Features.observed(study), study.sided.sides()[1]
    sets = study.sets  # So that `fit` does not take the whole study to each process.
    first_round = held_out[:FOLDS, study.periods.patient]

    def fit(features: Features, split: int) -> dict[ModelName, np.ndarray]:
        split_seed = seed * len(held_out) + split
        return fit_all_models(features, sets, sides, held_out[split], split_seed)

    def refit(number: int) -> dict[ModelName, np.ndarray]:
        draw = design.draw_null(study.periods, np.random.default_rng([seed, number]))
        features = observed.without_effect(study, draw)
        scores = _stacked([fit(features, split) for split in range(len(first_round))])
        return {
            model: np.nan_to_num(Concordance.of(score, first_round, features.periods).auc, nan=0.5)
            for model, score in scores.items()
        }

    splits = range(len(held_out))
    fits = in_processes(lambda split: fit(observed, split), splits, cores, "Models", progress)
    refits = in_processes(refit, range(settings.flips), cores, "Models with no effect", progress)
    return _stacked(fits), _stacked(refits)


def _high_against_low(
    high: Concordance, low: Concordance, null_difference: float, least_p: float
) -> dict[str, float]:
    """DeLong's paired test of two AUCs, against what their difference is without an effect."""
    difference = high.auc - low.auc
    error = np.sqrt(CROSS_VALIDATION_INFLATION) * np.linalg.norm(high.influence - low.influence)
    p_value = 2 * special.ndtr(-abs(difference - null_difference) / error) if error > 0 else 1.0
    return {
        "difference": difference,
        "low": difference - Z95 * error,
        "high": difference + Z95 * error,
        "null_difference": null_difference,
        "p_value": max(p_value, least_p),
    }


def compare_models(
    design: Design, held_out: np.ndarray, settings: Analysis, progress: Progress = silent
) -> ModelComparison:
    """Evaluate every model on the (split, patient) test sets `held_out`.

    A model's p-value is the larger of two. `p_refit` compares its AUC with refits to the cohort
    with the effect removed, which takes all patients as alike. `p_within` is the design's own test
    on the same measures, which does not.
    """
    study, periods = design.classified, design.classified.periods
    test = held_out[:, periods.patient]
    scores, null_aucs = _fit_observed_and_null(design, held_out, settings, progress)
    p_within = {
        name: design.contrast.pattern_p(
            columns, np.random.default_rng(settings.seed), RELABELLINGS_PER_SET
        )
        for name, columns in study.sets.items()
    }
    p_within |= {LOW: p_within.get("global", 1.0), HIGH: p_within[JOINT]}
    concordance = {model: Concordance.of(score, test, periods) for model, score in scores.items()}
    null_auc = {model: float(aucs.mean()) for model, aucs in null_aucs.items()}

    def model_row(model: ModelName) -> dict:
        first_round = Concordance.of(scores[model][:FOLDS], test[:FOLDS], periods).auc
        p_refit = float(permutation_p(null_aucs[model], np.nan_to_num(first_round, nan=0.5)))
        low, high = concordance[model].interval()
        metrics = classification_metrics(scores[model], test, periods.treated)
        return {
            "name": str(model),
            **model._asdict(),
            "auc": concordance[model].auc,
            "low": low,
            "high": high,
            "null_auc": null_auc[model],
            "p_value": max(p_refit, p_within[model.predictors]),
            "p_refit": p_refit,
            "p_within": p_within[model.predictors],
            **{metric: pd.Series(values).mean() for metric, values in metrics.items()},
            "note": explain_null(null_auc[model]),
        }

    pairs = [(ModelName(HIGH, c), ModelName(LOW, c)) for c in CLASSIFIERS]
    least_p = min(p_within[HIGH], p_within[LOW])
    dimensions = [
        {"classifier": high.classifier}
        | _high_against_low(
            concordance[high], concordance[low], null_auc[high] - null_auc[low], least_p
        )
        for high, low in pairs
        if high in scores and low in scores
    ]
    curves = [
        mean_roc_curve(str(m), scores[m], test, periods.treated) for m in scores if m in PLOTTED
    ]
    return ModelComparison(
        models=pd.DataFrame(map(model_row, scores)),
        dimensions=pd.DataFrame(dimensions),
        roc=pd.concat(curves),
        conventional_scores={
            name: out_of_fold(scores[ModelName(name, "linear")], test)
            for name in GLOBAL_SETS
            if name in study.sets
        },
    )
