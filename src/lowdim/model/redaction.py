"""Some rows of a user's own columns, and the part of them that a report may show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.errors import InputError, listing
from lowdim.core.types import Array
from lowdim.data.cells import missing
from lowdim.data.cells.identifier_patterns import PERSONAL
from lowdim.data.cells.labels import as_text
from lowdim.data.codecs import identifiers
from lowdim.data.codecs.guessing import guess_fields
from lowdim.data.datasets import FILE_NAME, Dataset, Numbers, Table, joined
from lowdim.data.frames import index_of
from lowdim.data.options import ColumnOptions
from lowdim.data.read.array_files import ROW_NAME
from lowdim.data.text.reading import Documents

MAX_COLUMNS = 60
_MAX_REFERENCE_ROWS = 20_000


@dataclass(frozen=True)
class SourceColumns:
    """Unredacted values, which stay in this process. `redact` returns what may be written to a report."""

    rows: Any  # a `pyarrow.Table`
    reference: Any  # more rows of the columns that are shown by default, to count each value's repeats

    @classmethod
    def from_dataset(
        cls, data: Dataset, rows: Any, row_ids: Array, hidden_names: Collection[str] = ()
    ) -> Self:
        """`rows` are some columns of `data` at `row_ids`. Only `label_by` shows those in `hidden_names`."""
        if isinstance(data, Numbers):
            head, hidden = data.labels.slice(0, _MAX_REFERENCE_ROWS), {FILE_NAME, ROW_NAME}
        elif isinstance(data, Documents):
            head, hidden = rows, {FILE_NAME}
        else:
            head, hidden = data.head, set(data.index_names)
        names = [name for name in rows.column_names if name not in hidden and name not in hidden_names]
        names = names[:MAX_COLUMNS]
        reference = head.select(names)
        if names and head is not rows and (is_after_head := row_ids >= len(head)).any():
            reference = joined([reference, rows.select(names).filter(is_after_head)])
        if (index := index_of(data)) is not None:
            for name in index.column_names:
                if name not in rows.column_names:
                    rows = rows.append_column(name, index.column(name).take(row_ids))
        return cls(rows, reference)

    def redact(self, label_by: Sequence[str] = ()) -> dict[str, Any]:
        """The columns named in `label_by` in full, and then the others without identifiers and free text."""
        names = self.rows.column_names
        requested = [part for name in label_by for part in ([name] if name in names else name.split(","))]
        if unknown := [name for name in requested if name not in names]:
            raise InputError(f"--label-by names {listing(unknown)}. Choose from {listing(names, 20)}.")
        named = {name: self.rows.column(name) for name in requested}
        if not self.reference.num_columns:
            return named
        reference = Table("The data", self.reference.column_names, lambda: iter([self.reference]))
        for field in guess_fields(reference, ColumnOptions()):
            if field.is_fitted and field.name not in named:
                column = self.rows.column(field.name)
                if field.role == "category":
                    column = _redact_labels(field.name, column, self.reference.column(field.name))
                elif missing.is_text(column.type):
                    column = _redact_strays(column)
                if column is not None:
                    named[field.name] = column
        return named


def redact_columns(columns: SourceColumns | None, label_by: Sequence[str]) -> dict[str, Any]:
    """`SourceColumns.redact`, also for data that has no columns of its own, such as an array."""
    if columns is None and label_by:
        raise InputError(f"--label-by names {listing(label_by)}, but the data has no such column.")
    return {} if columns is None else columns.redact(label_by)


def _redact_labels(name: str, column: Any, reference: Any) -> Any:
    """`column` with null for each private label, or None if the whole column is an identifier."""
    if pa.types.is_boolean(column.type):
        return column
    distinct, counts = (
        missing.cleaned(as_text(reference), missing.ALWAYS).drop_null().value_counts().flatten()
    )
    labels, counts = distinct.to_pylist(), np.asarray(counts)
    if not labels or identifiers.classify_labels(name, labels, counts):
        return None
    private = distinct.filter(identifiers.find_private_labels(name, labels, counts))
    column = missing.plain(column)
    return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(as_text(column)), private), None, column)


def _redact_strays(column: Any) -> Any:
    """A text column of numbers or dates, with null for each value that is a remark or an identifier."""
    text = as_text(column)
    is_value = pc.match_substring_regex(text, r"^\PL*(?:\pL{1,9}\PL*){0,2}$")
    is_value = pc.and_(is_value, pc.match_substring_regex(text, r"\d"))
    return pc.if_else(pc.and_not(is_value, pc.match_substring_regex(text, PERSONAL)), text, None)
