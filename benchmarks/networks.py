"""What the networks cost to use, their defaults on small tables, and the picture of the compressor."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import stats
from sklearn.datasets import load_digits

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, timed
from benchmarks.sweep import best_times
from lowdim.solvers.neighbours import nearest, share_kept


@case("networks-transform")
def against_a_plain_module():
    """The plain module has the same layers, and neither checks its input nor adds PCA's code."""
    train, results = datasets.adbench("26_optdigits")[0], []
    model = lowdim.Autoencoder(8, max_epochs=5).fit(train)
    encoder = model._single.network.encoder
    plain = torch.nn.Sequential(torch.nn.Linear(train.shape[1], encoder[0].in_features), *encoder)

    @torch.no_grad()
    def run_plain(rows):
        return plain(torch.from_numpy(rows)).numpy()

    for rows in (train[:1], train[:100], train):
        ours, theirs = best_times(partial(model.transform, rows), partial(run_plain, rows))
        results.append(Result(f"{len(rows):,} rows", ours, None, f"plain torch {theirs:.3g} s"))
    yield "Autoencoder.transform, 64 columns to 8", results


@case("networks-small-tables")
def on_small_tables():
    for name, n_rows, count in (("6_cardio", 200, 4), ("40_vowels", 200, 3), ("28_pendigits", 1000, 3)):
        whole = np.load(datasets.path(f"adbench/{name}.npz"))["X"].astype(float)
        train, test = np.split(
            np.random.default_rng(1).permutation(stats.zscore(whole))[: n_rows + 1500], [n_rows]
        )
        hidden, results = np.random.default_rng(0).random(test.shape) < 0.2, []
        coders = (lowdim.PCA, lowdim.Autoencoder, lowdim.DBN, lowdim.MaskedAutoencoder)
        for model in (*(make(count) for make in coders), lowdim.GAN(), lowdim.DBM()):
            seconds, _ = timed(partial(model.fit, train))
            quality = f"{model.variance_explained(test):.3f} explained"
            if hasattr(model, "fill"):
                quality += f"; gaps' error {np.mean((model.fill(test, hidden) - test)[hidden] ** 2):.3f}"
            if isinstance(model, lowdim.GAN | lowdim.DBM):
                quality += (
                    f"; samples' mean KS {stats.ks_2samp(model.sample(1500), test).statistic.mean():.2f}"
                )
            results.append(Result(repr(model), seconds, None, quality))
        yield f"{name}, {n_rows:,} rows", results


@case("compress-picture")
def compress_picture():
    from matplotlib.figure import Figure

    stored, queries = np.split(np.random.default_rng(0).permutation(load_digits().data), [1500])
    true, counts = nearest(queries, stored, 10, "l2")[0], (2, 4, 8, 16)
    makers = {
        "Compressor": partial(lowdim.Compressor, metric="l2", hidden=256, max_epochs=20),
        "Compressor, linear": partial(lowdim.Compressor, metric="l2", hidden=0, max_epochs=20),
        "PCA": lowdim.PCA,
    }
    figure, results = Figure((5, 3), layout="constrained"), []
    axes = figure.subplots()
    for name, make in makers.items():
        codes = (map(make(count).fit(stored).transform, (queries, stored)) for count in counts)
        recalls = [share_kept(true, nearest(*pair, 10, "l2")[0]) for pair in codes]
        axes.plot(list(map(str, counts)), recalls, "o-", label=name)
        results.append(Result(name, None, None, " ".join(f"{recall:.3f}" for recall in recalls)))
    axes.set(xlabel="length of the code", ylabel="recall@10", ylim=(0, 1))
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs/images/compress.png", dpi=90)
    yield f"8 x 8 digits to {counts}", results
