"""Inputs on which networks commonly go wrong, and images, over every preset."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import lowdim
from lowdim import VAE, Autoencoder, DenoisingAutoencoder, InputError, SparseAutoencoder, StackedAutoencoder
from tests.reference import as_double, curved, sprites

PRESETS = [Autoencoder, DenoisingAutoencoder, SparseAutoencoder, VAE]
every_network = pytest.mark.parametrize("make", [*PRESETS, StackedAutoencoder])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    ("model", "least"),
    [
        (Autoencoder(4), 0.9999),
        (VAE(4), 0.9),
        (DenoisingAutoencoder(4, noise=0.5), 0.99),
        (StackedAutoencoder(4, max_epochs=60), 0.99),
    ],
    ids=str,
)
def test_data_far_from_the_unit_range_is_reached(model, least):
    X = normal(200, 4) * 5 - 10
    assert model.fit(X).variance_explained(X) > least


@every_network
def test_heavy_tails_give_finite_losses_and_codes(make):
    X = np.random.default_rng(0).lognormal(0, 4, (200, 5))
    model = make(3, max_epochs=15).fit(X)
    assert np.isfinite(as_double(model.transform(X))).all()
    assert np.isfinite([record["validation_error"] for record in model.history_]).all()


@every_network
@pytest.mark.parametrize("shape", [(129, 6), (20, 6), (50, 1), (3, 40)])
def test_awkward_shapes_train(make, shape):
    model = make(max_epochs=10, **({} if make is StackedAutoencoder else {"batch_size": 128})).fit(
        X := normal(*shape)
    )
    assert np.isfinite(model.reconstruct(X)).all()
    assert model.reconstruct(X).shape == shape


@every_network
def test_codes_repeat_and_the_scaling_is_saved(make, tmp_path):
    model = make(3, max_epochs=10).fit(X := normal(64, 8) * 100 + 7)
    assert_array_equal(as_double(model.transform(X)), as_double(model.transform(X)))
    model.save(tmp_path / "model")
    assert_array_equal(lowdim.load(tmp_path / "model").reconstruct(X), model.reconstruct(X))


def test_predicting_the_means_explains_nothing():
    model = VAE(2, beta=1000, free_nats=0).fit(X := normal(100, 4) + 50)
    assert model.variance_explained(X) == pytest.approx(0, abs=0.03)


@every_network
def test_missing_cells_are_filled(make):
    X = curved(500)
    is_hidden = np.random.default_rng(1).random(X.shape) < 0.1
    gappy = np.where(is_hidden, np.nan, X)
    rebuilt = make(None if make is SparseAutoencoder else 3, max_epochs=20).fit(gappy).reconstruct(gappy)
    assert np.mean((rebuilt - X)[is_hidden] ** 2) < 0.3 * X.var(axis=0).mean()


@pytest.mark.parametrize("make", PRESETS)
@pytest.mark.parametrize("shape", [(13, 9), (10, 11, 3), (3, 10, 11)])
def test_convolutions_take_any_image(make, shape):
    height, width = shape[1:] if shape[0] == 3 else shape[:2]
    images = sprites(400, 0, side=13)[0][:, :height, :width] * 255
    if len(shape) == 3:
        images = np.stack([images, 255 - images, images / 2], axis=1 if shape[0] == 3 else 3)
    model = make(16, network="conv", hidden=(8, 8), init="random", max_epochs=25).fit(images.astype(np.uint8))
    assert (
        model.reconstruct(images).shape
        == model.inverse_transform(model.transform(images)).shape
        == images.shape
    )
    assert model.variance_explained(images) > 0.25
    assert model.filters_.shape == (8, 3, 3, 1 if len(shape) == 2 else 3)
    assert_allclose(as_double(model.transform(images.reshape(400, -1))), as_double(model.transform(images)))


def test_convolutions_need_to_know_the_shape():
    with pytest.raises(InputError, match="needs images"):
        Autoencoder(2, network="conv").fit(curved(50))
    with pytest.raises(InputError, match="does not match rows of 12"):
        Autoencoder(2, network="conv", image_shape=(5, 5)).fit(curved(50))


@pytest.mark.parametrize(
    "method", ["denoising-autoencoder", "sparse-autoencoder", "stacked-autoencoder", "vae"]
)
@pytest.mark.filterwarnings("ignore:The array is a count matrix")
@pytest.mark.parametrize("kind", ["table", "images", "counts"])
def test_every_method_takes_every_kind_of_data(method, kind, tmp_path):
    X = curved(400)
    table = pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1] > 0, "c": np.where(X[:, 2] > 0, "up", "down"), "d": X[:, 3]}
    )
    table.loc[::9, "a"] = np.nan
    counts = np.random.default_rng(0).poisson(np.exp(2 * curved(400, 60)))
    data = {"table": table, "images": sprites(400, 0, side=12)[0], "counts": counts}[kind]
    scale = "counts" if kind == "counts" else "auto"
    lowdim.fit(data, method, scale=scale, max_epochs=12).save(tmp_path / "model")
    model = lowdim.load(tmp_path / "model")
    assert model.variance_explained(data) > 0.5
    assert model.decode(model.encode(data)).shape == data.shape
    model.encode(data, tmp_path / "codes.parquet")
    assert model.decode(tmp_path / "codes.parquet", tmp_path / "back.csv") == 400
    assert ('id="atoms"' in model.report(data).html) == (kind == "images" or method == "sparse-autoencoder")


def test_a_network_left_untrained_by_the_clock_says_so():
    with pytest.warns(ConvergenceWarning, match="untrained"):
        SparseAutoencoder(max_time=1e-6).fit(curved(100))
