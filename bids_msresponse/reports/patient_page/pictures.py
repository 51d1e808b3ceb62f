"""Pictures of a visit's scans: to accept or reject it at a glance, and to see what changed."""

import numpy as np

from bids_msresponse.imaging.contrasts import CONTRASTS
from bids_msresponse.imaging.disconnection import Disconnection
from bids_msresponse.imaging.lesion_courses import NewLesion, new_lesions
from bids_msresponse.imaging.patient import FittedVisit, Patient
from bids_msresponse.imaging.template import Template
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.reports.page import ORANGE, SKY, YELLOW
from bids_msresponse.reports.patient_page.views import Pictures
from bids_msresponse.reports.slices import (
    close_up,
    grey,
    jpeg,
    outlined,
    side_by_side,
    strip,
    tinted,
)
from bids_msresponse.reports.words import number

# The intensities that are shown as white. A standardised scan's typical brain is 1.
WHITE_T1W, WHITE_FLAIR, WHITE_TEMPLATE = 1.6, 2.0, 1.3
TEMPLATE_FLUID_EDGE = 0.45  # On the template's T1w, between fluid and grey matter.
HUE_STEP = 0.381966  # The golden angle as a share of the circle: near labels get far colours.
REGION_OPACITY = 0.3
DISCONNECTION_GAIN, DISCONNECTION_OPACITY = 5, 0.85  # It fades in, up to that opacity.


def unfitted_pictures(visit: Visit, template: Template) -> Pictures:
    """Like `visit_pictures`, for a visit that failed before the joint fit."""
    in_template = visit.anatomical.moved(np.linalg.inv(visit.template_to_visit))
    scan = _grey(visit.contrast, strip(in_template))
    picture = outlined(scan, strip(template.brain) > 0.5, YELLOW)
    return Pictures({"The scan, with the outline of where the brain should be": jpeg(picture)})


def _grey(contrast: str, values: np.ndarray) -> np.ndarray:
    return grey(values, WHITE_FLAIR if CONTRASTS[contrast].shows_lesions else WHITE_T1W)


def _lesion_picture(fitted: FittedVisit, lesions: Volume, scan: np.ndarray) -> np.ndarray:
    """On the scan that shows lesions, or on the picture `scan` if there is none."""
    warp = fitted.lesion_displacement()
    if contrast := fitted.visit.lesion_contrast:
        scan = _grey(contrast, strip(fitted.scan(contrast), warp))
    picture = outlined(scan, strip(lesions, warp) >= 0.5, ORANGE)
    if fitted.new_lesions:
        picture = outlined(picture, strip(fitted.new_lesions, warp) >= 0.5, SKY)
    return picture


def _regions_picture(patient: Patient, scan: np.ndarray) -> np.ndarray:
    labels = strip(patient.parcellation.labels, nearest=True)
    picture = tinted(scan, labels * HUE_STEP % 1, "turbo", REGION_OPACITY * (labels > 0))
    picture = outlined(picture, strip(patient.anatomy.brain) > 0.5, YELLOW)
    if patient.cranium:
        return outlined(picture, strip(patient.cranium.inside) > 0.5, SKY)
    return picture


def _checks(
    patient: Patient, fitted: FittedVisit, disconnection: Disconnection | None, template: Template
) -> dict[str, np.ndarray]:
    anatomical, standard = fitted.scan(fitted.visit.contrast), strip(template.t1w)
    scan = _grey(fitted.visit.contrast, strip(anatomical, fitted.displacement()))
    skull = " and the inside of the skull (blue)" if patient.cranium else ""
    pictures = {f"Regions, with the brain mask (yellow){skull}": _regions_picture(patient, scan)}
    if fitted.lesions:
        caption = "Lesions (orange); new or enlarged since the visit before (blue)"
        pictures[caption] = _lesion_picture(fitted, fitted.lesions, scan)
    if fitted is next(iter(patient.visits.values())):
        registered = strip(anatomical, fitted.from_template(patient.anatomy))
        caption = "The registration that all visits share, with the template's fluid edges (yellow)"
        pictures[caption] = outlined(
            _grey(fitted.visit.contrast, registered), standard > TEMPLATE_FLUID_EDGE, YELLOW
        )
    if disconnection:
        values = strip(disconnection.voxels)
        opacity = np.minimum(DISCONNECTION_GAIN * values, DISCONNECTION_OPACITY)
        caption = "Disconnection, from 0 (clear) through purple to 1 (yellow)"
        pictures[caption] = tinted(grey(standard, WHITE_TEMPLATE), values, "plasma", opacity)
    return pictures


def _before_and_after(earlier: FittedVisit, later: FittedVisit, lesion: NewLesion) -> np.ndarray:
    """In the best contrast for lesions that both visits have; failing that, each in its own."""
    shared = [contrast for contrast in later.visit.scans if contrast in earlier.visit.scans]
    best = max(shared, key=lambda contrast: CONTRASTS[contrast].shows_lesions, default=None)

    def seen(fitted: FittedVisit) -> np.ndarray:
        contrast = best or fitted.visit.contrast
        warp = fitted.change.displacement(contrast)
        return _grey(contrast, close_up(fitted.scan(contrast), lesion.centre_mm, warp))

    assert later.new_lesions
    mask = close_up(later.new_lesions, lesion.centre_mm, later.lesion_displacement()) >= 0.5
    after = seen(later)
    return side_by_side([seen(earlier), after, outlined(after, mask, SKY)])


def visit_pictures(
    patient: Patient, name: str, disconnection: Disconnection | None, template: Template
) -> Pictures:
    """A fitted visit's pictures. All visits show the same slices."""
    fitted = patient.visits[name]
    checks = _checks(patient, fitted, disconnection, template)
    shown = dict.fromkeys(filter(None, (fitted.visit.lesion_contrast, fitted.visit.contrast)))
    aligned = {
        CONTRASTS[contrast].title: jpeg(_grey(contrast, strip(fitted.scan(contrast))))
        for contrast in shown
        if len(patient.visits) > 1
    }
    new = [
        (
            f"{lesion.place.capitalize()}, {'left' if lesion.centre_mm[0] < 0 else 'right'}: "
            f"{number(lesion.volume_ml)} ml",
            jpeg(_before_and_after(patient.visits[str(fitted.new_since)], fitted, lesion)),
        )
        for lesion in new_lesions(patient, name)
    ]
    checked = {caption: jpeg(picture) for caption, picture in checks.items()}
    return Pictures(checked, aligned, new, fitted.new_since)
