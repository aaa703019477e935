"""Columns that a classifier ignores because they index the rows: later rows lie past their fitted range."""

from collections.abc import Collection

import numpy as np
from scipy.special import fdtrc

from lowdim.core.errors import listing, note
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.index_columns import find_index_columns, find_time_units
from lowdim.data.codecs.table import TableCodec
from lowdim.jobs.labels import UNLABELLED

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_ELEMENTS = 4096, 2**21
_SIGNIFICANCE_LEVEL = 0.01


def find_index_features(codec: Codec, rows: Rows, class_ids: Array, required: Collection[int]) -> Array:
    """Return the stored columns to ignore. `required` has the positions of the fields that the user named."""
    if rows.source.is_sparse or rows.layout.is_counts or rows.layout.image_shape:
        return np.arange(0)
    step = -(-rows.shape[0] // min(_MAX_SAMPLE_ROWS, max(256, _MAX_SAMPLE_ELEMENTS // rows.shape[1])))
    values = rows.take(np.arange(0, rows.shape[0], step)).matrix().astype(np.float64)
    positions, roles = np.arange(rows.shape[1]), np.full(rows.shape[1], "number")
    if isinstance(codec, TableCodec):
        sizes = [field.size * field.is_fitted for field in codec.fields]
        positions = np.repeat(np.arange(len(sizes)), sizes)
        roles = np.repeat([field.role for field in codec.fields], sizes)
        values = codec.plan.tidied(codec.plan.scaling.undo(values))
    is_date = roles == "date"
    is_index = find_index_columns(values, is_date) & (is_date | (roles == "number"))
    is_timestamp = find_time_units(values, is_date) > 1  # a year is a time, and also a property of a row
    if not is_index.any():
        return np.arange(0)
    known = np.flatnonzero(class_ids != UNLABELLED)
    labeled = rows.take(known := known[:: -(-len(known) // len(values))]).matrix()
    for column in np.flatnonzero(is_index & ~is_timestamp).tolist():
        # The table may be sorted by a measurement that decides the class.
        if not _is_counter(values[:, column]):
            is_index[column] = not _depends_on_class(labeled[:, column], class_ids[known])
    is_index &= ~np.isin(positions, list(required))
    if is_index.all() or not is_index.any():
        return np.arange(0)
    names = [codec.column_names[index] if codec.column_names else index + 1 for index in positions[is_index]]
    note(f"Not used to predict the class, as times or counters: {listing(map(str, names))}.")
    return np.flatnonzero(is_index)


def mask_columns(rows: Rows, columns: Array) -> Rows:
    """Return a view of `rows` that has zeros in `columns`."""
    if not len(columns):
        return rows
    is_masked = np.isin(np.arange(rows.shape[1]), columns)
    return rows.mapped(lambda values: np.where(is_masked, 0, dense(values)), rows.layout)


def _is_counter(values: Array) -> bool:
    """Return whether an advancing column holds integers that seldom repeat, as invoice numbers do."""
    observed = values[np.isfinite(values)]
    n_distinct = len(np.unique(observed))
    return bool((observed == np.rint(observed)).all()) and n_distinct > min(len(observed) / 2, 200)


def _depends_on_class(values: Array, class_ids: Array) -> bool:
    """Return whether a one-way analysis of variance finds that the mean of `values` differs by class."""
    is_observed = np.isfinite(values)
    _, classes, sizes = np.unique(class_ids[is_observed], return_inverse=True, return_counts=True)
    values = values[is_observed].astype(np.float64)
    if len(sizes) < 2 or len(values) == len(sizes):
        return True  # too few labels to tell
    means = (np.bincount(classes, values) / sizes)[classes]
    between, within = len(sizes) - 1, len(values) - len(sizes)
    if not (residual := (values - means).var()):
        return True
    return bool(fdtrc(between, within, means.var() / between / (residual / within)) < _SIGNIFICANCE_LEVEL)
