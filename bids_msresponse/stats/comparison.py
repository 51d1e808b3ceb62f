"""Low- against high-dimensional models, with nothing learned from a test patient."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from bids_msresponse.parallel import Progress, in_threads, silent
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.contrast import exceedance, permuted_within
from bids_msresponse.stats.evaluation import (
    CROSS_VALIDATION_INFLATION,
    FOLDS,
    Z95,
    Performance,
    classification,
    held_out_patients,
)
from bids_msresponse.stats.forest import forest_scores
from bids_msresponse.stats.linear import fit_moments
from bids_msresponse.stats.periods import Periods, trajectories
from bids_msresponse.stats.predictors import GLOBAL_SETS
from bids_msresponse.stats.study import Slopes, Study
from bids_msresponse.stats.svm import svm_scores

SIGN_CLASSIFIERS = {"svm": svm_scores, "ert": forest_scores}
LOW, HIGH = "best_low_dimensional", "best_high_dimensional"
REGIONAL = ("regional_atrophy", "regional_disconnection")
PREDICTORS = (*GLOBAL_SETS, LOW, *REGIONAL, HIGH, "joint")
PRIMARY = ("joint", "linear")
INNER_FOLDS = 3
ENOUGH_INNER_ROWS = 150  # With this many validation periods, one inner fold settles the choice.
MISLEADING_NULL = 0.06

Model = tuple[str, str]  # Predictor set and classifier.


@dataclass(frozen=True, eq=False)
class Sample:
    """The cohort as observed, or one redrawn without an effect."""

    periods: Periods
    slopes: Slopes
    sided: Slopes | None = None


def linear_scores(
    sample: Sample, slopes: np.ndarray, train: np.ndarray, sets: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Every period's score under the discriminant of each set, fitted to the `train` periods."""
    periods, precision = sample.periods, sample.slopes.lines.precision
    if not train.any():
        return {name: np.zeros(len(periods)) for name in sets}
    known = (slopes, precision, periods.label, periods.site, periods.steps)
    moments = fit_moments(*(column[train] for column in known))
    departures = moments.departures(slopes, precision)
    return {
        name: departures[:, columns] @ moments.weights(columns) for name, columns in sets.items()
    }


def primary_scores(
    study: Study, held_out: np.ndarray, slopes: np.ndarray | None = None
) -> np.ndarray:
    """The primary model's score for every period, learned without the `held_out` patients."""
    sample, sets = Sample(study.periods, study.slopes), {"joint": study.sets["joint"]}
    if slopes is None:
        slopes = study.slopes.learned_from(~held_out)
    return linear_scores(sample, slopes, ~held_out[study.periods.patient], sets)["joint"]


def _with_best(scores: dict[str, np.ndarray], test: np.ndarray, periods: Periods) -> dict:
    """The outer split's scores (row 0), plus models chosen and weighted on the inner ones."""
    skill = {
        name: np.nan_to_num(Performance.of(rows[1:], test[1:], periods).auc, nan=0.5)
        for name, rows in scores.items()
        if name != "joint"
    }
    outer = {name: rows[0] for name, rows in scores.items()}
    if low := [name for name in skill if name not in REGIONAL]:
        outer[LOW] = outer[max(low, key=lambda name: skill[name])]
    if high := [name for name in skill if name in REGIONAL]:
        weights = [skill[name] + 1e-9 for name in high]
        outer[HIGH] = np.average([outer[name] for name in high], axis=0, weights=weights)
    return {name: outer[name] for name in PREDICTORS if name in outer}


class Contest:
    """Fits every model on one split at a time."""

    def __init__(self, study: Study) -> None:
        self.study, self.sides = study, study.sided.sides()[1]
        self.sided_lines = study.periods.lines(study.series, study.sided_nuisance.lines.seen)
        sided = Slopes(study.sided_nuisance, self.sided_lines, study.sided.values)
        self.observed = Sample(study.periods, study.slopes, sided)

    def without_effect(self, rng: np.random.Generator) -> Sample:
        study, periods = self.study, self.study.periods
        if study.series.treated is not None:
            label = permuted_within(periods.label, periods.site, 1, rng)[0]
            return replace(self.observed, periods=replace(periods, label=label))
        signs = rng.choice([-1.0, 1.0], len(study.series.site))
        merged = study.nuisance.flipped(study.measures.values, signs)
        sided = study.sided_nuisance.flipped(study.sided.values, signs)
        return Sample(
            periods,
            Slopes(study.nuisance, study.lines, merged),
            Slopes(study.sided_nuisance, self.sided_lines, sided),
        )

    def scores(self, sample: Sample, held_out: np.ndarray, seed: int) -> dict[Model, np.ndarray]:
        """Each model's scores, valid for the periods of the `held_out` patients."""
        assert sample.sided is not None
        periods, sets = sample.periods, self.study.sets
        outer = held_out[periods.patient]
        rng = np.random.default_rng(seed)
        folds = 1 if (~outer).sum() > INNER_FOLDS * ENOUGH_INNER_ROWS else INNER_FOLDS
        inner = held_out_patients(periods, len(held_out), folds, rng, INNER_FOLDS)
        test = np.vstack([outer, inner[:, periods.patient] & ~outer])
        train = ~test & ~outer

        slopes = sample.slopes.learned_from(~held_out)
        chosen = {name: columns for name, columns in sets.items() if name != "joint"}
        fits = [
            linear_scores(sample, slopes, t, chosen if k else sets) for k, t in enumerate(train)
        ]
        found = {"linear": {n: np.array([fit[n] for fit in fits if n in fit]) for n in sets}}
        signs = trajectories(sample.sided.learned_from(~held_out), self.sides)
        for classifier, fit in SIGN_CLASSIFIERS.items():
            found[classifier] = {}
            for name, columns in sets.items():
                used = slice(1) if name == "joint" else slice(None)
                found[classifier][name] = fit(
                    signs[:, columns], periods.label, train[used], test[used], seed
                )
        return {
            (name, classifier): score
            for classifier in (*SIGN_CLASSIFIERS, "linear")
            for name, score in _with_best(found[classifier], test, periods).items()
        }


