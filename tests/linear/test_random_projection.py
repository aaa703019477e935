import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist

import lowdim
from lowdim import RandomProjection

both_kinds = pytest.mark.parametrize("kind", ["gaussian", "sparse"])


@both_kinds
@pytest.mark.parametrize("is_one_hot", [False, True])
def test_the_bound_holds_and_the_distortion_is_measured(rng, kind, is_one_hot):
    X = np.eye(100, 2000) if is_one_hot else rng.normal(size=(100, 2000)) + 1e6
    fitted = RandomProjection(eps=0.3, kind=kind).fit(X)
    assert fitted.n_components_ == 512  # 4 log(100) / (0.3^2 / 2 - 0.3^3 / 3)
    changes = pdist(fitted.transform(X), "sqeuclidean") / pdist(X, "sqeuclidean") - 1
    assert fitted.distortion_ == pytest.approx(np.abs(changes).max(), rel=1e-4)
    assert fitted.distortion_ < 0.3
    assert abs(changes.mean()) < 0.02


@pytest.mark.parametrize("count", [1, 3, 50])
def test_no_row_is_mapped_to_zero(count):
    single = sparse.eye_array(3000, format="csr")
    X = sparse.vstack([single, single[1:] - single[:-1], single[1:] + single[:-1]])
    assert RandomProjection(count, kind="sparse", density=1e-3).fit_transform(X).any(axis=1).all()


@both_kinds
def test_a_bound_past_the_width_keeps_the_rows_whole(rng, kind):
    X = rng.normal(size=(200, 10))
    with pytest.warns(lowdim.DataWarning, match="all 10 columns are kept"):
        fitted = RandomProjection(kind=kind).fit(X)
    assert fitted.distortion_ < 1e-9
    np.testing.assert_allclose(fitted.reconstruct(X), X)


@both_kinds
def test_decoding_gives_a_row_with_that_code(rng, kind):
    fitted, codes = RandomProjection(5, kind=kind).fit(rng.normal(size=(30, 40)) + 4), rng.normal(size=(3, 5))
    np.testing.assert_allclose(fitted.transform(fitted.inverse_transform(codes)), codes)


def test_a_matrix_past_memory_is_refused():
    with pytest.raises(lowdim.InputError, match="would not fit in memory"):
        RandomProjection(10**6, kind="gaussian").fit(sparse.eye_array(2, 10**5))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_dense_rows_times_a_large_sparse_matrix(rng, dtype):
    X = rng.normal(size=(37, 9001)).astype(dtype)
    fitted = RandomProjection(500).fit(X)
    assert sparse.issparse(fitted.components_)
    expected = X.astype(float) @ fitted.components_.T.astype(float)
    np.testing.assert_allclose(fitted.transform(X), expected, atol=1e-4 if dtype == "f4" else 1e-10)
    np.testing.assert_allclose(fitted.transform(fitted.reconstruct(X)), expected, atol=1e-4)


def test_rows_that_were_kept_whole_stay_so_in_a_model(rng):
    X = rng.normal(size=(200, 10))
    with pytest.warns(lowdim.DataWarning, match="all 10 columns are kept"):
        assert RandomProjection().fit(X[:150]).refitted(X).distortion_ < 1e-9


def test_no_copy_of_the_model_holds_rows(rng, tmp_path):
    X = rng.normal(size=(30, 40))
    RandomProjection(5).fit(X).save(tmp_path / "model")
    pickled = pickle.dumps(RandomProjection(5).fit(X))
    assert X[3].tobytes() not in pickled + (tmp_path / "model").read_bytes()
    for copy in (pickle.loads(pickled), lowdim.load(tmp_path / "model")):
        assert copy.distortion_ == RandomProjection(5).fit(X).distortion_


@pytest.mark.parametrize("offset", [0, 50, 1e6])
def test_the_mean_of_float32_rows(rng, offset):
    X = (rng.normal(size=(40_000, 3)) + offset).astype("f4")
    np.testing.assert_allclose(
        RandomProjection(2).fit(X).mean_, X.mean(axis=0, dtype="f8"), atol=1e-3, rtol=0
    )
