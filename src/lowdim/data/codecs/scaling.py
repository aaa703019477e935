"""Putting a table's numbers on one scale, so that no column outweighs the rest by its units or tails."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.data.codecs.bending import centred, choose_bends

_LEAST_SHARING_COLUMNS = 32
_SCREENED_ROWS = 8


@dataclass(frozen=True)
class Extent(Saveable):
    """Per column, over all rows."""

    lowest: Array
    highest: Array
    is_whole: Array
    n_observed: Array

    @classmethod
    @np.errstate(invalid="ignore")  # a binary file may hold a signalling NaN
    def of(cls, values: Array) -> Self:
        gaps = np.isnan(values)
        # The first rows rule out most columns of measurements.
        is_whole = (
            (values[:_SCREENED_ROWS] == np.rint(values[:_SCREENED_ROWS])) | gaps[:_SCREENED_ROWS]
        ).all(axis=0)
        candidates = values if is_whole.all() else values[:, is_whole]
        is_whole[is_whole] = ((candidates == np.rint(candidates)) | np.isnan(candidates)).all(axis=0)
        lowest, highest = (extreme.reduce(values).astype(np.float64) for extreme in (np.fmin, np.fmax))
        n_missing = gaps.sum(axis=0) if gaps.any() else np.zeros(values.shape[1], np.int64)
        return cls(lowest, highest, is_whole, len(values) - n_missing)

    def joined(self, other: Extent | None) -> Extent:
        if other is None:
            return self
        lowest, highest = np.fmin(self.lowest, other.lowest), np.fmax(self.highest, other.highest)
        return Extent(lowest, highest, self.is_whole & other.is_whole, self.n_observed + other.n_observed)

    def is_one_measurement(self, columns: Array) -> bool:
        """Whether these are many columns of similar range, like pixels, spectra or embeddings."""
        ranges = (self.highest - self.lowest)[columns]
        ranges = ranges[ranges > 0]
        if len(ranges) < _LEAST_SHARING_COLUMNS:
            return False
        return bool(np.quantile(ranges, 0.1 if len(ranges) < 256 else 0.5) > ranges.max() / 10)


@dataclass(frozen=True)
class Scaling(Saveable):
    """(bent(x) - mean) / deviation, where bent(x) is asinh((x - origin) / bend), or x if `bend` is 0.

    asinh is linear near the origin and logarithmic far from it, so it tames skew and heavy tails and
    yet takes zeros and negative values. Past the range that was fitted it goes on as a straight line,
    so that a reconstruction which overshoots is not blown up exponentially.
    """

    origin: Array
    bend: Array
    mean: Array
    deviation: Array
    extent: Extent

    @classmethod
    def fit(cls, sample: Array, extent: Extent, scaled: Array, bendable: Array) -> Self:
        """Standardise the `scaled` columns, after bending those of the `bendable` ones that need it."""
        columns = np.array(sample.T, np.float64, order="C")
        origin, bend = np.zeros((2, len(columns)))
        origin[bendable & scaled], bend[bendable & scaled] = choose_bends(columns[bendable & scaled])
        mean, deviation = np.zeros(len(bend)), np.ones(len(bend))
        cls(origin, bend, mean, deviation, extent)._bend(columns.T)
        gaps, mean[scaled], count = centred(columns[scaled])
        deviation[scaled] = np.sqrt(np.vecdot(gaps, gaps) / count)
        # A column that the sample shows as constant is scaled by its whole range, if it has one.
        flat = scaled & ~(deviation > 1e-14 * np.abs(mean))
        mean[flat], deviation[flat] = extent.lowest[flat], (extent.highest - extent.lowest)[flat]
        return cls(origin, bend, mean, np.where(deviation > 0, deviation, 1), extent)

    @cached_property
    def is_identity(self) -> bool:
        return not (self.bend.any() or self.mean.any() or (self.deviation != 1).any())

    @np.errstate(over="ignore", invalid="ignore")  # an estimator names the cell that has overflowed
    def apply(self, values: Array) -> Array:
        """Scale `values` in place."""
        if not self.is_identity:
            self._bend(values)
            values -= self.mean
            values /= self.deviation
        return values

    def undo(self, scaled: Array) -> Array:
        """The values lie column by column, as a table needs them."""
        values = np.array(scaled, np.float64, order="F")
        values *= self.deviation
        values += self.mean
        bent, ends, slopes = self._curves
        inside = (curved := values[:, bent]).clip(*np.arcsinh(ends))
        ratios = np.sinh(inside) + (curved - inside) / np.where(curved < inside, *slopes)
        values[:, bent] = ratios * self.bend[bent] + self.origin[bent]
        return values

    def _bend(self, values: Array) -> None:
        bent, ends, slopes = self._curves
        inside = (ratios := (values[:, bent] - self.origin[bent]) / self.bend[bent]).clip(*ends)
        values[:, bent] = np.arcsinh(inside) + (ratios - inside) * np.where(ratios < inside, *slopes)

    @cached_property
    def _curves(self) -> tuple[Array, Array, Array]:
        """The bent columns, the ratios at which each goes straight, and its slopes there."""
        bent = np.flatnonzero(self.bend)
        ends = (np.array([self.extent.lowest, self.extent.highest])[:, bent] - self.origin[bent]) / self.bend[
            bent
        ]
        return bent, ends, 1 / np.hypot(1, ends)
