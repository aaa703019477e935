"""`scan`: `.npy` and Parquet shards as rows that stay on disk."""

import glob
import math
import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, listing
from lowdim.core.files import existing_file, reading, user_path
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.sources import Chain, Source, Stretches
from lowdim.core.spool import Costly
from lowdim.core.types import Array, FilePath, Matrix
from lowdim.core.workers import ALONE, join_workers

PARQUET_SUFFIXES = (".parquet", ".pq")
SHARD_SUFFIXES = (".npy", *PARQUET_SUFFIXES)


def scan(paths: FilePath | Sequence[FilePath], *, distributed: bool = False) -> Rows:
    """Open numeric shards, so that any estimator can use them without loading them.

    Parameters
    ----------
    paths : path, glob, folder or list of them
        `.npy` or Parquet files. The matches of a glob are ordered by name, with 2 before 10.
        Parquet columns hold numbers or equal-length lists of numbers, and are matched by name.
        A pandas index and Hive partition keys are not read.
    distributed : bool
        Share the rows between the processes of a `torchrun` job, which must all make the same calls
        and see the same files.

    Examples
    --------
    >>> import lowdim, numpy as np
    >>> folder = getfixture("tmp_path")
    >>> for part in range(3):
    ...     np.save(folder / f"part-{part}.npy", np.random.default_rng(part).normal(size=(100, 8)))
    >>> lowdim.PCA(2).fit_transform(lowdim.scan(folder / "part-*.npy")).shape
    (300, 2)
    """
    files = shard_files(paths)
    # An empty shard may have been saved with any shape and type.
    alone = (_open_shard(file, None) for file in files)
    first = next((shard for shard in alone if shard.n_rows), None) or _open_shard(files[0], None)
    shards = [shard for file in files if (shard := _open_shard(file, first)).n_rows]
    source: Source = Chain(shards or [first])
    if any(isinstance(shard, _ParquetShard) for shard in shards):
        source = Costly(source)
    if not source.n_rows or not source.n_columns:
        raise InputError(
            f"{listing(files)}: there is no data, only {source.n_rows} x {source.n_columns} cells."
        )
    layout = Layout(image_shape=first.row_shape if len(first.row_shape) > 1 else None)
    return Rows(source, layout, names=first.names, workers=join_workers() if distributed else ALONE)


def shard_files(paths: FilePath | Sequence[FilePath]) -> list[Path]:
    """The files that paths, globs and folders stand for."""
    files: list[Path] = []
    for entry in [paths] if isinstance(paths, str | PathLike) else paths:
        path = user_path(entry)
        if path.is_dir():
            found = shards_in(path)
        elif path.exists() or not glob.has_magic(str(path)):
            found = [path]
        else:
            matches = map(Path, glob.glob(str(path), recursive=True))
            found = list(
                {file for each in matches for file in (shards_in(each) if _is_partition(each) else [each])}
            )
        if not found:
            raise InputError(
                f"{entry} matches no files."
                if not path.is_dir()
                else f"The folder {entry} has no .npy or Parquet files. Name a file, or a glob."
            )
        files += sorted(map(existing_file, found), key=natural_order)
    if not files:
        raise InputError("No files were given.")
    return files


def shards_in(folder: Path) -> list[Path]:
    """Return the shards in `folder` and in its Hive partitions: subdirectories named `key=value`."""
    if (folder / "_delta_log").is_dir():
        raise InputError(
            f"{folder} is a Delta Lake table, whose files include deleted and replaced rows. "
            "Read it with the deltalake package, and pass the resulting table."
        )
    found = []
    for path in folder.iterdir():
        if _is_partition(path):
            found += shards_in(path)
        elif path.suffix.lower() in SHARD_SUFFIXES and not path.name.startswith((".", "_")):
            found.append(path)
    return found


def _is_partition(path: Path) -> bool:
    return "=" in path.name and not path.name.startswith(".") and path.is_dir()


