"""The RBM, the DBN and the DBM: exact checks, likelihoods on binarised MNIST, and scikit-learn's RBM."""

import itertools
from functools import partial

import numpy as np
import torch
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, in_ever_less_time, race, timed
from lowdim.generative.boltzmann import partition
from lowdim.generative.boltzmann.machine import Machine
from lowdim.generative.boltzmann.noise import Noise
from lowdim.generative.boltzmann.units import BINARY

N_TEMPERATURES, N_CHAINS = 10_000, 64


def binarised_mnist():
    generator = np.random.default_rng(0)
    return [(generator.random(part.shape) < part).astype(np.float32) for part in datasets.mnist()]


def likelihood(model, test, n_temperatures=N_TEMPERATURES):
    """The mean under the worse of the two estimates of log Z, and the same in words."""
    found = getattr(model, "rbms_", [model])[-1].log_partition(n_temperatures, N_CHAINS)
    mean = model.log_likelihood(test, log_partition=max(found)).mean()
    return mean, f"{mean:.2f} nats; reverse minus forward {found.reverse - found.forward:.2f}"


@case("boltzmann-exact")
def exact():
    """Twelve pixels from the middle of each digit."""
    train = binarised_mnist()[0].reshape(-1, 28, 28)[:5000, 10:18:2, 11:17:2].reshape(-1, 12)
    results = []
    for model in (lowdim.RBM(12), lowdim.DBM(8, hidden=12)):
        seconds, _ = timed(partial(model.fit, train))
        weights = getattr(model, "layer_weights_", [model.components_.T])
        biases = getattr(model, "layer_intercepts_", None) or [
            model.intercept_visible_,
            model.intercept_hidden_,
        ]
        states = [np.array(list(itertools.product([0.0, 1.0], repeat=len(bias)))) for bias in biases]
        totals = states[-1] @ biases[-1]
        for at in reversed(range(len(weights))):
            totals = states[at] @ biases[at] + logsumexp(
                states[at] @ weights[at] @ states[at + 1].T + totals, 1
            )
        error = abs(np.array(model.log_partition()) - logsumexp(totals)).max()
        shares, count = np.exp(totals - logsumexp(totals)), 200_000
        drawn = (model.sample(count) @ 2 ** np.arange(12)[::-1]).astype(int)
        ours, ideal = (
            abs(np.bincount(ids, minlength=4096) / count - shares).sum() / 2
            for ids in (drawn, np.random.default_rng(0).choice(4096, count, p=shares))
        )
        quality = f"log Z off by {error:.4f}; total variation {ours:.4f}, and {ideal:.4f} for exact draws"
        results.append(Result(f"lowdim {type(model).__name__}", seconds, None, quality))
    yield "against enumeration", results


@case("rbm-likelihood")
def rbm_likelihood():
    train, test = binarised_mnist()
    seconds, rbm = timed(partial(lowdim.RBM(500, max_time=480).fit, train))
    rbm.save(datasets.scratch("rbm.lowdim"))
    yield "500 units; published: -86.34", [Result("lowdim", seconds, None, likelihood(rbm, test)[1])]


def peer_likelihood(peer, train, test):
    """By the same annealing, with the reverse run from training rows after 500 Gibbs steps."""
    parts = (peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_)
    means = (train.mean(axis=0), peer.transform(train[:5000]).mean(axis=0))
    machine = Machine(*(torch.tensor(part, dtype=torch.float32) for part in (*parts, *means)), BINARY)
    noise = Noise(np.random.default_rng(0))
    y = machine.sweep(BINARY.draw(machine.y_fields(torch.tensor(train[:N_CHAINS])), noise), 500, noise)
    forward, reverse = (
        sign * partition.log_mean_exp(sign * partition.anneal(machine, y, 4000, noise, reverse=sign < 0)[0])
        for sign in (1, -1)
    )
    # The peer gets the better of the two, so that the annealing's error cannot favour lowdim.
    return float(machine.log_bounds(torch.tensor(test), 0).mean()) - min(forward, reverse), reverse - forward


