"""The task of learning k filters in d <= k dimensions, by Adam within a constraint.

Every filter has length sqrt(d / k): none can die, and W'W = I is within reach. Orthonormal filters are also
held to W'W = I, which is W W' = I when k = d.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.rows import Rows
from lowdim.core.settings import generator_for
from lowdim.core.types import Array, Matrix
from lowdim.independent import arranging
from lowdim.independent.pools import Groups
from lowdim.independent.rica_objective import RicaObjective
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.optimiser import AdamW
from lowdim.neural.training.sizing import Pace, pays_to_mix_precision
from lowdim.neural.training.trainer import Record
from lowdim.solvers.shrinking import nearest_orthonormal

_CHECKED_ROWS = 4096
_BATCH = 1024
_STEP = 1.0  # at the peak rate, as a share of a typical weight
_MOMENTUM = 0.6
_REARRANGED_AT = (0.2, 0.35, 0.5)  # shares of the plan


@dataclass(frozen=True)
class Problem:
    objective: RicaObjective
    n_filters: int
    is_orthonormal: bool
    whiten: Callable[[Matrix], Array]
    spreads: Array  # of the whitened columns, which are uncorrelated

    @property
    def products_per_row(self) -> int:
        """The responses, and about as much again for W'W and the pools."""
        return 2 * self.n_filters * len(self.spreads)


class Filters(nn.Module):
    def __init__(self, n_filters: int, n_dimensions: int, is_orthonormal: bool, seed: int) -> None:
        super().__init__()
        self._length, self._is_orthonormal = math.sqrt(n_dimensions / n_filters), is_orthonormal
        start = np.linalg.qr(generator_for(seed).normal(size=(n_filters, n_dimensions)))[0]
        self.weights = nn.Parameter(torch.tensor(np.ascontiguousarray(start), dtype=torch.float32))
        self.retract()

    def forward(self) -> Tensor:
        """The filters, with a gradient that keeps to the constraint. Adam's scaling would mix in the rest."""
        filters = self.weights.view_as(self.weights)
        filters.register_hook(self._along_constraint)
        return filters

    def _along_constraint(self, gradient: Tensor) -> Tensor:
        filters = self.weights.detach()
        outward = torch.linalg.vecdot(filters, gradient)[:, None]
        gradient = gradient.addcmul(filters, outward, value=-1 / self._length**2)
        if self._is_orthonormal:
            overlaps = filters.T @ gradient
            gradient.addmm_(filters, overlaps + overlaps.T, alpha=-0.5)
        return gradient

    def retract(self) -> None:
        filters = self.weights.detach()
        filters *= self._length / torch.linalg.vector_norm(filters, dim=1, keepdim=True)
        if not self._is_orthonormal:
            return
        identity = torch.eye(filters.shape[1], device=filters.device)
        excess = filters.T @ filters - identity
        if (excess @ excess).norm() < 4:  # so no singular value is past sqrt(3), and Newton-Schulz converges
            filters.copy_(torch.addmm(filters, filters, excess, alpha=-0.5))
        else:  # 2 W (I + W'W)^-1 is slower, but always converges
            filters.copy_(filters @ torch.linalg.inv_ex(identity + excess / 2).inverse)

    def settle(self) -> None:
        """A long step can leave filters off the constraint, where the objective looks better than it is."""
        filters = self.weights.detach()
        for _ in range(100 if self._is_orthonormal else 0):
            before = filters.clone()
            self.retract()
            lengths = torch.linalg.vector_norm(filters, dim=1)
            if (
                max(torch.dist(before, filters) / filters.norm(), (lengths / self._length - 1).abs().max())
                < 3e-4
            ):
                return

    def finished(self) -> Array:
        """In float64, with the constraint met to rounding."""
        filters = self.weights.detach().cpu().numpy().astype(np.float64)
        if not self._is_orthonormal:
            return np.asarray(filters * self._length / np.linalg.norm(filters, axis=1, keepdims=True))
        return nearest_orthonormal(filters)


class FilterLearning(Descent):
    def __init__(
        self, filters: Filters, problem: Problem, checked: Rows, optimiser: AdamW, seed: int
    ) -> None:
        super().__init__(filters, optimiser, seed)
        self._filters, self._problem, self.n_checked = filters, problem, checked.shape[0]
        self._checked = self._tensor(self.prepare(checked.matrix()))
        self._spreads = self._tensor(problem.spreads)
        has_pools = problem.objective.pool != Groups(1) and problem.n_filters <= arranging.MOST_FILTERS
        self._rearrange_at = list(_REARRANGED_AT) if has_pools else []
        self._at_first = objective = problem.objective
        if has_pools and isinstance(pool := objective.pool, Groups):
            # Start unpooled: a group's cost ignores turns within it, and swaps cannot sort mixtures.
            self._at_first = replace(objective, pool=Groups(1), weight=objective.weight * pool.size**0.5)
        is_mixed = pays_to_mix_precision(self._device, problem.products_per_row)
        self._dtype = torch.bfloat16 if is_mixed else torch.float32

    def prepare(self, values: Matrix) -> Array:
        return self._problem.whiten(values).astype(np.float32, copy=False)

    def _loss(self, batch: Array, done: float) -> Tensor:
        is_early = len(self._rearrange_at) == len(_REARRANGED_AT)
        return (self._at_first if is_early else self._problem.objective)(
            self._filters().to(self._dtype), self._tensor(batch).to(self._dtype), self._spreads
        )

    def step(self, batch: Matrix, rate: float, done: float) -> float:
        # Filters form at a high rate, but the batches' noise takes a long tail of low rates to average out.
        loss = super().step(batch, rate * (1 - done), done)
        self._filters.retract()
        if self._rearrange_at and done >= self._rearrange_at[0]:
            del self._rearrange_at[0]
            self._rearrange()
        return loss

    @torch.no_grad()
    def _rearrange(self) -> None:
        filters, objective = self._filters.weights, self._problem.objective
        order = arranging.better_order((filters @ self._checked.T).cpu().numpy(), objective.pool)
        before, after = (
            float(objective(each, self._checked, self._spreads)) for each in (filters, filters[order])
        )
        order, is_better = self._optimiser.workers.decide((order, after < before))
        if is_better:
            filters.copy_(filters[order])
            self._optimiser.reset()

    def _validation_error(self) -> float:
        with self._checking():
            self._filters.settle()
            return float(self._problem.objective(self._filters.weights, self._checked, self._spreads))


def learn_filters(problem: Problem, rows: Rows, training: Training) -> tuple[Array, list[Record]]:
    """The filters in the whitened space, and the trainer's history."""
    n_filters, n_dimensions = problem.n_filters, len(problem.spreads)
    filters = Filters(n_filters, n_dimensions, problem.is_orthonormal, training.seed)
    pace = Pace(
        rate=_STEP / math.sqrt(n_filters),
        decay=0,
        batch=_BATCH,
        patience=1000,
        products_per_row=problem.products_per_row,
        momentum=_MOMENTUM,
    )
    # The rows that are checked are trained on too: only then are the spreads those of the training rows.
    checked = rows.sample(min(_CHECKED_ROWS, max(64, 2**24 // max(rows.shape[1], n_filters))), training.seed)
    history, _ = training.run(
        filters,
        pace,
        rows,
        lambda optimiser: FilterLearning(filters, problem, checked, optimiser, training.seed),
    )
    return filters.finished(), history
