"""Each scan's scale and smooth distortion, read from the skull, which does not change.

References
----------
Smith et al. (2002). Accurate, robust, and automated longitudinal and cross-sectional brain change
analysis. NeuroImage 17, 479-489: the skull as the constraint on scale.

Janke, Zhao, Cowin, Galloway and Doddrell (2004). Use of spherical harmonic deconvolution methods to
compensate for nonlinear gradient effects on MRI images. Magn Reson Med 52, 115-122.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import linalg

from bids_msresponse.imaging.comparison import Comparison, PackedImage, SamplePoints
from bids_msresponse.imaging.cranium import Cranium, outward_normals
from bids_msresponse.imaging.harmonisation import interior, match_resolution
from bids_msresponse.imaging.intensity import slice_axis
from bids_msresponse.imaging.template import HEAD_GRID, TEMPLATE_CENTRE
from bids_msresponse.imaging.volume import Volume

IMAGE_GRID = HEAD_GRID.respaced(4 / 3)
EXTRA_BLUR_MM = 0.7
# The shell that is compared starts this far from the brain, plus this share of a slice's thickness
# along the surface's normal, so that atrophy moves nothing in it. It ends short of the skin.
CLEAR_OF_BRAIN_MM, CLEAR_SLICES, SKULL_MM = 2.0, 0.5, 6.0
EDGE_CELLS = 2  # Of the grid are left out, so that a displaced point stays within it.
MIN_POINTS = 5000  # A tenth of the shell.
ITERATIONS = 8
UNIT_MM = 100.0  # Of position in the polynomials, so a coefficient is a displacement that far out.
POWERS = np.array(sorted((p for p in np.ndindex(4, 4, 4) if sum(p) <= 3), key=sum))
# The prior standard deviations in mm, by degree. Only those of the higher degrees matter: they hold
# the field where a slab leaves the skull unseen.
HARMONIC_SD_MM = (10.0, 2.0, 0.5, 0.5)
POINTS_PER_ERROR = 100  # Neighbouring residuals share their error, which makes the data count less.


def monomials(points: np.ndarray) -> np.ndarray:
    """(term, point): xⁱ yʲ zᵏ for each row of `POWERS`."""
    scaled = ((points - TEMPLATE_CENTRE) / UNIT_MM).T.astype(np.float32)
    x, y, z = ([np.ones_like(a), a, a * a, a * a * a] for a in scaled)
    return np.array([x[i] * y[j] * z[k] for i, j, k in POWERS])


def _differentiation(axis: int) -> np.ndarray:
    """The (term, term) matrix that takes a row of coefficients to its derivative's, per unit."""
    lowered = POWERS - np.eye(3, dtype=int)[axis]
    return POWERS[:, [axis]] * (lowered[:, None] == POWERS).all(axis=2)


@cache
def _basis() -> np.ndarray:
    """(field, axis, term): the distortions that are fitted, each times its prior deviation.

    A gradient coil's field obeys Laplace's equation, so along each axis they are the harmonic
    polynomials, whose values on the skull settle those within it. Other cubics would read a
    thicker scalp as a change deep in the brain.
    """
    slopes = [_differentiation(axis) for axis in range(3)]
    laplacian, fields = sum(slope @ slope for slope in slopes), []
    for degree, sd_mm in enumerate(HARMONIC_SD_MM):
        terms = np.eye(len(POWERS))[POWERS.sum(axis=1) == degree]
        for harmonic in linalg.null_space((terms @ laplacian).T).T @ terms:
            fields += [sd_mm * np.outer(axis, harmonic) for axis in np.eye(3)]
    return np.array(fields)


@dataclass(frozen=True, eq=False)
class Distortion:
    """A cubic displacement s, from the mean skull's points to one scan's."""

    coefficients: np.ndarray
    """(axis, term) in mm, of the monomials in `POWERS`."""

    def at(self, points: np.ndarray) -> np.ndarray:
        """(3, n) displacements in mm, at (n, 3) points."""
        return self.coefficients.astype(np.float32) @ monomials(points)

    def volume_ratio(self, points: np.ndarray) -> float:
        """The mean of ``det(I + ∇s)`` over (n, 3) points."""
        slopes = np.array([self.coefficients @ _differentiation(axis) for axis in range(3)])
        jacobians = np.moveaxis(slopes @ monomials(points), -1, 0) / UNIT_MM
        return float(np.linalg.det(np.eye(3) + jacobians).mean())

    def nonlinear_mm(self, points: np.ndarray) -> float:
        """The root mean square, over (n, 3) points, of what no affine transform explains."""
        design, moved = np.column_stack([points, np.ones(len(points))]), self.at(points).T
        residuals = moved - design @ np.linalg.lstsq(design, moved)[0]
        return float(np.sqrt(np.square(residuals).sum(axis=1).mean()))