def find_root(entry: Path) -> Path:
    """Return a directory itself, a file's directory, or the part of a glob before its first pattern."""
    if entry.exists() or not glob.has_magic(str(entry)):
        return entry if entry.is_dir() else entry.parent
    return Path(*takewhile(lambda part: not glob.has_magic(part), entry.parts))


def find_common_root(paths: FilePath | Sequence[FilePath]) -> Path:
    entries = [paths] if isinstance(paths, str | PathLike) else paths
    return Path(os.path.commonpath([os.path.abspath(find_root(user_path(entry))) for entry in entries]))


def natural_order(path: FilePath) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(path)))]


class _Shard(Source):
    path: Path
    row_shape: tuple[int, ...]
    names: tuple[str, ...] | None = None


def _open_shard(path: Path, first: _Shard | None) -> _Shard:
    if path.suffix.lower() not in SHARD_SUFFIXES:
        raise InputError(f"{path} cannot be scanned: shards are .npy or Parquet files.")
    shard = _NpyShard(path) if path.suffix.lower() == ".npy" else _ParquetShard(path, first)
    if first and shard.n_rows and shard.row_shape != first.row_shape:
        raise InputError(
            f"{path} has rows of shape {shard.row_shape}, but {first.path} has {first.row_shape}. "
            "All shards need the same columns."
        )
    return shard


class _NpyShard(_Shard):
    _cells_worth_skipping = 2**21  # a map reads only the pages that are touched

    def __init__(self, path: Path) -> None:
        self.path = path
        array = self._map()
        if array.dtype.kind not in "biuf" or array.ndim == 0:
            raise InputError(f"{path} holds {array.dtype} of shape {array.shape}, not rows of real numbers.")
        self.n_rows, self.row_shape = len(array), array.shape[1:]
        self.n_columns, self.dtype = math.prod(self.row_shape), array.dtype.newbyteorder("=")

    def _map(self) -> Array:
        with reading(self.path, "a NumPy array"):
            return np.asarray(np.lib.format.open_memmap(self.path, mode="r"))

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        # A fresh map every few blocks lets the system take back the pages already read.
        per_map = size * max(1, 2**23 // (size * self.n_columns))
        for first in range(start, stop, size):
            if (first - start) % per_map == 0:
                array = self._map()
                if array.shape != (self.n_rows, *self.row_shape):
                    raise InputError(f"{self.path} has changed since it was scanned. Scan it again.")
            yield array[first : min(first + size, stop)].reshape(-1, self.n_columns)


class _ParquetShard(_Shard):
    """The stored columns other than a pandas index."""

    def __init__(self, path: Path, first: _Shard | None) -> None:
        from lowdim.core import arrow
        from lowdim.core.parquet import ParquetReader

        self.path, self._reader = path, ParquetReader(path)
        self._columns: list[str] = arrow.data_columns(self._reader.schema)
        self.n_rows, self.n_columns, self.dtype = (
            self._reader.n_rows,
            len(self._columns),
            np.dtype(np.float32),
        )
        if self.n_rows:
            if isinstance(first, _ParquetShard):
                if differing := set(self._columns) ^ set(first._columns):
                    raise InputError(
                        f"{path} and {first.path} differ in columns {listing(sorted(differing))}."
                    )
                self._columns = first._columns
            schema = self._reader.schema.empty_table().select(self._columns).schema
            self.dtype = arrow.common_dtype(schema, path)
            if any(map(arrow.is_vector, schema.types)):
                _, example = next(self._reader.read(columns=self._columns, max_batch_size=64))
                self.n_columns = arrow.to_matrix(example, self.dtype, path).shape[1]
            else:
                self.names = tuple(self._columns)
        self.row_shape = (self.n_columns,)

    def read(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        from lowdim.core import arrow

        for first, batch in self._reader.read(Stretches(start, stop - start, self.n_rows), 0, self._columns):
            if len(selected := batch[max(start - first, 0) : stop - first]):
                matrix = arrow.to_matrix(selected, self.dtype, self.path)
                if matrix.shape[1] != self.n_columns:
                    raise InputError(f"{self.path} has lists of different lengths. Pad them to one length.")
                yield from (matrix[row : row + size] for row in range(0, len(matrix), size))
