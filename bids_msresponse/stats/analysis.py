"""From a cohort table to the verdict and every table behind it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import admit_visits, provenance
from bids_msresponse.cohort.histories import has_histories
from bids_msresponse.cohort.measures import visit_years
from bids_msresponse.cohort.schema import PATIENT_KEY, in_order
from bids_msresponse.cohort.traits import so_far
from bids_msresponse.errors import InputError
from bids_msresponse.parallel import Progress, silent
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.comparison import compare_models
from bids_msresponse.stats.classifiers.model import fit_model
from bids_msresponse.stats.classifiers.nested import PRIMARY
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.classifiers.primary import CrossValidation, cross_validate
from bids_msresponse.stats.classifiers.scoring import training_scores
from bids_msresponse.stats.course import mean_course
from bids_msresponse.stats.designs.before_after import BeforeAfter
from bids_msresponse.stats.designs.choice import choose_design, with_timing_from_histories
from bids_msresponse.stats.designs.design import MIN_PATIENTS, Design
from bids_msresponse.stats.designs.matched.archive import Archive
from bids_msresponse.stats.designs.matched.design import Matched
from bids_msresponse.stats.designs.matched.eligibility import census
from bids_msresponse.stats.disability import disability
from bids_msresponse.stats.end_points import Finding, find_effects
from bids_msresponse.stats.records import Verdict
from bids_msresponse.stats.regions import regional_effects
from bids_msresponse.stats.results import Primary, Results
from bids_msresponse.stats.settling import LONGEST_STEP_YEARS, settled_years
from bids_msresponse.stats.sites import site_effects
from bids_msresponse.stats.study import Study
from bids_msresponse.stats.subgroups import subgroup_effects
from bids_msresponse.stats.trials.sizing import TrialSizes, size_trials, with_odds_ratios
from bids_msresponse.stats.verdict import in_words

LEADING_MEASURES = 2
"""Of each kind, such as volumes, whose mean course is given beside the end points'."""
NO_CLASSIFIERS = (
    "There are no classifiers or scores, which need treated and untreated slopes of different "
    "patients at one site."
)
LONG_STEP = (
    "Volumes seemed to fall faster, and a step over the first year is evident, so rates are taken "
    "after that year."
)
NO_VISITS = "Every visit was left out: see left_out.tsv."


def _drugs(table: pd.DataFrame, settings: Analysis) -> pd.DataFrame | None:
    """Return each drug's starters and comparators, if the table has histories."""
    if not has_histories(table):
        return None
    visits = Matched.admit(table, replace(settings, window=None)).analysed
    return None if visits.empty else census(Archive.of(visits, settled_years(settings.rebaseline)))


def _prepare(table: pd.DataFrame, settings: Analysis) -> tuple[Design | None, Results]:
    """Return the design, if any visit has a time, and the results that stand without a verdict.

    The results have `wording` only if there can be a verdict. The table is one from
    `with_timing_from_histories`.
    """
    kind = choose_design(table, settings)
    admitted = kind.admit(table, settings)
    provenance(admitted.cohort)
    if len(admitted.cohort):
        so_far(admitted.cohort, settings.named_columns)  # It refuses a column that cannot serve.
    results = Results(
        protocol=settings.protocol,
        design=kind.name,
        alpha=settings.verdict_alpha,
        patients=admitted.cohort.groupby(PATIENT_KEY).ngroups,
        visits=len(admitted.cohort),
        verdict=Verdict.WITHHELD,
        reason=kind.no_visits if len(admitted.cohort) else NO_VISITS,
        cohort=admitted.cohort,
        left_out=admitted.left_out,
        slopes=pd.DataFrame(columns=["participant_id", "site", "period"]),
    )
    if admitted.analysed.empty:
        return None, replace(results, patients_needed=MIN_PATIENTS, drugs=_drugs(table, settings))
    whole = kind(admitted.analysed, settings)
    design = whole.narrowed()
    results = replace(
        results,
        patients=design.study.panel.n_patients,
        visits=len(design.visits),
        left_out=pd.concat([results.left_out, design.unused_patients()], ignore_index=True),
        description=design.describe(),
        checks=design.checks(),
    )
    if reason := design.why_withheld():
        slopes = whole.unjudged_slopes()
        needed = design.patients_needed()
        return whole, replace(results, reason=reason, patients_needed=needed, slopes=slopes)
    return design, replace(results, wording=design.wording(), groups=design.group_sizes())


def _test_end_points(
    table: pd.DataFrame, settings: Analysis, rng: np.random.Generator
) -> tuple[Design | None, Results, Finding | None]:
    """Return what `_prepare` does, and the finding if there can be one.

    A step that outlasts `settings.rebaseline` reads as faster atrophy. So where that is found, and
    a loss of volume over `LONGEST_STEP_YEARS` is evident, the analysis is the one with that step.
    """
    design, results = _prepare(table, settings)
    if not (design and results.wording):
        return design, results, None
    finding = find_effects(design, rng)
    if finding.finds_faster_atrophy(settings) and 0 < settings.rebaseline < LONGEST_STEP_YEARS:
        longer, longer_results = _prepare(table, replace(settings, rebaseline=LONGEST_STEP_YEARS))
        if longer and longer_results.wording and _has_evident_loss(longer):
            longer = replace(longer, remarks=(*longer.remarks, LONG_STEP))
            return longer, longer_results, find_effects(longer, rng)
    return design, results, finding


def _has_evident_loss(design: Design) -> bool:
    step = design.pseudoatrophy
    return step is not None and step.evident and step.percent < 0


