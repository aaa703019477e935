"""PCA, the SVD and the range finder."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.sparse.linalg import svds
from sklearn import decomposition
from sklearn.utils.extmath import randomized_svd

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, race, timed

ACCURACY = 1e-4


@case("pca-mnist")
def pca_mnist():
    train, test = datasets.mnist()

    def quality(pca):
        return (
            f"{((pca.inverse_transform(pca.transform(test)) - test) ** 2).sum(axis=1).mean():.3f} per image"
        )

    contenders = {
        "lowdim": lambda: lowdim.PCA(30).fit(train),
        "scikit-learn": lambda: decomposition.PCA(30).fit(train),
    }
    yield "30 components; the published error is 13.87", race(contenders, quality)


@case("pca-tall")
def pca_tall():
    generator, images = np.random.default_rng(0), datasets.mnist()[0]
    shapes = [(1_000_000, 20, 5), (200_000, 128, 10), (5000, 50, 5), (200, 10, 2)]
    made = [(generator.normal(size=(n, d)) * np.linspace(2, 1, d) + 9, k) for n, d, k in shapes]
    for data, count in [(images, 50), (images, None), *made]:
        exact = np.linalg.eigvalsh(np.cov(data.T))[::-1][: count or 600]
        for X in (data.astype(np.float32), data.astype(np.float64)):
            contenders = {
                "lowdim": partial(lowdim.PCA(count).fit, X),
                "scikit-learn": partial(decomposition.PCA(count).fit, X),
            }
            results = race(
                contenders, lambda pca, exact=exact: _quality(exact, pca.explained_variance_), rounds=7
            )
            yield f"{X.shape[0]:,} x {X.shape[1]}, {X.dtype}, k={count or 'all'}", results


@case("pca-middling")
def pca_middling(count=10):
    """Shapes at which scikit-learn turns to power iterations, while lowdim stays exact."""
    for shape in [(600, 512), (2000, 512), (300, 3000)]:
        data = datasets.planted(*shape, 1)
        exact = np.linalg.svd(data - data.mean(axis=0), compute_uv=False)[:count]
        for X in (data.astype(np.float32), data.astype(np.float64)):
            contenders = {
                "lowdim": partial(lowdim.PCA(count).fit, X),
                "scikit-learn": partial(decomposition.PCA(count, random_state=0).fit, X),
            }
            results = race(contenders, lambda pca, exact=exact: _quality(exact, pca.singular_values_))
            yield f"{X.shape[0]:,} x {X.shape[1]:,}, {X.dtype}, k={count}", results


def _error(exact, values):
    return np.abs(np.sort(np.asarray(values))[::-1][: len(exact)] / exact - 1).max()


def _quality(exact, values):
    return f"error {_error(exact, values):.0e}"


def _tuned(name, solve, ladders, exact):
    """A peer at its fastest accurate setting. Each ladder lists settings from cheap to accurate."""
    best = (np.inf, {})
    for ladder in ladders:
        for settings in ladder:
            seconds, values = timed(partial(solve, **settings))
            if _error(exact, values) <= ACCURACY:
                best = min(best, (seconds, settings), key=lambda pair: pair[0])
            if _error(exact, values) <= ACCURACY or seconds > best[0]:
                break
    label = ", ".join(f"{key}={value}" for key, value in best[1].items())
    return {f"{name} ({label})": partial(solve, **best[1])}


def _svds_ladders(*solvers):
    return [[{"solver": solver, "tol": tol} for tol in (0.3, 0.1, 0.03, 0.01, 0)] for solver in solvers]


def _large(n_rows, n_columns, power, centre, count=50):
    X = datasets.planted(n_rows, n_columns, power).astype(np.float32)
    A = X - X.mean(axis=0, dtype=np.float64) * centre
    exact = np.sqrt(np.linalg.eigvalsh(A.T @ A if n_rows > n_columns else A @ A.T)[::-1][:count])
    del A

    def with_scikit_learn(extra, n_iter):
        settings = {"n_oversamples": extra, "random_state": 0}
        if not centre:
            return randomized_svd(X, count, n_iter=n_iter, **settings)[1]
        pca = decomposition.PCA(count, svd_solver="randomized", iterated_power=n_iter, **settings)
        return pca.fit(X).singular_values_

    def with_torch(extra, n_iter):
        torch.manual_seed(0)
        return (torch.pca_lowrank if centre else torch.svd_lowrank)(
            torch.from_numpy(X), q=count + extra, niter=n_iter
        )[1]

    def with_scipy(**settings):
        return svds(X - X.mean(axis=0) if centre else X, count, rng=0, **settings)[1]

    ladders = [[{"extra": extra, "n_iter": n} for n in range(2, 12)] for extra in (78, 46, 110)]
    ours = lowdim.PCA(count) if centre else lowdim.TruncatedSVD(count)
    contenders = {"lowdim": lambda: ours.fit(X).singular_values_}
    contenders |= _tuned("scikit-learn", with_scikit_learn, ladders, exact)
    contenders |= _tuned("torch", with_torch, ladders, exact)
    contenders |= _tuned("svds", with_scipy, _svds_ladders("arpack", "propack"), exact)
    title = f"{n_rows:,} x {n_columns:,}, float32, spectrum j^-{power}, k={count}"
    yield title, race(contenders, partial(_quality, exact), rounds=3)


case("svd-large-tall")(partial(_large, 10_000, 4000, 1, centre=False))
case("svd-large-wide")(partial(_large, 2000, 50_000, 0.5, centre=False))
case("pca-large-tall")(partial(_large, 10_000, 4000, 0.5, centre=True))
case("pca-large-wide")(partial(_large, 2000, 50_000, 1, centre=True))


@case("lsa")
def lsa():
    X = datasets.news_tfidf()
    exact = np.sort(svds(X, 100, return_singular_vectors=False, rng=0))[::-1]
    contenders = {"lowdim": lambda: lowdim.TruncatedSVD(100).fit(X).singular_values_}
    contenders |= _tuned(
        "svds", lambda **settings: svds(X, 100, rng=0, **settings)[1], _svds_ladders("arpack"), exact
    )
    yield (
        f"AG News with bigrams, {X.shape[0]:,} x {X.shape[1]:,}, k=100",
        race(contenders, partial(_quality, exact), 3),
    )


@case("range-finder")
def range_finder(k=20, p=10, n_draws=20):
    """Also draws docs/images/range-finder.png."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (power, label) in zip(figure.subplots(1, 2), ((1, "1 / j"), (0.5, "1 / sqrt(j)")), strict=True):
        A, values = datasets.planted(1000, 1000, power), np.arange(1.0, 1001) ** -power
        results, means, bounds = [], [], []
        frobenius_bound = np.sqrt(1 + k / (p - 1)) * np.linalg.norm(values[k:])
        for q in range(4):
            bases = (
                lowdim.range_finder(A, k, n_oversamples=p, n_iter=q, random_state=s) for s in range(n_draws)
            )
            left = [np.linalg.svd(A - Q @ (Q.T @ A), compute_uv=False) for Q in bases]
            tail = values[k:] ** (2 * q + 1)
            bound = (1 + np.sqrt(k / (p - 1))) * tail[0] + np.e * np.sqrt(k + p) / p * np.linalg.norm(tail)
            means.append(np.mean([rest[0] for rest in left]))
            bounds.append(bound ** (1 / (2 * q + 1)))
            frobenius = np.linalg.norm(left, axis=1).mean()
            quality = f"spectral {means[-1]:.4f} (bound {bounds[-1]:.4f}, best {values[k + p]:.4f})"
            results.append(
                Result(
                    f"q={q}",
                    None,
                    None,
                    f"{quality}, Frobenius {frobenius:.3f} (bound {frobenius_bound:.3f})",
                )
            )
        yield f"1,000 x 1,000, spectrum {label}, k={k}, p={p}, mean of {n_draws}", results
        axes.plot(bounds, "s--", color="#d9730d", label="Halko's bound")
        axes.plot(means, "o-", color="#2563a8", label=f"measured, mean of {n_draws}")
        axes.axhline(values[k + p], color="#6b7280", label=f"best possible with {k + p} columns")
        axes.set(title=f"singular values {label}", xlabel="power iterations", xticks=range(4), ylim=(0, None))
        axes.set_ylabel("spectral norm of A - QQ'A")
        axes.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/images/range-finder.png", dpi=110)
