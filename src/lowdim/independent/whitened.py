"""Whitened rows made ready for many passes. Each worker keeps only its own share, of a sample too."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lowdim.core.rows import Rows
from lowdim.core.settings import generator_for
from lowdim.core.sources import MatrixSource, Source
from lowdim.core.types import Array, Matrix

_KEPT_BYTES = 2**29
_CACHED_CELLS = 2**17


def kept(rows: Rows, whiten: Callable[[Matrix], Array], dtype: Any) -> Rows:
    """In this precision: whitened once if there is room to keep them, and otherwise on each pass."""
    white = rows.mapped(lambda values: whiten(values).astype(dtype, copy=False))
    n_bytes = white.shape[0] * white.shape[1] * np.dtype(dtype).itemsize // white.workers.size
    if white.source.in_memory and white.workers.size == 1:
        return Rows.of(white.apply(lambda block: block.values)) if n_bytes <= _KEPT_BYTES else white
    return white.copied() if n_bytes <= 8 * _KEPT_BYTES else white


def cached_rows(white: Rows) -> int:
    """How many rows stay in the processor's cache, along with their sources."""
    return max(512, _CACHED_CELLS // white.shape[1])


def sample_of(white: Rows, size: int, seed: int) -> Rows:
    """A row from each of `size` even stretches, so that a worker finds its share among its own rows."""
    if size >= white.shape[0]:
        return white
    edges = np.arange(size + 1) * white.shape[0] // size
    ids = edges[:-1] + (generator_for(seed).random(size) * np.diff(edges)).astype(np.intp)
    start, stop = white.workers.share(size)
    return Rows(_Share(white.source.take(ids[start:stop]), start, size), workers=white.workers)


class _Share(Source):
    """`n_rows` rows, of which this worker holds those from `first` on that are its `own`."""

    def __init__(self, own: Array, first: int, n_rows: int) -> None:
        self._own, self._first = MatrixSource(own), first
        self.n_rows, self.n_columns, self.dtype = n_rows, own.shape[1], own.dtype

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        return self._own.read(start - self._first, stop - self._first, size)
