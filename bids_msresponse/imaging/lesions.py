"""Lesions in one visit, by 2D networks run on the FLAIR's own slices.

Without a FLAIR, a T2w or PDw takes its place throughout, with networks of its own.

The constants that shape the input are those that `training.lesions` trained the networks with.

References
----------
Ronneberger, Fischer and Brox (2015). U-Net: convolutional networks for biomedical image
segmentation. MICCAI.
"""

from itertools import cycle, islice

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage, special

from bids_msresponse.imaging.contrasts import FLAIR, T1W
from bids_msresponse.imaging.intensity import slice_axis
from bids_msresponse.imaging.network import Network, logits, scaled_intensity
from bids_msresponse.imaging.sampling import average_onto, resample
from bids_msresponse.imaging.template import WHITE, Pretrained, Tissue
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Grid, Volume

PIXEL_MM = 0.9  # That of the thick-slice training scans.
PIXEL_TOLERANCE = 0.15  # Pixels within this share of it are not resampled, which would blur them.
NEIGHBOUR_MM = 2.0  # To the slices below and above, or one slice if they are thicker.
BRIGHTEST = 3.0  # In units of typical brain.
THICKNESS_UNIT_MM = 6
MIN_BRAIN_PRIOR, MARGIN_PIXELS = 0.3, 4  # The slices are cropped to this.
SIZE_MULTIPLE = 8  # The networks halve a slice three times.
THIN_MM = 1.5  # With no thicker voxels, a scan can be sliced in any plane.
# The seed's probability was chosen on the three rated sets of `benchmarks.accuracy`. With it, about
# a fifth more of the lesions found on thin scans are real, at the same Dice.
SEED_PROBABILITY, EDGE_PROBABILITY = 0.8, 0.5
TOUCHING = np.ones((3, 3, 3))  # 26-connectivity: voxels that share a corner are one lesion.


def view_axes(flair: Volume) -> list[int]:
    """The axes to slice along: all three for a 3D acquisition, else only the scanner's."""
    return [2, 1, 0] if flair.grid.spacing.max() < THIN_MM else [slice_axis(flair)]


def _slice_grid(flair: Volume, axis: int, brain: np.ndarray) -> Grid:
    """That axis first, about `PIXEL_MM` in plane, around the (n, 3) points `brain`."""
    order = [axis, *(a for a in range(3) if a != axis)]
    spacing = flair.grid.spacing[order]
    wanted = np.array([max(spacing[0], PIXEL_MM), PIXEL_MM, PIXEL_MM])
    step = np.where(np.abs(wanted / spacing - 1) < PIXEL_TOLERANCE, 1, wanted / spacing)
    affine = flair.affine[:, [*order, 3]] @ np.diag([*step, 1])
    voxels = apply_affine(np.linalg.inv(affine), brain)
    margin = [0, MARGIN_PIXELS, MARGIN_PIXELS]
    first, last = np.floor(voxels.min(axis=0)) - margin, np.ceil(voxels.max(axis=0)) + margin
    # No slice lies beyond the slab.
    first[0] = max(first[0], 0)
    last[0] = min(last[0], (flair.data.shape[axis] - 1) // step[0])
    shape = (last - first + 1).astype(int)
    shape[1:] += -shape[1:] % SIZE_MULTIPLE
    return Grid(tuple(shape.tolist()), affine @ from_matvec(np.eye(3), first))


def network_slices(flair: Volume, t1w: Volume | None, priors: Volume, axis: int) -> Volume:
    """The networks' input, as (slice, row, column, 9).

    The channels are the FLAIR in this slice, the one below and the one above; the T1w; the priors
    of brain, white matter, ventricle and cortex; and the slice thickness.

    Parameters
    ----------
    flair, t1w
        Standardised, and aligned to each other.
    priors
        (x, y, z, tissue), in the scans' space.
    axis
        The FLAIR's axis that the slices are stacked along.
    """
    p = priors.data
    context = [
        1 - p[..., Tissue.OUTSIDE],
        p[..., WHITE].sum(axis=-1),
        p[..., Tissue.VENTRICLE],
        p[..., Tissue.CORTEX],
    ]
    grid = _slice_grid(flair, axis, priors.grid.points(context[0] > MIN_BRAIN_PRIOR))
    here = resample(flair, grid).data
    reach = max(round(NEIGHBOUR_MM / grid.spacing[0]), 1)
    index = np.arange(len(here))
    below, above = (np.take(here, index + step, axis=0, mode="clip") for step in (-reach, reach))
    anatomy = np.nan_to_num(average_onto(t1w, grid).data) if t1w else np.ones_like(here)
    scans = scaled_intensity(np.stack([here, below, above, anatomy], axis=-1), BRIGHTEST)
    location = resample(priors.with_data(np.stack(context, axis=-1)), grid).data
    thickness = np.full((*grid.shape, 1), grid.spacing[0] / THICKNESS_UNIT_MM, np.float32)
    return Volume(np.concatenate([scans, location, thickness], axis=-1), grid.affine)


def _predict(slices: Volume, network: Network) -> Volume:
    session = network.session()
    planes = [
        logits(session, slices=plane[None])[0, 0] for plane in np.moveaxis(slices.data, -1, 1)
    ]
    return slices.with_data(special.expit(planes))


def lesion_probability(
    flair: Volume, t1w: Volume | None, priors: Volume, networks: list[Network]
) -> Volume:
    """The mean over networks and views, on the FLAIR's grid. The inputs are `network_slices`'s.

    Each network takes another view: a fold of cortex looks like a lesion from one side only.
    """
    views = [network_slices(flair, t1w, priors, axis) for axis in view_axes(flair)]
    runs = islice(zip(cycle(views), cycle(networks)), max(len(views), len(networks)))
    predictions = [resample(_predict(view, network), flair.grid).data for view, network in runs]
    return flair.with_data(np.mean(predictions, axis=0))


def find_lesions(visit: Visit, pretrained: Pretrained) -> Volume:
    """The lesion mask on the grid of the visit's scan of its `lesion_contrast`.

    It is a hysteresis threshold of `lesion_probability`: a connected component above
    `EDGE_PROBABILITY` is kept if it somewhere passes `SEED_PROBABILITY`. Many others are false.
    """
    priors = pretrained.priors.moved(visit.template_to_visit)
    assert visit.lesion_contrast is not None
    scan, t1w = visit.scans[visit.lesion_contrast], visit.scans.get(T1W)
    on_flair = visit.lesion_contrast == FLAIR
    networks = pretrained.lesion_networks if on_flair else pretrained.t2w_lesion_networks
    probability = lesion_probability(scan, t1w, priors, networks)
    seeds, likely = probability.data > SEED_PROBABILITY, probability.data > EDGE_PROBABILITY
    return probability.with_data(ndimage.binary_propagation(seeds, TOUCHING, likely))
