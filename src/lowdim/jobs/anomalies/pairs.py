"""Two common values that almost never occur together, such as a label and another that rules it out.

Distances miss these, since ordinary rows differ from their neighbours in a label or two anyway.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.data.codecs.vocabulary import commonest_codes

_MOST_COLUMNS, _MOST_LABELS, _N_BINS = 48, 32, 8


@dataclass(frozen=True)
class Pairs(Saveable):
    columns: Array  # those of labels, and then some of numbers
    n_labelled: int
    marks: list[Array]  # a column's commonest labels, or the edges of its bins
    counts: Array  # of each two cells in one row. The last cell stands for any gap

    @classmethod
    def of(cls, values: Array, is_label: Array) -> Self:
        columns = np.argsort(~is_label, kind="stable")[:_MOST_COLUMNS]
        marks = [_marks(values[:, column], is_label[column]) for column in columns]
        blank = cls(columns, int(is_label[columns].sum()), marks, np.empty(0))
        one_hot = np.zeros((len(values), blank._starts[-1] + 1), np.float32)
        np.put_along_axis(one_hot, blank._cells(values), 1, axis=1)
        return cls(columns, blank.n_labelled, marks, one_hot.T @ one_hot)

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(len(marks) + 1 for marks in self.marks)])

    @cached_property
    def _by_chance(self) -> Array:
        """The counts if each two columns were independent, and zero where they say nothing."""
        owners = np.repeat(np.arange(len(self.marks)), np.diff(self._starts))
        beside = np.add.reduceat(self.counts[:-1, :-1], self._starts[:-1], axis=1)
        totals = np.add.reduceat(beside, self._starts[:-1], axis=0).clip(1)
        expected = beside[:, owners] * beside[:, owners].T / totals[np.ix_(owners, owners)]
        is_number = owners >= self.n_labelled
        expected[(owners[:, None] == owners) | np.outer(is_number, is_number)] = 0
        return np.pad(expected, (0, 1))

    def _cells(self, values: Array) -> Array:
        cells = np.empty((len(values), len(self.marks)), np.intp)
        for place, (column, marks) in enumerate(zip(values[:, self.columns].T, self.marks, strict=True)):
            found = np.searchsorted(marks, column)
            if place < self.n_labelled:
                found[np.append(marks, np.nan)[found] != column] = len(marks)
            cells[:, place] = np.where(np.isnan(column), self._starts[-1], self._starts[place] + found)
        return cells

    def shortfalls(self, values: Array, is_member: Array) -> Array:
        """For each row and each two of `columns`, how many times rarer its pair is than by chance, or 1."""
        cells = self._cells(values)
        pairs = cells[:, :, None], cells[:, None]
        others = (self.counts[pairs] - is_member[:, None, None]).clip(0)
        return np.asarray(((self._by_chance[pairs] + 1) / (others + 1)).clip(1))


def _marks(column: Array, is_label: bool) -> Array:
    if is_label:
        return np.sort(commonest_codes(column, _MOST_LABELS))
    column = column[~np.isnan(column)]
    return np.unique(
        np.sort(column)[np.arange(1, _N_BINS) * len(column) // _N_BINS] if len(column) else column
    )
