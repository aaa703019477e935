"""Token sequences without their padding, cut into windows and batched by length."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from lowdim.core import splitting
from lowdim.core.errors import InputError
from lowdim.core.inputs import as_rows
from lowdim.core.layout import PADDING
from lowdim.core.rows import Rows
from lowdim.core.sources import Source, dense
from lowdim.core.types import Array

LARGEST_VOCABULARY = 2**20
_MOST_HELD_CELLS = 2**24
_SCORED_SHARE = 0.15
_LENGTH_STEP = 4  # kernels are built anew for each shape of batch, so there should be few shapes


class _Ragged(Source):
    """Lists of ids. A block is padded only to its own longest row."""

    def __init__(self, sequences: Sequence[Array]) -> None:
        self._sequences = sequences
        self.n_rows, self.n_columns = len(sequences), max(1, *map(len, sequences))
        self.dtype = np.dtype(np.float64)

    def read(self, start: int, stop: int, size: int) -> Iterator[Array]:
        for first in range(start, stop, size):
            yield padded(self._sequences[first : min(first + size, stop)], PADDING, self.dtype)


def padded(sequences: Sequence[Any], filler: int, dtype: Any) -> Array:
    matrix = np.full((len(sequences), max(1, *map(len, sequences))), filler, dtype)
    for row, sequence in zip(matrix, sequences, strict=True):
        row[: len(sequence)] = sequence
    return matrix


def is_listed(data: Any) -> bool:
    """Whether the data is a collection of separate sequences, and not a matrix."""
    is_column = getattr(data, "ndim", 0) == 1 and getattr(data, "dtype", None) == np.dtype(object)
    is_filled = (is_column or isinstance(data, list | tuple)) and len(data) > 0
    return is_filled and all(isinstance(row, list | tuple | range) or np.ndim(row) == 1 for row in data)


def is_ragged(data: Any) -> bool:
    """Whether it is lists of whole numbers of several lengths, which can only be tokens."""
    if not is_listed(data) or len(set(map(len, data))) == 1:
        return False
    return all(np.asarray(row).dtype.kind in "iu" for row in data if len(row))


def refuse_strings(data: Any) -> None:
    first = data
    for _ in range(2):  # rows of text, or rows of words
        if isinstance(first, list | tuple) or (getattr(first, "ndim", 0) > 0 and hasattr(first, "item")):
            first = next((item for item in first if not isinstance(item, list) or item), None)
    if isinstance(first, str | bytes) and first is not data:
        raise InputError(
            "An estimator takes numbers, not text. Use lowdim.fit(texts, method='masked-autoencoder'), "
            "which also learns the subwords."
        )


def as_token_rows(data: Any) -> Rows:
    if not is_listed(data):
        return as_rows(data)
    sequences = [np.asarray(row) for row in data]
    for index, sequence in enumerate(sequences):
        if sequence.ndim != 1 or sequence.dtype.kind not in "iuf":
            raise InputError(f"Row {index} (counting from 0) is not a flat list of token ids.")
    return Rows(_Ragged(sequences))


def _checked_tokens(rows: Rows, vocabulary_size: int) -> Iterator[tuple[Array, Array]]:
    """The ids in each of this worker's blocks, and the lengths of its rows."""

    def is_bad(values: Array) -> Array:
        is_id = (values >= 0) & (values < vocabulary_size) & (values == np.floor(values))
        is_padding = np.logical_and.accumulate(values[:, ::-1] == PADDING, axis=1)[:, ::-1]
        return np.asarray(~(is_id | is_padding))

    has_bad = False
    for block in rows.blocks():
        values = dense(block.values)
        if has_bad := bool(is_bad(values).any()):
            break
        is_token = values != PADDING
        yield values[is_token].astype(np.int32), is_token.sum(axis=1)
    if any(rows.workers.gather(has_bad)):
        rows.refuse(
            is_bad,
            f"is not a token id. Ids are whole numbers from 0 to {vocabulary_size - 1:,}, "
            f"and {PADDING} may only pad the end of a row.",
        )


