"""The task of reconstructing rows from sparse codes, with atoms of unit length and dead units revived."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lowdim.core.sources import dense
from lowdim.core.types import Matrix
from lowdim.neural.assembly import Assembly
from lowdim.neural.parts.atoms import AtomNetwork, SparseCodes
from lowdim.neural.training.optimiser import AdamW
from lowdim.neural.training.reconstruction import Material, Reconstruction

_MISSED_FIRINGS = 200  # a unit is dead once an average unit would have fired this often
_STEPS_BETWEEN_REVIVALS = 8
_PULL, _STEPS_OF_PULL = 0.2, 300
_LAST_REVIVAL = 0.8  # of the plan: a later one would have no time to learn


class SparseCoding(Reconstruction):
    def __init__(self, assembly: Assembly, material: Material, optimiser: AdamW) -> None:
        super().__init__(assembly, material, optimiser)
        self._assembly, self._network = assembly, assembly.network
        sparsity: Any = assembly.bottleneck
        self._sparsity = sparsity
        n_codes, workers = sparsity.n_codes, optimiser.workers
        sparsity.workers = workers
        self._longest_idle = min(_MISSED_FIRINGS * n_codes / sparsity.n_active, 2 * material.rows.shape[0])
        self._idle_rows = torch.zeros(n_codes, device=self._device)
        self._firings = torch.zeros(n_codes, device=self._device)
        self._dead = torch.zeros(n_codes, dtype=torch.bool, device=self._device)
        self._n_steps, self._n_tallied, self._workers = 0, 0, workers
        self._tally = np.zeros(2)
        # The same rows on every worker, from which units start and start again.
        self._seeds = material.rows.sample(
            min(max(n_codes, 2048), 2**25 // len(self._columns.mean)), material.seed
        )
        self._lots = np.random.default_rng(material.seed)
        if isinstance(self._network, AtomNetwork):
            self._start_from_rows()
        assembly.normalise_atoms()

    def step(self, batch: Matrix, rate: float, done: float) -> float:
        loss = super().step(batch, rate, done)
        self._assembly.normalise_atoms()
        self._n_steps += 1
        self._n_tallied += batch.shape[0] * self._workers.size
        if self._n_steps % _STEPS_BETWEEN_REVIVALS == 0:
            fired = self._tensor(self._workers.sum(self._firings.cpu().numpy())) > 0
            self._idle_rows = (self._idle_rows + self._n_tallied).masked_fill(fired, 0)
            self._firings, self._n_tallied = torch.zeros_like(self._firings), 0
            self._dead = (self._idle_rows > self._longest_idle) & (done < _LAST_REVIVAL)
            if isinstance(self._network, AtomNetwork):
                self._draw_filters_to_atoms(rate)
                if self._dead.any():
                    self._revive(self._dead.nonzero()[:, 0])
        return loss

    @torch.no_grad()
    def _draw_filters_to_atoms(self, rate: float) -> None:
        """Atoms learn faster than filters, so at first each filter borrows from its atom."""
        filters, atoms = self._network.filters, self._network.atoms
        pull = _PULL * rate * math.exp(-self._n_steps / _STEPS_OF_PULL)
        filters.lerp_(atoms * torch.linalg.vecdot(filters, atoms)[:, None], pull)

    def _objective(
        self, inputs: Tensor, targets: Tensor, done: float, generator: np.random.Generator
    ) -> Tensor:
        loss = super()._objective(inputs, targets, done, generator)
        if isinstance(self._network, AtomNetwork) or not self._dead.any():
            return loss
        # A deep unit has no atom to reset. It is drawn towards firing on the row that it answers most.
        return loss - 0.01 * self._assembly.encode(inputs[:64])[:, self._dead].amax(dim=0).sum()  # type: ignore[no-any-return]

    def _misfit(self, codes: Any, targets: Tensor) -> Tensor:
        self._firings += _firings(codes)
        return super()._misfit(codes, targets)

    def _seed_rows(self, count: int) -> tuple[Tensor, Tensor]:
        ids = self._lots.permutation(self._seeds.shape[0])[:count]
        values = self._seeds.source.take(ids).astype(self._dtype)
        inputs = self._material.inputs_of(self._columns.layout.numeric_view(values))
        return self._tensor(inputs), self._tensor(self._likelihood.targets(dense(values)))

    @torch.no_grad()
    def _start_from_rows(self) -> None:
        """Point the units at rows of the data, and scale the filters to give the rows back at their size."""
        network = self._network
        rows = self._seed_rows(len(network.atoms))[0]
        network.atoms[: len(rows)] = functional.normalize(
            functional.normalize(rows) + network.atoms[: len(rows)] / 2
        )
        network.filters.copy_(network.atoms)
        rebuilt = network.decode(self._assembly.codes(rows[:512]))
        network.filters *= ((rebuilt * rows[:512]).sum() / rebuilt.square().sum().clamp(min=1e-12)).clamp(
            1e-3, 1
        )

    def _revive(self, units: Tensor) -> None:
        """Point each unit at what a badly fitted row still lacks (Bricken et al. 2023)."""
        inputs, targets = self._seed_rows(max(256, min(4 * len(units), 2048)))
        with torch.no_grad():
            outputs = self._assembly.decode(self._assembly.codes(inputs))
        losses = self._likelihood.loss(outputs.requires_grad_(), targets, self._material.has_gaps)
        lacking = -torch.autograd.grad(losses.sum(), outputs)[0]
        with torch.no_grad():
            units, network = units[: max(1, len(inputs) // 2)], self._network
            typical = self._idle_rows == self._idle_rows.min()
            worst = lacking.norm(dim=1).topk(len(units)).indices
            network.atoms[units] = functional.normalize(lacking[worst] + 1e-6 * network.atoms[units])
            network.filters[units] = network.atoms[units] * network.filters[typical].norm(dim=1).median()
            network.thresholds[units] = network.thresholds[typical].median()
            self._idle_rows[units] = 0

    def _checked_codes(self, inputs: Tensor) -> Any:
        codes = self._assembly.codes(inputs)
        values = codes.values if isinstance(codes, SparseCodes) else codes
        self._tally += float(values.count_nonzero()), float(values.sum())
        return codes

    def _validation_error(self) -> float:
        self._tally[:] = 0
        squared_unit = self._columns.unit**2
        error = super()._validation_error() / squared_unit
        return float(self._sparsity.judge(error, *self._tally / self.n_checked) * squared_unit)


def _firings(codes: Tensor | SparseCodes) -> Tensor:
    if isinstance(codes, Tensor):
        return codes.detach().sign().sum(dim=0)
    fired = codes.values.detach().sign()
    return fired.new_zeros(codes.pattern.width).index_add_(0, codes.pattern.columns, fired)
