"""The one Parquet reader, for tables and for `scan`.

A dataset's columns include two kinds that its files do not store: the Hive partition keys in their directory
names, and a pandas RangeIndex, which is only described in their metadata.
"""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lowdim.core import arrow
from lowdim.core.files import reading
from lowdim.core.sources import EVERY_ROW, Stretches

_UNNAMED_INDEX = "__index_level_0__"  # the column in which pandas stores any other unnamed index
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MAX_NANOSECOND_TIME = 2**63 // 10**6  # in milliseconds
_ELEMENTS_PER_BATCH = 2**22


class ParquetReader:
    """One file. `schema` has its stored columns, then its RangeIndex and its `partition_values`."""

    def __init__(self, path: Path, int96_unit: str = "ns") -> None:
        self.path, self._int96_unit = path, int96_unit
        self.partition_values: dict[str, Any] = {}
        self._materialized_index: tuple[str, range] | None = None
        with reading(path, "Parquet"), self._open() as file:
            self.schema = file.schema_arrow
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            self._group_starts = np.cumsum([0, *(group.num_rows for group in groups)])
            chunks = [groups[0].column(index) for index in range(groups[0].num_columns)] if groups else []
            n_elements = sum(chunk.num_values for chunk in chunks)
            self._elements_per_row = max(1, n_elements // max(1, groups[0].num_rows)) if groups else 1
            self._int96_columns = [each.path_in_schema for each in chunks if each.physical_type == "INT96"]
            self.n_rows = int(self._group_starts[-1])
            self.range_index = _find_range_index(self.schema, self.n_rows)

    def _open(self, int96_unit: str | None = None) -> Any:
        # Buffered reads keep a large row group from being loaded whole.
        return pq.ParquetFile(
            self.path,
            buffer_size=2**16,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit or self._int96_unit,
        )

    def exceeds_nanosecond_range(self) -> bool:
        """Whether an INT96 timestamp, such as 9999-12-31, would overflow int64 nanoseconds."""
        if not self._int96_columns:
            return False
        with reading(self.path, "Parquet"), self._open("ms") as file:
            columns = (
                each for batch in file.iter_batches(columns=self._int96_columns) for each in batch.columns
            )
            return any(
                pa.types.is_nested(column.type)  # not inspected, so it gets the wider range
                or (pc.max(pc.abs(column.cast(pa.int64()))).as_py() or 0) >= _MAX_NANOSECOND_TIME
                for column in columns
            )

    def materialize_range_index(self) -> None:
        """Add `range_index` as a column, with the metadata that pandas writes for an index of integers."""
        if self.range_index is None:
            return
        name, labels = self.range_index
        field_name = _UNNAMED_INDEX if name is None or name in self.schema.names else name
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        metadata = self.schema.pandas_metadata
        metadata["index_columns"] = [field_name]
        metadata["columns"] = [*metadata.get("columns", []), {"name": name, "field_name": field_name} | types]
        self.schema = self.schema.append(pa.field(field_name, pa.int64()))
        self.schema = self.schema.with_metadata(self.schema.metadata | {b"pandas": json.dumps(metadata)})
        self._materialized_index = field_name, labels

    def add_partition_value(self, key: str, value: Any) -> None:
        if key not in self.schema.names:
            self.partition_values[key] = value
            self.schema = self.schema.append(pa.field(key, value.type))

    def read(
        self,
        stretches: Stretches = EVERY_ROW,
        offset: int = 0,
        columns: Sequence[str] | None = None,
        max_batch_size: int = _ELEMENTS_PER_BATCH,
    ) -> Iterator[tuple[int, Any]]:
        """Yield `(first_row, table)` for batches that cover `stretches`. The file starts at row `offset`.

        `columns` selects stored columns only.
        """
        spans = list(pairwise((offset + self._group_starts).tolist()))
        runs = groupby(range(len(spans)), lambda group: any(stretches.within(*spans[group])))
        if not (selected := [list(groups) for is_selected, groups in runs if is_selected]):
            return
        batch_size = min(max_batch_size, max(256, _ELEMENTS_PER_BATCH // self._elements_per_row))
        with reading(self.path, "Parquet"), self._open() as file:
            for groups in selected:
                first, stop = spans[groups[0]][0], spans[groups[-1]][1]
                for batch in file.iter_batches(batch_size, groups, columns):
                    batch.validate(full=True)  # the reader does not check that text is UTF-8
                    table = pa.Table.from_batches([batch])
                    yield (
                        first,
                        table.select(columns) if columns else self._add_columns(table, first - offset),
                    )
                    if not any(stretches.within(first := first + len(batch), stop)):
                        break

    def _add_columns(self, table: Any, first_row: int) -> Any:
        added = [pa.repeat(value, len(table)) for value in self.partition_values.values()]
        if self._materialized_index:
            labels = self._materialized_index[1][first_row : first_row + len(table)]
            added.insert(0, pa.array(np.arange(labels.start, labels.stop, labels.step)))
        return pa.table([*table.columns, *added], schema=self.schema) if added else table


def open_parquet_dataset(paths: Sequence[Path], root: Path) -> list[ParquetReader]:
    """Return readers that agree on the columns which are not stored. Partition keys lie below `root`."""
    readers = [ParquetReader(path) for path in paths]
    if any(reader.exceeds_nanosecond_range() for reader in readers):
        readers = [ParquetReader(path, "us") for path in paths]
    if _has_informative_index([reader for reader in readers if reader.n_rows]):
        for reader in readers:
            reader.materialize_range_index()
    partitions = [_parse_partition_keys(path, root) for path in paths]
    for key in dict.fromkeys(key for partition in partitions for key in partition):
        values = _infer_partition_type([partition.get(key) for partition in partitions])
        for reader, value in zip(readers, values, strict=True):
            reader.add_partition_value(key, value)
    return readers


def _find_range_index(schema: Any, n_rows: int) -> tuple[str | None, range] | None:
    """Each file of a partitioned frame describes the whole frame's index, so the length must match."""
    match (schema.pandas_metadata or {}).get("index_columns"):
        case [{"kind": "range", "name": name, "start": start, "stop": stop, "step": step}]:
            if len(labels := range(start, stop, step)) == n_rows:
                return None if name is None else str(name), labels
    return None


def _has_informative_index(readers: Sequence[ParquetReader]) -> bool:
    """Whether every file has an index, and those say more than each row's position in a file or in all."""
    first_row, is_informative = 0, False
    for reader in readers:
        if reader.range_index is None and not arrow.index_columns(reader.schema):
            return False
        positions = [(None, range(start, start + reader.n_rows)) for start in (0, first_row)]
        is_informative |= reader.range_index not in positions
        first_row += reader.n_rows
    return is_informative


def _parse_partition_keys(path: Path, root: Path) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in Path(os.path.relpath(path, root)).parts[:-1])
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, separator, value in pairs
        if separator
    }


def _infer_partition_type(values: Sequence[str | None]) -> Any:
    """Return integers if that changes no value's text, and otherwise strings."""
    text = pa.array(values, pa.string())
    is_integer = pc.all(pc.match_substring_regex(text, "^(?:0|-?[1-9][0-9]{0,17})$")).as_py()
    return text.cast(pa.int64()) if is_integer else text
