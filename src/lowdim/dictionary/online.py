"""Online dictionary learning.

Mairal et al. (2009) keep running sums of Z'Z and Z'X, and minimise the surrogate that these define. That is
a Newton step whose length fades as one over the rows seen, since old codes hold the atoms back. Here Z'Z
only shapes the step. Its direction is the newest batches' gradient, and a schedule sets its length.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from lowdim.core.batches import Batches
from lowdim.core.clock import now
from lowdim.core.course import Course
from lowdim.core.devices import HOST, Device
from lowdim.core.schedule import Plan
from lowdim.core.sources import stack
from lowdim.core.threads import for_each, own_threads, thread_count
from lowdim.core.types import Array
from lowdim.core.workers import ALONE, Workers
from lowdim.dictionary.atoms import AtomSet
from lowdim.dictionary.losses import Fitter, Loss
from lowdim.dictionary.penalty import Penalty
from lowdim.dictionary.sums import Sums
from lowdim.solvers.krylov import Report
from lowdim.solvers.shrinking import lengths_of

BATCH_ROWS, PEAK_RATE = 512, 0.75
_MOMENTUM = 0.6
LAST_RENEWAL = 0.8  # of the plan, so that a new atom has time to learn
_NEWEST_SHARE = 0.25  # of the curvature
_ROWS_PER_ATOM = 8  # between two renewals
_STEPS_PER_SHARED_RENEWAL = 8  # every worker repeats it, and then waits for the first one's atoms
_LEAST_PART_ROWS = 32
_LONGEST_ROW = 5  # times the median


@dataclass(eq=False)
class Learner:
    atoms: Array
    loss: Loss
    penalty: Penalty
    allowed: AtomSet
    generator: np.random.Generator
    device: Device = HOST
    workers: Workers = ALONE
    shortens_long_rows: bool = True
    settings: str = ""  # what tells the checkpoints of this fit from those of another
    n_steps: int = field(default=0, init=False)
    costs: list[float] = field(default_factory=list, init=False)  # of each step that `run` took

    def __post_init__(self) -> None:
        self._curvature = np.zeros((len(self.atoms),) * 2, self.atoms.dtype)
        self._pull, self._uses = np.zeros_like(self.atoms), np.zeros(len(self.atoms))
        self._residuals, self._n_unchecked = self.atoms[:0], 0

    def run(self, batches: Batches, plan: Plan, report: Report) -> None:
        first = self.n_steps
        # The atoms start as rows of the data, so they tell it from other data.
        figure = float(np.cos(np.arange(self.atoms.size)) @ self.atoms.ravel())
        course = Course(f"{self.settings} {self.atoms.shape}", figure, batches, plan, self)
        # Workers take fewer steps, on batches that together are less noisy, so each step goes further.
        n_rows = batches.size * self.workers.size
        peak = PEAK_RATE * min(2, self.workers.size, max(1, n_rows / BATCH_ROWS))
        with own_threads():
            while course.continues(step := self.n_steps - first):
                renews = step < LAST_RENEWAL * plan.last_step
                self.costs.append(self.step(next(batches), peak * plan.rate(step), renews=renews))
                report(step / plan.last_step, f"{batches.cursor:,} rows")
            self.renew()

    def load_kernels(self) -> float:
        """Solve a toy problem of this kind, and give the seconds that it took.

        A first run compiles for longer than many a time limit, which would leave no time to learn.
        """
        started, toy = now(), np.eye(16, dtype=self.atoms.dtype)  # its codes are sparse enough for a kernel
        own = self.penalty if self.penalty.is_greedy else Penalty(0.1)
        if self.penalty.forest is not None:
            own = Penalty(0.1, groups=np.arange(len(toy)))
        for penalty in (own, Penalty(0.1)) if own.is_greedy else (own,):  # as `warm_up` needs
            within_reach = replace(penalty, error=min(penalty.error, 0.1))
            Fitter(toy, toy.dtype, Loss(), within_reach, self.device).explain(toy)
        self.allowed.descend(toy, toy.copy(), toy.copy())
        return now() - started

    def warm_up(self, batches: Batches, plan: Plan, report: Report) -> None:
        """Learn under the lasso first. It has far fewer local minima than greedy coding has."""
        own, alpha = self.penalty, usual_penalty(self.loss, *self.atoms.shape)
        self.penalty = Penalty(alpha, positive=own.positive)
        self.run(batches, plan, report)
        self.penalty = own

    def step(self, batch: Array, rate: float, *, renews: bool = True) -> float:
        """Gives the objective per row, as it was before the step."""
        batch = _shortened(batch) if self.shortens_long_rows else batch
        fitter = Fitter(self.atoms, self.atoms.dtype, self.loss, self.penalty, self.device)

        n_parts = max(1, min(thread_count(), len(batch) // _LEAST_PART_ROWS)) if self.device == HOST else 1
        parts: list[tuple[Sums, Array]] = []
        for_each(fitter.explain, np.array_split(batch, n_parts), n_parts, parts.append)
        (sums, *others), residuals = zip(*parts, strict=True)
        for other in others:
            sums.whole += other.whole
        self.workers.sum_in_place(sums.whole)
        n_rows, self.n_steps = len(batch) * self.workers.size, self.n_steps + 1
        self._uses += sums.products.diagonal()
        self._residuals, self._n_unchecked = stack(residuals), self._n_unchecked + n_rows

        _blend(self._curvature, sums.products, max(_NEWEST_SHARE, 1 / self.n_steps), n_rows)
        _blend(self._pull, sums.pull, max(1 - _MOMENTUM, 1 / self.n_steps), n_rows)
        self.allowed.descend(self.atoms, self._curvature, rate * self._pull)
        is_turn = self.workers.size == 1 or self.n_steps % _STEPS_PER_SHARED_RENEWAL == 0
        if renews and is_turn and self._n_unchecked >= _ROWS_PER_ATOM * len(self.atoms):
            self.renew()
        return float(sums.cost[0]) / n_rows

    def renew(self) -> None:
        """Replace copies, and atoms that no row has used for long enough to tell."""
        uses = self._uses + 1e-30 * (self._n_unchecked < _ROWS_PER_ATOM * len(self.atoms))
        renewed = self.allowed.renew(self.atoms, uses, self._residuals, self.generator)
        self.atoms = self.workers.decide(self.atoms)
        self._curvature[renewed], self._curvature[:, renewed], self._pull[renewed] = 0, 0, 0
        self._uses, self._n_unchecked = self._uses / 4 * (self._uses > 1e-4 * self._uses.mean()), 0


def usual_penalty(loss: Loss, n_atoms: int, n_columns: int) -> float:
    """Mairal et al. use 1.2 / sqrt(columns) for rows of length 1, which is too much for few columns.

    A robust loss needs more if the atoms nearly span the columns, or a wild cell would cost less in the code
    than in the residual.
    """
    raised = 1 + (2 - loss.power) * min(1, n_atoms / n_columns) ** 2
    share = min(1.2, 0.15 * raised * math.sqrt(n_columns))
    return float(share * (2 * loss.width) ** (loss.power - 1))


def _shortened(batch: Array) -> Array:
    """Under a penalty that suits the others, a huge row takes every atom and stalls them all."""
    lengths = lengths_of(batch)
    if np.isnan(lengths).any():
        lengths = lengths_of(np.nan_to_num(batch))
    longest = _LONGEST_ROW * np.median(lengths[lengths > 0]) if lengths.any() else 0
    if lengths.max() <= longest:
        return batch
    return np.asarray(batch * (longest / np.maximum(lengths, longest))[:, None], batch.dtype)


def _blend(average: Array, total: Array, share: float, n_rows: int) -> None:
    total *= share / n_rows
    average *= 1 - share
    average += total
