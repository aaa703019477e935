"""The exact minimum of |x - z D|^2 / 2 + penalty |z|_1 + ridge |z|^2 / 2, by an active set.

The active atoms always meet their optimality conditions. An atom that breaks its own is raised from zero
along the line that keeps theirs, and any that reaches zero on the way leaves (Osborne, Presnell and
Turlach 2000). An atom in the span of the others thus replaces one. Unlike LARS this follows no path, so
several atoms can enter between two looks at all of the correlations. With no penalty and one atom per
look it is non-negative matching pursuit (Lawson and Hanson 1974; Bruckstein, Elad and Zibulevsky 2008).

The inverse of the active atoms' Gram matrix is kept as W'W. The factor W takes only products to use and to
update, as the inverse itself would, but does not lose its digits when atoms are nearly dependent.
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
from lowdim.solvers.lanes import (
    WIDTH,
    add_scaled,
    aligned,
    counting,
    filled,
    if_above,
    largest,
    load,
    maximum,
    square_root,
    store,
)

_CODE, _SIGN, _CROSS, _LEAN, _INSIDE = range(5)  # the rows of the table of active atoms


def lasso_scratch(columns: Array, most: int, has_own_rows: bool) -> tuple[Any, ...]:
    room = (most // WIDTH + 1 | 1) * WIDTH  # odd, so that the rows of the factor spread over the cache
    active = (
        np.empty(room, np.intp),
        np.arange(room),
        aligned(5, room, np.float64),
        aligned(room, room, np.float64),
        aligned(room, room, np.float64),
        aligned(1, columns.shape[1], columns.dtype),
    )
    weights, cells = np.empty((1, room + len(columns)), columns.dtype), np.empty(len(columns) + 1, np.intp)
    return active, gram_rows(room * has_own_rows, columns), weights, cells


@compiled
def lasso(
    problem: tuple[Array, ...],
    costs: tuple[Array, Array, Array],
    positive: bool,
    wanted_gains: Array,
    most: int,
    blur: float,
    epsilon: float,
    scratch: tuple[Any, ...],
    codes: tuple[Array, ...],
) -> None:
    """An atom's penalty is the signal's times the atom's rate, and each atom has a ridge of its own.

    If there are `wanted_gains` it is a pursuit, which stops at them or at `most` atoms.
    """
    gram, columns, correlations, squares, observed = problem
    penalties, rates, ridges = costs
    active, own, weights, cells = scratch
    ids, slots, table, _, _, bars = active  # an atom's bar is its penalty, or infinite if it may not enter
    values, atoms, counts, doubts = codes
    width, is_greedy, start = correlations.shape[1], len(wanted_gains) > 0, 0
    mirror = 0.0 if positive else -1.0

    for row in range(len(correlations)):
        n_cells = list_observed(observed, row, cells) if len(observed) else len(columns)
        is_own, squares_row = n_cells < len(columns) or not len(gram), row if len(observed) else 0
        matrix, places = (own, slots) if is_own else (gram, ids)
        penalty, count, is_doubtful, refused = penalties[row], 0, True, 0.0
        for j in range(0, width, WIDTH):
            store(bars, 0, j, load(rates, 0, j) * penalty)

        for _ in range(20 * most + 100):
            total, gained, paid = 1.0, 0.0, 0.0
            for i in range(count):
                weights[0, i] = -table[_CODE, i]
                total += abs(table[_CODE, i])
                gained += table[_CODE, i] * correlations[row, ids[i]]
                paid += abs(table[_CODE, i]) * rates[0, ids[i]]
            least = 2 * epsilon * total
            if is_greedy and (count == most or gained >= wanted_gains[row]):
                is_doubtful = total * total * epsilon > 1e-3
                break

            excesses, leaders = filled(bars, 0), counting(bars)  # the best atom of each lane
            for j in range(0, width, CHUNK):
                at = j
                for current in combined(chunk_of(correlations, row, j), matrix, 0, j, places, weights, count):
                    sizes = maximum(current, current * mirror) - load(bars, 0, at)
                    if is_greedy and is_own:
                        square = load(squares, squares_row, at)
                        sizes = if_above(square, blur, sizes / square_root(square), 0)
                    leaders = if_above(sizes, excesses, counting(bars) + at, leaders)
                    excesses, at = maximum(sizes, excesses), at + WIDTH
            top = largest(excesses)
            if top <= least:
                # A penalty near the rounding error cannot tell the best code from its neighbours.
                is_faint = not is_greedy and penalty * paid < 2000 * least * (total - 1)
                is_doubtful = is_faint or refused > 8 * least
                break

            for turn in range(1 if is_greedy else WIDTH):
                promised, atom = largest(excesses), first_of_best(excesses, leaders)
                if promised <= least or promised < 0.4 * top:
                    break
                excesses = if_above((leaders - atom) * (leaders - atom), 0, excesses, 0)
                correlation = np.float64(correlations[row, atom])
                for i in range(count):
                    table[_CROSS, i] = matrix[places[i], atom]
                    correlation -= table[_CROSS, i] * table[_CODE, i]
                sign = 1.0 if positive or correlation > 0 else -1.0
                excess = sign * correlation - penalty * rates[0, atom]
                # An atom that those just added have mostly explained would only leave again.
                if turn and excess <= 0.6 * promised:
                    continue
                square = ridges[atom] + (squares[squares_row, atom] if is_own else gram[atom, atom])
                bars[0, atom] = np.inf
                if excess > 0:
                    count = _enter(active, count, most, atom, sign, excess, square, blur, rates, penalty)
                if not count or ids[count - 1] != atom:
                    refused += excess
                elif is_own:
                    own_gram_row(own, slots[count - 1], columns, atom, cells, n_cells, weights)
            if count == most < len(ridges) and not is_greedy and (ridges[0] > 0 or most < len(columns)):
                break  # out of room

        first = start
        for i in range(count):
            atoms[start], values[start] = ids[i], table[_CODE, i]
            start += table[_CODE, i] * table[_SIGN, i] > 0  # a tie can leave one at zero, or just past it
        counts[row], doubts[row] = start - first, is_doubtful


@fused
def _enter(
    active: tuple[Array, ...],
    count: int,
    most: int,
    atom: int,
    sign: float,
    excess: float,
    square: float,
    blur: float,
    rates: Array,
    penalty: float,
) -> int:
    """Raise the atom's code until its excess correlation is gone, and give the new number of atoms."""
    ids, _, table, factor, transposed, bars = active
    raised = 0.0
    while True:
        _multiply(table, _CROSS, transposed, _INSIDE, count)
        _multiply(table, _INSIDE, factor, _LEAN, count)
        outside, spread = square, 1.0  # the squared length of the atom's part outside the active span
        for i in range(count):
            outside -= table[_INSIDE, i] * table[_INSIDE, i]
            spread += table[_LEAN, i] * table[_LEAN, i]
        floor = blur / 32 * spread * (square if square < 1 else 1.0)
        is_free = count < most and outside > floor
        step, blocker = excess / outside if is_free else np.inf, -1
        for i in range(count):
            room, rate = table[_SIGN, i] * table[_CODE, i], sign * table[_SIGN, i] * table[_LEAN, i]
            if (room < step * rate) & (rate > 0):
                step, blocker = room / rate if room > 0 else 0.0, i
        if not is_free and raised == 0 and (blocker < 0 or step * (abs(outside) + floor) > excess):
            return count  # a swap might gain nothing
        if not is_free and blocker < 0:
            step, outside = 0.0, floor
        raised += step
        for j in range(0, count, WIDTH):
            store(table, _CODE, j, load(table, _CODE, j) - load(table, _LEAN, j) * (sign * step))
        if blocker < 0:
            break
        excess = excess - step * outside if excess > step * outside else 0.0
        bars[0, ids[blocker]] = rates[0, ids[blocker]] * penalty
        count = _leave(active, count, blocker)

    scale = 1 / math.sqrt(outside)
    for i in range(count):
        factor[count, i] = transposed[i, count] = -scale * table[_LEAN, i]
        factor[i, count] = transposed[count, i] = 0
    factor[count, count] = transposed[count, count] = scale
    ids[count], table[_CODE, count], table[_SIGN, count] = atom, sign * raised, sign
    return count + 1


