import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim import DenoisingAutoencoder, InputError
from tests.reference import (
    MIXTURE_CENTRES,
    curved,
    mean_cosine,
    mixture,
    mixture_score,
    spiral,
    towards_spiral,
)


@pytest.fixture(scope="module")
def on_mixture():
    return DenoisingAutoencoder().fit(mixture(4000, 0))


def test_the_field_is_the_score(on_mixture):
    points = mixture(500, 1, on_mixture.noise_)
    found, exact = on_mixture.estimate_score(points), mixture_score(points, on_mixture.noise_)
    assert mean_cosine(found, exact) > 0.95
    assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(exact), rel=0.15)


def test_the_chain_settles_on_the_data(on_mixture):
    drawn = on_mixture.sample(600)
    distances = np.linalg.norm(drawn[:, None] - MIXTURE_CENTRES, axis=2)
    assert np.bincount(distances.argmin(axis=1)).min() > 60
    assert np.sqrt(np.mean(distances.min(axis=1) ** 2) / 2) == pytest.approx(0.4, rel=0.2)
    assert_array_equal(on_mixture.sample(600), drawn)


def test_the_distributions_match_their_draws(on_mixture):
    row = MIXTURE_CENTRES[:1]
    codes = on_mixture.sample_codes(row.repeat(2000, axis=0))
    mean, deviation = on_mixture.encode_distribution(row)
    assert_allclose(codes.mean(axis=0), mean[0], atol=deviation.max() / 2)
    assert_allclose(codes.std(axis=0), deviation[0], rtol=0.3)
    rows = on_mixture.sample_rows(mean.repeat(2000, axis=0))
    assert_allclose(
        [rows.mean(axis=0), rows.std(axis=0)], np.concatenate(on_mixture.decode_distribution(mean)), atol=0.02
    )


def test_the_field_points_to_a_spiral():
    generator = np.random.default_rng(0)
    model = DenoisingAutoencoder().fit(generator.normal(spiral(generator.uniform(size=3000)), 0.01))
    points = generator.normal(spiral(generator.uniform(size=400)), model.noise_)
    points = points[np.linalg.norm(towards_spiral(points), axis=1) > 0.02]
    assert mean_cosine(model.vector_field(points), towards_spiral(points)) > 0.95
    assert np.linalg.norm(towards_spiral(model.sample(200, noise=False)), axis=1).mean() < 0.03


def flip(rows, generator):
    return rows * np.where(generator.random(rows.shape) < 0.1, -1, 1)


@pytest.mark.parametrize("corruption", ["gaussian", "masking", "salt-and-pepper", "swap", flip])
def test_each_corruption_is_undone(corruption, tmp_path):
    model, clean = (
        DenoisingAutoencoder(corruption=corruption, max_epochs=40, batch_size=100).fit(curved(1000)),
        curved(300, seed=5),
    )
    noisy = model.blueprint_.corruption(clean, model.blueprint_.columns, np.random.default_rng(1))
    share = {"gaussian": 1, "masking": 0.25, "salt-and-pepper": 0.1, "swap": 0.15, flip: 0.1}[corruption]
    assert (noisy != clean).mean() == pytest.approx(share, abs=0.025)
    assert np.mean((model.denoise(noisy) - clean) ** 2) < 0.3 * np.mean((noisy - clean) ** 2)
    model.save(tmp_path / "model")
    assert_array_equal(
        lowdim.load(tmp_path / "model", {"flip": flip}).sample(3, n_steps=2), model.sample(3, n_steps=2)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"corruption": None}, "needs a corruption"),
        ({"corruption": "blur"}, "corruption must be"),
        ({"corruption": "masking", "noise": 1.5}, "below 1"),
        ({"corruption": lambda rows, _: rows[:, 1:]}, "returned"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        DenoisingAutoencoder(**settings).fit(curved(50))


def test_swap_noise_does_not_depend_on_the_other_rows():
    model = DenoisingAutoencoder(corruption="swap", max_epochs=5).fit(X := curved(300))
    alone, together = model.encode_distribution(X[:1])[1], model.encode_distribution(X)[1][:1]
    assert alone.mean() == pytest.approx(together.mean(), rel=0.4)
