"""A CRC-32 of the schema and content of a fit's inputs, which a checkpoint must match to be resumed."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows


@dataclass(frozen=True, eq=False)
class FitInputs:
    rows: Rows
    metadata: tuple[object, ...]

    @cached_property
    def fingerprint(self) -> int:
        """Covers this worker's partition only. It costs one pass, so only checkpoint I/O reads it."""
        return compute_checksum((self.metadata, self.rows))


_current: ContextVar[FitInputs | None] = ContextVar("fit_inputs", default=None)


def get_fit_inputs() -> FitInputs | None:
    return _current.get()


@contextmanager
def register_fit_inputs(rows: Rows, *metadata: object) -> Iterator[None]:
    """Tie the checkpoints of the enclosed training loops to `rows` and `metadata`.

    A nested fit inherits the outer inputs, because its own rows are derived from them and may differ by
    rounding between runs. A sample that each worker fits alone is added, since it spans all partitions.
    """
    if (outer := _current.get()) is None:
        inputs = FitInputs(rows, metadata)
    else:
        inputs = outer if rows.workers == outer.rows.workers else FitInputs(rows, (outer, *metadata))
    token = _current.set(inputs)
    try:
        yield
    finally:
        _current.reset(token)


def compute_checksum(value: object, checksum: int = 0) -> int:
    """Return a checksum of nested arrays, rows and `Saveable`s that is the same in every process."""
    match value:
        case FitInputs():
            return compute_checksum(value.fingerprint, checksum)
        case Rows():
            schema = value.shape, str(value.source.dtype), value.names, value.layout, value.weights
            return compute_checksum((schema, _compute_content_checksums(value)), checksum)
        case Saveable():
            return compute_checksum((type(value).__name__, value._saved_state()), checksum)
        case np.ndarray() if value.dtype.kind in "biuf":
            checksum = compute_checksum((value.shape, str(value.dtype)), checksum)
            return zlib.crc32(np.ascontiguousarray(value).data, checksum)
        case np.ndarray():
            return compute_checksum(value.tolist(), checksum)
        case dict():
            return compute_checksum(list(value.items()), checksum)
        case list() | tuple():
            for element in value:
                checksum = compute_checksum(element, checksum)
            return compute_checksum(len(value), checksum)
    return zlib.crc32(f"{value!r},".encode(), checksum)


def _compute_content_checksums(rows: Rows) -> list[int]:
    """One running checksum for each array of the storage format, so block boundaries have no effect."""
    checksums = [0, 0, 0]
    for values, _, _ in rows.blocks():
        arrays = (
            (values.data, values.indices, np.diff(values.indptr)) if sparse.issparse(values) else (values,)
        )
        for index, array in enumerate(arrays):
            checksums[index] = zlib.crc32(np.ascontiguousarray(array).data, checksums[index])
    return checksums
