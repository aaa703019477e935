"""From the scores of training rows, some of them anomalies, to the score that an ordinary row seldom passes.

The upper tail of ordinary scores is taken to fall at least as fast as an exponential.
"""

import numpy as np

from lowdim.core.types import Array
from lowdim.data.codecs.extremes import compute_inlier_bounds
from lowdim.jobs.anomalies.ellipsoid import Ellipsoid

MINORITY = 0.08  # a tight group of more rows than this is normal, however far from the rest
_MOST_SCATTERED = 0.2
_FEWEST_VALUES = 10  # in a column whose rare values are more than just its rare states
_WIDEST = 512
_MAX_REMOTE_ROWS, _MIN_REMOTE_RATIO, _MIN_REMOTE_DEVIATION = 25, 5, 30
_CHANCE = 0.02  # the share of the gross rows that the tail of the rest may account for
_LEAST_SCALE = 0.3
_TIE_TOLERANCE = 1e-3  # above a score's rounding error, so that rows tied at the quantile are not flagged


def far_rows(numbers: Array) -> Array:
    """Gross anomalies by their distance from the bulk, which a group of them cannot hide from each other.

    Only measurements count. In a column of flags or small counts, a rare value is ordinary.
    """
    ordered = np.sort(numbers, axis=0).astype(np.float64)
    places = (~np.isnan(numbers)).sum(axis=0) * np.array([[0.25], [0.5], [0.75]])
    low, middle, high = np.take_along_axis(ordered, places.astype(np.intp), axis=0)
    min_levels = min(_FEWEST_VALUES, len(numbers) // 2)
    is_measured = (high > low) & ((np.diff(ordered, axis=0) > 0).sum(axis=0) >= min_levels)
    lower, upper = compute_inlier_bounds(varying := numbers[:, high > low])
    is_extreme = np.asarray(((varying < lower) | (varying > upper)).any(axis=1))
    if not is_measured.any():
        return is_extreme
    view = np.nan_to_num((numbers - middle)[:, is_measured] / (high - low)[is_measured]).clip(-1e6, 1e6)
    statistics = [np.abs(view).max(axis=1), distances := np.linalg.norm(view, axis=1)]
    if 1 < view.shape[1] <= min(_WIDEST, len(view) // 10) and not np.isnan(numbers[:, is_measured]).any():
        for _ in range(2):
            distances = Ellipsoid.of(view[distances <= np.quantile(distances, 1 - MINORITY)]).distances(view)
        statistics.append(distances)
    masks = [_past_the_tail(np.log(each + 1e-9), MINORITY, 0.12) for each in statistics]
    is_gross = np.any([*masks, _find_remote_rows(statistics[0])], axis=0)
    # Sentinels in many columns can reach most rows, and the fit needs some.
    return np.asarray(is_gross | is_extreme if (is_gross | is_extreme).mean() <= 0.5 else is_gross)


def _find_remote_rows(deviations: Array) -> Array:
    """Mask a few rows that lie far beyond an empty interval, even if they exceed `MINORITY` of a small table.

    `deviations` are in interquartile ranges.
    """
    top = np.sort(deviations)[::-1][: min(len(deviations) // 4, _MAX_REMOTE_ROWS) + 1]
    is_split = top[:-1] > np.maximum(_MIN_REMOTE_RATIO * top[1:], _MIN_REMOTE_DEVIATION)
    return np.asarray(deviations >= top[:-1][is_split].min(initial=np.inf))


def isolated_rows(scores: Array, repeated: float) -> Array:
    """Gross anomalies by their scores. If a share of the rows is `repeated`, scores come in wider steps."""
    return _past_the_tail(scores, _MOST_SCATTERED, 1 + repeated)


def _past_the_tail(scores: Array, most: float, least_scale: float) -> Array:
    """The largest group of top scores, up to this share, that the tail of the others cannot explain."""
    ordered = np.sort(scores)[::-1]
    counts = np.arange(1, int(most * len(scores)) + 1)
    if len(scores) < 10:
        return np.zeros(len(scores), bool)
    tails = np.minimum(np.maximum(10, (len(scores) - counts) // 10), len(scores) - counts - 1)
    totals, starts = np.append(0, np.cumsum(ordered)), ordered[counts + tails]
    scales = np.maximum((totals[counts + tails] - totals[counts]) / tails - starts, least_scale)
    by_chance = tails * np.exp((starts - ordered[counts - 1]) / scales)
    count = counts[by_chance < _CHANCE * counts].max(initial=0)
    return np.asarray(scores > ordered[count])


def threshold_for(scores: Array, rate: float) -> float:
    """The quantile that a new score passes at this rate. Past the largest score, the tail is extended."""
    if (reach := rate * (len(scores) + 1)) >= 1:
        return float(np.quantile(scores, 1 - rate, method="weibull")) + _TIE_TOLERANCE
    top = np.sort(scores)[-max(10, len(scores) // 20) :]
    return float(top[-1] - np.log(reach) * max(top.mean() - top[0], _LEAST_SCALE))
