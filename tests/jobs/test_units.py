import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lowdim
from lowdim.cli.main import main
from lowdim.core.layout import Picture
from lowdim.jobs.units import best, invariance, slopes, subject
from tests.reference import curved

X = curved(300) * 50 + 7
IMAGES = np.random.default_rng(0).random((120, 8, 6)) + np.arange(120)[:, None, None] % 2 * np.eye(8, 6)


@pytest.fixture(scope="module")
def pca():
    return lowdim.PCA(3, whiten=True).fit(X)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(subject, "_CODES_AT_ONCE", 100)


@pytest.fixture
def shoes(rng):
    fit = rng.choice(["narrow", "wide"], 200)
    size = rng.normal(38 + 6 * (fit == "wide"))
    return pd.DataFrame(
        {"size": size, "row": size + rng.normal(size=200), "fit": fit, "shop": rng.choice(["a", "b"], 200)}
    )


def test_top_stimuli_of_shards_are_those_of_a_full_sort(pca, tmp_path, small_parts):
    for index, part in enumerate(np.array_split(X, 4)):
        np.save(tmp_path / f"{index}.npy", part)
    found, codes = lowdim.top_stimuli(pca, lowdim.scan(tmp_path), [2, 0], 5, sign=[1, -1]), pca.transform(X)
    assert_array_equal(found.rows, [np.argsort(-codes[:, 2])[:5], np.argsort(codes[:, 0])[:5]])
    assert_allclose(found.responses[1], codes[found.rows[1], 0])
    assert_array_equal(found.values, X[found.rows.ravel()])
    assert lowdim.top_stimuli(pca, X[:3], count=10).rows.shape == (3, 3)


def test_of_equal_top_stimuli_the_earliest_come_first(small_parts):
    rows = np.tile([[0.0], [2], [1], [2]], (60, 1))
    assert_array_equal(lowdim.top_stimuli(lowdim.PCA(1).fit(rows), rows, 0, 70).rows[0], range(1, 140, 2))


def test_a_linear_units_optimum_is_its_filter(pca):
    found = lowdim.optimal_stimulus(pca, X, 1, sign=-1, radius=3)
    assert found.route == "linear"
    assert_allclose(found.values, X.mean(axis=0) - 3 * pca.components_[1])


@pytest.mark.parametrize(
    "model", [lowdim.DeepRICA(3, max_epochs=1), lowdim.VAE(2, hidden=8, max_epochs=5)], ids=repr
)
def test_exact_gradients_match_differences(model):
    own = subject.Subject.of(model.fit(IMAGES * 50), IMAGES, {})
    rows = IMAGES[:2].reshape(2, -1) * 50
    expected = slopes.probed_slopes(own, 1, np.arange(48), 1e-2)(rows)
    assert_allclose(slopes.exact_slopes(own, 1)(rows), expected, atol=1e-6 * abs(expected).max())
    found = lowdim.optimal_stimulus(model, IMAGES * 50, 1, max_iter=20)
    assert found.route == "gradient"
    assert found.response > model.transform(IMAGES * 50)[:, 1].max()
    assert np.linalg.norm(found.values - model.mean_) <= found.radius * (1 + 1e-9)


@pytest.mark.parametrize("most_probes", [256, 5])
def test_differences_find_a_known_optimum(most_probes, monkeypatch):
    monkeypatch.setattr(slopes, "_MOST_PROBES", most_probes)
    model = lowdim.KernelPCA(2, kernel="linear").fit(X)
    found = lowdim.optimal_stimulus(model, X, 1, radius=100)
    assert found.route == "differences"
    assert found.response == pytest.approx(100, rel=1e-3)


