"""The units on one side of a machine. Given its field f, a unit x has p(x) = h(x) exp(f x - A(f))."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lowdim.generative.boltzmann.noise import Noise

Rule = Callable[[Tensor], Tensor]


class Units:
    """Gaussian units of variance 1, then one-hot groups of these `levels`, then any number of binary ones."""

    def __init__(self, n_gaussian: int = 0, levels: Sequence[int] = ()) -> None:
        self.n_gaussian, self.n_before_binary = n_gaussian, n_gaussian + sum(levels)
        self._n_groups = len(levels)
        self._owner = torch.from_numpy(np.repeat(np.arange(len(levels)), levels))
        self._levels = torch.from_numpy(np.repeat(np.array(levels, np.int64), levels))

    def mean(self, fields: Tensor) -> Tensor:
        return self._each(
            fields, lambda own: own, lambda own: (own - self._log_totals(own)).exp(), torch.sigmoid
        )

    def fields_for(self, means: Tensor) -> Tensor:
        """The fields at which the units have these means, kept a little short of certainty."""
        return self._each(
            means, lambda own: own, lambda own: own.clamp(min=1e-4).log(), lambda own: own.logit(1e-4)
        )

    def draw(self, fields: Tensor, noise: Noise) -> Tensor:
        """Random states. `fields` is overwritten."""

        def one_hot(own: Tensor) -> Tensor:
            lots = own + noise.like(own, "gumbel")
            return lots.eq_(self._per_group(lots, "amax"))

        return self._each(
            fields,
            lambda own: own.add_(noise.like(own, "normal")),
            one_hot,
            lambda own: own.gt_(noise.like(own, "logistic")),
        )

    def log_normalisers(self, fields: Tensor) -> Tensor:
        """A(f) for each unit. That of a group is shared evenly between its units."""
        return self._each(
            fields,
            lambda own: own.square() / 2,
            lambda own: self._log_totals(own) / self._levels.to(own),
            functional.softplus,
        )

    def log_carriers(self, states: Tensor) -> Tensor:
        """log h(x), summed over the units of each row that are not NaN."""
        return -(states[:, : self.n_gaussian].square() + math.log(2 * math.pi)).nansum(dim=1) / 2

    def _each(self, values: Tensor, gaussian: Rule, one_hot: Rule, binary: Rule) -> Tensor:
        if not self.n_before_binary:
            return binary(values)
        if self.n_gaussian == values.shape[-1]:
            return gaussian(values)
        parts = values.tensor_split([self.n_gaussian, self.n_before_binary], dim=-1)
        pairs = zip((gaussian, one_hot, binary), parts, strict=True)
        return torch.cat([rule(part) for rule, part in pairs if part.shape[-1]], dim=-1)

    def _per_group(self, values: Tensor, reduction: str) -> Tensor:
        """Each group's sum or maximum, repeated for each of its units."""
        owners = self._owner.to(values.device).expand_as(values)
        results = values.new_empty(*values.shape[:-1], self._n_groups)
        return results.scatter_reduce_(-1, owners, values, reduction, include_self=False).gather(-1, owners)

    def _log_totals(self, fields: Tensor) -> Tensor:
        largest = self._per_group(fields, "amax")
        return largest + self._per_group((fields - largest).exp(), "sum").log()


BINARY = Units()
