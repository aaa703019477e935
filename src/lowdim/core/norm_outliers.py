"""Rows whose norm is many times the typical one. A few of them dominate any squared-error objective."""

import numpy as np
from scipy import sparse

from lowdim.core.errors import counted, note
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix

_MAX_OUTLIER_FRACTION = 1 / 15  # more rows than this are a cluster
_MIN_NORM_RATIO, _SEPARATION_RATIO = 10, 3
_MIN_VARIANCE_RATIO = 0.05  # of the outliers' total squared norm to that of the inliers
_MIN_SIGNAL_ROWS = 20
_SAMPLE_ELEMENTS, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2**18, 256, 2048


def exclude_norm_outliers(rows: Rows) -> Rows:
    """Return `rows` without its norm outliers. Typed columns are exempt, since their codec scales them."""
    if rows.layout.groups or rows.shape[0] * _MAX_OUTLIER_FRACTION < 1:
        return rows
    if not len(indices := rows.workers.decide(find_norm_outliers(rows))):
        return rows
    note(
        f"Excluded {counted(len(indices), 'outlier row')} from the fit: the distance from the median row "
        f"is over {_MIN_NORM_RATIO} times the typical one."
    )
    return rows.exclude(indices)


def find_norm_outliers(rows: Rows) -> Array:
    """Return the ascending indices of the rows that are far beyond the tail of the other rows' norms."""
    no_outliers = np.arange(0)
    sample_size = int(np.clip(_SAMPLE_ELEMENTS // rows.shape[1], _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))
    sample = rows.sample(sample_size, 0).matrix().astype(np.float64)
    if sparse.issparse(sample):
        center = np.zeros(1)
    else:
        center = np.median(sample, axis=0)
        if len(incomplete := np.flatnonzero(np.isnan(center))):
            center[incomplete] = np.ma.median(np.ma.masked_invalid(sample[:, incomplete]), axis=0).filled(0)
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(sample.data if sparse.issparse(sample) else sample - center)
    if not len(magnitudes := magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]):
        return no_outliers
    scale = float(np.median(magnitudes[:: 1 + len(magnitudes) // _MAX_SAMPLE_ROWS]))
    squares = _compute_squared_norms(sample, center, scale)
    if not np.isfinite(squares).all():
        return no_outliers
    median, upper_decile = np.quantile(squares[squares > 0], [0.5, 0.9])
    # The cube extrapolates a heavy tail: it is 3.8 standard deviations of a log-normal distribution.
    threshold = median * max(_MIN_NORM_RATIO**2, (upper_decile / median) ** 3)
    max_count = int(_MAX_OUTLIER_FRACTION * rows.shape[0] * np.mean(squares > 0))
    indices, top_squares = rows.largest(
        lambda block: _compute_squared_norms(block.values.astype(rows.dtype, copy=False), center, scale),
        2 * max_count + 1,
        threshold / _SEPARATION_RATIO**2,
    )
    if (top_squares > threshold).sum() > max_count or np.isinf(top_squares).any():
        return no_outliers  # the estimator reports an infinite value with its original row index
    indices, is_inlier = indices[: _count_separated(top_squares, threshold)], squares <= threshold
    if top_squares[: len(indices)].sum() < _MIN_VARIANCE_RATIO * squares[is_inlier].mean() * rows.shape[
        0
    ] or (len(indices) >= _MIN_SIGNAL_ROWS and _is_white_noise(sample[is_inlier] / scale)):
        return no_outliers
    return np.sort(indices)


def _count_separated(descending_squares: Array, threshold: float) -> int:
    """Count the leading rows over `threshold` that have few rows just below them, unlike a power-law tail."""
    candidates = descending_squares[descending_squares > threshold]
    counts = np.arange(1, len(candidates) + 1)
    adjacent_counts = np.searchsorted(-descending_squares, -candidates / _SEPARATION_RATIO**2) - counts
    return int(counts[2 * adjacent_counts <= counts].max(initial=0))


def _compute_squared_norms(values: Matrix, center: Array, scale: float) -> Array:
    """In units of `scale`, over the observed values. Only a row with an infinite value gives infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(values):
            elements = np.where(np.isnan(values.data), 0, values.data.astype(np.float64) / scale) ** 2
            squared = sparse.csr_array((elements, values.indices, values.indptr), values.shape)
            return np.asarray(squared.sum(axis=1))
        centered = values - center.astype(values.dtype)
        centered /= scale
        squares = np.vecdot(centered, centered).astype(np.float64)
        if (is_nonfinite := ~np.isfinite(squares)).any():
            observed = np.where(np.isnan(centered[is_nonfinite]), 0, centered[is_nonfinite])
            finite_squares = np.vecdot(observed, observed).clip(max=1e30)
            squares[is_nonfinite] = np.where(
                np.isinf(values[is_nonfinite]).any(axis=1), np.inf, finite_squares
            )
    return np.asarray(squares)


def _is_white_noise(sample: Matrix) -> bool:
    """Whether `sample` looks like isotropic Gaussian noise, in which case the outliers are the signal."""
    n_rows, n_features = sample.shape
    if sparse.issparse(sample) or np.isnan(sample).any():
        return False
    centered = dense(sample) - sample.mean(axis=0)
    squares = np.vecdot(centered, centered)
    gram = centered.T @ centered if n_features < n_rows else centered @ centered.T
    # Both ratios have an expected value of 1 for such noise.
    covariance_ratio = n_features * (gram**2).sum() / squares.sum() ** 2 / (1 + (n_features + 1) / n_rows)
    norm_variance_ratio = n_features / 2 * squares.var() / squares.mean() ** 2
    return bool(covariance_ratio < 1.03 and 0.75 < norm_variance_ratio < 1.3)
