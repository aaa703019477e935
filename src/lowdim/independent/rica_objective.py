"""Per row x: weight * |W'Wx - x|^2 + sum_j sqrt(eps + pool_j((Wx)^2)) (Le, Karpenko, Ngiam and Ng 2011).

Filters are (..., k, d) and rows (..., n, d). Leading axes stack independent sets, such as the local filters
of each place in an image. Costs are means over the rows and sums over the stack.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from lowdim.independent.pools import Groups, Pool


def reconstruction_cost(filters: Tensor, rows: Tensor) -> Tensor:
    return ((rows @ filters.mT) @ filters - rows).square().sum() / rows.shape[-2]


def reconstruction_cost_from_spreads(filters: Tensor, spreads: Tensor) -> Tensor:
    """The same for all rows at once, if their columns are uncorrelated and have these root mean squares."""
    identity = torch.eye(filters.shape[-1], dtype=filters.dtype, device=filters.device)
    return ((filters.mT @ filters - identity) * spreads[..., None, :]).square().sum()


def pooled(responses: Tensor, pool: Pool, eps: float) -> Tensor:
    """From (..., k, n) to (..., pools, n)."""
    sums: Tensor = pool(responses * responses)
    return sums.add_(eps).sqrt_()


class _Sparsity(torch.autograd.Function):
    """The sum of the pooled responses. Autograd's own gradient would cost as much as the matrix products."""

    @staticmethod
    def forward(context: Any, responses: Tensor, pool: Pool, eps: float) -> Tensor:
        sizes = pooled(responses, pool, eps)
        context.save_for_backward(responses, sizes)
        context.pool = pool
        return sizes.sum().to(torch.promote_types(sizes.dtype, torch.float32))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        responses, sizes = context.saved_tensors
        return context.pool.transposed(outer / sizes).mul_(responses), None, None


@dataclass(frozen=True)
class RicaObjective:
    weight: float  # of the reconstruction cost
    eps: float
    pool: Pool = field(default_factory=Groups)

    def __call__(self, filters: Tensor, rows: Tensor, spreads: Tensor | None = None) -> Tensor:
        """With `spreads`, the reconstruction cost is that of all the data, and has no sampling noise."""
        total: Tensor = _Sparsity.apply(filters @ rows.mT, self.pool, self.eps)
        sparsity = total / rows.shape[-2]
        if not self.weight:
            return sparsity
        if spreads is None:
            return sparsity + self.weight * reconstruction_cost(filters, rows)
        return sparsity + self.weight * reconstruction_cost_from_spreads(filters, spreads)
