"""Writing .h5ad files. The output for an AnnData or 10x input is that input plus the results."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa
from scipy import sparse

from lowdim.core.anndata_input import make_names_unique
from lowdim.core.errors import InputError, counted, note
from lowdim.core.files import replacing, spare_inputs
from lowdim.core.sources import Source, dense, stack
from lowdim.core.types import FilePath, Matrix
from lowdim.data.annotations import CODES_KEY, LIBRARY_SIZE_KEY, Annotations
from lowdim.data.datasets import Chunk, Dataset, Numbers, default_names
from lowdim.data.extras import import_extra
from lowdim.data.read.h5ad import read_element
from lowdim.data.write.h5ad_elements import (
    BLOCK_VALUES,
    copy_file,
    copy_object,
    create_file,
    replace_element,
    write_blocks,
    write_source,
)


def is_h5ad(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".h5ad"


def is_annotated_output(data: Dataset | None, output: FilePath) -> TypeGuard[Numbers]:
    """Whether `output` is to be written by one of the `write_annotated_*` functions."""
    return isinstance(data, Numbers) and data.annotations is not None and is_h5ad(output)


def write_h5ad(
    chunks: Iterable[Chunk], path: Path, *, is_codes: bool = False, obs: dict[str, Any] | None = None
) -> None:
    """Write the chunks' matrix as X, and their columns and those of `obs` as obs. Codes also go to obsm."""
    anndata = import_extra("anndata", "h5ad", "Writing .h5ad")
    chunks, tables = iter(chunks), list[Any]()
    if (first := next(chunks)).matrix is None:
        raise InputError("A table cannot be written as .h5ad. Write Parquet or CSV.")
    with create_file(path) as file:
        shape = write_blocks(file, "X", _collect_columns(chain([first], chunks), tables))
        data = anndata.AnnData(shape=shape)
        if first.names is not None:
            data.var_names = np.array(first.names, dtype=object)
        if first.columns is not None:
            labels = pa.concat_tables(tables).to_pandas()
            is_named = labels.iloc[:, 0].is_unique and pa.types.is_string(first.columns.schema.types[0])
            data.obs = labels.iloc[:, int(is_named) :].set_axis(
                labels.iloc[:, 0].to_numpy(object) if is_named else data.obs_names
            )
        data.strings_to_categoricals()
        for name, column in (obs or {}).items():
            data.obs[name] = column.array
        copy_object(data, file, skipped={"X"})
        if is_codes:
            file.copy("X", f"obsm/{CODES_KEY}")


def write_annotated_codes(data: Numbers, chunks: Iterable[Chunk], output: FilePath, size_column: str) -> None:
    """Add the codes to obsm, and to obs the library sizes in the chunks' `size_column`, if any."""
    element, tables = f"obsm/{CODES_KEY}", list[Any]()
    with _copy_container(data, output, skipped={element}) as file:
        write_blocks(file, element, _collect_columns(chunks, tables))
        if tables and size_column in tables[0].column_names:
            sizes = np.concatenate([table.column(size_column).to_numpy() for table in tables])
            replace_element(file, "obs", read_element(file["obs"]).assign(**{LIBRARY_SIZE_KEY: sizes}))


def write_annotated_obs(data: Numbers, tables: Iterable[Any], output: FilePath) -> None:
    """Add the columns of `tables` to obs, with the prefix new_ if obs already has one of their names."""
    added = pa.concat_tables(tables).to_pandas()
    with _copy_container(data, output, skipped=()) as file:
        obs = read_element(file["obs"])
        names = [name.replace("/", "_") for name in added.columns]  # HDF5's path separator
        added.columns = make_names_unique(names)
        while added.columns.isin(obs.columns).any():
            added = added.add_prefix("new_")
        for name, column in added.items():
            obs[name] = (column if column.dtype.kind in "biuf" else column.astype("category")).array
        replace_element(file, "obs", obs)


