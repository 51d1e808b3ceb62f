"""Each visit's small deformation from the patient's mean anatomy.

All visits are registered at once to their own running mean, by Gauss-Newton steps that share one
Hessian. No visit is a reference and time plays no part, so neither can bend a trajectory.
"""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage, sparse
from scipy.sparse import linalg

from bids_msresponse.imaging.matching import equal_contrast, equally_sharp, well_inside
from bids_msresponse.imaging.stiffness import NODE_MM, Stiffness
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Grid, Volume, resample, sample, smooth

NODES, POINTS = GRID.respaced(NODE_MM), GRID.respaced(1.6)
BLUR_MM = 0.7
GAIN_MM = 10.0  # Differences in brightness that are smoother than this are the coil's, not change.
OUTLIER_SDS = 4.0
STEPS, SOLVER_STEPS = 7, 60
STRIDE = 1.5  # The lumped Hessian is an upper bound, so anything below 2 converges.


@dataclass(frozen=True, eq=False)
class Change:
    shift: Volume
    """From the patient's mean anatomy to this visit's, in mm."""
    sharpening: np.ndarray
    """By region: the relative growth that `shift` is too coarse to place within it."""
    mismatch: float
    """What registration leaves unexplained, as a share of the anatomy's contrast."""

    def expansion(self) -> np.ndarray:
        """The local ratio of this visit's volume to the mean anatomy's, on `GRID`."""
        half = resample(self.shift, NODES.respaced(2.0))
        x, y, z = (
            np.gradient(half.data, 2.0, axis=(0, 1, 2))
            + np.eye(3, dtype=np.float32)[:, None, None, None]
        )
        ratio = np.einsum("...i,...i", x, np.cross(y, z))
        return resample(half.holding(ratio), GRID, fill=1.0).data


NO_CHANGE = Change(
    Volume(np.zeros((*NODES.shape, 3), np.float32), NODES.affine), np.zeros(1), np.nan
)


def _trilinear(points: np.ndarray, grid: Grid) -> sparse.csr_array:
    """The (point, voxel) matrix that interpolates a field on `grid`."""
    at = np.clip(apply_affine(np.linalg.inv(grid.affine), points), 0, np.array(grid.shape) - 1.001)
    corner, past = np.divmod(at.astype(np.float32), 1)
    steps = np.array(list(np.ndindex(2, 2, 2)))
    weights = np.column_stack([np.where(step, past, 1 - past).prod(axis=1) for step in steps])
    strides = np.array([grid.shape[1] * grid.shape[2], grid.shape[2], 1])
    columns = (corner.astype(int) @ strides)[:, None] + steps @ strides
    starts = np.arange(0, weights.size + 1, 8)
    shape = len(points), int(np.prod(grid.shape))
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape)


