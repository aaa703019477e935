"""Moves between modes, which Gibbs sampling would take for ever to make.

The proposal is q(x) = the mean of p(x | y) over some states of y, the guides. It is close to p(x) just
where Gibbs sampling fails: when the data lies in a few tight clusters.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from lowdim.generative.boltzmann.machine import Machine
from lowdim.generative.boltzmann.noise import Noise


class Guided:
    def __init__(self, machine: Machine, guides: Tensor) -> None:
        self._machine, self._fields = machine, machine.x_fields(guides)
        self._offsets = -machine.units.log_normalisers(self._fields).sum(dim=1) - math.log(len(guides))

    def draw(self, count: int, noise: Noise) -> Tensor:
        chosen = torch.from_numpy(noise.generator.integers(len(self._fields), size=count))
        return self._machine.units.draw(self._fields[chosen], noise)

    def log_ratios(self, x: Tensor) -> Tensor:
        """log Z p(x) / q(x)."""
        of_machine = x @ self._machine.x_bias + functional.softplus(self._machine.y_fields(x)).sum(dim=1)
        of_guides = torch.addmm(self._offsets, x, self._fields.T)
        # Far guides add nothing, and their exponentials are slow.
        return of_machine - of_guides.maximum(of_guides.amax(dim=1, keepdim=True) - 30).logsumexp(dim=1)

    def jump(self, x: Tensor, noise: Noise) -> Tensor:
        """x after one Metropolis-Hastings step."""
        proposed = self.draw(len(x), noise)
        old, new = self.log_ratios(torch.cat([x, proposed])).chunk(2)
        return proposed.where((new - old > noise.like(old, "uniform").log())[:, None], x)
