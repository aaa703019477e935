"""The table or array of codes that `encode` writes and `decode` reads."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.errors import InputError, counted, listing
from lowdim.data.annotations import LIBRARY_SIZE_KEY
from lowdim.data.cells import formulas, missing
from lowdim.data.codecs.base import Codec, Part
from lowdim.data.codecs.cell_reader import CellReader
from lowdim.data.codecs.fields import Field
from lowdim.data.datasets import Dataset, Table
from lowdim.data.options import ReadOptions
from lowdim.data.read.opening import open_data
from lowdim.data.writeback.passthrough import Passthrough


def code_names(count: int, carried: Sequence[str]) -> list[str]:
    prefix = "code_"
    while any(re.fullmatch(prefix + "[0-9]+", name) for name in carried):
        prefix = "_" + prefix
    return [f"{prefix}{index}" for index in range(count)]


def open_codes(codes: Any, options: ReadOptions, names: Sequence[str], codec: Codec) -> Dataset:
    """Open what `encode` wrote. An AnnData has the codes in obsm or X, and the library sizes in obs."""
    data = open_data(codes, replace(options, habits={"prefers_codes": True}), names)
    if isinstance(data, Table) or data.annotations is None or not codec.layout.is_counts:
        return data
    obs = data.annotations.obs
    if (sizes := obs.get(LIBRARY_SIZE_KEY, obs.get(codec.size_column))) is None:
        return data
    return replace(data, labels=data.labels.append_column(codec.size_column, pa.array(sizes)))


def read_codes(data: Dataset, names: Sequence[str], codec: Codec, step: int) -> Iterator[Part]:
    """Codes and their carried columns, in parts of at most `step` rows."""
    for codes, carried in (
        _table_parts(data, names, codec) if isinstance(data, Table) else _array_parts(data, names)
    ):
        for start in range(0, codes.shape[0], step):
            yield Part(codes[start : start + step], None if carried is None else carried.slice(start, step))


def _array_parts(data: Dataset, names: Sequence[str]) -> Iterator[Part]:
    assert not isinstance(data, Table)
    if data.rows.shape[1] != len(names):
        raise _wrong_length(data.origin, data.rows.shape[1], names)
    for block in data.rows.blocks(data.rows.shape[0] if data.rows.source.in_memory else 2**16):
        yield Part(
            block.values,
            None if data.labels is None else data.labels.slice(block.start, block.values.shape[0]),
        )


def _table_parts(table: Table, names: Sequence[str], codec: Codec) -> Iterator[Part]:
    positions = [position for position in table.find(names) if position is not None]
    found = set(positions)  # whatever their case
    is_code = re.compile(names[0][:-1] + "[0-9]+").fullmatch
    n_found = sum(at in found or bool(is_code(name)) for at, name in enumerate(table.names))
    if positions and n_found != len(names):
        raise _wrong_length(table.origin, n_found, names)
    if len(positions) < len(names):
        no_codes = {*table.index_names, *codec.carried_names}
        positions = [at for at, name in enumerate(table.names) if name not in no_codes]
        if len(positions) != len(names):
            raise _wrong_length(table.origin, len(positions), names)
    others = {table.names[at]: at for at in sorted({*range(len(table.names))} - {*positions})}
    passthrough = Passthrough.from_schema(table, others, getattr(codec, "schema", pa.schema([])))
    is_single = all(pa.types.is_float32(kind) for kind in table.head.select(positions).schema.types)
    reader = CellReader(
        table, [Field(name, "number") for name in names], positions, np.float32 if is_single else np.float64
    )
    for batch, codes in reader.read():
        if np.isnan(codes).any():
            row, column = np.argwhere(np.isnan(codes))[0]
            place = table.cell_name(positions[column], reader.first_row + row)
            raise InputError(f"{place}: the code is missing or not a number. Encode the data again.")
        carried = passthrough.select(batch)
        yield Part(codes, carried if carried is None or not table.options.delimiter else _unguarded(carried))


def _unguarded(carried: pa.Table) -> pa.Table:
    """Without the apostrophes that kept a spreadsheet from running the cells."""
    columns = [
        formulas.unguard(column) if missing.is_text(column.type) else column for column in carried.columns
    ]
    return pa.table(columns, schema=carried.schema)


def _wrong_length(origin: str, found: int, names: Sequence[str]) -> InputError:
    return InputError(
        f"{origin} has {counted(found, 'column')} of codes, but this model's codes have {len(names)} "
        f"({listing(names, 2)}). Give it what `encode` wrote with the same model."
    )
