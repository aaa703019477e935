"""Columns that hold a part of a date, such as `year`, `order_month` or `period`.

Their values alone do not identify them: in one month of data, `month` is a constant like any other.
"""

import re
from collections.abc import Iterable

import numpy as np

from lowdim.core.types import Array
from lowdim.data.codecs.column_names import normalize_name

_CALENDAR_NAME = re.compile(
    r"(?:^|(?<!per)(?<!of) )(?P<part>day ?of ?year|(?:year ?)?(?:quarter|month|week)"
    r"|day|year|period|date|timestamp|yr|qtr|doy|yyyymm)"
    r"(?: (?:of (?:year|month)|no|num|number|name|key))?$"
)
_ALIASES = {"yr": "year", "qtr": "quarter", "doy": "dayofyear"}
CYCLE_LENGTHS = {"quarter": 4, "month": 12, "week": 53, "day": 31, "dayofyear": 366}
# The minimum, the maximum and the length of a year in YYYY, YYYYQ, YYYYMM, YYYYMMDD and Unix times.
_TIME_FORMATS = [
    *((1900 * unit, 2100 * unit, unit) for unit in (1, 10, 100, 10_000)),
    *((6e8 * unit, 2.6e9 * unit, 365.25 * 86_400 * unit) for unit in (1, 1e3, 1e6, 1e9)),
]


def parse_calendar_part(name: str) -> str | None:
    """Return the part of a date that a column `name` denotes, such as "month" for `OrderMonth`, or None."""
    if match := _CALENDAR_NAME.search(normalize_name(name)):
        return _ALIASES.get(part := match["part"].replace(" ", ""), part)
    return None


def infer_calendar_unit(observed: Array) -> float:
    """Return the length of a year in a column that is named like a time, or 0 if it holds no times."""
    low, high = np.quantile(observed, [0.05, 0.95])
    return next((unit for minimum, maximum, unit in _TIME_FORMATS if minimum <= low and high <= maximum), 0)


def find_named_times(values: Array, names: Iterable[str]) -> Array:
    """Return whether each column is named like a time and holds one, in any row order."""
    is_time = np.array([parse_calendar_part(name) is not None for name in names])
    for index in np.flatnonzero(is_time).tolist():
        observed = values[~np.isnan(values[:, index]), index]
        is_time[index] = len(observed) > 0 and infer_calendar_unit(observed) > 0
    return is_time


def extract_calendar_part(seconds: Array, part: str) -> Array:
    """Return "year" or a part in `CYCLE_LENGTHS` of Unix `seconds`. Weeks are ISO weeks, and NaN is kept."""
    days = (np.nan_to_num(seconds) // 86_400).astype(np.int64).astype("datetime64[D]")
    if part == "week":  # an ISO week belongs to the year of its Thursday
        days += 3 - (days.astype(np.int64) + 3) % 7
    years, months = days.astype("datetime64[Y]"), days.astype("datetime64[M]")
    month_indices, day_indices = (months - years).astype(np.int64), (days - years).astype(np.int64)
    parts = {
        "year": years.astype(np.int64) + 1970,
        "quarter": month_indices // 3 + 1,
        "month": month_indices + 1,
        "week": day_indices // 7 + 1,
        "day": (days - months).astype(np.int64) + 1,
        "dayofyear": day_indices + 1,
    }
    return np.where(np.isnan(seconds), np.nan, parts[part])
