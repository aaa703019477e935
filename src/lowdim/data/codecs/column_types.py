"""Giving columns back in the types that they came in."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core import arrow
from lowdim.core.types import Array
from lowdim.data.cells import dates, durations, labels, missing, mixed
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.scaling import Extent
from lowdim.data.datasets import Table

_PANDAS_TYPE_KEYS = ("index_columns", "column_indexes", "columns", "creator", "pandas_version")


def output_schema(table: Table, fields: Sequence[Field], extent: Extent) -> Any:
    """The table's own types, or for a file of text the types that its values have."""
    head, columns, start = table.head, [], 0
    duration_types = _get_cell_duration_types(table, fields)
    for position, (field, given) in enumerate(zip(fields, head.schema, strict=True)):
        kind = given.type
        if pa.types.is_dictionary(kind) and isinstance(kind.value_type, pa.BaseExtensionType):
            kind = kind.value_type  # Arrow cannot deserialize a schema with such a dictionary
        is_whole = (
            field.is_fitted
            and extent.is_whole[start]
            and max(-extent.lowest[start], extent.highest[start]) < 2**63
        )
        if table.is_typed and not pa.types.is_null(kind):
            kind = pa.float64() if pa.types.is_integer(kind) and field.is_fitted and not is_whole else kind
        elif field.duration_format:
            kind = duration_types.get(position, pa.string())
        elif field.role == "number":
            kind = pa.int64() if is_whole else pa.float64()
        elif field.role == "date":
            kind = dates.type_for(labels.as_text(head.column(position)), is_whole=is_whole)
        else:
            text = head.column(position) if field.levels is None else pa.array(field.levels, pa.string())
            kind = labels.natural_type(labels.as_text(text))
        is_kept = kind == given.type and given.nullable
        column = given if is_kept else given.with_type(kind).with_nullable(True)
        columns.append(
            column if _has_only_stored_levels(field, head.column(position)) else column.remove_metadata()
        )
        start += field.size * field.is_fitted
    return pa.schema(columns, _select_type_metadata(head.schema))


def _get_cell_duration_types(table: Table, fields: Sequence[Field]) -> dict[int, Any]:
    """By position, the types of a workbook's fitted columns whose cells are durations or times of day."""
    positions = [position for position, field in enumerate(fields) if field.duration_format]
    if table.is_typed or not (positions and table.native_batches):
        return {}
    batch, types = next(table.native_batches()), {}
    for position in positions:
        arrow_type = mixed.merge_children(batch.column(position)).type
        has_fraction = "0" in fields[position].duration_format
        if pa.types.is_duration(arrow_type):
            types[position] = pa.duration("ms" if has_fraction else "s")
        elif pa.types.is_time(arrow_type):
            types[position] = pa.time32("ms" if has_fraction else "s")
    return types


def _has_only_stored_levels(field: Field, column: Any) -> bool:
    """Whether `field` stores all the declared levels, which Polars repeats in an Enum's field metadata."""
    return field.all_levels is not None and len(field.all_levels) == len(
        column.unify_dictionaries().chunk(0).dictionary
    )


def _select_type_metadata(schema: Any) -> dict[str, str] | None:
    """What pandas needs to restore its index and dtypes. Other metadata, such as `attrs`, is user text."""
    if not (metadata := schema.pandas_metadata):
        return None
    selected = {key: metadata[key] for key in _PANDAS_TYPE_KEYS if key in metadata}
    # A RangeIndex is a dict with the first and last row label.
    selected["index_columns"] = arrow.index_columns(schema)
    return {"pandas": json.dumps(selected)}


def restored(field: Field, values: Array, kind: Any) -> Any:
    """A fitted column, from its raw values with one row per stored column."""
    if field.role == "vector":
        cells = _numbers(values.T.ravel(), kind.value_type)
        return pa.FixedSizeListArray.from_arrays(cells, field.size).cast(kind)
    if field.levels is not None:
        return _labels(field, kind).take(values[0].astype(np.int64))
    if field.duration_format and missing.is_text(kind):
        return durations.format_durations(values[0], field.duration_format).cast(kind)
    if field.role == "number":
        return _numbers(values[0], kind)
    if dates.is_date(kind):
        return dates.from_seconds(values[0], kind)
    return dates.from_seconds(values[0], pa.timestamp("s") if (values % 86_400).any() else pa.date32()).cast(
        kind
    )


def stand_ins(field: Field, kind: Any, first_row: int, count: int) -> Any:
    """A left-out column for new rows: an identifier counts them, if its type can, and any other is empty."""
    numbers = range(first_row + 1, first_row + count + 1)
    if field.reason == "identifier" and missing.is_text(kind):
        return pa.array((f"sample-{number}" for number in numbers), kind)
    if field.reason == "identifier" and arrow.is_number(kind):
        with suppress(pa.ArrowException):
            return pa.array(numbers).cast(kind)
    return pa.nulls(count, kind)


def _numbers(values: Array, kind: Any) -> Any:
    if durations.is_duration_type(kind):
        return durations.from_seconds(values, kind)
    if pa.types.is_integer(kind):
        limits = np.iinfo(str(kind))
        return pa.array(
            np.rint(values).clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(limits.dtype)
        )
    if pa.types.is_decimal(kind):
        largest = 10.0 ** (kind.precision - kind.scale) * (1 - 1e-15) - 10.0**-kind.scale
        values = values.clip(-largest, largest)
    return pa.array(values).cast(kind, safe=False)


def _labels(field: Field, kind: Any) -> Any:
    assert field.levels is not None
    if not pa.types.is_dictionary(kind):
        return pa.array(field.levels, pa.string()).cast(kind)
    declared = [] if field.all_levels is None else list(field.all_levels)
    places = {labels.label_key(label): place for place, label in enumerate(declared)}
    for label in field.levels:
        if labels.label_key(label) not in places:
            places[labels.label_key(label)] = len(declared)
            declared.append(label)
    indices = pa.array([places[labels.label_key(label)] for label in field.levels], kind.index_type)
    return pa.DictionaryArray.from_arrays(
        indices, pa.array(declared).cast(kind.value_type), ordered=kind.ordered
    )


def as_fitted(carried_field: Any, column: Any, wanted: Any) -> tuple[Any, Any]:
    """A carried column and its field. Libraries store text in different types, so that is put back."""
    is_text = missing.is_text(column.type) and missing.is_text(wanted.type)
    if is_text or (column.type == wanted.type and not carried_field.metadata):
        return wanted, column.cast(wanted.type)
    return carried_field, column