@fused
def _leave(active: tuple[Array, ...], count: int, place: int) -> int:
    """Reflect the factor so that only its last row involves the atom, and drop both."""
    ids, slots, table, factor, transposed, _ = active
    last, square = count - 1, 0.0
    for i in range(count):
        table[_INSIDE, i] = transposed[place, i]
        square += transposed[place, i] * transposed[place, i]
    length = math.copysign(math.sqrt(square), table[_INSIDE, last])
    table[_INSIDE, last] += length
    _multiply(table, _INSIDE, factor, _LEAN, count)
    weight = -1 / (length * table[_INSIDE, last])
    _add_outer(factor, table, _INSIDE, _LEAN, weight, count)
    _add_outer(transposed, table, _LEAN, _INSIDE, weight, count)
    for i in range(last):
        factor[i, place] = transposed[place, i] = transposed[last, i]
    for field in range(_LEAN):
        table[field, place] = table[field, last]
    ids[place], slots[place], slots[last] = ids[last], slots[last], slots[place]
    return last


@fused
def _multiply(table: Array, source: int, matrix: Array, target: int, count: int) -> None:
    """table[target] = table[source] @ matrix. Lanes past `count` hold leftovers, which reach no others."""
    for j in range(0, count, WIDTH):
        total = filled(table, 0)
        for i in range(count):
            total = add_scaled(table, source, i, load(matrix, i, j), total)
        store(table, target, j, total)


@fused
def _add_outer(matrix: Array, table: Array, down: int, across: int, weight: float, count: int) -> None:
    for j in range(0, count, WIDTH):
        weighted = load(table, across, j) * weight
        for i in range(count):
            store(matrix, i, j, add_scaled(table, down, i, weighted, load(matrix, i, j)))
