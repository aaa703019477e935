"""A linear way back from codes to rows. Pooling has no inverse, so this is a regression."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array

_MOST_AXES = 512
_GLITCH = 100  # times the usual size of a row


@dataclass(frozen=True)
class Readout(Saveable):
    """rows = (codes - centre) @ axes.T @ basis + mean."""

    centre: Array
    axes: Array
    basis: Array
    mean: Array

    @classmethod
    def of(cls, codes: Array, rows: Array) -> Self:
        """Regress standardised rows on the codes' principal axes, each shrunk by its share of chance."""
        sizes = np.abs(rows).mean(axis=1)
        is_usual = sizes <= _GLITCH * max(np.median(sizes), 1)  # a glitch would be all that is fitted
        codes, rows = codes[is_usual], rows[is_usual]
        centre, mean = codes.mean(axis=0, dtype=np.float64), rows.mean(axis=0)
        rows = rows - mean
        scores, spreads, axes = np.linalg.svd(codes - centre, full_matrices=False)
        count = min(int(np.sum(spreads > 1e-3 * spreads[0] + 1e-5)), len(rows) // 2, _MOST_AXES)
        basis = scores[:, :count].T @ rows
        fits = np.square(basis).sum(axis=1)
        chance = max(np.square(rows).sum() - fits.sum(), 0) / max(len(rows) - count - 1, 1)
        kept = (1 - chance / fits.clip(1e-300)).clip(0) / spreads[:count]
        return cls(centre, *(part.astype(np.float32) for part in (axes[:count], kept[:, None] * basis, mean)))

    def rows(self, codes: Array) -> Array:
        return np.asarray((codes - self.centre.astype(codes.dtype)) @ self.axes.T @ self.basis + self.mean)
