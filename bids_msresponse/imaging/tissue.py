"""Tissue classes from one scan, by a 3D network that also sees the atlas's priors."""

import numpy as np
from scipy import ndimage

from bids_msresponse.imaging.network import Network, logits
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume, smooth

BRIGHTEST = 2.5


def network_image(aligned: np.ndarray) -> np.ndarray:
    """The two input channels for a standardised scan that is NaN outside its slab."""
    covered = np.isfinite(aligned)
    image = np.where(covered, 2 * np.clip(aligned, 0, BRIGHTEST) - 2, 0)
    return np.stack([image, 1 - covered]).astype(np.float32)


def tissue_probabilities(aligned: np.ndarray, priors: Volume, network: Network) -> np.ndarray:
    """(x, y, z, tissue) on `GRID`. Beyond the slab, the network continues from the priors."""
    context = np.moveaxis(priors.data, -1, 0)
    cells = logits(network.session(), image=network_image(aligned)[None], priors=context[None])[0]
    cells = cells.reshape(*priors.grid.shape, 2, 2, 2, len(Tissue)).transpose(0, 3, 1, 4, 2, 5, 6)
    # Logits stay within a few tens, so the exponential needs no shift.
    odds = cells.reshape(*GRID.shape, len(Tissue))
    np.exp(np.minimum(odds, 80, out=odds), out=odds)
    odds /= (odds @ np.ones(len(Tissue), np.float32))[..., None]
    return odds


def brain_mask(probabilities: Volume) -> Volume:
    """The brain in one piece, with its ventricles and narrow sulci."""
    inside = probabilities.with_data(1 - probabilities.data[..., Tissue.OUTSIDE])
    pieces, _ = ndimage.label(smooth(inside, 1.5).data > 0.35)
    largest = 1 + np.argmax(np.bincount(pieces.ravel(), minlength=2)[1:])
    outside, _ = ndimage.label(pieces != largest)
    return probabilities.with_data(outside != outside[0, 0, 0])
