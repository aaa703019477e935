import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import lowdim
from lowdim.core.norm_outliers import find_norm_outliers
from lowdim.core.rows import Rows
from tests.reference import as_double

OUTLIER_INDICES = np.arange(7, 1000, 50)


def make_sparse_mixtures(rng, norm_ratio=200, is_direction_shared=True):
    """Return unit atoms, and sums of two of them with outliers at `OUTLIER_INDICES`."""
    atoms = np.linalg.qr(rng.normal(size=(16, 8)))[0].T
    X = (rng.uniform(0.5, 2, (1000, 2, 1)) * atoms[rng.integers(8, size=(1000, 2))]).sum(axis=1)
    directions = rng.normal(size=(1 if is_direction_shared else len(OUTLIER_INDICES), 16))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    X[OUTLIER_INDICES] = norm_ratio * np.linalg.norm(X, axis=1).mean() * directions
    return atoms, X


@pytest.mark.parametrize("norm_ratio", [30, 200, 1e4])
@pytest.mark.parametrize("is_direction_shared", [True, False])
def test_exactly_the_outliers_are_found(rng, norm_ratio, is_direction_shared):
    X = make_sparse_mixtures(rng, norm_ratio, is_direction_shared)[1]
    with_missing = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    for variant in (X, X + 1e4, (1e25 * X).astype("f4"), 1e-200 * X, sparse.csr_array(X), with_missing):
        assert_array_equal(find_norm_outliers(Rows.of(variant)), OUTLIER_INDICES)


@pytest.mark.parametrize(
    "estimator",
    [
        lowdim.SparseAutoencoder(8, bottleneck="l1", max_epochs=2),
        lowdim.SparseAutoencoder(8, bottleneck="kl", max_epochs=2),
        lowdim.Autoencoder(4, max_epochs=1),
        lowdim.VAE(4, max_epochs=1),
        lowdim.StackedAutoencoder(4, hidden=8, max_epochs=1),
        lowdim.DictionaryLearning(8, alpha=0.1, max_epochs=2),
        lowdim.KSVD(8, max_iter=2),
        lowdim.RICA(8, max_epochs=1),
        lowdim.TICA(4, max_epochs=1),
        lowdim.RBM(8, max_epochs=1),
        lowdim.GAN(2, max_epochs=1),
    ],
    ids=repr,
)
def test_a_fit_equals_the_fit_without_the_outliers(rng, estimator):
    X = make_sparse_mixtures(rng)[1]
    inliers = np.delete(X, OUTLIER_INDICES, axis=0)
    with pytest.warns(lowdim.DataWarning, match="Excluded 20 outlier rows"):
        actual = clone(estimator).fit(X).transform(inliers)
    assert_allclose(as_double(actual), as_double(clone(estimator).fit(inliers).transform(inliers)), atol=1e-4)


def test_a_sparse_autoencoder_recovers_all_atoms(rng):
    atoms, X = make_sparse_mixtures(rng)
    with pytest.warns(lowdim.DataWarning, match="outlier rows"):
        model = lowdim.SparseAutoencoder(12, n_nonzero_coefs=2).fit(X)
    assert (atoms @ model.components_.T).max(axis=1).min() > 0.95


def test_clusters_heavy_tails_and_events_in_noise_are_not_outliers(rng):
    correlated = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 8))
    cluster = correlated + 500 * (np.arange(2000) < 160)[:, None]
    events = 0.01 * rng.normal(size=(2000, 8)) + correlated * (rng.random((2000, 1)) < 0.03)
    for X in (cluster, events, rng.standard_t(2, (2000, 8)), correlated * rng.lognormal(0, 1, (2000, 1))):
        assert not len(find_norm_outliers(Rows.of(X)))


def test_an_infinite_value_is_reported_with_its_row_index(rng):
    X = make_sparse_mixtures(rng)[1]
    X[900, 3] = np.inf
    with pytest.raises(lowdim.InputError, match="row 900, column 3"):
        lowdim.KSVD(8).fit(X)
