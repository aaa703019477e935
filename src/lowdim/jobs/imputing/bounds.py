"""The values that a column may take: as an input to the predictors, and as an extrapolated output."""

import re
from collections.abc import Sequence

import numpy as np

from lowdim.core.types import Array
from lowdim.data.codecs.extremes import is_sentinel_like
from lowdim.jobs.imputing.space import FeatureSpace

_MAX_INPUT_RANGES, _MAX_HEAVY_TAILED_INPUT_RANGES = 3, 10  # past the fitted range, in units of it
_MIN_SENTINEL_RANGES = 0.25
_MAX_RATING_LEVELS = 11
_MIN_SATURATED_FRACTION, _MIN_SATURATED_COUNT = 0.02, 3
_PROPORTION_NAME = re.compile(
    r"%|percent|pct|fraction|proportion|probab|humidity|accuracy|efficiency|utili[sz]ation|occupancy|battery"
    r"|(?<![a-z])(rate|ratio|share|score)(?![a-z])",
    re.IGNORECASE,
)


def mask_outside_bounds(values: Array, bounds: Array) -> Array:
    """Return a copy of `values` with NaN below `bounds[0]` and above `bounds[1]`."""
    return np.where((values < bounds[0]) | (values > bounds[1]), np.nan, values)


def compute_input_bounds(space: FeatureSpace, inlier_bounds: Array) -> Array:
    """Narrow `inlier_bounds`, so that they also exclude extreme values that only new rows have."""
    margins = np.full(len(space.lowest), float(_MAX_INPUT_RANGES))
    margins[space.owners[space.n_targets :]] = _MAX_HEAVY_TAILED_INPUT_RANGES
    margins *= np.where(space.is_label, np.inf, np.maximum(space.highest - space.lowest, space.spread))
    return np.array(
        [
            np.maximum(inlier_bounds[0], space.lowest - margins),
            np.minimum(inlier_bounds[1], space.highest + margins),
        ]
    )


def find_sentinels(values: Array, space: FeatureSpace, rising_columns: Sequence[int]) -> Array:
    """Return whether each cell is a conventional code for a missing value, clear of the fitted range."""
    margins = _MIN_SENTINEL_RANGES * (space.highest - space.lowest)
    lower = np.where(space.lowest >= 0, 0, space.lowest - margins)
    upper = np.where(space.is_label, np.inf, space.highest + margins)
    upper[list(rising_columns)] = np.inf  # a counter passes 999
    is_sentinel = (values < lower) | (values > upper)
    is_sentinel[is_sentinel] = is_sentinel_like(values[is_sentinel])
    return np.asarray(is_sentinel)


def compute_domain_bounds(cells: Array, name: str, *, is_index: bool, is_date: bool) -> tuple[float, float]:
    """Return the bounds that a trend must not cross: zero, the ends of a scale, or a saturation level."""
    if is_date:
        return -np.inf, np.inf
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    minimum, maximum = levels[0], levels[-1]
    lower, upper = 0 if minimum >= 0 else -np.inf, 0 if maximum <= 0 else np.inf
    is_fraction = not is_index and 0.5 <= maximum <= 1
    if minimum >= 0 and 0 < maximum <= 100 and (is_fraction or _PROPORTION_NAME.search(name)):
        upper = 1 if maximum <= 1 else 100
    if is_index:
        return lower, upper
    if len(levels) <= min(_MAX_RATING_LEVELS, counts.sum() / 3):
        return minimum, maximum
    # A saturated end is more frequent than the level next to it.
    min_count = max(_MIN_SATURATED_COUNT, _MIN_SATURATED_FRACTION * counts.sum())
    is_saturated = counts[[0, -1]] >= np.maximum(min_count, counts[[1, -2]] + 1)
    return minimum if is_saturated[0] else lower, maximum if is_saturated[1] else upper
