"""Formatting new numbers and dates like the existing values of a text column."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.types import Array
from lowdim.data.cells import dates, numbers

_SAMPLE_SIZE = 50
_MIN_EXAMPLES_TO_ROUND = 10  # fewer may have the same number of decimals by chance
_NUMBER = re.compile(
    r"(?P<prefix>[^0-9]*?)(?P<integer>(?:[0-9](?:[^eE]*[0-9])?)?)(?P<exponent>[eE][-+]?[0-9]+)?(?P<suffix>[^0-9]*)"
)
_SIGN = re.compile("[-+\u2212()]")
_DATE = re.compile(
    r"(?P<first>\w+?)(?P<first_separator>\W+)(?P<second>\w+?)(?P<second_separator>\W+)(?P<third>[0-9]+)"
    r"(?:(?P<time_separator>[ T])(?P<hour>[0-9]+):[0-9]{2}(?P<seconds>:[0-9]{2})?(?P<fraction>\.[0-9]+)?"
    r"(?P<meridiem>\s?[AaPp][Mm])?)?"
    r"(?P<zone>\s?(?:Z|UTC|GMT|(?P<offset_hours>[-+][0-9]{2}):?(?P<offset_minutes>[0-9]{2})?))?"
)
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_EPOCH = datetime.datetime(1970, 1, 1)


def sample_examples(text: Any, values: Array, is_observed: Array) -> list[tuple[str, float]]:
    """Return pairs of text and value that show a column's notation: some rows, and its extremes."""
    rows = np.flatnonzero(is_observed)
    if len(rows) > _SAMPLE_SIZE:
        observed = values[rows]
        extremes = [observed.argmin(), observed.argmax(), np.abs(observed).argmin()]
        rows = rows[np.union1d(np.linspace(0, len(rows) - 1, _SAMPLE_SIZE).astype(np.intp), extremes)]
    return list(zip(map(str.strip, text.take(rows).to_pylist()), values[rows].tolist(), strict=True))


def _find_mode[T](items: Iterable[T], default: T) -> T:
    counts = Counter(items)
    return max(counts, key=counts.__getitem__, default=default)


@dataclass(frozen=True)
class NumberNotation:
    positive_affixes: tuple[str, str]  # the text before and after the digits
    negative_affixes: tuple[str, str]
    decimal_mark: str
    group_separator: str
    min_integer_digits: int
    min_decimals: int
    is_rounded: bool  # to `min_decimals`
    exponent_letter: str

    @classmethod
    def from_examples(cls, examples: Sequence[tuple[str, float]], default_mark: str) -> NumberNotation:
        mark = numbers.decimal_mark(pa.array([text for text, _ in examples], pa.string())) or default_mark
        matches = [(match, value) for text, value in examples if (match := _NUMBER.fullmatch(text))]
        affixes, integers, decimal_counts = [], [], []
        for match, value in matches:
            prefix = match["prefix"].removesuffix(mark)  # as in .5
            integer, _, fraction = (match["prefix"][len(prefix) :] + match["integer"]).partition(mark)
            affixes.append(((prefix, match["suffix"].removeprefix(mark)), value))
            integers.append(integer)
            decimal_counts.append(len(fraction))
        negative = _find_mode((pair for pair, value in affixes if value < 0), None)
        unsigned = (_SIGN.sub("", negative[0]), _SIGN.sub("", negative[1])) if negative else ("", "")
        positive = _find_mode((pair for pair, value in affixes if value > 0), None)
        positive = positive or _find_mode((pair for pair, value in affixes if value == 0), unsigned)
        separators = (re.sub("[0-9]", "", integer)[:1] for integer in integers if len(integer) > 3)
        exponents = [(match["exponent"] or " ")[0] for match, _ in matches]
        return cls(
            positive,
            negative or ("-" + _SIGN.sub("", positive[0]), positive[1]),
            mark,
            _find_mode(separators, ""),
            min(map(len, integers)) if any(re.match("0[0-9]", integer) for integer in integers) else 1,
            min(decimal_counts, default=0),
            len(set(decimal_counts)) == 1 and len({value for _, value in matches}) >= _MIN_EXAMPLES_TO_ROUND,
            exponents[0].strip() if len(set(exponents)) == 1 else "",
        )

    def format_values(self, values: Array, *, percent_is_fraction: bool) -> Any:
        """Return an Arrow string array. With `percent_is_fraction`, 0.125 is `12.5%`."""
        is_scaled = percent_is_fraction and "%" in "".join(self.positive_affixes)
        unique, inverse = np.unique(values, return_inverse=True)
        texts = [self._format_value(value, is_scaled) for value in unique.tolist()]
        return pa.array(texts, pa.string()).take(inverse)

    def _format_value(self, value: float, is_scaled: bool) -> str:
        digits = repr(abs(value))
        if self.exponent_letter:
            digits = np.format_float_scientific(
                abs(value) * 100**is_scaled,
                self.min_decimals if self.is_rounded else None,
                min_digits=self.min_decimals,
                trim="k" if self.min_decimals else "-",
            ).replace("e", self.exponent_letter)
        elif is_scaled or self.is_rounded or "e" in digits:
            # In decimal arithmetic, since 0.07 * 100 != 7.
            digits = format(
                Decimal(digits).scaleb(2 * is_scaled), f".{self.min_decimals}f" if self.is_rounded else "f"
            )
        integer, _, fraction = digits.partition(".")
        if not self.exponent_letter:
            fraction = fraction.rstrip("0").ljust(self.min_decimals, "0")
            if self.group_separator:
                integer = f"{int(integer):,}".replace(",", self.group_separator)
            integer = integer.zfill(self.min_integer_digits)
        is_negative = value < 0 and (integer + fraction).strip("0")
        prefix, suffix = self.negative_affixes if is_negative else self.positive_affixes
        return f"{prefix}{integer}{self.decimal_mark if fraction else ''}{fraction}{suffix}"


