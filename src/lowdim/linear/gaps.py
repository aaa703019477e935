"""Principal components of rows with missing cells."""

from dataclasses import replace

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.rows import MOST_MARKED_ROWS, Block, Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.linear import principal
from lowdim.linear.principal import Principal, Solver
from lowdim.linear.probabilistic import GaussianFactors, fit_around_gaps
from lowdim.linear.sizes import Size
from lowdim.linear.sketch import Tally

_MOST_FACTORS = 64  # EM costs the cube of this per pattern of gaps


def of_rows(rows: Rows, size: Size, solver: Solver) -> Principal:
    mean, variances = _observed_moments(rows)
    start, weight, varying = _first_guess(rows, mean, size, solver), rows.total_weight, variances > 0
    n_varying, tally = int(varying.sum()), Tally.of(rows, mean, weight * variances)
    rank = min(len(start.scatters), _MOST_FACTORS, n_varying - 1, tally.n_samples - 2)
    if rank < 1:  # no column says anything about another
        return replace(principal.of_rows(_filled_with(rows, mean), size, solver), sketch=None)

    # Constant columns are left out, since they would pull down the noise that all columns share.
    def varying_part(values: Matrix) -> Array:
        return dense(values) if varying.all() else dense(values)[:, varying]

    leading = start.scatters[:rank] / start.tally.weight
    left = (start.scatters[rank:].sum() + start.scatter_left) / start.tally.weight
    noise = min(left / (n_varying - rank), leading[-1] / 2)
    guess = GaussianFactors.from_axes(start.tally.mean[varying], start.axes[:rank, varying], leading, noise)
    model, null = fit_around_gaps(rows.mapped(varying_part), guess, solver.tol, solver.report)

    def filled(values: Matrix) -> Array:
        whole = np.tile(mean, (values.shape[0], 1))
        whole[:, varying] = model.fill(varying_part(values))
        return whole

    if rank < min(start.count, n_varying - 1):  # more components than factors: the model only fills the gaps
        found = principal.of_rows(rows.mapped(filled), size, solver)
        return _without_null(replace(found, solver="em", sketch=None), weight * null)

    leading, own_axes = model.principal_axes()
    if start.count > rank:  # the one direction that is left holds the noise
        last = np.linalg.qr(own_axes.T, mode="complete")[0].T[-1]
        leading, own_axes = np.append(leading, model.noise), np.vstack([own_axes, last])
    axes, mean = np.zeros((len(leading), len(mean))), mean.copy()
    axes[:, varying], mean[varying] = own_axes, model.mean
    # The columns' own variances, scaled so that they add up to the same total as the components'.
    total = leading.sum() + model.noise * (n_varying - len(leading))
    tally = replace(tally, mean=mean, scatter=weight * variances * (total / variances.sum()))
    count = (size.for_share(weight * leading, tally) if size.share else None) or start.count
    left = leading[count:].sum() + model.noise * (n_varying - len(leading))
    found = Principal(tally, count, weight * leading[:count], axes[:count], weight * left, "em")
    return _without_null(found, weight * null)


def _without_null(found: Principal, null: float) -> Principal:
    real = found.scatters > null
    return replace(found, scatters=found.scatters[real], axes=found.axes[real])


def _filled_with(rows: Rows, mean: Array) -> Rows:
    return rows.mapped(lambda block: np.where(np.isnan(dense(block)), mean, dense(block)))


def _first_guess(rows: Rows, mean: Array, size: Size, solver: Solver) -> Principal:
    """PCA of the complete rows if they are most, since that keeps exact relations between columns."""
    rows = rows.at_most(MOST_MARKED_ROWS, solver.seed)
    filled = _filled_with(rows, mean)
    weights = rows.apply(lambda block: np.where(np.isnan(dense(block.values)).any(axis=1), 0.0, 1.0))
    weights *= 1 if rows.weights is None else rows.weights
    enough = max(rows.shape[0] / 2, 2 * size.first_guess(*rows.shape) + 10)
    if np.count_nonzero(weights) > enough:
        found = principal.of_rows(replace(filled, weights=weights), size, solver)
        if len(found.scatters):
            return found
    return principal.of_rows(filled, size, solver)


def _observed_moments(rows: Rows) -> tuple[Array, Array]:
    """Each column's mean and variance over its observed cells."""

    def sums_about(origin: Array | float) -> list[Array]:
        def sums(block: Block) -> list[Array]:
            gaps = np.subtract(dense(block.values), origin, dtype=np.float64)
            observed = ~np.isnan(gaps)
            gaps[~observed] = 0
            weights = np.ones(len(gaps)) if block.weights is None else block.weights
            return [weights @ observed, weights @ gaps, weights @ gaps**2]

        return rows.sum(sums)

    counts, totals, _ = sums_about(0.0)
    # A codec has seen values in each of its columns, although a hold-out may have taken them all.
    if not counts.all() and not rows.layout.groups:
        column = int(np.argmin(counts))
        name = repr(rows.names[column]) if rows.names else f"{column} (counting from 0)"
        raise InputError(f"Column {name} has no values, only missing cells (NaN). Leave it out.")
    counts[counts == 0] = 1
    _, offsets, squares = sums_about(totals / counts)
    mean, variances = totals / counts + offsets / counts, squares / counts - (offsets / counts) ** 2
    return mean, np.where(variances > (1e-15 * mean) ** 2, variances, 0)
