"""From a cohort table to the verdict and every table behind it."""

from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import admit, provenance
from bids_msresponse.cohort.schema import PATIENT_KEY, in_order
from bids_msresponse.errors import InputError
from bids_msresponse.parallel import Progress, in_threads, silent
from bids_msresponse.settings import FORMAT_VERSION, Analysis
from bids_msresponse.stats import verdict
from bids_msresponse.stats.comparison import HIGH, LOW, PRIMARY, compare_models, primary_scores
from bids_msresponse.stats.description import describe_cohort, mean_course, without_slopes
from bids_msresponse.stats.evaluation import Performance, held_out_patients, out_of_fold, roc_curve
from bids_msresponse.stats.fisher import odds_ratios, random_trials
from bids_msresponse.stats.paper.protocol import run_protocol
from bids_msresponse.stats.predictors import GLOBAL_SETS
from bids_msresponse.stats.regions import direction, regional_effects
from bids_msresponse.stats.scoring import Model, fit_model, score_patients, training_scores
from bids_msresponse.stats.series import treated_arm
from bids_msresponse.stats.sites import site_effects
from bids_msresponse.stats.study import Study
from bids_msresponse.stats.trials import size_trials

NO_TIMING = (
    "No visit has a time from treatment. Add treatment_start to participants.tsv and acq_time to "
    f"the sessions files, or years_from_treatment. A verdict needs {verdict.MIN_PATIENTS} more "
    "patients whose visits span the start."
)
RESEARCH_ONLY = "This is a research tool: a score must not guide a patient's care."


@dataclass(frozen=True, eq=False)
class Results:
    summary: dict[str, Any]
    """The content of `summary.json`."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """By their path under `group/`, without `.tsv`."""
    model: Model | None = None


def _model_summaries(models: pd.DataFrame) -> list[dict]:
    models = models.reindex(columns=[*models.columns.union(["p_value"], sort=False)])
    keys = ["name", "predictors", "classifier", "auc", "null_auc", "p_value", "note"]
    return [
        {k: row[k] for k in keys} | {"ci": [row["low"], row["high"]]}
        for _, row in models.iterrows()
    ]


def _comparison(
    study: Study, held_out: np.ndarray, settings: Analysis, progress: Progress
) -> tuple[dict, dict]:
    """The protocol's tables, and each trial model's held-out scores."""
    if settings.protocol == "paper":
        tables = run_protocol(study, settings, progress)
        return {name if name == "models" else f"paper/{name}": t for name, t in tables.items()}, {}
    comparison = compare_models(study, held_out, settings, progress)
    test = held_out[:, study.periods.patient]
    curves = [
        pd.DataFrame({"model": "-".join(model)} | roc_curve(scores, test, study.periods.label))
        for model, scores in comparison.scores.items()
        if model in (PRIMARY, (LOW, "linear"), (HIGH, "linear"))
    ]
    conventional = {
        n: out_of_fold(s, test)
        for (n, c), s in comparison.scores.items()
        if n in GLOBAL_SETS and c == "linear"
    }
    return {
        "models": comparison.models,
        "dimensions": comparison.dimensions,
        "roc": pd.concat(curves),
    }, conventional


def _with_odds(
    power: pd.DataFrame, scores: dict, study: Study, rng: np.random.Generator
) -> pd.DataFrame:
    odds = [
        odds_ratios(random_trials(scores[model], study.periods, len(study.series.site), size, rng))
        if model in scores
        else {}
        for model, size in zip(power["model"], power["patients"], strict=True)
    ]
    return power.join(
        pd.DataFrame(odds, columns=["odds_ratio", "odds_ratio_low", "odds_ratio_high"])
    )


@dataclass(frozen=True, eq=False)
class _Classified:
    """The primary model, cross-validated."""

    held_out: np.ndarray
    performance: Performance
    scores: np.ndarray
    """Each period's mean over the splits that held it out."""


