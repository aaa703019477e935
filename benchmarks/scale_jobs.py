"""What the processes of the cases in scale.py run. It imports little, since their memory is measured."""

import hashlib
import json
import os
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import lowdim
from lowdim.core.sources import dense

STREAMED = {
    "PCA": lambda: lowdim.PCA(16),
    "ICA": lambda: lowdim.ICA(16),
    "dictionary": lambda: lowdim.DictionaryLearning(256),
    "autoencoder": lambda: lowdim.Autoencoder(8, max_epochs=0.08),
}
SCALED = STREAMED | {
    "dictionary": lambda: lowdim.DictionaryLearning(256, max_epochs=0.5),
    "autoencoder": lambda: lowdim.Autoencoder(8, max_epochs=0.3),
}
DETERMINISTIC = {
    "pca": {},
    "truncated-svd": {},
    "random-projection": {},
    "kernel-pca": {"n_landmarks": 500},
    "sparse-pca": {},
    "ica": {},
    "fast-ica": {},
}
TRAINED = {
    "dictionary-learning": {"n_components": 64, "max_epochs": 8},
    "ksvd": {"n_components": 64, "max_iter": 8},
    "rica": {"n_components": 64, "max_epochs": 8},
    "tica": {"n_components": 64, "max_epochs": 8},
    "autoencoder": {"max_epochs": 12},
    "denoising-autoencoder": {"max_epochs": 8},
    "sparse-autoencoder": {"n_components": 128, "max_epochs": 8},
    "sparse-autoencoder, l1": {"n_components": 128, "max_epochs": 8, "bottleneck": "l1"},
    "sparse-autoencoder, kl": {"n_components": 128, "max_epochs": 8, "bottleneck": "kl"},
    "stacked-autoencoder": {"max_epochs": 4},
    "masked-autoencoder": {"max_epochs": 2},
    "vae": {"max_epochs": 12},
    "gan": {"max_epochs": 6},
    "rbm": {"n_components": 64, "max_epochs": 6},
    "dbn": {"n_components": 32, "max_epochs": 4},
    "dbm": {"n_components": 32, "max_epochs": 3},
}
BATCH = 128  # over all the workers, so that each count of them takes the same steps


def peak_megabytes():
    """Linux's `ru_maxrss` would start from the parent's."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_memory(rows):
    matrix = np.empty(rows.shape, rows.source.dtype)
    for block in rows.blocks():
        matrix[block.span] = block.values
    return matrix


def measured(make, rows):
    estimator, started = make(), (time.perf_counter(), time.process_time())
    estimator.fit(rows)
    return estimator, {"seconds": time.perf_counter() - started[0], "cpu": time.process_time() - started[1]}


def warm_up(make, rows):
    """Loads the libraries and the kernels, and then this worker's files into the system's cache."""
    estimator = make()
    estimator.set_params(**dict.fromkeys(estimator.get_params().keys() & {"max_epochs"}, 1))
    estimator.fit(next(rows.source.read(0, 2000, 2000)))
    rows.sum(lambda block: [block.values[:, 0].sum()])


def stream(name, place, *files):
    rows = lowdim.scan(files)
    warm_up(STREAMED[name], rows)
    estimator, figures = measured(STREAMED[name], in_memory(rows) if place == "memory" else rows)
    figures |= {"megabytes": peak_megabytes(), "steps": getattr(estimator, "n_iter_", 1)}
    return figures | {"explained": estimator.variance_explained(next(rows.source.read(0, 2000, 2000)))}


def scale(name, rounds, *files):
    """Two workers, each held to a core, take turns at three things, so that all meet the machine's moods.

    One fits while the other rests; both fit together; and each fits half of the rows for itself.
    """
    make, shared = SCALED[name], lowdim.scan(files, distributed=True)
    workers = shared.workers
    if hasattr(os, "sched_setaffinity"):
        core = sorted(os.sched_getaffinity(0))[workers.rank]
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), {core})
    half = lowdim.scan(files[slice(*workers.share(len(files)))])
    warm_up(make, shared)
    test, runs = next(half.source.read(0, 2000, 2000)), {"one": [], "two": [], "unrelated": []}
    for turn in range(int(rounds)):
        alone = lowdim.scan(files) if workers.rank == turn % 2 else None
        for way, rows in zip(runs, (alone, shared, half), strict=True):
            workers.gather(None)  # start together
            figures = {"seconds": 0}
            if rows is not None:
                estimator, figures = measured(make, rows)
                figures["explained"] = estimator.variance_explained(test)
            runs[way].append(max(workers.gather(figures), key=lambda each: each["seconds"]))
    return runs


def agree(folder, *names):
    from lowdim.model.methods import METHODS

    rows, test = lowdim.scan(f"{folder}/part-*", distributed=True), np.load(f"{folder}/test.npy")
    results = {}
    for name in names:
        estimator = METHODS[name.partition(",")[0]].estimator_class()(8)
        estimator.set_params(**(DETERMINISTIC | TRAINED)[name])
        if "batch_size" in estimator.get_params():
            estimator.set_params(batch_size=BATCH // rows.workers.size)
        elif "max_epochs" in estimator.get_params():  # a stack's layers choose their own batches
            estimator.max_epochs *= rows.workers.size
        codes = dense(estimator.fit(rows).transform(test[:100]))
        estimator.save(path := Path(folder, f"{rows.workers.rank}.lowdim"))
        again = hashlib.sha256(lowdim.load(path).reconstruct(test[:200]).tobytes()).hexdigest()
        results[name] = {
            "codes": codes.tolist(),
            "explained": estimator.variance_explained(test),
            "validation": min(
                (each["validation_error"] for each in getattr(estimator, "history_", None) or ()),
                default=None,
            ),
            "is_shared": len(set(rows.workers.gather(again))) == 1,
        }
    return results


if __name__ == "__main__":
    from lowdim.core.launch import is_first_process

    warnings.simplefilter("ignore")
    result = {"stream": stream, "scale": scale, "agree": agree}[sys.argv[1]](*sys.argv[2:])
    if is_first_process():
        print(json.dumps(result))