class _Fit:
    """The points that are compared, and the nodes that move them."""

    def __init__(self, inside: np.ndarray, brain: Volume, amounts: sparse.csr_array) -> None:
        self.inside, self.points = inside, POINTS.points(inside)
        near = resample(brain, NODES).data > 0
        self.active = ndimage.binary_dilation(near, np.ones((3, 3, 3)), 2)
        self.weights = _trilinear(self.points, NODES)[:, self.active.ravel()]
        self.stiffness = Stiffness(self.active, amounts)

    def gradient(self, values: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Of the image with `values` at the points; 0 next to a point that is not `used`."""
        image = np.full(POINTS.shape, np.nan, np.float32)
        image[self.inside] = np.where(used, values, np.nan)
        slopes = [slope[self.inside] for slope in np.gradient(image, *POINTS.spacing)]
        return np.nan_to_num(np.column_stack(slopes))

    def gain(self, wanted: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The smooth factor that takes `values` to `wanted`."""
        nodes = np.zeros((*NODES.shape, 2), np.float32)
        nodes[self.active] = self.weights.T @ np.column_stack([wanted, values])
        sums = smooth(Volume(nodes, NODES.affine), GAIN_MM).data[self.active] + 1e-3
        return self.weights @ (sums[:, 0] / sums[:, 1])

    def without_contrast(self, error: np.ndarray, mean: np.ndarray, used: np.ndarray) -> np.ndarray:
        """`error` less what local brightness and contrast explain: those move no edge."""
        terms = np.column_stack([used, mean, mean**2, error, error * mean]) * used[:, None]
        sums = self.weights @ (self.weights.T @ terms)
        m, mm, e, em = sums[:, 1:].T / (sums[:, 0] + 1e-6)
        return used * (error - e - (em - e * m) / (mm - m * m + 1e-3) * (mean - m))

    def hessian(self, gradient: np.ndarray) -> sparse.csr_array:
        """With each point's weight lumped on its nodes, which bounds the true one from above."""
        outer = (gradient[:, :, None] * gradient[:, None, :]).reshape(-1, 9)
        blocks = (self.weights.T @ outer).reshape(-1, 3, 3) + 1e-6 * np.eye(3)
        index = np.arange(len(blocks) + 1)
        return sparse.csr_array(sparse.bsr_array((blocks, index[:-1], index))).astype(np.float32)

    def field(self, shift: np.ndarray) -> Volume:
        """Continued outwards from the nearest node that was fitted."""
        nodes = np.zeros((*NODES.shape, 3), np.float32)
        nodes[self.active] = shift
        nearest = ndimage.distance_transform_edt(~self.active, return_indices=True)[1]
        return Volume(nodes[tuple(nearest)], NODES.affine)


def measure_change(
    scans: list[Volume], brain: Volume, lesions: Volume, amounts: sparse.csr_array
) -> list[Change]:
    """For T1w scans that are rigidly aligned in the patient's space.

    Only `brain` is compared, and not where any visit has `lesions`: those change by themselves.
    `amounts` are the regions, as in `Parcellation`.
    """
    if len(scans) < 2:
        return [NO_CHANGE] * len(scans)
    images = equally_sharp(scans, BLUR_MM)
    fit = _Fit(resample(smooth(brain, 1.0), POINTS).data > 0.05, brain, amounts)
    clear = resample(smooth(lesions, 1.5), POINTS).data[fit.inside] < 0.05
    seen = np.array([well_inside(scan, POINTS)[fit.inside] & clear for scan in scans])
    shifts = np.zeros((len(scans), fit.weights.shape[1], 3), np.float32)
    gains = np.ones(seen.shape, np.float32)
    for _ in range(STEPS):
        moved = (fit.points + fit.weights @ shift for shift in shifts)
        values = np.array([sample(i, p, np.nan) for i, p in zip(images, moved, strict=True)])
        seen &= np.isfinite(values)
        counts = seen.sum(axis=0)
        values = equal_contrast(np.nan_to_num(values) * gains, counts == counts.max()) * seen
        mean = values.sum(axis=0) / np.maximum(counts, 1).astype(np.float32)
        for gain, value, used in zip(gains, values, seen, strict=True):
            gain *= fit.gain(mean * used, value)
        errors = np.array(
            [fit.without_contrast(v - mean, mean, u) for v, u in zip(values, seen, strict=True)]
        )
        gradient = fit.gradient(mean, counts > 1)
        # Gross differences, such as enhancing vessels, lose their weight in every visit alike.
        spread = np.square(errors).sum(axis=0)
        allowed = OUTLIER_SDS**2 * np.median(spread[counts > 1]) + 1e-6
        allowed = allowed + len(scans) * np.square(gradient).sum(axis=1)
        trust = (1 / np.sqrt(1 + spread / allowed)).astype(np.float32)
        gradient *= trust[:, None]
        hessian = fit.hessian(gradient)
        scaling = sparse.diags_array(1 / (hessian.diagonal() + fit.stiffness.diagonal))
        system = linalg.LinearOperator(
            hessian.shape,
            lambda x, h=hessian: h @ x / STRIDE + fit.stiffness.force(x),
            dtype=np.float32,
        )
        for shift, error in zip(shifts, errors, strict=True):
            force = (fit.weights.T @ (gradient * (trust * error)[:, None])).ravel()
            step, _ = linalg.cg(
                system,
                force + fit.stiffness.force(shift),
                rtol=0.01,
                maxiter=SOLVER_STEPS,
                M=scaling,
            )
            shift -= step.reshape(-1, 3)
        shifts -= shifts.mean(axis=0)
    contrast = mean[counts > 1].std()
    return [
        Change(
            fit.field(shift), fit.stiffness.sharpening(shift), float(error[used].std() / contrast)
        )
        for shift, error, used in zip(shifts, errors, seen, strict=True)
    ]
