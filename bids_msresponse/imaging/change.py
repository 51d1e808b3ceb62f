"""Each visit's small deformation from the patient's mean anatomy: a groupwise registration.

All visits are registered at once to their own running mean. No visit is a reference and time plays
no part, so neither can bend a trajectory.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage, sparse

from bids_msresponse.imaging.displacement_basis import CELL_MM, DisplacementBasis
from bids_msresponse.imaging.harmonisation import interior, match_quantiles, match_resolution
from bids_msresponse.imaging.template import COARSE_GRID, GRID
from bids_msresponse.imaging.volume import Volume, resample, sample, smooth

WARP_GRID = GRID.respaced(4.0)  # Displacements are kept on it. Volumes do not come from it.
EXTRA_BLUR_MM = 0.45  # Beyond the least sharp scan's, against noise.
GAIN_MM = 7.0  # Differences in brightness that are smoother than this are the coil's, not change.
CONTRAST_MM = 2.4  # The window in which brightness and contrast may differ between visits.
WINDOW_RADIUS_SDS = 2.5
OUTLIER_SDS = 4.0  # The size of residual that gets half weight.
ITERATIONS, MOMENTUM = 12, 0.5
# Masks are widened by about 2 mm: blurred by these deviations, and cut at a low share.
BRAIN_MARGIN_SD_MM, LESION_MARGIN_SD_MM, MARGIN_SHARE = 1.0, 1.5, 0.05
# Thick slices have fainter edges, which the same penalty would overrule, so it is divided by this
# power of their thickness in mm. Empirical: see "Change" in the manual's benchmarks.
THICKNESS_EXPONENT = 0.75


@dataclass(frozen=True, eq=False)
class Change:
    """How one visit differs from the patient's mean anatomy."""

    displacement: Volume
    """(x, y, z, 3) in mm, from the mean anatomy's points to this visit's."""
    volume_ratios: np.ndarray
    """(compartment,): each one's volume over the mean anatomy's; see `Parcellation`."""
    mismatch: float
    """The residuals' standard deviation, over that of the mean image."""


NO_CHANGE = Change(
    Volume(np.zeros((*WARP_GRID.shape, 3), np.float32), WARP_GRID.affine), np.ones(1), np.nan
)


