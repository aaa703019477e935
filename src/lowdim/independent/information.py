"""Dependence between real-valued columns, in nats.

The total correlation is the sum of the columns' entropies less their joint entropy. Three estimates of it
each fall short where they do not suit the data, so the largest is taken:

1. that of a Gaussian copula, which is exact for Gaussian data in any dimension;
2. nearest neighbours (Kraskov, Stögbauer and Grassberger 2004), which see any dependence in few dimensions;
3. what ICA removes, which needs only entropies of single columns, plus the neighbours' figure for the rest.

Between two groups of columns, the difference of such totals may fall short by what the groups hold within
themselves, so neighbours also compare the groups directly, with ties counted (Gao et al. 2017).
"""

import warnings
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import digamma, ndtri
from scipy.stats import rankdata

from lowdim.core.errors import InputError
from lowdim.core.inputs import as_array, as_rows
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count, generator_for, seed_from
from lowdim.core.sources import dense
from lowdim.core.threads import thread_count
from lowdim.core.types import Array
from lowdim.independent.ica import ICA

_MOST_CELLS = 2**24
_MOST_ROWS = 200_000
_ROWS_PER_SOURCE = 50


def total_correlation(X: Any, *, n_neighbors: int = 4, random_state: Any = 0) -> float:
    """How far the columns are from being independent, in nats.

    It is infinite if a real-valued column is a linear function of others, or a monotone function of one.
    Rows with gaps are left out, and large data is sampled.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(5000, 2)) @ [[1, 0.8], [0, 0.6]]
    >>> round(total_correlation(X), 1)  # -log(1 - 0.8 ** 2) / 2
    0.5
    """
    return _Estimate(n_neighbors, random_state).total(_columns(X))


def mutual_information(x: Any, y: Any = None, *, n_neighbors: int = 4, random_state: Any = 0) -> Any:
    """What `x` tells of `y`, in nats. Each is one column or several.

    Without `y`, it gives the matrix of the figure for each pair of the columns of `x`, with NaN on its
    diagonal.

    Examples
    --------
    >>> import numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    >>> mutual_information(x, x**2 + noise) > 0.3  # although they are uncorrelated
    True
    """
    estimate = _Estimate(n_neighbors, random_state)
    if y is None:
        values = _columns(x)
        matrix = np.full((values.shape[1],) * 2, np.nan)
        for i, j in combinations(range(len(matrix)), 2):
            matrix[i, j] = matrix[j, i] = estimate.between(values[:, [i, j]], 1)
        return matrix
    first, second = _rows(x), _rows(y)
    if first.shape[0] != second.shape[0]:
        raise InputError(f"x has {first.shape[0]:,} rows and y has {second.shape[0]:,}. They must pair up.")
    count, split = _sample_size(first.shape[1] + second.shape[1]), first.shape[1]
    both = np.hstack([dense(rows.sample(count, 0).matrix()) for rows in (first, second)], dtype=np.float64)
    return estimate.between(both, split)


def _rows(data: Any) -> Rows:
    data = as_array(data)
    rows = as_rows(np.asarray(data)[:, None] if np.ndim(data) == 1 else data)
    rows.has_missing_cells()  # refuses infinities
    return rows


