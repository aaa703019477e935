"""The discriminator, which gives the log-odds that a point is real."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from lowdim.core.layout import Picture
from lowdim.generative.adversarial.generator import Player
from lowdim.neural.parts.convolutional import as_maps
from lowdim.neural.parts.networks import rounding

_SLOPE = 0.2
_HEAD_WIDTH = 256
_N_WAVES = 32
_WIDEST_WITH_WAVES = 8


class Critic(Player):
    def __init__(self, network: nn.Module, products_per_row: int) -> None:
        super().__init__()
        self.network, self.products_per_row = network, products_per_row
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, _SLOPE)

    def forward(self, points: Tensor) -> Tensor:
        return self._run(self.network, points)[:, 0]


def dense_critic(width: int, hidden: tuple[int, ...], grain: float) -> Critic:
    has_waves = width <= _WIDEST_WITH_WAVES
    widths = [width + 2 * _N_WAVES * has_waves, *hidden]
    first = _Waves(width, grain) if has_waves else nn.Identity()
    return Critic(nn.Sequential(first, *_head(widths)), sum(a * b for a, b in pairwise(widths)))


def convolutional_critic(picture: Picture, channels: tuple[int, ...]) -> Critic:
    parts: list[nn.Module] = [_Maps(picture)]
    sides, products = (picture.height, picture.width), 0
    for fine, coarse in pairwise([picture.channels, *channels]):
        parts += [nn.Conv2d(fine, coarse, 3, 2, 1), nn.LeakyReLU(_SLOPE)]
        sides = (-(-sides[0] // 2), -(-sides[1] // 2))
        products += 9 * fine * coarse * math.prod(sides)
    flat = math.prod(sides) * channels[-1]
    return Critic(nn.Sequential(*parts, _Flat(), *_head([flat, _HEAD_WIDTH])), products + flat * _HEAD_WIDTH)


def _head(widths: list[int]) -> list[nn.Module]:
    inner = [part for a, b in pairwise(widths) for part in (nn.Linear(a, b), nn.LeakyReLU(_SLOPE))]
    return [*inner, nn.Linear(widths[-1], 1)]


class _Waves(nn.Module):
    """Adds sines and cosines down to the data's grain, which a network with few inputs is slow to resolve.

    Tancik et al. 2020.
    """

    frequencies: Tensor

    def __init__(self, width: int, grain: float) -> None:
        super().__init__()
        directions = nn.functional.normalize(torch.randn(width, _N_WAVES), dim=0)
        self.register_buffer("frequencies", directions * torch.logspace(0, -math.log10(grain), _N_WAVES))

    def forward(self, points: Tensor) -> Tensor:
        with rounding(points.device, is_mixed=False):
            phases = points @ self.frequencies
        return torch.cat([points, phases.sin(), phases.cos()], dim=1)


class _Maps(nn.Module):
    """Rows as images with their channels last in memory, where convolutions are fastest."""

    def __init__(self, picture: Picture) -> None:
        super().__init__()
        self._picture = picture

    def forward(self, points: Tensor) -> Tensor:
        return as_maps(points, self._picture).contiguous(memory_format=torch.channels_last)


class _Flat(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)
