import inspect
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import lowdim
from lowdim.data import datasets
from lowdim.model.methods import METHODS
from lowdim.model.summary import SizeCurve
from lowdim.report.neighbour_map import near_rows, neighbour_map
from tests.corpus import stories
from tests.reference import curved, sprites
from tests.report.pages import HOSTILE, blocks, cell_texts, hostile_table, map_column
from tests.saved_models.examples import FITS, find_saved_file

pytestmark = pytest.mark.filterwarnings(
    "ignore::lowdim.DataWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_a_report(method):
    accepted = inspect.signature(METHODS[method].estimator_class()).parameters
    quick = {"max_epochs": 1} if "max_epochs" in accepted else {}
    is_for_images = method in ("deep-rica", "masked-autoencoder", "rica")
    data = sprites(40, 0, side=8)[0] if is_for_images else hostile_table()[:40]
    model = lowdim.fit(stories(40)[0] if method == "lsa" else data, method, 4, **quick)
    report = model.report()
    assert {"map", "top-stimuli", "reconstructions"} <= blocks(report).keys()
    assert report.holds_rows
    assert not model.report(rows=False).holds_rows


@pytest.mark.parametrize("name", ["masked-tokens", "counts", "top-k", "convolutional-vae", "kernel-pca"])
def test_saved_models_and_estimators_give_one_with_or_without_data(name):
    model = lowdim.load(find_saved_file(name))
    assert "map" in blocks(lowdim.make_report(model, FITS[name][1][:30]))
    assert not lowdim.make_report(model).holds_rows


def test_users_text_stays_text():
    report = lowdim.fit(hostile_table(), "pca", 2, exclude=["<i>note"]).report()
    assert not any(tag in report.html for tag in ("<img src=x", "<b>x", "<i>note"))
    assert "&lt;/script&gt;&lt;b&gt;x" in report.html
    for figure in report.figures.values():  # Plotly reads tags
        assert not any(tag in json.dumps(json.loads(figure.to_json())) for tag in ("<b>", "<i>", "<img"))


@pytest.mark.parametrize("shape", [(12,), (3, 4), (2, 2, 3), (1, 3, 4)])
def test_images_are_shown_as_images(shape):
    found = blocks(lowdim.fit(curved(40).reshape(40, *shape), "pca", 1 + len(shape) % 2).report())
    assert (found["map"]["images"] is not None) == (len(shape) > 1)
    assert ("row-0" in found) == (len(shape) == 1)
    assert found["samples"]["kind"] == ("images" if len(shape) > 1 else "chart")


def test_large_photos_make_a_small_page(rng):
    photos = rng.integers(256, size=(20, 96, 96, 3), dtype=np.uint8)
    assert len(lowdim.fit(photos, "pca", 16).report().html) < 8e6


@pytest.mark.parametrize("source", ["frame", "file", "later"])
def test_each_point_has_its_own_rows_cells(source, tmp_path):
    table = pd.DataFrame(curved(300)[:, :3].round(2), columns=list("abc"))
    table = table.assign(name=[f"person {at}" for at in range(300)], kind=np.where(table.a > 0, "up", None))
    table.to_csv(path := tmp_path / "table.csv", index=False)
    model = lowdim.fit(table if source == "frame" else path, "pca", 2, exclude=["name", "kind"])
    table = table[::-1] if source == "later" else table
    report = model.report(table if source == "later" else None, label_by="name")
    for name in ("name", "kind"):
        ids, cells = map_column(report, name)
        assert cells == [cell if cell == cell else None for cell in table[name].iloc[ids]]
    ids, cells = map_column(report, "b")
    assert_allclose(np.array(cells, float), table.b.iloc[ids], atol=1e-6)


def test_a_long_table_is_read_again_unless_it_has_changed(monkeypatch):
    monkeypatch.setattr(datasets, "_HEAD_ROWS", 64)
    frame = pd.DataFrame(curved(400)[:, :3], columns=list("abc")).assign(name=range(400))
    model, stored = lowdim.fit(frame, "pca", 2, exclude=["name"]), [pa.table(frame)]
    table = datasets.Table(
        "long.csv", list(frame), lambda: (stored[0].slice(at, 50) for at in range(0, 400, 50))
    )
    examples = replace(model.examples(), ids=np.array([3, 3, 70, 399])).of(table, model.codec)
    assert examples.extras().columns.rows["name"].to_pylist() == [3, 3, 70, 399]
    stored[0] = pa.table(frame[::-1].reset_index(drop=True))
    with pytest.warns(lowdim.DataWarning, match="changed or gone"):
        assert examples.extras().columns is None


def test_the_folders_of_images_colour_the_map(tmp_path, rng):
    for at in range(60):
        (folder := tmp_path / ("dark", "light")[at % 2]).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(50, size=(4, 4), dtype=np.uint8) + 200 * (at % 2)).save(
            folder / f"{at}.png"
        )
    report = lowdim.fit(tmp_path, "pca", 2).report()
    assert blocks(report)["map"]["first"] == [c["name"] for c in blocks(report)["map"]["columns"]].index(
        "folder"
    )
    assert "100% of the time, against 50% by chance" in " ".join(report.findings)


