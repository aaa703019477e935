"""The estimator contract, over every estimator."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import threadpoolctl
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import lowdim
from tests.estimators import BRIEF
from tests.reference import as_double, curved


def assert_allclose(actual, expected, **tolerances):
    np.testing.assert_allclose(as_double(actual), as_double(expected), **tolerances)


def assert_array_equal(actual, expected):
    np.testing.assert_array_equal(as_double(actual), as_double(expected))


ESTIMATORS = [
    lowdim.PCA(2),
    lowdim.PCA(2, whiten=True),
    lowdim.PCA(2, whiten="zca"),
    lowdim.TruncatedSVD(2),
    lowdim.KernelPCA(2),
    lowdim.KernelPCA(2, n_landmarks=100),
    lowdim.SparsePCA(2),
    lowdim.SparsePCA(2, n_nonzero_coefs=4),
    lowdim.RandomProjection(2),
    lowdim.RandomProjection(6, kind="sparse"),
    lowdim.ICA(2),
    lowdim.FastICA(2),
    lowdim.RICA(2, max_epochs=5),
    lowdim.TICA(16, max_epochs=5),
    lowdim.DeepRICA(16, max_epochs=1),
    lowdim.DictionaryLearning(8, max_epochs=30),
    lowdim.DictionaryLearning(8, max_epochs=10, loss_power=1.5, sparse_output=True),
    lowdim.KSVD(8, n_nonzero_coefs=2, max_iter=10),
    lowdim.Autoencoder(2, max_epochs=20),
    lowdim.Autoencoder(2, max_epochs=40, tied=True),
    lowdim.Autoencoder(2, max_epochs=20, init="random"),
    lowdim.Autoencoder(2, max_epochs=40, network="conv", image_shape=(3, 4), hidden=8),
    lowdim.DenoisingAutoencoder(2, max_epochs=10),
    lowdim.SparseAutoencoder(24, n_nonzero_coefs=6, max_epochs=15),
    lowdim.VAE(2, max_epochs=10),
    lowdim.GAN(2, hidden=32, max_epochs=5),
    lowdim.MaskedAutoencoder(2, max_epochs=5),
    lowdim.StackedAutoencoder(2, hidden=(32,), max_epochs=15),
    lowdim.Compressor(3, max_epochs=4, hidden=16),
    lowdim.Compressor(3, max_epochs=2, metric="l2"),
    lowdim.RBM(16, max_epochs=20),
    lowdim.DBN(4, hidden=16, max_epochs=12),
    lowdim.DBM(8, hidden=12, max_epochs=12),
]


def expected_failures(estimator):
    if isinstance(estimator, lowdim.FewLabelClassifier):
        return {"check_classifiers_classes": "-1 means unlabelled, as it does for LabelSpreading"}
    return {}


# The checks' data is tiny, and often Gaussian or of low rank.
expects_notes = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


@expects_notes
@estimator_checks.parametrize_with_checks(
    [*BRIEF, lowdim.FewLabelClassifier(lowdim.PCA()), lowdim.AnomalyDetector()],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@expects_notes
@pytest.mark.filterwarnings(
    "ignore:X (has|does not have valid) feature names"
)  # the checks mix them on purpose
@pytest.mark.parametrize("estimator", BRIEF, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
def test_scikit_learn_output_checks(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


X = curved(400) * 100 + 7
NEW = curved(50, seed=5) * 100 + 7


@pytest.fixture(scope="module", params=ESTIMATORS, ids=repr)
def fitted(request):
    estimator = clone(request.param).fit(X)
    assert getattr(estimator, "uses_network_", True)
    return estimator


def briefly(estimator):
    """A blank copy that trains for a few steps, for comparing fits that should take the very same ones."""
    limits = {"max_epochs": min(4, estimator.max_epochs)} if hasattr(estimator, "max_epochs") else {}
    return clone(estimator).set_params(**limits)


def test_a_row_has_the_same_code_alone(fitted):
    alone = np.concatenate([as_double(fitted.transform(row[None])) for row in NEW])
    assert_allclose(alone, fitted.transform(NEW), rtol=1e-9, atol=1e-9)


def test_variance_explained_is_its_definition(fitted):
    back = fitted.inverse_transform(fitted.transform(NEW))
    assert_allclose(fitted.reconstruct(NEW), back)
    expected = 1 - ((NEW - back) ** 2).sum() / ((NEW - X.mean(axis=0)) ** 2).sum()
    assert fitted.variance_explained(NEW) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "returned"),
    [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), (">f8", "f8"), ("i2", "f4"), ("i8", "f8")],
)
def test_precision_is_kept(fitted, given, returned):
    codes = fitted.transform(NEW.astype(given))
    assert codes.dtype == fitted.inverse_transform(codes).dtype == returned
    assert_allclose(codes, fitted.transform(NEW.astype(given).astype("f8")), atol=1e-4 * abs(codes).max())


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.asfortranarray, sparse.csc_matrix, sparse.coo_array, pd.DataFrame, torch.tensor],
)
def test_containers_agree(fitted, convert):
    assert_allclose(fitted.transform(convert(NEW)), fitted.transform(NEW), rtol=1e-8, atol=1e-8)


def test_frames_fit_like_arrays_and_keep_their_names(fitted, tmp_path):
    expected = briefly(fitted).fit(X).variance_explained(X)
    for frame in (pd.DataFrame, pl.DataFrame):
        table = frame({f"é{index}": column for index, column in enumerate(X.T)})
        briefly(fitted).fit(table).save(tmp_path / "model")
        loaded = lowdim.load(tmp_path / "model")
        assert list(loaded.feature_names_in_) == list(table.columns)
        assert loaded.variance_explained(table) == pytest.approx(expected, abs=1e-3)


def test_shards_fit_like_the_array(fitted, tmp_path):
    for index, part in enumerate(np.array_split(X, 11)):
        np.save(tmp_path / f"{index}.npy", part)
    rows = lowdim.scan(tmp_path)
    assert_allclose(fitted.transform(rows), fitted.transform(X), rtol=1e-9, atol=1e-9)
    assert clone(fitted).fit(rows).variance_explained(NEW) == pytest.approx(
        fitted.variance_explained(NEW), abs=0.02
    )


def test_saving_and_pickling_keep_everything(fitted, tmp_path):
    codes = fitted.transform(NEW)
    fitted.save(tmp_path / "model")
    for copy in (lowdim.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert copy.get_params() == fitted.get_params()
        assert_array_equal(copy.transform(NEW), codes)
        assert_array_equal(copy.inverse_transform(codes), fitted.inverse_transform(codes))


@pytest.mark.parametrize(("unit", "dtype"), [(1e3, "f8"), (1e-30, "f8"), (1e20, "f4"), (1e-24, "f4")])
def test_units_do_not_matter(fitted, unit, dtype):
    scaled = clone(fitted).fit((X * unit).astype(dtype))
    tolerance = 0.02 if hasattr(fitted, "history_") else 1e-5
    explained = scaled.variance_explained((NEW * unit).astype(dtype))
    assert explained == pytest.approx(fitted.variance_explained(NEW), abs=tolerance)


def test_fit_transform_equals_transform_and_leaves_input_and_global_state_alone(fitted):
    def state():
        threads = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
        return threads, torch.get_num_threads(), torch.get_rng_state().tolist(), np.geterr()

    frozen, before = X.copy(), state()
    frozen.flags.writeable = False
    assert_allclose(clone(fitted).fit_transform(frozen), fitted.transform(X), rtol=1e-9, atol=1e-9)
    fitted.reconstruct(frozen)
    assert state() == before


def test_infinity_is_located_and_a_failed_fit_loses_nothing(fitted):
    bad, codes = X.copy(), fitted.transform(NEW)
    bad[17, 3] = -np.inf
    for method in (fitted.fit, fitted.transform, fitted.reconstruct, fitted.score):
        with pytest.raises(lowdim.InputError, match=r"row 17, column 3 .*inf"):
            method(bad)
    assert_array_equal(fitted.transform(NEW), codes)


def test_wrong_shapes_and_codes_are_refused(fitted):
    codes = fitted.transform(NEW)
    with pytest.raises(lowdim.InputError, match="expecting 12 features"):
        fitted.transform(NEW[:, 1:])
    with pytest.raises(lowdim.InputError, match="The codes have 1 columns"):
        fitted.inverse_transform(codes[:, :1])
    with pytest.raises(lowdim.InputError, match="missing or infinite"):
        fitted.inverse_transform(codes * np.nan)
    with pytest.raises(lowdim.InputError, match=r"lowdim\.fit"):
        fitted.transform("data.csv")
    with pytest.raises(NotFittedError):
        clone(fitted).save("never-written")


@pytest.mark.parametrize("kind", [lowdim.PCA, lowdim.ICA, lowdim.RandomProjection])
@pytest.mark.parametrize("most_cells", [2**17, 2**23])
def test_long_rows_with_a_late_gap_are_coded_as_one_by_one(rng, monkeypatch, kind, most_cells):
    monkeypatch.setattr("lowdim.core.estimator._CELLS_IN_ONE_PRODUCT", most_cells)
    rows = rng.laplace(size=(70, 2)) @ rng.normal(size=(2, 5000)) + rng.normal(size=(70, 5000)) + 1e6
    model = kind(2).fit(rows)
    rows[60, 3] = np.nan
    assert_allclose(model.transform(rows), [model.transform(row[None])[0] for row in rows], atol=1e-6)


def test_grid_search_in_a_pipeline():
    search = GridSearchCV(make_pipeline(lowdim.PCA(), Ridge()), {"pca__n_components": [1, 6]}, cv=3)
    assert search.fit(X, X[:, 0]).best_params_ == {"pca__n_components": 6}
