"""JSON Lines, and a JSON array of objects."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.errors import InputError
from lowdim.core.files import reading
from lowdim.data.cells.mixed import build_exact_column
from lowdim.data.cells.objects import column_of, is_null_object
from lowdim.data.datasets import Table
from lowdim.data.options import ReadOptions
from lowdim.data.read.packing import open_bytes

_BATCH_CHARACTERS = 2**24
_MOST_BRACKETS = 32  # in a line that Arrow reads, since it does not survive any depth
_REMEDY = 'Write each row as {"column": value}; from pandas, with orient="records".'


def read_json_lines(path: Path, options: ReadOptions, known: Sequence[str]) -> Table:
    from lowdim.data.read.delimited import sample_text

    with reading(path, "JSON Lines"):
        sample, encoding = sample_text(path, options)
    is_one_array = sample.lstrip("\ufeff \t\r\n").startswith("[")

    def read_line_batches() -> Iterator[tuple[list[str], int]]:
        """Yield lists of lines, each with the number of its first line."""
        with reading(path, "JSON Lines"), open_bytes(path) as raw:
            text, first = io.TextIOWrapper(raw, encoding), 1
            while (
                lines := [text.read()] if is_one_array and first == 1 else text.readlines(_BATCH_CHARACTERS)
            ):
                yield lines, first
                first += len(lines)

    def parse_batches(*, is_native: bool) -> Iterator[tuple[Any, bool]]:
        """Yield each batch, and whether it has the exact values. With `is_native`, it always has."""
        with reading(path, "JSON Lines"):
            for lines, first in read_line_batches():
                table = _by_arrow(lines)
                is_exact = table is not None and not any(map(_may_have_added_keys, table.columns))
                if table is None or (is_native and not is_exact):
                    records = _records(lines, first, path, is_one_array)
                    table = _build_table(records, build_exact_column if is_native else column_of)
                yield table, is_exact

    @cache
    def find_null_keys() -> set[str]:
        null_keys: set[str] = set()
        for lines, first in read_line_batches():
            for line in lines:
                if null_keys >= nullable_keys:
                    return null_keys
                if "null" in line or "NaN" in line:
                    records = _records([line], first, path, is_one_array)
                    null_keys |= {key for record in records for key in record if is_null_object(record[key])}
        return null_keys

    found: dict[str, None] = {}  # a key may first appear anywhere
    only: list[Any] = []
    schemas: list[Any] = []  # that of the first batch
    nullable_keys: set[str] = set()
    is_exact = True
    for index, (table, is_batch_exact) in enumerate(parse_batches(is_native=False)):
        found |= dict.fromkeys(table.column_names)
        nullable_keys |= {name for name in table.column_names if _has_nulls(table[name])}
        only = [] if index else [table]
        schemas = schemas or [table.schema]
        is_exact &= is_batch_exact and table.schema.equals(schemas[0])
    if only and _is_by_columns(only[0]):
        raise InputError(f"{path} has no plain values. {_REMEDY}")
    names = list(found)

    def read_batches(*, is_native: bool = False) -> Iterator[Any]:
        for table in (
            only if only and not is_native else (pair[0] for pair in parse_batches(is_native=is_native))
        ):
            columns = dict(zip(table.column_names, table.columns, strict=True))
            yield pa.table([columns.get(name) or pa.nulls(len(table)) for name in names], names=names)

    native_batches = None if is_exact else partial(read_batches, is_native=True)
    return Table(
        str(path),
        names,
        read_batches,
        options,
        may_change_types=True,
        native_batches=native_batches,
        find_null_keys=find_null_keys,
    )


def _has_nulls(column: Any) -> bool:
    return bool(pc.any(column.is_null(nan_is_null=True)).as_py())


def _may_have_added_keys(column: Any) -> bool:
    """Arrow gives every object all the keys of its column, with null for those that it lacked."""
    if pa.types.is_list(column.type):
        return _may_have_added_keys(pc.list_flatten(column))
    return pa.types.is_struct(column.type) and any(
        child.null_count > column.null_count or _may_have_added_keys(child) for child in column.flatten()
    )


def _is_by_columns(table: Any) -> bool:
    """One object of whole columns, as against one row of vectors."""
    kinds = table.schema.types
    is_one_vector = len(kinds) == 1 and pa.types.is_list(kinds[0])
    return len(table) == 1 and all(map(pa.types.is_nested, kinds)) and not is_one_vector


def _by_arrow(lines: list[str]) -> Any | None:
    """Several times faster than Python, for lines that both would read alike."""
    import pyarrow.json

    if not all(line[0] == "{" and line.count("{") + line.count("[") <= _MOST_BRACKETS for line in lines):
        return None
    content = "".join(lines).encode()

    def read(schema: Any) -> Any:
        one_block = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
        parsing = pyarrow.json.ParseOptions(explicit_schema=schema)
        return pyarrow.json.read_json(pa.BufferReader(content), one_block, parsing)

    with suppress(pa.ArrowException, UnicodeError):
        table = read(None)
        if any(map(pa.types.is_timestamp, table.schema.types)):  # text stays text, whatever it looks like
            table = read(
                pa.schema(
                    field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
                    for field in table.schema
                )
            )
        table.validate(full=True)
        if len(table) == len(lines) and all(map(_is_exact, table.columns)):
            return table
    return None


def _is_exact(column: Any) -> bool:
    """Arrow rounds a long whole number to a float, and finds dates inside lists and objects."""
    if pa.types.is_floating(column.type):
        return not (abs(column.to_numpy()) >= 2**53).any()
    if pa.types.is_list(column.type):
        return _is_exact(pc.list_flatten(column))
    return not pa.types.is_timestamp(column.type) and (
        not pa.types.is_struct(column.type) or all(map(_is_exact, column.flatten()))
    )


def _records(lines: list[str], first: int, path: Path, is_one_array: bool) -> list[dict[str, Any]]:
    records: list[Any] = []
    for number, line in enumerate(lines, first):
        if not (line := line.lstrip("\ufeff").rstrip()):
            continue
        try:
            parsed = json.loads(line)
        except json.JSONDecodeError as error:
            remedy = f"{_REMEDY[:-1]}, lines=True." if line == "{" else "Fix or remove it."
            place = number + error.lineno - 1
            raise InputError(f"{path}: line {place:,} is not JSON ({error.msg}). {remedy}") from error
        records += (new := parsed if is_one_array else [parsed])
        if not all(isinstance(record, dict) for record in new):
            raise InputError(f"{path}: line {number:,} is not an object. {_REMEDY}")
    return records


def _build_table(records: list[dict[str, Any]], build_column: Callable[[list[Any]], Any]) -> Any:
    names = list({key: None for record in records for key in record})
    return pa.table([build_column([record.get(name) for record in records]) for name in names], names=names)
