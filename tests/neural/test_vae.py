import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats

from lowdim import PCA, VAE, InputError
from lowdim.neural.disentanglement import mutual_information_gap
from lowdim.neural.parts.gaussian_code import GaussianCode
from tests.reference import curved

GRID = np.linspace(-6, 6, 4001)


def test_the_likelihood_of_gaussian_data_is_that_of_probabilistic_pca():
    generator = np.random.default_rng(0)
    X = 50 * (
        generator.normal(size=(3000, 2)) @ generator.normal(size=(2, 8))
        + generator.normal(scale=0.3, size=(3000, 8))
    )
    model, exact = VAE(2).fit(X[500:]), PCA(2).fit(X[500:]).score(X[:500])
    assert model.log_likelihood(X[:500], 200).mean() == pytest.approx(exact, abs=0.1)
    assert model.elbo(X[:500], 50).mean() < model.log_likelihood(X[:500], 200).mean()
    assert_allclose(np.cov(model.sample(5000).T), np.cov(X.T), atol=0.1 * X.var(axis=0).max())


def test_importance_sampling_agrees_with_quadrature():
    generator = np.random.default_rng(0)
    X = 255.0 * (generator.random((1500, 10)) < special.expit(3 * generator.normal(size=(1500, 1))))
    model = VAE(1, max_epochs=8).fit(X)
    ones = model.inverse_transform(GRID[:, None]) / 255
    logs = (X[:40] / 255) @ np.log(ones).T + (1 - X[:40] / 255) @ np.log1p(-ones).T
    exact = special.logsumexp(logs + stats.norm.logpdf(GRID), axis=1) + np.log(GRID[1] - GRID[0])
    assert_allclose(model.log_likelihood(X[:40], 20_000), exact, atol=0.05)
    assert set(np.unique(model.sample(50))) == {0, 255}


def test_spare_units_are_shut_and_a_large_beta_keeps_one():
    X = curved(1500)
    assert 2 <= VAE(8, init="random").fit(X).n_active_units_ < 8
    assert VAE(4, beta=200, max_epochs=30, batch_size=128).fit(X).n_active_units_ >= 1
    assert VAE(4, beta=200, max_epochs=30, batch_size=128, free_nats=0).fit(X).n_active_units_ == 0


def test_the_importance_weighted_bound_is_tighter():
    model = VAE(2, n_importance_samples=5, max_epochs=20).fit(X := curved(500))
    assert model.log_likelihood(X, 5).mean() > model.elbo(X, 5).mean() + 0.05
    assert model.variance_explained(X) > 0.9


def test_total_correlation_has_its_closed_form():
    covariance = np.array([[1, 0.8], [0.8, 1]])
    means = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 2000)
    raw = torch.tensor(np.column_stack([means, np.full((2000, 2), np.log(0.5))]))
    code = GaussianCode(2, beta=1, tc_weight=1, n_draws=1, free_nats=0, warms_up=False)
    found = code.total_correlation(raw, code.draws(raw, 1, np.random.default_rng(1))[0][0])
    assert float(found) == pytest.approx(-np.log(1 - (0.8 / 1.25) ** 2) / 2, abs=0.04)


def test_the_gap_is_one_for_a_unit_per_factor_and_zero_for_copies():
    factors = np.random.default_rng(0).integers(5, size=(20_000, 2))
    assert mutual_information_gap(factors * 2.0, factors) == pytest.approx(1, abs=0.01)
    assert mutual_information_gap(np.tile(factors * 2.0, 2), factors) == pytest.approx(0)


def test_interpolations_and_traversals_decode_their_codes():
    model = VAE(3, max_epochs=3).fit(X := curved(300))
    assert_allclose(model.interpolate(X[0], X[1], 5)[[0, -1]], model.reconstruct(X[:2]))
    code = model.transform(X[:1])
    code[0, 1] = -2
    assert_allclose(model.traverse(X[0], units=[1])[0, :1], model.inverse_transform(code))
    with pytest.raises(InputError, match="from 0 to 2"):
        model.traverse(units=[3])


def test_a_network_of_your_own_must_give_two_numbers_per_unit():
    class Narrow(torch.nn.Module):
        def __init__(self, n_inputs, n_codes, n_outputs):
            super().__init__()
            self.encode, self.decode = torch.nn.Linear(n_inputs, n_codes), torch.nn.Linear(n_codes, n_outputs)

    with pytest.raises(InputError, match="encode must give 4 numbers"):
        VAE(2, network=Narrow).fit(curved(50))


def test_only_ink_and_paper_are_binarised():
    generator = np.random.default_rng(0)
    flags = (generator.random((20_000, 60)) < 0.3).astype(float)
    with_outlier = flags.copy()
    with_outlier[7, 0] = 30
    others = [
        with_outlier,
        flags * generator.integers(1, 6, flags.shape),
        np.column_stack([flags, generator.random(20_000)]),
    ]
    chosen = [VAE(2, max_epochs=0).fit(X).blueprint_.likelihood for X in (flags, *others)]
    assert chosen == ["bernoulli", "bounded", "bounded", "bounded"]
