"""The columns of the few smallest values in each row of a wide float32 array, such as one of distances."""

import math

import numpy as np

from lowdim.core.types import Array

_PRODUCTS_AT_ONCE = 2**19


def smallest(values: Array, count: int) -> Array:
    """In ascending order.

    They can only lie in the `count` groups of columns with the smallest minima, and minima are quick to find.
    """
    n_rows, width = values.shape
    if (size := math.isqrt(width // count)) < 4:
        return _lowest(values, np.arange(width), count)
    n_groups = width // size
    minima = values[:, : size * n_groups].reshape(n_rows, size, n_groups).min(axis=1)
    groups = _lowest(minima, np.arange(n_groups), count)
    columns = (groups[:, None] + n_groups * np.arange(size)[:, None]).reshape(n_rows, -1)
    if len(rest := np.arange(size * n_groups, width)):
        columns = np.hstack([columns, np.broadcast_to(rest, (n_rows, len(rest)))])
    return _lowest(values.take(columns + width * np.arange(n_rows)[:, None]), columns, count)


def _lowest(values: Array, columns: Array, count: int) -> Array:
    """A value and its column share one integer, since NumPy sorts those far quicker than it finds places."""
    bits = values.view(np.int32)
    keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype(np.int64)
    keys <<= 32
    keys |= columns
    keys.sort(axis=1)
    return keys[:, :count] & 0xFFFFFFFF


def smallest_products(queries: Array, stored: Array, count: int, own: Array) -> Array:
    """`smallest` of `queries @ stored`, passing over each row's `own` column unless that is -1."""
    step, found = max(32, _PRODUCTS_AT_ONCE // stored.shape[1]), []
    for start in range(0, len(queries), step):
        products, places = queries[start : start + step] @ stored, own[start : start + step]
        products[places >= 0, places[places >= 0]] = np.inf
        found.append(smallest(products, count))
    return np.concatenate(found)
