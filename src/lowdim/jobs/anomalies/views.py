"""Two views of raw rows in which no column outweighs the rest. Labels are one-hot in both, and gaps NaN."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.splitting import hash_rows
from lowdim.core.types import Array
from lowdim.data.codecs.vocabulary import commonest_codes

_MOST_LABELS = 24  # per column. The rest share one cell with labels that were never seen
_LABEL_SIZE = 0.35  # so that another label is as far away as half of a number's range
_FARTHEST = 1e6
_CONSTANT_TOLERANCE, _MIN_CONSTANT_SCALE = 1e-5, 1e-30
_MIN_SINGLETON_ROWS = 3
_STORED_HASH_SALT = 1  # part of the model file format


@dataclass(frozen=True)
class Views(Saveable):
    labels: list[Array | None]  # for each column of labels, the codes that have a cell of their own
    centre: Array  # this and the rest are for the columns of numbers
    bend: Array
    bent_range: Array
    unit: Array
    value_range: Array | None = None  # the minima and the maxima, less `centre`

    @classmethod
    def of(cls, values: Array, is_label: Array) -> Self:
        labels = [
            _commonest(column) if flag else None for column, flag in zip(values.T, is_label, strict=True)
        ]
        numbers = values[:, ~is_label].astype(np.float64)
        centre = _quantile(numbers, 0.5)
        gaps = numbers - centre
        ends = np.nan_to_num([np.fmin.reduce(gaps), np.fmax.reduce(gaps)])
        span = ends[1] - ends[0]
        whole = np.where(span > 0, span, _compute_constant_scales(gaps, centre, span))
        deviation = whole / 10
        deviation[span > 0] = np.nanstd((gaps / whole)[:, span > 0], axis=0) * span[span > 0]
        usual = _quantile(np.abs(gaps), 0.75) / 1.15
        bend = 2 * np.where(usual > 0, usual, deviation)
        bent_range = np.where(span > 0, np.diff(np.arcsinh(ends / bend), axis=0)[0], 2)
        is_flag = (span > 0) & ((gaps == ends[0]) | (gaps == ends[1]) | np.isnan(gaps)).all(axis=0)
        bent_range[is_flag] /= np.sqrt(2) * _LABEL_SIZE
        return cls(labels, centre, bend, bent_range, np.sqrt(deviation / whole) * whole, ends)

    @cached_property
    def _is_number(self) -> Array:
        return np.array([codes is None for codes in self.labels])

    @cached_property
    def _label_cells(self) -> list[tuple[int, Array, slice]]:
        found, start = [], len(self.centre)
        for column, codes in enumerate(self.labels):
            if codes is not None:
                found.append((column, codes, slice(start, start := start + len(codes) + 1)))
        return found

    @cached_property
    def owners(self) -> Array:
        """The column that each cell of a view comes from."""
        spans = [np.full(len(codes) + 1, column) for column, codes, _ in self._label_cells]
        return np.concatenate([np.flatnonzero(self._is_number), *spans])

    def is_state(self, values: Array) -> Array:
        """Whether each column holds labels, or one value in most of these rows."""
        is_state = ~self._is_number
        is_state[self._is_number] = (values[:, self._is_number] == self.centre).mean(axis=0) > 0.5
        return is_state

    def bent(self, values: Array) -> Array:
        """For distances. Far from its median a number counts by its logarithm, and its range is 1."""
        numbers = np.arcsinh((values[:, self._is_number] - self.centre) / self.bend) / self.bent_range
        return self._with_labels(numbers, values, _LABEL_SIZE).astype(np.float32, order="C")

    def straight(self, values: Array) -> Array:
        """For models, in which linear relations stay linear."""
        numbers = (values[:, self._is_number] - self.centre) / self.unit
        return self._with_labels(numbers.clip(-_FARTHEST, _FARTHEST), values, 1.0)

    def straightened(self, bent: Array) -> Array:
        numbers = np.sinh(bent[:, : len(self.centre)] * self.bent_range) * (self.bend / self.unit)
        return np.hstack([numbers.clip(-_FARTHEST, _FARTHEST), bent[:, len(self.centre) :] / _LABEL_SIZE])

    def from_straight(self, view: Array) -> Array:
        return self._stored(view[:, : len(self.centre)] * self.unit, view)

    @cached_property
    def central_row(self) -> Array:
        """Each numeric column's median, and each categorical column's mode."""
        return np.asarray(self.from_straight(np.zeros((1, len(self.owners))))[0])

    def compute_marginal_deviations(self, values: Array) -> Array:
        """Return each value's scaled distance from `central_row`, by frequency rank for a category."""
        view = np.abs(self.straight(values))
        for _, codes, span in self._label_cells:
            view[:, span] *= _LABEL_SIZE * np.log1p(np.arange(len(codes) + 1))
        return np.nan_to_num(self.per_column(view), nan=-1)

    def compute_range_excesses(self, values: Array) -> Array:
        """Return each value's distance outside the fitted range, in standard deviations, and at most 1."""
        excesses = np.zeros(values.shape)
        if self.value_range is not None:
            centered, (minimum, maximum) = values[:, self._is_number] - self.centre, self.value_range
            inverse_std = (maximum - minimum) / self.unit / self.unit
            excesses[:, self._is_number] = np.abs(centered - centered.clip(minimum, maximum)) * inverse_std
        return np.nan_to_num(excesses).clip(max=1)

    def per_column(self, cells: Array) -> Array:
        """Sums over each column's cells."""
        totals = np.empty((len(cells), len(self.labels)))
        totals[:, self._is_number] = cells[:, : len(self.centre)]
        for column, _, span in self._label_cells:
            totals[:, column] = cells[:, span].sum(axis=1)
        return totals

    def _with_labels(self, numbers: Array, values: Array, size: float) -> Array:
        parts = [numbers]
        for column, codes, _ in self._label_cells:
            is_own = values[:, [column]] == codes
            cells = size * np.column_stack([is_own, ~is_own.any(axis=1)])
            cells[np.isnan(values[:, column])] = np.nan
            parts.append(cells)
        return np.hstack(parts) if len(parts) > 1 else numbers

    def _stored(self, gaps: Array, view: Array) -> Array:
        values = np.empty((len(view), len(self.labels)))
        values[:, self._is_number] = gaps + self.centre
        for column, codes, span in self._label_cells:
            values[:, column] = codes[view[:, span][:, :-1].argmax(axis=1)]
        return values


