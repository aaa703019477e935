"""Linear extrapolation in time, for predictors that only interpolate.

A row past the fitted times is moved along each column's trend to an anchor time within them. It is imputed
there, and the same offsets are added back. A column without a trend has no offset.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array

_MAX_TIME_COLUMNS = 4
_N_BLOCKS, _MIN_ROWS = 12, 6
_MIN_T_STATISTIC = 4.0
_MAX_FORECAST_ERROR_RATIO = 0.8  # of the line's squared error to that of the last level
_ANCHOR_QUANTILE = 0.9
_MAX_TIME_ERROR = 0.15  # in spans of the fitted times, for a column to stand in for a missing time
_MAX_SPANS = (10, 100)  # before and after the fitted times. A time farther out is an extreme value.
_SIGNS = (-1, 1)
_MAX_GROUPS, _MAX_GROUP_COLUMNS, _MAX_GROUP_TEST_ROWS = 50, 8, 5000
_MIN_GROUP_GAIN, _MIN_GROUP_F_STATISTIC = 0.1, 10


@dataclass(frozen=True)
class TimeTrend(Saveable):
    """The columns that follow one time column, which is `columns[0]`.

    Each other array has one row per direction in `_SIGNS`, and one column per entry of `columns`.
    """

    columns: Array
    limits: Array  # the first and the last time at which the column was observed
    anchors: Array  # the times that rows past `limits` are moved to
    slopes: Array
    levels: Array  # the trend's value at `anchors[:, 0]`
    time_errors: Array  # the standard deviation of the time that is inferred from the column
    group: tuple[int, int] | None = (
        None  # the category column and the level of the rows, or None for all rows
    )

    @classmethod
    def fit(cls, values: Array, time_column: int, is_candidate: Array, is_time: Array) -> Self:
        """Another `is_time` column is included only if it determines `time_column`."""
        times = values[:, time_column]
        order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
        times, columns = times[order], [time_column]
        ends = times[[0, -1]]
        anchors = np.quantile(times, [1 - _ANCHOR_QUANTILE, _ANCHOR_QUANTILE], method="nearest")
        parameters = [np.array([ends, anchors, [1, 1], anchors, [0, 0]])]
        for column in np.flatnonzero(is_candidate).tolist():
            cells = values[order, column]
            own_times, cells = times[~np.isnan(cells)], cells[~np.isnan(cells)]
            if column == time_column or (fitted := _fit_column(own_times, cells, anchors)) is None:
                continue
            if not is_time[column] or fitted[-1].max() < _MAX_TIME_ERROR * np.ptp(ends):
                columns.append(column)
                parameters.append(fitted)
        return cls(np.array(columns), *np.stack(parameters, axis=2))

    @property
    def time_span(self) -> float:
        return float(self.limits[1, 0] - self.limits[0, 0])

    def find_rows(self, values: Array) -> Array:
        """Return the indices of the rows of `values` that the trend applies to."""
        if self.group is None:
            return np.arange(len(values))
        return np.flatnonzero(values[:, self.group[0]] == self.group[1])

    def compute_offsets(self, values: Array, domain_bounds: Array) -> Array:
        """Return what the trend adds to `values[:, columns]` from each row's anchor to its time."""
        cells, bounds = values[:, self.columns], domain_bounds[:, self.columns]
        is_required = np.isnan(cells)
        is_required[:, 0] = True
        offsets = np.zeros(cells.shape)
        for side, sign in enumerate(_SIGNS):
            times, margins = self._infer_times(cells, side)
            limiting = np.where(is_required, sign * self.limits[side], np.inf).argmin(axis=1)
            excess = sign * (times - self.limits[side, limiting])
            rows = np.flatnonzero((excess > margins) & (excess < _MAX_SPANS[side] * self.time_span))
            at_time, at_anchor = (
                (self.levels[side] + np.outer(each[rows] - self.anchors[side, 0], self.slopes[side]))
                for each in (times, self.anchors[side, limiting])
            )
            offsets[rows] = at_time.clip(*bounds) - at_anchor.clip(*bounds)
        return offsets

    def _infer_times(self, cells: Array, side: int) -> tuple[Array, Array]:
        """Return each row's time or NaN, from its most precise observed column, and two standard errors."""
        is_proxy = self.time_errors[side] < _MAX_TIME_ERROR * self.time_span
        errors = np.where(~np.isnan(cells) & is_proxy, self.time_errors[side], np.inf)
        rows, best = np.arange(len(cells)), errors.argmin(axis=1)
        elapsed = (cells[rows, best] - self.levels[side, best]) / self.slopes[side, best]
        return np.where(best == 0, cells[:, 0], self.anchors[side, 0] + elapsed), 2 * errors[rows, best]


def fit_trends(values: Array, is_label: Array, time_columns: Array) -> list[TimeTrend]:
    """Return a trend for each of `time_columns` that is no proxy of an earlier one.

    A column whose slope differs between the levels of a category is in one further trend per level instead.
    """
    trends: list[TimeTrend] = []
    is_candidate, is_time = ~is_label, np.isin(np.arange(len(is_label)), time_columns)
    for column in time_columns.tolist():
        if not is_candidate[column] or sum(trend.group is None for trend in trends) == _MAX_TIME_COLUMNS:
            continue
        key, is_grouped = _find_group_column(values, column, is_candidate, is_label)
        added = [TimeTrend.fit(values, column, is_candidate & ~is_grouped, is_time)]
        for level in range(int(np.nanmax(values[:, key])) + 1 if is_grouped.any() else 0):
            rows = values[(values[:, key] == level) & ~np.isnan(values[:, column])]
            if len(np.unique(rows[:, column])) >= _MIN_ROWS:
                added.append(replace(TimeTrend.fit(rows, column, is_grouped, is_time), group=(key, level)))
        for trend in added:
            is_candidate[trend.columns] = False
        trends += added
    return trends


