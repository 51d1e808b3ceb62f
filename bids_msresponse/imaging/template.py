"""The space in which anatomy is fitted, and the tissue classes that it is divided into."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from nibabel.affines import from_matvec

from bids_msresponse.imaging.network import Network
from bids_msresponse.imaging.volume import Grid, Volume

# The template's brain with a margin, symmetric about the midline; the networks halve it thrice.
GRID = Grid((160, 208, 176), from_matvec(np.eye(3), np.array([-79.5, -120.5, -81.5])))
COARSE_GRID = GRID.respaced(2.0)


class Tissue(IntEnum):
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


WHITE = [
    Tissue.WHITE_MATTER,
    Tissue.CEREBELLAR_WHITE_MATTER,
    Tissue.BRAIN_STEM,
    Tissue.VENTRAL_DIENCEPHALON,
]


@dataclass(frozen=True, eq=False)
class Template:
    """The stripped average brain at 2 mm, in both contrasts."""

    t1w: Volume
    flair: Volume

    @property
    def brain(self) -> Volume:
        return self.t1w.with_data(self.t1w.data > 0.1)

    def tissue_only(self, contrast: Volume) -> Volume:
        return contrast.with_data(np.where(self.t1w.data > 0.55, contrast.data, np.float32(0)))


@dataclass(frozen=True, eq=False)
class Models:
    """Everything that was learned from other brains."""

    template: Template
    priors: Volume
    landmarks: Volume
    tissue: Network
    lesions: list[Network]
    threads: int
