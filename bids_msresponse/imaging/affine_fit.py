"""Affine transforms as parameters, and the least-squares fit of those.

Alignments compare a fixed set of points inside the brain, so they take about a second, repeat
exactly, and ignore whatever lies outside a thin slab instead of aligning to its edge.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from bids_msresponse.imaging.template import TEMPLATE_CENTRE

RIGID_PARAMETERS, AFFINE_PARAMETERS = 6, 12
BRAIN_RADIUS_MM = 60.0  # Parameters are scaled so that one unit moves the surface about 1 mm.
FINITE_DIFFERENCE_MM = 0.1  # Large enough to see past the kinks of trilinear interpolation.
CONVERGED_MM = 0.02
STEP_LENGTHS = (0.5, 1, 2, 4, 8, 16)
POLISH_MM, POLISH_STEPS = 0.5, 10  # Differences this wide see a smooth cost.
MIN_OVERLAP = 0.3  # With a smaller share of its points inside the scan, a match means little.

Residuals = Callable[[np.ndarray], np.ndarray]


class Fit(NamedTuple):
    """The parameters that were found, and their residuals' sum of squares."""

    parameters: np.ndarray
    cost: float


class Alignment(NamedTuple):
    """A (4, 4) transform from fixed to moving points, and the share of variance it explains."""

    transform: np.ndarray
    match: float


def affine_from(parameters: np.ndarray, centre: np.ndarray = TEMPLATE_CENTRE) -> np.ndarray:
    """The (4, 4) affine ``p -> R S (p - centre) + centre + t``.

    Parameters
    ----------
    parameters
        Up to 12, of which the missing ones are 0: the translation t in mm; then, each times
        `BRAIN_RADIUS_MM`, the rotation vector of R, the logarithms of the diagonal of S, and the
        three shears above that diagonal. One unit of rotation is about a degree.
    centre
        The (3,) point that only the translation moves.

    Examples
    --------
    >>> quarter_turn = affine_from(np.array([0, 0, 5, 0, 0, 30 * np.pi]), centre=np.zeros(3))
    >>> apply_affine(quarter_turn, [10, 0, 0]).round().astype(int)
    array([ 0, 10,  5])
    """
    p = np.pad(parameters, (0, AFFINE_PARAMETERS - len(parameters)))
    stretch = np.diag(np.exp(p[6:9] / BRAIN_RADIUS_MM))
    stretch[np.triu_indices(3, 1)] = p[9:] / BRAIN_RADIUS_MM
    linear = Rotation.from_rotvec(p[3:6] / BRAIN_RADIUS_MM).as_matrix() @ stretch
    return from_matvec(linear, centre + p[:3] - linear @ centre)


def nearest_rigid(transform: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The rigid (4, 4) transform that turns like `transform` and agrees with it at `centre`.

    Its rotation is that of the polar decomposition: U Vᵀ, where the linear part is U Σ Vᵀ.
    """
    u, _, vt = np.linalg.svd(transform[:3, :3])
    return from_matvec(u @ vt, apply_affine(transform, centre) - u @ vt @ centre)


def gauss_newton(residuals: Residuals, start: np.ndarray, max_iterations: int) -> Fit:
    """Minimise ``|r(p)|²`` by steps ``-(JᵀJ)⁻¹ Jᵀ r``, with J from forward differences.

    Such steps fall short where images differ in more than pose, so each is doubled for as long as
    that helps. SciPy's `least_squares` only ever shortens them.
    """
    p, current = start, residuals(start)
    identity = np.eye(len(p))
    for _ in range(max_iterations):
        nudges = FINITE_DIFFERENCE_MM * identity
        jacobian = np.array([(residuals(p + d) - current) / FINITE_DIFFERENCE_MM for d in nudges])
        step = -np.linalg.solve(jacobian @ jacobian.T + 1e-9 * identity, jacobian @ current)
        previous = p
        for length in STEP_LENGTHS:
            trial = residuals(previous + length * step)
            if trial @ trial >= current @ current:
                break
            p, current = previous + length * step, trial
        if np.abs(p - previous).max() < CONVERGED_MM:
            break
    return Fit(p, float(current @ current))


def polish(residuals: Residuals, start: np.ndarray) -> np.ndarray:
    """The parameters near `start` at which the gradient of ``|r(p)|²`` vanishes, by Newton steps.

    `gauss_newton` stops anywhere within some tenths of a millimetre of them, and the last digits
    of a header decide where. This ends at one point. Derivatives are central differences, and the
    Hessian is that at `start`, which is returned if the cost has no minimum there.
    """
    nudges = POLISH_MM * np.eye(len(start))

    def cost(p: np.ndarray) -> float:
        return float(np.square(residuals(p)).sum())

    def gradient(p: np.ndarray) -> np.ndarray:
        return np.array([cost(p + d) - cost(p - d) for d in nudges]) / (2 * POLISH_MM)

    hessian = np.array([gradient(start + d / 2) - gradient(start - d / 2) for d in nudges])
    hessian = (hessian + hessian.T) / (2 * POLISH_MM)
    if np.linalg.eigvalsh(hessian).min() <= 0:
        return start
    p = start
    for _ in range(POLISH_STEPS):
        p = p - np.linalg.solve(hessian, gradient(p))
    return p if cost(p) <= max(cost(start + d) for d in nudges) else start
