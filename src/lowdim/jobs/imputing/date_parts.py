"""Columns such as `month` that are computed from a date column, also in months that the fit did not see."""

from collections.abc import Sequence

import numpy as np

from lowdim.core.types import Array
from lowdim.data.codecs.calendar_columns import CYCLE_LENGTHS, extract_calendar_part, parse_calendar_part

type DatePart = tuple[
    int, int, str, float
]  # the column, the date column, the part, the UTC offset in seconds

_UTC_OFFSETS = 3600.0 * np.array(sorted(range(-12, 15), key=abs))
_MAX_ROWS, _MIN_ROWS, _MIN_AGREEMENT = 2000, 5, 0.97


def find_date_parts(values: Array, names: Array, roles: Array) -> list[DatePart]:
    """Return the numeric columns that are named like a part of a date and equal that part of a date column.

    A date may be in UTC and its parts in local time, so all parts of a date share its best-fitting offset.
    """
    if not len(date_columns := np.flatnonzero(roles == "date").tolist()):
        return []
    values = values[:: -(-len(values) // _MAX_ROWS)]
    candidates = {
        column: part
        for column in np.flatnonzero(~np.isin(roles, ["date", "category"])).tolist()
        if (part := parse_calendar_part(names[column])) and part in ("year", *CYCLE_LENGTHS)
    }
    agreements = np.zeros((len(candidates), len(date_columns), len(_UTC_OFFSETS)))
    for index, (column, part) in enumerate(candidates.items()):
        for date_index, date_column in enumerate(date_columns):
            rows = values[:, [column, date_column]]
            if len(rows := rows[~np.isnan(rows).any(axis=1)]) >= _MIN_ROWS:
                computed = extract_calendar_part(rows[:, 1] + _UTC_OFFSETS[:, None], part)
                agreements[index, date_index] = (computed == rows[:, 0]).mean(axis=1)
    offset_indices = agreements.sum(axis=0).argmax(axis=1)
    agreements = agreements[:, np.arange(len(date_columns)), offset_indices]
    return [
        (column, date_columns[best], part, float(_UTC_OFFSETS[offset_indices[best]]))
        for (column, part), by_date in zip(candidates.items(), agreements, strict=True)
        if by_date[best := by_date.argmax()] >= _MIN_AGREEMENT
    ]


def fill_date_parts(date_parts: Sequence[DatePart], values: Array) -> Array:
    """Return a copy of `values` in which each missing part of an observed date is filled."""
    values = values.astype(np.float64)
    for column, date_column, part, utc_offset in date_parts:
        is_missing = np.isnan(values[:, column])
        values[is_missing, column] = extract_calendar_part(values[is_missing, date_column] + utc_offset, part)
    return values
