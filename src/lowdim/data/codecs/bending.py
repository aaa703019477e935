"""Which columns are far from normal, and the asinh that brings each nearest to it.

Arrays here have one row for each column of a table, with NaN for its gaps.
"""

import numpy as np

from lowdim.core.types import Array

_HEAVY_TAILS = 6.0  # on the scale of `_non_normality`, where an exponential distribution has 10
_FEWEST_VALUES, _FEWEST_DISTINCT = 20, 5


def choose_bends(columns: Array) -> tuple[Array, Array]:
    """Each column's origin and bend, which are 0 where it is best left straight."""
    origin, bend = np.zeros((2, len(columns)))
    plain = _non_normality(columns)
    # Signals of both signs are usually mixed linearly, which a bend would hide, so they get more room.
    heavy = np.flatnonzero(plain >= _HEAVY_TAILS * np.where((columns < 0).any(axis=1), 5, 1))
    values = np.sort(columns[heavy])
    is_rich = (np.diff(values) > 0).sum(axis=1) + 1 >= _FEWEST_DISTINCT
    is_rich &= (values == values).sum(axis=1) >= _FEWEST_VALUES
    heavy, values = heavy[is_rich], values[is_rich]
    if not len(heavy):
        return origin, bend
    (median,) = _quantiles(values, 0.5)
    low, quarter, largest = _quantiles(_sizes(values), 0.01, 0.25, 1)
    (spread,) = _quantiles(_sizes(values - median[:, None]), 0.5)
    origins = np.outer([0, 0, 1], median) + 0.0
    bends = np.maximum([low, quarter, 2 * spread], 1e-100 * largest)
    scores = np.array(
        [
            _non_normality(np.arcsinh((values - each[:, None]) / unit[:, None]))
            for each, unit in zip(origins, bends, strict=True)
        ]
    )
    best = scores.round(6).argmin(axis=0), np.arange(len(heavy))
    helps = scores[best] < plain[heavy] / 2
    origin[heavy[helps]], bend[heavy[helps]] = origins[best][helps], bends[best][helps]
    return origin, bend


def centred(columns: Array) -> tuple[Array, Array, Array]:
    """Each column less its mean and with 0 in its gaps; its mean; and how many values it has, or else 1."""
    is_gap = np.isnan(columns)
    count = np.maximum(columns.shape[1] - np.count_nonzero(is_gap, axis=1), 1)
    gaps = np.where(is_gap, 0, columns)
    mean = gaps.sum(axis=1) / count
    gaps -= mean[:, None]
    gaps[is_gap] = 0
    return gaps, mean, count


@np.errstate(invalid="ignore")
def _non_normality(columns: Array) -> Array:
    """Squared skew plus the size of the excess kurtosis. NaN for a constant column."""
    gaps, _, count = centred(columns)
    gaps /= np.maximum(gaps.max(axis=1), -gaps.min(axis=1))[:, None]
    squares = gaps * gaps
    second, third, fourth = (
        np.vecdot(one, other) / count for one, other in ((gaps, gaps), (squares, gaps), (squares, squares))
    )
    return np.asarray(third**2 / second**3 + np.abs(fourth / second**2 - 3))


def _sizes(values: Array) -> Array:
    """Of sorted values: sorted too, and without those that are 0."""
    return np.sort(np.where(values == 0, np.nan, np.abs(values)), kind="stable")  # it merges the two runs


def _quantiles(ascending: Array, *shares: float) -> Array:
    """NumPy's own would loop over the columns, since they have gaps."""
    places = np.outer(shares, (ascending == ascending).sum(axis=1) - 1)
    below, above = (
        ascending[np.arange(len(ascending)), at(places).astype(int)] for at in (np.floor, np.ceil)
    )
    return np.asarray(below + (above - below) * (places % 1))
