"""Each visit's small deformation from the patient's mean anatomy: a groupwise registration.

All visits are registered at once to their own running mean. No visit is a reference and time plays
no part, so neither can bend a trajectory.
"""

from dataclasses import dataclass, field
from operator import methodcaller

import numpy as np
from scipy import linalg, ndimage, sparse

from bids_msresponse.imaging.channels import Channel, is_mixed
from bids_msresponse.imaging.comparison import Comparison, PackedImage, SamplePoints
from bids_msresponse.imaging.cranium import distance_from_brain
from bids_msresponse.imaging.displacement_basis import DisplacementBasis
from bids_msresponse.imaging.harmonisation import interior, match_resolution
from bids_msresponse.imaging.ruler import Distortion, monomials, rigid_motions
from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import COARSE_GRID, GRID
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.parallel import in_threads

WARP_GRID = GRID.respaced(4.0)  # Displacements are kept on it. Volumes do not come from it.
EXTRA_BLUR_MM = 0.45  # Beyond the least sharp scan's, against noise.
ITERATIONS, MOMENTUM = 8, 0.3  # A region then lies within about 0.01% of where the fit would end.
# Lesions are widened by about 2 mm: blurred by this deviation, and cut at a low share.
LESION_MARGIN_SD_MM, MARGIN_SHARE = 1.5, 0.05
# Scans are compared up to a cell beyond the brain, which holds the whole of its blurred edge. Those
# of unlike contrast stop two cells short of that, clear of bone and dura.
BEYOND_BRAIN_CELLS, MIXED_MARGIN_CELLS = 1, 2
# The weight of the penalty, over the images' mean squared gradient. So scaled, it takes the same
# share of a change whatever the contrast and the slices. See "Change" in the manual's benchmarks.
STIFFNESS = 150.0
SPARSE_STRIDE = 50  # Every fiftieth point is plenty for averaging a cubic.


@dataclass(frozen=True, eq=False)
class Change:
    """How one visit differs from the patient's mean anatomy."""

    deformation: Volume
    """(x, y, z, 3) in mm: the brain's own displacement from the mean anatomy."""
    volume_ratios: np.ndarray
    """(compartment,): each one's volume over the mean anatomy's; see `Parcellation`."""
    distortions: dict[str, Distortion] = field(default_factory=dict)
    """What the scanner adds to `deformation`, for each contrast that was compared."""
    mismatch: float = np.nan
    """The residuals' standard deviation over that of the mean image, in the first contrast."""
    scale_percent: float = np.nan
    """How much larger the scanner made the brain's volume than in the mean, going by the skull."""
    distortion_mm: float = np.nan
    """The root mean square over the brain of the scanner's distortion that is not affine."""

    def displacement(self, contrast: str | None = None) -> Volume:
        """(x, y, z, 3) in mm, from the mean anatomy's points to those of one of the visit's scans.

        A scan that was not compared takes the distortion of the first that was.
        """
        if not self.distortions:
            return self.deformation
        distortion = self.distortions.get(contrast or "", next(iter(self.distortions.values())))
        added = distortion.at(self.deformation.grid.points()).T.reshape(self.deformation.data.shape)
        return self.deformation.with_data(self.deformation.data + added)


NO_CHANGE = Change(
    Volume(np.zeros((*WARP_GRID.shape, 3), np.float32), WARP_GRID.affine), np.ones(1)
)


