"""The settings and the fit that the RBM and the DBM share."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lowdim.core.errors import InputError
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count
from lowdim.core.types import Array
from lowdim.generative.boltzmann import partition
from lowdim.generative.boltzmann.fitted import Fitted
from lowdim.generative.boltzmann.learning import Centred, Contrast
from lowdim.generative.boltzmann.machine import TENSORS, Machine
from lowdim.generative.boltzmann.noise import Noise
from lowdim.generative.boltzmann.visible import Visible
from lowdim.neural.base import refuse_one_row
from lowdim.neural.linear_start import LinearStart
from lowdim.neural.parts.columns import Columns
from lowdim.neural.training import sizing
from lowdim.neural.training.fitting import Training

_GIBBS_STEPS = 3
_N_KEPT_CHAINS = 1024
_MOST_WEIGHTS = 2**28


@dataclass(eq=False, repr=False)
class BoltzmannMachine(Fitted):
    n_components: int | None = None
    _: KW_ONLY
    visible: str = "auto"
    n_gibbs_steps: int | None = None
    max_epochs: float | None = None
    max_time: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    _excludes_norm_outliers = True

    def _begin(self, rows: Rows) -> Training:
        training = Training.of(self, rows)
        refuse_one_row(self, rows)
        check_choice("visible", self.visible, ("auto", "binary", "gaussian"))
        for name in ("n_components", "n_gibbs_steps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        return training

    def _measure_columns(self, rows: Rows, training: Training) -> None:
        pca = LinearStart.fit(rows, 1, training, is_read=False).pca
        self.mean_ = pca.mean_
        self.visible_ = Visible.of(Columns.of(rows, example_rows(rows), pca, 1), rows, self.visible)

    def _train(
        self,
        rows: Rows,
        training: Training,
        start: Machine,
        noise: Array,
        limits: Array,
        *,
        links: Tensor | None = None,
        is_persistent: bool = True,
        rate_share: float = 1,
        n_temperatures: int = 3,
    ) -> None:
        """The visible units' scales are to be multiplied by `noise`, which stays within `limits`.

        The chains reach the start by annealing in `n_temperatures` steps. Independent units need few.
        """
        rest, held = sizing.validation_split(rows, len(self.mean_), training.seed)
        n_sweeps = self.n_gibbs_steps or _GIBBS_STEPS
        pace = sizing.boltzmann_pace(len(start.x_bias), len(start.y_bias), n_sweeps)
        pace = replace(
            pace,
            rate=pace.rate * rate_share,
            bears_rounding=not start.units.n_before_binary,
            # Gaussian units' weights must grow as their noise shrinks, and each waits for the other.
            stretch=2 if start.units.n_gaussian else 1,
            # Masses are right only once the rate has fallen, which a few held-out rows cannot see.
            slack=pace.slack + 5 / math.sqrt(held.shape[0]),
        )
        setup = training.setup(pace, rest)
        pace = sizing.slowed_for_length(pace, setup.batch, setup.max_steps, training.rough_time)
        generator = np.random.default_rng((training.seed, rows.workers.rank))
        n_chains = max(setup.batch, 128) if is_persistent else setup.batch
        with torch.inference_mode(False):
            y = start.y_mean.repeat(n_chains, 1)
            y = partition.anneal(start, y, n_temperatures, Noise(generator), reverse=False)[1]
            chains = start.units.draw(start.x_fields(y), Noise(generator))
            module = Centred(start, chains, noise, limits, links).to(setup.device)
            optimiser, checked = training.optimiser(module, pace, rows.workers), self._states(held.matrix())
            task = Contrast(
                module,
                optimiser,
                self._states,
                checked,
                n_sweeps,
                is_persistent,
                setup.is_mixed,
                training.seed,
            )
            self.history_ = training.drive(task, setup, rest)
            machine, chains = module.cpu().machine(), module.y_of_chains(_N_KEPT_CHAINS, Noise(generator))
        scale, n_gaussian = self.visible_.scale.copy(), self.visible_.n_gaussian
        for record in self.history_:  # in the data's own units
            record["validation_error"] += float(
                np.log(scale[:n_gaussian]) @ ~np.isnan(checked[:, :n_gaussian]).all(axis=0)
            )
        self.noise_ = module.log_noise.detach().exp().numpy().astype(float)
        scale[:n_gaussian] *= self.noise_
        self.visible_, self.n_iter_ = replace(self.visible_, scale=scale), int(self.history_[-1]["step"])
        self.weights_ = {name: getattr(machine, name).numpy() for name in TENSORS}
        if not is_persistent:  # those chains are the last batch's rows, a few steps on
            estimates, chains = partition.anneal(machine, chains[:256], 500, Noise(generator), reverse=False)
            chains = chains[
                partition.resampled(estimates / estimates.std().clamp(min=1), _N_KEPT_CHAINS, generator)
            ]
        self.chains_ = rows.workers.decide(np.packbits(chains.numpy() > 0, axis=1))
        self._cache_ = {}


def example_rows(rows: Rows) -> Rows:
    return rows.sample(min(2000, max(64, 2**22 // rows.shape[1])), 0)


def default_width(rows: Rows) -> int:
    """Hidden units: several for each column, where there are rows enough to learn them."""
    width = rows.layout.width or rows.shape[1]
    return int(np.clip(min(4 * width, rows.shape[0] // 8, 2**22 // width), 8, 500))


def check_size(widths: Sequence[int]) -> None:
    if (count := sum(widths[::2]) * sum(widths[1::2])) > _MOST_WEIGHTS:
        raise InputError(
            f"Layers of {list(widths)} units need {count:,} weights, and the limit is {_MOST_WEIGHTS:,}. "
            "Use fewer units or columns."
        )
