"""Measured figures of a visit's quality, and the limits past which it fails."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from bids_msresponse.imaging.artefacts import ghosting, repeated_slices
from bids_msresponse.imaging.contrasts import CONTRASTS, FLAIR, PDW, is_spare
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import Pretrained, Tissue
from bids_msresponse.imaging.template_alignment import template_match
from bids_msresponse.imaging.translation import tissue_levels
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume

MIN_SPARE_COVERAGE = 0.8  # A shorter slab beside a whole scan was aimed at something else.


class Limit(NamedTuple):
    """The range in which a figure passes, and what a value outside it means."""

    low: float
    high: float
    meaning: str


# Each limit lies between what sound public scans gave and what broken copies of them gave: see
# "Quality control" in the manual's benchmarks.
LIMITS = {
    "template_match": Limit(0.27, np.inf, "it is not a brain, or its header misstates the axes"),
    "flair_match": Limit(0.22, np.inf, "the FLAIR does not align with the T1w"),
    "coverage": Limit(0.5, np.inf, "most of the brain is outside the scan"),
    "contrast": Limit(0.1, np.inf, "fluid does not look as the scan's name says"),
    "repeated_slices": Limit(-np.inf, 0, "a slice is stored twice, so convert the scans again"),
    "ghosting": Limit(-np.inf, 0.04, "the head moved too much"),
    "visit_match": Limit(0.45, np.inf, "it does not match the patient's other visits"),
    "slice_gap": Limit(-np.inf, 0.6, "a slice is missing, so convert the scans again"),
    "atlas_overlap": Limit(0.5, np.inf, "the tissue found does not fit the atlas"),
    "brain_fraction": Limit(0.5, 1.0, "the brain's volume is implausible for the head"),
}


@dataclass(frozen=True)
class Quality:
    """NaN where a figure does not apply. The manual's page on columns defines each."""

    template_match: float = np.nan
    flair_match: float = np.nan
    coverage: float = np.nan
    contrast: float = np.nan
    repeated_slices: float = np.nan
    ghosting: float = np.nan
    visit_match: float = np.nan
    slice_gap: float = np.nan
    scale_percent: float = np.nan
    distortion_mm: float = np.nan
    change_mismatch: float = np.nan
    atlas_overlap: float = np.nan
    brain_fraction: float = np.nan

    def faults(self) -> list[str]:
        """Why the visit cannot be trusted; empty if it can.

        Examples
        --------
        >>> Quality(template_match=0.6, coverage=0.4).faults()
        ['most of the brain is outside the scan (coverage 0.40)']
        """
        return [
            f"{limit.meaning} ({name} {getattr(self, name):.2f})"
            for name, limit in LIMITS.items()
            if getattr(self, name) < limit.low or getattr(self, name) > limit.high
        ]

    def columns(self) -> dict[str, float]:
        """As cells of the cohort table."""
        return {f"qc_{field.name}": getattr(self, field.name) for field in fields(self)}


def _fluid_contrast(scan: Volume, contrast: str, priors: Volume) -> float:
    """How far fluid is from white matter, in the direction that the scan's name promises."""
    if contrast == PDW:  # Its fluid may be brighter or darker.
        return np.nan
    levels = tissue_levels(scan, contrast, priors)
    darker = float(np.nan_to_num(levels.white - levels.fluid))
    return -darker if CONTRASTS[contrast].bright_fluid else darker


def _of_scan(visit: Visit, contrast: str, pretrained: Pretrained) -> Quality:
    """The figures that each of a visit's scans has."""
    scan, priors = visit.scans[contrast], pretrained.priors.moved(visit.template_to_visit)
    covered = np.isfinite(resample(scan, priors.grid, fill=np.nan).data)
    brain = pretrained.template.brain.moved(visit.template_to_visit)
    fit = visit.alignments.get(contrast)
    return Quality(
        flair_match=fit.match if fit else np.nan,
        coverage=float(covered[priors.data[..., Tissue.OUTSIDE] < 0.5].mean()),
        contrast=_fluid_contrast(scan, contrast, priors),
        repeated_slices=repeated_slices(scan, brain),
        ghosting=ghosting(scan.moved(np.linalg.inv(visit.template_to_visit))),
    )


def screen_visit(visit: Visit, pretrained: Pretrained) -> tuple[Visit, Quality]:
    """The visit `around_head`, less unfit spare scans, and the figures that need no other visit.

    Those of artefacts are the worst of any scan that is kept, and the rest are the first scan's.
    """
    kept = {}
    for contrast in visit.scans:
        own = _of_scan(visit, contrast, pretrained)
        unfit = own.faults() or own.coverage < MIN_SPARE_COVERAGE
        if unfit and is_spare(contrast, visit.contrast):
            visit = visit.without(contrast)
        else:
            kept[contrast] = own
    template, depth = pretrained.template.like(visit.contrast), pretrained.template.depth
    return visit.around_head(), replace(
        kept[visit.contrast],
        template_match=template_match(visit.anatomical, template, depth, visit.template_to_visit),
        flair_match=kept.get(FLAIR, Quality()).flair_match,
        repeated_slices=max(own.repeated_slices for own in kept.values()),
        ghosting=float(np.fmax.reduce([own.ghosting for own in kept.values()])),
    )
