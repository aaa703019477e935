"""Which unit stands for each column of the data, and in what scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.generative.boltzmann.units import Units
from lowdim.linear.pca import PCA
from lowdim.neural.parts.columns import Columns, is_nearly_two_valued
from lowdim.neural.parts.likelihoods import zero_and_span

_LEAST_NOISE, _FURTHEST_STATE = 0.1, 16
_LEFT_BY_ONE_BIT = 0.4  # a little over what the sign of a Gaussian leaves of its variance


@dataclass(frozen=True)
class Visible(Saveable):
    """Unit j is (column `order[j]` - `zero[j]`) / `scale[j]`. A Gaussian unit's scale is its noise."""

    order: Array
    zero: Array
    scale: Array
    n_gaussian: int
    levels: tuple[int, ...]
    lower: Array  # the columns' natural limits
    upper: Array

    @classmethod
    def of(cls, columns: Columns, rows: Rows, kind: str) -> Self:
        """`kind` is "binary", "gaussian" or "auto". A table's booleans and categories have their own."""
        groups, width = rows.layout.groups, len(columns.mean)
        kinds = np.repeat(
            [group.kind for group in groups] or "real", [group.width for group in groups] or width
        )
        is_real = ~np.isin(kinds, ("binary", "category"))
        zero, scale = np.zeros(width), np.ones(width)
        if kind == "binary" and is_real.any() and (kinds != "real").any():
            raise InputError("Binary units cannot hold this mix of columns. Leave visible='auto'.")
        if (kinds == "real").all() and (kind == "binary" or (kind == "auto" and is_nearly_two_valued(rows))):
            zero[:], scale[:] = zero_and_span(columns)
            is_real[:] = False
        # A column of rare spikes would put them hundreds of deviations out.
        spread = np.maximum(columns.deviation, (columns.highest - columns.lowest) / 10)
        spread[~(spread > 0)] = spread[spread > 0].min()
        if rows.layout.picture:  # pixels share their units, and a quiet corner deserves no finer ones
            spread[:] = spread.max()
        zero[is_real], scale[is_real] = columns.mean[is_real], spread[is_real]
        order = np.argsort(np.where(is_real, 0, np.where(kinds == "category", 1, 2)), kind="stable")
        levels = tuple(group.levels for group in groups if group.levels)
        lower, upper = (
            np.where(is_real, *pair) for pair in ((columns.lower, -np.inf), (columns.upper, np.inf))
        )
        return cls(order, zero[order], scale[order], int(is_real.sum()), levels, lower, upper)

    @cached_property
    def units(self) -> Units:
        return Units(self.n_gaussian, self.levels)

    @cached_property
    def _is_in_order(self) -> bool:
        return bool((np.diff(self.order) > 0).all())

    @cached_property
    def _is_plain(self) -> bool:
        return not self.zero.any() and bool((self.scale == 1).all())

    def clips_none_of(self, view: Matrix) -> bool:
        """Whether the states are sure to be an affine function of these rows."""
        if self.n_gaussian:
            return self.n_gaussian == len(self.order)
        return bool(self.zero[0] <= view.min() and view.max() <= self.zero[0] + self.scale[0])

    def states(self, view: Matrix, dtype: np.dtype[np.floating] | type) -> Array:
        """A binary unit may be anywhere from 0 to 1. Missing cells stay NaN."""
        values = dense(view) if self._is_in_order else dense(view)[:, self.order]
        if self._is_plain:
            states = values.astype(dtype)
        else:
            states = ((values - self.zero) / self.scale).astype(dtype, copy=False)
        states[:, self.n_gaussian :].clip(0, 1, out=states[:, self.n_gaussian :])
        return states

    def view(self, states: Array) -> Array:
        values = states if self._is_plain else (states * self.scale + self.zero).astype(states.dtype)
        values = values if self._is_in_order else values[:, self.order.argsort()]
        return values.clip(self.lower, self.upper).astype(states.dtype) if self.n_gaussian else values

    def noise_limits(self, sample: Array, n_hidden: int) -> Array:
        """The least and the most noise of each Gaussian unit.

        With less, the chains freeze. The most is what is left when each hidden unit is one bit of PCA's code:
        noise alone fits independent columns just as well, and would give every row the same code.
        """
        left = states = np.nan_to_num(sample[:, : self.n_gaussian]).astype(float)
        if n_hidden >= min(states.shape):
            left = np.zeros_like(states)
        elif np.ptp(states, axis=0).any():
            left = states - PCA(n_hidden, tol=0.01, verbose=False).fit(states).reconstruct(states)
        most = np.sqrt(_LEFT_BY_ONE_BIT + (1 - _LEFT_BY_ONE_BIT) * np.mean(left**2, axis=0))
        return np.stack([(np.abs(states).max(axis=0) / _FURTHEST_STATE).clip(_LEAST_NOISE, most), most])
