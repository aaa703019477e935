"""The variational bottleneck: q(z|x) is a diagonal Gaussian, and the prior is N(0, I).

ELBO = E_q log p(x|z) - beta KL(q || prior)                      (Kingma and Welling 2014)
IWAE = E log mean_k p(x|z_k) p(z_k) / q(z_k|x)                   (Burda et al. 2016)
TC   = KL(q(z) || product of its marginals), over a batch        (Chen et al. 2018)

With the TC penalty, the KL term is also held under a capacity that grows (Burgess et al. 2018).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lowdim.neural.parts.bottlenecks import Bottleneck, Moment

_WARM_UP = 0.1  # of the plan
_FIRST_GROWTH, _LAST_LIMIT = 6.0, 0.85  # of the code's capacity: nats per plan, and a share of the plan
_ROWS_PER_MARGINAL = 64


class GaussianCode(Bottleneck):
    """Two guards keep the code from collapsing onto the prior.

    The KL term fades in, if `warms_up`, and its first `free_nats` cost nothing.
    """

    raw_per_code = 2
    is_stochastic = True

    def __init__(
        self, n_codes: int, *, beta: float, tc_weight: float, n_draws: int, free_nats: float, warms_up: bool
    ) -> None:
        super().__init__(n_codes)
        self._beta, self._tc_weight, self._n_draws = beta, tc_weight, n_draws
        self._free_nats, self._warms_up = free_nats, warms_up

    def code(self, raw: Any) -> Any:
        return raw[:, : self.n_codes]

    def log_deviations(self, raw: Tensor) -> Tensor:
        return raw[:, self.n_codes :].clamp(-12, 3)

    def draws(self, raw: Tensor, count: int, generator: np.random.Generator) -> tuple[Tensor, Tensor]:
        """`count` codes for each row, as (count, rows, code), and log p(z) - log q(z|x) for each."""
        noise = torch.from_numpy(generator.standard_normal((count, len(raw), self.n_codes), np.float32)).to(
            raw
        )
        log_deviations = self.log_deviations(raw)
        codes = torch.addcmul(self.code(raw), noise, log_deviations.exp())
        return codes, (noise.square() - codes.square()).sum(dim=2) / 2 + log_deviations.sum(dim=1)

    def divergences(self, raw: Tensor) -> Tensor:
        """KL(q || prior) for each row."""
        doubled = 2 * self.log_deviations(raw)
        return (self.code(raw).square() + doubled.expm1() - doubled).sum(dim=1) / 2  # type: ignore[no-any-return]

    def loss(self, raw: Any, misfit: Callable[[Any], Tensor], moment: Moment) -> Tensor:
        ramp = min(1.0, moment.done / _WARM_UP + 0.01) if self._warms_up else 1.0
        codes, log_ratios = self.draws(raw, self._n_draws, moment.generator)
        misfits = misfit(codes.flatten(0, 1)).view(self._n_draws, -1)
        divergence, weight = self.divergences(raw).mean(), ramp * self._beta
        if self._n_draws == 1:
            loss = misfits.mean() + weight * divergence
        else:
            loss = math.log(self._n_draws) - (weight * log_ratios - misfits).logsumexp(dim=0).mean()
        loss = loss + weight * (self._free_nats - divergence).relu()
        if not self._tc_weight:
            return loss
        if moment.done < _LAST_LIMIT:
            # With room for only a little more at a time, each factor comes in alone, and takes its own unit.
            capacity = 1 + _FIRST_GROWTH * moment.done / (1 - moment.done / _LAST_LIMIT)
            loss = loss + 100 * (divergence - capacity).relu()
        return loss + self._tc_weight * self.total_correlation(raw, codes[0])

    def total_correlation(self, raw: Tensor, codes: Tensor) -> Tensor:
        """q(z) is taken to be the mixture over the batch, and each marginal that over a part of it.

        This errs high. Weighting for the rows outside the batch errs low, which training then exploits.
        """
        means, log_deviations = self.code(raw), self.log_deviations(raw)
        size = min(len(raw), _ROWS_PER_MARGINAL)

        def log_mixture(densities: Tensor) -> Tensor:
            # Constants cancel between the joint and the marginals. The floor avoids denormals.
            floor = densities.detach().amax(dim=-1, keepdim=True) - 30
            return torch.maximum(densities, floor).logsumexp(dim=-1) - math.log(densities.shape[-1])

        def parts(values: Tensor) -> Tensor:
            return values[: len(raw) // size * size].T.reshape(self.n_codes, -1, 1, size)

        gaps = (parts(codes).mT - parts(means)) * parts(-log_deviations).exp()
        marginals = log_mixture(torch.addcmul(parts(-log_deviations), gaps, gaps, value=-0.5))
        # The squares are expanded into one product, in double precision because they nearly cancel.
        codes, means, precisions = codes.double(), means.double(), (-2 * log_deviations.double()).exp()
        offsets = -(log_deviations + means.square() * precisions / 2).sum(dim=1)
        joint = torch.addmm(
            offsets,
            torch.cat([codes.square(), codes], dim=1),
            torch.cat([-precisions / 2, means * precisions], dim=1).T,
        )
        return log_mixture(joint.to(raw)).mean() - marginals.sum(dim=0).mean()
