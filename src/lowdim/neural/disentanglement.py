"""The mutual information gap (Chen et al. 2018), from histograms as in Locatello et al. 2019."""

from typing import Any

import numpy as np
from sklearn.metrics import mutual_info_score

from lowdim.core.errors import InputError
from lowdim.core.types import Array

_BINS = 20


def mutual_information_gap(codes: Array, factors: Any) -> float:
    """The mean over factors of (the best unit's information about it - the second best's) / its entropy."""
    columns = np.asarray(factors)
    columns = columns[:, None] if columns.ndim == 1 else columns
    if columns.ndim != 2 or len(columns) != len(codes):
        raise InputError(
            f"factors must have one row for each of the {len(codes):,} rows, not shape {columns.shape}."
        )
    units = [np.digitize(unit, np.histogram_bin_edges(unit, _BINS)[1:-1]) for unit in codes.T]
    gaps = []
    for index, column in enumerate(columns.T):
        levels = _levels(column, index)
        shared = sorted([0.0, *(mutual_info_score(levels, unit) for unit in units)])
        gaps.append((shared[-1] - shared[-2]) / mutual_info_score(levels, levels))
    return float(np.mean(gaps))


def _levels(column: Array, index: int) -> Array:
    values, levels = np.unique(column, return_inverse=True)
    if len(values) < 2 or (values != values).any():
        raise InputError(f"Factor {index} (counting from 0) is constant or has missing values. Leave it out.")
    if len(values) <= 2 * _BINS or column.dtype.kind not in "iuf":
        return levels
    return np.digitize(levels, np.quantile(levels, np.linspace(0, 1, _BINS + 1)[1:-1]))
