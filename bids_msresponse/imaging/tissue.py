"""Tissue classes from one scan, by a 3D U-Net that also sees the atlas's priors.

References
----------
Billot et al. (2023). SynthSeg: segmentation of brain MRI scans of any contrast and resolution
without retraining. Med Image Anal 86, 102789. `training.tissue` likewise trains on synthetic scans.
"""

import numpy as np
from scipy import ndimage

from bids_msresponse.imaging.network import Network, logits, scaled_intensity
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume, smooth

BRIGHTEST = 2.5  # In units of typical brain, as in training.
MAX_LOGIT = 80  # Its exponential, and the sum of 16 such, still fit in single precision.
MASK_BLUR_MM, MASK_PROBABILITY = 1.5, 0.35  # Cut below a half, the blur closes narrow sulci.


def network_image(aligned: np.ndarray) -> np.ndarray:
    """The network's input, (2, x, y, z): the intensity, and 1 where the scan has none.

    `aligned` is a standardised scan on `GRID` or a patch of it, and NaN outside its slab.
    """
    covered = np.isfinite(aligned)
    image = np.where(covered, scaled_intensity(aligned, BRIGHTEST), 0)
    return np.stack([image, 1 - covered]).astype(np.float32)


def tissue_probabilities(aligned: np.ndarray, priors: Volume, network: Network) -> np.ndarray:
    """(x, y, z, tissue) on `GRID`. Beyond the slab, the network continues from the priors.

    Parameters
    ----------
    aligned
        A standardised scan on `GRID`, NaN outside its slab.
    priors
        (x, y, z, tissue) on `COARSE_GRID`.
    """
    context = np.moveaxis(priors.data, -1, 0)
    cells = logits(network.session(), image=network_image(aligned)[None], priors=context[None])[0]
    # Each 2 mm cell holds the logits of its 2 x 2 x 2 voxels.
    cells = cells.reshape(*priors.grid.shape, 2, 2, 2, len(Tissue)).transpose(0, 3, 1, 4, 2, 5, 6)
    # A softmax in place: SciPy's would make copies of these 375 MB.
    odds = cells.reshape(*GRID.shape, len(Tissue))
    np.exp(np.minimum(odds, MAX_LOGIT, out=odds), out=odds)
    odds /= (odds @ np.ones(len(Tissue), np.float32))[..., None]
    return odds


def brain_mask(probabilities: Volume) -> Volume:
    """From (x, y, z, tissue) probabilities: the brain's largest component, with holes filled."""
    inside = probabilities.with_data(1 - probabilities.data[..., Tissue.OUTSIDE])
    components, _ = ndimage.label(smooth(inside, MASK_BLUR_MM).data > MASK_PROBABILITY)
    largest = 1 + np.argmax(np.bincount(components.ravel(), minlength=2)[1:])
    outside, _ = ndimage.label(components != largest)
    return probabilities.with_data(outside != outside[0, 0, 0])