def _with_verdict(
    results: Results,
    design: Design,
    finding: Finding,
    table: pd.DataFrame,
    rng: np.random.Generator,
) -> Results:
    """Add the verdict in words, the design's checks, and what is reported beside the effects."""
    checks = design.checks(rng)
    detected = finding.p_value <= design.settings.verdict_alpha
    sentences = in_words(design, finding, checks)
    # With randomness of their own, asking for subgroups changes no other table.
    for_secondary, for_subgroups = rng.spawn(2)
    subgroups = design.settings.subgroups
    return replace(
        results,
        verdict=design.detected if detected else Verdict.NOT_DETECTED,
        reason=str(sentences),
        sentences=sentences,
        primary=Primary(str(PRIMARY), None, None, finding.p_value, finding.direction),
        effects=tuple(finding.effects),
        pseudoatrophy=design.pseudoatrophy,
        checks=checks,
        secondary=design.secondary(table, finding.effects, for_secondary),
        subgroups=subgroup_effects(design, finding, for_subgroups) if subgroups else None,
        disability=disability(design, finding.end_points),
    )


def _trial_sizes(
    design: Design | None,
    table: pd.DataFrame,
    detected: bool,
    settings: Analysis,
    progress: Progress,
) -> TrialSizes | None:
    """Size trials from the design's visits or, where none has a start, from all as they are."""
    if design:
        return size_trials(design, detected, design.settings, progress)
    years = visit_years(table)
    until_last = years - years.groupby([table[name] for name in PATIENT_KEY]).transform("max")
    table = in_order(table.assign(years_from_treatment=until_last))
    visits = admit_visits(table, table["years_from_treatment"]).analysed
    return size_trials(BeforeAfter(visits, settings), False, settings) if len(visits) else None


def _with_primary_model(
    results: Results, design: Design, validated: CrossValidation | None
) -> Results:
    """Add the primary model with its AUC and scores, or say why there is none."""
    if not (validated and results.primary):
        return replace(results, reason=f"{results.reason} {NO_CLASSIFIERS}")
    concordance = validated.concordance
    model = fit_model(design, validated.scores, results.verdict, provenance(results.cohort))
    return replace(
        results,
        primary=replace(results.primary, auc=concordance.auc, ci=list(concordance.interval())),
        model=model,
        scores=training_scores(model, design.classified, validated.scores),
    )


def _with_models(
    results: Results,
    design: Design,
    validated: CrossValidation,
    rng: np.random.Generator,
    progress: Progress,
) -> Results:
    """Add the protocol's other classifiers, and their odds ratios in simulated trials."""
    scores, settings = {"primary": validated.scores}, design.settings
    if settings.protocol == "paper":
        # It brings scikit-learn, which takes a second to import.
        from bids_msresponse.stats.paper.tables import run_protocol

        results = replace(results, paper=run_protocol(design, settings, progress))
    else:
        comparison = compare_models(design, validated.held_out, settings, progress)
        results = replace(results, comparison=comparison)
        scores |= comparison.conventional_scores
    trials = results.trials and with_odds_ratios(results.trials, scores, design.classified, rng)
    return replace(results, trials=trials)


def _leading_measures(regions: pd.DataFrame, study: Study) -> list[str]:
    """Return the primary model's measures of each kind that come first in `regions`."""
    measures = regions["measure"]
    tested = measures[measures.isin(np.array(study.measures.names)[study.sets[JOINT]])]
    kind = tested.str[: len("vol_")]
    return tested.groupby(kind).head(LEADING_MEASURES).unique().tolist()


def analyse(table: pd.DataFrame, settings: Analysis, progress: Progress = silent) -> Results:
    """Analyse a table as `cohort.reading` gives it."""
    table = with_timing_from_histories(table, settings)
    rng = np.random.default_rng(settings.seed)
    design, results, finding = _test_end_points(table, settings, rng)
    if design and finding:
        results = _with_verdict(results, design, finding, table, rng)
    if not settings.primary_only or settings.slowing or settings.effect_fraction:
        trials = _trial_sizes(design, table, results.detected, settings, progress)
        results = replace(results, trials=trials)
    if not (design and finding):
        return results

    study, regions = design.classified, regional_effects(design, rng)
    validated = cross_validate(study, settings.splits, rng, settings.n_cpus, progress)
    results = _with_primary_model(results, design, validated)
    results = replace(results, regions=regions, slopes=study.slope_table())
    if len(design.study.panel.acquisitions) > 1:
        results = replace(results, sites=site_effects(design, validated is not None, rng))
    if settings.primary_only:
        return results

    leading = _leading_measures(regions, study)
    course = mean_course(design.compared, finding.end_points, leading, design.groups())
    results = replace(results, course=course)
    return _with_models(results, design, validated, rng, progress) if validated else results


def preview(table: pd.DataFrame, settings: Analysis) -> Results:
    """Say who would be analysed, without looking at any effect."""
    table = with_timing_from_histories(table, settings)
    design, results = _prepare(table, settings)
    if results.drugs is None:
        results = replace(results, drugs=_drugs(table, settings))
    if not (design and results.wording):
        return results
    return replace(results, reason=f"{design.outline()} There would be a verdict.")


def size_trial(table: pd.DataFrame, settings: Analysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return power against patients, and the patients needed."""
    table = with_timing_from_histories(table, settings)
    design, _, finding = _test_end_points(table, settings, np.random.default_rng(settings.seed))
    detected = finding is not None and finding.p_value <= settings.verdict_alpha
    if not (sizes := _trial_sizes(design, table, detected, settings, silent)):
        raise InputError(
            f"No trial can be sized. That needs {MIN_PATIENTS} patients with two usable visits, "
            "on the same side of any start of treatment."
        )
    return sizes.power, sizes.needed
