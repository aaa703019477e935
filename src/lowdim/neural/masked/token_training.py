"""The task of predicting hidden tokens, and the sizes and pace that suit a corpus."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lowdim.core.layout import PADDING
from lowdim.core.rows import Rows
from lowdim.core.settings import generator_for
from lowdim.core.types import Array, Matrix
from lowdim.core.workers import Workers
from lowdim.neural.masked.documents import LARGEST_VOCABULARY, Documents
from lowdim.neural.masked.token_network import TokenNetwork
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.optimiser import AdamW
from lowdim.neural.training.sizing import Pace
from lowdim.neural.training.trainer import Record

_MASK_RATE = 0.4
_MOST_TOKENS = 1024  # in a batch, by default
_MOST_HELD_TOKENS = 16_000
_DEFAULT_OPERATIONS = 6e12
_DEFAULT_EPOCHS = 30
_FEWEST_STEPS = 150


class CrossEntropy(torch.autograd.Function):
    """The sum of `weights` times -log softmax(logits)[rows, truth]. A row may come up many times.

    It overwrites the logits with their gradient. torch's own makes five arrays of their size.
    """

    @staticmethod
    def forward(context: Any, logits: Tensor, rows: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        chances = torch.softmax(logits, dim=1, out=logits.detach())
        nats = -chances[rows, truth].to(weights).clamp(min=1e-30).log()
        chances *= weights.new_zeros(len(logits)).index_add_(0, rows, weights).to(chances)[:, None]
        context.save_for_backward(chances.index_put_((rows, truth), -weights.to(chances), accumulate=True))
        return weights @ nats

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return context.saved_tensors[0].mul_(gradient), None, None, None


class Cloze(Descent):
    """A row from the trainer is the number of a batch. The validation error is nats per hidden token."""

    is_random = True

    def __init__(
        self,
        network: TokenNetwork,
        batches: list[Documents],
        held: Documents,
        mask_rate: float,
        optimiser: AdamW,
        seed: int,
    ) -> None:
        super().__init__(network, optimiser, seed)
        self._network, self._batches, self._mask_rate = network, batches, mask_rate
        self._held, self._held_mask = held, held.scoring_mask()
        self.n_checked = math.ceil(held.lengths.sum() / batches[0].lengths.sum())

    def prepare(self, values: Matrix) -> Array:
        batch = self._batches[int(values.item())]
        return batch.matrix(batch.ids, PADDING)

    def _loss(self, batch: Array, done: float) -> Tensor:
        is_present = batch != PADDING
        ranks = np.where(is_present, self._generator.random(batch.shape), 1).argsort().argsort()
        counts = np.maximum(1, np.rint(self._mask_rate * is_present.sum(axis=1, keepdims=True)))
        ids, hidden = (torch.from_numpy(each).to(self._device) for each in (batch, ranks < counts))
        positions, logits = self._network(ids, hidden, round(self._mask_rate * batch.shape[1]))
        rows, slots = hidden.gather(1, positions).nonzero(as_tuple=True)
        truth, n_slots = ids[hidden].long(), logits.shape[1]
        places = torch.cat([rows * n_slots + slots, (rows + 1) * n_slots - 1])
        weights = torch.full(places.shape, 1 / len(truth), device=self._device)
        return CrossEntropy.apply(logits.flatten(0, 1), places, truth.repeat(2), weights)  # type: ignore[no-any-return]

    def _validation_error(self) -> float:
        with self._checking():
            losses = [nats for _, nats in self._network.losses(self._held, self._held_mask)]
        return float(np.concatenate(losses).mean())

    def has_diverged(self, error: float, first_error: float) -> bool:
        return not error < 2 * first_error + 1


class StreamedCloze(Cloze):
    """A row from the trainer is a padded row of ids. `batches` only stands in for a batch of empty rows."""

    window: int

    def prepare(self, values: Matrix) -> Array:
        batch = Documents.read(Rows.of(values), LARGEST_VOCABULARY).windows(self.window)
        batch = batch if len(batch) else self._batches[0]
        return batch.matrix(batch.ids, PADDING)


def default_widths(kind: str, n_tokens: int, n_codes: int | None) -> tuple[int, ...]:
    width, depth = 64 if n_tokens < 50_000 else 128, 1 if kind == "lstm" else 2
    return (max(width, 32 * math.ceil((n_codes or 0) / depth / 32)),) * depth


def train_on_tokens(
    network: TokenNetwork, windows: Documents, mask_rate: float | None, training: Training, workers: Workers
) -> list[Record]:
    mask_rate, mean_length = mask_rate or _MASK_RATE, windows.lengths.mean()
    groups = windows.find_duplicate_groups()
    order = generator_for(training.seed).permutation(np.unique(groups))
    n_held = min(len(order) // 10, math.ceil(_MOST_HELD_TOKENS / mean_length))
    copies = np.flatnonzero((groups != np.arange(len(groups))) & ~np.isin(groups, order[:n_held]))
    rest, held = windows.only(np.append(order[n_held:], copies)), windows.only(order[: n_held or None])

    n_tokens = int(rest.lengths.sum())
    size = (
        training.batch_size * mean_length
        if training.batch_size
        else min(max(n_tokens / 16, 256), _MOST_TOKENS)
    )
    batches = rest.by_length(int(size))
    training, pace = _paced(network, mask_rate, replace(training, batch_size=1), size, len(batches), workers)
    numbers = Rows.of(np.arange(len(batches))[:, None], workers=workers)
    return training.run(
        network,
        pace,
        numbers,
        lambda optimiser: Cloze(network, batches, held, mask_rate, optimiser, training.seed),
    )[0]


def train_on_stream(
    network: TokenNetwork,
    known: Documents,
    mask_rate: float | None,
    training: Training,
    rows: Rows,
    tokens_per_row: float,
    window: int,
) -> list[Record]:
    """Train on rows that stay on disk, and validate on some of the `known` windows, which they lack."""
    rate, order = mask_rate or _MASK_RATE, generator_for(training.seed).permutation(len(known))
    held = known.only(order[: math.ceil(_MOST_HELD_TOKENS / known.lengths.mean())])
    batch = min(training.batch_size or max(1, round(_MOST_TOKENS / tokens_per_row)), rows.shape[0])
    training, size = replace(training, batch_size=batch), batch * tokens_per_row
    training, pace = _paced(network, rate, training, size, rows.shape[0] / batch, rows.workers)

    def task(optimiser: AdamW) -> Cloze:
        cloze = StreamedCloze(network, held.by_length(int(size))[:1], held, rate, optimiser, training.seed)
        cloze.window, cloze.n_checked = window, math.ceil(held.lengths.sum() / tokens_per_row)
        return cloze

    return training.run(network, pace, rows, task)[0]


def _paced(
    network: TokenNetwork,
    mask_rate: float,
    training: Training,
    size: float,
    n_batches: float,
    workers: Workers,
) -> tuple[Training, Pace]:
    """For an epoch of `n_batches` batches, each of `size` tokens."""
    in_layers = sum(weights.numel() for weights in network.layers.parameters())
    products = int(size * (in_layers + mask_rate * network.embeddings.numel()))
    if training.max_epochs is None and training.max_time is None:
        n_steps = max(_FEWEST_STEPS, min(_DEFAULT_EPOCHS * n_batches, _DEFAULT_OPERATIONS / (6 * products)))
        training = replace(training, max_epochs=n_steps * workers.size / n_batches)
    rate, per_row = 0.005 * math.sqrt(128 / network.width), products // (training.batch_size or 1)
    return training, Pace(rate, 0.1, 1, max(100, 4 * n_batches), per_row)
