"""A patient's page: enough to accept or reject each visit at a glance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_msresponse.cohort.acquisitions import acquisition_names
from bids_msresponse.imaging.disconnection import Disconnection
from bids_msresponse.imaging.patient import FittedVisit, Patient
from bids_msresponse.imaging.quality import LIMITS
from bids_msresponse.imaging.template import Template
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.reports.page import ORANGE, SKY, YELLOW, data_uri, render, styled, svg
from bids_msresponse.reports.slices import grey, jpeg, outlined, strip, tinted

# The intensities that are shown as white. A standardised scan's typical brain is 1.
WHITE_T1W, WHITE_FLAIR, WHITE_TEMPLATE = 1.6, 2.0, 1.3
TEMPLATE_FLUID_EDGE = 0.45  # On the template's T1w, between fluid and grey matter.
HUE_STEP = 0.381966  # The golden angle as a share of the circle: near labels get far colours.
REGION_OPACITY = 0.3
DISCONNECTION_GAIN, DISCONNECTION_OPACITY = 5, 0.85  # It fades in, up to that opacity.
TRACED = {
    "brain_ml": "Brain (ml)",
    "vol_thalamus_L": "Left thalamus (ml)",
    "lesion_ml": "Lesions (ml)",
    "lesion_count": "Lesion count",
}


@dataclass(frozen=True)
class VisitView:
    """What the page shows of one visit, beside its row of the table."""

    name: str
    files: list[str]
    failure: str | None
    pictures: dict[str, str]
    """Data URIs, by caption."""


def unfitted_pictures(visit: Visit, template: Template) -> dict[str, str]:
    """Like `visit_pictures`, for a visit that failed before the joint fit."""
    scan = grey(strip(visit.anatomical.moved(np.linalg.inv(visit.template_to_visit))), WHITE_T1W)
    return {
        "The scan, with the outline of where the brain should be": jpeg(
            outlined(scan, strip(template.brain) > 0.5, YELLOW)
        )
    }


def _lesion_picture(fitted: FittedVisit, lesions: Volume, scan: np.ndarray) -> np.ndarray:
    """On the scan that shows lesions, or on the picture `scan` if there is none."""
    warp = fitted.lesion_displacement()
    if contrast := fitted.visit.lesion_contrast:
        scan = grey(strip(fitted.scan(contrast), warp), WHITE_FLAIR)
    picture = outlined(scan, strip(lesions, warp) >= 0.5, ORANGE)
    if fitted.new_lesions:
        picture = outlined(picture, strip(fitted.new_lesions, warp) >= 0.5, SKY)
    return picture


def visit_pictures(
    patient: Patient, name: str, disconnection: Disconnection | None, template: Template
) -> dict[str, str]:
    """A fitted visit's pictures, as data URIs by caption. All visits show the same slices."""
    fitted = patient.visits[name]
    anatomical = fitted.in_patient_space(fitted.visit.anatomical)
    scan = grey(strip(anatomical, fitted.displacement()), WHITE_T1W)
    labels = strip(patient.parcellation.labels, nearest=True)
    pictures = {
        "Brain mask (yellow)": outlined(scan, strip(patient.anatomy.brain) > 0.5, YELLOW),
        "Regions": tinted(scan, labels * HUE_STEP % 1, "turbo", REGION_OPACITY * (labels > 0)),
    }
    if patient.cranium:
        inside = strip(patient.cranium.inside) > 0.5
        brain = pictures.pop("Brain mask (yellow)")
        caption = "Brain mask (yellow) and the inside of the skull (blue)"
        pictures = {caption: outlined(brain, inside, SKY)} | pictures
    if fitted.lesions:
        caption = "Lesions (orange); new or enlarged since the visit before (blue)"
        pictures[caption] = _lesion_picture(fitted, fitted.lesions, scan)
    registered = grey(strip(anatomical, fitted.from_template(patient.anatomy)), WHITE_T1W)
    standard = strip(template.t1w)
    caption = "Registration: the scan in template space, with the template's fluid edges (yellow)"
    pictures[caption] = outlined(registered, standard > TEMPLATE_FLUID_EDGE, YELLOW)
    if disconnection:
        values = strip(disconnection.voxels)
        opacity = np.minimum(DISCONNECTION_GAIN * values, DISCONNECTION_OPACITY)
        caption = "Disconnection, from 0 (clear) through purple to 1 (yellow)"
        pictures[caption] = tinted(grey(standard, WHITE_TEMPLATE), values, "plasma", opacity)
    return {caption: jpeg(picture) for caption, picture in pictures.items()}


def _trajectories(table: pd.DataFrame) -> str | None:
    """The course of `TRACED` as a data URI; None with fewer than two visits that passed."""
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
    """The page as self-contained HTML. `table` has the cohort table's row for each of `visits`."""
    shown = [
        "session_id",
        "years_from_treatment",
        "qc_status",
        "icv_ml",
        "brain_ml",
        "lesion_ml",
        "lesion_count",
        "new_lesion_count",
        "volume_contrasts",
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