@pytest.mark.parametrize("most_codes", [900, 899])  # which takes a second pass
def test_the_best_rule_is_that_of_a_search_and_ignores_the_test_rows(
    most_codes, pca, rng, small_parts, monkeypatch
):
    monkeypatch.setattr(best, "_MOST_CODES", most_codes)
    codes, is_test = pca.transform(X), np.arange(300) % 3 == 0
    y = (codes[:, 1] + rng.normal(0, 0.5, 300) < -0.7).astype(int)

    def balanced(says, rows):
        return (says[rows & (y == 1)].mean() + 1 - says[rows & (y == 0)].mean()) / 2

    found = lowdim.best_units(pca, X, y, is_test=is_test)[1]
    says = codes[:, 1] < found.threshold
    searched = max(
        balanced(sign * own > sign * cut, ~is_test) for own in codes.T for cut in own for sign in (1, -1)
    )
    assert (found.unit, found.sign) == (1, -1)
    assert balanced(says, ~is_test) == pytest.approx(searched)
    assert found.balanced_accuracy == pytest.approx(balanced(says, is_test))
    assert found.accuracy == pytest.approx((says == y)[is_test].mean())
    assert found.base_rate == pytest.approx(1 - y[is_test].mean())
    assert found.counts_with.sum() == y[is_test].sum()
    assert (
        lowdim.best_units(pca, X, np.where(is_test, 1 - y, y), is_test=is_test)[1].threshold
        == found.threshold
    )


def test_many_units_do_not_make_noise_look_good(rng, monkeypatch):
    monkeypatch.setattr(best, "_MOST_CODES", 1)
    noise, y = rng.normal(size=(1000, 200)), rng.integers(-1, 2, 1000)
    found = lowdim.best_units(lowdim.PCA().fit(noise), noise, y, labels=[1])[1]
    assert found.balanced_accuracy == pytest.approx(0.5, abs=0.07)
    assert found.n_tested == pytest.approx((y >= 0).sum() / 2, abs=1)


def test_equal_responses_are_not_parted():
    assert (
        best._best_rules(np.array([[0.0, 0], [0, 1], [0, 1], [0, 2]]), np.array([0, 0, 1, 1]), [1])[0][0] == 1
    )


@pytest.mark.parametrize("is_first", [False, True])
def test_images_move_as_named(is_first, rng):
    images = rng.random((2, 5, 5, 3))

    def moved(**change):
        rows = (np.moveaxis(images, 3, 1) if is_first else images).reshape(2, -1)
        rows = invariance.changed(rows, Picture(5, 5, 3, is_first), **change)
        return np.moveaxis(rows.reshape(2, 3, 5, 5), 1, 3) if is_first else rows.reshape(images.shape)

    assert_allclose(moved(right=1)[:, :, 1:], images[:, :, :-1])
    assert_allclose(moved(down=2)[:, 2:], images[:, :-2])
    assert_allclose(moved(rotation=90), np.rot90(images, axes=(1, 2)))
    assert_allclose(moved(scale=2)[:, ::2, ::2], images[:, 1:4, 1:4])


def test_unmoved_images_give_the_top_responses():
    model = lowdim.fit(IMAGES, "pca", 2)
    found, top = lowdim.unit_invariance(model, IMAGES, 0, count=4), lowdim.top_stimuli(model, IMAGES, 0, 4)
    assert_allclose(found.responses["scale"][found.amounts["scale"] == 1], top.responses)
    assert found.responses["rotation"][0].mean() < top.responses.mean() / 2
    assert len(lowdim.plot_unit(found).data) == 8


def test_a_table_is_shown_in_its_own_terms(shoes):
    model = lowdim.fit(shoes, "pca", 2, exclude="fit")
    found = lowdim.best_units(model, shoes, "fit")["wide"]
    assert found.accuracy > 0.95
    top = lowdim.top_stimuli(model, shoes, found.unit, sign=found.sign).table().to_pydict()
    assert top["data_row"] == shoes["row"][top["row"]].tolist()
    optimal = lowdim.optimal_stimulus(model, shoes, found.unit, sign=found.sign)
    assert optimal.columns["size"][0].as_py() > 43
    assert optimal.columns["shop"][0].as_py() in ("a", "b")
    with pytest.warns(lowdim.DataWarning, match="reads 'shop' itself"):
        lowdim.best_units(model, shoes, "shop")


