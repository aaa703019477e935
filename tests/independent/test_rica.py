import base64
import io
from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

import lowdim
from lowdim.independent import filter_learning
from lowdim.independent.arranging import better_order
from lowdim.independent.pools import Groups, Neighbourhoods
from lowdim.independent.rica_objective import RicaObjective, reconstruction_cost
from tests.processes import python

KINDS = [lowdim.RICA, lowdim.TICA]
SHORT = {"max_epochs": 40, "batch_size": 400}


def mixed(sources, n_columns, seed=1):
    return sources @ np.random.default_rng(seed).normal(size=(sources.shape[1], n_columns)) + 5


def matches(codes, sources):
    """The size of each code's correlation with each source."""
    return np.abs(np.corrcoef(codes.T, sources.T)[: codes.shape[1], codes.shape[1] :])


def whitened(rng, n_rows, n_columns):
    return np.linalg.qr(rng.laplace(size=(n_rows, n_columns)))[0] * np.sqrt(n_rows)


def members_on_map(shape, offsets):
    members = np.zeros((*shape, *shape))
    for line, place, down, across in product(*map(range, shape), *offsets):
        members[line, place, (line + down) % shape[0], (place + across) % shape[1]] = 1
    return members.reshape(np.prod(shape), -1)


@pytest.mark.parametrize(("k", "d"), [(3, 7), (5, 5), (9, 4), (1, 2)])
def test_on_white_rows_reconstruction_costs_what_orthonormality_does(rng, k, d):
    """Lemmas 3.1 and 3.2 of Le et al. 2011: for the columns of W, and up to a constant for its rows."""
    rows = torch.tensor(whitened(rng, 40, d))
    for W in rng.normal(size=(5, k, d)):
        cost = float(reconstruction_cost(torch.tensor(W), rows))
        assert cost == pytest.approx(((W.T @ W - np.eye(d)) ** 2).sum())
        assert cost == pytest.approx(((W @ W.T - np.eye(k)) ** 2).sum() + d - k)


@pytest.mark.parametrize("k", [3, 5, 9])
def test_on_other_rows_the_cost_weighs_each_principal_axis_by_its_variance(rng, k):
    rows, W = mixed(rng.laplace(size=(40, 5)), 5), rng.normal(size=(k, 5))
    variances, axes = np.linalg.eigh(rows.T @ rows / 40)
    objective = RicaObjective(0.7, 0.01)
    turned = map(torch.tensor, (W @ axes, rows @ axes, np.sqrt(variances)))
    assert float(objective(*turned)) == pytest.approx(float(objective(torch.tensor(W), torch.tensor(rows))))


