"""Python's values as cells."""

import datetime
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def column_of(values: Any) -> Any:
    """One array: of the values' own type if they share one, and otherwise of text."""
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:
        return to_text_array(values)


def to_text_array(values: Any) -> Any:
    """Apply `cell_text` to each of `values`. Floats are formatted by Arrow, which is several times faster."""
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {str}:
        return pa.array(values, pa.string())
    if value_types != {float}:
        return pa.array([cell_text(value) for value in values], pa.string())
    numbers = np.array(values, np.float64)
    text = pa.array(numbers, from_pandas=True).cast(pa.string())
    has_three_decimals = pc.equal(pc.utf8_slice_codeunits(text, -4, -3), ".")
    text = pc.if_else(has_three_decimals, pc.binary_join_element_wise(text, "0", ""), text)
    # Outside this range, Arrow and Python switch to scientific notation at different magnitudes.
    is_different = (np.abs(numbers) >= 1e9) | (
        (np.abs(numbers) < 1e-4) & ((numbers != 0) | np.signbit(numbers))
    )
    replacements = pa.array([cell_text(value) for value in numbers[is_different].tolist()], pa.string())
    return pc.replace_with_mask(text, pa.array(is_different), replacements)


def is_null_object(value: Any) -> bool:
    """Whether `value` is None, NaN, or pandas' NA or NaT."""
    return (
        value != value
        if isinstance(value, float)
        else type(value).__name__ in ("NoneType", "NAType", "NaTType")
    )


def format_bytes(value: bytes) -> str:
    r"""Return printable UTF-8 as its text, and any other bytes as `\x` and hex digits, like PostgreSQL."""
    with suppress(UnicodeDecodeError):
        text = value.decode()
        if re.sub(r"[\t\r\n]", "", text).isprintable() and not text.startswith("\\x"):
            return text
    return "\\x" + value.hex()


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return value.tolist()
    return format_bytes(value) if isinstance(value, bytes) else str(value)


dump_json = json.JSONEncoder(ensure_ascii=False, default=_to_json_value).encode


def cell_text(value: Any) -> str | None:
    if isinstance(value, float):
        # A fourth decimal keeps 1.234 from reading as thousands beside text cells with decimal commas.
        text = str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(float(value))
        return None if value != value else text + "0" * (text[-4:-3] == ".")
    if isinstance(value, dict | list):
        return dump_json(value)
    if is_null_object(value):
        return None
    return value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)
