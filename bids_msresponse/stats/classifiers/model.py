"""The primary model as plain numbers, and `model.json`, which stores it."""

from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json
from bids_msresponse.settings import RESULTS_VERSION
from bids_msresponse.stats.classifiers.discriminant import fit_discriminant
from bids_msresponse.stats.classifiers.predictors import JOINT
from bids_msresponse.stats.contrast import MIN_NOISE_DEGREES_OF_FREEDOM
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.records import Verdict
from bids_msresponse.stats.study import Study

Size = Annotated[float, Field(ge=0)]


class _Checked(BaseModel):
    """A record that holds only finite numbers where it says so: never text, null or NaN."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, extra="forbid")


class Calibration(_Checked):
    """A site's acquisitions: their offsets, and how well its patients determined them.

    `offsets` is (acquisition, measure), and `information` is (acquisition, acquisition).
    """

    acquisitions: list[str] = Field(min_length=1)
    offsets: list[list[float]]
    information: list[list[float]]

    @model_validator(mode="after")
    def _check_information(self) -> Self:
        count = len(set(self.acquisitions))
        lengths = {len(self.acquisitions), len(self.offsets), len(self.information)}
        if lengths | set(map(len, self.information)) != {count}:
            raise ValueError("it needs one row of offsets and of information for each acquisition")
        if np.linalg.eigvalsh(self.information).min() <= 0:
            raise ValueError("its information is not positive definite")
        return self


class Reference(_Checked):
    """The mean and the standard deviation of the training periods' held-out scores, by class."""

    untreated: tuple[float, Size]
    treated: tuple[float, Size]


class Model(_Checked):
    """The primary model. It holds sums over patients, and no patient's rows.

    Attributes
    ----------
    design, verdict : str
        Of the analysis that it comes from.
    provenance : dict
        How the measures were made. Visits that it scores must have been measured alike.
    weights, centre, limit, usual_precision
        As in `Discriminant`, with one entry for each of `measures`.
    visit_noise : float
        The standard deviation of one visit's noise along `weights`.
    volumes_from_years : float
        How long after the start volumes enter a slope, so that it holds no pseudoatrophy.
    """

    format_version: int = Field(ge=1, le=RESULTS_VERSION)
    design: Literal["before-after", "two-arm", "multi-arm", "matched"]
    verdict: Literal["effect", "changed", "not-detected"]
    provenance: dict[str, str]
    measures: list[str] = Field(min_length=1)
    weights: list[float]
    centre: list[float]
    limit: list[Size]
    usual_precision: float = Field(gt=0)
    visit_noise: Size
    sites: dict[str, Calibration]
    reference: Reference
    volumes_from_years: Size = 0.0

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        offsets = [row for site in self.sites.values() for row in site.offsets]
        lengths = {len(row) for row in (self.weights, self.centre, self.limit, *offsets)}
        if lengths | {len(self.measures)} != {len(set(self.measures))}:
            raise ValueError("weights, centre, limit and offsets need one number for each measure")
        return self


def _calibrations(study: Study, columns: np.ndarray) -> dict[str, Calibration]:
    model, values = study.offsets, np.nan_to_num(study.measures.values)
    offsets = model.offsets(model.lines.residuals(values))[:, columns]
    by_site = zip(
        study.panel.acquisitions.items(),
        offsets.reshape(-1, model.width, len(columns)),
        model.information,
        strict=True,
    )
    return {
        site: Calibration(
            acquisitions=names,
            offsets=own_offsets[: len(names)].tolist(),
            information=information[: len(names), : len(names)].tolist(),
        )
        for (site, names), own_offsets, information in by_site
    }


def fit_model(
    design: Design, held_out_scores: np.ndarray, verdict: Verdict, provenance: dict[str, str]
) -> Model:
    """Fit the primary model to all patients. `held_out_scores`, by period, are its reference."""
    study = design.classified
    columns, periods, lines = study.sets[JOINT], study.periods, study.period_lines
    everyone = np.ones(len(periods), bool)
    fit = fit_discriminant(study.slopes.learned_from(None), lines.precision, periods, everyone)
    weights = fit.weights(columns)
    residuals = lines.residuals(study.corrected)[:, columns] @ weights
    degrees_of_freedom = lines.degrees_of_freedom.max(axis=1).sum()
    # With too few residuals, the scale of the weights gives the noise: it is about 1.
    measured = degrees_of_freedom >= MIN_NOISE_DEGREES_OF_FREEDOM

    def mean_and_sd(rows: np.ndarray) -> tuple:
        scores = pd.Series(held_out_scores[rows])
        return tuple(np.nan_to_num([scores.mean(), scores.std()]).tolist())

    return Model.model_validate(
        {
            "format_version": RESULTS_VERSION,
            "design": design.name,
            "verdict": verdict.value,
            "volumes_from_years": design.classified_from,
            "provenance": provenance,
            "measures": [study.measures.names[column] for column in columns],
            "weights": weights.tolist(),
            "centre": fit.centre[columns].tolist(),
            "limit": fit.limit[columns].tolist(),
            "usual_precision": fit.usual_precision,
            "visit_noise": np.sqrt(residuals @ residuals / degrees_of_freedom) if measured else 1.0,
            "sites": _calibrations(study, columns),
            "reference": Reference(
                untreated=mean_and_sd(~periods.treated), treated=mean_and_sd(periods.treated)
            ),
        }
    )


def write_model(model: Model, path: Path) -> None:
    """Write `model.json`."""
    write_json(model.model_dump(), path)


def read_model(path: Path) -> Model:
    """Read `model.json`, or raise an `InputError` that names the first entry that is wrong."""
    try:
        return Model.model_validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        faults = error.errors()
        if any(f["loc"] == ("format_version",) and f["type"] == "less_than_equal" for f in faults):
            raise InputError(
                f"{path.name} is in a newer format. Upgrade bids-msresponse."
            ) from None
        cause = ": ".join([*map(str, faults[0]["loc"]), faults[0]["msg"]])
    except (OSError, UnicodeDecodeError) as error:
        cause = str(error)
    raise InputError(
        f"{path} is not a saved model ({cause}). Give a group/model.json as it was written."
    )
