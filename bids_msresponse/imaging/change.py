"""Each visit's small deformation from the patient's mean anatomy.

All visits are registered at once to their own running mean, by Gauss-Newton steps that share one
Hessian. No visit is a reference and time plays no part, so neither can bend a trajectory.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage, sparse

from bids_msresponse.imaging.deformations import CELL_MM, Deformations
from bids_msresponse.imaging.matching import equal_contrast, equally_sharp, well_inside
from bids_msresponse.imaging.template import COARSE_GRID, GRID
from bids_msresponse.imaging.volume import Volume, resample, sample, smooth

NODES = GRID.respaced(4.0)
BLUR_MM = 0.45
GAIN_MM = 7.0  # Differences in brightness that are smoother than this are the coil's, not change.
CONTRAST_MM = 2.4
OUTLIER_SDS = 4.0
STEPS, MOMENTUM = 12, 0.5


@dataclass(frozen=True, eq=False)
class Change:
    shift: Volume
    """From the patient's mean anatomy to this visit's, in mm."""
    growth: np.ndarray
    """The volume of each of `Parcellation.pieces`, as a multiple of the mean anatomy's."""
    mismatch: float
    """What registration leaves unexplained, as a share of the anatomy's contrast."""


NO_CHANGE = Change(
    Volume(np.zeros((*NODES.shape, 3), np.float32), NODES.affine), np.ones(1), np.nan
)


