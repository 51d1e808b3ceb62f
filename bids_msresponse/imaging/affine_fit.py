"""Affine transforms as parameters, and the fit of those to an image.

Alignments compare a fixed set of points inside the brain, so they are quick, repeat exactly, and
ignore whatever lies outside a thin slab instead of aligning to its edge.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import optimize
from scipy.spatial.transform import Rotation

from bids_msresponse.imaging.sampling import sample_with_gradient
from bids_msresponse.imaging.template import TEMPLATE_CENTRE
from bids_msresponse.imaging.volume import Volume

RIGID_PARAMETERS, AFFINE_PARAMETERS = 6, 12
BRAIN_RADIUS_MM = 60.0  # Parameters are scaled so that one unit moves the surface about 1 mm.
FINITE_DIFFERENCE_MM = 1e-5  # For the derivatives of `affine_from`.
# Of a cost near 1, per mm. The second leaves a fit within about 0.01 mm of its minimum.
ROUGH_GRADIENT, CONVERGED_GRADIENT = 1e-3, 2e-5
MAX_EVALUATIONS, LBFGS_MEMORY = 60, 20
MIN_OVERLAP = 0.3  # With a smaller share of its points inside the scan, a match means little.

Mismatch = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From a scan's (point,) values to a cost, and the cost's derivative with respect to each."""


class Fit(NamedTuple):
    """The parameters that were found, and their cost."""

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
        three shears above that diagonal. One unit of rotation is about a degree. Several sets,
        as (n, parameter), give (n, 4, 4).
    centre
        The (3,) point that only the translation moves.

    Examples
    --------
    >>> quarter_turn = affine_from(np.array([0, 0, 5, 0, 0, 30 * np.pi]), centre=np.zeros(3))
    >>> apply_affine(quarter_turn, [10, 0, 0]).round().astype(int)
    array([ 0, 10,  5])
    """
    p = np.zeros((*parameters.shape[:-1], AFFINE_PARAMETERS))
    p[..., : parameters.shape[-1]] = parameters
    stretch = np.exp(p[..., 6:9, None] / BRAIN_RADIUS_MM) * np.eye(3)
    stretch[..., [0, 0, 1], [1, 2, 2]] = p[..., 9:] / BRAIN_RADIUS_MM
    linear = Rotation.from_rotvec(p[..., 3:6] / BRAIN_RADIUS_MM).as_matrix() @ stretch
    affine = np.tile(np.eye(4), (*p.shape[:-1], 1, 1))
    affine[..., :3, :3], affine[..., :3, 3] = linear, centre + p[..., :3] - linear @ centre
    return affine


def nearest_rigid(transform: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The rigid (4, 4) transform that turns like `transform` and agrees with it at `centre`.

    Its rotation is that of the polar decomposition: U Vᵀ, where the linear part is U Σ Vᵀ.
    """
    u, _, vt = np.linalg.svd(transform[:3, :3])
    return from_matvec(u @ vt, apply_affine(transform, centre) - u @ vt @ centre)


@dataclass(frozen=True, eq=False)
class AffineProblem:
    """To minimise ``mismatch(scan(A(θ) p)) + |w (θ - θ₀)|²`` over the θ of `affine_from`.

    Attributes
    ----------
    scan
        Its edges extend, so that the cost has no step where a point leaves it.
    points : (point, 3)
        p, in the world of `scan`.
    prior_mean, prior_weights : (parameter,)
        θ₀ and w.
    """

    scan: Volume
    points: np.ndarray
    mismatch: Mismatch
    centre: np.ndarray
    prior_mean: np.ndarray | float = 0.0
    prior_weights: np.ndarray | float = 0.0

    def cost_and_gradient(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost at (parameter,) values, and its (parameter,) gradient.

        The chain rule runs from the sampled values, through their positions in voxels, to the
        entries of the affine. Only those entries' derivatives are finite differences.
        """
        # The first row is θ itself. Each other row is a small step along one parameter.
        steps = FINITE_DIFFERENCE_MM * np.eye(len(parameters) + 1, len(parameters), -1)
        to_voxel = np.linalg.inv(self.scan.affine) @ affine_from(parameters + steps, self.centre)
        sampled = sample_with_gradient(self.scan, self.points, to_voxel[0])
        cost, by_value = self.mismatch(sampled[0].astype(float))
        by_voxel = sampled[1:] * by_value
        by_entry = np.column_stack([by_voxel @ self.points, by_voxel.sum(axis=1)])
        entries = (to_voxel[1:, :3] - to_voxel[0, :3]) / FINITE_DIFFERENCE_MM
        offset = self.prior_weights * (parameters - self.prior_mean)
        gradient = np.tensordot(entries, by_entry) + 2 * self.prior_weights * offset
        return cost + offset @ offset, gradient

    def solve(self, start: np.ndarray, tolerance: float = ROUGH_GRADIENT) -> Fit:
        """The nearest minimum, by L-BFGS, until no part of the gradient is over `tolerance`."""
        options = {"gtol": tolerance, "ftol": 0, "maxfun": MAX_EVALUATIONS, "maxcor": LBFGS_MEMORY}
        found = optimize.minimize(
            self.cost_and_gradient, start, jac=True, method="L-BFGS-B", options=options
        )
        return Fit(found.x, float(found.fun))
