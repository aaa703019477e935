"""10x Genomics feature-barcode matrices: Matrix Market directories and Cell Ranger's .h5 files."""

import re
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from lowdim.core.anndata_input import make_names_unique, open_in_memory_matrix
from lowdim.core.errors import InputError, listing
from lowdim.core.files import reading, user_path
from lowdim.core.hdf5_sources import open_hdf5_matrix
from lowdim.core.rows import Rows
from lowdim.core.shards import shards_in
from lowdim.core.sources import Source
from lowdim.data.annotations import Annotations
from lowdim.data.datasets import Numbers
from lowdim.data.extras import import_extra
from lowdim.data.options import ReadOptions
from lowdim.data.read import h5ad
from lowdim.data.read.array_files import ROW_NAME, numbers_of, read_matrix_market
from lowdim.data.read.packing import open_bytes

_MATRIX_NAME = re.compile(r"([^.].*|)matrix\.mtx(?:\.gz|\.bz2|\.zst)?", re.IGNORECASE)
_FEATURE_COLUMNS = ("gene_ids", "gene_symbols", "feature_types")  # in the order of features.tsv
_HDF5_FEATURE_COLUMNS = {
    "features/id": "gene_ids",
    "features/name": "gene_symbols",
    "features/feature_type": "feature_types",
    "features/genome": "genome",
    "genes": "gene_ids",  # before Cell Ranger 3
    "gene_names": "gene_symbols",
}


def find_tenx_files(data: Any) -> list[Path]:
    """Return the matrix, features and barcodes files if `data` is a 10x directory, or else []."""
    if not isinstance(data, str | PathLike) or not (directory := user_path(data)).is_dir():
        return []
    matrices = sorted(path for path in directory.glob("*.mtx*") if _MATRIX_NAME.fullmatch(path.name))
    if not matrices:
        return []
    if len({_get_prefix(path) for path in matrices}) > 1:
        raise InputError(f"{data} has several matrices: {listing(path.name for path in matrices)}. Name one.")
    features, barcodes = _find_annotation_files(matrices[0])
    if features and barcodes:
        return [matrices[0], features, barcodes]
    if shards_in(directory):
        return []
    absent = _get_prefix(matrices[0]) + ("barcodes.tsv" if features else "features.tsv or genes.tsv")
    raise InputError(f"{data} has {matrices[0].name} but no {absent}. Add it, or name the matrix file.")


def read_mtx(path: Path, options: ReadOptions) -> Numbers:
    """Read a Matrix Market file. With 10x's features and barcodes beside it, the barcodes are the rows."""
    matrix = read_matrix_market(path)
    features_path, barcodes_path = _find_annotation_files(path)
    if not (features_path and barcodes_path):
        return numbers_of(matrix, path)
    features, barcodes = _read_tsv(features_path), [row[0] for row in _read_tsv(barcodes_path)]
    if matrix.shape == (len(features), len(barcodes)):
        matrix = matrix.T
    elif matrix.shape != (len(barcodes), len(features)):
        raise InputError(
            f"{path} is {matrix.shape[0]:,} x {matrix.shape[1]:,}, but {features_path.name} has "
            f"{len(features):,} lines and {barcodes_path.name} has {len(barcodes):,}. "
            "They must come from the same run and have no header."
        )
    var = {
        name: [row[index] if index < len(row) else "" for row in features]
        for index, name in enumerate(_FEATURE_COLUMNS[: max(map(len, features))])
    }
    return _build_numbers(open_in_memory_matrix(matrix, str(path)), barcodes, var, path, options)


def read_tenx_hdf5(path: Path, options: ReadOptions) -> Numbers:
    """Its CSC matrix of features by barcodes is a CSR matrix of barcodes by features."""
    with h5ad.open_hdf5(path, "10x HDF5") as file:
        if "obs" in file and "var" in file:
            return h5ad.read_h5ad(path, options)
        groups = [name for name in file if all(f"{name}/{key}" in file for key in ("barcodes", "indptr"))]
        if not groups:
            raise InputError(
                f"{path} is an HDF5 file with the elements {listing(list(file))}, "
                "not a 10x Genomics matrix or an AnnData. Save the matrix as .npy or .h5ad."
            )
        name = groups[0] if len(groups) == 1 else options.key or options.habits.get("key", "")
        if name not in groups:
            raise InputError(f"{path} has the genomes {listing(groups)}. Choose one with --key.")
        group = file[name]
        barcodes = group["barcodes"].asstr("utf-8")[:].tolist()
        var = {
            column: group[key].asstr("utf-8")[:].tolist()
            for key, column in _HDF5_FEATURE_COLUMNS.items()
            if key in group
        }
        if not barcodes:
            raise InputError(f"{path} has no barcodes.")
        open_group, shape = (
            partial(h5ad.open_hdf5, path, "10x HDF5", name),
            (len(barcodes), len(var["gene_ids"])),
        )
        source = open_hdf5_matrix(open_group, shape, "csr", h5ad.MAX_LOADED_BYTES)
    return _build_numbers(source, barcodes, var, path, options)


def _get_prefix(matrix_path: Path) -> str:
    return matrix_path.name[: matrix_path.name.lower().rindex("matrix.mtx")]


def _find_annotation_files(matrix_path: Path) -> tuple[Path | None, Path | None]:
    """Return the features and barcodes files that share the prefix of `matrix_path`."""
    if not _MATRIX_NAME.fullmatch(matrix_path.name):
        return None, None

    def find_file(*stems: str) -> Path | None:
        names = (f"{_get_prefix(matrix_path)}{stem}.tsv{suffix}" for stem in stems for suffix in ("", ".gz"))
        return next(filter(Path.is_file, map(matrix_path.with_name, names)), None)

    return find_file("features", "genes"), find_file("barcodes")


def _read_tsv(path: Path) -> list[list[str]]:
    with reading(path, "a list of names"), open_bytes(path) as file:
        return [line.split("\t") for line in file.read().decode("utf-8-sig").splitlines() if line]


def _build_numbers(
    source: Source, barcodes: Sequence[str], var: dict[str, Any], path: Path, options: ReadOptions
) -> Numbers:
    options.transpose = False  # the format defines the orientation
    rows = Rows(source, names=make_names_unique(var["gene_ids"]))

    def build_anndata() -> Any:
        """Without X, which the writer streams from `rows`."""
        anndata = import_extra("anndata", "h5ad", "Writing .h5ad")
        import pandas

        obs, features = pandas.DataFrame(index=barcodes), pandas.DataFrame(var, index=rows.names)
        features = features.astype({name: "category" for name in ("feature_types", "genome") if name in var})
        with h5ad.ignore_anndata_warnings():
            return anndata.AnnData(obs=obs, var=features)

    labels = pa.table({ROW_NAME: pa.array(barcodes, pa.string())})
    return Numbers(str(path), rows, labels, annotations=Annotations(rows, "X", {}, var, build_anndata))
