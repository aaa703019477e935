"""The input's columns as an output gets them. Every task writes observed values through `Passthrough`.

| input | CSV or TSV | JSON Lines or xlsx | Parquet or in memory |
|---|---|---|---|
| delimited text | the same text | one inferred type per column | the same inferred type |
| workbook, JSON Lines, frame | each value's own type | each value's own type | one common type, or text |
| Parquet | unchanged | unchanged | unchanged |
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from lowdim.core.sources import EVERY_ROW
from lowdim.core.types import FilePath
from lowdim.data.cells import missing, mixed, native
from lowdim.data.cells.serializing import drop_zero_fractions, to_text
from lowdim.data.codecs.fields import Field
from lowdim.data.datasets import Dataset, OutputKind, Table
from lowdim.data.read.packing import format_of
from lowdim.data.write.json_lines import OMIT_NULLS_KEY
from lowdim.data.writeback.text_columns import TextParser

_OUTPUT_KINDS: dict[str, OutputKind] = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".dat": "delimited",
    ".txt": "delimited",
    ".jsonl": "json",
    ".xlsx": "workbook",
    ".parquet": "parquet",
    ".npy": "array",
    ".npz": "array",
}
_SPREADSHEET_KEYS = {
    native.SHEET_NAME_KEY,
    native.OTHER_SHEETS_KEY,
    native.NUMBER_FORMAT_KEY,
    native.COLUMN_WIDTH_KEY,
    native.HEADER_TYPE_KEY,
}


def get_output_kind(output: FilePath | None) -> OutputKind:
    return "memory" if output is None else _OUTPUT_KINDS.get(format_of(Path(output)), "memory")


def set_output(data: Dataset | None, output: FilePath | None) -> None:
    """Record the file that the columns of `data` will be written to, before the first is converted."""
    if isinstance(data, Table):
        data.output_kind = get_output_kind(output)


def is_text_copy(data: Dataset | None, output: FilePath) -> bool:
    """Whether a CSV or workbook goes to delimited text, where quotes would make its numbers strings."""
    return isinstance(data, Table) and not data.is_typed and get_output_kind(output) == "delimited"


class Passthrough:
    """Converts the columns of `table` at `positions` for `output_kind`, without changing a value.

    `positions` maps each output name to a column index. `fitted_types` and `fields` have, by column index,
    the Arrow type and the field that a column had in the fit.
    """

    def __init__(
        self,
        table: Table,
        positions: Mapping[str, int],
        output_kind: OutputKind,
        fitted_types: Mapping[int, Any],
        fields: Mapping[int, Field] | None = None,
    ) -> None:
        self._table, self._positions, self._output_kind = table, positions, output_kind
        self._fitted_types, self._fields = fitted_types, fields or {}
        self._parser = TextParser(table, output_kind, fitted_types, self._fields)
        self._parsed_positions: set[int] = set()  # of the columns that are converted through their text
        self._pending: Any = ()  # the rest of the native batch that `select` has started
        self._only_batch: Any = None
        self._is_delimited_input = not table.is_typed and table.native_batches is None
        self._is_columnar = output_kind in ("parquet", "memory", "array")
        # Whether a column of the output may mix types, as one of the input may.
        self.allows_mixed_types = not self._is_columnar and (
            table.native_batches is not None or table.may_change_types
        )

    @classmethod
    def from_schema(cls, table: Table, positions: Mapping[str, int], schema: Any) -> Passthrough:
        """For the columns that bypass a model. `schema` has their fitted types, by output name."""
        types = dict(zip(schema.names, schema.types, strict=True)) if positions else {}
        fitted_types = {index: types[name] for name, index in positions.items() if name in types}
        return cls(table, positions, table.output_kind, fitted_types)

    def iter_batches(self) -> Iterator[Any]:
        """Yield all rows."""
        return map(self._convert_batch, self._read_source())

    def select(self, batch: Any) -> Any | None:
        """Return the columns for the rows of `batch`, or None if there are no columns.

        Successive calls must cover the rows of `table.own_batches()` in order.
        """
        if not self._positions:
            return None
        if self._output_kind == "none":
            return batch.select(list(self._positions.values())).rename_columns(list(self._positions))
        if self._table.native_batches is None:
            return self._convert_batch(batch)
        parts, row_count = [], len(batch)
        while row_count:
            self._pending = self._pending if len(self._pending) else next(self._local_batches)
            parts.append(self._pending.slice(0, row_count))
            self._pending, row_count = self._pending.slice(len(parts[-1])), row_count - len(parts[-1])
        return concatenate_batches(parts)

    @cached_property
    def _local_batches(self) -> Iterator[Any]:
        stretches, first_row = self._table.stretches or EVERY_ROW, 0
        for batch in self.iter_batches():
            for start, stop in stretches.within(first_row, first_row + len(batch)):
                yield batch.slice(start - first_row, stop - start)
            first_row += len(batch)

    def _read_source(self) -> Iterator[Any]:
        if self._table.native_batches is None:
            return self._table.read()
        return self._read_native() if self._only_batch is None else iter([self._only_batch])

    def _read_native(self) -> Iterator[Any]:
        """Yield the native batches. A single one is kept, so that a workbook is parsed only once."""
        assert self._table.native_batches is not None
        only_batch = None
        for index, batch in enumerate(filter(len, self._table.native_batches())):
            only_batch = None if index else batch
            yield batch
        self._only_batch = only_batch

    def _convert_batch(self, batch: Any) -> Any:
        types, fields, columns = self._types, [], []
        for name, index in self._positions.items():
            field, column = batch.field(index), batch.column(index)
            if index in types:
                column = self._convert_column(index, column, types[index])
            elif self._is_delimited_input:
                column = self._parser.normalize_decimal_mark(index, column)
            elif self._output_kind == "delimited" and not self._table.is_typed:
                column = drop_zero_fractions(column)  # a workbook declares no time unit
            metadata = {OMIT_NULLS_KEY: b""} if self._omits_nulls(index) else field.metadata
            fields.append(pa.field(name, column.type, field.nullable, self._filter_metadata(metadata)))
            columns.append(column)
        return pa.table(columns, schema=pa.schema(fields, self._filter_metadata(batch.schema.metadata)))

    def _omits_nulls(self, index: int) -> bool:
        """Whether the column goes from JSON to JSON, and its nulls are all absent keys."""
        table = self._table
        if self._output_kind != "json" or table.find_null_keys is None:
            return False
        return table.names[index] not in table.find_null_keys()

    def _filter_metadata(self, metadata: dict[bytes, bytes] | None) -> dict[bytes, bytes] | None:
        if not metadata or self._output_kind == "workbook":
            return metadata
        return {key: value for key, value in metadata.items() if key not in _SPREADSHEET_KEYS} or None

    def _convert_column(self, index: int, column: Any, arrow_type: Any) -> Any | None:
        """Return `column` as `arrow_type`, or None if that would change a value."""
        if self._is_delimited_input:
            return self._parser.parse(index, self._parser.normalize_decimal_mark(index, column), arrow_type)
        if column.type == arrow_type:
            return column
        if index in self._parsed_positions or missing.is_text(arrow_type):
            return self._parser.parse(index, to_text(column), arrow_type)
        column = mixed.merge_children(column)
        with suppress(pa.ArrowException):
            return column.cast(arrow_type)
        return None

    @cached_property
    def _types(self) -> dict[int, Any]:
        """By column index, the first candidate type that holds every value. Other columns keep their type."""
        candidates = self._find_candidate_types()
        unverified = [index for index, types in candidates.items() if len(types) > 1]
        while unverified:
            changed = set()
            for batch_index, batch in enumerate(self._read_source()):
                for index in unverified:
                    types = candidates[index]
                    while (
                        len(types) > 1 and self._convert_column(index, batch.column(index), types[0]) is None
                    ):
                        del types[0]
                        if batch_index:  # the earlier batches were verified for another type
                            changed.add(index)
            unverified = [index for index in changed if len(candidates[index]) > 1]
        return {index: types[0] for index, types in candidates.items()}

    def _find_candidate_types(self) -> dict[int, list[Any]]:
        """By column index, the types to try in order. The last one always holds the column."""
        table, indices = self._table, self._positions.values()
        if self._is_delimited_input:
            is_copied = self._output_kind == "delimited"
            return {} if is_copied else {index: self._parser.list_types(index) for index in indices}
        if not self._is_columnar or not (table.native_batches or table.may_change_types):
            return {}
        observed_types: dict[int, dict[Any, None]] = defaultdict(dict)
        for batch in self._read_source():
            for index in indices:
                column = mixed.merge_children(batch.column(index))
                observed_types[index][column.type] = None
        return {index: self._list_common_types(index, list(types)) for index, types in observed_types.items()}

    def _list_common_types(self, index: int, observed_types: list[Any]) -> list[Any]:
        common_type = _unify_types(observed_types)
        role = self._fields[index].role if index in self._fields else None
        # An array needs numbers. In memory, a workbook's numbers stored as text are parsed like a CSV's.
        parses_text = self._output_kind == "array" or (
            self._output_kind == "memory" and not self._table.is_typed
        )
        if role in ("number", "date") and (
            common_type is None or (parses_text and missing.is_text(common_type))
        ):
            self._parsed_positions.add(index)
            return self._parser.list_types(index)
        if common_type is None or (self._output_kind == "parquet" and "struct<>" in str(common_type)):
            return [pa.string()]
        is_fitted_float = role == "number" and self._fitted_types.get(index) == pa.float64()
        # A file's numbers may all be integers by chance, whereas a frame declares its types.
        if is_fitted_float and pa.types.is_integer(common_type) and self._table.frame is None:
            return [pa.float64(), common_type]
        return [common_type, pa.string()] if len(observed_types) > 1 else [common_type]


def _unify_types(arrow_types: list[Any]) -> Any | None:
    if any(map(pa.types.is_union, arrow_types)):
        return None
    schemas = [pa.schema({"": arrow_type}) for arrow_type in arrow_types]
    with suppress(pa.ArrowException):
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def concatenate_batches(batches: list[Any]) -> Any:
    """Concatenate batches. A column whose type differs between them becomes a union."""
    first = batches[0]
    if all(batch.schema.equals(first.schema) for batch in batches[1:]):
        return pa.concat_tables(batches)
    columns = [
        mixed.build_exact_column(list(chain.from_iterable(map(mixed.to_objects, parts))))
        for parts in zip(*(batch.columns for batch in batches), strict=True)
    ]
    fields = [field.with_type(column.type) for field, column in zip(first.schema, columns, strict=True)]
    return pa.table(columns, schema=pa.schema(fields, first.schema.metadata))
