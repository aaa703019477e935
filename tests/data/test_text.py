import gzip
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer

import lowdim
from lowdim import DataWarning, InputError
from lowdim.core.layout import PADDING
from lowdim.core.progress import Progress
from lowdim.data.options import ReadOptions
from lowdim.data.text.prose import is_lines_of_prose
from lowdim.data.text.reading import open_documents
from lowdim.data.text.subwords import SubwordCodec
from lowdim.data.text.words import WordCodec, count_words, words_of
from tests.corpus import stories

LINES = ['He said "no, never', "", "café\tau lait, s'il vous plaît", " ", "a page\x0cbreak, and the end"]
WORLD = [
    "Ça va très bien",
    "東京は晴れ。GPUを使う",
    "हिन्दी भाषा",
    "“Quoted”—dash_joined 😀 x2 I",
    "",
    "ÉTÉ été",
]


def opened(data, **options):
    return open_documents(data, ReadOptions(**options), is_expected=True)


def texts_of(data, **options):
    return [text for batch in opened(data, **options).read() for text in batch["text"].to_pylist()]


def subwords(texts, size=None):
    return SubwordCodec.fit(opened(texts), [0], size, Progress("", False))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_saved_forms_read_alike(csv, encoding, end):
    assert texts_of(csv((end.join(LINES) + end).encode(encoding), "a.txt")) == LINES


def test_lines_stream_whatever_the_batches(csv, monkeypatch):
    for size in (1, 7, 19, 20):
        monkeypatch.setattr("lowdim.data.text.reading._BATCH_CHARACTERS", size)
        assert texts_of(csv(gzip.compress("\r\n".join(LINES).encode()), "a.txt.gz")) == LINES
    monkeypatch.setattr("lowdim.data.limits.DOCUMENT_CHARACTERS", 30)
    with pytest.raises(InputError, match="over the limit of 30 characters"):
        texts_of(csv("word " * 20, "a.txt"))


def test_a_folder_or_glob_is_one_document_a_file(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, text in {
        "10.txt": "ten\nlines",
        "2.txt": "",
        "sub/a.md": "été",
        ".x.txt": "no",
        "b.pdf": "no",
    }.items():
        (tmp_path / name).write_text(text, encoding="utf-16" if "sub" in name else "utf-8")
    with pytest.warns(DataWarning, match="skipped 1 file.*b.pdf"):
        assert pa.concat_tables(opened(tmp_path).read()).to_pydict() == {
            "file": ["2.txt", "10.txt", "sub/a.md"],
            "folder": [None, None, "sub"],
            "text": ["", "ten\nlines", "été"],
        }
    assert texts_of(str(tmp_path / "1*.txt")) == ["ten\nlines"]


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, pl.Series, pa.array])
def test_strings_in_memory(kind):
    assert texts_of(kind(WORLD)) == WORLD
    assert texts_of(kind(["oil", "SPACE.com", "."])) == ["oil", "SPACE.com", "."]


def test_a_misspelled_file_is_no_document():
    model = lowdim.fit(stories(30)[0], "lsa", 2)
    for data, message in (
        (["absent.txt"], "does not exist"),
        ("one document", "put it in a list"),
        ([], "no doc"),
    ):
        with pytest.raises(InputError, match=message):
            model.encode(data)


@pytest.mark.parametrize(
    ("line", "is_prose"),
    [
        ("{story}", True),
        ('{story}, "so", {story}\t{story}', True),
        ("{four}", True),
        ("今日は{n}番目の記事について話します。", True),
        ("{n} {n}.5 -{n}", False),
        ("{n}, Never married, United States of America, Some college", False),
        ("{word}\t{story}", False),
        ("setosa versicolor virginica {n}", False),
        ("{word} small low high", False),
        ("{word}", False),
    ],
)
def test_prose_is_told_from_tables(line, is_prose):
    lines = [
        line.format(n=n, story=story, word=story.split()[0], four=" ".join(story.split()[:4]))
        for n, story in enumerate(stories(60)[0])
    ]
    assert is_lines_of_prose("\n".join(lines)) == is_prose


def test_words_in_any_script():
    assert words_of("Ça va, I'm 東京都!") == ["ça", "va", "東京", "京都"]
    assert words_of("हिन्दी भाषा") == ["हिन्दी", "भाषा"]
    texts = [*WORLD, *LINES, unicodedata.normalize("NFD", WORLD[-1])]
    counts, words = count_words(pa.array(["cut off", *texts])[1:])
    found = [
        {word: n for word, n in zip(words.to_pylist(), row, strict=True) if n} for row in counts.toarray()
    ]
    assert found == [Counter(words_of(text)) for text in texts]
    assert found[-1] == {"été": 2}


def test_the_weights_are_those_of_scikit_learn(monkeypatch):
    monkeypatch.setattr("lowdim.data.text.codec._BATCH_BYTES", 1000)
    texts = [*stories(120)[0], "", "The unique one, and the oil.", ""]
    codec, rows = WordCodec.fit(opened(texts), [0], 1000, Progress("", False))
    peer = TfidfVectorizer(sublinear_tf=True, min_df=2, stop_words="english").fit(texts)
    assert sorted(codec.words) == sorted(peer.vocabulary_)
    expected = peer.transform(texts).toarray()[:, [peer.vocabulary_[word] for word in codec.words]]
    assert_allclose(rows.matrix().toarray(), expected, atol=1e-6)
    assert_allclose(
        np.vstack([part.values.toarray() for part in codec.parts(opened(texts))]), expected, atol=1e-6
    )


def test_subwords_are_repeatable_and_spell_any_text():
    codec, rows, _ = subwords(stories(100)[0], 300)
    assert codec.vocabulary_size == 300 > rows.matrix().max()
    assert_array_equal(codec.definition, subwords(stories(100)[0], 300)[0].definition)
    assert [codec.spell(ids).strip() for ids in next(codec.parts(opened(WORLD))).values] == WORLD
    with pytest.raises(InputError, match="at least 256"):
        subwords(WORLD, 100)


def test_a_huge_document_is_cut_for_the_fit_and_never_shortened(monkeypatch):
    monkeypatch.setattr("lowdim.data.text.subwords._CELLS_PER_PART", 5000)
    texts = stories(200)[0]
    texts[5:7] = "", " ".join(texts)
    codec, rows, pieces = subwords(texts)
    assert rows.shape[1] < 128
    each = np.split(rows.matrix(), np.cumsum(pieces)[:-1])
    assert [codec.spell(ids.ravel()).strip() for ids in each] == texts
    parts = [part.values for part in codec.parts(opened(texts))]
    assert max(part.size for part in parts) <= 5000
    assert [codec.spell(ids).strip() for part in parts for ids in part] == texts
    assert (parts[0][5] == PADDING).all()
