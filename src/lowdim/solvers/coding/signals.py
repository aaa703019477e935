"""Signals as every solver takes them: of length 1, so that no tolerance depends on their units."""

import math
from typing import NamedTuple

import numpy as np

from lowdim.core.types import Array
from lowdim.solvers.compiling import compiled


class Signals(NamedTuple):
    values: Array  # zero in the gaps
    observed: Array  # without any rows, if there are no gaps
    lengths: Array  # before scaling
    gains: Array  # the share of the squared length that a code has to explain
    rows: Array  # where they came from


def unit_signals(block: Array, error: float) -> Signals | None:
    """The rows whose squared length is above `error` times the share of their cells that are observed.

    None if a cell is infinite.
    """
    values, observed, n = np.empty_like(block), np.ones(block.shape, np.bool_), len(block)
    lengths, gains, rows, view = np.empty(n), np.empty(n), np.empty(n, np.intp), block.view()
    view.flags.writeable = False  # or else memory maps would need a kernel of their own
    n, has_gaps = _scale(view, math.sqrt(error), values, observed, lengths, gains, rows)
    return None if n < 0 else Signals(values[:n], observed[: n * has_gaps], lengths[:n], gains[:n], rows[:n])


@compiled
def _scale(
    block: Array, reach: float, values: Array, observed: Array, lengths: Array, gains: Array, rows: Array
) -> tuple[int, bool]:
    count, has_gaps, width = 0, False, block.shape[1]
    for row in range(len(block)):
        square, peak, n_cells = 0.0, 1.0, width
        for j in range(width):
            square += np.float64(block[row, j]) * block[row, j]
        is_plain = 1e-60 < square < 1e60
        if not is_plain:
            square, peak = 0.0, 0.0
            for j in range(width):
                size = np.float64(abs(block[row, j]))
                peak, n_cells = size if size > peak else peak, n_cells - (size != size)
            if peak == np.inf:
                return -1, False
            if peak == 0:
                continue
            for j in range(width):
                values[count, j] = block[row, j] / peak if block[row, j] == block[row, j] else 0.0
            for j in range(width):
                square += np.float64(values[count, j]) * values[count, j]
        length = peak * math.sqrt(square)
        unexplained = reach / length * math.sqrt(n_cells / width)
        if unexplained >= 1:
            continue
        factor = values.dtype.type(1 / math.sqrt(square))
        if is_plain:
            for j in range(width):
                values[count, j] = block[row, j] * factor
        else:
            for j in range(width):
                values[count, j] *= factor
                observed[count, j] = block[row, j] == block[row, j]
        lengths[count], gains[count], rows[count] = length, 1 - unexplained * unexplained, row
        count, has_gaps = count + 1, has_gaps or n_cells < width
    return count, has_gaps
