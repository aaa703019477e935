import tracemalloc
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn import decomposition

import lowdim
from lowdim import PCA, InputError
from lowdim.linear.sketch import Deferred
from tests import reference


@cache
def about_zero(n_rows, n_columns):
    values = 100 / np.arange(1, min(n_rows, n_columns) + 1)
    return reference.with_singular_values(n_rows, n_columns, values, np.random.default_rng(1))


def decaying(n_rows, n_columns, offset=3.0):
    return about_zero(n_rows, n_columns) + offset


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("offset", [0, 0.05, 1000])
@pytest.mark.parametrize("shape", [(1200, 200), (200, 1200), (40, 30)])
def test_every_solver_matches_the_svd(shape, offset, dtype):
    X = decaying(*shape, offset).astype(dtype)
    variances, axes = reference.pca(X)
    for solver in ("auto", "full", "randomized"):
        pca = PCA(8, svd_solver=solver).fit(X)
        assert (pca.solver_ == "krylov") == (solver == "randomized" and len(X) > 40)
        assert_allclose(pca.explained_variance_, variances[:8], rtol=1e-4)
        assert_allclose(pca.explained_variance_ratio_, variances[:8] / variances.sum(), rtol=1e-4)
        assert_allclose(np.abs(pca.components_ @ axes[:8].T), np.eye(8), atol=2e-3)
        assert_allclose(pca.transform(X).std(axis=0, ddof=1, dtype="f8") ** 2, variances[:8], rtol=1e-4)


@pytest.mark.parametrize("solver", ["full", "arpack"])
@pytest.mark.parametrize("shape", [(500, 200), (200, 500)])
@pytest.mark.parametrize("density", [0.02, 0.4])
def test_sparse_equals_dense(rng, shape, solver, density):
    X = sparse.random_array(shape, density=density, rng=rng).tolil()
    X[:, 5] = 1e6 + rng.normal(size=(shape[0], 1))
    pca = PCA(6, svd_solver=solver, tol=1e-12).fit(X)
    variances, _ = reference.pca(X)
    assert_allclose(pca.explained_variance_, variances[:6], rtol=1e-6)
    assert_allclose(pca.explained_variance_ratio_, variances[:6] / variances.sum(), rtol=1e-6)
    assert_allclose(pca.transform(X), pca.transform(X.toarray()), atol=1e-7)


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_sparse_data_is_never_made_dense(rng):
    X = sparse.random_array((10_000, 10_000), density=4e-4, rng=rng) @ sparse.diags_array(
        1 / np.arange(1, 10_001)
    )
    assert peak_megabytes(lambda: PCA(3).fit_transform(X)) < 50  # dense, it is 800


@pytest.mark.parametrize(
    ("n_rows", "offset", "dtype"), [(1000, 1e4, "f4"), (20_000, 1e6, "f4"), (20_000, 1.7e9, "f8")]
)
def test_large_offset(rng, n_rows, offset, dtype):
    X = (rng.normal(size=(n_rows, 3)) * [3, 2, 1] + offset).astype(dtype)
    pca = PCA(whiten=True).fit(X)
    assert_allclose(pca.explained_variance_, reference.pca(X)[0], rtol=1e-4)
    assert_allclose(pca.transform(X).mean(axis=0, dtype="f8"), 0, atol=1e-4)
    assert_allclose(pca.transform(X).std(axis=0, ddof=1, dtype="f8"), 1, rtol=1e-4)
    assert_allclose(pca.transform(X[7:8]), pca.transform(X)[7:8], atol=1e-5)


@pytest.mark.parametrize("n_rows", [100, 50_000])
def test_constant_column_has_no_variance(rng, n_rows):
    X = np.column_stack([rng.normal(size=(n_rows, 2)) * 1e-3, np.full(n_rows, 2024.1)]).astype("f4")
    pca = PCA().fit(X)
    assert pca.explained_variance_[2] == 0
    assert_allclose(pca.components_[:, 2], [0, 0, 1], atol=1e-12)


