"""L2 pooling and local contrast normalisation of maps (rows, columns, maps, images), with their gradients.

pooled     = sqrt(eps + the sum of squared responses in a window of one map)
normalised = (pooled - mean) / sqrt(floor + variance), over a window of all the maps
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lowdim.independent.deep.buffers import blank
from lowdim.independent.deep.stages import LocalStage, Pair


def _window_sums(values: Tensor, window: Pair) -> Tensor:
    for axis, size in enumerate(window):
        if size > 1:
            first, second, *others = values.unfold(axis, size, 1).unbind(-1)
            values = torch.add(first, second, out=blank(first))
            for other in others:
                values += other
    return values


def _window_sums_transposed(values: Tensor, window: Pair) -> Tensor:
    for axis, size in enumerate(window):
        if size > 1:
            shape = list(values.shape)
            shape[axis] += size - 1
            sums = blank(values, shape)
            first, *others = sums.unfold(axis, size, 1).unbind(-1)
            first.copy_(values)
            sums.narrow(axis, values.shape[axis], size - 1).zero_()
            for place in others:
                place += values
            values = sums
    return values


def _squared(values: Tensor) -> Tensor:
    return torch.mul(values, values, out=blank(values))


def pool(responses: Tensor, stage: LocalStage) -> Tensor:
    return _window_sums(_squared(responses), stage.pool).add_(stage.eps).sqrt_()


def pool_backward(outer: Tensor, responses: Tensor, pooled: Tensor, stage: LocalStage) -> Tensor:
    """Overwrites `outer`."""
    return _window_sums_transposed(outer.div_(pooled), stage.pool).mul_(responses)


class Normalised(NamedTuple):
    values: Tensor
    mean: Tensor
    gain: Tensor


def _centres(pooled: Tensor, window: Pair) -> Tensor:
    return pooled.unfold(0, window[0], 1).unfold(1, window[1], 1)[..., window[0] // 2, window[1] // 2]


def normalise(pooled: Tensor, stage: LocalStage) -> Normalised:
    window = stage.norm
    mean, squares = (
        _window_sums(values.mean(dim=2, keepdim=True), window) / (window[0] * window[1])
        for values in (pooled, _squared(pooled))
    )
    gain = (squares - mean.square()).clamp_(min=0).add_(stage.floor).rsqrt_()
    centres = _centres(pooled, window)
    return Normalised(torch.sub(centres, mean, out=blank(centres)).mul_(gain), mean, gain)


def normalise_backward(outer: Tensor, pooled: Tensor, stage: LocalStage) -> Tensor:
    (values, mean, gain), window = normalise(pooled, stage), stage.norm
    count = window[0] * window[1]
    slope = values.mul_(outer).mean(dim=2, keepdim=True).mul_(gain.square() / -count)
    level = outer.mean(dim=2, keepdim=True).mul_(gain / -count).sub_(slope * mean)
    below = torch.addcmul(
        _window_sums_transposed(level, window),
        _window_sums_transposed(slope, window),
        pooled,
        out=blank(pooled),
    )
    _centres(below, window).addcmul_(outer, gain)
    return below
