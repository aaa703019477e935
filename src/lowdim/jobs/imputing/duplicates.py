"""The rows to fit on: one of each set of copies, so that no copy crosses a split or counts as a neighbor.

Equal rows of a discrete table are independent samples, not copies. Its columns may depend on each other, so
the evidence is that repeated rows also have near matches, which differ in just one discrete column.
"""

import numpy as np

from lowdim.core.splitting import find_distinct_indices, hash_rows
from lowdim.core.types import Array
from lowdim.jobs.imputing.lookups import Lookup

_MIN_ROWS_PER_DISCRETE_LEVEL = 3
_MAX_COMPARED_COLUMNS = 32
_MIN_SERIAL_ROWS, _MIN_DISTINCT_FRACTION, _SCREENED_ROWS = 20, 0.98, 1000
_MAX_UNIFORM_DISTANCE = 0.1  # the Kolmogorov-Smirnov statistic


def find_independent_rows(values: Array, is_label: Array, lookups: list[Lookup], is_serial: Array) -> Array:
    """Return the ascending indices of the rows that are not copies, ignoring the `is_serial` columns."""
    all_rows, has_serial = np.arange(len(values)), is_serial.any()
    is_compared = ~is_serial
    for key, column, _ in lookups:
        is_compared[column] &= not (is_compared[key] and (is_label[column] or has_serial))
    compared, is_label = values[:, is_compared], is_label[is_compared]
    if compared.shape[1] < 2 and (has_serial or is_label.all()):
        return all_rows
    _, firsts, inverse, sizes = np.unique(
        hash_rows(compared), return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) in (1, len(values)):
        return all_rows
    distinct = compared[firsts]
    if _find_near_matches(distinct, is_label | has_serial)[sizes > 1].mean() >= 0.5:
        # Only a repetition of the whole table is removed.
        order = np.argsort(inverse, kind="stable")
        return all_rows if has_serial else np.sort(order[:: np.gcd.reduce(sizes)])
    independent = find_distinct_indices(compared)
    # However frequent a row is, it is a copy if one of its values occurs in no other distinct row.
    has_own_value = np.any([_count_occurrences(cells) == 1 for cells in distinct.T], axis=0)
    return np.union1d(firsts, independent[~has_own_value[inverse[independent]]])


def find_serial_columns(values: Array, is_index: Array) -> Array:
    """Return whether each column numbers the rows: an index or evenly spread integers, with few ties."""
    head = values[:_SCREENED_ROWS]
    is_serial = is_index | ((head == np.rint(head)) | np.isnan(head)).all(axis=0)
    for column in np.flatnonzero(is_serial).tolist():
        cells = np.sort(values[~np.isnan(values[:, column]), column])
        n_distinct = 1 + np.count_nonzero(np.diff(cells))
        is_serial[column] = n_distinct >= max(_MIN_SERIAL_ROWS, _MIN_DISTINCT_FRACTION * len(cells))
        if is_serial[column] and not is_index[column]:
            deviations = (cells - cells[0]) / np.ptp(cells) - np.linspace(0, 1, len(cells))
            is_serial[column] = np.abs(deviations).max() < _MAX_UNIFORM_DISTANCE
    return np.asarray(is_serial)


def _find_near_matches(distinct: Array, is_discrete: Array) -> Array:
    """Return whether another row equals each row in all columns but one, which is discrete."""
    has_match = np.zeros(len(distinct), bool)
    if distinct.shape[1] <= _MAX_COMPARED_COLUMNS:
        for column, cells in enumerate(distinct.T):
            if is_discrete[column] or len(np.unique(cells)) <= len(cells) / _MIN_ROWS_PER_DISCRETE_LEVEL:
                has_match |= _count_occurrences(hash_rows(np.delete(distinct, column, axis=1))) > 1
    return has_match


def _count_occurrences(cells: Array) -> Array:
    _, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse])
