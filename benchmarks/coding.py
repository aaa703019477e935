"""Sparse codes against SPAMS, in float32 and in dictionaries that SPAMS learned."""

import tempfile
from functools import cache, partial

import numpy as np
from scipy import sparse

import lowdim
from benchmarks import datasets
from benchmarks.commands import python
from benchmarks.harness import Result, case, race, timed
from lowdim.dictionary.penalty import Penalty

ACCURACY = 1e-4
ALPHAS = {"patches": (0.15, 0.4, 0.03), "embeddings": (0.06, 0.2, 0.02)}  # the first is the dictionary's own
COUNTS = {"patches": (8, 2, 24), "embeddings": (16, 4, 48)}


@cache
def _problem(name):
    """Held-out signals, and atoms."""
    import spams

    train, test = datasets.small_patches() if name == "patches" else datasets.embeddings()
    count, n_steps = (256, 100) if name == "patches" else (1024, 12)
    train, test = (np.ascontiguousarray(part, np.float32) for part in (train, test[:20_000]))
    return test, spams.trainDL(train.T, K=count, lambda1=ALPHAS[name][0], iter=n_steps, verbose=False).T


def _objective(X, atoms, penalty, codes):
    codes = sparse.csr_array(codes)
    return (np.square(X - codes @ atoms, dtype=np.float64).sum() / 2 + penalty.value(codes)) / len(X)


def _quality(X, atoms, penalty, codes):
    return f"objective {_objective(X, atoms, penalty, codes):.7f}, {(codes != 0).sum() / len(X):.1f} atoms"


def _against(peer, name, penalty, **settings):
    X, atoms = _problem(name)
    contenders = {
        "lowdim": partial(lowdim.sparse_encode, X, atoms, sparse_output=True, **settings),
        "SPAMS": lambda: peer(X.T, D=atoms.T).T,
    }
    title = f"{len(X):,} {name}, {len(atoms):,} atoms, " + ", ".join(f"{k}={v}" for k, v in settings.items())
    return title, race(contenders, partial(_quality, X, atoms, penalty), rounds=3)


@case("coding-lasso")
def coding_lasso():
    import spams

    for name, alphas in ALPHAS.items():
        for alpha in alphas:
            yield _against(partial(spams.lasso, lambda1=alpha), name, Penalty(alpha), alpha=alpha)


@case("coding-omp")
def coding_omp():
    import spams

    omp = partial(spams.omp, eps=0.0, lambda1=0.0)  # left out, they can make it return only zeros
    for name, counts in COUNTS.items():
        for count in counts:
            yield _against(partial(omp, L=count), name, Penalty(), n_nonzero_coefs=count)
    yield _against(partial(omp, L=64, eps=0.6), "patches", Penalty(), max_error=0.6)


def _tree(branches):
    """Parents in depth-first order, which SPAMS needs."""
    parents = [-1]

    def grow(parent, depth):
        for _ in range(branches[depth] if depth < len(branches) else 0):
            parents.append(parent)
            grow(len(parents) - 1, depth + 1)

    grow(0, 0)
    return np.array(parents)


@case("coding-tree")
def coding_tree():
    import spams

    parents, (X, atoms) = _tree((17, 2, 2, 2)), _problem("patches")
    X, count = X[:2000], len(parents)
    tree = {
        "eta_g": np.ones(count, np.float32),
        "groups": sparse.csc_matrix(
            (np.ones(count - 1, bool), (np.arange(1, count), parents[1:])), (count, count)
        ),
        "own_variables": np.arange(count, dtype=np.int32),
        "N_own_variables": np.ones(count, np.int32),
    }
    start = np.zeros((count, len(X)), np.float32, order="F")
    for alpha in (0.02, 0.08):
        penalty = Penalty(alpha, parents=parents)
        ours = partial(lowdim.sparse_encode, X, atoms, alpha=alpha, parents=parents)
        solve = partial(
            spams.fistaTree, X.T, atoms.T, start, tree, lambda1=alpha, loss="square", regul="tree-l2"
        )
        target = _objective(X, atoms, penalty, ours()) * (1 + ACCURACY)
        # SPAMS gets the fewest iterations that come within ACCURACY, and the faster way to its gradient.
        for max_it in (20, 30, 45, 70, 100, 150, 220, 330, 500, 1000):
            if _objective(X, atoms, penalty, solve(max_it=max_it).T) <= target:
                break
        gram = min((False, True), key=lambda gram: timed(partial(solve, max_it=max_it, compute_gram=gram))[0])
        peer = partial(solve, max_it=max_it, compute_gram=gram)
        contenders = {
            "lowdim": ours,
            f"SPAMS, max_it={max_it}, compute_gram={gram}": lambda peer=peer: peer().T,
        }
        title = f"{len(X):,} patches, a tree of {count} atoms and 5 levels, alpha={alpha}"
        yield title, race(contenders, partial(_quality, X, atoms, penalty), rounds=2)


_FIRST_CODES = """
import time, numpy as np
from lowdim import sparse_encode
atoms = np.random.default_rng(0).normal(size=(256, 64)).astype("f4")
started = time.perf_counter()
sparse_encode(atoms[:8] + atoms[8:16], atoms, {})
print(time.perf_counter() - started)
"""


@case("coding-start-up")
def coding_start_up():
    results = []
    for settings in ("n_nonzero_coefs=8", "alpha=5", "alpha=5, groups=np.arange(256) // 4"):
        with tempfile.TemporaryDirectory() as folder:
            script = f"import os; os.environ['NUMBA_CACHE_DIR'] = {folder!r}" + _FIRST_CODES.format(settings)
            first, second = (float(python("-c", script)) for _ in range(2))
        results.append(Result(settings, second, None, f"{first:.1f} s in the process that compiles"))
    yield "from the imports to the first codes, in a second process", results