def test_text_gives_documents_and_words():
    documents = ["cats purr", "cats purr at cats", "oil prices", "<b>oil</b> prices rise"]
    model = lowdim.fit(documents, "lsa", 2)
    unit = next(unit for unit, words in enumerate(model.top_words()) if "oil" in words)
    top = lowdim.top_stimuli(model, documents, unit, 2)
    assert {*top.rows[0]} == {2, 3}
    assert (
        "&lt;b&gt;oil&lt;/b&gt; prices rise"
        in lowdim.plot_unit(top, label_by="text").data[0].cells.values[-1]
    )
    assert "oil" in lowdim.optimal_stimulus(model, documents, unit).columns[0][0].as_py()


def test_subwords_have_top_stimuli_but_no_optimal_one():
    documents = ["cats purr", "cats purr at cats", "oil prices", "oil prices rise again"] * 5
    model = lowdim.fit(documents, "masked-autoencoder", 2, hidden=8, max_epochs=1)
    assert (
        lowdim.top_stimuli(model, documents, 0, 1).rows[0, 0] % 4 == model.encode(documents)[:4, 0].argmax()
    )
    with pytest.raises(lowdim.InputError, match="top stimuli instead"):
        lowdim.optimal_stimulus(model, documents, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pca: lowdim.top_stimuli(pca, X, 3), "units 0 to 2"),
        (lambda pca: lowdim.top_stimuli(pca, X, sign=0), "sign must be"),
        (lambda pca: lowdim.top_stimuli(pca, X[:, 1:]), "11 columns"),
        (lambda pca: lowdim.top_stimuli(object(), X), "lowdim estimator"),
        (lambda pca: lowdim.unit_invariance(pca, X, 0), "Only images"),
        (lambda pca: lowdim.best_units(pca, X, [0, 1] * 10), "20 labels for 300 rows"),
        (lambda pca: lowdim.best_units(pca, X, [0, 1] * 150, labels=[7]), "No row has"),
        (lambda pca: lowdim.best_units(pca, X, [0] * 299 + [1]), "with it and without it"),
        (lambda pca: lowdim.plot_unit({}), "Pick one"),
    ],
)
def test_bad_input_is_named(pca, call, message):
    with pytest.raises(lowdim.InputError, match=message):
        call(pca)


def test_the_command_writes_a_page_a_picture_or_a_table(tmp_path, monkeypatch, capsys, shoes):
    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(f"units {line}".split())
        return stopped.value.code or 0, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    np.save("images.npy", IMAGES)
    np.save("y.npy", np.arange(120) % 2)
    shoes.to_csv("shoes.csv", index=False)
    lowdim.PCA(2).fit(IMAGES.reshape(120, -1)).save("pca")
    lowdim.fit("shoes.csv", "pca", 2, exclude="fit").save("shoes")

    (found,) = json.loads(run("pca images.npy --label y.npy --value 1 -o units.html --json")[1])["units"]
    assert (found["unit"], found["label"], found["accuracy"] > 0.95) == (0, 1, True)
    assert (tmp_path / "units.html").read_text(encoding="utf-8").count("<h2>") == 4
    assert run("pca images.npy --unit 1 --count 3 -o units.png")[0] == 0
    with Image.open("units.png") as picture:
        assert picture.size == (4 * 76, 100)
    assert "balanced accuracy" in run("shoes shoes.csv --label fit -o top.csv")[1]
    assert pd.read_csv("top.csv")["fit"].tolist() == ["narrow"] * 8 + ["wide"] * 8
    assert "not pictures" in run("shoes shoes.csv -o top.png")[1]
    assert "picks its own unit" in run("shoes shoes.csv --label fit --unit 0 -o top.csv")[1]
