"""Opening data for a codec, and choosing the codec for a fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lowdim.core.errors import InputError, listing
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Matrix
from lowdim.core.workers import ALONE, Workers
from lowdim.data.cells.labels import as_text
from lowdim.data.codecs.annotated import drop_obs_names, match_feature_names, select_feature_types
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.cell_reader import CellReader
from lowdim.data.codecs.collecting import report_strays
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.guessing import guess_fields
from lowdim.data.codecs.masking import ExtremePolicy
from lowdim.data.codecs.matrix import MatrixCodec
from lowdim.data.codecs.table import TableCodec
from lowdim.data.datasets import Dataset, Numbers, Table, as_table
from lowdim.data.frames import index_of
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.read.array_files import ROW_NAME
from lowdim.data.read.opening import open_data
from lowdim.data.shades import shades_of


def open_rows(data: Any, options: ReadOptions, codec: Codec | None = None) -> Dataset:
    """The data with its samples as rows. New data is read the way that the codec's was, unless told."""
    is_orientation_given = options.transpose is not None
    if codec is not None:
        options = options.with_habits({"image_shape": codec.layout.image_shape} | codec.form.habits)
        options.transpose = codec.form.is_transposed if options.transpose is None else options.transpose
    dataset = open_data(data, options, codec.column_names if codec and not options.transpose else ())
    if codec is None:
        dataset = select_feature_types(dataset, options.feature_types)
    elif isinstance(dataset, Numbers) and dataset.annotations:
        if not codec.column_names:
            if dataset.rows.shape[1] != getattr(codec, "n_columns", None):
                dataset = select_feature_types(dataset, options.feature_types)
        elif matched := match_feature_names(dataset, _get_fitted_names(codec)):
            dataset, options.transpose = matched, is_orientation_given and options.transpose
    if isinstance(dataset, Numbers) and (marks := options.missing_numbers):
        dataset.rows = _with_gaps(dataset.rows, marks)
    if options.transpose:
        return _transposed(dataset if isinstance(dataset, Numbers) else _numbers_of(dataset))
    return dataset


def find_fitted_matrix(data: Any, codec: Codec, code_names: Sequence[str]) -> Numbers | None:
    """Open the matrix of an AnnData that has the codec's features, if it has one beside its codes."""
    try:
        dataset = open_rows(data, ReadOptions(transpose=False), codec)
    except InputError:  # the element is absent
        return None
    if not isinstance(dataset, Numbers) or dataset.rows.names == tuple(code_names):
        return None
    if codec.column_names and dataset.rows.names:
        return match_feature_names(dataset, _get_fitted_names(codec))
    width = getattr(codec, "n_columns", len(codec.column_names) - len(dataset.labels.column_names))
    return dataset if dataset.rows.shape[1] == width else None


def fit_codec(
    data: Dataset,
    options: ColumnOptions,
    read_options: ReadOptions,
    progress: Progress,
    workers: Workers = ALONE,
    *,
    allows_missing: bool = True,
) -> tuple[Codec, Rows]:
    """Extreme values become missing, or the median without `allows_missing`. scale="none" keeps them."""
    codec: Codec
    policy: ExtremePolicy = "report" if options.scale == "none" else "missing" if allows_missing else "median"
    if isinstance(data, Numbers) and data.rows.layout.image_shape and data.labels is not None:
        # The labels are carried anyway, and a table of pixels would no longer be images.
        excluded = {name for names in options.exclude for name in names.split(",")}
        options = replace(options, exclude=()) if excluded <= set(data.labels.column_names) else options
    if isinstance(data, Numbers) and data.annotations:
        options = replace(options, exclude=drop_obs_names(data, options.exclude))
    if isinstance(data, Table):
        codec, rows = TableCodec.fit(data, options, policy, progress, workers)
    elif not options.needs_a_table:
        codec, rows = MatrixCodec.fit(data, options, policy, read_options.retained_numbers)
    else:
        # Choosing some columns of a matrix is no reason to rescale them.
        keeps_units = options.scale == "auto" and not options.categorical and data.labels is None
        options = replace(options, scale="none") if keeps_units else options
        codec, rows = TableCodec.fit(
            replace(as_table(data), options=ReadOptions(not_missing=read_options.not_missing)),
            options,
            policy,
            progress,
            workers,
        )
    is_transposed = isinstance(data, Numbers) and data.is_transposed
    habits = read_options.as_habits() | codec.form.habits
    if isinstance(data, Numbers) and data.rows.layout.image_shape:
        habits |= {"image_shape": data.rows.layout.image_shape, "shades": shades_of(data.rows)}
    codec.form = replace(codec.form, is_transposed=is_transposed, habits=habits)
    return codec, rows


def _get_fitted_names(codec: Codec) -> list[str]:
    carried = set(codec.carried_names) if codec.is_table else set()
    return [name for name in codec.column_names if name not in carried]


def _with_gaps(rows: Rows, marks: list[float]) -> Rows:
    dtype = rows.dtype

    def hidden(values: Matrix) -> Matrix:
        values = dense(values).astype(dtype)
        values[np.isin(values, np.array(marks, dtype))] = np.nan
        return values

    return replace(rows.mapped(hidden, rows.layout), names=rows.names)


def _numbers_of(table: Table) -> Numbers:
    fields = guess_fields(table, ColumnOptions(columns=table.names))
    is_named = (
        fields[0].role != "number" or bool(fields[0].duration_format) or table.names[0] in table.index_names
    )
    if others := [
        field.name for field in fields[is_named:] if field.role != "number" and field.reason != "empty"
    ]:
        raise InputError(f"Cannot transpose {table.origin}: {listing(others)} must be numbers. Remove them.")
    numbers = [
        Field(field.name, "number", duration_format=field.duration_format) for field in fields[is_named:]
    ]
    reader = CellReader(table, numbers, range(is_named, len(fields)), np.float64)
    parts = [(as_text(batch.column(0)).fill_null(""), values) for batch, values in reader.read()]
    report_strays(reader, numbers)
    names = tuple(table.names[is_named:]) if table.has_header else None
    labels = (
        pa.table({ROW_NAME: pa.chunked_array([part[0] for part in parts])}) if is_named else index_of(table)
    )
    return Numbers(table.origin, Rows.of(np.concatenate([part[1] for part in parts]), names=names), labels)


def _transposed(data: Numbers) -> Numbers:
    matrix = data.rows.matrix().T
    names = (
        None
        if data.labels is None
        else tuple(str(name).strip() for name in data.labels.column(0).to_pylist())
    )
    labels = pa.table({ROW_NAME: data.rows.names}) if data.rows.names else None
    rows = Rows.of(matrix.tocsr() if sparse.issparse(matrix) else np.ascontiguousarray(matrix), names=names)
    return Numbers(data.origin, rows, labels, is_transposed=True)
