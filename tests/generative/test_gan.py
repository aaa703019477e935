import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, stats

import lowdim
from lowdim import GAN
from lowdim.generative.adversarial.distance import Distance
from tests.reference import curved

GRID = 2.0 * np.array([(a, b) for a in range(-2, 3) for b in range(-2, 3)])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def around(modes, n_rows, sigma=0.05, seed=0):
    generator = np.random.default_rng(seed)
    return generator.normal(modes[generator.integers(len(modes), size=n_rows)], sigma)


def worst_marginal(samples, X):
    return stats.ks_2samp(samples, X, method="asymp", nan_policy="omit").statistic.max()


def squares(n_images):
    """A bright square of side 4 somewhere on a black image."""
    images = np.zeros((n_images, 12, 13), np.float32)
    corners = np.random.default_rng(0).integers(8, size=(n_images, 2))
    for image, (top, left) in zip(images, corners, strict=True):
        image[top : top + 4, left : left + 4] = np.linspace(0.7, 1, 16).reshape(4, 4)
    return images


@pytest.fixture(scope="module")
def on_grid():
    return GAN(max_epochs=4, batch_size=100).fit(around(GRID, 3000))


def test_every_mode_of_a_grid_is_kept_and_little_falls_between(on_grid):
    distances = np.linalg.norm(on_grid.sample(5000)[:, None] - GRID, axis=2)
    is_near = distances.min(axis=1) < 0.15
    assert is_near.mean() > 0.85
    assert np.bincount(distances.argmin(axis=1)[is_near], minlength=25).min() > 0.02 * 5000
    assert np.sqrt(np.mean(distances.min(axis=1)[is_near] ** 2) / 2) == pytest.approx(0.05, rel=0.2)


def test_samples_follow_the_seed(on_grid):
    np.testing.assert_array_equal(on_grid.sample(5), on_grid.sample(5, random_state=0))
    assert (on_grid.sample(5) != on_grid.sample(5, random_state=1)).all()
    assert on_grid.sample().shape == on_grid.sample(noise=False).shape == (1, 2)
    assert len(np.unique(on_grid.sample(40_000), axis=0)) > 39_990  # no block repeats another


def test_the_contest_bends_one_gaussian_into_a_ring():
    turns = np.random.default_rng(0).uniform(0, 2 * np.pi, 1000)
    X = np.column_stack([np.sin(turns), np.cos(turns)])
    settings = {"n_clusters": 1, "hidden": (48, 48), "batch_size": 100, "penalty": 0.05}
    before, after = (
        np.abs(np.linalg.norm(GAN(max_epochs=epochs, **settings).fit(X).sample(1000), axis=1) - 1).mean()
        for epochs in (0, 40)
    )
    assert after < before / 3


def test_the_encoder_inverts_a_curved_generator():
    X, new = curved(400), curved(100, seed=5)
    linear_error = 1 - lowdim.PCA(2).fit(X).variance_explained(new)
    assert 1 - GAN(2, max_epochs=20).fit(X).variance_explained(new) < 0.6 * linear_error


def test_few_rows_are_not_learned_by_heart():
    X = normal(560, 12) @ normal(12, 12)
    gan = GAN(hidden=32, learning_rate=0.01, max_epochs=150).fit(X[:60])
    assert gan.variance_explained(X[60:]) > 0.97


@pytest.mark.parametrize(
    "X",
    [
        normal(200, 4) * 5 - 10,
        normal(200, 3) * [1e-6, 1, 1e6] + [0, 1e9, 0],
        np.exp(4 * normal(200, 5)),
        around(np.array([[-4], [4]]), 300, 1),
        np.random.default_rng(0).integers(5, size=(300, 3)),
    ],
    ids=["offset", "badly scaled", "heavy tails", "one column", "whole numbers"],
)
def test_hard_columns_keep_their_marginals(X):
    gan = GAN(max_epochs=5).fit(X)
    assert worst_marginal(gan.sample(2000), X) < 0.12
    assert gan.variance_explained(X) > 0.99


def test_constant_and_two_valued_columns_take_only_their_values():
    X = np.column_stack([normal(129), np.full(129, 2024.1), np.where(np.arange(129) % 4, -3, 0.5)])
    samples = GAN(max_epochs=10, batch_size=128).fit(X).sample(1000)
    assert set(samples[:, 1]) == {2024.1}
    assert set(samples[:, 2]) == {-3, 0.5}
    assert np.mean(samples[:, 2] == 0.5) == pytest.approx(0.25, abs=0.06)


def test_sparse_rows_pile_up_on_zero():
    X = sparse.random_array((300, 10), density=0.15, rng=0)
    samples = GAN(max_epochs=10).fit(X).sample(1000)
    assert samples.min() == 0
    assert np.mean(samples == 0) == pytest.approx(0.85, abs=0.07)


