"""The sums that a step of learning needs."""

import numpy as np

from lowdim.core.types import Array, Matrix
from lowdim.solvers.compiling import compiled

_DENSE_SHARE = 0.15  # of non-zero codes, from which matrix products are faster than a loop over them


class Sums:
    """Z'Z, Z'R and the objective. They are views of `whole`, so that workers add them in one message."""

    def __init__(self, atoms: Array) -> None:
        n_atoms, n_columns = atoms.shape
        self.whole = np.zeros(n_atoms * (n_atoms + n_columns) + 1, atoms.dtype)
        self.products = self.whole[: n_atoms**2].reshape(n_atoms, n_atoms)
        self.pull, self.cost = self.whole[n_atoms**2 : -1].reshape(n_atoms, n_columns), self.whole[-1:]

    def add_dense(self, codes: Array, residuals: Array) -> None:
        self.products += codes.T @ codes
        self.pull += codes.T @ residuals

    def add_residuals(self, rows: Array, codes: Matrix, atoms: Array) -> Array:
        """From codes as CSR. Gives the residuals R, with zeros in the gaps."""
        residuals = np.array(rows, order="C")
        if codes.nnz < _DENSE_SHARE * len(rows) * len(atoms):
            _add_sparse(codes.indptr, codes.indices, codes.data, atoms, residuals, self.pull, self.products)
            return residuals
        residuals -= (found := codes.toarray()) @ atoms
        residuals[np.isnan(residuals)] = 0
        self.add_dense(found, residuals)
        return residuals


@compiled
def _add_sparse(
    starts: Array, ids: Array, codes: Array, atoms: Array, rows: Array, pull: Array, products: Array
) -> None:
    """Turns `rows` into their residuals."""
    for row in range(len(rows)):
        first, last = starts[row], starts[row + 1]
        for entry in range(first, last):
            atom, code = np.uintp(ids[entry]), codes[entry]
            for j in range(rows.shape[1]):
                rows[row, j] -= code * atoms[atom, j]
        for j in range(rows.shape[1]):
            rows[row, j] = 0 if np.isnan(rows[row, j]) else rows[row, j]
        for entry in range(first, last):
            atom, code = np.uintp(ids[entry]), codes[entry]
            for j in range(rows.shape[1]):
                pull[atom, j] += code * rows[row, j]
            for other in range(first, last):
                products[atom, np.uintp(ids[other])] += code * codes[other]
