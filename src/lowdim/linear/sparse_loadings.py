"""Sparse loadings from the scatter matrix S = X'X alone, so that the rows are read only once.

penalised   minimises |X - U V|^2 / 2 + alpha |V|_1 over U with unit columns (Mairal et al. 2009).
truncated   maximises the adjusted variance at a set number of non-zeros per component, by
            truncated power iterations (Yuan and Zhang 2013).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lowdim.core.types import Array
from lowdim.solvers.krylov import Report
from lowdim.solvers.products import multiply
from lowdim.solvers.shrinking import largest_only, softened, unit_rows

_N_STARTS, _TRIAL_STEPS = 3, 2
_QUICK_PRODUCT = 10**6


@dataclass(frozen=True)
class Scatter:
    """S, seen through its products with row vectors."""

    times: Callable[[Array], Array]
    diagonal: Array

    @classmethod
    def of(cls, matrix: Array) -> Self:
        live = np.flatnonzero(matrix.diagonal())
        inner = matrix[live].take(live, axis=1) if len(live) < 0.95 * len(matrix) else None

        def times(vectors: Array) -> Array:
            used = np.flatnonzero(vectors.any(axis=0))
            if 4 * len(used) < len(matrix):
                return np.asarray(vectors[:, used] @ matrix[used])
            if inner is None:
                return np.asarray(multiply(matrix, vectors.T).T, order="C")
            products = np.zeros(vectors.shape)
            products[:, live] = multiply(inner, vectors.T[live]).T
            return products

        return cls(times, matrix.diagonal())

    def given(self, vectors: Array) -> Scatter:
        """The scatter of what the codes along these vectors cannot predict."""
        crossed = self.times(vectors)
        slopes = np.linalg.pinv(crossed @ vectors.T, 1e-12, hermitian=True) @ crossed
        diagonal = self.diagonal - (crossed * slopes).sum(axis=0)
        return Scatter(lambda others: self.times(others) - others @ crossed.T @ slopes, diagonal)


class Loadings(NamedTuple):
    vectors: Array  # of length 1, or zero
    change: float  # relative, in the last step
    n_iter: int
    objectives: Array | None = None  # after each step


def penalised(
    scatter: Scatter, start: Array, penalties: Array, tol: float, max_iter: int, report: Report | None = None
) -> Loadings:
    """Alternate between U and V from `start`, with Nesterov's momentum for as long as it helps."""
    vectors = ahead = start
    n_carried, objectives, total = 0, [], scatter.diagonal.sum()
    for n_iter in range(1, max_iter + 1):  # noqa: B007
        # U = X filters'. Its unit columns act as a ridge of this size.
        products = ahead @ ahead.T + np.diag(penalties * np.abs(ahead).sum(axis=1))
        products += np.diag(1e-12 * products.diagonal() + (products.diagonal() == 0))
        filters = np.linalg.solve(products, ahead)
        crossed = scatter.times(filters)
        codes = crossed @ filters.T
        lengths = np.sqrt(np.where(codes.diagonal() > 0, codes.diagonal(), np.inf))
        codes, crossed = codes / np.outer(lengths, lengths), crossed / lengths[:, None]
        reached = ahead.copy()
        for index, penalty in enumerate(penalties):
            reached[index] = softened(crossed[index] - codes[index] @ reached + reached[index], penalty)

        misfit = total - np.vdot(2 * crossed - codes @ reached, reached)
        objectives.append(misfit / 2 + penalties @ np.abs(reached).sum(axis=1))
        step, last_step = reached - ahead, reached - vectors
        change = float(np.linalg.norm(step) / (np.linalg.norm(reached) or 1))
        n_carried = n_carried + 1 if np.vdot(step, last_step) > 0 else 0
        vectors, ahead = reached, reached + n_carried / (n_carried + 3) * last_step * (reached != 0)
        if change <= tol:
            break
        if report:
            report(None, f"change {change:.0e}, to reach {tol:.0e}")
    return Loadings(unit_rows(vectors), change, n_iter, np.array(objectives))


