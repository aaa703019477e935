"""The ways in which people write "no value"."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

ALWAYS = frozenset(
    {
        "",
        "?",
        "NA",
        "N/A",
        "n/a",
        "N/a",
        "n.a.",
        "N.A.",
        "NaN",
        "nan",
        "NAN",
        "-nan",
        "NaT",
        "null",
        "NULL",
        "Null",
    }
    | {"<NA>", "\\N", "(null)", "#N/A", "#NA", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"}
)
# These can be real labels, so among text they count only if the table's numbers use them too.
AMONG_NUMBERS = frozenset(
    {
        "-",
        "--",
        "\u2013",
        "\u2014",
        ".",
        "..",
        "na",
        "Na",
        "None",
        "none",
        "NONE",
        "nil",
        "missing",
        "Missing",
        "MISSING",
    }
)
_TEXT_TYPES = {kind.id for kind in (pa.string(), pa.large_string(), pa.string_view())}


def is_text(kind: Any) -> bool:
    return kind.id in _TEXT_TYPES


def plain(column: Any) -> Any:
    """One array, with any dictionary undone and any text as the type that every function takes."""
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_dictionary(column.type):
        chunks = [
            plain(chunk.dictionary).take(chunk.indices) for chunk in getattr(column, "chunks", [column])
        ]
        column = pa.chunked_array(chunks, _plain_type(column.type.value_type))
    if column.type != (kind := _plain_type(column.type)):
        column = column.cast(kind)
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _plain_type(kind: Any) -> Any:
    if pa.types.is_binary_view(kind):
        return pa.binary()
    return pa.string() if is_text(kind) or pa.types.is_null(kind) else kind


def cleaned(text: Any, marks: Collection[str]) -> Any:
    """Text without its outer spaces, and null where it is one of the `marks` for a missing value."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, options=_lookup(frozenset(marks))), pa.scalar(None, pa.string()), text)


@lru_cache(8)
def _lookup(marks: frozenset[str]) -> Any:
    return pc.SetLookupOptions(pa.array(list(marks), pa.string()))
