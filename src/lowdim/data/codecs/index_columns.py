"""Columns that only advance, such as timestamps, invoice numbers and meter readings.

Later data lies past their fitted range by construction, so that range says nothing about a new row.
Each function takes raw values, dates in seconds, with the rows in file order.
"""

import numpy as np

from lowdim.core.types import Array

_SECONDS_PER_YEAR = 365.25 * 86_400
_UNIX_SECONDS_RANGE = 631_152_000, 2_524_608_000  # 1990 to 2050
_MIN_DISTINCT_VALUES, _MIN_DISTINCT_WITH_RESTARTS = 10, 100
_MIN_ROWS_FOR_SPACING = 50
_MIN_DISTINCT_FOR_STATIONARITY, _MAX_STEP_FRACTION = 200, 0.25
_N_BLOCKS, _MAX_CHI_SQUARE = 20, 32.9  # the 97.5% quantile for 19 degrees of freedom
_MAX_ROWS, _MAX_ELEMENTS = 4096, 2**19


def find_index_columns(values: Array, is_date: Array) -> Array:
    """Return whether each column is a time, in any row order, or advances with the rows or with a time."""
    units_per_year = find_time_units(values, is_date)
    return np.asarray((units_per_year > 0) | (find_advancing_directions(values, units_per_year > 0) != 0))


def find_time_units(values: Array, is_date: Array) -> Array:
    """Return the length of a year in each column of dates, Unix times, YYYYMMDD or years, and otherwise 0."""
    units_per_year, values = np.where(is_date, _SECONDS_PER_YEAR, 0.0), _subsample_rows(values)
    for column in np.flatnonzero(~is_date & (np.fmax.reduce(values) >= 1900)).tolist():
        units_per_year[column] = _infer_time_unit(_drop_missing(values[:, column]))
    return units_per_year


def _infer_time_unit(observed: Array) -> float:
    low, high = np.quantile(observed, [0.02, 0.98], method="nearest")
    is_integer, steps = (observed == np.rint(observed)).all(), np.diff(observed)
    if is_integer and 1900 <= low < high <= 2100:
        is_sorted = min((steps > 0).mean(), (steps < 0).mean()) < 0.1 * (steps != 0).mean()
        return float(is_sorted and observed.max() - observed.min() < len(np.unique(observed)) + 5)
    if is_integer and 19_000_000 < low < high < 21_010_000:
        months, days = np.divmod(observed % 10_000, 100)
        return 10_000.0 * (((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).mean() > 0.95)
    if high >= 1.2 * low or len(np.unique(observed)) < _MIN_DISTINCT_VALUES:
        return 0.0
    start, stop = _UNIX_SECONDS_RANGE
    units = (unit for unit in (1, 1e3, 1e6, 1e9) if start < low / unit and high / unit < stop)
    return next(units, 0) * _SECONDS_PER_YEAR


def find_advancing_directions(values: Array, is_time: Array) -> Array:
    """Return 1 for a column that rises with the rows or with the first time, -1 if it falls, or 0.

    A counter in shuffled rows also gets 1, if its values are all distinct and evenly spaced.
    """
    n_rows, values = len(values), _subsample_rows(values)
    directions = _find_directions(values, is_time)
    if len(values) == n_rows >= _MIN_ROWS_FOR_SPACING:
        directions[(directions == 0) & ~is_time & _is_evenly_spaced(values)] = 1
    if is_time.any() and not directions[first := int(is_time.argmax())]:
        by_time = values[np.argsort(values[:, first], kind="stable")]
        directions[(directions == 0) & ~is_time & (_find_directions(by_time, is_time) > 0)] = 1
    return directions


@np.errstate(invalid="ignore", over="ignore")
def _find_directions(values: Array, is_time: Array) -> Array:
    # Steps over several rows, so that rows which are slightly out of order count as ordered.
    lag = max(1, min(len(values) // 50, 20))
    steps = values[lag:].astype(np.float64) - values[:-lag]
    n_rising, n_falling = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    directions = np.sign(n_rising - n_falling) * (
        np.minimum(n_rising, n_falling) < 0.1 * (n_rising + n_falling)
    )
    for column in np.flatnonzero((directions != 0) & ~is_time).tolist():
        directions[column] *= _has_regular_steps(_drop_missing(values[:, column]))
    return np.asarray(directions)


@np.errstate(invalid="ignore", over="ignore")
def _is_evenly_spaced(values: Array) -> Array:
    """The spacings of independent samples have a standard deviation of at least their mean."""
    spacings = np.diff(np.sort(values.T.astype(np.float64, order="C")))
    return np.asarray((spacings.min(axis=1) > 0) & (spacings.std(axis=1) < 0.65 * spacings.mean(axis=1)))


def _has_regular_steps(observed: Array) -> bool:
    """Tell a counter from a measurement that the table is sorted by, whose steps grow in the tails."""
    if (n_distinct := len(np.unique(observed))) < _MIN_DISTINCT_VALUES:
        return False
    steps = np.diff(observed)
    if (
        n_distinct >= _MIN_DISTINCT_WITH_RESTARTS
        and np.isclose(steps, np.median(steps[steps != 0])).mean() > 0.8
    ):
        return True
    if n_distinct >= _MIN_DISTINCT_FOR_STATIONARITY and _are_stationary(np.abs(steps)):
        return True
    is_inlier = np.abs(observed - np.median(observed)) <= 2 * np.ptp(np.quantile(observed, [0.1, 0.9]))
    if is_inlier.mean() < 0.9 or not (span := np.ptp(observed[is_inlier])):
        return False
    correlation = np.corrcoef(np.flatnonzero(is_inlier), observed[is_inlier] / span)[0, 1]
    return bool(abs(correlation) > 1 - np.clip(0.6 / len(observed), 0.005, 0.015))


def _are_stationary(steps: Array) -> bool:
    """Whether blocks of consecutive steps have equal mean ranks, as in a running total (Kruskal-Wallis)."""
    if steps.max() > _MAX_STEP_FRACTION * steps.sum():  # an interval between two clusters
        return False
    _, inverse, counts = np.unique(steps, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[inverse] - len(steps) / 2
    between_blocks = sum(block.sum() ** 2 / len(block) for block in np.array_split(ranks, _N_BLOCKS))
    return bool(between_blocks <= _MAX_CHI_SQUARE * ranks.var())


def _subsample_rows(values: Array) -> Array:
    max_rows = min(_MAX_ROWS, max(256, _MAX_ELEMENTS // values.shape[1]))
    return values[:: -(-len(values) // max_rows)]


def _drop_missing(column: Array) -> Array:
    return column[~np.isnan(column)].astype(np.float64)
