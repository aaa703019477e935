"""Column by column arithmetic on short rows, which is quicker with many rows laid end to end."""

from typing import Any

import numpy as np

from lowdim.core.types import Array

_FOLDED_LENGTH = 1024


def minus_row(values: Array, row: Array, out: Array | None = None) -> Array:
    """`values - row`, in the row's precision."""
    if not (fold := _fold(values)):
        return np.asarray(np.subtract(values, row, out=out, dtype=row.dtype))
    out, whole = np.empty(values.shape, row.dtype) if out is None else out, len(values) // fold * fold
    long_values, long_out = (each[:whole].reshape(-1, fold * len(row)) for each in (values, out))
    np.subtract(long_values, np.tile(row, fold), out=long_out, dtype=row.dtype)
    np.subtract(values[whole:], row, out=out[whole:], dtype=row.dtype)
    return out


def subtract_row(values: Any, row: Any) -> None:
    """In place, and on any device."""
    if _fold(values):
        minus_row(values, row, values)
    else:
        values -= row


def column_sums(values: Any) -> Any:
    """Of dense or sparse rows on any device, in their own precision."""
    if not isinstance(values, np.ndarray):
        return values.sum(0)
    if not (fold := _fold(values)):
        return np.asarray(np.ones(values.shape[0], values.dtype) @ values)
    whole = len(values) // fold * fold
    sums = np.ones(whole // fold, values.dtype) @ values[:whole].reshape(-1, fold * values.shape[1])
    return np.asarray(sums.reshape(fold, -1).sum(axis=0) + values[whole:].sum(axis=0))


def _fold(values: Any) -> int:
    """How many rows to lay end to end, or 0 if that is no use."""
    if not (
        isinstance(values, np.ndarray) and values.size > 16 * _FOLDED_LENGTH and values.flags.c_contiguous
    ):
        return 0
    return int(_FOLDED_LENGTH // values.shape[1]) if 4 * values.shape[1] <= _FOLDED_LENGTH else 0
