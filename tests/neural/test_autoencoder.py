from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

import lowdim
from lowdim import PCA, Autoencoder, InputError
from lowdim.core import schedule
from lowdim.core.threads import blas_threads_and_kernels
from lowdim.neural.training import sizing
from tests import reference
from tests.reference import curved


def error_beside_pca(autoencoder, X, test):
    pca = PCA(autoencoder.n_components).fit(X)
    return autoencoder.fit(X).squared_errors(test)[:, 0].sum() / pca.squared_errors(test)[:, 0].sum()


@pytest.mark.parametrize("n_rows", [200, 3000])
@pytest.mark.parametrize("kind", ["gaussian", "heavy tails", "mixed units", "wide"])
def test_never_worse_than_pca(rng, kind, n_rows):
    shape = (n_rows + 3000, 300 if kind == "wide" else 10)
    X = rng.standard_t(2, size=shape) if kind == "heavy tails" else rng.normal(size=shape)
    X = X / np.arange(1, shape[1] + 1) @ reference.rotation(shape[1], rng)
    X = X * 10.0 ** np.arange(-4, 6) + 1e6 if kind == "mixed units" else X
    assert error_beside_pca(Autoencoder(3), X[:n_rows], X[n_rows:]) <= 1.02


@pytest.mark.parametrize(
    ("n_rows", "settings"),
    [
        (200, {}),
        (2000, {}),
        (600, {"tied": True, "max_epochs": 80, "batch_size": 64}),
        (600, {"hidden": (64, 32, 16), "max_epochs": 60, "batch_size": 64}),
        (600, {"init": "random", "max_epochs": 60, "batch_size": 64}),
    ],
)
def test_far_better_than_pca_on_curved_data(n_rows, settings):
    assert error_beside_pca(Autoencoder(2, **settings), curved(n_rows), curved(1000, seed=7)) < 0.1


def test_mixed_precision_learns_as_well(monkeypatch):
    monkeypatch.setattr(sizing, "pays_to_mix_precision", lambda *_: True)
    assert error_beside_pca(Autoencoder(2, max_epochs=80), curved(300), curved(300, seed=7)) < 0.1


@pytest.mark.parametrize("tied", [False, True])
def test_a_linear_autoencoder_from_a_random_start_spans_pcas_subspace(rng, tied):
    X = rng.normal(size=(3000, 12)) * 0.75 ** np.arange(12) @ reference.rotation(12, rng) + 5

    def gap(**settings):
        linear = Autoencoder(3, hidden=(), init="random", tied=tied, **settings).fit(X)
        axes = linear.inverse_transform(np.eye(3)) - linear.inverse_transform(np.zeros((1, 3)))
        return reference.subspace_gap(axes, reference.pca(X)[1][:3])

    assert gap(max_epochs=0) > 0.8
    assert gap() < 0.05


@pytest.mark.parametrize("n_components", [4, 9])
def test_a_code_as_long_as_the_data_loses_nothing(rng, n_components):
    X = rng.normal(size=(200, 4)) * 5 - 10
    autoencoder = Autoencoder(n_components).fit(X)
    assert autoencoder.transform(X).shape == (200, n_components)
    assert_allclose(autoencoder.reconstruct(X), X, atol=1e-9)


@pytest.mark.parametrize("init", ["pca", "random"])
@pytest.mark.parametrize("shape", [(129, 5), (143, 5), (20, 5), (3, 5), (50, 1)])
def test_awkward_shapes_train(rng, shape, init):
    X = rng.normal(size=shape)
    assert Autoencoder(1, batch_size=128, max_epochs=60, init=init).fit(X).variance_explained(X) > 0.1


@pytest.mark.parametrize("likelihood", ["auto", "bernoulli"])
def test_reconstructions_keep_to_the_datas_limits(likelihood):
    X = curved(1000).clip(0, 0.8)
    # Now and then a short run is ten times worse than the others.
    fits = [
        Autoencoder(
            2, likelihood=likelihood, hidden=(64, 64), max_epochs=50, batch_size=80, random_state=seed
        )
        for seed in range(3)
    ]
    assert np.median([error_beside_pca(fit, X[:800], X[800:]) for fit in fits]) < 0.15
    back = fits[0].reconstruct(X[800:])
    assert 0 <= back.min() <= back.max() <= 1


def test_a_small_column_is_not_drowned_by_large_ones():
    X = curved(1000) * ([1000] * 11 + [1e-3])
    back = Autoencoder(2, max_epochs=20).fit(X).reconstruct(X)
    assert (back - X)[:, -1].std() < 0.5 * X[:, -1].std()


