"""A codec's columns as a user knows them: by name, and in their own units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lowdim.core.types import Array
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.table import TableCodec
from lowdim.data.datasets import default_names

MOST_COLUMNS = 60


@dataclass
class Columns:
    """The fitted columns. A category or a vector spans several of the numeric view's `width`."""

    codec: Codec
    width: int

    @cached_property
    def _fields(self) -> list[Any]:
        return [field for field in getattr(self.codec, "fields", []) if field.is_fitted]

    @cached_property
    def names(self) -> list[str]:
        fitted = [field.name for field in self._fields]
        return fitted or list(self.codec.column_names) or default_names(self.width)

    @property
    def are_telling(self) -> bool:
        """Whether a reader would learn anything from a single column, as from no pixel or embedding."""
        is_named = bool(self.codec.column_names) and self.codec.form.has_header
        return not self.codec.layout.picture and (is_named or len(self.names) <= MOST_COLUMNS)

    @cached_property
    def starts(self) -> Array:
        """Where each column begins in the numeric view."""
        if not self._fields:
            return np.arange(self.width)
        spans = self.codec.layout.spans()
        firsts = np.array(
            [at for group, _, view in spans for at in range(view.start, view.start + group.size)]
        )
        return np.asarray(firsts[np.cumsum([0, *(field.size for field in self._fields[:-1])])])

    def totals(self, view: Array) -> Array:
        """The sum over each column's cells of the view, in which a gap counts as zero."""
        return np.asarray(np.add.reduceat(np.nan_to_num(view), self.starts, axis=-1))

    def viewed_name(self, place: int) -> str:
        """The name of one column of the view, which for a category includes its label."""
        column = int(np.searchsorted(self.starts, place, side="right")) - 1
        name, index = self.names[column], place - self.starts[column]
        if not self._fields or self._fields[column].role not in ("category", "vector"):
            return name
        if (levels := self._fields[column].levels) is None:
            return f"{name}[{index}]"
        return f"{name} = {levels[index if len(levels) > 2 else -1]}"

    def values(self, view: Array, chosen: Sequence[int] | Array) -> list[list[Any]]:
        """For each chosen column, its value in each row of the view. A gap is None or NaN."""
        if not isinstance(self.codec, TableCodec) or self.codec.layout.is_counts:
            return [view[:, self.starts[at]].tolist() for at in chosen]
        table = self.codec.restore(np.nan_to_num(view).astype(np.float64), None).table()
        return [
            [
                None if is_gap else value
                for value, is_gap in zip(
                    table.column(self.names[at]).to_pylist(), np.isnan(view[:, self.starts[at]]), strict=True
                )
            ]
            for at in chosen
        ]
