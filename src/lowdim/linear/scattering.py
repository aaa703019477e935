"""Dense rows times a sparse matrix, sixteen rows at a time, so that each stored cell costs one step."""

import numpy as np

from lowdim.core.types import Array, Matrix
from lowdim.solvers.compiling import compiled
from lowdim.solvers.lanes import WIDTH, add_scaled, aligned, load, store
from lowdim.solvers.narrow import read_only

_STRIP = 64  # columns that are turned at once, which then stay in the first cache


def multiply(rows: Array, matrix: Matrix) -> Array:
    """`rows @ matrix`, for a CSR matrix of the same type."""
    out, rows = np.empty((len(rows), matrix.shape[1]), rows.dtype), read_only(np.ascontiguousarray(rows))
    strip, sums = aligned(_STRIP, WIDTH, rows.dtype), aligned(matrix.shape[1], WIDTH, rows.dtype)
    _multiply(rows, matrix.indptr, matrix.indices, matrix.data[None], strip, sums, out)
    return out


@compiled
def _multiply(
    rows: Array, starts: Array, places: Array, cells: Array, strip: Array, sums: Array, out: Array
) -> None:
    for top in range(0, len(rows), WIDTH):
        height = min(WIDTH, len(rows) - top)
        sums[:] = 0
        for left in range(0, rows.shape[1], _STRIP):
            width = min(_STRIP, rows.shape[1] - left)
            for i in range(height):
                part = rows[top + i, left : left + width]
                for j in range(width):
                    strip[j, i] = part[j]
            for j in range(width):
                column = load(strip, j, 0)
                for at in range(np.uintp(starts[left + j]), np.uintp(starts[left + j + 1])):
                    place = places[at]
                    store(sums, place, 0, add_scaled(cells, 0, at, column, load(sums, place, 0)))
        for i in range(height):
            for place in range(len(sums)):
                out[top + i, place] = sums[place, i]