@pytest.mark.parametrize("fit", [PCA.fit, PCA.partial_fit])
def test_whitening_ill_conditioned_data(rng, fit):
    X = rng.normal(size=(1000, 3)) * [1, 1e-4, 1e-9] @ reference.rotation(3, rng)
    assert_allclose(np.cov(fit(PCA(whiten=True), X).transform(X).T), np.eye(3), atol=1e-5)


def test_nanosecond_timestamps_beside_ordinary_columns(rng):
    ordinary = rng.normal(size=(2000, 3)) * [3, 2, 1]
    X = np.column_stack([ordinary, 1.7e18 + 1e16 * rng.normal(size=2000)])
    assert_allclose(np.cov(PCA(whiten=True).fit_transform(X).T), np.eye(4), atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("shape", [(1000, 3), (20_000, 5), (600, 200), (200, 600)])
@pytest.mark.parametrize("fault", ["glitch", "huge glitch", "huge", "tiny"])
def test_float32_extremes(shape, fault, solver):
    X = decaying(*shape, offset=0) * 10
    if "glitch" in fault:
        X[0] = 1e5 if fault == "glitch" else 1e9
    X = (X * {"huge": 1e20, "tiny": 1e-24}.get(fault, 1)).astype("f4")
    pca = PCA(3, svd_solver=solver).fit(X)
    assert_allclose(pca.explained_variance_, reference.pca(X)[0][:3], rtol=1e-4)
    assert np.isfinite(pca.reconstruct(X)).all()


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(200, 6), (20_000, 6), (500, 200), (200, 500)])
@pytest.mark.parametrize("offset", [0, 50])
def test_null_directions_whiten_to_zero(rng, shape, dtype, solver, offset):
    X = (rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])) + offset).astype(dtype)
    pca = PCA(5, whiten=True, svd_solver=solver).fit(X)
    assert pca.rank_ == 2
    assert not pca.transform(rng.normal(size=(9, shape[1])))[:, 2:].any()
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(5), atol=1e-6)
    assert_allclose(pca.reconstruct(X), X, atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_flat_spectrum(rng, solver):
    X = rng.normal(size=(600, 520))
    variances, axes = reference.pca(X)
    pca = PCA(5, svd_solver=solver).fit(X)
    assert_allclose(pca.explained_variance_, variances[:5], rtol=1e-4)
    assert reference.subspace_gap(pca.components_, axes[:5]) < 0.02


def test_very_wide(rng):
    X, pca = rng.normal(size=(5, 200_000)), PCA()
    assert peak_megabytes(lambda: pca.fit(X)) < 45
    assert_allclose(pca.explained_variance_, reference.pca(X)[0][:4])


@pytest.mark.parametrize("size", [1, 7, 400, 1200])
def test_partial_fit_does_not_depend_on_the_split(rng, size):
    X = rng.normal(size=(1200, 6)) + 1e6
    X[:1000, 0] += 3 * rng.normal(size=1000)
    X[1000:, 5] += 20 * rng.normal(size=200)  # the strongest direction comes last
    pca, whole = PCA(2), PCA(2).fit(X)
    for start in range(0, len(X), size):
        pca.partial_fit(X[start : start + size])
    for name in (
        "explained_variance_",
        "explained_variance_ratio_",
        "components_",
        "mean_",
        "noise_variance_",
    ):
        assert_allclose(getattr(pca, name), getattr(whole, name), rtol=1e-7, atol=1e-8)


def test_partial_fit_goes_on_after_fit_use_and_loading(tmp_path):
    X = decaying(300, 8)
    pca = PCA(3).fit(X[:100]).partial_fit(X[100:200])
    pca.transform(X)
    pca.save(tmp_path / "model")
    for copy in (pca, lowdim.load(tmp_path / "model")):
        assert_allclose(copy.partial_fit(X[200:]).transform(X), PCA(3).fit_transform(X), atol=1e-9)


def test_partial_fit_refuses_what_it_cannot_do_exactly():
    X = decaying(400, 300)
    with pytest.raises(InputError, match="only its leading components"):
        PCA(2, svd_solver="arpack").fit(X).partial_fit(X)
    with pytest.raises(InputError, match="missing cells"):
        PCA(2).partial_fit(X * np.nan)


@pytest.mark.parametrize("fit", [PCA.fit, PCA.partial_fit])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("shape", "solver"), [((60, 5), "auto"), ((30, 90), "auto"), ((500, 250), "arpack")])
def test_whole_weights_repeat_rows(rng, shape, solver, form, fit):
    X, weights = decaying(*shape) * (rng.random(shape) < 0.08), rng.integers(0, 4, shape[0])
    weighted = fit(PCA(3, svd_solver=solver, tol=1e-16), form(X), sample_weight=weights)
    repeated = PCA(3).fit(np.repeat(X, weights, axis=0))
    assert_allclose(weighted.explained_variance_, repeated.explained_variance_)
    assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-6)


