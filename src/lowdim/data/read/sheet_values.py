"""The values that a sheet displays, as a two-dimensional object array in which None is an empty cell."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lowdim.core.types import Array

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column), zero-based

_MAX_TITLE_CELLS = 2
# Day 0 of the 1900 and 1904 date systems, by the year of the days that follow it.
_EPOCHS = {1900: datetime.datetime(1899, 12, 31), 1904: datetime.datetime(1904, 1, 1)}
_ISO_DURATION = re.compile(
    r"(-?)P(?:(\d{1,6})D)?T(?=\d)(?:(\d{1,7})H)?(?:(\d{1,7})M)?(?:(\d{1,9}(?:\.\d+)?)S)?"
)


@dataclass(frozen=True)
class SheetValues:
    """`values[i, j]` is the cell in zero-based row `first_row + i` and column `column_indices[j]`."""

    values: Array
    first_row: int
    column_indices: Array

    @classmethod
    def from_sheet(cls, sheet: Any, merged_ranges: Sequence[CellRange], *, is_ods: bool) -> Self:
        values = np.array(sheet.to_python(empty_as_none=True), dtype=object).reshape(
            sheet.height, sheet.width
        )
        values[values == ""] = None
        first_row, first_column = sheet.start or (0, 0)
        column_indices = np.arange(sheet.width)
        if ranges := locate_ranges(sheet, merged_ranges):
            column_indices = np.flatnonzero(~_fill_merged_cells(values, ranges))
            values = values[:, column_indices]
        for column in values.T:
            _restore_durations(column, is_ods=is_ods)
        return cls(values, first_row, first_column + column_indices)


def locate_ranges(sheet: Any, ranges: Sequence[CellRange]) -> list[tuple[slice, slice]]:
    """Convert `ranges` to slices of the used area of a `CalamineSheet`, skipping any that start outside."""
    first_row, first_column = sheet.start or (0, 0)
    return [
        (slice(top - first_row, bottom - first_row + 1), slice(left - first_column, right - first_column + 1))
        for (top, left), (bottom, right) in ranges
        if 0 <= top - first_row < sheet.height and 0 <= left - first_column < sheet.width
    ]


def _fill_merged_cells(values: Array, ranges: Sequence[tuple[slice, slice]]) -> Array:
    """Copy the first value of each range to its other cells, in place, except in titles and notes.

    Returns a mask of the columns that have no value of their own, and only widen merged cells.
    """
    has_value = np.not_equal(values, None)  # type: ignore[call-overload]
    value_counts = has_value.sum(axis=1)
    is_title = np.maximum.accumulate(value_counts) <= _MAX_TITLE_CELLS
    is_title &= np.append(value_counts[1:] == 0, True)
    # `find_grid` takes a title for a header level if the next row repeats a label. It fills that row itself.
    first_table_row = np.argmax(value_counts > 1) or -1
    is_merged_down, is_covered = np.zeros_like(has_value), np.zeros(values.shape[1], bool)
    for rows, columns in ranges:
        is_merged_down[rows.start, columns.start] = rows.stop > rows.start + 1
    for rows, columns in ranges:
        value, is_empty = values[rows.start, columns.start], ~has_value[rows, columns]
        has_other_values = value_counts[rows] > (~is_empty).sum(axis=1)
        should_fill = has_other_values & ~is_title[rows]
        if not should_fill.all():
            # A row without other values only adds height, unless the range spans several records.
            unmerged = values[rows.start, has_value[rows.start] & ~is_merged_down[rows.start]]
            should_fill |= has_other_values[0] and not all(isinstance(other, str) for other in unmerged)
        if rows.start == first_table_row:
            is_empty[:, 1:] = False
        values[rows, columns][is_empty & should_fill[:, None]] = value
        is_covered[columns] |= should_fill.any()
    return np.asarray(is_covered & ~has_value.any(axis=0))


def _restore_durations(column: Array, *, is_ods: bool) -> None:
    """Convert, in place, the durations that calamine does not return as `timedelta`.

    In an ods file, those that are negative or of 24 hours or more are ISO 8601 strings. In other files,
    24 hours or more in a format such as `h:mm` is a date just after the epoch.
    """
    cells = column.tolist()
    if is_ods:
        for index, cell in enumerate(cells):
            if isinstance(cell, str) and (match := _ISO_DURATION.fullmatch(cell)):
                days, hours, minutes, seconds = (float(group or 0) for group in match.groups()[1:])
                duration = datetime.timedelta(days, seconds, minutes=minutes, hours=hours)
                column[index] = -duration if match[1] else duration
    elif not {datetime.time, datetime.timedelta}.isdisjoint(map(type, cells)):
        dates = {index: cell for index, cell in enumerate(cells) if isinstance(cell, datetime.date)}
        if all(date.year in _EPOCHS and date.month <= 2 for date in dates.values()):
            for index, date in dates.items():
                column[index] = datetime.datetime.fromisoformat(date.isoformat()) - _EPOCHS[date.year]
    if {datetime.time, datetime.timedelta} <= set(map(type, column)):
        for index, cell in enumerate(cells):
            if isinstance(cell, datetime.time):
                column[index] = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
