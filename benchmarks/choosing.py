"""`lowdim compare` against its time limit, and the recall of compressed embeddings."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, timed
from lowdim.solvers.neighbours import nearest, share_kept

SECONDS = 60


def compared(name, folder, *arguments):
    command = [
        sys.executable,
        "-m",
        "lowdim",
        "compare",
        *arguments,
        "--json",
        "-o",
        folder / "winner.lowdim",
    ]
    run = partial(subprocess.run, [*command, f"--time={SECONDS}"], capture_output=True, check=True)
    seconds, finished = timed(run)
    found = json.loads(finished.stdout)
    shares = ", ".join(f"{trial['method']} {trial['variance_explained']:.1%}" for trial in found["trials"])
    left_out = f"; left out: {found['not_compared']}" * bool(found["not_compared"])
    return Result(name, seconds, None, f"{found['method']} at {found['code_size']} ({shares}){left_out}")


@case("compare")
def compare():
    generator = np.random.default_rng(0)
    planted = generator.normal(size=(2000, 5)) @ generator.normal(size=(5, 30)) + 0.5 * generator.normal(
        size=(2000, 30)
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "mnist.npy", datasets.mnist()[0].reshape(-1, 28, 28))
        np.save(folder / "planted.npy", planted)
        runs = {
            "MNIST": [folder / "mnist.npy"],
            "adult": [datasets.path("tables/adult-train.csv"), "--label=column_15"],
            "AG News": [datasets.path("ag_news/test.csv"), "--no-header", "--label=column_1"],
            "embeddings": [datasets.path("ag_news/minilm_embeddings.npy")],
            "planted, rank 5": [folder / "planted.npy"],
        }
        for title, arguments in runs.items():
            yield f"the whole command with --time {SECONDS}", [compared(title, folder, *arguments)]


@case("compress")
def compress():
    vectors = np.load(datasets.path("ag_news/minilm_embeddings.npy")).astype(np.float32)
    stored, queries = np.split(vectors, [6600])
    true = nearest(queries, stored, 10, "cosine")[0]

    def recall(shorten):
        found = nearest(*(shorten(rows).astype(np.float32) for rows in (queries, stored)), 10, "cosine")[0]
        return f"{share_kept(true, found):.3f}"

    for count in (32, 64):
        results = []
        for name, hidden in (("lowdim", None), ("lowdim, linear", 0)):
            seconds, model = timed(partial(lowdim.Compressor(count, hidden=hidden).fit, stored))
            quality = f"{recall(model.transform)}; in int8 {recall(partial(model.compress, dtype='int8'))}"
            results.append(Result(name, seconds, None, quality))
        results.append(Result("PCA", None, None, recall(lowdim.PCA(count).fit(stored).transform)))
        results.append(Result("truncation", None, None, recall(lambda rows, count=count: rows[:, :count])))
        yield f"cosine recall@10 of 1,000 queries among 6,600, at {count} dimensions", results
