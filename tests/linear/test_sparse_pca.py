from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import decomposition

import lowdim
from lowdim import SparsePCA


def planted(rng, n_rows=400, n_columns=30):
    """Three factors of nearly equal variance, which PCA mixes, each on five columns of its own."""
    loadings = np.zeros((3, n_columns))
    loadings[:, :15] = np.kron(np.diag([1.1, 1.05, 1]), np.ones(5))
    return rng.normal(size=(n_rows, 3)) @ loadings + 0.2 * rng.normal(size=(n_rows, n_columns)) + 9, loadings


def supports(vectors):
    return sorted(tuple(np.flatnonzero(vector)) for vector in vectors)


@pytest.mark.parametrize("settings", [{}, {"alpha": 2}, {"n_nonzero_coefs": 5}, {"code_alpha": 0.3}])
@pytest.mark.parametrize("shape", [(400, 30), (100, 700)])
def test_planted_supports_are_found(rng, settings, shape):
    X, loadings = planted(rng, *shape)
    assert supports(SparsePCA(3, **settings).fit(X).components_) == supports(loadings)


def test_the_support_does_not_depend_on_the_units(rng):
    X = rng.normal(size=(100, 5)) * 0.01
    small, large = (SparsePCA().fit(X * unit).components_ for unit in (1, 100))
    assert small.any(axis=1).all()
    assert 5 <= np.count_nonzero(small) < 20
    np.testing.assert_allclose(small, large, atol=1e-9)


def test_alpha_means_what_it_does_in_scikit_learn(rng):
    X = planted(rng, 80)[0] * np.linspace(2, 1, 30)
    theirs = decomposition.SparsePCA(3, alpha=0.7, ridge_alpha=0.1, tol=1e-12, random_state=0).fit(X)
    ours = SparsePCA(3, alpha=0.7, ridge_alpha=0.1, tol=1e-7).fit(X)
    matching = np.rint(ours.components_ @ theirs.components_.T)
    np.testing.assert_allclose(ours.components_, matching @ theirs.components_, atol=1e-4)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X) @ matching.T, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_one_component_is_the_best_of_all_supports(seed):
    generator = np.random.default_rng(seed)
    covariance = np.cov(generator.normal(size=(9, 9)) @ generator.normal(size=(9, 50)))
    best = max(np.linalg.eigvalsh(covariance[np.ix_(at, at)])[-1] for at in combinations(range(9), 3))
    fitted = SparsePCA(1, n_nonzero_coefs=3).fit_covariance(covariance)
    assert fitted.explained_variance_[0] == pytest.approx(best, rel=1e-3)


def test_adjusted_variance_and_a_fit_from_the_covariance(rng):
    X = pd.DataFrame(rng.normal(size=(200, 8)) @ rng.normal(size=(8, 8)), columns=list("abcdefgh"))
    fitted = SparsePCA(n_nonzero_coefs=[2, 5, 1]).fit(X)
    assert np.count_nonzero(fitted.components_, axis=1).tolist() == [2, 5, 1]
    factor = np.linalg.qr((X - X.mean()) @ fitted.components_.T)[1]
    np.testing.assert_allclose(fitted.explained_variance_, factor.diagonal() ** 2 / 199)
    for model in (fitted, SparsePCA(3, alpha=5).fit(X)):
        other = SparsePCA(**model.get_params()).fit_covariance(X.cov(), n_samples=200, mean=X.mean())
        np.testing.assert_allclose(other.transform(X), model.transform(X), atol=1e-8)


def test_sparse_codes_meet_the_lassos_conditions(rng):
    X = planted(rng)[0]
    fitted = SparsePCA(3, n_nonzero_coefs=5, code_alpha=1.5).fit(X)
    codes, correlations = fitted.transform(X), (X - fitted.reconstruct(X)) @ fitted.components_.T
    assert 0.3 < (codes == 0).mean() < 0.7
    np.testing.assert_allclose(correlations[codes != 0], 1.5 * np.sign(codes[codes != 0]))
    assert np.abs(correlations).max() < 1.5 + 1e-9


def test_sparse_rows_fit_like_dense_ones(rng):
    X = sparse.random_array((300, 900), density=0.02, rng=rng).tocsr() * np.geomspace(9, 0.1, 900)
    first, second = (SparsePCA(3, n_nonzero_coefs=4).fit(form) for form in (X, X.toarray()))
    np.testing.assert_allclose(first.components_, second.components_, atol=1e-6)


def test_empty_components_are_reported(rng):
    X = np.outer(rng.normal(size=50), [1, 2, 3])
    for settings in ({"alpha": 1e3}, {}, {"n_nonzero_coefs": 2}):
        with pytest.warns(lowdim.DataWarning, match="of the 2 components are all zero"):
            assert np.isfinite(SparsePCA(2, **settings).fit(X).reconstruct(X)).all()


@pytest.mark.parametrize(
    ("settings", "matrix", "message"),
    [
        ({"alpha": 1, "n_nonzero_coefs": 1}, np.eye(2), "not both"),
        ({"n_components": 1, "n_nonzero_coefs": [1, 1]}, np.eye(2), "one per component"),
        ({}, np.ones((3, 2)), "square"),
        ({}, [[1, 2], [2, 1]], "semi-definite"),
    ],
)
def test_refusals(settings, matrix, message):
    with pytest.raises(lowdim.InputError, match=message):
        SparsePCA(**settings).fit_covariance(matrix)


@pytest.mark.parametrize("seed", range(5))
def test_the_default_penalty_leaves_no_component_empty(seed):
    generator = np.random.default_rng(seed)
    X = generator.laplace(size=(300, 6)) @ generator.normal(size=(6, 6))
    fitted = SparsePCA().fit(X)
    assert fitted.components_.any(axis=1).all()
    assert fitted.variance_explained(X) == pytest.approx(1)


def test_scikit_learns_parameters_and_a_given_start(rng):
    X, loadings = planted(rng)
    settings = decomposition.SparsePCA(1, V_init=loadings[2:]).get_params() | {"alpha": 5, "tol": 1e-4}
    assert supports(SparsePCA(**settings).fit(X).components_) == supports(loadings[2:])
    with pytest.raises(lowdim.InputError, match=r"shape \(2, 30\)"):
        SparsePCA(2, V_init=loadings).fit(X)
