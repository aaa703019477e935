"""The autoencoder, against pythae and against published figures."""

import io
import logging
import tempfile
from contextlib import redirect_stderr
from functools import partial

import numpy as np
import torch

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, in_ever_less_time, watched
from tests.reference import curved, subspace_gap

_SETS = {
    "mnist": datasets.mnist,
    "embeddings": datasets.embeddings,
    "patches": datasets.patches,
    "musk": partial(datasets.adbench, "25_musk"),
    "optdigits": partial(datasets.adbench, "26_optdigits"),
}


def _error(model, test):
    return model.squared_errors(test)[:, 0].mean()


def train_pythae(model, train, n_epochs):
    from pythae.data.datasets import BaseDataset
    from pythae.trainers import BaseTrainer, BaseTrainerConfig

    logging.getLogger("pythae.trainers.base_trainer.base_trainer").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        settings = {"num_epochs": n_epochs, "learning_rate": 1e-3, "per_device_train_batch_size": 128}
        rows = BaseDataset(torch.from_numpy(train), torch.zeros(len(train)))
        BaseTrainer(model, rows, training_config=BaseTrainerConfig(output_dir=folder, **settings)).train()
    return model


def _fit_pythae(train, n_epochs=10):
    from pythae.models import AE, AEConfig

    torch.manual_seed(0)
    return train_pythae(AE(AEConfig(input_dim=(train.shape[1],), latent_dim=32)), train, n_epochs)


def _against_pythae(load):
    train, test = load()
    lowest, span = train.min(), train.max() - train.min()  # pythae's output is a sigmoid
    train, test = (train - lowest) / span, (test - lowest) / span
    _fit_pythae(train[:256], n_epochs=1)  # neither side's imports are timed
    lowdim.Autoencoder(32, max_epochs=1).fit(train[:256])

    peer_seconds, megabytes, model = watched(partial(_fit_pythae, train), interval=0.1)
    with torch.no_grad():
        target = ((model({"data": torch.from_numpy(test)}).recon_x.numpy() - test) ** 2).sum(axis=1).mean()

    def judge(ours):
        return _error(ours, test), f"error {_error(ours, test):.4g}{', as PCA' * (not ours.uses_network_)}"

    make, speed_ups = partial(lowdim.Autoencoder, 32), (4, 8, 12, 16, 24, 32)
    results = in_ever_less_time(make, train, judge, target, peer_seconds, speed_ups)
    results.append(Result("pythae, 10 epochs", peer_seconds, megabytes, f"error {target:.4g}", is_peer=True))
    results.append(Result("PCA", None, None, f"error {_error(lowdim.PCA(32).fit(train), test):.4g}"))
    yield f"{train.shape[0]:,} x {train.shape[1]} to 32, in ever less time", results


for _name, _load in _SETS.items():
    case(f"autoencoder-pythae-{_name}")(partial(_against_pythae, _load))


def _deep(seconds):
    train, test = datasets.mnist()
    model = lowdim.Autoencoder(30, hidden=(1000, 500, 250), max_time=seconds)
    taken, megabytes, _ = watched(partial(model.fit, train), interval=0.5)
    quality = f"{_error(model, test):.3f} per image, after {model.history_[-1]['epoch']:.0f} epochs"
    yield "MNIST, 1000-500-250-30; the published error is 3.00", [Result("lowdim", taken, megabytes, quality)]


case("autoencoder-deep-90")(partial(_deep, 90))
case("autoencoder-deep-300")(partial(_deep, 300))


@case("autoencoder-defaults")
def defaults():
    generator = np.random.default_rng(0)
    flat = generator.normal(size=(1_010_000, 12)) * 10.0 ** np.linspace(3, 1, 12) + 1e6
    sets = {
        "Gaussian": (flat[10_000:], flat[:10_000], 2),
        "curved": (curved(10**6), curved(10_000, seed=5), 2),
    }
    sets |= {name: (*load(), 8 if name in ("musk", "optdigits") else 32) for name, load in _SETS.items()}
    results = []
    for name, (train, test, count) in sets.items():
        for rows in (train[np.sort(generator.choice(len(train), 200, replace=False))], train):
            seconds, megabytes, model = watched(partial(lowdim.Autoencoder(count).fit, rows), interval=0.1)
            ratio = _error(model, test) / _error(lowdim.PCA(count).fit(rows), test)
            results.append(
                Result(f"{name}, {len(rows):,} rows, to {count}", seconds, megabytes, f"{ratio:.3f}")
            )
    yield "test error over that of PCA, with nothing set", results


@case("autoencoder-linear")
def linear():
    train = datasets.mnist()[0]
    model = lowdim.Autoencoder(10, hidden=(), init="random")
    seconds, megabytes, _ = watched(partial(model.fit, train), interval=0.1)
    axes = model.inverse_transform(np.eye(10)) - model.inverse_transform(np.zeros((1, 10)))
    angle = np.degrees(np.arcsin(subspace_gap(axes, lowdim.PCA(10).fit(train).components_)))
    quality = f"largest angle to PCA's subspace {angle:.2f} degrees"
    yield "MNIST to 10, from a random start", [Result("lowdim", seconds, megabytes, quality)]
