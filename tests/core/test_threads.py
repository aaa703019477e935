import os
import threading

import pytest
from threadpoolctl import ThreadpoolController

from lowdim.core import threads


@pytest.fixture
def without_visible_blas(monkeypatch):
    """As under Apple's Accelerate."""
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api="absent"))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.usefixtures("without_visible_blas")
def test_blocks_run_in_parallel_without_a_visible_blas():
    barrier, nested_counts = threading.Barrier(3, timeout=60), []

    def wait_for_other_threads(_):
        barrier.wait()
        return threads.thread_count()

    threads.for_each(wait_for_other_threads, range(3), 3, nested_counts.append)
    assert nested_counts == [1, 1, 1]


@pytest.mark.usefixtures("without_visible_blas")
@pytest.mark.parametrize("name", ["VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"])
def test_environment_limits_threads_without_a_visible_blas(monkeypatch, name):
    monkeypatch.setenv(name, "2")
    assert threads.thread_count() == 2
