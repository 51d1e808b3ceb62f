"""How the brain may deform between visits."""

import numpy as np
from scipy import sparse

from bids_msresponse.imaging.template import GRID

NODE_MM = 4

# A stiffer model repeats better and recovers less. These recover most of a known loss; all are
# linear, because shrinking small changes more than large ones would bend a straight trajectory.
STIFFNESS, PLATE, REGION_RESTRAINT = 4.0, 0.003, 0.007


def _stencil(factors: list[np.ndarray]) -> sparse.csr_array:
    x, y, z = map(sparse.csr_array, factors)
    return sparse.kron(sparse.kron(x, y), z, format="csr")


def _differences(active: np.ndarray, orders: tuple[int, ...]) -> sparse.csr_array:
    """Finite differences of those orders along the axes, wherever they touch `active` alone."""
    rows = _stencil(
        [np.diff(np.eye(n), k, axis=0) for n, k in zip(active.shape, orders, strict=True)]
    )
    return rows[abs(rows) @ ~active.ravel() == 0][:, active.ravel()]


def _pooling() -> sparse.csr_array:
    """The (voxel of `GRID`, cell) matrix that averages over each cube between eight nodes."""
    cell = [(np.arange(size) + NODE_MM // 2) // NODE_MM for size in GRID.shape]
    return _stencil([np.eye(c.max() + 1, dtype=np.float32)[c, 1:-1] / NODE_MM for c in cell])


class Stiffness:
    """Resists uneven swelling and twisting, but lets each region swell as a whole.

    A plain thin plate would spread a thalamus's loss over its neighbours and recover half of it.
    """

    def __init__(self, active: np.ndarray, amounts: sparse.csr_array) -> None:
        bends = [
            (_differences(active, o), 1 if 2 in o else 2)
            for o in np.ndindex(3, 3, 3)
            if sum(o) == 2
        ]
        self.plate = sparse.csr_array(
            sum(PLATE * weight * rows.T @ rows for rows, weight in bends), dtype=np.float32
        )
        steps = [np.diff(np.eye(n), axis=0) for n in active.shape]
        along = [
            _stencil([s if a == axis else abs(s) / 2 for a, s in enumerate(steps)])
            for axis in range(3)
        ]
        cells = abs(along[0]) @ ~active.ravel() == 0
        self.slopes = sparse.vstack([rows[cells][:, active.ravel()] for rows in along]).astype(
            np.float32
        )
        edges = [
            _differences(cells.reshape([n - 1 for n in active.shape]), tuple(o))
            for o in np.eye(3, dtype=int)
        ]
        self.roughness = sparse.csr_array(
            sum(STIFFNESS * rows.T @ rows for rows in edges), dtype=np.float32
        )
        self.present = amounts.sum(axis=1) > 0  # An atlas may number its few labels in thousands.
        self.shares = (amounts[self.present] @ _pooling())[:, cells].astype(np.float32)
        cost = (self.shares @ self.roughness @ self.shares.T).toarray()
        self.response = np.linalg.inv(cost + REGION_RESTRAINT * np.eye(len(cost))).astype(
            np.float32
        )
        self.diagonal = (self.plate.diagonal() + 2.5 * STIFFNESS).repeat(3)

    def _strain(self, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each region's own swelling, and each cell's remaining divergence and its curl."""
        x, y, z = (self.slopes @ shift.reshape(-1, 3)).reshape(3, -1, 3).transpose(0, 2, 1)
        divergence = x[0] + y[1] + z[2]
        own = self.response @ (self.shares @ (self.roughness @ divergence))
        return own, np.column_stack(
            [divergence - own @ self.shares, y[2] - z[1], z[0] - x[2], x[1] - y[0]]
        )

    def sharpening(self, shift: np.ndarray) -> np.ndarray:
        """The part of each region's swelling that coarse cells give to its neighbours."""
        own = self._strain(shift)[0] / NODE_MM
        by_label = np.zeros(len(self.present))
        placed = self.shares @ (own @ self.shares) / np.maximum(self.shares.sum(axis=1), 1e-9)
        by_label[self.present] = own - placed
        return by_label

    def force(self, shift: np.ndarray) -> np.ndarray:
        """The energy's gradient, for (node, 3) shifts in mm."""
        d, i, j, k = (self.roughness @ self._strain(shift)[1]).T
        stress = np.array([[d, k, -j], [-k, d, i], [j, -i, d]]).transpose(0, 2, 1).reshape(-1, 3)
        return (self.slopes.T @ stress + self.plate @ shift.reshape(-1, 3)).ravel()
