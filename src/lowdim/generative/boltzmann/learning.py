"""Maximum likelihood for a machine: the data's statistics less those of Gibbs chains.

The chains persist (Tieleman 2008) or start from each batch (Hinton 2002). Units are centred on their means
(Montavon and Müller 2012). Persistent chains also jump between the data's modes, so each gets the right mass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.core.types import Array, Matrix
from lowdim.generative.boltzmann import partition
from lowdim.generative.boltzmann.jumps import Guided
from lowdim.generative.boltzmann.machine import Machine
from lowdim.generative.boltzmann.noise import Noise
from lowdim.generative.boltzmann.units import BINARY
from lowdim.neural.training.optimiser import AdamW

_MEAN_FIELD_ROUNDS = 6
_STEPS_BETWEEN_CENTRINGS = 8
_CHECK_CHAINS, _CHECK_TEMPERATURES, _CHECK_PROPOSALS = 32, 100, 1024


class Centred(nn.Module):
    """A machine's parameters as they are learned, the noise of its Gaussian units, and its chains."""

    x_mean: Tensor
    y_mean: Tensor
    log_noise_limits: Tensor
    links: Tensor | None
    chains: Tensor

    def __init__(
        self, start: Machine, chains: Tensor, noise: Array, limits: Array, links: Tensor | None
    ) -> None:
        super().__init__()
        self.units = start.units
        self.weights = nn.Parameter(start.weights.clone())
        self.x_field = nn.Parameter(start.x_fields(start.y_mean[None])[0])
        self.y_field = nn.Parameter(start.y_fields(start.x_mean[None])[0])
        self.log_noise = nn.Parameter(torch.tensor(noise).log().float())
        for name in ("x_mean", "y_mean"):
            self.register_buffer(name, getattr(start, name).clone())
        self.register_buffer("log_noise_limits", torch.tensor(limits).log().float(), persistent=False)
        self.register_buffer("links", links, persistent=False)  # which weights exist, if not all do
        self.register_buffer("chains", chains)

    def machine(self) -> Machine:
        weights = self.weights.detach()
        x_bias = self.x_field.detach().addmv(weights, self.y_mean, alpha=-1)
        y_bias = self.y_field.detach().addmv(weights.T, self.x_mean, alpha=-1)
        return Machine(weights, x_bias, y_bias, self.x_mean, self.y_mean, self.units)

    def recentre(self, x_shift: Tensor, y_shift: Tensor) -> None:
        """Move the means, and leave the distribution as it is."""
        self.x_field.add_(self.weights @ y_shift)
        self.y_field.add_(x_shift @ self.weights)
        self.x_mean += x_shift
        self.y_mean += y_shift

    def y_of_chains(self, count: int, noise: Noise) -> Tensor:
        ids = torch.arange(count) % len(self.chains)
        return BINARY.draw(self.machine().y_fields(self.chains[ids]), noise)