class _Points:
    """The cells of `COARSE_GRID` at which scans are compared."""

    def __init__(self, inside: np.ndarray) -> None:
        self.inside, centres = inside, COARSE_GRID.points(inside)
        # Midway between voxels, trilinear interpolation would understate every shift.
        self.mm = centres + np.random.default_rng(0).uniform(-0.5, 0.5, centres.shape)

    def image(self, values: np.ndarray) -> np.ndarray:
        image = np.zeros((len(values), *COARSE_GRID.shape), np.float32)
        image[:, self.inside] = values
        return image

    def nearby(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Weighted sums of (row, point) `values` around each point."""
        sums = ndimage.gaussian_filter(
            self.image(values), sigma_mm / CELL_MM, mode="constant", truncate=2.5, axes=(1, 2, 3)
        )
        return sums[:, self.inside]

    def without_contrast(self, error: np.ndarray, mean: np.ndarray, used: np.ndarray) -> np.ndarray:
        """`error` less what local brightness and contrast explain: those move no edge."""
        sums = self.nearby(np.array([used, mean, mean**2, error, error * mean]) * used, CONTRAST_MM)
        m, mm, e, em = sums[1:] / (sums[0] + 1e-6)
        return used * (error - e - (em - e * m) / (mm - m * m + 1e-3) * (mean - m))


def _derivatives(image: Volume, points: np.ndarray) -> np.ndarray:
    """(2, axis, point): the slope and the curvature, per mm."""

    def around(mm: float) -> np.ndarray:
        return np.array([sample(image, points + step, np.nan) for step in mm * np.eye(3)])

    curvature = around(1) + around(-1) - 2 * sample(image, points, np.nan)
    return np.nan_to_num([around(0.5) - around(-0.5), curvature])


class _Comparison:
    """How each scan differs from their mean, apart from its gain, its contrast and its blur."""

    def __init__(self, scans: list[Volume], brain: Volume, lesions: Volume) -> None:
        self.images = equally_sharp(scans, BLUR_MM)
        self.points = _Points(resample(smooth(brain, 1.0), COARSE_GRID).data > 0.05)
        inside = self.points.inside
        clear = resample(smooth(lesions, 1.5), COARSE_GRID).data[inside] < 0.05
        self.seen = np.array([well_inside(scan, COARSE_GRID)[inside] & clear for scan in scans])
        self.shared = self.seen.sum(axis=0) > 1
        at_rest = np.nan_to_num([sample(image, self.points.mm) for image in self.images])
        self.mean = self._mean(at_rest)
        shapes = np.array([_derivatives(image, self.points.mm) for image in self.images])
        self.gradient, self.curvature = self._mean(np.moveaxis(shapes, 0, -2)) * self.shared
        # Blur that no header shows, as from motion or resampling, would otherwise read as loss.
        self.softening = np.array(
            [self.points.without_contrast(c, self.mean, self.shared) for c in self.curvature]
        )
        self.gains = np.ones(self.seen.shape, np.float32)
        self.blurs = np.zeros((len(scans), 3), np.float32)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        """Of (..., visit, point) `values`, over the visits that see each point."""
        counts = np.maximum(self.seen.sum(axis=0, dtype=np.float32), 1)
        return (values * self.seen).sum(axis=-2) / counts

    def errors(self, shifts: list[np.ndarray]) -> np.ndarray:
        """(visit, point), with each visit's points shifted. Each call refines gains and blurs."""
        moved = (self.points.mm + shift.T for shift in shifts)
        values = np.array([sample(i, p, np.nan) for i, p in zip(self.images, moved, strict=True)])
        self.seen &= np.isfinite(values)
        counts = self.seen.sum(axis=0)
        values = np.nan_to_num(values) * self.gains - self.blurs @ self.curvature
        errors = equal_contrast(values, counts == counts.max())
        self.mean = self._mean(errors)
        for gain, row, used in zip(self.gains, errors, self.seen, strict=True):
            wanted, own = self.points.nearby(np.array([self.mean, row]) * used, GAIN_MM) + 1e-3
            gain *= wanted / own
            row[:] = self.points.without_contrast(row - self.mean, self.mean, used)
        blurs = np.linalg.lstsq(self.softening.T, errors.T)[0].T
        self.blurs += blurs
        return errors - blurs @ self.softening * self.seen

    def trust(self, errors: np.ndarray) -> np.ndarray:
        """Gross differences, such as enhancing vessels, lose their weight in every visit alike."""
        spread = np.square(errors).sum(axis=0)
        allowed = OUTLIER_SDS**2 * np.median(spread[self.shared]) + 1e-6
        return 1 / (1 + spread / (allowed + len(errors) * np.square(self.gradient).sum(axis=0)))


def measure_change(
    scans: list[Volume], brain: Volume, lesions: Volume, pieces: sparse.csr_array
) -> list[Change]:
    """For T1w scans that are rigidly aligned in the patient's space.

    Only `brain` is compared, and not where any visit has `lesions`: those change by themselves.
    `pieces` are the regions, as in `Parcellation`.
    """
    if len(scans) < 2:
        return [NO_CHANGE] * len(scans)
    model, comparison = Deformations(pieces), _Comparison(scans, brain, lesions)
    points, gradient = comparison.points, comparison.gradient
    # Thick slices have fainter edges, which the same restraint would overrule.
    restraint = model.restraint / max(1, *(scan.grid.spacing.max() for scan in scans)) ** 0.75
    system = linalg.cho_factor(model.hessian(points.image(gradient)) + restraint)
    parameters = before = np.zeros((len(scans), len(restraint)))
    for _ in range(STEPS):
        errors = comparison.errors([model.shift(p)[:, points.inside] for p in parameters])
        forces = [model.pull(points.image(gradient * e)) for e in errors * comparison.trust(errors)]
        steps = linalg.cho_solve(system, (forces + parameters @ restraint).T).T
        steps -= steps.mean(axis=0)
        before, parameters = parameters, parameters - steps + MOMENTUM * (parameters - before)
    contrast = comparison.mean[comparison.shared].std()
    return [
        Change(
            resample(Volume(np.moveaxis(model.shift(p), 0, -1), COARSE_GRID.affine), NODES),
            model.growth(p),
            float(error[used].std() / contrast),
        )
        for p, error, used in zip(parameters, errors, comparison.seen, strict=True)
    ]
