"""The GAN, on mixtures whose modes can be counted, and on MNIST beside the VAE."""

from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import nn

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, timed, watched
from lowdim.report.pictures import sheet

GRID = 2.0 * np.array([(a, b) for a in range(-2, 3) for b in range(-2, 3)])
RING = 2.0 * np.array([(np.cos(turn), np.sin(turn)) for turn in np.arange(8) * np.pi / 4])
_N_SAMPLES = 10_000


def _on_mixture(name, modes, sigma, seed, **settings):
    generator = np.random.default_rng(seed)
    X = generator.normal(modes[generator.integers(len(modes), size=10_000)], sigma)
    model = lowdim.GAN(random_state=seed, **settings)
    seconds, _ = timed(partial(model.fit, X))
    distances = np.linalg.norm(model.sample(_N_SAMPLES)[:, None] - modes, axis=2)
    is_near = distances.min(axis=1) < 3 * sigma
    least = np.bincount(distances.argmin(axis=1)[is_near], minlength=len(modes)).min() / _N_SAMPLES
    quality = f"{is_near.mean():.1%} within 3 sigma, {least:.1%} at the rarest mode"
    return Result(name, seconds, None, quality)


@case("gan-grid")
def grid():
    results = [_on_mixture(f"seed {seed}", GRID, 0.05, seed) for seed in range(3)]
    results.append(_on_mixture("the start, with no training", GRID, 0.05, 0, max_epochs=0))
    results.append(_on_mixture("from one Gaussian", GRID, 0.05, 0, n_clusters=1))
    yield "25 Gaussians with sigma 0.05; the target is 85% within 3 sigma, and 2% at each mode", results


@case("gan-mixtures")
def mixtures():
    yield (
        "other mixtures, and a generous time",
        [
            _on_mixture("grid, sigma 0.01", GRID, 0.01, 0),
            _on_mixture("grid, sigma 0.2", GRID, 0.2, 0),
            _on_mixture("ring of 8, sigma 0.02", RING, 0.02, 0),
            _on_mixture("grid, max_time=600", GRID, 0.05, 0, n_components=2, max_time=600),
        ],
    )


def _classifier(images, labels, n_epochs=3, batch=128):
    """A small convolutional network that shares nothing with the models it judges."""
    torch.manual_seed(0)
    network = nn.Sequential(
        *(
            nn.Unflatten(1, (1, 28, 28)),
            nn.Conv2d(1, 16, 5, 2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, 2),
            nn.ReLU(),
        ),
        *(nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    if not (cache := datasets.scratch("digit-classifier.pt")).exists():
        images, labels = torch.tensor(images), torch.tensor(labels)
        batches = torch.cat([torch.randperm(len(images)) for _ in range(n_epochs)]).split(batch)
        optimiser = torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=len(batches))
        for ids in batches:
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[ids]), labels[ids]).backward()
            optimiser.step()
            schedule.step()
        torch.save(network.state_dict(), cache)
    network.load_state_dict(torch.load(cache))
    return network.requires_grad_(False)


def frechet_distance(ours, theirs):
    """The squared Wasserstein distance between the Gaussians that fit two sets of features."""
    first, second = np.cov(ours.T), np.cov(theirs.T)
    shared = np.sqrt(np.linalg.eigvals(first @ second).real.clip(0)).sum()
    return np.sum((ours.mean(axis=0) - theirs.mean(axis=0)) ** 2) + np.trace(first + second) - 2 * shared


class DigitJudge:
    def __init__(self):
        (self.train, self.test), (labels, test_labels) = datasets.mnist(), datasets.mnist_labels()
        self._network = _classifier(self.train, labels)
        self._features, digits = self._read(self.test)
        self.accuracy = np.mean(digits == test_labels)

    def _read(self, images):
        features = self._network[:-1](torch.tensor(images.reshape(-1, 784), dtype=torch.float32))
        return features.double().numpy(), self._network[-1](features).argmax(dim=1).numpy()

    def __call__(self, images):
        features, digits = self._read(images)
        shares = 100 * np.bincount(digits, minlength=10) / len(digits)
        distance = frechet_distance(features, self._features)
        return f"Frechet distance {distance:.2f}, digits {' '.join(f'{share:.1f}' for share in shares)} %"


def _on_mnist(seconds):
    judge = DigitJudge()
    images = judge.train.reshape(-1, 28, 28)
    gan, vae = lowdim.GAN(max_time=seconds), lowdim.VAE(32, max_time=seconds)
    gan_cost, vae_cost = (watched(partial(model.fit, images), interval=0.5)[:2] for model in (gan, vae))
    samples, start = gan.sample(_N_SAMPLES), lowdim.GAN(max_epochs=0).fit(images)
    Image.fromarray(sheet(samples[:64], 16, 0, 1)).save(datasets.scratch("gan-mnist.png"))
    inverted = f"{gan.n_iter_:,} steps, {gan.variance_explained(judge.test):.1%} of the variance explained"
    return (
        f"10,000 samples against the test images, by a classifier that is {judge.accuracy:.1%} right; "
        "the target is 5 to 15% for each digit",
        [
            Result("GAN", *gan_cost, f"{judge(samples)}; {inverted}"),
            Result("GAN's start, with no training", None, None, judge(start.sample(_N_SAMPLES))),
            Result("VAE, mean images", *vae_cost, judge(vae.sample(_N_SAMPLES, noise=False))),
            Result("VAE, drawn pixels", None, None, judge(vae.sample(_N_SAMPLES))),
            Result("training images", None, None, judge(images[:_N_SAMPLES])),
        ],
    )


@case("gan-mnist")
def mnist():
    """Six minutes for each of the two models."""
    yield _on_mnist(360)


@case("gan-mnist-minute")
def mnist_in_a_minute():
    yield _on_mnist(60)
