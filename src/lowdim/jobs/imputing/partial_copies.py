"""Copies of a row that differ in which cells are missing, and so have different hashes.

Two rows are linked as in Fellegi and Sunter (1969): by values that they share and that are rare.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lowdim.core.types import Array

_MAX_KEY_COLUMNS = 8
_MAX_FALSE_MATCH_PROBABILITY = 1e-3  # per row, if the columns are independent
_MIN_CONSISTENT_FRACTION = 0.9
_MIN_COPY_FRACTION = 0.02
_MAX_COMPARED_COLUMNS, _PROBE_ROWS = 64, 20_000


def merge_partial_copies(values: Array) -> tuple[Array, Array]:
    """Return `values` with each set of copies merged into its first row, and whether each row was merged."""
    sample = values[np.random.default_rng(0).permutation(len(values))[:_PROBE_ROWS]]
    # A row's copy is in the sample with a probability of at least the sampled fraction.
    pairs = _find_copy_pairs(sample, _MIN_COPY_FRACTION * len(sample) / len(values))
    if pairs is None or (pairs := _find_copy_pairs(values, _MIN_COPY_FRACTION)) is None:
        return values, np.zeros(len(values), bool)
    rows, matches = pairs
    graph = sparse.coo_array((np.ones(len(rows)), (rows, matches)), shape=(len(values),) * 2)
    components = connected_components(graph, directed=False)[1]  # numbered in the order of their first rows
    sizes = np.bincount(components)
    merged = np.fmax.reduceat(values[np.argsort(components, kind="stable")], np.cumsum(sizes) - sizes)
    return merged, sizes > 1


def _find_copy_pairs(values: Array, min_fraction: float) -> tuple[Array, Array] | None:
    """Return the row indices of pairs of copies, if `min_fraction` of the rows have one with other gaps."""
    if not (is_missing := np.isnan(values)).any():
        return None
    rows, matches, is_consistent = _find_matches(values, values, is_same=True)
    # Dependent columns also share rare values, but those rows then conflict in other columns.
    if not len(rows) or is_consistent.mean() < _MIN_CONSISTENT_FRACTION:
        return None
    rows, matches = rows[is_consistent], matches[is_consistent]
    n_partial = len(np.unique(rows[(is_missing[rows] != is_missing[matches]).any(axis=1)]))
    return (rows, matches) if n_partial >= min_fraction * len(values) else None


def fill_from_copies(reference: Array, values: Array) -> None:
    """Fill in place the missing cells of each row of `values` that is a copy of a row of `reference`."""
    rows, matches, is_consistent = _find_matches(reference, values, is_same=False)
    rows, matches = rows[is_consistent], matches[is_consistent]
    values[rows] = np.where(np.isnan(values[rows]), reference[matches], values[rows])


def _find_matches(reference: Array, values: Array, *, is_same: bool) -> tuple[Array, Array, Array]:
    """Return pairs of row indices of `values` and `reference` that share rare values, and which agree in all.

    A row's candidates are, for each key column, the first row of `reference` with the same value.
    """
    step = -(-values.shape[1] // _MAX_COMPARED_COLUMNS)
    compared, queries = reference[:, ::step], values[:, ::step]
    candidates, information, n_levels = np.zeros(queries.shape, np.intp), np.zeros(queries.shape), []
    for column, cells in enumerate(compared.T):
        levels, firsts, counts = np.unique(cells, return_index=True, return_counts=True)
        positions = levels.searchsorted(queries[:, column]).clip(max=len(levels) - 1)
        candidates[:, column], information[:, column] = (
            firsts[positions],
            np.log(len(cells) / counts[positions]),
        )
        n_levels.append(len(levels))
    min_information = np.log(max(n_levels) / _MAX_FALSE_MATCH_PROBABILITY)
    pairs = []
    for key in np.argsort(n_levels)[-_MAX_KEY_COLUMNS:]:
        matches = candidates[:, key]
        is_match = information.sum(axis=1, where=queries == compared[matches]) > min_information
        rows = np.flatnonzero(is_match & (matches != np.arange(len(matches))) if is_same else is_match)
        first, second = values[rows], reference[matches[rows]]
        pairs.append((rows, matches[rows], ~((first < second) | (first > second)).any(axis=1)))
    rows, matches, is_consistent = map(np.concatenate, zip(*pairs, strict=True))
    return rows, matches, is_consistent
