"""Training the stages, in turn or together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from lowdim.core.errors import InputError
from lowdim.core.rows import Rows
from lowdim.core.snapshots import Changing
from lowdim.core.types import Array, Matrix
from lowdim.core.workers import ALONE
from lowdim.independent.deep.buffers import Spares, blank
from lowdim.independent.deep.filters import Slab
from lowdim.independent.deep.memory import MOST_COPIED, usual_batch
from lowdim.independent.deep.network import Network
from lowdim.independent.deep.regions import joined_team
from lowdim.independent.deep.retina import Retina
from lowdim.independent.deep.stages import LocalStage
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.optimiser import AdamW
from lowdim.neural.training.sizing import Pace
from lowdim.neural.training.trainer import Record

_RATE = 0.3  # of the typical size of a weight
_STRETCH = 0.25  # of the steps that an autoencoder would take
# The share of a run over which sparsity sets in. Random filters respond so weakly that it would erase them.
_EASING = 0.2
_DRIFT = 0.5  # the share of a batch's mean by which a centre follows it
# At full weight, a stage pays the one below it to pass on nothing, which is easy to reconstruct.
_COUPLING = 0.02
_CELLS_AT_ONCE = 2**19  # so that the retina works in the cache, on images that fill vectors of 16


def pace_of(stages: Sequence[LocalStage], n_regions: int) -> Pace:
    """The objective is measured on training rows, so the last weights are kept and nothing stops early."""
    batch, n_weights = max(1, usual_batch(stages) // n_regions), sum(stage.n_weights for stage in stages)
    return Pace(_RATE, 0, batch, math.inf, n_weights, False, _STRETCH, slack=math.inf)


class _Optimisers(Changing):
    """One for each slab, so that no more than a slab's gradient is ever held."""

    def __init__(self, slabs: Sequence[Slab], training: Training, pace: Pace) -> None:
        self._pairs = [(slab, self._for(slab, training, pace)) for slab in slabs]
        # A checkpoint holds attributes.
        vars(self).update({f"slab_{at}": optimiser for at, (_, optimiser) in enumerate(self._pairs)})
        self.of = dict(self._pairs).__getitem__

    @staticmethod
    def _for(slab: Slab, training: Training, pace: Pace) -> AdamW:
        rate = pace.rate / math.sqrt(max(slab.weights.shape[1:]))
        return training.optimiser(slab, replace(pace, rate=rate), ALONE)

    def reset(self) -> None:
        for _, optimiser in self._pairs:
            optimiser.reset()


@dataclass(frozen=True)
class Material:
    network: Network
    retina: Retina
    checked: Matrix  # the same rows on every worker

    def maps(self, values: Matrix) -> Tensor:
        weights, n_images = self.network.layers[0].weights, values.shape[0]
        maps = blank(weights, (*self.retina.shape, n_images))
        step = 16 * max(1, _CELLS_AT_ONCE // (16 * values.shape[1])) if weights.is_cpu else n_images
        for start in range(0, n_images, step):
            rows = self.retina.standardised(values[start : start + step]).to(weights.device)
            maps[..., start : start + step] = self.retina.maps(rows)
        return maps


class Learning:
    """The task of lowering the cost of some stages. Those below them stay as they are."""

    def __init__(self, material: Material, trained: range, training: Training, pace: Pace) -> None:
        self._material, self._network, self._trained = material, material.network, trained
        layers = self._network.layers[trained.start : trained.stop]
        self._module = nn.ModuleList(layers)
        self._optimisers = _Optimisers([slab for layer in layers for slab in layer.slabs], training, pace)
        self._keeps_copy = sum(layer.stage.n_weights for layer in layers) <= MOST_COPIED
        self.n_checked = material.checked.shape[0]
        self._spares = Spares()

    def step(self, batch: Matrix, rate: float, done: float) -> float:
        def learn(slab: Slab, gradient: Tensor) -> None:
            self._optimisers.of(slab).apply({slab.weights: gradient}, torch.zeros(()), rate)

        network = self._network
        with self._spares.in_use():
            band = network.team.deal(self._material.maps(batch), network.layers[0].split.read)
            return network.descend(band, self._trained, learn, min(1, done / _EASING), _DRIFT, _COUPLING)

    def validate(self) -> float:
        """It also calibrates the stages below the last."""
        self._spares = Spares()  # its maps are of other sizes, and must not come on top of a step's
        with Spares().in_use():
            band = self._network.band_of(self._material.maps(self._material.checked))
            return self._network.cost(band, self._trained, calibrates=True)

    def is_real_gain(self, error: float, earlier_error: float) -> bool:
        return error < earlier_error

    def has_diverged(self, error: float, first_error: float) -> bool:
        return not error < 4 * first_error

    def state_dict(self) -> Mapping[str, Tensor]:
        return self._module.state_dict() if self._keeps_copy else {}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        if self._keeps_copy:
            self._module.load_state_dict(state)
            self._optimisers.reset()
            return
        sums = torch.stack([layer.weights.sum() for layer in self._network.layers])
        if not math.isfinite(self._network.team.total(sums.sum())):
            raise InputError(
                "Training diverged, and the network is too large to go back. Lower learning_rate."
            )


@dataclass(frozen=True)
class Problem:
    stages: Sequence[LocalStage]
    retina: Retina
    checked: Matrix
    pooling_weight: float | None
    n_regions: int
    is_joint: bool


def learn_weights(
    problem: Problem, rows: Rows, training: Training
) -> tuple[list[dict[str, Array]], list[list[Record]]]:
    """All the weights, on every worker, and the history of each run of the trainer."""
    stages, histories = problem.stages, []
    setup = training.setup(pace_of(stages, problem.n_regions), rows)
    runs = [range(len(stages))] if problem.is_joint else [range(at, at + 1) for at in range(len(stages))]
    with joined_team(rows.workers, problem.n_regions) as team:
        network = Network.untrained(stages, team, problem.pooling_weight, training.seed, setup.device)
        material = Material(network, problem.retina, problem.checked)
        for at, trained in enumerate(runs):
            # A stage also pays for the responses of those below it.
            part = training.part((at + 2) / sum(range(at + 2, len(runs) + 2)))
            histories.append(part.drive(Learning(material, trained, part, setup.pace), setup, rows))
        return network.gathered(), histories
