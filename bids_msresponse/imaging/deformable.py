"""Deformable registration between different brains, with greedy."""

import io
from dataclasses import dataclass

import numpy as np
from picsl_greedy import Greedy3D

from bids_msresponse.imaging.alignment import align_to_template
from bids_msresponse.imaging.template import COARSE_GRID, WHITE, Template, Tissue
from bids_msresponse.imaging.volume import (
    RAS_TO_LPS,
    Volume,
    coarsen,
    itk_array,
    resample,
    smooth,
    to_itk,
)


@dataclass(frozen=True, eq=False)
class Deformation:
    """Displacements in mm that take points of one space to another, and back."""

    forward: Volume
    backward: Volume


def compose(first: Volume, then: Volume) -> Volume:
    return first.with_data(first.data + resample(then, first.grid, first).data)


def register(fixed: Volume, moving: Volume, metric: str = "SSD", threads: int = 1) -> Deformation:
    """From `fixed` to `moving` points. Both are on one grid, and may have channels."""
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
        f"-threads {threads} -float {pairs} -m {metric} -n 60x40x30 -s 1.5vox 0.5vox "
        "-e 0.5 -o forward -oinv backward -wp 0 -V 0",
        out=log,
        err=log,
        forward=None,
        backward=None,
        **images,
    )
    to_ras = np.diag(RAS_TO_LPS)[:3]
    fields = (itk_array(greedy[name]) * to_ras for name in ("forward", "backward"))
    return Deformation(*(fixed.with_data(field.astype(np.float32)) for field in fields))


def landmarks(probabilities: Volume) -> Volume:
    """The tissue maps that registration compares, at 2 mm. They ignore the scanner's contrast."""
    groups = [
        [Tissue.CORTEX, Tissue.CEREBELLAR_CORTEX],
        WHITE,
        [Tissue.VENTRICLE],
        [t for t in Tissue if t >= Tissue.THALAMUS and t not in WHITE],
    ]
    member = np.array([[tissue in group for group in groups] for tissue in Tissue], np.float32)
    coarse = resample(probabilities, COARSE_GRID)
    return smooth(coarse.with_data(coarse.data @ member), 0.8)


def to_default_space(other: Volume, template: Template) -> Deformation:
    """From the points of another stripped T1w template to those of the default one."""
    affine = align_to_template(other, template.t1w)
    aligned = resample(coarsen(other, 2).moved(np.linalg.inv(affine)), COARSE_GRID)
    fit = register(aligned.with_data(aligned.data / aligned.data.max()), template.t1w, "NCC 2x2x2")
    # Both affines are folded into the displacements, so that callers need only those.
    grid = other.grid.respaced(2.0)
    shifts = []
    for on, matrix in ((grid, np.linalg.inv(affine)), (COARSE_GRID, affine)):
        points = on.points(np.ones(on.shape, bool))
        shift = points @ (matrix[:3, :3] - np.eye(3)).T + matrix[:3, 3]
        shifts.append(Volume(shift.reshape(*on.shape, 3).astype(np.float32), on.affine))
    return Deformation(compose(shifts[0], fit.forward), compose(fit.backward, shifts[1]))
