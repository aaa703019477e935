"""The guessers of one fit: the mean, a Gaussian, neighbours and a network."""

from dataclasses import dataclass

import numpy as np

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.jobs.imputing.gaussian import JointGaussian
from lowdim.jobs.imputing.neighbours import COUNTS, NearRows
from lowdim.jobs.imputing.network import MaskedNetwork
from lowdim.jobs.imputing.space import FeatureSpace

# The guesser behind each guess, in order.
NAMES = np.array(["mean", "gaussian", *["neighbours"] * len(COUNTS), "network"])


@dataclass(frozen=True)
class Guessers(Saveable):
    mean: Array  # of the targets
    gaussian: JointGaussian
    neighbours: NearRows | None
    network: MaskedNetwork | None

    @property
    def are_there(self) -> Array:
        absent = ["neighbours"] * (self.neighbours is None) + ["network"] * (self.network is None)
        return np.array([name not in absent for name in NAMES])

    def guesses(self, features: Array, space: FeatureSpace, wanted: Array) -> Array:
        """The targets of each row by each of `NAMES`. A guess that is not `wanted` is the mean."""
        guesses = np.empty((len(NAMES), len(features), space.n_targets), np.float32)
        guesses[:] = space.possible(self.mean[None])
        if wanted[NAMES == "gaussian"].any():
            guesses[1] = space.possible(self.gaussian.completed(features)[:, : space.n_targets])
        if self.neighbours is not None and wanted[NAMES == "neighbours"].any():
            guesses[NAMES == "neighbours"] = list(map(space.possible, self.neighbours.guesses(features)))
        if self.network is not None:
            guesses[-1] = space.possible(self.network.guess(features, space))
        return guesses


def deviations_of(gaussian: JointGaussian, features: Array, space: FeatureSpace, due: Array) -> Array:
    """For each `due` cell that is a number, how much the rest of its row leaves open."""
    wanted = np.zeros(features.shape, bool)
    wanted[:, space.starts[:-1]] = due & ~space.is_label
    return gaussian.deviations(features, wanted)[:, space.starts[:-1]]


def mean_targets(features: Array, space: FeatureSpace) -> Array:
    targets = features[:, : space.n_targets]
    return np.asarray(np.nansum(targets, axis=0, dtype=np.float64) / (~np.isnan(targets)).sum(axis=0).clip(1))
