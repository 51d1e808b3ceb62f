"""A patient's page: enough to accept or reject each visit at a glance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_msresponse.cohort.acquisitions import acquisition_names
from bids_msresponse.imaging.disconnection import Disconnection
from bids_msresponse.imaging.patient import Patient
from bids_msresponse.imaging.quality import LIMITS
from bids_msresponse.imaging.template import Template
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.reports.page import ORANGE, SKY, YELLOW, data_uri, render, styled, svg
from bids_msresponse.reports.slices import grey, jpeg, outlined, strip, tinted

WHITE_T1W, WHITE_FLAIR = 1.6, 2.0
TRACED = {
    "brain_ml": "Brain (ml)",
    "vol_thalamus_L": "Left thalamus (ml)",
    "lesion_ml": "Lesions (ml)",
    "lesion_count": "Lesion count",
}


@dataclass(frozen=True)
class VisitView:
    name: str
    files: list[str]
    failure: str | None
    pictures: dict[str, str]
    """By caption."""


def unfitted_pictures(visit: Visit, template: Template) -> dict[str, str]:
    """For a visit that failed before the joint fit."""
    scan = grey(strip(visit.anatomical.moved(np.linalg.inv(visit.template_to_visit))), WHITE_T1W)
    return {
        "The scan, with the outline of where the brain should be": jpeg(
            outlined(scan, strip(template.brain) > 0.5, YELLOW)
        )
    }


def visit_pictures(
    patient: Patient, name: str, cut: Disconnection | None, template: Template
) -> dict[str, str]:
    m = patient.visits[name]
    anatomical, shift = m.in_patient_space(m.visit.anatomical), m.change.shift
    scan, labels = (
        grey(strip(anatomical, shift), WHITE_T1W),
        strip(patient.parcellation.labels, nearest=True),
    )
    regions = tinted(scan, labels * 0.381966 % 1, "turbo", 0.3 * (labels > 0))
    pictures = {
        "Brain mask (yellow)": outlined(scan, strip(patient.anatomy.brain) > 0.5, YELLOW),
        "Regions": regions,
    }
    if m.lesions:
        flair = (
            grey(strip(m.in_patient_space(m.visit.flair), shift), WHITE_FLAIR)
            if m.visit.flair
            else scan
        )
        lesions = outlined(flair, strip(m.lesions, shift) >= 0.5, ORANGE)
        if m.new_lesions:
            lesions = outlined(lesions, strip(m.new_lesions, shift) >= 0.5, SKY)
        pictures["Lesions (orange); new or enlarged since the visit before (blue)"] = lesions
    registered = grey(strip(anatomical, m.from_template(patient.anatomy)), WHITE_T1W)
    pictures[
        "Registration: the scan in template space, with the template's fluid edges (yellow)"
    ] = outlined(registered, strip(template.t1w) > 0.45, YELLOW)
    if cut:
        values = strip(cut.voxels)
        pictures["Disconnection, from 0 (clear) through purple to 1 (yellow)"] = tinted(
            grey(strip(template.t1w), 1.3), values, "plasma", np.minimum(5 * values, 0.85)
        )
    return {caption: jpeg(picture) for caption, picture in pictures.items()}


def _trajectories(table: pd.DataFrame) -> str | None:
    table = table[table["qc_status"] == "pass"]
    traced = {column: title for column, title in TRACED.items() if column in table}
    if len(table) < 2:
        return None
    timed = table["years_from_treatment"].notna().all()
    x = table["years_from_treatment"].to_numpy() if timed else np.arange(1, len(table) + 1)
    acquisition = acquisition_names(table).to_numpy()
    with styled():
        figure = Figure((11, 2.6))
        for axes, (column, title) in zip(
            figure.subplots(1, len(traced)), traced.items(), strict=True
        ):
            axes.plot(x, table[column], "o-")
            axes.set(title=title, xlabel="Years from treatment" if timed else "Visit")
            axes.ticklabel_format(useOffset=False)
            axes.locator_params("x", integer=True)
            if timed:
                axes.axvline(0, color="black", linewidth=1)
            for k in np.flatnonzero(acquisition[1:] != acquisition[:-1]):
                axes.axvline((x[k] + x[k + 1]) / 2, color=ORANGE, linestyle="--")
        return data_uri(svg(figure))


def participant_page(
    participant: str, visits: list[VisitView], table: pd.DataFrame, synthetic: bool
) -> str:
    shown = [
        "session_id",
        "years_from_treatment",
        "qc_status",
        "icv_ml",
        "brain_ml",
        "lesion_ml",
        "lesion_count",
    ]
    quality = table.filter(regex="^qc_(?!status|reason)").rename(
        columns=lambda name: name.removeprefix("qc_")
    )
    return render(
        "participant.html",
        title=participant,
        synthetic=synthetic,
        overview=table.reindex(columns=shown),
        trajectories=_trajectories(table),
        visits=list(zip(visits, quality.to_dict("records") or [{}] * len(visits), strict=True)),
        limits=LIMITS,
        unmeasured=table.filter(regex="^vol_").isna().sum(axis=1).tolist(),
    )
