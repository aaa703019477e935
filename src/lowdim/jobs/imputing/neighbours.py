"""Guesses from the training rows that are nearest in a row's observed cells (Troyanskaya et al. 2001)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.jobs.imputing.gaussian import JointGaussian

COUNTS = (4, 16, 64)  # one guess from each number of neighbours
_FARTHEST = 6  # standard deviations, so that one wild cell does not decide who is near
_DISTANCES_AT_ONCE = 2**19


@dataclass(frozen=True)
class NearRows(Saveable):
    rows: Array  # features, with gaps filled by the Gaussian
    observed: Array  # per target

    @classmethod
    def fit(cls, features: Array, gaussian: JointGaussian, n_targets: int) -> Self:
        features = features[: int(np.clip(2**19 // features.shape[1], 3000, 2**14))]
        return cls(gaussian.completed(features).astype(np.float32), ~np.isnan(features[:, :n_targets]))

    @cached_property
    def _places(self) -> Array:
        places = self.rows.clip(-_FARTHEST, _FARTHEST)
        return np.ascontiguousarray(np.hstack([places, places**2]).T)

    @cached_property
    def _ballots(self) -> Array:
        """Each row's targets times their weights, and the weights. A filled cell counts for little."""
        weights = np.where(self.observed, 1, 0.1).astype(np.float32)
        return np.hstack([self.rows[:, : weights.shape[1]] * weights, weights])

    def guesses(self, features: Array) -> Array:
        """For each of `COUNTS`, the targets of each row."""
        size = max(64, _DISTANCES_AT_ONCE // len(self.rows))
        parts = [self._guesses(features[start : start + size]) for start in range(0, len(features), size)]
        return np.concatenate(parts, axis=1)

    def _guesses(self, features: Array) -> Array:
        places = np.nan_to_num(features).clip(-_FARTHEST, _FARTHEST)
        distances = np.hstack([-2 * places, ~np.isnan(features)], dtype=np.float32) @ self._places
        ranks = np.minimum(COUNTS, len(self.rows) - 1)
        nearest = np.sort(np.partition(distances, ranks[-1], axis=1)[:, : ranks[-1] + 1], axis=1)
        # Weights fall to nothing at the edge, so that neither ties nor rounding decide who is inside it.
        edges = nearest[:, ranks] + 1e-3 * (1 + np.abs(nearest[:, :1]) / 10)
        inside = np.flatnonzero(distances < edges[:, -1:])
        rows, columns = np.divmod(inside, len(self.rows))
        starts, guesses = np.searchsorted(rows, np.arange(len(features) + 1)), []
        for edge in edges.T:
            weights = (edge[rows] - distances.take(inside)).clip(0)
            totals, counts = np.hsplit(
                sparse.csr_array((weights, columns, starts), distances.shape) @ self._ballots, 2
            )
            guesses.append(totals / counts)
        return np.stack(guesses)
