import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import LogisticRegression

import lowdim
from lowdim import PCA, DataWarning, FewLabelClassifier, InputError
from lowdim.cli.main import main
from lowdim.core.rows import Rows
from lowdim.jobs.regression import Regression
from lowdim.jobs.spreading import Graph, spread


def few(y, count):
    return np.where(np.arange(len(y)) < count, y, -1)


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order[400:]], y[order[400:]], X[order[:400]], y[order[:400]]


def test_unlabelled_rows_help(digits, tmp_path):
    X, y, new, truth = digits
    gains, misjudged = [], []
    for is_known in np.arange(len(y)) // 60 == np.arange(4)[:, None]:
        model = FewLabelClassifier().fit(X, np.where(is_known, y, -1))
        accuracy, probabilities = model.score(new, truth), model.predict_proba(new)
        gains.append(
            accuracy - LogisticRegression(max_iter=1000).fit(X[is_known], y[is_known]).score(new, truth)
        )
        misjudged.append(probabilities.max(axis=1).mean() - accuracy)
        assert model.accuracy_interval_[0] < accuracy < model.accuracy_interval_[1]
    assert np.mean(gains) > 0.05
    assert np.abs(misjudged).max() < 0.07
    assert_allclose(probabilities.sum(axis=1), 1)
    model.save(tmp_path / "model")
    assert_array_equal(lowdim.load(tmp_path / "model").predict_proba(new), probabilities)


@pytest.mark.parametrize(
    "estimator",
    [PCA(20), lowdim.StackedAutoencoder(16, hidden=64, max_epochs=10), lowdim.VAE(16, max_epochs=10)],
    ids=str,
)
def test_fine_tuning(digits, estimator, tmp_path):
    X, y, new, truth = digits
    FewLabelClassifier(estimator, method="fine-tune").fit(X, few(y, 700)).save(tmp_path / "model")
    model = lowdim.load(tmp_path / "model")
    assert model.score(new, truth) > 0.95
    assert model.accuracy_ == pytest.approx(model.score(new, truth), abs=0.04)
    assert model.estimator_.variance_explained(new) == clone(estimator).fit(X).variance_explained(new)


