"""What a comparison measures besides the error: neighbours, a linear probe, speed and size."""

import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.estimator import Estimator
from lowdim.core.model_file import size_of
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.splitting import get_duplicate_groups
from lowdim.core.types import Array, Matrix
from lowdim.jobs.labels import UNLABELLED, select_distinct_examples
from lowdim.model.holdout import HoldOut
from lowdim.model.summary import Trial
from lowdim.solvers.moments import typical_size
from lowdim.solvers.neighbours import nearest, share_kept

_MOST_HELD, _MOST_PROBED = 2000, 3000
_MOST_HIDDEN, _N_PATTERNS = 200, 10
_MOST_CELLS = 2**24


class Yardstick:
    """The same held-out rows, and the same labelled ones, for every method."""

    def __init__(self, rows: Rows, hold_out: HoldOut, classes: Array | None) -> None:
        most = max(100, _MOST_CELLS // (rows.layout.width or rows.shape[1]))
        self._held = rows.take(_some(hold_out.distinct_indices, min(_MOST_HELD, most)))
        view = dense(self._held.numeric_view().matrix()).astype(self._held.dtype)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column may be all gaps
            self._neighbours = _neighbours_within(np.nan_to_num(view - np.nanmean(view, axis=0)))
        self._labelled: list[tuple[Rows, Array]] = []
        if classes is not None:
            known = select_distinct_examples(get_duplicate_groups(rows), classes)
            known = known[classes[known] != UNLABELLED]
            is_held = np.isin(known, hold_out.indices)
            parts = (
                _some(known[~is_held], min(_MOST_PROBED, 4 * most)),
                _some(known[is_held], min(_MOST_HELD, most)),
            )
            if len(parts[1]) and len(np.unique(classes[parts[0]])) > 1:
                self._labelled = [(rows.take(ids), classes[ids]) for ids in parts]

    @property
    def has_probe(self) -> bool:
        return bool(self._labelled)

    def measured(self, trial: Trial, estimator: Estimator, is_sparse: bool) -> Trial:
        started = time.perf_counter()  # its error has been measured, so it is warm
        codes = estimator._codes(self._held)
        speed = self._held.shape[0] / max(time.perf_counter() - started, 1e-9)
        codes = dense(codes)
        return replace(
            trial,
            code_size=np.count_nonzero(codes) / len(codes) if is_sparse else codes.shape[1],
            neighbours_kept=share_kept(self._neighbours, _neighbours_within(codes - codes.mean(axis=0))),
            probe_accuracy=self._probe(estimator, is_sparse) if self._labelled else None,
            rows_per_second=speed,
            n_bytes=size_of(estimator),
        )

    def hidden_errors(self, estimator: Estimator) -> Array:
        """Each of some rows' squared error at a fifth of its cells, which the estimator is not shown."""
        rows = self._held.sample(_MOST_HIDDEN, 0)
        values = dense(rows.matrix()).astype(rows.dtype)
        # Rows that share their gaps are much quicker to code.
        patterns = np.random.default_rng(0).random((_N_PATTERNS, values.shape[1])) < 0.2
        hidden = patterns[np.arange(len(values)) % _N_PATTERNS]
        gaps = estimator.reconstruct(Rows.of(np.where(hidden, np.nan, values))) - dense(
            rows.layout.numeric_view(values)
        )
        return np.asarray(
            np.nansum(np.square(gaps, dtype=float) * rows.layout.per_viewed_column(hidden), axis=1)
        )

    def _probe(self, estimator: Estimator, is_sparse: bool) -> float:
        """Logistic regression. Dense codes are standardised, so that no method gains by its units."""
        from sklearn.linear_model import LogisticRegression  # slow to load, and most runs have no labels

        (fitted, labels), (tested, truth) = ((estimator._codes(rows), own) for rows, own in self._labelled)
        inputs: list[Matrix]
        if is_sparse:
            unit = typical_size(sparse.csr_array(fitted).data[:, None])
            inputs = [sparse.csr_array(codes / unit, dtype=float) for codes in (fitted, tested)]
        else:
            mean, unit = fitted.mean(axis=0, dtype=float), typical_size(fitted)
            spreads: Any = ((fitted - mean) / unit).std(axis=0)
            inputs = [
                (codes - mean) / unit / (spreads + 1e-3 * spreads.max() + 1e-30) for codes in (fitted, tested)
            ]
        with (
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            # Shrinking the inputs is a stronger penalty, whose parameter scikit-learn is renaming.
            probe = LogisticRegression(tol=1e-3).fit(0.55 * inputs[0], labels)
            return float(probe.score(0.55 * inputs[1], truth))


def _some(ids: Array, count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(ids)[:count])


def _neighbours_within(points: Array) -> Array:
    points = (points / typical_size(points)).astype(np.float32)
    return nearest(points, points, max(1, min(10, len(points) // 4)), "l2", own=np.arange(len(points)))[0]
