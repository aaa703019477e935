"""Rows far from all the others. A single one can set the whitening, and so spoil every source."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lowdim.core.errors import InputError, counted, note
from lowdim.core.rows import Rows
from lowdim.core.sources import Without, dense
from lowdim.core.types import Array
from lowdim.independent.whitening import Whitening

_ROWS_PER_GLITCH, _MOST_GLITCHES = 50, 2**16
_GAP = 4  # between squared whitened lengths. Heavy tails, such as blinks make, have none
_LEAST_SQUARE = 50
_HARMFUL = 0.05  # of one direction's variance
_ROUNDS = 4  # a huge glitch hides a lesser one


class Split(NamedTuple):
    ids: Array  # of the isolated rows
    rest: Rows
    whitening: Whitening  # of the rest


def isolated(white: Rows) -> Array:
    """The ids of a few whitened rows that are far longer than any other, and together sway the variance."""
    most, least = min(1 + white.shape[0] // _ROWS_PER_GLITCH, _MOST_GLITCHES), _LEAST_SQUARE / _GAP
    ones = np.ones(white.shape[1], white.dtype)  # a product adds up short rows faster than a sum does
    ids, squares = white.largest(lambda block: np.square(block.values) @ ones, most + 1, least)
    top = np.append(squares, least)[: most + 1]
    is_last = (top[:-1] > _GAP * top[1:]) & (top[:-1].cumsum() > _HARMFUL * white.shape[0])
    return np.sort(ids[: np.flatnonzero(is_last).max(initial=-1) + 1])


def split_off(rows: Rows, whitening: Whitening, whiten: Callable[[Rows], Whitening]) -> Split:
    """Isolated rows stay if they alone span some direction, as a rare spike in silence does."""
    split = Split(np.empty(0, np.intp), rows, whitening)
    for _ in range(_ROUNDS):
        if not len(found := isolated(split.rest.mapped(split.whitening.apply))):
            break
        ids = np.union1d(split.ids, Without(rows.source, split.ids).inner_ids(found))
        try:
            further = Split(ids, rest := rows.exclude(ids), whiten(rest))
        except InputError:  # the rest are all equal
            break
        if len(further.whitening.matrix) < len(split.whitening.matrix):
            break
        split = further
    return split


def are_spikes(rows: Rows, split: Split, unmixing: Array, gaussian: Array) -> Array:
    """For each isolated row, whether it is the peak of a source rather than a glitch.

    `unmixing` was fitted to the rest, in which the `gaussian` sources cannot be told apart.
    """
    whitening = split.whitening
    gaps = dense(rows.take(split.ids).matrix()) - whitening.mean
    white = gaps @ whitening.matrix.T
    squares, count = (white @ unmixing.T) ** 2, len(unmixing)
    # The row also holds ordinary values of the other sources, and the unmixing has sampling errors.
    enough = squares.sum(axis=1) * (0.98 - 10 * count / rows.shape[0]) - 4 * count
    left_out = max(whitening.total_variance - whitening.variances.sum(), 1e-12 * whitening.total_variance)
    is_outside = ((gaps - white @ whitening.inverse) ** 2).sum(axis=1) > 100 * left_out
    cells = gaps**2 / np.maximum((whitening.inverse**2).sum(axis=0), 1e-30 * whitening.total_variance)
    is_one_cell = cells.max(axis=1) > 0.9 * cells.sum(axis=1)
    is_unseen = is_outside | (squares[:, gaussian].sum(axis=1) > enough)
    return np.asarray(((squares.max(axis=1) > enough) & ~is_outside) | (is_unseen & ~is_one_cell))


def note_left_out(ids: Array) -> None:
    if len(ids):
        note(f"Left {counted(len(ids), 'row')} out of the fit, as glitches that lie far from all the others.")
