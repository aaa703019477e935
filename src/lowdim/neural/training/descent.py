"""What all tasks share that follow the gradient of one loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.rows import Rows
from lowdim.core.types import Array, Matrix
from lowdim.neural.training.optimiser import AdamW

_REAL_GAIN = 0.002


class Descent(ABC):
    n_checked: int

    def __init__(self, module: nn.Module, optimiser: AdamW, seed: int) -> None:
        self._module, self._optimiser = module, optimiser
        self._device = next(module.parameters()).device
        self._generator = np.random.default_rng((seed, optimiser.workers.rank))
        self._fetched: Callable[[Any], Any] = lambda batch: batch

    @property
    def is_random(self) -> bool:
        """Whether `prepare` differs on each visit. If it does, `step` takes stored rows and calls it."""
        return False

    @abstractmethod
    def prepare(self, values: Matrix) -> Array:
        """Stored rows as a batch."""

    @abstractmethod
    def _loss(self, batch: Array, done: float) -> Tensor: ...

    @abstractmethod
    def _validation_error(self) -> float: ...

    def step(self, batch: Matrix, rate: float, done: float) -> float:
        ready = self.prepare(batch) if self.is_random else self._fetched(batch)
        return self._optimiser.descend(self._loss(ready, done), rate)

    def keep_on_device(self, prepared: Array) -> Rows:
        """Copy all the prepared rows there once, and give the row numbers that batches are now to hold."""
        rows = self._tensor(prepared)
        self._fetched = lambda ids: rows[torch.from_numpy(ids[:, 0])]
        return Rows.of(np.arange(len(rows))[:, None])

    def validate(self) -> float:
        return self._optimiser.workers.decide(self._validation_error())

    def is_real_gain(self, error: float, earlier_error: float) -> bool:
        return error < (1 - _REAL_GAIN) * earlier_error

    def has_diverged(self, error: float, first_error: float) -> bool:
        return not error < 4 * first_error

    def state_dict(self) -> Mapping[str, Tensor]:
        return self._module.state_dict()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._module.load_state_dict(state)
        self._optimiser.reset()

    def _tensor(self, values: Array | Tensor) -> Tensor:
        return (values if isinstance(values, Tensor) else torch.from_numpy(values)).to(
            self._device, torch.float32
        )

    @contextmanager
    def _checking(self) -> Iterator[None]:
        """The network as users will have it. The trainer deals with one that has diverged."""
        self._module.eval()
        with torch.no_grad(), np.errstate(all="ignore"):
            yield
        self._module.train()
