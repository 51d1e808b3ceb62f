"""Regions that follow the patient's own tissue.

The tissue network says what a voxel is. The atlas says only which region of that tissue is nearest.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse

from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.tissue import Segmentation
from bids_msresponse.imaging.volume import Grid, Volume

REACH_MM = 6  # How far a user's label spreads to find its tissue in the patient.
MIN_TISSUE_SHARE = 0.4  # Under a half, so that a lobe stands for both its cortex and white matter.
MIN_BRAIN_COVERAGE = 0.9  # The missing part is taken to change as the rest does.
VOTE_SPACING_MM = 3  # `resample_labels` takes two more votes for each such length of a voxel.


@dataclass(frozen=True)
class Region:
    """One label of an atlas."""

    index: int
    name: str
    key: str
    """As in column names; empty for a label that is not measured."""
    fluid: bool = False
    """Whether it is ventricular fluid, which grows with atrophy and has no disconnection."""


@dataclass(frozen=True, eq=False)
class Atlas:
    """Regions in the template's space."""

    name: str
    regions: list[Region]
    labels: Volume
    """The likeliest region at each voxel of `GRID`."""
    by_tissue: np.ndarray
    """(tissue, x, y, z): the region that a voxel of `GRID` belongs to if it is of that tissue."""
    source: str
    """Where it comes from, in words for the outputs."""


@dataclass(frozen=True, eq=False)
class Parcellation:
    """An atlas's regions in the patient's mean anatomy.

    Each label has two compartments: its brain tissue, and its ventricular fluid. All labels' tissue
    comes first, in the order of their indices from 0, and then all labels' fluid.
    """

    labels: Volume
    """The likeliest region at each voxel of `GRID`."""
    partial_volumes: sparse.csr_array
    """(compartment, flat voxel of `GRID`): the fraction of the voxel that it fills."""

    @cached_property
    def brain(self) -> np.ndarray:
        """(flat voxel,): the fraction that is brain tissue."""
        return self.partial_volumes[: self.partial_volumes.shape[0] // 2].sum(axis=0)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(tissue or fluid, label): each compartment's size in voxels."""
        return self.partial_volumes.sum(axis=1).reshape(2, -1)

    def sizes_within(self, mask: np.ndarray) -> np.ndarray:
        """Like `sizes`, counting only the share of each flat voxel that `mask` gives."""
        return (self.partial_volumes @ mask).reshape(2, -1)

    def brain_is_within(self, slab: np.ndarray) -> bool:
        """Whether a slab, from `slab_of`, covers enough of the brain to speak for all of it."""
        return bool(np.average(slab, weights=self.brain) > MIN_BRAIN_COVERAGE)


def slab_of(scan: Volume) -> np.ndarray:
    """(flat voxel of `GRID`,): 1 within the field of view of a scan in the patient's space."""
    whole = scan.grid.respaced(scan.grid.spacing * scan.grid.shape)  # As a single voxel.
    inside = Volume(np.ones(whole.shape, np.float32), whole.affine)
    return resample(inside, GRID, nearest=True).data.ravel()


def expand_labels(labels: np.ndarray, reach: float = np.inf) -> np.ndarray:
    """Each background voxel within `reach` voxels of a label takes the nearest.

    Examples
    --------
    >>> expand_labels(np.array([4, 0, 0, 0, 7]), reach=1)
    array([4, 4, 0, 7, 7])
    """
    if not labels.any():
        return labels
    distance, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
    return np.where(distance <= reach, labels[tuple(nearest)], 0)


def _stands_for(labels: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """(label, tissue): whether the label stands for that tissue."""
    cells = labels.ravel().astype(np.int64) * len(Tissue) + tissue.ravel()
    overlap = np.bincount(cells, minlength=(int(labels.max()) + 1) * len(Tissue))
    overlap = overlap.reshape(-1, len(Tissue)) * (np.arange(len(Tissue)) != Tissue.OUTSIDE)
    commonest = overlap >= np.maximum(overlap.max(axis=1, keepdims=True), 1)
    much_of_label = overlap > MIN_TISSUE_SHARE * overlap.sum(axis=1, keepdims=True)
    much_of_tissue = overlap > MIN_TISSUE_SHARE * overlap.sum(axis=0)
    return commonest | much_of_label | much_of_tissue


def labels_by_tissue(labels: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """`Atlas.by_tissue` for plain `labels`, given the template's `tissue` classes, both on `GRID`.

    A label stands for its commonest tissue, and for any that makes much of it or that it holds
    much of. So a cortical label stays in the cortex, and a lobe keeps its white matter.
    """
    stands_for = _stands_for(labels, tissue)
    by_tissue = np.zeros((len(Tissue), *labels.shape), labels.dtype)
    for kind in np.flatnonzero(stands_for[1:].any(axis=0)):
        of_kind = labels * stands_for[labels, kind]
        box = tuple(
            slice(max(s.start - REACH_MM, 0), s.stop + REACH_MM)
            for s in ndimage.find_objects((of_kind > 0).view(np.uint8))[0]
        )
        by_tissue[kind][box] = expand_labels(of_kind[box], REACH_MM)
    return by_tissue


def parcellate(segmentation: Segmentation, to_template: Volume, atlas: Atlas) -> Parcellation:
    """Share each voxel's tissue among the atlas's regions.

    Region r fills ``Σₜ P(t, p) [by_tissue(t, p + to_template(p)) = r]`` of the voxel at p, over the
    tissues t.

    Parameters
    ----------
    segmentation
        P, with no tissue outside the brain mask.
    to_template
        The warp from the mean anatomy's points to the template's.
    """
    # Flat indices stay below 2**24, so single precision carries them exactly.
    flat = np.arange(np.prod(GRID.shape), dtype=np.float32).reshape(GRID.shape)
    in_template = resample(Volume(flat, GRID.affine), GRID, to_template, nearest=True).data
    in_template = in_template.ravel().astype(np.int32)
    lookup = atlas.by_tissue.reshape(len(Tissue), -1)
    shares, count = segmentation.probabilities.tocoo(), int(atlas.labels.data.max()) + 1
    tissue, voxel = shares.coords
    compartment = lookup[tissue, in_template[voxel]]
    compartment = compartment + np.int32(count) * (tissue == Tissue.VENTRICLE)  # Fluid comes last.
    partial_volumes = sparse.csr_array((shares.data, (compartment, voxel)), (2 * count, flat.size))
    labels = lookup[segmentation.classes.ravel(), in_template].reshape(GRID.shape)
    return Parcellation(Volume(labels, GRID.affine), partial_volumes)


def resample_labels(labels: Volume, grid: Grid, warp: Volume | None = None) -> np.ndarray:
    """The labels on `grid`, as in `resample`, by a majority vote through each voxel's thickness."""
    axis = int(np.argmax(grid.spacing))
    reach = int(grid.spacing[axis] / VOTE_SPACING_MM)
    votes, single = [], labels.with_data(labels.data.astype(np.float32))
    for step in sorted(range(-reach, reach + 1), key=abs):  # The middle wins a tie.
        affine = grid.affine.copy()
        affine[:3, 3] += affine[:3, axis] * step / (2 * reach + 1)
        vote = resample(single, Grid(grid.shape, affine), warp, nearest=True).data
        votes.append(vote.astype(labels.data.dtype))
    winner, most = votes[0], np.zeros(grid.shape, np.uint8)
    for vote in votes:
        support = sum((vote == other).view(np.uint8) for other in votes)
        winner, most = np.where(support > most, vote, winner), np.maximum(support, most)
    return winner
