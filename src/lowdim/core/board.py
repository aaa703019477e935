"""Memory that the workers of one machine share, through which they add up all but the largest arrays.

Gloo's threads compete with the work for its cores, so that each message can cost milliseconds. On the
board, a worker writes its array, swaps one byte with each of the others, and adds them all up for itself.
"""

import mmap
import socket
import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.core.types import Array

_FOLDER = "/dev/shm"  # never on a network, so whoever can open a file there is on the same machine
_BYTES = 2**24  # a container has 64 MB there by default
_SECONDS_TO_WAIT = 1800  # as gloo does


class Board:
    def __init__(self, memory: mmap.mmap, rank: int, lines: list[socket.socket]) -> None:
        size = len(lines) + 1
        room = _BYTES // (2 * size) // 64 * 64
        self._sides = list(np.frombuffer(memory, np.uint8, 2 * size * room).reshape(2, size, room))
        self._rank, self._lines = rank, lines
        for line in lines:
            line.settimeout(_SECONDS_TO_WAIT)
            weakref.finalize(self, line.close)

    def holds(self, values: Array) -> bool:
        return bool(values.nbytes <= self._sides[0].shape[1])

    def sum_in_place(self, values: Array) -> None:
        # The two sides take turns, since a slow worker may still be reading the last one.
        self._sides.reverse()
        parts = [slot[: values.nbytes].view(values.dtype).reshape(values.shape) for slot in self._sides[0]]
        parts[self._rank][...] = values
        self._wait_for_all()
        with np.errstate(all="ignore"):  # callers check the totals
            np.add(parts[0], parts[1], out=values)
            for part in parts[2:]:
                values += part

    def _wait_for_all(self) -> None:
        with suppress(OSError):
            for line in self._lines:
                line.sendall(b".")
            if all(line.recv(1) for line in self._lines):
                return
        raise import_module("torch.distributed").DistError("A worker on this machine has stopped answering.")


def shared_board(rank: int, size: int, gather: Callable[[Any], list[Any]]) -> Board | None:
    """A board, if every worker can open the first one's. All of them must call it."""
    made, memory = None, None
    with ExitStack() as cleaning:
        with suppress(OSError):
            if rank == 0:
                new = Path(cleaning.enter_context(tempfile.TemporaryDirectory(dir=_FOLDER)))
                (new / "board").write_bytes(bytes(_BYTES))  # a lack of room shows now, not as a crash later
                made = new
        if folder := gather(made)[0]:
            with suppress(OSError), (folder / "board").open("r+b") as file:
                door = cleaning.enter_context(socket.socket(socket.AF_UNIX))
                door.bind(str(folder / str(rank)))
                door.listen(size)
                memory = mmap.mmap(file.fileno(), _BYTES)
        if not all(gather(memory is not None)) or memory is None:
            return None
        lines = [socket.socket(socket.AF_UNIX) for _ in range(rank)]
        for other, line in enumerate(lines):
            line.connect(str(folder / str(other)))
        gather(None)  # all have knocked, so nobody waits at the door for ever, and the folder may go
        return Board(memory, rank, lines + [door.accept()[0] for _ in range(rank + 1, size)])
