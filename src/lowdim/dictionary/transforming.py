"""scikit-learn's named algorithms, and its `transform_*` settings, which code rows unlike the fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.settings import check_choice
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.dictionary.penalty import Penalty, default_count
from lowdim.solvers.shrinking import softened

GREEDY = ("omp", "lars")
ALGORITHMS = (None, *GREEDY, "lasso_lars", "lasso_cd", "threshold")


class Transform(NamedTuple):
    algorithm: str | None
    alpha: float | None
    n_nonzeros: int | None

    def penalty(self, fitted: Penalty, usual_alpha: float, n_columns: int) -> Penalty:
        """A named algorithm ignores the other kind's setting, as in scikit-learn."""
        algorithm, alpha, count = self
        check_choice("transform_algorithm", algorithm, ALGORITHMS)
        if algorithm in GREEDY or (algorithm is None and count is not None):
            count = (fitted.count or default_count(n_columns)) if count is None else count
            return Penalty(positive=fitted.positive, count=count)
        if algorithm is None and alpha is None:
            return fitted
        if alpha is None:
            alpha = usual_alpha if fitted.is_greedy else fitted.alpha
        if algorithm == "threshold":
            return Penalty(alpha, positive=fitted.positive)
        return replace(fitted, alpha=alpha, count=None)


def named_coder(
    algorithm: str | None, atoms: Array, dtype: Any, penalty: Penalty
) -> Callable[[Matrix], Matrix] | None:
    """None for the algorithms that give the penalty's own codes."""
    if algorithm == "threshold":
        if penalty.is_greedy or penalty.ridge or penalty.forest is not None:
            raise InputError("algorithm='threshold' takes only alpha and positive. Leave the others out.")
        return partial(_thresholded, atoms.T.astype(dtype), penalty)
    if algorithm == "lars":
        if penalty.positive or penalty.error:
            raise InputError("algorithm='lars' takes only n_nonzero_coefs. For the others, use 'omp'.")
        return partial(_by_least_angles, atoms.astype(np.float64), penalty.count, dtype)
    return None


def _thresholded(columns: Array, penalty: Penalty, signals: Matrix) -> Matrix:
    signals = dense(signals).astype(columns.dtype, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):  # the caller checks the codes
        codes = softened(np.where(np.isnan(signals), 0, signals) @ columns, penalty.alpha)
    return sparse.csr_array(np.maximum(codes, 0) if penalty.positive else codes)


def _by_least_angles(atoms: Array, count: int | None, dtype: Any, signals: Matrix) -> Matrix:
    from sklearn.decomposition import sparse_encode  # it is slow to load

    signals = dense(signals).astype(np.float64)
    if np.isnan(signals).any():
        raise InputError("algorithm='lars' cannot take missing cells. Use 'omp' or 'lasso_lars'.")
    if np.isinf(signals).any():  # the caller names the cell
        return sparse.csr_array(np.full((len(signals), len(atoms)), np.nan, dtype))
    # Its tolerances are absolute, so it gets numbers near 1.
    sizes, size = np.abs(signals).max(axis=1, keepdims=True).clip(1e-300), np.abs(atoms).max() or 1.0
    codes = sparse_encode(signals / sizes, atoms / size, algorithm="lars", n_nonzero_coefs=count)
    with np.errstate(over="ignore"):
        return sparse.csr_array((codes * sizes / size).astype(dtype))


def split_by_sign(codes: Matrix) -> Matrix:
    """The positive parts, and then the negative ones."""
    halves = [(abs(codes) + codes) / 2, (abs(codes) - codes) / 2]
    return sparse.hstack(halves, format="csr") if sparse.issparse(codes) else np.hstack(halves)
