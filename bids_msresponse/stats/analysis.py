"""From a cohort table to the verdict and every table behind it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import LeftOut, admit, provenance
from bids_msresponse.cohort.measures import linearised
from bids_msresponse.cohort.schema import PATIENT_KEY, in_order
from bids_msresponse.errors import InputError
from bids_msresponse.parallel import Progress, silent
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.comparison import compare_models
from bids_msresponse.stats.classifiers.model import Model, fit_model
from bids_msresponse.stats.classifiers.nested import PRIMARY
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.classifiers.primary import CrossValidation, cross_validate
from bids_msresponse.stats.classifiers.scoring import (
    acquisitions_in_model,
    score_patients,
    training_scores,
)
from bids_msresponse.stats.description import describe_cohort, mean_course, without_slopes
from bids_msresponse.stats.designs.before_after import BeforeAfter
from bids_msresponse.stats.designs.design import MIN_PATIENTS, Design
from bids_msresponse.stats.designs.randomised import Randomised, treated_rows
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division
from bids_msresponse.stats.regions import direction, regional_effects
from bids_msresponse.stats.results import Primary, Results, Verdict
from bids_msresponse.stats.sites import site_effects
from bids_msresponse.stats.study import Study
from bids_msresponse.stats.trials.sizing import size_trials, with_odds_ratios
from bids_msresponse.stats.verdict import recheck, sentence

NO_TIMING = (
    "No visit has a time from treatment. Add treatment_start to participants.tsv and acq_time to "
    f"the sessions files, or years_from_treatment. A verdict needs {MIN_PATIENTS} more "
    "patients whose visits span the start."
)
RESEARCH_ONLY = "This is a research tool: a score must not guide a patient's care."


def choose_design(visits: pd.DataFrame, control_arm: str | None = None) -> Design:
    """Return the design that admitted `visits` have."""
    treated = treated_rows(visits, control_arm)
    return BeforeAfter.of(visits) if treated is None else Randomised.of(visits, treated)


def _prepare(table: pd.DataFrame, settings: Analysis) -> tuple[Design | None, Results]:
    """Return the design if it can give a verdict, and the results that stand either way."""
    table = in_order(table)
    treated = treated_rows(table, settings.control_arm)
    admitted = admit(table, settings.window, treated is not None)
    provenance(admitted.cohort)
    results = Results(
        protocol=settings.protocol,
        design=BeforeAfter.name if treated is None else Randomised.name,
        alpha=settings.verdict_alpha,
        patients=admitted.cohort.groupby(PATIENT_KEY).ngroups,
        visits=len(admitted.cohort),
        verdict=Verdict.WITHHELD,
        reason=NO_TIMING if len(admitted.cohort) else "Every visit was left out: see left_out.tsv.",
        cohort=admitted.cohort,
        left_out=admitted.left_out,
    )
    visits = admitted.analysed
    if visits.empty:
        slopes = pd.DataFrame(columns=["participant_id", "site", "period"])
        return None, replace(results, patients_needed=MIN_PATIENTS, slopes=slopes)
    design = BeforeAfter.of(visits) if treated is None else Randomised.of(visits, treated)
    study = design.study
    results = replace(
        results,
        patients=study.panel.n_patients,
        visits=len(visits),
        left_out=pd.concat([results.left_out, without_slopes(study)], ignore_index=True),
        slopes=study.slope_table(),
        description=describe_cohort(study),
    )
    if reason := design.why_withheld():
        return None, replace(results, reason=reason, patients_needed=design.patients_needed())
    return design, results


def _with_models_and_trials(
    results: Results,
    design: Design,
    validated: CrossValidation,
    settings: Analysis,
    rng: np.random.Generator,
    progress: Progress,
) -> Results:
    scores = {"primary": validated.scores}
    if settings.protocol == "paper":
        # It brings scikit-learn, which takes a second to import.
        from bids_msresponse.stats.paper.tables import run_protocol

        results = replace(results, paper=run_protocol(design, settings, progress))
    else:
        comparison = compare_models(design, validated.held_out, settings, progress)
        results = replace(results, comparison=comparison)
        scores |= comparison.conventional_scores
    sizes = size_trials(design, results.verdict != Verdict.NOT_DETECTED, settings, progress)
    return replace(results, trials=with_odds_ratios(sizes, scores, design.study, rng))


def analyse(table: pd.DataFrame, settings: Analysis, progress: Progress = silent) -> Results:
    """Analyse a table as `cohort.reading` gives it."""
    design, results = _prepare(table, settings)
    if design is None:
        return results
    study, alpha, rng = design.study, settings.verdict_alpha, np.random.default_rng(settings.seed)
    columns = study.sets[JOINT]
    p_value = design.contrast.pattern_p(columns, rng)
    regions = regional_effects(design, rng)
    tested = regions[regions["measure"].isin([study.measures.names[c] for c in columns])]
    check = recheck(design, rng)
    validated = cross_validate(study, settings.splits, rng, settings.n_cpus, progress)
    primary = Primary(
        model=str(PRIMARY),
        auc=validated.concordance.auc if validated else None,
        ci=list(validated.concordance.interval()) if validated else None,
        p_value=p_value,
        direction=direction(tested["benefit_z"].to_numpy()),
        without_months_around_start=check,
    )
    verdict = Verdict.EFFECT if p_value <= alpha else Verdict.NOT_DETECTED
    reason = sentence(primary, tested.iloc[0], alpha)
    results = replace(results, verdict=verdict, reason=reason, primary=primary, regions=regions)
    if validated:
        made_with = provenance(results.cohort)
        model = fit_model(study, validated.scores, design.name, verdict.value, made_with)
        scores = training_scores(model, study, validated.scores)
        results = replace(results, model=model, scores=scores)
    if len(study.panel.acquisitions) > 1:
        results = replace(results, sites=site_effects(design, rng))
    if settings.primary_only:
        return results

    leading = tested.groupby(tested["measure"].str[:4])["measure"].head(2).tolist()
    results = replace(results, course=mean_course(study, leading, design.course_groups()))
    if not validated:
        return results
    return _with_models_and_trials(results, design, validated, settings, rng, progress)


def preview(table: pd.DataFrame, settings: Analysis) -> Results:
    """Say who would be analysed, without looking at any effect."""
    design, results = _prepare(table, settings)
    if design is None:
        return results
    untreated, treated = np.bincount(design.study.periods.treated, minlength=2)
    reason = (
        f"There are {untreated} untreated (pre or control) and {treated} treated (post) slopes. "
        f"The {settings.protocol} protocol would give a verdict."
    )
    return replace(results, reason=reason)


def size_trial(table: pd.DataFrame, settings: Analysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return power against patients, and the patients needed."""
    design, results = _prepare(table, settings)
    if design is None:
        raise InputError(f"No trial can be sized. {results.reason}")
    rng = np.random.default_rng(settings.seed)
    p_value = design.contrast.pattern_p(design.study.sets[JOINT], rng)
    sizes = size_trials(design, p_value <= settings.verdict_alpha, settings)
    return sizes.power, sizes.needed


