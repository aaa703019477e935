"""Files that hold one matrix: .npz, IDX and Matrix Market."""

import io
import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError, listing
from lowdim.core.files import reading
from lowdim.core.inputs import as_matrix
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.data import limits
from lowdim.data.datasets import Numbers
from lowdim.data.options import ReadOptions
from lowdim.data.read.packing import open_bytes

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_COMMENTS = re.compile(rb"(?:\s*%.*)*")
_WHOLE_NUMBERS = b"0123456789+- \t\r\n"
ROW_NAME = "id"


def numbers_of(array: Any, origin: object) -> Numbers:
    """Rows from an array of any shape. Each entry along the first axis is one row."""
    if array.dtype.kind not in "biuf" or not array.ndim or not math.prod(array.shape):
        raise InputError(f"{origin} holds {array.dtype} of shape {array.shape}, not rows of real numbers.")
    layout = Layout(image_shape=array.shape[1:] if array.ndim > 2 else None)
    matrix = as_matrix(array if array.ndim == 2 else array.reshape(array.shape[0], -1))
    return Numbers(str(origin), Rows.of(matrix, layout=layout))


def is_idx(path: Path) -> bool:
    with reading(path, "data"), open_bytes(path) as file:
        start = file.read(4)
    return len(start) == 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and start[3] > 0


def read_idx(path: Path, options: ReadOptions) -> Numbers:
    with reading(path, "IDX"), open_bytes(path) as file:
        _, _, code, n_axes = file.read(4)
        shape, dtype = struct.unpack(f">{n_axes}I", file.read(4 * n_axes)), np.dtype(_IDX_TYPES[code])
        limits.check_row_size(math.prod(shape[1:]), path)
        cells = file.read()
        _check_promise(math.prod(shape) * dtype.itemsize, len(cells))
        return numbers_of(
            np.frombuffer(cells, dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape), path
        )


def _check_promise(promised: int, held: int) -> None:
    if promised != held:
        raise ValueError(f"its header promises {promised:,} bytes, but it holds {held:,}")


def _check_sparse_shape(shape: Any, n_bytes: int, path: Path) -> None:
    limits.check_filled(
        max(shape), n_bytes, f"The longest side of {path}", "Drop its empty rows and columns."
    )


def _shapes_in(archive: Any) -> dict[str, tuple[int, ...]]:
    """NumPy would set aside whatever room a header asks for."""
    shapes, form = {}, np.lib.format
    for member in (each for each in archive.zip.infolist() if each.filename.endswith(".npy")):
        with archive.zip.open(member) as file:
            is_first_version = form.read_magic(file) == (1, 0)
            shape, _, dtype = (
                form.read_array_header_1_0 if is_first_version else form.read_array_header_2_0
            )(file)
            if not dtype.hasobject:
                _check_promise(math.prod(shape) * dtype.itemsize, member.file_size - file.tell())
        shapes[member.filename.removesuffix(".npy")] = shape
    return shapes


def read_npz(path: Path, options: ReadOptions) -> Numbers:
    with reading(path, "a NumPy archive"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        shapes = _shapes_in(archive)
        if {"format", "shape", "data"} <= shapes.keys():
            _check_sparse_shape(archive["shape"].tolist(), 8 * math.prod(shapes["data"]), path)
            matrix = sparse.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return numbers_of(matrix, path)
        usual = options.habits.get("key")
        chosen = options.key or (usual if usual in archive.files else None)
        keys = [chosen] if chosen else [key for key in archive.files if key in ("X", "x")]
        keys = keys or [key for key, shape in shapes.items() if len(shapes) == 1 or len(shape) > 1]
        if len(keys) != 1 or keys[0] not in archive.files:
            raise InputError(f"{path} holds the arrays {listing(archive.files)}. Choose one with --key.")
        return numbers_of(archive[keys[0]], path)


def read_matrix_market(path: Path) -> Any:
    with reading(path, "Matrix Market"), open_bytes(path) as file:
        return _market_matrix(file.read(), path)


def _market_matrix(text: bytes, path: Path) -> Any:
    """SciPy reads only as much of a number as it understands, and does not survive every bad file."""
    import scipy.io

    text = text if text.endswith(b"\n") else text + b"\n"
    n_rows, n_columns, n_entries, _, field, symmetry = scipy.io.mminfo(io.BytesIO(text))
    if not n_rows * n_columns or (symmetry != "general" and n_rows != n_columns):
        raise ValueError(f"a {symmetry} matrix cannot be {n_rows:,} x {n_columns:,}")
    if n_entries > 2 * len(text):
        raise ValueError(f"its header promises {n_entries:,} entries in {len(text):,} bytes")
    _check_sparse_shape((n_rows, n_columns), len(text), path)
    comments = next(_COMMENTS.finditer(text))[0]
    rest = text.translate(None, _WHOLE_NUMBERS)[len(comments.translate(None, _WHOLE_NUMBERS)) :]
    if strays := rest.translate(None, b".eE").lower().replace(b"nan", b"").replace(b"inf", b""):
        line = text.count(b"\n", 0, text.lower().index(strays[:1], len(comments))) + 1
        raise ValueError(f"line {line:,} has {chr(strays[0])!r} among its numbers")
    if rest and field == "integer":
        text = re.sub(b"(?i)integer", b"real", text, count=1)
    return scipy.io.mmread(io.BytesIO(text), spmatrix=False)
