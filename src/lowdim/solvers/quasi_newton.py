"""Limited-memory BFGS from an approximate Hessian, in coordinates that move with the point.

This is the scheme of Picard (Ablin, Cardoso and Gramfort 2018), except that a step is judged by the
slopes at its two ends. The objective's value is never needed. It would double the cost of a pass, and
float32 rounds its last gains away.
"""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np

from lowdim.core.types import Array
from lowdim.solvers.krylov import Report

_OVERSHOOT = 0.7  # the steepest rise at a step's end, beside the descent at its start
_MOST_SHORTENINGS = 8

type Memory = deque[tuple[Array, Array, float]]


class Place(Protocol):
    """An objective as seen from one point."""

    gradient: Array

    def newton_step(self, gradient: Array) -> Array:
        """`gradient`, divided by a positive approximation of the Hessian."""

    def longest(self, direction: Array) -> float:
        """The largest multiple of `direction` that is safe to try."""

    def move(self, step: Array) -> Place: ...

    def revise(self) -> bool:
        """Adapt the objective to this point, and say whether that changed it."""


class Result(NamedTuple):
    place: Place
    residual: float  # the gradient's largest entry
    n_iter: int


def new_memory() -> Memory:
    return deque(maxlen=24)


def minimise(place: Place, tol: float, max_iter: int, memory: Memory, report: Report | None = None) -> Result:
    """Descend until no entry of the gradient exceeds `tol`. `memory` can be handed on to a later call."""
    n_iter = 0
    while (residual := float(np.abs(place.gradient).max())) > tol and n_iter < max_iter:
        direction = -_divided(place, memory)
        step, reached = _search(place, direction)
        change = reached.gradient - place.gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            memory.append((step, change, curvature))
        place, n_iter = reached, n_iter + 1
        if place.revise():
            memory.clear()
        if report:
            report(None, f"gradient {residual:.0e}, to reach {tol:.0e}")
    return Result(place, residual, n_iter)


def _divided(place: Place, memory: Memory) -> Array:
    """The gradient times the estimate of the inverse Hessian, by the two-loop recursion."""
    vector, weights = place.gradient.copy(), []
    for step, change, curvature in reversed(memory):
        weights.append(np.vdot(step, vector) / curvature)
        vector -= weights[-1] * change
    vector = place.newton_step(vector)
    for (step, change, curvature), weight in zip(memory, reversed(weights), strict=True):
        vector += (weight - np.vdot(change, vector) / curvature) * step
    return vector


def _search(place: Place, direction: Array) -> tuple[Array, Place]:
    length, descent = min(1.0, place.longest(direction)), -float(np.vdot(place.gradient, direction))
    for _ in range(_MOST_SHORTENINGS):
        reached = place.move(step := length * direction)
        if (rise := float(np.vdot(reached.gradient, direction))) <= _OVERSHOOT * descent:
            break
        length *= max(0.1, descent / (descent + rise))  # where a straight slope would cross zero
    return step, reached
