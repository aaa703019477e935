"""Joining a `torchrun` job, also after a restart, and leaving it if another worker falls silent."""

import atexit
import os
import secrets
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from typing import Any

from lowdim.core.errors import LowdimError

HOW_TO_RESUME = "Start the job again, and it will resume from any checkpoint."

_SECONDS_PER_BEAT = 1.0
_USUAL_SILENCE = 120.0
_SECONDS_TO_JOIN = 1800
_GONE = -(2**40)


def is_lost_contact(error: BaseException) -> bool:
    """Whether a message to another worker failed. Gloo raises plain `RuntimeError`s that name its source."""
    return isinstance(error, RuntimeError) and (
        "gloo" in str(error) or type(error).__name__.startswith("Dist")
    )


def start_process_group() -> None:
    distributed = import_module("torch.distributed")
    shared, rank, size = next(distributed.rendezvous("env://"))
    # A restarted job finds the addresses of its dead predecessor in the store, and would wait for those.
    attempt = _fresh_name(shared, rank, size)
    store = distributed.PrefixStore(attempt, shared)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    _Pulse(distributed.PrefixStore(attempt, shared.clone()), rank, size).start()


def _fresh_name(store: Any, rank: int, size: int) -> str:
    """A random name that all living workers agree on. An answer counts only if it is to a living question."""
    own = secrets.token_hex(8)
    if rank:
        store.set(f"lowdim/asks/{rank}", own)
        name: str = store.get(f"lowdim/answer/{own}").decode()
        store.set(f"{name}/has/{rank}", "")
        return name
    waiting, deadline = set(range(1, size)), time.monotonic() + _SECONDS_TO_JOIN
    while waiting := {other for other in waiting if not store.check([f"{own}/has/{other}"])}:
        if time.monotonic() > deadline:
            raise LowdimError(f"Worker {min(waiting)} did not join the job. Look at its own output.")
        for other in waiting:
            if store.check([f"lowdim/asks/{other}"]):
                store.set(f"lowdim/answer/{store.get(f'lowdim/asks/{other}').decode()}", own)
        time.sleep(0.005)
    return own


class _Pulse:
    """Each worker watches the next. A machine that is cut off or frozen closes no connection."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self._store, self._rank, self._watched = store, rank, (rank + 1) % size
        self._limit = float(os.environ.get("LOWDIM_WORKER_TIMEOUT", _USUAL_SILENCE))
        self._n_silent_beats, self._has_left = 0, threading.Event()
        self._beating = threading.Thread(target=self._beat, daemon=True)

    def start(self) -> None:
        self._beating.start()
        # The store itself may be on the lost machine, and then a beat never returns.
        threading.Thread(target=self._watch, daemon=True).start()
        atexit.register(self._leave)

    def _beat(self) -> None:
        last = None
        with suppress(RuntimeError):
            while not self._has_left.wait(_SECONDS_PER_BEAT):
                self._store.add(f"pulse/{self._rank}", 1)
                if (count := self._store.add(f"pulse/{self._watched}", 0)) != last or count < 0:
                    last, self._n_silent_beats = count, 0
            self._store.add(f"pulse/{self._rank}", _GONE)

    def _watch(self) -> None:
        # Beats are counted, not timed, so that a pause of the whole job is no silence.
        while not self._has_left.wait(_SECONDS_PER_BEAT):
            self._n_silent_beats += 1
            if self._n_silent_beats * _SECONDS_PER_BEAT > self._limit:
                print(
                    f"Error: Worker {self._rank} has heard nothing from worker {self._watched} for "
                    f"{self._limit:g} s. {HOW_TO_RESUME}",
                    file=sys.stderr,
                    flush=True,
                )
                os._exit(1)  # the main thread is waiting where no exception can reach it

    def _leave(self) -> None:
        self._has_left.set()
        self._beating.join(2)
