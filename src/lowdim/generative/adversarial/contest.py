"""The task of training a generator G against a discriminator D (Goodfellow et al. 2014).

    D lowers  softplus(-D(real)) + softplus(D(fake)) + penalty * |grad D|^2 at both
    G lowers  softplus(-D(fake))

The penalty makes the game converge (Mescheder et al. 2018), and is applied only every few steps (Karras
et al. 2020). Users get a moving average of G's weights. Fakes are given the real rows' gaps, so that D
cannot tell them by those (Bora et al. 2018).
"""

import copy
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from lowdim.core.types import Array, Matrix
from lowdim.generative.adversarial.critic import Critic
from lowdim.generative.adversarial.distance import Distance
from lowdim.generative.adversarial.generator import Generator
from lowdim.generative.adversarial.space import Space
from lowdim.neural.training.optimiser import AdamW

_STEPS_PER_PENALTY = 8
_AVERAGED_SHARE = 0.05  # of the steps so far
_LEAST_CHECKED = 1000  # samples
_CELLS_AT_ONCE = 2**17
_HANDICAP = 0.5
_REAL_GAIN = 0.1


class Contest:
    """The validation error is the `Distance` from held-out rows, raised by half of the plan's share left.

    No such statistic sees all that training improves, and each has noise. With the handicap, earlier
    weights are kept only if they were clearly better.
    """

    def __init__(
        self,
        generator: Generator,
        critic: Critic,
        optimiser_for: Callable[[nn.Module], AdamW],
        space: Space,
        held: Array,
        penalty: float,
        seed: int,
    ) -> None:
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.average.mixed_precision = False
        self._maker, self._critic, self._space, self._seed = generator, critic, space, seed
        self._maker_optimiser, self._critic_optimiser = optimiser_for(generator), optimiser_for(critic)
        self._workers, self._device = self._maker_optimiser.workers, generator.grain.device
        self._generator = np.random.default_rng((seed, self._workers.rank))
        self._penalty = _STEPS_PER_PENALTY * penalty * float(generator.grain) ** 2

        self._all = nn.ModuleDict({"generator": generator, "average": self.average, "critic": critic})
        self._n_steps, self._done = torch.zeros((), dtype=torch.int64), torch.zeros((), dtype=torch.float64)
        self._all.register_buffer("n_steps", self._n_steps)
        self._all.register_buffer("done", self._done)

        real = torch.from_numpy(held).to(self._device)
        self._distance = Distance(real, space.layout.picture, float(generator.grain), seed)
        self._n_held, self._at_once = len(held), max(1, _CELLS_AT_ONCE // held.shape[1])
        self._n_repeats = max(1, min(_LEAST_CHECKED // len(held), 2**20 // held.size, 10))
        self.n_checked = self._n_repeats * len(held)

    def step(self, batch: Matrix, rate: float, done: float) -> float:
        real = torch.from_numpy(self._space.stored_points(batch)).to(self._device)
        fake = self._maker.draw(len(real), self._generator)
        if (gaps := real.isnan()).any():
            real, fake = real.masked_fill(gaps, 0), fake.masked_fill(gaps, 0)
        self._critic_optimiser.descend(self._critic_loss(real, fake.detach()), rate)
        loss = self._maker_optimiser.descend(softplus(-self._critic(fake)).mean(), rate)

        self._n_steps += 1
        self._done.fill_(done)
        share = 1 / (1 + _AVERAGED_SHARE * int(self._n_steps))
        for kept, latest in zip(self.average.parameters(), self._maker.parameters(), strict=True):
            kept.lerp_(latest.detach(), share)
        return loss

    def _critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        is_penalised = bool(self._penalty) and int(self._n_steps) % _STEPS_PER_PENALTY == 0
        points = torch.cat([real, fake]).requires_grad_(is_penalised)
        scores = self._critic(points)
        loss = (softplus(-scores[: len(real)]) + softplus(scores[len(real) :])).mean()
        if not is_penalised:
            return loss
        (slopes,) = torch.autograd.grad(scores.sum(), points, create_graph=True)
        return loss + self._penalty * slopes.square().sum(dim=1).mean()

    @torch.no_grad()
    def validate(self) -> float:
        draws = np.random.default_rng((self._seed, 0, 0))  # the same at each check, so that they compare
        counts = np.diff([*range(0, self.n_checked, self._at_once), self.n_checked])
        samples = torch.cat([self.average.draw(count, draws) for count in counts])
        distance = np.mean([self._distance(part) for part in samples.split(self._n_held)])
        return self._workers.decide(float(distance) * (1 + _HANDICAP * (1 - float(self._done))))

    def is_real_gain(self, error: float, earlier_error: float) -> bool:
        return error < (1 - _REAL_GAIN) * earlier_error

    def has_diverged(self, error: float, first_error: float) -> bool:
        # The game may wander far from a good start before it settles.
        return not error < max(4 * first_error, 4)

    def state_dict(self) -> Mapping[str, Tensor]:
        return self._all.state_dict()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._all.load_state_dict(state)
        self._maker_optimiser.reset()
        self._critic_optimiser.reset()
