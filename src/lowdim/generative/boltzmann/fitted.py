"""A trained machine at work: codes, samples and likelihoods."""

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from lowdim.core.estimator import derived
from lowdim.core.progress import Progress
from lowdim.core.settings import check_count
from lowdim.core.sources import dense
from lowdim.core.types import Array, Matrix
from lowdim.generative.boltzmann import partition
from lowdim.generative.boltzmann.jumps import Guided
from lowdim.generative.boltzmann.machine import TENSORS, Machine
from lowdim.generative.boltzmann.noise import FreshNoise, Noise
from lowdim.generative.boltzmann.partition import LogPartition
from lowdim.generative.boltzmann.units import BINARY
from lowdim.generative.boltzmann.visible import Visible
from lowdim.neural.random_codes import RandomCodes

MEAN_FIELD_ROUNDS = 25
_MOST_ENUMERATED_CELLS = 2**24
_TEMPERATURES = (1000, 4000, 16_000)
_AGREEMENT = 0.3  # nats


class Fitted(RandomCodes[Machine]):
    visible_: Visible
    weights_: dict[str, Array]
    chains_: Array  # states of y, eight to a byte

    @abstractmethod
    def _code_of(self, x: Tensor, y_fields: Tensor) -> Tensor:
        """The top layer's means."""

    def _states(self, values: Matrix, dtype: Any = np.float32) -> Array:
        if values.dtype.kind != "f":
            values = values.astype(np.result_type(values.dtype, np.float32))
        return self.visible_.states(self.layout_.numeric_view(values), dtype)

    def _assembled(self, dtype: torch.dtype) -> Machine:
        tensors = {name: torch.tensor(self.weights_[name], dtype=dtype) for name in TENSORS}
        return Machine(**tensors, units=self.visible_.units)

    @derived
    def _chains(self) -> Tensor:
        return torch.tensor(
            np.unpackbits(self.chains_, axis=1, count=len(self._single.y_bias)), dtype=torch.float32
        )

    def _encode(self, values: Matrix) -> Array:
        return self._encode_view(self.layout_.numeric_view(values))

    def _encode_view(self, view: Matrix) -> Array:
        view = dense(view)
        states = torch.from_numpy(self.visible_.states(view, view.dtype))
        codes = self._code_of(*self._network_for(view).infer(states, MEAN_FIELD_ROUNDS)).numpy()
        codes[np.isinf(view).any(axis=1)] = np.nan  # which a sigmoid would hide
        return codes

    def _code_moments(self, view: Matrix) -> Array:
        means = self._encode_view(view)
        return np.stack([means, np.sqrt(means * (1 - means))], axis=1)

    def _draw_codes(self, view: Matrix, generator: np.random.Generator) -> Array:
        means = self._encode_view(view)
        return np.asarray(generator.random(means.shape) < means, means.dtype)

    def _rows_below(self, first: Tensor, generator: np.random.Generator | None = None) -> Array:
        """The mean rows, or with a generator random ones, for these states of the first hidden layer."""
        machine, count = self._network_for(first.numpy()), len(self.mean_)
        fields = torch.addmm(machine.x_bias[:count], first, machine.weights[:count, : first.shape[1]].T)
        states = (
            machine.units.mean(fields)
            if generator is None
            else machine.units.draw(fields, FreshNoise(generator))
        )
        return self.visible_.view(states.numpy())

    @property
    @abstractmethod
    def _n_first(self) -> int: ...

    @property
    def components_(self) -> Array:
        """The weights of the first hidden layer, a row per unit."""
        self._require_fitted()
        return np.asarray(self.weights_["weights"][self.visible_.order.argsort(), : self._n_first].T)

    def sample(self, n: int = 1, random_state: Any = None, *, noise: bool = True) -> Array:
        """Rows from the machine's distribution. Without `noise`, each is the mean given its hidden units."""
        generator, step = self._generator(random_state), self._rows_per_block()
        hidden = self._hidden_samples(check_count("n", n), generator)[:, : self._n_first]
        rows = [self._rows_below(part.double(), generator if noise else None) for part in hidden.split(step)]
        return self._shaped_as_fitted(np.concatenate(rows))

    def _hidden_samples(self, n: int, generator: np.random.Generator) -> Tensor:
        """States of y: exact for a small machine, and otherwise from the chains that training left."""
        machine = self._single
        if partition.is_enumerable(machine, _MOST_ENUMERATED_CELLS):
            states, log_weights = partition.enumerated(self._double)
            return states.bool()[generator.choice(len(states), n, p=log_weights.softmax(0).numpy())]
        width = sum(machine.weights.shape)
        y = self._chains[
            np.resize(generator.permutation(len(self._chains)), min(n, max(1024, 2**18 // width)))
        ]
        n_sweeps = int(np.clip(2e10 / (n * machine.weights.numel()), 20, 200))
        noise, guided, drawn = Noise(generator), Guided(machine, self._chains[:256]), []
        with Progress("Sampling", self.verbose) as progress:
            for start in range(0, n, len(y)):
                y = y[: n - start]
                for _ in range(n_sweeps // 10):
                    x = guided.jump(machine.units.draw(machine.x_fields(y), noise), noise)
                    y = machine.sweep(BINARY.draw(machine.y_fields(x), noise), 8, noise)
                drawn.append(y.bool())
                progress.update(start / n)
        return torch.cat(drawn)

    def log_partition(
        self, n_temperatures: int | None = None, n_chains: int = 100, random_state: Any = None
    ) -> LogPartition:
        """log Z by annealed importance sampling, `forward` and in `reverse`.

        Without `n_temperatures`, it takes more and more until the two agree within 0.3 nat.
        """
        generator, machine = self._generator(random_state), self._single
        counts = _TEMPERATURES if n_temperatures is None else [check_count("n_temperatures", n_temperatures)]
        y, noise = (
            self._hidden_samples(check_count("n_chains", n_chains), generator).float(),
            Noise(generator),
        )
        for count in counts:
            found = []
            for reverse, sign in ((False, 1), (True, -1)):
                with Progress(
                    f"Annealing {'back' if reverse else 'forward'} in {count:,} steps", self.verbose
                ) as progress:
                    estimates = partition.anneal(
                        machine, y, count, noise, reverse=reverse, report=progress.update
                    )[0]
                found.append(sign * partition.log_mean_exp(sign * estimates))
            # With widely spread chains, the two can agree by chance.
            if abs(found[0] - found[1]) < _AGREEMENT and estimates.std() < 1.5:
                break
        if n_temperatures is None and not abs(found[0] - found[1]) < 1:
            warnings.warn(
                f"Forward and reverse annealing differ by {abs(found[0] - found[1]):.2g} nats, so the "
                "likelihood is that uncertain. Give a larger n_temperatures.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return LogPartition(*found)

    @derived
    def _log_partition(self) -> float:
        if partition.is_enumerable(self._single, _MOST_ENUMERATED_CELLS):
            return float(partition.enumerated(self._double)[1].logsumexp(0))
        return max(self.log_partition())

    def log_likelihood(
        self, X: Any, *, log_partition: float | None = None, random_state: Any = None
    ) -> Array:
        """log p(x) of each row in nats: a lower bound for a DBM, and for a row with missing cells.

        Unless it is given, log Z is found once: exactly for a small machine, and otherwise as the larger of
        `log_partition()`. Values between a binary unit's two are binarised at random.
        """
        generator = self._generator(random_state)

        def bounds(values: Matrix) -> Array:
            seen, log_scales = self._seen(values, generator)
            return np.asarray((self._double.log_bounds(seen, MEAN_FIELD_ROUNDS) - log_scales).numpy())

        return self._per_block(X, bounds) - (self._log_partition if log_partition is None else log_partition)

    def _seen(self, values: Matrix, generator: np.random.Generator) -> tuple[Tensor, Tensor]:
        """States of the visible units, and for each row what their scaling adds to its log density."""
        states, units = self._states(values, np.float64), self.visible_.units
        shares = states[:, units.n_before_binary :]
        np.ceil(shares - generator.random(shares.shape), out=shares)
        log_scales = ~np.isnan(states[:, : units.n_gaussian]) @ np.log(
            self.visible_.scale[: units.n_gaussian]
        )
        return torch.from_numpy(states), torch.from_numpy(log_scales)
