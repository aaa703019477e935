"""The stages joined, forwards and backwards, for one region of the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lowdim.core.types import Array
from lowdim.independent.deep.filters import Learn, starting_weights
from lowdim.independent.deep.layer import Layer, Split, Trace
from lowdim.independent.deep.regions import Team, rows_at
from lowdim.independent.deep.stages import LocalStage


@dataclass
class Network:
    """Its methods take this region's band of the images, and every worker must call them."""

    layers: list[Layer]
    team: Team

    @classmethod
    def untrained(
        cls,
        stages: Sequence[LocalStage],
        team: Team,
        pooling_weight: float | None,
        seed: int,
        device: torch.device | str = "cpu",
    ) -> Self:
        layers = []
        for at, stage in enumerate(stages):
            weights = starting_weights(stage, Split.of(stage, team.n_regions).blocks[team.region], (seed, at))
            layers.append(Layer(stage, weights.to(device), team, pooling_weight))
        return cls(layers, team)

    @classmethod
    def whole(cls, stages: Sequence[LocalStage], saved: Sequence[dict[str, Array]]) -> Self:
        """From what `gathered` gave, whose filters it shares."""
        layers = []
        for stage, arrays in zip(stages, saved, strict=True):
            filters = arrays["filters"] if arrays["filters"].flags.writeable else arrays["filters"].copy()
            layers.append(layer := Layer(stage, torch.from_numpy(filters), Team(), None))
            layer.centre, layer.scale = torch.tensor(arrays["centre"]), torch.tensor(arrays["scale"])
        return cls(layers, Team())

    def gathered(self) -> list[dict[str, Array]]:
        return [
            {
                "filters": self.team.gather(layer.weights, layer.split.blocks).numpy(),
                "centre": self.team.gather(layer.centre, layer.split.outputs).numpy(),
                "scale": layer.scale.cpu().numpy(),
            }
            for layer in self.layers
        ]

    def band_of(self, images: Tensor) -> Tensor:
        return rows_at(images, range(len(images)), self.layers[0].split.read[self.team.region])

    def _traces(
        self, band: Tensor, kept: range, *, calibrates: bool = False, drift: float = 0
    ) -> list[Trace]:
        traces = []
        for at, layer in enumerate(self.layers[: kept.stop]):
            trace = layer.trace(band)
            traces += [trace] * (at in kept)
            if at + 1 < kept.stop:
                outputs = layer.calibrate(trace) if calibrates else layer.outputs(trace)
                if drift and at in kept:
                    layer.follow(outputs, drift)
                band = self.team.regroup(outputs, layer.split.outputs, self.layers[at + 1].split.read)
        return traces

    def outputs(self, band: Tensor) -> Tensor:
        return self.layers[-1].outputs(self._traces(band, range(len(self.layers))[-1:])[0])

    def cost(self, band: Tensor, counted: range, *, calibrates: bool = False) -> float:
        """That of the `counted` stages per image. The images may also calibrate all below the last."""
        traces = self._traces(band, counted, calibrates=calibrates)
        pairs = zip(self.layers[counted.start : counted.stop], traces, strict=True)
        costs = [layer.cost(trace.inputs, trace.responses) + layer.sparsity(trace) for layer, trace in pairs]
        return self.team.total(torch.stack(costs).sum())

    def descend(
        self,
        band: Tensor,
        trained: range,
        learn: Learn,
        pressure: float = 1,
        drift: float = 0,
        coupling: float = 1,
    ) -> float:
        """`cost`, and its gradient in the `trained` stages, which `learn` gets one slab at a time.

        In the gradient, sparsity counts `pressure` times, and each stage `coupling` times the one below.
        With `drift`, centres follow the stages that learn.
        """
        traces, costs, outer = self._traces(band, trained, drift=drift), [], None
        for at in reversed(trained):
            layer, trace = self.layers[at], traces.pop()
            sparsity, outer = layer.to_responses(trace, outer, pressure)
            cost, below = layer.backward(
                trace.inputs,
                trace.responses,
                outer,
                lambda slab, gradient: learn(slab, self.team.averaged(gradient)),
                to_inputs=at > trained.start,
            )
            costs.append(cost + sparsity)
            if below is not None:
                outer = self.team.regroup(
                    below.mul_(coupling * layer.gain), layer.split.read, self.layers[at - 1].split.outputs
                )
        return self.team.total(torch.stack(costs).sum())

    def slopes(self, images: Tensor, unit: int) -> Tensor:
        """The gradient of one output in each image, for a worker that holds all the weights."""
        traces = self._traces(images, range(len(self.layers)))
        outer = images.new_zeros(*self.layers[-1].stage.outputs, images.shape[-1])
        outer.flatten(0, 2)[unit] = 1
        for layer, trace in zip(reversed(self.layers), reversed(traces), strict=True):
            _, outer = layer.to_responses(trace, outer, pressure=0)
            outer = layer.transposed(outer, trace.inputs).mul_(layer.gain)
        return outer
