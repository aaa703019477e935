"""Pools: linear maps that add up the squared responses of filters that may fire together.

A pool takes a NumPy array or a tensor of shape (..., filters, rows) and gives (..., pools, rows).
Groups are those of Hyvärinen and Hoyer 2000, and neighbourhoods those of Hyvärinen, Hoyer and Inki 2001.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.model_file import Saveable
from lowdim.core.types import Array

_USUAL_GROUP, _USUAL_WIDTH = 2, 3


class Pool(Protocol):
    def __call__(self, squares: Any) -> Any: ...

    def transposed(self, pooled: Any) -> Any:
        """For each filter, the sum over the pools that hold it."""


@dataclass(frozen=True)
class Groups(Saveable):
    """One pool for each run of `size` filters. A size of one is no pooling."""

    size: int = 1

    def __call__(self, squares: Any) -> Any:
        if self.size == 1:
            return squares
        *stack, n_filters, n_rows = squares.shape
        return squares.reshape(*stack, n_filters // self.size, self.size, n_rows).sum(-2)

    def transposed(self, pooled: Any) -> Any:
        return pooled if self.size == 1 else pooled[..., np.arange(pooled.shape[-2]).repeat(self.size), :]


@dataclass(frozen=True)
class Neighbourhoods(Saveable):
    """One pool around each filter of a map that is filled line by line, and whose edges wrap round."""

    shape: tuple[int, int]
    widths: tuple[int, int]

    @cached_property
    def _bands(self) -> list[Array]:
        """For each axis, which places each place's neighbourhood holds."""
        return [
            (np.arange(side) - np.arange(side)[:, None] + (width - 1) // 2) % side < width
            for side, width in zip(self.shape, self.widths, strict=True)
        ]

    def __call__(self, squares: Any) -> Any:
        return self._along_both_axes(squares, self._bands)

    def transposed(self, pooled: Any) -> Any:
        return self._along_both_axes(pooled, [band.T for band in self._bands])

    def _along_both_axes(self, values: Any, bands: list[Array]) -> Any:
        down, across = (
            band.astype(values.dtype) if isinstance(values, np.ndarray) else values.new_tensor(band)
            for band in bands
        )
        stack, n_rows = values.shape[:-2], values.shape[-1]
        lines = down @ values.reshape(*stack, len(down), len(across) * n_rows)
        return (across @ lines.reshape(*stack, *self.shape, n_rows)).reshape(values.shape)


def squarest_map(n_filters: int) -> tuple[int, int]:
    """A prime number of filters lies on a ring."""
    height = max(side for side in range(1, math.isqrt(n_filters) + 1) if n_filters % side == 0)
    return height, n_filters // height


def groups_of(n_filters: int, size: int | None) -> Groups:
    size = size or min(_USUAL_GROUP, n_filters)
    if n_filters % size:
        raise InputError(
            f"{n_filters} filters cannot be split into groups of {size}. "
            "Set n_components to a multiple of pool_size."
        )
    return Groups(size)


def neighbourhoods_on(shape: tuple[int, int], width: int | None) -> Neighbourhoods:
    """Filters that share all their pools cannot be told apart, so the default shrinks on a small map."""
    if width is not None and width >= max(*shape, 2):
        raise InputError(
            f"With pool_size={width}, every pool would cover the whole {shape[0]} x {shape[1]} map. "
            "Lower pool_size, or raise n_components."
        )
    down, across = (min(width, side) if width else min(_USUAL_WIDTH, max(1, side // 2)) for side in shape)
    return Neighbourhoods(shape, (down, across))