def format_dates(seconds: Array, examples: Sequence[tuple[str, float]], day_first: bool, zone: str) -> Any:
    """Return an Arrow string array in the most frequent notation of `examples`, or else in ISO 8601.

    `day_first` applies where no example shows the order. `zone` is the suffix of an ISO time.
    """
    matches = [(match, value) for text, value in examples if (match := _DATE.fullmatch(text))]
    layout = _find_mode((_get_date_layout(match) for match, _ in matches), None)
    matches = [(match, value) for match, value in matches if _get_date_layout(match) == layout]
    if not matches:
        template = "2000-01-01" + (
            f"T00:00:00{zone}" if zone else " 00:00:00" * bool((seconds % 86_400).any())
        )
        matches = [(match, 0.0) for match in _DATE.finditer(template)]
    notation = _DateNotation(matches, day_first)
    return pa.array(map(notation.format_value, seconds.tolist()), pa.string(), size=len(seconds))


def _get_date_layout(match: re.Match[str]) -> tuple[object, ...]:
    names = ("first_separator", "second_separator", "time_separator", "zone")
    has_parts = (bool(match[name]) for name in ("seconds", "meridiem"))
    return *match.group(*names), *has_parts, match["first"].isdigit() and len(match["first"]) == 4


class _DateNotation:
    """The notation of `matches`, which have one layout. Each comes with its seconds since 1970."""

    def __init__(self, matches: Sequence[tuple[re.Match[str], float]], day_first: bool) -> None:
        self._template = template = matches[0][0]
        hours, minutes = template["offset_hours"] or "+0", template["offset_minutes"] or "0"
        self._offset = 3600 * int(hours) + 60 * int(hours[0] + minutes)
        if template["first"].isalpha() or template["second"].isalpha():
            self._order = "mdy" if template["first"].isalpha() else "dmy"
        else:
            for match, seconds in matches:
                if int(match["first"]) != int(match["second"]):
                    day_first = int(match["first"]) == self._to_datetime(seconds).day
            self._order = "dmy" if day_first else "mdy"
        if template["first"].isdigit() and len(template["first"]) == 4:
            self._order = "ymd"
        groups = dict(zip(self._order, ("first", "second", "third"), strict=True)) | {"h": "hour"}
        texts = {part: [match[group] or "" for match, _ in matches] for part, group in groups.items()}
        # Values from 10 on do not show whether a part is zero-padded, so it then follows the other parts.
        is_padded = {
            part: all(len(text) != 1 for text in texts[part])
            for part in "mdh"
            if any(re.fullmatch("0?[0-9]", text) for text in texts[part])
        }
        self._widths = {part: 1 + is_padded.get(part, all(is_padded.values())) for part in "mdh"}
        self._has_short_year = len(texts["y"][0]) == 2
        self._fraction_length = max(len(match["fraction"] or "") for match, _ in matches)
        self._month_names = [f"{number:0{self._widths['m']}}" for number in range(1, 13)]
        if (month := max(texts["m"], key=len)).isalpha():
            change_case = str.upper if month.isupper() else str.lower if month.islower() else str
            is_full = len(month) > 3 and month.lower() != "sept"
            self._month_names = [change_case(name if is_full else name[:3]) for name in _MONTHS]

    def _to_datetime(self, seconds: float) -> datetime.datetime:
        first, last = dates.YEARS_1_TO_9999
        return _EPOCH + datetime.timedelta(seconds=min(max(seconds + self._offset, first), last))

    def format_value(self, seconds: float) -> str:
        template = self._template
        if not self._fraction_length:
            step = 1 if template["seconds"] else 60 if template["hour"] else 86_400
            seconds = round(seconds / step) * step
        time = self._to_datetime(seconds)
        parts = {
            "y": f"{time.year % 100:02}" if self._has_short_year else f"{time.year:04}",
            "m": self._month_names[time.month - 1],
            "d": f"{time.day:0{self._widths['d']}}",
        }
        first, second, third = (parts[part] for part in self._order)
        text = first + template["first_separator"] + second + template["second_separator"] + third
        if template["hour"]:
            hour = (time.hour % 12 or 12) if template["meridiem"] else time.hour
            text += f"{template['time_separator']}{hour:0{self._widths['h']}}:{time.minute:02}"
            text += f":{time.second:02}" if template["seconds"] else ""
            text += f".{time.microsecond:06}000"[: self._fraction_length]
        if meridiem := template["meridiem"]:
            letters = "PM" if time.hour >= 12 else "AM"
            text += meridiem[:-2] + (letters if meridiem.isupper() else letters.lower())
        return text + (template["zone"] or "")
