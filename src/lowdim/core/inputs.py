"""Whatever an estimator is given, as `Rows`."""

import math
import sys
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from lowdim.core.anndata_input import is_anndata, is_backed_sparse_matrix, make_names_unique, open_element
from lowdim.core.errors import InputError
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.types import Matrix


def as_rows(data: Any, sample_weight: Any = None) -> Rows:
    """Wrap the data without copying it where possible. The first pass over it checks the values."""
    if is_anndata(data):
        data = Rows(
            open_element(data, "X", "X of the AnnData"), names=make_names_unique(data.var_names.tolist())
        )
    rows = data if isinstance(data, Rows) else Rows.of(as_matrix(data))
    if sample_weight is None:
        return rows
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(rows.shape[0], weights)
    if weights.shape != rows.shape[:1]:
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {rows.shape[0]} rows.")
    if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise InputError("sample_weight must be finite and not negative, and the weights cannot all be zero.")
    return replace(rows, weights=weights)


def as_image_rows(data: Any) -> Any:
    """A stack of images as `Rows` that know their shape. Anything else is left as it is."""
    if getattr(data, "ndim", 0) < 3:
        return data
    images = np.asarray(as_array(data))
    matrix = as_matrix(images.reshape(len(images), math.prod(images.shape[1:])))
    return Rows.of(matrix, layout=Layout(image_shape=images.shape[1:]))


def as_matrix(data: Any) -> Matrix:
    """A 2-D real array, or a CSR matrix without duplicate entries."""
    if hasattr(data, "iloc") and data.ndim == 2 and data.size and _is_plain_frame(data):
        data = data.to_numpy()
    is_usual = type(data) is np.ndarray or (sparse.issparse(data) and data.format == "csr")
    # scikit-learn's check costs more than encoding one row.
    is_ready = is_usual and data.ndim == 2 and all(data.shape) and data.dtype.kind in "biuf"
    matrix = data if is_ready else _converted(data)
    if isinstance(matrix, np.ndarray):
        return matrix
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix if type(matrix) is sparse.csr_array else sparse.csr_array(matrix)


def _is_plain_frame(frame: Any) -> bool:
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(frame.dtypes.tolist()))


def _converted(data: Any) -> Matrix:
    if isinstance(data, str | PathLike):
        raise InputError(
            f"An estimator takes numbers, not the path {str(data)!r}. Use lowdim.fit(path) for a file, "
            "or lowdim.scan(path) for numeric shards."
        )
    try:
        matrix = check_array(as_array(data), accept_sparse="csr", ensure_all_finite=False, input_name="X")
        if matrix.dtype.kind in "Mm":
            matrix = np.where(np.isnat(matrix), np.nan, matrix.astype(np.float64))
        elif matrix.dtype.kind == "O":
            matrix = matrix.astype(np.float64)
    except (ValueError, np.exceptions.DTypePromotionError) as error:
        hint = " For a table with text or dates, use lowdim.fit." if hasattr(data, "columns") else ""
        raise InputError(f"{error}{hint}") from error
    return matrix


def as_array(data: Any) -> Any:
    """A tensor or an AnnData as an array, and masked cells as NaN. Anything else is left as it is."""
    if is_anndata(data):
        return as_rows(data).matrix()
    if is_backed_sparse_matrix(data):
        return data.to_memory()
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        data = data.detach().cpu()
        return (data.float() if data.dtype == torch.bfloat16 else data).numpy()
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    return data
