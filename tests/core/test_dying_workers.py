import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lowdim
from tests.processes import free_port, torchrun
from tests.reference import curved

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
SCRIPT = Path(__file__).with_name("dying_script.py")


def fit_command(folder, fate, output):
    np.save(folder / "x.npy", curved(1000))
    settings = ["--method=vae", "--dim=2", "--set=max_epochs=4", "--checkpoint-every=0.02"]
    return [SCRIPT, folder / fate, "fit", folder / "x.npy", "-o", folder / output, *settings]


def run_without_a_launcher(command, n_awaited=2):
    """As on two machines, where nothing stops one worker when the other dies."""
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    job |= {"LOWDIM_WORKER_TIMEOUT": "5" if n_awaited == 1 else "120", "OMP_NUM_THREADS": "1"}
    workers = [
        subprocess.Popen(
            [sys.executable, *command],
            env=os.environ | job | {"RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        errors = [worker.communicate(timeout=200)[1] for worker in workers[:n_awaited]]
        return errors[0], workers[0].returncode
    finally:
        for worker in workers:
            with worker:
                worker.kill()


def test_a_dead_worker_is_an_error_and_torchrun_resumes_to_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = fit_command(tmp_path, "SIGKILL", "by-hand.lowdim")
    errors, code = run_without_a_launcher(command)
    assert code == 1
    assert "Error: Another worker has died" in errors
    assert "Traceback" not in errors
    errors, code = run_without_a_launcher(command)
    assert (code, "Resumed from step" in errors) == (0, True)

    # With no checkpoints, the restarted job is an undisturbed one.
    (tmp_path / "SIGKILL").unlink()
    torchrun("--max-restarts=1", *fit_command(tmp_path, "SIGKILL", "afresh.lowdim"), "--checkpoint-every=0")
    assert (tmp_path / "SIGKILL").exists()
    resumed, afresh = (
        lowdim.load(tmp_path / f"{name}.lowdim").encode(curved(9)) for name in ("by-hand", "afresh")
    )
    np.testing.assert_array_equal(resumed, afresh)


def test_a_frozen_worker_ends_the_job(tmp_path):
    errors, code = run_without_a_launcher(fit_command(tmp_path, "SIGSTOP", "m.lowdim"), n_awaited=1)
    assert (code, "heard nothing from worker 1" in errors) == (1, True)


def test_a_change_in_the_second_workers_partition_restarts_both(tmp_path):
    command = fit_command(tmp_path, "SIGKILL", "m.lowdim")
    assert run_without_a_launcher(command)[1] == 1
    values = np.load(tmp_path / "x.npy")
    values[900:905, 0] += 1e-4
    np.save(tmp_path / "x.npy", values)
    errors, code = run_without_a_launcher(command)
    assert (code, "of other data" in errors, "Resumed" in errors) == (0, True, False)
