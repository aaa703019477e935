"""One pass for the mean and the second moments, in the cheapest arithmetic that keeps them right."""

from dataclasses import dataclass, replace

import numpy as np

from lowdim.core.devices import HOST, Device
from lowdim.core.errors import InputError
from lowdim.core.rows import Block, Rows
from lowdim.core.sources import MatrixSource, dense
from lowdim.core.types import Array
from lowdim.solvers.data_matrix import DataMatrix
from lowdim.solvers.folding import column_sums, minus_row
from lowdim.solvers.operators import DOUBLE

_PILOT_ROWS = 33
_SMALL_CELLS = 2**15  # float64 costs nothing here
_DENSE_SHARE = 0.1  # past this share of non-zeros, dense blocks multiply faster
_HAS_GAPS = "The data has missing cells (NaN). Fill them, or use PCA, which accepts them."


class MissingCells(InputError):
    """Raised for NaN, so that a method which can fit around it takes its slower route."""


@dataclass(frozen=True)
class Moments:
    matrix: DataMatrix
    mean: Array
    scatter: Array  # each column's weighted sum of squares about its mean


def measure(rows: Rows, *, centre: bool, with_gram: bool, device: Device = HOST) -> Moments:
    """The rows' moments, and the rows as an operator. `with_gram` forms A'A in the same pass."""
    if rows.source.is_sparse and density(rows) == 1:
        rows = rows.mapped(dense)
    if rows.source.is_sparse:
        matrix = DataMatrix(rows, DOUBLE, density=density(rows))
    else:
        dtype = DOUBLE if rows.shape[0] * rows.shape[1] < _SMALL_CELLS else rows.dtype
        shift = rows.workers.decide(_pilot_shift(rows, 4 if dtype == DOUBLE else 1)) if centre else None
        matrix = DataMatrix(rows, dtype, shift, device=device)

    sums, second = matrix.raw_sums(with_gram=with_gram)
    if not _in_range(sums, second, matrix.dtype):
        if rows.has_missing_cells():
            raise MissingCells(_HAS_GAPS)
        matrix = matrix.in_double()
        sums, second = matrix.raw_sums(with_gram=with_gram)
        if not _in_range(sums, second, DOUBLE):
            raise InputError(
                "The values are too large or too small for float64 to square. Change their units."
            )

    rest = sums / rows.total_weight
    mean = rest if matrix.shift is None else matrix.shift + rest
    squares = second.diagonal() if with_gram else second
    scatter = np.maximum(squares - sums * rest, 0)
    (cancelled,) = (scatter < squares / (1000 if matrix.dtype == DOUBLE else 50)).nonzero()
    if len(cancelled):  # the subtraction cancelled, so measure about the mean itself
        if centre and not rows.source.is_sparse:
            matrix = replace(matrix, shift=mean.astype(rows.dtype))
            sums, second = matrix.raw_sums(with_gram=with_gram)
            rest = sums / rows.total_weight
            mean = mean.astype(rows.dtype) + rest
        scatter = _scatter_about(rows, mean, cancelled, scatter)
    matrix = replace(matrix, rest=rest if centre else None)
    if with_gram:
        matrix = replace(matrix, known_gram=matrix.centred_gram(sums, second))
    return Moments(matrix, mean, scatter)


def mean_of(rows: Rows) -> Array:
    """The unweighted mean alone, to about a thousandth of each column's spread, in the quickest pass."""
    is_sparse = rows.source.is_sparse
    shift = None if is_sparse or rows.dtype == DOUBLE else rows.workers.decide(_pilot_shift(rows, 16))

    def sums(block: Block) -> list[Array]:
        with np.errstate(all="ignore"):
            if is_sparse:
                return [np.ones(block.values.shape[0]) @ block.values]
            values = block.values.astype(rows.dtype, copy=False)
            return [column_sums(values if shift is None else minus_row(values, shift))]

    (total,) = rows.sum(sums, 2**16 if is_sparse else min(4 * rows.block_rows(), 2**14))
    if not np.isfinite(total).all():
        return measure(rows, centre=True, with_gram=False).mean  # which finds out why
    return np.asarray(total / rows.shape[0] + (0 if shift is None else shift))


def density(rows: Rows) -> float:
    """About what share of the cells a product has to touch."""
    if not rows.source.is_sparse:
        return 1.0
    if isinstance(rows.source, MatrixSource):
        sample = rows.source.matrix
    else:
        sample = rows.source.take(np.arange(0, rows.shape[0], max(1, rows.shape[0] // 256)))
    share: float = (sample.nnz + 1) / (sample.shape[0] * sample.shape[1])
    return 1.0 if share > _DENSE_SHARE else share


def _pilot_shift(rows: Rows, most: float) -> Array | None:
    """A value near each column's mean, or None if each is within `most` times its column's range of zero.

    The median of a few rows ignores a glitch, and is exact for a constant column.
    """
    count = min(_PILOT_ROWS, rows.shape[0])
    step = rows.shape[0] // count if rows.source.in_memory else 1
    pilot = rows.source.take(np.arange(0, count * step, step)).astype(rows.dtype, copy=False)
    lowest, highest = pilot.min(axis=0), pilot.max(axis=0)
    with np.errstate(all="ignore"):
        if (abs(highest + lowest) <= 2 * most * (highest - lowest)).all():
            return None
    median = np.sort(pilot, axis=0)[count // 2]
    return np.where(np.isfinite(median), median, 0)


def _in_range(sums: Array, second: Array, dtype: np.dtype[np.floating]) -> bool:
    """Whether the squares are clear of overflow and underflow, with room for later products."""
    squares = second.diagonal() if second.ndim == 2 else second
    limits = np.finfo(dtype)
    if not squares.max() < float(limits.max) * 1e-8:
        return False
    if not (is_tiny := squares < float(limits.tiny) * 1e14).any():
        return True
    is_lost = is_tiny & ((sums != 0) | (squares != 0))
    return not (is_lost.any() and (dtype != DOUBLE or is_tiny.all()))


def _scatter_about(rows: Rows, mean: Array, columns: Array, scatter: Array) -> Array:
    def squares(block: Block) -> list[Array]:
        gaps = (dense(block.values[:, columns]) - mean[columns]) ** 2
        return [gaps.sum(axis=0) if block.weights is None else block.weights @ gaps]

    scatter[columns] = rows.sum(
        squares, max(rows.block_rows(), 2**19 // len(columns)) if rows.source.is_sparse else None
    )[0]
    return scatter


def typical_size(values: Array) -> float:
    """The root mean square of the observed cells, in any units. For zeros it is 1, to be divided by."""
    observed = values[~np.isnan(values)].astype(np.float64, copy=False)
    if not (peak := float(max(observed.max(initial=0), -observed.min(initial=0)))):
        return 1.0
    observed /= peak
    return peak * float(np.sqrt(observed @ observed / len(observed)))
