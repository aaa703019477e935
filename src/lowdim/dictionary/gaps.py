"""Greedy codes for rows with gaps.

Pursuit judges an atom by the observed cells alone. One that lies mostly in the gaps may thus get a huge
code, and fill them with values far outside the data.
"""

from collections.abc import Callable

import numpy as np

from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.dictionary.losses import SPREAD_ROWS
from lowdim.solvers.moments import typical_size

_FARTHEST = 2.0  # times as far from the mean as the observed cells, or as a usual row's


def column_spreads(sample: Array, mean: Array) -> Array:
    """With a floor, for columns that barely vary in the sample."""
    columns = (sample[:: 1 + len(sample) // SPREAD_ROWS] - mean).T
    unit = typical_size(columns)
    return np.asarray(unit * np.maximum(_sizes(columns / unit, ~np.isnan(columns)), 0.1))


def plausible_codes(
    coder: Callable[[Matrix], Matrix], rows: Matrix, atoms: Array, mean: Array, spreads: Array
) -> Matrix:
    """A row whose code fills its gaps wildly is coded again, with the mean in them."""
    codes = coder(rows)
    if not np.isnan(rows if isinstance(rows, np.ndarray) else rows.data).any():
        return codes
    rows, codes = dense(rows), dense(codes)
    gaps = np.isnan(rows)
    scores = (np.where(gaps, codes @ atoms, rows) - mean) / spreads
    is_wild = _sizes(scores, gaps) > _FARTHEST * np.maximum(_sizes(scores, ~gaps), 1)
    codes[is_wild] = dense(coder(np.where(gaps, mean, rows)[is_wild].astype(rows.dtype)))
    return codes


def _sizes(values: Array, counted: Array) -> Array:
    """The root mean square of each row's counted cells."""
    return np.asarray(np.sqrt(np.square(values).sum(axis=1, where=counted) / counted.sum(axis=1).clip(1)))
