"""Every method on inputs of several sizes and shapes, beside scikit-learn's class of the same kind.

The inputs are drawn here, and no default was tuned on them. `--inputs PATTERN` picks some by name.
"""

import fnmatch
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import joblib
import numpy as np
from scipy import sparse
from sklearn import decomposition, neural_network, random_projection

import lowdim
from benchmarks.harness import Result, case, watched
from lowdim.model.methods import METHODS

INPUTS = "*"
_SECONDS_TO_REPEAT = 0.25


@dataclass
class Entry:
    """`rows` is a usual number of rows for the method. Training is cut to a fixed number of passes."""

    rows: int
    n_components: int = 10
    settings: dict = field(default_factory=dict)
    peer: object = None
    peer_takes_sparse: bool = False


def _lasso_dictionary(n):
    return decomposition.MiniBatchDictionaryLearning(
        n, max_iter=3, fit_algorithm="cd", transform_n_nonzero_coefs=4, random_state=0
    )


_SHORT = {"max_epochs": 3}
ENTRIES = {
    "pca": Entry(20_000, peer=decomposition.PCA, peer_takes_sparse=True),
    "truncated-svd": Entry(20_000, peer=decomposition.TruncatedSVD, peer_takes_sparse=True),
    "random-projection": Entry(
        20_000, peer=random_projection.GaussianRandomProjection, peer_takes_sparse=True
    ),
    "kernel-pca": Entry(
        600,
        settings={"gamma": 0.02},
        peer=lambda n: decomposition.KernelPCA(n, kernel="rbf", gamma=0.02, eigen_solver="arpack"),
        peer_takes_sparse=True,
    ),
    "sparse-pca": Entry(1000, peer=lambda n: decomposition.SparsePCA(n, method="cd", max_iter=10)),
    "ica": Entry(10_000, peer=lambda n: decomposition.FastICA(n, whiten_solver="eigh", random_state=0)),
    "fast-ica": Entry(10_000, peer=lambda n: decomposition.FastICA(n, random_state=0)),
    "dictionary-learning": Entry(2000, 32, _SHORT | {"transform_n_nonzero_coefs": 4}, _lasso_dictionary),
    "ksvd": Entry(2000, 32, {"max_iter": 3, "n_nonzero_coefs": 4}, _lasso_dictionary),
    "rbm": Entry(2000, 32, _SHORT, lambda n: neural_network.BernoulliRBM(n, n_iter=3, batch_size=100), True),
    "tica": Entry(2000, 16, _SHORT),
    "deep-rica": Entry(500, 8, _SHORT),
}
ENTRIES |= {name: Entry(2000, 10, _SHORT) for name in METHODS if name not in {*ENTRIES, "lsa"}}


def _dense(n_rows, n_columns, dtype):
    """Up to 40 heavy-tailed sources of falling strength, with noise and an offset."""
    generator, rank = np.random.default_rng(n_rows + n_columns), min(n_columns, 40)
    mixing = generator.normal(size=(rank, n_columns)) / np.arange(2, rank + 2)[:, None]
    noise = generator.random((n_rows, n_columns)) / 10
    return (generator.laplace(size=(n_rows, rank)) @ mixing + noise + 3).astype(dtype)


def _sparse(n_rows, n_columns, dtype):
    """Twenty words to a row, drawn by Zipf's law."""
    generator = np.random.default_rng(n_rows)
    columns = (n_columns ** generator.random(20 * n_rows)).astype(int) - 1
    cells = np.ones(20 * n_rows, dtype), (np.arange(n_rows).repeat(20), columns)
    return sparse.csr_matrix(cells, (n_rows, n_columns))


