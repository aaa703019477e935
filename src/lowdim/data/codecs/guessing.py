"""Guessing what each column is, from its first rows. A name can mark integers as codes or identifiers."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core import arrow
from lowdim.core.errors import InputError, listing
from lowdim.core.types import Array
from lowdim.data.cells import dates, durations, missing
from lowdim.data.cells.labels import as_text, is_word
from lowdim.data.codecs import column_names, identifiers
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.spelling import Spelling
from lowdim.data.datasets import Table, text_array
from lowdim.data.options import ColumnOptions

# A column of numbers may have this fraction of other values, or any fraction of this many distinct words.
MAX_STRAY_FRACTION, MAX_STRAY_WORDS = 0.05, 5
# In a narrower table, or one with more copies per row, rows are equal by chance.
_MIN_DUPLICATE_COLUMNS, _MAX_MEAN_COPY_COUNT = 4, 6
_PROBED_COLUMN_COUNT, _MAX_COMPARED_COLUMNS = 8, 256


def guess_fields(table: Table, options: ColumnOptions) -> list[Field]:
    chosen = table.positions(options.columns, "columns")
    excluded = table.positions(options.exclude, "exclude")
    categorical = table.positions(options.categorical, "categorical")
    if both := [table.names[position] for position in excluded & categorical]:
        raise InputError(f"Column {listing(both)} is both excluded and categorical. Choose one.")
    index_positions = {position for position, name in enumerate(table.names) if name in table.index_names}
    head = _drop_duplicate_rows(table.head, {*excluded, *index_positions})
    fields, open_positions = [Field(name, "category") for name in table.names], []
    for position, field in enumerate(fields):
        is_asked_for = position in chosen or position in categorical
        if position in excluded or (chosen and not is_asked_for):
            field.leave_out("excluded")
        elif field.name in table.index_names and not is_asked_for:
            field.leave_out(identifiers.IDENTIFIER)
        elif position not in categorical and (
            table.options.missing or not _is_a_few_words(head.column(position))
        ):
            open_positions.append(position)

    guesser = _Guesser(table, may_leave_out=not chosen, keeps_counters=options.keeps_counters)
    guesser.guess([fields[position] for position in open_positions], head.select(open_positions))
    empty = [position for position in open_positions if fields[position].reason == "empty"]
    if empty and not table.is_all_head:  # in a sorted file, a column may start late
        for position, cells in _first_values(table, empty).items():
            fields[position] = Field(fields[position].name, "category")
            guesser.guess([fields[position]], pa.table({"": cells}))

    for field, column in zip(fields, table.head.columns, strict=True):
        if field.role == "category" and pa.types.is_dictionary(column.type):
            field.all_levels = text_array(
                as_text(column.unify_dictionaries().chunk(0).dictionary).to_pylist()
            )
    return fields


def _drop_duplicate_rows(head: Any, ignored_positions: set[int]) -> Any:
    """The distinct rows of `head`, so that copies of a row do not make its keys look like categories."""
    positions = [position for position in range(head.num_columns) if position not in ignored_positions]
    if not _MIN_DUPLICATE_COLUMNS <= len(positions) <= _MAX_COMPARED_COLUMNS:
        return head
    if not all(map(_is_scalar_type, head.schema.types)):
        return head
    for compared in (positions[:_PROBED_COLUMN_COUNT], positions):
        keys = {str(position): missing.plain(head.column(position)) for position in compared}
        groups = pa.table({**keys, "row": np.arange(len(head))}).group_by(list(keys), use_threads=False)
        first_rows = groups.aggregate([("row", "min")])["row_min"]
        if len(first_rows) == len(head):
            return head
    if len(head) > _MAX_MEAN_COPY_COUNT * len(first_rows):
        return head
    return arrow.take_rows(head, np.sort(first_rows.to_numpy()))


def _is_scalar_type(arrow_type: Any) -> bool:
    """Whether Arrow can group by this type, which it cannot for nested and extension types."""
    value_type = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    return any(
        is_type(value_type) for is_type in (pa.types.is_primitive, pa.types.is_decimal, missing.is_text)
    )


def _can_parse(arrow_type: Any) -> bool:
    """Whether Arrow casts strings, which is how a category's levels are stored, to `arrow_type`."""
    try:
        pa.nulls(1, pa.string()).cast(arrow_type)
    except pa.ArrowNotImplementedError:
        return False
    return True


