import base64
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import lowdim
from tests.reference import curved, mixture, sprites


def pixels(figure):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(figure.data[0].source.partition(",")[2]))))


def test_atoms_are_tiles_or_a_heat_map():
    pca = lowdim.PCA(3).fit(curved(100))
    scaled = pca.components_ / np.abs(pca.components_).max(axis=1, keepdims=True)
    assert_allclose(lowdim.plot_atoms(pca).data[0].z, scaled)
    first_tile = pixels(lowdim.plot_atoms(pca, image_shape=(3, 4)))[:72:24, :96:24, 0]
    assert_allclose(first_tile, 127.5 + 127.5 * scaled[0].reshape(3, 4), atol=1)


def test_traversals_have_a_line_for_each_unit():
    vae = lowdim.VAE(4, max_epochs=3).fit(sprites(200, 0, side=12)[0])
    assert pixels(lowdim.plot_traversals(vae, units=[0, 2], n_steps=5)).shape == (200, 500, 3)
    assert len(lowdim.plot_traversals(lowdim.VAE(2, max_epochs=3).fit(curved(100))).data) == 18


def test_the_arrows_follow_the_field():
    model = lowdim.DenoisingAutoencoder(max_epochs=5).fit(X := mixture(500, 0))
    arrows = lowdim.plot_vector_field(model, X).data[1]
    tails, heads, _ = np.column_stack([arrows.x, arrows.y]).reshape(-1, 3, 2).swapaxes(0, 1)
    ratios = (heads - tails) / model.vector_field(tails)
    assert_allclose(ratios[:, 0], ratios[:, 1], rtol=1e-6)
    assert ratios.min() > 0
    with pytest.raises(lowdim.InputError, match="two columns"):
        lowdim.plot_vector_field(lowdim.PCA(1).fit(X), X)


def test_a_models_rows_are_scaled_as_its_estimator_saw_them():
    table = pd.DataFrame(mixture(500, 0) * [1, 1e4], columns=["a", "b"])
    rows = lowdim.plot_vector_field(lowdim.fit(table, "denoising-autoencoder", max_epochs=1), table).data[0]
    assert np.std(rows.y) == pytest.approx(1, rel=0.1)
