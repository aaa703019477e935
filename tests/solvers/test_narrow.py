import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import lowdim
from lowdim.solvers import data_matrix, narrow
from tests import reference


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 9), (8, 16), (43, 101)])
@pytest.mark.parametrize(
    "view", [np.ascontiguousarray, np.asfortranarray, np.asarray, np.flipud, np.transpose]
)
def test_the_kernels_match_numpy(rng, shape, dtype, view):
    matrix = view(rng.normal(size=(shape[0], shape[1] + 3)).astype(dtype)[:, 1:-2])
    vectors = rng.normal(size=(matrix.shape[1], 16)).astype(dtype)
    assert_allclose(
        narrow.multiply(matrix, vectors), matrix.astype("f8") @ vectors, atol=200 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("shape", [(603, 211), (211, 603)])
@pytest.mark.parametrize("offset", [0, 100])
def test_pca_through_the_kernels(rng, monkeypatch, shape, offset):
    monkeypatch.setattr(data_matrix, "kernels_pay", lambda *_: True)
    X = (reference.with_singular_values(*shape, 100 / np.arange(1, 212), rng) + offset).astype("f4")
    assert_allclose(
        lowdim.PCA(9, svd_solver="arpack").fit(X).explained_variance_, reference.pca(X)[0][:9], rtol=1e-4
    )


@pytest.mark.parametrize("shape", [(603, 211), (211, 603)])
def test_sparse_rows_through_the_kernel(rng, monkeypatch, shape):
    monkeypatch.setattr(data_matrix, "kernels_pay", lambda *_: True)
    X = sparse.random_array(shape, density=0.01, rng=rng, format="csr")
    assert_allclose(lowdim.PCA(9, svd_solver="arpack").fit(X).explained_variance_, reference.pca(X)[0][:9])