@pytest.mark.parametrize(
    ("pool", "members"),
    [
        (Groups(), np.eye(20)),
        (Groups(4), np.kron(np.eye(5), np.ones(4))),
        (Neighbourhoods((4, 5), (3, 3)), members_on_map((4, 5), [(-1, 0, 1), (-1, 0, 1)])),
        (Neighbourhoods((4, 5), (2, 4)), members_on_map((4, 5), [(0, 1), (-1, 0, 1, 2)])),
    ],
)
def test_the_objective_and_its_gradient_on_stacked_filters(rng, pool, members):
    filters, rows = (torch.tensor(rng.normal(size=(2, n, 6)), requires_grad=True) for n in (20, 7))
    expected = sum(
        (0.3 * ((W.T @ W @ x - x) ** 2).sum() + (0.01 + torch.tensor(members) @ (W @ x) ** 2).sqrt().sum())
        / 7
        for W, place in zip(filters, rows, strict=True)
        for x in place
    )
    value = RicaObjective(0.3, 0.01, pool)(filters, rows)
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, (filters, rows)) for each in (value, expected)))


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_find_planted_sources_in_fewer_dimensions_than_columns(rng, kind):
    sources = rng.laplace(size=(1000, 4))
    X = mixed(sources, 7) * [1, 1, 1e-6, 1e-6, 1, 1, 0]
    model = kind().fit(X)
    assert model.n_components_ == 4
    assert matches(model.transform(X), sources).max(axis=0).min() > 0.99
    assert_allclose(model.reconstruct(X), X, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_half_precision_finds_them_too(rng, kind, monkeypatch):
    monkeypatch.setattr(filter_learning, "pays_to_mix_precision", lambda *_: True)
    sources = rng.laplace(size=(2000, 5))
    assert matches(kind(**SHORT).fit_transform(mixed(sources, 5)), sources).max(axis=0).min() > 0.99


def test_rica_needs_no_whitening(rng):
    sources = rng.laplace(size=(2000, 4))
    X = sources * [1.3, 1.1, 1, 0.8] @ np.linalg.qr(rng.normal(size=(4, 4)))[0] * 1000
    model = lowdim.RICA(whiten=False, **SHORT).fit(X)
    assert_allclose(model.whitening_ @ model.whitening_.T * X.var(axis=0).mean(), np.eye(4), atol=1e-9)
    assert matches(model.transform(X), sources).max(axis=0).min() > 0.99


@pytest.mark.parametrize("kind", KINDS)
def test_groups_gather_sources_that_fire_together(rng, kind):
    sources = rng.normal(size=(3000, 6)) * rng.exponential(size=(3000, 3)).repeat(2, axis=1)
    model = kind(pooling="groups", **SHORT).fit(mixed(sources, 6))
    sizes = np.linalg.norm(sources.reshape(-1, 3, 2), axis=2)
    assert matches(model.pooled_responses(mixed(sources, 6)), sizes).max(axis=0).min() > 0.99


def test_swaps_end_where_no_other_swap_gains(rng):
    responses = rng.normal(size=(12, 500)) * (
        rng.exponential(size=(12, 4)) ** 3 @ rng.exponential(size=(4, 500))
    )
    members = members_on_map((3, 4), [(0, 1), (0, 1)])

    def harmony(order):
        return (members.T @ members * np.corrcoef(np.abs(responses[order]))).sum()

    order = better_order(responses, Neighbourhoods((3, 4), (2, 2)))
    assert sorted(order) == list(range(12))
    assert harmony(order) > harmony(np.arange(12))
    for first, second in product(range(12), repeat=2):
        swapped = order.copy()
        swapped[[first, second]] = order[[second, first]]
        assert harmony(swapped) < harmony(order) + 2e-3


def test_tica_lays_sources_that_fire_together_side_by_side(rng):
    loudness = rng.exponential(size=(6000, 8)) ** 2
    sources = rng.normal(size=(6000, 8)) * np.sqrt(loudness + np.roll(loudness, 1, axis=1))
    codes = lowdim.TICA(map_shape=(1, 8), pool_size=2, **SHORT).fit_transform(mixed(sources, 8))
    found = matches(codes, sources)
    steps = np.diff(found.argmax(axis=1), append=found[0].argmax()) % 8
    assert found.max(axis=0).min() > 0.98
    assert np.isin(steps, (1, 7)).sum() >= 6  # 2.3 by chance


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [3, 6, 7, 16])
def test_attributes_and_constraints(rng, kind, k):
    X = mixed(rng.laplace(size=(600, 6)), 6)
    model, d = kind(k, max_epochs=3).fit(X), min(k, 6)
    W, codes = model.whitened_filters_, model.transform(X)
    assert_allclose(codes, (X - model.mean_) @ model.components_.T, atol=1e-9)
    assert_allclose(model.mixing_, np.linalg.pinv(model.components_, 1e-10), atol=1e-9)
    assert_allclose(model.reconstruct(X), lowdim.PCA(d).fit(X).reconstruct(X), atol=1e-8)
    assert_allclose((W**2).sum(axis=1), d / k, rtol=0.05 if kind is lowdim.TICA else 1e-12)
    excess = ((W.T @ W - np.eye(d)) ** 2).sum()
    if kind is lowdim.TICA:
        assert excess < 1e-24
    expected = (
        model.pooled_responses(X).sum(axis=1).mean() + getattr(model, "reconstruction_weight_", 0) * excess
    )
    assert model.objective_ == pytest.approx(expected, rel=1e-3)
    assert model.objective_ < model.history_[0]["validation_error"]