def test_weights_that_sum_to_one(rng):
    X, weights = rng.normal(size=(50, 3)), rng.dirichlet(np.ones(50))
    assert_allclose(PCA().fit(X, sample_weight=weights).get_covariance(), np.cov(X.T, aweights=weights))


@pytest.mark.parametrize("hide", [lambda X: X, np.ma.masked_invalid])
def test_a_missing_cell_of_a_rank_one_table(hide):
    X = np.outer([1.0, 2, 3, 4], [1, 2, 3])
    X[-1, -1] = np.nan
    pca = PCA(1).fit(hide(X))
    assert pca.reconstruct(hide(X))[-1, -1] == pytest.approx(12, abs=1e-4)
    assert_allclose(pca.reconstruct([[5, 10, np.nan]]), [[5, 10, 15]], atol=1e-4)


@pytest.mark.parametrize("n_components", [3, 12, None, "auto", 0.97])
def test_missing_cells_bias_nothing(rng, n_components):
    X = rng.normal(size=(3000, 3)) * [4, 3, 2] @ reference.rotation(12, rng)[:3] + 0.2 * rng.normal(
        size=(3000, 12)
    )
    hidden = rng.random(X.shape) < 0.25
    pca = PCA(n_components).fit(np.where(hidden, np.nan, X + 100))
    variances, axes = reference.pca(X)
    assert pca.n_components_ == (12 if n_components in (12, None) else 3)
    assert_allclose(pca.explained_variance_[:3], variances[:3], rtol=0.02)
    assert reference.subspace_gap(pca.components_[:3], axes[:3]) < 0.01
    assert (pca.reconstruct(np.where(hidden, np.nan, X + 100)) - 100 - X)[hidden].std() < 0.35


def test_likelihood_of_observed_cells_and_samples():
    pca = PCA(2).fit(decaying(300, 5))
    covariance, row = pca.get_covariance(), np.array([1, np.nan, 3, 4, np.nan])
    seen = ~np.isnan(row)
    expected = stats.multivariate_normal(pca.mean_[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen])
    assert pca.log_likelihood([row]) == pytest.approx([expected])
    assert_allclose(np.cov(pca.sample(200_000).T), covariance, atol=0.02 * covariance.max())


@pytest.mark.parametrize(("shape", "rank"), [((30, 60), 3), ((2000, 20), 5), ((500, 8), 2), ((700, 600), 40)])
def test_auto_finds_a_planted_rank(rng, shape, rank):
    X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) + 0.1 * rng.normal(size=shape)
    assert PCA("auto").fit(X).n_components_ == rank


@pytest.mark.parametrize("solver", ["full", "randomized"])
@pytest.mark.parametrize("shape", [(450, 350), (350, 450)])
@pytest.mark.parametrize("share", [0.5, 0.99])
def test_a_share_of_the_variance(share, shape, solver):
    X = decaying(*shape)
    expected = decomposition.PCA(share, svd_solver="full").fit(X).n_components_
    assert PCA(share, svd_solver=solver).fit(X).n_components_ == expected


