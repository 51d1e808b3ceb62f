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
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Grid, Volume, resample, sample, smooth

POINTS = GRID.respaced(1.6)
NODES = GRID.respaced(4.0)
BLUR_MM = 0.7
STIFFNESS = 0.02
STEPS = 8
GAIN_MM = 10.0  # Differences in brightness that are smoother than this are the coil's, not change.
OUTLIER_SDS = 4.0


@dataclass(frozen=True, eq=False)
class Change:
    shift: Volume
    """From the patient's mean anatomy to this visit's, in mm."""
    mismatch: float
    """What registration leaves unexplained, as a share of the anatomy's contrast."""

    def expansion(self) -> np.ndarray:
        """The local ratio of this visit's volume to the mean anatomy's, on `GRID`."""
        half = resample(self.shift, NODES.respaced(2.0))
        slopes = np.stack(np.gradient(half.data, 2.0, axis=(0, 1, 2)), axis=-1)
        ratio = np.linalg.det(slopes + np.eye(3, dtype=np.float32))
        return resample(half.holding(ratio), GRID, fill=1.0).data


NO_CHANGE = Change(Volume(np.zeros((*NODES.shape, 3), np.float32), NODES.affine), np.nan)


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


def _bending(active: np.ndarray) -> sparse.csr_array:
    """The thin-plate energy among the `active` nodes. Affine change, such as shrinking, is free."""
    energy = 0
    for orders in ((2, 0, 0), (0, 2, 0), (0, 0, 2), (1, 1, 0), (1, 0, 1), (0, 1, 1)):
        x, y, z = (
            sparse.csr_array(np.diff(np.eye(size), order, axis=0))
            for size, order in zip(active.shape, orders, strict=True)
        )
        rows = sparse.kron(sparse.kron(x, y), z, format="csr")
        rows = rows[abs(rows) @ ~active.ravel() == 0][:, active.ravel()]
        energy = energy + (1 if 2 in orders else 2) * rows.T @ rows
    return sparse.csr_array(energy)


class _Fit:
    """The points that are compared, and the nodes that move them."""

    def __init__(self, inside: np.ndarray, brain: Volume) -> None:
        self.inside, self.points = inside, POINTS.points(inside)
        near = resample(brain, NODES).data > 0
        self.active = ndimage.binary_dilation(near, np.ones((3, 3, 3)), 2)
        self.weights = _trilinear(self.points, NODES)[:, self.active.ravel()]
        self.bending = sparse.kron(STIFFNESS * _bending(self.active), np.eye(3), format="csr")

    def gradient(self, values: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Of the image with `values` at the points; 0 next to a point that is not `used`."""
        image = np.full(POINTS.shape, np.nan, np.float32)
        image[self.inside] = np.where(used, values, np.nan)
        slopes = [slope[self.inside] for slope in np.gradient(image, *POINTS.spacing)]
        return np.nan_to_num(np.column_stack(slopes))

    def local_mean(self, values: np.ndarray) -> np.ndarray:
        """Unnormalised, over `GAIN_MM`."""
        nodes = np.zeros(NODES.shape, np.float32)
        nodes[self.active] = self.weights.T @ values
        return self.weights @ smooth(Volume(nodes, NODES.affine), GAIN_MM).data[self.active]

    def hessian(self, gradient: np.ndarray) -> sparse.csr_array:
        """With each point's weight lumped on its nodes, which bounds the true one from above."""
        outer = (gradient[:, :, None] * gradient[:, None, :]).reshape(-1, 9)
        blocks = (self.weights.T @ outer).reshape(-1, 3, 3) + 1e-6 * np.eye(3)
        index = np.arange(len(blocks) + 1)
        return sparse.csr_array(sparse.bsr_array((blocks, index[:-1], index))) + self.bending

    def field(self, shift: np.ndarray) -> Volume:
        """Continued outwards from the nearest node that was fitted."""
        nodes = np.zeros((*NODES.shape, 3), np.float32)
        nodes[self.active] = shift
        nearest = ndimage.distance_transform_edt(~self.active, return_indices=True)[1]
        return Volume(nodes[tuple(nearest)], NODES.affine)


def measure_change(scans: list[Volume], brain: Volume, lesions: Volume) -> list[Change]:
    """For T1w scans that are rigidly aligned in the patient's space.

    Only `brain` is compared, and not where any visit has `lesions`: those change by themselves.
    """
    if len(scans) < 2:
        return [NO_CHANGE] * len(scans)
    images = equally_sharp(scans, BLUR_MM)
    fit = _Fit(resample(smooth(brain, 1.0), POINTS).data > 0.05, brain)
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
        for value, gain, used in zip(values, gains, seen, strict=True):
            ratio = (fit.local_mean(mean * used) + 1e-3) / (fit.local_mean(value) + 1e-3)
            value *= ratio
            gain *= ratio
        errors = (values - mean) * seen
        gradient = fit.gradient(mean, counts > 1)
        # Gross differences, such as enhancing vessels, lose their weight in every visit alike.
        spread = np.square(errors).sum(axis=0)
        allowed = OUTLIER_SDS**2 * np.median(spread[counts > 1]) + 1e-6
        allowed = allowed + len(scans) * np.square(gradient).sum(axis=1)
        trust = (1 / np.sqrt(1 + spread / allowed)).astype(np.float32)
        gradient *= trust[:, None]
        hessian = fit.hessian(gradient)
        scaling = sparse.diags_array(1 / hessian.diagonal())
        for shift, error in zip(shifts, errors, strict=True):
            force = (fit.weights.T @ (gradient * (trust * error)[:, None])).ravel()
            step, _ = linalg.cg(
                hessian, force + fit.bending @ shift.ravel(), rtol=0.01, maxiter=100, M=scaling
            )
            shift -= step.reshape(-1, 3)
        shifts -= shifts.mean(axis=0)
    contrast = mean[counts > 1].std()
    return [
        Change(fit.field(shift), float(error[used].std() / contrast))
        for shift, error, used in zip(shifts, errors, seen, strict=True)
    ]
