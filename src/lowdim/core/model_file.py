"""The model file: one safetensors file, with a JSON tree in its metadata.

Nothing is pickled, and opening a file runs no code that it names: classes come from a fixed table.
See docs/model-file.md for the format.
"""

import dataclasses
import json
import math
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Self

import numpy as np
import safetensors
from scipy import sparse

from lowdim.core.errors import InputError, LowdimError, ModelFileError
from lowdim.core.files import existing_file, replacing
from lowdim.core.types import Array, FilePath
from lowdim.core.version import __version__

FORMAT_VERSION = 2

_MOST_HEADER_BYTES = 100_000_000  # that safetensors reads
_PLAIN = {type(None), bool, int, str}


class Saveable:
    """An object that a model file can hold. A dataclass is saved as its fields."""

    def _saved_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _field_names(type(self))}  # type: ignore[arg-type]

    @classmethod
    def _from_saved_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


@cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def save(value: Saveable, path: FilePath) -> None:
    tensors: dict[str, Array] = {}
    tree = json.dumps(_pack(value, "model", tensors), allow_nan=False)
    metadata = {
        "format": "lowdim",
        "format_version": str(FORMAT_VERSION),
        "lowdim_version": __version__,
        "model": tree,
        "checksum": _checksum(tree, tensors),
    }
    widest_first = dict(
        sorted(tensors.items(), key=lambda item: -item[1].itemsize)
    )  # so that all are aligned
    header = _header(widest_first, metadata)
    if len(header) > _MOST_HEADER_BYTES:
        raise InputError(f"Cannot write {path}: the model has too many columns. Fit the data as a matrix.")
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines([len(header).to_bytes(8, "little"), header, *map(_bytes_of, widest_first.values())])


def _header(tensors: Mapping[str, Array], metadata: dict[str, str]) -> bytes:
    """safetensors' own writers would copy every tensor twice, or replace the file in a way of their own."""
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, tensor in tensors.items():
        if tensor.dtype.kind not in "biuf" or tensor.itemsize > 8:
            raise InputError(f"A model file cannot hold {name}, of type {tensor.dtype}. Use numbers or text.")
        kind = "BOOL" if tensor.dtype.kind == "b" else f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"
        entries[name] = {
            "dtype": kind,
            "shape": tensor.shape,
            "data_offsets": [end, end := end + tensor.nbytes],
        }
    header = json.dumps(entries).encode()
    return header + b" " * (-len(header) % 8)


def _bytes_of(tensor: Array) -> memoryview:
    return tensor.reshape(-1).view(np.uint8).data


def size_of(value: Saveable) -> int:
    """About the bytes of its file."""
    tensors: dict[str, Array] = {}
    return len(json.dumps(_pack(value, "model", tensors))) + sum(each.nbytes for each in tensors.values())


def load(path: FilePath, find_class: Callable[[str], type[Saveable]], parts: Mapping[str, object]) -> Any:
    file = existing_file(path)
    try:
        with safetensors.safe_open(file, framework="numpy") as opened:
            metadata = opened.metadata() or {}
            if metadata.get("format") != "lowdim":
                raise ModelFileError(f"{path} is a safetensors file, but not a lowdim model.")
            if (version := int(metadata["format_version"])) > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format version {version}, and this lowdim reads up to {FORMAT_VERSION}. "
                    "Upgrade lowdim to open it."
                )
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        if metadata["checksum"] != _checksum(metadata["model"], tensors):
            raise ModelFileError(f"{path} is damaged: its checksum does not match. Copy it again, or refit.")
        return _Unpacker(tensors, cache(find_class), parts).unpack(json.loads(metadata["model"]))
    except LowdimError, OSError, MemoryError:
        raise
    except Exception as error:  # a foreign file can be wrong in any way
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        with file.open("rb") as stream:
            is_safetensors = stream.read(10)[8:] == b'{"'  # a JSON header, after its length
        problem = f"is damaged or cut short ({cause})" if is_safetensors else "is not a lowdim model"
        raise ModelFileError(f"{path} {problem}.") from error


def _checksum(tree: str, tensors: Mapping[str, Array]) -> str:
    total = zlib.crc32(tree.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype.name} {tensor.shape}".encode(), total)
        total = zlib.crc32(_bytes_of(tensor), total)
    return f"{total:08x}"


def _pack(value: Any, name: str, tensors: dict[str, Array]) -> Any:
    """JSON for `value`. Anything but a list or a plain value becomes an object tagged with its type."""

    def children(items: Any) -> dict[str, Any]:
        return {
            key: item if type(item) in _PLAIN else _pack(item, f"{name}.{key}", tensors)
            for key, item in items
        }

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        items = list(children(enumerate(value)).values())
        return items if isinstance(value, list) else {"type": "tuple", "value": items}
    if isinstance(value, dict):
        return {"type": "dict", "value": children(value.items())}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OU":  # the header is limited in size, so vocabularies go in tensors
            tensors[name] = np.frombuffer(json.dumps(value.tolist()).encode(), np.uint8)
            return {"type": "strings", "value": name}
        tensors[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        return {"type": "array", "value": name}
    if isinstance(value, Saveable):
        return {
            "type": "object",
            "class": _our_name(type(value)),  # type: ignore[arg-type]
            "value": children(value._saved_state().items()),
        }
    if sparse.issparse(value):
        rows = value.tocsr()
        state = {key: getattr(rows, key) for key in ("data", "indices", "indptr", "shape")}
        return {"type": "sparse", "value": children(state.items())}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # the seed that it gave has been used, and its state cannot repeat the fit
    if type(value).__name__ == "device":  # a torch.device
        return str(value)
    return {"type": "part", "value": getattr(value, "__name__", type(value).__name__)}


@cache
def _our_name(own: type) -> str:
    return next(kind.__name__ for kind in own.__mro__ if kind.__module__.startswith("lowdim."))


@dataclasses.dataclass
class _Unpacker:
    tensors: Mapping[str, Array]
    find_class: Callable[[str], type[Saveable]]
    parts: Mapping[str, object]

    def unpack(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.unpack(item) for item in node]
        if not isinstance(node, dict):
            return node
        value = node["value"]
        match node["type"]:
            case "float":
                return float(value)
            case "tuple":
                return tuple(self.unpack(value))
            case "array":
                return self.tensors[value]
            case "strings":
                return np.array(json.loads(self.tensors[value].tobytes()), dtype=object)
            case "sparse":
                *arrays, shape = (self.unpack(value[key]) for key in ("data", "indices", "indptr", "shape"))
                matrix = sparse.csr_array(tuple(arrays), shape=shape)
                matrix.check_format()  # SciPy's products trust the indices
                return matrix
            case "dict" | "object" as kind:
                state = {
                    key: item if type(item) in _PLAIN else self.unpack(item) for key, item in value.items()
                }
                return state if kind == "dict" else self.find_class(node["class"])._from_saved_state(state)
            case "part" if value in self.parts:
                return self.parts[value]
            case "part":
                raise ModelFileError(
                    f"This model uses your own part {value!r}, whose code is not in the file. "
                    f"Open it with lowdim.load(path, parts={{{value!r}: ...}})."
                )
        raise ValueError(f"unknown type {node['type']!r}")
