"""Dictionary learning against SPAMS, and K-SVD on planted atoms."""

from functools import partial

import numpy as np

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, in_ever_less_time, timed, watched


def objective(X, atoms, alpha):
    """By SPAMS's own coder, whichever library learned the atoms."""
    import spams

    codes = spams.lasso(X.T, np.asfortranarray(atoms.T, X.dtype), lambda1=alpha).T
    return (np.square(X - codes @ atoms, dtype=np.float64).sum() / 2 + alpha * abs(codes).sum()) / len(X)


def _against_spams(train, test, count, alpha, n_steps):
    import spams

    lowdim.DictionaryLearning(8, alpha=alpha, max_epochs=1).fit(train[:64])  # loads the kernels
    learn = partial(
        spams.trainDL, train.T, K=count, lambda1=alpha, iter=n_steps, batchsize=512, verbose=False
    )
    seconds, megabytes, atoms = watched(learn, interval=0.1)
    target = objective(test, atoms.T, alpha)

    def judge(model):
        return (figure := objective(test, model.components_, alpha)), f"objective {figure:.5f}"

    make = partial(lowdim.DictionaryLearning, count, alpha=alpha)
    results = in_ever_less_time(make, train, judge, target, seconds, (2, 3, 4, 8, 16))
    peer = Result("SPAMS", seconds, megabytes, f"objective {target:.5f}", is_peer=True)
    return f"{count:,} atoms, alpha={alpha}, {n_steps:,} of SPAMS's steps", [*results, peer]


@case("dictionary-patches")
def dictionary_patches():
    train, test = datasets.small_patches()
    for n_steps in (100, 2000):
        yield _against_spams(train, test[:10_000], 256, 0.15, n_steps)


@case("dictionary-embeddings")
def dictionary_embeddings():
    for n_steps in (20, 200):
        yield _against_spams(*datasets.embeddings(), 1024, 0.06, n_steps)


@case("dictionary-digits")
def dictionary_digits():
    train, test = datasets.mnist()
    yield _against_spams(train, test[:2000], 400, 1.0, 150)


@case("ksvd-planted")
def ksvd_planted():
    results = []
    models = {
        "K-SVD": lowdim.KSVD(50, n_nonzero_coefs=3),
        "K-SVD, exact": lowdim.KSVD(50, n_nonzero_coefs=3, update="exact"),
        "online, 3 atoms": lowdim.DictionaryLearning(50, n_nonzero_coefs=3),
        "online, defaults": lowdim.DictionaryLearning(50),
    }
    for name, model in models.items():
        counts, times = [], []
        for trial in range(10):
            X, atoms = planted(trial)
            times.append(timed(partial(model.fit, X))[0])
            counts.append(int((np.abs(atoms @ model.components_.T).max(axis=1) > 0.99).sum()))
        results.append(Result(name, np.median(times), None, f"{np.mean(counts):.1f} of 50 found: {counts}"))
    yield "1,500 signals of 3 atoms in 20 dimensions, at 20 dB", results


def planted(seed):
    generator = np.random.default_rng(seed)
    atoms = generator.uniform(-1, 1, (50, 20))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    chosen = generator.random((1500, 50)).argsort(axis=1)[:, :3]
    clean = np.einsum("ij,ijk->ik", generator.normal(size=(1500, 3)), atoms[chosen])
    return clean + generator.normal(scale=clean.std() / 10, size=clean.shape), atoms
