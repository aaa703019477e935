"""Columns whose values differ in type, as Arrow dense unions.

A value that no Arrow type holds exactly, such as an irregular object, is JSON text of the `arrow.json` type.
"""

import datetime
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.types import Array
from lowdim.data.cells.objects import dump_json, is_null_object

_MAX_UNION_CHILDREN = 127


def build_exact_column(values: Sequence[Any]) -> Any:
    """Return an array of one type if that preserves all `values`, and otherwise a union."""
    rows_by_type = defaultdict(list)
    for row, value in enumerate(values):
        if not is_null_object(value):
            rows_by_type[type(value), str(getattr(value, "tzinfo", None))].append(row)
    python_types = [python_type for python_type, _ in rows_by_type]
    is_uniform = len(python_types) <= 1 or set(python_types) == {int, float}
    if is_uniform and (array := _build_uniform_array(values)) is not None:
        return array
    groups = list(rows_by_type.values())
    if len(groups) > _MAX_UNION_CHILDREN:
        return pa.array([None if is_null_object(value) else str(value) for value in values], pa.string())
    groups[0] += [row for row, value in enumerate(values) if is_null_object(value)]
    return _build_union([(np.array(rows), _build_child([values[row] for row in rows])) for rows in groups])


def _build_uniform_array(values: Sequence[Any]) -> Any | None:
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array(values, from_pandas=True)
        # Arrow gives every object all the keys of its column, and converts the items of a list to one type.
        if not pa.types.is_nested(array.type) or all(
            not isinstance(value, dict | list) or value == converted
            for value, converted in zip(values, array.to_pylist(), strict=True)
        ):
            return array
    return None


def _build_child(values: list[Any]) -> Any:
    if (array := _build_uniform_array(values)) is not None:
        return array
    if not isinstance(values[0], dict | list | tuple | int):
        return pa.array([None if is_null_object(value) else str(value) for value in values], pa.string())
    return pa.array([None if is_null_object(value) else dump_json(value) for value in values], pa.json_())


def _build_union(parts: Sequence[tuple[Array, Any]], fields: Sequence[Any] = ()) -> Any:
    """Return the union in which each child of `parts` is at its row indices."""
    row_count = sum(len(rows) for rows, _ in parts)
    type_codes, offsets = np.empty(row_count, np.int8), np.empty(row_count, np.int32)
    for type_code, (rows, _) in enumerate(parts):
        type_codes[rows], offsets[rows] = type_code, np.arange(len(rows))
    children = [child for _, child in parts]
    fields = fields or [pa.field(str(index), child.type) for index, child in enumerate(children)]
    buffers = [None, pa.py_buffer(type_codes), pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.dense_union(fields), row_count, buffers, children=children)


def iter_children(union: Any) -> Iterator[tuple[Array, Any]]:
    """Yield, for each child of a union, its row indices and its values in those rows."""
    union = union.combine_chunks() if isinstance(union, pa.ChunkedArray) else union
    buffers, window = union.buffers(), slice(union.offset, union.offset + len(union))
    type_codes = np.frombuffer(buffers[1], np.int8, window.stop)[window]
    offsets: Array = np.arange(len(union))
    if union.type.mode == "dense":
        offsets = np.frombuffer(buffers[2], np.int32, window.stop)[window]
    for index, type_code in enumerate(union.type.type_codes):
        rows = np.flatnonzero(type_codes == type_code)
        yield rows, union.field(index).take(offsets[rows])


def map_children(union: Any, convert: Callable[[Any], Any]) -> Any:
    """Return one array from `convert(child)`, which must have the same type for every child."""
    rows, children = zip(*iter_children(union), strict=True)
    return pa.concat_arrays(list(map(convert, children))).take(np.argsort(np.concatenate(rows)))


def select_most_frequent_type(union: Any, is_counted: Array) -> Any:
    """Return the values of the type that most rows in `is_counted` have, with nulls in the other rows."""
    counts: dict[Any, int] = defaultdict(int)
    for rows, child in iter_children(union):
        counts[child.type] += int(is_counted[rows].sum())
    selected = max(counts, key=counts.__getitem__) if is_counted.any() else pa.null()
    return map_children(
        union, lambda child: child if child.type == selected else pa.nulls(len(child), selected)
    )


def replace_rows(column: Any, is_replaced: Array, replacements: Any) -> Any:
    """Return a union of `column` and the `replacements` for the rows in `is_replaced`, of any type."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    parts, fields = [(np.arange(len(column)), column)], [pa.field("0", column.type)]
    if pa.types.is_union(column.type):
        parts, fields = list(iter_children(column)), list(column.type)
    parts = [(rows[~is_replaced[rows]], child.filter(~is_replaced[rows])) for rows, child in parts]
    # A field's metadata has the number format of its cells. The children are in order of frequency.
    metadata = next((field.metadata for field in fields if field.type == replacements.type), None)
    fields.append(pa.field(str(len(fields)), replacements.type, metadata=metadata))
    return _build_union([*parts, (np.flatnonzero(is_replaced), replacements)], fields)


def to_objects(column: Any) -> list[Any]:
    """Return the Python values of a column, with JSON text parsed."""
    if isinstance(column.type, pa.JsonType):
        return [None if text is None else json.loads(text) for text in column.to_pylist()]
    if not pa.types.is_union(column.type):
        return list(column.to_pylist())
    values: list[Any] = [None] * len(column)
    for rows, child in iter_children(column):
        for row, value in zip(rows.tolist(), to_objects(child), strict=True):
            values[row] = value
    return values


def merge_children(column: Any) -> Any:
    """Convert a union to one type if all its values are numbers, dates, objects or the like.

    Objects get the keys that only others have, as nulls. Any other column is returned as it is.
    """
    if not pa.types.is_union(column.type):
        return column
    values = to_objects(column)
    if {*map(type, values)} >= {datetime.date, datetime.datetime}:
        midnight = datetime.time()
        values = [
            datetime.datetime.combine(value, midnight) if type(value) is datetime.date else value
            for value in values
        ]
    if {*map(type, values)} - {type(None)} not in ({dict}, {list}):
        return build_exact_column(values)
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(values)
    return column
