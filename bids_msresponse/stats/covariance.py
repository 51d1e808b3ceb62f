"""The covariance of more measures than there are patients, and a limit on outliers' influence."""

import numpy as np

from bids_msresponse.stats.arrays import NEGLIGIBLE, divide

OUTLYING_TIMES_90TH_CENTILE = 5.0
"""Generous on purpose: lesions arrive in jumps, and winsorising a skewed measure moves its mean."""
MIN_EIGENVALUE = 0.02
"""Of a correlation matrix. Measures that repeat each other must not amplify rounding error."""


def winsorising_limits(noise: np.ndarray) -> np.ndarray:
    """Return, for each column of (row, measure) `noise`, the size past which a value is outlying.

    The scale is the 90th centile of the absolute values that are not 0, so it suits a measure that
    rarely moves, and a few outliers do not raise it.
    """
    size = np.sort(np.abs(noise), axis=0)
    nonzero = np.count_nonzero(size, axis=0)
    centile = np.minimum(len(size) - nonzero + (0.9 * (nonzero - 1)).astype(int), len(size) - 1)
    return OUTLYING_TIMES_90TH_CENTILE * size[centile, np.arange(size.shape[1])]


def winsorised(noise: np.ndarray) -> np.ndarray:
    """Return (row, measure) `noise` with outlying values brought back to `winsorising_limits`."""
    limit = winsorising_limits(noise)
    return np.clip(noise, -limit, limit)


def count_spikes(eigenvalues: np.ndarray, degrees_of_freedom: float) -> int:
    """Return how many of the ascending `eigenvalues` stand out from sampling error.

    The p eigenvalues of pure noise with variance v, from n degrees of freedom, end at
    ``v * (1 + sqrt(p / n))**2`` (Marchenko and Pastur 1967). Those above that edge are the spikes
    of Johnstone's (2001) model.
    """
    bulk = len(eigenvalues)
    while bulk > 1 and len(eigenvalues) - bulk < degrees_of_freedom / 2:
        edge = eigenvalues[:bulk].mean() * (1 + np.sqrt(bulk / degrees_of_freedom)) ** 2
        if eigenvalues[bulk - 1] <= edge:
            break
        bulk -= 1
    return len(eigenvalues) - bulk


def _spectrum(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all eigenvalues of ``rows.T @ rows``, ascending, and the last `len(rows)` vectors.

    With a fine atlas there are far fewer rows than measures, and their own products are quicker.
    """
    count, size = rows.shape
    if count >= size:
        return np.linalg.eigh(rows.T @ rows)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    values = np.maximum(values, 0)
    return np.pad(values, (size - count, 0)), divide(rows.T @ vectors, np.sqrt(values))


def whitener(
    noise: np.ndarray, degrees_of_freedom: float, holds_effect: bool = False
) -> np.ndarray:
    """Return a matrix W with ``W @ W.T`` the inverse of a shrunken covariance of `noise`.

    The spikes of the correlation matrix, which are shared modes such as a whole brain measured too
    large, keep their variance. The other eigenvalues are shrunk linearly to their mean, by as much
    as sampling alone would have spread them, as in Ledoit and Wolf (2004). scikit-learn's
    estimator shrinks the spikes too, which would let a scanner's shared error back in.

    Parameters
    ----------
    noise : (row, measure) array
        Residuals, with mean 0.
    degrees_of_freedom : float
        Of those residuals.
    holds_effect : bool
        Whether the treatment's effect is still in `noise`. A strong one is then itself a spike,
        so all eigenvalues shrink alike; otherwise a stronger effect would count for less.

    Returns
    -------
    (measure, measures that vary) array
        Rows like those of `noise`, times this, have about unit covariance. A measure that never
        varies gets no weight.
    """
    degrees_of_freedom = max(degrees_of_freedom, 1.0)
    sd = np.sqrt(np.square(noise).sum(axis=0) / degrees_of_freedom)
    varies = sd > NEGLIGIBLE
    result = np.zeros((len(sd), max(varies.sum(), 1)))
    if not varies.any():
        return result
    values, vectors = _spectrum(noise[:, varies] / (sd[varies] * np.sqrt(degrees_of_freedom)))
    spikes = 0 if holds_effect else count_spikes(values, degrees_of_freedom)
    bulk = values[: len(values) - spikes]
    sampling_variance = bulk.mean() ** 2 * (len(bulk) - 1) / degrees_of_freedom
    bulk += min(float(divide(sampling_variance, bulk.var())), 1) * (bulk.mean() - bulk)
    gains = np.maximum(values, MIN_EIGENVALUE) ** -0.5
    # Directions that `vectors` lack have the smallest eigenvalue, and so the first gain.
    inverse_root = vectors * (gains[-vectors.shape[1] :] - gains[0]) @ vectors.T
    inverse_root[np.diag_indices_from(inverse_root)] += gains[0]
    result[varies] = inverse_root / sd[varies, None]
    return result
