"""The noise that a denoising autoencoder learns to undo (Vincent et al. 2010)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import pdist, squareform

from lowdim.core.errors import InputError
from lowdim.core.model_file import Saveable
from lowdim.core.settings import check_number
from lowdim.core.types import Array
from lowdim.neural.parts.columns import Columns

Corrupt = Callable[[Array, np.random.Generator], Array]

_USUAL_SHARES = {"masking": 0.25, "salt-and-pepper": 0.1, "swap": 0.15}
_LEAST_NOISE = 0.15  # of a typical column's deviation
KINDS = ("auto", "gaussian", *_USUAL_SHARES)


@dataclass(frozen=True)
class Corruption(Saveable):
    """`level` is the standard deviation of Gaussian noise, or else the share of the cells that are hit."""

    kind: str | Corrupt
    level: float

    @classmethod
    def chosen(cls, kind: str | Corrupt, level: float | None, sample: Array, columns: Columns) -> Self:
        if kind == "auto":
            kinds = {group.kind for group in columns.layout.groups} - {"real"}
            kind = "masking" if columns.layout.is_counts else "swap" if kinds else "gaussian"
        if callable(kind):
            return cls(kind, 0.0)
        if kind == "gaussian":
            return cls(kind, _gap_between_rows(sample, columns) if level is None else float(level))
        return cls(
            kind, check_number(f"The noise of {kind!r}, a share,", level or _USUAL_SHARES[kind], below=1)
        )

    def __call__(
        self, view: Array, columns: Columns, generator: np.random.Generator, *, is_batch: bool = True
    ) -> Array:
        """A corrupted copy of rows in the numeric view. The cells of one category are hit together.

        Swap noise takes its cells from the other rows, if they are a random batch, or else from made-up ones.
        """
        if callable(self.kind):
            noisy = np.asarray(self.kind(view.copy(), generator), dtype=view.dtype)
            if noisy.shape != view.shape:
                raise InputError(f"corruption was given shape {view.shape}, but returned {noisy.shape}.")
            return noisy
        if self.kind == "gaussian":
            noisy = generator.standard_normal(view.shape, np.float32).astype(view.dtype, copy=False)
            noisy *= self.level
            noisy += view
            return noisy

        lots = generator.random((len(view), columns.layout.n_stored or view.shape[1]), np.float32)
        lots = columns.layout.per_viewed_column(lots)
        if self.kind == "masking":
            has_zero = (columns.lowest <= 0) & (columns.highest >= 0)
            return np.where(lots < self.level, np.where(has_zero, 0, columns.mean).astype(view.dtype), view)
        # Given that a cell is hit, its lot is still uniform, and picks the replacement.
        noisy, (rows, cells) = view.copy(), np.nonzero(lots < self.level)
        picks = lots[rows, cells] / self.level
        if self.kind == "swap":
            donors = view if is_batch else _made_up_rows(columns, generator)
            noisy[rows, cells] = donors[
                np.minimum(picks * len(donors), len(donors) - 1).astype(np.intp), cells
            ]
        else:
            pepper, salt = columns.extremes()
            noisy[rows, cells] = np.where(picks < 0.5, pepper[cells], salt[cells])
        return noisy


def _made_up_rows(columns: Columns, generator: np.random.Generator, count: int = 64) -> Array:
    """Independent cells with each column's mean, range and shares of categories."""
    rows = generator.normal(columns.mean, columns.deviation, (count, len(columns.mean)))
    rows = rows.clip(columns.lowest, columns.highest)
    for group, _, at in columns.layout.spans():
        means = columns.mean[at].clip(1e-12)
        if group.levels:
            rows[:, at] = generator.multinomial(1, means / means.sum(), count)
        elif group.kind == "binary":
            rows[:, at] = generator.random((count, group.size)) < means
    return rows


def _gap_between_rows(sample: Array, columns: Columns) -> float:
    """The median distance per column from each of a hundred rows to the nearest that differs from it.

    Rows along a curve lie far closer together than its turns do, so there is a floor.
    """
    deviation = np.sqrt(np.mean(columns.deviation**2))
    gaps = np.nan_to_num((sample[:: -(-len(sample) // 100)] - columns.mean) / deviation)
    distances = squareform(pdist(gaps))
    distances[distances == 0] = np.inf
    typical = np.median(distances.min(axis=1)) / np.sqrt(gaps.shape[1])
    return float(deviation * (max(typical, _LEAST_NOISE) if np.isfinite(typical) else 1))
