import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import lowdim
from lowdim import DataWarning, InputError
from lowdim.core.progress import Progress
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.model.intake import prepare
from lowdim.model.recipe import Recipe
from tests.corpus import TOPICS, stories

TEXTS, LABELS = stories(150)
TABLE = pd.DataFrame(
    {"id": [f"n{row}" for row in range(150)], "body": TEXTS, "stars": LABELS}, index=np.arange(150) + 7
)


@pytest.fixture(scope="module")
def lsa():
    return lowdim.fit(TEXTS, n_components=3)


def test_lsa_finds_the_topics(lsa):
    assert lsa.method == "lsa"
    assert sorted(map(sorted, lsa.top_words())) == sorted(map(sorted, TOPICS))
    codes = lsa.encode(TEXTS)
    assert adjusted_rand_score(LABELS, KMeans(3, random_state=0).fit_predict(codes)) == 1
    assert [set(words.split()) for words in lsa.decode(codes[:3])] == list(map(set, TOPICS))
    assert_allclose(lsa.summary.trials[0].variance_explained, lsa.variance_explained(TEXTS), atol=1e-5)


def test_empty_and_unknown_documents_keep_their_rows(lsa):
    with pytest.warns(DataWarning, match="1 document without any known word"):
        codes = lsa.encode(["", None, "zebra", TEXTS[0]])
    assert_array_equal(codes, [*np.zeros((3, 3)), lsa.encode(TEXTS)[0]])
    assert lsa.decode(codes)[:3] == [""] * 3


def test_the_vocabulary_is_saved_in_tensors(lsa, tmp_path):
    lsa.save(tmp_path / "m")
    assert_array_equal(lowdim.load(tmp_path / "m").encode(TEXTS), lsa.encode(TEXTS))
    with safe_open(tmp_path / "m", "numpy") as file:
        assert "rocket" not in json.dumps(file.metadata())


def test_columns_of_text(lsa):
    models = [lowdim.fit(TABLE, n_components=3, text="body"), lowdim.fit(TABLE, "lsa", 3, columns="body")]
    models.append(lowdim.fit(TABLE, n_components=3, columns="body"))
    for table, method in ((TABLE, "lsa"), (TABLE[["id", "body"]], "auto")):
        with pytest.warns(DataWarning, match="Read the free text of 'body'"):
            models.append(lowdim.fit(table, method, 3))
    for model in models:
        codes = model.encode(TABLE[["stars", "body", "id"]])
        assert codes.iloc[:, :2].equals(TABLE[["stars", "id"]])
        assert_allclose(codes.iloc[:, 2:], lsa.encode(TEXTS), atol=1e-6)
        assert_allclose(model.encode(TEXTS), lsa.encode(TEXTS), atol=1e-6)
    assert list(models[0].decode(codes)) == ["stars", "id", "top_words"]
    assert lsa.encode(TABLE["body"]).index.equals(TABLE.index)
    assert lsa.encode(TABLE, text="body").equals(models[0].encode(TABLE))
    with pytest.raises(InputError, match=r"lacks 1 column.*--text"):
        models[0].encode(TABLE.rename(columns={"body": "other"}))


def test_a_table_with_other_columns_is_still_a_table():
    with pytest.warns(DataWarning) as notes:
        assert lowdim.fit(TABLE.assign(price=TABLE["stars"] * 1.5), "pca", 1).codec.is_table
    assert any("name it with --text" in str(note.message) for note in notes)


def test_sentences_beside_one_label_are_fitted_as_text():
    with pytest.warns(DataWarning, match="Read the free text of 'body'"):
        assert lowdim.fit(TABLE[["stars", "body"]]).top_words()


def test_groups_are_held_out_on_request_and_other_methods_work():
    assert lowdim.fit(TABLE, text="body", group="stars").summary.trials[0].variance_explained < 0.3
    assert lowdim.fit(TEXTS, "pca", vocabulary_size=12).estimator.components_.shape == (6, 12)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda lsa: lsa.encode(np.eye(3)), "holds numbers"),
        (lambda lsa: lsa.encode(TABLE.assign(code_0=1), text="body"), "'code_0', which name codes"),
        (lambda lsa: lsa.denoise(TEXTS), "cannot denoise"),
        (lambda lsa: lsa.sample(3), "cannot write new documents"),
        (lambda lsa: lsa.fill("a [MASK]"), "masked-autoencoder"),
        (lambda _: lowdim.fit(np.eye(3), "lsa"), "truncated-svd"),
        (lambda _: lowdim.fit(TABLE[["id", "stars"]], "lsa"), "no column of free text"),
        (lambda _: lowdim.fit(["", "? !"], "lsa"), "no words"),
        (lambda _: lowdim.fit(np.eye(3), "pca", vocabulary_size=9), "is for text"),
        (lambda _: lowdim.fit(np.eye(3), "pca", 1).encode(TEXTS), "is text"),
        (lambda _: lowdim.fit(np.eye(3), "pca", 1).top_words(), "--method lsa"),
        (lambda _: lowdim.AnomalyDetector().fit(TEXTS), "into codes first"),
    ],
)
def test_what_cannot_work_says_why(lsa, work, message):
    with pytest.raises(InputError, match=message):
        work(lsa)


def test_the_pieces_of_a_document_are_held_out_together():
    texts = [" ".join(TEXTS * 2 + [text]) if row % 10 == 9 else text for row, text in enumerate(TEXTS[:50])]
    recipe = Recipe("masked-autoencoder", None, {"random_state": 0}, {})
    prepared = prepare(texts, recipe, (), None, ColumnOptions(), ReadOptions(), Progress("", False))
    hold_out, n_held_out, n_rows = prepared.held_out(None, True)
    ids = hold_out.indices
    assert (n_held_out, n_rows) == (10, 50)
    assert len(ids) == prepared.pieces[40:].sum() > 10
    assert set(prepared.owners(ids)) == set(range(40, 50))


def test_masked_text(tmp_path):
    lines = ["Oil prices rose on Monday", "The team won the cup", "A rocket flew to Mars"] * 60
    model = lowdim.fit(lines, "masked-autoencoder", 32, vocabulary_size=400, max_epochs=60)
    (trial,) = model.summary.trials
    assert trial.masked_loss < trial.unigram_loss - 1
    page = model.report(label_by="text").html
    assert all(part in page for part in ("Masked loss", "filled in", "nats per masked subword"))
    assert "Variance explained" not in model.report([*lines[:2], "", " ".join(lines)]).html
    model.save(tmp_path / "m")
    model = pickle.loads(pickle.dumps(lowdim.load(tmp_path / "m")))
    assert model.fill("Oil prices [MASK] on Monday") == lines[0]
    assert model.fill(["[MASK] team won the [MASK]", "", " no\tmask "]) == [lines[1], "", " no\tmask "]
    codes = model.encode([lines[0], "", " ".join(lines)])
    assert_allclose(codes[:1], model.encode(lines[:1]), atol=1e-4)
    for work in (lambda: model.decode(codes), lambda: model.variance_explained(lines)):
        with pytest.raises(InputError, match="This model of text"):
            work()
