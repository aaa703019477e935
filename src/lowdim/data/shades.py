"""The values that stand for black and white in a model's images."""

from typing import Any

import numpy as np

from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array

type Shades = tuple[float, float]

EIGHT_BITS: Shades = (0, 255)
SIXTEEN_BITS: Shades = (0, 65535)


def cast_pixels(values: Array, dtype: Any) -> Array:
    """Convert to `dtype`, with clipping to its range and, for integers, rounding."""
    if np.dtype(dtype).kind == "b":
        return np.asarray(values > 0.5)
    if np.dtype(dtype).kind == "f":
        bounds = np.finfo(dtype if np.can_cast(dtype, values.dtype) else values.dtype)
        return np.asarray(values.clip(bounds.min, bounds.max), dtype)
    limits = np.iinfo(dtype)
    # The largest 32-bit and 64-bit integers round up as floats of the same size, and would overflow.
    values = values.astype(np.result_type(values, dtype, np.float32), copy=False)
    return np.asarray(np.rint(values.clip(limits.min, np.nextafter(float(limits.max), 0))), dtype)


def shades_of(rows: Rows) -> Shades:
    """Those of the rows' type, or else the usual scale that holds the first rows."""
    if rows.source.dtype in (np.uint8, np.uint16):
        return EIGHT_BITS if rows.source.dtype == np.uint8 else SIXTEEN_BITS
    first = dense(next(rows.source.read(0, rows.shape[0], max(1, 2**22 // rows.shape[1]))))
    is_known = np.isfinite(first)
    least, most = float(first.min(initial=0, where=is_known)), float(first.max(initial=0, where=is_known))
    if least < 0:
        return least, most
    return 0, next((white for white in (1, 255, 65535) if most <= white), most)
