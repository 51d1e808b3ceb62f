"""What a scanner does to anatomy: slices, coil bias, noise and motion."""

import math

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import fft
from scipy.spatial.transform import Rotation

from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.volume import Grid, Volume

# Interpolation between independent knots leaves (2/3)³ of their variance. This roughly restores it.
KNOT_SD = 1.6
COIL_SCALE_MM = 90  # A coil's gain varies over about half a head.
LINES_PER_MOVE, MOVED_SHARE = 4, 1 / 3  # Of k-space's lines.


def random_field(grid: Grid, scale_mm: float, rng: np.random.Generator, *channels: int) -> Volume:
    """(x, y, z, *channels) noise on `grid`, of about unit size, that varies over `scale_mm`."""
    knots = grid.respaced(np.minimum(scale_mm, grid.spacing * grid.shape))
    widened = tuple(n + 2 for n in knots.shape)  # By a knot on every side.
    knots = Grid(widened, knots.affine @ from_matvec(np.eye(3), -np.ones(3)))
    values = rng.standard_normal((*knots.shape, *channels), np.float32)
    return resample(Volume(KNOT_SD * values, knots.affine), grid)


def random_pose(grid: Grid, degrees: float, mm: float, rng: np.random.Generator) -> np.ndarray:
    """A rigid (4, 4) motion about the grid's centre, of up to the given size on each axis."""
    centre = apply_affine(grid.affine, (np.array(grid.shape) - 1) / 2)
    turn = Rotation.from_rotvec(rng.uniform(-degrees, degrees, 3), degrees=True).as_matrix()
    return from_matvec(turn, centre - turn @ centre + rng.uniform(-mm, mm, 3))


def slab_average(
    scan: Volume, spacing_mm: np.ndarray, pose: np.ndarray, excited: float = 1.0
) -> Volume:
    """The scan on a new grid, each slice the mean over its slab.

    Parameters
    ----------
    spacing_mm
        The (3,) new voxel size. Slices are stacked along its largest.
    pose
        A (4, 4) motion of the new grid. The anatomy stays where it is in the world.
    excited
        The share of the distance between slices that gives signal; the rest is a gap.
    """
    grid = scan.grid.respaced(spacing_mm).moved(pose)
    axis = int(np.argmax(spacing_mm))
    parts = max(round(spacing_mm[axis] * excited / scan.grid.spacing[axis]), 1)
    total = np.zeros((*grid.shape, *scan.data.shape[3:]), np.float32)
    for offset in ((np.arange(parts) + 0.5) / parts - 0.5) * excited:
        shift = from_matvec(np.eye(3), offset * np.eye(3)[axis])
        total += resample(scan, Grid(grid.shape, grid.affine @ shift)).data
    return Volume(total / parts, grid.affine)


def add_bias_and_noise(scan: Volume, bias: float, noise: float, rng: np.random.Generator) -> Volume:
    """``|scan exp(bias f) + noise e|`` where the scan has signal, and 0 elsewhere.

    f is a smooth random field and e is white Gaussian noise, both of about unit size.
    """
    data = scan.data * np.exp(bias * random_field(scan.grid, COIL_SCALE_MM, rng).data)
    data = np.abs(data + noise * rng.standard_normal(data.shape, np.float32))
    return scan.with_data(np.where(scan.data > 0, data, np.float32(0)))


def with_motion(scan: Volume, mm: float, rng: np.random.Generator) -> Volume:
    """Axial slices as if the head lay up to `mm` elsewhere during a third of k-space's lines."""
    (columns, lines, _), spacing = scan.grid.shape, scan.grid.spacing
    spells = math.ceil(lines / LINES_PER_MOVE)
    shifts = rng.uniform(-mm, mm, (2, spells)) * (rng.random(spells) < MOVED_SHARE)
    across, along = np.repeat(shifts, LINES_PER_MOVE, axis=1)[:, :lines]
    cycles = np.outer(fft.fftfreq(columns, spacing[0]), across)
    cycles += fft.fftfreq(lines, spacing[1]) * along
    phase = np.exp(-2j * np.pi * cycles).astype(np.complex64)[..., None]
    return scan.with_data(np.abs(fft.ifft2(fft.fft2(scan.data, axes=(0, 1)) * phase, axes=(0, 1))))
