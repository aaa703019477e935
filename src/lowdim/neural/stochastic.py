"""What autoencoders with a random encoder p(h|x) and a random decoder p(x|h) share."""

from typing import Any

import numpy as np

from lowdim.core.inputs import as_rows
from lowdim.core.types import Array
from lowdim.neural.assembly import Assembly
from lowdim.neural.autoencoder import Autoencoder
from lowdim.neural.random_codes import RandomCodes


class Stochastic(Autoencoder, RandomCodes[Assembly]):
    def decode_distribution(self, codes: Any) -> tuple[Array, Array]:
        """The mean and the standard deviation of each cell, given a code."""
        means = self.inverse_transform(codes)
        likelihood = self._double.likelihood
        deviations = self._apply(
            as_rows(codes),
            lambda block: likelihood.deviation(
                self._outputs(block.values.astype(float)), self.residuals_
            ).copy(),
        )
        return means, deviations.astype(means.dtype).reshape(means.shape)

    def sample_rows(self, codes: Any, random_state: Any = None) -> Array:
        """One random row for each code."""
        means, generator = self.inverse_transform(codes), self._generator(random_state)
        rows = self._apply(
            as_rows(codes), lambda block: self._draw_rows(block.values.astype(float), generator)
        )
        return rows.astype(means.dtype).reshape(means.shape)

    def _draw_rows(self, codes: Array, generator: np.random.Generator) -> Array:
        return self._network_for(codes).likelihood.draw(self._outputs(codes), self.residuals_, generator)
