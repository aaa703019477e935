"""Likelihoods: how the decoder's outputs are scored against the data, and turned back into data."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.types import Array
from lowdim.neural.parts.columns import Columns

_LEAST_LOG_NOISE = -6.0  # data that lies exactly on a surface would otherwise have no finite optimum


def like(values: Array, tensor: Tensor) -> Tensor:
    """`values`, in the precision and on the device of `tensor`."""
    return torch.tensor(values, dtype=tensor.dtype, device=tensor.device)


class Likelihood(nn.Module, ABC):
    """One output per column of the numeric view.

    The decoder gives `offset + slope * (linear reconstruction - mean) + spread * network output`,
    so these three arrays say how the data's units map to the likelihood's own.
    """

    offset: Array
    slope: Array
    spread: Array

    def __init__(self, columns: Columns) -> None:
        super().__init__()
        self.columns = columns

    def targets(self, values: Array) -> Array:
        """What `loss` is given for these stored values. Missing cells stay NaN."""
        return values

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, has_gaps: bool) -> Tensor:
        """For each row, the negative log-likelihood of its observed cells, less `constants`."""

    def constants(self, targets: Tensor) -> Tensor:
        """For each row, the part of the negative log-likelihood that nothing learned changes."""
        return targets.new_zeros(len(targets))

    def learn_noise(self) -> None:
        """Make the size of the noise a weight, where it is otherwise fixed."""

    @abstractmethod
    def expected(self, outputs: Tensor) -> Tensor:
        """The reconstruction, in the numeric view."""

    def deviation(self, outputs: Tensor, residuals: Array) -> Array:
        """Each cell's standard deviation. `residuals` are those measured per column on held-out rows."""
        return np.broadcast_to(residuals, outputs.shape)

    def draw(self, outputs: Tensor, residuals: Array, generator: np.random.Generator) -> Array:
        """Random rows, in the numeric view."""
        noise = self.deviation(outputs, residuals) * generator.standard_normal(outputs.shape)
        return np.asarray(self.expected(outputs).numpy() + noise)


