"""The samples of a long recording, which stay on disk and are read a stretch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lowdim.core.rows import Rows
from lowdim.core.sources import Source, dense
from lowdim.core.spool import Spool
from lowdim.core.types import Array, Matrix

_MOST_HELD_CELLS = 2**23
_BLOCK_CELLS = 2**21
_EXCERPT_RUNS = 64


def is_long(n_samples: int, n_channels: int) -> bool:
    return n_samples * n_channels > _MOST_HELD_CELLS


def new_spool(n_channels: int, dtype: Any) -> Spool:
    return Spool(n_channels, np.dtype(dtype), _MOST_HELD_CELLS)


def pad_rows(block: Array, row_count: int) -> Array:
    """Extend `block` to `row_count` rows with NaN, or with zeros if it has integers."""
    if len(block) == row_count:
        return block
    padding_value = np.nan if block.dtype.kind == "f" else 0
    return np.pad(block, ((0, row_count - len(block)), (0, 0)), constant_values=padding_value)


class ColumnConcatSource(Source):
    """The columns of sources that return blocks of the requested size, padded to the longest source."""

    _cells_worth_skipping = 2**12

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts, self.dtype = parts, np.result_type(*(part.dtype for part in parts))
        self.n_rows = max(part.n_rows for part in parts)
        self.n_columns = sum(part.n_columns for part in parts)

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        for first in range(start, stop, size):
            last, blocks = min(first + size, stop), []
            for part in self._parts:
                if first < part.n_rows:
                    block = dense(next(part.read(first, min(last, part.n_rows), size)))
                else:
                    block = np.empty((0, part.n_columns), part.dtype)
                blocks.append(pad_rows(block, last - first))
            yield np.hstack(blocks)


class Tape:
    """All the channels of a source. What one of them needs is worked out for all in the same pass."""

    def __init__(self, source: Source) -> None:
        self.source, self._step = source, max(256, _BLOCK_CELLS // source.n_columns)
        self._latest: tuple[range, Array] = range(0), np.empty((0, source.n_columns))

    def tracks(self) -> list[Track]:
        return [Track(self, column, self.source.dtype) for column in range(self.source.n_columns)]

    def _blocks(self, start: int, stop: int) -> Iterator[Array]:
        return map(dense, self.source.read(start, stop, self._step))

    def column(self, column: int, start: int, stop: int) -> Array:
        if stop - start > 4 * self._step:
            return np.concatenate([block[:, column].copy() for block in self._blocks(start, stop)])
        if start not in self._latest[0] or stop > self._latest[0].stop:  # writers ask channel by channel
            self._latest = range(start, stop), np.concatenate(list(self._blocks(start, stop)))
        first = self._latest[0].start
        return self._latest[1][start - first : stop - first, column]

    @cached_property
    def extents(self) -> Array:
        """Each channel's lowest and highest value, and whether it has gaps."""
        found = []
        for block in self._blocks(0, self.source.n_rows):
            by_channel = np.ascontiguousarray(block.T)
            lowest, highest = (extreme.reduce(by_channel, axis=1) for extreme in (np.fmin, np.fmax))
            found.append((lowest, highest, np.isnan(by_channel).any(axis=1)))
        lows, highs, gaps = zip(*found, strict=True)
        return np.array([np.fmin.reduce(lows), np.fmax.reduce(highs), np.any(gaps, axis=0)], np.float64)

    @cached_property
    def excerpt(self) -> tuple[Array, Array]:
        """The ids and samples of some runs, from the very start to the very end."""
        length = min(max(64, self._step // _EXCERPT_RUNS), self.source.n_rows)
        starts = np.linspace(0, self.source.n_rows - length, _EXCERPT_RUNS).astype(np.int64)
        ids = np.unique(starts[:, None] + np.arange(length))
        return ids, dense(self.source.take(ids))


@dataclass(frozen=True)
class Track:
    """One channel of a tape. A slice of it is an array."""

    tape: Tape
    column: int
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.tape.source.n_rows

    def __getitem__(self, part: slice) -> Array:
        start, stop, _ = part.indices(len(self))
        return self.tape.column(self.column, start, stop).astype(self.dtype, copy=False)


type Samples = Array | Track


def side_by_side(channels: Sequence[Any]) -> Rows:
    """Arrays of one length, or tracks of one tape, as the columns of rows."""
    if not isinstance(channels[0], Track):
        return Rows.of(np.array(channels).T)
    source, columns = channels[0].tape.source, [track.column for track in channels]
    dtype = np.result_type(*(track.dtype for track in channels))
    if dtype == source.dtype and columns == list(range(source.n_columns)):
        return Rows(source)
    return Rows(source).mapped(lambda values: values[:, columns].astype(dtype, copy=False))


def extent(samples: Samples) -> tuple[float, float]:
    """The lowest and the highest value, gaps aside."""
    if isinstance(samples, Track):
        return samples.tape.extents[0, samples.column], samples.tape.extents[1, samples.column]
    return float(np.fmin.reduce(samples)), float(np.fmax.reduce(samples))


def has_gaps(samples: Samples, stop: int | None = None) -> bool:
    if isinstance(samples, Track) and stop is None:
        return bool(samples.tape.extents[2, samples.column])
    return bool(np.isnan(samples[:stop]).any())


def excerpt(samples: Samples) -> tuple[Array | None, Array]:
    """Enough to tell what kind of channel it is, after the ids of those samples if they are not all."""
    if not isinstance(samples, Track):
        return None, samples
    ids, values = samples.tape.excerpt
    return ids, values[:, samples.column].astype(samples.dtype)
