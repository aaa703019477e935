import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from sklearn import decomposition

from lowdim import InputError, TruncatedSVD, randomized_svd, range_finder
from tests import reference

SPECTRA = {
    "slow": np.arange(1, 301) ** -0.5,
    "steep": 10 ** (-np.arange(300) / 3),
    "repeated": np.r_[np.full(25, 2.0), np.linspace(1, 0.1, 275)],
    "two levels": np.r_[np.full(20, 2.0), np.ones(280)],
}


@pytest.mark.parametrize("form", [np.asarray, aslinearoperator])
@pytest.mark.parametrize("shape", [(900, 700), (300, 700)])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_randomized_svd(rng, spectrum, shape, form):
    A = reference.with_singular_values(*shape, SPECTRA[spectrum], rng)
    U, s, Vt = randomized_svd(form(A), 30)
    assert_allclose(s, SPECTRA[spectrum][:30], rtol=1e-4)
    assert_allclose(U.T @ U, np.eye(30), atol=1e-6)
    assert_allclose(Vt @ Vt.T, np.eye(30), atol=1e-6)
    assert_allclose(np.einsum("ij,ji->i", U.T @ A, Vt.T), s, rtol=1e-4)


@pytest.mark.parametrize("n_iter", [None, 1])
@pytest.mark.parametrize("rank", [0, 2])
def test_rank_below_the_count(rng, rank, n_iter):
    A = rng.normal(size=(40, rank)) @ rng.normal(size=(rank, 50))
    U, s, Vt = randomized_svd(A, 5, n_iter=n_iter)
    assert_allclose(U * s @ Vt, A, atol=1e-10)
    assert_allclose(U.T @ U, np.eye(5), atol=1e-10)


@pytest.mark.parametrize("power", [1, 0.5])
def test_range_finder_is_within_halkos_bounds(rng, power):
    k, p, values = 20, 10, np.arange(1, 301) ** -float(power)
    A = reference.with_singular_values(300, 300, values, rng)
    means = []
    for q in range(4):
        bases = [range_finder(A, k, n_oversamples=p, n_iter=q, random_state=seed) for seed in range(4)]
        means.append(np.mean([np.linalg.norm(A - Q @ (Q.T @ A), 2) for Q in bases]))
        tail = values[k:] ** (2 * q + 1)
        bound = (1 + np.sqrt(k / (p - 1))) * tail[0] + np.e * np.sqrt(k + p) / p * np.linalg.norm(tail)
        assert values[k + p] <= means[-1] <= bound ** (1 / (2 * q + 1))
    assert means == sorted(means, reverse=True)
    Q = range_finder(A, k)
    assert np.linalg.norm(A - Q @ (Q.T @ A), 2) == pytest.approx(values[k], rel=1e-4)


@pytest.mark.parametrize("shape", [(400, 2000), (2000, 400)])
def test_truncated_svd_of_text_like_data_matches_arpack(rng, shape):
    X = sparse.random_array(shape, density=0.004, rng=rng, format="csr")
    ours = TruncatedSVD(10, algorithm="randomized", tol=1e-14).fit(X)
    theirs = decomposition.TruncatedSVD(10, algorithm="arpack").fit(X)
    for name in ("singular_values_", "components_", "explained_variance_", "explained_variance_ratio_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-5)


def test_truncated_svd_far_from_the_origin(rng):
    X = (rng.normal(size=(20_000, 4)) * [4, 3, 2, 1] + 1e4).astype("f4")
    svd = TruncatedSVD(3).fit(X)
    assert_allclose(svd.singular_values_, np.linalg.svd(X.astype("f8"), compute_uv=False)[:3], rtol=1e-5)
    assert_allclose(svd.explained_variance_, (X @ svd.components_.T).var(axis=0), rtol=1e-4)


def test_refusals():
    with pytest.raises(InputError, match="missing cells"):
        randomized_svd([[1, np.nan], [2, 3]], 1)
    with pytest.raises(InputError, match="NaN or infinity"):
        randomized_svd(aslinearoperator(np.full((3, 3), np.nan)), 1)
    with pytest.raises(InputError, match="at most 2"):
        range_finder(np.eye(2), 3)
