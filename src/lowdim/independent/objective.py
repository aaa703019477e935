"""The objective of ICA on whitened rows x, as a function of the unmixing matrix W, with sources y = W x.

orthogonal   the sum of s_i E G_i(y_i), over rotations. Its stationary points are FastICA's.
free         the sum of E (y_i^2 / 2 + s_i G_i(y_i)), less log |det W|. This is extended Infomax.

Each sign s_i is the one that makes the source a minimum. Steps and gradients are relative: W becomes
(I + step) W, to first order (Ablin, Cardoso and Gramfort 2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from lowdim.core.rows import Block, Rows
from lowdim.core.sources import MatrixSource
from lowdim.core.types import Array
from lowdim.independent.contrasts import Contrast
from lowdim.independent.whitened import cached_rows
from lowdim.solvers.shrinking import nearest_orthonormal

_SLAB_ROWS = 128  # OpenBLAS skips its repacking for products of under a million terms
_FEW_SOURCES = 12
_LEAST_CURVATURE = 0.01
_LONGEST_STEP = 1.0


@dataclass(frozen=True)
class Objective:
    rows: Rows  # whitened, or a sample of whitened rows
    contrasts: Sequence[Contrast]  # one for each source
    is_orthogonal: bool
    is_sample: bool

    @cached_property
    def _block_rows(self) -> int:
        """Small enough for the cache, in an even number of equal blocks."""
        count = -(-self.rows.shape[0] // cached_rows(self.rows))
        size = -(-self.rows.shape[0] // (count + count % 2 * (count > 1)))
        return size + -size % _SLAB_ROWS

    @cached_property
    def covariance(self) -> Array:
        if not self.is_sample:
            return np.eye(self.rows.shape[1])
        return self.rows.sum(lambda block: [block.values.T @ block.values])[0] / self.rows.shape[0]

    @cached_property
    def _blocks(self) -> list[Block] | None:
        """Cut once, if they are only views."""
        is_viewed = isinstance(self.rows.source, MatrixSource)
        return list(self.rows.blocks(self._block_rows)) if is_viewed else None

    @cached_property
    def _groups(self) -> list[tuple[Contrast, slice]]:
        runs = groupby(range(len(self.contrasts)), self.contrasts.__getitem__)
        return [(contrast, slice(ids[0], ids[-1] + 1)) for contrast, run in runs if (ids := list(run))]

    def _derivatives(self, sources: Array) -> tuple[Array, Array]:
        bends = np.empty(len(sources))
        for contrast, group in self._groups:
            own = sources[group]
            slopes, bends[group] = contrast(own)
            if slopes is not own:
                own[:] = slopes
        return sources, bends

    def measure(self, unmixing: Array) -> tuple[Array, Array]:
        """E G'(y) y' and E G''(y), from one pass."""
        rounded = np.ascontiguousarray(unmixing.T, self.rows.dtype)

        def sums(block: Block) -> list[Any]:
            values, count = block.values, len(rounded)
            if count < _FEW_SOURCES:  # sums over short rows are slow, so each source gets a row
                slopes, bends = self._derivatives(rounded.T @ values.T)
                return [slopes @ values, bends * len(values)]
            is_in_slabs = count**2 * _SLAB_ROWS < 10**6 and len(values) % _SLAB_ROWS == 0
            slabs = values.reshape(-1, _SLAB_ROWS if is_in_slabs else len(values), count)
            slopes, bends = self._derivatives((slabs @ rounded).reshape(-1, count).T)
            return [(slopes.T.reshape(slabs.shape).mT @ slabs).sum(axis=0), bends * len(values)]

        products, bends = self.rows.sum(sums, self._block_rows, self._blocks)
        return products @ unmixing.T / self.rows.shape[0], bends / self.rows.shape[0]


class Unmixing:
    """The objective as seen from one matrix."""

    def __init__(self, objective: Objective, matrix: Array, earlier: Unmixing | None = None) -> None:
        self.objective, self.matrix = objective, matrix
        self._products, self._bends = objective.measure(matrix)
        self._covariance = matrix @ objective.covariance @ matrix.T
        self._peakedness = self._bends * self._covariance.diagonal() - self._products.diagonal()
        self._n_flips: Array = earlier._n_flips if earlier else np.zeros(len(matrix))
        self._adopt(earlier._signs if earlier else np.where(self._peakedness < 0, -1.0, 1.0))

    def _adopt(self, signs: Array) -> None:
        self._signs, products = signs, self._products
        if not self.objective.is_orthogonal:
            self.gradient = signs[:, None] * products + self._covariance - np.eye(len(signs))
            return
        # A sample's sources are slightly correlated, and that share of the products would only be noise.
        products = signs[:, None] * (products - self._bends[:, None] * self._covariance)
        self.gradient = (products - products.T) / 2

    def revise(self) -> bool:
        # A source that is all but Gaussian could flip for ever, so each flip makes its next one harder.
        flips = self._signs * self._peakedness < -1e-5 * self._n_flips**2
        if flips.any():
            self._n_flips = self._n_flips + flips
            self._adopt(np.where(flips, -self._signs, self._signs))
        return bool(flips.any())

    def newton_step(self, gradient: Array) -> Array:
        """With independent sources, the Hessian couples each entry only to its mirror image."""
        if self.objective.is_orthogonal:
            sizes = np.abs(self._peakedness)
            return np.asarray(gradient / np.maximum(np.add.outer(sizes, sizes) / 2, _LEAST_CURVATURE))
        own = np.outer(1 + self._signs * self._bends, self._covariance.diagonal())
        lowest = (own + own.T) / 2 - np.sqrt((own - own.T) ** 2 / 4 + 1)
        own += np.maximum(_LEAST_CURVATURE - lowest, 0)
        step = (gradient * own.T - gradient.T) / (own * own.T - 1)
        np.fill_diagonal(step, gradient.diagonal() / 2)
        return np.asarray(step)

    def fixed_point_turn(self) -> Array:
        """The rotation by which FastICA would go on from here (Hyvärinen 1999)."""
        rows = self._products - self._bends[:, None] * self._covariance
        return nearest_orthonormal(np.where(self._peakedness < 0, 1.0, -1.0)[:, None] * rows)

    def longest(self, direction: Array) -> float:
        return _LONGEST_STEP / max(float(np.sqrt((direction**2).sum(axis=1).max())), 1e-300)

    def move(self, step: Array) -> Unmixing:
        # Cayley's transform: the exponential to second order, and a rotation for a skew-symmetric step.
        matrix = np.linalg.solve(np.eye(len(step)) - step / 2, self.matrix + step @ self.matrix / 2)
        return Unmixing(self.objective, self.objective.rows.workers.decide(matrix), self)
