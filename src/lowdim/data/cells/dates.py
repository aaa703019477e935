"""Dates and times, as seconds since 1970."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.types import Array

_SHAPE = (
    "^(?:(?:[0-9]{1,2}|[0-9]{4})[-/.][0-9]{1,2}[-/.][0-9]{1,4}"
    "|[0-9]{1,2}[- ][A-Za-z]{3,9}[- ][0-9]{2,4}"
    "|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4})(?:[ T][0-9].*)?$"
)
_ISO_MOMENT = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
YEARS_1_TO_9999 = (-62_135_596_800, 253_402_300_799)
_OFFSET = "(?:Z|[-+][0-9]{2}(?::?[0-9]{2})?)"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FIELDS = (
    r"^(?P<first>[0-9]{1,4}|[a-z]+)[-/. ](?P<second>[0-9]{1,2}|[a-z]+)(?:[-/.]|,? )(?P<third>[0-9]{1,4})"
    r"(?:\s+(?P<hours>[0-9]{1,2}):(?P<minutes>[0-9]{1,2})(?::(?P<seconds>[0-9]{1,2}(?:\.[0-9]+)?))?"
    "[ \u00a0\u202f]*(?P<meridiem>[ap]m)?)?$"
)
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)


class AmbiguousDate(Exception):
    """Holds the cell's position, and the doubt with its remedy."""


