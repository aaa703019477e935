"""Logistic regression on the labelled rows, at a strong and a weak penalty."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.sources import dense, stack
from lowdim.core.types import Array, Matrix

_ROUGH_GRADIENT = 1e-3
_STRENGTHS = (0.3, 30.0)  # scikit-learn's C, for rows of unit length
_MOST_ROWS = 5000
_MOST_DENSE_CELLS = 2**26
_WEIGHTS_AT_ONCE = 2**18
_ABSENT = -7.0  # the logit of a class that has no label to learn from


@dataclass(frozen=True)
class Regression(Saveable):
    mean: Array  # zeros, for sparse data
    scales: Array
    weights: Array  # (strengths, columns + 1, classes)

    @classmethod
    def fit(
        cls, rows: Rows, known: Array, targets: Array, folds: Array, n_classes: int, seed: int
    ) -> tuple[Self, Array]:
        """Also gives each labelled row's votes from the other folds."""
        labelled = rows.take(known).numeric_view()
        width = labelled.shape[1]
        most = _MOST_ROWS if labelled.source.is_sparse else min(_MOST_ROWS, _MOST_DENSE_CELLS // width + 50)
        used = labelled.sample_ids(most, seed)
        view, others = labelled.source.take(used), rows.sample(max(16, 2**21 // width), 0).numeric_view()
        blank = cls(*_scaling(stack([view, others.matrix()]), rows.layout.picture is not None), np.empty(0))
        inputs, basis = blank._inputs(view), None
        if not sparse.issparse(inputs) and width > 2 * len(used):
            basis, triangle = np.linalg.qr(inputs.T)  # the weights lie in the rows' span
            inputs = triangle.T

        votes, turns = np.zeros((len(_STRENGTHS), len(known), n_classes)), np.append(np.unique(folds), -1)
        step = max(1, _WEIGHTS_AT_ONCE // (max(inputs.shape) * n_classes))
        for group in np.split(turns, range(step, len(turns), step)):
            found = _logistic_weights(inputs, targets[used], folds[used] != group[:, None], n_classes)
            for fold, weights in zip(group, found, strict=True):
                if basis is not None:
                    weights = np.concatenate([basis @ weights[:, :-1], weights[:, -1:]], axis=1)
                fitted = replace(blank, weights=weights)
                if len(own := np.flatnonzero(folds == fold)):
                    votes[:, own] = fitted.votes(labelled.source.take(own))
        return fitted, votes  # the last turn leaves no fold out

    def votes(self, view: Matrix) -> Array:
        """(strengths, rows, classes) log-probabilities."""
        inputs = self._inputs(view)
        return np.stack(
            [log_softmax(inputs @ weights[:-1] + weights[-1], axis=1) for weights in self.weights]
        )

    def _inputs(self, view: Matrix) -> Matrix:
        if sparse.issparse(view) and not self.mean.any():
            scaled = sparse.csr_array(view * self.scales)
            scaled.data = np.nan_to_num(scaled.data)
            return scaled
        gaps = dense(view) - self.mean
        gaps *= self.scales
        return np.nan_to_num(gaps, copy=False).clip(-1e9, 1e9, out=gaps)


def _scaling(sample: Matrix, are_images: bool) -> tuple[Array, Array]:
    """The mean, and the scales that give the rows a mean square length of 1."""
    if sparse.issparse(sample):
        length = np.sqrt(np.nansum(np.square(sample.data, dtype=np.float64)) / sample.shape[0])
        return np.zeros(sample.shape[1]), np.full(sample.shape[1], 1 / (length or 1))
    values = np.ma.masked_invalid(sample.astype(np.float64), copy=False)
    # A column's range evens out the units, and unlike its deviation does not inflate a rare category.
    spans = np.ma.filled(values.max(axis=0) - values.min(axis=0), 0)
    spans = np.full(len(spans), spans.max()) if are_images else spans
    scales = np.divide(1, spans, out=np.zeros(len(spans)), where=spans > 0)
    scales /= np.sqrt(np.ma.filled(values.var(axis=0), 0) @ scales**2) or 1
    return np.ma.filled(values.mean(axis=0), 0), scales


def _logistic_weights(inputs: Matrix, targets: Array, chosen: Array, n_classes: int) -> Array:
    """(fits, strengths, columns + 1, classes), for each row of `chosen`. Every class weighs the same.

    The fits are solved as one problem, since each alone is too small to keep the processor busy.
    """
    is_target = targets == np.arange(n_classes)[:, None]
    counts = chosen.astype(np.float64) @ is_target.T
    n_present = (counts > 0).sum(axis=1, keepdims=True)
    shares = (chosen / (counts[:, targets] * n_present).clip(1))[:, None].astype(np.float32)
    offsets = np.where((counts > 0) | (n_present == 0), 0, -np.inf).astype(np.float32)
    # With two classes each weight is there twice, with opposite signs.
    penalties = (np.where(n_present == 2, 2, 1) / counts.sum(axis=1, keepdims=True).clip(1))[..., None]
    inputs, shape = inputs.astype(np.float32), (len(chosen), n_classes, inputs.shape[1] + 1)
    places = slice(None), targets, np.arange(len(targets))

    def loss_and_gradient(flat: Array, strength: float) -> tuple[float, Array]:
        weights = flat.reshape(shape).astype(np.float32)
        logits = (weights[..., :-1].reshape(-1, shape[2] - 1) @ inputs.T).reshape(*shape[:2], -1)
        logits = np.add(logits, weights[..., -1:] + offsets[..., None], order="C")
        logits -= logits.max(axis=1, keepdims=True)
        totals = (errors := np.exp(logits)).sum(axis=1, keepdims=True)
        losses = np.log(totals[:, 0]) - np.where(chosen, logits[places], 0)
        errors = (errors / totals - is_target) * shares
        pulls = penalties / strength * weights[..., :-1]
        slopes = (errors.reshape(-1, len(targets)) @ inputs).reshape(pulls.shape) + pulls
        loss = np.sum(losses * shares[:, 0], dtype=np.float64) + np.vdot(pulls, weights[..., :-1]) / 2
        return float(loss), np.concatenate([slopes, errors.sum(axis=2, keepdims=True)], axis=2).ravel()

    flat, found = np.zeros(np.prod(shape)), []
    for strength in _STRENGTHS:  # a rough fit is only a stronger penalty
        options = {"gtol": _ROUGH_GRADIENT, "maxiter": 100}
        flat = minimize(loss_and_gradient, flat, (strength,), "L-BFGS-B", jac=True, options=options).x
        found.append(flat.reshape(shape).mT.copy())
        found[-1][:, -1][counts == 0] = _ABSENT
    return np.stack(found, axis=1)
