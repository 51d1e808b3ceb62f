"""How a patient's scans of one contrast differ from their mean, at a fixed set of points."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from bids_msresponse.imaging.harmonisation import match_quantiles, match_to_mean
from bids_msresponse.imaging.sampling import sample
from bids_msresponse.imaging.separable import along_axes, gaussian_matrix
from bids_msresponse.imaging.volume import Grid, Volume

# Differences in brightness that are smoother than this are the coil's. A narrower window takes
# some of what atrophy darkens at the brain's surface, and a wider one leaves regions noisier.
GAIN_MM = 10.0
GAIN_ROUNDS = 2  # What they leave is small, and the local regression takes it.
CONTRAST_MM = 2.4  # The window in which brightness and contrast may differ between visits.
WINDOW_RADIUS_SDS = 2.5
OUTLIER_SDS = 4.0  # The size of residual that gets half weight.
REACH_MM = 6  # No point is displaced further.
INTENSITY_STEP = np.float32(2**-12)  # Far below the noise; 16 bits then hold 8 times typical brain.


class SamplePoints:
    """One point in each cell of `grid` that is `inside`, at which scans are compared.

    Points lie at random within a cube of `jitter_mm`, the size of the images' voxels. Midway
    between voxels, trilinear interpolation would understate every displacement.
    """

    def __init__(self, grid: Grid, inside: np.ndarray, jitter_mm: float) -> None:
        self.grid, self.inside = grid, inside
        jitter = np.random.default_rng(0).random((*grid.shape, 3), np.float32)[inside] - 0.5
        self.mm = grid.points(inside) + jitter_mm * jitter
        (box,) = ndimage.find_objects(inside.view(np.uint8))
        self._shape, self._cells = inside[box].shape, np.flatnonzero(inside[box])

    def as_images(self, values: np.ndarray) -> np.ndarray:
        """(row, point) values as (row, x, y, z), with 0 elsewhere."""
        images = np.zeros((len(values), *self.grid.shape), np.float32)
        images[:, self.inside] = values
        return images

    def local_sums(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Gaussian-weighted sums of (row, point) `values` around each point."""
        image, sums = np.zeros(self._shape, np.float32), np.empty(values.shape, np.float32)
        sigma = sigma_mm / self.grid.spacing[0]
        blurs = [gaussian_matrix(n, sigma, "constant", WINDOW_RADIUS_SDS) for n in self._shape]
        for row, out in zip(values, sums, strict=True):
            image.ravel()[self._cells] = row
            along_axes(image, blurs).take(self._cells, out=out, mode="clip")
        return sums


class LocalRegression:
    """A linear regression on the (point,) values `x`, around each of the points that are `used`.

    With the mean image as x, it removes local brightness and contrast, which move no edge.
    """

    def __init__(self, points: SamplePoints, x: np.ndarray, used: np.ndarray) -> None:
        self.points, self.x, self.used = points, x, used
        sums = points.local_sums(np.array([used, x, x**2]) * used, CONTRAST_MM)
        self.weight = sums[0] + 1e-6
        self.mean_x = sums[1] / self.weight
        self.variance = sums[2] / self.weight - self.mean_x**2 + 1e-3

    def residuals(self, y: np.ndarray) -> np.ndarray:
        """The residuals of the (point,) values `y`; 0 where they are not used."""
        sums = self.points.local_sums(np.array([y, y * self.x]) * self.used, CONTRAST_MM)
        mean_y, mean_xy = sums / self.weight
        slope = (mean_xy - mean_y * self.mean_x) / self.variance
        return self.used * (y - mean_y - slope * (self.x - self.mean_x))


class PackedImage:
    """An image near the points, in 16 bits. Those of all a patient's scans are held at once."""

    def __init__(self, image: Volume, points: SamplePoints) -> None:
        low_mm, high_mm = points.mm.min(axis=0) - REACH_MM, points.mm.max(axis=0) + REACH_MM
        near = image.cropped(low_mm, high_mm, np.eye(4))
        steps = np.clip(near.data / INTENSITY_STEP, -(2**15), 2**15 - 1)
        self._steps = near.with_data(steps.round(out=steps).astype(np.int16))

    def at(self, points: np.ndarray) -> np.ndarray:
        """(n,) values at (n, 3) points."""
        return sample(self._steps, points) * INTENSITY_STEP

    def derivatives(self, points: np.ndarray) -> np.ndarray:
        """(2, axis, n): the first and second central differences, per mm."""

        def offset_by(mm: float) -> np.ndarray:
            return np.array([self.at(points + step) for step in mm * np.eye(3)])

        second = offset_by(1) + offset_by(-1) - 2 * self.at(points)
        return np.array([offset_by(0.5) - offset_by(-0.5), second])


