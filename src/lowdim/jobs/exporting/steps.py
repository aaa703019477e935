"""The steps that a fitted model comes to, as torch modules. All are made in float64."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.types import Array


def doubles(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.float64, order="C"))


class Fixed(nn.Module):
    """A step with constants, which follow it to any device and precision."""

    def __init__(self, **constants: Any) -> None:
        super().__init__()
        for name, values in constants.items():
            self.register_buffer(name, doubles(values))


class Affine(Fixed):
    """(values - centre) @ weights + bias. Weights of one dimension are a diagonal."""

    centre: Tensor

    def __init__(self, centre: Any, weights: Array, bias: Any = 0) -> None:
        centre = np.broadcast_to(centre, len(weights)).astype(np.float64)
        # The centre that comes off first is one that float32 holds. What is left of it joins the bias.
        rounded = centre.clip(-1e38, 1e38).astype(np.float32).astype(np.float64)
        super().__init__(centre=rounded)
        self.weights = nn.Parameter(doubles(weights))
        self.bias = nn.Parameter(doubles(bias + _times(rounded - centre, weights)))

    @property
    def is_diagonal(self) -> bool:
        return self.weights.ndim == 1

    def arrays(self) -> tuple[Array, Array, Array]:
        return self.centre.numpy(), self.weights.detach().numpy(), self.bias.detach().numpy()

    def then(self, other: Affine) -> Affine:
        """Both as one."""
        (centre, first, bias), (later_centre, second, later_bias) = self.arrays(), other.arrays()
        is_by_rows = self.is_diagonal and not other.is_diagonal
        weights = first[:, None] * second if is_by_rows else _times(first, second)
        return Affine(centre, weights, _times(bias - later_centre, second) + later_bias)

    def forward(self, values: Tensor) -> Tensor:
        results: Tensor = _times(values - self.centre, self.weights) + self.bias
        return results


def _times(values: Any, weights: Any) -> Any:
    return values * weights if weights.ndim == 1 else values @ weights


def folded(steps: Iterable[nn.Module]) -> list[nn.Module]:
    """The steps, with each scaling of columns joined to an affine neighbour."""
    kept: list[nn.Module] = []
    for step in steps:
        last = kept[-1] if kept else None
        if isinstance(step, Affine) and isinstance(last, Affine) and (step.is_diagonal or last.is_diagonal):
            kept[-1] = last.then(step)
        else:
            kept.append(step)
    return kept


class Clip(Fixed):
    lower: Tensor
    upper: Tensor

    def __init__(self, lower: Any, upper: Any) -> None:
        super().__init__(lower=lower, upper=upper)

    def forward(self, values: Tensor) -> Tensor:
        return values.clamp(self.lower, self.upper)


class Bend(Clip):
    """asinh between the limits, and its tangents beyond. Limits of zero leave a column as it is."""

    def forward(self, values: Tensor) -> Tensor:
        inside = super().forward(values)
        signs, slant = 1 - 2 * (inside < 0).to(inside.dtype), (1 + inside * inside).sqrt()
        # onnxruntime has no asinh in float64.
        return signs * (signs * inside + slant).log() + (values - inside) / slant


class Unbend(Clip):
    def forward(self, values: Tensor) -> Tensor:
        inside = super().forward(values)
        return inside.sinh() + (values - inside) * inside.cosh()


class LogShares(nn.Module):
    """log(1 + count * `total` / the row's own total)."""

    def __init__(self, total: float) -> None:
        super().__init__()
        self.total = total

    def forward(self, counts: Tensor) -> Tensor:
        return (counts / counts.sum(dim=1, keepdim=True).clamp(min=1e-30) * self.total).log1p()


class Warp(Fixed):
    """`numpy.interp` on some columns, each with a row of `knots` and of `heights`."""

    columns: Tensor
    starts: Tensor
    ends: Tensor
    widths: Tensor
    rises: Tensor
    lowest: Tensor

    def __init__(self, columns: Array, knots: Array, heights: Array) -> None:
        knots, heights = np.broadcast_arrays(knots, heights)
        widths = np.where(np.diff(knots) > 0, np.diff(knots), np.inf)
        ends = {"starts": knots[:, :-1], "ends": knots[:, 1:]}
        super().__init__(**ends, widths=widths, rises=np.diff(heights), lowest=heights[:, 0])
        self.register_buffer("columns", torch.tensor(columns))

    def forward(self, values: Tensor) -> Tensor:
        own = values.index_select(1, self.columns)[..., None]
        climbed = ((own - self.starts) / self.widths).relu().masked_fill(own >= self.ends, 1)
        return values.index_copy(1, self.columns, self.lowest + (climbed * self.rises).sum(dim=2))


class SomeSigmoids(Fixed):
    is_binary: Tensor

    def __init__(self, is_binary: Array) -> None:
        super().__init__(is_binary=is_binary)

    def forward(self, fields: Tensor) -> Tensor:
        return torch.where(self.is_binary > 0, fields.sigmoid(), fields)


class Call(Fixed):
    """A method of a trained network, which may be held in less precision than the steps around it."""

    zero: Tensor

    def __init__(self, network: nn.Module, method: str = "forward") -> None:
        super().__init__(zero=0)
        self.network, self.method = network, method

    def forward(self, values: Tensor) -> Tensor:
        results = getattr(self.network, self.method)(values.to(self.zero.dtype))
        matrix: Tensor = results if isinstance(results, Tensor) else results.to_dense()
        return matrix.to(values.dtype)