def test_missing_cells_are_ignored_and_then_predicted(rng):
    X = curved(1000)
    hidden = rng.random(X.shape) < 0.15
    gappy = np.where(hidden, np.nan, X)
    errors = [
        (model.fit(gappy).reconstruct(gappy) - X)[hidden].std()
        for model in (Autoencoder(2, max_epochs=50, batch_size=100), PCA(2))
    ]
    assert errors[0] < 0.4 * errors[1]


def test_sparse_rows_train_like_dense_ones():
    X = np.maximum(curved(600, 40) - 0.9, 0)
    assert error_beside_pca(Autoencoder(2, max_epochs=50), sparse.csr_array(X[:500]), X[500:]) < 0.7


def test_the_best_weights_are_kept_and_history_starts_at_pca():
    X = curved(500)
    autoencoder = Autoencoder(2, max_epochs=40, batch_size=100).fit(X)
    held = X[lowdim.core.rows.Rows.of(X).sample_ids(100, seed=0)]
    errors = [record["validation_error"] for record in autoencoder.history_]
    assert errors[0] == pytest.approx(PCA(2).fit(X).squared_errors(held)[:, 0].mean(), rel=1e-4)
    assert min(errors) == pytest.approx(autoencoder.squared_errors(held)[:, 0].mean(), rel=1e-3)
    assert autoencoder.history_[-1]["epoch"] == 40


@pytest.mark.parametrize("rate", [30.0, 1e6])
def test_recovery_from_a_rate_that_diverges(rate):
    assert error_beside_pca(Autoencoder(2, learning_rate=rate), curved(1000), curved(300, seed=7)) < 0.3


def test_max_time_becomes_a_plan_that_ends_on_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(schedule.clock, "now", lambda: clock[0])
    plan, rates = schedule.Plan(deadline=10.0), []
    while plan.continues(len(rates)):
        rates.append(plan.rate(len(rates)))
        clock[0] += 1 if len(rates) in (1, 3) else 0.01  # a slow start, and a hiccup
    assert clock[0] == pytest.approx(10, abs=0.03)
    assert max(rates) > 0.6
    assert rates[-1] < 0.01


def test_the_seed_decides_the_fit():
    X = curved(300)
    first, again, other = (
        Autoencoder(2, max_epochs=20, random_state=seed).fit_transform(X) for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_it_trains_where_gradients_are_switched_off():
    with torch.inference_mode():
        assert Autoencoder(2, max_epochs=20).fit(curved(300)).uses_network_


class Tiny(torch.nn.Module):
    def __init__(self, n_inputs, n_codes, n_outputs):
        super().__init__()
        self.encode = torch.nn.Linear(n_inputs, n_codes)
        self.decode = torch.nn.Sequential(
            torch.nn.Linear(n_codes, 32), torch.nn.Tanh(), torch.nn.Linear(32, n_outputs)
        )


def test_a_users_own_network_is_saved_by_name(tmp_path):
    X = curved(500)
    autoencoder = Autoencoder(2, network=Tiny, max_epochs=30).fit(X)
    assert autoencoder.uses_network_
    autoencoder.save(tmp_path / "model")
    with pytest.raises(lowdim.ModelFileError, match=r"parts=\{'Tiny'"):
        lowdim.load(tmp_path / "model")
    assert_array_equal(
        lowdim.load(tmp_path / "model", parts={"Tiny": Tiny}).reconstruct(X), autoencoder.reconstruct(X)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0.5}, "n_components must be"),
        ({"hidden": (8, 0)}, "width in hidden"),
        ({"max_time": -1}, "max_time must be"),
        ({"likelihood": "poisson"}, "likelihood must be"),
        ({"init": "zeros"}, "init must be"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        Autoencoder(**{"n_components": 2} | settings).fit(curved(50))


def test_blas_has_one_thread_beside_a_network(monkeypatch):
    X, seen, inputs = curved(300), set(), lowdim.VAE._inputs

    def watched(model, view):
        seen.add(blas_threads_and_kernels()[0])
        return inputs(model, view)

    monkeypatch.setattr(lowdim.VAE, "_inputs", watched)
    with threadpool_limits(2):
        lowdim.VAE(2, max_epochs=1).fit(X).transform(X)
        assert (seen, blas_threads_and_kernels()[0]) == ({1}, 2)


def test_fits_in_threads_do_not_disturb_each_other():
    def codes(_):
        return Autoencoder(2, max_epochs=2, init="random").fit_transform(curved(100))

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(codes, range(8)):
            assert_allclose(found, codes(0), atol=1e-4)
