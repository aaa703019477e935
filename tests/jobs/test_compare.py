import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lowdim
from lowdim.cli.main import main
from lowdim.core.layout import ColumnGroup, Layout
from lowdim.model import size_curve
from lowdim.model.judging import simplest_of_the_best
from lowdim.model.recipe import Recipe
from lowdim.model.selection import Contest
from lowdim.model.summary import Trial
from tests.reference import curved, planted_features

LINEAR = "pca,random-projection"


def planted(rank, noise, n_rows=600, seed=0):
    generator = np.random.default_rng(seed)
    signal = generator.normal(size=(n_rows, rank)) @ generator.normal(size=(rank, 30))
    return signal + noise * generator.normal(size=signal.shape)


@pytest.fixture
def brief(monkeypatch):
    """Networks train for a few passes, and not for their usual number of steps."""
    plain = Recipe.build

    def build(recipe, name, *rest, **more):
        is_network = name.endswith(("autoencoder", "vae"))
        return plain(recipe, name, *rest, **more | {"max_epochs": 40} if is_network else more)

    monkeypatch.setattr(Recipe, "build", build)


@pytest.mark.usefixtures("brief")
def test_on_planted_linear_data_every_method_is_tried_and_pca_wins():
    found = lowdim.compare(planted(5, 0.3))
    assert (found.method, found.n_components, found.model.summary.failures) == ("pca", 5, {})
    assert {"sparse-pca", "kernel-pca", "sparse-autoencoder", "autoencoder", "vae"} < {
        row["method"] for row in found.table
    }
    errors = [row["squared_error"] for row in found.table]
    assert errors == sorted(errors)
    assert all(row["code_size"] <= 5 for row in found.table)


@pytest.mark.parametrize("rank", [1, 5, 12])
@pytest.mark.parametrize("noise", [0, 0.05, 1])
def test_the_planted_rank_is_recommended(rank, noise):
    X = planted(rank, noise) * 1e-12 + 1e-9
    assert lowdim.compare(X, methods="pca").n_components == rank
    if noise:
        X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
        assert lowdim.compare(X, methods="pca").n_components == rank


def test_where_hidden_cells_point_to_no_short_code_the_length_is_that_of_a_fit(rng):
    labels = pd.DataFrame(rng.choice(list("abcd"), (400, 10)))
    fading = rng.normal(size=(3000, 16)) / np.arange(1, 17) ** 2 @ rng.normal(size=(16, 16))
    for data in (labels, fading):
        assert lowdim.compare(data, methods="pca").n_components == lowdim.fit(data, "pca").n_components
    assert "point to no one length" in repr(lowdim.compare(labels, methods="pca"))


@pytest.mark.filterwarnings("ignore:.* extreme values")
def test_one_wild_row_does_not_hide_the_rank():
    X = planted(5, 0.3)
    X[-1] += 30 * np.random.default_rng(1).normal(size=30)
    assert lowdim.compare(X, methods="pca", ordered=True).n_components >= 4


def test_hidden_cell_errors_are_those_of_conditioning_a_gaussian(rng):
    axes, variances = np.linalg.qr(rng.normal(size=(7, 2)))[0].T, np.array([0.5, 0.3])
    covariance = axes.T * (variances - 0.04) @ axes + 0.04 * np.eye(7)
    gaps, layout = (
        rng.normal(size=(4, 7)),
        Layout((ColumnGroup("real", 4), ColumnGroup("category", levels=3))),
    )
    misses = size_curve._misses(gaps, gaps @ axes.T, axes, variances, layout)
    for hidden in ([0], [3], [4, 5, 6]):
        seen = np.setdiff1d(range(7), hidden)
        guess = gaps[:, seen] @ np.linalg.solve(
            covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, hidden)]
        )
        assert_allclose(misses[:, hidden], gaps[:, hidden] - guess)


def test_within_one_standard_error_the_simplest_wins():
    def winner(*errors):
        return simplest_of_the_best(
            [Trial("pca", 0, each, 0.5, None, None, standard_error=1) for each in errors]
        )

    assert (winner(10.9, 10), winner(11.1, 10), winner(12, 10.5, 10), winner(np.nan, 3)) == (0, 1, 1, 1)


