"""Which streamlines a lesion mask cuts, and what that disconnects."""

from collections.abc import Iterable
from dataclasses import dataclass

import numba
import numpy as np
from nibabel.affines import apply_affine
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


@dataclass(frozen=True, eq=False)
class Disconnection:
    """What one lesion mask disconnects, from 0 to 1."""

    voxels: Volume
    """On the grid of the atlas's labels."""
    regions: np.ndarray
    """(label,); NaN for a region that no streamline reaches."""


@numba.njit(cache=True, nogil=True)
def _trace(voxels: np.ndarray, ends: np.ndarray, shape: tuple) -> tuple[np.ndarray, np.ndarray]:
    """The CSR indices and row pointers of `index_streamlines`.

    `voxels` are the (point, 3) positions in voxel units, and `ends` says where each streamline's
    points end.
    """
    last_seen = np.full(shape[0] * shape[1] * shape[2], -1, np.int32)
    visited, starts = np.empty(len(voxels) + 1, np.int32), np.zeros(len(ends) + 1, np.int64)
    used = first = 0
    for line, end in enumerate(ends):
        for p in range(first, end):
            q = min(p + 1, end - 1)
            x, y, z = voxels[p, 0], voxels[p, 1], voxels[p, 2]
            dx, dy, dz = voxels[q, 0] - x, voxels[q, 1] - y, voxels[q, 2] - z
            steps = int(np.sqrt(dx * dx + dy * dy + dz * dz) / STEP_VOXELS) + 1
            if used + steps > len(visited):
                visited = np.concatenate((visited, np.empty(len(visited) + steps, np.int32)))
            for step in range(steps):
                t = step / steps
                i, j, k = x + t * dx + 0.5, y + t * dy + 0.5, z + t * dz + 0.5
                if 0 <= i < shape[0] and 0 <= j < shape[1] and 0 <= k < shape[2]:
                    voxel = (int(i) * shape[1] + int(j)) * shape[2] + int(k)
                    if last_seen[voxel] != line:
                        last_seen[voxel], visited[used] = line, voxel
                        used += 1
        starts[line + 1], first = used, end
    return visited[:used].copy(), starts


def index_streamlines(streamlines: Streamlines, grid: Grid) -> sparse.csr_matrix:
    """(streamline, flat voxel of `grid`), with a 1 where one passes through the other."""
    voxels = apply_affine(np.linalg.inv(grid.affine), streamlines.points)
    visited, starts = _trace(voxels, np.cumsum(streamlines.lengths), tuple(grid.shape))
    shape = len(streamlines.lengths), int(np.prod(grid.shape))
    return sparse.csr_matrix((np.ones(len(visited), np.float32), visited, starts), shape)


def disconnect(
    lesions: list[np.ndarray], tractograms: Iterable[Streamlines], labels: Volume, rule: str
) -> list[Disconnection]:
    """The disconnection that each lesion mask causes, averaged over tractograms.

    A streamline is cut if it passes through a lesion voxel.

    Parameters
    ----------
    lesions
        (x, y, z) masks on the grid of `labels`.
    tractograms
        In the world of `labels`. Each is read once, for all masks.
    labels
        The regions, with 0 for none.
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
    >>> (result,) = disconnect([lesion], [Streamlines(points, np.array([2, 2]))], labels, "share")
    >>> float(result.regions[1])
    0.5
    """
    flat, bins = labels.data.ravel(), int(labels.data.max()) + 1
    inside = np.flatnonzero(flat)
    member = sparse.csr_matrix(
        (np.ones(len(inside), np.float32), (inside, flat[inside])), (len(flat), bins)
    )
    maps = [np.zeros(len(flat), np.float32) for _ in lesions]
    regions, reached, count = np.zeros((len(lesions), bins)), np.zeros(bins), 0
    for streamlines in tractograms:
        passes = index_streamlines(streamlines, labels.grid)  # (streamline, voxel)
        reaches = ((passes @ member) > 0).astype(np.float32)  # (streamline, label)
        every = np.ones(passes.shape[0], np.float32)
        per_voxel, per_region = np.maximum(every @ passes, 1), every @ reaches
        for k, mask in enumerate(lesions):
            cut = (passes @ mask.ravel().astype(np.float32) > 0).astype(np.float32)
            if rule == "share":
                maps[k] += cut @ passes / per_voxel
                regions[k] += cut @ reaches / np.maximum(per_region, 1)
            else:
                maps[k] += (hit := cut @ passes > 0)
                regions[k] += np.bincount(flat, hit) / np.maximum(np.bincount(flat), 1)
        reached, count = reached + (per_region > 0), count + 1
    # A share exists only in the tractograms that reach the region.
    regions /= np.where(reached > 0, reached if rule == "share" else count, np.nan)
    for total in maps:
        total /= count
    return [
        Disconnection(labels.with_data(total.reshape(labels.data.shape)), values)
        for total, values in zip(maps, regions, strict=True)
    ]