def _classify(
    study: Study, settings: Analysis, rng: np.random.Generator, progress: Progress
) -> _Classified | None:
    """None where there are no treated and untreated slopes to rank against each other."""
    periods = study.periods
    held_out = held_out_patients(periods, len(study.series.site), settings.splits, rng)
    if np.bincount(periods.label, minlength=2).min() < 2:
        return None
    fit, test = partial(primary_scores, study), held_out[:, periods.patient]
    scores = np.array(in_threads(fit, held_out, settings.n_cpus, "Primary model", progress))
    performance = Performance.of(scores, test, periods)
    if np.isnan(performance.auc):
        return None
    return _Classified(held_out, performance, out_of_fold(scores, test))


def _compare_and_size(
    study: Study,
    classified: _Classified,
    detected: bool,
    settings: Analysis,
    rng: np.random.Generator,
    progress: Progress,
) -> Results:
    """What the other models and the simulated trials add."""
    tables, conventional = _comparison(study, classified.held_out, settings, progress)
    summary = {"models": _model_summaries(tables["models"])}
    if "dimensions" in tables:
        summary["high_against_low"] = tables["dimensions"].to_dict("records")
    power, needed = size_trials(study, detected, settings, progress)
    trial = _with_odds(power, {"primary": classified.scores} | conventional, study, rng)
    return Results(
        summary | {"sample_sizes": needed.to_dict("records")},
        tables | {"sample_sizes": needed, "trial": trial},
    )


def _answer(study: Study, settings: Analysis, start: Results, progress: Progress) -> Results:
    summary, tables, alpha = dict(start.summary), dict(start.tables), settings.verdict_alpha
    rng, columns = np.random.default_rng(settings.seed), study.sets["joint"]
    p_value = study.contrast.p_value(columns, rng)
    tables["regions"] = regions = regional_effects(study, rng)
    tested = regions[regions["measure"].isin([study.measures.names[c] for c in columns])]
    check = verdict.recheck(study, rng) if study.series.treated is None else None
    classified, model = _classify(study, settings, rng, progress), None
    primary = {
        "model": "-".join(PRIMARY),
        "auc": classified and classified.performance.auc,
        "ci": classified and list(classified.performance.interval()),
        "p_value": p_value,
        "direction": direction(tested["benefit_z"].to_numpy()),
        "without_months_around_start": check and asdict(check),
    }
    summary |= {
        "verdict": "effect" if p_value <= alpha else "not-detected",
        "reason": verdict.sentence(primary, tested.iloc[0], check, alpha),
        "primary": primary,
    }
    if classified:
        made_with = provenance(tables["cohort"])
        model = fit_model(study, classified.scores, summary["verdict"], made_with)
        tables["scores"] = training_scores(model, study, classified.scores)
    if len(study.series.acquisitions) > 1:
        tables["sites"], summary["heterogeneity"] = site_effects(study, rng)
        summary["sites"] = tables["sites"].to_dict("records")
    if settings.primary_only:
        return Results(summary, tables, model)

    leading = tested.groupby(tested["measure"].str[:4])["measure"].head(2).tolist()
    tables["course"] = mean_course(study, leading)
    if settings.protocol == "paper":
        tables["paper/table6_cohort"] = tables["description"]
        tables["paper/figure4_course"] = tables["course"]
    if not classified:
        return Results(summary, tables)
    more = _compare_and_size(study, classified, p_value <= alpha, settings, rng, progress)
    return Results(summary | more.summary, tables | more.tables, model)


