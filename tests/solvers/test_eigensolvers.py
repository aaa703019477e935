import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import lowdim
from lowdim.solvers.data_matrix import DataMatrix
from lowdim.solvers.gram import descending_eigenpairs
from lowdim.solvers.krylov import by_krylov
from lowdim.solvers.operators import ScipyOperator
from tests import reference


def with_eigenvalues(values):
    return ScipyOperator(aslinearoperator(sparse.diags_array(np.sqrt(values))))


@pytest.mark.parametrize("width", [0, 1e-6, 1e-4, 1e-3, 1e-2])
@pytest.mark.parametrize("tol", [1e-4, 1e-7])
def test_a_cluster_wider_than_a_block_is_found_whole(width, tol):
    values = np.r_[1 + width * np.linspace(1, 0, 19), np.full(20, 0.2), np.full(400, 1e-5)]
    pairs, _ = by_krylov(with_eigenvalues(values), 22, tol, 5000, 0)
    assert_allclose(pairs.values, values[:22], rtol=5 * tol)


def test_a_loose_tolerance_on_a_flat_spectrum_costs_little_more_than_a_strict_one():
    values = np.linspace(2, 1, 1500)
    pairs, _ = by_krylov(with_eigenvalues(values), 100, 0.01, 5000, 0, in_all=2000)
    assert_allclose(pairs.values, values[:100], rtol=0.02)


def test_a_search_of_many_rounds_gives_up_at_its_budget():
    pairs, _ = by_krylov(with_eigenvalues(np.linspace(2, 1, 1500)), 100, 0.01, 5000, 0, in_all=100)
    assert pairs.error == np.inf


@pytest.mark.parametrize("first", [2, 1e3, 1e7])
@pytest.mark.parametrize("tol", [1e-4, 1e-10])
def test_a_long_search_stays_orthogonal(first, tol):
    values = np.r_[first, np.arange(1, 2500) ** -0.3]
    pairs, _ = by_krylov(with_eigenvalues(values), 40, tol, 5000, 0)
    assert_allclose(pairs.values, values[:40], rtol=max(tol, 1e-15 * first))
    assert_allclose(pairs.vectors @ pairs.vectors.T, np.eye(40), atol=1e-7)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("gap", [0, 1e-5])
def test_only_columns_that_depend_exactly_save_the_second_pass(rng, monkeypatch, dtype, gap):
    X = rng.normal(size=(1000, 60)).astype(dtype)
    X[:, :3] = np.eye(3)[rng.integers(3, size=1000)]
    X[:, 9] = X[:, 8] + gap * rng.normal(size=1000)
    widths, gram_times = [], DataMatrix.gram_times
    monkeypatch.setattr(
        DataMatrix, "gram_times", lambda self, V: widths.append(self.shape[1]) or gram_times(self, V)
    )
    pca = lowdim.PCA().fit(X)
    assert (60 in widths) == bool(gap)
    assert pca.rank_ == 58 + bool(gap)
    assert_allclose(pca.explained_variance_, reference.pca(X)[0], rtol=1e-4, atol=1e-20)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(60), atol=1e-6)


@pytest.mark.parametrize("span", [6, 12, 40])
def test_columns_in_very_different_units(rng, span):
    X = rng.normal(size=(500, 8)) @ rng.normal(size=(8, 8)) * rng.permutation(np.logspace(0, span, 8))
    assert_allclose(np.cov(lowdim.PCA(whiten=True).fit_transform(X).T), np.eye(8), atol=1e-6)


def test_a_few_of_many_equal_eigenvalues():
    for size in range(40, 200, 13):
        values, vectors = descending_eigenpairs(np.eye(size) - 1 / size, 4)
        assert_allclose(values, np.ones(4))
        assert_allclose(vectors @ vectors.T, np.eye(4), atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_directions_of_pure_rounding_stay_orthogonal(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(300, 5)) @ generator.normal(size=(5, 100)) * np.logspace(0, -5, 100)
    X[0] *= 1e7
    axes = lowdim.PCA().fit(X.astype("f4")).components_
    assert_allclose(axes @ axes.T, np.eye(100), atol=1e-3)
