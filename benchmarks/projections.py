"""Sparse PCA and random projections."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import decomposition, random_projection
from sklearn.metrics.pairwise import euclidean_distances

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, race, watched


def _adjusted_shares(components, covariance):
    return np.linalg.cholesky(components @ covariance @ components.T).diagonal() ** 2 / np.trace(covariance)


@case("sparse-pca-pitprops")
def sparse_pca_pitprops():
    matrix = pd.read_csv(datasets.path("pitprops/pitprops.csv"), index_col=0)
    found = lowdim.SparsePCA(n_nonzero_coefs=[7, 4, 4, 1, 1, 1]).fit_covariance(matrix).components_
    shares = 100 * _adjusted_shares(found, matrix.to_numpy())
    quality = f"{shares.sum():.2f}% = {shares.round(1)} with {np.count_nonzero(found, axis=1)} non-zeros"
    yield "Zou, Hastie and Tibshirani have 75.8%", [Result("lowdim", None, None, quality)]


def _against_scikit_learn(X, count, alpha):
    covariance = np.cov(X.T)

    def quality(model):
        found = model.components_.astype(np.float64)
        span = np.linalg.qr(found.T)[0]
        kept = np.trace(span.T @ covariance @ span) / np.trace(covariance)
        adjusted = _adjusted_shares(found, covariance).sum()
        return f"{np.count_nonzero(found):,} non-zeros, adjusted {adjusted:.2%}, reconstructed {kept:.2%}"

    peers = []
    for method in ("lars", "cd")[len(X) > 5000 :]:  # the default is the slower
        peer = decomposition.SparsePCA(count, alpha=alpha, max_iter=50, method=method, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            seconds, megabytes, _ = watched(partial(peer.fit, X), interval=0.1)
        peers.append(Result(f"scikit-learn, {method}", seconds, megabytes, quality(peer), is_peer=True))
    each = np.count_nonzero(peer.components_) // count
    contenders = {
        f"lowdim, n_nonzero_coefs={each}": partial(lowdim.SparsePCA(count, n_nonzero_coefs=each).fit, X),
        "lowdim, the same alpha": partial(lowdim.SparsePCA(count, alpha=alpha).fit, X),
        "lowdim, defaults": partial(lowdim.SparsePCA(count).fit, X),
    }
    return f"{X.shape[0]:,} x {X.shape[1]}, k={count}, alpha={alpha}", race(contenders, quality, 3) + peers


@case("sparse-pca-mnist-2000")
def sparse_pca_mnist_small():
    yield _against_scikit_learn(datasets.mnist()[0][:2000], 10, 1)


@case("sparse-pca-mnist-20000")
def sparse_pca_mnist_large():
    yield _against_scikit_learn(datasets.mnist()[0][:20_000], 10, 1)


@case("sparse-pca-embeddings")
def sparse_pca_embeddings():
    yield _against_scikit_learn(datasets.embeddings()[0][:3000], 20, 0.5)


@case("sparse-pca-picture")
def sparse_pca_picture(count=10):
    """Draws docs/images/sparse-pca.png."""
    from matplotlib.figure import Figure

    train, test = datasets.mnist()
    models = {"PCA": lowdim.PCA(count), "40 non-zeros": lowdim.SparsePCA(count, n_nonzero_coefs=40)}
    figure, results = Figure(figsize=(9, 1.9), layout="constrained"), []
    for axes, (name, model) in zip(figure.subplots(2), models.items(), strict=True):
        components = model.fit(train).components_
        tiles = (components / np.abs(components).max(axis=1, keepdims=True)).reshape(-1, 28, 28)
        axes.imshow(np.hstack(tiles), cmap="RdBu", vmin=-1, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(name, fontsize=9)
        results.append(Result(name, None, None, f"explains {model.variance_explained(test):.1%}"))
    figure.savefig(Path(__file__).parents[1] / "docs/images/sparse-pca.png", dpi=90)
    yield f"MNIST, k={count}", results


@case("random-projection")
def random_projections():
    wide = np.random.default_rng(0).random((2000, 20_000), np.float32)
    for name, X in [("AG News TF-IDF", datasets.news_tfidf()), ("dense", wide)]:
        before = euclidean_distances(X[:300].astype(np.float64), squared=True)

        def quality(codes, before=before):
            codes = codes[:300].toarray() if sparse.issparse(codes) else codes[:300]
            after = euclidean_distances(codes.astype(np.float64), squared=True)
            return f"largest distortion {np.abs(after[before > 1e-9] / before[before > 1e-9] - 1).max():.2f}"

        peers = {
            "scikit-learn, Gaussian": random_projection.GaussianRandomProjection(500, random_state=0),
            "scikit-learn, sparse": random_projection.SparseRandomProjection(
                500, dense_output=True, random_state=0
            ),
        }
        models = {"lowdim": lowdim.RandomProjection(500)} | peers
        contenders = {name: partial(model.fit_transform, X) for name, model in models.items()}
        yield f"{name}, {X.shape[0]:,} x {X.shape[1]:,} to 500", race(contenders, quality, rounds=1)
