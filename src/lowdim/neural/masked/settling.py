"""A last, linear step in filling gaps. The hidden cells z_h of a standardised row z minimise

    z' Q z + trust * |z_h - the network's guess|^2,   where Q is the precision of probabilistic PCA.

Scattered cells are pinned down by Q, which a network takes long to match. Within a large gap Q says
little, and the guess stands.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lowdim.core.types import Array
from lowdim.linear.pca import PCA
from lowdim.neural.parts.columns import Columns

_MOST_AXES = 128
_RIDGE = 0.01  # of a column's variance
_STEPS = 16  # fixed, so that a row's result does not depend on its neighbours
_TRUSTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


@dataclass(frozen=True)
class Settler:
    """Q = I - axes' diag(shares) axes."""

    columns: Columns
    axes: Array
    shares: Array
    trust: float

    @classmethod
    def fit(
        cls, columns: Columns, rows: Array, held: Array, hidden: Array, guess: Callable[[Array], Array]
    ) -> Self | None:
        """With the trust that best fills the `hidden` cells of `held`, or None if the guess alone is best."""
        points = _standardised(guess(rows) if np.isnan(rows).any() else rows, columns)
        if not np.ptp(points, axis=0).any():
            return None
        pca = PCA(min(_MOST_AXES, points.shape[1], len(points) // 2), tol=0.01, verbose=False).fit(points)
        ridge = _RIDGE * pca.var_.mean()
        shares = (1 - (pca.noise_variance_ + ridge) / (pca.explained_variance_ + ridge)).clip(0)
        blank = cls(columns, pca.components_.astype(np.float32), shares.astype(np.float32), 0)
        gaps, truth = hidden | np.isnan(held), _standardised(held, columns)
        guessed = guess(np.where(gaps, np.nan, held))

        def error(settler: Self | None) -> float:
            filled = settler(guessed, gaps) if settler else guessed
            return float(np.nansum((_standardised(filled, columns) - truth) ** 2))

        return min([None, *(replace(blank, trust=trust) for trust in _TRUSTS)], key=error)

    def settings(self) -> dict[str, Any]:
        """All but the columns, which the model saves anyway."""
        return {"axes": self.axes, "shares": self.shares, "trust": self.trust}

    def __call__(self, guessed: Array, gaps: Array) -> Array:
        """By conjugate gradients from the guess, for all rows at once."""
        points = _standardised(guessed, self.columns)
        axes = self.axes.astype(points.dtype, copy=False)

        def times_q(values: Array) -> Array:
            return np.asarray((values - (values @ axes.T * self.shares) @ axes) * gaps)

        change, residual = np.zeros_like(points), -times_q(points)
        direction, size = residual, np.vecdot(residual, residual)[:, None]
        for _ in range(_STEPS):
            pushed = times_q(direction) + self.trust * direction
            step = size / (np.vecdot(direction, pushed)[:, None] + 1e-20)
            change, residual = change + step * direction, residual - step * pushed
            earlier, size = size, np.vecdot(residual, residual)[:, None]
            direction = residual + size / (earlier + 1e-20) * direction
        settled = (guessed + change * _spreads(self.columns)).clip(self.columns.lower, self.columns.upper)
        return np.where(gaps, settled.astype(guessed.dtype), guessed)


def _spreads(columns: Columns) -> Array:
    """Pixels share their units."""
    return np.full(len(columns.mean), columns.unit) if columns.layout.picture else columns.deviation


def _standardised(rows: Array, columns: Columns) -> Array:
    spreads = _spreads(columns)
    return np.asarray((rows - columns.mean) / np.where(spreads > 0, spreads, np.inf), rows.dtype)
