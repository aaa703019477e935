"""Variance explained on small data, where one hold-out is too few rows for a stable figure.

PCA is cheap, so it is cross-validated on all rows. It then serves as a control variate for every method:
a method's figure is PCA's cross-validated one, shifted by how the two compare on the same held-out rows.
For PCA that is plain cross-validation, and no network is trained twice.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lowdim.core import splitting
from lowdim.core.errors import InputError
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.linear.pca import PCA
from lowdim.model.holdout import HoldOut
from lowdim.model.summary import Trial

_MAX_ROWS, _MAX_ELEMENTS, _MAX_OPERATIONS = 2000, 2**22, 2**29
_MAX_ROWS_FOR_TEN_FOLDS = 200
_EM_TOLERANCE = 1e-3
_MIN_ERROR_FRACTION = 1e-9  # below this is rounding


def is_small(rows: Rows) -> bool:
    """Return whether the distinct rows are few enough to need cross-validation, and to afford it."""
    n_rows, n_columns = splitting.drop_duplicates(rows).shape[0], rows.layout.width or rows.shape[1]
    n_elements = n_rows * n_columns
    is_cheap = n_elements <= _MAX_ELEMENTS and n_elements * min(n_rows, n_columns) <= _MAX_OPERATIONS
    return n_rows <= _MAX_ROWS and is_cheap and not rows.layout.is_tokens


@dataclass(frozen=True)
class CrossValidation:
    """PCA's errors, each with the two columns of `Estimator.squared_errors`."""

    cluster_errors: Array  # out of fold, summed within each independent unit: a row, a group or a period
    held_out_errors: Array  # per held-out row, of the PCA of the training rows
    n_rows: int
    n_folds: int

    @classmethod
    def run(cls, rows: Rows, hold_out: HoldOut, n_components: int, seed: int) -> Self | None:
        """Return None if PCA cannot be fitted on some fold, or the rows are too few to compare."""
        groups = splitting.get_duplicate_groups(rows)
        distinct = np.unique(groups)
        if len(hold_out.distinct_indices) < 2:
            return None
        rows = rows.take(np.arange(len(groups)))

        def compute_errors(is_excluded: Array, evaluated: Array) -> Array:
            training = rows.take(np.flatnonzero(~is_excluded))
            size = min(n_components, training.shape[0], rows.layout.width or rows.shape[1])
            pca = PCA(size, tol=_EM_TOLERANCE, random_state=seed, device="cpu", verbose=False).fit(training)
            return pca.squared_errors(rows.take(evaluated))

        errors, clusters = [], []
        try:
            held_out = compute_errors(np.isin(groups, hold_out.distinct_indices), hold_out.distinct_indices)
            for excluded, evaluated, own_clusters in _generate_folds(distinct, hold_out, seed):
                errors.append(compute_errors(np.isin(groups, excluded), evaluated))
                clusters.append(own_clusters)
        except InputError:  # a fold's training rows are all equal, or lack every value of a column
            return None
        labels, inverse = np.unique(np.concatenate(clusters), return_inverse=True)
        np.add.at(totals := np.zeros((len(labels), 2)), inverse, np.concatenate(errors))
        if min(np.count_nonzero(each[:, 1]) for each in (totals, held_out)) < 2:
            return None
        return cls(totals, held_out, len(inverse), len(errors))

    def calibrate(self, trial: Trial) -> Trial:
        """Return `trial` with its held-out figures replaced by the estimates for all rows."""
        (pca_error, variance), totals = self.held_out_errors.sum(axis=0), self.cluster_errors.sum(axis=0)
        fraction = float(_shift(1 - trial.variance_explained, pca_error / variance, totals[0] / totals[1]))
        error = fraction * float(totals[1]) / self.n_rows
        scale = error / trial.squared_error if trial.squared_error else 1
        standard_error = trial.standard_error and scale * trial.standard_error
        return replace(
            trial, squared_error=error, variance_explained=1 - fraction, standard_error=standard_error
        )

    def compute_interval(self, errors: Array) -> tuple[float, float]:
        """Return the 95% interval of a method's variance explained, given its `errors` on the held-out rows.

        It is a jackknife interval of the logarithm of the unexplained fraction, which is skewed.
        """
        paired = np.column_stack([errors, self.held_out_errors])

        def compute_log_fraction(paired_totals: Array, cluster_totals: Array) -> Array:
            own, pca = np.moveaxis(paired_totals[..., ::2] / paired_totals[..., 1::2], -1, 0)
            fraction = _shift(own, pca, cluster_totals[..., 0] / cluster_totals[..., 1])
            return np.asarray(np.log(np.maximum(fraction, _MIN_ERROR_FRACTION)))

        paired_sum, cluster_sum = paired.sum(axis=0), self.cluster_errors.sum(axis=0)
        margin = np.hypot(
            _compute_margin(paired, lambda totals: compute_log_fraction(totals, cluster_sum)),
            _compute_margin(self.cluster_errors, lambda totals: compute_log_fraction(paired_sum, totals)),
        )
        fraction = float(np.exp(compute_log_fraction(paired_sum, cluster_sum)))
        low, high = 1 - fraction * np.exp([margin, -margin])
        return max(float(low), min(0.0, 1 - fraction)), float(high)


