"""What can be done with one visit alone: align its scans and standardise their intensities."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.affine_fit import Alignment, nearest_rigid
from bids_msresponse.imaging.contrasts import CONTRASTS, is_spare
from bids_msresponse.imaging.intensity import standardise, zero_background
from bids_msresponse.imaging.rigid import align_rigidly
from bids_msresponse.imaging.template import TEMPLATE_CENTRE, Template
from bids_msresponse.imaging.template_alignment import align_to_template
from bids_msresponse.imaging.volume import Volume

POOR_MATCH = 0.3  # Aligned real pairs explain 0.4 to 0.8 of each other's variance.
# In the template: its whole grid, and the skull.
HEAD_BOX_MM = np.array([-98, -136, -90]), np.array([98, 102, 116])


@dataclass(frozen=True, eq=False)
class Visit:
    """Standardised scans in the visit's space, which is the world of the first one's file."""

    scans: dict[str, Volume]
    """By contrast, in the order of `CONTRASTS`."""
    template_to_visit: np.ndarray
    """(4, 4), affine."""
    alignments: dict[str, Alignment] = field(default_factory=dict)
    """For each scan after the first: the rigid transform from the visit's space to the world of its
    file, and the share of its variance that the first explains."""

    @property
    def contrast(self) -> str:
        """That of the first scan."""
        return next(iter(self.scans))

    @property
    def anatomical(self) -> Volume:
        """The first scan: the T1w, if there is one."""
        return self.scans[self.contrast]

    @property
    def lesion_contrast(self) -> str | None:
        """The best contrast for lesions that the visit has."""
        return next((name for name in self.scans if CONTRASTS[name].shows_lesions), None)

    def to_file(self, contrast: str | None) -> np.ndarray:
        """The (4, 4) rigid transform from the visit's space to the world of that scan's file."""
        return self.alignments[contrast].transform if contrast in self.alignments else np.eye(4)

    def around_head(self) -> "Visit":
        """The visit without the far air and the neck, which only take memory."""
        scans = {c: s.cropped(*HEAD_BOX_MM, self.template_to_visit) for c, s in self.scans.items()}
        return replace(self, scans=scans)

    def without(self, contrast: str) -> "Visit":
        """The visit less one of its scans, which must not be the first."""
        scans = {name: scan for name, scan in self.scans.items() if name != contrast}
        alignments = {name: fit for name, fit in self.alignments.items() if name != contrast}
        return Visit(scans, self.template_to_visit, alignments)


class Placement(NamedTuple):
    """Where a visit's scans were found to lie. The fields are those of `Visit`."""

    contrast: str
    template_to_visit: np.ndarray
    alignments: dict[str, Alignment]


def _align_scan(
    first: Volume, scan: Volume, contrast: str, template: Template, template_to_first: np.ndarray
) -> Alignment:
    brain = template.brain.moved(template_to_first)
    fit = align_rigidly(first, scan, brain, [np.eye(4)])
    if fit.match > POOR_MATCH:
        return fit
    # The headers do not share a frame: start from where the template finds each brain.
    start = align_to_template(scan, template.like(contrast)) @ np.linalg.inv(template_to_first)
    centre = apply_affine(template_to_first, TEMPLATE_CENTRE)
    return align_rigidly(first, scan, brain, [fit.transform, nearest_rigid(start, centre)])


def prepare_visit(raw: dict[str, Volume], template: Template) -> Visit:
    """Align a visit's raw scans, given by contrast, and standardise their intensities.

    Alignment comes first, because the template then says where the brain is, and the bias field
    and the intensity scale are estimated there. The scans keep their own grids.

    Raises
    ------
    ScanError
        If a scan is blank, or shows no brain. One that `is_spare` is left out instead.
    """
    first, *others = (contrast for contrast in CONTRASTS if contrast in raw)
    scan = zero_background(raw[first])
    to_visit = align_to_template(scan, template.like(first))
    scans, alignments = {first: standardise(scan, template.tissue_only(first), to_visit)}, {}
    for contrast in others:
        try:
            scan = zero_background(raw[contrast])
            fit = _align_scan(scans[first], scan, contrast, template, to_visit)
            scan = scan.moved(np.linalg.inv(fit.transform))
            scans[contrast] = standardise(scan, template.tissue_only(contrast), to_visit)
            alignments[contrast] = fit
        except ScanError:
            if not is_spare(contrast, first):
                raise
    return Visit(scans, to_visit, alignments)


def restore_visit(raw: dict[str, Volume], placement: Placement, template: Template) -> Visit:
    """The visit that `screen_visit` gave for these raw scans, without aligning them again."""
    first, to_visit, alignments = placement
    scans = {first: zero_background(raw[first])} | {
        contrast: zero_background(raw[contrast]).moved(np.linalg.inv(fit.transform))
        for contrast, fit in alignments.items()
    }
    scans = {c: standardise(scan, template.tissue_only(c), to_visit) for c, scan in scans.items()}
    return Visit(scans, to_visit, alignments).around_head()
