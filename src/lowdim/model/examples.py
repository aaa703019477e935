"""The few rows that a report shows."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowdim.core import arrow
from lowdim.core.errors import InputError, note
from lowdim.core.layout import PADDING
from lowdim.core.rows import Rows
from lowdim.core.sources import stack
from lowdim.core.types import Array, Matrix
from lowdim.data.codecs.annotated import join_obs_columns
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.identifiers import FREE_TEXT, IDENTIFIER
from lowdim.data.datasets import Dataset, Numbers, Table, default_names, joined
from lowdim.data.text.codec import TextCodec
from lowdim.model.redaction import MAX_COLUMNS, SourceColumns

_DOCUMENTS = 2000  # text is sparse, so its rows are small however many words there are


class Extras(NamedTuple):
    """The data's own values for some rows. A report shows them only through `SourceColumns.redact`."""

    columns: SourceColumns | None = None
    texts: list[str] | None = None
    text_names: Sequence[str] = ()  # the columns that `texts` come from
    label_names: Sequence[str] = ()  # the columns that describe the rows of a matrix


@dataclass(frozen=True)
class Examples:
    """Rows as the estimator takes them, and their positions in the data."""

    values: Matrix
    ids: Array
    are_held_out: bool = False
    n_rows: int = 0  # in all the data, or 0 if unknown
    source: Extras | Callable[[], Extras] = field(default_factory=Extras)
    overview: Examples | None = None  # a sample of all rows, where the held-out ones are too few for a map

    def of(self, data: Dataset, codec: Codec) -> Examples:
        """The same, with the `extras` that they have in `data`. A long file is read only if they are used."""
        read = partial(_extras, data, codec, self.ids)
        is_at_hand = isinstance(data, Numbers) or data.frame is not None or data.is_all_head
        return replace(self, source=read() if is_at_hand else read)

    def extras(self) -> Extras:
        if isinstance(self.source, Extras):
            return self.source
        with suppress(InputError, OSError):
            return self.source()
        note("The data has changed or gone since the fit, so the report lacks its left-out columns and text.")
        return Extras()


def example_count(n_columns: int, codec: Codec | None = None) -> int:
    return _DOCUMENTS if isinstance(codec, TextCodec) else max(12, min(3000, 2**23 // n_columns))


def examples_of(data: Dataset, codec: Codec, n_columns: int) -> Examples:
    """A uniform sample of a user's data, whose numeric view has `n_columns`."""
    parts = (rows for rows, _ in codec.rows(data))
    if codec.layout.is_tokens:
        parts = (_first_tokens(rows, codec.layout.n_stored) for rows in parts)
    return sample_examples(parts, example_count(n_columns, codec)).of(data, codec)


def sample_examples(parts: Iterable[Rows], count: int) -> Examples:
    """A uniform sample of a stream: each row draws a lot, and those with the lowest so far are kept."""
    generator, lots, ids, values, n_rows = np.random.default_rng(0), np.empty(0), np.arange(0), None, 0
    for rows in parts:
        drawn, n_rows = generator.random(rows.shape[0]), n_rows + rows.shape[0]
        new = np.sort(np.argsort(drawn)[:count])
        values = rows.source.take(new) if values is None else stack([values, rows.source.take(new)])
        lots, ids = np.append(lots, drawn[new]), np.append(ids, rows.first_row + new)
        kept = np.sort(np.argsort(lots)[:count])
        lots, ids, values = lots[kept], ids[kept], values[kept]
    return Examples(values, ids, n_rows=n_rows)


def rows_at(batches: Iterable[Any], ids: Array) -> Any:
    """The rows with these ascending ids, from a stream of `pyarrow.Table`s."""
    parts, first = [], 0
    for batch in batches:
        start, stop = np.searchsorted(ids, [first, first + len(batch)])
        parts.append(arrow.take_rows(batch, ids[start:stop] - first))
        first += len(batch)
        if stop == len(ids):
            return joined(parts)
    raise InputError(f"There are only {first:,} rows.")


def _first_tokens(rows: Rows, width: int) -> Rows:
    """Sequences of any length, cut or padded to one."""
    ids = rows.matrix()[:, :width]
    padded = np.pad(ids, ((0, 0), (0, width - ids.shape[1])), constant_values=PADDING)
    return Rows.of(padded, first_row=rows.first_row)


def _extras(data: Dataset, codec: Codec, ids: Array) -> Extras:
    if isinstance(data, Numbers):
        if data.labels is None:
            return Extras()
        labels = join_obs_columns(data)
        barcode_names = labels.column_names[:1] if data.annotations else []
        columns = SourceColumns.from_dataset(
            replace(data, labels=labels), labels.take(ids), ids, barcode_names
        )
        return Extras(columns, label_names=labels.column_names)
    if isinstance(codec, TextCodec):
        rows = rows_at(_unchanged(data), ids)
        parts = codec.texts(replace(data, batches=lambda: iter([rows]), seeking=None, stretches=None))
        texts = [text for batch, _ in parts for text in batch.to_pylist()]
        text_names = codec.get_text_names(data)
        return Extras(SourceColumns.from_dataset(data, rows, ids, text_names), texts, text_names)
    names = codec.column_names or default_names(getattr(codec, "n_columns", 0))
    fitted = set(data.find(sorted({*names} - {*codec.carried_names})))
    left_out = [index for index in range(len(data.names)) if index not in fitted][:MAX_COLUMNS]
    # A report takes the fitted columns from `Examples.values`, so these are only for `label_by`.
    hidden = sorted(index for index in fitted if index is not None)[:MAX_COLUMNS]
    rows = rows_at((batch.select(sorted([*left_out, *hidden])) for batch in _unchanged(data)), ids)
    hidden_names = [data.names[index] for index in hidden]
    hidden_names += [name for name, _, reason in codec.column_notes() if reason in (IDENTIFIER, FREE_TEXT)]
    return Extras(SourceColumns.from_dataset(data, rows, ids, hidden_names))


def _unchanged(table: Table) -> Iterable[Any]:
    """Its batches, unless its file has been written anew since its head was read."""
    for index, batch in enumerate(table.read()):
        count = min(len(batch), len(table.head), 100)
        # As text, since a NaN does not equal itself.
        if not (index or table.is_all_head or table.frame is not None or table.may_change_types) and str(
            batch.slice(0, count).to_pydict()
        ) != str(table.head.slice(0, count).to_pydict()):
            raise InputError(f"{table.origin} has changed.")
        yield batch
