"""`export`, and the table of formats."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lowdim.core.files import replacing, writable_file
from lowdim.core.settings import check_choice
from lowdim.core.types import FilePath
from lowdim.jobs.exporting import matrices
from lowdim.jobs.exporting.folders import replace_folder, replaceable_folder
from lowdim.jobs.exporting.onnx_file import to_onnx
from lowdim.jobs.exporting.source import Source


class _Format(NamedTuple):
    title: str
    make: Callable[[Source, str], tuple[Any, float]]  # a file's bytes or a folder's files, and the error
    dtypes: tuple[str, ...]  # the usual one first
    check: Callable[[FilePath], Path] = writable_file


_FORMATS = {
    "onnx": _Format("the ONNX file", to_onnx, ("float32", "float64")),
    "npz": _Format("the npz file", matrices.to_npz, ("float64", "float32")),
    "faiss": _Format("a faiss transform", matrices.to_faiss, ("float32",)),
    "sentence-transformers": _Format(
        "a Dense module",
        matrices.to_dense_module,
        ("float32",),
        partial(replaceable_folder, config="config.json", weights="model.safetensors", key="in_features"),
    ),
    "saelens": _Format(
        "the SAELens checkpoint",
        matrices.to_saelens,
        ("float32", "float64"),
        partial(replaceable_folder, config="cfg.json", weights="sae_weights.safetensors", key="d_sae"),
    ),
}


class Exported(NamedTuple):
    """What was written, and what it takes."""

    path: Path
    dtype: str
    row_shape: tuple[int, ...]
    columns: list[str]  # in order, if the data had names
    n_components: int
    error: float  # the largest difference from lowdim's codes in the check, as a share of their size


def export(
    model: Any, to: str, path: FilePath, *, dtype: str = "auto", complete_rows: bool = False
) -> Exported:
    """Write a fitted `Model` or estimator for another library, if that gives the same codes to 1e-5.

    Parameters
    ----------
    to : "onnx", "npz", "faiss", "sentence-transformers" or "saelens"
        The last two are folders.
    dtype : "auto", "float32" or "float64"
        "auto" is float64 for npz, and otherwise float32 unless only float64 is exact.
    complete_rows : bool
        Accept a model that was fitted around missing cells. The export gives NaN for such rows.

    Examples
    --------
    >>> import numpy as np, lowdim
    >>> pca = lowdim.PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> with np.load(export(pca, "npz", getfixture("tmp_path") / "pca.npz").path) as saved:
    ...     ([[9, 12]] @ saved["matrix"].T + saved["bias"]).round(6)
    array([[10.]])
    """
    check_choice("The format", to, tuple(_FORMATS))
    form = _FORMATS[to]
    form.check(path)
    source = Source(model, complete_rows)
    content, dtype, error = source.first_exact(partial(form.make, source), dtype, form.dtypes, form.title)
    path = form.check(path)  # again, as a large model takes a while
    if isinstance(content, dict):
        replace_folder(path, content)
    else:
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    return Exported(path, dtype, source.row_shape, source.columns, source.codes.shape[1], error)
