"""The clock that time limits run on. A resumed fit sets it to the time at which its checkpoint was saved."""

import time
from contextvars import ContextVar

_origin = ContextVar("origin", default=0.0)


def now() -> float:
    return time.perf_counter() - _origin.get()


def set_now(seconds: float) -> None:
    _origin.set(time.perf_counter() - seconds)
