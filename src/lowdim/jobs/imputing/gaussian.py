"""The expectation of missing features under one Gaussian: x_M = mean_M - P_MM^-1 P_MO (x_O - mean_O).

The precision P is fitted by expectation-maximisation with a ridge (Schneider 2001). The ridge is lowered
for as long as hidden cells are guessed better, so that exact relations between columns are kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.solvers.conditioning import expected_in_gaps, solved_in_gaps, variances_in_gaps

# A row costs the cube of its gaps, so wide rows are cut into independent blocks, by the number of rows.
_BLOCK_WIDTHS = (100, 400)
_PRODUCTS = 2**24  # of a pass, unless that leaves too few rows
_RIDGE_CUT = 4
_LEAST_RIDGE = 1e-9


@dataclass(frozen=True)
class JointGaussian(Saveable):
    mean: Array
    blocks: list[Array]  # the features of each. A feature that is in none is guessed by its mean.
    precisions: list[Array]

    @classmethod
    def path(cls, features: Array, blocks: list[Array], seed: int) -> Iterator[Self]:
        """Fits with ever smaller ridges, each starting from the one before."""
        width, generator = len(blocks[0]), np.random.default_rng(seed)
        features = features[: max(10 * width, _PRODUCTS // (width * features.shape[1]))].astype(np.float64)
        missing = np.isnan(features)
        mean = np.nansum(features, axis=0) / np.maximum((~missing).sum(axis=0), 1)
        covariances = [_pairwise_covariance(features[:, at] - mean[at]) for at in blocks]
        ridge = float(np.clip(4 * width / len(features), 0.05, 2))
        n_passes = 0 if not missing.any() else 2 if features.size * width < _PRODUCTS / 2 else 1
        while ridge > _LEAST_RIDGE:
            for _ in range(n_passes):
                for index, at in enumerate(blocks):
                    shift, covariances[index] = _improved(
                        features[:, at] - mean[at], _precision(covariances[index], ridge), generator
                    )
                    mean[at] += shift
            yield cls(mean.copy(), blocks, [_precision(each, ridge) for each in covariances])
            ridge /= _RIDGE_CUT

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """From the fits to all folds but one, which together weigh every row alike."""
        precisions = [
            _precision(np.linalg.inv(own).mean(axis=0), 0)
            for own in zip(*(part.precisions for part in parts), strict=True)
        ]
        return cls(np.mean([part.mean for part in parts], axis=0), parts[0].blocks, precisions)

    def completed(self, features: Array) -> Array:
        gaps = features - self.mean
        for at, precision in zip(self.blocks, self.precisions, strict=True):
            gaps[:, at] = expected_in_gaps(precision, gaps[:, at])
        return np.where(np.isnan(gaps), self.mean, gaps + self.mean)

    def deviations(self, features: Array, wanted: Array) -> Array:
        """The standard deviation of each `wanted` gap, given the rest of its row."""
        variances = np.zeros(features.shape)
        for at, precision in zip(self.blocks, self.precisions, strict=True):
            variances[:, at] = variances_in_gaps(precision, np.isnan(features[:, at]), wanted[:, at])
        return np.sqrt(np.abs(variances))


def blocks_of(chosen: Array, n_rows: int) -> list[Array]:
    return np.array_split(chosen, -(-len(chosen) // np.clip(n_rows, *_BLOCK_WIDTHS)))


def _pairwise_covariance(gaps: Array) -> Array:
    """From the rows that have both features, which spares EM its slow start on mostly missing ones."""
    observed, gaps = (~np.isnan(gaps)).astype(np.float64), np.nan_to_num(gaps)
    variances, axes = np.linalg.eigh(gaps.T @ gaps / (observed.T @ observed + 1))
    return np.asarray((axes * variances.clip(0)) @ axes.T)


def _precision(covariance: Array, ridge: float) -> Array:
    precision = np.linalg.inv(covariance + ridge * np.eye(len(covariance)))
    return np.asarray((precision + precision.T) / 2)


def _improved(gaps: Array, precision: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """One pass of EM: the change in the mean, and the covariance.

    The conditional covariances are sampled, which needs no inverse per row: if u has covariance P, then
    P_MM^-1 u_M has covariance P_MM^-1.
    """
    missing, (n_rows, width) = np.isnan(gaps), gaps.shape
    gaps[missing] = 0
    n_draws = min(max(2**14 // gaps.size, 1), 4)
    signs = np.where(generator.integers(2, size=(n_rows * n_draws, width), dtype=bool), 1.0, -1.0)
    noise = signs @ np.linalg.cholesky(precision).T
    pulls = np.concatenate([-(gaps @ precision)[:, None], noise.reshape(n_rows, n_draws, width)], axis=1)
    solved = solved_in_gaps(precision, pulls.mT, missing)
    gaps += solved[..., 0]
    shift, noise = gaps.mean(axis=0), solved[..., 1:].mT.reshape(-1, width)
    gaps -= shift
    return shift, (gaps.T @ gaps + noise.T @ noise / n_draws) / n_rows
