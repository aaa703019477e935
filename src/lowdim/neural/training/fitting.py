"""Setting up and running one network's training."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from lowdim.core.batches import Batches
from lowdim.core.clock import now
from lowdim.core.course import described
from lowdim.core.devices import choose_device
from lowdim.core.fingerprint import register_fit_inputs
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Rows
from lowdim.core.schedule import Plan
from lowdim.core.settings import check_count, check_number, seed_from
from lowdim.core.threads import own_threads
from lowdim.core.workers import Workers
from lowdim.neural.training import sizing
from lowdim.neural.training.descent import Descent
from lowdim.neural.training.optimiser import AdamW
from lowdim.neural.training.trainer import Record, Task, train

_HOST = torch.device("cpu")


class Setup(NamedTuple):
    pace: sizing.Pace
    batch: int
    max_steps: float
    device: torch.device
    is_mixed: bool  # whether products run in bfloat16


@dataclass(frozen=True)
class Training:
    """The user's settings. What is None is taken from the `Pace` that suits the network."""

    max_epochs: float | None
    max_time: float | None
    batch_size: int | None
    learning_rate: float | None
    weight_decay: float | None
    device: str
    verbose: Verbose
    seed: int
    started: float
    label: str
    settings: str  # what tells the checkpoints of this fit from those of another

    @classmethod
    def of(cls, estimator: Any, rows: Rows) -> Self:
        """From an estimator's parameters of the same names. Its time counts from now."""
        names = ("max_epochs", "max_time", "batch_size", "learning_rate", "weight_decay")
        limits: dict[str, Any] = {name: getattr(estimator, name, None) for name in names}
        for name, value in limits.items():
            if value is not None and name == "batch_size":
                check_count(name, value)
            elif value is not None:
                check_number(name, value, zero=name in ("max_epochs", "weight_decay"))
        return cls(
            **limits,
            device=estimator.device,
            verbose=estimator.verbose if rows.workers.is_first else False,
            seed=rows.workers.decide(seed_from(estimator.random_state)),
            started=now(),
            label=type(estimator).__name__,
            settings=described(estimator),
        )

    @property
    def rough_time(self) -> float:
        """For choosing sizes, which must not change with the exact time left, or a fit could not resume."""
        return math.inf if self.max_time is None else 2.0 ** math.floor(math.log2(1.1 * self.max_time))

    def seconds_left(self) -> float | None:
        return None if self.max_time is None else max(self.started + self.max_time - now(), 0.01)

    def part(self, share: float) -> Self:
        """The same settings, with this share of the time that is left."""
        left = self.seconds_left()
        return replace(self, max_time=left and share * left, started=now())

    def offer_to(self, estimator: Any) -> Any:
        """Give an inner estimator those of these limits and settings that it has, and has left open."""
        ours = {
            "max_epochs": self.max_epochs,
            "max_time": self.seconds_left(),
            "device": self.device,
            "verbose": self.verbose,
        }
        unset = [name for name in ours if getattr(estimator, name, "absent") in (None, "auto")]
        return estimator.set_params(**{name: ours[name] for name in unset})

    def setup(self, pace: sizing.Pace, rows: Rows) -> Setup:
        """The batch size, length, device and precision of a run at this pace."""
        n_rows, workers = rows.shape[0], rows.workers
        for_enough_steps = max(32, self.max_epochs * n_rows / 1000) if self.max_epochs else math.inf
        batch = min(self.batch_size or int(min(pace.batch, for_enough_steps)), n_rows)
        if self.max_epochs is not None:
            max_steps: float = math.ceil(self.max_epochs * n_rows / (batch * workers.size))
        else:
            max_steps = math.inf if self.max_time else pace.steps(n_rows, batch)
        operations = 6 * batch * pace.products_per_row * min(max_steps, 10_000)
        device = torch.device(choose_device(self.device, operations).name or "cpu")
        is_mixed = pace.bears_rounding and sizing.pays_to_mix_precision(device, pace.products_per_row)
        return Setup(pace, batch, max_steps, device, is_mixed)

    def optimiser(self, module: nn.Module, pace: sizing.Pace, workers: Workers) -> AdamW:
        decay = pace.decay if self.weight_decay is None else self.weight_decay
        return AdamW(module, self.learning_rate or pace.rate, decay, workers, pace.momentum)

    def drive(self, task: Task, setup: Setup, rows: Rows) -> list[Record]:
        """Train any task on batches of `rows`."""
        # The last validation and the copy of the weights come after the last step.
        deadline = (
            None if self.max_time is None else self.started + max(0.98 * self.max_time, self.max_time - 0.5)
        )
        checks = sizing.steps_between_checks(task.n_checked, setup.batch, setup.pace.check_cost)
        plan = Plan(setup.max_steps, deadline, rows.workers, checks, setup.pace.patience, setup.pace.slack)
        batches = Batches(rows, setup.batch, self.seed)
        # NumPy's threads would compete with torch's.
        with own_threads(), register_fit_inputs(rows), Progress(self.label, self.verbose) as progress:
            settings = f"{self.settings} {rows.shape[0]} {self.seed} {setup.device.type} {setup.is_mixed}"
            return train(task, batches, plan, rows.shape[0] / rows.workers.size, progress, settings)

    def run[AnyTask: Descent](
        self, module: nn.Module, pace: sizing.Pace, rows: Rows, make_task: Callable[[AdamW], AnyTask]
    ) -> tuple[list[Record], AnyTask]:
        """Train a module down the gradient of one loss."""
        setup = self.setup(pace, rows)
        for part in module.to(setup.device).train().requires_grad_().modules():
            if hasattr(part, "mixed_precision"):
                part.mixed_precision = setup.is_mixed  # type: ignore[assignment]
        task = make_task(self.optimiser(module, pace, rows.workers))
        if not task.is_random:
            rows = rows.mapped(task.prepare)
            if (
                rows.source.in_memory
                and rows.workers.size == 1
                and sizing.pays_to_prepare(rows.shape, self.max_time)
            ):
                prepared = rows.apply(lambda block: block.values)
                rows = Rows.of(prepared) if setup.device == _HOST else task.keep_on_device(prepared)
        return self.drive(task, setup, rows), task
