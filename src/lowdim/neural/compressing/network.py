"""The map from a vector to its code: a projection, plus a network that corrects it."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lowdim.core.settings import generator_for
from lowdim.core.types import Array
from lowdim.neural.parts.networks import rounding

# Each weight is kept divided by its own share of the one learning rate.
_LINEAR_SHARE, _HIDDEN_SHARE, _OUTPUT_SHARE = 5.0, 10.0, 1.6


class Shortener(nn.Module):
    """code = x @ linear + gelu(x @ first + bias) @ second, for x less `centre`. Cosine normalises x."""

    centre: Tensor
    linear: Tensor
    first: Tensor
    bias: Tensor
    second: Tensor

    def __init__(self, weights: dict[str, Array], is_cosine: bool, dtype: torch.dtype) -> None:
        super().__init__()
        for name, values in weights.items():
            self.register_buffer(name, torch.tensor(values, dtype=dtype))
        self._normalises = is_cosine and bool(len(weights["bias"]))

    def forward(self, vectors: Tensor) -> Tensor:
        if self._normalises:
            vectors = vectors / vectors.abs().amax(dim=1, keepdim=True).clamp(min=1e-37)
            vectors = functional.normalize(vectors)
        vectors = vectors - self.centre
        return vectors @ self.linear + functional.gelu(vectors @ self.first + self.bias) @ self.second


class Learner(nn.Module):
    """The same map as it is learned. It starts as the projection on `axes`, and takes rows of about length 1.

    The correction reads rows whose common offset is shrunk to the size of their spread, and its own size
    is that of what the projection loses. So one rate suits any data.
    """

    axes: Tensor
    direction: Tensor

    def __init__(self, rows: Array, axes: Array, n_hidden: int, seed: int) -> None:
        super().__init__()
        (n_codes, width), mean = axes.shape, rows.mean(axis=0, dtype=np.float64)
        gaps, offset = rows - mean.astype(rows.dtype), float(np.linalg.norm(mean))
        self._spread = math.sqrt(np.vecdot(gaps, gaps).mean()) or 1.0
        kept = math.sqrt(np.square(gaps @ axes.T.astype(rows.dtype)).sum(axis=1).mean())
        self._reach = math.sqrt(max(self._spread**2 - kept**2, 0)) / 0.75
        self._shrinking = max(0, 1 - self._spread / max(offset, 1e-30))
        self.register_buffer("axes", torch.tensor(axes.T, dtype=torch.float32))
        self.register_buffer("direction", torch.tensor(mean / max(offset, 1e-30), dtype=torch.float32))
        first = generator_for(seed).standard_normal((width, n_hidden), np.float32) / _HIDDEN_SHARE
        self.linear, self.first = nn.Parameter(torch.zeros(width, n_codes)), nn.Parameter(torch.tensor(first))
        self.bias, self.second = (
            nn.Parameter(torch.zeros(n_hidden)),
            nn.Parameter(torch.zeros(n_hidden, n_codes)),
        )
        self.log_sharpness = nn.Parameter(torch.zeros(()))
        self._linear_scale = self._reach * _LINEAR_SHARE / math.sqrt(max(width, 64))
        self._output_scale = self._reach * _OUTPUT_SHARE / math.sqrt(max(n_hidden, 1))
        self.mixed_precision = False

    def _read(self, rows: Tensor) -> Tensor:
        return rows.addr(rows @ self.direction, self.direction, alpha=-self._shrinking) / self._spread

    def forward(self, rows: Tensor) -> Tensor:
        inputs = self._read(rows)
        with rounding(rows.device, self.mixed_precision and self.training):
            hidden = functional.gelu(
                torch.addmm(self.bias, inputs * _HIDDEN_SHARE, self.first, beta=_HIDDEN_SHARE)
            )
            change = inputs @ self.linear * self._linear_scale + hidden @ self.second * self._output_scale
        return rows @ self.axes + change

    @torch.no_grad()
    def weights(self, centre: Array, unit: float) -> dict[str, Array]:
        """Those of a `Shortener`, given that the rows were (vectors - `centre`) / `unit`."""
        self.cpu().double()
        # Reading is symmetric, so it can be done to the weights instead.
        linear = self.axes + self._read(self.linear.T).T * self._linear_scale
        first, bias = self._read(self.first.T).T * _HIDDEN_SHARE / unit, self.bias * _HIDDEN_SHARE
        found = {
            "linear": linear,
            "first": first,
            "bias": bias,
            "second": self.second * self._output_scale * unit,
        }
        count = len(bias) if self.second.any() else 0  # a network that was no gain is dropped
        found |= {"first": first[:, :count], "bias": bias[:count], "second": found["second"][:count]}
        return {name: values.numpy().astype(np.float32, order="C") for name, values in found.items()} | {
            "centre": centre
        }
