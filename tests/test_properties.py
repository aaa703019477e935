"""What holds for every estimator. Each seed draws a shape, a type, a scale and awkward columns."""

import os

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import lowdim
from lowdim.core.estimator import Estimator
from tests.estimators import BRIEF
from tests.reference import as_double

N_SEEDS = int(os.environ.get("LOWDIM_TEST_SEEDS", "6"))
# Successive seeds walk through these together, so that a few of them meet every value.
SHAPES = [(60, 8), (5, 3), (12, 40), (130, 1), (33, 2), (2, 6), (300, 17)]
SCALES = [1e-20, 1e20, 1.0, 1e-7, 1e9]
TYPES = ["float32", "float32", "float64", "float64"]

pytestmark = pytest.mark.filterwarnings(
    "ignore::lowdim.DataWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


def drawn(seed):
    """Rows near size 1, the factor to scale them by, and the columns that are constant."""
    generator = np.random.default_rng(seed)
    n_rows, n_columns = SHAPES[seed % len(SHAPES)]
    X = generator.laplace(size=(n_rows, 3)) @ generator.normal(size=(3, n_columns))
    X += generator.normal(size=X.shape) / 5 + generator.normal(size=n_columns) * generator.choice([0, 5])
    constant = [0] if n_columns > 2 else []
    X[:, constant] = generator.choice([0, 2.1])
    if n_columns > 3:
        X[:, 1] = X[:, 2]
    return X.astype(TYPES[seed % len(TYPES)]), SCALES[seed % len(SCALES)], constant


def test_every_estimator_is_listed():
    classes = (getattr(lowdim, name) for name in lowdim.__all__)
    public = {each for each in classes if isinstance(each, type) and issubclass(each, Estimator)}
    assert public - {Estimator} == {type(each) for each in BRIEF}


@pytest.mark.parametrize("seed", range(N_SEEDS))
@pytest.mark.parametrize("estimator", BRIEF, ids=repr)
def test_any_data_gives_a_sound_model(estimator, seed, tmp_path):
    plain, scale, constant = drawn(seed)
    X = plain * plain.dtype.type(scale)
    X.flags.writeable = False
    fitted = clone(estimator).fit(X)
    codes = fitted.transform(X)
    back = fitted.inverse_transform(codes)

    assert codes.shape == (len(X), len(fitted.get_feature_names_out()))
    assert back.shape == X.shape
    assert codes.dtype == back.dtype == X.dtype
    assert np.isfinite(as_double(codes)).all()
    assert np.isfinite(back).all()
    assert as_double(codes).std(axis=0).max() > 0, "every row has the same code"

    size = np.abs(as_double(codes)).max()
    rounding = size * (2e-3 if X.dtype == np.float32 else 1e-8)
    for again in (fitted.transform(X[-1:]), fitted.transform(sparse.csr_array(X[-1:]))):
        np.testing.assert_allclose(as_double(again), as_double(codes)[-1:], atol=rounding)

    # The first three have no mean to fall back on, and the last keeps only directions.
    if not isinstance(
        fitted, lowdim.TruncatedSVD | lowdim.RandomProjection | lowdim.KSVD | lowdim.Compressor
    ):
        spread = as_double(X).std(axis=0).max()
        assert np.abs(as_double(back - X)[:, constant]).max(initial=0) < spread, "a constant has moved"

    in_plain_units = clone(estimator).fit(plain).variance_explained(plain)
    assert fitted.variance_explained(X) == pytest.approx(in_plain_units, abs=0.02, rel=0.02)

    fitted.save(tmp_path / "model")
    loaded = lowdim.load(tmp_path / "model")
    np.testing.assert_array_equal(as_double(loaded.transform(X)), as_double(codes))
    np.testing.assert_array_equal(loaded.inverse_transform(codes), back)


@pytest.mark.parametrize("X", [np.full((20, 4), 2.5), np.zeros((20, 4), "f4"), np.ones((1, 4))])
@pytest.mark.parametrize("estimator", BRIEF, ids=repr)
def test_rows_without_variance_get_a_clear_error_or_finite_codes(estimator, X):
    try:
        fitted = clone(estimator).fit(X)
    except lowdim.InputError:
        return
    assert np.isfinite(as_double(fitted.transform(X + 1))).all()
    assert np.isfinite(fitted.reconstruct(X)).all()
    assert fitted.variance_explained(X) <= 0
