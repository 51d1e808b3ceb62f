"""A scan's levels of tissue, and its intensities in another contrast's terms."""

from typing import NamedTuple

import numpy as np

from bids_msresponse.imaging.contrasts import CONTRASTS
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import Tissue
from bids_msresponse.imaging.volume import Volume

LIKELY_TISSUE = 0.6  # The prior probability above which a voxel stands for its tissue.
# Towards pure fluid, because small ventricles fill only part of where the prior has them.
FLUID_PERCENTILE = 20
CORTEX_PERCENTILE = 40  # Under the median, since the prior's cortex holds the sulci's fluid.
# A standardised T1w's bone, brightest white matter, white matter, cortex and fluid.
T1W_LEVELS = (0.1, 1.25, 1.15, 0.85, 0.3)
DARKEST_WHITE = 0.7  # Of white matter's median. Anything darker is on the way to bone or air.
MIN_STEP = 1.08  # Keeps the levels in order where a PDw's fluid is no brighter than its cortex.
# In shares of the way from fluid to the tissue that is most like it. The upper one is under 1, so
# that noise and lesions leave no pattern in the tissue.
EDGE_RANGE = (-0.3, 0.8)
MIN_EDGE = 0.15  # In units of typical brain. A PDw may have next to none.
DARK_FLUID = 0.3  # As on a standardised T1w.


class Levels(NamedTuple):
    """A scan's typical intensities; NaN for a tissue that it does not cover."""

    fluid: float
    cortex: float
    white: float


def tissue_levels(scan: Volume, contrast: str, priors: Volume) -> Levels:
    """Read where the (x, y, z, tissue) `priors`, in the scan's space, are sure of each tissue."""
    values = resample(scan, priors.grid, fill=np.nan).data
    fluid = 100 - FLUID_PERCENTILE if CONTRASTS[contrast].bright_fluid else FLUID_PERCENTILE

    def level(tissue: Tissue, percentile: float) -> float:
        own = values[np.isfinite(values) & (priors.data[..., tissue] > LIKELY_TISSUE)]
        return float(np.percentile(own, percentile)) if len(own) else np.nan

    return Levels(
        level(Tissue.VENTRICLE, fluid),
        level(Tissue.CORTEX, CORTEX_PERCENTILE),
        level(Tissue.WHITE_MATTER, 50),
    )


def with_dark_fluid(scan: Volume, contrast: str, priors: Volume) -> Volume:
    """A standardised scan as the tissue network takes it: a T1w or FLAIR as it is, else as a T1w.

    The map is piecewise linear, from the scan's own `tissue_levels` to a T1w's.
    """
    if not CONTRASTS[contrast].bright_fluid:
        return scan
    levels = tissue_levels(scan, contrast, priors)
    cortex = np.fmax(levels.cortex, MIN_STEP * levels.white)
    fluid = np.fmax(levels.fluid, MIN_STEP * cortex)
    knots = (0, DARKEST_WHITE * levels.white, levels.white, cortex, fluid)
    return scan.with_data(np.interp(scan.data, knots, T1W_LEVELS).astype(np.float32))


def fluid_edges(scan: Volume, contrast: str, priors: Volume) -> Volume:
    """A standardised scan with dark fluid, and all tissue alike. What was 0, as if stripped, stays.

    The fluid's edge is all that contrasts share. Grey matter is darker than white on a T1w and
    brighter on a FLAIR, so comparing their border would pull a registration the wrong way.
    """
    levels = tissue_levels(scan, contrast, priors)
    sign = -1 if CONTRASTS[contrast].bright_fluid else 1
    to_cortex = sign * (levels.cortex - levels.fluid)
    to_white = sign * (levels.white - levels.fluid)
    edge = np.fmax(min(to_cortex, to_white), MIN_EDGE)
    share = np.clip(np.nan_to_num(sign * (scan.data - levels.fluid) / float(edge)), *EDGE_RANGE)
    return scan.with_data((DARK_FLUID + (1 - DARK_FLUID) * share) * (scan.data > 0))