@pytest.mark.parametrize("method", ["spread", "fine-tune"])
def test_the_estimate_is_chance_for_random_labels(method):
    generator, model = np.random.default_rng(0), FewLabelClassifier(PCA(), method=method)
    n_draws = 5 if method == "spread" else 1  # one hold-out of as many labels as five small ones
    X, y = (
        generator.normal(size=(n_draws, 3000 // n_draws, 40)),
        generator.integers(4, size=(n_draws, 3000 // n_draws)),
    )
    draws = zip(X, y, strict=True)
    assert np.mean([model.fit(X, y).accuracy_ for X, y in draws]) == pytest.approx(0.25, abs=0.03)


def test_only_many_wide_rows_get_a_network(rng):
    y = np.arange(5000) % 2
    X, model = rng.normal(size=(5000, 129)) + y[:, None], FewLabelClassifier(max_time=0.5)
    assert isinstance(model.fit(X[:, 1:], few(y, 20)).estimator_, PCA)
    assert isinstance(model.fit(X, few(y, 20)).estimator_, lowdim.VAE)
    assert model.score(X[-200:], y[-200:]) > 0.99


@pytest.mark.parametrize("n_classes", [2, 4])
def test_each_folds_regression_is_scikit_learns(rng, n_classes, monkeypatch):
    y, folds = (
        rng.choice(n_classes, 60, p=np.arange(1, n_classes + 1) / sum(range(n_classes + 1))),
        np.arange(60) % 3,
    )
    X = rng.normal(size=(60, 5)) + np.eye(5)[y]
    monkeypatch.setattr("lowdim.jobs.regression._ROUGH_GRADIENT", 1e-6)
    regression, votes = Regression.fit(Rows.of(X), np.arange(60), y, folds, n_classes + 1, 0)
    for at, strength in enumerate((0.3, 30)):
        peer = LogisticRegression(class_weight="balanced", tol=1e-8)
        inputs = (X - regression.mean) * regression.scales * strength**0.5  # as that penalty's `C`
        expected = peer.fit(inputs[folds != 1], y[folds != 1]).predict_proba(inputs[folds == 1])
        assert_allclose(np.exp(votes[at, folds == 1, :-1]), expected, atol=0.003)
        expected = peer.fit(inputs, y).predict_proba(inputs)
        assert_allclose(np.exp(regression.votes(X)[at, :, :-1]), expected, atol=0.003)


def test_a_small_column_can_decide_the_class():
    X = np.random.default_rng(0).normal(size=(1000, 4)) * [1000, 1000, 1000, 0.01]
    y = (X[:, 3] > 0).astype(int)
    assert FewLabelClassifier(PCA()).fit(X, few(y, 100)).score(X, y) > 0.92


def test_one_label_per_class_is_enough():
    X, y = make_moons(600, noise=0.04, random_state=0)
    labels = np.full(600, None)
    labels[np.argmax(y == 0)], labels[np.argmax(y == 1)] = "upper", "lower"
    model = FewLabelClassifier(PCA()).fit(X, labels)
    assert model.score(X, np.array(["upper", "lower"])[y]) > 0.9


def test_the_graph_and_the_spreading_match_their_definitions():
    codes = np.random.default_rng(0).normal(size=(900, 3))
    links = Graph.of(codes, 5).own_links()
    nearest = np.linalg.norm(codes[:, None] - codes, axis=2).argsort(axis=1)[:, 1:6]
    assert_array_equal(links.indices.reshape(-1, 5), nearest)
    weights, sources = (links + links.T).toarray() / 2, np.eye(900, 3)
    assert_allclose(
        spread(links, sources, 0.9),
        np.linalg.solve(np.diag(weights.sum(axis=1)) - 0.9 * weights, sources),
        atol=2e-3,
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([-1, 1] * 5, "-1 marks a row"),
        ([-1] * 10, "no labels"),
        ([0, 1], "2 labels for 10 rows"),
        ("kind", "no column"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(InputError, match=message):
        FewLabelClassifier().fit(np.eye(10), y)


@pytest.fixture
def shop():
    generator = np.random.default_rng(0)
    is_dear = generator.random(300) < 0.5
    table = pd.DataFrame(
        {"id": [f"{n:05}" for n in range(300)], "price": (generator.normal(size=300) + 6 * is_dear).round(2)}
    )
    table["shelf"], table["confidence"] = np.where(is_dear, "top", "low"), generator.integers(3, size=300)
    truth = np.where(is_dear, "dear", "=cheap")
    return table.assign(kind=np.where(np.arange(300) < 20, truth, "")), truth


def test_the_command_gives_the_table_back_with_its_classes(shop, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, truth = shop
    table.loc[np.argmax(truth == "dear"), "kind"] = " Dear "
    table.to_csv("shop.csv", index=False, sep=";", decimal=",")
    table.drop(columns="kind").iloc[:, ::-1].to_csv("new.csv", index=False)
    for line in (
        "shop.csv --label Kind -o out.parquet --save model --json",
        "new.csv --model model -o new-out.csv",
    ):
        with pytest.raises(SystemExit, match="0"):
            main(["classify", *line.split()])
        printed = capsys.readouterr().out
        if "--json" in line:
            assert json.loads(printed)["classes"] == ["=cheap", "dear"]
    result = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(
        result[["id", "price", "confidence"]], table[["id", "price", "confidence"]], check_dtype=False
    )
    assert_array_equal(result["new_predicted"], truth)
    assert set(pd.read_csv("new-out.csv")["new_predicted"]) == {"'=cheap", "dear"}
    with pytest.raises(SystemExit, match="0"):
        main(["info", "model"])
    assert "holds the codes of the training rows" in capsys.readouterr().out


def test_in_a_column_minus_one_is_a_class_unless_it_must_mean_unlabelled(shop):
    table, truth = shop[0].drop(columns="id"), np.where(shop[1] == "dear", 1, -1)
    model = FewLabelClassifier(PCA())
    assert list(model.fit(table.assign(kind=truth), "kind").classes_) == [-1, 1]
    with pytest.warns(DataWarning, match="labelled -1"):
        assert list(model.fit(table.assign(kind=few(truth + 1, 30)), "kind").classes_) == [0, 2]
    with pytest.raises(InputError, match="is the label"):
        model.fit(table, "kind", columns=["kind", "price"])


def test_folders_and_files_label_images(tmp_path):
    generator, truth = np.random.default_rng(0), np.arange(40) % 2
    images = (generator.integers(50, size=(40, 6, 6)) + 200 * truth[:, None, None]).astype(np.uint8)
    for index, image in enumerate(images):
        folder = tmp_path / "images" / (("dark", "light")[truth[index]] if index < 8 else "")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    FewLabelClassifier(PCA(2)).fit(tmp_path / "images", "folder").write(
        tmp_path / "images", tmp_path / "out.csv"
    )
    result = pd.read_csv(tmp_path / "out.csv")
    assert_array_equal(
        result["predicted"] == "light", result["file"].str.extract(r"(\d+)")[0].astype(int) % 2
    )
    with pytest.raises(InputError, match="is the label"):
        FewLabelClassifier().fit(tmp_path / "images", "folder", categorical="folder")
    np.save(tmp_path / "labels.npy", truth)
    assert_array_equal(FewLabelClassifier(PCA(2)).fit(images, tmp_path / "labels.npy").predict(images), truth)


def test_one_label_for_each_digit(digits):
    X, y, new, truth = digits
    labels = np.full(len(y), -1)
    labels[np.unique(y, return_index=True)[1]] = range(10)
    model = FewLabelClassifier(PCA(30)).fit(X, labels)
    assert model.score(new, truth) > 0.7
    assert np.isnan(model.accuracy_)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["a", np.nan, "b", None], ["a", "b"]),
        (np.array(["a", "nan", "b", "<NA>"]), ["a", "b"]),
        (pd.Series([3, None, 4, None], dtype="Int64"), [3, 4]),
        (pd.Series([True, None, False, None], dtype="boolean"), [False, True]),
        (pd.Series(["a", None, "b", "b"], dtype="category"), ["a", "b"]),
        (np.array([3, -1, 4, -1]).astype(np.uint8), [3, 4]),
        (["a", 1, -1, 1], ["1", "a"]),
        (np.array(["2020-01-01", "NaT", "2021-01-01", "NaT"], "M8[D]"), ["2020-01-01", "2021-01-01"]),
    ],
)
def test_every_way_of_leaving_a_label_out(y, classes, tmp_path):
    FewLabelClassifier(PCA()).fit(np.eye(4), y).save(tmp_path / "model")
    assert list(lowdim.load(tmp_path / "model").classes_) == classes


def test_earlier_predictions_are_not_evidence(tmp_path):
    generator = np.random.default_rng(0)
    table = (
        pd.DataFrame(generator.normal(size=(200, 60)))
        .add_prefix("x")
        .assign(kind=generator.integers(2, size=200))
    )
    FewLabelClassifier(PCA(), method="fine-tune").fit(table, "kind").write(table, tmp_path / "out.csv")
    with pytest.warns(DataWarning, match="earlier run"):
        assert FewLabelClassifier(PCA()).fit(tmp_path / "out.csv", "kind").accuracy_ < 0.65


@pytest.mark.parametrize("convert", [sparse.csr_array, np.asarray])
def test_rare_words_among_many_columns_count(convert):
    generator, y = np.random.default_rng(0), np.arange(900) % 2
    X = np.zeros((900, 4000), np.float32)
    X[np.arange(900)[:, None], generator.integers(2000, size=(900, 12)) + 2000 * y[:, None]] = 1
    assert FewLabelClassifier(PCA(1)).fit(convert(X[:600]), y[:600]).score(convert(X[600:]), y[600:]) > 0.97


def test_many_labels_keep_every_column():
    X = np.random.default_rng(0).normal(size=(6000, 60)) * np.append(0.01, np.ones(59))
    model = FewLabelClassifier().fit(X[:5000], X[:5000, 0] > 0)
    assert model.score(X[5000:], X[5000:, 0] > 0) > 0.95
    # Neither neighbours among so many columns nor a straight boundary can find this one.
    model.fit(X[:5000, 1:20], X[:5000, 1] * X[:5000, 2] > 0)
    assert (model.method_, model.accuracy_ > 0.9) == ("fine-tune", True)
