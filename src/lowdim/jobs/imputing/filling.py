"""One pass over a user's data that fills its gaps, and gives it back in the form that it came in."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.cell_reader import CellReader
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.masking import ValueCounts, warn_about_extremes
from lowdim.data.codecs.matching import match_columns
from lowdim.data.codecs.planning import get_stored_names
from lowdim.data.codecs.table import TableCodec
from lowdim.data.datasets import Chunk, Dataset, Numbers, OutputKind, Table, as_table, default_names
from lowdim.data.writeback.output import create_passthrough
from lowdim.data.writeback.patches import ImputedColumn, Patch
from lowdim.jobs.imputing.filler import Filler

_MOST_NOTES = 20


def fields_of(codec: Any) -> list[Field]:
    """The fitted columns, of a matrix too."""
    if isinstance(codec, TableCodec):
        return [field for field in codec.fields if field.is_fitted]
    return [Field(name, "number") for name in codec.column_names or default_names(codec.n_columns)]


def check_dense(data: Dataset) -> None:
    if isinstance(data, Numbers) and data.rows.source.is_sparse:
        raise InputError(
            f"{data.origin} is sparse, and the cells that a sparse matrix leaves out are zeros, not gaps. "
            "Give a dense one, with NaN in the gaps."
        )


@dataclass
class Filling:
    codec: Codec
    filler: Filler
    draw: int | None
    progress: Progress
    n_rows: int = 0
    n_filled: int = 0
    sentinel_counts: ValueCounts = dataclass_field(default_factory=dict)

    def _filled(self, values: Array) -> Array:
        filled = self.filler.filled(values, self.draw, self.n_rows)
        is_sentinel = self.filler.find_new_sentinels(values)
        for column in np.flatnonzero(is_sentinel.any(axis=0)).tolist():
            self.sentinel_counts.setdefault(column, Counter()).update(values[is_sentinel[:, column], column])
        self.n_rows += len(values)
        self.progress.update(None, f"{self.n_rows:,} rows")
        return filled

    def _warn_about_sentinels(self) -> None:
        if self.sentinel_counts and self.draw in (None, 0):
            warn_about_extremes(self.sentinel_counts, get_stored_names(fields_of(self.codec)), "report")

    def in_memory(self, data: Dataset) -> Any:
        """An array for an array, a frame of the same library for a frame, and PyArrow's for a file."""
        if isinstance(data, Numbers):
            return np.concatenate([chunk.array() for chunk in self.chunks(data)])
        if data.library == "pandas":
            return self._pandas(data)
        table = pa.concat_tables(chunk.columns for chunk in self.chunks(data))
        if data.library == "pyarrow":
            return table
        import polars

        changed = []
        for old, before, after in zip(data.frame, next(data.batches()).columns, table.columns, strict=True):
            if not after.equals(before):
                new = polars.Series(old.name, after)
                changed.append(new.cast(old.dtype) if after.type == before.type else new)
        return data.frame.with_columns(changed)

    def _pandas(self, table: Table) -> Any:
        import pandas

        parts: list[Any] = []
        for batch, patches in self._patches(table):
            part = table.frame.iloc[self.n_rows - len(batch) : self.n_rows].copy()
            for patch in (patch for patch in patches if patch.is_imputed.any()):
                index = patch.target.position
                part.isetitem(index, patch.apply_to_series(part.iloc[:, index], batch.column(index)))
            parts.append(part)
        return parts[0] if len(parts) == 1 else pandas.concat(parts)

    def chunks(self, data: Dataset, output_kind: OutputKind = "memory") -> Iterator[Chunk]:
        if isinstance(data, Numbers):
            yield from self._matrix_chunks(data)
            return
        passthrough = create_passthrough(data, self.codec, output_kind)
        for source_batch, patches in self._patches(data):
            batch: Any = passthrough.select(source_batch)
            columns, fields = batch.columns, list(batch.schema)
            for patch in patches:
                index = patch.target.position
                columns[index] = patch.apply(
                    columns[index], allows_mixed_types=passthrough.allows_mixed_types
                )
                fields[index] = fields[index].with_type(columns[index].type)
            yield Chunk(pa.table(columns, schema=pa.schema(fields, batch.schema.metadata)))

    def _matrix_chunks(self, data: Numbers) -> Iterator[Chunk]:
        rows, names = data.rows, self.codec.column_names
        if self.codec.is_table or (names and rows.names and rows.names != tuple(names)):
            n_labels = 0 if data.labels is None else data.labels.num_columns
            for table in (chunk.columns for chunk in self.chunks(as_table(data))):
                numbers = Chunk(table.select(range(n_labels, table.num_columns))).array().astype(rows.dtype)
                labels = table.select(range(n_labels)) if n_labels else None
                yield Chunk(labels, numbers, rows.names, rows.layout.image_shape)
            return
        for block in rows.blocks(max(256, 2**22 // rows.shape[1])):
            Rows.of(block.values, first_row=block.start).has_missing_cells()  # refuses an infinite one
            gaps, values = np.isnan(block.values), np.array(block.values)
            filled = self._filled(values)
            values[gaps] = filled[gaps]
            self.n_filled += int((gaps & ~np.isnan(filled)).sum())
            labels = None if data.labels is None else data.labels.slice(block.start, len(values))
            yield Chunk(labels, values, rows.names, rows.layout.image_shape)
        self._warn_about_sentinels()

    def _reader(self, table: Table) -> tuple[CellReader, list[int]]:
        codec, fields = self.codec, fields_of(self.codec)
        every = codec.fields if isinstance(codec, TableCodec) else fields
        needed = [field.is_fitted for field in every]
        by_name = codec.form.has_header and bool(codec.column_names)
        found: Any = match_columns(table, [field.name for field in every], needed, by_name=by_name)
        positions = [at for at, is_fitted in zip(found, needed, strict=True) if is_fitted]
        return CellReader(table, fields, positions, np.float64), positions

    def _patches(self, table: Table) -> Iterator[tuple[Any, list[Patch]]]:
        (reader, positions), fields = self._reader(table), fields_of(self.codec)
        schema = self.codec.schema if isinstance(self.codec, TableCodec) else None
        kinds = [pa.float64() if schema is None else schema.field(field.name).type for field in fields]
        # `Passthrough` rewrites the decimal commas of delimited text.
        decimal_mark = (not table.options.delimiter and reader.spelling.decimal) or "."
        targets = [
            ImputedColumn(field, position, kind, decimal_mark, table.options.percent_is_fraction)
            for field, position, kind in zip(fields, positions, kinds, strict=True)
        ]
        for batch, values in reader.read():
            filled, patches = np.ascontiguousarray(self._filled(values).T), []
            for index, target in enumerate(targets):
                at = slice(reader.starts[index], reader.starts[index + 1])
                if index in reader.unread:
                    filled[at, reader.unread[index]] = np.nan
                gaps = np.isnan(values[:, at].T) & ~np.isnan(filled[at])
                self.n_filled += int(gaps.sum())
                patches.append(Patch(target, gaps.any(axis=0), filled[at]))
            yield batch, patches
        self._warn_about_sentinels()
        for index, strays in list(reader.strays.items())[: _MOST_NOTES * (self.draw in (None, 0))]:
            role = fields[index].role
            problem = "a label that the fit did not see" if role == "category" else f"not a {role}"
            note(
                f"{reader.place_of_first_stray(index)}: {listing([strays.first_cell])} is {problem}. Left "
                f"{counted(strays.count, 'such cell')} as written. If it marks a gap, name it with --missing."
            )
