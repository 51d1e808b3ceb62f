"""Measured figures of a visit's quality, and the limits past which it fails."""

from dataclasses import dataclass, fields

import numpy as np

from bids_msresponse.imaging.alignment import template_match
from bids_msresponse.imaging.template import COARSE_GRID, Models, Tissue
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import resample

MIN_REGION_COVERAGE = 0.95
MIN_BRAIN_COVERAGE = 0.9


@dataclass(frozen=True)
class Quality:
    """NaN where a figure does not apply. The manual's page on outputs defines each."""

    template_match: float = np.nan
    flair_match: float = np.nan
    coverage: float = np.nan
    contrast: float = np.nan
    visit_match: float = np.nan
    change_mismatch: float = np.nan
    atlas_overlap: float = np.nan
    brain_fraction: float = np.nan

    def faults(self) -> list[str]:
        """Why the visit cannot be trusted; empty if it can."""
        return [
            f"{meaning} ({name} {getattr(self, name):.2f})"
            for name, (low, high, meaning) in LIMITS.items()
            if getattr(self, name) < low or getattr(self, name) > high
        ]

    def columns(self) -> dict[str, float]:
        return {f"qc_{field.name}": getattr(self, field.name) for field in fields(self)}


# Each limit lies between what sound public scans gave and what broken copies of them gave.
LIMITS = {
    "template_match": (0.27, np.inf, "it is not a brain, or its header misstates the axes"),
    "flair_match": (0.22, np.inf, "the FLAIR does not align with the T1w"),
    "coverage": (0.5, np.inf, "most of the brain is outside the scan"),
    "contrast": (0.1, np.inf, "fluid is not darker than white matter"),
    "visit_match": (0.6, np.inf, "it does not match the patient's other visits"),
    "atlas_overlap": (0.5, np.inf, "the tissue found does not fit the atlas"),
    "brain_fraction": (0.5, 1.0, "the brain's volume is implausible for the head"),
}


def scan_quality(visit: Visit, models: Models) -> Quality:
    """The figures that need no other visit."""
    template = models.template.t1w if visit.t1w else models.template.flair
    scan, priors = visit.anatomical, models.priors.data
    aligned = resample(scan, COARSE_GRID.moved(visit.template_to_visit), fill=np.nan).data
    covered = np.isfinite(aligned)
    white, fluid = (
        aligned[covered & (priors[..., t] > 0.6)] for t in (Tissue.WHITE_MATTER, Tissue.VENTRICLE)
    )
    return Quality(
        template_match=template_match(scan, template, visit.template_to_visit),
        flair_match=visit.contrast_match,
        coverage=float(covered[priors[..., Tissue.OUTSIDE] < 0.5].mean()),
        contrast=float(np.median(white) - np.percentile(fluid, 20))
        if len(fluid) and len(white)
        else 0,
    )
