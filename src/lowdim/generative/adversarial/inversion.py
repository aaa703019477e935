"""The task of inverting a fixed generator G: the encoder E lowers |G(E(x)) - x|^2 on real rows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lowdim.core.types import Array, Matrix
from lowdim.generative.adversarial.generator import Encoder, Generator
from lowdim.generative.adversarial.space import Space
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.optimiser import AdamW

_CELLS_AT_ONCE = 2**17
_NEGLIGIBLE = 1e-4  # of the variance


class Inversion(Descent):
    """A batch holds the encoder's inputs and then the points, side by side.

    With `jitter`, half of each batch is moved by that much, so that few rows are not learned by heart.
    """

    def __init__(
        self,
        encoder: Encoder,
        generator: Generator,
        optimiser: AdamW,
        space: Space,
        inputs_of: Callable[[Array], Array],
        held: Matrix,
        jitter: float,
        seed: int,
    ) -> None:
        super().__init__(encoder, optimiser, seed)
        self._encoder, self._maker, self._space, self._inputs_of = encoder, generator, space, inputs_of
        # Half the weight is shared as `variance_explained` shares it, and half evenly, for small columns.
        squares = (space.scale / space.scale.max()) ** 2
        self._weights = self._tensor((squares / squares.sum() + 1 / len(squares)) / 2)
        self._held, self.n_checked = self._with_inputs(space.stored_points(held)), held.shape[0]
        self._jitter, self._limits = jitter, space.limits()

    @property
    def is_random(self) -> bool:
        return True  # even without jitter, the fit is too short to repay preparing all rows

    def prepare(self, values: Matrix) -> Array:
        points = self._space.stored_points(values)
        if self._jitter:
            moved = points[: len(points) // 2]
            moved[:] = self._generator.normal(moved, self._jitter).clip(*self._limits)
        return self._with_inputs(points)

    def _with_inputs(self, points: Array) -> Array:
        return np.concatenate([self._inputs_of(points), points], axis=1)

    def _errors(self, batch: Array) -> Tensor:
        rows, width = self._tensor(batch), len(self._weights)
        inputs, points = rows[:, :-width], rows[:, -width:]
        gaps = self._maker.expected(self._encoder(inputs)) - points.nan_to_num()
        return gaps.masked_fill(points.isnan(), 0).square() @ self._weights

    def _loss(self, batch: Array, done: float) -> Tensor:
        return self._errors(batch).mean()

    def _validation_error(self) -> float:
        n_parts = min(len(self._held), -(-self._held.size // _CELLS_AT_ONCE))
        with self._checking():
            errors = torch.cat([self._errors(part) for part in np.array_split(self._held, n_parts)])
        return float(errors.mean()) + _NEGLIGIBLE

    def has_diverged(self, error: float, first_error: float) -> bool:
        return not error < max(4 * first_error, 4)
