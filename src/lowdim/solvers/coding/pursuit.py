"""Orthogonal matching pursuit, in the form that adds the atom which most lowers the error.

That is the atom whose part outside the chosen ones' span correlates best with the residual (Cotter et al.
1999). Each step adds one row to the atoms' coordinates in an orthonormal basis of that span.
"""

import math
from typing import Any

import numpy as np

from lowdim.core.types import Array
from lowdim.solvers.coding.gram import (
    CHUNK,
    chunk_of,
    combined,
    first_of_best,
    gram_rows,
    list_observed,
    own_gram_row,
)
from lowdim.solvers.compiling import compiled, fused
from lowdim.solvers.lanes import WIDTH, aligned, counting, filled, if_above, largest, load, maximum, store


def pursuit_scratch(columns: Array, most: int) -> tuple[Array, ...]:
    (n_cells, width), dtype = columns.shape, columns.dtype
    return (
        aligned(width // CHUNK * most, CHUNK, dtype),
        aligned(3, width, dtype),
        gram_rows(1, columns),
        np.empty((1, most + n_cells), dtype),
        np.arange(most),
        np.empty(n_cells + 1, np.intp),
        np.empty((2, most)),
    )


@compiled
def pursuit(
    problem: tuple[Array, ...],
    wanted_gains: Array,
    blur: float,
    epsilon: float,
    scratch: tuple[Array, ...],
    codes: tuple[Array, ...],
) -> None:
    """Add atoms until a signal's squared error has fallen by its wanted gain, or there is no more room.

    `state` holds each atom's correlation with the residual, the squared length of its remainder outside the
    span, and how much of that may be rounding, which is at least `blur`.
    """
    gram, columns, correlations, squares, observed = problem
    basis, state, own, weights, order, cells, steps = scratch  # the basis lies chunk by chunk
    values, atoms, counts, doubts = codes
    width, most, start = correlations.shape[1], len(order), 0

    for row in range(len(correlations)):
        n_cells = list_observed(observed, row, cells) if len(observed) else len(columns)
        is_own = n_cells < len(columns) or not len(gram)
        best, places = filled(state, 0), counting(state)
        for j in range(0, width, WIDTH):
            outside = load(squares, row if len(observed) else 0, j)
            best, places = _rank(
                state, j, load(correlations, row, j), outside, filled(state, blur), best, places
            )

        count, gained, is_doubtful = 0, 0.0, False
        while True:
            atom = first_of_best(best, places)
            if largest(best) == 0 or abs(state[0, atom]) <= 2 * epsilon * (count + 1):
                is_doubtful |= gained < 1 - 256 * epsilon  # finer numbers may yet find an atom
                break
            is_doubtful |= state[1, atom] < 8 * state[2, atom]
            scale = 1 / math.sqrt(np.float64(state[1, atom]))
            step = state[0, atom] * scale
            atoms[start + count], steps[0, count], steps[1, count] = atom, step, scale
            gained += step * step
            if count + 1 == most or count + 1 == n_cells or gained >= wanted_gains[row]:
                count += 1
                break
            if is_own:
                own_gram_row(own, 0, columns, atom, cells, n_cells, weights)
            for i in range(count):
                weights[0, i] = -basis[atom // CHUNK * most + i, atom % CHUNK]
            state[1, atom], best = 0, filled(state, 0)
            for j in range(0, width, CHUNK):
                first = j // CHUNK * most
                products = chunk_of(own, 0, j) if is_own else chunk_of(gram, atom, j)
                at = j
                for part in combined(products, basis, first, 0, order, weights, count):
                    coordinates = part * scale
                    store(basis, first + count, at - j, coordinates)
                    current = load(state, 0, at) - coordinates * step
                    outside = load(state, 1, at) - coordinates * coordinates
                    # Dividing by a short remainder magnifies the rounding.
                    noise = load(state, 2, at) + coordinates * coordinates * (4 * epsilon * scale * scale)
                    best, places = _rank(state, at, current, outside, noise, best, places)
                    at += WIDTH
            count += 1

        size = 0.0
        for i in range(count - 1, -1, -1):
            atom, value = atoms[start + i], steps[0, i] * steps[1, i]
            values[start + i], size = value, size + value * value
            for earlier in range(i):
                steps[0, earlier] -= basis[atom // CHUNK * most + earlier, atom % CHUNK] * value
        counts[row], doubts[row], start = count, is_doubtful or size * epsilon > 1e-4, start + count


@fused
def _rank(state: Array, j: int, current: Any, outside: Any, noise: Any, best: Any, places: Any) -> Any:
    """Keep sixteen atoms' state, and give each lane's best gain and its atom. Ties go to long remainders."""
    store(state, 0, j, current)
    store(state, 1, j, outside)
    store(state, 2, j, noise)
    gains = if_above(outside, noise, current * current / (outside + noise), 0)
    return maximum(gains, best), if_above(gains, best, counting(state) + j, places)
