"""One likelihood per kind of column, and the table of likelihoods by name."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.layout import Kind
from lowdim.core.types import Array
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.discrete import Categorical, Count, Library
from lowdim.neural.parts.likelihoods import Bernoulli, Bounded, Gaussian, Likelihood

_BY_KIND: dict[Kind, type[Likelihood]] = {
    "real": Bounded,
    "binary": Bernoulli,
    "count": Count,
    "category": Categorical,
    "library": Library,
}


class ByColumn(Likelihood):
    """The sum of the likelihoods that the layout's column groups call for."""

    order: Tensor
    place: Tensor

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        spans, width = list(columns.layout.spans()), len(columns.mean)
        # The error is shared between stored columns, so many levels do not sharpen the numbers.
        unit = columns.unit * np.sqrt(width / spans[-1][1].stop)
        self.offset, self.slope, self.spread = np.empty((3, width))
        self.parts: Any = nn.ModuleDict()
        self._stored: list[Array] = []
        self._viewed: list[Array] = []
        for kind, likelihood in _BY_KIND.items():
            if own := [span for span in spans if span[0].kind == kind]:
                groups, stored, viewed = zip(*own, strict=True)
                self._stored.append(np.r_[stored])
                self._viewed.append(at := np.r_[viewed])
                part = self.parts[kind] = likelihood(columns.only(at, groups, unit))
                self.offset[at], self.slope[at], self.spread[at] = part.offset, part.slope, part.spread
        self.register_buffer("order", torch.from_numpy(np.concatenate(self._viewed)), persistent=False)
        self.register_buffer("place", self.order.argsort(), persistent=False)

    def targets(self, values: Array) -> Array:
        pairs = zip(self.parts.values(), self._stored, strict=True)
        return np.concatenate([part.targets(values[:, stored]) for part, stored in pairs], axis=1)

    def _own_outputs(self, outputs: Tensor) -> Iterator[tuple[Any, Tensor]]:
        own = outputs.index_select(1, self.order).split([len(at) for at in self._viewed], dim=1)
        return zip(self.parts.values(), own, strict=True)

    def _own_targets(self, targets: Tensor) -> tuple[Tensor, ...]:
        return targets.split([len(at) for at in self._stored], dim=1)  # type: ignore[no-any-return]

    def loss(self, outputs: Tensor, targets: Tensor, has_gaps: bool) -> Tensor:
        pairs = zip(self._own_outputs(outputs), self._own_targets(targets), strict=True)
        return torch.stack([part.loss(given, wanted, has_gaps) for (part, given), wanted in pairs]).sum(dim=0)

    def constants(self, targets: Tensor) -> Tensor:
        pairs = zip(self.parts.values(), self._own_targets(targets), strict=True)
        return torch.stack([part.constants(wanted) for part, wanted in pairs]).sum(dim=0)

    def learn_noise(self) -> None:
        for part in self.parts.values():
            part.learn_noise()

    def expected(self, outputs: Tensor) -> Tensor:
        own = [part.expected(given) for part, given in self._own_outputs(outputs)]
        return torch.cat(own, dim=1).index_select(1, self.place)

    def deviation(self, outputs: Tensor, residuals: Array) -> Array:
        return self._joined(outputs, lambda part, given, at: part.deviation(given, residuals[at]))

    def draw(self, outputs: Tensor, residuals: Array, generator: np.random.Generator) -> Array:
        return self._joined(outputs, lambda part, given, at: part.draw(given, residuals[at], generator))

    def _joined(self, outputs: Tensor, work: Callable[[Any, Tensor, Array], Array]) -> Array:
        values = np.empty(outputs.shape)
        for (part, given), viewed in zip(self._own_outputs(outputs), self._viewed, strict=True):
            values[:, viewed] = work(part, given, viewed)
        return values


LIKELIHOODS: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "bounded": Bounded,
    "bernoulli": Bernoulli,
    "by-column": ByColumn,
}