def _is_a_few_words(column: Any) -> bool:
    """The usual category, which need not be tried as numbers and dates."""
    if not missing.is_text(column.type) or not is_word(column[0].as_py() or ""):
        return False
    if len(distinct := missing.plain(column).value_counts()) > identifiers.MAX_FEW_LABELS:
        return False
    counts = dict(zip(*(part.to_pylist() for part in distinct.flatten()), strict=True))
    cells = {cell: count for cell, count in counts.items() if (cell or "").strip() not in missing.ALWAYS}
    return all(map(is_word, cells)) and max(cells.values()) > 1


def _first_values(table: Table, positions: Sequence[int]) -> dict[int, Any]:
    found: dict[int, list[Any]] = {position: [] for position in positions}
    for batch in table.read():
        for position, parts in found.items():
            if sum(map(len, parts)) < len(table.head) and len(cells := _filled(batch.column(position))):
                parts.append(cells)
    return {
        position: pa.chunked_array([part for part in parts if part.type == parts[0].type])
        for position, parts in found.items()
        if parts
    }


def _filled(column: Any) -> Any:
    column = missing.plain(column)
    return (missing.cleaned(column, missing.ALWAYS) if missing.is_text(column.type) else column).drop_null()


class _Guesser:
    def __init__(self, table: Table, *, may_leave_out: bool, keeps_counters: bool) -> None:
        self._keeps_counters = keeps_counters
        self._spelling, self._may_leave_out = Spelling(table, range(len(table.names))), may_leave_out

    @np.errstate(invalid="ignore")  # a binary file may hold a signalling NaN
    def guess(self, fields: Sequence[Field], cells: Any) -> None:
        """Set the role of each field, from the column of `cells` in the same place."""
        # Either mark will do for telling numbers from words. A doubt is raised when the values are read.
        values, strays = self._spelling.numbers(
            cells, range(len(fields)), 0, mark=self._spelling.decimal or "."
        )
        is_number = ~np.isnan(values)
        n_numbers, n_strays = is_number.sum(axis=1), strays.sum(axis=1)
        is_whole = ((values == np.rint(values)) & (np.abs(values) < 1e30)).all(axis=1, where=is_number)
        for place, (field, column) in enumerate(zip(fields, cells.columns, strict=True)):
            if not n_numbers[place] + n_strays[place]:
                field.leave_out("empty")
            elif pa.types.is_dictionary(column.type) and not _can_parse(column.type.value_type):
                field.leave_out(f"of type {column.type}")
            elif pa.types.is_boolean(column.type) or pa.types.is_dictionary(column.type):
                field.role = "category"
            elif duration_format := self._infer_duration_format(column, n_numbers[place], strays[place]):
                field.role, field.duration_format = "number", duration_format
            elif _is_punctuated(column) or (
                n_strays[place] and not _is_numbers_with_strays(values[place], strays[place], column)
            ):
                self._guess_other(field, column, values)
            else:
                field.role = "number"
                # In a very wide table, keys come first.
                if is_whole[place] and (len(fields) < 1000 or place < 8):
                    # In a count matrix, `zip` or `code` is the name of a gene or a word.
                    is_count = len(fields) >= 100 and place >= 8 and np.nanmin(values[place]) == 0
                    if not is_count or column_names.ID.search(column_names.normalize_name(field.name)):
                        self._infer_integer_role(field, values[place], column)

    def _infer_duration_format(self, column: Any, number_count: int, is_non_numeric: Array) -> str:
        """The format of a column of durations or times of day, or "" for any other column."""
        if durations.is_duration_type(column.type):
            return durations.DEFAULT_FORMAT
        if not missing.is_text(column.type) or is_non_numeric.sum() <= number_count:
            return ""
        text = missing.plain(column)
        if not any(map(durations.is_duration, text.take(np.flatnonzero(is_non_numeric)[:50]).to_pylist())):
            return ""
        duration_format = durations.infer_duration_format(text)
        seconds, is_failure = self._spelling.parse_durations(text, duration_format)
        # A ratio such as 1:80 shows that 1:40 is one too.
        has_ratios = pc.any(
            pc.match_substring_regex(text.filter(is_failure), r"^\s*[0-9]+:[0-9]+\s*$")
        ).as_py()
        if has_ratios and (is_failure.mean() > 0.01 or len(text.unique()) <= identifiers.MAX_FEW_LABELS):
            return ""
        return duration_format if _is_numbers_with_strays(seconds, is_failure, text) else ""

    def _infer_integer_role(self, field: Field, values: Array, column: Any) -> None:
        """Integers are codes or identifiers, instead of numbers, if their name or their format says so."""
        is_padded, values = _has_leading_zeros(column, values), values[~np.isnan(values)]
        name, distinct_count = column_names.normalize_name(field.name), len(np.unique(values))
        is_id = bool(column_names.ID.search(name))
        is_padded = is_padded and not _is_padded_quantity(name, values)
        is_code = is_id or is_padded or bool(column_names.CODE.search(name))
        if is_code:
            is_key = identifiers.is_near_unique(distinct_count, len(values))
            is_key |= is_id and distinct_count > len(values) / 2 and len(values) < 2000
        else:
            counts_rows = np.ptp(values) == len(values) - 1 and not 1800 <= values.min() <= 2100  # not years
            is_key = counts_rows and distinct_count == len(values) >= 10
            is_key &= not self._keeps_counters or bool(column_names.ROW_NUMBER.search(name))
            is_key |= bool(column_names.KEY.search(name)) and distinct_count > 0.9 * len(values)
        is_exact = not pa.types.is_floating(column.type) or (
            pa.types.is_float64(column.type) and values.max() < 1e13
        )
        if self._may_leave_out and (
            is_key or identifiers.is_integer_identifier(name, values, distinct_count, is_exact=is_exact)
        ):
            field.leave_out(identifiers.IDENTIFIER)
        elif is_code and not (is_id and is_key):
            field.role = "category"

    def _guess_other(self, field: Field, column: Any, numeric_values: Array) -> None:
        kind = column.type
        if dates.is_date(kind):
            field.role = "date"
        elif arrow.is_vector(kind) and arrow.is_number(kind.value_type) and _has_one_length(column):
            field.role, field.size = "vector", len(column[0])
        elif not missing.is_text(kind):
            field.leave_out(f"of type {kind}")
        elif dates.share_like_dates(text := _filled(column)) >= 0.8:
            field.role = "date"
        elif self._may_leave_out:
            n_distinct = pc.count_distinct(text).as_py()
            is_prose = pc.mean(pc.count_substring(text, " ")).as_py() >= 2
            if identifiers.is_near_unique(n_distinct, len(text), 0.5 if is_prose else 0.9) or (
                identifiers.is_key_of_duplicated_rows(field.name, as_text(column), n_distinct, numeric_values)
            ):
                field.leave_out(identifiers.FREE_TEXT if is_prose else identifiers.IDENTIFIER)