class _Term:
    """One channel's part of the sum of squares.

    Attributes
    ----------
    weight
        The inverse of its noise, before the brain is deformed.
    energy
        Its weighted mean squared gradient: how much it says of a displacement.
    motions : (scan, 6)
        Each scan's own rigid motion, by which the visit's scans are not quite aligned.
    mismatches : (scan,)
        As `Change.mismatch`, at the last call of `forces`.
    """

    def __init__(
        self, channel: Channel, points: SamplePoints, usable: np.ndarray, monomials: np.ndarray
    ) -> None:
        self.channel, self.points = channel, points
        self.visits = [scan.visit for scan in channel]
        images = match_resolution([scan.image for scan in channel], EXTRA_BLUR_MM)
        if is_mixed(channel):
            inner = ndimage.binary_erosion(points.inside, iterations=MIXED_MARGIN_CELLS)
            usable = usable & inner[points.inside]
        seen = [interior(s.image, COARSE_GRID, s.stripped)[points.inside] for s in channel]
        self.monomials = monomials
        self.motions = np.zeros((len(channel), len(rigid_motions())), np.float32)
        distorted = [self._distorted(row) for row in range(len(channel))]
        packed = [PackedImage(image, points) for image in images]
        self.comparison = Comparison(
            packed, points, np.array(seen) & usable, distorted, not is_mixed(channel)
        )
        self.gradient = self.comparison.gradient
        self.weight = 1 / self.comparison.noise(self.comparison.residuals(distorted))
        self.mismatches = np.full(len(channel), np.nan)
        squares = np.square(self.gradient).sum(axis=0)[self.comparison.shared]
        self.energy = self.weight * float(squares.mean())
        moved = (motion.coefficients.astype(np.float32) @ monomials for motion in rigid_motions())
        self._rigid_design = np.array([(mm * self.gradient).sum(axis=0) for mm in moved])

    def _distorted(self, row: int) -> np.ndarray:
        """(3, point): that scan's `distortion`, in mm."""
        return self.distortion(row).coefficients.astype(np.float32) @ self.monomials

    def forces(self, deformations: list[np.ndarray]) -> np.ndarray:
        """(scan, point): ``w (I - M)``, for all visits' (3, point) deformations."""
        comparison = self.comparison
        residuals = comparison.residuals(
            deformations[visit] + self._distorted(row) for row, visit in enumerate(self.visits)
        )
        spreads = [row[seen].std() for row, seen in zip(residuals, comparison.seen, strict=True)]
        self.mismatches = np.divide(spreads, comparison.mean[comparison.shared].std())
        residuals *= comparison.robust_weights(residuals)
        return residuals

    def rigid_steps(self, forces: np.ndarray) -> np.ndarray:
        """(scan, 6): the Gauss-Newton steps in the `rigid_motions` alone."""
        design = self._rigid_design
        return np.linalg.lstsq(design @ design.T, design @ forces.T)[0].T

    def distortion(self, row: int) -> Distortion:
        """What the skull showed of that scan's distortion, plus its own rigid motion."""
        motion = np.tensordot(self.motions[row], [m.coefficients for m in rigid_motions()], 1)
        return Distortion(self.channel[row].distortion.coefficients + motion)


def _hessian(basis: DisplacementBasis, terms: tuple[_Term, ...]) -> np.ndarray:
    """For a visit that has these terms, each weighted by its share of their energy."""
    energy = sum(term.energy for term in terms)
    products = [t.weight / energy * t.gradient[:, None] * t.gradient for t in terms]
    tensor = terms[0].points.as_images(np.sum(products, axis=0).reshape(9, -1))
    return basis.hessian(tensor.reshape(3, 3, *COARSE_GRID.shape)) + STIFFNESS * basis.penalty


def _gradients(
    basis: DisplacementBasis, terms: list[_Term], parameters: np.ndarray, threads: int
) -> np.ndarray:
    """(visit, parameter): the gradient of the squares, over each visit's energy.

    It also takes a step in each scan's own rigid motion.
    """
    points, energies = terms[0].points, _energies(terms)
    deformations = in_threads(
        lambda own: basis.displacement(own)[:, points.inside], parameters, threads
    )
    forces = in_threads(methodcaller("forces", deformations), terms, threads)
    common = np.zeros((len(parameters), len(rigid_motions())))
    for term, own in zip(terms, forces, strict=True):
        motions = term.rigid_steps(own)
        term.motions -= motions
        common[term.visits] += term.energy / energies[term.visits, None] * motions
    for term in terms:  # What a visit's scans have in common is left to its deformation.
        term.motions += common[term.visits]

    def gradient(visit: int) -> np.ndarray:
        pull = sum(
            np.float32(term.weight) * own[term.visits.index(visit)] * term.gradient
            for term, own in zip(terms, forces, strict=True)
            if visit in term.visits
        )
        return basis.adjoint(points.as_images(np.asarray(pull))) / energies[visit]

    return np.array(in_threads(gradient, range(len(parameters)), threads))


def _energies(terms: list[_Term]) -> np.ndarray:
    """(visit,): the sum of its terms'."""
    visits = [visit for term in terms for visit in term.visits]
    return np.bincount(visits, [term.energy for term in terms for _ in term.visits])


def _fit(
    basis: DisplacementBasis, terms: list[_Term], own: list[tuple[_Term, ...]], threads: int
) -> np.ndarray:
    """The (visit, parameter) θ, where `own` holds each visit's terms. It also moves the terms."""
    factors = {
        shared: linalg.cho_factor(_hessian(basis, shared), overwrite_a=True) for shared in set(own)
    }

    def newton_step(visit: int, gradient: np.ndarray) -> np.ndarray:
        return linalg.cho_solve(factors[own[visit]], gradient, check_finite=False)

    parameters = previous = np.zeros((len(own), len(basis.penalty)))
    for _ in range(ITERATIONS):
        of_squares = _gradients(basis, terms, parameters, threads)
        gradients = of_squares + STIFFNESS * parameters @ basis.penalty
        steps = np.array([newton_step(visit, row) for visit, row in enumerate(gradients)])
        steps -= np.average(steps, axis=0, weights=_energies(terms))  # The mean stays amid them.
        previous, parameters = parameters, parameters - steps + MOMENTUM * (parameters - previous)
    return parameters


