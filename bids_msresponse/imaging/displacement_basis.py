"""How the brain may deform between visits: smoothly, and by a dilation of each region as a whole.

A smooth field alone would spread a thalamus's loss over its neighbours and recover half of it.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import fft, linalg, sparse

from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.separable import along_axes
from bids_msresponse.imaging.template import COARSE_GRID, GRID, TEMPLATE_CENTRE
from bids_msresponse.imaging.volume import Grid, Volume

CELL_MM = float(COARSE_GRID.spacing[0])
SHORTEST_WAVELENGTH_MM = 44  # Gives some 2,000 smooth parameters: few enough for a dense Hessian.
SURFACE_LAYER_MM = 2.0

# A stiffer model repeats better and recovers less. These weights were chosen on one person's real
# rescan and one synthetic head ("Change" in the manual's benchmarks). All of the
# penalties are quadratic: shrinking small changes more than large ones would bend a trajectory.
BENDING_WEIGHT, DILATION_WEIGHT, SURROUNDING_WEIGHT = 20.0, 16.0, 1.0


def _smooth_modes(size: int) -> np.ndarray:
    """(position, mode) along one axis: the eigenvectors of least squared second difference."""
    second_difference = np.diff(np.eye(size), 2, axis=0)
    count = round(2 * size * CELL_MM / SHORTEST_WAVELENGTH_MM) + 1
    eigenvectors = np.linalg.eigh(second_difference.T @ second_difference)[1]
    return eigenvectors[:, :count].astype(np.float32)


def _bending_energy(modes: list[np.ndarray]) -> np.ndarray:
    """The matrix of ``Σ f²xx + f²yy + f²zz + 2 (f²xy + f²xz + f²yz)`` for products of `modes`."""

    def gram(mode: np.ndarray, order: int) -> np.ndarray:
        differences = np.diff(mode.astype(float), order, axis=0)
        return differences.T @ differences

    def term(orders: tuple[int, ...]) -> np.ndarray:
        """For one second derivative, given by its orders along x, y and z."""
        count = 1 if 2 in orders else 2  # A mixed one occurs twice.
        return count * reduce(np.kron, map(gram, modes, orders))

    return reduce(np.add, (term(orders) for orders in np.ndindex(3, 3, 3) if sum(orders) == 2))


def _halved(shares: sparse.csr_array, grid: Grid) -> sparse.csr_array:
    """(compartment, voxel) shares of `grid`, as shares of cells that are twice as wide."""
    halved = tuple(i // 2 for i in np.unravel_index(shares.indices, grid.shape))
    shape = [size // 2 for size in grid.shape]
    cells = np.ravel_multi_index(halved, shape)
    pooled = sparse.csr_array(
        (shares.data / 2**3, cells, shares.indptr.copy()), (shares.shape[0], np.prod(shape))
    )
    pooled.sum_duplicates()
    return pooled


def _surrounding_fluid(regions: sparse.csr_array, from_brain: Volume) -> sparse.csr_array:
    """(compartment, cell): what no region fills, in the sulci and over the surface, by octant."""
    free = np.clip(1 - regions.sum(axis=0), 0, 1)
    distance = resample(from_brain, COARSE_GRID).data.ravel()
    sulci, layer = (np.clip(0.5 + (mm - distance) / CELL_MM, 0, 1) for mm in (0, SURFACE_LAYER_MM))
    octant = (COARSE_GRID.points() > TEMPLATE_CENTRE) @ [1, 2, 4]
    shares = [free * part * (octant == k) for part in (sulci, layer - sulci) for k in range(8)]
    return sparse.csr_array(np.array(shares, np.float32))


@dataclass(frozen=True, eq=False)
class Fields:
    """The basis's fields on one grid: (position, mode) `modes` along each axis, and `shares`."""

    grid: Grid
    modes: list[np.ndarray]
    shares: sparse.csr_array

    @cached_property
    def _inverse_divergence(self) -> np.ndarray:
        """The filter ``-i k / |k|²``, (3, ...) on the real FFT's grid; k is in radians per mm."""
        x, y, z = self.grid.shape
        cycles = np.meshgrid(fft.fftfreq(x), fft.fftfreq(y), fft.rfftfreq(z), indexing="ij")
        k = np.array(cycles) * (2 * np.pi / self.grid.spacing[0])
        return (-1j * k / np.maximum((k**2).sum(axis=0), 1e-9)).astype(np.complex64)

    def with_divergence(self, divergence: np.ndarray) -> np.ndarray:
        """The (3, x, y, z) displacement without curl, for a divergence given by flat cell."""
        spectrum = fft.rfftn(divergence.reshape(self.grid.shape))
        return fft.irfftn(spectrum * self._inverse_divergence, axes=(1, 2, 3))

    def adjoint(self, field: np.ndarray) -> np.ndarray:
        """(parameter,): each field's inner product with this (3, x, y, z) one."""
        spectrum = fft.rfftn(field, axes=(1, 2, 3)) * self._inverse_divergence.conj()
        potential = fft.irfftn(spectrum.sum(axis=0))
        smooth = along_axes(field, [mode.T for mode in self.modes], first=1)
        return np.append(smooth, self.shares @ potential.ravel())

    def gram(self, tensor: np.ndarray) -> np.ndarray:
        """(parameter, parameter): the fields' inner products, under a (3, 3, x, y, z) metric."""
        counts = [mode.shape[1] for mode in self.modes]
        pairs = [(m[:, :, None] * m[:, None]).reshape(len(m), -1) for m in self.modes]
        blocks = along_axes(tensor, [pair.T for pair in pairs], first=2)
        blocks = blocks.reshape(3, 3, *np.repeat(counts, 2))
        # Each axis came as a pair, of row and column: gather the rows' axes before the columns'.
        blocks = blocks.transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(3 * np.prod(counts), -1)
        gram = np.pad(blocks.astype(float), (0, self.shares.shape[0]))
        for k, share in enumerate(self.shares, len(blocks)):
            response = np.einsum("ab...,b...->a...", tensor, self.with_divergence(share.toarray()))
            gram[k] = gram[:, k] = self.adjoint(response)
        return gram

    def halved(self) -> "Fields":
        """The same on cells that are twice as wide."""
        modes = [(mode[::2] + mode[1::2]) / 2 for mode in self.modes]
        grid = self.grid.respaced(2 * self.grid.spacing)
        return Fields(grid, modes, _halved(self.shares, self.grid))


