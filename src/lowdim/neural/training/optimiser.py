"""Fused AdamW (Loshchilov and Hutter 2019), with gradients averaged over the workers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.optim.adamw import adamw

from lowdim.core.snapshots import Changing
from lowdim.core.workers import Workers

_STEPS_BETWEEN_FLUSHES = 64
# Decay would bias a learned noise level or temperature, or the mean of a Boltzmann machine's unit.
_UNDECAYED = ("log_noise", "log_sharpness", "_field")


class AdamW(Changing):
    """Calls torch's functional form, because its optimiser classes spend a second importing the compiler."""

    def __init__(
        self,
        module: nn.Module,
        peak_rate: float,
        weight_decay: float,
        workers: Workers,
        momentum: float = 0.9,
    ) -> None:
        named = sorted(module.named_parameters(), key=lambda pair: pair[0].endswith(_UNDECAYED))
        self._parameters: list[torch.Tensor] = [parameter for _, parameter in named]
        n_decayed = sum(not name.endswith(_UNDECAYED) for name, _ in named)
        groups = [(slice(n_decayed), weight_decay), (slice(n_decayed, None), 0.0)]
        self._groups = [(group, decay) for group, decay in groups if named[group]]
        self.peak_rate, self._momentum, self.workers = peak_rate, momentum, workers
        self._sizes = [parameter.numel() for parameter in self._parameters]
        self.reset()

    def reset(self) -> None:
        self._moments = self._parameters[0].new_zeros(2, sum(self._sizes))
        self._first, self._second = map(self._unflattened, self._moments)
        self._all_counts = self._moments.new_zeros(len(self._parameters))
        self._counts = list(self._all_counts)
        self._n_steps = 0

    def _unflattened(self, flat: torch.Tensor) -> list[torch.Tensor]:
        return [
            part.view_as(like) for part, like in zip(flat.split(self._sizes), self._parameters, strict=True)
        ]

    def descend(self, loss: torch.Tensor, rate: float) -> float:
        """Take one step down `loss`, and give its mean over the workers."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return self.apply(dict(zip(self._parameters, gradients, strict=True)), loss.detach(), rate)

    def apply(self, by_parameter: Mapping[Any, torch.Tensor], loss: torch.Tensor, rate: float) -> float:
        """The same, for gradients that have been worked out by hand."""
        # The fused kernel reads memory in order, whatever the strides.
        gradients = [by_parameter[parameter].contiguous() for parameter in self._parameters]
        if self.workers.size > 1:
            flat = torch.cat([*(gradient.flatten() for gradient in gradients), loss[None]])
            summed = torch.from_numpy(self.workers.sum_in_place(flat.cpu().numpy()))
            flat = summed.to(flat).div_(self.workers.size)
            gradients, loss = self._unflattened(flat[:-1]), flat[-1]
        for group, decay in self._groups:
            with torch.no_grad():
                adamw(
                    self._parameters[group],
                    gradients[group],
                    self._first[group],
                    self._second[group],
                    [],
                    self._counts[group],
                    fused=True,
                    amsgrad=False,
                    beta1=self._momentum,
                    beta2=0.95,
                    lr=rate * self.peak_rate,
                    weight_decay=decay,
                    eps=1e-10,
                    maximize=False,
                )
        self._n_steps += 1
        if self._n_steps % _STEPS_BETWEEN_FLUSHES == 0:
            # Idle weights' moments decay into denormal floats, which many processors handle very slowly.
            self._moments.masked_fill_(self._moments.abs() < 1e-30, 0)
        return float(loss)
