"""Steps 2 to 9 of the paper, and the counterparts of its tables and figures."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from bids_msresponse.cohort.measures import Measures
from bids_msresponse.parallel import Progress
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.comparison import HIGH, LOW, REGIONAL, SIGN_CLASSIFIERS, explain_null
from bids_msresponse.stats.contrast import permuted_within
from bids_msresponse.stats.evaluation import (
    classification,
    held_out_patients,
    mean_interval,
    out_of_fold,
    roc_curve,
)
from bids_msresponse.stats.fisher import fisher_trials
from bids_msresponse.stats.nuisance import observed
from bids_msresponse.stats.paper.confounders import Regression, confounder_check, on_paper_scale
from bids_msresponse.stats.paper.search import Selection, Task, model_scores, search
from bids_msresponse.stats.periods import trajectories
from bids_msresponse.stats.study import Study

KEY = ["name", "predictors", "classifier"]


@dataclass(frozen=True, eq=False)
class Fitted:
    """One classifier's search and models."""

    task: Task
    selections: dict[str, Selection]
    scores: dict[str, np.ndarray]


class Protocol:
    def __init__(self, study: Study, settings: Analysis, progress: Progress) -> None:
        self.study, self.settings, self.progress = study, settings, progress
        self.rng = np.random.default_rng(settings.seed)
        periods = study.timed_periods
        self.periods = replace(periods, site=0 * periods.site)  # The paper knows no sites.
        held_out = held_out_patients(
            self.periods, len(study.series.site), settings.splits, self.rng
        )
        self.test = held_out[:, periods.patient]

    def signs(self, values: np.ndarray) -> np.ndarray:
        lines = self.periods.lines(self.study.series, observed(values))
        return trajectories(lines.slopes(np.nan_to_num(values)), self.study.sided.sides()[1])

    def adjusted(self, sided: Measures) -> np.ndarray:
        return Regression(self.study.table, on_paper_scale(sided)).residuals

    def fit(self, signs: np.ndarray, label: np.ndarray, stage: str) -> dict[str, Fitted]:
        periods, sets, fits = replace(self.periods, label=label), self.study.sets, {}
        for classifier in SIGN_CLASSIFIERS:
            task = Task(signs, periods, ~self.test, self.test, classifier, self.settings.seed)
            found = search(task, sets, self.settings.n_cpus, f"{stage} {classifier}", self.progress)
            fits[classifier] = Fitted(task, found, model_scores(task, sets, found))
        return fits

    def fit_without_effect(self, stage: str) -> dict[str, Fitted]:
        study, sided, label = self.study, self.study.sided, self.periods.label
        if study.series.treated is None:
            signs = self.rng.choice([-1.0, 1.0], len(study.series.site))
            sided = replace(sided, values=study.sided_nuisance.flipped(sided.values, signs))
        else:
            label = permuted_within(label, study.series.site[self.periods.patient], 1, self.rng)[0]
        return self.fit(self.signs(self.adjusted(sided)), label, stage)

    def shuffled_in_time(self, values: np.ndarray) -> np.ndarray:
        """Each measure's values in another order within each period."""
        period = self.periods.of_visit
        order = np.argsort(period[:, None] + self.rng.random(values.shape), axis=0)
        shuffled = np.empty_like(values)
        shuffled[np.argsort(period, kind="stable")] = np.take_along_axis(values, order, axis=0)
        return shuffled

    def refitted(self, fit: Fitted, task: Task) -> Fitted:
        """The same selected features on other data or training sets."""
        return Fitted(task, fit.selections, model_scores(task, self.study.sets, fit.selections))


def _figures(values: np.ndarray, name: str) -> dict[str, float]:
    names = (name, "low", "high") if name == "auc" else (name, f"{name}_low", f"{name}_high")
    return dict(zip(names, mean_interval(values), strict=True))


def _model_table(fits: dict[str, Fitted]) -> pd.DataFrame:
    rows = []
    for classifier, fit in fits.items():
        for name, scores in fit.scores.items():
            row: dict = dict(zip(KEY, (f"{name}-{classifier}", name, classifier), strict=True))
            row |= _figures(fit.task.split_aucs(scores), "auc")
            for metric, values in classification(
                scores, fit.task.test, fit.task.periods.label
            ).items():
                row |= _figures(values, metric)
            rows.append(row)
    return pd.DataFrame(rows)


def _ks_tests(fits: dict[str, Fitted]) -> pd.DataFrame:
    """Between every two models' AUCs over splits. Splits are not patients: this shows no effect."""
    aucs = {f"{n}-{c}": f.task.split_aucs(s) for c, f in fits.items() for n, s in f.scores.items()}
    pairs = [(a, b) for k, a in enumerate(aucs) for b in list(aucs)[k + 1 :]]
    tests = [(a, b, *stats.ks_2samp(aucs[a], aucs[b], method="asymp")[:2]) for a, b in pairs]
    return pd.DataFrame(tests, columns=["first", "second", "ks_statistic", "ks_p_over_splits"])