class Comparison:
    """How each scan differs from their mean, apart from its gain, its contrast and its blur.

    Parameters
    ----------
    images
        From `match_resolution`.
    seen : (scan, point)
        Whether the scan has usable data there. `shared` marks the points that two or more see.
    displacements
        Each scan's first (3, point) displacements in mm.
    alike
        Whether `match_to_mean` is enough to bring them to one contrast.

    Attributes
    ----------
    mean : (point,)
        The mean image. `gradient` and `curvature`, (axis, point), are its first two derivatives.
    gains : (scan, point)
        The smooth factor that brings each scan to the mean's brightness.
    blurs : (scan, axis)
        Each scan's blur that no header shows, as from motion, which would otherwise read as loss.
        To first order, a blur adds a multiple of the curvature.
    """

    def __init__(
        self,
        images: list[PackedImage],
        points: SamplePoints,
        seen: np.ndarray,
        displacements: list[np.ndarray],
        alike: bool = False,
    ) -> None:
        self.images, self.points, self._alike = images, points, alike
        self.seen, self._counts = seen, seen.sum(axis=0, dtype=np.float32)
        self.shared = self._counts > 1
        self.mean = self._mean(self._sampled(displacements))
        each = zip(images, displacements, strict=True)
        derivatives = self._mean(image.derivatives(points.mm + d.T) for image, d in each)
        self.gradient, self.curvature = derivatives * self.shared
        self._regression = LocalRegression(points, self.mean, self.shared)
        self._regressions = [LocalRegression(points, self.mean, own) for own in seen]
        self.blur_regressors = self.unexplained(self.curvature)
        self._gain_rounds = GAIN_ROUNDS
        self.gains = np.ones(self.seen.shape, np.float32)
        self.blurs = np.zeros((len(images), 3), np.float32)

    def unexplained(self, rows: np.ndarray) -> np.ndarray:
        """What a change of local brightness and contrast cannot mimic of (row, point) images."""
        return np.array([self._regression.residuals(row) for row in rows])

    def _mean(self, values: Iterable[np.ndarray]) -> np.ndarray:
        """Of each scan's (..., point) values, over the scans that see each point."""
        total = sum(own * seen for own, seen in zip(values, self.seen, strict=True))
        return total / np.maximum(self._counts, 1)

    def _sampled(self, displacements: Iterable[np.ndarray]) -> np.ndarray:
        values = np.empty(self.seen.shape, np.float32)
        for row, image, mm in zip(values, self.images, displacements, strict=True):
            row[:] = image.at(self.points.mm + mm.T)
        return values

    def _harmonised(self, displacements: Iterable[np.ndarray]) -> np.ndarray:
        """(scan, point) intensities at the displaced points, under the gains and blurs so far."""
        values = self._sampled(displacements)
        for row, gain, blur in zip(values, self.gains, self.blurs, strict=True):
            row[:] = row * gain - blur @ self.curvature
        usable = self._counts == self._counts.max()
        if self._alike:
            return match_to_mean(values, self._mean(values), usable)
        return match_quantiles(values, usable)

    def _refine_gains(self, values: np.ndarray) -> None:
        self._gain_rounds -= 1
        for gain, row, used in zip(self.gains, values, self.seen, strict=True):
            wanted, own = self.points.local_sums(np.array([self.mean, row]) * used, GAIN_MM) + 1e-3
            gain *= wanted / own

    def residuals(self, displacements: Iterable[np.ndarray]) -> np.ndarray:
        """(scan, point), for each scan's (3, point) displacements in mm.

        Each call also refines the mean and the blurs, and the first few refine the gains.
        """
        values = self._harmonised(displacements)
        self.mean = self._mean(values)
        if self._gain_rounds:
            self._refine_gains(values)
        normal = self.blur_regressors @ self.blur_regressors.T
        # Row by row and in place, since a patient may have dozens of scans.
        for row, regression, blur in zip(values, self._regressions, self.blurs, strict=True):
            row[:] = regression.residuals(row - self.mean)
            more_blur = np.linalg.lstsq(normal, self.blur_regressors @ row)[0]
            blur += more_blur
            row -= more_blur @ self.blur_regressors * regression.used
        return values

    def noise(self, residuals: np.ndarray) -> float:
        """The typical squared residual of one scan at one point."""
        squares = np.einsum("sp,sp->p", residuals, residuals)[self.shared]
        return float(np.median(squares / (self._counts[self.shared] - 1))) + 1e-7

    def robust_weights(self, residuals: np.ndarray) -> np.ndarray:
        """(point,) Cauchy weights, which discount gross differences such as enhancing vessels.

        They are the same for every scan. What a displacement of 1 mm would explain is not gross.
        """
        squares = np.einsum("sp,sp->p", residuals, residuals)
        noise = OUTLIER_SDS**2 * np.median(squares[self.shared]) + 1e-6
        return 1 / (1 + squares / (noise + len(residuals) * np.square(self.gradient).sum(axis=0)))
