"""Learning about a fitted model from outside: rows like its data, and whether a map of it is affine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.errors import InputError
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.jobs.exporting.steps import Affine
from lowdim.linear.pca import PCA

_MOST_WEIGHTS = 2**28
_CELLS_AT_ONCE = 2**22
_FAR = 1024
_STRAIGHT = 1e-6


def likely_rows(estimator: Any, generator: np.random.Generator) -> Array:
    """Rows of the numeric view, with the means and spreads of the data as far as the model knows them."""
    if hasattr(estimator, "layers_") and hasattr(estimator.layers_[0], "layout_"):
        return likely_rows(estimator.layers_[0], generator)
    mean = np.asarray(estimator.mean_, np.float64)
    count = int(np.clip(_CELLS_AT_ONCE // len(mean), 16, 256))
    factors, variances = _spreads(estimator, mean)
    own = np.sqrt((variances - (factors**2).sum(axis=0)).clip(0))
    gaps = generator.normal(size=(count, len(factors))) @ factors
    gaps += own * generator.normal(size=gaps.shape)
    gaps[::16] *= 3  # real rows have longer tails
    return np.asarray(mean + gaps)


def _spreads(estimator: Any, mean: Array) -> tuple[Array, Any]:
    """The directions in which the data is known to vary together, and each column's variance."""
    unknown = np.empty((0, len(mean)))
    if hasattr(estimator, "space_"):
        return unknown, estimator.space_.scale**2
    if hasattr(estimator, "visible_"):
        return unknown, estimator.visible_.scale[estimator.visible_.order.argsort()] ** 2
    if isinstance(pca := getattr(getattr(estimator, "linear_", None), "pca", estimator), PCA):
        return np.sqrt(pca.explained_variance_)[:, None] * pca.components_, pca.var_
    if hasattr(estimator, "mixing_"):
        return estimator.mixing_.T / np.sqrt(max(1, estimator.mixing_.shape[1] / len(mean))), 0
    if hasattr(estimator, "var_"):
        return unknown, estimator.var_
    if hasattr(estimator, "explained_variance_"):
        return unknown, estimator.explained_variance_.sum() / len(mean)
    return unknown, np.mean(mean**2) or 1  # the others do not centre, so no offset cancels in their codes


def affine_form(apply: Callable[[Matrix], Matrix], rows: Array, *, takes_sparse: bool) -> Affine | None:
    """The map as one step, if it keeps midpoints both among these rows and far outside them."""
    centre, middles = rows.mean(axis=0), rows[:4]
    for reach in (1, _FAR):
        gaps = (middles + reach * (rows[4:8] - rows[8:12])) - middles  # as rounding leaves them
        with np.errstate(all="ignore"):
            ends = dense(apply(np.concatenate([middles - gaps, middles, middles + gaps])))
            before, between, after = np.split(ends, 3)
            if not np.abs(before + after - 2 * between).max() <= _STRAIGHT * np.abs(ends).max():
                return None
    width, length = rows.shape[1], ends.shape[1]
    if width * length > _MOST_WEIGHTS:
        raise InputError(
            f"As a dense matrix, this model has {width:,} x {length:,} weights, and the limit is "
            f"{_MOST_WEIGHTS:,}. Use fewer columns or a shorter code."
        )
    # Long strides along the axes, so that the offset's rounding is lost in them.
    sizes = np.abs(rows).max(axis=0)
    strides = _FAR * np.where(sizes > 0, sizes, sizes.max() or 1)
    axes, count = sparse.diags_array(strides, format="csr"), max(16, _CELLS_AT_ONCE // max(width, length))
    at_zero, at_centre = dense(apply(np.stack([0 * centre, centre])))
    blocks = (axes[start : start + count] for start in range(0, width, count))
    weights = np.concatenate([dense(apply(block if takes_sparse else dense(block))) for block in blocks])
    return Affine(centre, (weights - at_zero) / strides[:, None], at_centre)
