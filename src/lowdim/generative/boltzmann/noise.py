"""Random numbers for Gibbs sampling, which would otherwise cost more than its matrix products."""

from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

type Law = Literal["uniform", "logistic", "normal", "gumbel"]

_TABLE_SIZE = 2**20


class Noise:
    """Windows at random places in a shuffled table of a law's quantiles.

    Two windows may overlap. A chain cannot tell, but rows for a user must come from `FreshNoise`.
    """

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator

    def like(self, values: Tensor, law: Law) -> Tensor:
        table, count = _table(law, values.dtype, values.device), values.numel()
        if count > _TABLE_SIZE:
            return torch.cat([self.like(half, law) for half in values.flatten().chunk(2)]).view(values.shape)
        start = int(self.generator.random() * _TABLE_SIZE)
        return table[start : start + count].view(values.shape)


class FreshNoise(Noise):
    def like(self, values: Tensor, law: Law) -> Tensor:
        shares = self.generator.random(values.shape).clip(1e-16)
        return _quantiles(torch.from_numpy(shares), law).to(values)


@cache
def _table(law: Law, dtype: torch.dtype, device: torch.device) -> Tensor:
    """It is there twice over, so that a window may start anywhere."""
    ranks = np.random.default_rng(list(law.encode())).permutation(_TABLE_SIZE)
    with torch.inference_mode(False):
        return _quantiles(torch.from_numpy((ranks + 0.5) / _TABLE_SIZE), law).to(device, dtype).repeat(2)


def _quantiles(shares: Tensor, law: Law) -> Tensor:
    if law == "uniform":
        return shares
    if law == "normal":
        return torch.special.ndtri(shares)  # type: ignore[no-any-return]
    return shares.logit() if law == "logistic" else -(-shares.log()).log()
