"""The domain of a numeric column: the discrete levels or the bounds that its values are restricted to."""

import re

import numpy as np

from lowdim.core.types import Array

_MIN_OBSERVED_COUNT = 20
_MIN_MEAN_LEVEL_COUNT = 4
_MAX_SINGLETON_FRACTION = 0.1  # the Good-Turing estimate of the probability of an unseen level
_MAX_SCALE_LEVELS = 31  # of a rating scale, or another short list of values
_MAX_CODE_LEVELS = 5000
_MAX_CODE = 999_999  # larger integers, unless they are few and round, may be account or telephone numbers
_MAX_CODE_DENSITY = 0.25
_MIN_EXPECTED_IN_INTERVAL = 30
_PERCENTAGE_NAME = re.compile(r"(?i)(?:^|[^a-z])(?:pct|percent(?:age|ile)?)(?:$|[^a-z])|%")
_PROPORTION_NAME = re.compile(
    r"(?i)(?:^|[^a-z])(?:fraction|frac|proportion|probability|prob|share)(?:$|[^a-z])"
)


def find_discrete_levels(column: Array) -> Array | None:
    """The sorted distinct values of `column` if its support is evidently saturated, or else None.

    Postal codes, loan terms and ratings have levels. Rounded measurements, counts with a decaying tail,
    consecutive years and counters do not. `column` is in row order, and NaN is ignored.
    """
    observed = column[np.isfinite(column)].astype(np.float64)
    levels, counts = np.unique(observed, return_counts=True)
    if len(observed) < _MIN_OBSERVED_COUNT or not 2 <= len(levels) <= _MAX_CODE_LEVELS:
        return None
    is_integer, is_short = bool((levels == np.rint(levels)).all()), len(levels) <= _MAX_SCALE_LEVELS
    if is_integer and np.mean((np.abs(levels) > _MAX_CODE) & (levels % 100 != 0)) > 0.5:
        return None
    if not is_short:
        if not is_integer or np.abs(levels).max() > _MAX_CODE:
            return None
        if (copy_count := np.gcd.reduce(counts)) <= 5:  # duplicated rows are no evidence of saturation
            counts //= copy_count
    is_rating = is_integer and levels[0] >= 1 and levels[-1] in (4, 5, 6, 7, 10) and len(levels) >= 3
    # The mode is excluded, since a zero-inflated measurement repeats only that.
    non_modal_count = counts.sum() - counts.max()
    if not is_rating and (
        non_modal_count < _MIN_MEAN_LEVEL_COUNT * (len(levels) - 1)
        or np.count_nonzero(counts == 1) > _MAX_SINGLETON_FRACTION * non_modal_count
    ):
        return None
    is_increasing = bool((np.diff(observed) >= 0).all())
    if levels[0] >= 1900 and levels[-1] <= 2100 and (is_increasing or np.diff(levels).min() <= 1):  # years
        return None
    if _has_excluded_values(levels, counts):
        # A long list that fills much of its range is a measurement with preferred digits.
        is_code_list = not is_increasing and len(levels) < _MAX_CODE_DENSITY * np.ptp(levels)
        return levels if is_short or is_code_list else None
    is_common = counts >= max(3, 0.005 * counts.sum())
    has_minimum = is_common[0] or 0 <= levels[0] <= 1
    is_scale = is_short and has_minimum and is_common[-1] and not is_increasing
    return levels if is_rating or is_scale else None


def _has_excluded_values(levels: Array, counts: Array) -> bool:
    """Whether the grid of `levels` has empty intervals that their neighbors' `counts` would have filled."""
    spacings = np.diff(levels)
    neighbor_counts = np.minimum(counts[:-1], counts[1:])
    expected_counts = (spacings / spacings.min() - 1) * neighbor_counts
    return bool(((expected_counts >= _MIN_EXPECTED_IN_INTERVAL) & (neighbor_counts >= 4)).any())


def find_bounds(column: Array, name: str) -> tuple[float, float]:
    """The lower and upper bound of `column`, which are infinite unless its values or `name` show one.

    Proportions end at 1 and percentages at 100. A censored measurement has a point mass at its limit.
    """
    observed = column[np.isfinite(column)].astype(np.float64)
    levels, counts = np.unique(observed, return_counts=True)
    if len(levels) < 3:
        return -np.inf, np.inf
    is_sampled = len(observed) >= _MIN_OBSERVED_COUNT
    is_censored = (counts[[0, -1]] >= max(5, 0.02 * len(observed))) & (counts[[0, -1]] > 3 * counts[[1, -2]])
    lower, upper = np.where(is_censored & (len(levels) > 10), levels[[0, -1]], [-np.inf, np.inf]).tolist()
    for limit, pattern in ((1.0, _PROPORTION_NAME), (100.0, _PERCENTAGE_NAME)):
        if levels[0] >= 0 and levels[-1] <= limit:
            # A tail that is this dense near the limit would otherwise have crossed it.
            near_count = np.count_nonzero(observed >= limit - 0.1 * (limit - levels[0]))
            is_truncated = is_sampled and near_count >= max(4, 0.01 * len(observed))
            if pattern.search(name) or (is_truncated and not (np.diff(observed) >= 0).all()):
                return lower, min(upper, limit)
    return lower, upper


def snap_to_levels(values: Array, levels: Array) -> Array:
    """The nearest of the sorted `levels` to each of `values`. NaN stays NaN."""
    nearest = levels[np.searchsorted(levels[:-1] / 2 + levels[1:] / 2, values)]
    return np.where(np.isnan(values), np.nan, nearest)