def _find_group_column(
    values: Array, time_column: int, is_candidate: Array, is_label: Array
) -> tuple[int, Array]:
    """Return the category for which a slope per level most lowers a column's error, and all such columns."""
    keys = np.flatnonzero(is_label & (np.fmax.reduce(values) < _MAX_GROUPS))[:_MAX_GROUP_COLUMNS]
    values = values[np.random.default_rng(0).permutation(len(values))[:_MAX_GROUP_TEST_ROWS]]
    best_key, best_gain, is_grouped = 0, 0.0, np.zeros_like(is_candidate)
    for key in keys.tolist():
        rows = values[~np.isnan(values[:, [key, time_column]]).any(axis=1)]
        if len(rows) < 2 * _MIN_ROWS:
            continue
        membership = (np.unique(rows[:, key])[:, None] == rows[:, key]).astype(np.float64)
        is_observed = ~np.isnan(cells := rows[:, is_candidate])
        x, y = (_center_by_group(each, is_observed, membership) for each in (rows[:, [time_column]], cells))
        xx, xy, yy = membership @ (x * x) + 1e-30, membership @ (x * y), (y * y).sum(axis=0)
        common_error = yy - xy.sum(axis=0) ** 2 / xx.sum(axis=0)
        gains = (common_error - yy + (xy**2 / xx).sum(axis=0)) / (common_error + 1e-6 * yy + 1e-30)
        degrees_of_freedom = is_observed.sum(axis=0) - 2 * len(membership)
        is_significant = gains * degrees_of_freedom > _MIN_GROUP_F_STATISTIC * len(membership) * (1 - gains)
        is_significant &= (degrees_of_freedom > 0) & (gains > _MIN_GROUP_GAIN)
        if (gain := gains.max(initial=0, where=is_significant)) > best_gain:
            best_key, best_gain, is_grouped[is_candidate] = key, gain, is_significant
    return best_key, is_grouped


def _center_by_group(cells: Array, is_observed: Array, membership: Array) -> Array:
    """Return `cells` minus their group means, scaled to at most 2, and 0 where not `is_observed`."""
    cells = np.where(is_observed, cells, 0)
    cells /= np.abs(cells).max(axis=0).clip(1e-300)
    means = membership @ cells / (membership @ is_observed).clip(1)
    return np.where(is_observed, cells - membership.T @ means, 0)


def _fit_column(times: Array, cells: Array, time_anchors: Array) -> Array | None:
    """Return the fields of `TimeTrend` for one column with ascending `times`, or None if it has no trend.

    Tests on the means of blocks of rows allow for autocorrelation, such as a season.
    """
    if len(cells) < _MIN_ROWS or not (span := np.ptp(times)) or not (scale := np.ptp(cells)):
        return None
    x, y = (times - times[0]) / span, (cells - cells[0]) / scale
    starts = np.linspace(0, len(x), min(_N_BLOCKS, len(x)) + 1).astype(np.intp)
    blocks = np.add.reduceat([x, y], starts[:-1], axis=1) / np.diff(starts)
    overall = _fit_line(*blocks)
    if not abs(overall[0]) > _MIN_T_STATISTIC * overall[2] or not _is_forecast_better(*blocks):
        return None
    sides = []
    for half, rows, time_anchor in zip(
        np.array_split(blocks, 2, axis=1),
        np.array_split(np.array([x, y]), 2, axis=1),
        time_anchors,
        strict=True,
    ):
        local = _fit_line(*half)
        slope, intercept, _ = local if abs(local[0] - overall[0]) > _MIN_T_STATISTIC * local[2] else overall
        level = cells[0] + scale * (intercept + slope * (time_anchor - times[0]) / span)
        time_error = span * np.std(rows[1] - slope * rows[0]) / abs(slope) if slope else np.inf
        sides.append([slope * scale / span, level, time_error])
    anchors = np.quantile(times, [1 - _ANCHOR_QUANTILE, _ANCHOR_QUANTILE], method="nearest")
    return np.vstack([times[[0, -1]], anchors, np.transpose(sides)])


def _fit_line(x: Array, y: Array) -> tuple[float, float, float]:
    """Return the least-squares slope, the intercept, and the slope's standard error."""
    x_deviations, y_deviations = x - x.mean(), y - y.mean()
    if (sum_of_squares := x_deviations @ x_deviations) < 1e-20:
        return 0.0, y.mean(), np.inf
    slope = x_deviations @ y_deviations / sum_of_squares
    residual_variance = np.sum((y_deviations - slope * x_deviations) ** 2) / (len(x) - 2)
    return float(slope), float(y.mean() - slope * x.mean()), math.sqrt(residual_variance / sum_of_squares)


def _is_forecast_better(x: Array, y: Array) -> bool:
    """Whether a line through the first two thirds predicts the rest better than their last level does."""
    split = 2 * len(x) // 3
    slope, intercept, _ = _fit_line(x[:split], y[:split])
    line_error = np.sum((intercept + slope * x[split:] - y[split:]) ** 2)
    return bool(
        line_error < _MAX_FORECAST_ERROR_RATIO * np.sum((y[split - 2 : split].mean() - y[split:]) ** 2)
    )
