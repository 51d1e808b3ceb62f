"""Regions that follow the patient's own tissue.

The tissue network says what a voxel is. The atlas says only which region of that tissue is nearest.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse

from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Grid, Volume, resample

NEGLIGIBLE = 0.02
REACH_MM = 6  # How far a user's label spreads to find its tissue in the patient.
OWNS_TISSUE = 0.4


@dataclass(frozen=True)
class Region:
    index: int
    name: str
    key: str
    """As in column names; empty for a label that is not measured."""
    fluid: bool = False


@dataclass(frozen=True, eq=False)
class Atlas:
    name: str
    regions: list[Region]
    labels: Volume
    """The likeliest region at each voxel of `GRID`."""
    by_tissue: np.ndarray
    """(tissue, x, y, z): the region that a voxel of `GRID` belongs to if it is of that tissue."""
    source: str


@dataclass(frozen=True, eq=False)
class Parcellation:
    labels: Volume
    pieces: sparse.csr_array
    """(piece, flat voxel of `GRID`): the fraction of each voxel that each piece fills.

    The pieces are each label's brain tissue, and then each label's ventricular fluid.
    """

    @cached_property
    def brain(self) -> np.ndarray:
        """The fraction of each flat voxel that is brain tissue."""
        return self.pieces[: self.pieces.shape[0] // 2].sum(axis=0)

    def amounts(self, weights: np.ndarray | None = None) -> np.ndarray:
        """(tissue or fluid, label): the sum of `weights` over each piece, or its size in voxels."""
        sums = self.pieces.sum(axis=1) if weights is None else self.pieces @ weights
        return sums.reshape(2, -1)


def spread(labels: np.ndarray, reach_mm: float = np.inf) -> np.ndarray:
    """Each voxel within reach takes the nearest label."""
    if not labels.any():
        return labels
    distance, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
    return np.where(distance <= reach_mm, labels[tuple(nearest)], 0)


def labels_by_tissue(labels: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """`Atlas.by_tissue` for a plain label image, given the template's `tissue` classes.

    A label stands for its commonest tissue, and for any that makes much of it or that it holds
    much of. So a cortical label stays in the cortex, and a lobe keeps its white matter.
    """
    cells = labels.ravel().astype(np.int64) * len(Tissue) + tissue.ravel()
    overlap = np.bincount(cells, minlength=(int(labels.max()) + 1) * len(Tissue))
    overlap = overlap.reshape(-1, len(Tissue)) * (np.arange(len(Tissue)) != Tissue.OUTSIDE)
    owns = overlap >= np.maximum(overlap.max(axis=1, keepdims=True), 1)
    owns |= overlap > OWNS_TISSUE * overlap.sum(axis=1, keepdims=True)
    owns |= overlap > OWNS_TISSUE * overlap.sum(axis=0)
    by_tissue = np.zeros((len(Tissue), *labels.shape), labels.dtype)
    for kind in np.flatnonzero(owns[1:].any(axis=0)):
        owned = labels * owns[labels, kind]
        box = tuple(
            slice(max(s.start - REACH_MM, 0), s.stop + REACH_MM)
            for s in ndimage.find_objects((owned > 0).view(np.uint8))[0]
        )
        by_tissue[kind][box] = spread(owned[box], REACH_MM)
    return by_tissue


def parcellate(probabilities: np.ndarray, to_template: Volume, atlas: Atlas) -> Parcellation:
    """For tissue `probabilities` on `GRID` that are 0 outside the brain mask."""
    # Flat indices stay below 2**24, so single precision carries them exactly.
    flat = np.arange(np.prod(GRID.shape), dtype=np.float32).reshape(GRID.shape)
    there = resample(Volume(flat, GRID.affine), GRID, to_template, nearest=True).data
    there, lookup = there.ravel().astype(np.int32), atlas.by_tissue.reshape(len(Tissue), -1)
    shares = probabilities.reshape(-1, len(Tissue))
    voxel, kind = np.nonzero(shares[:, 1:] > NEGLIGIBLE)
    kind += 1
    count = int(atlas.labels.data.max()) + 1
    piece = lookup[kind, there[voxel]] + count * (kind == Tissue.VENTRICLE)
    pieces = sparse.csr_array((shares[voxel, kind], (piece, voxel)), (2 * count, flat.size))
    labels = lookup[shares.argmax(axis=1), there].reshape(GRID.shape)
    return Parcellation(Volume(labels, GRID.affine), pieces)


def labels_onto(labels: Volume, grid: Grid, warp: Volume | None = None) -> np.ndarray:
    """The label that fills most of each voxel's thickness."""
    axis = int(np.argmax(grid.spacing))
    reach = int(grid.spacing[axis] / 3)
    votes = []
    for step in sorted(range(-reach, reach + 1), key=abs):  # The middle wins a tie.
        affine = grid.affine.copy()
        affine[:3, 3] += affine[:3, axis] * step / (2 * reach + 1)
        votes.append(resample(labels, Grid(grid.shape, affine), warp, nearest=True).data)
    support = [sum((vote == other).view(np.uint8) for other in votes) for vote in votes]
    return np.take_along_axis(np.array(votes), np.argmax(support, axis=0)[None], axis=0)[0]