class DisplacementBasis:
    """A linear map B from parameters θ = (a, d) to a displacement on `COARSE_GRID`:

        u(p) = Σⱼ aⱼ φⱼ(p) + Σᵣ dᵣ ∇Δ⁻¹ sᵣ(p)

    The φⱼ are products of smooth modes along x, y and z, for each of the three directions. sᵣ is
    the share of each cell that compartment r fills. So dᵣ dilates that compartment by the fraction
    dᵣ, and moves what surrounds it without changing its volume.

    Parameters
    ----------
    partial_volumes
        (compartment, voxel), as in `Parcellation`. Empty compartments get no parameter.
    from_brain
        The distance from the brain's surface. It adds compartments for the fluid around the brain,
        which lets sulci widen, and the brain draw away from a skull that stays.

    Attributes
    ----------
    penalty : (parameter, parameter)
        The prior precision P: the bending energy of the smooth part, and for the dilations the
        inverse of a covariance in which all tissue shares one term, and all ventricles another.

    References
    ----------
    Ashburner and Friston (1999). Nonlinear spatial normalization using basis functions. Hum Brain
    Mapp 7, 254-266: a separable basis, and its Hessian. The dilations are this package's own.
    """

    def __init__(self, partial_volumes: sparse.csr_array, from_brain: Volume) -> None:
        self.modes = [_smooth_modes(size) for size in COARSE_GRID.shape]
        # An atlas may number its few labels in thousands.
        self.present = partial_volumes.sum(axis=1) > 0
        regions = _halved(partial_volumes[self.present], GRID)
        around = _surrounding_fluid(regions, from_brain)
        self.shares = sparse.vstack([regions, around], "csr")
        self.fields = Fields(COARSE_GRID, self.modes, self.shares)
        bending = BENDING_WEIGHT * _bending_energy(self.modes)
        self.smooth_count = 3 * len(bending)
        # Atrophy takes all tissue together, and fluid fills its place.
        fluid = np.repeat([False, True], len(self.present) // 2)[self.present]
        covariance = np.eye(len(fluid)) + (fluid[:, None] == fluid)
        self.penalty = linalg.block_diag(
            bending,
            bending,
            bending,
            DILATION_WEIGHT * np.linalg.inv(covariance),
            SURROUNDING_WEIGHT * np.eye(around.shape[0]),
        )

    def _smooth_and_dilation(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        amplitudes, dilations = np.split(parameters.astype(np.float32), [self.smooth_count])
        amplitudes = amplitudes.reshape(3, *(mode.shape[1] for mode in self.modes))
        smooth = along_axes(amplitudes, self.modes, first=1)
        return smooth, self.fields.with_divergence(dilations @ self.shares)

    def displacement(self, parameters: np.ndarray) -> np.ndarray:
        """``B θ``, as (3, x, y, z) in mm."""
        return np.add(*self._smooth_and_dilation(parameters))

    def adjoint(self, field: np.ndarray) -> np.ndarray:
        """``Bᵀ f``, as (parameter,), for a (3, x, y, z) field f."""
        return self.fields.adjoint(field)

    def hessian(self, tensor: np.ndarray) -> np.ndarray:
        """``Bᵀ G B``, summed over cells, for the (3, 3, x, y, z) sum G of images' ``g gᵀ``.

        Each dilation's row takes eight FFTs, so it is summed on cells that are twice as wide. That
        error changes the path of a fit, and not where it ends.
        """
        wide = self.fields.halved()
        sums = [np.eye(size, dtype=np.float32).repeat(2, axis=1) for size in wide.grid.shape]
        return wide.gram(along_axes(tensor, sums, first=2))

    def volume_ratios(self, parameters: np.ndarray) -> np.ndarray:
        """(compartment,): the mean of the Jacobian determinant ``det(I + ∇u)`` over each."""
        smooth, dilation = self._smooth_and_dilation(parameters)
        derivatives = np.array(np.gradient(smooth + dilation, CELL_MM, axis=(1, 2, 3)))
        x, y, z = derivatives + np.eye(3, dtype=np.float32)[..., None, None, None]
        jacobian = (x * np.cross(y, z, axis=0)).sum(axis=0)
        # Cells on a border would share a dilation with their neighbours, so it is taken out and
        # given to its compartment. The field is periodic, so all else gives up that much.
        jacobian -= sum(np.gradient(dilation[a], CELL_MM, axis=a) for a in range(3))
        own, cells = parameters[self.smooth_count :], self.shares.sum(axis=1)
        ratios = np.ones(len(self.present))
        every = self.shares @ jacobian.ravel() / cells + own - own @ cells / jacobian.size
        ratios[self.present] = every[: self.present.sum()]
        return ratios
