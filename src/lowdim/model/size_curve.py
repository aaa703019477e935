"""The length of the code, from how well a hidden cell is predicted by the rest of its row.

Under probabilistic PCA with precision P, hiding the cells B of a centred row x leaves the error
inverse(P[B, B]) (x P)[B]. So every cell is hidden in turn, at every length, from one PCA.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.evidence import standard_error
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.linear.pca import PCA
from lowdim.model.summary import SizeCurve

_LONGEST = 128
_MOST_CELLS = 2**24
_MOST_HELD_CELLS = 2**21
_USEFUL_SHARE = 0.9


def size_curve(splits: Sequence[tuple[Rows, Rows]], settings: dict[str, Any]) -> SizeCurve:
    """Return the curve over the held-out rows of all `splits`, each a (training, held-out) pair."""
    fitted = []
    for index, (training, held) in enumerate(splits):
        try:
            fitted.append(_fit_scorer(training, held, settings))
        except InputError:  # one fold may hold out the only row that differs
            if not fitted and index == len(splits) - 1:
                raise
    max_sizes, variances, scorers = zip(*fitted, strict=True)
    mean_variance = np.concatenate(variances).mean() or 1

    @cache
    def compute_errors(size: int) -> Array:
        return np.asarray(np.concatenate([score(size) for score in scorers]) / mean_variance)

    curve = _curve(sizes := _sizes(min(max_sizes)), compute_errors)
    if curve.is_still_falling:
        return curve
    last_stride = np.arange(sizes[sizes < curve.chosen].max(initial=1), curve.chosen)
    return _curve(np.union1d(sizes, last_stride), compute_errors)


def _fit_scorer(
    training: Rows, held: Rows, settings: dict[str, Any]
) -> tuple[int, Array, Callable[[int], Array]]:
    """Return the largest size, each held-out row's variance, and a function from a size to their errors."""
    layout, width = training.layout, training.layout.width or training.shape[1]
    if not training.source.is_sparse:
        training = training.sample(max(1000, _MOST_CELLS // width), 0)
    rows = replace(training.numeric_view(), names=None)
    view = dense(held.sample(max(50, _MOST_HELD_CELLS // width), 0).numeric_view().matrix()).astype(float)
    is_seen = ~np.isnan(view)
    if rows.has_missing_cells():
        filler = PCA("auto", tol=0.01, **settings).fit(rows)
        rows, view = Rows.of(filler.filled(rows.matrix().astype(float))), filler.filled(view)
    # A code as long as the row is no code. Each category counts once, however many labels it has.
    longest = max(1, min(_LONGEST, training.shape[1] - 1, rows.shape[0] - 2))
    pca = PCA(longest, tol=1e-3, **settings).fit(rows)
    unit = np.sqrt(pca.var_.sum())
    gaps = np.nan_to_num(view - pca.mean_) / unit
    codes, variances = gaps @ pca.components_.T, pca.explained_variance_ / unit**2

    def compute_errors(size: int) -> Array:
        misses = _misses(gaps, codes[:, :size], pca.components_[:size], variances[:size], layout)
        return np.asarray(np.square(misses * is_seen).sum(axis=1))

    return max(1, min(longest, pca.rank_)), np.square(gaps * is_seen).sum(axis=1), compute_errors


def _curve(sizes: Array, errors_at: Callable[[int], Array]) -> SizeCurve:
    per_row = [errors_at(size) for size in sizes.tolist()]
    errors, spreads = np.mean(per_row, axis=1), np.array([standard_error(each) for each in per_row])
    best = int(errors.argmin())

    def shortest(slack: float) -> int:
        return int(sizes[np.argmax(errors <= errors[best] + slack + 1e-6)])

    # A few odd rows can make the standard error larger than the whole gain.
    dispensable = (1 - _USEFUL_SHARE) * max(1 - errors[best], 0)
    chosen = shortest(min(spreads[best], dispensable))
    is_falling = bool(chosen > _LONGEST / 2 and sizes[best] == _LONGEST)
    return SizeCurve(sizes, errors, spreads, shortest(dispensable) if is_falling else chosen, is_falling)


def _sizes(longest: int) -> Array:
    """Every length up to 32, and then ever longer strides."""
    return np.unique(np.minimum([*range(1, 33), 36, 40, 48, 56, 64, 80, 96, 112, _LONGEST], longest))


def _misses(gaps: Array, codes: Array, axes: Array, variances: Array, layout: Layout) -> Array:
    """The error in each cell when it is hidden. The one-hot cells of a category are hidden together."""
    noise = max((1 - variances.sum()) / max(axes.shape[1] - len(axes), 1), 1e-10 * variances[0])
    shrunk = axes * np.maximum(1 - noise / variances, 0)[:, None]
    pulls = gaps - codes @ shrunk
    misses = pulls / (1 - np.einsum("ij,ij->j", axes, shrunk))
    for group, _, at in layout.spans():
        if group.kind == "category":  # by Woodbury's identity, since there may be thousands of labels
            inner = np.eye(len(axes)) - shrunk[:, at] @ axes[:, at].T
            misses[:, at] = pulls[:, at] + pulls[:, at] @ axes[:, at].T @ np.linalg.solve(
                inner, shrunk[:, at]
            )
    return np.asarray(misses)
