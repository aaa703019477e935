"""Sums and decisions shared between the processes of a `torchrun` job.

Only rows from `scan(..., distributed=True)` carry more than one worker. Everything else carries
`ALONE`, which never communicates, so a plain fit is safe inside someone else's distributed job.
"""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from lowdim.core.board import Board, shared_board
from lowdim.core.errors import LowdimError
from lowdim.core.joining import start_process_group
from lowdim.core.launch import launched_workers
from lowdim.core.types import Array


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, n_rows: int) -> tuple[int, int]:
        """The start and stop of this worker's even, contiguous share of the rows."""
        return n_rows * self.rank // self.size, n_rows * (self.rank + 1) // self.size

    def sum(self, values: Array) -> Array:
        """The sum of every worker's `values`."""
        return values if self.size == 1 else self.sum_in_place(np.array(values, order="C"))

    def sum_in_place(self, values: Array) -> Array:
        """The same, written over these contiguous `values`."""
        if self.size == 1:
            return values
        import torch

        group = _group()
        if (board := _board(self)) and board.holds(values):
            board.sum_in_place(values)
        else:
            torch.distributed.all_reduce(torch.from_numpy(values), group=group)
        return values

    def gather[Value](self, value: Value) -> list[Value]:
        """Every worker's `value`, in order of rank."""
        if self.size == 1:
            return [value]
        import torch

        values = [value] * self.size
        torch.distributed.all_gather_object(values, value, group=_group())
        return values

    def decide[Value](self, value: Value) -> Value:
        """The first worker's `value`. Clocks and rounding differ, but all must take the same branch."""
        if self.size == 1:
            return value
        import torch

        box = [value]
        torch.distributed.broadcast_object_list(box, src=0, group=_group())
        return box[0]

    def send(self, value: object, rank: int) -> None:
        """Hand a value to one other worker, which must `receive` it."""
        import torch

        torch.distributed.send_object_list([value], rank, _group())

    def receive(self, rank: int) -> Any:
        import torch

        box = [None]
        torch.distributed.recv_object_list(box, rank, _group())
        return box[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        """For work that differs between the workers: if any of them meets a bad input, all raise it."""
        own = None
        try:
            yield
        except LowdimError as error:
            own = error
        for rank, found in enumerate(self.gather(own)):
            if found is not None:
                raise own if own and rank == self.rank else found


ALONE = Workers()


def join_workers() -> Workers:
    """All processes of the job, or `ALONE` outside one. Every process must call it."""
    import torch.distributed as distributed

    if not distributed.is_initialized():
        if launched_workers() == 1:
            return ALONE
        start_process_group()
    _group()
    return Workers(distributed.get_rank(), distributed.get_world_size())


def _group() -> Any:
    import torch.distributed as distributed

    return _group_within(distributed.group.WORLD)


@lru_cache(maxsize=1)
def _group_within(world: Any) -> Any:
    """A group of our own, which sums host arrays whatever backend the user's job runs on."""
    import torch.distributed as distributed

    # This is our only reference to it. If its threads outlived the interpreter, they would abort the process.
    atexit.register(_leave)
    _board.cache_clear()
    return distributed.new_group(backend="gloo")


@lru_cache(maxsize=1)
def _board(workers: Workers) -> Board | None:
    return shared_board(workers.rank, workers.size, workers.gather)


def _leave() -> None:
    import torch.distributed as distributed

    if distributed.is_initialized() and _group_within.cache_info().currsize:
        distributed.destroy_process_group(_group())
    _group_within.cache_clear()
