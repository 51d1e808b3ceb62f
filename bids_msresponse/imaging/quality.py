"""Measured figures of a visit's quality, and the limits past which it fails."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from bids_msresponse.imaging.template import COARSE_GRID, Pretrained, Tissue
from bids_msresponse.imaging.template_alignment import template_match
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import resample

LIKELY_TISSUE = 0.6  # The prior probability above which a voxel stands for its tissue.
FLUID_PERCENTILE = 20  # Low, because small ventricles fill only part of where the prior has them.


class Limit(NamedTuple):
    """The range in which a figure passes, and what a value outside it means."""

    low: float
    high: float
    meaning: str


# Each limit lies between what sound public scans gave and what broken copies of them gave. For
# `visit_match`, two people's stripped brains gave 0.55, and sound pairs 0.70 or more.
LIMITS = {
    "template_match": Limit(0.27, np.inf, "it is not a brain, or its header misstates the axes"),
    "flair_match": Limit(0.22, np.inf, "the FLAIR does not align with the T1w"),
    "coverage": Limit(0.5, np.inf, "most of the brain is outside the scan"),
    "contrast": Limit(0.1, np.inf, "fluid is not darker than white matter"),
    "visit_match": Limit(0.6, np.inf, "it does not match the patient's other visits"),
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
    visit_match: float = np.nan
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


def scan_quality(visit: Visit, pretrained: Pretrained) -> Quality:
    """The figures that need no other visit, from the T1w, or from the FLAIR if it is alone."""
    template = pretrained.template.t1w if visit.t1w else pretrained.template.flair
    scan, priors = visit.anatomical, pretrained.priors.data
    aligned = resample(scan, COARSE_GRID.moved(visit.template_to_visit), fill=np.nan).data
    covered = np.isfinite(aligned)
    white, fluid = (
        aligned[covered & (priors[..., tissue] > LIKELY_TISSUE)]
        for tissue in (Tissue.WHITE_MATTER, Tissue.VENTRICLE)
    )
    contrast = 0.0
    if len(fluid) and len(white):
        contrast = float(np.median(white) - np.percentile(fluid, FLUID_PERCENTILE))
    return Quality(
        template_match=template_match(scan, template, visit.template_to_visit),
        flair_match=visit.flair_match,
        coverage=float(covered[priors[..., Tissue.OUTSIDE] < 0.5].mean()),
        contrast=contrast,
    )
