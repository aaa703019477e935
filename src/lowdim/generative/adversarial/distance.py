"""How far samples are from real rows, whatever any discriminator thinks.

The figure is a sum of Wasserstein distances in one dimension, each between real rows and samples:
- the values in each column and along random directions, which see misplaced mass (Rabin et al. 2011);
- for images, the steps between neighbouring pixels, which see blur and grain;
- the logarithm of the distance to the nearest real row, which sees samples that fall between modes or
  copy a row, and that to the nearest sample, which sees modes that were dropped.
"""

import torch
from torch import Tensor

from lowdim.core.layout import Picture
from lowdim.neural.parts.convolutional import as_maps

_N_DIRECTIONS = 64
_MOST_COLUMNS = 256
_MOST_EDGES = 2**17


class Distance:
    def __init__(self, real: Tensor, picture: Picture | None, grain: float, seed: int) -> None:
        draws, width = torch.Generator().manual_seed(seed), real.shape[1]
        self._directions = (torch.randn(width, _N_DIRECTIONS, generator=draws) / width**0.5).to(real)
        self._columns = torch.randperm(width, generator=draws)[:_MOST_COLUMNS].to(real.device)
        self._picture, self._floor = picture, 0.01 * grain * width**0.5
        self._gaps, self._real = real.isnan(), real.nan_to_num()
        self._profiles = self._profiles_of(self._real)
        self._spacings = self._nearest(self._distances(self._real), 0)

    def __call__(self, samples: Tensor) -> float:
        """`samples` are as many as the real rows, and are given the same gaps."""
        samples = samples.masked_fill(self._gaps, 0)
        distances = self._distances(samples)
        pairs = [
            *zip(self._profiles_of(samples), self._profiles, strict=True),
            *((self._nearest(distances, axis), self._spacings) for axis in (0, 1)),
        ]
        return float(sum((ours - theirs).abs().mean() for ours, theirs in pairs))

    def _profiles_of(self, points: Tensor) -> list[Tensor]:
        parts = [points[:, self._columns], points @ self._directions]
        if self._picture:
            maps = as_maps(points[: max(1, _MOST_EDGES // points.shape[1])], self._picture)
            parts.append(torch.cat([maps.diff(dim=axis).flatten() for axis in (2, 3)]).abs())
        return [part.sort(dim=0).values for part in parts]

    def _distances(self, points: Tensor) -> Tensor:
        # In float32, close neighbours would be lost in the rounding of the products.
        distances: Tensor = torch.cdist(points.double(), self._real.double())
        distances.fill_diagonal_(torch.inf)  # a real row is not its own neighbour
        return distances

    def _nearest(self, distances: Tensor, axis: int) -> Tensor:
        return torch.log(distances.amin(axis) + self._floor).sort().values
