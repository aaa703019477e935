"""Reading WAV, FLAC and the other formats of libsndfile as a `Recording`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from lowdim.core.errors import InputError, note
from lowdim.core.files import reading
from lowdim.core.sources import MatrixSource, Source
from lowdim.core.types import Array
from lowdim.data.signals.audio_decoding import get_bit_depth, open_audio, read_blocks
from lowdim.data.signals.recording import Channel, Recording, distinct
from lowdim.data.signals.tracks import ColumnConcatSource, Samples, Tape, is_long, new_spool, pad_rows

FORMATS = {
    **{
        f".{name}": name.upper() for name in ("wav", "flac", "ogg", "mp3", "aiff", "au", "caf", "w64", "rf64")
    },
    ".aif": "AIFF",
    ".aifc": "AIFF",
    ".oga": "OGG",
    ".opus": "OGG",
}


@dataclass(frozen=True)
class AudioFile:
    name: str
    format: str
    subtype: str
    rate: int
    tags: dict[str, str]


def read_audio(paths: Sequence[Path]) -> Recording:
    """Read the channels of all files, aligned at their first samples. Full scale is 1."""
    stems = distinct(path.stem for path in paths)
    files, sources = zip(*map(_read_file, paths, stems, strict=True), strict=True)
    rate, lengths = files[0].rate, [source.n_rows for source in sources]
    for path, file in zip(paths, files, strict=True):
        if file.rate != rate:
            raise InputError(
                f"{path} is at {file.rate:,} Hz, but {paths[0]} is at {rate:,} Hz. Resample them to one rate."
            )
    if (length := max(lengths)) > min(lengths):
        note(
            f"The files differ in length by up to {(length - min(lengths)) / rate:.3g} s. "
            "They are aligned at their first samples."
        )
    matrices = [source.matrix for source in sources if isinstance(source, MatrixSource)]
    columns: Iterator[Samples]
    if len(matrices) == len(sources):
        columns = (column for matrix in matrices for column in pad_rows(matrix, length).T)
    else:
        columns = iter(Tape(sources[0] if len(sources) == 1 else ColumnConcatSource(sources)).tracks())
    channels = []
    for stem, file, source in zip(stems, files, sources, strict=True):
        gain = 2.0 ** (1 - (get_bit_depth(file.subtype) or 1))
        unpadded_length = source.n_rows if source.n_rows < length else None
        for number, stored in enumerate(islice(columns, source.n_columns), 1):
            name = f"{stem if len(paths) > 1 else 'channel'}_{number}" if source.n_columns > 1 else stem
            channels.append(
                Channel(name, stored, gain, rate=rate, original=file, unpadded_length=unpadded_length)
            )
    for channel, name in zip(channels, distinct(channel.name for channel in channels), strict=True):
        channel.name = name
    if len(paths) == 1:
        matrix = next(iter(matrices), None)
        return Recording(str(paths[0]), channels, "audio", has_names=False, original=files, matrix=matrix)
    return Recording(f"{paths[0]} and {len(paths) - 1} more", channels, "audio", original=files)


def _read_file(path: Path, stem: str) -> tuple[AudioFile, Source]:
    with reading(path, "audio"), open_audio(path) as file:
        metadata = AudioFile(
            stem + path.suffix, file.format, file.subtype, file.samplerate, file.copy_metadata()
        )
        return metadata, _collect_blocks(read_blocks(file))


def _collect_blocks(blocks: Iterator[Array]) -> Source:
    """Keep a short recording in memory, and spool a long one. The length is not known in advance."""
    buffered: list[Array] = []
    for block in blocks:
        buffered.append(block)
        if is_long(sum(map(len, buffered)), block.shape[1]):
            spool = new_spool(block.shape[1], block.dtype)
            for pending_block in chain(buffered, blocks):
                spool.append(pending_block)
            return spool
    return MatrixSource(np.concatenate(buffered))
