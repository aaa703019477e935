"""The generator's last layer, which keeps cells within their limits and draws the discrete ones.

A draw passes on the gradient of its mean: the straight-through estimator (Bengio et al. 2013).
"""

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.types import Array
from lowdim.generative.adversarial.space import Space

_SOFTNESS = 0.25  # how far past a limit the gradient reaches


def uniform(like: Tensor, generator: np.random.Generator) -> Tensor:
    return torch.from_numpy(generator.random(like.shape, np.float32)).to(like)


def normal(like: Tensor, generator: np.random.Generator) -> Tensor:
    return torch.from_numpy(generator.standard_normal(like.shape, np.float32)).to(like)


class Cells(nn.Module):
    lower: Tensor
    upper: Tensor
    stepped: Tensor
    origin: Tensor
    step: Tensor
    levels: Tensor
    owner: Tensor
    is_noisy: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        owners, scale = space.owners(), np.where(space.scale > 0, space.scale, np.inf)
        lower, upper = space.limits()
        stepped, levels = np.flatnonzero((space.step > 0) & (space.scale > 0)), np.flatnonzero(owners >= 0)
        has_two_values = (owners >= 0) | (space.step >= 0.75 * (space.upper - space.lower))
        fixed: dict[str, Array] = {
            "lower": lower,
            "upper": upper,
            "stepped": stepped,
            "origin": ((space.origin - space.centre) / scale)[stepped],
            "step": (space.step / scale)[stepped],
            "levels": levels,
            "owner": owners[levels],
            "is_noisy": ~has_two_values,  # the others' draws are noise enough
        }
        for name, values in fixed.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self._n_categories = int(owners.max()) + 1
        self._has_limits = bool(np.isfinite(space.lower).any() or np.isfinite(space.upper).any())

    def expected(self, outputs: Tensor) -> Tensor:
        """Within the limits, and with each category's levels as shares that sum to one."""
        points = self._limited(outputs)
        if not self._n_categories:
            return points
        shares = self._level_shares(points) + 1e-6
        totals = shares.new_zeros(len(shares), self._n_categories).index_add(1, self.owner, shares)
        return points.index_copy(1, self.levels, self._level_points(shares / totals[:, self.owner]))

    def drawn(self, outputs: Tensor, generator: np.random.Generator) -> Tensor:
        means = self.expected(outputs)
        if not (self._n_categories or len(self.stepped)):
            return means
        points = means.detach().clone()
        counts = (points[:, self.stepped] - self.origin) / self.step
        # A count has had its noise, and is rounded. A two-valued cell is drawn with itself as the mean.
        counts = torch.where(self.is_noisy[self.stepped], counts.round(), counts > uniform(counts, generator))
        points[:, self.stepped] = self.origin + self.step * counts
        if self._n_categories:
            points[:, self.levels] = self._level_points(self._one_hot(self._level_shares(points), generator))
        return points + (means - means.detach())

    def _one_hot(self, shares: Tensor, generator: np.random.Generator) -> Tensor:
        """Each level draws an exponential time at its own rate, and the first to finish wins."""
        speeds = shares.double() / torch.from_numpy(generator.exponential(size=shares.shape)).to(
            shares.device
        )
        best = speeds.new_zeros(len(speeds), self._n_categories)
        best.scatter_reduce_(1, self.owner.expand_as(speeds), speeds, "amax")
        return (speeds == best[:, self.owner]).to(shares)

    def _level_shares(self, points: Tensor) -> Tensor:
        lower = self.lower[self.levels]
        return (points[:, self.levels] - lower) / (self.upper[self.levels] - lower)

    def _level_points(self, shares: Tensor) -> Tensor:
        return torch.lerp(self.lower[self.levels], self.upper[self.levels], shares)

    def _limited(self, outputs: Tensor) -> Tensor:
        """Clipped, so that rows pile up on a limit as the data's do, yet with a gradient that fades."""
        if not self._has_limits:
            return outputs
        fixed = outputs.detach()
        clipped = fixed.clamp(self.lower, self.upper)
        if not outputs.requires_grad:
            return clipped
        slopes = (fixed - clipped).abs_().div_(-_SOFTNESS).clamp_(min=-10).exp_()
        return torch.addcmul(clipped, outputs - fixed, slopes)