def _study_to_score(visits: pd.DataFrame, model: Model) -> Study:
    panel = Panel.of(visits, acquisitions_in_model(visits, model))
    division = Division.at_start(panel)
    if model.design != BeforeAfter.name:
        division = Division.follow_up(panel, np.ones(panel.n_patients, bool))
    return Study(visits, panel, linearised(visits), division)


def score(table: pd.DataFrame, model: Model, settings: Analysis) -> Results:
    """Score new patients with a saved model. Nothing is learned from them."""
    admitted = admit(in_order(table), settings.window)
    for column, value in provenance(admitted.analysed).items():
        if model.provenance.get(column, value) != value:
            raise InputError(
                f"The model was made with {column} {model.provenance[column]}, and these visits "
                f"with {value}. Process them with the model's settings."
            )
    study = None if admitted.analysed.empty else _study_to_score(admitted.analysed, model)
    if study is None or not len(study.timed_periods):
        raise InputError(
            "No patient can be scored. A score needs two usable visits, on different days, on one "
            "side of the start of treatment."
        )
    scores = score_patients(model, study)
    unscored = study.panel.patients.merge(scores[PATIENT_KEY], how="left_anti").assign(
        reason="no score: no period has visits on two days", cause=LeftOut.NO_SCORE.value
    )
    caution = ""
    if model.verdict == Verdict.NOT_DETECTED:
        caution = " Its own cohort showed no effect, so the scores are noise."
    return Results(
        protocol="calibrated",
        design=model.design,
        alpha=settings.verdict_alpha,
        patients=scores.groupby(PATIENT_KEY).ngroups,
        visits=len(study.visits),
        verdict=Verdict.WITHHELD,
        reason=f"Patients were scored with a saved model, which tests nothing.{caution} "
        + RESEARCH_ONLY,
        cohort=admitted.cohort,
        left_out=pd.concat([admitted.left_out, unscored], ignore_index=True),
        scores=scores,
    )
