"""The paper's features, the signs of slopes, and its two classifiers of them."""

import numpy as np

from bids_msresponse.stats.classifiers.forest import forest_scores
from bids_msresponse.stats.classifiers.svm import svm_scores

SIGN_CLASSIFIERS = {"svm": svm_scores, "ert": forest_scores}
FLAT = 1e-10
"""A slope this small is rounding error."""


def trajectories(slopes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return each slope's sign, summed over left and right (Kanber et al. 2019).

    Parameters
    ----------
    slopes : (period, measure) array
        With 0 where there is none.
    sides : (measure, region) array
        1 where the measure is a side of the region.

    Returns
    -------
    (period, region) int8 array, from -2 to 2
    """
    signs = (slopes > FLAT).astype(np.float32) - (slopes < -FLAT)
    return np.clip(signs @ sides.astype(np.float32), -2, 2).astype(np.int8)
