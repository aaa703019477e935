"""A large matrix times sixteen vectors, at the speed of memory.

BLAS repacks the large matrix for every product, which costs more than so narrow a product itself.
These kernels read it in place, a few rows at a time, and prefetch the next few as they go.
For a sparse matrix they take one step per stored cell, where SciPy loops over the vectors.
"""

import numpy as np

from lowdim.core.types import Array, Matrix
from lowdim.solvers.compiling import compiled, inlined
from lowdim.solvers.lanes import WIDTH, add_scaled, aligned, filled, held_at_once, load, prefetch, store


def multiply(matrix: Array, vectors: Array) -> Array:
    """`matrix @ vectors`, for a matrix whose rows or columns are contiguous."""
    out, own = _buffers(matrix, vectors)
    by_rows = matrix.strides[1] == matrix.itemsize
    (_add_product if by_rows else _add_transposed_product)(
        read_only(matrix if by_rows else matrix.T), own, out
    )
    return out


def multiply_sparse(matrix: Matrix, vectors: Array) -> Array:
    """`matrix @ vectors`, for a CSR or a CSC matrix."""
    out, own = _buffers(matrix, vectors)
    starts, places, cells = map(read_only, (matrix.indptr, matrix.indices, np.ascontiguousarray(matrix.data)))
    _add_sparse_product(starts, places, cells[None], own, out, matrix.format == "csr")
    return out


def read_only(values: Array) -> Array:
    """So that one compiled version serves writable and read-only data."""
    view = values.view()
    view.flags.writeable = False
    return view


def _buffers(matrix: Matrix, vectors: Array) -> tuple[Array, Array]:
    own = aligned(len(vectors), WIDTH, matrix.dtype)
    own[:] = vectors
    return aligned(matrix.shape[0], WIDTH, matrix.dtype), own


@compiled
def _add_sparse_product(
    starts: Array, places: Array, cells: Array, vectors: Array, out: Array, by_rows: bool
) -> None:
    for line in range(len(starts) - 1):
        stored = range(np.uintp(starts[line]), np.uintp(starts[line + 1]))
        if by_rows:
            total = load(out, line, 0)
            for at in stored:
                total = add_scaled(cells, 0, at, load(vectors, places[at], 0), total)
            store(out, line, 0, total)
        else:
            vector = load(vectors, line, 0)
            for at in stored:
                store(out, places[at], 0, add_scaled(cells, 0, at, vector, load(out, places[at], 0)))


@inlined
def _prefetch_next(matrix: Array, cell: tuple[int, int]) -> tuple[int, int]:
    """Memory delivers one sequential stream faster than several interleaved ones."""
    (row, column), height = cell, held_at_once(matrix)
    prefetch(matrix, row, column)
    return (row, column + height) if column + height < matrix.shape[1] else (row + 1, 0)


@compiled
def _add_product(matrix: Array, vectors: Array, out: Array) -> None:
    (n_rows, n_columns), height = matrix.shape, held_at_once(matrix)
    for i in range(0, n_rows - height + 1, height):
        y0 = y1 = y2 = y3 = y4 = y5 = y6 = y7 = filled(out, 0)
        ahead = (i + height, 0)
        for j in range(n_columns):
            ahead = _prefetch_next(matrix, ahead)
            v = load(vectors, j, 0)
            y0, y1 = add_scaled(matrix, i, j, v, y0), add_scaled(matrix, i + 1, j, v, y1)
            y2 = add_scaled(matrix, i + 2, j, v, y2)
            if height > 3:
                y3 = add_scaled(matrix, i + 3, j, v, y3)
            if height > 4:
                y4, y5 = add_scaled(matrix, i + 4, j, v, y4), add_scaled(matrix, i + 5, j, v, y5)
                y6, y7 = add_scaled(matrix, i + 6, j, v, y6), add_scaled(matrix, i + 7, j, v, y7)
        for offset, y in enumerate((y0, y1, y2, y3, y4, y5, y6, y7)):
            if offset < height:
                store(out, i + offset, 0, y)
    for i in range(n_rows - n_rows % height, n_rows):
        for j in range(n_columns):
            store(out, i, 0, add_scaled(matrix, i, j, load(vectors, j, 0), load(out, i, 0)))


@compiled
def _add_transposed_product(matrix: Array, vectors: Array, out: Array) -> None:
    (n_rows, n_columns), height = matrix.shape, held_at_once(matrix)
    for i in range(0, n_rows - height + 1, height):
        v0, v1, v2 = load(vectors, i, 0), load(vectors, i + 1, 0), load(vectors, i + 2, 0)
        v3 = v4 = v5 = v6 = v7 = load(vectors, i + min(3, height - 1), 0)
        if height > 4:
            v4, v5 = load(vectors, i + 4, 0), load(vectors, i + 5, 0)
            v6, v7 = load(vectors, i + 6, 0), load(vectors, i + 7, 0)
        ahead = (i + height, 0)
        for j in range(n_columns):
            ahead = _prefetch_next(matrix, ahead)
            z = add_scaled(matrix, i + 1, j, v1, add_scaled(matrix, i, j, v0, load(out, j, 0)))
            z = add_scaled(matrix, i + 2, j, v2, z)
            if height > 3:
                z = add_scaled(matrix, i + 3, j, v3, z)
            if height > 4:
                z = add_scaled(matrix, i + 5, j, v5, add_scaled(matrix, i + 4, j, v4, z))
                z = add_scaled(matrix, i + 7, j, v7, add_scaled(matrix, i + 6, j, v6, z))
            store(out, j, 0, z)
    for i in range(n_rows - n_rows % height, n_rows):
        for j in range(n_columns):
            store(out, j, 0, add_scaled(matrix, i, j, load(vectors, i, 0), load(out, j, 0)))
