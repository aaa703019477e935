import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim import InputError
from lowdim.data.datasets import Numbers
from lowdim.data.options import ReadOptions
from lowdim.data.read.opening import open_data
from lowdim.model.holdout import select_hold_out
from lowdim.model.summary import Summary, Trial
from tests.reference import curved


@pytest.fixture
def planted(rng):
    return rng.normal(size=(1000, 5)) @ rng.normal(size=(5, 30)) + 0.1 * rng.normal(size=(1000, 30))


def test_on_linear_data_pca_wins_and_is_refitted_on_all_rows(planted):
    model = lowdim.fit(planted, max_epochs=10)
    assert (model.method, model.n_components) == ("pca", 5)
    assert [trial.method for trial in model.summary.trials] == ["pca", "autoencoder"]
    assert_array_equal(model.encode(planted), lowdim.PCA(5).fit_transform(planted))


def test_on_curved_data_the_autoencoder_wins_and_its_figure_holds_on_new_rows(tmp_path):
    lowdim.fit(curved(2000), n_components=2, max_epochs=15).save(tmp_path / "model")
    model = lowdim.load(tmp_path / "model")
    assert model.method == "autoencoder"
    explained = model.variance_explained(curved(2000, seed=4))
    assert explained == pytest.approx(model.summary.trials[1].variance_explained, abs=0.005)


def test_held_out_rows_are_really_held_out(rng):
    noise = rng.normal(size=(60, 200))
    assert lowdim.fit(noise, "pca", 45).summary.trials[0].variance_explained < 0.3


def test_an_autoencoder_that_fell_back_is_pca_of_all_rows(planted):
    model = lowdim.fit(planted, "autoencoder", 5, max_epochs=10)
    assert_allclose(model.encode(planted), lowdim.PCA(5).fit_transform(planted), atol=1e-8)
    assert model.estimator.max_epochs == 10


@pytest.mark.parametrize("method", ["auto", "truncated-svd", "autoencoder"])
@pytest.mark.parametrize("shape", [(2, 3), (9, 3), (12, 40), (30, 1)])
def test_tiny_data(rng, shape, method):
    X = rng.normal(size=shape)
    model = lowdim.fit(X, method, min(shape))
    assert_allclose(model.decode(model.encode(X)), X, atol=1e-9)
    brief = {} if method == "truncated-svd" else {"max_epochs": 5}
    assert lowdim.fit(X, method, **brief).n_components <= min(shape)


def test_groups_and_order_decide_the_hold_out(rng):
    patient = rng.integers(20, size=500)
    rows, table = (
        lowdim.core.rows.Rows.of(np.zeros((500, 1))),
        open_data(pd.DataFrame({"patient": patient}), ReadOptions()),
    )
    held = select_hold_out(table, rows, 0, group="patient", ordered=False).indices
    assert 100 <= len(held) < 150
    assert not set(patient[held]) & set(np.delete(patient, held))
    assert_array_equal(
        select_hold_out(Numbers("", rows), rows, 0, group=None, ordered=True).indices, np.arange(400, 500)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "pcaa"}, "no method 'pcaa'. Did you mean 'pca'"),
        ({"method": "umap"}, "no method 'umap'. Choose from auto, pca"),
        ({"method": "pca", "hidden": 3}, "PCA has no parameter 'hidden'"),
        ({"whiten": True}, "name that method"),
        ({"n_components": 31}, "at most 30"),
        ({"max_time": 0}, "max_time must be"),
        ({"group": "1", "ordered": True}, "not both"),
    ],
)
def test_refusals(planted, settings, message):
    with pytest.raises(InputError, match=message):
        lowdim.fit(planted, **settings)


@pytest.mark.parametrize("method", ["pca", "vae"])
@pytest.mark.parametrize("row", [700, 900])
def test_an_infinity_is_reported_by_its_own_row(planted, method, row):
    planted[row, 4] = np.inf
    with pytest.raises(InputError, match=f"row {row}, column 4"):
        lowdim.fit(planted, method, 2, ordered=True)


def test_a_spectrum_with_no_edge_gets_a_short_code_and_a_long_true_rank_is_kept(rng):
    fading = rng.normal(size=(1000, 200)) / np.arange(1, 201) ** 1.5 @ rng.normal(size=(200, 200))
    assert lowdim.fit(fading, "pca").n_components <= 32
    ranked = rng.normal(size=(1000, 45)) @ rng.normal(size=(45, 200)) + rng.normal(size=(1000, 200))
    assert lowdim.fit(ranked, "pca").n_components == lowdim.compare(ranked, methods="pca").n_components == 45


def test_pca_of_long_data_is_judged_by_a_sample_and_fitted_on_all(rng, monkeypatch):
    X, seen, plain = rng.normal(size=(80_000, 4)) * [4, 3, 2, 1], [], lowdim.PCA._fit
    monkeypatch.setattr(lowdim.PCA, "_fit", lambda pca, rows: seen.append(rows.shape[0]) or plain(pca, rows))
    model = lowdim.fit(X, "pca", 2)
    assert seen == [20_000, 80_000]
    assert model.summary.kept.variance_explained == pytest.approx(25 / 30, abs=0.01)
    assert_array_equal(model.estimator.components_, lowdim.PCA(2).fit(X).components_)


def test_the_verdict_says_why_a_lower_error_did_not_win():
    def trial(method, error, **more):
        return Trial(method, 1, error, 1 - error / 10, None, None, **more)

    trials = [trial("pca", 4), trial("ksvd", 1, fits_noise=True), trial("autoencoder", 2), trial("vae", 1.9)]
    summary = Summary("autoencoder", 500, 100, trials, False)
    assert summary.verdict() == [
        "Kept the autoencoder: its held-out error is 50% below PCA's.",
        "It explains 80.0% of the held-out variance.",
        "The lead of K-SVD may be fitted noise: hidden cells were predicted no better than by PCA.",
        "The lead of the VAE is within one standard error.",
    ]
    assert [line[:18] for line in summary.lines() if "(kept)" in line] == ["Autoencoder (kept)"]


def test_a_subclass_of_an_estimator_can_be_a_model(planted):
    class Mine(lowdim.PCA):
        pass

    assert lowdim.Model.of(Mine(2).fit(planted)).method == "pca"