def test_a_long_step_cannot_throw_tica_off_its_constraint(rng):
    history = lowdim.TICA(max_epochs=3, learning_rate=3).fit(rng.laplace(size=(600, 16))).history_
    assert max(record["validation_error"] for record in history) < 1.1 * history[0]["validation_error"]


def test_rica_keeps_a_direction_that_is_not_sparse(rng):
    sources = rng.normal(size=(3000, 12)) * (rng.random((3000, 12)) < 0.03)
    sources[:, 0] = rng.uniform(size=3000)
    filters = lowdim.RICA(24, **SHORT).fit(mixed(sources, 12)).whitened_filters_
    assert np.linalg.svd(filters)[1].min() > 0.9


def test_a_share_of_the_variance_is_kept(rng):
    X = whitened(rng, 200, 5) * [5, 4, 3, 0.5, 0.4]
    assert lowdim.RICA(whiten=0.95, max_epochs=1).fit(X).whitened_filters_.shape == (3, 3)
    assert lowdim.RICA(8, whiten=0.95, max_epochs=1).fit(X).whitened_filters_.shape == (8, 3)
    assert lowdim.RICA(2, whiten=0.95, max_epochs=1).fit(X).whitened_filters_.shape == (2, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components must be a whole number"),
        ({"n_components": 10**8}, "Lower n_components"),
        ({"whiten": 1.5}, "whiten, if not True or False, must be a number above 0 and below 1"),
        ({"pooling": "max"}, "pooling must be one of"),
        ({"pool_size": 2}, "pool_size needs pools"),
        ({"pooling": "groups", "pool_size": 4}, "multiple of pool_size"),
        ({"pooling": "map", "pool_size": 3}, "whole 2 x 3 map"),
        ({"pooling": "map", "map_shape": 6}, "two sides"),
        ({"pooling": "map", "map_shape": (2, 4), "n_components": 6}, "8 places"),
        ({"reconstruction_weight": 0}, "reconstruction_weight must be a number above 0"),
        ({"eps": -1}, "eps must be"),
    ],
)
def test_bad_settings_are_refused(rng, settings, message):
    with pytest.raises(lowdim.InputError, match=message):
        lowdim.RICA(**settings).fit(rng.normal(size=(50, 6)))


def test_atoms_are_drawn_in_their_places_on_the_map(rng):
    tica = lowdim.TICA(map_shape=(9, 8), max_epochs=1).fit(rng.laplace(size=(100, 3, 3)))
    for filters, last in [(False, tica.mixing_[:, -1]), (True, tica.components_[-1])]:
        url = lowdim.plot_atoms(tica, filters=filters).data[0].source
        sheet = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
        assert sheet.shape == (900, 800, 3)
        assert_allclose(
            sheet[800:896:32, 700:796:32, 0].ravel(), 127.5 * (1 + last / abs(last).max()), atol=1
        )


def test_a_saved_model_works_without_torch(rng, tmp_path):
    X = rng.laplace(size=(100, 4, 4))
    tica = lowdim.TICA(max_epochs=1).fit(X)
    tica.save(tmp_path / "model")
    program = (
        "import sys, lowdim, numpy; tica = lowdim.load(sys.argv[1]); X = numpy.ones((1, 4, 4));"
        "tica.reconstruct(X); print(tica.pooled_responses(X).sum(), 'torch' in sys.modules)"
    )
    total, has_torch = python("-c", program, tmp_path / "model").split()
    assert float(total) == pytest.approx(tica.pooled_responses(np.ones((1, 4, 4))).sum())
    assert has_torch == "False"


def test_one_wild_cell_is_left_out(rng):
    clean = mixed(sources := rng.laplace(size=(2000, 4)), 4)
    X = clean.copy()
    X[7, 2] = 1e6
    with pytest.warns(lowdim.DataWarning, match="Excluded 1 outlier row"):
        rica = lowdim.RICA(**SHORT).fit(X)
    assert matches(rica.transform(clean), sources).max(axis=0).min() > 0.98