class Gaussian(Likelihood):
    """Squared error, for data of any range. All columns share one variance."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.offset = np.zeros(len(columns.mean))
        self.slope = np.full(len(columns.mean), 1 / columns.unit)
        # The network's noise must not drown a column that is small beside the others.
        self.spread = 4 * np.minimum(1, 4 * columns.deviation / columns.unit)
        self.log_noise: nn.Parameter | None = None

    def learn_noise(self) -> None:
        self.log_noise = nn.Parameter(torch.zeros(1))

    def targets(self, values: Array) -> Array:
        mean = self.columns.mean.astype(values.dtype)
        targets = values - mean
        targets -= (self.columns.mean - mean).astype(values.dtype)
        targets /= self.columns.unit
        return np.asarray(targets)

    def _limited(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor, has_gaps: bool) -> Tensor:
        errors = self._limited(outputs.detach()) - targets
        losses: Tensor = _HalfSquare.apply(
            outputs, errors.masked_fill_(targets.isnan(), 0) if has_gaps else errors
        )
        if self.log_noise is None:
            return losses
        log_noise = self.log_noise.clamp(min=_LEAST_LOG_NOISE)
        n_observed = (~targets.isnan()).sum(dim=1) if has_gaps else targets.shape[1]
        return losses * (-2 * log_noise).exp() + n_observed * log_noise

    def constants(self, targets: Tensor) -> Tensor:
        per_cell = math.log(self.columns.unit) + math.log(2 * math.pi) / 2
        return (~targets.isnan()).sum(dim=1).to(targets) * per_cell

    def expected(self, outputs: Tensor) -> Tensor:
        return torch.add(like(self.columns.mean, outputs), outputs, alpha=self.columns.unit)


class Bounded(Gaussian):
    """Squared error with the output clipped to each column's natural range.

    Like a sigmoid with cross-entropy, its gradient is reconstruction minus target. Unlike it, it
    reaches the limits exactly, is linear between them, and needs no particular units.
    """

    lower: Tensor
    upper: Tensor

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        for name, limits in (("lower", columns.lower), ("upper", columns.upper)):
            self.register_buffer(name, torch.from_numpy(self.targets(limits)).float(), persistent=False)

    def _limited(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(self.lower, self.upper)

    def expected(self, outputs: Tensor) -> Tensor:
        lower, upper = like(self.columns.lower, outputs), like(self.columns.upper, outputs)
        return super().expected(outputs).clamp_(lower, upper)

    def draw(self, outputs: Tensor, residuals: Array, generator: np.random.Generator) -> Array:
        # Noise goes in before the clipping, so that rows pile up on a limit as the data's do.
        noise = like(residuals / self.columns.unit * generator.standard_normal(outputs.shape), outputs)
        return self.expected(outputs + noise).numpy()


def zero_and_span(columns: Columns) -> tuple[float, float]:
    """The value that stands for 0, and how far above it the one for 1 lies."""
    lowest, highest = float(columns.lowest.min()), float(columns.highest.max())
    is_unit = lowest == highest or (lowest >= 0 and 0.5 < highest <= 1)
    return (0.0, 1.0) if is_unit else (lowest, highest - lowest)


class Bernoulli(Likelihood):
    """Cross-entropy. Data that does not run from 0 to 1 has its own extremes stand for them."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._zero, self._span = zero_and_span(columns)
        rate = self.targets(columns.mean).clip(1e-4, 1 - 1e-4)
        self.offset = np.log(rate / (1 - rate))
        self.slope = np.full(len(rate), 4 / self._span)  # the logit's slope at one half
        self.spread = np.full(len(rate), 2.0)

    def targets(self, values: Array) -> Array:
        shares = values - self._zero
        shares /= self._span
        return np.asarray(shares.clip(0, 1, out=shares))

    def binarised(self, values: Array, generator: np.random.Generator) -> Array:
        """Each value drawn as one of the two extremes, with itself as the mean."""
        draws = generator.random(values.shape, np.float32).astype(values.dtype, copy=False)
        # Rounding up the excess over a uniform draw keeps missing cells missing.
        np.ceil(np.subtract(self.targets(values), draws, out=draws), out=draws)
        draws *= self._span
        draws += self._zero
        return draws

    def loss(self, outputs: Tensor, targets: Tensor, has_gaps: bool) -> Tensor:
        if has_gaps:  # an output that is certain of a zero costs nothing
            outputs, targets = outputs.masked_fill(targets.isnan(), -50), targets.nan_to_num()
        return _CrossEntropy.apply(outputs, targets)  # type: ignore[no-any-return]

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid() * self._span + self._zero

    def deviation(self, outputs: Tensor, residuals: Array) -> Array:
        return ((outputs.sigmoid() * (-outputs).sigmoid()).sqrt() * self._span).numpy()

    def draw(self, outputs: Tensor, residuals: Array, generator: np.random.Generator) -> Array:
        return self.binarised(self.expected(outputs).numpy(), generator)


class _HalfSquare(torch.autograd.Function):
    """Half of each row's sum of squared `errors`, with `errors` as its gradient in `outputs`."""

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, errors: Tensor) -> Tensor:
        ctx.save_for_backward(errors)
        return torch.linalg.vector_norm(errors, dim=1).square() / 2  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * gradients[0][:, None], None


class _CrossEntropy(torch.autograd.Function):
    """Each row's cross-entropy from logits, in half the passes that torch's own makes."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        logits = logits.clamp(
            min=-40
        )  # further out, the exponential is slow and the loss is lost in rounding
        ones = logits.sigmoid()
        ctx.save_for_backward(ones, targets)
        # log(1 + exp(x)) = x - log(sigmoid(x))
        return torch.addcmul(logits, logits, targets, value=-1).sub_(ones.log()).sum(dim=1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        ones, targets = ctx.saved_tensors
        return (ones - targets).mul_(gradients[0][:, None]), None
