"""Killing a worker at a random moment, and comparing the model with that of an undisturbed run."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, timed
from tests.processes import free_port

N_KILLS = 10


def start(folder, output):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = ["-m", "lowdim", "fit", folder / "part-*.npy", "-o", output, "--method=vae", "--dim=8"]
    command += ["--set=max_epochs=4", "--set=hidden=64", "--checkpoint-every=0.2"]
    return psutil.Popen(
        [sys.executable, *launcher, *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def wait_for_training(job, output):
    while job.poll() is None and not list(Path(f"{output}.checkpoints").glob("*.checkpoint")):
        time.sleep(0.01)


@case("killed-worker")
def killed_worker():
    digits, generator = datasets.mnist()[0][:6000].reshape(-1, 28, 28)[:, ::2, ::2], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, part in enumerate(np.split(digits, [500, 4000])):
            np.save(folder / f"part-{index}.npy", part)
        wait_for_training(job := start(folder, whole := folder / "whole.lowdim"), whole)
        job.communicate()
        expected = lowdim.load(whole)
        seconds, results = expected.estimator.history_[-1]["seconds"], []
        for index in range(N_KILLS):
            wait_for_training(job := start(folder, output := folder / f"{index}.lowdim"), output)
            time.sleep(generator.uniform(0, 0.7 * seconds))
            with suppress(psutil.NoSuchProcess):
                job.children()[victim := generator.integers(2)].kill()
            rest, (_, errors) = timed(job.communicate)
            resumed = next((line for line in errors.splitlines() if "Resumed" in line), "did not resume")
            is_equal = np.array_equal(lowdim.load(output).encode(digits), expected.encode(digits))
            quality = f"{'the same' if is_equal else 'OTHER'} codes; {resumed.partition(' of the')[0]}"
            results.append(Result(f"worker {victim} killed", rest, None, quality))
    yield f"a VAE of {expected.estimator.n_iter_} steps on 2 workers; time from the kill to the end", results
