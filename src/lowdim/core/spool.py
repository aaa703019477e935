"""Rows that are written once and read many times: in memory while small, then in a temporary file."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.sources import Source, stack
from lowdim.core.threads import read_ahead
from lowdim.core.types import Array, Matrix

_MAX_ELEMENTS_PER_SEEK = 2**11  # rows that lie closer are cheaper to read through
_MEMORY_BYTES = 2**28
_COPY_MEMORY_BYTES = 2**24
_BLOCK_CELLS = 2**21
_FRINGE_CELLS = 2**23


class Spool(Source):
    _cells_worth_skipping = 2**12

    def __init__(self, n_columns: int, dtype: np.dtype[Any], memory_bytes: int | None = None) -> None:
        self.n_rows, self.n_columns, self.dtype = 0, n_columns, dtype
        self._memory_bytes = memory_bytes or _MEMORY_BYTES
        # Each read of a sampled row fills the buffer, so it is small.
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(self._memory_bytes, buffering=2**10)  # noqa: SIM115
        self._seeking = threading.Lock()
        weakref.finalize(self, self._file.close)

    @property
    def is_small(self) -> bool:
        return self.n_rows * self.n_columns * self.dtype.itemsize <= self._memory_bytes

    def append(self, block: Array) -> None:
        try:
            self._file.write(np.ascontiguousarray(block, self.dtype).data)
        except OSError as error:
            raise InputError(
                f"Cannot keep a working copy of the data in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        self.n_rows += len(block)

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        for first in range(start, stop, size):
            block = np.empty((min(size, stop - first), self.n_columns), self.dtype)
            self._read_into(block, first)
            yield block

    def take(self, ids: Array) -> Matrix:
        if len(ids) * _MAX_ELEMENTS_PER_SEEK > (ids[-1] - ids[0]) * self.n_columns:
            return super().take(ids)
        taken = np.empty((len(ids), self.n_columns), self.dtype)
        for row, index in zip(taken, ids.tolist(), strict=True):
            self._read_into(row, index)
        return taken

    def _read_into(self, block: Array, first_row: int) -> None:
        with self._seeking:
            self._file.seek(first_row * self.n_columns * self.dtype.itemsize)
            self._file.readinto(block.data)  # type: ignore[attr-defined]


def has_room(n_bytes: int) -> bool:
    """Whether the temporary folder can take this much, and leave as much again for others."""
    try:
        return 2 * n_bytes < shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:  # no folder can be written
        return False


class Piece(NamedTuple):
    """Rows `start` to `stop`, which `source` has from its row `start - offset` on."""

    start: int
    stop: int
    source: Source
    offset: int


class Costly(Source):
    """Dense rows that take work to read, such as decoding.

    The next block is made while the caller works on this one, and a stretch can be copied to a `Spool`.
    """

    def __init__(self, inner: Source, copies: Sequence[Piece] = ()) -> None:
        self._inner, self._copies = inner, list(copies)
        self.n_rows, self.n_columns, self.dtype = inner.n_rows, inner.n_columns, inner.dtype

    def _pieces(self, start: int, stop: int) -> Iterator[Piece]:
        for copy in self._copies:
            if start < min(copy.start, stop):
                yield Piece(start, min(copy.start, stop), self._inner, 0)
            if max(start, copy.start) < min(stop, copy.stop):
                yield copy._replace(start=max(start, copy.start), stop=min(stop, copy.stop))
            start = max(start, copy.stop)
        if start < stop:
            yield Piece(start, stop, self._inner, 0)

    def _fresh(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        step = size * max(1, _BLOCK_CELLS // (size * self.n_columns))
        blocks = self._inner.read(start, stop, step)
        for block in read_ahead(blocks) if stop - start > step else blocks:
            yield from (block[row : row + size] for row in range(0, len(block), size))

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        for first, last, source, offset in self._pieces(start, stop):
            if source is not self._inner:
                yield from source.read(first - offset, last - offset, size)
            # A hold-out shifts a worker's share a little past what it copied.
            elif self._copies and (last - first) * self.n_columns <= _FRINGE_CELLS and self.keep(first, last):
                yield from self.read(first, last, size)
            else:
                yield from self._fresh(first, last, size)

    def take(self, ids: Array) -> Matrix:
        pieces = self._pieces(int(ids[0]), int(ids[-1]) + 1)
        wanted = ((piece, ids[slice(*np.searchsorted(ids, piece[:2]))]) for piece in pieces)
        return stack([piece.source.take(own - piece.offset) for piece, own in wanted if len(own)])

    def keep(self, start: int, stop: int) -> bool:
        for first, last, source, _ in list(self._pieces(start, stop)):
            if source is not self._inner:
                continue
            n_bytes = (last - first) * self.n_columns * self.dtype.itemsize
            if n_bytes > _COPY_MEMORY_BYTES and not has_room(n_bytes):
                return False
            spool = Spool(self.n_columns, self.dtype, _COPY_MEMORY_BYTES)
            for block in self._fresh(first, last, max(1, _BLOCK_CELLS // self.n_columns)):
                spool.append(block)
            self._copies = sorted([*self._copies, Piece(first, last, spool, first)], key=lambda each: each[0])
        return True
