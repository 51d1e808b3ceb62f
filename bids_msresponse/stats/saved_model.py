"""Scoring a cohort table with a saved model, which tests nothing and gives no verdict."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import LeftOut, admit, provenance
from bids_msresponse.cohort.measures import linearised
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.errors import InputError
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.model import Model
from bids_msresponse.stats.classifiers.scoring import (
    NO_RESPONSE,
    acquisitions_in_model,
    score_patients,
)
from bids_msresponse.stats.designs.before_after import BeforeAfter
from bids_msresponse.stats.designs.choice import with_timing_from_histories
from bids_msresponse.stats.panel import Panel
from bids_msresponse.stats.periods import Division
from bids_msresponse.stats.records import Verdict
from bids_msresponse.stats.results import Results
from bids_msresponse.stats.study import Study


def _check_provenance(visits: pd.DataFrame, model: Model) -> None:
    """Refuse visits that were measured in a way that none of the model's own were."""
    for column, value in provenance(visits).items():
        trained_with = model.provenance.get(column, value)
        if not set(value.split(", ")) <= set(trained_with.split(", ")):
            raise InputError(
                f"The model was made with {column} {trained_with}, and these visits "
                f"with {value}. Process them with the model's settings."
            )


def _study_to_score(visits: pd.DataFrame, model: Model) -> Study:
    """Divide the visits into periods as the model's own cohort was."""
    panel = Panel.of(visits, acquisitions_in_model(visits, model))
    if model.design == BeforeAfter.name:
        division = Division.at_start(panel)
    else:
        division = Division.follow_up(panel, np.ones(panel.n_patients, bool))
    study = Study(visits, panel, linearised(visits), division)
    return study.from_rebaseline(model.volumes_from_years)


def score(table: pd.DataFrame, model: Model, settings: Analysis) -> Results:
    """Score new patients with a saved model. Nothing is learned from them."""
    admitted = admit(with_timing_from_histories(table, settings), settings.window)
    _check_provenance(admitted.analysed, model)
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
        + NO_RESPONSE,
        cohort=admitted.cohort,
        left_out=pd.concat([admitted.left_out, unscored], ignore_index=True),
        scores=scores,
    )
