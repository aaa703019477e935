"""Denoising autoencoders, against known fields and against PCA."""

from functools import partial

import numpy as np

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, watched
from tests.reference import mean_cosine, mixture, mixture_score, spiral, towards_spiral


@case("denoising-field")
def field():
    generator, results = np.random.default_rng(1), []
    rows = generator.normal(spiral(generator.uniform(size=5000)), 0.01)
    seconds, _, model = watched(partial(lowdim.DenoisingAutoencoder().fit, rows))
    points = generator.normal(spiral(generator.uniform(size=2000)), model.noise_)
    points = points[np.linalg.norm(towards_spiral(points), axis=1) > 0.02]  # off the data's own width
    cosine = mean_cosine(model.vector_field(points), towards_spiral(points))
    results.append(Result("spiral, with the way to the curve", seconds, None, f"{cosine:.3f}"))
    lowdim.plot_vector_field(model, rows).write_html(datasets.scratch("spiral.html"))

    seconds, _, model = watched(partial(lowdim.DenoisingAutoencoder().fit, mixture(10_000, 2)))
    points = mixture(2000, 3, model.noise_)
    cosine = mean_cosine(model.estimate_score(points), mixture_score(points, model.noise_))
    results.append(Result("mixture, with the exact score", seconds, None, f"{cosine:.3f}"))
    yield "the field's mean cosine, with nothing set", results


@case("denoising-conv")
def convolutional():
    train, test = (rows.reshape(-1, 28, 28) for rows in datasets.mnist())
    noisy = test + np.random.default_rng(0).normal(scale=0.5, size=test.shape).astype(np.float32)

    def decibels(rebuilt):
        return -10 * np.log10(np.mean((rebuilt.reshape(test.shape).clip(0, 1) - test) ** 2))

    model = lowdim.DenoisingAutoencoder(network="conv", noise=0.5)
    seconds, megabytes, _ = watched(partial(model.fit, train), interval=0.5)
    # PCA is given its best size on the test images themselves, and is clipped too.
    pcas = [lowdim.PCA(count).fit(train.reshape(-1, 784)) for count in range(20, 100, 5)]
    best, count = max((decibels(pca.reconstruct(noisy.reshape(-1, 784))), pca.n_components) for pca in pcas)
    ours = Result("lowdim", seconds, megabytes, f"{decibels(model.denoise(noisy)):.2f} dB")
    yield "MNIST with noise of 0.5", [ours, Result(f"PCA-{count}", None, None, f"{best:.2f} dB")]
