"""Lesions in one visit, by a 2D network run on the FLAIR's own slices."""

from itertools import cycle

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage, special

from bids_msresponse.imaging.intensity import slice_axis
from bids_msresponse.imaging.network import Network, logits
from bids_msresponse.imaging.template import WHITE, Tissue
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Grid, Volume, average_onto, resample

PIXEL_MM = 0.9
NEIGHBOUR_MM = 2.0
BRIGHTEST = 3.0
THIN_MM = 1.5
SURE = 0.8


def views(flair: Volume) -> list[int]:
    """The axes to slice along: all three for a 3D acquisition, else only the scanner's."""
    return [2, 1, 0] if flair.grid.spacing.max() < THIN_MM else [slice_axis(flair)]


def _slices(flair: Volume, axis: int, brain: np.ndarray) -> Grid:
    """That axis first, about `PIXEL_MM` in plane, around the points `brain`."""
    order = [axis, *(a for a in range(3) if a != axis)]
    spacing = flair.grid.spacing[order]
    wanted = np.array([max(spacing[0], PIXEL_MM), PIXEL_MM, PIXEL_MM])
    step = np.where(np.abs(wanted / spacing - 1) < 0.15, 1, wanted / spacing)
    affine = flair.affine[:, [*order, 3]] @ np.diag([*step, 1])
    voxels = apply_affine(np.linalg.inv(affine), brain)
    first, last = np.floor(voxels.min(axis=0)) - [0, 4, 4], np.ceil(voxels.max(axis=0)) + [0, 4, 4]
    first[0], last[0] = max(first[0], 0), min(last[0], (flair.data.shape[axis] - 1) // step[0])
    shape = (last - first + 1).astype(int)
    shape[1:] += -shape[1:] % 8
    return Grid(tuple(shape.tolist()), affine @ from_matvec(np.eye(3), first))


def network_slices(flair: Volume, t1w: Volume | None, priors: Volume, axis: int) -> Volume:
    """The network's input, as (slice, row, column, channel). `priors` is in the scans' space.

    Channels: FLAIR in this slice, the one below and the one above; T1w; the priors of brain, white
    matter, ventricle and cortex; slice thickness.
    """
    p = priors.data
    context = [
        1 - p[..., Tissue.OUTSIDE],
        p[..., WHITE].sum(axis=-1),
        p[..., Tissue.VENTRICLE],
        p[..., Tissue.CORTEX],
    ]
    grid = _slices(flair, axis, priors.grid.points(context[0] > 0.3))
    here = resample(flair, grid).data
    reach = max(round(NEIGHBOUR_MM / grid.spacing[0]), 1)
    index = np.arange(len(here))
    below, above = (np.take(here, index + step, axis=0, mode="clip") for step in (-reach, reach))
    anatomy = np.nan_to_num(average_onto(t1w, grid).data) if t1w else np.ones_like(here)
    scans = 2 * np.clip(np.stack([here, below, above, anatomy], axis=-1), 0, BRIGHTEST) - 2
    where = resample(priors.with_data(np.stack(context, axis=-1)), grid).data
    thickness = np.full((*grid.shape, 1), grid.spacing[0] / 6, np.float32)
    return Volume(np.concatenate([scans, where, thickness], axis=-1), grid.affine)


def _probability(slices: Volume, network: Network) -> Volume:
    session = network.session()
    planes = [
        logits(session, slices=plane[None])[0, 0] for plane in np.moveaxis(slices.data, -1, 1)
    ]
    return slices.with_data(special.expit(planes))


def lesion_probability(visit: Visit, priors: Volume, networks: list[Network]) -> Volume:
    """The mean over networks and views, on the grid of the visit's standardised FLAIR.

    Each network takes another view: a fold of cortex looks like a lesion from one side only.
    """
    flair, priors = visit.flair, priors.moved(visit.template_to_visit)
    assert flair is not None
    stacks = [network_slices(flair, visit.t1w, priors, axis) for axis in views(flair)]
    turns = zip(range(max(len(stacks), len(networks))), cycle(stacks), cycle(networks))
    opinions = [resample(_probability(s, network), flair.grid).data for _, s, network in turns]
    return flair.with_data(np.mean(opinions, axis=0))


def find_lesions(visit: Visit, priors: Volume, networks: list[Network]) -> Volume:
    """The likely pieces that are somewhere near certain: many of the others are false."""
    probability = lesion_probability(visit, priors, networks)
    likely, sure = probability.data > 0.5, probability.data > SURE
    return probability.with_data(ndimage.binary_propagation(sure, np.ones((3, 3, 3)), likely))
