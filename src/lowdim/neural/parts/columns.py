"""What a likelihood needs to know about the columns that it models."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lowdim.core.layout import ColumnGroup, Layout
from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.linear.pca import PCA


@dataclass(frozen=True)
class Columns(Saveable):
    """Statistics of the numeric view. `unit` is the size of the error that is left to the network."""

    mean: Array
    deviation: Array
    lowest: Array
    highest: Array
    lower: Array  # the natural limits of the range, or infinity where the data shows none
    upper: Array
    unit: float
    layout: Layout

    @classmethod
    def of(cls, rows: Rows, sample: Rows, pca: PCA, error: float) -> Self:
        """`error` is the squared error per row that the network starts from."""
        lowest, highest = extremes_of(rows.numeric_view())
        values = dense(sample.numeric_view().matrix())
        lower, upper = _lower_limits(lowest, values), -_lower_limits(-highest, -values.astype(sample.dtype))
        unit = float(np.sqrt(error / len(lower)))
        return cls(pca.mean_, np.sqrt(pca.var_), lowest, highest, lower, upper, unit, rows.layout)

    def extremes(self) -> tuple[Array, Array]:
        """Each column's limits, or where it has none, the furthest that it was seen to go."""
        lower, upper = self.lower, self.upper
        return np.where(np.isfinite(lower), lower, self.lowest), np.where(
            np.isfinite(upper), upper, self.highest
        )

    def only(self, chosen: Array, groups: tuple[ColumnGroup, ...], unit: float) -> Columns:
        arrays = (self.mean, self.deviation, self.lowest, self.highest, self.lower, self.upper)
        mean, deviation, lowest, highest, lower, upper = (values[chosen] for values in arrays)
        return Columns(mean, deviation, lowest, highest, lower, upper, unit, Layout(groups))


def extremes_of(rows: Rows) -> tuple[Array, Array]:
    lowest, highest = np.full(rows.shape[1], np.inf), np.full(rows.shape[1], -np.inf)
    for block in rows.blocks():
        values = dense(block.values)
        lowest, highest = np.fmin(lowest, np.fmin.reduce(values)), np.fmax(highest, np.fmax.reduce(values))
    return np.min(rows.workers.gather(lowest), axis=0), np.max(rows.workers.gather(highest), axis=0)


def _lower_limits(lowest: Array, sample: Array) -> Array:
    """Each column's smallest value where that is a limit, and otherwise minus infinity.

    An extreme value counts as a limit if rows pile up on it, or if many columns stop at it, as
    pixels do. The smallest of some continuous values is no limit: the next row may pass it.
    """
    is_shared = (lowest == lowest.min()).sum() >= max(8, len(lowest) / 4)
    piles_up = (sample == lowest).sum(axis=0) >= max(5, len(sample) / 50)
    return np.where(piles_up & np.isfinite(lowest), lowest, lowest.min() if is_shared else -np.inf)


def is_nearly_two_valued(rows: Rows) -> bool:
    """Whether the cells are ink and paper: on two extremes, or in every column mostly near them."""
    sample = rows.sample(max(64, 2**19 // rows.shape[1]), 0)
    values = np.ma.masked_invalid(dense(sample.matrix()).astype(float))
    if not values.count() or values.min() == values.max():
        return False
    shares = (values - values.min()) / (values.max() - values.min())
    added_variance, n_levels = shares * (1 - shares), len(np.unique(shares.compressed()))
    is_inked = (
        n_levels >= 32
        and (added_variance == 0).mean(axis=0).min() > 0.1
        and (added_variance < 0.1).mean(axis=0).min() > 0.5
        and added_variance.mean() < 0.5 * shares.var(axis=0).mean()
    )
    if not (n_levels == 2 or is_inked):
        return False
    lowest, highest = extremes_of(rows)
    return bool(highest.max() - lowest.min() < 1.05 * (values.max() - values.min()))
