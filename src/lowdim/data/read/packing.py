"""Files that are compressed as a whole."""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def format_of(path: Path) -> str:
    """The extension, less any that only says how the file is packed."""
    return (path.with_suffix("") if path.suffix.lower() in _CODECS else path).suffix.lower()


def open_bytes(path: Path) -> Any:
    """The file's bytes, unpacked."""
    return pa.input_stream(pa.OSFile(os.fsencode(path)), compression=_CODECS.get(path.suffix.lower()))
