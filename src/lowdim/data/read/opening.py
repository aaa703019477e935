"""Choosing the reader for whatever a user hands over."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.anndata_input import is_anndata, is_backed_sparse_matrix
from lowdim.core.errors import InputError, listing, note
from lowdim.core.files import user_path
from lowdim.core.inputs import as_array
from lowdim.core.rows import Rows
from lowdim.core.shards import PARQUET_SUFFIXES, find_common_root, scan, shard_files
from lowdim.core.sources import Stretches
from lowdim.data.datasets import Dataset, Numbers, Seeking, Table
from lowdim.data.frames import library_of, read_frame
from lowdim.data.options import ReadOptions
from lowdim.data.read import array_files, h5ad, tenx
from lowdim.data.read.image_search import find_images, is_image
from lowdim.data.read.json_lines import read_json_lines
from lowdim.data.read.packing import format_of
from lowdim.data.read.parquet import read_parquet_files
from lowdim.data.read.workbooks import read_workbook

_ARRAY_READERS = {
    ".npz": array_files.read_npz,
    ".mtx": tenx.read_mtx,
    ".h5": tenx.read_tenx_hdf5,
    ".h5ad": h5ad.read_h5ad,
}
_TABLE_READERS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
}
DATA_SUFFIXES = (
    ".csv",
    ".tsv",
    ".npy",
    *PARQUET_SUFFIXES,
    *_ARRAY_READERS,
    *_TABLE_READERS,
)  # never plain text


def is_path(data: object) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | PathLike) for path in paths)


def open_data(data: Any, options: ReadOptions, known: Sequence[str] = ()) -> Dataset:
    """Open files, a frame or an array. `known` are the column names that a model expects."""
    if tenx_files := tenx.find_tenx_files(data):
        return tenx.read_mtx(tenx_files[0], options)
    if is_path(data) and (files := find_images(data)):
        from lowdim.data.read.images import read_images  # nothing else needs Pillow

        return read_images(files, options)
    if options.image_size:
        note("--image-size is ignored, because the data is not image files.")
    if is_path(data):
        _note_unread_images(data)
        return _open_files(shard_files(data), find_common_root(data), options, known)
    if isinstance(data, Rows):
        return Numbers("The data", data)
    if library := library_of(data):
        return read_frame(data, library, options)
    if is_anndata(data):
        return h5ad.from_anndata(data, "The AnnData", options)
    if is_backed_sparse_matrix(data):
        data = as_array(data)
    if not sparse.issparse(data):
        try:
            data = np.asarray(as_array(data))
            data = data.astype(np.float64) if data.dtype == object else data
        except (ValueError, TypeError) as error:
            raise InputError(f"The data is not a file, a table or an array: {error}") from error
    return array_files.numbers_of(data, "The array")


def _note_unread_images(data: Any) -> None:
    """A stray .npy or Parquet file among images makes theirs a folder of shards."""
    if isinstance(data, str | PathLike) and (folder := user_path(data)).is_dir():
        near = chain(folder.glob("[!.]*"), folder.glob("[!.]*/[!.]*"))
        if image := next(filter(is_image, near), None):
            note(
                f"{folder} has .npy or Parquet files, so those are read, and not its images. "
                f"For the images, give a glob such as '{folder / '**' / ('*' + image.suffix)}'."
            )


def _open_files(files: list[Path], root: Path, options: ReadOptions, known: Sequence[str]) -> Dataset:
    if all(file.suffix.lower() == ".npy" for file in files):
        rows = scan(files)
        if len(files) == 1 and files[0].stat().st_size < 2**30:
            rows = replace(Rows.of(rows.matrix()), layout=rows.layout)
        return Numbers(", ".join(map(str, files[:2])) + ", ..." * (len(files) > 2), rows)
    parquet_files = [file for file in files if format_of(file) in PARQUET_SUFFIXES]
    parquet_tables = dict(zip(parquet_files, read_parquet_files(parquet_files, root, options), strict=True))
    first, *others = (parquet_tables.get(file) or _open_file(file, options, known) for file in files)
    if not others:
        return first
    tables = [table for table in (first, *others) if isinstance(table, Table)]
    if len(tables) < len(files):
        raise InputError(
            f"Only tables and .npy files can be read together, not {listing(files)}. Give one file."
        )
    return _chained(tables)


def _open_file(path: Path, options: ReadOptions, known: Sequence[str]) -> Dataset:
    extension = format_of(path)
    if extension in _ARRAY_READERS:
        return _ARRAY_READERS[extension](path, options)
    if extension in _TABLE_READERS:
        return _TABLE_READERS[extension](path, options, known)
    if array_files.is_idx(path):
        return array_files.read_idx(path, options)
    from lowdim.data.read.delimited import read_delimited  # its libraries are slow to load

    return read_delimited(path, options, known)


def _chained(tables: list[Table]) -> Table:
    n_files, tables = len(tables), [table for table in tables if table.n_rows != 0] or tables
    first = tables[0]
    for table in tables[1:]:
        if differing := set(table.names) ^ set(first.names):
            raise InputError(
                f"{table.origin} and {first.origin} differ in columns {listing(sorted(differing))}."
            )
    parts = [table.seeking for table in tables if table.seeking]

    empty_rows: list[int] = []

    def batches() -> Iterator[Any]:
        first_row = empty_count = 0
        for table in tables:
            row_count = 0
            for batch in table.batches():
                rows = [first_row + row_count + row for row in table.get_empty_rows(row_count, len(batch))]
                empty_rows[empty_count : empty_count + len(rows)] = rows
                row_count, empty_count = row_count + len(batch), empty_count + len(rows)
                yield batch.select(first.names)
            first_row += row_count

    def read_native_batches() -> Iterator[Any]:
        for table in tables:
            yield from (batch.select(first.names) for batch in (table.native_batches or table.batches)())

    def sought(stretches: Stretches, offset: int) -> Iterator[tuple[int, Any]]:
        for part in parts:
            yield from ((row, batch.select(first.names)) for row, batch in part.batches(stretches, offset))
            offset += part.n_rows

    finders = [table.find_null_keys for table in tables if table.find_null_keys]

    def find_null_keys() -> set[str]:
        return {key for find_keys in finders for key in find_keys()}

    can_seek = len(parts) == len(tables)
    may_change_types = not (can_seek and all(part.schema.equals(parts[0].schema) for part in parts))
    has_native_types = all(table.is_typed or table.native_batches for table in tables)
    return replace(
        first,
        origin=f"{first.origin} and {n_files - 1} more",
        batches=batches,
        empty_rows=empty_rows,
        find_null_keys=find_null_keys if len(finders) == len(tables) else None,
        native_batches=read_native_batches if may_change_types and has_native_types else None,
        may_change_types=may_change_types,
        seeking=Seeking(sum(part.n_rows for part in parts), parts[0].schema, sought) if can_seek else None,
    )