@case("rbm-scikit-learn")
def rbm_peer():
    train, test = binarised_mnist()
    peers = []
    for rate, batch in ((0.05, 100), (0.01, 100), (0.01, 16)):
        peer = BernoulliRBM(500, learning_rate=rate, batch_size=batch, n_iter=20, random_state=0)
        seconds, _ = timed(partial(peer.fit, train))
        mean, gap = peer_likelihood(peer, train, test)
        quality = f"{mean:.2f} nats; reverse minus forward {gap:.2f}"
        peers.append((mean, Result(f"BernoulliRBM, rate {rate}, batch {batch}", seconds, None, quality)))
    target, best = max(peers, key=lambda pair: pair[0])
    best.is_peer = True

    def judge(model):
        mean, quality = likelihood(model, test, 4000)
        return -mean, quality

    ours = in_ever_less_time(partial(lowdim.RBM, 500), train, judge, -target, best.seconds, (3.1, 6, 12))
    yield "time to the best likelihood of 20 epochs", [*ours, *(result for _, result in peers)]


@case("rbm-small")
def rbm_small():
    ink = np.random.default_rng(0).permutation(load_digits().data > 7).astype(np.float32)
    for train, test in ((ink[:200], ink[1400:]), (ink[:1400], ink[1400:])):
        peer = BernoulliRBM(32, n_iter=20, random_state=0).fit(train)
        target = peer_likelihood(peer, train, test)[0]
        for n_epochs in (1, 2, 5, 10, 20, 50, 100, 200):
            ours = lowdim.RBM(32, max_epochs=n_epochs).fit(train)
            if (mean := likelihood(ours, test, 2000)[0]) >= target:
                break
        fits = {
            f"lowdim, {n_epochs} epochs": partial(ours.fit, train),
            "BernoulliRBM": partial(peer.fit, train),
        }
        figures = {
            ours: f"{mean:.2f} nats" + ": not reached" * int(mean < target),
            peer: f"{target:.2f} nats",
        }
        yield f"time to the likelihood of 20 epochs on {len(train):,} digits", race(fits, figures.get)


@case("dbm-likelihood")
def dbm_likelihood():
    train, test = binarised_mnist()
    seconds, dbm = timed(partial(lowdim.DBM(1000, hidden=500, max_time=480).fit, train))
    dbm.save(datasets.scratch("dbm.lowdim"))
    yield "784-500-1000; published: -84.62", [Result("lowdim", seconds, None, likelihood(dbm, test)[1])]


@case("dbn-classifier")
def dbn_classifier():
    (train, test), (labels, truth) = datasets.mnist(), datasets.mnist_labels()
    dbn = lowdim.DBN(500, hidden=500, fine_tune=False, max_time=130)
    classifier = lowdim.FewLabelClassifier(dbn, method="fine-tune", max_time=300)
    seconds, _ = timed(partial(classifier.fit, train, labels))
    bound = likelihood(classifier.estimator_, binarised_mnist()[1])[1]
    quality = f"test error {np.mean(classifier.predict(test) != truth):.2%}; bound {bound}"
    yield "784-500-500 with all labels; published: 1.24%", [Result("lowdim", seconds, None, quality)]


def dbn_autoencoder(max_time):
    train, test = datasets.mnist()
    seconds, dbn = timed(partial(lowdim.DBN(30, hidden=(1000, 500, 250), max_time=max_time).fit, train))
    quality = f"squared error {dbn.squared_errors(test)[:, 0].mean():.2f}"
    yield "unrolled 784-1000-500-250-30; published: 3.00", [Result("lowdim", seconds, None, quality)]


case("dbn-autoencoder")(partial(dbn_autoencoder, 360))
case("dbn-autoencoder-210")(partial(dbn_autoencoder, 210))
