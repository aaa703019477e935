"""Choosing the reader and the writer of a recording."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowdim.core.errors import InputError, listing, note
from lowdim.core.files import WatchedFile, replacing, spare_inputs, user_path, writable_file, writable_folder
from lowdim.core.settings import check_number
from lowdim.core.shards import natural_order, shard_files
from lowdim.core.types import FilePath
from lowdim.data.options import ReadOptions
from lowdim.data.read.opening import is_path
from lowdim.data.read.packing import format_of
from lowdim.data.signals import audio, edf, tables
from lowdim.data.signals.audio_encoding import plan_audio_outputs
from lowdim.data.signals.recording import Channel, Recording, distinct
from lowdim.data.signals.tracks import has_gaps

_UNSUPPORTED_FORMATS = {
    **dict.fromkeys(
        (".fif", ".set", ".fdt", ".vhdr", ".eeg", ".gdf", ".cnt"),
        "lowdim does not read this EEG format. Convert it to EDF, with MNE's export",
    ),
    **dict.fromkeys(
        (".m4a", ".m4b", ".mp4", ".mov", ".aac", ".wma", ".webm", ".mka", ".wv", ".ape", ".amr", ".ac3"),
        "libsndfile does not decode this container or codec (such as MP4, AAC or WMA). Convert it to WAV",
    ),
}


def signal_files(paths: FilePath | Sequence[FilePath]) -> list[Path]:
    """The files that paths, globs and folders of audio stand for."""
    files: list[Path] = []
    for entry in [paths] if isinstance(paths, str | os.PathLike) else paths:
        inside = filter(_is_audio, user_path(entry).glob("[!.]*"))
        files += shard_files(sorted(inside, key=natural_order) or entry)
    return files


def _is_audio(path: Path) -> bool:
    return path.suffix.lower() in audio.FORMATS


def read_recording(
    data: Any, options: ReadOptions, rate: float | None, default_rate: float | None = None
) -> Recording:
    """`rate` overrides the times of a table or array. `default_rate` applies if they determine no rate."""
    rate = None if rate is None else check_number("rate", rate)
    if type(data).__module__.startswith("mne."):
        raise InputError("An MNE object is not read directly. Pass raw.get_data().T, or export it as EDF.")
    files = signal_files(data) if is_path(data) else []
    for file in files:
        if cause := _UNSUPPORTED_FORMATS.get(file.suffix.lower()):
            raise InputError(f"Cannot read {file}: {cause}.")
    if not any(_is_audio(file) or file.suffix.lower() in edf.SUFFIXES for file in files):
        if len(files) > 1:
            note(f"The {len(files)} files are read end to end, as one recording.")
        recording = tables.read_table(files or data, options, rate)
        for channel in recording.channels:
            channel.rate = channel.rate or default_rate
        return replace(recording, files=files)
    if rate is not None:
        raise InputError(f"{files[0]} has a rate of its own. Leave out --rate.")
    if all(map(_is_audio, files)):
        return replace(audio.read_audio(files), files=files)
    if len(files) > 1:
        raise InputError(f"Only audio files can be read side by side, not {listing(files)}. Give one file.")
    return replace(edf.read_edf(files[0]), files=files)


def output_form(path: Path) -> str:
    """What the name asks for. One that cannot be written is refused."""
    if path.is_dir() or not path.suffix:
        writable_folder(path)
        return "folder"
    writable_file(path)
    if _is_audio(path):
        return "audio"
    if path.suffix.lower() in edf.SUFFIXES:
        return "edf"
    is_packed_text = path.suffix.lower() == ".gz" and format_of(path) in (".csv", ".tsv", ".jsonl")
    if is_packed_text or path.suffix.lower() in tables.TABLES + tables.ARRAYS:
        return "table"
    known = (*audio.FORMATS, *edf.SUFFIXES, *tables.TABLES, *tables.ARRAYS)
    raise InputError(
        f"Cannot tell from its name what {path} should be. Name a folder, or end it in one of "
        f"{', '.join(known)}."
    )


def check_writable(
    recording: Recording, channels: Sequence[Channel], path: Path, *, is_cleaned: bool
) -> None:
    """Refuse, before the fit, what could not be written after it."""
    form = output_form(path)
    is_folder = form == "folder"
    spare_inputs(_by_file(channels, path) if is_folder and is_cleaned else [path], recording.files)
    if form == "table":
        return
    if channels[0].rate is None:
        raise InputError(
            f"{path} needs a sampling rate, and {recording.origin} has no evenly spaced times in a known "
            "unit. Give it with --rate."
        )
    if form != "edf" and recording.record_onsets is not None:
        raise InputError(
            f"{recording.origin} has discontinuities in time, which audio cannot represent. "
            "Write EDF, BDF or a table."
        )
    incomplete_names = [
        channel.name
        for channel in channels
        if is_cleaned and channel.stored is not None and has_gaps(channel.stored, channel.unpadded_length)
    ]
    if incomplete_names:
        raise InputError(
            f"{path} cannot hold the gaps in {listing(incomplete_names)}. Write a table or an array."
        )


def write_recording(recording: Recording, path: Path, *, raw: bool = False) -> None:
    form = output_form(path)
    if form == "table":
        tables.write_table(recording, path, raw=raw)
    elif form == "edf":
        edf.write_edf(recording, path)
    else:
        is_whole = recording.form == "audio" and not recording.is_sources
        channels = recording.kept(path, recording.channels if is_whole else recording.signals)
        targets = _by_file(channels, path) if form == "folder" else {path: channels}
        spare_inputs(targets, recording.files)
        with ExitStack() as stack:  # no file is replaced until all have been written
            if form == "folder" and not path.exists():
                path.mkdir()
                stack.callback(_remove_if_empty, path)
            for output in plan_audio_outputs(recording, targets):
                with WatchedFile(stack.enter_context(replacing(output.path))) as stream:
                    output.write(stream)
        if recording.is_sources and (old := sorted(set(path.glob("source_*.wav")) - set(targets))):
            note(f"{path} also holds {listing(file.name for file in old)}, which this run did not write.")


def _by_file(channels: Sequence[Channel], folder: Path) -> dict[Path, list[Channel]]:
    """Each audio file's channels under its own name, and any other channel in a WAV file of its own."""
    files = defaultdict(list)
    stems = distinct(re.sub(r"[^\w-]+", "_", channel.name)[:100] for channel in channels)
    for channel, stem in zip(channels, stems, strict=True):
        name = channel.original.name if isinstance(channel.original, audio.AudioFile) else f"{stem}.wav"
        files[folder / name].append(channel)
    return files


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
