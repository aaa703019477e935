"""Numbers from text: either decimal mark, grouped thousands, currency and per cent signs."""

import math
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.types import Array
from lowdim.data.cells import missing

_SIGNS = "$\u20ac\u00a3\u00a5\u20b9%"
_GAPS = " \u00a0\u202f\u2009'\u2019"
_EDGE = f"[-+\u2212(){_SIGNS} \u00a0]*"
_PLAIN = r"^[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"
_is_plain = re.compile(_PLAIN).match
_NEEDS_A_POINT = re.compile(r"-?[0-9]+\.(?![0-9]{3}$)[0-9]+")
_DRESSED = re.compile(f"^{_EDGE}([0-9.,{_GAPS}]*[0-9](?:[eE][-+]?[0-9]+)?){_EDGE}$")
_AMBIGUOUS = "[1-9][0-9]{0,2}[.,][0-9]{3}"  # a thousand and more, or one and a bit


class AmbiguousNumber(Exception):
    """Holds the cell's position and its text."""


def _form(mark: str) -> str:
    group = f"[{_GAPS}{'.' if mark == ',' else ','}]"
    whole = f"[0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}"
    return f"(?:{whole})(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9]+)?"


_FORMS = {mark: re.compile(_form(mark)) for mark in ".,"}


def decimal_mark(text: Any) -> str | None:
    """The mark that some cells can only be read with, if no cell needs the other."""
    if not contains(text, ",") and any(
        _NEEDS_A_POINT.fullmatch(cell or "") for cell in text[:64].to_pylist()
    ):
        return "."
    text = pc.utf8_trim_whitespace(text.filter(pc.match_substring_regex(text, "[.,]")))
    fits = {mark: pc.match_substring_regex(text, f"^{_EDGE}{_form(mark)}{_EDGE}$") for mark in ".,"}
    needed = [mark for mark, other in (".,", ",.") if pc.any(pc.and_not(fits[mark], fits[other])).as_py()]
    return needed[0] if len(needed) == 1 else None


def replace_decimal_commas(text: Any) -> Any:
    """Rewrite each number that has a decimal comma or grouped digits: `1.234,50` becomes `1234.50`."""
    is_number = pc.match_substring_regex(text, rf"^\s*{_EDGE}{_form(',')}{_EDGE}\s*$")
    ungrouped = pc.replace_substring_regex(text, f"([0-9])[{_GAPS}.]([0-9])", r"\1\2")
    return pc.if_else(is_number, pc.replace_substring(ungrouped, ",", "."), text)


def contains(text: Any, character: str) -> bool:
    """Whether any cell of a plain array has this ASCII character."""
    _, offsets, characters = text.buffers()
    if not len(text) or characters is None:
        return False
    start, stop = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return bool((np.frombuffer(characters, np.uint8)[start:stop] == ord(character)).any())


def looks_like_a_number(cell: str) -> bool:
    return bool(_is_plain(cell)) or not math.isnan(_parse_dressed(cell, "."))


def parse_numbers(
    text: Any,
    mark: str | None,
    extra_missing: Collection[str] = (),
    *,
    points_may_group: bool = False,
    percent_is_fraction: bool = True,
) -> tuple[Array, Array | None]:
    """The values, with NaN where there is none, and which cells held something other than a number.

    `points_may_group` says that 1.234 must not be taken for a decimal without evidence. With
    `percent_is_fraction`, 12.5% is 0.125, and otherwise 12.5.
    """
    is_usual = mark == "." or (mark is None and not points_may_group)
    if is_usual and not extra_missing and (values := _cast(text)) is not None:
        return values, None
    text = missing.cleaned(text, {*missing.ALWAYS, *missing.AMONG_NUMBERS, *extra_missing})
    if is_usual and (values := _cast(text)) is not None:
        return values, None
    mark = mark or decimal_mark(text)
    if mark is None:
        doubtful = _AMBIGUOUS if points_may_group else _AMBIGUOUS.replace("[.,]", ",")
        position = pc.index(pc.match_substring_regex(text, f"^{_EDGE}{doubtful}{_EDGE}$"), True).as_py()
        if position >= 0:
            raise AmbiguousNumber(position, text[position].as_py())

    simple = text
    if mark == ",":
        simple = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
        if (values := _cast(simple)) is not None:
            return values, None
    is_plain = pc.match_substring_regex(simple, _PLAIN).fill_null(True)
    values = np.array(pc.if_else(is_plain, simple, pa.scalar(None, pa.string())).cast(pa.float64()))
    others = text.filter(pc.invert(is_plain)).dictionary_encode()
    normal = pc.utf8_normalize(others.dictionary, "NFKC")  # full-width digits
    candidates = np.flatnonzero(pc.match_substring_regex(normal, _DRESSED.pattern))
    parsed = np.full(len(others.dictionary), np.nan)
    parsed[candidates] = [
        _parse_dressed(cell, mark or ".", percent_is_fraction=percent_is_fraction)
        for cell in others.dictionary.take(candidates).to_pylist()
    ]
    rest = ~np.asarray(is_plain)
    values[rest] = parsed[np.asarray(others.indices)]
    return values, rest & np.isnan(values)


def _cast(text: Any) -> Array | None:
    with suppress(pa.ArrowInvalid):
        text[:32].cast(pa.float64())  # a failing cast is slow, so most failures are met on a few cells
        return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return None


def _parse_dressed(cell: str, mark: str, *, percent_is_fraction: bool = True) -> float:
    """Accountants write a negative number in brackets, or with its sign after it."""
    match = _DRESSED.match(unicodedata.normalize("NFKC", cell)) if len(cell) < 100 else None
    # A raised digit is a power or a footnote.
    if not match or cell.count("(") != cell.count(")") or "No" in map(unicodedata.category, cell):
        return np.nan
    digits, before, after = match[1], match.string[: match.start(1)], match.string[match.end(1) :]
    n_signs = len(re.findall("[-\u2212(]", before + after))
    if n_signs > 1 or "+" in after:
        return np.nan
    for reading in (mark, ".,".replace(mark, "")):
        if _FORMS[reading].fullmatch(digits):
            literal = re.sub(f"[^-+eE0-9{reading}]", "", digits).replace(",", ".")
            if percent_is_fraction and "%" in before + after:
                # Division by 100 would round twice: 12.3 / 100 != 0.123.
                mantissa, _, exponent = literal.lower().partition("e")
                literal = f"{mantissa}e{int(exponent or 0) - 2}"
            value = float(literal)
            return -value if n_signs else value
    return np.nan
