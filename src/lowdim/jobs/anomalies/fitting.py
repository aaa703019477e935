"""Fitting a panel to the ordinary ones among the training rows."""

import time
from typing import Any

import numpy as np
from sklearn.base import clone

from lowdim.core.estimator import Estimator
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.settings import generator_for
from lowdim.core.splitting import find_distinct_indices
from lowdim.core.types import Array
from lowdim.jobs.anomalies.index_encoding import IndexEncoding
from lowdim.jobs.anomalies.panels import EDGE, Ensemble, Folds, Panel, score_of
from lowdim.jobs.anomalies.threshold import far_rows, isolated_rows
from lowdim.jobs.anomalies.views import Views
from lowdim.model.code_length import choose_code_length
from lowdim.model.methods import METHODS
from lowdim.model.recipe import Recipe

MIN_ROWS = 3


def prepare_training_rows(
    raw: Array, names: list[str], is_label: Array, is_date: Array, seed: int
) -> tuple[IndexEncoding, Array]:
    """Return the encoding of the index columns, and the encoded rows, shuffled and without copies.

    A copy among the training rows would be its original's nearest neighbor, which no new row has.
    """
    distinct = find_distinct_indices(raw)
    encoding = IndexEncoding.fit(
        raw if len(distinct) == len(raw) else raw[distinct], names, is_label, is_date
    )
    if encoding.columns:
        distinct = find_distinct_indices(raw := encoding.encode(raw))
    order = generator_for(seed).permutation(len(raw))
    return encoding, raw[order[np.isin(order, distinct)] if len(distinct) >= MIN_ROWS else order]


def fit_ensemble(values: Array, n_points: int, is_label: Array) -> tuple[Panel, Array, Array]:
    """The ensemble of the rows that are not gross, its opinions of them, and which rows are gross."""
    is_gross = far_rows(values[:, ~is_label])
    panel, opinions = _ensemble(values[~is_gross], n_points, is_label)
    repeated = 1 - panel.roster.n_rows_seen(1) / len(panel.roster.places)
    unexplained = score_of(np.delete(opinions, EDGE, axis=1))  # far_rows has judged the position
    if (is_isolated := isolated_rows(unexplained, repeated)).any():
        is_gross[~is_gross] = is_isolated
        panel, opinions = _ensemble(values[~is_gross], n_points, is_label)
    return panel, opinions, is_gross


def _ensemble(values: Array, n_points: int, is_label: Array) -> tuple[Panel, Array]:
    """Fitted to the first rows, with its opinions of them all."""
    panel, opinions = Ensemble.of(values[:n_points], is_label).calibrated(values[:n_points])
    if len(values) > n_points:
        opinions = np.concatenate([opinions, panel.opinions_of(values[n_points:])])
    return panel, opinions


def fit_folds(
    values: Array, views: Views, layout: Layout, settings: Any, seed: int, started: float
) -> tuple[Panel, Array]:
    """The panel of one method, and its opinions of the rows. `settings` is the detector."""
    method, count, limit = settings.method, settings.n_components, settings.max_time
    n_folds = 5 if len(values) < 500 else 3 if len(values) < 20_000 else 2
    shared = {"random_state": seed, "device": settings.device, "verbose": settings.verbose}
    if needs_length := _needs_length(method, count):
        count = choose_code_length(
            Rows.of(_fill_empty_columns(views.straight(values[:20_000]))), None, shared
        )
    seconds = limit and max(0.9 * (started + limit - time.perf_counter()) / n_folds, 0.1)

    def fit(view: Array) -> Estimator:
        view = _fill_empty_columns(view)
        if isinstance(method, str):
            estimator = Recipe(method, count, shared, {}).build(method, count, seconds)
        else:
            estimator = clone(method)
            if needs_length:
                estimator.set_params(n_components=count)
            if seconds and getattr(estimator, "max_time", 0) is None:
                estimator.set_params(max_time=seconds)
        return estimator.fit(Rows.of(view, layout=Layout(image_shape=layout.image_shape)))

    return Folds.of(values, views, fit, n_folds).calibrated(values)


def _fill_empty_columns(view: Array) -> Array:
    """A column whose few values all lie in another fold gets its median, which is 0 in the view."""
    return np.where(np.isnan(view).all(axis=0), 0, view)


def _needs_length(method: Any, count: int | None) -> bool:
    """Left open, many methods keep every direction, and would reconstruct an anomaly too."""
    if isinstance(method, str):
        return count is None and not METHODS[method].sizes_itself
    if method.n_components is not None or isinstance(getattr(method, "layers", None), list | tuple):
        return False
    return any(
        each.class_name == type(method).__name__ and not each.sizes_itself for each in METHODS.values()
    )
