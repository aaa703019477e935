"""What all estimators share whose fitted form is a torch network."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import nn

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator, derived
from lowdim.core.rows import Rows
from lowdim.core.settings import seed_from
from lowdim.core.types import Array, Matrix


class NetworkEstimator[Network](Estimator):
    """It saves its weights as arrays, and builds a network from them in each precision that it is given."""

    _has_own_threads = True
    _takes_images = True

    @abstractmethod
    def _assembled(self, dtype: torch.dtype) -> Network:
        """A new copy of the trained network."""

    @derived
    def _single(self) -> Network:
        return self._assembled(torch.float32)

    @derived
    def _double(self) -> Network:
        return self._assembled(torch.float64)

    def _network_for(self, values: Matrix) -> Network:
        return self._single if values.dtype == np.float32 else self._double

    @property
    def is_linear(self) -> bool:
        return False

    def _generator(self, random_state: Any) -> np.random.Generator:
        """From the estimator's own seed, unless given another."""
        self._require_fitted()
        seed = seed_from(self.random_state if random_state is None else random_state)
        return np.random.default_rng((seed, 2))


def refuse_one_row(estimator: Estimator, rows: Rows) -> None:
    if rows.shape[0] < 2:
        raise InputError(f"{type(estimator).__name__} needs at least 2 rows, but got 1 sample.")


def weights_of[Module: nn.Module](module: nn.Module) -> dict[str, Array]:
    return {name: weights.cpu().numpy() for name, weights in module.state_dict().items()}


def with_weights[Module: nn.Module](module: Module, weights: dict[str, Array]) -> Module:
    """The module, ready for use and not for training."""
    module.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return module.eval().requires_grad_(False)
