"""Converting between a `Recording` and EDF, EDF+ or their 24-bit variant, BDF."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.files import reading, replacing
from lowdim.core.types import Array
from lowdim.data.signals import edf_quantization as quantization
from lowdim.data.signals.edf_records import (
    BDF_VERSION,
    EDF_VERSION,
    NUMBER_WIDTH,
    EdfFile,
    Header,
    StoredSignal,
    read_edf_file,
    unpack_samples,
)
from lowdim.data.signals.recording import TIME, TRIGGER, Channel, Recording, distinct, is_flat, is_trigger

SUFFIXES = (".edf", ".bdf", ".rec")

_ANONYMOUS_HEADER = {
    "patient": "X X X X",
    "recording": "Startdate X X X X",
    "start_date": "01.01.85",
    "start_time": "00.00.00",
}
_RECORD_ONSET = re.compile(rb"([+-]\d+\.?\d*)[\x14\x15]")
_STATUS_LABELS = ("status", "trigger")  # in a BDF file, MNE ignores the calibration of these channels


def read_edf(path: Path) -> Recording:
    with reading(path, "EDF"):
        file = read_edf_file(path)
        signals = [signal for signal in file.signals if not signal.is_annotation]
        names = distinct(signal.header["label"].strip() or "unnamed" for signal in signals)
        channels = [_create_channel(name, signal, file) for name, signal in zip(names, signals, strict=True)]
        rate_counts = Counter(channel.rate or 0 for channel in channels if not channel.carried_as)
        rate = max(rate_counts, key=lambda rate: (rate_counts[rate], rate), default=None)
        record_onsets = _read_record_onsets(file, tolerance=0.01 / rate) if rate else None
    for channel in channels:
        channel.carried_as = channel.carried_as or "another rate" * (channel.rate != rate)
    return Recording(str(path), channels, "edf", original=file, record_onsets=record_onsets)


def _create_channel(name: str, signal: StoredSignal, file: EdfFile) -> Channel:
    gain, offset = signal.compute_calibration()
    unit = signal.header["unit"].strip().replace("\N{MICRO SIGN}", "u")
    rate = int(signal.header["samples_per_record"]) / float(file.header["record_duration"])
    carried_as = "flat" if is_flat(signal.samples) else TRIGGER * is_trigger(name, signal.samples)
    return Channel(name, signal.samples, gain, offset, unit, rate, carried_as, signal)


def _read_record_onsets(file: EdfFile, tolerance: float) -> Array | None:
    """Return each record's onset after the first, or None if all are within `tolerance` s of contiguous."""
    timekeeping_signal = next((signal for signal in file.signals if signal.is_annotation), None)
    if timekeeping_signal is None:
        return None
    matches = [_RECORD_ONSET.match(record.tobytes()) for record in file.pack_samples(timekeeping_signal)]
    onsets = np.array([float(match[1]) if match else np.nan for match in matches])
    if len(invalid_records := np.flatnonzero(~(np.diff(onsets, prepend=-np.inf) > 0))):
        if file.header["reserved"].startswith(("EDF+D", "BDF+D")):
            raise ValueError(f"the onset of data record {invalid_records[0] + 1} is missing or out of order")
        return None  # the header declares the records contiguous
    onsets -= onsets[0]
    contiguous_onsets = np.arange(len(onsets)) * float(file.header["record_duration"])
    return onsets if np.abs(onsets - contiguous_onsets).max() > tolerance else None


def write_edf(recording: Recording, path: Path) -> None:
    writable_channels = (
        channel
        for channel in recording.channels
        if channel.stored is not None
        and channel.carried_as != TIME
        and np.isfinite(channel.stored[: channel.unpadded_length]).all()
    )
    channels = recording.kept(path, writable_channels)
    version = BDF_VERSION if path.suffix.lower() == ".bdf" else EDF_VERSION
    if isinstance(recording.original, EdfFile):
        file = _convert_file(recording.original, channels, version)
    else:
        file = _create_file(channels, version, path)
    with replacing(path) as temporary, temporary.open("wb") as stream:
        try:
            file.write(stream)
        except ValueError as error:
            raise InputError(f"Cannot write {path}: {error}. Write CSV or Parquet.") from error


def _convert_file(source: EdfFile, channels: Sequence[Channel], version: str) -> EdfFile:
    """Return a file that has `channels`, with the header, data records and annotations of `source`."""
    target, format_name = source, "BDF" if version == BDF_VERSION else "EDF"
    if version != source.header["version"]:
        variant = re.match(r"[EB]DF(\+.*)", source.header["reserved"])
        reserved = format_name + variant[1] if variant else "24BIT" * (version == BDF_VERSION)
        target = replace(source, header=source.header | {"version": version, "reserved": reserved})
    retained_signals = {channel.original for channel in channels}
    filters = {
        signal.header["prefiltering"]
        for signal in source.signals
        if signal not in retained_signals and not signal.is_annotation
    }
    defaults = {"prefiltering": filters.pop()} if len(filters) == 1 else {}  # sources inherit a common filter
    signals = [
        signal for channel in channels for signal in _encode_channel(channel, target, source, defaults)
    ]
    for index, signal in enumerate(source.signals):
        if not signal.is_annotation:
            continue
        if target is not source:
            limits = quantization.get_digital_limits(target.sample_bytes)
            header = signal.header | quantization.format_ranges(list(map(str, limits)), limits)
            samples = unpack_samples(source.pack_samples(signal), target.sample_bytes)
            signal = StoredSignal(header | {"label": f"{format_name} Annotations"}, samples)
        # An annotation signal keeps its index, unless it follows all ordinary signals.
        is_trailing = all(later.is_annotation for later in source.signals[index:])
        signals.insert(len(signals) if is_trailing else index, signal)
    return replace(target, signals=signals)


