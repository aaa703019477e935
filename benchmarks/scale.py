"""Data beyond memory, and many workers. Clusters are processes on the loopback address."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.decomposition import IncrementalPCA

import lowdim
from benchmarks import datasets, scale_jobs
from benchmarks.harness import Result, case, timed
from tests.processes import free_port

N_SHARDS, SHARD_ROWS, N_COLUMNS = 80, 97_657, 256  # 8 GB of float32


def shards(count):
    """Mixtures of 16 Laplace sources, with noise. They are made once."""
    (folder := datasets.scratch("shards")).mkdir(exist_ok=True)
    mixing = (np.random.default_rng(0).normal(size=(16, N_COLUMNS)) / np.arange(2, 18)[:, None]).astype("f4")
    files = [folder / f"part-{number}.npy" for number in range(count)]
    for number, file in enumerate(files):
        if not file.exists():
            generator = np.random.default_rng(1 + number)
            rows = generator.laplace(size=(SHARD_ROWS, 16)).astype(np.float32) @ mixing
            rows += generator.random(rows.shape, np.float32) / 4
            np.save(partial := folder / "partial.npy", rows)
            partial.replace(file)
    return files


def job(*arguments, n_workers=1, n_threads=None):
    launcher = []
    if n_workers > 1:
        address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={n_workers}", *address]
    command = [sys.executable, *launcher, "-m", "benchmarks.scale_jobs", *map(str, arguments)]
    threads = {} if n_threads is None else {"OMP_NUM_THREADS": str(n_threads)}
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | threads)
    return json.loads(done.stdout)


def streamed(name):
    files = shards(N_SHARDS)
    runs = {
        "lowdim, 8 GB of shards": job("stream", name, "disk", *files),
        "lowdim, a tenth of them": job("stream", name, "disk", *files[: N_SHARDS // 10]),
        "lowdim, 8 GB in memory": job("stream", name, "memory", *files),
    }
    notes = [f"{run['cpu']:.1f} s of CPU, explains {run['explained']:.4f}" for run in runs.values()]
    disk, _, memory = runs.values()
    shares = [memory[clock] / disk[clock] for clock in ("seconds", "cpu")]
    notes[0] += "; {:.0%} of the speed in memory ({:.0%} by CPU time)".format(*shares)
    results = zip(runs.items(), notes, strict=True)
    yield (
        f"{N_SHARDS * SHARD_ROWS:,} x {N_COLUMNS}, with the peak memory of a whole process",
        [Result(label, run["seconds"], run["megabytes"], note) for (label, run), note in results],
    )


for each in scale_jobs.STREAMED:
    case(f"beyond-memory-{each.lower()}")(lambda name=each: streamed(name))


@case("streamed-pca")
def streamed_pca():
    files = shards(N_SHARDS // 40)
    rows = lowdim.scan(files)
    exact = lowdim.PCA(16).fit(scale_jobs.in_memory(rows))

    def incremental(batch):
        peer = IncrementalPCA(16, copy=False)
        for file in files:
            for part in np.array_split(np.load(file), SHARD_ROWS // batch):
                peer.partial_fit(part)
        return peer

    def result(name, runs):
        seconds, fitted = min(runs, key=lambda run: run[0])
        gap = np.abs(fitted.explained_variance_ / exact.explained_variance_ - 1).max()
        turn = np.abs(np.abs(fitted.components_) - np.abs(exact.components_)).max()
        quality = f"variances within {gap:.0e} and components within {turn:.0e} of the fit in memory"
        return Result(name, seconds, None, quality, name != "lowdim")

    results = [result("lowdim", [timed(lambda: lowdim.PCA(16).fit(rows)) for _ in range(3)])]
    for batch in (5 * N_COLUMNS, 32 * N_COLUMNS):  # its default, and larger
        results.append(result(f"IncrementalPCA, {batch:,} rows a batch", [timed(lambda: incremental(batch))]))  # noqa: B023
    yield f"a fortieth of the 8 GB, {rows.shape[0]:,} x {N_COLUMNS} to 16", results


def sorted_digits(folder):
    """6,000 digits at 14 x 14, sorted by class, in three uneven shards of which one is empty."""
    train, test = (part[:6000].reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)) for part in datasets.mnist())
    train = train[np.argsort(datasets.mnist_labels()[0][:6000], kind="stable")]
    for number, part in enumerate(np.split(train.reshape(-1, 196), [1000, 1000])):
        np.save(folder / f"part-{number}.npy", part)
    np.save(folder / "test.npy", test[:2000].reshape(-1, 196))


def agreement(names):
    with tempfile.TemporaryDirectory() as folder:
        sorted_digits(Path(folder))
        runs = [job("agree", folder, *names, n_workers=count, n_threads=1) for count in (1, 2, 4)]
    results = []
    for name in names:
        alone, *shared = found = [run[name] for run in runs]
        quality = "held-out variance explained " + ", ".join(f"{each['explained']:.4f}" for each in found)
        if name in scale_jobs.DETERMINISTIC:
            gap = max(np.abs(np.subtract(each["codes"], alone["codes"])).max() for each in shared)
            quality += f"; codes within {gap / np.abs(alone['codes']).max():.0e}"
        elif alone["validation"] is not None:
            quality += "; own validation error " + ", ".join(f"{each['validation']:.4g}" for each in found)
        quality += "" if all(each["is_shared"] for each in shared) else "; THE WORKERS' MODELS DIFFER"
        results.append(Result(name, None, None, quality))
    yield "1, 2 and 4 workers on 6,000 digits that are sorted by class", results


case("workers-deterministic")(lambda: agreement(scale_jobs.DETERMINISTIC))
case("workers-trained")(lambda: agreement(scale_jobs.TRAINED))


def scaling(name):
    """It needs two idle cores. Two unrelated fits show how much the machine itself gives a second process."""
    rounds = int(os.environ.get("ROUNDS", "4"))
    runs = job("scale", name, rounds, *shards(N_SHARDS // 4), n_workers=2, n_threads=1)
    titles = {"one": "one worker", "two": "two workers", "unrelated": "two unrelated fits of half the rows"}
    results = []
    for way, title in titles.items():
        ratios = [one["seconds"] / run["seconds"] for one, run in zip(runs["one"], runs[way], strict=True)]
        quality = (
            f"{np.median(ratios):.2f}x one worker's rows a second ({min(ratios):.2f} to {max(ratios):.2f})"
        )
        seconds = float(np.median([run["seconds"] for run in runs[way]]))
        results.append(Result(title, seconds, None, f"{quality}; explains {runs[way][0]['explained']:.4f}"))
    yield f"one-thread workers on 2 GB of shards; medians of {rounds} rounds", results


for each in scale_jobs.SCALED:
    case(f"workers-scaling-{each.lower()}")(lambda name=each: scaling(name))
