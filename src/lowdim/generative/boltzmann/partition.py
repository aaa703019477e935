"""log Z: by enumeration, or by annealed importance sampling (Neal 2001) run in both directions.

The path starts from independent units with the data's means. A forward run errs on the low side of log Z,
and a reverse run from the machine's own states on the high side (Grosse et al. 2015).
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lowdim.generative.boltzmann.machine import Machine
from lowdim.generative.boltzmann.noise import Noise
from lowdim.generative.boltzmann.units import BINARY


class LogPartition(NamedTuple):
    """Estimates of log Z. The larger gives the more cautious likelihood."""

    forward: float
    reverse: float


def is_enumerable(machine: Machine, most_cells: int) -> bool:
    n_x, n_y = machine.weights.shape
    return bool(2**n_y * (n_x + n_y) <= most_cells)


def enumerated(machine: Machine) -> tuple[Tensor, Tensor]:
    """Every state of y, and its log Z p(y)."""
    n_y = len(machine.y_bias)
    states = (torch.arange(2**n_y)[:, None] >> torch.arange(n_y) & 1).to(machine.y_bias)
    return states, machine.y_log_weights(states)


def anneal(
    machine: Machine,
    y: Tensor,
    n_temperatures: int,
    noise: Noise,
    *,
    reverse: bool,
    report: Callable[[float], object] = lambda done: None,
) -> tuple[Tensor, Tensor]:
    """Each chain's own estimate of log Z, and its last y. Only a reverse run depends on the `y` given."""
    units, weights = machine.units, machine.weights
    x_base, y_base = units.fields_for(machine.x_mean), BINARY.fields_for(machine.y_mean)
    x_change, y_change = machine.x_bias - x_base, machine.y_bias - y_base
    # The distribution changes fastest near the machine itself, so the steps are shortest there.
    levels = (1 - np.linspace(1, 0, n_temperatures + 1) ** 1.5).tolist()
    estimates = y.new_zeros(len(y), dtype=torch.float64)
    for index, (level, following) in enumerate(pairwise(reversed(levels) if reverse else levels)):
        x = units.draw(torch.addmm(x_base.add(x_change, alpha=level), y, weights.T, alpha=level), noise)
        pull = torch.addmm(y_change, x, weights)
        fields = y_base.add(pull, alpha=following)
        gains = functional.softplus(fields) - functional.softplus(y_base.add(pull, alpha=level))
        estimates += gains.sum(dim=1).addmv_(x, x_change, alpha=following - level)
        y = BINARY.draw(fields, noise)
        report(index / n_temperatures)
    of_base = units.log_normalisers(x_base.double()).sum() + functional.softplus(y_base.double()).sum()
    return (of_base - estimates if reverse else of_base + estimates), y


def log_mean_exp(values: Tensor) -> float:
    return float(values.logsumexp(0)) - math.log(len(values))


def resampled(log_weights: Tensor, count: int, generator: np.random.Generator) -> Tensor:
    """Ids in proportion to the weights, with as little chance in it as may be."""
    ends = log_weights.double().softmax(0).cumsum(0)
    marks = (torch.arange(count).to(ends) + generator.random()) / count
    return torch.searchsorted(ends, marks).clamp(max=len(ends) - 1)