@pytest.mark.parametrize("shape", [(20, 3), (2, 3), (5, 3000)])
def test_few_rows_give_new_rows_of_their_size(shape):
    samples = GAN(max_epochs=5).fit(X := normal(*shape) + 50).sample(200)
    assert 0.5 < samples.var(axis=0).sum() / X.var(axis=0).sum() < 2.5
    assert np.abs(samples[:, None] - X).max(axis=2).min() > 0


def test_gaps_are_neither_drawn_nor_filled_with_the_mean():
    X = normal(800, 4) + 2 * normal(800, 1)[::-1]
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.3, np.nan, X)
    gan = GAN(max_epochs=10, batch_size=64).fit(gappy)
    assert worst_marginal(gan.sample(2000), X) < 0.1
    assert np.corrcoef(gan.sample(2000).T) == pytest.approx(np.corrcoef(X.T), abs=0.12)
    assert gan.variance_explained(gappy) > 0.95


def test_a_mixed_table_has_its_types_and_marginals():
    generator = np.random.default_rng(0)
    kinds = generator.choice(3, 1000, p=[0.7, 0.25, 0.05])
    table = pd.DataFrame(
        {
            "size": generator.normal(3 * kinds),
            "kind": np.array(["a", "b", "c"])[kinds],
            "flag": generator.random(1000) < 0.2,
            "visits": generator.negative_binomial(1, 0.4, 1000),
        }
    )
    gan = lowdim.fit(table, method="gan", max_epochs=12, batch_size=64).estimator
    samples = gan.sample(4000)
    cells = {group.kind: (group, samples[:, at]) for group, _, at in gan.layout_.spans()}
    (_, sizes), (_, levels), (_, flags), (group, visits) = map(
        cells.get, ("real", "category", "binary", "count")
    )
    assert set(levels.flat) == set(flags.flat) == {0, 1}
    assert (levels.sum(axis=1) == 1).all()
    assert levels.mean(axis=0) == pytest.approx(np.bincount(kinds) / 1000, abs=0.04)
    assert flags.mean() == pytest.approx(table["flag"].mean(), abs=0.04)
    counts = group.centre + group.unit * visits[:, 0]
    np.testing.assert_allclose(counts, np.rint(counts).clip(0), atol=1e-5)
    assert worst_marginal(np.rint(counts), table["visits"]) < 0.1
    assert np.corrcoef(sizes[:, 0], levels.argmax(axis=1))[0, 1] > 0.75


def test_convolutions_sharpen_the_blur_of_the_start():
    images = squares(400)
    start, gan = (
        GAN(16, hidden=(8, 8), learning_rate=0.01, max_epochs=epochs).fit(images) for epochs in (0, 12)
    )
    assert gan.network_ == "conv"
    before, after = (np.mean(abs(model.sample(200) - 0.35) < 0.25) for model in (start, gan))
    assert after < before / 2


@pytest.mark.parametrize(
    ("shape", "network"), [((13, 17, 3), "auto"), ((3, 12, 15), "auto"), ((1, 5), "conv"), ((4, 4), "auto")]
)
def test_images_of_any_shape_stay_within_their_shades(shape, network):
    images = (128 + 100 * normal(60, *shape)).clip(0, 255).astype(np.uint8)
    gan = GAN(3, network=network, hidden=(4, 4), max_epochs=2).fit(images)
    samples = gan.sample(30)
    assert gan.network_ == ("dense" if shape == (4, 4) else "conv")
    assert samples.shape == gan.reconstruct(images[:30]).shape == (30, *shape)
    assert 0 <= samples.min() < samples.max() <= 255


def test_a_rate_that_blows_up_still_ends_well():
    X = normal(300, 3)
    assert worst_marginal(GAN(learning_rate=1e4, max_epochs=5).fit(X).sample(1000), X) < 0.12


def test_the_distance_sees_each_way_of_failing():
    real, fresh = around(GRID, 500), around(GRID, 500, seed=1)
    distance = Distance(torch.tensor(real), None, 0.05, 0)
    failures = [
        around(GRID, 500, 0.15, seed=1),  # too wide
        around(GRID[::2], 500, seed=1),  # modes dropped
        around(GRID, 500, 0.001, seed=1),  # collapsed within each mode
        real[::-1].copy(),  # copied
    ]
    assert min(distance(torch.tensor(rows)) for rows in failures) > 1.5 * distance(torch.tensor(fresh))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "lstm"}, "network must be one of"),
        ({"network": "conv"}, "needs images"),
        ({"image_shape": (2, 2)}, "does not match"),
        ({"hidden": ()}, "at least one width"),
        ({"n_clusters": 0}, "n_clusters must be"),
        ({"penalty": -1}, "penalty must be"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(lowdim.InputError, match=message):
        GAN(**settings).fit(normal(30, 3))
