"""Category labels, and the types that untyped text is given back in."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lowdim.data.cells import missing
from lowdim.data.cells.objects import cell_text
from lowdim.data.cells.serializing import flatten_column

_FEW_CELLS = 256
_TRUTH, _WHOLE = re.compile("(?i)^(?:true|false)$"), re.compile("^(?:0|-?[1-9][0-9]*)$")
_LOSSY = re.compile(r"^-?0[0-9]|^\+|^-?[0-9]{16}|^[0-9]+[eE][0-9]")
_VALUE = re.compile(r"(?i)\d|^[-+]?(?:inf|infinity|nan|true|false)$")


def as_text(column: Any) -> Any:
    column = missing.plain(column)
    if pa.types.is_nested(column.type):
        return pa.array([cell_text(cell) for cell in column.to_pylist()], pa.string())
    return column if missing.is_text(column.type) else flatten_column(column).cast(pa.string())


def label_key(label: str) -> str:
    """What two spellings share if they are one label saved by different programs."""
    key = unicodedata.normalize("NFC", " ".join(label.split()))
    if key.lower() in ("true", "false"):
        return key.lower()
    return re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", key)


def loose_key(key: str) -> str:
    """Also ignores case, width, a final full stop, leading zeros and a spreadsheet's guarding apostrophe."""
    key = {"1": "true", "0": "false"}.get(key, key)
    return re.sub(r"^'|^0+(?=[0-9]+$)|\.$", "", unicodedata.normalize("NFKC", key)).casefold()


def typed(text: Any, kind: Any) -> Any | None:
    """The text as `kind`, or None if that would lose anything, such as a leading zero."""
    if missing.is_text(kind):
        return text.cast(kind)
    is_exact = pa.types.is_boolean(kind) or pa.types.is_integer(kind)
    form = _TRUTH if pa.types.is_boolean(kind) else _WHOLE if is_exact else _LOSSY
    # Arrow compiles its pattern at each call, which a wide or short table would feel.
    first = {cell.strip() for cell in text[:_FEW_CELLS].to_pylist() if cell} - missing.ALWAYS
    if any(bool(form.match(cell)) != is_exact for cell in first):
        return None
    text = missing.cleaned(missing.plain(text), missing.ALWAYS)
    if len(text) > _FEW_CELLS:
        matches = pc.match_substring_regex(text, form.pattern)
        if not pc.all(matches if is_exact else pc.invert(matches), min_count=0).as_py():
            return None
    with suppress(pa.ArrowInvalid):
        text[:_FEW_CELLS].cast(kind)  # a failing cast is slow
        cast = text.cast(kind)
        is_narrow = pa.types.is_floating(kind) and kind.bit_width < 64
        if is_narrow and not cast.cast(pa.string()).cast(pa.float64()).equals(text.cast(pa.float64())):
            return None
        # Sections 1.1 and 1.10 are different text, and the same number.
        if not pa.types.is_floating(kind) or len(cast.unique()) == len(text.unique()):
            return cast
    return None


def is_word(cell: str) -> bool:
    """Whether a cell can only be a label: neither a gap, a number, a date nor a truth value."""
    cell = cell.strip()
    return not (cell in missing.ALWAYS or cell in missing.AMONG_NUMBERS or _VALUE.search(cell))


def natural_type(text: Any) -> Any:
    """The type that a column of untyped text is evidently meant to have."""
    if text.null_count < len(text) and not is_word(text[0].as_py() or ""):
        for kind in (pa.int64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("s")):
            if typed(text, kind) is not None:
                return kind
    return pa.string()
