"""Covariance of more measures than there are patients, and a limit on outliers' pull."""

import numpy as np

from bids_msresponse.stats.series import ratio

# Generous on purpose. Lesions arrive in jumps, and clipping a skewed measure shifts its mean.
WILD_TIMES_90TH_CENTILE = 5.0
MIN_EIGENVALUE = 0.02  # Of a correlation matrix: duplicated measures must not amplify rounding.


def clip_limits(noise: np.ndarray) -> np.ndarray:
    """Per column, the size past which a value is wild.

    The scale is the 90th centile of the values that are not 0, so it suits a measure that rarely
    moves and ignores a few wild values.
    """
    size = np.sort(np.abs(noise), axis=0)
    moving = np.count_nonzero(size, axis=0)
    at = np.minimum(len(size) - moving + (0.9 * (moving - 1)).astype(int), len(size) - 1)
    return WILD_TIMES_90TH_CENTILE * size[at, np.arange(size.shape[1])]


def spikes(eigenvalues: np.ndarray, freedom: float) -> int:
    """How many of the (ascending) eigenvalues stand above the Marchenko-Pastur edge of the rest."""
    bulk = len(eigenvalues)
    while bulk > 1 and len(eigenvalues) - bulk < freedom / 2:
        edge = eigenvalues[:bulk].mean() * (1 + np.sqrt(bulk / freedom)) ** 2
        if eigenvalues[bulk - 1] <= edge:
            break
        bulk -= 1
    return len(eigenvalues) - bulk


def _spectrum(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All eigenvalues of `rows.T @ rows`, ascending, and the vectors of the last `len(rows)`.

    With a fine atlas there are far fewer rows than measures, and their own products are quicker.
    """
    count, size = rows.shape
    if count >= size:
        return np.linalg.eigh(rows.T @ rows)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    values = np.maximum(values, 0)
    return np.pad(values, (size - count, 0)), ratio(rows.T @ vectors, np.sqrt(values))


def whitener(noise: np.ndarray, freedom: float, holds_effect: bool = False) -> np.ndarray:
    """A matrix that gives rows like those of `noise` about unit covariance; constants get weight 0.

    Shared modes, such as a whole brain measured too large, keep their variance. The remaining
    eigenvalues are shrunk to their mean by as much as sampling alone would have spread them. If
    `noise` still holds the effect, a strong one is itself a shared mode: all eigenvalues then
    shrink alike, or a stronger effect would weigh less than noise.
    """
    freedom = max(freedom, 1.0)
    sd = np.sqrt(np.square(noise).sum(axis=0) / freedom)
    live = sd > 1e-12
    out = np.zeros((len(sd), max(live.sum(), 1)))
    if not live.any():
        return out
    values, vectors = _spectrum(noise[:, live] / (sd[live] * np.sqrt(freedom)))
    bulk = values if holds_effect else values[: len(values) - spikes(values, freedom)]
    by_chance = bulk.mean() ** 2 * (len(bulk) - 1) / freedom
    bulk += min(float(ratio(by_chance, bulk.var())), 1) * (bulk.mean() - bulk)
    gains = np.maximum(values, MIN_EIGENVALUE) ** -0.5
    # Directions that `vectors` lack have the smallest eigenvalue, and so the first gain.
    white = vectors * (gains[-vectors.shape[1] :] - gains[0]) @ vectors.T
    white[np.diag_indices_from(white)] += gains[0]
    out[live] = white / sd[live, None]
    return out
