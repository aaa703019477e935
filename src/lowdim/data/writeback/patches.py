"""Inserting imputed values into a column, in its type and notation. Observed values are never converted."""

from contextlib import suppress
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core import arrow
from lowdim.core.types import Array
from lowdim.data.cells import dates, durations, labels, missing, mixed
from lowdim.data.cells.serializing import to_text
from lowdim.data.codecs import column_types
from lowdim.data.codecs.fields import Field
from lowdim.data.writeback.notation import NumberNotation, format_dates, sample_examples


@dataclass
class ImputedColumn:
    """What the patches of one fitted column share."""

    field: Field
    position: int
    fitted_type: Any
    decimal_mark: str
    percent_is_fraction: bool
    # Of the first batch that had any, for a later batch with few observed values.
    examples: list[tuple[str, float]] = dataclass_field(default_factory=list)

    def get_output_type(self, arrow_type: Any) -> Any:
        """Return `arrow_type`, unless it cannot hold this column's imputed values."""
        value_type = _get_value_type(arrow_type)
        if pa.types.is_null(arrow_type):
            return self.fitted_type
        if self.field.role == "vector" or missing.is_text(value_type):
            return arrow_type
        if self.field.levels is not None:
            return arrow_type if self.cast_levels(value_type) is not None else pa.string()
        if self.field.role == "date":
            return arrow_type if dates.is_date(value_type) else self.fitted_type
        checks = (arrow.is_number, durations.is_duration_type, pa.types.is_boolean)
        return arrow_type if any(is_type(value_type) for is_type in checks) else self.fitted_type

    def cast_levels(self, arrow_type: Any) -> Any | None:
        levels: Any = self.field.levels
        texts = levels if missing.is_text(arrow_type) else list(map(labels.label_key, levels))
        with suppress(pa.ArrowException):
            return pa.array(texts, pa.string()).cast(arrow_type)
        return None


