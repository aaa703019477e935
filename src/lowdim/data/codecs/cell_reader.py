"""From a table's batches to a matrix of raw numbers, dates in seconds and label numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core import arrow
from lowdim.core.errors import InputError
from lowdim.core.types import Array
from lowdim.core.workers import Workers
from lowdim.data import limits
from lowdim.data.cells import dates, missing
from lowdim.data.cells.labels import as_text
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.spelling import Spelling
from lowdim.data.codecs.vocabulary import Vocabulary
from lowdim.data.datasets import Table


@dataclass
class Strays:
    """The cells of a column that could not be read as its kind."""

    count: int
    first_row: int
    first_cell: str


class CellReader:
    """Reads the fitted `fields` from these `positions` of a table, one pass at a time."""

    def __init__(self, table: Table, fields: Sequence[Field], positions: Sequence[int], dtype: Any) -> None:
        self._table, self._dtype = table, dtype
        self._fields, self._positions = fields, positions
        self.starts = np.cumsum([0, *(field.size for field in fields)])
        is_plain = [field.role == "number" and not field.duration_format for field in fields]
        self._numbers = [index for index in range(len(fields)) if is_plain[index]]
        self._others = [index for index in range(len(fields)) if not is_plain[index]]
        self.spelling = Spelling(table, [positions[index] for index in self._numbers])
        self.strays: dict[int, Strays] = {}
        self.first_row = 0  # of the latest batch
        self.unread: dict[int, Array] = {}  # which cells of the latest batch are strays
        self.vocabularies = {
            index: Vocabulary(None) if fields[index].levels is None else fields[index].vocabulary
            for index in self._others
            if fields[index].role == "category"
        }
        self.day_first: dict[int, bool | None] = dict.fromkeys(self._others, table.options.day_first)

    @cached_property
    def _missing_labels(self) -> set[str]:
        return self.spelling.missing_labels()

    def read(self) -> Iterator[tuple[Any, Array]]:
        """Each batch, and its values."""
        for first_row, batch in self._table.own_batches():
            self.first_row = first_row
            yield batch, self._values(batch, first_row)

    def _values(self, batch: Any, first_row: int) -> Array:
        self.unread = {}
        positions = [self._positions[index] for index in self._numbers]
        values, strays = self.spelling.numbers(batch, positions, first_row, self._dtype)
        for place in np.flatnonzero(strays.any(axis=1)):
            self._record(self._numbers[place], strays[place], batch, first_row)
        if self._others:
            values, found = np.empty((self.starts[-1], len(batch)), self._dtype), values
            values[self.starts[self._numbers]] = found
            for index in self._others:
                values[self.starts[index] : self.starts[index + 1]] = self._other(index, batch, first_row)
        if (
            is_too_large := np.abs(values) > min(limits.LARGEST_NUMBER, float(np.finfo(self._dtype).max))
        ).any():
            row, column = np.argwhere(is_too_large.T)[0]
            problem = "infinite (inf)" if np.isinf(values[column, row]) else f"over {limits.LARGEST_NUMBER:g}"
            position = self._positions[np.searchsorted(self.starts, column, side="right") - 1]
            raise InputError(
                f"{self._table.cell_name(position, first_row + row)}: the value is {problem}. "
                "Replace it with a number, or leave the cell empty."
            )
        return values.T

    def _other(self, index: int, batch: Any, first_row: int) -> Array:
        field, column = self._fields[index], batch.column(self._positions[index])
        if field.role == "vector":
            return self._vectors(field, column)
        if field.role == "date" and dates.is_date(column.type):
            return dates.seconds_of(missing.plain(column))
        if field.role == "category":
            markers = self._get_category_markers(field, column.type)
            values, unread = self.vocabularies[index].numbers(as_text(column), markers)
        elif field.role == "number":
            values, unread = self.spelling.parse_durations(column, field.duration_format)
        else:
            text = missing.cleaned(as_text(column), self._missing_labels | missing.AMONG_NUMBERS)
            values = self._dates(index, text, first_row)
            unread = np.isnan(values) & np.asarray(text.is_valid())
        if unread.any():
            self._record(index, unread, batch, first_row)
        return values

    def _get_category_markers(self, field: Field, arrow_type: Any) -> set[str]:
        """The texts that mean a missing value in a category column, unless they are among its levels."""
        if field.has_native_nulls and self._table.is_typed:
            # NaN in a floating-point column of categories is cast to the text "nan".
            is_floating = pa.types.is_floating(getattr(arrow_type, "value_type", arrow_type))
            return {"", *self._table.options.missing, *["nan", "-nan"] * is_floating}
        declared = ["NA"] if pa.types.is_dictionary(arrow_type) else []
        return self._missing_labels - {*declared, *field.literal_markers} | {*self._table.options.missing}

    def _vectors(self, field: Field, column: Any) -> Array:
        values = np.empty((0, 0))
        if arrow.is_vector(column.type):
            values = arrow.to_matrix(pa.table({field.name: column}), self._dtype, self._table.origin)
        if values.shape[1] != field.size:
            raise InputError(
                f"Column {field.name!r} of {self._table.origin} must hold lists of {field.size} numbers."
            )
        return values.T

    def _dates(self, index: int, text: Any, first_row: int) -> Array:
        earlier = self.day_first[index]
        try:
            seconds, shown = dates.parse_dates(
                text, self._fields[index].day_first if earlier is None else earlier
            )
        except dates.AmbiguousDate as ambiguous:
            row, doubt = ambiguous.args
            place = self._table.cell_name(self._positions[index], first_row + row)
            raise InputError(f"{place}: {text[row].as_py()!r} {doubt}") from None
        self.day_first[index] = earlier if shown is None else shown
        return seconds

    def _record(self, index: int, unread: Array, batch: Any, first_row: int) -> None:
        self.unread[index], row = unread, int(unread.argmax())
        cell = str(batch.column(self._positions[index])[row].as_py()).strip()
        self.strays.setdefault(index, Strays(0, first_row + row, cell)).count += int(unread.sum())

    def join(self, workers: Workers) -> dict[int, Array]:
        """Take in what the other workers' readers found, and give each vocabulary's renumbering."""
        found = workers.gather((self.strays, self.vocabularies))
        self.strays = {}
        for index, strays in (pair for own, _ in found for pair in own.items()):
            self.strays.setdefault(index, replace(strays, count=0)).count += strays.count
        renumberings = {}
        for index in self.vocabularies:
            joined = self.vocabularies[index] = Vocabulary(None)
            renumberings[index] = [joined.take_in(own[index]) for _, own in found][workers.rank]
        return renumberings

    def place_of_first_stray(self, index: int) -> str:
        return self._table.cell_name(self._positions[index], self.strays[index].first_row)
