"""How many steps a fit takes, and the learning rate at each."""

import math
from dataclasses import dataclass

from lowdim.core import clock
from lowdim.core.workers import ALONE, Workers

_WARM_UP_SHARE = 0.05
_LONGEST_WARM_UP = 200


@dataclass
class Plan:
    """Warm-up, then a straight decay to zero at the last step.

    A deadline is turned into a last step from the pace so far, again and again as the fit goes on.
    Without one, nothing here reads the clock.
    """

    max_steps: float = math.inf
    deadline: float | None = None  # on `clock`
    workers: Workers = ALONE
    steps_between_checks: int = 20  # at the least; later checks are further apart
    patience: float = 300  # steps without a gain, at the least, before cooling down
    slack: float = 0  # later weights are kept unless their validation error is this much above the best

    def __post_init__(self) -> None:
        self.last_step = self.max_steps
        self.is_cooling_down = False
        self._decay_from = (0, 1.0)
        self._warm_up = float(_LONGEST_WARM_UP)
        self._first_timed: tuple[int, float] | None = None
        self._next_timed = 0

    def rate(self, step: int) -> float:
        """The share of the peak learning rate for the step that follows `step` finished ones."""
        return min((step + 1) / self._warm_up, 1) * self._decay(step)

    def _decay(self, step: int) -> float:
        start, level = self._decay_from
        return level * max(0, 1 - (step - start) / max(self.last_step - start, 1))

    def continues(self, step: int) -> bool:
        if self.deadline is not None and step >= self._next_timed:
            last_step, self._next_timed = self.workers.decide(self._from_the_clock(step, self.deadline))
            self.last_step = min(last_step, self.max_steps)
        if step < self._warm_up:
            self._warm_up = min(_LONGEST_WARM_UP, max(1, _WARM_UP_SHARE * self.last_step))
        return step < self.last_step

    def cool_down(self, step: int) -> None:
        """Finish soon. A quick decay still collects what the noise of a high rate was hiding."""
        self.is_cooling_down = True
        self.max_steps = min(self.max_steps, step + max(step // 4, 50))
        self._decay_from = (step, self._decay(step))
        self.last_step = min(self.last_step, self.max_steps)

    def _from_the_clock(self, step: int, deadline: float) -> tuple[float, int]:
        """The last step that fits in the time left, and the step at which to look again."""
        now = clock.now()
        if now >= deadline:
            return step, step
        if self._first_timed is None:  # the first step builds kernels, and says nothing of the pace
            self._first_timed = (step, now) if step else None
            return math.inf, step + 1
        first_step, first_time = self._first_timed
        steps_left = int((deadline - now) * (step - first_step) / max(now - first_time, 1e-9))
        return step + max(steps_left, 1), step + max(1, min(step // 4, steps_left // 8, 32))
