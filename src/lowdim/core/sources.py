"""Where rows come from. A source reads any range of its rows, and knows nothing of workers."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lowdim.core.types import Array, Matrix


def stack(blocks: Sequence[Matrix]) -> Matrix:
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def dense(values: Matrix) -> Array:
    return np.asarray(values.toarray() if sparse.issparse(values) else values)


class Source(ABC):
    n_rows: int
    n_columns: int
    dtype: np.dtype[Any]
    is_sparse = False
    in_memory = False
    _cells_worth_skipping = 2**62  # rather than reading through them

    @abstractmethod
    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        """Rows `start` to `stop`, in blocks of at most `size`."""

    def keep(self, start: int, stop: int) -> bool:
        """Make it cheap to read at any of these rows, by a copy if need be, and say whether it now is."""
        return True

    def take(self, ids: Array) -> Matrix:
        """The rows with these ids, which must ascend unless the source is in memory."""
        taken, size = [], max(1, 2**21 // self.n_columns)
        jumps = np.flatnonzero(np.diff(ids) > 1 + self._cells_worth_skipping // self.n_columns) + 1
        for near in np.split(ids, jumps):
            start = int(near[0])
            for block in self.read(start, int(near[-1]) + 1, size):
                stop = start + block.shape[0]
                taken.append(block[near[slice(*near.searchsorted((start, stop)))] - start])
                start = stop
        return stack(taken)


class MatrixSource(Source):
    """An array, a memory map or a CSR matrix."""

    in_memory = True

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.n_rows, self.n_columns = matrix.shape
        self.dtype = matrix.dtype
        self.is_sparse = sparse.issparse(matrix)

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        if stop - start == self.n_rows <= size:
            yield self.matrix  # slicing would copy a sparse matrix
            return
        for first in range(start, stop, size):
            yield self.matrix[first : min(first + size, stop)]

    def take(self, ids: Array) -> Matrix:
        return self.matrix[ids]


class Chain(Source):
    """Several sources, one after another."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0] + [part.n_rows for part in parts]).tolist()
        self.n_rows, self.n_columns = self._starts.pop(), parts[0].n_columns
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[Source, int, int, int]]:
        """Each part that has some of these rows, its offset, and their range within it."""
        for index in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)):
            part, offset = self._parts[index], self._starts[index]
            if (first := max(start - offset, 0)) < (last := min(stop - offset, part.n_rows)):
                yield part, offset, first, last

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        for part, _, first, last in self._overlaps(start, stop):
            for block in part.read(first, last, size):
                yield block.astype(self.dtype, copy=False)

    def take(self, ids: Array) -> Matrix:
        taken = []
        for part, offset, first, last in self._overlaps(int(ids[0]), int(ids[-1]) + 1):
            if len(own := ids[slice(*ids.searchsorted((offset + first, offset + last)))]):
                taken.append(part.take(own - offset).astype(self.dtype, copy=False))
        return stack(taken)


class Stretches(NamedTuple):
    """`length` rows in every `period`, from row `first` on."""

    first: int
    length: int
    period: int

    def within(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        earliest = self.first + max(0, start - self.first) // self.period * self.period
        for first in range(earliest, stop, self.period):
            if max(first, start) < min(first + self.length, stop):
                yield max(first, start), min(first + self.length, stop)

    def row(self, number: int) -> int:
        """The place among all rows of the one that is this `number` among the stretches' own."""
        return self.first + number // self.length * self.period + number % self.length


EVERY_ROW = Stretches(0, 2**62, 2**62)


class Only(Source):
    """Some stretches of a source."""

    def __init__(self, inner: Source, stretches: Stretches) -> None:
        self._inner, self._stretches = inner, stretches
        self.n_rows = sum(stop - start for start, stop in stretches.within(0, inner.n_rows))
        self.n_columns, self.dtype, self.is_sparse = inner.n_columns, inner.dtype, inner.is_sparse

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        row = self._stretches.row
        for first, last in self._stretches.within(row(start), row(stop - 1) + 1) if start < stop else ():
            yield from self._inner.read(first, last, size)


class Without(Source):
    """A source less some of its rows, without a copy of the rest."""

    def __init__(self, inner: Source, ids: Array) -> None:
        self._inner, self._ids = inner, ids
        self._kept_before = ids - np.arange(len(ids))
        self.n_rows, self.n_columns = inner.n_rows - len(ids), inner.n_columns
        self.dtype, self.is_sparse, self.in_memory = inner.dtype, inner.is_sparse, inner.in_memory

    def inner_ids(self, ids: Array) -> Array:
        return np.asarray(ids + np.searchsorted(self._kept_before, ids, side="right"))

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        first, last = self.inner_ids(np.array([start, stop - 1])).tolist()
        for block in self._inner.read(first, last + 1, size):
            kept = np.ones(block.shape[0], dtype=bool)
            kept[self._ids[slice(*np.searchsorted(self._ids, [first, first + len(kept)]))] - first] = False
            first += len(kept)
            if kept.any():
                yield block if kept.all() else block[kept]

    def keep(self, start: int, stop: int) -> bool:
        first, last = self.inner_ids(np.array([start, stop - 1])).tolist()
        return self._inner.keep(first, last + 1)

    def take(self, ids: Array) -> Matrix:
        return self._inner.take(self.inner_ids(ids))


class Mapped(Source):
    """A source seen through a function of each row."""

    def __init__(self, inner: Source, function: Callable[[Matrix], Matrix]) -> None:
        self._inner, self._function = inner, function
        example = function(next(inner.read(0, 1, 1)))
        self.n_rows, self.n_columns = inner.n_rows, example.shape[1]
        self.dtype, self.is_sparse, self.in_memory = example.dtype, sparse.issparse(example), inner.in_memory

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        return map(self._function, self._inner.read(start, stop, size))

    def keep(self, start: int, stop: int) -> bool:
        return self._inner.keep(start, stop)

    def take(self, ids: Array) -> Matrix:
        return self._function(self._inner.take(ids))
