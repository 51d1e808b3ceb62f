"""The paper's support vector machine (RBF, C = 10, balanced), for many splits of one data set.

It solves scikit-learn's problem by the same second-order SMO (Fan, Chen and Lin 2005). The kernel
is computed once for all splits, and identical rows of one class merge into one with a larger bound.
That is what makes the paper's search feasible: see the `search` part of ``benchmarks/speed.py``.
"""

import numba
import numpy as np

PENALTY = 10.0
"""C, from Kanber et al. 2019."""
TOLERANCE = 1e-3
"""On the optimality conditions, as in LIBSVM."""


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "arcp", "nsz"})
def _solve(kernel: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, float]:
    """Solve the dual problem, for a kernel with unit diagonal.

    It maximises ``y . c - c . K c / 2`` over signed coefficients c with ``sum(c) = 0`` and
    ``low <= c <= high``. Each step moves the pair (i, j) that gains most. `error` is the gradient,
    and the fit is done when no coefficient that can rise has a larger one than any that can fall.
    Returns the coefficients and the intercept.
    """
    n = len(low)
    coefficient, gain = np.zeros(n), np.empty(n)
    error = np.where(high > 0, 1.0, -1.0)
    top = bottom = 0.0
    for _ in range(1000 * n + 10_000):
        i, top, bottom = 0, -1e30, 1e30
        for k in range(n):
            rising = error[k] if coefficient[k] < high[k] else -1e30
            if rising > top:
                i, top = k, rising
            bottom = min(bottom, error[k] if coefficient[k] > low[k] else 1e30)
        if top - bottom < TOLERANCE:
            break
        for k in range(n):
            gap = max(top - error[k], 0.0) * (coefficient[k] > low[k])
            gain[k] = gap * gap / max(2.0 - 2.0 * kernel[i, k], 1e-12)
        j = np.argmax(gain)
        room_i, room_j = high[i] - coefficient[i], coefficient[j] - low[j]
        step = min((top - error[j]) / max(2.0 - 2.0 * kernel[i, j], 1e-12), room_i, room_j)
        coefficient[i] = high[i] if step == room_i else coefficient[i] + step
        coefficient[j] = low[j] if step == room_j else coefficient[j] - step
        for k in range(n):
            error[k] -= step * (kernel[i, k] - kernel[j, k])
    free = (coefficient > low + 1e-9) & (coefficient < high - 1e-9)
    return coefficient, error[free].mean() if free.any() else (top + bottom) / 2


@numba.njit(cache=True, nogil=True)
def _fit_splits(
    kernel: np.ndarray, point: np.ndarray, label: np.ndarray, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Fit and score each split. `point` is each row's place among the distinct rows of `kernel`."""
    scores = np.zeros(test.shape)
    for split in range(len(train)):
        rows = np.flatnonzero(train[split])
        positives = label[rows].sum()
        if positives == 0 or positives == len(rows):
            continue
        bound = np.zeros(2 * len(kernel))
        for row in rows:
            share = positives if label[row] else len(rows) - positives
            bound[2 * point[row] + label[row]] += PENALTY * len(rows) / (2 * share)
        used = np.flatnonzero(bound)
        at, positive = used // 2, used % 2
        block = np.empty((len(at), len(at)), np.float32)
        for a in range(len(at)):
            source, target = kernel[at[a]], block[a]
            for b in range(len(at)):
                target[b] = source[at[b]]
        coefficient, intercept = _solve(block, bound[used] * (positive - 1), bound[used] * positive)
        for row in np.flatnonzero(test[split]):
            total = intercept
            for a in range(len(at)):
                total += coefficient[a] * kernel[point[row], at[a]]
            scores[split, row] = total
    return scores


def svm_scores(
    features: np.ndarray, label: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Fit one machine for each split, with the kernel ``exp(-|x - x'|² / features)``.

    Parameters
    ----------
    features : (row, feature) array
    label : (row,) bool array
    train, test : (split, row) bool arrays
    seed : int
        Unused, since the fit is not random. It keeps the signature that of `forest_scores`.

    Returns
    -------
    (split, row) array
        Decision values for the test rows, and 0 elsewhere.
    """
    rows = np.ascontiguousarray(features)
    as_bytes = rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]
    _, first, point = np.unique(as_bytes, return_index=True, return_inverse=True)
    distinct = rows[first].astype(np.float32)
    kernel = distinct @ (2 * distinct.T)
    length = np.diag(kernel) / 2
    kernel -= length
    kernel -= length[:, None]
    kernel /= rows.shape[1]
    return _fit_splits(np.exp(kernel, out=kernel), point, label.astype(np.int64), train, test)
