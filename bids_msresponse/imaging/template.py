"""The space in which anatomy is fitted, and the tissue classes that it is divided into."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from bids_msresponse.imaging.contrasts import CONTRASTS, T1W
from bids_msresponse.imaging.network import Network
from bids_msresponse.imaging.volume import Grid, Volume

# The template's brain with a margin, symmetric about the midline; the networks halve it thrice.
GRID = Grid((160, 208, 176), from_matvec(np.eye(3), np.array([-79.5, -120.5, -81.5])))
COARSE_GRID = GRID.respaced(2.0)
HEAD_GRID = Grid((96, 120, 100), from_matvec(2 * np.eye(3), np.array([-95.0, -136, -89])))
"""`COARSE_GRID`, widened to hold the skull."""
TEMPLATE_CENTRE = np.array([0.0, -20.0, 10.0])  # About the middle of its brain, in mm.
# The template has no skull. This makes a young adult's brain fill about 85% of the head.
TEMPLATE_ICV_ML = 2200.0
# On the template's T1w, where air is 0, fluid about 0.3, cortex 0.65 and white matter 0.88.
BRAIN_LEVEL, TISSUE_LEVEL = 0.1, 0.55


class Tissue(IntEnum):
    """The tissue network's classes, in the order of its channels."""

    OUTSIDE = 0
    CORTEX = 1
    WHITE_MATTER = 2
    VENTRICLE = 3
    CEREBELLAR_CORTEX = 4
    CEREBELLAR_WHITE_MATTER = 5
    BRAIN_STEM = 6
    THALAMUS = 7
    CAUDATE = 8
    PUTAMEN = 9
    PALLIDUM = 10
    HIPPOCAMPUS = 11
    AMYGDALA = 12
    ACCUMBENS = 13
    VENTRAL_DIENCEPHALON = 14
    BASAL_FOREBRAIN = 15


# The classes that are mostly myelinated fibres.
WHITE = [
    Tissue.WHITE_MATTER,
    Tissue.CEREBELLAR_WHITE_MATTER,
    Tissue.BRAIN_STEM,
    Tissue.VENTRAL_DIENCEPHALON,
]


@dataclass(frozen=True, eq=False)
class Template:
    """The stripped average brain at 2 mm."""

    t1w: Volume

    def like(self, contrast: str) -> Volume:
        """In one of `CONTRASTS`, made from the T1w's levels of air, fluid, cortex and white."""
        return self._in_each_contrast[contrast]

    @cached_property
    def _in_each_contrast(self) -> dict[str, Volume]:
        levels = {name: (0, *contrast.levels) for name, contrast in CONTRASTS.items()}
        own = levels.pop(T1W)
        return {T1W: self.t1w} | {
            name: self.t1w.with_data(np.interp(self.t1w.data, own, wanted).astype(np.float32))
            for name, wanted in levels.items()
        }

    @cached_property
    def depth(self) -> Volume:
        """The distance in mm below the surface of `brain`."""
        depth_mm = ndimage.distance_transform_edt(self.brain.data, self.t1w.grid.spacing)
        return self.t1w.with_data(depth_mm.astype(np.float32))

    @property
    def brain(self) -> Volume:
        """The mask of the brain with its fluid."""
        return self.t1w.with_data(self.t1w.data > BRAIN_LEVEL)

    def tissue_only(self, contrast: str) -> Volume:
        """`like`, with 0 for fluid and air."""
        return self.t1w.with_data(self.like(contrast).data * (self.t1w.data > TISSUE_LEVEL))


@dataclass(frozen=True, eq=False)
class Pretrained:
    """Everything that was learned from other brains."""

    template: Template
    priors: Volume
    """(x, y, z, tissue) on `COARSE_GRID`: each one's frequency among affinely aligned brains."""
    atlas_features: Volume
    """The mean `tissue_features` of the atlas's brains, which a patient's are registered to."""
    tissue_network: Network
    lesion_networks: list[Network]
    t2w_lesion_networks: list[Network]
    """They also serve PDw."""
    threads: int
    """How many the networks, and steps that are independent, may use."""


def white_matter_prior(priors: Volume) -> Volume:
    """The (x, y, z) channel of `Pretrained.priors` for cerebral white matter."""
    return priors.with_data(priors.data[..., Tissue.WHITE_MATTER])
