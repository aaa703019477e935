"""One region's part of a stage. Per image, its cost is

    sum over blocks of |W'Wx - x|^2 + pooling weight * sum of the pooled responses

(Le et al. 2012, with the decoder tied to the filters as in Le et al. 2011).
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lowdim.independent.deep import pooling
from lowdim.independent.deep.buffers import blank
from lowdim.independent.deep.filters import LocalFilters
from lowdim.independent.deep.regions import Team, even_bands
from lowdim.independent.deep.stages import LocalStage

_PULL = 0.5  # the pooling weight times the root of a pool's size: 0.1 for the paper's pools of 5 x 5


class Split(NamedTuple):
    """The rows of a stage's maps that each region holds, and those that it needs."""

    blocks: list[range]
    read: list[range]  # of the inputs
    responses: list[range]
    pooled_from: list[range]  # of the responses
    outputs: list[range]

    @classmethod
    def of(cls, stage: LocalStage, n_regions: int) -> Self:
        blocks, outputs = even_bands(stage.grid[0], n_regions), even_bands(stage.outputs[0], n_regions)
        read = [_under(band, stage.field[0], stage.stride[0]) for band in blocks]
        read[-1] = range(read[-1].start, stage.inputs[0])  # so that a lone worker copies nothing
        responses = [_under(band, stage.block[0], stage.block[0]) for band in blocks]
        pooled_from = [_under(band, stage.pool[0] + stage.norm[0] - 1, 1) for band in outputs]
        return cls(blocks, read, responses, pooled_from, outputs)


def _under(windows: range, size: int, stride: int) -> range:
    return range(windows.start * stride, (windows.stop - 1) * stride + size) if windows else range(0)


class Trace(NamedTuple):
    inputs: Tensor
    responses: Tensor
    pooled_from: Tensor


class Layer(LocalFilters):
    """Its outputs have `centre` taken off and are multiplied by `scale`, as `calibrate` sets them."""

    centre: Tensor
    scale: Tensor

    def __init__(self, stage: LocalStage, weights: Tensor, team: Team, pooling_weight: float | None) -> None:
        super().__init__(stage, weights)
        self.team, self.split = team, Split.of(stage, team.n_regions)
        usual_weight = _PULL / math.sqrt(math.prod(stage.pool))
        self.pooling_weight = usual_weight if pooling_weight is None else pooling_weight
        # Inputs have a variance of one, and so will the responses once they span the fields.
        self.gain = math.sqrt(min(1, stage.n_filters / stage.field_size))
        self._n_outputs = len(self.split.outputs[team.region])
        self.register_buffer("centre", weights.new_zeros(self._n_outputs, *stage.outputs[1:], 1))
        self.register_buffer("scale", weights.new_ones(()))

    def trace(self, inputs: Tensor) -> Trace:
        inputs = torch.mul(inputs, self.gain, out=blank(inputs))
        responses = self.respond(inputs)
        return Trace(
            inputs, responses, self.team.regroup(responses, self.split.responses, self.split.pooled_from)
        )

    def outputs(self, trace: Trace) -> Tensor:
        return self._normalised(trace).sub_(self.centre).mul_(self.scale)

    def calibrate(self, trace: Trace) -> Tensor:
        """Untied units differ in their means, and that fixed pattern would drown what varies."""
        outputs = self._normalised(trace)
        self.centre.copy_(outputs.mean(dim=-1, keepdim=True))
        squares = self.team.total(outputs.sub_(self.centre).square().sum())
        variance = squares / (self.stage.n_outputs * outputs.shape[-1])
        return outputs.mul_(self.scale.fill_(1 / math.sqrt(variance + 1e-6)))

    def follow(self, outputs: Tensor, share: float) -> None:
        """Move the centre by this share towards the mean of a batch, and take the same off its `outputs`."""
        if self._n_outputs:
            offset = self.team.averaged(outputs.mean(dim=-1, keepdim=True)).mul_(share)
            self.centre += offset / self.scale
            outputs -= offset

    def _passed(self, responses: Tensor) -> Tensor:
        return torch.cat([responses, -responses], dim=2).relu_() if self.stage.signed else responses

    def _normalised(self, trace: Trace) -> Tensor:
        if not self._n_outputs:
            return trace.inputs.new_zeros(0, *self.stage.outputs[1:], trace.inputs.shape[-1])
        pooled = pooling.pool(self._passed(trace.pooled_from), self.stage)
        return pooling.normalise(pooled, self.stage).values

    def _counted(self, pooled: Tensor) -> Tensor:
        """Neighbours both compute the pools at their border, and the lower one counts them."""
        return pooled if self.team.region == self.team.n_regions - 1 else pooled[: self._n_outputs]

    def sparsity(self, trace: Trace) -> Tensor:
        band = trace.pooled_from
        return self._sparsity_of(pooling.pool(band, self.stage) if self._n_outputs else band)

    def _sparsity_of(self, pooled: Tensor) -> Tensor:
        return self._counted(pooled).sum() * (self.pooling_weight / pooled.shape[-1])

    def to_responses(self, trace: Trace, outer: Tensor | None, pressure: float) -> tuple[Tensor, Tensor]:
        """`sparsity`, and the gradient in the responses of `pressure` times it, plus that from `outer`."""
        band, stage = trace.pooled_from, self.stage
        below, cost = band, band.new_zeros(())
        if self._n_outputs:
            pooled = pooling.pool(band, stage)
            cost, passed = self._sparsity_of(pooled), band if outer is None else self._passed(band)
            own = pooling.pool(passed, stage) if stage.signed and outer is not None else pooled
            if outer is not None:
                outer = pooling.normalise_backward(outer.mul_(self.scale), own, stage)
            pull = blank(pooled).zero_() if outer is None or own is not pooled else outer
            self._counted(pull).add_(pressure * self.pooling_weight / band.shape[-1])
            below = pooling.pool_backward(pull, band, pooled, stage)
            if outer is not None and own is not pooled:
                positive, negative = pooling.pool_backward(outer, passed, own, stage).chunk(2, dim=2)
                below.add_(positive).sub_(negative)
        return cost, self.team.regroup(below, self.split.pooled_from, self.split.responses)
