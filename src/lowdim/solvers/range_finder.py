"""The Gaussian range finder with power iterations: algorithm 4.4 of Halko, Martinsson and Tropp (2011)."""

import numpy as np

from lowdim.core.settings import generator_for
from lowdim.core.types import Array
from lowdim.solvers.operators import Operator


def gaussian_range(operator: Operator, size: int, n_iter: int, seed: int) -> Array:
    """Orthonormal rows that span (A A')^n_iter A G, for a Gaussian G of `size` columns."""
    test_vectors = generator_for(seed).standard_normal((size, operator.shape[1]))
    basis = _orthonormal(operator.times(test_vectors))
    for _ in range(n_iter):
        # Without a fresh basis between products, rounding would erase the smaller directions.
        basis = _orthonormal(operator.times(_orthonormal(operator.transposed_times(basis))))
    return basis


def _orthonormal(vectors: Array) -> Array:
    return np.asarray(np.linalg.qr(vectors.T)[0].T)
