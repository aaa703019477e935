"""Kernel PCA."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist
from sklearn import decomposition
from sklearn.datasets import make_circles
from sklearn.kernel_approximation import Nystroem

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, race, timed, watched

COUNT = 20


def _quality(exact, values):
    return f"eigenvalues within {np.abs(values / exact - 1).max():.1e}"


def _median_gamma(X):
    return 1 / np.median(pdist(X[:1000], "sqeuclidean"))


@case("kernel-pca-exact")
def exact():
    images = datasets.mnist()[0][:10_000]
    gamma = _median_gamma(images)
    peer = partial(decomposition.KernelPCA, COUNT, kernel="rbf", gamma=gamma, eigen_solver="arpack")
    truth = peer().fit(images.astype(np.float64)).eigenvalues_
    for X in (images, images.astype(np.float64)):
        contenders = {
            "lowdim": partial(lowdim.KernelPCA(COUNT, gamma=gamma).fit, X),
            "scikit-learn (arpack)": partial(peer().fit, X),
            "scikit-learn (arpack, tol=1e-2)": partial(peer(tol=1e-2).fit, X),
        }
        results = race(contenders, lambda model: _quality(truth, model.eigenvalues_), rounds=2)
        yield f"10,000 MNIST rows, {X.dtype}, k={COUNT}", results


def _tiled_eigenvalues(X, gamma, start):
    """Subspace iteration on the whole centred kernel, a strip at a time, with none of lowdim's code.

    The residuals, not the start, vouch for the result.
    """
    noise = np.random.default_rng(0).normal(size=(len(X), 5 * COUNT))
    vectors, squares = np.column_stack([start, noise]), (X**2).sum(axis=1)
    while True:
        vectors = np.linalg.qr(vectors - vectors.mean(axis=0))[0]
        products = np.zeros_like(vectors)
        for at in range(0, len(X), 1000):
            strip = 2 * X[at : at + 1000] @ X[at:].T - squares[at : at + 1000, None] - squares[at:]
            strip = np.exp(gamma * strip)
            products[at : at + 1000] += strip @ vectors[at:].astype(X.dtype)
            products[at + 1000 :] += strip[:, 1000:].T @ vectors[at : at + 1000].astype(X.dtype)
        products -= products.mean(axis=0)
        values, rotation = (part[..., : -COUNT - 1 : -1] for part in np.linalg.eigh(vectors.T @ products))
        residuals = np.linalg.norm(products @ rotation - vectors @ rotation * values, axis=0)
        if (residuals < 5e-3 * values).all():  # the values' errors are about the square of that
            return values
        vectors = products


@case("kernel-pca-landmarks")
def landmarks():
    X = datasets.mnist()[0]
    seconds, megabytes, model = watched(partial(lowdim.KernelPCA(COUNT).fit, X), interval=0.02)
    cache = datasets.scratch(f"mnist-kernel-eigenvalues-{model.gamma_:.8g}.npy")
    if not cache.exists():
        np.save(cache, _tiled_eigenvalues(X, model.gamma_, model.eigenvectors_))
    truth = np.load(cache)
    quality = f"{_quality(truth, model.eigenvalues_)}, estimated {model.approximation_error_:.1e}"
    results = [Result(f"lowdim ({model.n_landmarks_:,} landmarks)", seconds, megabytes, quality)]

    def with_scikit_learn():
        features = Nystroem(gamma=model.gamma_, n_components=model.n_landmarks_, random_state=0)
        return decomposition.PCA(COUNT, random_state=0).fit(features.fit_transform(X)).singular_values_ ** 2

    seconds, megabytes, values = watched(with_scikit_learn, interval=0.02)
    name = "scikit-learn (Nystroem, told the count, then PCA)"
    results.append(Result(name, seconds, megabytes, _quality(truth, values), is_peer=True))
    yield f"60,000 MNIST rows, k={COUNT}; the aim is 30 s, 2,000 MB and 1e-2", results


@case("kernel-pca-denoising")
def denoising():
    train, test = datasets.mnist()
    generator = np.random.default_rng(0)
    noisy, check, noisy_test = (
        X + generator.normal(scale=0.3, size=X.shape).astype(X.dtype)
        for X in (train[:5000], train[5000:6000], test[:2000])
    )

    def error(model, rows, clean):
        return ((model.inverse_transform(model.transform(rows)) - clean) ** 2).mean()

    def result(name, model):
        seconds, figure = timed(lambda: error(model.fit(noisy), noisy_test, test[:2000]))
        return Result(name, seconds, None, f"squared error {figure:.4f} per pixel")

    peer = partial(
        decomposition.KernelPCA, 32, kernel="rbf", fit_inverse_transform=True, eigen_solver="arpack"
    )
    gamma = _median_gamma(noisy)
    alpha = min(
        (1e-9, 1e-7, 1e-5, 1e-3),
        key=lambda alpha: error(
            peer(gamma=gamma, alpha=alpha).fit(noisy.astype(float)), check, train[5000:6000]
        ),
    )
    results = [
        result("lowdim", lowdim.KernelPCA(32)),
        result("lowdim.PCA", lowdim.PCA(32)),
        result("scikit-learn (defaults)", peer()),
    ]
    noisy, noisy_test = noisy.astype(float), noisy_test.astype(float)  # small ridges need float64
    results.append(
        result(f"scikit-learn (alpha={alpha:g}, tuned on clean rows)", peer(gamma=gamma, alpha=alpha))
    )
    yield "5,000 MNIST rows with noise of variance 0.09, k=32", results


@case("kernel-pca-picture")
def picture():
    """Draws docs/images/kernel-pca.png."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.1), layout="constrained")
    rows, codes, cleaned = figure.subplots(1, 3)
    rings, is_inner = make_circles(600, factor=0.3, noise=0.06, random_state=0)
    colours = np.where(is_inner, "#d9730d", "#2563a8")
    rows.scatter(*rings.T, s=6, c=colours)
    codes.scatter(*lowdim.KernelPCA(2, gamma=4).fit_transform(rings).T, s=6, c=colours)
    generator = np.random.default_rng(0)
    angles = generator.uniform(0, 2 * np.pi, 1000)
    noisy = np.column_stack([np.cos(angles), np.sin(angles)]) + generator.normal(scale=0.1, size=(1000, 2))
    new, back = noisy[600:], lowdim.KernelPCA(4).fit(noisy[:600]).reconstruct(noisy[600:])
    cleaned.scatter(*new.T, s=6, c="#b6bcc6")
    cleaned.scatter(*back.T, s=6, c="#2563a8")
    titles = ("two rings", "their first two codes, gamma=4", "new noisy rows, rebuilt from 4 codes")
    for axes, title in zip((rows, codes, cleaned), titles, strict=True):
        axes.set(xticks=[], yticks=[], box_aspect=1)
        axes.set_title(title, fontsize=10)
    figure.savefig(Path(__file__).parents[1] / "docs/images/kernel-pca.png", dpi=80)
    before, after = (np.sqrt(np.mean((np.linalg.norm(each, axis=1) - 1) ** 2)) for each in (new, back))
    yield "distance from the circle", [Result("lowdim", None, None, f"{after:.3f}, from {before:.3f}")]
