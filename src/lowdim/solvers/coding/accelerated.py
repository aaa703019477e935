"""The minimum of |x - z D|^2 / 2 + a forest's norm + a ridge, by accelerated proximal steps.

FISTA (Beck and Teboulle 2009), restarted when the momentum points uphill (O'Donoghue and Candes 2015).
Each signal has a step of its own, which follows the curvature along its moves: a sparse code sees far less
of that than the whole dictionary has. Sixteen signals run side by side, and a new one takes over a lane as
soon as it is free.
"""

from typing import Any

import numpy as np

from lowdim.core.types import Array
from lowdim.solvers.compiling import compiled, fused
from lowdim.solvers.lanes import (
    WIDTH,
    add_scaled,
    aligned,
    filled,
    if_above,
    largest,
    load,
    maximum,
    square_root,
    store,
)
from lowdim.solvers.proximal import shrink_lanes

TILE = 4  # the dictionary is padded to a multiple of this, both ways
_STEP, _AGE, _PENALTY, _MISS, _SIZE = range(5)  # the rows of the table of lanes
GROWTH, CUT, LONGEST_STEP = 1.05, 0.6, 1e6


def accelerated_scratch(atoms: Array, n_nodes: int) -> tuple[Any, ...]:
    def lanes(count: int) -> Array:
        return aligned(count, WIDTH, atoms.dtype)

    by_atom, by_cell = (
        tuple(lanes(size) for _ in range(n)) for size, n in zip(atoms.shape, (3, 5), strict=True)
    )
    lists = (
        np.arange(atoms.shape[1]),
        np.empty(len(atoms) + 1, np.intp),
        np.full(WIDTH, -1),
        np.zeros(WIDTH, np.intp),
    )
    return by_atom, by_cell, lanes(n_nodes + 1), lanes(5), lists


@compiled
def accelerated(
    dictionary: tuple[Array, Array],
    forest: tuple[Array, ...],
    signals: Array,
    observed: Array,
    penalties: Array,
    positive: bool,
    limits: tuple[float, float, float, int],
    scratch: tuple[Any, ...],
    codes: Array,
    misses: Array,
) -> None:
    """Fill `codes`, and `misses` with each optimality residual over the most that it should have been.

    `limits` are the step that is always safe, the tolerance, the precision and the most iterations.
    """
    atoms, columns = dictionary
    safe_step, tolerance, epsilon, most_iterations = limits
    (code, ahead, trial), (target, seen, residual, residual_ahead, fit), sums, table, lists = scratch
    every_cell, used, rows, ends = lists
    n_atoms, n_cells, next_row, n_busy, iteration = codes.shape[1], signals.shape[1], 0, 0, 0
    zero = filled(table, 0)

    while True:
        for lane in range(WIDTH):
            row = rows[lane]
            if row >= 0:
                allowed = tolerance * penalties[row] + 2 * epsilon * (
                    1 + table[_SIZE, lane] / table[_STEP, lane]
                )
                misses[row] = table[_MISS, lane] / allowed
                if misses[row] > 1 and iteration < ends[lane]:
                    continue
                for atom in range(n_atoms):
                    codes[row, atom] = code[atom, lane]
                rows[lane], n_busy = -1, n_busy - 1
            elif iteration:
                continue
            is_fed = next_row < len(signals)  # an idle lane gets zeros, which cannot decay into slow numbers
            for atom in range(n_atoms):
                code[atom, lane] = ahead[atom, lane] = 0
            for cell in range(n_cells):
                value = signals[next_row, cell] if is_fed else 0.0
                target[cell, lane] = residual[cell, lane] = residual_ahead[cell, lane] = value
                seen[cell, lane] = observed[next_row, cell] if is_fed and len(observed) else True
            table[_STEP, lane], table[_AGE, lane] = safe_step, 0
            if is_fed:
                table[_PENALTY, lane], rows[lane], ends[lane] = (
                    penalties[next_row],
                    next_row,
                    iteration + most_iterations,
                )
                next_row, n_busy = next_row + 1, n_busy + 1
        if not n_busy:
            return
        iteration += 1

        step, age = load(table, _STEP, 0), load(table, _AGE, 0)
        _multiply(atoms, residual_ahead, every_cell, n_cells, trial)
        for atom in range(n_atoms):
            store(trial, atom, 0, load(ahead, atom, 0) + load(trial, atom, 0) * step)
        shrink_lanes(trial, forest, step, load(table, _PENALTY, 0), positive, sums)

        moved, along, size, n_used = zero, zero, zero, 0
        for atom in range(n_atoms):
            new = load(trial, atom, 0)
            move = new - load(ahead, atom, 0)
            moved, along = moved + move * move, along + move * (new - load(code, atom, 0))
            size, used[n_used] = size + new * new, atom
            n_used += largest(new * new) > 0
        _multiply(columns, trial, used, n_used, fit)
        curved = zero
        for cell in range(n_cells):
            new = (load(target, cell, 0) - load(fit, cell, 0)) * load(seen, cell, 0)
            store(fit, cell, 0, new)
            curved = curved + (new - load(residual_ahead, cell, 0)) * (new - load(residual_ahead, cell, 0))

        # A step that was too long for the curvature is taken again, shorter.
        overshoot = if_above(step, safe_step, curved * step - moved, 0)
        older = if_above(0, along, 0, age + 1)
        momentum = older / (older + 3)
        _advance(code, ahead, trial, n_atoms, momentum, overshoot)
        _advance(residual, residual_ahead, fit, n_cells, momentum, overshoot)
        longer = if_above(step, LONGEST_STEP, step, step * GROWTH)
        store(table, _STEP, 0, if_above(overshoot, 0, maximum(step * CUT, safe_step), longer))
        store(table, _AGE, 0, if_above(overshoot, 0, age, older))
        store(table, _MISS, 0, if_above(overshoot, 0, load(table, _MISS, 0), square_root(moved) / step))
        store(table, _SIZE, 0, square_root(size))


@fused
def _multiply(matrix: Array, lanes: Array, ids: Array, count: int, out: Array) -> None:
    """out = matrix @ lanes, where only the first `count` of `ids` are rows of `lanes` that are not zero."""
    for row in range(0, len(matrix), TILE):
        a = b = c = d = filled(out, 0)
        for i in range(count):
            at = ids[i]
            values = load(lanes, at, 0)
            a, b = add_scaled(matrix, row, at, values, a), add_scaled(matrix, row + 1, at, values, b)
            c, d = add_scaled(matrix, row + 2, at, values, c), add_scaled(matrix, row + 3, at, values, d)
        store(out, row, 0, a)
        store(out, row + 1, 0, b)
        store(out, row + 2, 0, c)
        store(out, row + 3, 0, d)


@fused
def _advance(current: Array, ahead: Array, trial: Array, count: int, momentum: Any, overshoot: Any) -> None:
    for i in range(count):
        old, new = load(current, i, 0), load(trial, i, 0)
        store(current, i, 0, if_above(overshoot, 0, old, new))
        store(ahead, i, 0, if_above(overshoot, 0, load(ahead, i, 0), new + (new - old) * momentum))
