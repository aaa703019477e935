"""What the compiled coders share: rows of the atoms' Gram matrix, padded to whole chunks of 64 atoms.

A signal with gaps has a Gram matrix of its own, of which only the rows that it uses are computed. So does
every signal if the dictionary is too large for a shared one.
"""

from typing import Any

import numpy as np

from lowdim.core.threads import for_each
from lowdim.core.types import Array
from lowdim.solvers.compiling import fused
from lowdim.solvers.lanes import WIDTH, add_scaled, aligned, filled, if_above, largest, load, store

CHUNK = 64
_MOST_SHARED_ATOMS = 8192
_STRIP = 256


def padded(matrix: Array, dtype: Any) -> Array:
    """An aligned copy, with columns of zeros up to a whole chunk."""
    copy = aligned(len(matrix), matrix.shape[1] + -matrix.shape[1] % CHUNK, dtype)
    copy[:, : matrix.shape[1]] = matrix
    return copy


def gram_rows(n_rows: int, columns: Array) -> Array:
    """Room for rows. The extra lanes keep rows of 4,096 bytes from sharing one place in the cache."""
    return aligned(n_rows, columns.shape[1] + WIDTH, columns.dtype)


def shared_gram(atoms: Array, columns: Array) -> Array:
    """Without any rows, if it would be too large."""
    count = len(atoms) if len(atoms) <= _MOST_SHARED_ATOMS else 0
    gram = gram_rows(count, columns)

    def fill(start: int) -> None:
        stop = min(start + _STRIP, count)
        np.matmul(atoms[start:stop], columns[:, start:count], out=gram[start:stop, start:count])
        gram[stop:, start:stop] = gram[start:stop, stop:count].T

    starts = range(0, count, _STRIP)
    for_each(fill, starts, len(starts), lambda _: None)
    return gram


@fused
def chunk_of(matrix: Array, row: int, j: int) -> Any:
    return (
        load(matrix, row, j),
        load(matrix, row, j + 16),
        load(matrix, row, j + 32),
        load(matrix, row, j + 48),
    )


@fused
def combined(chunk: Any, matrix: Array, first: int, j: int, ids: Array, weights: Array, count: int) -> Any:
    """chunk + the sum of weights[0, i] * matrix[first + ids[i], j : j + 64], for i up to `count`."""
    a, b, c, d = chunk
    for i in range(count):
        at = first + ids[i]
        a = add_scaled(weights, 0, i, load(matrix, at, j), a)
        b = add_scaled(weights, 0, i, load(matrix, at, j + 16), b)
        c = add_scaled(weights, 0, i, load(matrix, at, j + 32), c)
        d = add_scaled(weights, 0, i, load(matrix, at, j + 48), d)
    return a, b, c, d


@fused
def first_of_best(sizes: Any, places: Any) -> int:
    """The lowest of the places that hold the largest size."""
    return int(-largest(if_above(largest(sizes), sizes, -np.inf, 0 - places)))


@fused
def list_observed(observed: Array, row: int, cells: Array) -> int:
    count = 0
    for cell in range(observed.shape[1]):
        cells[count] = cell
        count += observed[row, cell]
    return count


@fused
def own_gram_row(
    out: Array, to: int, columns: Array, atom: int, cells: Array, count: int, weights: Array
) -> None:
    """out[to] = the products of one atom with every atom, over the first `count` of `cells`."""
    for i in range(count):
        weights[0, i] = columns[cells[i], atom]
    zero = filled(out, 0)
    for j in range(0, columns.shape[1], CHUNK):
        a, b, c, d = combined((zero, zero, zero, zero), columns, 0, j, cells, weights, count)
        store(out, to, j, a)
        store(out, to, j + 16, b)
        store(out, to, j + 32, c)
        store(out, to, j + 48, d)
