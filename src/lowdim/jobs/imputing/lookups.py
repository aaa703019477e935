"""Functional dependencies, such as city -> state: the value that each level of a category determines."""

import numpy as np

from lowdim.core.types import Array

# The key column, the dependent column, and the dependent value or NaN for each level of the key.
type Lookup = tuple[int, int, Array]

_MIN_LEVELS, _MAX_KEYS = 10, 16  # the predictors learn a key with fewer levels unaided
_MIN_EXPECTED_VIOLATIONS = 10
_MAX_VIOLATION_RATIO = 0.1  # observed violations over those expected of independent columns
_MIN_MAJORITY = 0.8
_MAX_PAIRS = 500


def find_lookups(values: Array, is_label: Array) -> list[Lookup]:
    """Return the dependencies of any column on a category, for keys in descending order of level count."""
    n_levels = np.where(is_label, np.fmax.reduce(values) + 1, 0)
    lookups = []
    for key in np.argsort(-n_levels, kind="stable")[:_MAX_KEYS].tolist():
        if n_levels[key] >= _MIN_LEVELS:
            for column in _find_dependent_columns(values, key).tolist():
                lookups.append((key, column, _find_majorities(values[:, key], values[:, column])))
    return lookups


def _find_dependent_columns(values: Array, key: int) -> Array:
    """Compare random pairs of rows that share a level of `key` with random pairs of any rows."""
    generator = np.random.default_rng(0)
    order = generator.permutation(len(values))
    order = order[np.argsort(values[order, key], kind="stable")]
    pairs = generator.permutation(np.flatnonzero(np.diff(values[order, key]) == 0))[:_MAX_PAIRS]
    first, second = values[order[pairs]], values[order[pairs + 1]]
    observed, expected = (
        ((first < other) | (first > other)).sum(axis=0) for other in (second, np.roll(second, 1, axis=0))
    )
    is_dependent = (expected >= _MIN_EXPECTED_VIOLATIONS) & (observed <= _MAX_VIOLATION_RATIO * expected)
    is_dependent[key] = False
    return np.flatnonzero(is_dependent)


def _find_majorities(keys: Array, cells: Array) -> Array:
    is_observed = ~np.isnan(keys) & ~np.isnan(cells)
    distinct, codes = np.unique(cells[is_observed], return_inverse=True)
    pairs, counts = np.unique(keys[is_observed].astype(np.intp) * len(distinct) + codes, return_counts=True)
    levels, codes = np.divmod(pairs, len(distinct))
    totals = np.bincount(levels, counts)
    is_majority = counts >= _MIN_MAJORITY * totals[levels]
    majorities = np.full(len(totals), np.nan)
    majorities[levels[is_majority]] = distinct[codes[is_majority]]
    return majorities


def get_by_level(table: Array, keys: Array) -> Array:
    """Return `table[keys]`, with NaN for a key that is missing or past the end of `table`."""
    return np.append(table, np.nan)[np.fmin(keys, len(table)).astype(np.intp)]


def apply_lookups(lookups: list[Lookup], values: Array, keys: Array | None = None) -> None:
    """Fill in place the missing cells that a key determines. The keys are read from `keys` or `values`."""
    keys = values if keys is None else keys
    for key, column, majorities in lookups:
        is_missing = np.isnan(values[:, column])
        values[is_missing, column] = get_by_level(majorities, keys[is_missing, key])
