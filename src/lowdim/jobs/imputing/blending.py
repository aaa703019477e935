"""Stacking (Breiman 1996): per column, the shares of the guesses that minimise w'Gw, with w >= 0 and sum 1.

G holds the products of the guesses' errors on hidden cells. For a category that is the Brier score.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from lowdim.core.types import Array
from lowdim.jobs.imputing.guessers import NAMES

N_PARTS = 4
_BORROWED_CELLS = 30  # a column with few hidden cells leans on what suits the others
_NEEDLESS_ON_AVERAGE, _NEEDLESS_ANYWHERE = 0.01, 0.1  # rises in the squared error


@dataclass(frozen=True)
class Hidden:
    """One column's hidden cells."""

    guesses: Array  # guess x cell x target
    targets: Array
    values: Array
    parts: Array  # which of `N_PARTS` each cell's row is in
    queries: Array  # the query that each cell was hidden in

    @cached_property
    def products(self) -> Array:
        """G for each part."""
        errors = np.subtract(self.guesses, self.targets, dtype=np.float64)
        parts = (errors[:, self.parts == part].reshape(len(errors), -1) for part in range(N_PARTS))
        return np.stack([part @ part.T for part in parts])


class Blender:
    def __init__(self, columns: Sequence[Hidden], allowed: Array) -> None:
        self._columns, self.allowed = columns, allowed.copy()
        self._products = np.stack([column.products for column in columns], axis=1)
        self._counts = np.stack([np.bincount(column.parts, minlength=N_PARTS) for column in columns], axis=1)

    def shares(self, without_part: int = -1) -> Array:
        """One row per column."""
        kept = np.arange(N_PARTS) != without_part
        products, counts = self._products[kept].sum(axis=0), self._counts[kept].sum(axis=0)
        products = products[:, self.allowed][:, :, self.allowed]
        sizes = products.diagonal(axis1=1, axis2=2)
        pooled = (products / (sizes.mean(axis=1)[:, None, None] + 1e-30)).mean(axis=0)
        # Each is in units of its best guess, so that a guess which is all but exact is left undiluted.
        own = products * (counts / (sizes.min(axis=1) + 1e-12 * sizes[:, 0] + 1e-30))[:, None, None]
        shares = np.zeros((len(products), len(NAMES)))
        shares[:, self.allowed] = _on_simplex(
            own + _BORROWED_CELLS * pooled / (pooled.diagonal().min() + 1e-12)
        )
        return shares

    def drop_if_needless(self, name: str) -> None:
        """Do without a guesser that adds next to nothing, since each costs time on every row."""
        allowed, with_it = self.allowed, self._errors()
        self.allowed = allowed & (name != NAMES)
        rises = self._errors() / with_it - 1
        if rises.mean() > _NEEDLESS_ON_AVERAGE or rises.max() > _NEEDLESS_ANYWHERE:
            self.allowed = allowed

    def _errors(self) -> Array:
        """Cross-fitted, or every further guess would seem to help. An error near zero has no ratio."""
        shares = np.stack([self.shares(part) for part in range(N_PARTS)])
        errors = np.einsum("pja,pjab,pjb->j", shares, self._products, shares)
        return np.asarray(errors + 0.01 * self._products[:, :, 0, 0].sum(axis=0) + 1e-30)

    def cross_fitted(self) -> list[Array]:
        """Each column's blended guesses, by shares that were fitted without the cell's own row."""
        shares = np.stack([self.shares(part) for part in range(N_PARTS)], axis=1)
        return [
            np.einsum("ia,ait->it", own[column.parts], column.guesses)
            for column, own in zip(self._columns, shares, strict=True)
        ]


def _on_simplex(products: Array) -> Array:
    """With R'R = G, the non-negative u that is best for |Ru|^2 + (sum u - 1)^2 is a multiple of w."""
    variances, axes = np.linalg.eigh(products)
    best = products.diagonal(axis1=1, axis2=2).min(axis=1, keepdims=True)
    roots = np.sqrt(variances.clip(0) / (best + 1e-30) + 1e-6)[:, :, None] * axes.mT
    ones, wanted = np.ones((1, products.shape[1])), np.eye(products.shape[1] + 1)[-1]
    shares = np.array([nnls(np.vstack([root, ones]), wanted, maxiter=200)[0] for root in roots])
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
