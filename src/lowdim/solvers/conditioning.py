"""Missing cells M under a Gaussian of mean zero and precision P: x_M = -P_MM^-1 P_MO x_O."""

from collections.abc import Iterator

import numpy as np

from lowdim.core.types import Array

_CELLS_AT_ONCE = 2**15


def expected_in_gaps(precision: Array, rows: Array) -> Array:
    """Centred rows, with each NaN at its expected value."""
    if not (missing := np.isnan(rows)).any():
        return rows
    rows = np.where(missing, 0, rows)
    return np.asarray(rows + solved_in_gaps(precision, -(rows @ precision)[..., None], missing)[..., 0])


def solved_in_gaps(precision: Array, pulls: Array, missing: Array) -> Array:
    """P_MM^-1 pulls_M for each row's own M, and zero elsewhere."""
    solved = np.zeros((len(pulls), len(precision) + 1, pulls.shape[2]))
    solved[:, :-1] = pulls * missing[..., None]
    cells = solved.reshape(-1, pulls.shape[2])
    for rows, columns, parts in _blocks_of_gaps(precision, missing):
        places = columns + solved.shape[1] * rows[:, None]
        cells[places] = np.linalg.solve(parts, cells.take(places, axis=0))
    return solved[:, :-1]


def variances_in_gaps(precision: Array, missing: Array, wanted: Array) -> Array:
    """The variance of each `wanted` gap given the cells that its row has, and zero elsewhere."""
    variances, counts = np.zeros((len(missing), len(precision) + 1)), wanted.sum(axis=1)
    ranks = (missing & (counts > 0)[:, None]).astype(np.int8) + wanted
    for rows, columns, parts in _blocks_of_gaps(precision, ranks):
        inverse = np.linalg.solve(parts, np.eye(columns.shape[1], count := counts[rows].max()))
        variances[rows[:, None], columns[:, :count]] = inverse.diagonal(axis1=1, axis2=2)
    return np.asarray(variances[:, :-1] * wanted)


def _blocks_of_gaps(precision: Array, ranks: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Rows with about equally many gaps, the columns of those by falling rank, and each row's P_MM.

    Rows with fewer gaps are padded with a further column, which is independent of all.
    """
    counts, width = np.count_nonzero(ranks, axis=1), len(precision)
    padded = np.zeros((width + 1, width + 1))
    padded[:-1, :-1] = precision
    order = np.argsort(-counts)[: np.count_nonzero(counts)]
    is_pad = np.arange(counts.max(initial=0)) >= counts[order, None]
    gaps = np.argsort(-ranks[order].astype(np.int8), axis=1, kind="stable")[:, : is_pad.shape[1]]
    gaps[is_pad], start = width, 0
    while start < len(order):
        size = counts[order[start]]
        own = slice(start, start := start + 1 + _CELLS_AT_ONCE // size**2)
        columns = gaps[own, :size]
        parts = padded.take(columns[:, :, None] * (width + 1) + columns[:, None, :])
        parts.reshape(len(parts), -1)[:, :: size + 1] += is_pad[own, :size]
        yield order[own], columns, parts
