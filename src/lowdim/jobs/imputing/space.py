"""The numbers that the guessers work on, and the way back to values that are legal for each column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.data.codecs.domains import find_discrete_levels, snap_to_levels
from lowdim.data.codecs.scaling import Extent
from lowdim.data.codecs.vocabulary import commonest_codes

_MOST_LEVELS, _MAIN_LEVELS = 256, 24
_MOST_DECIMALS = 6
_DAY = 86_400
_SHARES = np.linspace(0, 1, 129)
_MOST_RANKED = 64
_LONG_TAIL = 1.5  # of the mean absolute cube, beside a normal distribution's
_FARTHEST = 1e6  # standard deviations, which keeps squares finite in float32


@dataclass(frozen=True)
class FeatureSpace(Saveable):
    """A row's features are its targets, and then the normal scores of its long-tailed numbers.

    The targets are what is guessed: each number standardised, and each category one-hot.
    """

    is_label: Array
    centre: Array
    spread: Array
    lowest: Array
    highest: Array
    decimals: Array  # that every value had at most, or -1
    is_days: Array
    codes: Array  # per target: the label that it stands for, or 0
    owners: Array  # per feature: its column
    quantiles: Array  # one row per long-tailed column
    levels: list[Array | None] | None = None  # per column: its only values, if rounding would give others

    @classmethod
    def fit(cls, values: Array, is_label: Array, is_date: Array) -> Self:
        """From raw values, in which each column varies."""
        extent = Extent.of(values)
        size = np.maximum(-extent.lowest, extent.highest)  # dividing by it keeps squares in range
        centre, spread = np.nanmean(values / size, axis=0) * size, np.nanstd(values / size, axis=0) * size
        cubes = np.nanmean(np.abs((values - centre) / spread) ** 3, axis=0) / 1.6
        ranked = np.flatnonzero(~is_label & (cubes > _LONG_TAIL))
        if extent.is_one_measurement(is_number := ~is_label & ~is_date):
            spread, ranked = _evened(spread, extent.highest - extent.lowest, is_number), ranked[:0]
        ranked = ranked[np.argsort(-cubes[ranked])[:_MOST_RANKED]]
        codes = [
            commonest_codes(cells, _MOST_LEVELS).astype(np.intp) if labelled else np.zeros(1, np.intp)
            for cells, labelled in zip(values.T, is_label, strict=True)
        ]
        owners = np.repeat(np.arange(len(codes)), [len(own) for own in codes])
        quantiles = [np.nanquantile(values[:, column], _SHARES) for column in ranked]
        levels = [
            None if is_excluded else _find_sparse_levels(cells)
            for cells, is_excluded in zip(values.T, is_label | is_date, strict=True)
        ]
        return cls(
            is_label,
            centre,
            spread,
            extent.lowest,
            extent.highest,
            np.where(extent.is_whole, 0, _decimals(values[:4096])),
            is_date & ~(np.nan_to_num(values) % _DAY).any(axis=0) if is_date.any() else is_date,
            np.concatenate(codes),
            np.append(owners, ranked),
            np.reshape(quantiles, (-1, len(_SHARES))),
            levels,
        )

    @property
    def n_targets(self) -> int:
        return len(self.codes)

    @cached_property
    def target_owners(self) -> Array:
        return self.owners[: self.n_targets]

    @cached_property
    def starts(self) -> Array:
        """Where each column's targets begin, and where the last one's end."""
        return np.searchsorted(self.target_owners, np.arange(len(self.centre) + 1))

    @cached_property
    def is_one_hot(self) -> Array:
        return np.asarray(self.is_label[self.target_owners])

    @cached_property
    def main_features(self) -> Array:
        """All but those of the rarer labels, in the order of their columns."""
        is_main = np.ones(len(self.owners), bool)
        is_main[: self.n_targets] = np.arange(self.n_targets) - self.starts[self.target_owners] < _MAIN_LEVELS
        order = np.argsort(self.owners, kind="stable")
        return order[is_main[order]]

    def span(self, column: int) -> slice:
        return slice(self.starts[column], self.starts[column + 1])

    def features(self, values: Array) -> Array:
        """In float32, and NaN wherever the cell is missing."""
        scaled = np.where(self.is_label, values, (values - self.centre) / self.spread)
        features = scaled.clip(-_FARTHEST, _FARTHEST).astype(np.float32).take(self.owners, axis=1)
        if self.is_label.any():
            targets = features[:, : self.n_targets]
            is_set = targets == self.codes.astype(np.float32)
            np.copyto(targets, is_set, where=self.is_one_hot & ~np.isnan(targets))
        for at, quantiles in enumerate(self.quantiles, start=self.n_targets):
            knots, first, ties = np.unique(quantiles, return_index=True, return_counts=True)
            features[:, at] = np.interp(
                values[:, self.owners[at]], knots, ndtri((first + ties / 2) / len(quantiles))
            )
        return features

    def possible(self, targets: Array) -> Array:
        """Guessed targets, with numbers in their range and each category's shares adding up to 1."""
        lowest, highest = ((end - self.centre) / self.spread for end in (self.lowest, self.highest))
        floor, ceiling = np.where(self.is_label, 1e-9, lowest), np.where(self.is_label, 1, highest)
        targets = targets.astype(np.float32).clip(
            *(end[self.target_owners].astype(np.float32) for end in (floor, ceiling))
        )
        if self.is_label.any():
            totals = np.where(self.is_label, np.add.reduceat(targets, self.starts[:-1], axis=1), 1)
            targets /= totals.take(self.target_owners, axis=1)
        return np.asarray(targets)

    def likeliest(self, column: int, targets: Array) -> Array:
        """Raw values, from guesses of one column's targets."""
        if self.is_label[column]:
            return np.asarray(self.codes[self.span(column)][targets.argmax(axis=1)], np.float64)
        return self.legal(column, self.unscaled(column, targets[:, 0]))

    def unscaled(self, column: int, targets: Array) -> Array:
        return np.asarray(targets.astype(np.float64) * self.spread[column] + self.centre[column])

    def get_levels(self, column: int) -> Array | None:
        return None if self.levels is None else self.levels[column]

    def legal(self, column: int, numbers: Array, bounds: Array | None = None) -> Array:
        """One of the column's levels, or else within `bounds` or its range and with no more decimals."""
        if (levels := self.get_levels(column)) is not None:
            return snap_to_levels(numbers, levels)
        if self.is_days[column]:
            numbers = np.rint(numbers / _DAY) * _DAY
        elif self.decimals[column] >= 0:
            numbers = numbers.round(self.decimals[column]) + 0.0  # the sum turns -0 into 0
        lower, upper = (self.lowest[column], self.highest[column]) if bounds is None else bounds
        return np.asarray(numbers.clip(lower, upper))


def _find_sparse_levels(cells: Array) -> Array | None:
    levels = find_discrete_levels(cells)
    return None if levels is None or ((np.diff(levels) == 1).all() and levels[0] % 1 == 0) else levels


def _evened(spread: Array, ranges: Array, is_number: Array) -> Array:
    """A pixel that is seldom lit must not count for more. A column in far smaller units keeps its own."""
    widest = ranges[is_number].max()
    is_alike = is_number & (ranges > widest / 10)
    usual = widest * np.sqrt(np.mean((spread[is_number] / widest) ** 2))
    return np.maximum(spread, np.where(is_alike, usual, ranges / 10))


def _decimals(values: Array) -> Array:
    """The fewest decimals, from 1 on, that write each column exactly, or -1."""
    found, gaps = np.full(values.shape[1], -1), np.isnan(values)
    with np.errstate(over="ignore"):
        for count in range(_MOST_DECIMALS, -1, -1):
            found[((values.round(count) == values) | gaps).all(axis=0)] = count or -1
    return found
