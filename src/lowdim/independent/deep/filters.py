"""Untied local filters as batched matrix products, with the reconstruction cost of each block.

Maps are (rows, columns, maps, images). For a block's filters W, its field x and h = Wx,

    |W'Wx - x|^2 = h'(WW' - 2I)h + |x|^2,

so nothing of a field's size is rebuilt, and a step takes two large products instead of five.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.independent.deep.buffers import aligned, blank, copied
from lowdim.independent.deep.products import is_large, product, side_by_side
from lowdim.independent.deep.stages import LocalStage

Learn = Callable[["Slab", Tensor], None]  # takes a slab and its gradient, which is then thrown away

_SLAB_CELLS = 2**12  # per image: fields that are copied side by side stay in the cache


def starting_weights(stage: LocalStage, block_rows: range, seed: tuple[int, ...]) -> Tensor:
    """Each row of blocks has its own random stream, so the weights do not depend on who holds them."""
    shape = len(block_rows), stage.grid[1], stage.n_filters, stage.field_size
    weights = aligned(4 * math.prod(shape)).view(np.float32).reshape(shape)
    for row, line in zip(block_rows, weights, strict=True):
        np.random.default_rng((*seed, row)).random(dtype=np.float32, out=line)
        line -= 0.5
        line *= math.sqrt(12 / max(stage.n_filters, stage.field_size))
    return torch.from_numpy(weights)


class Slab(nn.Module):
    """Some rows of blocks, which are multiplied, and updated, in one go."""

    def __init__(self, weights: Tensor, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop
        self.weights = nn.Parameter(weights[start:stop].flatten(0, 1), requires_grad=False)


class _Findings(NamedTuple):
    slab: Slab
    cost: Tensor
    gradient: Tensor
    lines: Tensor | None  # of the gradient in the inputs


class LocalFilters(nn.Module):
    """`weights` is (block rows, block columns, filters, field), and a field runs column by column."""

    def __init__(self, stage: LocalStage, weights: Tensor) -> None:
        super().__init__()
        self.stage, self.weights = stage, weights  # the slabs are views of it
        step = max(1, _SLAB_CELLS // (stage.grid[1] * stage.field_size))
        self.slabs = [Slab(weights, at, min(at + step, len(weights))) for at in range(0, len(weights), step)]
        self.parts = nn.ModuleList(self.slabs)

    def respond(self, inputs: Tensor) -> Tensor:
        stage, n_images = self.stage, inputs.shape[-1]
        responses = blank(inputs, (len(self.weights) * stage.block[0], *stage.responses[1:], n_images))

        def fill(slab: Slab) -> None:
            place = self._blocks(responses, slab)
            place.copy_(product(slab.weights.to(inputs.dtype), self._fields(inputs, slab)).view(place.shape))

        side_by_side(fill, self.slabs, lambda _: None, pays=self._is_large(inputs))
        return responses

    def cost(self, inputs: Tensor, responses: Tensor) -> Tensor:
        """The reconstruction cost, summed over the blocks and averaged over the images."""
        total = self._squares(inputs)
        for slab in self.slabs:
            own = self._by_block(responses, slab)
            total += (own * _pull(slab.weights.to(own.dtype), own)).sum()
        return total / inputs.shape[-1]

    def backward(
        self, inputs: Tensor, responses: Tensor, outer: Tensor, learn: Learn, *, to_inputs: bool
    ) -> tuple[Tensor, Tensor | None]:
        """`cost`, and the gradients of it and of whatever has the gradient `outer` in the responses."""
        total, scale = self._squares(inputs), 2 / inputs.shape[-1]
        below = None
        if to_inputs:
            below = torch.mul(inputs, scale * self._coverage(inputs)[..., None, None], out=blank(inputs))

        def work(slab: Slab) -> _Findings:
            weights, own = slab.weights, self._by_block(responses, slab)
            pull, own_outer = _pull(weights, own), self._blocks(outer, slab)
            cost, place = torch.dot(own.flatten(), pull.flatten()), pull.view(own_outer.shape)
            torch.add(own_outer, place, alpha=scale, out=place)
            gradient = product(pull, self._fields(inputs, slab).mT)
            product(product(own, own.mT).mul_(scale), weights, onto=gradient)
            return _Findings(slab, cost, gradient, self._spread(pull, slab, inputs) if to_inputs else None)

        def take(found: _Findings) -> None:
            total.add_(found.cost)
            if below is not None and found.lines is not None:
                self._add_lines(found.lines, found.slab, below)
            learn(found.slab, found.gradient)

        side_by_side(work, self.slabs, take, pays=self._is_large(inputs))
        return total / inputs.shape[-1], below

    def transposed(self, outer: Tensor, inputs: Tensor) -> Tensor:
        """The gradient in `inputs` of whatever has the gradient `outer` in the responses."""
        below = torch.zeros_like(inputs)
        for slab in self.slabs:
            self._add_lines(self._spread(self._by_block(outer, slab), slab, inputs), slab, below)
        return below

    def _is_large(self, inputs: Tensor) -> bool:
        return is_large(inputs, self.stage.n_filters * self.stage.field_size * inputs.shape[-1])

    def _lines(self, maps: Tensor, slab: Slab) -> Tensor:
        """A view of the rows under each row of blocks: (block rows, columns, field rows, maps, images)."""
        return maps.unfold(0, self.stage.field[0], self.stage.stride[0])[slab.start : slab.stop].movedim(
            -1, 2
        )

    def _windows(self, lines: Tensor) -> Tensor:
        return lines.unfold(1, self.stage.field[1], self.stage.stride[1]).movedim(-1, 2)

    def _fields(self, inputs: Tensor, slab: Slab) -> Tensor:
        """(blocks, field, images). Those of one row of blocks overlap in memory, and need no second copy."""
        windows = self._windows(copied(self._lines(inputs, slab)))
        return windows.reshape(-1, self.stage.field_size, inputs.shape[-1])

    def _spread(self, pull: Tensor, slab: Slab, inputs: Tensor) -> Tensor:
        """W' pull, added up along each of the slab's lines."""
        lines = blank(self._lines(inputs, slab)).zero_()
        # Windows overlap, but parts of them that are one stride long do not.
        across, column = self.stage.stride[1], self.stage.field[0] * self.stage.inputs[2]
        parts = slab.weights.to(pull.dtype).split(across * column, dim=2)
        for place, part in zip(self._windows(lines).split(across, dim=2), parts, strict=True):
            place += product(part.mT, pull).view(place.shape)
        return lines

    def _add_lines(self, lines: Tensor, slab: Slab, below: Tensor) -> None:
        down = self.stage.stride[0]
        for place, part in zip(self._lines(below, slab).split(down, 2), lines.split(down, 2), strict=True):
            place += part

    def _blocks(self, maps: Tensor, slab: Slab) -> Tensor:
        down, across = self.stage.block
        rows = maps[slab.start * down : slab.stop * down]
        return rows.view(len(rows) // down, down, -1, across, *maps.shape[2:]).transpose(1, 2)

    def _by_block(self, maps: Tensor, slab: Slab) -> Tensor:
        return copied(self._blocks(maps, slab)).view(-1, self.stage.n_filters, maps.shape[-1])

    def _coverage(self, inputs: Tensor) -> Tensor:
        """How many of these fields hold each position."""
        counts = []
        for axis, n_fields in enumerate(self.weights.shape[:2]):
            starts = self.stage.stride[axis] * torch.arange(n_fields, device=inputs.device)
            offsets = torch.arange(inputs.shape[axis], device=inputs.device)[:, None] - starts
            counts.append(((offsets >= 0) & (offsets < self.stage.field[axis])).sum(dim=1))
        return torch.outer(*counts).to(inputs.dtype)

    def _squares(self, inputs: Tensor) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(inputs, dim=(2, 3))
        return (lengths.double().square() * self._coverage(inputs)).sum()


def _pull(weights: Tensor, responses: Tensor) -> Tensor:
    """(WW' - 2I)h."""
    gram = product(weights, weights.mT)
    gram.diagonal(dim1=1, dim2=2).sub_(2)
    return product(gram, responses)
