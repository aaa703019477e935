"""The headers and data records of EDF, EDF+ and BDF files (Kemp et al., 1992; Kemp and Olivan, 2003).

edfio decodes the samples. Header fields and annotation signals are kept as stored and serialized here,
because edfio cannot create EDF+D, or a signal that has samples outside its declared digital range.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from lowdim.core.types import Array
from lowdim.data.extras import import_extra

type Header = dict[str, str]  # field name to its unpadded Latin-1 text

EDF_VERSION, BDF_VERSION = "0", "\xffBIOSEMI"
NUMBER_WIDTH = 8

_FILE_FIELD_WIDTHS = {
    "version": 8,
    "patient": 80,
    "recording": 80,
    "start_date": 8,
    "start_time": 8,
    "header_bytes": NUMBER_WIDTH,
    "reserved": 44,
    "record_count": NUMBER_WIDTH,
    "record_duration": NUMBER_WIDTH,
    "signal_count": 4,
}
_SIGNAL_FIELD_WIDTHS = {
    "label": 16,
    "transducer": 80,
    "unit": 8,
    "physical_min": NUMBER_WIDTH,
    "physical_max": NUMBER_WIDTH,
    "digital_min": NUMBER_WIDTH,
    "digital_max": NUMBER_WIDTH,
    "prefiltering": 80,
    "samples_per_record": NUMBER_WIDTH,
    "reserved": 32,
}
_DECIMAL_FIELDS = ("record_duration", "physical_min", "physical_max")
_HEADER_BYTES = 256  # for the file, and again for each signal
_SAMPLES_PER_WRITE = 2**21


@dataclass(frozen=True, eq=False)
class StoredSignal:
    """A signal's header and its digital samples."""

    header: Header
    samples: Array

    @property
    def is_annotation(self) -> bool:
        return self.header["label"].strip() in ("EDF Annotations", "BDF Annotations")

    @property
    def digital_range(self) -> tuple[int, int]:
        return int(self.header["digital_min"]), int(self.header["digital_max"])

    @property
    def physical_range(self) -> tuple[float, float]:
        return float(self.header["physical_min"]), float(self.header["physical_max"])

    def compute_calibration(self) -> tuple[float, float]:
        """Return the gain and offset from digital to physical values: 1 and 0 if a range is empty."""
        (digital_min, digital_max), (physical_min, physical_max) = self.digital_range, self.physical_range
        if digital_min == digital_max or physical_min == physical_max:
            return 1.0, 0.0
        gain = (physical_max - physical_min) / (digital_max - digital_min)
        return gain, physical_max - gain * digital_max


@dataclass(frozen=True)
class EdfFile:
    header: Header
    signals: Sequence[StoredSignal]  # annotation signals included
    record_count: int

    @property
    def sample_bytes(self) -> int:
        return 3 if self.header["version"] == BDF_VERSION else 2

    def pack_samples(self, signal: StoredSignal, records: slice = slice(None)) -> Array:
        """Return the little-endian bytes of `signal`, with one row per data record."""
        samples = signal.samples.reshape(self.record_count, -1)[records]
        if self.sample_bytes == 2:
            return np.ascontiguousarray(samples, "<i2").view(np.uint8)
        padded = np.ascontiguousarray(samples, "<i4").view(np.uint8)
        return padded.reshape(-1, 4)[:, :3].reshape(len(samples), -1)

    def write(self, stream: IO[bytes]) -> None:
        file_header = self.header | {
            "header_bytes": str(_HEADER_BYTES * (1 + len(self.signals))),
            "record_count": str(self.record_count),
            "signal_count": str(len(self.signals)),
        }
        sample_counts = [len(signal.samples) // self.record_count for signal in self.signals]
        signal_headers = [
            signal.header | {"samples_per_record": str(sample_count)}
            for signal, sample_count in zip(self.signals, sample_counts, strict=True)
        ]
        stream.write(_format_headers([file_header], _FILE_FIELD_WIDTHS))
        stream.write(_format_headers(signal_headers, _SIGNAL_FIELD_WIDTHS))
        records_per_write = max(1, _SAMPLES_PER_WRITE // sum(sample_counts))
        for start in range(0, self.record_count, records_per_write):
            records = slice(start, start + records_per_write)
            stream.write(np.hstack([self.pack_samples(signal, records) for signal in self.signals]).data)


def unpack_samples(records: Array, sample_bytes: int) -> Array:
    """Invert `EdfFile.pack_samples`, after padding each row with zeros to a multiple of `sample_bytes`."""
    groups = np.pad(records, ((0, 0), (0, -records.shape[1] % sample_bytes))).reshape(-1, sample_bytes)
    left_aligned: Array = np.pad(groups, ((0, 0), (4 - sample_bytes, 0))).view("<i4").ravel()
    return np.asarray(left_aligned >> 8 * (4 - sample_bytes))


def read_edf_file(path: Path) -> EdfFile:
    """Raise `EOFError` if the file is truncated, and `ValueError` if it is unreadable for another cause."""
    edfio = import_extra("edfio", "edf", f"Reading {path}")
    with path.open("rb") as stream:
        if stream.read(8).decode("latin-1").strip(" \0") not in (EDF_VERSION, BDF_VERSION):
            raise ValueError("it does not start with an EDF or BDF version field. Check its extension")
        stream.seek(0)
        [header] = _read_headers(stream, _FILE_FIELD_WIDTHS, 1)
        signal_headers = _read_headers(stream, _SIGNAL_FIELD_WIDTHS, max(0, int(header["signal_count"])))
        if not float(header["record_duration"]) > 0 or not signal_headers:
            raise ValueError("it has only annotations, or its record duration is not positive")
        # Without its label, an annotation signal is returned by edfio like any other signal.
        unlabeled_headers = [signal_header | {"label": ""} for signal_header in signal_headers]
        stream.seek(int(header["header_bytes"]))
        content = (
            _format_headers([header], _FILE_FIELD_WIDTHS)
            + _format_headers(unlabeled_headers, _SIGNAL_FIELD_WIDTHS)
            + stream.read()
        )
    with warnings.catch_warnings(action="ignore"):  # edfio warns when it corrects the record count
        decoded = (edfio.read_bdf if header["version"] == BDF_VERSION else edfio.read_edf)(content)
    record_count, declared_count = decoded.num_data_records, int(header["record_count"])
    if record_count < declared_count:  # a recorder that was not stopped declares -1
        raise EOFError(f"it has {record_count:,} of its {declared_count:,} data records")
    if not record_count:
        raise ValueError("it has no data records")
    samples = (signal.digital for signal in decoded.signals)
    return EdfFile(header, list(map(StoredSignal, signal_headers, samples, strict=True)), record_count)


def _read_headers(stream: IO[bytes], field_widths: dict[str, int], header_count: int) -> list[Header]:
    """Some recorders pad with NUL or write decimal commas. Both are normalized to the specification."""
    headers: list[Header] = [{} for _ in range(header_count)]
    for name, width in field_widths.items():
        for header in headers:
            if len(field := stream.read(width)) < width:
                raise EOFError("it ends inside its header")
            text = field.decode("latin-1").replace("\0", " ").rstrip(" ")
            header[name] = text.replace(",", ".") if name in _DECIMAL_FIELDS else text
    return headers


def _format_headers(headers: Sequence[Header], field_widths: dict[str, int]) -> bytes:
    fields = []
    for name, width in field_widths.items():
        for header in headers:
            if len(text := header.get(name, "")) > width:
                raise ValueError(f"{text} exceeds the {width} characters of the header field {name}")
            fields.append(text.ljust(width))
    return "".join(fields).encode("latin-1")