def test_zca_is_the_symmetric_whitening():
    X = decaying(500, 6)
    values, vectors = np.linalg.eigh(np.cov(X.T))
    assert_allclose(
        PCA(whiten="zca").fit_transform(X), reference.centred(X) @ (vectors / np.sqrt(values)) @ vectors.T
    )


def test_predicting_the_mean_explains_nothing(rng):
    pca = PCA(1).fit(np.array([[49.0, 50, 50, 50], [51, 50, 50, 50]]))
    X = rng.normal(size=(100, 4)) * [0, 1, 1, 1] + 50
    assert pca.variance_explained(X) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("pca", "X", "message"),
    [
        (PCA(), np.ones((1, 3)), "at least 2 rows"),
        (PCA(), np.full((9, 3), 0.1), "All rows are equal"),
        (PCA(), sparse.csr_array((50, 40)), "All rows are equal"),
        (PCA(4), np.eye(3), "at most 3"),
        (PCA(0), np.eye(3), "n_components must be"),
        (PCA(1.5), np.eye(3), "n_components must be"),
        (PCA(whiten="yes"), np.eye(3), "whiten must be"),
        (PCA(device="tpu"), np.eye(3), "device must be"),
        (PCA(device="cuda:99"), np.eye(3), "GPUs"),
        (PCA(), np.eye(3) * 1e200, "too large or too small"),
        (PCA(), np.eye(3) * [1, np.nan, 1], "Column 1 .* has no values"),
    ],
)
def test_refusals(pca, X, message):
    with pytest.raises(InputError, match=message):
        pca.fit(X)


def with_one_gap(X):
    X = X.copy()
    X[0, 0] = np.nan
    return X


@pytest.mark.parametrize(("shape", "offset"), [((40, 1500), 5), ((20, 20_000), 0), ((100, 1000), 100)])
def test_rounding_in_wide_data_is_no_component(rng, shape, offset):
    X = (rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])) + offset).astype("f4")
    assert PCA(10, whiten=True).fit(X).rank_ == 3


@pytest.mark.parametrize("n_components", [3, None, 0.95])
def test_one_gap_changes_little_beside_constant_columns(rng, n_components):
    X = np.column_stack([rng.normal(size=(200, 3)) * [5, 4, 3], np.full((200, 5), 7.1)])
    pca = PCA(n_components).fit(with_one_gap(X))
    assert_allclose(pca.explained_variance_[:3], reference.pca(X)[0][:3], rtol=0.02)
    assert_allclose(pca.var_, X.var(axis=0, ddof=1), rtol=0.02, atol=1e-12)


@pytest.mark.parametrize("share_missing", [0, 0.2])
@pytest.mark.parametrize("n_components", [4, None])
def test_with_gaps_null_directions_still_whiten_to_zero(rng, share_missing, n_components):
    X = with_one_gap(rng.normal(size=(300, 2)) @ rng.normal(size=(2, 12)))
    pca = PCA(n_components, whiten=True).fit(np.where(rng.random(X.shape) < share_missing, np.nan, X))
    assert pca.rank_ == 2
    assert not pca.transform(rng.normal(size=(5, 12)))[:, 2:].any()


@pytest.mark.parametrize("noise", [1, 1e-2, 1e-4])
def test_many_components_fill_few_gaps_and_many_at_their_expected_values(rng, noise):
    X = rng.normal(size=(500, 30)) @ rng.normal(size=(30, 90)) + noise * rng.normal(size=(500, 90)) + 5
    pca = PCA(30).fit(X)
    gappy = np.where(rng.random((40, 90)) < np.linspace(0, 0.5, 40)[:, None], np.nan, X[:40])
    loadings = np.sqrt(pca.explained_variance_ - pca.noise_variance_)[:, None] * pca.components_
    for row, found in zip(gappy, pca.filled(gappy), strict=True):
        seen = ~np.isnan(row)
        system = np.vstack([loadings.T[seen], np.sqrt(pca.noise_variance_) * np.eye(30)])
        factors = np.linalg.lstsq(system, np.append((row - pca.mean_)[seen], np.zeros(30)))[0]
        np.testing.assert_allclose(found, np.where(seen, row, pca.mean_ + factors @ loadings), atol=1e-7)


