"""The two forms that data takes between a reader and a codec, and the form that results take."""

import copy
import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from lowdim.core import arrow
from lowdim.core.errors import InputError, listing
from lowdim.core.rows import Rows
from lowdim.core.sources import EVERY_ROW, Only, Stretches, dense
from lowdim.core.types import Array, Matrix
from lowdim.core.workers import ALONE
from lowdim.data import limits
from lowdim.data.annotations import Annotations
from lowdim.data.cells.labels import as_text
from lowdim.data.options import ReadOptions
from lowdim.data.shades import EIGHT_BITS, Shades

type Library = Literal["pyarrow", "pandas", "polars"]
# What a table's columns are written to. "none" is for a caller that discards them.
type OutputKind = Literal["delimited", "json", "workbook", "parquet", "array", "memory", "none"]

FILE_NAME, FOLDER_NAME = "file", "folder"  # the labels of rows that are image files
PAGE_NAME = "page"  # the label that numbers the rows of one TIFF stack from 1

_HEAD_ROWS = 20_000
_HEAD_CELLS = 2_000_000
_LEVEL_LABEL = "'[^']*'|-?[0-9.]+"
_TUPLE_NAME = re.compile(rf"\((?=.*')(?:(?:{_LEVEL_LABEL}), )+(?:{_LEVEL_LABEL})\)")


class Seeking(NamedTuple):
    """What a table has if it knows its length, and can leave parts unread."""

    n_rows: int
    schema: Any  # of a file, to tell whether others have the same types
    # Numbered batches that include the stretches, given the number of the table's first row.
    batches: Callable[[Stretches, int], Iterator[tuple[int, Any]]]


