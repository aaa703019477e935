"""The task of raising a variational bound."""

from typing import Any

import numpy as np
from torch import Tensor

from lowdim.core.sources import dense
from lowdim.core.types import Matrix
from lowdim.neural.parts.likelihoods import Bernoulli
from lowdim.neural.training.reconstruction import Reconstruction

_REAL_GAIN = 2e-5  # nats per column, and at least 0.002 per row


class Variational(Reconstruction):
    """The validation error is the held-out objective in nats per row, with the same draws each time."""

    rows_per_check = 512
    _has_random_checks = True

    @property
    def is_random(self) -> bool:
        return super().is_random or isinstance(self._likelihood, Bernoulli)

    def _drawn(self, values: Matrix, generator: np.random.Generator) -> Matrix:
        # Cross-entropy is a likelihood only for zeros and ones.
        if isinstance(self._likelihood, Bernoulli):
            return self._likelihood.binarised(dense(values), generator)
        return values

    def _checked_codes(self, inputs: Tensor) -> Any:
        coder: Any = self._coder
        return coder.bottleneck.draws(coder.encode(inputs), 1, np.random.default_rng(0))[0][0]

    def _validation_error(self) -> float:
        total, generator = 0.0, np.random.default_rng(0)
        with self._checking():
            for inputs, values, _ in self._held:
                targets = self._tensor(self._likelihood.targets(dense(values)).astype(np.float32))
                total += float(self._objective(inputs, targets, 1, generator)) * len(inputs)
                total += float(self._likelihood.constants(targets).sum())
        return total / self.n_checked

    def is_real_gain(self, error: float, earlier_error: float) -> bool:
        return error < earlier_error - _REAL_GAIN * max(100, len(self._columns.mean))

    def has_diverged(self, error: float, first_error: float) -> bool:
        # While the KL term fades in, the objective itself can be far above its start.
        return not error < first_error + 1000 + 10 * len(self._columns.mean)
