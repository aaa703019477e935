"""Timing, peak memory and the printed table."""

import ctypes
import gc
import platform
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil
import pyarrow

CASES: dict[str, Callable] = {}


@dataclass
class Result:
    name: str
    seconds: float | None
    megabytes: float | None
    quality: str
    is_peer: bool = False  # and good enough for its time to count


def case(name):
    def register(function):
        CASES[name] = function
        return function

    return register


def timed(work):
    gc.collect()
    time.sleep(0.2)  # lets the last library's idle threads stop spinning
    started = time.perf_counter()
    value = work()
    return time.perf_counter() - started, value


def _release_freed_memory():
    """Allocators keep what was freed, and reusing it would not show as growth."""
    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def watched(work, interval=0.002):
    """Seconds, the most megabytes added to this process and its children, and the value."""
    process, done = psutil.Process(), threading.Event()

    def resident():
        return sum(each.memory_info().rss for each in (process, *process.children()))

    def watch():
        while not done.wait(interval):
            with suppress(psutil.Error):  # a child may end at any moment
                sizes.append(resident())

    _release_freed_memory()
    sizes, watcher = [resident()], threading.Thread(target=watch)
    watcher.start()
    try:
        seconds, value = timed(work)
    finally:
        done.set()
        watcher.join()
    return seconds, (max(sizes) - sizes[0]) / 1e6, value


def race(contenders, quality, rounds=5):
    """Run each once to warm up, once for memory, and then all in turn for the best time."""
    results = []
    for name, work in contenders.items():
        work()
        _, megabytes, value = watched(work)
        results.append(Result(name, float("inf"), megabytes, quality(value), not name.startswith("lowdim")))
    for _ in range(rounds):
        for result, work in zip(results, contenders.values(), strict=True):
            result.seconds = min(result.seconds, timed(work)[0])
    return results


def in_ever_less_time(make, train, judge, target, peer_seconds, speed_ups):
    """Fit `make(max_time=...)` until `judge` gives a figure above the target. The best comes first."""
    results = []
    for speed_up in speed_ups:
        model = make(max_time=peer_seconds / speed_up)
        seconds, megabytes, _ = watched(partial(model.fit, train), interval=0.1)
        figure, quality = judge(model)
        name = f"lowdim, max_time={model.max_time:.2g}"
        if figure > target:
            return [*results, Result(name, seconds, megabytes, f"{quality}: not reached")]
        results.insert(0, Result(name, seconds, megabytes, quality))
    return results


def show(title, results):
    """The ratio is the fastest peer's time over that of the first result."""
    print(f"\n{title}")
    width = max(len(result.name) for result in results)
    for result in results:
        seconds = "" if result.seconds is None else f"{result.seconds:.4g} s"
        megabytes = "" if result.megabytes is None else f"{result.megabytes:,.0f} MB"
        print(f"  {result.name:<{width}}  {seconds:>11}  {megabytes:>9}  {result.quality}")
    peers = [result.seconds for result in results if result.is_peer]
    if peers and not results[0].quality.endswith("not reached"):
        print(f"  ratio: {min(peers) / results[0].seconds:.2f}x", flush=True)
