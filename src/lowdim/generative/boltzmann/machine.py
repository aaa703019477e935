"""A layered Boltzmann machine, as two sides: log p(x, y) = x'Wy + a'x + b'y + log h(x) - log Z.

x holds the visible units and then the second, fourth... hidden layers, and y the first, third... No unit
touches its own side, so an RBM and a DBM differ only in how much of x is seen.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from lowdim.generative.boltzmann.noise import Noise
from lowdim.generative.boltzmann.units import BINARY, Units

TENSORS = ("weights", "x_bias", "y_bias", "x_mean", "y_mean")


@dataclass(frozen=True)
class Machine:
    weights: Tensor
    x_bias: Tensor
    y_bias: Tensor
    x_mean: Tensor  # over the data: where inference and annealing start
    y_mean: Tensor
    units: Units  # of x. Those of y are binary.

    def to(self, *where: Any) -> Self:
        return replace(self, **{name: getattr(self, name).to(*where) for name in TENSORS})

    def y_fields(self, x: Tensor) -> Tensor:
        return torch.addmm(self.y_bias, x, self.weights)

    def x_fields(self, y: Tensor) -> Tensor:
        return torch.addmm(self.x_bias, y, self.weights.T)

    def sweep(self, y: Tensor, count: int, noise: Noise) -> Tensor:
        """y after `count` rounds of block Gibbs sampling."""
        for _ in range(count):
            y = BINARY.draw(self.y_fields(self.units.draw(self.x_fields(y), noise)), noise)
        return y

    def y_log_weights(self, y: Tensor) -> Tensor:
        """log Z p(y), with x summed out."""
        return y @ self.y_bias + self.units.log_normalisers(self.x_fields(y)).sum(dim=1)

    def infer(self, seen: Tensor, n_rounds: int) -> tuple[Tensor, Tensor]:
        """The means of x and the fields of y by mean field, given the visible units that are not NaN.

        The count of rounds is fixed, so that a row's result does not depend on its neighbours.
        """
        n_seen, n_x = seen.shape[1], len(self.x_bias)
        gaps = seen.isnan() if seen.sum().isnan() else None
        if gaps is None and n_seen == n_x:
            return seen, self.y_fields(seen)
        first_free = n_seen if gaps is None else 0
        units, weights = BINARY if gaps is None else self.units, self.weights[first_free:]
        fixed = torch.addmm(self.y_bias, seen[:, :first_free], self.weights[:first_free])
        free = self.x_mean[first_free:].repeat(len(seen), 1)
        for rounds_left in range(n_rounds, -1, -1):
            if gaps is not None:
                free[:, :n_seen] = free[:, :n_seen].where(gaps, seen)
            fields = torch.addmm(fixed, free, weights)
            if rounds_left:
                free = units.mean(torch.addmm(self.x_bias[first_free:], fields.sigmoid(), weights.T))
        return torch.cat([seen[:, :first_free], free], dim=1), fields

    def log_bounds(self, seen: Tensor, n_rounds: int) -> Tensor:
        """The mean-field lower bound on log Z p(seen). It is exact where all of x is seen."""
        y_fields = self.infer(seen, n_rounds)[1]
        y = y_fields.sigmoid()
        x_fields = self.x_fields(y)
        x = functional.pad(seen, (0, len(self.x_bias) - seen.shape[1]), value=torch.nan)
        of_x = torch.where(x.isnan(), self.units.log_normalisers(x_fields), x * x_fields).sum(dim=1)
        return of_x + self.units.log_carriers(x) + y @ self.y_bias + entropies(y_fields)

    def log_given(self, x: Tensor, y: Tensor) -> Tensor:
        """log p(x | y), of the units that are not NaN."""
        fields = self.x_fields(y)
        return (x * fields - self.units.log_normalisers(fields)).nansum(dim=1) + self.units.log_carriers(x)


def entropies(fields: Tensor) -> Tensor:
    """Of each row of independent binary units."""
    return (functional.softplus(fields) - fields * fields.sigmoid()).sum(dim=1)
