"""Spreadsheet cells as Arrow arrays that keep each cell's type and number format.

A column whose cells share a type and a number format is a plain array. Any other column is a dense union with
one child per pair of type and format. `cells.mixed` converts it for other file formats.
"""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.types import Array

# Schema metadata.
SHEET_NAME_KEY = b"sheet_name"
OTHER_SHEETS_KEY = b"other_sheets"  # their names, formatted for a message
# Field metadata. The `number_format` of a union's child overrides that of its column.
NUMBER_FORMAT_KEY, COLUMN_WIDTH_KEY = b"number_format", b"column_width"
HEADER_TYPE_KEY = b"header_type"  # "number" or "date", if the column's name is not a text cell
# A number format is a format code such as `0.0%`, or this prefix and the `numFmtId` of a built-in format.
# Built-in formats have no fixed code: they depend on the locale of the spreadsheet application.
BUILTIN_FORMAT_PREFIX = "builtin:"
GENERAL_FORMAT = "General"
# A spreadsheet shows 15 significant digits.
MAX_EXACT_INTEGER = 10**15 - 1

_MAX_UNION_CHILDREN = 127
_ARROW_TYPES = {
    float: pa.float64(),
    str: pa.string(),
    bool: pa.bool_(),
    datetime.datetime: pa.timestamp("us"),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}
_TYPE_INDICES: dict[type, int] = {python_type: index for index, python_type in enumerate(_ARROW_TYPES)}
# calamine returns a `date` for a `datetime` at midnight, and an `int` for some numbers of xls and xlsb.
_TYPE_INDICES |= {int: _TYPE_INDICES[float], datetime.date: _TYPE_INDICES[datetime.datetime], type(None): -1}


def build_native_column(
    name: str, values: Sequence[Any], format_indices: Array, number_formats: Sequence[str]
) -> tuple[Any, Any]:
    """Return the field and the array for `values`, where None is an empty cell.

    Cell `i` has the format `number_formats[format_indices[i]]`. The field has the most frequent format.
    """
    objects = np.array(values, dtype=object)
    type_indices = np.fromiter(map(_TYPE_INDICES.__getitem__, map(type, values)), np.int64, len(values))
    is_valid = type_indices >= 0
    if not is_valid.any():
        return pa.field(name, pa.string()), pa.nulls(len(values), pa.string())
    column_format_index = int(np.bincount(format_indices[is_valid]).argmax())
    keys = type_indices * len(number_formats) + format_indices
    if len(np.unique(keys[is_valid])) > _MAX_UNION_CHILDREN:
        keys = type_indices * len(number_formats) + column_format_index
    child_keys, child_sizes = np.unique(keys[is_valid], return_counts=True)
    child_keys = child_keys[np.argsort(-child_sizes, kind="stable")]
    keys[~is_valid] = child_keys[0]

    children, fields = [], []
    type_codes, offsets = np.empty(len(values), np.int8), np.empty(len(values), np.int32)
    for type_code, key in enumerate(map(int, child_keys)):
        type_index, format_index = divmod(key, len(number_formats))
        rows = np.flatnonzero(keys == key)
        type_codes[rows], offsets[rows] = type_code, np.arange(len(rows))
        children.append(_build_array(objects[rows].tolist(), list(_ARROW_TYPES.values())[type_index]))
        metadata = {NUMBER_FORMAT_KEY: number_formats[format_index]}
        fields.append(pa.field(str(type_code), children[-1].type, metadata=metadata))
    array = children[0]
    if len(children) > 1:
        buffers = [None, pa.py_buffer(type_codes), pa.py_buffer(offsets)]
        array = pa.Array.from_buffers(pa.dense_union(fields), len(values), buffers, children=children)
    return pa.field(
        name, array.type, metadata={NUMBER_FORMAT_KEY: number_formats[column_format_index]}
    ), array


def get_header_type(value: object) -> str | None:
    return "date" if isinstance(value, datetime.date) else "number" if type(value) in (int, float) else None


def parse_header(field: Any) -> Any:
    """Return the name of `field` in the type of its header cell."""
    header_type = (field.metadata or {}).get(HEADER_TYPE_KEY)
    with suppress(ValueError):  # the column may have been renamed
        if header_type == b"number":
            return float(field.name)
        if header_type == b"date":
            value = datetime.datetime.fromisoformat(field.name)
            return value.date() if value.time() == datetime.time() else value
    return field.name


def _build_array(values: list[Any], arrow_type: Any) -> Any:
    """Numbers become int64 if all are integers, and timestamps become date32 if all are at midnight."""
    if pa.types.is_timestamp(arrow_type):
        if datetime.datetime not in map(type, values):
            return pa.array(values, pa.date32())
        midnight = datetime.time()
        values = [
            datetime.datetime.combine(value, midnight) if type(value) is datetime.date else value
            for value in values
        ]
    array = pa.array(values, arrow_type)
    if pa.types.is_floating(arrow_type):
        numbers = array.drop_null().to_numpy()
        if (np.abs(numbers) <= MAX_EXACT_INTEGER).all() and (numbers == np.rint(numbers)).all():
            return array.cast(pa.int64())
    return array
