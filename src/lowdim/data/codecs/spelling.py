"""How one table writes its numbers and gaps."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core import arrow
from lowdim.core.errors import InputError, note
from lowdim.core.types import Array
from lowdim.data.cells import durations, missing, numbers
from lowdim.data.datasets import Table

_MANY_COLUMNS = 64  # past this, one call for all columns beats one call each
_STYLE_CELLS = 200_000
_PLAIN_TYPES = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}


class Spelling:
    """What the first rows of the columns at `number_positions` show holds for the whole table."""

    def __init__(self, table: Table, number_positions: Sequence[int]) -> None:
        self.table, self.options, self._positions = table, table.options, list(number_positions)
        self._has_named_the_doubt = False

    @cached_property
    def decimal(self) -> str | None:
        head = self.table.head.select(self._positions)[: max(16, _STYLE_CELLS // len(self.table.names))]
        columns = [missing.plain(column) for column in head.columns if missing.is_text(column.type)]
        text = pa.concat_arrays(columns or [pa.array([], pa.string())])
        if not self.table.is_typed and self.options.delimiter is None:
            text = text.filter(pc.match_substring(text, ","))  # a workbook's own numbers all have points
        habits = self.options.habits
        usual = habits.get("decimal") if habits.get("delimiter") == self.options.delimiter else None
        return self.options.decimal or numbers.decimal_mark(text) or usual

    def get_decimal_mark(self, cells: Any) -> str | None:
        """The decimal mark. Another column's commas are weak grounds for reading 40.351 as thousands."""
        if (
            self.decimal != ","
            or self.options.decimal
            or numbers.contains(cells, ",")
            or not numbers.contains(cells, ".")
        ):
            return self.decimal
        if numbers.decimal_mark(cells) == ".":
            return "."
        mark = "." if self.options.delimiter == "," or self.table.is_typed else ","
        if not self._has_named_the_doubt:
            self._has_named_the_doubt = True
            reading, other = (
                ("1234", ".") if mark == "," else ("a little over 1 in a column without any", ",")
            )
            note(
                f"{self.table.origin} has decimal commas, and 1.234 is read as {reading}. "
                f"If not, pass --decimal {other}"
            )
        return mark

    @cached_property
    def numeric_markers(self) -> set[str]:
        """The missing-value markers that occur in the numeric columns."""
        columns = self.table.head.select(self._positions[:_MANY_COLUMNS]).columns
        texts = [missing.plain(column) for column in columns if missing.is_text(column.type)]
        text = pc.utf8_trim_whitespace(pa.chunked_array(texts, pa.string()))
        is_marker = pc.is_in(text, pa.array([*missing.ALWAYS, *missing.AMONG_NUMBERS]))
        return set(text.filter(is_marker).unique().to_pylist())

    def missing_labels(self) -> set[str]:
        return {*missing.ALWAYS, *self.options.missing, *self.numeric_markers} - set(self.options.not_missing)

    def numbers(
        self,
        batch: Any,
        positions: Sequence[int],
        first_row: int,
        dtype: Any = np.float64,
        mark: str | None = None,
    ) -> tuple[Array, Array]:
        """One row of values for each of these columns, and which cells were not numbers."""
        values = np.empty((len(positions), len(batch)), dtype)
        strays = np.zeros(values.shape, dtype=bool)
        chosen = batch.select(positions)
        kinds, plain, groups = chosen.schema.types, defaultdict(list), defaultdict(list)
        for place, kind in enumerate(kinds):
            if kind.id in _PLAIN_TYPES and len(batch):
                plain[kind.id].append(place)
            else:
                groups[kind if len(kinds) > _MANY_COLUMNS else place].append(place)
        for places in plain.values():
            values[places] = self._without_marks(_side_by_side(chosen.select(places)))
        for places in groups.values():
            chunks = [chunk for place in places for chunk in chosen.column(place).chunks]
            cells = missing.plain(
                chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks, kinds[places[0]])
            )
            try:
                found, unread = self._numbers(cells, mark)
            except numbers.AmbiguousNumber as ambiguous:
                place, row = divmod(ambiguous.args[0], len(batch))
                raise InputError(
                    f"{self.table.cell_name(positions[places[place]], first_row + row)}: "
                    f"{ambiguous.args[1]!r} could have decimals or thousands. "
                    "Name the decimal mark, with --decimal . or --decimal ,"
                ) from None
            values[places] = found.reshape(len(places), -1)
            if unread is not None:
                strays[places] = unread.reshape(len(places), -1)
        return values, strays

    def parse_durations(self, column: Any, duration_format: str) -> tuple[Array, Array]:
        """The seconds in `column`, and a mask of the values that are neither durations nor numbers."""
        column = missing.plain(column)
        seconds, is_failure = np.full(len(column), np.nan), np.zeros(len(column), bool)
        if missing.is_text(column.type):
            text = missing.cleaned(column, self.options.missing)
            seconds = durations.parse_durations(text, duration_format)
        is_unparsed = np.isnan(seconds)
        seconds[is_unparsed], failures = self._numbers(column.filter(is_unparsed), self.decimal or ".")
        is_failure[is_unparsed] = False if failures is None else failures
        return seconds, is_failure

    def _numbers(self, cells: Any, mark: str | None) -> tuple[Array, Array | None]:
        strays = None
        if missing.is_text(cells.type):
            mark, doubt = mark or self.get_decimal_mark(cells), self.options.delimiter == ";"
            values, strays = numbers.parse_numbers(
                cells,
                mark,
                self.options.missing,
                points_may_group=doubt,
                percent_is_fraction=self.options.percent_is_fraction,
            )
        elif durations.is_duration_type(cells.type):
            values = durations.to_seconds(cells)
        elif arrow.is_number(cells.type) or pa.types.is_boolean(cells.type):
            cells = cells if pa.types.is_float32(cells.type) else cells.cast(pa.float64(), safe=False)
            values = cells.to_numpy(zero_copy_only=False)
        else:
            return np.full(len(cells), np.nan), np.asarray(cells.is_valid())
        return self._without_marks(values), strays

    def _without_marks(self, values: Array) -> Array:
        marks = self.options.missing_numbers
        return np.where(np.isin(values, np.array(marks, values.dtype)), np.nan, values) if marks else values


def _side_by_side(table: Any) -> Array:
    """One row for each column, by one call for all."""
    (batch,) = table.combine_chunks().to_batches()
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T)
