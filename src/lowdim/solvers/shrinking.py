"""Making vectors sparse, and giving them unit length."""

import numpy as np

from lowdim.core.types import Array


def softened(values: Array, threshold: float | Array) -> Array:
    """Each value moved towards zero by the threshold: the proximal step of the L1 norm."""
    return np.asarray(values - np.minimum(np.maximum(values, -threshold), threshold))


def largest_only(rows: Array, count: int) -> Array:
    """Zero but for the `count` entries of each row that are largest in size."""
    if count >= rows.shape[1]:
        return rows
    kept, each = np.argpartition(np.abs(rows), -count)[:, -count:], np.arange(len(rows))[:, None]
    sparse = np.zeros_like(rows)
    sparse[each, kept] = rows[each, kept]
    return sparse


def lengths_of(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)))


def unit_rows(rows: Array) -> Array:
    """Rows of zeros stay as they are."""
    lengths = lengths_of(rows)
    lengths[lengths == 0] = 1
    return np.asarray(rows / lengths[:, None], rows.dtype)


def nearest_orthonormal(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left @ right)
