"""Numeric Arrow columns as a matrix. Kept apart so that only Parquet users import PyArrow."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.errors import InputError
from lowdim.core.types import Array


def index_columns(schema: Any) -> list[str]:
    """The columns in which pandas stored a frame's index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in stored if name in schema.names]


def data_columns(schema: Any) -> list[str]:
    index = index_columns(schema)
    return [name for name in schema.names if name not in index]


def is_vector(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def common_dtype(schema: Any, origin: object) -> np.dtype[Any]:
    """float32 if it holds every column exactly, and otherwise float64."""
    exact_in_single = True
    for column in schema:
        kind = column.type.value_type if is_vector(column.type) else column.type
        if not (is_number(kind) or pa.types.is_boolean(kind)):
            raise InputError(f"Column {column.name!r} of {origin} holds {column.type}, not numbers.")
        exact_in_single &= kind.bit_width <= (32 if pa.types.is_floating(kind) else 16)
    return np.dtype(np.float32 if exact_in_single else np.float64)


def rows_as_arrays(matrix: Array, *, from_pandas: bool = False) -> list[Any]:
    """Each row of the matrix as an Arrow array. `from_pandas` makes NaN null."""
    cells, length = pa.array(matrix.ravel(), from_pandas=from_pandas), matrix.shape[1]
    return [cells.slice(row * length, length) for row in range(len(matrix))]


def take_rows(table: Any, indices: Array) -> Any:
    """`table.take(indices)`, also for the view and run-end encoded types, for which Arrow lacks it."""
    with suppress(pa.ArrowNotImplementedError):
        return table.take(indices)
    return pa.table([_take_values(column, indices) for column in table.columns], schema=table.schema)


def _take_values(column: Any, indices: Array) -> Any:
    with suppress(pa.ArrowNotImplementedError):
        return column.take(indices)
    array = column.combine_chunks()
    return pa.concat_arrays([array[:0], *(array.slice(index, 1) for index in indices)])


def to_matrix(table: Any, dtype: np.dtype[Any], origin: object) -> Array:
    """Columns of numbers, or of equal-length lists of them, side by side. Nulls become NaN."""
    target, parts = pa.from_numpy_dtype(dtype), []
    for name, column in zip(table.schema.names, table.columns, strict=True):
        cells = column
        if is_vector(column.type):
            lengths = pc.min_max(pc.list_value_length(column))
            if column.null_count or lengths["min"] != lengths["max"]:
                raise InputError(
                    f"Column {name!r} of {origin} has missing lists or lists of different lengths. "
                    "Pad them to one length."
                )
            cells = pc.list_flatten(column)
        if cells.type != target:
            cells = cells.cast(target, safe=False)
        parts.append(cells.to_numpy(zero_copy_only=False).reshape(len(column), -1).T)
    # Joined as rows and then transposed, so that each column is one contiguous copy.
    return np.asarray((parts[0] if len(parts) == 1 else np.concatenate(parts)).T)