def _compute_constant_scales(centered: Array, center: Array, span: Array) -> Array:
    """Return the scale that each column gets if it is constant.

    Any change beyond float32 rounding is then anomalous. The exception is data such as pixels, in which
    several rows are each the only one to differ in some column, so that new inliers will do the same.
    """
    differs = np.abs(centered) > 0
    is_singleton = differs.sum(axis=0) == 1
    if differs[:, is_singleton].any(axis=1).sum() < _MIN_SINGLETON_ROWS:
        return np.maximum(_CONSTANT_TOLERANCE * np.abs(center), _MIN_CONSTANT_SCALE)
    return np.where(center != 0, np.abs(center) / 100, np.median(span[span > 0]))


def _quantile(numbers: Array, share: float) -> Array:
    """Of each column's observed cells, or 0 if it has none. NumPy's `nanquantile` loops over the columns."""
    places = share * ((~np.isnan(numbers)).sum(axis=0) - 1).clip(0)
    ranks = np.array([np.floor(places), np.ceil(places)], np.intp)
    below, above = np.take_along_axis(np.sort(numbers, axis=0), ranks, axis=0)
    return np.asarray(np.nan_to_num(below + (above - below) * (places % 1)))


def _commonest(column: Array) -> Array:
    return codes if len(codes := commonest_codes(column, _MOST_LABELS)) else np.zeros(1)


@dataclass(frozen=True)
class Roster(Saveable):
    """Knows rows again by their hashes, so that a training row is never judged by itself."""

    hashes: Array  # ascending
    places: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        order = np.argsort(hashes := hash_rows(values, _STORED_HASH_SALT), kind="stable")
        return cls(hashes[order], order)

    def n_rows_seen(self, times: int) -> int:
        return times * int((np.unique(self.hashes, return_counts=True)[1] == times).sum())

    def find(self, values: Array) -> Array:
        """The place of a row equal to each, or -1."""
        at = np.searchsorted(self.hashes, hashes := hash_rows(values, _STORED_HASH_SALT)).clip(
            max=len(self.hashes) - 1
        )
        return np.where(self.hashes[at] == hashes, self.places[at], -1)
