"""Values of any Arrow type as text, for the file formats that lack the type."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.data.cells import durations, missing, mixed
from lowdim.data.cells.objects import dump_json, format_bytes

_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def flatten_column(column: Any) -> Any:
    """Return an array of scalars, in which nested, binary and mixed values are text."""
    column = missing.plain(column)
    arrow_type = column.type
    if isinstance(arrow_type, pa.BaseExtensionType):
        return flatten_column(unwrap_extension(column))
    if pa.types.is_union(arrow_type):
        return mixed.map_children(column, to_text)
    if pa.types.is_nested(arrow_type) or pa.types.is_interval(arrow_type):
        return _map_values(column, dump_json)
    if _is_binary(arrow_type):
        return _map_values(column, format_bytes)
    return column.cast(pa.float32()) if pa.types.is_float16(arrow_type) else column


def to_text(column: Any) -> Any:
    """Return a string array from which each value of `column` can be parsed exactly."""
    column = drop_zero_fractions(flatten_column(column))
    return _format_durations(column) if pa.types.is_duration(column.type) else column.cast(pa.string())


def drop_zero_fractions(column: Any) -> Any:
    """Cast timestamps and times to seconds if that is exact, so that their text has no fraction."""
    with suppress(pa.ArrowInvalid):
        if pa.types.is_timestamp(column.type):
            return column.cast(pa.timestamp("s", column.type.tz))
        if pa.types.is_time(column.type):
            return column.cast(pa.time32("s"))
    return column


def _is_binary(arrow_type: Any) -> bool:
    checks = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return any(is_type(arrow_type) for is_type in checks)


def unwrap_extension(column: Any) -> Any:
    """Return an extension array as a built-in type that shows its values."""
    name = column.type.extension_name
    if name.startswith("pandas."):  # periods and intervals, whose storage is ordinals and bounds
        texts = column.to_pandas().astype(str).to_numpy(object)
        return pa.array(texts, pa.string(), mask=np.asarray(column.is_null()))
    if name == "arrow.uuid":
        return _map_values(column, str)
    return column.storage.cast(pa.bool_()) if name == "arrow.bool8" else column.storage


def _map_values(column: Any, format_value: Callable[[Any], str]) -> Any:
    return pa.array(
        [None if value is None else format_value(value) for value in column.to_pylist()], pa.string()
    )


def _format_durations(column: Any) -> Any:
    """Seconds and their fraction are formatted separately, since a float64 would round nanoseconds."""
    digit_count = _FRACTION_DIGITS[column.type.unit]
    ticks = column.cast(pa.int64()).fill_null(0).to_numpy()
    seconds, fractions = np.divmod(np.abs(ticks), 10**digit_count)
    parts = [pa.array(np.where(ticks < 0, "-", "")), durations.format_durations(seconds)]
    if fractions.any():
        parts += [".", pc.utf8_lpad(pa.array(fractions).cast(pa.string()), digit_count, "0")]
    return pc.if_else(column.is_valid(), pc.binary_join_element_wise(*parts, ""), None)
