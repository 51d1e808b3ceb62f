"""What can be done with one visit alone: align its scans and standardise their intensities."""

from dataclasses import dataclass

import numpy as np

from bids_msresponse.imaging.affine_fit import Alignment, nearest_rigid
from bids_msresponse.imaging.intensity import standardise, zero_background
from bids_msresponse.imaging.rigid import align_rigidly
from bids_msresponse.imaging.template import TEMPLATE_CENTRE, Template
from bids_msresponse.imaging.template_alignment import align_to_template
from bids_msresponse.imaging.volume import Volume

POOR_FLAIR_MATCH = 0.3  # Aligned real pairs explain 0.4 to 0.8 of each other's variance.


@dataclass(frozen=True, eq=False)
class Visit:
    """Standardised scans in the visit's space: the T1w's world, or the FLAIR's if it is alone."""

    t1w: Volume | None
    flair: Volume | None
    template_to_visit: np.ndarray
    """(4, 4), affine."""
    visit_to_flair: np.ndarray
    """(4, 4), rigid: from the visit's space to the world of the FLAIR file."""
    flair_match: float
    """The share of the FLAIR's variance that the T1w explains; NaN without both."""

    @property
    def anatomical(self) -> Volume:
        """The T1w, or the FLAIR if there is none."""
        scan = self.t1w or self.flair
        assert scan is not None
        return scan


def _align_flair(
    t1w: Volume, flair: Volume, template: Template, template_to_t1w: np.ndarray
) -> Alignment:
    brain = template.brain.moved(template_to_t1w)
    fit = align_rigidly(t1w, flair, brain, [np.eye(4)])
    if fit.match > POOR_FLAIR_MATCH:
        return fit
    # The headers do not share a frame: start from where the template finds each brain.
    start = align_to_template(flair, template.flair) @ np.linalg.inv(template_to_t1w)
    centre = (template_to_t1w @ [*TEMPLATE_CENTRE, 1])[:3]
    return align_rigidly(t1w, flair, brain, [fit.transform, nearest_rigid(start, centre)])


def prepare_visit(t1w: Volume | None, flair: Volume | None, template: Template) -> Visit:
    """Align a visit's raw scans, of which one may be missing, and standardise their intensities.

    Alignment comes first, because the template then says where the brain is, and the bias field
    and the intensity scale are estimated there. The scans keep their own grids.

    Raises
    ------
    ScanError
        If a scan is blank, or shows no brain.
    """
    flair = flair and zero_background(flair)
    visit_to_flair, match = np.eye(4), np.nan
    if t1w:
        t1w = zero_background(t1w)
        to_visit = align_to_template(t1w, template.t1w)
        t1w = standardise(t1w, template.tissue_only(template.t1w).moved(to_visit))
        if flair:
            visit_to_flair, match = _align_flair(t1w, flair, template, to_visit)
    else:
        assert flair is not None
        to_visit = align_to_template(flair, template.flair)
    if flair:
        flair = flair.moved(np.linalg.inv(visit_to_flair))
        flair = standardise(flair, template.tissue_only(template.flair).moved(to_visit))
    return Visit(t1w, flair, to_visit, visit_to_flair, match)
