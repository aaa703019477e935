"""Probabilistic PCA of complete rows: the Gaussian with given variances on some axes, and noise off them.

Orthonormal axes give its inverse and its determinant in closed form. `probabilistic` handles gaps.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear.probabilistic import GaussianFactors


@dataclass(frozen=True)
class Density:
    factors: GaussianFactors
    axes: Array
    variances: Array

    @classmethod
    def of(cls, mean: Array, axes: Array, variances: Array, noise: float) -> Self:
        noise = noise if len(axes) < len(mean) else variances[-1]
        factors = GaussianFactors.from_axes(mean, axes, variances, noise)
        return cls(factors, axes, np.maximum(variances, factors.noise))

    @property
    def _n_noisy(self) -> int:
        return len(self.factors.mean) - len(self.axes)

    @cached_property
    def _bears_float32(self) -> bool:
        largest, noise = (
            self.variances.max(initial=0) + np.square(self.factors.mean).max(),
            self.factors.noise,
        )
        return bool(1e-12 < noise < 1e12 and largest < 1e4 * noise)

    @cached_property
    def _in_float32(self) -> tuple[Array, Array]:
        return self.factors.mean.astype(np.float32), self.axes.astype(np.float32)

    def covariance(self) -> Array:
        return self._matrix(self.variances, self.factors.noise)

    def precision(self) -> Array:
        return self._matrix(1 / self.variances, 1 / self.factors.noise)

    def _matrix(self, on_axes: Array, off_axes: float) -> Array:
        off_axes *= bool(self._n_noisy)
        matrix = (self.axes.T * (on_axes - off_axes)) @ self.axes
        matrix.flat[:: len(matrix) + 1] += off_axes
        return np.asarray(matrix)

    def log_likelihood(self, values: Matrix) -> Array:
        """Of each row's observed cells. It is not finite for a row with an infinite cell."""
        values, noise = dense(values), self.factors.noise
        is_single = values.dtype == np.float32 and self._bears_float32
        mean, axes = self._in_float32 if is_single else (self.factors.mean, self.axes)
        with np.errstate(all="ignore"):
            gaps = values - mean
            codes = gaps @ axes.T
            distances = np.square(codes, dtype=np.float64) @ (1 / self.variances)
            if self._n_noisy:
                gaps -= codes @ axes
                distances += np.vecdot(gaps, gaps).astype(np.float64) / noise
        volume = np.log(2 * np.pi * self.variances).sum() + self._n_noisy * np.log(2 * np.pi * noise)
        likelihoods = -(distances + volume) / 2
        doubtful = np.flatnonzero(~np.isfinite(likelihoods))  # a gap, or an overflow of float32
        if len(incomplete := doubtful[~np.isinf(values[doubtful]).any(axis=1)]):
            likelihoods[incomplete] = self.factors.log_likelihood(values[incomplete])
        return np.asarray(likelihoods)
