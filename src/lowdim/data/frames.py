"""pandas, Polars and PyArrow frames, in and out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core import arrow
from lowdim.core.errors import InputError
from lowdim.data.cells.mixed import build_exact_column
from lowdim.data.cells.objects import column_of
from lowdim.data.datasets import Chunk, Dataset, Library, Table
from lowdim.data.options import ReadOptions

# How pandas knew each column, by its name as text: its label, and its dtype.
PandasColumns = Mapping[str, Any]

_SHORT_ROWS = 2**13
_numpy_name = cache(str)  # NumPy spells a dtype slowly


def library_of(data: object) -> Library | None:
    if type(data).__name__ in ("Series", "Array", "ChunkedArray"):
        return None
    packages = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    return next((library for library in ("pandas", "polars", "pyarrow") if library in packages), None)


def read_frame(frame: Any, library: Library, options: ReadOptions) -> Table:
    try:
        return _read_frame(frame, library, options)
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"The table has a column that cannot be read ({error}). Cast it.") from error


def _read_frame(frame: Any, library: Library, options: ReadOptions) -> Table:
    if library == "pandas":
        names = [str(label) for label in frame.columns]
        table = pa.table(_from_pandas(frame), names=names)
        has_header = list(frame.columns) != list(range(len(names)))
    else:
        frame = frame.collect() if hasattr(frame, "collect") else frame
        table, has_header = frame.to_arrow() if library == "polars" else pa.table(frame), True
    return Table(
        "The table",
        table.column_names,
        lambda: iter([table]),
        options,
        has_header,
        frame=frame,
        library=library,
        native_batches=_get_native_reader(frame, table) if library == "pandas" else None,
    )


def _get_native_reader(frame: Any, table: Any) -> Callable[[], Iterator[Any]] | None:
    """Return `Table.native_batches`, if `table` may have converted the Python objects of `frame`."""
    indices = [
        index for index, dtype in enumerate(frame.dtypes.tolist()) if isinstance(dtype, np.dtypes.ObjectDType)
    ]

    def read_native_batches() -> Iterator[Any]:
        columns = table.columns
        for index in indices:
            values = frame.iloc[:, index].tolist()
            if not {*map(type, values)} <= {str, type(None)}:
                columns[index] = build_exact_column(values)
        yield pa.table(columns, names=table.column_names)

    return read_native_batches if indices else None


def _from_pandas(frame: Any) -> list[Any]:
    """Columns of one NumPy type are converted together, since a Series costs more than a thousand cells."""
    columns: list[Any] = [None] * frame.shape[1]
    groups = defaultdict(list)
    for at, dtype in enumerate(frame.dtypes.tolist()):
        is_usual = isinstance(dtype, np.dtype) and dtype.char in "dfilqO" and dtype.isnative
        groups[dtype if is_usual and len(frame) <= _SHORT_ROWS else None].append(at)
    for dtype, places in groups.items():
        if dtype is None:
            found = [_from_series(frame.iloc[:, at]) for at in places]
        else:
            block = (frame if len(groups) == 1 else frame.take(places, axis=1)).to_numpy().T
            found = (
                list(map(column_of, block))
                if dtype.hasobject
                else arrow.rows_as_arrays(block, from_pandas=True)
            )
        for at, column in zip(places, found, strict=True):
            columns[at] = column
    return columns


def _from_series(series: Any) -> Any:
    if series.dtype == object:
        return column_of(series.to_numpy())
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":  # FITS files are big-endian
        native = np.float64 if series.dtype.itemsize > 8 else series.dtype.newbyteorder("=")
        series = series.to_numpy(native)
    elif hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    elif hasattr(series, "cat") and series.cat.categories.dtype.kind not in "biufM":
        series = (
            series.cat.rename_categories(str) if series.cat.categories.inferred_type != "string" else series
        )
    return pa.array(series, from_pandas=True)


def index_of(data: Dataset | None) -> Any:
    """A pandas frame's index as a `pyarrow.Table`, or None if it only counts the rows."""
    if not isinstance(data, Table) or data.library != "pandas":
        return None
    index = data.frame.index
    if index.names == [None] and index.dtype.kind in "iu" and (index == np.arange(len(index))).all():
        return None
    names = [
        ("index" if index.nlevels == 1 else f"level_{at}") if name is None else str(name)
        for at, name in enumerate(index.names)
    ]
    return pa.table(
        [_from_series(index.get_level_values(at).to_series()) for at in range(len(names))], names=names
    )


def with_index(chunks: Iterator[Chunk], data: Dataset | None) -> Iterator[Chunk]:
    """For a file, which has no index of its own: the chunks with that of `data` as their first columns."""
    index, start = index_of(data), 0
    for chunk in chunks:
        if index is not None:
            chunk = chunk.after(index.slice(start, len(chunk)))
            start += len(chunk)
        yield chunk


def pandas_columns(table: Table) -> dict[str, Any]:
    if table.library != "pandas":
        return {}
    labels, dtypes = table.frame.columns.tolist(), map(_dtype_name, table.frame.dtypes.tolist())
    return dict(zip(table.names, zip(map(_saveable, labels), dtypes, strict=True), strict=True))


def _saveable(label: object) -> object:
    if isinstance(label, tuple):
        return tuple(map(_saveable, label))
    return label if isinstance(label, int | float) else str(label)


def _dtype_name(dtype: Any) -> str:
    return _numpy_name(dtype) if isinstance(dtype, np.dtype) else str(dtype)


def to_frame(table: Any, library: Library, index: Any, columns: PandasColumns) -> Any:
    """A `pyarrow.Table` in the given library. `index` and `columns` are what pandas had."""
    if library == "pyarrow":
        return table
    if library == "polars":
        import polars

        return polars.from_arrow(table)
    import pandas

    # Through a NumPy float, a large whole number beside a gap would lose its last digits.
    frame = table.replace_schema_metadata().to_pandas(
        integer_object_nulls=bool(columns), use_threads=len(table) > _SHORT_ROWS
    )
    names = table.column_names
    changed = {
        name: columns[name][1]
        for name, dtype, arrow_type in zip(names, frame.dtypes.tolist(), table.schema.types, strict=True)
        if name in columns and columns[name][1] not in (_dtype_name(dtype), "category")
        # Expected counts are fractional, although the fitted column held integers.
        if not (pa.types.is_floating(arrow_type) and "int" in columns[name][1].lower())
    }
    # A dtype that pandas cannot rebuild from its name keeps what Arrow gave.
    if dtypes := {name: dtype for name, text in changed.items() if (dtype := _dtype_named(text)) is not None}:
        frame = frame.astype(dtypes, errors="ignore")
    if (labels := [columns.get(name, (name,))[0] for name in names]) != names:
        frame.columns = pandas.Index(labels)
    if index is not None:
        frame.index = index
    return frame


@cache
def _dtype_named(name: str) -> Any:
    from pandas.api.types import pandas_dtype

    try:
        return pandas_dtype(name)
    except TypeError, ValueError, NotImplementedError:
        return None
