"""The codec for a table of numbers, counts, booleans, categories, dates and gaps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lowdim.core import arrow
from lowdim.core.errors import counted, listing, note
from lowdim.core.layout import Layout
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.core.workers import ALONE, Workers
from lowdim.data.codecs import column_types, counts
from lowdim.data.codecs.base import Codec, ColumnNote, Form, Part
from lowdim.data.codecs.cell_reader import CellReader
from lowdim.data.codecs.collecting import collect, report_strays
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.guessing import guess_fields
from lowdim.data.codecs.markers import choose_literal_markers, warn_about_markers
from lowdim.data.codecs.masking import (
    ExtremeFilter,
    ExtremePolicy,
    ValueCounts,
    fit_extreme_filter,
    warn_about_extremes,
)
from lowdim.data.codecs.matching import match_columns
from lowdim.data.codecs.planning import Plan, get_stored_names, is_count_table, plan_columns
from lowdim.data.datasets import Chunk, Dataset, Table, as_table
from lowdim.data.frames import pandas_columns
from lowdim.data.options import ColumnOptions
from lowdim.data.writeback.passthrough import Passthrough


@dataclass
class TableCodec(Codec):
    fields: list[Field]
    plan: Plan
    layout: Layout
    schema_bytes: Array  # the Arrow schema that `restore` gives back
    form: Form
    count_factors: Array | None = None
    extreme_filter: dict[str, Any] | None = None  # the fields of an ExtremeFilter
    is_table = True

    @classmethod
    def fit(
        cls,
        table: Table,
        options: ColumnOptions,
        policy: ExtremePolicy,
        progress: Progress,
        workers: Workers = ALONE,
    ) -> tuple[Self, Rows]:
        fields = guess_fields(table, options)
        ambiguous_markers = choose_literal_markers(table, fields)
        collected = collect(table, fields, options, progress, workers)
        warn_about_markers(table, fields, ambiguous_markers)
        fitted = [field for field in fields if field.is_fitted]
        is_counts, extreme_filter = is_count_table(fitted, collected.rows, options.scale), None
        is_number = np.repeat(
            [field.role in ("number", "vector") for field in fitted], [field.size for field in fitted]
        )
        if is_number.any() and not is_counts:
            extreme_filter, extent = fit_extreme_filter(
                collected.rows,
                collected.extent,
                is_number,
                get_stored_names(fitted),
                policy,
                table.options.retained_numbers,
            )
            if extreme_filter and extent:
                collected = replace(
                    collected, rows=extreme_filter.apply_to_rows(collected.rows), extent=extent
                )
        plan, layout = plan_columns(
            fitted, collected, options.scale, is_counts=is_counts, allows_asinh=options.allows_asinh
        )
        if plan.is_counts:
            rows = counts.count_rows(collected.rows, table.origin)
        elif collected.rows.source.in_memory:
            rows = Rows.of(plan.scaling.apply(collected.rows.matrix()), layout=layout)
        else:
            rows = collected.rows.mapped(plan.scaling.apply, layout)
        schema = np.frombuffer(column_types.output_schema(table, fields, plan.extent).serialize(), np.uint8)
        for reason in dict.fromkeys(field.reason for field in fields if field.reason not in ("", "excluded")):
            if names := [
                field.name or "(row names)"
                for field in fields
                if field.reason == reason and not field.is_fitted
            ]:
                note(f"Left out of the fit and carried to the output, as {reason}: {listing(names)}.")
        habits = replace(table.options, decimal=collected.decimal).as_habits()
        form = Form(table.library, table.has_header, pandas_columns=pandas_columns(table), habits=habits)
        form = replace(form, has_integer_counts=is_counts and bool(plan.extent.is_whole.all()))
        filter_state = (
            vars(extreme_filter.exempt_heavy_tails(plan.scaling.bend > 0)) if extreme_filter else None
        )
        return cls(fields, plan, rows.layout, schema, form, extreme_filter=filter_state), rows

    @cached_property
    def schema(self) -> Any:
        return pa.ipc.read_schema(pa.py_buffer(self.schema_bytes))

    @cached_property
    def _fitted(self) -> list[Field]:
        return [field for field in self.fields if field.is_fitted]

    @cached_property
    def column_names(self) -> Sequence[str]:
        return [field.name for field in self.fields]

    @cached_property
    def carried_names(self) -> Sequence[str]:
        return [field.name for field in self.fields if not field.is_fitted] + [
            self.size_column
        ] * self.layout.is_counts

    def reader(self, table: Table) -> tuple[CellReader, list[int | None]]:
        """What reads the fitted columns of new data, and the position of every field in it."""
        needed = [field.is_fitted for field in self.fields]
        positions = match_columns(table, self.column_names, needed, by_name=self.form.has_header)
        fitted = [at for at, is_needed in zip(positions, needed, strict=True) if is_needed and at is not None]
        return CellReader(table, self._fitted, fitted, np.dtype(self.plan.dtype)), positions

    def parts(self, data: Dataset) -> Iterator[Part]:
        table = data if isinstance(data, Table) else as_table(data)
        reader, positions = self.reader(table)
        found = zip(self.fields, positions, strict=True)
        carried_at = {field.name: at for field, at in found if at is not None and not field.is_fitted}
        carried_at |= {
            name: at
            for at, name in enumerate(table.names[:8])
            if name in table.index_names and at not in positions
        }
        passthrough = Passthrough.from_schema(table, carried_at, self.schema)
        extremes: ValueCounts = {}
        for batch, values in reader.read():
            if self.extreme_filter:
                values = ExtremeFilter(**self.extreme_filter).apply(values, extremes)
            if self.layout.is_counts:
                sparse_counts = counts.as_sparse(
                    values, table.origin, requires_integers=self.form.has_integer_counts
                )
                yield Part(
                    sparse_counts,
                    counts.with_sizes(passthrough.select(batch), sparse_counts, self.size_column),
                )
            else:
                yield Part(self.plan.scaling.apply(values), passthrough.select(batch))
        report_strays(reader, self._fitted)
        if extremes:
            warn_about_extremes(extremes, get_stored_names(self._fitted))

    def restore(self, view: Array, carried: Any) -> Chunk:
        if self.layout.is_counts:
            restored = counts.compute_expected_counts(
                view, carried, self.layout, self.size_column, self.count_factors
            )
            return (self if self.count_factors is None else self._float_codec)._table(*restored)
        values = self.plan.scaling.undo(self.layout.likeliest(view))
        return self._table(self.plan.constrain(values, keeps_exact=True), carried)

    @cached_property
    def _float_codec(self) -> TableCodec:
        """This codec with unrounded floating-point results, for expected counts."""
        columns = [
            column.with_type(pa.list_(pa.float64(), field.size) if field.role == "vector" else pa.float64())
            if field.is_fitted and not pa.types.is_floating(getattr(column.type, "value_type", column.type))
            else column
            for field, column in zip(self.fields, self.schema, strict=True)
        ]
        # The pandas metadata of the schema would make a reader cast the columns back to integers.
        schema_bytes = np.frombuffer(pa.schema(columns).serialize(), np.uint8)
        return replace(self, plan=replace(self.plan, step=0 * self.plan.step), schema_bytes=schema_bytes)

    def restore_drawn(self, view: Array, first_row: int) -> Chunk:
        """Values stay in the range that was fitted. No left-out column takes a value from the data."""
        left_out = {
            field.name: column_types.stand_ins(field, wanted.type, first_row, len(view))
            for field, wanted in zip(self.fields, self.schema, strict=True)
            if not field.is_fitted
        }
        carried = pa.table(left_out) if left_out else None
        if self.layout.is_counts:
            return self._table(
                *counts.compute_expected_counts(view, carried, self.layout, self.size_column, None)
            )
        values, extent = self.plan.scaling.undo(self.layout.likeliest(view)), self.plan.extent
        values = np.fmin(np.fmax(values, extent.lowest), extent.highest)
        return self._table(self.plan.constrain(values, keeps_exact=False), carried)

    def _table(self, values: Array, carried: Any) -> Chunk:
        values = np.ascontiguousarray(self.plan.tidied(values, keeps_exact=True).T, np.float64)
        doubles = arrow.rows_as_arrays(values)
        given = {} if carried is None else dict(zip(carried.column_names, carried.columns, strict=True))
        own_names = set(self.column_names if given else ())
        columns = [(carried.field(name), column) for name, column in given.items() if name not in own_names]
        for field, wanted, start, is_double in self._outputs:
            if is_double:
                columns.append((wanted, doubles[start]))
            elif field.is_fitted:
                own = values[start : start + field.size]
                columns.append((wanted, column_types.restored(field, own, wanted.type)))
            elif field.name in given:
                columns.append(column_types.as_fitted(carried.field(field.name), given[field.name], wanted))
        schema = self.schema
        if given or len(columns) != len(schema):
            metadata = schema.metadata if len(columns) == len(schema) else None
            schema = pa.schema([field for field, _ in columns], metadata)
        return Chunk(pa.table([column for _, column in columns], schema=schema))

    @cached_property
    def _outputs(self) -> list[tuple[Field, Any, int, bool]]:
        """Each field, its Arrow field, its first stored column, and whether its values need no cast."""
        starts = accumulate((field.size * field.is_fitted for field in self.fields), initial=0)
        return [
            (field, wanted, start, field.role == "number" and pa.types.is_float64(wanted.type))
            for field, wanted, start in zip(self.fields, self.schema, starts, strict=False)
        ]

    def gaps(self, view: Array) -> dict[str, Array]:
        """For each fitted column, the rows of the numeric view in which it is missing."""
        firsts = [
            column
            for group, _, at in self.layout.spans()
            for column in range(at.start, at.start + group.size)
        ]
        starts = np.cumsum([0, *(field.size for field in self._fitted)])
        return {
            field.name: np.isnan(view[:, firsts[start]])
            for field, start in zip(self._fitted, starts, strict=False)
        }

    def describe(self) -> str:
        if self.layout.is_counts:
            return f"rows of {counted(len(self._fitted), 'count')}"
        kinds = Counter(entry.kind for entry in self.column_notes())
        mixture = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        return f"rows of {counted(len(self.fields), 'column')} ({mixture})"

    def column_notes(self) -> list[ColumnNote]:
        described = iter(self.plan.describe(self._fitted, self.layout))
        return [
            ColumnNote(field.name, *(next(described) if field.is_fitted else ("left out", field.reason)))
            for field in self.fields
        ]