@dataclass(frozen=True, eq=False)
class Comparison:
    models: pd.DataFrame
    dimensions: pd.DataFrame
    """The paired tests of high against low dimension."""
    scores: dict[Model, np.ndarray]


def _stacked(splits: list[dict[Model, np.ndarray]]) -> dict[Model, np.ndarray]:
    return {model: np.array([split[model] for split in splits]) for model in splits[0]}


def explain_null(null_auc: float, searched: bool = False) -> str:
    if not abs(null_auc - 0.5) > MISLEADING_NULL:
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


def _paired(
    classifier: str, high: Performance, low: Performance, null: float, guard: float
) -> dict:
    difference = high.auc - low.auc
    error = np.sqrt(CROSS_VALIDATION_INFLATION) * np.linalg.norm(high.influence - low.influence)
    p_value = 2 * stats.norm.sf(abs(difference - null) / error) if error > 0 else 1.0
    return {
        "classifier": classifier,
        "difference": difference,
        "low": difference - Z95 * error,
        "high": difference + Z95 * error,
        "null_difference": null,
        "p_value": max(p_value, guard),
    }


def compare_models(
    study: Study, held_out: np.ndarray, settings: Analysis, progress: Progress = silent
) -> Comparison:
    contest, periods, seed = Contest(study), study.periods, settings.seed
    test = held_out[:, periods.patient]

    def fit(sample: Sample, split: int) -> dict[Model, np.ndarray]:
        return contest.scores(sample, held_out[split], seed * len(held_out) + split)

    def few_fold_aucs(sample: Sample) -> dict[Model, float]:
        scores = _stacked([fit(sample, split) for split in range(len(test[:FOLDS]))])
        return {m: Performance.of(s, test[:FOLDS], sample.periods).auc for m, s in scores.items()}

    def flip(number: int) -> dict[Model, float]:
        return few_fold_aucs(contest.without_effect(np.random.default_rng([seed, number])))

    threads, splits = settings.n_cpus, range(len(held_out))
    scores = _stacked(
        in_threads(lambda k: fit(contest.observed, k), splits, threads, "Models", progress)
    )
    flips = in_threads(flip, range(settings.flips), threads, "Models with no effect", progress)
    # Flips take all patients as alike. The test within patients does not, so both must agree.
    within = {
        name: study.contrast.p_value(columns, np.random.default_rng(seed), 1999)
        for name, columns in study.sets.items()
    }
    within |= {LOW: within.get("global", 1.0), HIGH: within["joint"]}
    rows, performance, null_auc = [], {}, {}
    for model, score in scores.items():
        performance[model] = result = Performance.of(score, test, periods)
        null = np.nan_to_num([aucs[model] for aucs in flips], nan=0.5)
        seen = np.nan_to_num(Performance.of(score[:FOLDS], test[:FOLDS], periods).auc, nan=0.5)
        null_auc[model], p_refit = float(null.mean()), float(exceedance(null, seen))
        rows.append(
            {"name": "-".join(model), "predictors": model[0], "classifier": model[1]}
            | dict(zip(("auc", "low", "high"), (result.auc, *result.interval()), strict=True))
            | {"null_auc": null_auc[model], "p_value": max(p_refit, within[model[0]])}
            | {"p_refit": p_refit, "p_within": within[model[0]]}
            | {
                k: pd.Series(v).mean()
                for k, v in classification(score, test, periods.label).items()
            }
            | {"note": explain_null(null_auc[model])}
        )
    dimensions = [
        _paired(
            c,
            performance[HIGH, c],
            performance[LOW, c],
            null_auc[HIGH, c] - null_auc[LOW, c],
            min(within[HIGH], within[LOW]),
        )
        for c in (*SIGN_CLASSIFIERS, "linear")
        if (HIGH, c) in scores and (LOW, c) in scores
    ]
    return Comparison(pd.DataFrame(rows), pd.DataFrame(dimensions), scores)
