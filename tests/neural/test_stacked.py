import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

import lowdim
from lowdim import PCA, VAE, Autoencoder, InputError, SparseAutoencoder, StackedAutoencoder
from lowdim.neural.chain import Chain
from tests.reference import as_double, curved

X, NEW = curved(600), curved(200, seed=5)


def test_fine_tuning_beats_greedy_layers_and_pca():
    greedy, tuned = (
        StackedAutoencoder(2, hidden=(64, 32), fine_tune=tune, max_epochs=20).fit(X) for tune in (False, True)
    )
    assert tuned.score(NEW) > max(0.97, greedy.score(NEW), PCA(2).fit(X).variance_explained(NEW))
    assert [tuned.layer_codes(NEW, layer).shape[1] for layer in range(3)] == [64, 32, 2]
    assert_array_equal(tuned.layer_codes(NEW, -1), tuned.transform(NEW))
    # Each greedy layer reconstructs the one below.
    assert greedy.layers_[1].variance_explained(greedy.layer_codes(NEW, 0)) > 0.9
    with pytest.raises(InputError, match="from -3 to 2"):
        tuned.layer_codes(NEW, 3)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 8, "hidden": 24, "layers": "sparse"},
        {"n_components": 3, "hidden": 6, "layers": "vae"},
        {"n_components": 3, "hidden": 24, "layers": "plain"},
        {"n_components": 3, "hidden": 6, "layers": Autoencoder(init="random")},
        {"layers": [PCA(8), SparseAutoencoder(32, bottleneck="l1"), VAE(4), PCA(3)]},
    ],
    ids=str,
)
def test_any_preset_is_a_layer(settings, tmp_path):
    stack = StackedAutoencoder(**settings, max_epochs=12).fit(X)
    assert stack.score(NEW) > 0.7
    assert stack.history_[-1]["validation_error"] < stack.history_[0]["validation_error"]
    stack.save(tmp_path / "model")
    assert_array_equal(
        as_double(lowdim.load(tmp_path / "model").transform(NEW)), as_double(stack.transform(NEW))
    )


def test_another_librarys_estimator_is_a_fixed_layer(tmp_path):
    stack = StackedAutoencoder(layers=[StandardScaler(), Autoencoder(2, max_epochs=20)]).fit(X)
    assert_allclose(stack.layer_codes(NEW, 0) * stack.scales_[0], StandardScaler().fit(X).transform(NEW))
    assert pickle.loads(pickle.dumps(stack)).score(NEW) > 0.95
    with pytest.raises(InputError, match="cannot hold the layer StandardScaler"):
        stack.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_linear_layers_give_pca():
    stack = StackedAutoencoder(layers=[PCA(6), PCA(2)]).fit(X)
    assert_allclose(stack.reconstruct(NEW), PCA(2).fit(X).reconstruct(NEW), atol=1e-8)
    assert np.isfinite(stack.filters_).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": "deep"}, "layers"),
        ({"layers": []}, "must hold"),
        ({"layers": [PCA(2)], "hidden": 4}, "own length"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        StackedAutoencoder(**settings).fit(X)


@pytest.mark.parametrize(
    "settings", [{"network": "conv", "corruption": "masking"}, {"layers": VAE(network="conv")}], ids=str
)
def test_the_first_layer_can_be_convolutional(settings):
    stack = StackedAutoencoder(3, hidden=16, max_epochs=8, **settings).fit(X.reshape(-1, 3, 4))
    assert stack.filters_.shape[1:] == (3, 3, 1)
    assert stack.score(NEW) > 0.8


def test_standardising_a_chain_leaves_its_function_as_it_was():
    stack = StackedAutoencoder(2, hidden=(8, 6), fine_tune=False, max_epochs=1).fit(X)
    chain, before = Chain(stack.layers_, stack.scales_), stack.reconstruct(NEW)
    inputs = torch.tensor(stack.layers_[0]._inputs(NEW), dtype=torch.float32)
    outputs = chain.decode(chain.codes(inputs))
    chain.standardise(inputs)
    torch.testing.assert_close(chain.decode(chain.codes(inputs)), outputs)
    chain.hand_back(stack.layers_)
    assert_allclose(stack.reconstruct(NEW), before, atol=1e-5)
