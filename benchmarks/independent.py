"""ICA, against FastICA and Picard."""

import warnings
from functools import partial

import numpy as np
import scipy.io
from scipy.stats import differential_entropy
from sklearn import decomposition

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, race


def amari_error(product):
    """0 for a permutation with any scales, and about 1 for a matrix without structure."""
    sizes = np.abs(product)
    excess = sum((sizes.sum(axis) / sizes.max(axis) - 1).sum() for axis in (0, 1))
    return excess / (2 * len(sizes) * (len(sizes) - 1))


@case("ica-planted")
def ica_planted():
    generator = np.random.default_rng(0)
    for n_rows, count, n_uniform in [(200_000, 64, 0), (200_000, 64, 32), (20_000, 16, 8), (1000, 4, 2)]:
        sources = generator.laplace(scale=0.5**0.5, size=(n_rows, count))
        sources[:, :n_uniform] = generator.uniform(-(3**0.5), 3**0.5, size=(n_rows, n_uniform))
        mixing = generator.normal(size=(count, count))
        X = (sources @ mixing.T).astype(np.float32)
        peer = decomposition.FastICA(whiten_solver="eigh", random_state=0)
        contenders = {"lowdim": partial(lowdim.ICA().fit, X), "FastICA": partial(peer.fit, X)}
        results = race(contenders, lambda ica, A=mixing: f"Amari {amari_error(ica.components_ @ A):.5f}", 3)
        yield f"{n_rows:,} x {count}, {n_uniform} of the sources uniform and the rest Laplace", results


def _recording(name):
    return np.fromfile(datasets.path(f"eeglab/{name}.fdt"), "<f4").reshape(-1, 32).astype(np.float64)


def _gradient_norm(sources, orthogonal):
    """Picard's stopping figure, from the sources alone. A free source's scale is first set to its best."""
    y = sources / sources.std(axis=0)
    for _ in range(1 if orthogonal else 60):
        slopes = np.tanh(y)
        signs = np.sign((1 - slopes**2).mean(axis=0) * y.var(axis=0) - (slopes * y).mean(axis=0))
        scores = signs * slopes + (0 if orthogonal else y)
        gradient = scores.T @ y / len(y) - np.eye(y.shape[1])
        y = y if orthogonal else y / np.sqrt(1 + gradient.diagonal())
    return np.abs((gradient - gradient.T) / 2 if orthogonal else gradient).max()


@case("ica-eeg")
def ica_eeg():
    from picard import picard

    X = _recording("eeglab_data")
    for orthogonal in (True, False):
        peer = partial(picard, X.T, ortho=orthogonal, extended=True, tol=1e-7, max_iter=2000, random_state=0)
        contenders = {
            "lowdim": partial(lowdim.ICA(orthogonal=orthogonal, tol=1e-7).fit_transform, X),
            "Picard": lambda peer=peer: peer()[2].T,
        }
        with warnings.catch_warnings(action="ignore"):
            results = race(contenders, lambda y, o=orthogonal: f"gradient {_gradient_norm(y, o):.1e}", 1)
        yield "orthogonal" if orthogonal else "free", results


@case("ica-eeg-entropy")
def ica_eeg_entropy():
    from picard import picard

    X = _recording("eeglab_data_epochs_ica")
    whitening, unmixing, _ = picard(X.T, ortho=False, extended=True, random_state=0)
    saved = scipy.io.loadmat(datasets.path("eeglab/eeglab_data_epochs_ica.set"), simplify_cells=True)
    saved = saved.get("EEG", saved)
    matrices = {
        "lowdim, free": lowdim.ICA(orthogonal=False).fit(X).components_,
        "lowdim, orthogonal": lowdim.ICA().fit(X).components_,
        "Picard, free": unmixing @ whitening,
        "EEGLAB's weights": saved["icaweights"] @ saved["icasphere"],
    }
    results = []
    for name, W in matrices.items():
        nats = (differential_entropy(X @ W.T).sum() - np.linalg.slogdet(W)[1]) / len(W)
        results.append(Result(name, None, None, f"{nats:.4f} nats per source"))
    yield "source entropies less log |det W|", results
