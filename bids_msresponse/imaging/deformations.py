"""How the brain may deform between visits: it bends smoothly, and each region swells as a whole.

A smooth field alone would spread a thalamus's loss over its neighbours and recover half of it.
"""

from functools import reduce

import numpy as np
from scipy import fft, linalg, sparse

from bids_msresponse.imaging.template import COARSE_GRID, GRID

CELL_MM = float(COARSE_GRID.spacing[0])
SHORTEST_WAVE_MM = 44

# A stiffer model repeats better and recovers less. These recover most of a known loss; both are
# linear, because shrinking small changes more than large ones would bend a straight trajectory.
STIFFNESS, REGION_RESTRAINT = 20.0, 16.0


def _modes(size: int) -> np.ndarray:
    """(position, mode): the smoothest ways that a rod can bend, from a shift and a stretch on."""
    bending = np.diff(np.eye(size), 2, axis=0)
    count = round(2 * size * CELL_MM / SHORTEST_WAVE_MM) + 1
    return np.linalg.eigh(bending.T @ bending)[1][:, :count].astype(np.float32)


def _contract(field: np.ndarray, factors: list[np.ndarray]) -> np.ndarray:
    """Each of the last three axes multiplied by its matrix."""
    x, y, z = factors
    partial = y.T @ (field @ z)
    rows = x.T @ partial.reshape(*partial.shape[:-2], -1)
    return rows.reshape(*rows.shape[:-1], *partial.shape[-2:])


def _bending_energy(modes: list[np.ndarray]) -> np.ndarray:
    """A thin plate's, between the products of each axis's `modes`."""

    def gram(mode: np.ndarray, order: int) -> np.ndarray:
        slopes = np.diff(mode.astype(float), order, axis=0)
        return slopes.T @ slopes

    orders = (o for o in np.ndindex(3, 3, 3) if sum(o) == 2)
    terms = ((1 if 2 in o else 2) * reduce(np.kron, map(gram, modes, o)) for o in orders)
    return reduce(np.add, terms)


def _pooled(pieces: sparse.csr_array) -> sparse.csr_array:
    """(piece, voxel) shares of `GRID`, as shares of the cells of `COARSE_GRID`."""
    halved = tuple(i // 2 for i in np.unravel_index(pieces.indices, GRID.shape))
    cells = np.ravel_multi_index(halved, COARSE_GRID.shape)
    shape = pieces.shape[0], np.prod(COARSE_GRID.shape)
    pooled = sparse.csr_array((pieces.data / 8, cells, pieces.indptr.copy()), shape)
    pooled.sum_duplicates()
    return pooled


def _outflow() -> np.ndarray:
    """For each wave of swelling, the wave of displacement that has that divergence and no curl."""
    x, y, z = COARSE_GRID.shape
    cycles = np.meshgrid(fft.fftfreq(x), fft.fftfreq(y), fft.rfftfreq(z), indexing="ij")
    waves = np.array(cycles) * (2 * np.pi / CELL_MM)
    return (-1j * waves / np.maximum((waves**2).sum(axis=0), 1e-9)).astype(np.complex64)


class Deformations:
    """Displacements in mm, as (3, x, y, z) on `COARSE_GRID`, linear in some 3,000 parameters.

    `pieces` are as in `Parcellation`. The parameters are the amount of each bend along x, y and z,
    then each piece's relative swelling.
    """

    def __init__(self, pieces: sparse.csr_array) -> None:
        self.modes = [_modes(size) for size in COARSE_GRID.shape]
        self.present = pieces.sum(axis=1) > 0  # An atlas may number its few labels in thousands.
        self.shares, self.outflow = _pooled(pieces[self.present]), _outflow()
        plate = STIFFNESS * _bending_energy(self.modes)
        self.bends = 3 * len(plate)
        # Atrophy takes all tissue together, and fluid fills its place.
        fluid = np.repeat([False, True], len(self.present) // 2)[self.present]
        covariance = np.eye(len(fluid)) + (fluid[:, None] == fluid)
        self.restraint = linalg.block_diag(
            plate, plate, plate, REGION_RESTRAINT * np.linalg.inv(covariance)
        )

    def _swelling(self, source: np.ndarray) -> np.ndarray:
        """The flow out of `source`, which moves the tissue around it and keeps its volume."""
        waves = fft.rfftn(source.reshape(COARSE_GRID.shape))
        return fft.irfftn(waves * self.outflow, axes=(1, 2, 3))

    def _parts(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bends, swellings = np.split(parameters.astype(np.float32), [self.bends])
        bends = bends.reshape(3, *(mode.shape[1] for mode in self.modes))
        return _contract(bends, [m.T for m in self.modes]), self._swelling(swellings @ self.shares)

    def shift(self, parameters: np.ndarray) -> np.ndarray:
        return np.add(*self._parts(parameters))

    def pull(self, force: np.ndarray) -> np.ndarray:
        """The transpose of `shift`: what a field of forces does to each parameter."""
        pressure = fft.irfftn((fft.rfftn(force, axes=(1, 2, 3)) * self.outflow.conj()).sum(axis=0))
        return np.append(_contract(force, self.modes), self.shares @ pressure.ravel())

    def hessian(self, gradient: np.ndarray) -> np.ndarray:
        """Of half the summed squares of `shift` along an image's `gradient`."""
        pairs = [(m[:, :, None] * m[:, None]).reshape(len(m), -1) for m in self.modes]
        blocks = _contract(gradient[:, None] * gradient, pairs)
        blocks = blocks.reshape(3, 3, *np.repeat([m.shape[1] for m in self.modes], 2))
        hessian, bends = np.zeros(self.restraint.shape), slice(self.bends)
        hessian[bends, bends] = blocks.transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(self.bends, -1)
        for k, share in enumerate(self.shares, self.bends):
            response = (gradient * self._swelling(share.toarray())).sum(axis=0)
            hessian[k] = hessian[:, k] = self.pull(gradient * response)
        return hessian

    def growth(self, parameters: np.ndarray) -> np.ndarray:
        """Each piece's volume, as a multiple of its volume at rest."""
        bent, swollen = self._parts(parameters)
        slopes = np.array(np.gradient(bent + swollen, CELL_MM, axis=(1, 2, 3)))
        x, y, z = slopes + np.eye(3, dtype=np.float32)[..., None, None, None]
        ratio = (x * np.cross(y, z, axis=0)).sum(axis=0)
        # Cells on a border would share a piece's swelling with its neighbours, so it is taken out
        # and given to the piece. The flow is periodic, so all else gives up that much.
        ratio -= sum(np.gradient(swollen[a], CELL_MM, axis=a) for a in range(3))
        own, cells = parameters[self.bends :], self.shares.sum(axis=1)
        growth = np.ones(len(self.present))
        growth[self.present] = self.shares @ ratio.ravel() / cells + own - own @ cells / ratio.size
        return growth
