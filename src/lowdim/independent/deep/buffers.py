"""Room for large maps, which training uses again from step to step.

Fresh memory costs more than a pass over it, since the system clears every page. NumPy asks for huge
pages, which are cheaper to clear and to multiply from than torch's small ones.
"""

import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from lowdim.core.types import Array

_LEAST_BYTES = 2**20  # torch's own allocator keeps smaller ones
_CACHE_LINE = 64


def aligned(n_bytes: int) -> Array:
    """Uninitialised bytes that start a cache line, so that no vector of numbers lies across two."""
    room = np.empty(n_bytes + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:n_bytes]


class Spares:
    """The memory of tensors that are gone."""

    def __init__(self) -> None:
        self._rooms: list[Array] = []
        self._lock = threading.Lock()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Let `blank` draw on it."""
        token = _spares.set(self)
        try:
            yield
        finally:
            _spares.reset(token)

    def take(self, n_bytes: int) -> Tensor:
        with self._lock:
            sizes = [(len(room), at) for at, room in enumerate(self._rooms) if 1 <= len(room) / n_bytes < 3]
            room = self._rooms.pop(min(sizes)[1]) if sizes else aligned(n_bytes)
        lent = room[:n_bytes]  # torch holds it until the last view of the tensor is gone
        weakref.finalize(lent, self._rooms.append, room)
        return torch.from_numpy(lent)


_spares: ContextVar[Spares | None] = ContextVar("spares", default=None)


def is_training() -> bool:
    return _spares.get() is not None


def blank(like: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """Uninitialised and contiguous, of the type and on the device of `like`."""
    shape, spares = tuple(like.shape if shape is None else shape), _spares.get()
    if spares is None or not like.is_cpu or (n_bytes := math.prod(shape) * like.itemsize) < _LEAST_BYTES:
        return like.new_empty(shape)
    return spares.take(n_bytes).view(like.dtype).view(shape)


def copied(values: Tensor) -> Tensor:
    return blank(values).copy_(values)
