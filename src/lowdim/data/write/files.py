"""Writing results. The file is replaced only once all of it has been written."""

import gzip
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lowdim.core.errors import InputError, listing, note
from lowdim.core.files import replacing, spare_inputs, user_path, writable_file
from lowdim.core.shards import shard_files
from lowdim.core.sources import stack
from lowdim.core.types import FilePath
from lowdim.data.cells import missing, mixed
from lowdim.data.cells.serializing import to_text
from lowdim.data.datasets import Chunk
from lowdim.data.read.array_files import ROW_NAME
from lowdim.data.read.opening import is_path
from lowdim.data.read.packing import format_of
from lowdim.data.write import images, spreadsheets
from lowdim.data.write.h5ad import write_h5ad
from lowdim.data.write.json_lines import write_json_lines
from lowdim.data.write.workbooks import serialize_workbook

_TEXT_FORMATS = (".csv", ".tsv", ".jsonl", ".mtx")
_BINARY_FORMATS = (".parquet", ".npy", ".npz", ".xlsx", ".h5ad")


def names_a_folder(path: Path) -> bool:
    return not path.suffix or (path.is_dir() and format_of(path) not in _BINARY_FORMATS + _TEXT_FORMATS)


def check_output(path: FilePath, *, folders: bool = False) -> Path:
    if folders and names_a_folder(user_path(path)):
        return images.check_folder(path)
    path = writable_file(path)
    if path.suffix.lower() not in _BINARY_FORMATS + _TEXT_FORMATS and not (
        path.suffix.lower() == ".gz" and format_of(path) in _TEXT_FORMATS
    ):
        raise _unknown_format(path)
    return path


def spare_data(output: FilePath | None, data: Any) -> None:
    """Refuse an output that is one of the files which `data` names."""
    if output is None or not is_path(data):
        return
    try:
        files = shard_files(data)
    except InputError, OSError:  # a folder of images or documents, or the documents themselves
        return
    spare_inputs([output], files)


def _unknown_format(path: Path) -> InputError:
    return InputError(
        f"Cannot tell from its name what {path} should be. End it in one of "
        f"{', '.join(_BINARY_FORMATS + _TEXT_FORMATS)}. Only decoded images go in a folder."
    )


def write(
    chunks: Iterable[Chunk], path: FilePath, *, header: bool = True, raw: bool = False, bare: bool = False
) -> None:
    """`bare` says that the cells are a text file's own, to be quoted only where they must be."""
    path = check_output(path, folders=True)
    if names_a_folder(path):
        chunks = iter(chunks)
        if (first := next(chunks)).row_shape is None:
            raise _unknown_format(path)
        images.write_images(chain([first], chunks), path)
        return
    extension, tables = format_of(path), (chunk.table() for chunk in chunks)
    with replacing(path) as temporary:
        if extension == ".xlsx":
            temporary.write_bytes(serialize_workbook(tables, header=header))
        elif extension == ".h5ad":
            write_h5ad(list(chunks), temporary)
        else:
            with _opened(temporary, packed=path.suffix.lower() == ".gz") as stream:
                if extension in (".csv", ".tsv"):
                    spreadsheets.write_delimited(
                        tables, stream, ",\t"[extension == ".tsv"], header=header, raw=raw, bare=bare
                    )
                elif extension == ".parquet":
                    _write_parquet(tables, stream)
                elif extension == ".jsonl":
                    write_json_lines(tables, stream)
                else:
                    _ARRAY_WRITERS[extension](_numbers_only(chunks, path), stream)


