"""The stages of a fit: mask extreme values, drop copies, find lookups and trends, and fit the blend."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowdim.core.progress import Progress
from lowdim.core.settings import generator_for
from lowdim.core.splitting import find_distinct_indices
from lowdim.core.threads import own_threads
from lowdim.core.types import Array
from lowdim.data.codecs.calendar_columns import find_named_times
from lowdim.data.codecs.extremes import compute_inlier_bounds
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.index_columns import find_index_columns
from lowdim.jobs.imputing.bounds import compute_domain_bounds, mask_outside_bounds
from lowdim.jobs.imputing.date_parts import find_date_parts
from lowdim.jobs.imputing.duplicates import find_independent_rows, find_serial_columns
from lowdim.jobs.imputing.filler import Filler
from lowdim.jobs.imputing.fitting import BlendFitter, Clock
from lowdim.jobs.imputing.lookups import find_lookups
from lowdim.jobs.imputing.partial_copies import merge_partial_copies
from lowdim.jobs.imputing.scores import Errors
from lowdim.jobs.imputing.space import FeatureSpace
from lowdim.jobs.imputing.trends import fit_trends

_MIN_ROW_LIMIT, _MAX_FEATURE_CELLS = 8000, 2**25


def fit_filler(
    values: Array,
    fields: Sequence[Field],
    retained_values: Sequence[float],
    settings: Any,
    seed: int,
    clock: Clock,
) -> tuple[Filler, Errors]:
    """`values` are in file order, and `settings` is the `Imputer`. Only the columns that vary have errors.

    `retained_values` are never treated as extreme.
    """
    sizes = [field.size for field in fields]
    names = np.repeat([field.name for field in fields], sizes)
    roles = np.repeat([field.role for field in fields], sizes)
    inlier_bounds = np.array(compute_inlier_bounds(values[find_distinct_indices(values)]))
    inlier_bounds[:, roles == "category"] = [[-np.inf], [np.inf]]
    for value in retained_values:
        columns = (values == value).any(axis=0)
        inlier_bounds[0, columns] = inlier_bounds[0, columns].clip(max=value)
        inlier_bounds[1, columns] = inlier_bounds[1, columns].clip(min=value)
    values = mask_outside_bounds(values, inlier_bounds)
    minimum = np.fmin.reduce(values)
    varies = minimum < np.fmax.reduce(values)
    constants = np.where(varies, np.nan, minimum)
    date_parts = find_date_parts(values, names, roles)
    if not varies.any():
        return Filler(constants, varies, None, seed, date_parts=date_parts), Errors(*np.zeros((5, 0)))

    values, names = values[:, varies], names[varies]
    is_label, is_date = roles[varies] == "category", roles[varies] == "date"
    lookups = find_lookups(values, is_label)
    values = values[find_independent_rows(values, is_label, lookups, np.zeros_like(is_label))]
    values, is_merged = merge_partial_copies(values)
    merged_rows = values[is_merged] if is_merged.any() else None
    is_index = find_index_columns(values, is_date) & ~is_label
    if (is_serial := find_serial_columns(values, is_index) & ~is_label).any():
        values = values[find_independent_rows(values, is_label, lookups, is_serial)]
    is_index |= is_serial | (find_named_times(values, names) & ~is_label)
    time_columns = np.concatenate([np.flatnonzero(is_date), np.flatnonzero(is_index & ~is_date)])
    trends = fit_trends(values, is_label, time_columns)
    domain_bounds = np.tile([[-np.inf], [np.inf]], len(names))
    for column in (column for trend in trends for column in trend.columns):
        domain_bounds[:, column] = compute_domain_bounds(
            values[:, column], names[column], is_index=is_index[column], is_date=is_date[column]
        )

    with own_threads(), Progress("Imputer", settings.verbose) as progress:
        space = FeatureSpace.fit(values, is_label, is_date)
        max_rows = max(_MIN_ROW_LIMIT, _MAX_FEATURE_CELLS // len(space.owners))
        values = generator_for(seed).permutation(values)[:max_rows]
        blend, errors = BlendFitter(space, values, lookups, settings, seed, clock, progress).run()
    inlier_bounds = inlier_bounds[:, varies]
    filler = Filler(
        constants, varies, blend, seed, lookups, trends, inlier_bounds, domain_bounds, merged_rows, date_parts
    )
    return filler, errors
