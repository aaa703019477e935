"""The VAE, against pythae and against published figures."""

from functools import partial

import numpy as np
import torch

import lowdim
from benchmarks import datasets
from benchmarks.autoencoders import train_pythae
from benchmarks.harness import Result, case, in_ever_less_time, watched
from tests.reference import sprites

_CODE = 32


@case("vae-likelihood")
def likelihood():
    train, test = datasets.mnist()
    model = lowdim.VAE(_CODE, max_time=600)
    seconds, megabytes, _ = watched(partial(model.fit, train), interval=0.5)
    nats, bound = -model.log_likelihood(test, 5000).mean(), -model.elbo(test).mean()
    quality = f"{nats:.2f} nats, bound {bound:.2f}, {model.n_active_units_} active units"
    yield (
        "MNIST, binarised at each draw; the published figure is 86.76",
        [Result("lowdim", seconds, megabytes, quality)],
    )


def _fit_pythae(train, n_epochs=10):
    from pythae.models import VAE, VAEConfig

    class Binarising(VAE):
        def forward(self, inputs, **settings):
            return super().forward({"data": torch.bernoulli(inputs["data"])}, **settings)

    torch.manual_seed(0)
    settings = VAEConfig(input_dim=(train.shape[1],), latent_dim=_CODE, reconstruction_loss="bce")
    return train_pythae(Binarising(settings), train, n_epochs)


@case("vae-pythae")
def against_pythae():
    train, test = datasets.mnist()
    _fit_pythae(train[:256], n_epochs=1)  # neither side's imports are timed
    lowdim.VAE(_CODE, max_epochs=1).fit(train[:256])
    seconds, megabytes, model = watched(partial(_fit_pythae, train), interval=0.1)
    with torch.no_grad():
        target = np.mean([float(model({"data": torch.from_numpy(test)}).loss) for _ in range(5)])
    peer = Result("pythae, 10 epochs", seconds, megabytes, f"minus the ELBO {target:.2f}", is_peer=True)

    def judge(model):
        bound = -model.elbo(test).mean()
        return bound, f"minus the ELBO {bound:.2f}"

    ours = in_ever_less_time(partial(lowdim.VAE, _CODE), train, judge, target, seconds, (3, 5, 7, 10, 14))
    yield f"MNIST to {_CODE}, in ever less time", [*ours, peer]


@case("vae-disentangling")
def disentangling():
    (train, _), (test, factors) = sprites(50_000, 0), sprites(10_000, 1)
    results = []
    for name, weight in (("beta-TCVAE, beta 6", 5), ("VAE", 0)):
        models = [lowdim.VAE(10, total_correlation=weight, random_state=seed) for seed in range(3)]
        seconds = np.median([watched(partial(model.fit, train), interval=0.5)[0] for model in models])
        gaps = [model.mutual_information_gap(test, factors) for model in models]
        results.append(
            Result(name, seconds, None, f"median gap {np.median(gaps):.3f} of {np.round(gaps, 3)}")
        )
        figure = lowdim.plot_traversals(models[np.argsort(gaps)[1]])
        figure.write_html(datasets.scratch(f"traversals-{weight + 1}.html"))
    yield "50,000 ellipses of 32 x 32 with four factors, 3 seeds", results