def is_lines(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".txt"


def write_lines(chunks: Iterable[Chunk], path: FilePath) -> None:
    """The last column, which is text, one row a line."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for chunk in chunks:
            texts = chunk.columns.columns[-1].to_pylist()
            file.writelines(re.sub(r"\r\n?|\n", " ", text) + "\n" for text in texts)


def transposed(chunks: Iterator[Chunk], path: FilePath) -> Iterator[Chunk]:
    """The result with its samples as columns again. AnnData always has them as rows."""
    if format_of(Path(path)) == ".h5ad":
        yield from chunks
        return
    first, *others = (chunk if chunk.matrix is not None else _as_matrix(chunk.columns) for chunk in chunks)
    names = None
    if first.columns is not None:
        names = [str(name) for chunk in (first, *others) for name in chunk.columns.column(0).to_pylist()]
    labels = None if first.names is None else pa.table({"": pa.array(first.names)})
    yield Chunk(labels, stack([chunk.matrix for chunk in (first, *others)]).T, names)


def _as_matrix(table: Any) -> Chunk:
    labels = table.select([ROW_NAME]) if ROW_NAME in table.column_names else None
    numbers = table if labels is None else table.drop_columns(ROW_NAME)
    return Chunk(labels, Chunk(numbers).array(), numbers.column_names)


@contextmanager
def _opened(path: Path, *, packed: bool) -> Iterator[Any]:
    with path.open("wb") as file:
        if packed:
            with gzip.GzipFile("", "wb", 4, file) as stream:
                yield stream
        else:
            yield file


def _write_parquet(tables: Iterator[Any], stream: Any) -> None:
    import pyarrow.parquet

    tables = map(_to_parquet_types, tables)
    first = next(tables)
    # Codes and measurements almost never repeat, so a dictionary would only cost time.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    try:
        writer = pyarrow.parquet.ParquetWriter(stream, first.schema, use_dictionary=repeating)
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"Parquet cannot hold one of the columns ({error}) Write CSV instead.") from error
    with writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _to_parquet_types(table: Any) -> Any:
    """Parquet has no run-end encoding and no unions."""
    for index, field in enumerate(table.schema):
        if pa.types.is_run_end_encoded(field.type) or pa.types.is_union(field.type):
            column = mixed.merge_children(missing.plain(table.column(index)))
            column = to_text(column) if pa.types.is_union(column.type) else column
            table = table.set_column(index, field.with_type(column.type), column)
    return table


def _numbers_only(chunks: Iterable[Chunk], path: Path) -> Iterator[Chunk]:
    for index, chunk in enumerate(chunks):
        if index == 0 and chunk.matrix is not None and chunk.columns is not None:
            lost = listing(chunk.columns.column_names)
            note(f"{path} holds only numbers, so it lacks {lost}. Parquet and CSV keep those too.")
        try:
            yield chunk if chunk.matrix is not None else Chunk(matrix=chunk.array())
        except InputError as error:
            raise InputError(f"{error} Write Parquet or CSV instead of {path}.") from error


def _write_npy(chunks: Iterator[Chunk], stream: Any) -> None:
    """NumPy pads the header so that the row count can be filled in at the end."""
    n_rows, dtype = 0, None
    for chunk in chunks:
        values = np.ascontiguousarray(chunk.array(), dtype)
        dtype = values.dtype
        header = np.lib.format.header_data_from_array_1_0(values)
        if not n_rows:
            np.lib.format.write_array_header_1_0(stream, header)
        stream.write(values.data)
        n_rows += len(values)
    stream.seek(0)
    np.lib.format.write_array_header_1_0(stream, header | {"shape": (n_rows, *values.shape[1:])})


def _write_npz(chunks: Iterator[Chunk], stream: Any) -> None:
    whole = stack([chunk.numbers() for chunk in chunks])
    if sparse.issparse(whole):
        sparse.save_npz(stream, whole)
    else:
        np.savez(stream, X=whole)


def _write_matrix_market(chunks: Iterator[Chunk], stream: Any) -> None:
    import scipy.io

    scipy.io.mmwrite(stream, stack([chunk.matrix for chunk in chunks]), symmetry="general")


_ARRAY_WRITERS = {".npy": _write_npy, ".npz": _write_npz, ".mtx": _write_matrix_market}
