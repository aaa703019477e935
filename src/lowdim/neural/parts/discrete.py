"""Likelihoods for categories and counts."""

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.likelihoods import Likelihood, like


class Categorical(Likelihood):
    """A softmax over the levels of each category column."""

    owner: Tensor
    first: Tensor

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._levels = np.array([group.levels for group in columns.layout.groups])
        self._starts = np.cumsum(self._levels) - self._levels
        owner = np.repeat(np.arange(len(self._levels)), self._levels)
        self.register_buffer("owner", torch.from_numpy(owner), persistent=False)
        self.register_buffer("first", torch.from_numpy(self._starts), persistent=False)
        self.offset = np.log(columns.mean.clip(1e-6))
        self.slope = np.full(len(owner), 4.0)
        self.spread = np.full(len(owner), 2.0)

    def loss(self, outputs: Tensor, targets: Tensor, has_gaps: bool) -> Tensor:
        logits, totals = self._logits_and_totals(outputs)
        losses = totals.log() - logits.gather(1, targets.nan_to_num().long() + self.first)
        return (losses.masked_fill(targets.isnan(), 0) if has_gaps else losses).sum(dim=1)

    def _logits_and_totals(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        logits = outputs.clamp(-60, 60)  # so that all columns' softmaxes can share one exponential
        return logits, logits.new_zeros(len(logits), len(self.first)).index_add(1, self.owner, logits.exp())

    def expected(self, outputs: Tensor) -> Tensor:
        logits, totals = self._logits_and_totals(outputs)
        return logits.exp() / totals.index_select(1, self.owner)

    def deviation(self, outputs: Tensor, residuals: Array) -> Array:
        shares = self.expected(outputs)
        return (shares * (1 - shares)).clamp(min=0).sqrt().numpy()

    def draw(self, outputs: Tensor, residuals: Array, generator: np.random.Generator) -> Array:
        lots = outputs.numpy() + generator.gumbel(size=outputs.shape)
        winners = np.maximum.reduceat(lots, self._starts, axis=1).repeat(self._levels, axis=1)
        return np.asarray(lots == winners, dtype=np.float64)


class _NegativeBinomial(Likelihood):
    """Counts with mean m and variance m + m^2 / shape, with a learned shape per column."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.log_shape = nn.Parameter(torch.ones(len(columns.mean)))
        self.spread = np.ones(len(columns.mean))

    def _losses(self, log_means: Tensor, counts: Tensor) -> Tensor:
        log_shape = self.log_shape.clamp(-6, 8)
        shape, log_odds = log_shape.exp(), log_means - log_shape
        normaliser = torch.lgamma(shape) - torch.lgamma(counts + shape)
        return normaliser + (counts + shape) * nn.functional.softplus(log_odds) - counts * log_odds

    def constants(self, targets: Tensor) -> Tensor:
        return torch.lgamma(targets.nan_to_num() + 1).sum(dim=1)

    def _shape(self) -> Tensor:
        return self.log_shape.detach().clamp(-6, 8).exp()

    def _counts(self, means: Tensor, generator: np.random.Generator) -> Array:
        shape = self._shape().numpy()
        return np.asarray(generator.poisson(generator.gamma(shape, means.numpy() / shape)), dtype=np.float64)


class Count(_NegativeBinomial):
    """Columns of counts in a table."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._centres = np.array([group.centre for group in columns.layout.groups])
        self._units = np.array([group.unit for group in columns.layout.groups])
        self._ceilings = np.log(2 * (self._centres + self._units * columns.highest))
        self.offset = np.log((self._centres + self._units * columns.mean).clip(1e-4))
        self.slope = np.full(len(self._units), 0.5)

    def targets(self, values: Array) -> Array:
        return np.asarray(np.rint(self._centres + self._units * values))

    def loss(self, outputs: Tensor, targets: Tensor, has_gaps: bool) -> Tensor:
        return self._losses(outputs, targets.nan_to_num()).masked_fill(targets.isnan(), 0).sum(dim=1)

    def _means(self, outputs: Tensor) -> Tensor:
        return torch.minimum(outputs, like(self._ceilings, outputs)).exp()

    def expected(self, outputs: Tensor) -> Tensor:
        return (self._means(outputs) - like(self._centres, outputs)) / like(self._units, outputs)

    def draw(self, outputs: Tensor, residuals: Array, generator: np.random.Generator) -> Array:
        return np.asarray((self._counts(self._means(outputs), generator) - self._centres) / self._units)


class Library(_NegativeBinomial):
    """A count matrix. The outputs say how each row's own total is shared out (Lopez et al. 2018)."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        means = np.expm1(columns.mean).clip(1e-4)
        self.offset, self.slope = np.log(means), np.minimum(1 + 1 / means, 3)

    def loss(self, outputs: Tensor, targets: Tensor, has_gaps: bool) -> Tensor:
        totals = targets.sum(dim=1, keepdim=True).clamp(min=1e-6)
        return self._losses(outputs.log_softmax(dim=1) + totals.log(), targets).sum(dim=1)

    def expected(self, outputs: Tensor) -> Tensor:
        """E log(1 + scaled count) at the median total, which is well below log(1 + mean) for small means.

        log(1 + x) is the integral of exp(-t) (1 - exp(-t x)) over log t, and E exp(-t x) has a closed form.
        """
        group = self.columns.layout.groups[0]
        shape = self._shape()
        ratios = outputs.softmax(dim=1) * (group.centre / shape)
        total = torch.zeros_like(ratios)
        for t in np.exp(np.arange(2, -np.log(group.unit) - 6, -1.25)):
            step = -np.expm1(-t * group.unit / group.centre)
            total -= (ratios * step).log1p_().mul_(-shape).expm1_().mul_(1.25 * np.exp(-t))
        return total

    def draw(self, outputs: Tensor, residuals: Array, generator: np.random.Generator) -> Array:
        layout = self.columns.layout
        return dense(
            layout.numeric_view(self._counts(outputs.softmax(dim=1) * layout.groups[0].centre, generator))
        )
