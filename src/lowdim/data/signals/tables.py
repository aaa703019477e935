"""Recordings in tables and arrays, where a column's values and name must say whether it is a signal."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.errors import InputError, note
from lowdim.core.files import replacing
from lowdim.core.rows import Rows
from lowdim.core.sources import Source, dense
from lowdim.core.types import Array
from lowdim.data.codecs.cell_reader import CellReader
from lowdim.data.codecs.collecting import report_strays
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.guessing import guess_fields
from lowdim.data.datasets import Chunk, Numbers, OutputKind, Table, default_names
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.read.packing import format_of
from lowdim.data.signals.recording import TIME, TRIGGER, Channel, Recording, distinct, is_flat, is_trigger
from lowdim.data.signals.tracks import Samples, Tape, Track, excerpt, is_long, new_spool
from lowdim.data.text.reading import open_numbers
from lowdim.data.write import files, spreadsheets
from lowdim.data.writeback.output import with_sheet_format
from lowdim.data.writeback.passthrough import Passthrough, concatenate_batches, get_output_kind, is_text_copy

PLAIN_TEXT = (".dat", ".txt")
TABLES = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", *PLAIN_TEXT)
ARRAYS = (".npy", ".npz")

_SECONDS = {
    r"ns|nanos(?:econds?)?": 1e-9,
    r"[uµμ]s(?:ec)?|micros(?:econds?)?": 1e-6,
    r"ms(?:ec)?|millis(?:econds?)?": 1e-3,
    r"min(?:ute)?s?": 60.0,
    r"h|hours?": 3600.0,
    r"s|sec(?:ond)?s?": 1.0,
}
_TIME_NAME = re.compile(r"time|^t$|^(?:index|sample|second)s?\b", re.IGNORECASE)
_MOST_DECIMALS = 6
_BLOCK_CELLS = 2**21


def read_table(data: Any, options: ReadOptions, rate: float | None) -> Recording:
    dataset = open_numbers(data, options, None)
    if isinstance(dataset, Numbers) and dataset.rows.layout.image_shape:
        raise InputError(
            f"{dataset.origin} has more than two axes. Give samples by channels, with any epochs end to end."
        )
    n_rows, n_columns = (
        dataset.rows.shape if isinstance(dataset, Numbers) else (len(dataset.head), len(dataset.names))
    )
    is_all_seen = isinstance(dataset, Numbers) or dataset.is_all_head
    if options.transpose is None and is_all_seen and n_columns >= max(64, 4 * n_rows):
        note(f"{dataset.origin} has far more columns than rows, so each row is taken for a channel.")
        dataset = open_numbers(data, replace(options, transpose=True), None)
    recording = _from_numbers(dataset) if isinstance(dataset, Numbers) else _from_table(dataset)
    for channel in recording.channels:
        channel.carried_as = channel.carried_as or _kind(channel)
    rates = (_rate(channel) for channel in recording.channels if channel.carried_as == TIME)
    rate = rate or next(filter(None, rates), None)
    for channel in recording.channels:
        channel.rate = rate
    return recording


def _from_numbers(data: Numbers) -> Recording:
    rows = data.rows
    matrix = dense(rows.matrix()) if rows.source.in_memory or not is_long(*rows.shape) else None
    names = distinct(rows.names or default_names(rows.shape[1]))
    every = Tape(rows.source).tracks() if matrix is None else matrix.T
    channels = [Channel(name, stored) for name, stored in zip(names, every, strict=True)]
    return Recording(data.origin, channels, "table", bool(rows.names), data.is_transposed, matrix=matrix)


@dataclass(frozen=True)
class _TableColumn:
    """A column of the input table. It is read again only if it is passed through to the output."""

    field: Field
    position: int
    type: Any
    row_count: int

    def __len__(self) -> int:
        return self.row_count


def _from_table(table: Table) -> Recording:
    fields = guess_fields(table, ColumnOptions(columns=table.names))
    positions = [at for at, field in enumerate(fields) if field.role in ("number", "date")]
    numeric = [fields[at] for at in positions]
    reader, row_count = CellReader(table, numeric, positions, np.float64), 0
    spool = new_spool(len(numeric), np.float64)
    for batch, numbers in reader.read():
        row_count += len(batch)
        spool.append(numbers)
    report_strays(reader, numeric)
    stepped = _in_steps(spool, np.array([field.role == "number" for field in numeric])) if numeric else []
    values = dict(zip(positions, stepped, strict=True))
    channels, types = [], table.head.schema.types
    for at, field in enumerate(fields):
        stored, gain = values.get(at, (None, 1.0))
        channel = Channel(field.name, stored, gain, original=_TableColumn(field, at, types[at], row_count))
        if field.role == "date" or field.duration_format:
            channel.carried_as, channel.unit = TIME, "date"
        elif channel.stored is None:
            channel.carried_as = field.reason or TRIGGER
        else:
            channel.carried_as = TIME * (field.name in table.index_names)
        channels.append(channel)
    return Recording(table.origin, channels, "table", table.has_header, original=table)


def _in_steps(source: Source, may_step: Array) -> list[tuple[Samples, float]]:
    """Each column and its gain. Numbers with few decimals become whole steps, so that their rounding is not
    taken for a source.
    """

    def is_whole(scaled: Array) -> Array:
        is_near = np.abs(scaled - np.rint(scaled)) <= 1e-15 * np.abs(scaled)
        return np.asarray((is_near & (np.abs(scaled) < 2**31 - 1)).all(axis=0))

    choices = 10.0 ** np.arange(_MOST_DECIMALS + 1)
    suits = np.array(
        [may_step & is_whole(next(source.read(0, min(256, source.n_rows), 256)) * each) for each in choices]
    )
    for block in Rows(source).blocks() if suits.any() else ():
        for scale, is_suited in zip(choices, suits, strict=True):
            is_suited[is_suited] = is_whole(block.values[:, is_suited] * scale)
    is_stepped, scales = np.asarray(suits.any(axis=0)), choices[suits.argmax(axis=0)]
    rows = Rows(source).mapped(lambda values: np.where(is_stepped, np.rint(values * scales), values))
    kinds = [np.dtype(np.int32 if each else np.float64) for each in is_stepped]
    every: list[Samples]
    if is_long(*rows.shape):
        tape = Tape(rows.source)
        every = [Track(tape, column, kind) for column, kind in enumerate(kinds)]
    else:
        every = [column.astype(kind) for column, kind in zip(rows.matrix().T, kinds, strict=True)]
    return list(zip(every, (1 / scales).tolist(), strict=True))


def _kind(channel: Channel) -> str:
    """Why a column of numbers is not a signal, or nothing if it is one."""
    assert channel.stored is not None
    if is_flat(channel.stored):
        return "flat"
    stored = excerpt(channel.stored)[1]
    if is_trigger(channel.name, stored if channel.gain == 1 else stored * channel.gain):
        return TRIGGER
    later, earlier = stored[1:], stored[:-1]
    n_rises, n_falls = np.count_nonzero(later > earlier), np.count_nonzero(later < earlier)
    # A clock falls only where a counter wraps round or an epoch starts.
    return TIME * bool(n_rises > n_falls * (3 if _TIME_NAME.search(channel.name) else 100))


def _rate(channel: Channel) -> float | None:
    """Samples a second, if the times are evenly spaced and their unit is known."""
    assert channel.stored is not None
    ids, stored = excerpt(channel.stored)
    places = np.flatnonzero(np.isfinite(times := stored.astype(np.float64) * channel.gain))
    if len(places) < 2:
        return None
    times, places = times[places], places if ids is None else ids[places]
    places = places - places[0]
    words = re.findall(r"[^\W\d_]+", channel.name.lower())
    named = (unit for form, unit in _SECONDS.items() if any(re.fullmatch(form, word) for word in words))
    is_seconds = channel.unit == "date" or (times != np.rint(times)).any()  # whole numbers may only count
    unit, step = next(named, 1.0 if is_seconds else None), (times[-1] - times[0]) / places[-1]
    if unit is None or not np.abs(times - times[0] - step * places).max() < step:
        return None
    rate = float(1 / (step * unit))
    return round(rate) if abs(round(rate) / rate - 1) * len(channel) < 0.5 else rate


def write_table(recording: Recording, path: Path, *, raw: bool) -> None:
    first, extension = recording.signals[0], format_of(path)
    is_matrix = extension in ARRAYS or recording.is_transposed
    if is_matrix and recording.is_sources:
        channels = recording.kept(path, recording.signals)  # so that source 0 is the first
    else:
        usable = (each for each in recording.channels if each.stored is not None or not is_matrix)
        channels = recording.kept(path, (each for each in usable if len(each) == len(first)))
    header = recording.has_names or recording.form != "table" or (recording.is_sources and not is_matrix)
    if is_matrix:
        chunks = _matrix_chunks(channels, recording.has_names and extension not in ARRAYS)
        chunks = files.transposed(chunks, path) if recording.is_transposed else chunks
        header = header and not recording.is_transposed
    else:
        chunks = with_sheet_format(
            _table_chunks(recording, channels, get_output_kind(path)), recording.original, path
        )
    is_bare = not is_matrix and is_text_copy(recording.original, path)
    if extension not in PLAIN_TEXT:
        files.write(chunks, path, header=header, raw=raw, bare=is_bare)
        return
    with replacing(path) as temporary, temporary.open("wb") as stream:
        spreadsheets.write_delimited(
            (chunk.table() for chunk in chunks), stream, "\t", header=header, raw=raw, bare=is_bare
        )


def _blocks(channels: Sequence[Channel]) -> Iterator[slice]:
    length, step = len(channels[0]), max(256, _BLOCK_CELLS // len(channels))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def _matrix_chunks(channels: Sequence[Channel], is_named: bool) -> Iterator[Chunk]:
    dtype = np.result_type(np.float32, *(each.stored.dtype for each in channels if each.stored is not None))
    names = [channel.name for channel in channels] if is_named else None
    for part in _blocks(channels):
        yield Chunk(matrix=np.array([each.values(part) for each in channels], dtype).T, names=names)


def _table_chunks(
    recording: Recording, channels: Sequence[Channel], output_kind: OutputKind
) -> Iterator[Chunk]:
    names, table = [channel.name for channel in channels], recording.original
    source = _read_passthrough(table, channels, output_kind) if isinstance(table, Table) else pa.table({})
    source_columns = dict(zip(source.column_names, source.columns, strict=True))
    time_name = distinct([*names, "time"])[-1]
    for part in _blocks(channels):
        columns = [
            source_columns[channel.name][part] if channel.name in source_columns else _column(channel, part)
            for channel in channels
        ]
        chunk = Chunk(pa.table(columns, names=names))
        if recording.form != "table":
            chunk = chunk.after(pa.table({time_name: recording.compute_times(part)}))
        yield chunk


def _column(channel: Channel, part: slice) -> Any:
    assert channel.stored is not None
    if (channel.gain, channel.offset) != (1, 0):
        return pa.array(channel.values(part))
    column = pa.array(channel.stored[part].astype(channel.stored.dtype.newbyteorder("=")), from_pandas=True)
    return column.cast(pa.float32()) if getattr(channel.original, "type", None) == pa.float32() else column


def _read_passthrough(table: Table, channels: Sequence[Channel], output_kind: OutputKind) -> Any:
    """Return the input columns of those `channels` that are unchanged."""
    columns = {channel.name: channel.original for channel in channels if not channel.is_changed}
    if not columns:
        return pa.table({})
    positions = {name: column.position for name, column in columns.items()}
    fields = {column.position: column.field for column in columns.values()}
    return concatenate_batches(list(Passthrough(table, positions, output_kind, {}, fields).iter_batches()))
