"""What lets a training loop be saved, resumed and cut short."""

import re
import time
from typing import Any

import numpy as np

from lowdim.core.batches import Batches
from lowdim.core.checkpointing import Snapshot, current_checkpoints
from lowdim.core.clock import now
from lowdim.core.errors import note
from lowdim.core.fingerprint import compute_checksum, get_fit_inputs
from lowdim.core.interrupts import current_interruption
from lowdim.core.schedule import Plan
from lowdim.core.snapshots import set_state, state_of

_SECONDS_PER_POLL = 0.2  # each is a message between the workers


class Course:
    """Making one puts `batches`, `plan` and the `holders` of state back where an earlier run left them.

    That run must have had the same `settings` and the same registered fit inputs. It must also have had about
    the same `figure`, a statistic of the initial state, which changes if an earlier loop's result did.
    """

    def __init__(self, settings: str, figure: float, batches: Batches, plan: Plan, *holders: object) -> None:
        self._batches, self._plan, self._holders, self._figure = batches, plan, holders, figure
        self._workers, self._interruption = plan.workers, current_interruption()
        self._next_poll, self._last_poll = 0, (0, time.perf_counter())
        self._n_saves, self._is_over, self._inputs = 0, False, get_fit_inputs()
        self._store = None if self._is_cut_short else current_checkpoints()
        if self._interruption:
            self._interruption.listen()
        if self._store:
            self._name = self._store.name_for(f"{settings} {batches.size} {plan.max_steps}", self._workers)
            self._resume()

    @property
    def _is_cut_short(self) -> bool:
        return self._interruption is not None and self._interruption.is_agreed

    def _resume(self) -> None:
        assert self._store
        snapshot = self._store.latest(self._name, self._workers)
        if snapshot and not all(self._workers.gather(self._matches_inputs(snapshot))):
            note(f"The checkpoint in {self._store.folder} is of other data, so training starts again.")
            snapshot = None
        elif snapshot is None and self._store.has_other_checkpoint(self._name):
            note(
                f"The checkpoint in {self._store.folder} is of other data or settings, so training restarts."
            )
        if snapshot is None:
            self._store.discard(self._name)
            return
        state = snapshot.state
        for holder, saved in zip(self._holders, state["holders"], strict=True):
            set_state(holder, saved)
        set_state(self._plan, state["plan"] | {"deadline": self._plan.deadline})
        self._batches.seek(state["cursor"])
        self._n_saves, self._is_over = snapshot.number + 1, state["is_over"]
        self._store.resumed(snapshot)
        if not self._is_over:
            note(f"Resumed from step {state['step']:,} of the checkpoint in {self._store.folder}.")

    def _matches_inputs(self, snapshot: Snapshot) -> bool:
        is_same_start = self._workers.decide(np.isclose(snapshot.state["figure"], self._figure, 1e-4, 0))
        return bool(is_same_start) and snapshot.fingerprint == (
            self._inputs.fingerprint if self._inputs else None
        )

    def continues(self, step: int) -> bool:
        """Whether to take another step. The holders' state must be whole when it is called."""
        if self._is_over or self._is_cut_short:
            return False
        self._is_over = not self._plan.continues(step)
        if self._is_over or (step >= self._next_poll and self._poll(step)):
            self._save(step)
        return not (self._is_over or self._is_cut_short)

    def _poll(self, step: int) -> bool:
        """Agree with the other workers on whether to stop, and give whether to save."""
        if self._store is None and self._interruption is None:
            return False
        (last_step, then), moment = self._last_poll, time.perf_counter()
        period = min(_SECONDS_PER_POLL, self._store.every if self._store else np.inf)
        n_steps = int(period * (step - last_step) / max(moment - then, 1e-9))
        gap = max(1, min(n_steps, 64, 2 * (step - last_step))) if self._workers.size > 1 and last_step else 1
        is_asked = self._interruption is not None and self._interruption.is_asked
        votes = self._workers.gather((is_asked, self._store is not None and self._store.is_due, gap))
        self._next_poll, self._last_poll = step + votes[0][2], (step, moment)
        if self._interruption and any(vote[0] for vote in votes):
            self._interruption.is_agreed = True
            if self._store:
                self._store.is_cut_short = True
        return self._is_cut_short or votes[0][1]

    def _save(self, step: int) -> None:
        if self._store is None:
            return
        state = {
            "step": step,
            "is_over": self._is_over,
            "figure": self._figure,
            "cursor": self._batches.cursor,
        }
        everything = state | {
            "plan": state_of(self._plan),
            "holders": [state_of(each) for each in self._holders],
        }
        self._store.keep(
            self._name, Snapshot(self._n_saves, now(), everything), self._inputs, is_last=self._is_over
        )
        self._n_saves += 1


def described(estimator: Any) -> str:
    """The settings that shape an estimator's training, in words that are the same in every process."""
    passing = ("verbose", "max_time", "device")
    settings = {
        name: compute_checksum(value) if isinstance(value, np.ndarray) else value  # repr omits elements
        for name, value in estimator.get_params().items()
        if not name.endswith(passing)
    }
    return re.sub(r" at 0x[0-9a-fA-F]+", "", f"{type(estimator).__name__} {settings}")
