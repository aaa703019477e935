"""Classifying by fine-tuning: the encoder and a small head, trained on the labelled rows."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from torch import Tensor, nn
from torch.nn import functional

from lowdim.core.model_file import Saveable
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.jobs.labels import UNLABELLED, Labels
from lowdim.neural.chain import Chain
from lowdim.neural.stack import tunable_layers
from lowdim.neural.training import sizing
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.optimiser import AdamW
from lowdim.solvers.moments import typical_size

_HEAD_WIDTH = 256
_INPUT_DROPOUT, _DROPOUT = 0.2, 0.2
_SMOOTHING = 0.1
_FIRST_SHARE = 0.75  # of the time, for the run that leaves some labels out


@dataclass(frozen=True)
class Head(Saveable):
    """Two layers on the codes of a fine-tuned copy of the estimator, whose decoder no longer fits."""

    encoder: Any
    scale: float  # what the codes are divided by
    weights: dict[str, Array]
    sharpness: float

    @classmethod
    def fit(
        cls, rows: Rows, labels: Labels, groups: Array, estimator: Any, training: Training
    ) -> tuple[Self, Array]:
        """Also says which held-out labels it got right before learning them."""
        known = np.flatnonzero(labels.ids != UNLABELLED)
        labelled, targets = rows.take(known).source, labels.ids[known]
        encoder, generator = copy.deepcopy(estimator), np.random.default_rng(training.seed)
        layers, scales, inputs_of = tunable_layers(encoder)
        scale = typical_size(dense(encoder._codes(rows.sample(256, 0))))

        def batch_of(ids: Array) -> Array:
            values = labelled.take(ids.ravel()).astype(rows.dtype, copy=False)
            inputs = inputs_of(values) if layers else dense(encoder._encode(values)) / scale
            return np.concatenate([inputs, targets[ids.reshape(-1, 1)]], axis=1, dtype=np.float32)

        # Taking every fifth row, class by class, leaves each class some to learn from.
        order = np.lexsort((generator.random(len(known)), targets))
        held = order[1 :: max(5, len(known) // 3000)]
        training_indices = np.flatnonzero(~np.isin(groups[known], groups[known[held]]))
        step = min(1000, max(16, 2**22 // len(encoder.mean_)))
        sample = batch_of(generator.permutation(len(known))[:step])

        with torch.inference_mode(False), torch.enable_grad():
            chain = Chain(layers, [*scales[:-1], scales[-1] * scale]) if layers else None
            network = _Network(chain, sample[:, :-1], len(labels.classes), generator)
            pace = sizing.tuning_pace(network, len(known), sample.shape[1])

            def train(ids: Array, training: Training, pace: sizing.Pace) -> None:
                checked = batch_of(generator.permutation(ids)[:step])
                task = partial(_Classification, network, batch_of, checked, training.seed)
                training.run(network, pace, Rows.of(ids[:, None]), task)

            train(training_indices, training.part(_FIRST_SHARE), pace)
            with torch.no_grad():
                parts = (batch_of(ids)[:, :-1] for ids in np.split(held, range(step, len(held), step)))
                logits = torch.cat([network.cpu().eval()(torch.from_numpy(part)) for part in parts]).numpy()
            train(order, training.part(1), replace(pace, rate=pace.rate / 2, stretch=pace.stretch / 3))
        if chain:
            chain.hand_back(layers)
        weights = {name: values.cpu().numpy() for name, values in network.head.state_dict().items()}
        head = cls(encoder, scale, weights, _sharpness(logits, targets[held]))
        return head, logits.argmax(axis=1) == targets[held]

    def logits(self, rows: Rows, _: Any) -> Array:
        weights = {name: torch.tensor(values, dtype=torch.float64) for name, values in self.weights.items()}
        codes = torch.tensor(dense(self.encoder._codes(rows)) / self.scale, dtype=torch.float64)
        return np.asarray(_head(codes, weights, lambda values: values).numpy() * self.sharpness)


def _head(codes: Tensor, weights: Any, drop: Any) -> Tensor:
    inputs = (codes - weights["centre"]) * weights["scales"]
    hidden = functional.gelu(torch.addmm(weights["bias"], inputs, weights["first"]))
    return torch.addmm(weights["offsets"], drop(hidden), weights["second"])


class _Network(nn.Module):
    def __init__(
        self, chain: Chain | None, sample: Array, n_classes: int, generator: np.random.Generator
    ) -> None:
        super().__init__()
        self.chain, self.head, self._generator = chain, nn.Module(), generator
        with torch.no_grad():
            codes = chain.codes(torch.from_numpy(sample)) if chain else torch.from_numpy(sample)
        deviations, width = codes.std(dim=0), codes.shape[1]
        self.head.register_buffer("centre", codes.mean(dim=0))
        # A network's quiet unit may wake in training. A fixed code's small component is only in small units.
        floor = deviations.mean() / 2 if chain else deviations.max() * 1e-6
        self.head.register_buffer("scales", 1 / (deviations + floor).clamp(min=1e-12))
        first = generator.normal(scale=width**-0.5, size=(width, _HEAD_WIDTH))
        starts = {
            "first": first,
            "bias": np.zeros(_HEAD_WIDTH),
            "second": np.zeros((_HEAD_WIDTH, n_classes)),
            "offsets": np.zeros(n_classes),
        }
        for name, values in starts.items():
            self.head.register_parameter(name, nn.Parameter(torch.tensor(values, dtype=torch.float32)))

    def _drop(self, values: Tensor, share: float = _DROPOUT) -> Tensor:
        if not self.training:
            return values
        # Random bytes are several times quicker to draw than torch's own masks, and leave its seed alone.
        lots = self._generator.bit_generator.random_raw(-(-values.numel() // 8)).view(np.uint8)
        cut = round(256 * share)
        is_kept = torch.from_numpy(lots[: values.numel()] >= cut).to(values.device).view(values.shape)
        return values * (is_kept * (256 / (256 - cut)))

    def forward(self, inputs: Tensor) -> Tensor:
        # Among few columns, or components, each matters too much to be dropped.
        is_redundant = self.chain is not None and inputs.shape[1] > 128
        inputs = self._drop(inputs, _INPUT_DROPOUT) if is_redundant else inputs
        codes = self.chain.codes(inputs, self._drop) if self.chain else inputs
        return _head(codes, self.head.state_dict(keep_vars=True), self._drop)


class _Classification(Descent):
    """A batch holds the inputs and then the class. Checks use training rows, so they cost no label."""

    def __init__(
        self,
        network: _Network,
        batch_of: Callable[[Array], Array],
        checked: Array,
        seed: int,
        optimiser: AdamW,
    ) -> None:
        super().__init__(network, optimiser, seed)
        self._batch_of, self._checked, self.n_checked = batch_of, checked, len(checked)

    def prepare(self, values: Matrix) -> Array:
        return self._batch_of(values)

    def _loss(self, batch: Array, done: float) -> Tensor:
        rows = self._tensor(batch)
        return functional.cross_entropy(
            self._module(rows[:, :-1]), rows[:, -1].long(), label_smoothing=_SMOOTHING
        )

    def _validation_error(self) -> float:
        with self._checking():
            return float(self._loss(self._checked, 1))


def _sharpness(logits: Array, targets: Array) -> float:
    """The factor that best calibrates the logits (Guo et al. 2017), held near 1 if the rows are few."""

    def loss(log_factor: float) -> float:
        logs = log_softmax(logits * np.exp(log_factor), axis=1)
        return float(4 * log_factor**2 - logs[np.arange(len(targets)), targets].sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3)).x))
