"""A fitted method's figures, and the rule that picks among methods."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lowdim.core.estimator import Estimator, explained_share
from lowdim.core.evidence import standard_error
from lowdim.core.rows import Rows
from lowdim.model.methods import ON_WORDS
from lowdim.model.summary import Trial


def judged(
    method: str, seconds: float, estimator: Estimator, fitted: Rows, held: Rows | None
) -> Trial | None:
    """None if there is nothing to judge it by."""
    if held is None:
        return _by_singular_values(seconds, estimator, fitted) if method == ON_WORDS else None
    if held.layout.is_tokens:
        return _by_masked_loss(method, seconds, estimator, held)
    errors = estimator.squared_errors(held)
    shares, history = (getattr(estimator, key, None) for key in ("explained_variance_ratio_", "history_"))
    trial = Trial(method, seconds, float(errors[:, 0].mean()), explained_share(errors), shares, history)
    return replace(trial, standard_error=standard_error(errors[:, 0]))


def _by_singular_values(seconds: float, svd: Any, rows: Rows) -> Trial:
    """An SVD's error on its own rows is the part of their squares that its singular values do not hold."""
    (total,) = rows.sum(lambda block: [np.square(block.values.data, dtype=np.float64).sum()])
    squares = float(total) / rows.shape[0]
    error = max(0.0, squares - float(svd.singular_values_ @ svd.singular_values_) / rows.shape[0])
    variance = squares - float(svd.mean_ @ svd.mean_)
    share = 1 - error / variance if variance > 1e-6 else 0.0
    return Trial(ON_WORDS, seconds, error, share, svd.explained_variance_ratio_, None)


def _by_masked_loss(method: str, seconds: float, estimator: Any, held: Rows) -> Trial | None:
    own, unigram, count = estimator.masked_losses(held).sum(axis=0).tolist()
    if not count:
        return None
    return Trial(method, seconds, math.nan, math.nan, None, estimator.history_, own / count, unigram / count)


def simplest_of_the_best(trials: list[Trial]) -> int:
    """The first whose error is within one standard error of the lowest (Breiman et al. 1984)."""
    if len(trials) < 2 or trials[0].variance_explained > 1 - 1e-9:  # what is left is rounding
        return 0
    errors = np.nan_to_num(
        [np.inf if trial.fits_noise else trial.squared_error for trial in trials], nan=np.inf
    )
    best = int(errors.argmin())
    return int(np.argmax(errors <= errors[best] + np.nan_to_num(trials[best].standard_error or 0)))
