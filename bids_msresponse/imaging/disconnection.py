"""Which streamlines a lesion mask cuts, and what that disconnects."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from scipy import sparse

from bids_msresponse.imaging.volume import Grid, Volume

STEP_VOXELS = 0.5  # Along a streamline: it can miss only a voxel whose corner it clips.


@dataclass(frozen=True, eq=False)
class Streamlines:
    """Polylines in template space: all their points in a row, and how many each has."""

    points: np.ndarray
    """(point, 3) in mm."""
    lengths: np.ndarray
    """(streamline,)"""
    mirrored: bool = False
    """Whether each also stands for its mirror image, on a grid that is symmetric along x."""


@dataclass(frozen=True, eq=False)
class Disconnection:
    """What one lesion mask disconnects, from 0 to 1."""

    reached: sparse.csr_array
    """(1, flat voxel of `grid`). It is sparse because all of a patient's visits have one."""
    grid: Grid
    """That of the atlas's labels."""
    regions: np.ndarray
    """(label,); NaN for a region that no streamline reaches."""

    @property
    def voxels(self) -> Volume:
        """The map, on `grid`."""
        return Volume(self.reached.toarray().reshape(self.grid.shape), self.grid.affine)


@numba.njit(cache=True, nogil=True)
def _trace(
    points: np.ndarray, ends: np.ndarray, to_voxel: np.ndarray, shape: tuple
) -> tuple[np.ndarray, np.ndarray]:
    """`StreamlineIndex.voxels` and `starts`. `ends` says where each streamline's points end."""
    last_seen = np.full(shape[0] * shape[1] * shape[2], -1, np.int32)
    visited, starts = np.empty(4 * len(points), np.int32), np.zeros(len(ends) + 1, np.int64)
    used = first = 0

    def in_voxels(p: int, axis: int) -> float:
        row = to_voxel[axis]
        return row[0] * points[p, 0] + row[1] * points[p, 1] + row[2] * points[p, 2] + row[3]

    for line, end in enumerate(ends):
        for p in range(first, end):
            q = min(p + 1, end - 1)
            x, y, z = in_voxels(p, 0), in_voxels(p, 1), in_voxels(p, 2)
            dx, dy, dz = in_voxels(q, 0) - x, in_voxels(q, 1) - y, in_voxels(q, 2) - z
            steps = int(np.sqrt(dx * dx + dy * dy + dz * dz) / STEP_VOXELS) + 1
            if used + steps > len(visited):
                visited = np.concatenate((visited, np.empty(len(visited) // 2 + steps, np.int32)))
            for step in range(steps):
                t = step / steps
                i, j, k = x + t * dx + 0.5, y + t * dy + 0.5, z + t * dz + 0.5
                if 0 <= i < shape[0] and 0 <= j < shape[1] and 0 <= k < shape[2]:
                    voxel = (int(i) * shape[1] + int(j)) * shape[2] + int(k)
                    visited[used] = voxel
                    used += last_seen[voxel] != line
                    last_seen[voxel] = line
        starts[line + 1], first = used, end
    return visited[:used], starts


@numba.njit(cache=True, nogil=True)
def _tally(
    voxels: np.ndarray, starts: np.ndarray, lesion: np.ndarray, labels: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """How many of the streamlines that pass through `lesion` reach each voxel, and each label."""
    per_voxel, per_label = np.zeros(len(labels), np.float32), np.zeros(bins)
    last_seen = np.full(bins, -1)
    for line in range(len(starts) - 1):
        own = voxels[starts[line] : starts[line + 1]]
        for candidate in own:
            if lesion[candidate]:
                for voxel in own:
                    per_voxel[voxel] += 1
                    if last_seen[labels[voxel]] != line:
                        last_seen[labels[voxel]] = line
                        per_label[labels[voxel]] += 1
                break
    return per_voxel, per_label


@dataclass(frozen=True, eq=False)
class StreamlineIndex:
    """Which voxels of an atlas's grid each streamline passes through."""

    voxels: np.ndarray
    """Flat indices, streamline after streamline, each once."""
    starts: np.ndarray
    """(streamline + 1,): where each one's `voxels` start."""
    labels: Volume
    """The regions, with 0 for none."""
    mirrored: bool = False
    """As in `Streamlines`."""

    def reach(self, lesion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (x, y, z) and (label,) numbers of the streamlines that an (x, y, z) mask cuts."""
        labels, bins = self.labels.data, int(self.labels.data.max()) + 1
        per_voxel, per_label = np.zeros(labels.shape, np.float32), np.zeros(bins)
        # Mirrored streamlines are to an image what the stored ones are to the mirrored image.
        for side in (1, -1) if self.mirrored else (1,):
            images = lesion[::side].ravel(), labels[::side].astype(np.uint16).ravel()
            voxels, regions = _tally(self.voxels, self.starts, *images, bins)
            per_voxel += voxels.reshape(labels.shape)[::side]
            per_label += regions
        return per_voxel, per_label

    @cached_property
    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """`reach`, for all streamlines."""
        return self.reach(np.ones(self.labels.data.shape, bool))


def index_streamlines(streamlines: Streamlines, labels: Volume) -> StreamlineIndex:
    """Trace the streamlines through the grid of `labels`, in whose world they are."""
    ends, to_voxel = np.cumsum(streamlines.lengths), np.linalg.inv(labels.affine)
    voxels, starts = _trace(streamlines.points, ends, to_voxel, tuple(labels.grid.shape))
    return StreamlineIndex(voxels, starts, labels, streamlines.mirrored)


def disconnect(
    lesions: list[np.ndarray], tractograms: Iterable[StreamlineIndex], rule: str
) -> list[Disconnection]:
    """The disconnection that each lesion mask causes, averaged over tractograms.

    A streamline is cut if it passes through a lesion voxel.

    Parameters
    ----------
    lesions
        (x, y, z) masks on the atlas's grid.
    tractograms
        One or more, on that grid. Each is used once, for all masks.
    rule
        Under "share", a voxel or region has the cut streamlines that reach it, over all that reach
        it. Under "any", a voxel is 1 if a cut streamline reaches it, and a region has its voxels'
        mean.

    References
    ----------
    Thiebaut de Schotten et al. (2015). From Phineas Gage and Monsieur Leborgne to H.M.: revisiting
    disconnection syndromes. Cereb Cortex 25, 4812-4827: the rule "any".

    Kuceyeski, Maruta, Relkin and Raj (2013). The Network Modification (NeMo) Tool. Brain Connect 3,
    451-463: a region's share of cut streamlines.

    Examples
    --------
    Two streamlines end in region 1, and a lesion cuts one of them.

    >>> labels = Volume(np.array([[[1], [1]], [[0], [0]]]), np.eye(4))
    >>> points = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    >>> lesion = np.array([[[0], [0]], [[1], [0]]], bool)
    >>> index = index_streamlines(Streamlines(points, np.array([2, 2])), labels)
    >>> (result,) = disconnect([lesion], [index], "share")
    >>> float(result.regions[1])
    0.5
    """
    maps: list = [0.0] * len(lesions)
    regions: list = [0.0] * len(lesions)
    reached, count = np.zeros(1), 0
    for index in tractograms:
        labels, (per_voxel, per_region) = index.labels.data.ravel(), index.totals
        for k, mask in enumerate(lesions):
            cut_voxels, cut_regions = index.reach(mask)
            hit = np.flatnonzero(cut_voxels > 0)
            if rule == "share":
                values = cut_voxels.flat[hit] / per_voxel.flat[hit]
                regions[k] += cut_regions / np.maximum(per_region, 1)
            else:
                values, sizes = np.ones(len(hit), np.float32), np.bincount(labels)
                regions[k] += np.bincount(labels[hit], minlength=len(sizes)) / np.maximum(sizes, 1)
            row = values, hit.astype(np.int32), np.array([0, len(hit)], np.int32)
            maps[k] += sparse.csr_array(row, (1, len(labels)))
        reached, count = reached + (per_region > 0), count + 1
    # A share exists only in the tractograms that reach the region.
    divisor = np.where(reached > 0, reached if rule == "share" else count, np.nan)
    return [
        Disconnection(total / np.float32(count), index.labels.grid, values / divisor)
        for total, values in zip(maps, regions, strict=True)
    ]
