"""Sparse bottlenecks. All are rectified, so that a code's zeros are exact."""

import math
from typing import Any

import torch
from torch import Tensor

from lowdim.core.workers import ALONE
from lowdim.neural.parts.atoms import SparseCodes
from lowdim.neural.parts.bottlenecks import Moment, Rectified
from lowdim.solvers.largest import largest

_SHARPNESS = 4.0


class Sparse(Rectified):
    """`n_active` is the mean count of non-zeros to aim for."""

    is_sparse = True
    workers = ALONE  # while it trains

    def __init__(self, n_codes: int, n_active: float) -> None:
        super().__init__(n_codes)
        self.n_active = n_active

    def _mean_over_workers(self, own: Tensor) -> Tensor:
        """Each worker may hold other classes, which fire other units."""
        if self.workers.size == 1:
            return own
        return torch.from_numpy(self.workers.sum(own.float().cpu().numpy())).to(own) / self.workers.size

    def judge(self, error: float, n_active: float, total: float) -> float:
        """A figure that compares checkpoints, from the mean squared error, non-zeros and sum of a code.

        A code can buy error with non-zeros, so any beyond the aim are charged for.
        """
        return float(error * max(1, n_active / (1.1 * self.n_active)) ** 4)


class TopK(Sparse):
    """Keeps each row's largest responses (Makhzani and Frey 2014)."""

    def code(self, raw: Any) -> Any:
        if isinstance(raw, SparseCodes):
            return SparseCodes(raw.values.relu(), raw.pattern)
        columns = largest(raw.detach(), int(self.n_active))[1]
        return torch.zeros_like(raw).scatter(1, columns, raw.gather(1, columns).relu())


class L1(Sparse):
    """Adds alpha times the code's sum. Without an `alpha`, it is steered to the sparsity asked for."""

    log_alpha: Tensor

    def __init__(self, n_codes: int, n_active: float, alpha: float | None) -> None:
        super().__init__(n_codes, n_active)
        self._alpha = alpha
        self.register_buffer("log_alpha", torch.tensor(math.log(alpha or 0.5)))

    def penalty(self, raw: Any, moment: Moment) -> Tensor:
        codes: Tensor = raw.relu()
        if self._alpha is None and self.training:
            n_active = self._mean_over_workers(codes.detach().sign().sum() / len(codes))
            self.log_alpha += 0.02 * ((n_active + 0.01) / self.n_active).log().clamp(-1, 1)
            self.log_alpha.clamp_(-12, 3)
        return self.log_alpha.exp() * codes.sum() / len(codes)

    def judge(self, error: float, n_active: float, total: float) -> float:
        return (
            super().judge(error, n_active, total) if self._alpha is None else error + 2 * self._alpha * total
        )


class TargetRate(Sparse):
    """Adds the KL divergence of each unit's firing rate from the target (Lee et al. 2008; Ng 2011).

    The rate is a running mean of the share of rows on which the unit is not zero, since one batch holds too
    few firings. Its gradient is that of a smooth step.
    """

    rates: Tensor

    def __init__(self, n_codes: int, n_active: float, weight: float) -> None:
        super().__init__(n_codes, n_active)
        self._weight, self._target = weight, min(n_active / n_codes, 0.99)
        self.register_buffer("rates", torch.full((n_codes,), self._target), persistent=False)

    def penalty(self, raw: Any, moment: Moment) -> Tensor:
        target, fired = self._target, self._mean_over_workers(raw.detach().relu().sign().mean(dim=0))
        self.rates.lerp_(fired, min(0.5, max(0.1, len(raw) * target / 50)))
        smooth = (_SHARPNESS * raw).clamp(-20, 20).sigmoid().mean(dim=0)
        rates = self.rates.clamp(target / 4, (3 + target) / 4) + smooth - smooth.detach()
        divergence = target * (target / rates).log() + (1 - target) * ((1 - target) / (1 - rates)).log()
        return self._weight * divergence.sum()  # type: ignore[no-any-return]