def _prepare(table: pd.DataFrame, settings: Analysis) -> tuple[Study | None, Results]:
    """The study if it can be answered, and the results that stand either way."""
    table = in_order(table)
    treated = treated_arm(table, settings.control_arm)
    admitted = admit(table, settings.window, treated is not None)
    kept, tables = admitted.analysed, {"cohort": admitted.cohort, "left_out": admitted.left_out}
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "protocol": settings.protocol,
        "design": "before-after" if treated is None else "two-arm",
        "patients": tables["cohort"].groupby(PATIENT_KEY).ngroups,
        "visits": len(tables["cohort"]),
        "verdict": "withheld",
        "reason": NO_TIMING
        if len(tables["cohort"])
        else "Every visit was left out: see left_out.tsv.",
        "primary": None,
        "models": [],
        "alpha": settings.verdict_alpha,
    }
    provenance(tables["cohort"])
    if kept.empty:
        slopes = pd.DataFrame(columns=["participant_id", "site", "period"])
        return None, Results(
            summary | {"patients_needed": verdict.MIN_PATIENTS}, tables | {"slopes": slopes}
        )
    study = Study.of(kept, None if treated is None else treated[kept.index])
    tables["left_out"] = pd.concat([tables["left_out"], without_slopes(study)], ignore_index=True)
    tables |= {"slopes": study.slope_table(), "description": describe_cohort(study)}
    summary |= {"patients": len(study.series.site), "visits": len(kept)}
    if reason := verdict.why_withheld(study):
        return None, Results(
            summary | {"reason": reason, "patients_needed": verdict.patients_needed(study)}, tables
        )
    return study, Results(summary, tables)


def analyse(table: pd.DataFrame, settings: Analysis, progress: Progress = silent) -> Results:
    """For a table as `io.cohort` gives it."""
    study, start = _prepare(table, settings)
    return _answer(study, settings, start, progress) if study else start


def preview(table: pd.DataFrame, settings: Analysis) -> Results:
    """Who would be analysed, without looking at any effect."""
    study, start = _prepare(table, settings)
    if study:
        untreated, treated = np.bincount(study.periods.label, minlength=2)
        start.summary["reason"] = (
            f"There are {untreated} untreated (pre or control) and {treated} treated (post) "
            "slopes. "
            f"The {settings.protocol} protocol would give a verdict."
        )
    return start


def size_trial(table: pd.DataFrame, settings: Analysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    study, start = _prepare(table, settings)
    if study is None:
        raise InputError(f"No trial can be sized. {start.summary['reason']}")
    p_value = study.contrast.p_value(study.sets["joint"], np.random.default_rng(settings.seed))
    return size_trials(study, p_value <= settings.verdict_alpha, settings)


def score(table: pd.DataFrame, model: Model, settings: Analysis) -> Results:
    """New patients under a saved model. Nothing is learned from them."""
    admitted = admit(in_order(table), settings.window)
    kept, tables = admitted.analysed, {"cohort": admitted.cohort, "left_out": admitted.left_out}
    for column, value in provenance(kept).items():
        if model.provenance.get(column, value) != value:
            raise InputError(
                f"The model was made with {column} {model.provenance[column]}, and these visits "
                f"with {value}. Process them with the model's settings."
            )
    in_trial = pd.Series(True, kept.index) if model.design == "two-arm" else None
    study = None if kept.empty else Study.of(kept, in_trial)
    if study is None or not len(study.timed_periods):
        raise InputError(
            "No patient can be scored. A score needs two usable visits, on different days, on one "
            "side of the start of treatment."
        )
    tables["scores"] = scores = score_patients(model, study)
    unscored = study.series.patients.merge(scores[PATIENT_KEY], how="left_anti")
    unscored["reason"] = "no score: no period has visits on two days"
    tables["left_out"] = pd.concat([tables["left_out"], unscored], ignore_index=True)
    caution = (
        ""
        if model.verdict == "effect"
        else " Its own cohort showed no effect, so the scores are noise."
    )
    summary = {
        "format_version": FORMAT_VERSION,
        "protocol": "calibrated",
        "design": model.design,
        "patients": scores.groupby(PATIENT_KEY).ngroups,
        "visits": len(kept),
        "verdict": "withheld",
        "reason": (
            f"Patients were scored with a saved model, which tests nothing.{caution} "
            f"{RESEARCH_ONLY}"
        ),
        "primary": None,
        "models": [],
    }
    return Results(summary, tables)