def split_into_folds(rows: Rows, hold_out: HoldOut, seed: int) -> list[tuple[Rows, Rows]]:
    """Return each fold's distinct training rows and distinct held-out rows."""
    distinct = np.unique(splitting.get_duplicate_groups(rows))
    rows = rows.take(distinct)
    return [
        (rows.exclude(distinct.searchsorted(excluded)), rows.take(distinct.searchsorted(evaluated)))
        for excluded, evaluated, _ in _generate_folds(distinct, hold_out, seed)
    ]


def _generate_folds(distinct: Array, hold_out: HoldOut, seed: int) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the rows that a fold's fit excludes, those that it is evaluated on, and their clusters."""
    n_folds = 10 if len(distinct) <= _MAX_ROWS_FOR_TEN_FOLDS else 5
    if hold_out.is_ordered:  # each period of the second half is predicted from the rows before it
        for period in np.array_split(distinct[len(distinct) // 2 :], 5):
            yield distinct[distinct >= period[0]], period, np.full(len(period), period[0])
        return
    clusters = distinct if hold_out.groups is None else hold_out.groups[distinct]
    folds = splitting.assign_folds(clusters, n_folds, np.random.default_rng(seed))
    for fold in np.unique(folds):
        yield distinct[folds == fold], distinct[folds == fold], clusters[folds == fold]


def _shift(fraction: Array | float, held_out: Array | float, cross_validated: Array | float) -> Array:
    """Map an unexplained `fraction` piecewise linearly: 0 and 1 stay, and PCA's `held_out` one moves."""
    held_out, cross_validated = (
        np.clip(each, _MIN_ERROR_FRACTION, None) for each in (held_out, cross_validated)
    )
    slope = np.maximum(1 - cross_validated, 0) / np.maximum(1 - held_out, _MIN_ERROR_FRACTION)
    above = np.where(
        fraction > 1,
        fraction + np.maximum(cross_validated - 1, 0),
        cross_validated + (fraction - held_out) * slope,
    )
    return np.where(fraction <= held_out, fraction * cross_validated / held_out, above)


def _compute_margin(terms: Array, statistic: Callable[[Array], Array]) -> float:
    """Return the jackknife half-width at 95% of a `statistic` of the sum of the rows of `terms`."""
    from scipy.special import stdtrit  # slow to import, and large data does not need it

    replicates = statistic(terms.sum(axis=0) - terms)
    return float(stdtrit(len(terms) - 1, 0.975) * np.sqrt((len(terms) - 1) * replicates.var()))
