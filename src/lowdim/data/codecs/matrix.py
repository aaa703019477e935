"""The codec for a matrix or a stack of images, whose values are fitted as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from lowdim.core.anndata_input import make_names_unique
from lowdim.core.errors import InputError, counted, listing
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.data.codecs import counts
from lowdim.data.codecs.base import Codec, Form, Part
from lowdim.data.codecs.cell_reader import CellReader
from lowdim.data.codecs.collecting import report_strays
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.masking import (
    ExtremeFilter,
    ExtremePolicy,
    ValueCounts,
    fit_extreme_filter,
    warn_about_extremes,
)
from lowdim.data.codecs.matching import match_columns
from lowdim.data.datasets import Chunk, Dataset, ImageChunk, Numbers, Table, default_names, text_array
from lowdim.data.options import ColumnOptions
from lowdim.data.shades import EIGHT_BITS

_CELLS_PER_PART = 2**24


@dataclass
class MatrixCodec(Codec):
    layout: Layout
    n_columns: int
    names: Array | None
    label_names: list[str]
    form: Form
    count_factors: Array | None = None
    extreme_filter: dict[str, Any] | None = None  # the fields of an ExtremeFilter

    @classmethod
    def fit(
        cls, data: Numbers, options: ColumnOptions, policy: ExtremePolicy, retained_values: Sequence[float]
    ) -> tuple[Self, Rows]:
        rows, filter_state = data.rows, None
        if options.scale == "counts" or (options.scale == "auto" and counts.looks_like_counts(rows)):
            rows = replace(counts.count_rows(rows, data.origin), names=rows.names)
        elif not (rows.source.is_sparse or rows.layout.image_shape) and rows.source.dtype.itemsize > 1:
            is_number, column_names = np.ones(rows.shape[1], bool), rows.names or default_names(rows.shape[1])
            extreme_filter, extent = fit_extreme_filter(
                rows, None, is_number, column_names, policy, retained_values
            )
            if extreme_filter and extent:  # a clean matrix is spared the filter's pass over each input
                filter_state = vars(extreme_filter)
                rows = replace(extreme_filter.apply_to_rows(rows), names=rows.names)
        names = None if rows.names is None else text_array(rows.names)
        labels = [] if data.labels is None else data.labels.column_names
        is_integer = rows.layout.is_counts and counts.has_integer_counts(rows)
        form = Form(is_sparse=data.rows.source.is_sparse, has_integer_counts=is_integer)
        return cls(rows.layout, rows.shape[1], names, labels, form, extreme_filter=filter_state), rows

    @property
    def column_names(self) -> Sequence[str]:
        return [] if self.names is None else list(self.names)

    @property
    def carried_names(self) -> Sequence[str]:
        return [*self.label_names, self.size_column]

    def parts(self, data: Dataset) -> Iterator[Part]:
        extremes: ValueCounts = {}
        for values, carried in (
            self._table_parts(data) if isinstance(data, Table) else self._matrix_parts(data)
        ):
            if self.layout.is_counts:
                values = counts.as_sparse(values, data.origin, requires_integers=self.form.has_integer_counts)
                carried = counts.with_sizes(carried, values, self.size_column)
            elif self.extreme_filter:
                values = ExtremeFilter(**self.extreme_filter).apply(dense(values), extremes)
            yield Part(values, carried)
        if extremes:
            warn_about_extremes(extremes, self.column_names or default_names(self.n_columns))

    def _matrix_parts(self, data: Numbers) -> Iterator[Part]:
        rows, order = data.rows, None
        if self.names is not None and rows.names and rows.names != tuple(self.names):
            positions = {name: position for position, name in enumerate(make_names_unique(rows.names))}
            names = make_names_unique(self.names)
            if absent := [name for name in names if name not in positions]:
                raise InputError(
                    f"{data.origin} lacks {counted(len(absent), 'column')} that the model was fitted on: "
                    f"{listing(absent)}. Fit on the columns that both have."
                )
            order = [positions[name] for name in names]
        elif rows.shape[1] != self.n_columns:
            raise InputError(
                f"{data.origin} has {counted(rows.shape[1], 'column')}, but the model was fitted on "
                f"{self.n_columns:,}. Give it rows of the same kind."
            )
        elif self.layout.image_shape and rows.layout.image_shape:
            ours, theirs = (
                [n for n in layout.image_shape or () if n > 1] for layout in (self.layout, rows.layout)
            )
            if ours != theirs:
                raise InputError(
                    f"{data.origin} has images of shape {theirs}, but the model was fitted on {ours}."
                )
        start = 0
        size = rows.shape[0] if rows.source.in_memory else max(16, _CELLS_PER_PART // rows.shape[1])
        for values in rows.source.read(0, rows.shape[0], size):
            labels = None if data.labels is None else data.labels.slice(start, values.shape[0])
            start += values.shape[0]
            yield Part(values if order is None else values[:, order], labels)

    def _table_parts(self, table: Table) -> Iterator[Part]:
        names = self.column_names or default_names(self.n_columns)
        positions: Any = match_columns(table, names, [True] * len(names), by_name=self.names is not None)
        fields = [Field(name, "number") for name in names]
        reader = CellReader(table, fields, positions, np.float64)
        for batch, values in reader.read():
            yield Part(values, batch.select(table.index_names) if table.index_names else None)
        report_strays(reader, fields)

    def restore(self, view: Array, carried: Any) -> Chunk:
        return self._build_chunk(view, carried, self.count_factors)

    def _build_chunk(self, view: Array, carried: Any, count_factors: Array | None) -> Chunk:
        values: Matrix = view
        if self.layout.is_counts:
            values, carried = counts.compute_expected_counts(
                view, carried, self.layout, self.size_column, count_factors
            )
            values = values.astype(np.int64) if count_factors is None else values
            values = sparse.csr_array(values) if self.form.is_sparse else values
        names, shape = self.column_names or None, self.layout.image_shape
        if shape:
            return ImageChunk(carried, values, names, shape, self.form.habits.get("shades", EIGHT_BITS))
        return Chunk(carried, values, names)

    def restore_drawn(self, view: Array, first_row: int) -> Chunk:
        black, white = self.form.habits.get("shades", (-1, -1))
        # A scale that reaches below zero is only that of the first rows.
        return self._build_chunk(view.clip(black, white) if black == 0 else view, None, None)

    def describe(self) -> str:
        if self.layout.image_shape:
            return "images of " + " x ".join(map(str, self.layout.image_shape))
        kind = "count" if self.layout.is_counts else "number"
        return f"{'sparse ' * self.form.is_sparse}rows of {counted(self.n_columns, kind)}"
