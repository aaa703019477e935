"""Index columns, encoded so that being later is no anomaly while a date of 1970 still is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.splitting import find_distinct_indices
from lowdim.core.types import Array
from lowdim.data.codecs.calendar_columns import (
    CYCLE_LENGTHS,
    find_named_times,
    infer_calendar_unit,
    parse_calendar_part,
)
from lowdim.data.codecs.extremes import compute_inlier_bounds
from lowdim.data.codecs.index_columns import find_advancing_directions, find_time_units
from lowdim.jobs.imputing.bounds import mask_outside_bounds
from lowdim.jobs.imputing.duplicates import find_serial_columns
from lowdim.jobs.imputing.trends import TimeTrend, fit_trends

UNSEEN_LABEL = -1
# The fraction of distinct rows without their times and serial numbers, if those only tell copies apart.
_MAX_DISTINCT_FRACTION = 0.9
_YEARS_BEFORE, _YEARS_AFTER, _TIME_SPANS = 2, 20, 3
_COUNTER_SPANS_BEFORE, _COUNTER_SPANS_AFTER = 10, 100
_MIN_BATCHES, _BATCH_SPANS_AFTER = 4, 10
_MAX_CALENDAR_UNIT = 10_000  # per year in YYYYMMDD, whose differences are not durations


@dataclass(frozen=True)
class IndexColumn(Saveable):
    """Values from `lower` to `upper` carry no information, and are encoded as `replacement`.

    A time that follows the time in column `reference`, as a delivery follows its order, is encoded as the
    difference of the two instead, and `lower` and `upper` bound the reference.
    """

    column: int
    lower: float
    upper: float
    replacement: float = np.nan
    reference: int | None = None

    def encode(self, column: Array, values: Array) -> Array:
        bounded = column if self.reference is None else values[:, self.reference]
        is_outside = (bounded < self.lower) | (bounded > self.upper)
        if self.reference is None:
            return np.where(is_outside, column, self.replacement)
        return np.where(is_outside, np.nan, column - bounded)


@dataclass(frozen=True)
class IndexEncoding(Saveable):
    """The index columns of a table of raw values, and the trends of the other columns along them."""

    columns: Sequence[IndexColumn] = ()
    trends: Sequence[TimeTrend] = ()

    @classmethod
    def fit(cls, values: Array, names: Sequence[str], is_label: Array, is_date: Array) -> Self:
        """`values` are distinct rows in file order."""
        numbers = np.where(is_label, np.nan, values) if is_label.any() else values
        varies = np.fmin.reduce(values) < np.fmax.reduce(values)
        units_per_year = find_time_units(numbers, is_date) * ~np.isnan(numbers).all(axis=0)
        is_time = units_per_year > 0
        directions = find_advancing_directions(numbers, is_time)
        if not is_time.any() and directions[varies].all():  # points along a line, which nothing indexes
            return cls()
        is_index = is_time | (directions != 0)
        is_serial = np.fmax.reduce(numbers) - np.fmin.reduce(numbers) >= len(numbers) / 2
        is_serial[is_serial] = find_serial_columns(numbers[:, is_serial], is_index[is_serial])
        if has_copies := (is_index | is_serial).any() and _has_copies(values[:, ~(is_index | is_serial)]):
            is_index |= is_serial
        columns: list[IndexColumn] = []
        reference = None  # the first time, preferably one in row order
        for index in np.append(
            np.flatnonzero(directions), np.flatnonzero(is_index & (directions == 0))
        ).tolist():
            column, unit = numbers[:, index].astype(np.float64), units_per_year[index]
            is_comparable = reference and unit == units_per_year[reference.column] > _MAX_CALENDAR_UNIT
            if reference and is_comparable and _follows_reference(column, numbers[:, reference.column]):
                columns.append(replace(reference, column=index, reference=reference.column))
                continue
            observed = column[~np.isnan(column)]
            lower, upper = _compute_plausible_range(observed, unit, directions[index])
            plausible = np.sort(observed[(observed >= lower) & (observed <= upper)])
            ignored = IndexColumn(index, lower, upper, plausible[len(plausible) // 2])
            is_counter = directions[index] and (is_time.any() or (observed == np.rint(observed)).all())
            if is_counter or has_copies or not varies[index]:
                columns.append(ignored)
            else:  # it may be a measurement, such as a date of birth, so it counts within the fitted range
                columns.append(IndexColumn(index, np.nextafter(plausible[-1], np.inf), upper))
                if directions[index]:
                    columns.append(IndexColumn(index, lower, np.nextafter(plausible[0], -np.inf)))
            reference = reference or (ignored if is_time[index] else None)
        for index in np.flatnonzero(~is_index).tolist():
            if part := parse_calendar_part(names[index]):
                columns += _encode_calendar_column(index, values[:, index], part, is_label=is_label[index])
        for index in np.flatnonzero(~is_index & _find_batch_counters(numbers)).tolist():
            first, last = numbers[[0, -1], index].tolist()
            columns.append(IndexColumn(index, last + 1, last + _BATCH_SPANS_AFTER * (last - first)))
        is_index |= find_named_times(numbers, names)
        time_columns = np.concatenate(
            [np.flatnonzero(each) for each in (is_date & is_time, is_index & ~is_date)]
        )
        is_index[[each.column for each in columns]] = True
        return cls(
            columns, _fit_measurement_trends(values, is_label, is_index, time_columns[varies[time_columns]])
        )

    def compute_trend_offsets(self, values: Array) -> Array:
        """Return what `trends` add to each measurement of the raw rows that lie past the fitted times."""
        offsets, bounds = np.zeros(values.shape), np.tile([[-np.inf], [np.inf]], values.shape[1])
        for trend in self.trends:
            rows = trend.find_rows(values)
            offsets[np.ix_(rows, trend.columns)] = trend.compute_offsets(values[rows], bounds)
        offsets[:, [each.column for each in self.columns]] = 0
        return offsets

    def encode(self, values: Array) -> Array:
        if not self.columns:
            return values
        encoded, values = values.astype(np.float64), values.astype(np.float64, copy=False)
        for index in self.columns:
            encoded[:, index.column] = index.encode(encoded[:, index.column], values)
        return encoded

    def decode(self, encoded: Array, observed: Array) -> Array:
        """Return raw values, given the `observed` raw rows that supply the reference times."""
        values = encoded.copy()
        for index in self.columns:
            if index.reference is not None:
                values[:, index.column] += observed[:, index.reference]
        return values


def _find_batch_counters(numbers: Array) -> Array:
    """Return whether each column counts up by 1 through runs of rows of similar length.

    It may also be a class that the table is sorted by, so it is still scored within the fitted range.
    """
    is_counter = numbers[-1] - numbers[0] >= _MIN_BATCHES - 1
    for index in np.flatnonzero(is_counter).tolist():
        steps = np.diff(numbers[:, index])
        run_lengths = np.diff(np.flatnonzero(steps), prepend=-1)
        is_counter[index] = ((steps == 0) | (steps == 1)).all() and run_lengths.max() <= 2 * run_lengths.min()
    return np.asarray(is_counter)


def _has_copies(values: Array) -> bool:
    return values.shape[1] > 1 and len(find_distinct_indices(values)) < _MAX_DISTINCT_FRACTION * len(values)


def _encode_calendar_column(index: int, column: Array, part: str, *, is_label: bool) -> list[IndexColumn]:
    """A month or a year counts within the fitted range. Any other valid value counts as missing."""
    if is_label:
        return [IndexColumn(index, UNSEEN_LABEL, UNSEEN_LABEL)]
    if not len(observed := column[~np.isnan(column)].astype(np.float64)):
        return []
    if unit := infer_calendar_unit(observed):
        lower, upper = _compute_plausible_range(observed, unit, 0)
    elif part in CYCLE_LENGTHS and (observed == np.rint(observed)).all():
        lower, upper = 0 if observed.min() == 0 else 1, CYCLE_LENGTHS[part]
    else:
        return []
    if len(valid := observed[(observed >= lower) & (observed <= upper)]) < 0.9 * len(observed):
        return []
    if part == "day":  # within one month it is the time, and it restarts in the next
        return [IndexColumn(index, lower, upper, valid[0])]
    return [
        IndexColumn(index, lower, np.nextafter(valid.min(), -np.inf)),
        IndexColumn(index, np.nextafter(valid.max(), np.inf), upper),
    ]


def _fit_measurement_trends(
    values: Array, is_label: Array, is_index: Array, time_columns: Array
) -> list[TimeTrend]:
    if not len(time_columns):
        return []
    bounds = np.array(compute_inlier_bounds(values))
    bounds[:, is_label] = [[-np.inf], [np.inf]]
    trends = fit_trends(mask_outside_bounds(values.astype(np.float64), bounds), is_label, time_columns)
    return [trend for trend in trends if not is_index[trend.columns].all()]


def _compute_plausible_range(observed: Array, units_per_year: float, direction: int) -> tuple[float, float]:
    low, high = np.quantile(observed, [0.05, 0.95], method="nearest").tolist()
    span = high - low
    if units_per_year:
        before, after = (
            max(years * units_per_year, _TIME_SPANS * span) for years in (_YEARS_BEFORE, _YEARS_AFTER)
        )
        return low - before, high + after
    # A falling counter may count down, or belong to a file that lists its newest rows first.
    after = max(_COUNTER_SPANS_AFTER * span, abs(high))
    return low - (after if direction < 0 else _COUNTER_SPANS_BEFORE * span), high + after


def _follows_reference(column: Array, reference: Array) -> bool:
    is_paired = ~np.isnan(differences := column - reference)
    if is_paired.sum() < 0.5 * (~np.isnan(column)).sum():
        return False
    ranges = [np.ptp(np.quantile(each[is_paired], [0.1, 0.9])) for each in (differences, column)]
    return bool(ranges[0] < 0.7 * ranges[1])
