"""Shuffled batches, which depend only on a seed and a cursor."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from lowdim.core.errors import note
from lowdim.core.rows import Rows
from lowdim.core.sources import MatrixSource, Source, stack
from lowdim.core.threads import read_ahead
from lowdim.core.types import Array, Matrix

_BUFFER_BYTES = 2**26  # one is served while the next is read
_STRATA = 1024
_STRATA_WITHOUT_A_COPY = 8
_READS_PER_BUFFER = 16


class Batches:
    """An endless stream of batches in which each epoch visits every row of this worker's share once.

    Rows on disk pass through a buffer that is filled from all over the data, so that sorted files train
    like shuffled ones. Every batch is full: one may span two buffers or two epochs.
    `cursor` counts the rows served, and a stream started from it continues exactly.
    """

    def __init__(self, rows: Rows, size: int, seed: int, cursor: int = 0) -> None:
        self.size, self.cursor = size, cursor
        start, stop = rows.workers.share(rows.shape[0])
        start, stop = (start, stop) if start < stop else (0, rows.shape[0])
        room = max(size, _BUFFER_BYTES // (rows.shape[1] * rows.source.dtype.itemsize))
        source, seeds = rows.source, (seed, rows.workers.rank)
        if not source.in_memory and stop - start <= 2 * room:
            source = MatrixSource(stack(list(source.read(start, stop, -(-room // _READS_PER_BUFFER)))))
            start, stop = 0, source.n_rows
        self._share = _Share(source, start, stop, seeds, room)
        self._buffers: Iterator[tuple[Source, Array]] | None = None
        self._buffer, self._unread = source, np.arange(0)

    def seek(self, cursor: int) -> None:
        """Go on as if this many rows had been served. A resumed fit calls it."""
        self.cursor, self._buffers, self._unread = cursor, None, np.arange(0)

    def __iter__(self) -> Iterator[Matrix]:
        return self

    def __next__(self) -> Matrix:
        self._buffers = self._buffers or self._share.buffers(self.cursor)
        parts, needed = [], self.size
        while needed:
            if not len(self._unread):
                self._buffer = self._share.source  # frees the old buffer before another is read
                self._buffer, self._unread = next(self._buffers)
            ids, self._unread = self._unread[:needed], self._unread[needed:]
            parts.append(self._buffer.take(ids))
            needed -= len(ids)
        self.cursor += self.size
        return stack(parts)


@dataclass(frozen=True)
class _Share:
    source: Source
    start: int
    stop: int
    seeds: tuple[int, int]
    room: int  # rows in a buffer

    def buffers(self, cursor: int) -> Iterator[tuple[Source, Array]]:
        """Rows in memory and the order to serve them in, for ever."""
        if self.source.in_memory:
            return self._permutations(cursor)
        if self.source.keep(self.start, self.stop):
            return read_ahead(self._loaded(cursor, _STRATA))
        note(
            f"{tempfile.gettempdir()} has no room for a working copy of the data, so the rows are shuffled "
            "slowly, and only in long runs. If they are sorted, set TMPDIR to a folder with more room."
        )
        return read_ahead(self._loaded(cursor, _STRATA_WITHOUT_A_COPY))

    def _permutations(self, cursor: int) -> Iterator[tuple[Source, Array]]:
        first_epoch, skip = divmod(cursor, n_rows := self.stop - self.start)
        for epoch in count(first_epoch):
            order = np.random.default_rng((*self.seeds, epoch)).permutation(n_rows)
            yield self.source, self.start + order[skip:]
            skip = 0

    def _loaded(self, cursor: int, n_strata: int) -> Iterator[tuple[Source, Array]]:
        """The share is cut into strata, and each of them into one run of rows for every buffer."""
        first_epoch, skip = divmod(cursor, n_rows := self.stop - self.start)
        n_buffers = -(-n_rows // self.room)
        n_strata = min(n_strata, n_rows // n_buffers)
        firsts = self.start + n_rows * np.arange(n_strata + 1) // n_strata
        for epoch in count(first_epoch):
            generator = np.random.default_rng((*self.seeds, epoch))
            shifts = generator.integers(n_buffers, size=n_strata)
            for turn in generator.permutation(n_buffers).tolist():
                runs = (shifts + turn) % n_buffers
                starts, stops = (firsts[:-1] + np.diff(firsts) * at // n_buffers for at in (runs, runs + 1))
                if skip < (size := int((stops - starts).sum())):
                    ids = np.concatenate(list(map(np.arange, starts, stops, strict=True)))
                    order = np.random.default_rng((*self.seeds, epoch, turn + 1)).permutation(size)
                    yield self._read(ids), order[skip:]
                skip = max(0, skip - size)

    def _read(self, ids: Array) -> Source:
        """A part at a time, since the stored rows may be far wider than the ones that are served."""
        parts = np.array_split(ids, min(_READS_PER_BUFFER, len(ids)))
        if self.source.is_sparse:
            return MatrixSource(stack([self.source.take(part) for part in parts]))
        buffer = np.empty((len(ids), self.source.n_columns), self.source.dtype)
        for part, place in zip(parts, np.array_split(buffer, len(parts)), strict=True):
            place[:] = self.source.take(part)
        return MatrixSource(buffer)
