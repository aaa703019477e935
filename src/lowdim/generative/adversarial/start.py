"""Where the generator starts: PCA's decoder, fed by a mixture of Gaussians over PCA's codes.

A continuous map cannot tear one Gaussian into separate modes without leaving samples between them, so
the prior is a mixture (Khayatkhoei et al. 2018). Each of its parts is one cluster of k-means.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.cluster import KMeans

from lowdim.core.types import Array
from lowdim.neural.linear_start import LinearStart

_MOST_CLUSTERS = 200
_ROWS_PER_DIMENSION = 4  # in an average cluster
_FINEST_GRAIN = 1e-3


@dataclass(frozen=True)
class Start:
    """Codes are whitened. Those past the data's rank are plain noise, with no part in the linear path."""

    shares: Array
    means: Array
    factors: Array  # the Cholesky factor of each cluster's covariance
    deviations: Array  # of PCA's codes
    axes: Array
    offset: Array
    residuals: Array  # each column's deviation from PCA's reconstruction
    grain: float  # the deviation of a cell within its cluster: the finest detail that the start knows

    @classmethod
    def fit(cls, points: Array, linear: LinearStart, n_codes: int, n_clusters: int | None, seed: int) -> Self:
        pca = linear.pca
        rank = min(n_codes, pca.rank_)
        codes, axes = linear.components(points)[:, :rank].astype(np.float64), pca.components_[:rank]
        variances = pca.explained_variance_[:rank]
        residuals = np.sqrt((pca.var_ - variances @ axes**2).clip(0))

        count = n_clusters or int(np.clip(len(codes) / (_ROWS_PER_DIMENSION * (rank + 1)), 1, _MOST_CLUSTERS))
        rounded = np.round(codes, 4)  # equal rows may differ by rounding, and cannot be told apart
        count = min(count, len(np.unique(rounded, axis=0)))
        labels = KMeans(count, n_init=1, max_iter=20, random_state=seed % 2**32).fit_predict(rounded)
        clusters = [codes[labels == label] / np.sqrt(variances) for label in np.unique(labels)]
        sizes = np.array([len(cluster) for cluster in clusters])
        means = np.array([cluster.mean(axis=0) for cluster in clusters])
        scatters = np.array([len(each) * np.cov(each.T, ddof=0).reshape(rank, rank) for each in clusters])
        # One row's worth of the pooled covariance keeps a small cluster from being a copy of its rows.
        pooled = scatters.sum(axis=0) / sizes.sum() + 1e-10 * np.eye(rank)
        factors = np.tile(np.eye(n_codes), (len(sizes), 1, 1))
        factors[:, :rank, :rank] = np.linalg.cholesky((scatters + pooled) / (sizes[:, None, None] + 1))

        grain = np.sqrt((variances @ pooled.diagonal() + residuals @ residuals) / len(residuals))
        return cls(
            sizes / sizes.sum(),
            np.pad(means, ((0, 0), (0, n_codes - rank))),
            factors,
            np.sqrt(variances),
            axes,
            pca.mean_,
            residuals,
            max(float(grain), _FINEST_GRAIN),
        )
