"""The cell and feature annotations of an AnnData or 10x Genomics matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lowdim.core.rows import Rows

CODES_KEY = "X_lowdim"  # in obsm
LIBRARY_SIZE_KEY = "lowdim_library_size"  # in obs


@dataclass(frozen=True)
class Annotations:
    """They are never fitted or saved. An .h5ad output is their container plus the results."""

    rows: Rows  # the matrix as stored, before any features are selected
    element: str  # its path in the container: "X", "raw/X", "layers/NAME" or "obsm/NAME"
    obs: dict[str, Any]  # pandas Series by name, so that only the columns in use are converted
    var: dict[str, Any]  # those of the columns "feature_types", "gene_ids" and "gene_symbols" that exist
    get_container: Callable[[], Any]  # returns an AnnData or the path of an .h5ad file
