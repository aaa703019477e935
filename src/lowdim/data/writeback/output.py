"""Writing the input table with a task's result columns after its own."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.types import FilePath
from lowdim.data.codecs.annotated import join_obs_columns
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.table import TableCodec
from lowdim.data.datasets import Chunk, Dataset, OutputKind, Table, name_key
from lowdim.data.frames import with_index
from lowdim.data.write.files import write
from lowdim.data.write.h5ad import is_annotated_output, write_annotated_obs
from lowdim.data.writeback.passthrough import Passthrough, get_output_kind, is_text_copy


def write_with_results(
    data: Dataset, codec: Codec, results: Iterator[Any], output: FilePath, raw: bool
) -> None:
    """Write the table `data`, or a matrix's row labels, followed by the columns of the `results` tables."""
    if is_annotated_output(data, output):
        write_annotated_obs(data, results, output)
        return
    if isinstance(data, Table):
        pairs = _align_batches(
            results, create_passthrough(data, codec, get_output_kind(output)).iter_batches()
        )
    elif data.labels is not None:
        pairs = _align_batches(results, iter([join_obs_columns(data)]))
    else:
        pairs = ((result, result.select([])) for result in results)
    chunks = with_index(starmap(_append_results, pairs), data)
    write(
        restore_empty_rows(chunks, data, output),
        output,
        header=True,
        raw=raw,
        bare=is_text_copy(data, output),
    )


def restore_empty_rows(chunks: Iterator[Chunk], data: Dataset, output: FilePath) -> Iterator[Chunk]:
    """Insert a row of nulls for each of `data.empty_rows`, unless `output` is an array."""
    if not isinstance(data, Table) or get_output_kind(output) in ("array", "memory"):
        yield from chunks
        return
    first_row = 0
    for chunk in chunks:
        if empty_rows := data.get_empty_rows(first_row, len(chunk)):
            indices = np.insert(np.arange(len(chunk)), empty_rows, -1)
            yield Chunk(chunk.table().take(pa.array(indices, mask=indices < 0)))
        else:
            yield chunk
        first_row += len(chunk)


def create_passthrough(table: Table, codec: Codec, output_kind: OutputKind) -> Passthrough:
    """Return the passthrough of all columns of `table`, with what `codec` knows about them."""
    if isinstance(codec, TableCodec):
        fields, types = codec.fields, codec.schema.types
    else:
        names = codec.column_names or [name for name in table.names if name not in table.index_names]
        fields, types = [Field(name, "number") for name in names], [pa.float64()] * len(names)
    indices: Any = table.find([field.name for field in fields])
    if not (table.has_header and codec.form.has_header) and len(fields) == len(table.names):
        indices = range(len(fields))
    return Passthrough(
        table,
        {name: index for index, name in enumerate(table.names)},
        output_kind,
        {index: arrow_type for index, arrow_type in zip(indices, types, strict=True) if index is not None},
        {index: field for index, field in zip(indices, fields, strict=True) if index is not None},
    )


def with_sheet_format(chunks: Iterator[Chunk], data: Dataset | None, output: FilePath) -> Iterator[Chunk]:
    """Give `chunks` the sheet name of the workbook `data`, and its number formats by column name."""
    if (
        get_output_kind(output) != "workbook"
        or not isinstance(data, Table)
        or data.is_typed
        or not data.native_batches
    ):
        yield from chunks
        return
    source_schema = next(data.native_batches()).schema
    metadata = {field.name: field.metadata for field in source_schema if field.metadata}
    for table in (chunk.table() for chunk in chunks):
        fields = [field.with_metadata(metadata.get(field.name, {})) for field in table.schema]
        yield Chunk(pa.table(table.columns, schema=pa.schema(fields, source_schema.metadata)))


def _append_results(results: Any, source: Any) -> Chunk:
    prefix, source_names = "", set(map(name_key, source.column_names))
    while {name_key(prefix + name) for name in results.column_names} & source_names:
        prefix += "new_"
    fields = [*source.schema, *(field.with_name(prefix + field.name) for field in results.schema)]
    schema = pa.schema(fields, source.schema.metadata)
    return Chunk(pa.table([*source.columns, *results.columns], schema=schema))


def _align_batches(left_batches: Iterator[Any], right_batches: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    """Yield pairs of tables with the same rows, from two streams whose batch sizes differ."""
    right: Any = ()
    for left in left_batches:
        while len(left):
            right = right if len(right) else next(right_batches)
            row_count = min(len(left), len(right))
            yield left.slice(0, row_count), right.slice(0, row_count)
            left, right = left.slice(row_count), right.slice(row_count)