def _scanner_figures(visit: int, terms: tuple[_Term, ...]) -> tuple[float, float]:
    """`Change.scale_percent` and `distortion_mm`, from the visit's scans that show the skull."""
    coefficients, weights = [], []
    for term in terms:
        scan = term.channel[term.visits.index(visit)]
        if not scan.stripped:
            coefficients.append(scan.distortion.coefficients)
            weights.append(term.energy)
    if not weights:
        return np.nan, np.nan
    mean = Distortion(np.average(coefficients, axis=0, weights=weights))
    points = terms[0].points.mm[::SPARSE_STRIDE]
    return 100 * (mean.volume_ratio(points) - 1), mean.nonlinear_mm(points)


def _change(
    visit: int, terms: tuple[_Term, ...], basis: DisplacementBasis, parameters: np.ndarray
) -> Change:
    """One visit's result, from its terms and its (parameter,) θ."""
    distortions: dict[str, Distortion] = {}
    for term in terms:
        row = term.visits.index(visit)
        distortions.setdefault(term.channel[row].contrast, term.distortion(row))
    scale, distortion_mm = _scanner_figures(visit, terms)
    warp = Volume(np.moveaxis(basis.displacement(parameters), 0, -1), COARSE_GRID.affine)
    mismatch = float(terms[0].mismatches[terms[0].visits.index(visit)])
    ratios = basis.volume_ratios(parameters)
    return Change(resample(warp, WARP_GRID), ratios, distortions, mismatch, scale, distortion_mm)


def measure_change(
    channels: list[Channel],
    brain: Volume,
    lesions: Volume,
    partial_volumes: sparse.csr_array,
    threads: int = 1,
) -> list[Change]:
    """Register all of a patient's visits to their mean, and read each compartment's change.

    Visit v has the deformation ``uᵥ = B θᵥ``, with B a `DisplacementBasis`. The θ minimise

        Σ_c Σᵥ Σₚ w_c(p) [I_cᵥ(p + uᵥ(p) + s_cᵥ(p)) - M_c(p)]² / σ_c²  +  λ Σᵥ eᵥ θᵥᵀ P θᵥ,

    subject to ``Σᵥ eᵥ θᵥ = 0``. In channel c, I is the scan after its resolution, gain, contrast
    and blur are matched, M is the mean of the displaced scans, w are robust weights and σ² is the
    noise. s is the scan's distortion, and a rigid motion of its own. eᵥ is the sum over the visit's
    channels of the mean of ``|∇M|² / σ²``, λ is `STIFFNESS` and P is the basis's penalty.
    Gauss-Newton steps with momentum solve it. They take the gradient of M for every scan's, so
    visits with the same channels share a Hessian. Volumes come from u alone.

    Parameters
    ----------
    channels
        From `comparable_channels`, for two or more visits.
    brain
        A mask of what is compared.
    lesions
        A mask of where any visit has a lesion. That is left out: lesions change by themselves.
    partial_volumes
        (compartment, voxel), as in `Parcellation`.

    References
    ----------
    Ashburner and Ridgway (2013). Symmetric diffeomorphic modeling of longitudinal structural MRI.
    Front Neurosci 6, 197. That also fits all visits to their mean, but with large deformations.
    """
    basis = DisplacementBasis(partial_volumes, distance_from_brain(brain))
    inside = resample(brain, COARSE_GRID).data >= 0.5
    inside = ndimage.binary_dilation(inside, iterations=BEYOND_BRAIN_CELLS)
    points = SamplePoints(COARSE_GRID, inside, GRID.spacing[0])
    clear = resample(smooth(lesions, LESION_MARGIN_SD_MM), COARSE_GRID).data[inside] < MARGIN_SHARE
    powers = monomials(points.mm)
    terms = in_threads(lambda channel: _Term(channel, points, clear, powers), channels, threads)
    visits = range(1 + max(visit for term in terms for visit in term.visits))
    own = [tuple(term for term in terms if visit in term.visits) for visit in visits]
    parameters = _fit(basis, terms, own, threads)
    for term in terms:
        term.comparison.images.clear()  # They hold most of the memory, and are done with.
    return [_change(visit, own[visit], basis, parameters[visit]) for visit in visits]