def test_the_map_has_every_row_of_small_data_and_the_rest_only_held_out_ones():
    table = pd.DataFrame(curved(100)[:, :4], columns=list("abcd")).assign(name=range(100))
    report = lowdim.fit(table, "kernel-pca", 2, exclude="name").report(
        labels=np.arange(100) + 5, label_by="name"
    )
    for column, first in (("name", 0), ("label", 5)):
        ids, cells = map_column(report, column)
        assert (ids.tolist(), cells) == (list(range(100)), [str(at + first) for at in range(100)])
    notes = {section["title"]: section["note"] for section in report.as_dict()["sections"]}
    assert "20 held-out rows" in notes["The worst-fitted rows"]


def test_the_map_opens_with_a_column_that_is_named_or_that_says_something(rng):
    table = pd.DataFrame(rng.normal(size=(100, 70))).add_prefix("x")
    table["x0"], table["x69"] = 0.1 * rng.integers(1, 4, 100), 50 * table["x69"]
    model = lowdim.fit(table, "pca", 2, scale="none")

    def opening(**options):
        found = blocks(model.report(**options))["map"]
        assert "x69" in [column["name"] for column in found["columns"]]
        return next(
            (each["name"], each["is_scale"]) for each in found["columns"] if each["place"] == found["first"]
        )

    assert (opening(), opening(labels="x0")) == (("squared error", True), ("x0", True))


def test_documents_are_shown_as_written():
    texts = stories(60)[0]
    found = blocks(lowdim.fit(texts, "lsa", 3).report(labels=range(60), label_by="text"))["map"]
    assert [text[:30] for text in found["texts"]] == [texts[row - 1][:30] for row in found["rows"]]
    with pytest.raises(lowdim.InputError, match="3 labels for 60 rows"):
        lowdim.fit(texts, "lsa", 3).report(labels=[1, 2, 3])


def test_the_worst_row_has_its_reason_and_the_loadings_their_names(rng):
    table = pd.DataFrame(np.outer(rng.normal(size=200), np.ones(6)), columns=list("abcdef"))
    table["e"] *= -1
    model = lowdim.fit(table + 0.01 * rng.normal(size=table.shape), "pca", 1)
    table.loc[16, "c"] += 3
    found = blocks(model.report(table))
    row, _, reason = cell_texts(found["worst-rows"])[0]
    assert (row, reason[:4]) == ("row 17", "c is")
    heat = found["loadings"]["plotly"]
    assert [name.strip() for name in heat["layout"]["yaxis"]["ticktext"]] == list("abcdef")
    assert_allclose(
        np.ravel(heat["data"][0]["z"]) * heat["data"][0]["z"][0][0], [1, 1, 1, 1, -1, 1], atol=0.02
    )
    top = int(model.encode(table)["code_0"].argmax()) + 1
    assert cell_texts(found["top-stimuli"])[0][1].startswith(f"row {top} ")


