"""The coders for a GPU: whole batches of signals advance together, by matrix products in torch."""

from functools import cached_property
from typing import Any

import torch

from lowdim.core.devices import Device
from lowdim.core.types import Array
from lowdim.solvers.coding.accelerated import CUT, GROWTH, LONGEST_STEP
from lowdim.solvers.coding.coder import Coder, Codes, Proximal, Pursuit
from lowdim.solvers.coding.signals import Signals
from lowdim.solvers.proximal import shrink_tensor
from lowdim.solvers.shrinking import lengths_of

_STEPS_PER_CHECK = 10  # a check waits for the GPU


def _on(device: Device, signals: Signals) -> tuple[Any, Any]:
    """The values, and 1 in their observed cells."""
    values = device.put(signals.values)
    seen = device.put(signals.observed).to(values.dtype) if len(signals.observed) else torch.ones_like(values)
    return values, seen


def _non_zeros(values: Any, atoms: Any, doubts: Any) -> Codes:
    is_used = values != 0
    parts = values[is_used], atoms.expand_as(values)[is_used], is_used.sum(1), doubts
    return Codes(*(part.cpu().numpy() for part in parts))


class BatchedProximal(Proximal):
    """The method of `accelerated`, with a column per signal. Columns leave as they finish."""

    _most_rows, _most_cells = 2**16, 2**25

    def __init__(self, device: Device, *problem: Any) -> None:
        super().__init__(*problem)
        self._device, self._tensor = device, device.put(self._atoms)
        self._tree = [device.put(part) for part in self._forest_arrays]

    def _iterate(self, signals: Signals, penalties: Array) -> tuple[Codes, Array]:
        safe_step, tolerance, epsilon, most_iterations = self._limits
        atoms, penalty = self._tensor, self._device.put(penalties.astype(self.dtype))
        target, seen = (part.T.contiguous() for part in _on(self._device, signals))
        live, step = torch.arange(len(penalty), device=atoms.device), torch.full_like(penalty, safe_step)
        age, miss, misses = (torch.zeros_like(penalty) for _ in range(3))
        code, ahead, codes = (atoms.new_zeros((len(atoms), len(live))) for _ in range(3))
        residual = residual_ahead = target

        for iteration in range(1, most_iterations + 1):
            trial = ahead + atoms @ (residual_ahead * step)
            trial = shrink_tensor(trial, self._tree, self._forest.levels, step, penalty, self._positive)
            fit, move, advance = (target - atoms.T @ trial) * seen, trial - ahead, trial - code
            moved = move.square().sum(0)
            is_taken = (step <= safe_step) | ((fit - residual_ahead).square().sum(0) * step <= moved)
            age = torch.where(is_taken, (age + 1) * ((move * advance).sum(0) >= 0), age)
            momentum = age / (age + 3)
            ahead = torch.where(is_taken, trial + advance * momentum, ahead)
            residual_ahead = torch.where(is_taken, fit + (fit - residual) * momentum, residual_ahead)
            code, residual = torch.where(is_taken, trial, code), torch.where(is_taken, fit, residual)
            allowed = tolerance * penalty + 2 * epsilon * (1 + code.norm(dim=0) / step)
            miss = torch.where(is_taken, moved.sqrt() / step / allowed, miss)
            step = torch.where(is_taken, step * GROWTH, step * CUT).clamp(safe_step, LONGEST_STEP)

            if iteration % _STEPS_PER_CHECK == 0 or iteration == most_iterations:
                codes[:, live], misses[live] = code, miss
                if not len(kept := (miss > 1).nonzero()[:, 0]):
                    break
                state = live, penalty, step, age, miss, target, seen, code, ahead, residual, residual_ahead
                live, penalty, step, age, miss, target, seen, code, ahead, residual, residual_ahead = (
                    part[..., kept] for part in state
                )
        found = _non_zeros(codes.T, torch.arange(len(atoms), device=atoms.device), misses > 1)
        return found, self._device.get(misses)


class BatchedPursuit(Coder):
    """The method of `pursuit`, with the orthonormal basis kept as signals. It needs no Gram matrix."""

    _most_rows, _most_cells = 2**16, 2**25

    def __init__(self, device: Device, atoms: Array, dtype: Any, count: int | None, error: float) -> None:
        super().__init__(atoms, lengths_of(atoms), dtype, error)
        self._device, self._tensor = device, device.put(self._atoms)
        self._most = int(min(count or len(atoms), *atoms.shape))
        self.rows_at_once = max(
            1, min(self.rows_at_once, 4 * self._most_cells // self._most // self.shape[1])
        )

    @cached_property
    def _finer(self) -> Coder:
        return Pursuit(self._given, self.dtype, self._most, self._error)

    def _solve(self, signals: Signals) -> Codes:
        (residual, seen), atoms, most = _on(self._device, signals), self._tensor, self._most
        n, blur, allowed = len(residual), 64 * self._epsilon, self._device.put(1 - signals.gains)
        basis, along = atoms.new_zeros((n, most, self.shape[1])), atoms.new_zeros((n, most))
        triangle = torch.eye(most, dtype=atoms.dtype, device=atoms.device).repeat(n, 1, 1)
        ids = torch.zeros_like(along, dtype=torch.long)
        current, outside = residual @ atoms.T, seen @ atoms.square().T
        doubts = torch.zeros_like(allowed, dtype=torch.bool)

        for count in range(most):
            gain, atom = torch.where(outside > blur, current.square() / (outside + blur), 0).max(1)
            left, least = residual.square().sum(1), (2 * self._epsilon * (count + 1)) ** 2
            is_wanted = (left > allowed) & (left > least)
            remainder = atoms[atom] * seen
            inside = torch.zeros_like(along[:, :count])
            for _ in range(2):  # the second pass takes out the rounding of the first
                more = torch.einsum("ncd,nd->nc", basis[:, :count], remainder)
                inside, remainder = (
                    inside + more,
                    remainder - torch.einsum("ncd,nc->nd", basis[:, :count], more),
                )
            length = remainder.norm(dim=1)
            is_live = is_wanted & (gain > least) & (length.square() > 8 * blur) & ~doubts
            doubts |= is_wanted & ~is_live & (left > 4 * blur)
            if not is_live.any():
                break
            basis[:, count] = direction = torch.where(is_live[:, None], remainder / length[:, None], 0)
            along[:, count] = step = (direction * residual).sum(1)
            ids[:, count], triangle[:, :count, count] = atom, inside
            triangle[:, count, count] = torch.where(is_live, length, 1)
            coordinates = direction @ atoms.T
            residual = residual - step[:, None] * direction
            current -= step[:, None] * coordinates
            outside = (outside - coordinates.square()).scatter_(1, atom[:, None], 0)

        values = torch.linalg.solve_triangular(triangle, along[..., None], upper=True)[..., 0]
        return _non_zeros(values, ids, doubts)
