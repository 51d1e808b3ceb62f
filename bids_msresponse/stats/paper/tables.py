"""The counterparts of the paper's tables and figures."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from bids_msresponse.parallel import Progress
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.comparison import explain_null
from bids_msresponse.stats.classifiers.evaluation import (
    classification_metrics,
    mean_interval,
    mean_roc_curve,
)
from bids_msresponse.stats.classifiers.predictors import HIGH, JOINT, LOW, REGIONAL_SETS
from bids_msresponse.stats.classifiers.splits import out_of_fold
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.paper.confounders import confounder_check
from bids_msresponse.stats.paper.protocol import Fits, Protocol
from bids_msresponse.stats.paper.search import SelectedModels
from bids_msresponse.stats.trials.fisher import fisher_trials

NAME = ["name", "predictors", "classifier"]
AUC = [*NAME, "auc", "low", "high"]


@dataclass(frozen=True, eq=False)
class PaperTables:
    """`models` has every model with every figure. The other fields are files under `paper/`."""

    models: pd.DataFrame
    table1_auc: pd.DataFrame
    table2_time_shuffled: pd.DataFrame
    table3_confounders: pd.DataFrame
    table4_f_scores: pd.DataFrame
    table5_matthews: pd.DataFrame
    joint: pd.DataFrame
    subsampled: pd.DataFrame
    ks_tests: pd.DataFrame
    figure1_roc: pd.DataFrame
    figure2_regions: pd.DataFrame
    figure3_selection: pd.DataFrame
    figure5_trials: pd.DataFrame


def _mean_and_limits(values: np.ndarray, name: str) -> dict[str, float]:
    names = (name, "low", "high") if name == "auc" else (name, f"{name}_low", f"{name}_high")
    return dict(zip(names, mean_interval(values), strict=True))


def _mean_of(repeats: list[pd.Series]) -> np.ndarray | float:
    return np.mean(repeats, axis=0) if repeats else np.nan


def _model_table(fits: Fits) -> pd.DataFrame:
    rows = []
    for classifier, fit in fits.items():
        task = fit.task
        for name, scores in fit.scores.items():
            row: dict = {
                "name": f"{name}-{classifier}",
                "predictors": name,
                "classifier": classifier,
            }
            metrics = classification_metrics(scores, task.test, task.periods.treated)
            for metric, values in ({"auc": task.split_aucs(scores)} | metrics).items():
                row |= _mean_and_limits(values, metric)
            rows.append(row)
    return pd.DataFrame(rows)


def _ks_tests(fits: Fits) -> pd.DataFrame:
    """Compare every two models' AUCs over splits. Splits are not patients: this shows no effect."""
    aucs = {
        f"{name}-{classifier}": fit.task.split_aucs(scores)
        for classifier, fit in fits.items()
        for name, scores in fit.scores.items()
    }
    tests = [
        (a, b, *stats.ks_2samp(aucs[a], aucs[b], method="asymp")[:2])
        for a, b in combinations(aucs, 2)
    ]
    return pd.DataFrame(tests, columns=["first", "second", "ks_statistic", "ks_p_over_splits"])


def _selection_tables(fits: Fits, names: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each measure's AUC alone (Figure 2), and the steps of the search (Figure 3)."""
    alone, steps = [], []
    for classifier, fit in fits.items():
        for predictors, selection in fit.selections.items():
            key = {"predictors": predictors, "classifier": classifier}
            for column, aucs in selection.alone.items():
                alone.append(key | {"measure": names[column]} | _mean_and_limits(aucs, "auc"))
            for step, aucs in enumerate(selection.steps):
                added = {"step": step + 1, "measure": names[selection.columns[step]]}
                steps.append(key | added | _mean_and_limits(aucs, "auc"))
    return pd.DataFrame(alone), pd.DataFrame(steps)


def _best_model_tables(
    protocol: Protocol, fits: Fits, nulls: list[Fits]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return ROC curves (Figure 1) and trials (Figure 5), with each model's better classifier."""
    patients, alpha = protocol.study.panel.n_patients, protocol.settings.paper_alpha

    def trials_of(fit: SelectedModels, name: str) -> pd.DataFrame:
        scores = out_of_fold(fit.scores[name], protocol.test)
        return fisher_trials(scores, fit.task.periods, patients, alpha, protocol.rng)

    curves, trials = [], []
    for name in (name for name in (LOW, HIGH) if name in fits["svm"].scores):
        aucs = {c: fit.task.split_aucs(fit.scores[name]).mean() for c, fit in fits.items()}
        best = max(aucs, key=aucs.__getitem__)
        model, scores = f"{name}-{best}", fits[best].scores[name]
        curves.append(mean_roc_curve(model, scores, protocol.test, protocol.periods.treated))
        observed = trials_of(fits[best], name)
        null_power = _mean_of([trials_of(null[best], name)["power"] for null in nulls])
        trials.append(observed.assign(null_power=null_power, model=model))
    return pd.concat(curves), pd.concat(trials)


def run_protocol(design: Design, settings: Analysis, progress: Progress) -> PaperTables:
    """Run the paper's whole analysis, and again with the effect removed, for each `null_auc`."""
    protocol, study = Protocol(design, settings, progress), design.compared
    values = protocol.adjusted(study.sided)
    fits = protocol.fit(protocol.signs(values), protocol.periods.treated, "Search")
    stages = (f"No-effect search {number + 1}" for number in range(settings.null_repeats))
    nulls = list(map(protocol.fit_without_effect, stages))
    shuffled = protocol.signs(protocol.shuffled_in_time(values))
    # Subsampling keeps the selected features, and with them the luck that `null_auc` shows.
    balanced, *null_balanced = (
        _model_table(protocol.refitted(each, lambda task: task.balanced(protocol.rng)))[AUC]
        for each in (fits, *nulls)
    )
    time_shuffled = protocol.refitted(fits, lambda task: replace(task, signs=shuffled))

    models = _model_table(fits)
    models.insert(len(AUC), "null_auc", _mean_of([_model_table(null)["auc"] for null in nulls]))
    searched = models["predictors"].isin((LOW, HIGH, JOINT, *REGIONAL_SETS))
    models["note"] = list(map(explain_null, models["null_auc"], searched))
    joint, seven = models[models["predictors"] == JOINT], models[models["predictors"] != JOINT]
    alone, selection = _selection_tables(fits, study.measures.names)
    roc, trials = _best_model_tables(protocol, fits, nulls)
    return PaperTables(
        models=models,
        table1_auc=seven[[*AUC, "null_auc", "note"]],
        table2_time_shuffled=_model_table(time_shuffled)[AUC],
        table3_confounders=confounder_check(
            study, settings.splits, settings.seed, settings.n_cpus, progress
        ),
        table4_f_scores=seven[[*NAME, "f_score", "f_score_low", "f_score_high"]],
        table5_matthews=seven[[*NAME, "matthews", "matthews_low", "matthews_high"]],
        joint=joint[[*AUC, "null_auc", "note"]],
        subsampled=balanced.assign(null_auc=_mean_of([null["auc"] for null in null_balanced])),
        ks_tests=_ks_tests(fits),
        figure1_roc=roc,
        figure2_regions=alone,
        figure3_selection=selection,
        figure5_trials=trials,
    )