NO_DISTORTION = Distortion(np.zeros((3, len(POWERS))))


@cache
def rigid_motions() -> list[Distortion]:
    """Three translations and three infinitesimal rotations, each of about 1 mm."""
    constant = POWERS.sum(axis=1) == 0
    linear = np.array([np.equal(POWERS, power).all(axis=1) for power in np.eye(3, dtype=int)])
    shifts = [np.outer(axis, constant) for axis in np.eye(3)]
    turns = [np.cross(axis, np.eye(3)).T @ linear for axis in np.eye(3)]
    return list(map(Distortion, shifts + turns))


def _shell(cranium: Cranium, scans: list[Volume]) -> np.ndarray:
    """The mask, on `HEAD_GRID`, of the skull where no scan's slices blur the brain into it."""
    from_brain = cranium.from_brain.data
    shell = (from_brain > CLEAR_OF_BRAIN_MM) & (cranium.from_skull.data < SKULL_MM)
    shell &= np.pad(np.ones(np.subtract(shell.shape, 2 * EDGE_CELLS), bool), EDGE_CELLS)
    slices_mm = np.array([scan.affine[:3, slice_axis(scan)] for scan in scans])
    reach_mm = np.abs(outward_normals(cranium.from_brain, shell) @ slices_mm.T).max(axis=1)
    shell[shell] = from_brain[shell] > CLEAR_OF_BRAIN_MM + CLEAR_SLICES * reach_mm
    return shell


def measure_distortion(scans: list[Volume], cranium: Cranium) -> list[Distortion]:
    """Register the skulls in a patient's scans of one contrast to their mean.

    Scan v has the displacement ``sᵥ = Σₖ cᵥₖ ψₖ``, with ψ the fields of `_basis`. The c minimise

        Σᵥ Σₚ w(p) [Iᵥ(p + sᵥ(p)) - M(p)]² / (n σ²)  +  Σᵥ |cᵥ|²,      subject to  Σᵥ cᵥ = 0,

    over the points p of the skull. I, M and w are as in `Comparison`, σ² is its `noise`, and n is
    `POINTS_PER_ERROR`. Scans that share too little of the skull get `NO_DISTORTION`.

    Parameters
    ----------
    scans
        Whole heads, standardised, and rigidly aligned in the patient's space.
    """
    if len(scans) < 2:
        return [NO_DISTORTION] * len(scans)
    shell = _shell(cranium, scans)
    seen = np.array([interior(scan, HEAD_GRID, stripped=False)[shell] for scan in scans])
    if (seen.sum(axis=0) > 1).sum() < MIN_POINTS:
        return [NO_DISTORTION] * len(scans)
    points = SamplePoints(HEAD_GRID, shell, IMAGE_GRID.spacing[0])
    fields = (_basis() @ monomials(points.mm)).astype(np.float32)
    parameters = np.zeros((len(scans), len(fields)), np.float32)
    images = [PackedImage(i, points) for i in match_resolution(scans, EXTRA_BLUR_MM, IMAGE_GRID)]
    for iteration in range(ITERATIONS):
        displacements = list(np.tensordot(parameters, fields, 1))
        if iteration in (0, ITERATIONS // 2):  # The mean sharpens as the skulls come together.
            comparison = Comparison(images, points, seen, displacements)
            design = (fields * comparison.unexplained(comparison.gradient)).sum(axis=1)
        residuals = comparison.residuals(displacements)
        precision = 1 / (POINTS_PER_ERROR * comparison.noise(residuals))
        weighted = design * (precision * comparison.robust_weights(residuals))
        for own, row, used in zip(parameters, residuals, comparison.seen, strict=True):
            hessian = ((weighted * used) @ design.T).astype(float) + np.eye(len(own))
            own -= np.linalg.solve(hessian, weighted @ row + own)
        parameters -= parameters.mean(axis=0)
    return [Distortion(np.tensordot(own, _basis(), 1)) for own in parameters]