@dataclass
class Table:
    """Named columns, read a batch at a time. A batch is a `pyarrow.Table`."""

    origin: str
    names: list[str]
    batches: Callable[[], Iterator[Any]]
    options: ReadOptions = field(default_factory=ReadOptions)
    has_header: bool = True
    is_typed: bool = True  # false if every cell is text, as in a CSV
    index_names: Sequence[str] = ()
    frame: Any = None  # the user's own frame, if that is what this is
    library: Library = "pyarrow"
    may_change_types: bool = False  # from one batch to the next
    text_names: Sequence[str] = ()  # the columns that the user says hold documents
    seeking: Seeking | None = None
    stretches: Stretches | None = None  # this worker's rows, if not all
    # The rows of `batches` with each value's own type, if `batches` lacks it. See `cells.mixed`.
    native_batches: Callable[[], Iterator[Any]] | None = None
    output_kind: OutputKind = "memory"
    # For each empty row that `batches` omits, the number of rows above it. The list grows as they are read.
    empty_rows: list[int] = field(default_factory=list)
    # For JSON: finds the keys that have a literal null. In any other column, a null is an absent key.
    find_null_keys: Callable[[], set[str]] | None = None

    def __post_init__(self) -> None:
        self._begun: list[Iterator[Any]] = []  # the pass that gave the head, for the first `read` to finish
        limits.check_table_width(len(self.names), self.origin)
        if repeated := [name for name, count in Counter(map(name_key, self.names)).items() if count > 1]:
            raise InputError(
                f"{self.origin} has more than one column named {listing(repeated)}. Rename them, or pass "
                "--no-header if the first row is data."
            )

    @property
    def _head_rows(self) -> int:
        return max(64, min(_HEAD_ROWS, _HEAD_CELLS // max(1, len(self.names))))

    @cached_property
    def _start(self) -> tuple[Any, bool]:
        """The first batches, and whether they are all."""
        parts: list[Any] = []
        for batch in (batches := self.batches()):
            if sum(map(len, parts)) > self._head_rows:
                self._begun.append(chain(parts, [batch], batches))
                return joined(parts), False
            parts.append(batch)
        if not self.names or not any(map(len, parts)):
            raise InputError(
                f"{self.origin} has no rows of data{', only a header' * bool(self.names)}. Add some."
            )
        return joined(parts), True

    @property
    def is_all_head(self) -> bool:
        return self._start[1] and len(self._start[0]) == len(self.head)

    @cached_property
    def head(self) -> Any:
        """The first rows: the same ones however the table is cut into batches."""
        return self._start[0].slice(0, self._head_rows)

    def read(self) -> Iterator[Any]:
        """Every batch that has rows. What was parsed for the head is not parsed again."""
        start, is_whole = self._start
        step = max(256, 2**22 // len(self.names))
        for batch in [start] if is_whole else self._begun.pop() if self._begun else self.batches():
            yield from (batch.slice(row, step) for row in range(0, len(batch), step))

    @property
    def n_rows(self) -> int | None:
        return self.seeking.n_rows if self.seeking else None

    def only(self, stretches: Stretches) -> Self:
        """The same table, with the same head, whose `own_batches` are these rows."""
        table = copy.copy(self)
        table.stretches = stretches
        return table

    def own_batches(self) -> Iterator[tuple[int, Any]]:
        """This worker's rows, with the number of each batch's first."""
        if self.stretches is None:
            yield from _numbered(self.read())
            return
        for first, batch in (
            self.seeking.batches(self.stretches, 0) if self.seeking else _numbered(self.read())
        ):
            for start, stop in self.stretches.within(first, first + len(batch)):
                yield start, batch.slice(start - first, stop - start)

    def get_empty_rows(self, first_row: int, row_count: int) -> list[int]:
        """The `empty_rows` directly above these rows, once they are read, relative to `first_row`."""
        start, stop = (bisect_left(self.empty_rows, row) for row in (first_row, first_row + row_count))
        return [row - first_row for row in self.empty_rows[start:stop]]

    def cell_name(self, position: int, row: int) -> str:
        return f"{self.origin}, column {self.names[position]!r}, row {row + 1:,} of the data"

    def find(self, names: Sequence[str]) -> list[int | None]:
        """Each name's position, whatever its spacing and, where that is unambiguous, its case."""
        if not len(names) or list(names) == self.names:
            return list(range(len(names)))
        exact = {name_key(name): index for index, name in enumerate(self.names)}
        folded = Counter(key.casefold() for key in exact)
        keys = [name_key(name) for name in names]
        loose = {key.casefold(): exact[key] for key in exact.keys() - keys if folded[key.casefold()] == 1}
        return [exact.get(key, loose.get(key.casefold())) for key in keys]

    def positions(self, chosen: Sequence[str], option: str) -> set[int]:
        """The columns that an option names, or numbers from 1."""
        found: set[int] = set()
        for name, position in zip(chosen, self.find(chosen), strict=True):
            if position is not None:
                found.add(position)
            elif "," in name:
                found |= self.positions(name.split(","), option)
            elif name.strip().isdecimal() and 1 <= int(name) <= len(self.names):
                found.add(int(name) - 1)
            else:
                raise InputError(
                    f"--{option} names {name!r}, but {self.origin} has {listing(self.names, 20)}."
                )
        return found


@dataclass
class Numbers:
    """A matrix. `labels` is a `pyarrow.Table` of whatever names or describes its rows."""

    origin: str
    rows: Rows
    labels: Any = None
    is_transposed: bool = False
    stretches: Stretches | None = None  # where these rows lie in the user's data, if they are not all
    annotations: Annotations | None = None  # of AnnData and 10x input

    def __post_init__(self) -> None:
        limits.check_row_size(self.rows.shape[1], self.origin)

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    def only(self, stretches: Stretches) -> Self:
        labels = self.labels
        if labels is not None:
            parts = (labels.slice(start, stop - start) for start, stop in stretches.within(0, self.n_rows))
            labels = pa.concat_tables([labels.slice(0, 0), *parts])
        rows = replace(self.rows, source=Only(self.rows.source, stretches), weights=None, workers=ALONE)
        return replace(self, rows=rows, labels=labels, stretches=stretches)


type Dataset = Table | Numbers


@dataclass
class Chunk:
    """Some rows of a result: the columns of a `pyarrow.Table`, and then those of a matrix."""

    columns: Any = None
    matrix: Matrix = None
    names: Sequence[str] | None = None
    row_shape: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.columns) if self.matrix is None else int(self.matrix.shape[0])

    def after(self, first: Any) -> Chunk:
        """The same, with the columns of the table `first` in front, less any that it already has."""
        if self.columns is None:
            return replace(self, columns=first)
        own = set(self.columns.column_names)
        first = first.select([at for at, name in enumerate(first.column_names) if name not in own])
        schema = pa.schema([*first.schema, *self.columns.schema])
        return replace(self, columns=pa.table([*first.columns, *self.columns.columns], schema=schema))

    def pieces(self) -> Iterator[Chunk]:
        """The same rows, few enough at a time for a sparse matrix to be made dense."""
        step = max(1, 2**25 // self.matrix.shape[1]) if sparse.issparse(self.matrix) else len(self)
        for start in range(0, len(self), step):
            columns = None if self.columns is None else self.columns.slice(start, step)
            yield replace(self, columns=columns, matrix=self.matrix[start : start + step])

    def numbers(self) -> Matrix:
        """`array`, unless the matrix is sparse."""
        return self.matrix if sparse.issparse(self.matrix) else self.array()

    def table(self) -> Any:
        if self.matrix is None:
            return self.columns
        names = default_names(self.matrix.shape[1]) if self.names is None else list(self.names)
        arrays = arrow.rows_as_arrays(dense(self.matrix).T)
        if self.columns is None:
            return pa.table(arrays, names=names)
        schema = pa.schema([*self.columns.schema, *((name, arrays[0].type) for name in names)])
        return pa.table([*self.columns.columns, *arrays], schema=schema)

    def array(self) -> Array:
        if self.matrix is None:
            return arrow.to_matrix(
                self.columns, arrow.common_dtype(self.columns.schema, "the result"), "the result"
            )
        values = dense(self.matrix)
        return values if self.row_shape is None else values.reshape(-1, *self.row_shape)


@dataclass
class ImageChunk(Chunk):
    """Rows that are images, with the scale that a picture file needs."""

    shades: Shades = EIGHT_BITS


def _numbered(batches: Iterator[Any]) -> Iterator[tuple[int, Any]]:
    first_row = 0
    for batch in batches:
        yield first_row, batch
        first_row += len(batch)


def join_levels(labels: Iterable[str]) -> str:
    """The name of a column from its label in each level of the header."""
    return "_".join(label for label, _ in groupby(filter(None, labels)))


def name_key(name: str) -> str:
    if _TUPLE_NAME.fullmatch(name):  # a pandas MultiIndex, in a frame or a Parquet file
        name = join_levels(label.strip("'") for label in re.findall(_LEVEL_LABEL, name))
    return unicodedata.normalize("NFC", " ".join(name.split()))


def default_names(count: int) -> list[str]:
    return [f"column_{number}" for number in range(1, count + 1)]


def joined(batches: Sequence[Any]) -> Any:
    """One table from batches whose types may differ, as those of JSON Lines do."""
    try:
        return batches[0] if len(batches) == 1 else pa.concat_tables(batches, promote_options="permissive")
    except pa.ArrowException:
        if batches[0].num_columns > 1:
            columns = [
                joined([batch.select([at]) for batch in batches]) for at in range(batches[0].num_columns)
            ]
            return pa.table([each.column(0) for each in columns], names=batches[0].column_names)
        text = pa.chunked_array(as_text(batch.column(0)) for batch in batches)
        return pa.table([text], names=batches[0].column_names)


def as_table(numbers: Numbers) -> Table:
    """A matrix as a table, for the options and the codec that work column by column."""
    rows = numbers.rows
    limits.check_table_width(rows.shape[1], numbers.origin)
    labels = [] if numbers.labels is None else numbers.labels.column_names

    def sought(stretches: Stretches, offset: int) -> Iterator[tuple[int, Any]]:
        for start, stop in stretches.within(0, rows.shape[0]):
            for values in rows.source.read(start, stop, max(256, 2**22 // rows.shape[1])):
                own = numbers.labels.slice(start, values.shape[0]) if labels else None
                native = values.astype(values.dtype.newbyteorder("="), copy=False)
                yield start, Chunk(own, native, rows.names).table()
                start += values.shape[0]

    return Table(
        numbers.origin,
        [*labels, *(rows.names or default_names(rows.shape[1]))],
        lambda: (batch for _, batch in sought(EVERY_ROW, 0)),
        has_header=rows.names is not None,
        index_names=labels,
        seeking=Seeking(rows.shape[0], None, sought),
    )


def text_array(values: Sequence[str]) -> Array:
    return np.array(values, dtype=object)
