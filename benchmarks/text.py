"""Latent semantic analysis, from a file of lines to its codes."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import lowdim
from benchmarks import datasets
from benchmarks.commands import command, python
from benchmarks.harness import case, race

LENGTH = 100
WEIGHTS = {"sublinear_tf": True, "min_df": 2, "stop_words": "english", "dtype": np.float32}
SCRIPT = f"""
import pickle, sys
import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

weights = TfidfVectorizer(sublinear_tf=True, min_df=2, stop_words="english", dtype=np.float32)
model = make_pipeline(weights, TruncatedSVD({LENGTH}, algorithm="arpack", tol=1e-2, random_state=0))
with open(sys.argv[1], encoding="utf-8") as lines, open(sys.argv[2], "wb") as file:
    pickle.dump(model.fit(lines), file)
"""


def news():
    items = pd.read_csv(datasets.path("ag_news/test.csv"), header=None)
    return (items[1] + " " + items[2]).tolist(), items[0].to_numpy()


def peer(**settings):
    return make_pipeline(TfidfVectorizer(**WEIGHTS), TruncatedSVD(LENGTH, random_state=0, **settings))


def codes_of(model, texts):
    return model.encode(texts) if isinstance(model, lowdim.Model) else model.transform(texts)


def judged(model, texts, topics):
    """The share of the squares that the codes keep, and a linear probe on every other document."""
    codes = codes_of(model, texts)
    probe = LogisticRegression(C=10, max_iter=1000).fit(normalize(codes[::2]), topics[::2])
    accuracy = probe.score(normalize(codes[1::2]), topics[1::2])
    return f"keeps {(codes.astype(float) ** 2).sum(axis=1).mean():.3%}, probe {accuracy:.1%}"


@case("lsa-text")
def lsa():
    texts, topics = news()
    fits = {
        "lowdim.fit": partial(lowdim.fit, texts, "lsa", LENGTH),
        "scikit-learn, ARPACK": lambda: peer(algorithm="arpack", tol=1e-2).fit(texts),
        "scikit-learn, randomized": lambda: peer().fit(texts),
    }
    results = race(fits, partial(judged, texts=texts, topics=topics), rounds=3)
    results[-1].is_peer = False  # its components have not converged
    yield f"fit AG News to {LENGTH}", results

    pairs = np.random.default_rng(0).integers(len(texts), size=(50_000, 2))
    many = [f"{texts[first]} {texts[second]}" for first, second in pairs]
    larger = {
        "lowdim.fit": partial(lowdim.fit, many, "lsa", LENGTH),
        "scikit-learn, ARPACK": lambda: peer(algorithm="arpack", tol=1e-2).fit(many),
    }
    yield (
        f"fit {len(many):,} random pairs of its items",
        race(larger, partial(judged, texts=texts, topics=topics), rounds=1),
    )

    models = {"lowdim": fits["lowdim.fit"](), "scikit-learn": peer().fit(texts)}
    work = {name: partial(codes_of, model, many) for name, model in models.items()}
    yield (
        f"encode {len(many):,} documents",
        race(work, lambda codes: f"{codes.shape[1]} numbers each", rounds=2),
    )


@case("lsa-command")
def lsa_command():
    with tempfile.TemporaryDirectory() as folder:
        lines, model = Path(folder, "news.txt"), Path(folder, "model")
        lines.write_text("\n".join(news()[0]), encoding="utf-8")
        runs = {
            "lowdim fit": partial(command, "fit", lines, "--dim", LENGTH, "-o", model),
            "a scikit-learn script": partial(python, "-c", SCRIPT, lines, model),
        }
        yield f"AG News to {LENGTH}, as whole processes", race(runs, lambda _: "", rounds=2)
