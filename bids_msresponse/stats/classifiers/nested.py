"""Every model on one split, with each choice between models made within the training patients."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bids_msresponse.stats.classifiers.discriminant import discriminant_scores
from bids_msresponse.stats.classifiers.evaluation import Concordance
from bids_msresponse.stats.classifiers.predictors import HIGH, JOINT, LOW, PREDICTORS, REGIONAL_SETS
from bids_msresponse.stats.classifiers.signs import SIGN_CLASSIFIERS, trajectories
from bids_msresponse.stats.classifiers.splits import held_out_patients
from bids_msresponse.stats.designs.design import NullDraw
from bids_msresponse.stats.periods import Periods
from bids_msresponse.stats.study import PeriodSlopes, Study

CLASSIFIERS = (*SIGN_CLASSIFIERS, "linear")
INNER_FOLDS = 3
ENOUGH_INNER_PERIODS = 150
"""With this many validation periods, one inner fold settles the choice."""


class ModelName(NamedTuple):
    """A set of predictors and a classifier, written as `joint-linear`."""

    predictors: str
    classifier: str

    def __str__(self) -> str:
        return f"{self.predictors}-{self.classifier}"


PRIMARY = ModelName(JOINT, "linear")


@dataclass(frozen=True, eq=False)
class Features:
    """The classes and slopes of the cohort as observed, or as redrawn without an effect."""

    periods: Periods
    slopes: PeriodSlopes
    sided_slopes: PeriodSlopes

    @classmethod
    def observed(cls, study: Study) -> "Features":
        """Take them from the study."""
        lines = study.periods.lines(study.panel, study.sided_offsets.lines.present)
        sided = PeriodSlopes(study.sided_offsets, lines, study.sided.values)
        return cls(study.periods, study.slopes, sided)

    def without_effect(self, study: Study, draw: NullDraw) -> "Features":
        """Return the same periods, with the classes and the signs of one `draw`."""

        def redrawn(slopes: PeriodSlopes, values: np.ndarray) -> PeriodSlopes:
            if (draw.signs == 1).all():
                return slopes
            flipped = slopes.offsets.sign_flipped(values, draw.signs)
            return PeriodSlopes(slopes.offsets, slopes.lines, flipped)

        return Features(
            replace(self.periods, treated=draw.treated),
            redrawn(self.slopes, study.measures.values),
            redrawn(self.sided_slopes, study.sided.values),
        )


def _with_chosen_models(
    scores: dict[str, np.ndarray], test: np.ndarray, periods: Periods
) -> dict[str, np.ndarray]:
    """Return the outer split's scores (row 0), with `LOW` and `HIGH` chosen on the inner rows."""
    inner_auc = {
        name: np.nan_to_num(Concordance.of(rows[1:], test[1:], periods).auc, nan=0.5)
        for name, rows in scores.items()
        if name != JOINT
    }
    outer = {name: rows[0] for name, rows in scores.items()}
    if low := [name for name in inner_auc if name not in REGIONAL_SETS]:
        outer[LOW] = outer[max(low, key=lambda name: inner_auc[name])]
    if high := [name for name in inner_auc if name in REGIONAL_SETS]:
        weights = [inner_auc[name] + 1e-9 for name in high]
        outer[HIGH] = np.average([outer[name] for name in high], axis=0, weights=weights)
    return {name: outer[name] for name in PREDICTORS if name in outer}


def fit_all_models(
    features: Features,
    sets: dict[str, np.ndarray],
    sides: np.ndarray,
    held_out: np.ndarray,
    seed: int,
) -> dict[ModelName, np.ndarray]:
    """Fit every classifier to every set of predictors, by nested cross-validation.

    Parameters
    ----------
    sets : dict
        The columns of each set of predictors.
    sides : (measure, region) array
        As for `trajectories`.
    held_out : (patient,) bool array
        The test patients, from whom nothing is learned.

    Returns
    -------
    dict of (period,) arrays
        Each model's scores. Only those of the test patients' periods are meaningful.
    """
    periods = features.periods
    outer = held_out[periods.patient]
    folds = 1 if (~outer).sum() > INNER_FOLDS * ENOUGH_INNER_PERIODS else INNER_FOLDS
    rng = np.random.default_rng(seed)
    inner = held_out_patients(periods, len(held_out), folds, rng, INNER_FOLDS)
    test = np.vstack([outer, inner[:, periods.patient] & ~outer])
    train = ~test & ~outer

    slopes, precision = features.slopes.learned_from(~held_out), features.slopes.lines.precision
    scores = {"linear": discriminant_scores(slopes, precision, periods, train, sets)}
    signs = trajectories(features.sided_slopes.learned_from(~held_out), sides)
    for classifier, fit in SIGN_CLASSIFIERS.items():
        scores[classifier] = {}
        for name, columns in sets.items():
            # The joint set takes part in no choice, so it needs the outer split alone.
            used = slice(1) if name == JOINT else slice(None)
            scores[classifier][name] = fit(
                signs[:, columns], periods.treated, train[used], test[used], seed
            )
    return {
        ModelName(predictors, classifier): score
        for classifier in CLASSIFIERS
        for predictors, score in _with_chosen_models(scores[classifier], test, periods).items()
    }
