"""What every codec does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from lowdim.core.layout import Layout
from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.types import Array, Matrix
from lowdim.data.codecs import counts
from lowdim.data.datasets import Chunk, Dataset, Library


class Part(NamedTuple):
    """Some rows as an estimator takes them, and the `pyarrow.Table` of columns carried past it."""

    values: Matrix
    carried: Any


class ColumnNote(NamedTuple):
    name: str
    kind: str
    detail: str


@dataclass(frozen=True)
class Form(Saveable):
    """How the fitted data came, so that results can be given back the same way."""

    library: Library = "pyarrow"
    has_header: bool = True
    is_transposed: bool = False
    is_sparse: bool = False
    pandas_columns: dict[str, Any] = field(default_factory=dict)
    habits: dict[str, Any] = field(default_factory=dict)  # see ReadOptions
    has_integer_counts: bool = False


class Codec(Saveable, ABC):
    layout: Layout
    form: Form
    is_table = False
    count_factors: Array | None = None  # see `counts.fit_count_factors`; without them, counts are rounded

    @property
    @abstractmethod
    def column_names(self) -> Sequence[str]:
        """The names that new data is matched by, if there are any."""

    @property
    @abstractmethod
    def carried_names(self) -> Sequence[str]: ...

    @cached_property
    def size_column(self) -> str:
        """Where the codes of a count matrix keep each row's total."""
        return counts.size_column(self.column_names)

    @abstractmethod
    def parts(self, data: Dataset) -> Iterator[Part]: ...

    def rows(self, data: Dataset) -> Iterator[tuple[Rows, Any]]:
        """`parts`, as rows that know their place in the data."""
        first_row = 0
        for values, carried in self.parts(data):
            place = first_row if data.stretches is None else data.stretches.row(first_row)
            yield Rows.of(values, first_row=place), carried
            first_row += values.shape[0]

    @abstractmethod
    def restore(self, view: Array, carried: Any) -> Chunk:
        """The user's own kind of data, from a reconstruction in the layout's numeric view."""

    def restore_drawn(self, view: Array, first_row: int) -> Chunk:
        """`restore` for new rows that a model has drawn, which have nothing to carry."""
        return self.restore(view, None)

    @abstractmethod
    def describe(self) -> str:
        """The data in a few words."""

    def column_notes(self) -> list[ColumnNote]:
        return []
