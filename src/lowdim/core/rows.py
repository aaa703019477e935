"""`Rows`: data as passes over row blocks, so that one fit serves memory, disk and many workers."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.layout import ColumnGroup, Layout
from lowdim.core.sources import Mapped, MatrixSource, Source, Without, dense, stack
from lowdim.core.spool import Costly
from lowdim.core.threads import for_each
from lowdim.core.types import Array, Matrix
from lowdim.core.workers import ALONE, Workers

MOST_MARKED_ROWS = 2**21  # of those on disk, for work that keeps a number for each

_BLOCK_CELLS = 2**19
_SAMPLE_CELLS = 2**25


def sample_indices(n_rows: int, n_sampled: int, seed: int) -> Array:
    """Return `n_sampled` ascending random indices below `n_rows`."""
    return np.sort(np.random.default_rng(seed).choice(n_rows, n_sampled, replace=False, shuffle=False))


class Block(NamedTuple):
    """Consecutive rows from row `start` on. Missing cells are NaN, and no weights means all ones."""

    values: Matrix
    weights: Array | None
    start: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.values.shape[0])


@dataclass(frozen=True, eq=False)
class Rows:
    """Re-iterable rows, with their layout, their weights and the workers that share them."""

    source: Source
    layout: Layout = field(default_factory=Layout)
    weights: Array | None = None
    names: tuple[str, ...] | None = None
    workers: Workers = ALONE
    first_row: int = 0  # where these rows start in the user's data, for messages

    @classmethod
    def of(cls, matrix: Matrix, **details: Any) -> Self:
        return cls(MatrixSource(matrix), **details)

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.n_rows, self.source.n_columns

    @property
    def dtype(self) -> np.dtype[Any]:
        """The floating-point type that holds the stored values exactly."""
        return np.dtype(np.float32 if np.can_cast(self.source.dtype, np.float32) else np.float64)

    @property
    def total_weight(self) -> float:
        return float(self.shape[0] if self.weights is None else self.weights.sum())

    def __repr__(self) -> str:
        return f"Rows({self.shape[0]:,} x {self.shape[1]:,}, {self.source.dtype})"

    def block_rows(self, least: int = 16) -> int:
        """Rows per block: few enough to stay in the processor's cache, but at least `least`."""
        return max(least, min(_BLOCK_CELLS // self.shape[1], 2**16))

    def blocks(self, size: int | None = None) -> Iterator[Block]:
        """This worker's share of the rows, in order and as stored."""
        start, stop = self.workers.share(self.shape[0])
        if start < stop:
            for values in self.source.read(start, stop, size or self.block_rows()):
                end = start + values.shape[0]
                yield Block(values, None if self.weights is None else self.weights[start:end], start)
                start = end

    def _count_blocks(self, size: int | None) -> int:
        return -(-self.shape[0] // ((size or self.block_rows()) * self.workers.size))

    def sum(
        self,
        work: Callable[[Block], Sequence[Any]],
        size: int | None = None,
        kept: Sequence[Block] | None = None,
    ) -> list[Array]:
        """Add up each of the arrays that `work` gives per block, in float64 and over all workers.

        A caller that makes many passes can hand in the blocks that it has `kept`.
        """
        totals: list[Array] = []

        def add(parts: Sequence[Any]) -> None:
            if not totals:
                totals.extend(np.array(part, dtype=np.float64) for part in parts)
                return
            with np.errstate(invalid="ignore", over="ignore"):  # callers check the totals
                for total, part in zip(totals, parts, strict=True):
                    total += part

        for_each(work, kept or self.blocks(size), len(kept) if kept else self._count_blocks(size), add)
        if not totals:  # more workers than rows: the shapes are needed to add zeros
            totals = [
                np.zeros(np.shape(part)) for part in work(Block(self.source.take(np.arange(1)), None, 0))
            ]
        return [self.workers.sum(total) for total in totals]

    def apply(
        self,
        work: Callable[[Block], Array],
        size: int | None = None,
        *,
        threads: bool = True,
        kept: Sequence[Block] | None = None,
    ) -> Array:
        """Stack one result row per row, in order and over all workers."""
        first, last = self.workers.share(self.shape[0])
        own: list[Matrix] = []
        allocating = threading.Lock()

        def store(block: Block) -> list[Matrix]:
            """Dense results are written into place by the thread that made them."""
            result, start = work(block), block.start - first
            if sparse.issparse(result) or len(result) == last - first:
                return [result]
            with allocating:
                if not own:
                    own.append(np.empty((last - first, *result.shape[1:]), result.dtype))
            own[0][start : start + len(result)] = result
            return []

        n_at_once = self._count_blocks(size) if threads else 1
        for_each(store, kept or self.blocks(size), n_at_once, own.extend)
        joined: Array = stack([part for parts in self.workers.gather(own) for part in parts])
        return joined

    def take(self, ids: Array) -> Rows:
        """The rows with these ascending ids, in memory and the same on every worker."""
        own = ids[slice(*np.searchsorted(ids, self.workers.share(self.shape[0])))]
        parts = self.workers.gather(self.source.take(own) if len(own) else None)
        matrix = stack([part for part in parts if part is not None])
        weights = None if self.weights is None else self.weights[ids]
        return replace(self, source=MatrixSource(matrix), weights=weights, workers=ALONE)

    def sample_ids(self, count: int, seed: int) -> Array:
        """The ascending ids of a uniform sample, which depend only on the seed and the row count."""
        return sample_indices(self.shape[0], min(count, self.shape[0]), seed)

    def sample(self, count: int, seed: int) -> Rows:
        return self.take(self.sample_ids(count, seed))

    def at_most(self, count: int, seed: int) -> Rows:
        """For work that keeps something for each row: a sample in memory, if more than these are on disk."""
        if self.source.in_memory or self.shape[0] <= count:
            return self
        sample = self.sample(min(count, max(2**14, _SAMPLE_CELLS // self.shape[1])), seed)
        return replace(sample, workers=self.workers)

    def largest(self, score: Callable[[Block], Array], count: int, least: float) -> tuple[Array, Array]:
        """The ids and scores of up to `count` rows that score highest and above `least`, highest first."""
        found = [(np.arange(0), np.zeros(0))]

        def best(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
            ids, scores = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(-scores, kind="stable")[:count]
            return ids[order], scores[order]

        def candidates(block: Block) -> tuple[Array, Array]:
            own = np.flatnonzero((scores := score(block)) > least)
            return block.start + own, scores[own]

        def add(part: tuple[Array, Array]) -> None:
            nonlocal least
            found.append(part)
            if len(found) > 256 or sum(len(ids) for ids, _ in found) > 2 * count:
                found[:] = [best(found)]
                least = found[0][1][-1] if len(found[0][1]) == count else least

        for_each(candidates, self.blocks(), self._count_blocks(None), add)
        return best(self.workers.gather(best(found)))

    def copied(self) -> Rows:
        """The same dense rows, with this worker's share worked out once, if there is room to keep it."""
        source = Costly(self.source)
        return replace(self, source=source) if source.keep(*self.workers.share(self.shape[0])) else self

    def exclude(self, indices: Array) -> Rows:
        """Return a view of the rows that are not at the ascending `indices`."""
        weights = None if self.weights is None else np.delete(self.weights, indices)
        return replace(self, source=Without(self.source, indices), weights=weights)

    def split(self, held_ids: Array) -> tuple[Rows, Rows]:
        """The other rows, where they lie, and the held-out rows, in memory."""
        return self.exclude(held_ids), self.take(held_ids)

    def mapped(self, function: Callable[[Matrix], Matrix], layout: Layout | None = None) -> Rows:
        return replace(self, source=Mapped(self.source, function), layout=layout or Layout(), names=None)

    def numeric_view(self) -> Rows:
        if self.layout.is_numeric:
            return self
        return self.mapped(self.layout.numeric_view, Layout((ColumnGroup("real", self.layout.width),)))

    def matrix(self) -> Matrix:
        """All rows at once."""
        return stack(list(self.source.read(0, self.shape[0], self.shape[0])))

    def has_missing_cells(self) -> bool:
        """Whether any cell is NaN. Raises at an infinite one."""

        def count(block: Block) -> tuple[int, int]:
            cells = block.values.data if sparse.issparse(block.values) else block.values
            if np.isfinite(cells).all():
                return 0, 0
            return int(np.isnan(cells).sum()), int(np.isinf(cells).sum())

        missing, infinite = self.sum(count) if self.source.dtype.kind == "f" else (0, 0)
        if infinite:
            self.refuse(np.isinf, "is infinite (inf). Replace it with a number, or leave the cell empty.")
        return bool(missing)

    def refuse(self, is_bad: Callable[[Array], Array], problem: str) -> NoReturn:
        """Raise an error that names the first bad cell, on every worker."""
        found = None
        for block in self.blocks():
            cells = np.argwhere(is_bad(dense(block.values)))
            if len(cells):
                found = block.start + int(cells[0, 0]), int(cells[0, 1])
                break
        row, column = next(cell for cell in self.workers.gather(found) if cell is not None)
        raise InputError(f"{self.cell_name(row, column)} {problem}")

    def cell_name(self, row: int, column: int) -> str:
        name = repr(self.names[column]) if self.names else column
        return f"The value at row {self.first_row + row}, column {name} (counting from 0)"
