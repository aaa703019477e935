"""AnnData objects and .h5ad files."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from lowdim.core.anndata_input import (
    make_names_unique,
    open_element,
    open_in_memory_matrix,
    open_stored_element,
)
from lowdim.core.errors import InputError, listing
from lowdim.core.files import reading
from lowdim.core.rows import Rows
from lowdim.core.sources import Source
from lowdim.data.annotations import CODES_KEY, Annotations
from lowdim.data.datasets import Numbers
from lowdim.data.extras import import_extra
from lowdim.data.options import ReadOptions
from lowdim.data.read.array_files import ROW_NAME

MAX_LOADED_BYTES = 2**27  # a larger matrix is streamed
_FEATURE_COLUMNS = ("feature_types", "gene_ids", "gene_symbols")


@contextmanager
def open_hdf5(path: Path, format_name: str, element: str = "/") -> Iterator[Any]:
    """Yield one element of a file that stays open only inside the block."""
    h5py = import_extra("h5py", "h5ad", f"Reading {path}")
    if path.suffix.lower() not in (".h5ad", ".h5"):
        raise InputError(f"{path} is compressed as a whole, but HDF5 needs random access. Decompress it.")
    with reading(path, format_name):
        try:
            file = h5py.File(path, "r")
        except BlockingIOError as error:
            raise InputError(f"{path} is locked by a process that has it open for writing.") from error
        with file:
            yield file[element]


@contextmanager
def ignore_anndata_warnings() -> Iterator[None]:
    """Old formats and duplicate names are valid input."""
    import anndata

    with warnings.catch_warnings(action="ignore", category=anndata.OldFormatWarning):
        warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique")
        warnings.filterwarnings("ignore", "Moving element from .uns", FutureWarning)
        yield


def read_element(element: Any) -> Any:
    import anndata

    try:
        with ignore_anndata_warnings():
            return anndata.io.read_elem(element)
    except Exception as error:
        if type(error).__name__ != "IORegistryError":  # the class is private
            raise
        raise InputError(
            f"{element.file.filename}: {element.name} uses an encoding that the installed anndata cannot "
            f"read. Upgrade anndata. {error}"
        ) from error


def read_h5ad(path: Path, options: ReadOptions) -> Numbers:
    """Read `obs`, `var` and one matrix. The other elements stay on disk."""
    anndata = import_extra("anndata", "h5ad", f"Reading {path}")
    with open_hdf5(path, "AnnData") as file:
        if "obs" not in file or "var" not in file or "mod" in file:
            raise InputError(
                f"{path} is an HDF5 file with the elements {listing(list(file))}, not an AnnData. "
                "Save one with AnnData.write_h5ad."
            )
        if file["obs"].attrs.get("encoding-type") != "dataframe":  # before anndata 0.7
            with ignore_anndata_warnings():
                return from_anndata(anndata.read_h5ad(path), str(path), options)
        elements = [name for name in ("X", "raw/X") if _has_element(file, name)]
        for slot in ("layers", "obsm"):
            elements += [f"{slot}/{name}" for name in file[slot]] if _has_element(file, slot) else []
        element = _choose_element(elements, options, str(path))
        obs, origin = read_element(file["obs"]), f"{element} of {path}"
        if file[element].attrs.get("encoding-type") == "dataframe":
            frame = read_element(file[element])
            source, var = open_in_memory_matrix(frame, origin), frame.iloc[:0].T
        else:
            source = open_stored_element(
                partial(open_hdf5, path, "AnnData", element), origin, MAX_LOADED_BYTES
            )
            var_name = "raw/var" if element == "raw/X" else "var"
            var = None if element.startswith("obsm/") else read_element(file[var_name])
        if source.n_rows != len(obs) or (var is not None and source.n_columns != len(var)):
            raise ValueError(f"the shape of {element} does not match obs and var")
    return _build_numbers(source, element, obs, var, path, str(path))


def from_anndata(data: Any, origin: str, options: ReadOptions) -> Numbers:
    if not hasattr(data, "obs"):  # a Raw
        data = data.to_adata()
    has_x = "X" in data.file if data.isbacked and data.file.is_open else data.X is not None
    elements = ["X"] * has_x + ["raw/X"] * (data.raw is not None)
    elements += [f"{slot}/{name}" for slot in ("layers", "obsm") for name in getattr(data, slot) if name]
    element = _choose_element(elements, options, origin)
    source = open_element(data, element, f"{element} of {origin}")
    if element.startswith("obsm/"):
        entry = data.obsm[element.removeprefix("obsm/")]
        var = entry.iloc[:0].T if hasattr(entry, "iloc") else None
    else:
        var = data.raw.var if element == "raw/X" else data.var
    return _build_numbers(source, element, data.obs, var, data, origin)


def _has_element(file: Any, name: str) -> bool:
    return name in file and file[name].attrs.get("encoding-type") != "null"


def _choose_element(elements: Sequence[str], options: ReadOptions, origin: str) -> str:
    """Resolve `key`. Without one, `decode` prefers the codes, and a model the element of its fit."""
    if not options.key and options.habits.get("prefers_codes") and f"obsm/{CODES_KEY}" in elements:
        return f"obsm/{CODES_KEY}"
    key = options.key or options.habits.get("key") or "X"
    for candidate in (key, f"layers/{key}", f"obsm/{key}", f"{key}/X"):
        if candidate in elements:
            return candidate
    if not elements:
        raise InputError(f"{origin} has only annotations: no X, raw, layer or obsm entry.")
    keys = ["raw" if element == "raw/X" else element for element in elements]
    raise InputError(f"{origin} has no matrix {key!r}. Give --key one of {listing(keys, 20)}.")


def _build_numbers(source: Source, element: str, obs: Any, var: Any, container: Any, origin: str) -> Numbers:
    rows = Rows(source, names=None if var is None else make_names_unique(var.index.tolist()))
    features = {name: var[name].tolist() for name in _FEATURE_COLUMNS if var is not None and name in var}
    obs_columns = {str(name): column for name, column in obs.items()}
    labels = pa.table({ROW_NAME: pa.array(obs.index.astype(str).tolist(), pa.string(), from_pandas=True)})
    annotations = Annotations(rows, element, obs_columns, features, lambda: container)
    return Numbers(origin, rows, labels, annotations=annotations)