@pytest.mark.usefixtures("brief")
def test_the_right_family_wins():
    assert lowdim.compare(curved(1000), 2, methods="pca,autoencoder").method == "autoencoder"
    found = lowdim.compare(planted_features(2000, 16, 20, 3)[0], 3, methods="ksvd,pca")
    assert (found.method, found.n_components, found.model.n_components) == ("ksvd", 3, 24)
    assert "Kept K-SVD" in repr(found)


def test_a_failure_or_a_longer_code_does_not_stop_the_rest(monkeypatch):
    def fail(*_):
        raise FloatingPointError("it blew up")

    plain = Contest.fitted
    monkeypatch.setattr(lowdim.SparsePCA, "_fit", fail)
    monkeypatch.setattr(
        Contest,
        "fitted",
        lambda contest, entrant, *rest: plain(
            contest,
            entrant._replace(n_components=30) if entrant.method == "truncated-svd" else entrant,
            *rest,
        ),
    )
    found = lowdim.compare(planted(5, 0.3), 5, methods="pca,sparse-pca,truncated-svd,random-projection")
    assert [row["method"] for row in found.table] == ["pca", "random-projection"]
    assert found.model.summary.failures == {
        "truncated-svd": "Its code has 30 numbers, and the others have 5.",
        "sparse-pca": "it blew up",
    }


def test_the_command_probes_a_label_that_no_method_sees(tmp_path, monkeypatch, capsys):
    X, generator = planted(3, 0.05, 1500), np.random.default_rng(1)
    table = pd.DataFrame(X).add_prefix("x").assign(side=np.where(X[:, 0] > 0, "up", "down"))
    table.assign(coin=generator.choice(["heads", "tails"], len(X))).to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.chdir(tmp_path)

    def run(*options):
        with pytest.raises(SystemExit) as ending:
            main(["compare", "t.csv", "--methods", LINEAR, "--json", *options])
        assert ending.value.code == 0
        return json.loads(capsys.readouterr().out)

    first = run("--label", "side", "--exclude", "coin")
    pca = first["trials"][0]
    assert (first["method"], first["code_sizes"]["chosen"], first["output"]) == ("pca", 3, "t.lowdim")
    assert pca["probe_accuracy"] > 0.95
    assert pca["neighbours_kept"] > 0.95 > first["trials"][1]["neighbours_kept"]
    assert pca["n_bytes"] < (tmp_path / "t.lowdim").stat().st_size
    second = run("--label", "coin", "--dim", "20")
    assert second["trials"][0]["probe_accuracy"] < 0.62
    assert second["output"] == "t-2.lowdim"
    assert lowdim.load("t.lowdim").summary.sizes.chosen == 3


def test_text_is_compared_as_words(rng):
    topics = [[f"{letter}{letter}{other}" for other in "abcdefghij"] for letter in "xyz"]
    classes = rng.integers(3, size=300)
    texts = [" ".join(rng.choice(topics[each], 8)) for each in classes]
    found = lowdim.compare(texts, 3, label=classes, methods="lsa,pca")
    assert all(row["probe_accuracy"] == 1 for row in found.table)
    assert found.model.encode(texts).shape == (300, 3)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (planted(2, 1, 8), {}, "8 distinct rows are too few"),
        (planted(2, 1), {"n_components": 31}, "at most 30"),
        (planted(2, 1), {"methods": "pca,umap"}, "no method 'umap'"),
        (planted(2, 1), {"hidden": 8}, "no option 'hidden'"),
        (pd.DataFrame(planted(2, 1)), {"label": "kind"}, "--label names 'kind'"),
        (planted(2, 1), {"label": [0, 1]}, "2 labels for 600 rows"),
    ],
)
def test_bad_requests_are_named(data, options, message):
    with pytest.raises(lowdim.InputError, match=message):
        lowdim.compare(data, **options)
