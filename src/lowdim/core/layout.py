"""What the columns of a matrix mean: how a codec tells an estimator about its data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array, Matrix

type Kind = Literal["real", "binary", "count", "category", "library", "token"]

PADDING = -1

_WIDEST_DENSE_ONE_HOT = 512


@dataclass(frozen=True)
class ColumnGroup(Saveable):
    """Neighbouring columns of one kind.

    real, binary
        Stored as they are viewed.
    count
        One standardised column: the count is `centre + unit * value`.
    category
        One column of codes from 0 to `levels` - 1, viewed one-hot.
    library
        All the columns of a count matrix, viewed as log(1 + count * `unit` / the row's total).
        `centre` is the median total.
    token
        All the columns: a sequence of ids below `levels`, padded at its end with `PADDING`. It has no view.
    """

    kind: Kind
    size: int = 1
    levels: int = 0
    centre: float = 0.0
    unit: float = 1.0

    @property
    def width(self) -> int:
        """The group's number of columns in the numeric view."""
        return self.levels if self.kind == "category" else self.size


class Picture(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool


@dataclass(frozen=True)
class Layout(Saveable):
    """Column groups, and the shape of a row that is an image. No groups means all real numbers."""

    groups: tuple[ColumnGroup, ...] = ()
    image_shape: tuple[int, ...] | None = None

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the stored values are their own numeric view."""
        return all(group.kind in ("real", "binary", "count") for group in self.groups)

    @property
    def is_counts(self) -> bool:
        return bool(self.groups) and self.groups[0].kind == "library"

    @property
    def is_tokens(self) -> bool:
        return bool(self.groups) and self.groups[0].kind == "token"

    @cached_property
    def width(self) -> int:
        return sum(group.width for group in self.groups)

    @property
    def n_stored(self) -> int:
        return sum(group.size for group in self.groups)

    @property
    def picture(self) -> Picture | None:
        """How the image shape is to be read. Channels come last, unless only the first axis is short."""
        match self.image_shape:
            case (height, width):
                return Picture(height, width, 1, False)
            case (channels, height, width) if channels in (1, 3, 4) and (
                width > 4 or (channels == 1 and width not in (1, 3))
            ):
                return Picture(height, width, channels, channels > 1)
            case (height, width, channels):
                return Picture(height, width, channels, False)
        return None

    def per_viewed_column(self, values: Array) -> Array:
        """A value for each stored cell, repeated for each cell that it becomes in the numeric view."""
        if self.is_numeric or self.is_counts:
            return values
        return values.repeat(self._levels.clip(1), axis=1)

    @cached_property
    def _levels(self) -> Array:
        """Of each stored column, with 0 for a number."""
        return np.repeat([group.levels for group in self.groups], [group.size for group in self.groups])

    def spans(self) -> Iterator[tuple[ColumnGroup, slice, slice]]:
        """Each group, with its stored columns and its columns in the numeric view."""
        stored = viewed = 0
        for group in self.groups:
            yield group, slice(stored, stored + group.size), slice(viewed, viewed + group.width)
            stored, viewed = stored + group.size, viewed + group.width

    def numeric_view(self, values: Matrix) -> Matrix:
        """The space that linear methods work in and every method is scored in: categories one-hot."""
        if self.is_numeric:
            return values
        if self.is_counts:
            return _log_normalised(values, self.groups[0].unit)
        if self.width > values.shape[1] + _WIDEST_DENSE_ONE_HOT:
            return _one_hot(values, self._levels)
        view = np.zeros((len(values), self.width), values.dtype)
        for group, stored, viewed in self.spans():
            if group.kind == "category":
                codes = values[:, stored.start]
                known = ~np.isnan(codes)
                view[known, viewed.start + codes[known].astype(np.intp)] = 1
                view[~known, viewed] = np.nan
            else:
                view[:, viewed] = values[:, stored]
        return view

    def likeliest(self, view: Array) -> Array:
        """Stored values from a reconstructed view: each category's code is that of its largest cell."""
        if self.is_numeric:
            return view
        if self.is_counts:
            return np.asarray(np.expm1(view.clip(0, np.log1p(self.groups[0].unit))))
        parts = [view[:, at].argmax(axis=1) if group.levels else view[:, at] for group, _, at in self.spans()]
        return np.column_stack(parts).astype(view.dtype)


def _one_hot(values: Array, levels: Array) -> Matrix:
    """Sparse rows, with a column of codes spread over its `levels`. A missing code is missing in them all."""
    widths = levels.clip(1)
    codes = np.where(levels > 0, values, 0)
    lengths = np.where(np.isnan(codes), widths, 1).ravel()
    firsts = (np.nan_to_num(codes).astype(np.intp) + np.cumsum(widths) - widths).ravel()
    ends = np.cumsum(lengths)
    columns = np.arange(lengths.sum()) + np.repeat(firsts - ends + lengths, lengths)
    cells = np.repeat(np.where(levels > 0, codes * 0 + 1, values), lengths)
    row_ends = np.append(0, ends[len(levels) - 1 :: len(levels)])
    view = sparse.csr_array((cells, columns, row_ends), shape=(len(values), int(widths.sum())))
    view.eliminate_zeros()
    return view


def _log_normalised(counts: Matrix, library_size: float) -> Matrix:
    view = sparse.csr_array(counts, dtype=np.result_type(counts.dtype, np.float32), copy=True)
    totals = np.asarray(view.sum(axis=1, dtype=np.float64))
    view.data *= np.repeat(library_size / np.maximum(totals, 1e-300), np.diff(view.indptr)).astype(view.dtype)
    np.log1p(view.data, out=view.data)
    return view
