"""Work on row blocks in threads.

BLAS threads only its own products. With one block per thread and BLAS held to one thread, the
centring, casting and sparse products around them run in parallel too.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_limit_lock = threading.Lock()
_own = threading.local()  # the pool of the thread that holds the limit, and its size


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """How many threads the user allows BLAS, through the environment or threadpoolctl."""
    held: int = getattr(_own, "count", 0)
    return held or (1 if _limit_lock.locked() else _count_allowed_threads())


def _count_allowed_threads() -> int:
    """threadpoolctl finds no BLAS under Apple's Accelerate, which only the environment limits."""
    if controllers := _blas().lib_controllers:
        return int(min(library.num_threads for library in controllers))
    limits = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return next((max(1, int(limit)) for limit in limits if limit.isdecimal()), os.process_cpu_count() or 1)


def blas_threads_and_kernels() -> tuple[int, str | None]:
    """How many threads BLAS has just now, and the name of its kernels if it is OpenBLAS."""
    for library in _blas().lib_controllers:
        return library.num_threads, getattr(library, "architecture", None)
    return 1, None


@contextmanager
def own_threads() -> Iterator[None]:
    """Hold BLAS to one thread, and give `for_each` that many threads instead.

    Wrap a whole loop in it: idle BLAS threads spin for a while, and would slow the next pass.
    """
    # The limit is global, so only one thread of the program may set and restore it at a time.
    if not _limit_lock.acquire(blocking=False):
        yield
        return
    try:
        _own.count = _count_allowed_threads()
        with _blas().limit(limits=1), ThreadPoolExecutor(_own.count) as _own.pool:
            yield
    finally:
        _own.count, _own.pool = 0, None
        _limit_lock.release()


def own_threads_if(pays: bool) -> AbstractContextManager[None]:
    return own_threads() if pays else nullcontext()


def scipy_threads(side: int) -> AbstractContextManager[None]:
    """For SciPy's factorisations. Its BLAS is not NumPy's, and only a large one repays waking its threads."""
    return own_threads_if(32 < side <= 1024)


def for_each[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], n_items: int, take: Callable[[Result], object]
) -> None:
    """Call `take(work(item))` for every item: `work` in threads, `take` here and in order."""
    n_threads = thread_count() if n_items > 1 else 1
    if n_threads == 1 or (n_items < n_threads and not _limit_lock.locked()):
        for item in items:
            take(work(item))
        return
    with own_threads():
        pool = getattr(_own, "pool", None)  # None while another thread holds the limit
        running: deque[Future[Result]] = deque()
        for item in items:
            if pool is None:
                take(work(item))
                continue
            running.append(pool.submit(work, item))
            if len(running) > _own.count + 1:  # bounds the memory held by a streamed source
                take(running.popleft().result())
        while running:
            take(running.popleft().result())


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """The same items, with the next one being fetched while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