def is_date(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def share_like_dates(text: Any) -> float:
    """The share of the cleaned cells that are shaped like a date."""
    like = pc.match_substring_regex(text, _SHAPE)
    # Version numbers have the shape too, but seldom a year.
    like = pc.and_not(like, pc.match_substring_regex(text, r"^[0-9]{1,3}\.[0-9]+\.(?:[0-9]|[0-9]{3})$"))
    return float(pc.mean(like).as_py() or 0)


def type_for(text: Any, *, is_whole: bool) -> Any:
    """The type that holds these dates. Times with an offset are given back in UTC, and say so."""
    if not pc.any(pc.match_substring(text, ":")).as_py():
        return pa.date32()
    has_zone = pc.any(pc.match_substring_regex(text, r":[0-9.]+ ?(?:Z|UTC|GMT|[-+][0-9:]+)\s*$")).as_py()
    return pa.timestamp("s" if is_whole else "us", "UTC" if has_zone else None)


def seconds_of(column: Any) -> Array:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.asarray(ticks / _PER_SECOND[column.type.unit])


def from_seconds(seconds: Array, kind: Any) -> Any:
    """An array of the date or timestamp type `kind`, within the years that every library can hold."""
    first, last = (-9.2e9, 9.2e9) if getattr(kind, "unit", "") == "ns" else YEARS_1_TO_9999
    seconds = seconds.clip(first, last)
    if pa.types.is_date(kind):
        days = np.minimum(np.rint(seconds / 86400), last // 86400)
        return pa.array(days.astype(np.int32)).cast(pa.date32()).cast(kind)
    return pa.array(np.rint(seconds * _PER_SECOND[kind.unit]).astype(np.int64)).cast(kind)


def parse_dates(text: Any, day_first: bool | None) -> tuple[Array, bool | None]:
    """Seconds for cleaned text, with NaN where it is no date, and the order that the cells show.

    The order given is used only where the cells allow both.
    """
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            text[:32].cast(pa.timestamp("us", zone))
            return seconds_of(text.cast(pa.timestamp("us", zone))), None
    distinct = text.dictionary_encode()
    readings = {order: _read(distinct.dictionary, order) for order in (True, False)}
    n_read = {order: np.isfinite(seconds).sum() for order, seconds in readings.items()}
    shown = None if n_read[True] == n_read[False] else bool(n_read[True] > n_read[False])
    if day_first is None and _is_likelier_year_first(distinct.dictionary, readings[bool(shown)]):
        raise AmbiguousDate(
            pc.index(text.is_valid(), True).as_py(),
            "may start with its year. If so, write years in four digits. If not, pass --day-first or "
            "--month-first.",
        )
    if shown is None and day_first is None:
        differing = np.flatnonzero(np.abs(readings[True] - readings[False]) > 0)
        if len(differing):
            position = pc.index(text, distinct.dictionary[differing[0]]).as_py()
            raise AmbiguousDate(position, "could be day or month first. Pass --day-first or --month-first.")
    seconds = np.append(readings[bool(day_first if shown is None else shown)], np.nan)
    return seconds[np.asarray(distinct.indices.fill_null(-1))], shown


def _is_likelier_year_first(text: Any, seconds: Array) -> bool:
    """Whether cells such as 24-01-13 lie much closer together if they start with the year."""
    is_read = np.isfinite(seconds)
    fields = pc.extract_regex(text.filter(is_read), r"^(?P<day>[0-9]{2}[-/.][0-9]{2}[-/.][0-9]{2})\b")
    if not len(fields) or fields.null_count:
        return False
    days = pc.replace_substring_regex(fields.field(0), "[-.]", "/")
    other = seconds_of(pc.strptime(days, "%y/%m/%d", "s", error_is_null=True))
    return bool(np.ptp(other) < np.ptp(seconds[is_read]) / 4)


def _iso_seconds(text: Any, zone: str | None) -> Array:
    """A cast fails as a whole, so cells that are no date, such as 0000-00-00 00:00, are found by halving."""
    try:
        return seconds_of(text.cast(pa.timestamp("us", zone)))
    except pa.ArrowInvalid:
        if not (half := len(text) // 2):
            return np.full(1, np.nan)
        return np.append(_iso_seconds(text[:half], zone), _iso_seconds(text[half:], zone))


def _read(text: Any, day_first: bool) -> Array:
    seconds = np.full(len(text), np.nan)
    text = pc.replace_substring_regex(text, " ?(?:UTC|GMT)$", "")
    text = pc.replace_substring_regex(text, f"(:[0-9.]+) ({_OFFSET})$", r"\1\2")
    text = pc.replace_substring_regex(text, r"(?i)\bsept\b", "Sep")
    for zone, ending in ((None, ""), ("UTC", _OFFSET)):
        chosen = np.flatnonzero(pc.match_substring_regex(text, f"^{_ISO_MOMENT}{ending}$"))
        seconds[chosen] = _iso_seconds(
            pc.replace_substring_regex(text.take(chosen), r"(\.[0-9]{6})[0-9]+", r"\1"), zone
        )
    is_unread = np.isnan(seconds)
    seconds[is_unread] = _parse_fields(text.filter(is_unread), day_first)
    return seconds


def _parse_fields(text: Any, day_first: bool) -> Array:
    """Seconds for text that matches `_FIELDS`, and otherwise NaN.

    Arrow's strptime reads month names and AM/PM in the process's locale. On Windows it has no %p, and its
    %b takes only three letters.
    """
    *date_fields, hours, minutes, seconds, meridiem = pc.extract_regex(pc.utf8_lower(text), _FIELDS).flatten()
    first, second, third = map(_to_numbers, date_fields)
    first_month, second_month = map(_to_month_numbers, date_fields[:2])
    first_length, _, third_length = (np.asarray(pc.utf8_length(field).fill_null(0)) for field in date_fields)
    is_year_first = (first_length == 4) & ~np.isnan(first)
    is_month_first = ~np.isnan(first_month) | (np.isnan(second_month) & (not day_first))
    first, second = np.fmax(first, first_month), np.fmax(second, second_month)
    full_year = np.select([third_length == 4, third_length == 2], [third, 1969 + (third - 69) % 100], np.nan)
    year = np.where(is_year_first, first, full_year)
    month = np.where(is_month_first & ~is_year_first, first, second)
    day = np.select([is_year_first, is_month_first], [third, second], first)

    hours, minutes, seconds = (np.nan_to_num(_to_numbers(field)) for field in (hours, minutes, seconds))
    is_am, is_pm = (np.asarray(pc.equal(meridiem, word).fill_null(False)) for word in ("am", "pm"))
    is_valid = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (minutes < 60) & (seconds < 61)
    is_valid &= np.where(is_am | is_pm, hours <= 12, hours < 24) & ~((first_month > 0) & (second_month > 0))
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    months = np.where(is_valid, 12 * (year - 1970) + month - 1, 0).astype(np.int64)
    start, stop = np.array([months, months + 1]).astype("M8[M]").astype("M8[D]").astype(np.int64)
    total = 86_400 * (start + day - 1) + 3600 * hours + 60 * minutes + seconds
    return np.where(is_valid & (day <= stop - start), total, np.nan)


def _to_numbers(field: Any) -> Array:
    digits = pc.if_else(pc.ascii_is_decimal(pc.utf8_slice_codeunits(field, 0, 1)), field, None)
    return np.asarray(digits.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _to_month_numbers(field: Any) -> Array:
    names = pa.array([*_MONTH_NAMES, *(name[:3] for name in _MONTH_NAMES)])
    return np.asarray(pc.index_in(field, names).to_numpy(zero_copy_only=False) % 12 + 1.0)
