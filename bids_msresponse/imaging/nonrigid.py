"""Diffeomorphic registration between different brains, with greedy.

References
----------
Yushkevich, Pluta, Wang, Wisse, Das and Wolk (2016). Fast automatic segmentation of hippocampal
subfields and medial temporal lobe subregions in 3 Tesla and 7 Tesla T2-weighted MRI. Alzheimers
Dement 12, P126-P127.
"""

import io
from dataclasses import dataclass

import numpy as np
from picsl_greedy import Greedy3D

from bids_msresponse.imaging.template import COARSE_GRID, WHITE, Template, Tissue
from bids_msresponse.imaging.template_alignment import WORKING_MM, align_to_template
from bids_msresponse.imaging.volume import (
    RAS_TO_LPS,
    Grid,
    Volume,
    downsample,
    itk_array,
    resample,
    smooth,
    to_itk,
)

# Iterations at three scales; the smoothing of each update and of the warp; the step in voxels; and
# no rounding of the warp.
GREEDY_SETTINGS = "-n 60x40x30 -s 1.5vox 0.5vox -e 0.5 -wp 0"
FEATURE_BLUR_MM = 0.8  # Gives the maps' edges a gradient to follow.
FEATURE_TISSUES = (
    [Tissue.CORTEX, Tissue.CEREBELLAR_CORTEX],
    WHITE,
    [Tissue.VENTRICLE],
    [tissue for tissue in Tissue if tissue >= Tissue.THALAMUS and tissue not in WHITE],
)


@dataclass(frozen=True, eq=False)
class Deformation:
    """Two (x, y, z, 3) warps in mm, which take points of one space to another, and back."""

    forward: Volume
    backward: Volume


def compose(first: Volume, then: Volume) -> Volume:
    """The warp ``u(p) = first(p) + then(p + first(p))``, on the grid of `first`."""
    return first.with_data(first.data + resample(then, first.grid, first).data)


def register(fixed: Volume, moving: Volume, metric: str = "SSD", threads: int = 1) -> Deformation:
    """The deformation from `fixed` to `moving` points.

    Parameters
    ----------
    fixed, moving
        Affinely aligned and on one grid. Channels are compared pair by pair.
    metric
        As for greedy's `-m`.
    """
    images = {
        f"{role}{channel}": to_itk(volume.with_data(data))
        for role, volume in (("fixed", fixed), ("moving", moving))
        for channel, data in enumerate(
            np.moveaxis(volume.data.reshape(*fixed.grid.shape, -1), -1, 0)
        )
    }
    pairs = " ".join(f"-i fixed{channel} moving{channel}" for channel in range(len(images) // 2))
    greedy, log = Greedy3D(), io.StringIO()
    greedy.execute(
        f"-threads {threads} -float {pairs} -m {metric} {GREEDY_SETTINGS} "
        "-o forward -oinv backward -V 0",
        out=log,
        err=log,
        forward=None,
        backward=None,
        **images,
    )
    to_ras = np.diag(RAS_TO_LPS)[:3]
    fields = (itk_array(greedy[name]) * to_ras for name in ("forward", "backward"))
    return Deformation(*(fixed.with_data(field.astype(np.float32)) for field in fields))


def tissue_features(probabilities: Volume) -> Volume:
    """What registration to the atlas compares, which does not depend on a scanner's contrast.

    From (x, y, z, tissue) probabilities, it gives (x, y, z, 4) on `COARSE_GRID`: cortex, white
    matter, ventricles and deep grey matter.
    """
    member = np.array([[t in group for group in FEATURE_TISSUES] for t in Tissue], np.float32)
    coarse = resample(probabilities, COARSE_GRID)
    return smooth(coarse.with_data(coarse.data @ member), FEATURE_BLUR_MM)


def _as_warp(affine: np.ndarray, grid: Grid) -> Volume:
    displacements = grid.points() @ (affine[:3, :3] - np.eye(3)).T + affine[:3, 3]
    return Volume(displacements.reshape(*grid.shape, 3).astype(np.float32), grid.affine)


def to_default_space(other: Volume, template: Template) -> Deformation:
    """From the points of another stripped T1w template to those of the default one.

    The affine part is folded into the warps, so that callers need only those.
    """
    default_to_other = align_to_template(other, template.t1w)
    other_to_default = np.linalg.inv(default_to_other)
    aligned = resample(downsample(other, WORKING_MM).moved(other_to_default), COARSE_GRID)
    fit = register(aligned.with_data(aligned.data / aligned.data.max()), template.t1w, "NCC 2x2x2")
    return Deformation(
        compose(_as_warp(other_to_default, other.grid.respaced(WORKING_MM)), fit.forward),
        compose(fit.backward, _as_warp(default_to_other, COARSE_GRID)),
    )