def inputs(rows):
    shapes = {
        "small": (_dense, 200, 20),
        "tall": (_dense, rows, 100),
        "tall-x10": (_dense, 10 * rows, 100),
        "wide": (_dense, 200, rows // 10 + 400),
        "wide-x10": (_dense, 200, rows + 4000),
        "sparse": (_sparse, rows // 4, 2000),
        "sparse-x10": (_sparse, rows * 10 // 4, 2000),
    }
    for name, (make, *shape) in shapes.items():
        for dtype in ("float32", "float64"):
            if fnmatch.fnmatch(f"{name}-{dtype}", INPUTS):
                yield f"{name}-{dtype} {shape[0]:,} x {shape[1]:,}", make(*shape, dtype)


def best_times(*works):
    """The best time of each, taken in turn, for as long as repeating them is cheap."""
    best, started = [np.inf] * len(works), time.perf_counter()
    while True:
        for place, work in enumerate(works):
            before = time.perf_counter()
            work()
            best[place] = min(best[place], time.perf_counter() - before)
        if time.perf_counter() - started > _SECONDS_TO_REPEAT:
            return best


def _calls(fitted, X, save, load):
    codes, row = fitted.transform(X[:2000]), X[:1]
    calls = {"transform": lambda: fitted.transform(X), "one row": lambda: fitted.transform(row)}
    if hasattr(fitted, "inverse_transform") and getattr(fitted, "fit_inverse_transform", True):
        calls["inverse"] = lambda: fitted.inverse_transform(codes)
    return calls | {"save": save, "load": load}


def _figure(name, ours, theirs=None):
    return f"{name} {ours * 1000:.3g} ms" + ("" if theirs is None else f" ({theirs / ours:.2f}x)")


def _compared(ours, peer, X, folder):
    own_file, peer_file = folder / "model.lowdim", folder / "model.joblib"
    _, megabytes, _ = watched(lambda: ours.fit(X))
    fits = best_times(*(lambda each=each: each.fit(X) for each in (ours, peer) if each is not None))
    calls = _calls(ours, X, lambda: ours.save(own_file), lambda: lowdim.load(own_file))
    peer_calls = {}
    if peer is not None:
        peer_calls = _calls(peer, X, lambda: joblib.dump(peer, peer_file), lambda: joblib.load(peer_file))
    figures = [_figure("fit", *fits)]
    for name, call in calls.items():
        figures.append(_figure(name, *best_times(call, *filter(None, [peer_calls.get(name)]))))
    return megabytes, ", ".join(figures)


def sweep(method):
    entry, results = ENTRIES[method], []
    ours = METHODS[method].estimator_class()(entry.n_components, **entry.settings)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        ours.fit(_dense(200, 20, "float32"))  # loads the libraries
        for name, X in inputs(entry.rows):
            has_peer = entry.peer is not None and (entry.peer_takes_sparse or not sparse.issparse(X))
            peer = entry.peer(entry.n_components) if has_peer else None
            if getattr(peer, "whiten_solver", None) == "eigh" and X.shape[1] > X.shape[0]:
                peer.whiten_solver = "svd"
            results.append(Result(name, None, *_compared(ours, peer, X, Path(folder))))
    yield "in brackets, the peer's time over lowdim's", results


def interfaces(method):
    """The same work through the estimator, a `Model` and the command line."""
    entry = ENTRIES[method]
    X, size = _dense(entry.rows, 100, "float32"), entry.n_components
    estimator = METHODS[method].estimator_class()(size, **entry.settings)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        data, saved, coded, back = (Path(folder, name) for name in ("x.npy", "m.lowdim", "c.npy", "y.npy"))
        np.save(data, X)

        def fit_model():
            return lowdim.fit(X, method=method, n_components=size, **entry.settings)

        def command(*words):
            line = [sys.executable, "-m", "lowdim", *map(str, words)]
            return lambda: subprocess.run(line, check=True, capture_output=True)

        model = fit_model()
        codes, options = model.encode(X), [f"--set={name}={value}" for name, value in entry.settings.items()]
        ways = {
            "estimator": {
                "fit": lambda: estimator.fit(X),
                "encode": lambda: estimator.transform(X),
                "decode": lambda: estimator.inverse_transform(codes),
                "one row": lambda: estimator.transform(X[:1]),
            },
            "Model": {
                "fit": fit_model,
                "encode": lambda: model.encode(X),
                "decode": lambda: model.decode(codes),
                "one row": lambda: model.encode(X[:1]),
                "save": lambda: model.save(saved),
                "load": lambda: lowdim.load(saved),
            },
            "command": {
                "fit": command("fit", data, "-o", saved, "--method", method, "--dim", size, *options),
                "encode": command("encode", saved, data, "-o", coded),
                "decode": command("decode", saved, coded, "-o", back),
            },
        }
        results = [
            Result(
                way, None, None, ", ".join(_figure(name, *best_times(call)) for name, call in calls.items())
            )
            for way, calls in ways.items()
        ]
    yield f"{X.shape[0]:,} x {X.shape[1]} to {size}", results


for each in ENTRIES:
    case(f"sweep-{each}")(lambda method=each: sweep(method))
    case(f"interfaces-{each}")(lambda method=each: interfaces(method))
