"""The task of predicting hidden patches, and the sizes and pace that suit the data."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.neural.masked.patch_network import PatchNetwork
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.optimiser import AdamW
from lowdim.neural.training.sizing import Pace
from lowdim.neural.training.trainer import Record

_MASK_RATE = 0.5
_USUAL_STEPS = 0.4
_LEAST_CHECKS = 500  # rows, so that one draw of masks does not decide which weights are best


class Inpainting(Descent):
    """The loss is the mean squared error at the hidden cells, plus that of the whole row from its code.

    Both are shares of the variance. Validation takes the second from rows with nothing hidden.
    """

    is_random = True

    def __init__(
        self, network: PatchNetwork, held: Rows, mask_rate: float, optimiser: AdamW, seed: int
    ) -> None:
        super().__init__(network, optimiser, seed)
        self._network, self._patches, self._dtype = network, network.patches, held.dtype
        self._n_hidden = min(max(1, round(mask_rate * len(self._patches))), len(self._patches) - 1)
        n_draws = max(1, min(_LEAST_CHECKS, 2**20 // held.shape[1]) // held.shape[0])
        held = held.take(np.arange(held.shape[0]).repeat(n_draws))
        self.n_checked, self._checks = held.shape[0], []
        generator = np.random.default_rng((seed, 0, 0))
        for block in held.blocks(rows_at_once(held.shape[1], len(self._patches))):
            rows = self._tensor(self.prepare(block.values))
            self._checks.append((rows, self._marks(self._patches.hide(len(rows), self._n_hidden, generator))))

    def prepare(self, values: Matrix) -> Array:
        return self._network.likelihood.targets(dense(values).astype(self._dtype, copy=False))

    def _marks(self, hidden: Array) -> Tensor:
        return torch.from_numpy(hidden).to(self._device)

    def _guessing(self, rows: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        guesses, codes = self._network(rows.masked_fill(hidden, torch.nan))
        errors = self._network.standardised(guesses - rows.nan_to_num())
        return _mean_square(errors, hidden & ~rows.isnan()), codes

    def _rebuilding(self, rows: Tensor, codes: Tensor) -> Tensor:
        rebuilt = self._network.limited(self._network.decode(codes))
        return _mean_square(rebuilt - rows.nan_to_num(), ~rows.isnan())

    def _loss(self, batch: Array, done: float) -> Tensor:
        rows, generator = self._tensor(batch), self._generator
        if generator.random() < _USUAL_STEPS:
            hidden = self._marks(self._patches.hide(len(rows), self._n_hidden, generator))
        else:  # users hide anything, and `transform` hides nothing
            hidden = self._marks(self._patches.hide_freely(len(rows), generator))
        loss, codes = self._guessing(rows, hidden)
        return loss + self._rebuilding(rows, codes)

    def _validation_error(self) -> float:
        errors = []
        with self._checking():
            for rows, hidden in self._checks:
                guessing = self._guessing(rows, hidden)[0]
                errors.append(float(guessing + self._rebuilding(rows, self._network(rows)[1])))
        return float(np.average(errors, weights=[len(rows) for rows, _ in self._checks]))


def _mean_square(errors: Tensor, counted: Tensor) -> Tensor:
    return (errors * counted).square().sum() / counted.count_nonzero().clamp(min=1)


def rows_at_once(n_columns: int, n_patches: int) -> int:
    return max(1, min(2**19 // n_columns, 2**13 // n_patches))


def default_widths(n_rows: int, n_columns: int) -> tuple[int, ...]:
    """Patches of a few cells have little to encode."""
    return (32,) if n_rows < (1000 if n_columns >= 64 else 10_000) else (64, 64)


def summary_width(n_rows: int, n_codes: int) -> int:
    return max(64 if n_rows < 500 else 256 if n_rows < 10_000 else 512, min(2 * n_codes, 1024))


def train_on_patches(
    network: PatchNetwork, rows: Rows, held: Rows, mask_rate: float | None, training: Training
) -> list[Record]:
    mask_rate, n_rows = mask_rate or _MASK_RATE, rows.shape[0]
    in_layers = sum(weights.numel() for weights in network.layers.parameters())
    products = sum(weights.numel() for weights in network.parameters()) + 64 * network.cells.numel()
    products += int((1 - mask_rate) * len(network.patches) * in_layers)
    rate = 0.006 * math.sqrt(512 / network.summary.out_features)
    batch = max(8, min(128 if n_rows < 10_000 else 256, rows_at_once(rows.shape[1], len(network.patches))))
    pace = Pace(rate, 0.05, batch, 300, products, check_cost=1)
    pace = replace(pace, stretch=0.5) if n_rows < 500 else pace
    return training.run(
        network, pace, rows, lambda optimiser: Inpainting(network, held, mask_rate, optimiser, training.seed)
    )[0]
