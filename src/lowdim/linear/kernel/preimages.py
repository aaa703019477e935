"""From codes back to rows, by regression on the training rows (Bakir, Weston and Schoelkopf 2004).

The map is linear, which is exact for the linear kernel, plus a Gaussian kernel ridge regression on the
codes. Generalised cross-validation picks the ridges and the width (Golub, Heath and Wahba 1979).
Noisy rows are its targets, so it would learn the noise too: both are therefore kept on the smooth side.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.splitting import find_distinct_indices
from lowdim.core.types import Array, Matrix
from lowdim.linear.kernel.basis import Basis
from lowdim.linear.kernel.choosing import default_gamma
from lowdim.linear.kernel.functions import Kernel, Points, squared_lengths
from lowdim.solvers.operators import DOUBLE

MOST_ROWS = 10_000
_MOST_CENTRES = 1024
_MOST_COEFFICIENTS = 2**24
_NARROWINGS = (0.25, 1, 4, 16, 64, 256)
_WORTH_NARROWING = 0.005  # of the variance
# Ridges in units of one row's weight. With less, the map copies noise and swings wildly between rows.
_LEAST_FOR_LINE, _LEAST_FOR_CURVE = 3.0, 0.5
_EXACT = 1e-11


@dataclass(frozen=True, eq=False)
class Preimages(Saveable):
    """rows = intercept + codes @ slopes + kernel(codes, centres) @ heights."""

    intercept: Array
    slopes: Array
    kernel: Kernel | None = None
    centres: Array | None = None
    heights: Array | None = None

    @classmethod
    def learn(cls, codes: Array, rows: Matrix, alpha: float | None) -> Self:
        distinct = find_distinct_indices(rows)  # a copy would predict the row that cross-validation omits
        codes, rows = codes[distinct], rows[distinct]
        rows, n_rows, code_mean = rows.astype(np.float64), len(codes), codes.mean(axis=0)
        codes, mean = codes - code_mean, np.asarray(rows.mean(axis=0)).ravel()
        if sparse.issparse(rows):  # centred features need no centred targets
            scatter = squared_lengths(rows).sum() - n_rows * mean @ mean
        else:
            rows -= mean
            scatter = squared_lengths(rows).sum()
        start, cross = _Fit(np.inf, scatter, 1), codes.T @ rows
        line = _ridge(codes, cross, start, alpha or 0, is_fixed=True)
        if alpha is None and line.fit.error > _EXACT * scatter:
            line = _ridge(
                codes, cross, start, _LEAST_FOR_LINE * squared_lengths(codes).mean(), is_fixed=False
            )
        best, score = cls(mean - code_mean @ line.coefficients, line.coefficients), line.fit.score
        if line.fit.error <= _EXACT * scatter:
            return best

        count = min(_MOST_CENTRES, max(16, _MOST_COEFFICIENTS // rows.shape[1]))
        centres = Rows.of(codes).sample(count, 0).matrix()
        gamma = default_gamma("rbf", centres[:: -(-len(centres) // 256)], squared_lengths(codes).mean())
        for narrowing in _NARROWINGS:
            kernel = Kernel("rbf", gamma * narrowing, centre=code_mean, rounding=1e-9)
            basis, _ = Basis.of(kernel, centres + code_mean, DOUBLE)
            features = basis.coordinates(basis.similarities(basis.points(codes + code_mean)))
            feature_mean = features.mean(axis=0)
            # Taking out of the features what the line can do makes the two regressions one.
            leaning = line.inverse @ (codes.T @ features)
            features -= feature_mean + codes @ leaning
            cross = features.T @ rows - features.T @ codes @ line.coefficients
            curve = _ridge(
                features,
                cross,
                line.fit,
                _LEAST_FOR_CURVE if alpha is None else alpha,
                is_fixed=alpha is not None,
            )
            if narrowing > 1 and curve.fit.score > score - _WORTH_NARROWING * scatter:
                break
            if curve.fit.score < score:
                slopes, score = line.coefficients - leaning @ curve.coefficients, curve.fit.score
                intercept = mean - code_mean @ slopes - feature_mean @ curve.coefficients
                best = cls(intercept, slopes, kernel, basis.rows, basis.whitener @ curve.coefficients)
        return best

    @cached_property
    def _points(self) -> Points:
        assert self.kernel is not None
        return self.kernel.points(self.centres, DOUBLE)

    def of(self, codes: Array) -> Array:
        rows = codes.astype(np.float64) @ self.slopes + self.intercept
        if self.kernel is not None:
            rows += self.kernel.between(self.kernel.points(codes, DOUBLE), self._points) @ self.heights
        return np.asarray(rows, codes.dtype)


class _Fit(NamedTuple):
    score: float  # the cross-validated error
    error: float  # on the training rows
    freedom: float  # the degrees used up


class _Ridge(NamedTuple):
    fit: _Fit
    inverse: Array  # of the features' Gram matrix plus the ridge
    coefficients: Array


def _ridge(features: Array, cross: Array, before: _Fit, least: float, *, is_fixed: bool) -> _Ridge:
    """Regress what is left `before` on the features, given their `cross` products with it.

    The ridge is `least`, or unless it `is_fixed` the best one above that.
    """
    values, axes = np.linalg.eigh(features.T @ features)
    values, along = np.maximum(values, 0), axes.T @ cross
    ridges = max(least, 1e-14 * (values[-1] or 1)) * 2.0 ** np.arange(1 if is_fixed else 24)[:, None]
    gains = (values + 2 * ridges) / (values + ridges) ** 2 @ squared_lengths(along)
    errors = np.maximum(before.error - gains, 1e-13 * before.error)
    freedoms = before.freedom + (values / (values + ridges)).sum(axis=1)
    scores = errors / np.maximum(1 - freedoms / len(features), 1e-3) ** 2
    best = int(scores.argmin())
    shrunk = axes / (values + ridges[best])
    return _Ridge(_Fit(scores[best], errors[best], freedoms[best]), shrunk @ axes.T, shrunk @ along)
