"""The L1 distances between two sets of rows, which no matrix product gives."""

import numpy as np

from lowdim.core.types import Array
from lowdim.solvers.compiling import compiled

_STRIP = 128  # columns of the result that stay in the first cache


def distances(left: Array, right: Array) -> Array:
    out = np.empty((len(left), len(right)), left.dtype)
    for start in range(0, len(right), _STRIP):
        strip = slice(start, start + _STRIP)
        out[:, strip] = _to_columns(np.ascontiguousarray(left), np.ascontiguousarray(right[strip].T))
    return out


@compiled
def _to_columns(rows: Array, columns: Array) -> Array:
    width, count = columns.shape
    out = np.zeros((len(rows), count), rows.dtype)
    for i in range(len(rows)):
        for k in range(0, width - 3, 4):
            a, b, c, d = rows[i, k], rows[i, k + 1], rows[i, k + 2], rows[i, k + 3]
            for j in range(count):
                first = abs(a - columns[k, j]) + abs(b - columns[k + 1, j])
                out[i, j] += first + abs(c - columns[k + 2, j]) + abs(d - columns[k + 3, j])
        for k in range(width - width % 4, width):
            a = rows[i, k]
            for j in range(count):
                out[i, j] += abs(a - columns[k, j])
    return out
