"""Detection of extreme values: sentinels such as -9999, and typos that are orders of magnitude off.

A value is extreme if an empty interval separates it from the rest of its column, and the interval is too
wide for the column's own tail. The tail index comes from the estimator of Hill (1975).
"""

import numpy as np

from lowdim.core.types import Array

_TAIL_FRACTION = 0.2  # the largest fraction of a column that can be extreme, on each side
_MIN_OBSERVED_COUNT = 10
_MIN_CODE_MAGNITUDE = 96  # smaller sentinel-like values, such as -1, are often measurements
_MIN_DISTANCE_RATIO = 5.0  # of the first extreme value to the last inlier, both from the opposite quantile
_TYPO_DISTANCE_RATIO = 50.0
_MIN_CONTINUOUS_LEVELS = 8
_MAX_SENTINEL_LEVELS = 5
_HILL_SAMPLE_SIZE = 20
_MIN_TAIL_EXPONENT = 10.0  # a Pareto tail has an interval this wide with probability exp(-10)
_REPEATED_DIGITS = [
    *(10**length - offset for length in range(2, 13) for offset in (1, 2, 3, 4)),
    *(digit * (10**length // 9) for length in range(3, 10) for digit in (7, 8)),
    *(round(10**length - fraction, 3) for length in range(2, 7) for fraction in (0.1, 0.01, 0.001)),
]
_INTEGER_LIMITS = [2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1]
_SENTINEL_MAGNITUDES = np.array([*_REPEATED_DIGITS, *_INTEGER_LIMITS, 999.25])
# As float32 holds them. Larger magnitudes would round to powers of ten.
_FLOAT32_MAGNITUDES = _SENTINEL_MAGNITUDES[_SENTINEL_MAGNITUDES < 1e4].astype(np.float32)
# Powers of ten, netCDF's default fill value, and the limits of int64, float32 and float64.
_FILL_VALUES = np.array(
    [*10.0 ** np.arange(19, 39), 1e99, 1e100, 9.96921e36, 2.0**63, 3.402823e38, 1.79769e308]
)
_MIN_FILL_VALUE = 9e18


def is_sentinel_like(values: Array) -> Array:
    """Whether each value is a conventional code for a missing value, such as -1, 999, -9999 or 1e20."""
    magnitudes = np.abs(values)
    is_listed = np.isin(magnitudes, np.append(_SENTINEL_MAGNITUDES, _FLOAT32_MAGNITUDES))
    is_negative_digit = (values < 0) & (values >= -9) & (values == np.rint(values))
    is_fill_value = magnitudes >= _MIN_FILL_VALUE
    if is_fill_value.any():
        is_fill_value = np.isclose(magnitudes[..., None], _FILL_VALUES, rtol=1e-5, atol=0).any(axis=-1)
    return np.asarray(is_listed | is_negative_digit | is_fill_value)


def compute_inlier_bounds(values: Array) -> tuple[Array, Array]:
    """Per column of `values`, the bounds outside which a value is extreme. NaN is ignored.

    A bound is infinite if the column has no extreme value on that side.
    """
    lower, upper = np.full(values.shape[1], -np.inf), np.full(values.shape[1], np.inf)
    columns = np.array(values.T, np.float64, order="C")
    columns[np.isinf(columns)] = np.nan
    columns.sort(axis=1)
    observed_counts = np.count_nonzero(~np.isnan(columns), axis=1)
    if columns.size:
        _downsample_sentinels(columns, observed_counts)
    for observed_count in np.unique(observed_counts[observed_counts >= _MIN_OBSERVED_COUNT]):
        indices = np.flatnonzero(observed_counts == observed_count)
        ascending = columns[indices, :observed_count]
        for sign, bounds, oriented in ((1, upper, ascending), (-1, lower, -ascending[:, ::-1])):
            for index in np.flatnonzero(_screen_upper_tails(oriented, sign)):
                bounds[indices[index]] = sign * _compute_upper_bound(oriented[index], sign)
    return lower, upper


def _downsample_sentinels(columns: Array, observed_counts: Array) -> None:
    """Drop copies of a sentinel-like minimum or maximum until they fit in the tail, in place.

    Each row of `columns` is sorted, with NaN after its `observed_counts` values.
    """
    for is_maximum in (False, True):
        ends = columns[np.arange(len(columns)), (observed_counts - 1) * is_maximum]
        for index in np.flatnonzero(is_sentinel_like(ends) & (np.abs(ends) >= _MIN_CODE_MAGNITUDE)):
            copies = np.flatnonzero(columns[index] == ends[index])
            other_count = observed_counts[index] - len(copies)
            if other_count >= 2 * _MIN_OBSERVED_COUNT:
                surplus = copies[max(3, int(_TAIL_FRACTION / 2 * other_count)) :]
                columns[index, surplus] = np.nan
                columns[index].sort()
                observed_counts[index] -= len(surplus)


@np.errstate(over="ignore")
def _screen_upper_tails(ascending: Array, sign: int) -> Array:
    """A vectorized necessary condition for a finite `_compute_upper_bound`, per row of `ascending`."""
    tail_size = int(_TAIL_FRACTION * ascending.shape[1])
    distances = ascending[:, -tail_size - 1 :] - ascending[:, tail_size, None]
    inner, outer = distances[:, :-1], distances[:, 1:]
    has_wide_interval = ((outer > _MIN_DISTANCE_RATIO * inner) & (inner > 0)).any(axis=1)
    return np.asarray(has_wide_interval | is_sentinel_like(sign * ascending[:, -1]))


@np.errstate(over="ignore")
def _compute_upper_bound(ascending: Array, sign: int) -> float:
    """`ascending` is a sorted column times `sign`, without NaN."""
    tail_size = int(_TAIL_FRACTION * len(ascending))
    origin, tail_start = ascending[tail_size], ascending[-tail_size - 1]
    levels, counts = np.unique(ascending[tail_size:], return_counts=True)
    distances = levels - origin
    is_candidate = (distances[1:] > _MIN_DISTANCE_RATIO * distances[:-1]) & (distances[:-1] > 0)
    is_code = is_sentinel_like(sign * levels[-_MAX_SENTINEL_LEVELS:])
    is_candidate[-_MAX_SENTINEL_LEVELS:] |= is_code[-1]
    for split in (np.flatnonzero(is_candidate & (levels[:-1] >= tail_start)) + 1).tolist():
        is_coded = len(levels) - split <= _MAX_SENTINEL_LEVELS and bool(is_code[split - len(levels) :].all())
        inliers = ascending[: len(ascending) - counts[split:].sum()]
        if _is_isolated(inliers, levels[split:], counts[split:], origin, is_coded=is_coded) or (
            is_coded and _is_sentinel_point_mass(inliers, levels[split], int(counts[split:].sum()), sign)
        ):
            margin = 0.9 * (levels[split] - inliers[-1])
            return float(inliers[-1] + min(margin, _MIN_DISTANCE_RATIO * distances[split - 1] or margin))
    return np.inf


def _is_isolated(inliers: Array, levels: Array, counts: Array, origin: float, *, is_coded: bool) -> bool:
    """Whether `levels`, with these `counts`, are neither the tail of `inliers` nor a second cluster."""
    if (
        inliers[-1] == origin
        or (ratio := (levels[0] - origin) / (inliers[-1] - origin)) <= _MIN_DISTANCE_RATIO
    ):
        return False
    row_count = len(inliers) + counts.sum()
    is_typo = ratio > _TYPO_DISTANCE_RATIO
    is_rare = counts.sum() <= max(3, (0.05 if is_typo else 0.005) * row_count)
    # A frequent 0 or 1 is a state, such as a machine that is off, or a flag among imputed fractions.
    is_state = not is_coded and np.isin(np.abs(levels), (0, 1)).any()
    is_point_mass = not is_state and len(levels) <= (_MAX_SENTINEL_LEVELS if is_typo or is_coded else 1)
    inlier_levels = np.unique(inliers)
    if len(inlier_levels) < _MIN_CONTINUOUS_LEVELS:
        is_rating = np.median(np.diff(inlier_levels)) == 1
        return bool((is_coded and (is_rating or is_typo)) or (is_typo and is_rare and is_rating))
    if not (is_rare or is_point_mass):
        return False
    if is_coded and is_typo and len(levels) < counts.sum():  # a repeated code, however uncertain the tail
        return True
    log_distances = np.log(inliers[inliers > origin][-_HILL_SAMPLE_SIZE:] - origin)
    tail_index = (log_distances - log_distances[0]).sum() / max(1, len(log_distances) - 1)
    # That a value equals a conventional code is as much evidence as a second extreme value.
    independent_count = counts.sum() + (abs(levels[0]) >= _MIN_CODE_MAGNITUDE) if is_coded else len(levels)
    return bool(min(independent_count, 3) * np.log(ratio) > _MIN_TAIL_EXPONENT * tail_index)


def _is_sentinel_point_mass(inliers: Array, level: float, count: int, sign: int) -> bool:
    """Whether the sentinel-like `level` is implausible after `inliers`, although it is near them."""
    is_only_negative = sign < 0 and inliers[-1] <= 0
    if is_only_negative and level >= 99:
        return True
    low, median, high = np.quantile(inliers, [_TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION])
    inlier_levels = np.unique(inliers)
    spacings = np.diff(inlier_levels[-6:])
    interval, scale = level - inliers[-1], high - low
    if count < 3 or not scale or level - median < 2 * scale or interval < 3 * np.median(spacings):
        return False
    if is_only_negative:
        return bool(interval > scale / 4)
    # A price list, a top-coded heavy tail and a small negative value among others are measurements.
    is_light_tailed = len(inlier_levels) >= _MIN_CONTINUOUS_LEVELS and inliers[-1] - median < 4 * scale
    return bool(is_light_tailed and abs(level) >= _MIN_CODE_MAGNITUDE and interval > scale)