@dataclass(frozen=True)
class Patch:
    """The imputed values of one column in one batch."""

    target: ImputedColumn
    is_imputed: Array
    values: Array  # observed and imputed, with one row per stored column. NaN where a value was not parsed.

    @property
    def _is_observed(self) -> Array:
        return np.asarray(~self.is_imputed & ~np.isnan(self.values[0]))

    def apply(self, column: Any, *, allows_mixed_types: bool = False) -> Any:
        """Return the Arrow `column` with the imputed values, in its own type unless that cannot hold them."""
        if allows_mixed_types and (pa.types.is_union(column.type) or self._needs_fractions(column.type)):
            return self._apply_to_mixed(column) if self.is_imputed.any() else column
        output_type = self.target.get_output_type(column.type)
        if output_type == column.type and not self.is_imputed.any():
            if not self.target.examples and self.target.field.levels is None and missing.is_text(output_type):
                self._collect_examples(missing.plain(column))
            return column
        if self.target.field.role == "vector":
            return column_types.restored(self.target.field, self.values, output_type)
        array = missing.plain(column)
        if output_type != column.type:
            array = _cast_observed(array, _get_value_type(output_type))
        source_rows = self.find_source_rows(array)
        is_new = self.is_imputed & (source_rows == np.arange(len(array)))
        source_rows[is_new] = len(array) + np.flatnonzero(is_new[self.is_imputed])
        array = pa.concat_arrays([array, self._build_imputed(array)]).take(source_rows)
        if pa.types.is_dictionary(output_type):
            return _encode_dictionary(array, column, output_type)
        if pa.types.is_run_end_encoded(output_type):
            return pc.run_end_encode(
                array.cast(output_type.value_type), run_end_type=output_type.run_end_type
            )
        return array.cast(output_type)

    def _needs_fractions(self, arrow_type: Any) -> bool:
        """Whether the observed values are integers only by chance, as in a few rows of JSON."""
        imputed = self.values[0, self.is_imputed]
        return bool(pa.types.is_integer(arrow_type) and (imputed != np.rint(imputed)).any())

    def _apply_to_mixed(self, column: Any) -> Any:
        """Imputed values get the most frequent type, and a category the type that it has in other rows."""
        uniform = column
        if pa.types.is_union(column.type):
            uniform = mixed.select_most_frequent_type(column, self._is_observed)
        if self._needs_fractions(uniform.type):
            uniform = uniform.cast(pa.float64(), safe=False)
        source_rows = self.find_source_rows(column)
        is_new = self.is_imputed & (source_rows == np.arange(len(column)))
        replacements = missing.plain(self.apply(uniform)).filter(is_new)
        return mixed.replace_rows(column.take(source_rows), is_new, replacements)

    def find_source_rows(self, column: Any) -> Array:
        """For each row, the row to copy: itself, or one with the imputed category in its usual spelling."""
        source_rows, levels = np.arange(len(column)), self.target.field.levels
        if levels is None:
            return source_rows
        observed_rows = np.flatnonzero(self._is_observed)
        spellings = np.asarray(to_text(column).take(observed_rows).dictionary_encode().indices.fill_null(-1))
        observed_rows, spellings = observed_rows[spellings >= 0], spellings[spellings >= 0]
        _, first_indices, counts = np.unique(spellings, return_index=True, return_counts=True)
        example_rows = observed_rows[first_indices[np.argsort(-counts, kind="stable")]]
        codes, most_frequent = np.unique(self.values[0, example_rows].astype(np.intp), return_index=True)
        row_by_code = np.full(len(levels), -1)
        row_by_code[codes] = example_rows[most_frequent]
        matches = row_by_code[self.values[0, self.is_imputed].astype(np.intp)]
        source_rows[self.is_imputed] = np.where(matches < 0, source_rows[self.is_imputed], matches)
        return source_rows

    def _build_imputed(self, array: Any) -> Any:
        """Return the imputed values in the type of `array`."""
        target, values = self.target, self.values[:, self.is_imputed]
        if target.field.levels is not None:
            return target.cast_levels(array.type).take(values[0].astype(np.int64))  # type: ignore[union-attr]
        if target.field.duration_format or not missing.is_text(array.type):
            return column_types.restored(target.field, values, array.type)
        examples = self._collect_examples(array)
        if target.field.role == "date":
            zone = "Z" if getattr(target.fitted_type, "tz", None) else ""
            return format_dates(values[0], examples, bool(target.field.day_first), zone)
        notation = NumberNotation.from_examples(examples, target.decimal_mark)
        return notation.format_values(values[0], percent_is_fraction=target.percent_is_fraction)

    def _collect_examples(self, text: Any) -> list[tuple[str, float]]:
        examples = sample_examples(text, self.values[0], self._is_observed & np.asarray(text.is_valid()))
        earlier, self.target.examples = self.target.examples, self.target.examples or examples
        return examples + earlier

    def apply_to_series(self, series: Any, column: Any) -> Any:
        """`apply` for a pandas `series`, whose Arrow form is `column`. Python objects keep their identity."""
        import pandas

        is_number = self.target.field.role == "number"
        if series.dtype == np.float64 and is_number:  # the common case, ten times as fast
            return np.where(self.is_imputed, self.values[0], series.to_numpy())
        source_rows, patched = self.find_source_rows(column), missing.plain(self.apply(column))
        is_new = self.is_imputed & (source_rows == np.arange(len(source_rows)))
        array, new_values = series.array.take(source_rows), patched.filter(is_new)
        if isinstance(series.dtype, pandas.CategoricalDtype):
            known = {str(category): category for category in series.cat.categories}
            new_values = [known.get(str(value), value) for value in new_values.to_pylist()]
            array = array.add_categories(
                [value for value in dict.fromkeys(new_values) if str(value) not in known]
            )
        elif isinstance(series.dtype, pandas.SparseDtype):
            return patched.to_pandas().astype(series.dtype).set_axis(series.index)
        elif series.dtype == object:
            is_text = missing.is_text(patched.type)
            if is_number and is_text and pandas.api.types.infer_dtype(series) not in ("string", "empty"):
                new_values = pa.array(self.values[0, is_new])
            array, new_values = (
                np.asarray(array),
                np.fromiter(new_values.to_pylist(), object, len(new_values)),
            )
        elif self.target.get_output_type(column.type) != column.type:  # pandas types all-NaN columns as float
            return patched.to_pandas().set_axis(series.index)
        else:
            new_values = new_values.to_pandas().astype(series.dtype).array
        array[is_new] = new_values
        return pandas.Series(array, series.index, dtype=None if hasattr(series, "cat") else series.dtype)


def _get_value_type(arrow_type: Any) -> Any:
    return missing.plain(pa.nulls(0, arrow_type)).type


def _cast_observed(array: Any, arrow_type: Any) -> Any:
    is_all_missing = pc.all(array.is_null(nan_is_null=True), min_count=0).as_py()
    return pa.nulls(len(array), arrow_type) if is_all_missing else array.cast(arrow_type)


def _encode_dictionary(array: Any, column: Any, arrow_type: Any) -> Any:
    """Return a dictionary array that keeps the levels which `column` declared, in their order."""
    chunks = getattr(column, "chunks", [column])
    declared = [chunk.dictionary.cast(array.type) for chunk in chunks if chunk.type == arrow_type]
    levels = pa.concat_arrays([*declared, array.drop_null()]).unique()
    indices = pc.index_in(array, levels).cast(arrow_type.index_type)
    return pa.DictionaryArray.from_arrays(
        indices, levels.cast(arrow_type.value_type), ordered=arrow_type.ordered
    )
