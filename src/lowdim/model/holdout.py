"""Which rows are kept out of a fit to evaluate it, and the folds of its cross-validation."""

from dataclasses import dataclass

import numpy as np

from lowdim.core import splitting
from lowdim.core.errors import InputError
from lowdim.core.rows import Rows, sample_indices
from lowdim.core.types import Array
from lowdim.data.cells import missing
from lowdim.data.cells.labels import as_text
from lowdim.data.codecs.annotated import get_label_table, has_obs_column
from lowdim.data.codecs.vocabulary import Vocabulary
from lowdim.data.datasets import Dataset, Table, as_table

_MIN_ROWS = 10


@dataclass(frozen=True)
class HoldOut:
    """Ascending row indices, and the relation between rows that the split respects."""

    indices: Array
    distinct_indices: Array  # one copy of each held-out row, on which methods are evaluated
    groups: Array | None = None  # each row's value of the `group` column
    is_ordered: bool = False

    def split(self, rows: Rows) -> tuple[Rows, Rows]:
        """Return the training rows, and the distinct held-out rows in memory."""
        return splitting.exclude_rows(rows, self.indices), rows.take(self.distinct_indices)

    def expand(self, n_pieces: Array) -> HoldOut:
        """Return the hold-out of the pieces, given that document i was cut into `n_pieces[i]` rows."""
        documents = np.repeat(np.arange(len(n_pieces)), n_pieces)
        is_held_out, is_distinct = np.isin(documents, self.indices), np.isin(documents, self.distinct_indices)
        if is_held_out.all():
            return NO_HOLD_OUT
        return HoldOut(np.flatnonzero(is_held_out), np.flatnonzero(is_distinct))


NO_HOLD_OUT = HoldOut(np.arange(0), np.arange(0))


def select_hold_out(data: Dataset, rows: Rows, seed: int, *, group: str | None, ordered: bool) -> HoldOut:
    """Select random rows, the last rows or whole groups, each with its copies. Tiny data gets none."""
    if group is not None and ordered:
        raise InputError("Rows can be held out by --group or --ordered, but not both.")
    groups = None if group is None else _read_groups(data, group)
    max_count = min(10_000, max(100, 2**25 // rows.shape[1]))

    def select_positions(distinct: Array | range) -> Array:
        n_rows = len(distinct)
        count = min(max(n_rows // 10, min(n_rows // 5, 200)), max_count) if n_rows >= _MIN_ROWS else 0
        if groups is not None:
            return splitting.sample_groups(groups if n_rows == len(groups) else groups[distinct], count, seed)
        # The estimators draw their own validation rows from `seed`.
        return np.arange(n_rows - count, n_rows) if ordered else sample_indices(n_rows, count, seed + 1)

    return HoldOut(*splitting.select_held_out_indices(rows, select_positions, seed), groups, ordered)


def hash_documents(rows: Rows, n_pieces: Array) -> Rows:
    """Return one row per document, equal for equal documents. Document i is the next `n_pieces[i]` rows."""
    totals = np.append(0, np.cumsum(rows.apply(lambda block: splitting.hash_rows(block.values))))
    hashes = np.diff(totals[np.append(0, np.cumsum(n_pieces))])
    return Rows.of((hashes >> 11).astype(np.float64)[:, None])  # the 53 bits that float64 holds


def _read_groups(data: Dataset, group: str) -> Array:
    if isinstance(data, Table):
        table = data
    elif (data.annotations and group not in (data.rows.names or ())) or has_obs_column(data, group):
        table = get_label_table(data) or as_table(data)
    else:
        table = as_table(data)
    vocabulary, (position, *_) = Vocabulary(None), table.positions([group], "group")
    groups = np.concatenate(
        [vocabulary.numbers(as_text(batch.column(position)), missing.ALWAYS)[0] for batch in table.read()]
    )
    if len(np.unique(groups)) < 2:
        raise InputError(f"Column {group!r} of {table.origin} has only one group, so none can be held out.")
    return groups