def write_annotated_matrix(data: Numbers, chunks: Iterable[Chunk], output: FilePath) -> None:
    """Replace the matrix that was read. Features that the chunks lack keep their values."""
    annotations = _get_annotations(data)
    blocks = _merge_features(data, chunks)
    with _copy_container(data, output, skipped={annotations.element}) as file:
        if annotations.element.startswith("obsm/") and annotations.rows.names:
            import pandas

            index = read_element(file["obs"]).index
            frame = pandas.DataFrame(dense(stack(list(blocks))), index, annotations.rows.names)
            replace_element(file, annotations.element, frame)
        else:
            write_blocks(file, annotations.element, blocks)


def _get_annotations(data: Numbers) -> Annotations:
    assert data.annotations is not None
    return data.annotations


def _collect_columns(chunks: Iterable[Chunk], tables: list[Any]) -> Iterator[Matrix]:
    """Yield each chunk's matrix, and append its columns to `tables`."""
    for chunk in chunks:
        if chunk.columns is not None:
            tables.append(chunk.columns)
        yield chunk.matrix


def _merge_features(data: Numbers, chunks: Iterable[Chunk]) -> Iterator[Matrix]:
    """Yield row blocks of the stored matrix, with the chunks' values in the features of the same name."""
    stored = _get_annotations(data).rows
    n_features, start, indices = stored.shape[1], 0, None
    for chunk in chunks:
        if chunk.matrix is None:  # from a table codec, with the barcodes as a column
            features = {*(stored.names or default_names(n_features))}
            table = chunk.columns.select([name for name in chunk.columns.column_names if name in features])
            chunk = Chunk(None, Chunk(table).array(), table.column_names)
        if indices is None:
            indices = _find_feature_indices(chunk.names or data.rows.names, stored.names, n_features)
            if len(indices) < n_features:
                n_unchanged = counted(n_features - len(indices), "feature")
                note(f"{data.origin} has {n_unchanged} that the model did not fit, written unchanged.")
        is_float = stored.source.dtype.kind == "f" or chunk.matrix.dtype.kind == "f"
        values = chunk.matrix.astype(stored.dtype if is_float else stored.source.dtype, copy=False)
        if len(indices) == n_features:
            yield values if (np.diff(indices) > 0).all() else values[:, np.argsort(indices)]
        else:
            yield from _fill_features(stored.source, start, values, indices)
        start += len(chunk)


def _find_feature_indices(names: Sequence[str] | None, stored: Sequence[str] | None, n_features: int) -> Any:
    positions = {name: index for index, name in enumerate(stored or default_names(n_features))}
    if names is None or not positions.keys() >= set(names := make_names_unique(names)):
        return np.arange(n_features)  # the codec matched them by position
    return np.array([positions[name] for name in names])


def _fill_features(source: Source, start: int, values: Matrix, indices: Any) -> Iterator[Matrix]:
    """Yield the rows of `source` from `start` on, in its own format, with `values` in columns `indices`."""
    offset = 0
    for block in source.read(start, start + values.shape[0], max(1, BLOCK_VALUES // source.n_columns)):
        merged = dense(block).astype(values.dtype)
        merged[:, indices] = dense(values[offset : offset + len(merged)])
        offset += len(merged)
        yield sparse.csr_array(merged) if source.is_sparse else merged


@contextmanager
def _copy_container(data: Numbers, output: FilePath, skipped: Collection[str]) -> Iterator[Any]:
    """Yield the open output file, which has every element of the input except the `skipped` paths."""
    import_extra("anndata", "h5ad", "Writing .h5ad")
    annotations = _get_annotations(data)
    container = annotations.get_container()
    if (input_path := container if isinstance(container, Path) else container.filename) is not None:
        spare_inputs([output], [Path(input_path)])
    with replacing(output) as temporary, create_file(temporary) as file:
        # HDF5 cannot be interrupted while it copies an element.
        if input_path and shutil.disk_usage(temporary).free < Path(input_path).stat().st_size:
            raise InputError(f"Cannot write {output}: its disk has less free space than {input_path} takes.")
        if isinstance(container, Path):
            copy_file(container, file, skipped)
        else:
            copy_object(container, file, skipped)
        if annotations.element not in file and annotations.element not in skipped:  # a 10x matrix
            write_source(file, annotations.element, annotations.rows.source)
        if "obsm" not in file:
            replace_element(file, "obsm", {})
        yield file