def test_warnings():
    X = curved(100)
    pca = lowdim.PCA(4).fit(X)
    assert lowdim.make_report(pca, X, rows=False).warnings == []
    pca.components_[1], pca.components_[3] = pca.components_[0], 0
    pca._cache_.clear()
    dead, duplicate = lowdim.make_report(pca, X, rows=False).warnings
    assert "1 of 4" in dead
    assert "code_3" in dead
    assert "code_0 with code_1" in duplicate
    assert "untrained" in lowdim.make_report(lowdim.VAE(2, max_epochs=1).fit(X), rows=False).warnings[0]
    assert "much worse" in lowdim.fit(X, "pca", 6).report(X[:, ::-1], rows=False).warnings[-1]


def test_a_comparison_shows_every_heading_failure_and_size():
    model = lowdim.fit(curved(60), "pca", 2)
    (trial,) = model.summary.trials
    rival = replace(
        trial,
        method="vae",
        probe_accuracy=0.5,
        history=[{"epoch": at, "validation_error": -at} for at in (0, 1)],
    )
    sizes = SizeCurve(np.array([1, 2, 4]), np.array([0.5, 0.2, 0.3]), np.full(3, 0.01), 2, False)
    model.summary = replace(model.summary, trials=[trial, rival], failures={"ica": "no time"}, sizes=sizes)
    found = blocks(model.report())
    column = found["figures"]["headings"].index("Probe accuracy")
    assert [row[column] for row in found["figures"]["rows"]] == ["", "50.0%"]
    assert found["failures"]["rows"] == [["ICA", "no time"]]
    assert found["code-sizes"]["plotly"]["data"][0]["y"] == [0.5, 0.2, 0.3]
    curve = lowdim.plot_learning_curve(model)
    assert ([trace.name for trace in curve.data], "nats" in curve.layout.yaxis.title.text) == (["VAE"], True)


def test_json_and_notebooks(tmp_path):
    report = lowdim.fit(hostile_table(), "pca", 2).report(path=tmp_path / "report.JSON")
    assert json.loads((tmp_path / "report.JSON").read_text(encoding="utf-8")) == report.as_dict()
    assert "bdata" not in report.json
    assert report._repr_html_().count("<") == 2  # the frame's own tags


def test_each_figure_is_a_function():
    model = lowdim.fit(hostile_table(), "pca", 3)
    for (
        name
    ) in "comparison variance loadings top_stimuli unit_effects interpolations worst_rows samples".split():  # noqa: SIM905
        assert getattr(lowdim, f"plot_{name}")(model).data
    figure = lowdim.plot_codes(model, colour="label", layout="principal axes")
    assert sorted(len(trace.x) for trace in figure.data) == sorted(hostile_table().label.value_counts())
    assert len(lowdim.plot_codes(model, colour=HOSTILE, layout="principal axes").data[0].x) == 120
    assert len(lowdim.plot_reconstructions(model.estimator, model.examples().values).data) == 8
    with pytest.raises(lowdim.InputError, match="no column 'z'"):
        lowdim.plot_codes(model, colour="z")
    with pytest.raises(lowdim.InputError, match="needs some rows"):
        lowdim.plot_codes(model.estimator)


def test_the_map_parts_clusters_that_two_axes_mix(rng):
    clusters = np.arange(300) % 10
    codes = 8 * np.eye(10)[clusters] + rng.normal(size=(300, 10))

    def purity(places):
        return np.mean(clusters[near_rows(places)[:, 0]] == clusters)

    start = lowdim.PCA(2).fit_transform(codes)
    assert purity(start) < 0.8
    assert purity(neighbour_map(1e20 * codes, near_rows(1e20 * codes), start)) > 0.98