def _is_numbers_with_strays(values: Array, strays: Array, column: Any) -> bool:
    """A few words among numbers, or one or two that stand in for many different numbers."""
    numbers = values[~np.isnan(values)]
    if not len(numbers):
        return False
    if strays.sum() <= max(len(numbers) >= 3, MAX_STRAY_FRACTION * len(numbers)):
        return True
    n_words = pc.count_distinct(pc.utf8_trim_whitespace(as_text(column).filter(strays))).as_py()
    return bool(len(np.unique(numbers)) >= 10 * n_words and n_words <= MAX_STRAY_WORDS)


def _is_punctuated(column: Any) -> bool:
    """Addresses and telephone numbers, which could pass for grouped thousands."""
    if not missing.is_text(column.type):
        return False
    if not re.search(r"[0-9][ .][0-9]+[ .]|^\+[0-9]{10}", column[0].as_py() or column[-1].as_py() or ""):
        return False
    shape = r"^(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9]{3} [0-9]{3} [0-9]{3}|\+[0-9][0-9 ]{9,})$"
    return bool(pc.all(pc.match_substring_regex(_filled(column), shape)).as_py())


def _has_leading_zeros(column: Any, values: Array) -> bool:
    if not missing.is_text(column.type):
        return False
    smallest = column.take(np.argsort(np.abs(values))[:500])  # if any value is padded, the shortest are
    return bool(pc.any(pc.match_substring_regex(as_text(smallest), r"^\s*0[0-9]+\s*$")).as_py())


def _is_padded_quantity(name: str, values: Array) -> bool:
    """Fixed-width exports pad amounts too. Unlike codes, those take many values and are skewed towards 0."""
    is_skewed = values.min() == 0 and np.median(values) < values.max() / 4
    has_many_values = len(np.unique(values)) > identifiers.MAX_FEW_LABELS
    return bool(column_names.QUANTITY.search(name) or (is_skewed and has_many_values))


def _has_one_length(column: Any) -> bool:
    lengths = pc.min_max(pc.list_value_length(column))
    return bool(not column.null_count and lengths["min"] == lengths["max"] and lengths["min"].as_py())
