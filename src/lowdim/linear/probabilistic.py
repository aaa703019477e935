"""Probabilistic PCA (Tipping and Bishop 1999): x = mean + z W + noise, with z ~ N(0, I).

The model gives PCA its likelihood and its samples, and says what a missing cell probably held.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.rows import Block, Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.solvers.conditioning import expected_in_gaps
from lowdim.solvers.krylov import Report

_LEAST_NOISE = 1e-12  # of the smallest variance: keeps the model proper on noiseless data
_SETTLED, _UNSETTLED = 1e-6, 1e-2  # changes per pass, in each column's own spread
_FEW_PATTERNS = 32
_MANY_FACTORS, _WIDEST_PRECISION = 24, 1024
_ROW_VISITS = 2_000_000  # which bounds the passes over large data


@dataclass(frozen=True)
class Posterior:
    """p(z | observed cells) for some rows. Rows with the same gaps share a covariance."""

    gaps: Array  # from the mean, and zero where missing
    observed: Array
    means: Array
    covariances: Array
    pattern: Array  # each row's index into `covariances`
    misfits: Array  # squared distances from the fitted values
    log_likelihoods: Array


@dataclass(frozen=True)
class GaussianFactors:
    mean: Array
    loadings: Array  # W, one factor per row
    noise: float

    @classmethod
    def from_axes(cls, mean: Array, axes: Array, variances: Array, noise: float) -> Self:
        least = _LEAST_NOISE * variances[variances > 0].min(initial=np.inf)
        noise = max(noise, least if np.isfinite(least) else 1.0)
        return cls(mean, np.sqrt(np.maximum(variances - noise, 0))[:, None] * axes, noise)

    def principal_axes(self) -> tuple[Array, Array]:
        """The variances and directions that the factors span."""
        _, lengths, axes = np.linalg.svd(self.loadings, full_matrices=False)
        return lengths**2 + self.noise, axes

    def change_from(self, earlier: GaussianFactors) -> float:
        variances = (self.loadings**2).sum(axis=0) + self.noise
        steps = ((self.loadings - earlier.loadings) ** 2).sum(axis=0) + (self.mean - earlier.mean) ** 2
        noise_step = abs(self.noise - earlier.noise) / variances.mean()
        return float(
            max(np.sqrt(np.mean(steps / np.maximum(variances, 1e-6 * variances.mean()))), noise_step)
        )

    def _inverse_roots(self, masks: Array) -> Array:
        """For each row of `masks`, the R with R'R equal to the covariance of z given those cells."""
        scaled, masks = self.loadings / np.sqrt(self.noise), masks.astype(np.float64)
        if len(masks) <= _FEW_PATTERNS:
            precisions = np.stack([part @ part.T for part in (scaled * mask for mask in masks)])
        else:  # one product serves them all, which repays multiplying out every pair of factors
            rows, columns = np.triu_indices(len(scaled))
            pairs = np.array_split(np.arange(len(rows)), 1 + len(rows) * scaled.shape[1] // 2**21)
            triangles = np.hstack([masks @ (scaled[rows[at]] * scaled[columns[at]]).T for at in pairs])
            precisions = _symmetric(triangles, len(scaled))
        diagonal = np.einsum("iaa->ia", precisions)
        diagonal += 1 + 1e-14 * diagonal  # the prior, and enough more to outweigh rounding
        return np.linalg.inv(np.linalg.cholesky(precisions))

    def _infer(self, values: Matrix) -> tuple[Array, Array, Array, Array, Array]:
        gaps = dense(values) - self.mean
        observed = ~np.isnan(gaps)
        gaps[~observed] = 0
        packed = np.ascontiguousarray(np.packbits(observed, axis=1))
        keys = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, firsts, pattern = np.unique(keys, return_index=True, return_inverse=True)
        roots = self._inverse_roots(observed[firsts])
        # Two products with the root, unlike one with the covariance, stay accurate when the noise is tiny.
        evidence = gaps @ self.loadings.T / self.noise
        if len(roots) == 1:
            return gaps, observed, pattern, roots, evidence @ roots[0].T @ roots[0]
        own = roots[pattern]
        means = np.einsum("ia,iab->ib", np.einsum("iab,ib->ia", own, evidence), own)
        return gaps, observed, pattern, roots, means

    def posterior(self, values: Matrix) -> Posterior:
        gaps, observed, pattern, roots, means = self._infer(values)
        misfit = (gaps - means @ self.loadings) * observed
        misfits = np.einsum("ij,ij->i", misfit, misfit)
        distances = misfits / self.noise + np.einsum("ij,ij->i", means, means)
        volumes = -2 * np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)[pattern]
        volumes += observed.sum(axis=1) * np.log(2 * np.pi * self.noise)
        return Posterior(
            gaps, observed, means, roots.mT @ roots, pattern, misfits, -(distances + volumes) / 2
        )

    @property
    def block_rows(self) -> int:
        """Rows whose posterior covariances fit in a few tens of megabytes."""
        return max(1, min(2**21 // (len(self.loadings) + 1) ** 2, 2**20 // len(self.mean), 2**14))

    def _parts(self, values: Matrix) -> Iterator[Matrix]:
        return (
            values[start : start + self.block_rows] for start in range(0, values.shape[0], self.block_rows)
        )

    def fill(self, values: Matrix) -> Array:
        """The rows in float64, with each missing cell replaced by its expected value."""
        filled = np.array(dense(values), dtype=np.float64)
        if self._precision is None:
            return self._through_factors(filled)
        # A row's system is as large as its gaps one way, and as the factors the other.
        has_few = (missing := np.isnan(filled)).sum(axis=1) < len(self.loadings)
        expected = self.mean + expected_in_gaps(self._precision, filled[has_few] - self.mean)
        filled[has_few] = np.where(missing[has_few], expected, filled[has_few])
        filled[~has_few] = self._through_factors(filled[~has_few])
        return filled

    def _through_factors(self, rows: Array) -> Array:
        for part in self._parts(rows):
            _, observed, _, _, means = self._infer(part)
            np.copyto(part, self.mean + means @ self.loadings, where=~observed)
        return rows

    @cached_property
    def _precision(self) -> Array | None:
        """The inverse covariance times the noise, if it is small, well conditioned and worth having."""
        count, width = self.loadings.shape
        if count < _MANY_FACTORS or width > _WIDEST_PRECISION:
            return None
        scaled = self.loadings / np.sqrt(self.noise)
        if not np.square(scaled).sum() < 1e8:
            return None
        explained = scaled.T @ np.linalg.solve(scaled @ scaled.T + np.eye(count), scaled)
        return np.asarray(np.eye(width) - explained)

    def log_likelihood(self, values: Matrix) -> Array:
        return np.concatenate([self.posterior(part).log_likelihoods for part in self._parts(values)])

    def sample(self, count: int, generator: np.random.Generator) -> Array:
        factors = generator.standard_normal((count, len(self.loadings)))
        noise = np.sqrt(self.noise) * generator.standard_normal((count, len(self.mean)))
        return np.asarray(self.mean + factors @ self.loadings + noise)


def fit_around_gaps(
    rows: Rows, model: GaussianFactors, tol: float, report: Report
) -> tuple[GaussianFactors, float]:
    """Maximise the likelihood of the observed cells by expectation-maximisation, from `model` on.

    Also gives the variance under which a direction is empty. That is 0 unless the data has no noise,
    in which case EM only ever approaches it.
    """
    smallest, previous = float(model.principal_axes()[0][-1]), -np.inf
    n_passes = min(max(_ROW_VISITS // rows.shape[0], 30), 500)
    for done in range(1, n_passes + 1):
        earlier, (model, likelihood) = model, _improve(rows, model, _LEAST_NOISE * smallest)
        gain, change = rows.workers.decide((likelihood - previous, model.change_from(earlier)))
        previous = likelihood
        report(None, f"missing cells, pass {done}")
        # On noiseless data the likelihood rises for ever, long after the model has settled.
        if gain < tol / 10 or change < _SETTLED:
            break
        if done == n_passes and change > _UNSETTLED:
            warnings.warn(
                f"With missing cells, the components still moved by {change:.1e} in pass {done}. Use fewer "
                "components, or leave out columns that are almost all missing.",
                ConvergenceWarning,
                stacklevel=2,
            )
    is_vanishing = model.noise < min(0.98 * earlier.noise, 1e-4 * smallest)
    is_noiseless = rows.workers.decide(is_vanishing or model.noise < 2 * _LEAST_NOISE * smallest)
    return model, 100 * model.noise * is_noiseless


def _symmetric(triangles: Array, size: int) -> Array:
    """Whole matrices from their upper triangles, which lie along the last axis."""
    places = np.empty((size, size), np.intp)
    rows, columns = np.triu_indices(size)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return triangles.take(places, axis=-1)


def _improve(rows: Rows, model: GaussianFactors, least_noise: float) -> tuple[GaussianFactors, float]:
    """One EM step, and the log-likelihood per observed cell before it."""
    rank = len(model.loadings)
    upper = np.flatnonzero(np.tri(rank + 1).T)

    def statistics(block: Block) -> list[Array]:
        posterior = model.posterior(block.values)
        weights = np.ones(len(posterior.means)) if block.weights is None else block.weights
        factors = np.column_stack([posterior.means, np.ones(len(weights))])  # the 1 carries the mean
        moments = factors[:, :, None] * factors[:, None, :]
        moments[:, :rank, :rank] += posterior.covariances[posterior.pattern]
        moments = moments.reshape(len(weights), -1).take(upper, axis=1) * weights[:, None]
        uncertainty = model.noise * (rank - np.trace(posterior.covariances, axis1=1, axis2=2))
        return [
            posterior.observed.T.astype(np.float64) @ moments,
            moments.sum(axis=0),
            posterior.gaps.T @ (factors * weights[:, None]),
            weights @ (posterior.misfits + uncertainty[posterior.pattern]),
            weights @ posterior.log_likelihoods,
        ]

    by_column, overall, targets, squared_error, likelihood = rows.sum(statistics, model.block_rows)
    n_cells = by_column[:, -1].sum()

    # Each column is a regression on the factors. Solving for the change avoids cancellation in the noise.
    normal = _symmetric(by_column, rank + 1)
    slopes = targets - np.einsum("jab,bj->ja", normal[:, :, :rank], model.loadings)
    normal += 1e-12 * (by_column[:, -1, None, None] + 1e-12) * np.eye(rank + 1)
    change = np.linalg.solve(normal, slopes[..., None])[..., 0]
    loadings, mean = model.loadings + change[:, :rank].T, model.mean + change[:, rank]
    noise = max(float(squared_error - (change * slopes).sum()) / n_cells, least_noise)

    # Parameter expansion (Liu, Rubin and Wu 1998): standardising z afresh saves most of the passes.
    moments = _symmetric(overall / overall[-1], rank + 1)
    centre = moments[rank, :rank]
    root = np.linalg.cholesky(moments[:rank, :rank] - np.outer(centre, centre))
    return GaussianFactors(mean + centre @ loadings, root.T @ loadings, noise), float(likelihood / n_cells)
