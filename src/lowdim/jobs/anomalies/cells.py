"""Raw rows for the detector, and their cells as a user knows them."""

import datetime
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.data.cells.durations import format_durations
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.collecting import report_strays
from lowdim.data.codecs.fields import Field, Role
from lowdim.data.codecs.table import TableCodec
from lowdim.data.datasets import Dataset, Table, as_table
from lowdim.jobs.anomalies.index_encoding import UNSEEN_LABEL
from lowdim.jobs.anomalies.reasons import Reason


class Part(NamedTuple):
    rows: Rows
    new_labels: dict[int, Any]  # by column, the cells of those that hold a label which the fit did not see


class Cells:
    """The stored columns of a codec that was fitted with scale="none"."""

    def __init__(self, codec: Codec) -> None:
        self._codec, self._table = codec, codec if isinstance(codec, TableCodec) else None
        self._fitted = [field for field in self._table.fields if field.is_fitted] if self._table else []

    @cached_property
    def _fields(self) -> list[tuple[Field, int]]:
        return [(field, index) for field in self._fitted for index in range(field.size)]

    def has_role(self, role: Role, n_columns: int) -> Array:
        return np.array([field.role == role for field, _ in self._fields] or [False] * n_columns)

    def get_names(self, n_columns: int) -> list[str]:
        return [str(self._name(column)) for column in range(n_columns)]

    def unscale(self, values: Array) -> Array:
        """Return stored values with dates, which the codec standardizes at any scale, in seconds."""
        if self._table is None or self._table.plan.scaling.is_identity:
            return values
        is_date, raw = self.has_role("date", values.shape[1]), self._table.plan.scaling.undo(values)
        return np.where(is_date, raw.round(3), values)

    def parts(self, data: Dataset) -> Iterator[Part]:
        """Other jobs read a new label as a gap. Here it is news."""
        if self._table is None:
            yield from (Part(rows, {}) for rows, _ in self._codec.rows(data))
            return
        reader, positions = self._table.reader(data if isinstance(data, Table) else as_table(data))
        places = [at for at, field in zip(positions, self._table.fields, strict=True) if field.is_fitted]
        for batch, values in reader.read():
            values, new_labels = self._table.plan.scaling.apply(values), {}
            for index in reader.unread.keys() & reader.vocabularies.keys():
                values[reader.unread[index], column := int(reader.starts[index])] = UNSEEN_LABEL
                new_labels[column] = batch.column(places[index])
                del reader.strays[index]
            yield Part(Rows.of(values), new_labels)
        report_strays(reader, self._fitted)

    def reasons(self, part: Part, ids: Array, columns: Array, expected: Array) -> Iterator[list[Reason]]:
        """For the rows `ids` of a part, from their anomalous `columns` and `expected` raw values."""
        observed = self.unscale(dense(part.rows.source.take(ids)).astype(np.float64))
        expected = self._table.plan.tidied(expected) if self._table else expected
        for row, blamed, seen, usual in zip(ids, columns.tolist(), observed, expected, strict=True):
            found = [
                Reason(self._name(at), self._observed(part, row, at, seen[at]), self._shown(at, usual[at]))
                for at in blamed
                if at >= 0
            ]
            # A rare value can be just what the rest of its row predicts.
            yield [reason for reason in found if reason.observed != reason.expected] or found[:1]

    def _observed(self, part: Part, row: int, column: int, value: float) -> Any:
        if column in part.new_labels and value == UNSEEN_LABEL:
            return str(part.new_labels[column][row].as_py()).strip()
        return self._shown(column, value)

    def _name(self, column: int) -> str | int:
        if not self._table:
            return self._codec.column_names[column] if self._codec.column_names else column
        field, index = self._fields[column]
        return f"{field.name}[{index}]" if field.role == "vector" else field.name

    def _shown(self, column: int, value: float) -> Any:
        field = self._fields[column][0] if self._table else None
        if field and field.levels is not None:
            return field.levels[int(value)]
        if field and field.duration_format:
            return format_durations(np.array([value]), field.duration_format)[0].as_py()
        if field and field.role == "date":
            moment = np.datetime64(round(value), "s").item()
            is_day = isinstance(moment, datetime.datetime) and moment.time() == datetime.time()
            return moment.date() if is_day else moment
        return float(value)
