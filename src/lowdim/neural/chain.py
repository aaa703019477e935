"""Trained autoencoders joined into one deep network, each encoding the codes of the one below."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.types import Matrix
from lowdim.neural.assembly import Coder
from lowdim.neural.parts.atoms import SparseCodes
from lowdim.neural.parts.bottlenecks import Logistic, Moment, Rectified
from lowdim.neural.parts.networks import DenseNetwork
from lowdim.neural.trained import Trained
from lowdim.neural.training.reconstruction import Reconstruction


class _Link(nn.Module):
    """One layer, with the fixed scalings that its estimator applies around the network."""

    units: Tensor
    mean: Tensor
    reading: Tensor
    centre: Tensor

    def __init__(self, layer: Trained, scale: float, is_first: bool) -> None:
        super().__init__()
        self.assembly = layer._assembled(torch.float32)
        fixed = {"units": layer._code_units / scale, "centre": np.zeros(layer.n_components_)}
        is_dense = isinstance(self.assembly.network, DenseNetwork)
        self.is_one_sided = is_dense and type(self.assembly.bottleneck) in (Rectified, Logistic)
        self.spread = 1.0
        if not is_first:
            fixed |= {"mean": layer.linear_.pca.mean_, "reading": layer._reading}
        for name, values in fixed.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def read(self, below: Tensor) -> Tensor:
        gaps = below - self.mean
        return gaps @ self.reading if self.reading.ndim == 2 else gaps * self.reading

    def code(self, raw: Any) -> Tensor:
        codes = self.assembly.bottleneck.code(raw)
        return (codes.to_dense() if isinstance(codes, SparseCodes) else codes) * self.units

    def outputs(self, codes: Tensor) -> Tensor:
        return self.assembly.decode((codes - self.centre) / (self.units * self.spread))

    @torch.no_grad()
    def restate(self, centre: Tensor, spread: float) -> None:
        """Have the decoder read its codes less `centre` and over `spread`, and give the same outputs."""
        first = self.assembly.network.decoder[0]
        first.bias += first.weight @ ((centre - self.centre) / (self.units * self.spread))
        first.weight *= spread / self.spread
        self.centre, self.spread = centre, spread


class Chain(Coder):
    """It takes the first layer's inputs. Each layer's codes are divided by its one of `scales`."""

    def __init__(self, layers: Sequence[Trained], scales: Sequence[float]) -> None:
        super().__init__()
        self._links = [
            _Link(layer, scale, layer is layers[0]) for layer, scale in zip(layers, scales, strict=True)
        ]
        self.links = nn.ModuleList(self._links)
        self.n_inputs = self._links[0].assembly.n_inputs

    @property
    def likelihood(self) -> Any:  # type: ignore[override]
        return self._links[0].assembly.likelihood

    def _raw_codes(self, inputs: Tensor, between: Callable[[Tensor], Tensor] | None = None) -> list[Any]:
        raws = [self._links[0].assembly.encode(inputs)]
        for below, link in zip(self._links, self._links[1:], strict=False):
            codes = below.code(raws[-1])
            raws.append(link.assembly.encode(link.read(between(codes) if between else codes)))
        return raws

    def codes(self, inputs: Tensor, between: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """`between` may alter the codes on their way from each layer to the next."""
        return self._links[-1].code(self._raw_codes(inputs, between)[-1])

    def decode(self, codes: Any) -> Tensor:
        for link in reversed(self._links[1:]):
            codes = link.assembly.likelihood.expected(link.outputs(codes))
        return self._links[0].outputs(codes)

    def loss(self, inputs: Tensor, misfit: Callable[[Any], Tensor], moment: Moment) -> Tensor:
        raws, loss = self._raw_codes(inputs), inputs.new_zeros(())
        for link, raw in zip(self._links, raws, strict=True):
            loss = loss + link.assembly.bottleneck.penalty(raw, moment)
        return loss + misfit(self._links[-1].code(raws[-1])).mean()

    def normalise_atoms(self) -> None:
        for link in self._links:
            link.assembly.normalise_atoms()

    @torch.no_grad()
    def standardise(self, inputs: Tensor) -> None:
        """A decoder learns several times faster from codes that are centred, as these rows' will be."""
        for link, raw in zip(self._links, self._raw_codes(inputs), strict=True):
            if link.is_one_sided:
                codes = link.code(raw)
                link.restate(codes.mean(dim=0), float((codes / link.units).var(dim=0).mean().sqrt()) or 1)

    def hand_back(self, layers: Sequence[Trained]) -> None:
        """Give the layers the weights that the chain has now."""
        for layer, link in zip(layers, self._links, strict=True):
            if link.is_one_sided:
                link.restate(torch.zeros_like(link.centre), 1)
            layer._keep_weights(link.assembly)


class JointReconstruction(Reconstruction):
    def step(self, batch: Matrix, rate: float, done: float) -> float:
        loss = super().step(batch, rate, done)
        self._coder.normalise_atoms()
        return loss
