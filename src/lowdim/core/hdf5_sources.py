"""Row sources for dense, CSR and CSC matrices in HDF5 files, with bounded memory."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.sources import MatrixSource, Source, stack
from lowdim.core.spool import Spool, has_room
from lowdim.core.types import Array, Matrix

type ElementOpener = Callable[[], AbstractContextManager[Any]]  # yields an h5py Dataset or Group
type RangeReader = Callable[[int, int], Matrix]
type Storage = Literal["dense", "csr", "csc"]

_VALUES_PER_READ = 2**18
_VALUES_PER_COPY = 2**22
_MAX_SKIPPED_VALUES = 2**14  # a larger gap between two rows costs more than a second read


class _RangeSource(Source):
    """A source that reads any row range at a cost proportional to its length."""

    n_values: int  # stored values: all of a dense matrix, the nonzeros of a sparse one

    @abstractmethod
    def _open_reader(self) -> AbstractContextManager[RangeReader]: ...

    def count_rows_per(self, n_values: int) -> int:
        """Return the mean number of rows that hold `n_values` stored values, and at least 1."""
        return max(1, n_values * self.n_rows // max(1, self.n_values))

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        step = size * max(1, self.count_rows_per(_VALUES_PER_READ) // size)
        with self._open_reader() as read_range:
            for first in range(start, stop, step):
                block = read_range(first, min(first + step, stop))
                yield from MatrixSource(block).read(0, block.shape[0], size)

    def take(self, ids: Array) -> Matrix:
        is_boundary = np.diff(ids) > self.count_rows_per(_MAX_SKIPPED_VALUES)
        is_boundary |= np.diff(ids // self.count_rows_per(_VALUES_PER_READ)) > 0
        runs = np.split(ids, np.flatnonzero(is_boundary) + 1)
        with self._open_reader() as read_range:
            return stack([read_range(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs])


class _Hdf5Source(_RangeSource):
    """The major axis of a stored matrix: the rows of a dense or CSR one, the columns of a CSC one."""

    def __init__(self, open_element: ElementOpener, shape: Sequence[int], is_sparse: bool) -> None:
        self._open_element, self.is_sparse = open_element, is_sparse
        self.n_rows, self.n_columns = shape
        with open_element() as element:
            values = element["data"] if is_sparse else element
            self.dtype, self.n_values = values.dtype.newbyteorder("="), int(values.size)
            self.is_compressed = values.id.get_create_plist().get_nfilters() > 0
            _check_filters(values)

    @contextmanager
    def _open_reader(self) -> Iterator[RangeReader]:
        with self._open_element() as element:
            if self.is_sparse:
                arrays = [element[name] for name in ("data", "indices", "indptr")]
                yield partial(_read_csr_range, arrays, self.n_columns, self.dtype)
            else:
                yield lambda start, stop: element[start:stop].astype(self.dtype, copy=False)


class _SpooledVector:
    """A 1-D array in a temporary file, which can be extended and sliced."""

    def __init__(self, dtype: Any) -> None:
        self.spool = Spool(1, np.dtype(dtype), memory_bytes=1)

    def __getitem__(self, span: slice) -> Array:
        length = span.stop - span.start
        if not length:
            return np.empty(0, self.spool.dtype)
        return np.ravel(next(self.spool.read(span.start, span.stop, length)))


class _SparseSpool(_RangeSource):
    """CSR matrices in temporary files. Each holds a range of the columns, for all rows."""

    is_sparse = True

    def __init__(self, n_rows: int, dtype: np.dtype[Any]) -> None:
        self.n_rows, self.n_columns, self.n_values, self.dtype = n_rows, 0, 0, dtype
        self._arrays = [_SpooledVector(array_dtype) for array_dtype in (dtype, np.int32, np.int64)]
        self._widths: list[int] = []

    def append_columns(self, row_blocks: Iterator[Matrix], n_columns: int) -> None:
        data, indices, indptr = (array.spool for array in self._arrays)
        indptr.append(np.array([self.n_values]))
        for block in row_blocks:
            data.append(block.data)
            indices.append(block.indices)
            indptr.append(block.indptr[1:].astype(np.int64) + self.n_values)
            self.n_values += block.nnz
        self._widths.append(n_columns)
        self.n_columns += n_columns

    def _read_range(self, start: int, stop: int) -> Matrix:
        offsets = range(0, len(self._widths) * (self.n_rows + 1), self.n_rows + 1)
        blocks = [
            _read_csr_range(self._arrays, width, self.dtype, offset + start, offset + stop)
            for offset, width in zip(offsets, self._widths, strict=True)
        ]
        return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")

    @contextmanager
    def _open_reader(self) -> Iterator[RangeReader]:
        yield self._read_range


class IndexedSource(Source):
    """The rows of `inner` at `row_indices`, which may be in any order and may repeat."""

    def __init__(self, inner: Source, row_indices: Array) -> None:
        self._inner, self._row_indices = inner, row_indices
        self.n_rows, self.n_columns = len(row_indices), inner.n_columns
        self.dtype, self.is_sparse = inner.dtype, inner.is_sparse

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        step = size * max(1, _VALUES_PER_COPY // (size * self.n_columns))
        for first in range(start, stop, step):
            block = self.take(np.arange(first, min(first + step, stop)))
            yield from MatrixSource(block).read(0, block.shape[0], size)

    def take(self, ids: Array) -> Matrix:
        distinct, inverse = np.unique(self._row_indices[ids], return_inverse=True)
        return self._inner.take(distinct)[inverse]


def open_hdf5_matrix(
    open_element: ElementOpener, shape: Sequence[int], storage: Storage, max_loaded_bytes: int
) -> Source:
    """Load a matrix of up to `max_loaded_bytes`, and stream a larger one.

    A streamed CSC or compressed matrix is first copied to a temporary file, since a fit reads it many times.
    """
    source = _Hdf5Source(open_element, shape[::-1] if storage == "csc" else shape, storage != "dense")
    n_bytes = source.n_values * (source.dtype.itemsize + 4 * source.is_sparse)
    if n_bytes <= max_loaded_bytes:
        (matrix,) = source.read(0, source.n_rows, source.n_rows)
        return MatrixSource(matrix.T.tocsr() if storage == "csc" else matrix)
    if storage == "csc":
        transposed = _spool_transposed(source)  # each read of it joins many column ranges
        return (
            _spool_rows(transposed)
            if source.n_values > _VALUES_PER_COPY and has_room(n_bytes)
            else transposed
        )
    return _spool_rows(source) if source.is_compressed and has_room(n_bytes) else source


def _spool_transposed(columns: _RangeSource) -> _RangeSource:
    spool = _SparseSpool(columns.n_columns, columns.dtype)
    bounds = [*range(0, columns.n_rows, columns.count_rows_per(_VALUES_PER_COPY)), columns.n_rows]
    for start, stop in pairwise(bounds):
        blocks = (block.T.tocsr() for block in columns.read(start, stop, stop - start))
        spool.append_columns(blocks, stop - start)
    return spool


def _spool_rows(source: _RangeSource) -> Source:
    blocks = source.read(0, source.n_rows, source.count_rows_per(_VALUES_PER_COPY))
    if source.is_sparse:
        sparse_spool = _SparseSpool(source.n_rows, source.dtype)
        sparse_spool.append_columns(blocks, source.n_columns)
        return sparse_spool
    spool = Spool(source.n_columns, source.dtype, memory_bytes=1)
    for block in blocks:
        spool.append(block)
    return spool


def _read_csr_range(arrays: Sequence[Any], n_columns: int, dtype: Any, start: int, stop: int) -> Matrix:
    data, indices, indptr = arrays
    offsets = indptr[start : stop + 1].astype(np.int64)
    span = slice(int(offsets[0]), int(offsets[-1]))
    index_dtype = sparse.get_index_dtype(maxval=max(span.stop - span.start, n_columns))
    block = sparse.csr_array(
        (
            data[span].astype(dtype, copy=False),
            indices[span].astype(index_dtype, copy=False),
            (offsets - offsets[0]).astype(index_dtype),
        ),
        shape=(stop - start, n_columns),
    )
    block.check_format(full_check=True)  # SciPy's kernels do not check bounds
    block.sum_duplicates()
    return block


def _check_filters(dataset: Any) -> None:
    import h5py

    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        filter_id, _, _, name = properties.get_filter(index)
        if not h5py.h5z.filter_avail(filter_id):
            raise InputError(
                f"{dataset.file.filename} is compressed with the HDF5 filter {filter_id} "
                f"({name.decode(errors='replace') or 'unnamed'}), which is not installed. "
                "Save it with gzip compression, or import hdf5plugin first."
            )