@dataclass
class Contrast:
    """The task. Its validation error is the held-out negative log-likelihood per row, roughly estimated."""

    module: Centred
    optimiser: AdamW
    states_of: Callable[[Matrix], Array]  # of stored rows
    held: Array
    n_sweeps: int
    is_persistent: bool
    is_mixed: bool
    seed: int

    def __post_init__(self) -> None:
        self._generator = np.random.default_rng((self.seed, self.optimiser.workers.rank))
        self._dtype = torch.bfloat16 if self.is_mixed else torch.float32
        self._n_steps = 0
        self._next_jump = 0
        self.n_checked = len(self.held) + 4 * _CHECK_CHAINS * _CHECK_TEMPERATURES // (2 + self.n_sweeps)

    def _seen(self, states: Array, noise: Noise) -> Tensor:
        """Gaussian units are scaled, and binary ones are drawn with the value given as their mean."""
        seen, units = torch.from_numpy(states).to(self.module.weights.device), self.module.units
        seen[:, : units.n_gaussian] /= self.module.log_noise.exp()
        shares = seen[:, units.n_before_binary :]
        shares.sub_(noise.like(shares, "uniform")).ceil_()  # which leaves NaN as it is
        return seen

    @torch.no_grad()
    def step(self, batch: Matrix, rate: float, done: float) -> float:
        module, noise = self.module, Noise(self._generator)
        machine, seen = module.machine().to(self._dtype), self._seen(self.states_of(batch), noise)
        x, y_fields = machine.infer(seen.to(self._dtype), _MEAN_FIELD_ROUNDS)
        y = y_fields.sigmoid()
        chains, chain_fields = self._advance(machine, y_fields, noise)

        # Each gradient is a weighted sum over the rows and the chains.
        shares = torch.cat(
            [seen.new_full((len(x),), -1 / len(x)), seen.new_full((len(chains),), 1 / len(chains))]
        )
        shares = shares.to(self._dtype)
        x_gaps = torch.cat([x, chains]).sub_(machine.x_mean)
        y_gaps = torch.cat([y, chain_fields.sigmoid_()]).sub_(machine.y_mean).mul_(shares[:, None])
        of_weights = (x_gaps.T @ y_gaps).float()
        gradients = {
            module.weights: of_weights if module.links is None else of_weights.mul_(module.links),
            module.x_field: (shares @ x_gaps).float(),
            module.y_field: y_gaps.sum(dim=0).float(),
            module.log_noise: self._of_log_noise(machine, seen, y),
        }
        # Equal statistics are the goal, and their distance shows at once if the machine has blown up.
        loss = self.optimiser.apply(gradients, gradients[module.x_field].norm(), rate)
        module.log_noise.clamp_(*module.log_noise_limits)
        if self._n_steps % _STEPS_BETWEEN_CENTRINGS == 0:
            self._recentre(x, y)
        self._n_steps += 1
        return loss

    def _advance(self, machine: Machine, data_fields: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Move the chains on, and give their x and the fields of their y."""
        if self.is_persistent and self._n_steps >= self._next_jump:
            self._jump(data_fields, noise)
        fields = machine.y_fields(self.module.chains.to(self._dtype)) if self.is_persistent else data_fields
        y = machine.sweep(BINARY.draw(fields, noise), self.n_sweeps - 1, noise)
        chains = machine.units.draw(machine.x_fields(y), noise)
        self.module.chains.copy_(chains)
        return chains, machine.y_fields(chains)

    def _jump(self, data_fields: Tensor, noise: Noise) -> None:
        """Few jumps succeed where the rows are rich in detail, and then few are tried."""
        chains, guides = self.module.chains, BINARY.draw(data_fields.clone(), noise).float()
        moved = Guided(self.module.machine(), guides).jump(chains, noise)
        has_helped = bool((moved != chains).any(dim=1).sum() > 0.02 * len(chains))
        chains.copy_(moved)
        self._next_jump = self._n_steps + (2 if has_helped else 32)

    def _of_log_noise(self, machine: Machine, seen: Tensor, y: Tensor) -> Tensor:
        """Z does not depend on the noise, so this gradient needs no chains."""
        count = machine.units.n_gaussian
        fields = torch.addmm(machine.x_bias[:count], y, machine.weights[:count].T)
        return (1 + seen[:, :count] * (fields - seen[:, :count])).nansum(dim=0) / len(seen)

    def _recentre(self, x: Tensor, y: Tensor) -> None:
        module, workers = self.module, self.optimiser.workers
        means = torch.cat([x.float().mean(dim=0), y.float().mean(dim=0)])
        means = torch.from_numpy(workers.sum(means.cpu().numpy())).to(means) / workers.size
        x_shift = 0.1 * (means[: x.shape[1]] - module.x_mean)
        x_shift[: self.held.shape[1]] = 0  # the visible units' means are known
        module.recentre(x_shift, 0.1 * (means[x.shape[1] :] - module.y_mean))

    @torch.no_grad()
    def validate(self) -> float:
        machine, noise = self.module.machine(), Noise(np.random.default_rng(self.seed))
        seen = self._seen(self.held.copy(), noise)
        scaling = (seen[:, : machine.units.n_gaussian] * 0 + self.module.log_noise).nansum(dim=1)
        bound = (machine.log_bounds(seen, _MEAN_FIELD_ROUNDS) - scaling).mean()
        return self.optimiser.workers.decide(self._log_partition(machine, seen, noise) - float(bound))

    def _log_partition(self, machine: Machine, seen: Tensor, noise: Noise) -> float:
        if partition.is_enumerable(machine, 2**20):
            return float(partition.enumerated(machine)[1].logsumexp(0))
        y = self.module.y_of_chains(len(self.module.chains), noise)
        # States from the data catch a machine whose chains have missed where its mass lies.
        of_data = BINARY.draw(machine.infer(seen[: len(y)], _MEAN_FIELD_ROUNDS)[1], noise)
        guided = Guided(machine, torch.cat([y, machine.sweep(of_data, 1, noise)]))
        ratios = guided.log_ratios(guided.draw(_CHECK_PROPOSALS, noise))
        sampled = partition.log_mean_exp(ratios)
        if 1 / ratios.softmax(0).square().sum() > _CHECK_CHAINS:  # the effective size of the sample
            return sampled
        y, of_data = y[:_CHECK_CHAINS], of_data[:_CHECK_CHAINS]
        forward = partition.anneal(machine, y, _CHECK_TEMPERATURES, noise, reverse=False)[0].mean()
        back = partition.anneal(machine, torch.cat([y, of_data]), _CHECK_TEMPERATURES, noise, reverse=True)[0]
        from_chains, from_data = back[: len(y)].mean(), back[len(y) :].mean()
        # Short runs err by about as much in each direction, unless they miss a mode. That would flatter
        # just the worst machines, so the sampled figure, which is seldom too high, is a floor.
        return max(sampled, float(max(from_chains, from_data - 1) - (from_chains - forward) / 2))

    def is_real_gain(self, error: float, earlier_error: float) -> bool:
        return True  # most of the gain shows only as the rate falls, so only overfitting ends a fit early

    def has_diverged(self, error: float, first_error: float) -> bool:
        return not error < first_error + 4 * self.held.shape[1]

    def state_dict(self) -> Mapping[str, Tensor]:
        return self.module.state_dict()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.module.load_state_dict(state)
        self.optimiser.reset()
