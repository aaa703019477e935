"""The one training loop. It owns the batches, the schedule and the stop. A task owns the step."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import torch

from lowdim.core.batches import Batches
from lowdim.core.clock import now
from lowdim.core.course import Course
from lowdim.core.progress import Progress
from lowdim.core.schedule import Plan
from lowdim.core.types import Matrix

Record = dict[str, float]

_RATE_CUT = 4


class Task(Protocol):
    """Something to train. Its figures are lower when better, and the same on every worker.

    All that it changes must be in attributes that `core.snapshots` can save.
    """

    n_checked: int  # the rows that one validation looks at

    def step(self, batch: Matrix, rate: float, done: float) -> float:
        """Learn from a batch at this share of the peak rate and of the plan, and give its loss."""

    def validate(self) -> float: ...

    def is_real_gain(self, error: float, earlier_error: float) -> bool: ...

    def has_diverged(self, error: float, first_error: float) -> bool: ...

    def state_dict(self) -> Mapping[str, torch.Tensor]: ...

    def restore(self, state: Mapping[str, torch.Tensor]) -> None:
        """Go back to earlier weights, and forget any momentum."""


def first_record(error: float) -> Record:
    """The history of a fit that took no step."""
    return {
        "step": 0,
        "epoch": 0,
        "validation_error": error,
        "training_loss": math.nan,
        "rate": 0,
        "seconds": 0,
    }


@dataclass
class _Judge:
    """Validates now and then, keeps the best weights, and decides when to slow down and when to finish."""

    task: Task
    plan: Plan
    started: float
    best_state: dict[str, torch.Tensor]
    history: list[Record] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    step: int = 0
    next_check: int = 0
    last_gain_step: int = 0
    rate_scale: float = 1.0
    best_error: float = math.inf
    last_gain_error: float = math.inf

    @property
    def rate(self) -> float:
        return self.rate_scale * self.plan.rate(self.step)

    @property
    def blew_up(self) -> bool:
        return bool(self.losses) and not math.isfinite(self.losses[-1])

    def check(self, error: float, epoch: float) -> None:
        task, plan, step, blew_up = self.task, self.plan, self.step, self.blew_up
        record = {"step": step, "epoch": epoch, "validation_error": error}
        record |= {"training_loss": sum(self.losses) / len(self.losses) if self.losses else math.nan}
        self.history.append(record | {"rate": self.rate, "seconds": now() - self.started})
        self.losses.clear()
        self.next_check = step + max(plan.steps_between_checks, step // 12)

        if step and (blew_up or task.has_diverged(error, self.history[0]["validation_error"])):
            task.restore(self.best_state)
            self.rate_scale, self.last_gain_step, self.next_check = (
                self.rate_scale / _RATE_CUT,
                step,
                step + 10,
            )
        elif error < self.best_error + plan.slack:
            self.best_error, self.best_state = min(error, self.best_error), _copy(task)
            if task.is_real_gain(error, self.last_gain_error):
                self.last_gain_error, self.last_gain_step = error, step
        has_stalled = step - self.last_gain_step > max(plan.patience, self.last_gain_step)
        if (has_stalled or self.rate_scale < 1e-12) and not plan.is_cooling_down:
            plan.cool_down(step)


def train(
    task: Task, batches: Batches, plan: Plan, rows_per_epoch: float, progress: Progress, settings: str = ""
) -> list[Record]:
    """Run the plan, leave the task at its best validated weights, and give one record per check.

    It resumes from a checkpoint that was saved under the same `settings`.
    """
    judge, first_error = _Judge(task, plan, now(), _copy(task)), task.validate()
    course = Course(settings, first_error, batches, plan, task, judge)
    while True:
        continues, epoch = course.continues(judge.step), batches.cursor / rows_per_epoch
        if judge.step >= judge.next_check or judge.blew_up or not continues:
            judge.check(task.validate() if judge.step else first_error, epoch)
        if not continues:
            task.restore(judge.best_state)
            return judge.history
        judge.losses.append(task.step(next(batches), judge.rate, judge.step / plan.last_step))
        judge.step += 1
        progress.update(judge.step / plan.last_step, f"epoch {epoch:.1f}, error {judge.best_error:.4g}")


def _copy(task: Task) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().clone() for name, tensor in task.state_dict().items()}