class _SamplePoints:
    """One point in each cell of `COARSE_GRID` that is `inside`, at which scans are compared."""

    def __init__(self, inside: np.ndarray) -> None:
        self.inside, centres = inside, COARSE_GRID.points(inside)
        # Midway between voxels, trilinear interpolation would understate every displacement.
        self.mm = centres + np.random.default_rng(0).uniform(-0.5, 0.5, centres.shape)

    def as_images(self, values: np.ndarray) -> np.ndarray:
        """(row, point) values as (row, x, y, z), with 0 elsewhere."""
        images = np.zeros((len(values), *COARSE_GRID.shape), np.float32)
        images[:, self.inside] = values
        return images

    def local_sums(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Gaussian-weighted sums of (row, point) `values` around each point."""
        sums = ndimage.gaussian_filter(
            self.as_images(values),
            sigma_mm / CELL_MM,
            mode="constant",
            truncate=WINDOW_RADIUS_SDS,
            axes=(1, 2, 3),
        )
        return sums[:, self.inside]

    def local_residuals(self, y: np.ndarray, x: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Of a linear regression of `y` on `x` around each point. All three are (point,).

        With the mean image as x, this removes local brightness and contrast, which move no edge.
        """
        sums = self.local_sums(np.array([used, x, x**2, y, y * x]) * used, CONTRAST_MM)
        mean_x, mean_xx, mean_y, mean_xy = sums[1:] / (sums[0] + 1e-6)
        slope = (mean_xy - mean_y * mean_x) / (mean_xx - mean_x * mean_x + 1e-3)
        return used * (y - mean_y - slope * (x - mean_x))


def _derivatives(image: Volume, points: np.ndarray, at_points: np.ndarray) -> np.ndarray:
    """(2, axis, point): the first and second central differences, per mm; 0 at the slab's edge."""

    def offset_by(mm: float) -> np.ndarray:
        return np.array([sample(image, points + step, np.nan) for step in mm * np.eye(3)])

    second = offset_by(1) + offset_by(-1) - 2 * at_points
    return np.nan_to_num([offset_by(0.5) - offset_by(-0.5), second])


class _Comparison:
    """How each scan differs from their mean, apart from its gain, its contrast and its blur.

    Attributes
    ----------
    seen : (visit, point)
        Whether the visit has usable data there. `shared` marks the points that two or more see.
    mean : (point,)
        The mean image. `gradient` and `curvature`, (axis, point), are its first two derivatives.
    gains : (visit, point)
        The smooth factor that brings each scan to the mean's brightness.
    blurs : (visit, axis)
        Each scan's blur that no header shows, as from motion, which would otherwise read as loss.
        To first order, a blur adds a multiple of the curvature.
    """

    def __init__(self, scans: list[Volume], brain: Volume, lesions: Volume) -> None:
        self.images = match_resolution(scans, EXTRA_BLUR_MM)
        inside = resample(smooth(brain, BRAIN_MARGIN_SD_MM), COARSE_GRID).data > MARGIN_SHARE
        self.points = _SamplePoints(inside)
        near_lesion = resample(smooth(lesions, LESION_MARGIN_SD_MM), COARSE_GRID).data[inside]
        clear = near_lesion < MARGIN_SHARE
        self.seen = np.array([interior(scan, COARSE_GRID)[inside] & clear for scan in scans])
        self.shared = self.seen.sum(axis=0) > 1
        at_rest = [sample(image, self.points.mm, np.nan) for image in self.images]
        self.mean = self._mean(np.nan_to_num(at_rest))
        derivatives = np.array(
            [_derivatives(i, self.points.mm, v) for i, v in zip(self.images, at_rest, strict=True)]
        )
        self.gradient, self.curvature = self._mean(np.moveaxis(derivatives, 0, -2)) * self.shared
        self.blur_regressors = np.array(
            [self.points.local_residuals(c, self.mean, self.shared) for c in self.curvature]
        )
        self.gains = np.ones(self.seen.shape, np.float32)
        self.blurs = np.zeros((len(scans), 3), np.float32)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        """Of (..., visit, point) `values`, over the visits that see each point."""
        counts = np.maximum(self.seen.sum(axis=0, dtype=np.float32), 1)
        return (values * self.seen).sum(axis=-2) / counts

    def _harmonised(self, displacements: list[np.ndarray]) -> np.ndarray:
        """(visit, point) intensities at the displaced points, under the gains and blurs so far."""
        moved = (self.points.mm + displacement.T for displacement in displacements)
        values = np.array([sample(i, p, np.nan) for i, p in zip(self.images, moved, strict=True)])
        self.seen &= np.isfinite(values)
        counts = self.seen.sum(axis=0)
        values = np.nan_to_num(values) * self.gains - self.blurs @ self.curvature
        return match_quantiles(values, counts == counts.max())

    def residuals(self, displacements: list[np.ndarray]) -> np.ndarray:
        """(visit, point), for each visit's (3, point) displacements in mm.

        Each call also refines the mean, the gains and the blurs.
        """
        values = self._harmonised(displacements)
        self.mean, residuals = self._mean(values), np.empty_like(values)
        for visit, (row, used) in enumerate(zip(values, self.seen, strict=True)):
            wanted, own = self.points.local_sums(np.array([self.mean, row]) * used, GAIN_MM) + 1e-3
            self.gains[visit] *= wanted / own
            residuals[visit] = self.points.local_residuals(row - self.mean, self.mean, used)
        blurs = np.linalg.lstsq(self.blur_regressors.T, residuals.T)[0].T
        self.blurs += blurs
        return residuals - blurs @ self.blur_regressors * self.seen

    def robust_weights(self, residuals: np.ndarray) -> np.ndarray:
        """(point,) Cauchy weights, which discount gross differences such as enhancing vessels.

        They are the same for every visit. What a displacement of 1 mm would explain is not gross.
        """
        squares = np.square(residuals).sum(axis=0)
        noise = OUTLIER_SDS**2 * np.median(squares[self.shared]) + 1e-6
        return 1 / (1 + squares / (noise + len(residuals) * np.square(self.gradient).sum(axis=0)))


def measure_change(
    scans: list[Volume], brain: Volume, lesions: Volume, partial_volumes: sparse.csr_array
) -> list[Change]:
    """Register a patient's T1w scans to their mean, and read each compartment's change of volume.

    Visit v has the displacement ``uᵥ = B θᵥ``, with B a `DisplacementBasis`. The θ minimise

        Σᵥ Σₚ w(p) [Iᵥ(p + uᵥ(p)) - M(p)]²  +  Σᵥ θᵥᵀ P θᵥ,      subject to  Σᵥ θᵥ = 0,

    where Iᵥ is the scan after its resolution, gain, contrast and blur are matched, M is the mean of
    the displaced scans, w are robust weights and P is the basis's penalty. Gauss-Newton steps with
    momentum solve it. They take the gradient of M for every scan's, so one Hessian serves all.

    Parameters
    ----------
    scans
        Standardised, and rigidly aligned in the patient's space.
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
    if len(scans) < 2:
        return [NO_CHANGE] * len(scans)
    basis, comparison = DisplacementBasis(partial_volumes), _Comparison(scans, brain, lesions)
    points, gradient = comparison.points, comparison.gradient
    thickest_mm = max(1, *(scan.grid.spacing.max() for scan in scans))
    penalty = basis.penalty / thickest_mm**THICKNESS_EXPONENT
    hessian = linalg.cho_factor(basis.hessian(points.as_images(gradient)) + penalty)
    parameters = previous = np.zeros((len(scans), len(penalty)))
    for _ in range(ITERATIONS):
        displacements = [basis.displacement(p)[:, points.inside] for p in parameters]
        residuals = comparison.residuals(displacements)
        weighted = residuals * comparison.robust_weights(residuals)
        data_gradients = [basis.adjoint(points.as_images(gradient * row)) for row in weighted]
        steps = linalg.cho_solve(hessian, (data_gradients + parameters @ penalty).T).T
        steps -= steps.mean(axis=0)  # The mean anatomy stays in the middle of the visits.
        previous, parameters = parameters, parameters - steps + MOMENTUM * (parameters - previous)
    contrast = comparison.mean[comparison.shared].std()
    changes = []
    for p, row, used in zip(parameters, residuals, comparison.seen, strict=True):
        warp = Volume(np.moveaxis(basis.displacement(p), 0, -1), COARSE_GRID.affine)
        mismatch = float(row[used].std() / contrast)
        changes.append(Change(resample(warp, WARP_GRID), basis.volume_ratios(p), mismatch))
    return changes