def _create_file(channels: Sequence[Channel], version: str, path: Path) -> EdfFile:
    sample_count = len(channels[0])
    samples_per_record, duration = _choose_record_size(sample_count, channels[0].rate or 1)
    if padding := -sample_count % samples_per_record:
        note(f"{path} holds whole records, so its last sample is repeated {counted(padding, 'time')}.")
    if renamed := [channel.name for channel in channels if _format_label(channel.name) != channel.name]:
        note(f"Labels in {path} are at most 16 ASCII characters, which changes {listing(renamed)}.")
    header = _ANONYMOUS_HEADER | {"version": version, "record_duration": duration}
    file = EdfFile(header, [], (sample_count + padding) // samples_per_record)
    signals = [
        replace(signal, samples=np.pad(signal.samples, (0, padding), "edge"))
        for channel in channels
        for signal in _encode_channel(channel, file, None, {})
    ]
    return replace(file, signals=signals)


def _choose_record_size(sample_count: int, rate: float) -> tuple[int, str]:
    """Return samples and seconds per record: exact in the header, with minimal padding, and near 1 s."""

    def format_duration(size: int) -> str:
        return np.format_float_positional(size / rate, 6, trim="-")

    sizes = np.arange(1, max(16, min(int(4 * rate), 2**18)))
    is_exact = np.abs((sizes / rate).round(6) * rate - sizes) < 1e-9 * sizes
    candidates = sizes[is_exact & (sizes / rate > 1e-3)].tolist()
    size = min(
        (size for size in candidates if len(format_duration(size)) <= NUMBER_WIDTH),
        key=lambda size: (-sample_count % size, abs(math.log(size / rate))),
        default=max(1, round(rate)),
    )
    return size, f"{float(format_duration(size)[:NUMBER_WIDTH]):.8g}"


def _encode_channel(
    channel: Channel, target: EdfFile, source: EdfFile | None, defaults: Header
) -> list[StoredSignal]:
    """Return the most faithful encoding that `target` supports. Only trigger codes need several signals."""
    assert channel.stored is not None
    sample_bytes = target.sample_bytes
    original = channel.original if isinstance(channel.original, StoredSignal) else None
    header = original.header if original else defaults | {"label": _format_label(channel.name)}
    if original and target is source:
        signal = (
            quantization.quantize_in_declared_range(channel.values(), original)
            if channel.is_changed
            else original
        )
        if signal:
            return [signal]
    elif not channel.is_changed:
        stored, limits = np.nan_to_num(channel.stored[:]), quantization.get_digital_limits(sample_bytes)
        codes = _find_trigger_codes(channel, source)
        if (
            original
            and quantization.is_within(np.r_[stored, original.digital_range], limits)
            and (codes is None or (channel.gain, channel.offset) == (1, 0))
        ):
            return [original]
        if codes is not None:
            return list(_encode_trigger_codes(codes, header, sample_bytes))
        if (stored == np.rint(stored)).all() and (
            signal := quantization.encode_integers(stored, channel.gain, channel.offset, header, sample_bytes)
        ):
            return [signal]
    is_inverted = original is not None and original.compute_calibration()[0] < 0
    values = channel.values(padding_value=0)
    return [quantization.quantize_in_full_range(values, header, sample_bytes, is_inverted=is_inverted)]


def _find_trigger_codes(channel: Channel, source: EdfFile | None) -> Array | None:
    """Return the integer codes of a trigger channel that a change of format could alter, or else None."""
    is_status = channel.name.casefold() in _STATUS_LABELS
    is_from_edf = source is not None and source.sample_bytes == 2
    if not is_status and (is_from_edf or channel.carried_as != TRIGGER):
        return None
    values = channel.values(padding_value=0)
    codes = np.rint(values)
    tolerance = min(abs(channel.gain), 0.01) if source else 0  # the input's own quantization error
    if np.abs(values - codes).max() <= tolerance:
        return codes
    # BioSemi's codes are the digital samples, whatever calibration the header declares.
    return channel.original.samples if is_status and source and not is_from_edf else None


def _encode_trigger_codes(codes: Array, header: Header, sample_bytes: int) -> Iterator[StoredSignal]:
    """Split codes that are too wide into low and high bits. BioSemi's trigger inputs are the low 16 bits."""
    if signal := quantization.encode_integers(codes, 1, 0, header, sample_bytes):
        yield signal
        return
    low_bit_count = min(8 * sample_bytes, 23)  # in BDF, digital samples must equal the nonnegative codes
    label, high_label = header["label"], f"{header['label'][:11]}_high"
    note(
        f"The codes of {label!r} exceed {8 * sample_bytes} bits. {label!r} has the low {low_bit_count} bits, "
        f"and the added channel {high_label!r} has the rest."
    )
    high_bits, low_bits = np.divmod(codes, 2**low_bit_count)
    yield from _encode_trigger_codes(low_bits, header, sample_bytes)
    yield from _encode_trigger_codes(high_bits, header | {"label": high_label}, sample_bytes)


def _format_label(name: str) -> str:
    """Replace unprintable and non-ASCII characters, and the space of a reserved annotation label."""
    return re.sub(r"[^ -~]|(?<=^[EB]DF) (?=Annotations)", "_", name)[:16]
