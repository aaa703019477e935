"""A convolutional network for images of any size."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from lowdim.core.layout import Picture
from lowdim.neural.parts.networks import Sizes, layers

_DENSE_WIDTH = 256


class ConvolutionalNetwork(nn.Module):
    """Each of `channels` halves the image's sides, and dense layers join the last map to the code.

    The decoder mirrors it with transposed convolutions, and crops wherever a side was odd.
    """

    def __init__(
        self, sizes: Sizes, picture: Picture, channels: Sequence[int], *, start_silent: bool
    ) -> None:
        super().__init__()
        self._picture = picture
        self._sides = [
            (-(-picture.height // 2**n), -(-picture.width // 2**n)) for n in range(len(channels) + 1)
        ]
        pairs = list(pairwise([picture.channels, *channels]))
        flat, middle = math.prod(self._sides[-1]) * channels[-1], max(_DENSE_WIDTH, min(2 * sizes.code, 1024))
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 3, 2, 1) for fine, coarse in pairs)
        self.encoder = layers([flat, middle, sizes.raw_code], start_silent)
        self.decoder = layers([sizes.code, middle, flat], start_silent=False)
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 4, 2, 1) for fine, coarse in pairs)
        self.norm = nn.LayerNorm(flat)
        if start_silent:
            for weights in self.up[0].parameters():
                nn.init.zeros_(weights)
        convolving = (
            25 * a * b * math.prod(sides) for (a, b), sides in zip(pairs, self._sides[1:], strict=True)
        )
        self.products_per_row = sum(convolving) + 2 * middle * (flat + sizes.code)

    def encode(self, inputs: Tensor) -> Tensor:
        maps = as_maps(inputs, self._picture)
        for layer in self.down:
            maps = functional.silu(layer(maps).contiguous(memory_format=torch.channels_last))
        return self.encoder(maps.permute(0, 2, 3, 1).flatten(1))  # type: ignore[no-any-return]

    def decode(self, codes: Tensor) -> Tensor:
        maps: Tensor = (
            self.norm(self.decoder(codes)).view(len(codes), *self._sides[-1], -1).permute(0, 3, 1, 2)
        )
        for layer, (height, width) in zip(reversed(self.up), reversed(self._sides[:-1]), strict=True):
            maps = layer(functional.silu(maps))[:, :, :height, :width]
        return (maps if self._picture.channels_first else maps.permute(0, 2, 3, 1)).flatten(1)


def as_maps(rows: Tensor, picture: Picture) -> Tensor:
    """Flat rows as (rows, channels, height, width)."""
    height, width, depth, channels_first = picture
    if channels_first:
        return rows.reshape(-1, depth, height, width)
    return rows.reshape(-1, height, width, depth).permute(0, 3, 1, 2)
