"""A Transformer that reads only the visible patches, and predicts the others (He et al. 2022).

Its code and the decoder of that code are corrections to PCA of the filled-in row.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lowdim.core.types import Array
from lowdim.neural.linear_start import LinearStart
from lowdim.neural.masked.layers import Attention, Layer, marked_first, normalised, picked
from lowdim.neural.masked.patches import Patches
from lowdim.neural.parts.columns import Columns
from lowdim.neural.parts.likelihoods import Bounded
from lowdim.neural.parts.networks import layers, rounding

_FEATURES_PER_PATCH = 64


class _PerPatch(nn.Module):
    """A linear map of each patch. An image's patches share one, but groups of columns are not alike."""

    def __init__(self, patches: Patches, n_in: int, n_out: int) -> None:
        super().__init__()
        shape = (n_in, n_out) if patches.is_picture else (len(patches), n_in, n_out)
        self.weight = nn.Parameter(torch.randn(shape) / math.sqrt(n_in))

    def forward(self, values: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return values @ self.weight
        return (values.transpose(0, 1) @ self.weight).transpose(0, 1)


class _Painter(nn.Module):
    """Dense layers from a vector to all the cells. It starts at zero."""

    places: Tensor

    def __init__(self, patches: Patches, widths: Sequence[int]) -> None:
        super().__init__()
        n_patches, n_cells = patches.cells.shape
        self.shape = n_patches, min(n_cells, _FEATURES_PER_PATCH)
        self.dense = layers([*widths, math.prod(self.shape)], start_silent=True)
        is_large = n_cells > _FEATURES_PER_PATCH
        self.unfold = _PerPatch(patches, _FEATURES_PER_PATCH, n_cells) if is_large else nn.Identity()
        places = patches.cells.argsort(axis=None)[: len(patches.patch_of)]
        self.register_buffer("places", torch.from_numpy(places), persistent=False)

    def forward(self, inputs: Tensor, local: Tensor | float = 0) -> Tensor:
        cells: Tensor = self.unfold(self.dense(inputs).unflatten(1, self.shape) + local).flatten(1)
        return cells.gather(1, self.places.expand(len(cells), -1))


class PatchNetwork(nn.Module):
    """Rows come and go as its likelihood's targets, with NaN for a hidden cell. Codes are whitened."""

    cells: Tensor
    spreads: Tensor
    encoding: Tensor
    decoding: Tensor

    def __init__(
        self,
        patches: Patches,
        hidden: Sequence[int],
        summary_width: int,
        start: LinearStart,
        columns: Columns,
    ) -> None:
        super().__init__()
        self.mixed_precision, self.patches, self.likelihood = False, patches, Bounded(columns)
        width, n_codes = max(hidden), start.n_codes
        self.embedding = _PerPatch(patches, 2 * patches.cells.shape[1], width)
        self.positions = nn.Parameter(0.5 * torch.randn(len(patches), width))
        self.layers = nn.ModuleList(Layer(Attention(width, n, is_ordered=False), width, n) for n in hidden)
        self.summary = nn.Linear(len(patches) * width, summary_width)
        self.filler = _Painter(patches, [summary_width] * 2)
        self.local = _PerPatch(patches, width, self.filler.shape[1])  # for gaps within a visible patch
        nn.init.zeros_(self.local.weight)
        self.coder = layers([summary_width, n_codes], start_silent=True)
        self.decoder = _Painter(patches, [n_codes, *[min(summary_width, 256)] * 2])

        variances, total = np.zeros(n_codes), start.pca.var_.sum()
        variances[: start.pca.n_components_] = start.pca.explained_variance_
        self.code_units = np.sqrt(np.maximum(variances, 1e-8 * total))
        # The less that PCA leaves, the less the network may change.
        self._correction = math.sqrt(start.error / total)
        axes = np.pad(start.pca.components_, ((0, n_codes - start.pca.n_components_), (0, 0)))
        scales = self.code_units[:, None] / columns.unit
        spreads = np.ones(len(columns.mean)) if patches.is_picture else columns.deviation / columns.unit
        fixed: dict[str, Array] = {"spreads": spreads, "encoding": axes / scales, "decoding": axes * scales}
        for name, values in fixed.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)
        self.register_buffer("cells", torch.from_numpy(patches.cells), persistent=False)

    def _rounding(self) -> AbstractContextManager[None]:
        return rounding(self.cells.device, self.mixed_precision and self.training)

    def standardised(self, values: Tensor) -> Tensor:
        return values / self.spreads.where(self.spreads > 0, torch.inf)

    def _states(self, rows: Tensor) -> Tensor:
        """Of each visible patch, with zeros for the others."""
        cells = functional.pad(self.standardised(rows), (0, 1), value=torch.nan)
        cells = cells.gather(1, self.cells.flatten().expand(len(rows), -1)).unflatten(1, self.cells.shape)
        gaps = cells.isnan()
        is_visible = ~gaps.all(dim=2)
        visible = marked_first(is_visible)
        is_present = is_visible.gather(1, visible)
        states = self.embedding(torch.cat([cells.nan_to_num(), gaps.to(cells)], dim=2))
        states = picked(states + self.positions.to(states), visible)
        for layer in self.layers:
            states = layer(states, is_present)
        states = normalised(states) * is_present[..., None]  # float32 under CUDA autocast
        zeros: Tensor = states.new_zeros(len(rows), *self.positions.shape)
        return zeros.scatter(1, visible[..., None].expand_as(states), states)

    def limited(self, outputs: Tensor) -> Tensor:
        """Clipped to the data's range, with the gradient passed straight through."""
        fixed = outputs.detach()
        return outputs + (fixed.clamp(self.likelihood.lower, self.likelihood.upper) - fixed)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A guess at each hidden cell, and the codes."""
        with self._rounding():
            states = self._states(rows)
            summary = functional.gelu(normalised(self.summary(states.flatten(1))))
            guesses = self.limited(self.filler(summary, self.local(states)) * self.spreads)
            corrections = self.coder(summary)
        filled = torch.where(rows.isnan(), guesses.detach(), rows)
        return guesses, filled @ self.encoding.T + self._correction * corrections

    def decode(self, codes: Tensor) -> Tensor:
        with self._rounding():
            corrections = self.decoder(codes)
        return torch.addcmul(codes @ self.decoding, corrections, self._correction * self.spreads)
