"""The one pass over a training table, which checks the guesses against every row."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core import arrow
from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.sources import Mapped, Source, Stretches
from lowdim.core.spool import Costly, Piece, Spool
from lowdim.core.types import Array, Matrix
from lowdim.core.workers import ALONE, Workers
from lowdim.data.cells import dates
from lowdim.data.cells.labels import as_text, label_key
from lowdim.data.codecs import identifiers
from lowdim.data.codecs.cell_reader import CellReader
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.guessing import MAX_STRAY_FRACTION, MAX_STRAY_WORDS
from lowdim.data.codecs.scaling import Extent
from lowdim.data.codecs.vocabulary import MOST_LEVELS
from lowdim.data.datasets import Table
from lowdim.data.options import ColumnOptions

_MOST_NOTES = 20


@dataclass
class Collected:
    rows: Rows  # raw numbers, dates in seconds, and each category's final codes
    extent: Extent
    decimal: str | None


class _Parsed(Source):
    """Any rows of a table that can seek, under fields that are settled."""

    def __init__(self, table: Table, fields: list[Field], positions: list[int], like: Source) -> None:
        self._table, self._fields, self._positions = table, fields, positions
        self.n_rows, self.n_columns, self.dtype = table.n_rows or 0, like.n_columns, like.dtype

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        own = self._table.only(Stretches(start, stop - start, self.n_rows))
        for _, values in CellReader(own, self._fields, self._positions, self.dtype).read():
            yield from (values[row : row + size] for row in range(0, len(values), size))


def collect(
    table: Table, fields: list[Field], options: ColumnOptions, progress: Progress, workers: Workers = ALONE
) -> Collected:
    """Read the fitted fields, and settle their labels. Those that `options` names are never left out.

    Each of several workers reads only its own share, if the table can seek.
    """
    positions = [position for position, field in enumerate(fields) if field.is_fitted]
    fitted = [fields[position] for position in positions]
    if not fitted:
        reasons = ", ".join(sorted({field.reason for field in fields}))
        raise InputError(
            f"{table.origin} has no column to fit: {listing(table.names)} were left out ({reasons}). "
            "Name the ones to use with --columns, or the separator with --delimiter."
            + " Text can be turned into codes with `lowdim fit --text COLUMN`."
            * ("free text" in reasons)
        )
    dtype = _dtype(table.head.schema.types, positions, fitted)
    # Which way round a date is written may show only in another worker's rows.
    has_written_dates = any(
        fields[at].role == "date" and not dates.is_date(table.head.schema.types[at]) for at in positions
    )
    readers = ALONE if has_written_dates or not table.n_rows else workers
    start, stop = readers.share(table.n_rows or 0)
    own = table if readers.size == 1 else table.only(Stretches(start, stop - start, table.n_rows or 0))
    reader = CellReader(own, fitted, positions, dtype)
    spool, extent = Spool(int(reader.starts[-1]), dtype), None
    stray_words: defaultdict[int, set[str]] = defaultdict(set)  # of each number column
    with workers.together():
        for batch, values in reader.read():
            for index, is_stray in reader.unread.items():
                if fitted[index].role == "number" and len(stray_words[index]) <= MAX_STRAY_WORDS:
                    words = as_text(batch.column(positions[index])).filter(is_stray).unique()
                    stray_words[index].update(word.strip() for word in words[:100].to_pylist())
            spool.append(values)
            extent = Extent.of(values).joined(extent)
            progress.update(None, f"{spool.n_rows * readers.size:,} rows")
    extent = reduce(Extent.joined, filter(None, readers.gather(extent)))
    own_numbers = reader.join(readers) if readers.size > 1 else {}
    for index, words in [pair for other in readers.gather(dict(stray_words)) for pair in other.items()]:
        stray_words[index] |= words

    categorical = table.positions(options.categorical, "categorical")
    named = categorical | table.positions(options.columns, "columns")
    if _revise(reader, fitted, [position in named for position in positions], extent, stray_words):
        return collect(table, fields, options, progress, workers)
    report_strays(reader, fitted)
    renumberings = {}
    for index, day_first in reader.day_first.items():
        fitted[index].day_first = day_first
    for index, vocabulary in reader.vocabularies.items():
        field = fitted[index]
        keep_private = positions[index] in categorical or (
            positions[index] in named
            and bool(identifiers.classify_labels(field.name, vocabulary.labels, vocabulary.counts))
        )
        field.levels, renumbering = vocabulary.settled(field.name, keep_private=keep_private)
        if field.all_levels is not None and positions[index] not in categorical:
            is_ordered = table.head.schema.types[positions[index]].ordered
            field.all_levels = _select_declared_levels(field, is_ordered=is_ordered)
        if index in own_numbers:
            renumbering = np.append(renumbering, np.nan)[own_numbers[index]]
        renumberings[reader.starts[index]] = np.append(renumbering, np.nan)

    def renumbered(values: Array) -> Array:
        for column, renumbering in renumberings.items():
            values[:, column] = renumbering.take(np.fmax(values[:, column], -1).astype(np.intp))
        return values

    if readers.size == 1:
        rows = Rows.of(renumbered(Rows(spool).matrix())) if spool.is_small else Rows(spool).mapped(renumbered)
        return Collected(rows, extent, reader.spelling.decimal)
    copies = [Piece(start, stop, Mapped(spool, renumbered), start)] if start < stop else []
    rows = Rows(Costly(_Parsed(table, fitted, positions, spool), copies), workers=workers)
    return Collected(rows, extent, reader.spelling.decimal)


def _select_declared_levels(field: Field, *, is_ordered: bool) -> Array:
    """The levels of a categorical type to store. Unused ones stay only as steps of a short ordered scale."""
    assert field.levels is not None
    assert field.all_levels is not None
    fitted_keys = set(map(label_key, field.levels))
    is_scale = is_ordered and len(field.all_levels) <= identifiers.MAX_FEW_LABELS
    is_stored = [
        label_key(label) in fitted_keys
        or (is_scale and not identifiers.is_private_new_label(field.name, field.levels, label))
        for label in field.all_levels
    ]
    return np.asarray(field.all_levels[is_stored])


def _dtype(types: list[Any], positions: list[int], fitted: list[Field]) -> np.dtype[Any]:
    """float32 only if that is how the table holds all its numbers."""
    kinds = {
        types[position] for position, field in zip(positions, fitted, strict=True) if field.role != "category"
    }
    kinds = {kind.value_type if arrow.is_vector(kind) else kind for kind in kinds}
    return np.dtype(np.float32 if kinds and kinds <= {pa.float16(), pa.float32()} else np.float64)


def _revise(
    reader: CellReader,
    fitted: list[Field],
    insisted: list[bool],
    extent: Extent,
    stray_words: Mapping[int, set[str]],
) -> bool:
    """Change the guesses that the whole table contradicts, and say whether there were any."""
    roles = [field.role for field in fitted]
    for index, field in enumerate(fitted):
        n_read = extent.n_observed[reader.starts[index]]
        n_strays = reader.strays[index].count if index in reader.strays else 0
        if field.role == "category":
            labels, counts = reader.vocabularies[index].labels, reader.vocabularies[index].counts
            if not n_read:
                field.leave_out("empty")
            elif insisted[index]:
                continue
            elif n_strays or len(labels) > max(MOST_LEVELS, n_read / 2):
                field.leave_out(identifiers.IDENTIFIER)
            elif reason := identifiers.classify_labels(field.name, labels, counts):
                field.leave_out(reason)
            continue
        # A few words may stand for missing numbers. Many different ones are labels, which must not be lost.
        has_many_words = len(stray_words.get(index, ())) > MAX_STRAY_WORDS
        if n_strays > n_read * (1 if field.role == "date" else MAX_STRAY_FRACTION if has_many_words else 4):
            note(f"Column {field.name!r} starts like {field.role}s, but is not, so it is read as labels.")
            field.role = "category"
    return roles != [field.role for field in fitted]


def report_strays(reader: CellReader, fitted: list[Field]) -> None:
    for index, strays in list(reader.strays.items())[:_MOST_NOTES]:
        role, cell = fitted[index].role, listing([strays.first_cell])
        problem = (
            "a label that the fit did not see or did not store" if role == "category" else f"not a {role}"
        )
        effect = "It is" if strays.count == 1 else f"The column's {strays.count:,} such cells are"
        remedy = "" if role == "category" else " If the column holds labels, fit it with --categorical."
        note(f"{reader.place_of_first_stray(index)}: {cell} is {problem}. {effect} read as missing.{remedy}")
    if len(reader.strays) > _MOST_NOTES:
        note(f"{counted(len(reader.strays) - _MOST_NOTES, 'more column')} had such cells too.")
