"""Training the network: hide a random share of each row's cells, and lower the loss on those alone.

The loss is the squared error of a number and the cross-entropy of a category.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lowdim.core.rows import Rows
from lowdim.core.types import Array, Matrix
from lowdim.jobs.imputing.network import LARGEST_LOGIT, Bumps, MaskedNetwork, forward, inputs_of
from lowdim.jobs.imputing.space import FeatureSpace
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.optimiser import AdamW
from lowdim.neural.training.sizing import Pace, pays_to_mix_precision

_MOST_HIDDEN = 0.6  # of a usual row's cells
_WEIGHT_OF_SQUARES = 0.7
_EMPTIER_ROWS = 0.05  # the share of rows that may lose any number of cells


class Layers(nn.Module):
    def __init__(self, widths: list[int], first_outputs: Array, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        weights = [
            torch.randn(n_in, n_out, generator=generator) / math.sqrt(n_in)
            for n_in, n_out in pairwise(widths)
        ]
        weights[-1].zero_()  # the network starts as the mean and the mode
        biases = [
            torch.zeros(widths[1]),
            torch.ones(widths[2]),
            torch.tensor(first_outputs, dtype=torch.float32),
        ]
        self.weights, self.biases = nn.ParameterList(weights), nn.ParameterList(biases)


class Masking(Descent):
    """A batch holds rows of features. Validation hides the same cells of the held-out rows each time."""

    def __init__(
        self, layers: Layers, space: FeatureSpace, bumps: Bumps, held: Array, optimiser: AdamW, seed: int
    ) -> None:
        super().__init__(layers, optimiser, seed)
        self._space, self._weights, self._biases = space, list(layers.weights), list(layers.biases)
        self._input_owners = np.append(space.owners, bumps.columns)
        # With only three layers there are few casts, so they pay for fewer weights than usual.
        self._is_mixed = pays_to_mix_precision(self._device, 4 * sum(map(torch.numel, self._weights)))
        self._output_owners = owners = bumps.output_owners(space)
        self._target_places = np.append(
            np.arange(space.n_targets), len(space.owners) + np.flatnonzero(bumps.is_class)
        )
        is_logit = np.append(space.is_one_hot, bumps.is_class[bumps.is_class])
        has_classes = np.isin(np.arange(len(space.centre)), owners[is_logit])
        self._has_classes, self._are_all_numbers = self._tensor(has_classes), not has_classes.any()
        self._is_logit = self._tensor(is_logit)
        self._owners, self._firsts = (
            torch.from_numpy(at).to(self._device) for at in (owners, space.starts[:-1])
        )
        # Several masks per row, or their noise would choose an unfinished network.
        self._held = self.prepare(held.repeat(np.clip(2**21 // held.size, 1, 4), axis=0))
        self.n_checked = len(self._held[0])

    @property
    def is_random(self) -> bool:
        return True

    def prepare(self, values: Matrix) -> Any:
        """The inputs, the hidden cells' targets with zeros elsewhere, and which cells those are."""
        observed = ~np.isnan(values[:, self._space.starts[:-1]])
        shares, kinds = self._generator.random((2, len(values), 1), np.float32)
        shares = np.where(kinds < _EMPTIER_ROWS, shares, _MOST_HIDDEN * shares)
        lots = self._generator.random(observed.shape, np.float32)
        hidden = observed & (lots <= np.maximum(shares, lots.min(axis=1, keepdims=True)))
        targets = np.where(
            hidden.take(self._output_owners, axis=1), values.take(self._target_places, axis=1), 0
        )
        return inputs_of(values, observed & ~hidden, self._input_owners), targets, hidden

    def _loss(self, batch: Array, done: float) -> Tensor:
        inputs, targets, hidden = map(self._tensor, batch)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._is_mixed):
            outputs = forward(self._weights, self._biases, inputs, torch.relu).float()
        if self._are_all_numbers:
            return torch.sum(hidden * (outputs - targets) ** 2) / hidden.sum().clamp(min=1)
        logits = functional.hardtanh(outputs, -LARGEST_LOGIT, LARGEST_LOGIT)
        totals = (
            (1 - self._has_classes)
            .expand_as(hidden)
            .index_add(1, self._owners, logits.exp() * self._is_logit)
        )
        squares = (outputs.index_select(1, self._firsts) - targets.index_select(1, self._firsts)) ** 2
        loss = (hidden * (totals.log() + _WEIGHT_OF_SQUARES * (1 - self._has_classes) * squares)).sum()
        loss = loss - (logits * (targets * self._is_logit)).sum()
        return torch.div(loss, hidden.sum().clamp(min=1))

    def _validation_error(self) -> float:
        with self._checking():
            return float(self._loss(self._held, 1))


def train(
    space: FeatureSpace,
    features: Array,
    held: Array,
    mean: Array,
    settings: Any,
    seed: int,
    seconds: float | None,
) -> MaskedNetwork:
    """`mean` is that of the targets, and `settings` has the user's `device` and `verbose`."""
    bumps = Bumps.fit(features, space)
    features, held = bumps.added_to(features, space), bumps.added_to(held, space)
    rows, width = Rows.of(features), 128 if len(space.centre) < 100 else 256
    first_outputs = np.where(space.is_one_hot, np.log(mean.clip(1e-6)), mean)
    first_outputs = np.append(first_outputs, np.zeros(bumps.is_class.sum()))
    widths = [features.shape[1] + len(space.centre), width, width, len(first_outputs)]
    layers = Layers(widths, first_outputs, seed)
    n_weights = sum(weights.numel() for weights in layers.weights)
    pace = Pace(rate=0.01, decay=0.1, batch=256, patience=300, products_per_row=n_weights, stretch=0.5)
    training = replace(Training.of(settings, rows), max_time=seconds, seed=seed)
    training.run(layers, pace, rows, lambda optimiser: Masking(layers, space, bumps, held, optimiser, seed))
    weights, biases = (
        [tensor.detach().cpu().numpy() for tensor in part] for part in (layers.weights, layers.biases)
    )
    return MaskedNetwork(bumps, weights, biases)