def token_counts(rows: Rows, vocabulary_size: int) -> Array:
    """How often each id occurs, up to the highest that does."""
    counts = np.zeros(vocabulary_size, np.int64)
    for ids, _ in _checked_tokens(rows, vocabulary_size):
        own = np.bincount(ids)
        counts[: len(own)] += own
    return np.trim_zeros(rows.workers.sum(counts), "b")


def is_streamed(rows: Rows) -> bool:
    """Whether the tokens are on disk, and too many to hold."""
    is_held = rows.source.in_memory or isinstance(rows.source, _Ragged)
    return not is_held and rows.shape[0] * rows.shape[1] > _MOST_HELD_CELLS


@dataclass(frozen=True)
class Documents:
    """Each is a stretch of one long array of ids."""

    ids: Array
    starts: Array
    lengths: Array

    @classmethod
    def read(cls, rows: Rows, vocabulary_size: int) -> Self:
        """All the rows' tokens, checked, and the same on every worker."""
        shares = rows.workers.gather(list(_checked_tokens(rows, vocabulary_size)))
        parts = [part for share in shares for part in share]
        ids, lengths = map(np.concatenate, zip(*parts, strict=True))
        return cls(ids, np.cumsum(lengths) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def only(self, chosen: Array) -> Documents:
        return Documents(self.ids, self.starts[chosen], self.lengths[chosen])

    def find_duplicate_groups(self) -> Array:
        """Return, for each document, the index of the first one that it is a copy of."""
        offsets = np.cumsum(self.lengths) - self.lengths
        positions = np.arange(self.lengths.sum()) - offsets.repeat(self.lengths)
        tokens = self.ids[self.starts.repeat(self.lengths) + positions] + 1
        matrix = sparse.csr_array((tokens, positions, np.append(offsets, len(tokens))))
        return splitting.find_duplicate_groups(matrix)

    def owners(self, places: Array) -> Array:
        """The document that each place in `ids` belongs to."""
        return np.asarray(np.searchsorted(self.starts, places, side="right") - 1)

    def windows(self, longest: int) -> Documents:
        """Each document cut evenly into as few pieces as fit. An empty one gives none."""
        counts = -(-self.lengths // longest)
        starts, lengths, pieces = (each.repeat(counts) for each in (self.starts, self.lengths, counts))
        ranks = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
        first, last = lengths * ranks // pieces, lengths * (ranks + 1) // pieces
        return Documents(self.ids, starts + first, last - first)

    def by_length(self, n_tokens: int) -> list[Documents]:
        """Batches of up to this many tokens, each of documents that are about equally long."""
        order, batches = np.argsort(-self.lengths, kind="stable"), []
        while len(order):
            count = max(1, n_tokens // _rounded_up(self.lengths[order[0]]))
            batches.append(self.only(order[:count]))
            order = order[count:]
        return batches

    def matrix(self, values: Array, filler: int) -> Array:
        """A row for each document, from an array that runs beside `ids`."""
        positions = np.arange(_rounded_up(self.lengths.max()))
        taken = values.take(self.starts[:, None] + positions, mode="clip")
        return np.where(positions < self.lengths[:, None], taken, filler)

    def scoring_mask(self) -> Array:
        """Marks 15% of each document in `ids`. The choice depends only on that document's tokens."""
        hidden = np.zeros(len(self.ids), dtype=bool)
        for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True):
            generator = np.random.default_rng(zlib.crc32(self.ids[start : start + length].astype("<i4").data))
            hidden[start + generator.permutation(length)[: max(1, round(_SCORED_SHARE * length))]] = True
        return hidden


def _rounded_up(length: int) -> int:
    return int(-(-length // _LENGTH_STEP) * _LENGTH_STEP)
