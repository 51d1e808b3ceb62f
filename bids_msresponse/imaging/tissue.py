"""Tissue classes from one scan, by a 3D U-Net that also sees the atlas's priors.

References
----------
Billot et al. (2023). SynthSeg: segmentation of brain MRI scans of any contrast and resolution
without retraining. Med Image Anal 86, 102789. `training.tissue` likewise trains on synthetic scans.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse

from bids_msresponse.imaging.network import Network, logits, scaled_intensity
from bids_msresponse.imaging.sampling import smooth
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume

BRIGHTEST = 2.5  # In units of typical brain, as in training.
MAX_LOGIT = 80  # Its exponential, and the sum of 16 such, still fit in single precision.
MIN_PROBABILITY = 0.02  # Smaller ones are dropped, which keeps a segmentation sparse.
REACH_CELLS = 2  # Brain is looked for this far beyond where any of the atlas's brains had it.
CELLS_AT_ONCE = 4096  # Their logits fit in the processor's cache.
MASK_BLUR_MM, MASK_PROBABILITY = 1.5, 0.35  # Cut below a half, the blur closes narrow sulci.


@dataclass(frozen=True, eq=False)
class Segmentation:
    """What the voxels of `GRID` are made of."""

    probabilities: sparse.csr_array
    """(tissue, flat voxel). The row of `Tissue.OUTSIDE`, which is all the rest, is empty."""

    @classmethod
    def certain(cls, classes: np.ndarray) -> "Segmentation":
        """From (x, y, z) classes."""
        voxels = np.flatnonzero(classes)
        entries = np.ones(len(voxels), np.float32), (classes.ravel()[voxels], voxels)
        return cls(sparse.csr_array(entries, (len(Tissue), classes.size)))

    def share(self, tissues: Sequence[Tissue] = tuple(Tissue)) -> Volume:
        """The probability of any of those tissues; by default, of the brain and its ventricles."""
        wanted = np.isin(np.arange(len(Tissue)), tissues).astype(np.float32)
        return Volume((wanted @ self.probabilities).reshape(GRID.shape), GRID.affine)

    @cached_property
    def classes(self) -> np.ndarray:
        """(x, y, z): the likeliest tissue."""
        highest = 1 - self.share().data.ravel()
        classes = np.zeros(len(highest), np.uint8)
        for tissue, row in enumerate(self.probabilities):
            likelier = row.data > highest[row.indices]
            voxels = row.indices[likelier]
            highest[voxels], classes[voxels] = row.data[likelier], tissue
        return classes.reshape(GRID.shape)

    def weighted(self, weights: np.ndarray) -> sparse.csr_array:
        """`probabilities` times (x, y, z) weights."""
        scaled = self.probabilities.copy()
        scaled.data *= weights.ravel()[scaled.indices]
        scaled.eliminate_zeros()
        return scaled


def network_image(aligned: np.ndarray) -> np.ndarray:
    """The network's input, (2, x, y, z): the intensity, and 1 where the scan has none.

    `aligned` is a standardised scan on `GRID` or a patch of it, and NaN outside its slab.
    """
    unseen = np.isnan(aligned)
    image = np.array([scaled_intensity(aligned, BRIGHTEST), unseen], np.float32)
    image[0][unseen] = 0
    return image


def segment(aligned: np.ndarray, priors: Volume, network: Network) -> Segmentation:
    """The network's segmentation. Beyond the slab, it continues from the priors.

    Parameters
    ----------
    aligned
        A standardised scan on `GRID`, NaN outside its slab.
    priors
        (x, y, z, tissue) on `COARSE_GRID`.
    """
    near = ndimage.binary_dilation(priors.data[..., Tissue.OUTSIDE] < 1, iterations=REACH_CELLS)
    inputs = {
        "image": network_image(aligned)[None],
        "priors": np.moveaxis(priors.data, -1, 0)[None],
    }
    by_cell = logits(network.session(), **inputs, cells=np.flatnonzero(near))
    # Each 2 mm cell holds the logits of its 2 x 2 x 2 voxels.
    corners = np.ravel_multi_index(tuple(2 * i for i in np.nonzero(near)), GRID.shape)
    offsets = np.ravel_multi_index(tuple(np.indices((2, 2, 2)).reshape(3, -1)), GRID.shape)
    entries = []
    for first in range(0, len(corners), CELLS_AT_ONCE):
        some = slice(first, first + CELLS_AT_ONCE)
        odds = np.exp(np.minimum(by_cell[some].reshape(-1, len(Tissue)), MAX_LOGIT))
        odds /= (odds @ np.ones(len(Tissue), np.float32))[:, None]
        odds[:, Tissue.OUTSIDE] = 0
        kept = np.flatnonzero(odds > MIN_PROBABILITY)
        row, tissue = np.divmod(kept.astype(np.int32), len(Tissue))
        voxels = (corners[some, None] + offsets).astype(np.int32).ravel()
        entries.append((odds.ravel()[kept], tissue, voxels[row]))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return Segmentation(sparse.csr_array((values, (rows, columns)), (len(Tissue), aligned.size)))


def brain_mask(segmentation: Segmentation) -> Volume:
    """The brain's largest component, with holes filled."""
    inside = smooth(segmentation.share(), MASK_BLUR_MM).data > MASK_PROBABILITY
    components, _ = ndimage.label(inside)
    largest = 1 + np.argmax(np.bincount(components[inside], minlength=2)[1:])
    # Of all that is not that component, only the part that reaches the grid's corner is outside.
    ndimage.label(components != largest, output=components)
    return Volume(components != components[0, 0, 0], GRID.affine)
