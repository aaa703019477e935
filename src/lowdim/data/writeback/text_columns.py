"""Giving a column of untyped text the type that it evidently has, where that loses nothing."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core import arrow
from lowdim.data.cells import dates, labels, missing, numbers
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.spelling import Spelling
from lowdim.data.datasets import OutputKind, Table

_UNIT_OR_PADDING = r"[\p{Sc}%]|^\s*[-+]?0[0-9]+\s*$"
_LONG_INTEGER = r"^\s*[-+]?[0-9]{16,}\s*$"
_NONZERO_OFFSET = r":[0-9.]+ ?[-+][0:]*[1-9][0-9:]*\s*$"


class TextParser:
    """Converts the text columns of `table`. `fitted_types` and `fields` are by column index."""

    def __init__(
        self,
        table: Table,
        output_kind: OutputKind,
        fitted_types: Mapping[int, Any],
        fields: Mapping[int, Field],
    ) -> None:
        self._table, self._output_kind, self._fitted_types = table, output_kind, fitted_types
        self._number_indices = {
            index for index, field in fields.items() if field.role == "number" and not field.duration_format
        }
        self._spelling = Spelling(table, sorted(self._number_indices))
        # A file keeps units, zero padding and UTC offsets. A result in memory is for computation.
        self._keeps_notation = output_kind not in ("memory", "array")

    def list_types(self, index: int) -> list[Any]:
        """Return the types to try for a column, in order. The last is string."""
        preferred = self._fitted_types.get(index)
        if index in self._number_indices:
            is_integer = preferred is None or pa.types.is_integer(preferred)
            return [*[pa.int64(), pa.float64()][:: 1 if is_integer else -1], pa.string()]
        if preferred is None:
            preferred = labels.natural_type(labels.as_text(self._table.head.column(index)))
        if dates.is_date(preferred):
            # JSON has no dates, and a workbook has no time zones.
            has_zone = getattr(preferred, "tz", None) is not None
            is_supported = self._output_kind != "json" and not (has_zone and self._output_kind == "workbook")
            return [preferred, pa.string()] if is_supported else [pa.string()]
        if arrow.is_number(preferred):
            return list(dict.fromkeys([preferred, pa.int64(), pa.float64(), pa.string()]))
        return [preferred, pa.string()] if pa.types.is_boolean(preferred) else [pa.string()]

    def parse(self, index: int, text: Any, arrow_type: Any) -> Any | None:
        """Return `text` as `arrow_type`, or None if that would lose anything."""
        text = missing.plain(text)
        if index in self._number_indices and pa.types.is_floating(arrow_type):
            return self._parse_floats(text)
        if (
            self._keeps_notation
            and getattr(arrow_type, "tz", None) == "UTC"
            and _has_match(text, _NONZERO_OFFSET)
        ):
            return None
        return labels.typed(text, arrow_type)

    def _parse_floats(self, text: Any) -> Any | None:
        if self._keeps_notation and _has_match(text, _UNIT_OR_PADDING):
            return None
        long_integers = text.filter(pc.greater(pc.binary_length(text), 15))
        long_integers = long_integers.filter(pc.match_substring_regex(long_integers, _LONG_INTEGER))
        if self._output_kind != "array" and not all(map(_is_exact_float, long_integers.to_pylist())):
            return None
        options = self._table.options
        values, is_failure = numbers.parse_numbers(
            text,
            # The decimal commas of delimited text are already points.
            "." if options.delimiter else self._spelling.get_decimal_mark(text) or ".",
            [marker for marker in options.missing if not re.search("[0-9]", marker)],  # -999 is kept
            percent_is_fraction=options.percent_is_fraction,
        )
        return None if is_failure is not None and is_failure.any() else pa.array(values, from_pandas=True)

    def normalize_decimal_mark(self, index: int, text: Any) -> Any:
        """Rewrite the numbers of a fitted column with decimal commas: `1.234,50` becomes `1234.50`."""
        if index not in self._number_indices:
            return text
        text = missing.plain(text)
        mark = self._spelling.get_decimal_mark(text)
        if mark is None and numbers.contains(text, ","):
            mark = numbers.decimal_mark(text)
        return numbers.replace_decimal_commas(text) if mark == "," else text


def _has_match(text: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _is_exact_float(integer_text: str) -> bool:
    """Whether an integer is the value of a float64, or its shortest decimal form."""
    value = float(integer_text)
    return Decimal(integer_text) in (Decimal(value), Decimal(repr(value)))