def truncated(scatter: Scatter, start: Array, counts: Array, tol: float, max_iter: int) -> Loadings:
    """The best of the ascents from the greedy components and, if that is quick, from rotated ones."""
    starts = [_greedy(scatter, start, counts)]
    if start.size * start.shape[1] < _QUICK_PRODUCT and len(start) == len(counts):
        for share in (0, 0.05, 0.15, 0.3):
            penalties = share * np.abs(start).max(axis=1)
            starts.append(_cut(penalised(scatter, start, penalties, 1e-2, 30).vectors, counts))
    ascents = [_ascend(scatter, vectors, counts, tol, max_iter) for vectors in starts]
    best = max(variance for variance, _ in ascents)
    return next(found for variance, found in ascents if variance >= (1 - 1e-9) * best)


def _cut(vectors: Array, counts: Array) -> Array:
    if len(distinct := set(counts.tolist())) == 1:
        return unit_rows(largest_only(vectors, *distinct))
    vectors = vectors.copy()
    for count in distinct:
        vectors[counts == count] = largest_only(vectors[counts == count], count)
    return unit_rows(vectors)


def _greedy(scatter: Scatter, start: Array, counts: Array) -> Array:
    """Each in turn, from several starts: the principal loadings, and the columns that vary most."""
    vectors, predicted = np.zeros((2, len(counts), len(scatter.diagonal)))
    left = scatter.diagonal.copy()
    for index, count in enumerate(counts):
        columns = np.argsort(-np.round(left / scatter.diagonal.max(), 9), kind="stable")[:_N_STARTS]
        single, axes = 1.0 * (columns[:, None] == np.arange(len(left))), start[index : index + _N_STARTS]
        products = np.concatenate([scatter.times(single), axes * np.vecdot(axes, axes)[:, None]])
        products -= np.concatenate([single, axes]) @ predicted.T @ predicted
        for _ in range(_TRIAL_STEPS):
            trials = unit_rows(largest_only(products, count))
            products = scatter.times(trials) - trials @ predicted.T @ predicted
        variances = np.vecdot(products, trials)
        if variances.max() > 1e-12 * scatter.diagonal.sum():  # or the earlier ones predict everything
            best = np.argmax(variances >= (1 - 1e-9) * variances.max())
            vectors[index], predicted[index] = trials[best], products[best] / np.sqrt(variances[best])
            left -= predicted[index] ** 2
    return vectors


def _ascend(
    scatter: Scatter, vectors: Array, counts: Array, tol: float, max_iter: int
) -> tuple[float, Loadings]:
    """Power steps on all components at once. One that loses variance is tried again, shorter."""

    def assess(vectors: Array) -> tuple[Array, Array]:
        products = scatter.times(vectors)
        factor = np.linalg.cholesky(
            products @ vectors.T + 1e-13 * scatter.diagonal.sum() * np.eye(len(vectors))
        )
        residual = np.linalg.inv(factor / factor.diagonal())  # takes the earlier codes out of each
        return factor.diagonal() ** 2, residual.T @ residual @ products

    (variances, gradient), damping, gain = assess(vectors), 0.0, 0.0
    for n_iter in range(1, max_iter + 1):  # noqa: B007
        tangent = gradient - np.vecdot(gradient, vectors)[:, None] * vectors
        tried = _cut(tangent + (1 + damping) * variances[:, None] * vectors, counts)
        new_variances, new_gradient = assess(tried)
        gain = float(new_variances.sum() / variances.sum() - 1)
        if gain >= 0:
            vectors, variances, gradient = tried, new_variances, new_gradient
        if abs(gain) * (1 + damping) <= tol or damping > 1e3:
            break
        damping = damping * 0.8 if gain >= 0 else 2 * damping + 1
    return float(variances.sum()), Loadings(vectors, max(gain, 0), n_iter)


def adjusted_variances(covariance: Array, *, reorder: bool) -> tuple[Array, Array]:
    """An order of the codes, and each one's variance once those before it have been regressed out.

    This is the squared diagonal of a Cholesky factor (Zou, Hastie and Tibshirani 2006).
    """
    rest, variances = covariance.copy(), np.zeros(len(covariance))
    order, floor = np.arange(len(rest)), 1e-12 * np.trace(covariance)
    for place in range(len(rest)):
        if reorder:
            best = place + int(np.argmax(rest.diagonal()[order[place:]]))
            order[[place, best]] = order[[best, place]]
        column = rest[order[place]]
        if (variance := column[order[place]]) > floor:
            variances[place] = variance
            rest -= np.outer(column, column / variance)
    return order, variances