def test_with_a_gap_ill_conditioned_data_still_whitens(rng):
    X = rng.normal(size=(1000, 3)) * [1, 1e-4, 1e-9] @ reference.rotation(3, rng)
    assert_allclose(PCA(whiten=True).fit(with_one_gap(X)).transform(X).std(axis=0), 1, rtol=0.01)


@pytest.mark.parametrize("fit", [PCA.fit, PCA.partial_fit])
def test_a_fill_value_with_no_weight_is_ignored(rng, fit):
    X = rng.normal(size=(200, 3)) * [3, 2, 1]
    pca = fit(PCA(), np.vstack([np.full(3, 1e20), X]), sample_weight=np.r_[0, np.ones(200)])
    assert_allclose(pca.explained_variance_, reference.pca(X)[0])


def test_not_a_time_is_missing():
    days = np.array([["2020", "2021"], ["2022", "NaT"], ["2001", "2002"]], "M8[D]")
    assert PCA(1).fit(days).mean_[1] == pytest.approx(days[:, 0].astype(float).mean() + 365, rel=1e-3)


def test_likelihoods_and_gaps_with_hundreds_of_components(rng):
    X = rng.normal(size=(900, 300)) * np.linspace(3, 1, 300)
    pca, new = PCA().fit(X), X[:3].copy()
    new[2, :5] = np.nan
    mean, covariance = X.mean(axis=0), np.cov(X.T)
    expected = stats.multivariate_normal(mean, covariance).logpdf(new[:2])
    last = stats.multivariate_normal(mean[5:], covariance[5:, 5:]).logpdf(new[2, 5:])
    assert_allclose(pca.log_likelihood(new), [*expected, last])
    filled = mean[:5] + covariance[:5, 5:] @ np.linalg.solve(covariance[5:, 5:], (new[2] - mean)[5:])
    assert_allclose(pca.reconstruct(new)[2, :5], filled)


def test_a_gap_in_sparse_rows_does_not_make_them_all_dense(rng):
    X = sparse.random_array((3000, 3000), density=1e-3, rng=rng, format="csr") * np.geomspace(1, 1e-9, 3000)
    pca, X = PCA(2, tol=0.01).fit(X), X.tocsr()
    X.data[0] = np.nan
    assert peak_megabytes(lambda: pca.transform(X)) < 36  # dense, it is 72


@pytest.mark.parametrize("unit", [1, 1e-100, 1e100])
@pytest.mark.parametrize("is_flat", [False, True])
def test_a_few_components_of_a_gram_matrix_are_exact_and_can_take_more_rows(rng, is_flat, unit):
    X = rng.normal(size=(500, 200)) if is_flat else decaying(500, 200)
    pca, (variances, axes) = PCA(3).fit(X[:400] * unit), reference.pca(X[:400])
    assert isinstance(pca._sketch_, Deferred)
    assert_allclose(pca.explained_variance_ / unit**2, variances[:3], rtol=1e-10)
    assert pca.noise_variance_ / unit**2 == pytest.approx(variances[3:].mean())
    assert reference.subspace_gap(pca.components_, axes[:3]) < 1e-7
    assert_allclose(pca.partial_fit(X[400:] * unit).explained_variance_ / unit**2, reference.pca(X)[0][:3])


@pytest.mark.parametrize(("offset", "noise"), [(1, 0.5), (1e5, 0.5), (1, 1e-4)])
def test_the_likelihood_of_float32_rows(rng, offset, noise):
    X = (rng.normal(size=(200, 2)) @ rng.normal(size=(2, 9)) + rng.normal(offset, noise, (200, 9))).astype(
        "f4"
    )
    pca = PCA(2).fit(X)
    assert_allclose(pca.log_likelihood(X), pca.log_likelihood(X.astype("f8")), atol=1e-4)
