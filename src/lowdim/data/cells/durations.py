"""Durations and times of day, as seconds.

A duration format is a string like a spreadsheet's number format. A doubled letter is zero-padded, and `ss`
may be followed by a fraction such as `.000`.

    [h]:mm:ss, [hh]:mm          -36:05:09
    hh:mm:ss, h:mm AM/PM        1:05 PM, a time of day
    [m]:ss.0                    75:09.5
    (h:)m:ss                    5:09 and 1:05:09
    d days hh:mm:ss, d days     0 days 01:05:09, as pandas writes it
    d day, h:mm:ss              1 day, 1:05:09, as Python writes it
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.types import Array
from lowdim.data.cells import dates

DEFAULT_FORMAT = "[hh]:mm:ss"

_DAY = 86_400
_PATTERN = (  # valid in both `re` and RE2
    r"^\s*(?:(?P<days>-?[0-9]{1,6}) (?P<day_unit>days?,?) ?)?"
    r"(?:(?P<sign>[-+" + "\u2212" + r"]?)(?P<first>[0-9]{1,7}):(?P<second>[0-5][0-9])"
    r"(?::(?P<third>[0-5][0-9]))?(?P<fraction>[.,][0-9]{1,9})?"
    "(?:[ \u00a0\u202f]?(?P<meridiem>[AaPp][Mm]))?)?"
    r"\s*$"
)
_match_duration = re.compile(_PATTERN).match


def is_duration(text: str) -> bool:
    return bool(text.strip() and _match_duration(text))


def is_duration_type(arrow_type: Any) -> bool:
    return bool(pa.types.is_duration(arrow_type) or pa.types.is_time(arrow_type))


def to_seconds(column: Any) -> Array:
    """The seconds in an Arrow array of a duration or time type."""
    if pa.types.is_time(column.type):
        column = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    return dates.seconds_of(column)


def from_seconds(seconds: Array, arrow_type: Any) -> Any:
    """An array of the duration or time type `arrow_type`."""
    ticks = dates.from_seconds(seconds, pa.timestamp(arrow_type.unit)).cast(pa.int64())
    if pa.types.is_time(arrow_type):
        ticks_per_day = np.timedelta64(1, "D") // np.timedelta64(1, arrow_type.unit)
        ticks = pa.array(np.asarray(ticks).clip(0, ticks_per_day - 1).astype(f"int{arrow_type.bit_width}"))
    return ticks.cast(arrow_type)


def parse_durations(text: Any, duration_format: str = DEFAULT_FORMAT) -> Array:
    """The seconds in an Arrow string array, with NaN where a value is null or not a duration.

    Every format is accepted. `duration_format` only decides whether `5:09` starts with hours or minutes.
    """
    encoded = text.dictionary_encode()
    groups = _extract_groups(encoded.dictionary)
    days, first, second, third = (_to_floats(groups[name]) for name in ("days", "first", "second", "third"))
    fraction = _to_floats(pc.replace_substring(groups["fraction"], ",", "."))
    meridiem = _to_strings(pc.utf8_lower(groups["meridiem"]))
    is_12_hour = meridiem != ""
    first = np.where(is_12_hour, first % 12 + 12 * (meridiem == "pm"), first)
    is_minutes = np.isnan(third) & ~is_12_hour & (_starts_with_minutes(duration_format) | ~np.isnan(fraction))
    clock = (60 * first + second) * np.where(is_minutes, 1, 60) + np.nansum([third, fraction], axis=0)
    clock = np.where(np.isin(_to_strings(groups["sign"]), ["-", "\u2212"]), -clock, clock)
    seconds = np.where(np.isnan(days), clock, _DAY * days + np.nan_to_num(clock))
    return np.asarray(np.append(seconds, np.nan)[np.asarray(encoded.indices.fill_null(-1))])


def infer_duration_format(text: Any) -> str:
    """The format of the durations in an Arrow string array, or "" if it has none."""
    seconds = parse_durations(text := text.unique())
    is_parsed = ~np.isnan(seconds)
    if not is_parsed.any():
        return ""
    groups = {name: _to_strings(group) for name, group in _extract_groups(text.filter(is_parsed)).items()}
    first, has_third = groups["first"], groups["third"] != ""
    longest_fraction = max(groups["fraction"], key=len)
    seconds_format = ":ss" + re.sub("[0-9]", "0", longest_fraction)
    if (groups["days"] != "").any():
        if (first == "").all():  # pandas writes "1 days", so a column with "1 day" is a list of categories
            return "d days" * bool((groups["day_unit"] == "days").all())
        has_comma = np.strings.endswith(groups["day_unit"], ",").any()
        return ("d day, h:mm" if has_comma else "d days hh:mm") + seconds_format

    is_padded = bool(np.strings.str_len(first).min() > 1)
    hours, minutes = "h" * (1 + is_padded), "m" * (1 + is_padded)
    suffix = ":mm" + seconds_format if has_third.any() else ":mm"
    if meridiem := max(groups["meridiem"]):
        return hours + suffix + (" AM/PM" if meridiem.isupper() else " am/pm")
    if longest_fraction and not has_third.any():
        return f"[{minutes}]{seconds_format}"
    if has_third.any() and not has_third.all() and _omits_zero_hours(first[~has_third], first[has_third]):
        is_padded = bool(np.strings.str_len(first[~has_third]).min() > 1)
        return f"(h:){'m' * (1 + is_padded)}{seconds_format}"
    is_time_of_day = np.nanmin(seconds) >= 0 and _DAY / 2 <= np.nanmax(seconds) < _DAY
    return (hours if is_time_of_day else f"[{hours}]") + suffix


def format_durations(seconds: Array, duration_format: str = DEFAULT_FORMAT) -> Any:
    """An Arrow string array of `seconds`, rounded to the last unit of `duration_format`. NaN becomes null."""
    fraction = re.search("[.,]0+", duration_format)
    decimal_mark, digit_count = (fraction[0][0], len(fraction[0]) - 1) if fraction else ("", 0)
    ticks_per_second = 10**digit_count
    step = 1 if "ss" in duration_format else 60 if "mm" in duration_format else _DAY
    ticks = np.rint(np.asarray(seconds, np.float64) * ticks_per_second / step) * step
    if duration_format.startswith("h"):
        ticks = ticks.clip(0, _DAY * ticks_per_second - step)
    encoded = pa.array(ticks, from_pandas=True).dictionary_encode()
    texts = []
    for value in map(int, encoded.dictionary.to_pylist()):
        # With a count of days, only that is negative: -1 days +23:59:00.
        sign = "-" * (value < 0 and not duration_format.startswith("d"))
        whole_seconds, remainder = divmod(-value if sign else value, ticks_per_second)
        fraction_text = f"{decimal_mark}{remainder:0{digit_count}}" if fraction else ""
        texts.append(sign + _format_duration(whole_seconds, fraction_text, duration_format))
    return pa.array(texts, pa.string()).take(encoded.indices)


def _format_duration(total_seconds: int, fraction_text: str, duration_format: str) -> str:
    total_minutes, seconds = divmod(total_seconds, 60)
    hours, minutes = divmod(total_minutes, 60)
    prefix, suffix = "", f":{seconds:02}{fraction_text}" * ("ss" in duration_format)
    if duration_format.startswith("d"):
        days, hours = divmod(hours, 24)
        if duration_format == "d days":
            return f"{days} days"
        if duration_format.startswith("d days"):
            prefix = f"{days} days {'+' * (days < 0)}"
        elif days:
            prefix = f"{days} day{'s' * (abs(days) != 1)}, "
    elif duration_format.startswith("[m") or (duration_format.startswith("(h:)") and not hours):
        return f"{total_minutes:0{duration_format.count('m')}}{suffix}"
    elif duration_format.endswith(("AM/PM", "am/pm")):
        suffix += " " + duration_format[-5:].split("/")[hours >= 12]
        hours = hours % 12 or 12
    return f"{prefix}{hours:0{duration_format.count('h')}}:{minutes:02}{suffix}"


def _starts_with_minutes(duration_format: str) -> bool:
    return duration_format.startswith(("[m", "(h:)"))


def _omits_zero_hours(short_starts: Array, long_starts: Array) -> bool:
    """Whether `59:30` beside `1:02:03` is minutes, unlike `10:30` beside `09:30:15`.

    The arguments are the first fields of the values with two fields and with three.
    """
    max_short, max_long = short_starts.astype(int).max(), long_starts.astype(int).max()
    if max_short >= 60 or long_starts.astype(int).min() == 0 or max_long >= 24:
        return False
    return bool(max_short >= 24 or (np.strings.str_len(long_starts) == 1).all())


def _extract_groups(text: Any) -> dict[str, Any]:
    """The groups of `_PATTERN`, each null where the pattern or the group does not match."""
    matches = pc.extract_regex(text, _PATTERN)
    return {
        field.name: pc.if_else(pc.equal(group, ""), None, group)
        for field, group in zip(matches.type, matches.flatten(), strict=True)
    }


def _to_floats(group: Any) -> Array:
    return np.asarray(group.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _to_strings(group: Any) -> Array:
    return np.asarray(group.fill_null("").to_numpy(zero_copy_only=False), str)
