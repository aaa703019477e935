"""Parquet files as tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lowdim.core import arrow
from lowdim.core.parquet import ParquetReader, open_parquet_dataset
from lowdim.core.threads import read_ahead
from lowdim.data.datasets import Seeking, Table
from lowdim.data.options import ReadOptions


def read_parquet_files(paths: Sequence[Path], root: Path, options: ReadOptions) -> list[Table]:
    """Return one table per file. The partition directories are those below `root`."""
    return [_to_table(reader, options) for reader in open_parquet_dataset(paths, root)]


def _to_table(reader: ParquetReader, options: ReadOptions) -> Table:
    def read_batches() -> Iterator[Any]:
        return (batch for _, batch in read_ahead(reader.read()))

    schema = reader.schema
    seeking = Seeking(
        reader.n_rows, schema, lambda stretches, offset: read_ahead(reader.read(stretches, offset))
    )
    index_names = arrow.index_columns(schema)
    return Table(
        str(reader.path), schema.names, read_batches, options, index_names=index_names, seeking=seeking
    )
