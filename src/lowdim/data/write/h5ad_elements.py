"""AnnData elements in an HDF5 output file: copied from another file or an object, or streamed in blocks."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.anndata_input import open_element
from lowdim.core.errors import InputError
from lowdim.core.files import WatchedFile
from lowdim.core.sources import Source, dense
from lowdim.core.types import Matrix
from lowdim.data.extras import import_extra
from lowdim.data.read.h5ad import ignore_anndata_warnings

BLOCK_VALUES = 2**22
_CHUNK_VALUES = 2**16  # per HDF5 chunk


class _Hdf5OutputStream(WatchedFile):
    """Keeps failed writes in memory, since HDF5 crashes if a write fails or cannot be read back."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._failed_writes: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        offset, n_bytes = self.tell(), super().write(data)
        if self._failure:
            self._failed_writes.append((offset, bytes(data)))
        return n_bytes

    def readinto(self, buffer: Any) -> int:
        start, n_read = self.tell(), super().readinto(buffer) or 0
        view = memoryview(buffer).cast("B")
        view[n_read:] = bytes(len(view) - n_read)
        for offset, data in self._failed_writes:
            first, last = max(start, offset), min(start + len(view), offset + len(data))
            if first < last:
                view[first - start : last - start] = data[first - offset : last - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return size or 0

    def raise_write_error(self) -> None:
        if self._failure:
            raise self._failure


@contextmanager
def create_file(path: Path) -> Iterator[Any]:
    """Yield an h5py File. Its `raise_write_error()` lets a long write stop early on a full disk."""
    h5py = import_extra("h5py", "h5ad", "Writing .h5ad")
    with _Hdf5OutputStream(path) as stream, h5py.File(stream, "w") as file, ignore_anndata_warnings():
        file.raise_write_error = stream.raise_write_error
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        yield file


def copy_file(path: Path, file: Any, skipped: Collection[str]) -> None:
    """Copy the elements of an .h5ad file, except for the `skipped` paths."""
    import anndata
    import h5py

    with h5py.File(path, "r") as source:
        if source["obs"].attrs.get("encoding-version") != "0.1.0":
            _copy_group(source, file, skipped)
            return
    # anndata 0.7 linked categories by HDF5 references, which are invalid in a copy.
    with closing((data := anndata.read_h5ad(path, backed="r")).file):
        copy_object(data, file, skipped)


def _copy_group(source: Any, target: Any, skipped: Collection[str]) -> None:
    """Copy HDF5 objects without decoding them, which keeps their encoding and compression."""
    target.attrs.update(source.attrs)
    for name in source:
        nested = {path.removeprefix(f"{name}/") for path in skipped if path.startswith(f"{name}/")}
        if nested:
            _copy_group(source[name], target.create_group(name), nested)
        elif name not in skipped:
            source.copy(name, target, expand_external=True)


def copy_object(data: Any, file: Any, skipped: Collection[str]) -> None:
    """Write an AnnData without modifying it, as `write_h5ad` would, and without loading a backed one."""
    elements = {"obs": data.obs, "var": data.var, "uns": dict(data.uns)}
    for slot in ("obsm", "varm", "obsp", "varp", "layers"):
        mapping = getattr(data, slot)
        elements[slot] = {key: mapping[key] for key in mapping if key and f"{slot}/{key}" not in skipped}
    matrix_owners = {"X": data} if not data.isbacked or "X" in data.file else {}
    if data.raw is not None:
        file.create_group("raw").attrs.update({"encoding-type": "raw", "encoding-version": "0.1.0"})
        elements |= {"raw/var": data.raw.var, "raw/varm": dict(data.raw.varm)}
        matrix_owners["raw/X"] = data.raw
    for name in sorted(matrix_owners.keys() - skipped):
        if data.isbacked and data.is_view:
            write_source(file, name, open_element(data, name, name))
        elif data.isbacked and name in data.file:
            file.copy(data.file[name], name)
        elif (matrix := matrix_owners[name].X) is not None:
            elements[name] = matrix
    for name, value in elements.items():
        replace_element(file, name, _categorize_nullable_objects(value) if hasattr(value, "iloc") else value)


def _categorize_nullable_objects(frame: Any) -> Any:
    """HDF5 strings cannot be null, so `AnnData.write_h5ad` also stores such columns as categoricals."""
    names = [name for name, column in frame.items() if column.dtype == object and column.hasnans]
    return frame.astype(dict.fromkeys(names, "category")) if names else frame


def replace_element(file: Any, name: str, value: Any) -> None:
    import anndata

    parent, _, key = name.rpartition("/")
    try:
        anndata.io.write_elem(file[parent or "/"], key, value)
    except Exception as error:  # anndata raises several types, one of them private
        if isinstance(error, OSError | MemoryError):
            raise
        cause = " ".join([str(error), *getattr(error, "__notes__", ())])
        raise InputError(f"The .h5ad format cannot store {name} of the AnnData: {cause}") from error


def write_source(file: Any, name: str, source: Source) -> None:
    write_blocks(file, name, source.read(0, source.n_rows, max(1, BLOCK_VALUES // source.n_columns)))


def write_blocks(file: Any, name: str, blocks: Iterator[Matrix]) -> tuple[int, int]:
    """Stream row blocks to a dense or CSR element, as the first block is, and return its shape."""
    first = next(blocks)
    n_rows, n_columns = 0, first.shape[1]
    if not sparse.issparse(first):
        dataset = _create_growable(
            file, name, first.dtype, (n_columns,), min(len(first), _CHUNK_VALUES // n_columns)
        )
        dataset.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for block in chain([first], blocks):
            _append_rows(dataset, dense(block))
            file.raise_write_error()
        return len(dataset), n_columns
    group, chunk_length = file.create_group(name), min(first.nnz, _CHUNK_VALUES)
    data = _create_growable(group, "data", first.dtype, (), chunk_length)
    indices = _create_growable(group, "indices", np.int32, (), chunk_length)
    offsets = [np.zeros(1, np.int64)]
    for block in map(sparse.csr_array, chain([first], blocks)):
        block = block if block.has_sorted_indices else block.sorted_indices()
        offsets.append(block.indptr[1:].astype(np.int64) + len(data))
        _append_rows(data, block.data)
        _append_rows(indices, block.indices)
        n_rows += block.shape[0]
        file.raise_write_error()
    group["indptr"] = np.concatenate(offsets).astype(sparse.get_index_dtype(maxval=len(data)))
    group.attrs.update(
        {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (n_rows, n_columns)}
    )
    return n_rows, n_columns


def _create_growable(group: Any, name: str, dtype: Any, row_shape: tuple[int, ...], chunk_rows: int) -> Any:
    chunk_shape = (max(1, chunk_rows), *row_shape)
    return group.create_dataset(name, (0, *row_shape), dtype, maxshape=(None, *row_shape), chunks=chunk_shape)


def _append_rows(dataset: Any, values: Any) -> None:
    start = len(dataset)
    dataset.resize(start + len(values), axis=0)
    dataset[start:] = values