def _selection_tables(fits: dict[str, Fitted], names: list[str]) -> dict[str, pd.DataFrame]:
    alone, steps = [], []
    for classifier, fit in fits.items():
        for predictors, selection in fit.selections.items():
            key = {"predictors": predictors, "classifier": classifier}
            for column, aucs in selection.alone.items():
                alone.append(key | {"measure": names[column]} | _figures(aucs, "auc"))
            for step, (column, aucs) in enumerate(
                zip(selection.columns, selection.steps, strict=True)
            ):
                steps.append(
                    key | {"step": step + 1, "measure": names[column]} | _figures(aucs, "auc")
                )
    return {"figure2_regions": pd.DataFrame(alone), "figure3_selection": pd.DataFrame(steps)}


def _best_tables(
    protocol: Protocol, fits: dict[str, Fitted], nulls: list[dict[str, Fitted]]
) -> dict[str, pd.DataFrame]:
    """ROC curves and trials of the low- and the high-dimensional model's better classifier."""
    patients, alpha = len(protocol.study.series.site), protocol.settings.trial_alpha

    def trials_of(fit: Fitted, name: str) -> pd.DataFrame:
        scores = out_of_fold(fit.scores[name], protocol.test)
        return fisher_trials(scores, fit.task.periods, patients, alpha, protocol.rng)

    curves, trials = [], []
    for name in (name for name in (LOW, HIGH) if name in fits["svm"].scores):
        aucs = {c: f.task.split_aucs(f.scores[name]).mean() for c, f in fits.items()}
        best = max(aucs, key=aucs.__getitem__)
        model = {"model": f"{name}-{best}"}
        curve = roc_curve(fits[best].scores[name], protocol.test, protocol.periods.label)
        curves.append(pd.DataFrame(model | curve))
        seen = trials_of(fits[best], name)
        null_power = _mean([trials_of(null[best], name)["power"] for null in nulls])
        trials.append(seen.assign(null_power=null_power, **model))
    return {"figure1_roc": pd.concat(curves), "figure5_trials": pd.concat(trials)}


def _mean(repeats: list[pd.Series]) -> np.ndarray | float:
    return np.mean(repeats, axis=0) if repeats else np.nan


def run_protocol(study: Study, settings: Analysis, progress: Progress) -> dict[str, pd.DataFrame]:
    """The tables by file name; `models` has every model with every figure."""
    protocol, aucs = Protocol(study, settings, progress), [*KEY, "auc", "low", "high"]
    values = protocol.adjusted(study.sided)
    fits = protocol.fit(protocol.signs(values), protocol.periods.label, "Search")
    stages = (f"No-effect search {k + 1}" for k in range(settings.null_repeats))
    nulls = list(map(protocol.fit_without_effect, stages))
    shuffled = protocol.signs(protocol.shuffled_in_time(values))

    def refitted(fits: dict[str, Fitted], change: Callable[[Task], Task]) -> pd.DataFrame:
        return _model_table({c: protocol.refitted(f, change(f.task)) for c, f in fits.items()})[
            aucs
        ]

    # Subsampling keeps the selected features, and with them the luck that `null_auc` shows.
    balanced, *null_balanced = (
        refitted(each, lambda task: task.balanced(protocol.rng)) for each in (fits, *nulls)
    )
    models = _model_table(fits)
    models.insert(len(aucs), "null_auc", _mean([_model_table(null)["auc"] for null in nulls]))
    searched = models["predictors"].isin((LOW, HIGH, "joint", *REGIONAL))
    models["note"] = list(map(explain_null, models["null_auc"], searched))
    seven = models[models["predictors"] != "joint"]
    return {
        "models": models,
        "table1_auc": seven[[*aucs, "null_auc", "note"]],
        "table2_time_shuffled": refitted(fits, lambda task: replace(task, signs=shuffled)),
        "table3_confounders": confounder_check(
            study, settings.splits, settings.seed, settings.n_cpus, progress
        ),
        "table4_f_scores": seven[[*KEY, "f_score", "f_score_low", "f_score_high"]],
        "table5_matthews": seven[[*KEY, "matthews", "matthews_low", "matthews_high"]],
        "joint": models.loc[models["predictors"] == "joint", [*aucs, "null_auc", "note"]],
        "subsampled": balanced.assign(null_auc=_mean([null["auc"] for null in null_balanced])),
        "ks_tests": _ks_tests(fits),
        **_selection_tables(fits, study.measures.names),
        **_best_tables(protocol, fits, nulls),
    }
