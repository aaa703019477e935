"""JSON Lines, written a column at a time."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lowdim.data.cells import missing, mixed
from lowdim.data.cells.objects import dump_json, is_null_object
from lowdim.data.cells.serializing import to_text, unwrap_extension

OMIT_NULLS_KEY = b"omit_nulls"  # field metadata: where the value is null, the key is not written

_BATCH_CELLS = 2**20
_SEPARATOR = ", "


def write_json_lines(tables: Iterable[Any], stream: Any) -> None:
    for table in tables:
        for batch in table.to_batches(max(16, _BATCH_CELLS // table.num_columns)):
            parts = [
                part
                for pair in map(_serialize_members, batch.schema, batch.columns, strict=True)
                for part in pair
            ]
            members = pc.binary_join_element_wise(
                *parts, "", null_handling="replace", null_replacement="null"
            )
            members = pc.binary_replace_slice(members, 0, len(_SEPARATOR), "{")
            lines = pc.binary_join_element_wise(members, "}\n", "")
            stream.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines), min_count=0).as_py()])


def _serialize_members(field: Any, column: Any) -> tuple[Any, Any]:
    """Return the key, which starts with `_SEPARATOR`, and the values. Both are "" for an omitted null."""
    key, values = pa.scalar(f"{_SEPARATOR}{dump_json(field.name)}: "), _serialize_column(column)
    if values.null_count and OMIT_NULLS_KEY in (field.metadata or {}):
        return pc.if_else(values.is_valid(), key, ""), values.fill_null("")
    return key, values


def _serialize_column(column: Any) -> Any:
    """Return each value as JSON text, or null."""
    arrow_type = (column := missing.plain(column)).type
    if isinstance(arrow_type, pa.JsonType):
        # JSON text has line breaks only between its tokens.
        return pc.replace_substring_regex(missing.plain(column.storage), "[\r\n]", " ")
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _serialize_column(unwrap_extension(column))
    if pa.types.is_union(arrow_type):
        return mixed.map_children(column, _serialize_column)
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return column.cast(pa.string())
    is_float = pa.types.is_float64(arrow_type) or pa.types.is_float32(arrow_type)
    if is_float and pc.all(pc.is_finite(column), min_count=0).as_py():
        text = to_text(column)
        has_integers = pc.any(pc.equal(column, pc.floor(column))).as_py()  # which must read back as floats
        return pc.replace_substring_regex(text, "^(-?[0-9]+)$", r"\1.0") if has_integers else text
    if missing.is_text(arrow_type) or pa.types.is_duration(arrow_type):
        encoded = to_text(column).dictionary_encode()
        return _serialize_objects(encoded.dictionary).take(encoded.indices)
    return _serialize_objects(column)


def _serialize_objects(column: Any) -> Any:
    return pa.array(
        [None if is_null_object(value) else dump_json(value) for value in column.to_pylist()], pa.string()
    )