def _sample_size(n_columns: int) -> int:
    return min(_MOST_ROWS, max(_MOST_CELLS // n_columns, 2 * n_columns))


def _columns(data: Any) -> Array:
    rows = _rows(data)
    return dense(rows.sample(_sample_size(rows.shape[1]), 0).matrix()).astype(np.float64)


class _Estimate:
    def __init__(self, n_neighbors: int, random_state: Any) -> None:
        self._n_neighbors, self._seed = check_count("n_neighbors", n_neighbors), seed_from(random_state)

    def between(self, values: Array, split: int) -> float:
        """The mutual information of the columns before `split` and the rest."""
        values = values[~np.isnan(values).any(axis=1)]
        groups = [_distinct(values[:, :split]), _distinct(values[:, split:])]
        whole, within = self.total(np.hstack(groups)), sum(map(self.total, groups))
        if np.isinf(within):
            raise InputError("A column of x, or of y, is determined by the others there. Leave it out.")
        if values.shape[1] == 2 and np.isfinite(_entropies(values)).all():  # the total is then direct
            return whole
        return max(0.0, whole - within, self._by_shared_neighbours(groups))

    def _by_shared_neighbours(self, groups: list[Array]) -> float:
        n_columns = sum(group.shape[1] for group in groups)
        ids = generator_for(self._seed).permutation(len(groups[0]))[
            : np.clip(80_000 // n_columns, 1500, 10_000)
        ]
        first, second = (ndtri((rankdata(group[ids], axis=0) - 0.5) / len(ids)) for group in groups)
        both = np.hstack([first, second])
        places, counts = np.unique(both, axis=0, return_counts=True)
        reach = KDTree(both).query(places, [self._n_neighbors + 1], p=np.inf)[0][:, 0]
        reach, total = np.maximum(reach - 1e-13, 0), digamma(len(ids))
        split = first.shape[1]
        for sign, columns in ((1, slice(None)), (-1, slice(split)), (-1, slice(split, None))):
            tree = KDTree(both[:, columns])
            within = tree.query_ball_point(places[:, columns], reach, p=np.inf, return_length=True)
            total += sign * np.average(digamma(within), weights=counts)
        return float(total)

    def total(self, values: Array) -> float:
        values = values[~np.isnan(values).any(axis=1)]
        if len(values) <= (least := max(self._n_neighbors, values.shape[1]) + 1):
            raise InputError(f"The estimate needs over {least:,} rows without gaps, but got {len(values):,}.")
        values = values[:, np.ptp(values, axis=0) > 0]
        n_rows, n_columns = values.shape
        if n_columns < 2:
            return 0.0
        scores = self._normal_scores(values)
        spectrum = np.linalg.eigvalsh(np.corrcoef(scores.T))
        if spectrum[0] < 1e-12:
            return np.inf
        # What the sample correlations of independent columns would give.
        chance = -(digamma((n_rows - 1 - np.arange(n_columns)) / 2) - digamma((n_rows - 1) / 2)).sum() / 2
        estimates = [0.0, -np.log(spectrum).sum() / 2 - chance, self._by_neighbours(scores)]
        if np.isfinite(entropies := _entropies(values)).all():
            estimates.append(self._by_unmixing(values, entropies.sum()) - 2 * chance)
        return float(max(estimates))

    def _normal_scores(self, values: Array) -> Array:
        """Ranks as Gaussian values. Ties are broken at random, which changes no mutual information."""
        generator, scores = generator_for(self._seed), np.empty(values.shape[::-1])
        quantiles = ndtri((np.arange(len(values)) + 0.5) / len(values))
        for column, ranked in zip(values.T, scores, strict=True):
            shuffled = generator.permutation(len(values))
            ranked[shuffled[np.argsort(column[shuffled])]] = quantiles
        return scores.T

    def _by_unmixing(self, values: Array, entropy: float) -> float:
        with warnings.catch_warnings(action="ignore"):  # any unmixing gives a valid estimate
            ica = ICA(tol=1e-3, max_iter=200, random_state=self._seed, verbose=False).fit(values)
        if ica.n_components_ < values.shape[1]:
            return np.inf
        sources = ica._codes(values)
        if (
            len(values) < _ROWS_PER_SOURCE * values.shape[1]
            or not np.isfinite(own := _entropies(sources)).all()
        ):
            return 0.0
        removed = entropy - own.sum() + np.linalg.slogdet(ica.components_)[1]
        return float(removed + max(0.0, self._by_neighbours(self._normal_scores(sources))))

    def _by_neighbours(self, scores: Array) -> float:
        # A tree is quick in few dimensions, and compares every pair of rows in many.
        n_columns, generator = scores.shape[1], generator_for(self._seed)
        most = max(2 * self._n_neighbors, 1500, 800_000 // n_columns**2)
        scores = generator.permutation(scores)[:most]
        scores += generator.normal(scale=1e-9, size=scores.shape)  # ranks would tie at the very radius
        tree = KDTree(scores)
        reach = tree.query(scores, [self._n_neighbors + 1], p=np.inf, workers=thread_count())[0][:, 0] - 1e-13
        total = digamma(self._n_neighbors) + (n_columns - 1) * digamma(len(scores))
        for column in scores.T:
            ordered = np.sort(column)
            within = np.searchsorted(ordered, column + reach) - np.searchsorted(ordered, column - reach)
            total -= digamma(np.maximum(within, 1)).mean()
        return float(total)


def _distinct(values: Array) -> Array:
    """Without the columns that repeat another, and so tell nothing more."""
    return values[:, list({column.tobytes(): at for at, column in enumerate(values.T)}.values())]


def _entropies(values: Array) -> Array:
    """Each column's, from the gaps between sorted values (Vasicek 1976). Many ties make it infinite."""
    ordered, n_rows = np.sort(values.T), len(values)
    reach = max(1, round(n_rows ** (1 / 3) / 2))
    lower, upper = ((np.arange(n_rows) + step).clip(0, n_rows - 1) for step in (-reach, reach))
    with np.errstate(divide="ignore"):
        logs = np.log(ordered[:, upper] - ordered[:, lower])
    return np.asarray(logs.mean(axis=1) - digamma(upper - lower).mean() + digamma(n_rows + 1))
