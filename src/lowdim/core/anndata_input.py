"""The matrices of an AnnData object as row sources. This module imports neither anndata nor h5py."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.hdf5_sources import ElementOpener, IndexedSource, Storage, open_hdf5_matrix
from lowdim.core.sources import Mapped, MatrixSource, Source
from lowdim.core.types import Matrix


def is_anndata(data: object) -> bool:
    """Whether `data` is an `AnnData` or its `.raw`."""
    anndata = sys.modules.get("anndata")
    return anndata is not None and isinstance(data, anndata.AnnData | anndata.Raw)


def is_backed_sparse_matrix(data: object) -> bool:
    """Whether `data` is the sparse `X` of a backed AnnData."""
    module = sys.modules.get("anndata.abc")
    return module is not None and isinstance(data, module.CSRDataset | module.CSCDataset)


def make_names_unique(names: Iterable[object]) -> tuple[str, ...]:
    """Suffix repeated names with -1, -2 and so on, as `AnnData.var_names_make_unique` does."""
    unique_names = [str(name) for name in names]
    if len(taken := set(unique_names)) == len(unique_names):
        return tuple(unique_names)
    suffixes: Counter[str] = Counter()
    for index, name in enumerate(unique_names):
        if suffixes[name]:
            while (candidate := f"{name}-{suffixes[name]}") in taken:
                suffixes[name] += 1
            taken.add(candidate)
            unique_names[index] = candidate
        suffixes[name] += 1
    return tuple(unique_names)


def open_stored_element(open_element: ElementOpener, origin: str, max_loaded_bytes: int) -> Source:
    """Open a dense or sparse matrix in AnnData's on-disk format."""
    with open_element() as element:
        storage: Storage
        if hasattr(element, "dtype"):
            storage, shape, dtype = "dense", element.shape, element.dtype
        else:
            attributes = element.attrs  # anndata before 0.7 wrote the h5sparse attributes
            encoding = attributes.get("encoding-type", attributes.get("h5sparse_format"))
            if not str(encoding).startswith(("csr", "csc")):
                raise InputError(f"{origin} has the encoding {encoding!r}, which is not a numeric matrix.")
            storage = "csr" if encoding.startswith("csr") else "csc"
            shape = tuple(map(int, attributes.get("shape", attributes.get("h5sparse_shape"))))
            dtype = element["data"].dtype
    _check_matrix(dtype, shape, origin)
    return open_hdf5_matrix(open_element, shape, storage, max_loaded_bytes)


def open_element(data: Any, element: str, origin: str) -> Source:
    """Open "X", "raw/X", "layers/NAME" or "obsm/NAME" of an AnnData. A backed matrix stays on disk."""
    if not hasattr(data, "obs"):  # a Raw, whose parent has the file and the row indices
        parent = data._adata
        if not parent.isbacked:
            return open_in_memory_matrix(data.X, origin)
        data, element = parent, "raw/X"
    slot, _, name = element.partition("/")
    if slot in ("layers", "obsm"):
        return open_in_memory_matrix(getattr(data, slot)[name], origin)
    if not data.isbacked:
        return open_in_memory_matrix(data.raw.X if slot == "raw" else data.X, origin)
    if not data.file.is_open:
        data.file.open()
    if element not in data.file:  # no X, or the raw.X of anndata before 0.7
        return open_in_memory_matrix(data.raw.X if slot == "raw" else None, origin)
    source = open_stored_element(lambda: nullcontext(data.file[element]), origin, max_loaded_bytes=0)
    if not data.is_view:
        return source
    # A view's public X would load all of its rows.
    row_indices = np.atleast_1d(np.arange(source.n_rows)[data._oidx])
    column_indices = np.atleast_1d(np.arange(source.n_columns)[slice(None) if slot == "raw" else data._vidx])
    _check_matrix(source.dtype, (len(row_indices), len(column_indices)), origin)
    if not np.array_equal(row_indices, np.arange(source.n_rows)):
        source = IndexedSource(source, row_indices)
    return select_columns(source, column_indices)


def open_in_memory_matrix(matrix: Any, origin: str) -> Source:
    if matrix is None:
        raise InputError(f"{origin} is None. Pass a layer or an obsm entry instead.")
    matrix = matrix.to_memory() if is_backed_sparse_matrix(matrix) else matrix
    if hasattr(matrix, "iloc") and all(dtype.kind in "biuf" for dtype in matrix.dtypes):
        is_single = all(dtype == np.float32 for dtype in matrix.dtypes)
        matrix = matrix.to_numpy(np.float32 if is_single else np.float64, na_value=np.nan)
    matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix)
    _check_matrix(matrix.dtype, matrix.shape, origin)
    if sparse.issparse(matrix) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return MatrixSource(matrix)


def select_columns(source: Source, indices: Any) -> Source:
    if np.array_equal(indices, np.arange(source.n_columns)):
        return source

    def select(values: Matrix) -> Matrix:
        if not sparse.issparse(values):
            return values.take(indices, axis=1)
        selected = values[:, indices]
        selected.sort_indices()
        return selected

    return MatrixSource(select(source.matrix)) if isinstance(source, MatrixSource) else Mapped(source, select)


def _check_matrix(dtype: np.dtype[Any], shape: Sequence[int], origin: str) -> None:
    if dtype.kind not in "biuf" or len(shape) != 2 or not all(shape):
        raise InputError(f"{origin} holds {dtype} of shape {tuple(shape)}, not rows of real numbers.")
