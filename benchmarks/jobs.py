"""The detector, the imputer and the classifier on inputs of several sizes and shapes, beside their peers.

The inputs are drawn here. `--inputs PATTERN` picks some by name.
"""

import fnmatch
import tempfile
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import IsolationForest
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import roc_auc_score
from sklearn.semi_supervised import LabelSpreading

import lowdim
from benchmarks import sweep
from benchmarks.commands import command
from benchmarks.harness import Result, case, timed

_SHAPES = {
    "small": (200, 20),
    "tall": (3000, 20),
    "tall-x10": (30_000, 20),
    "wide": (200, 400),
    "wide-x10": (200, 4000),
    "sparse": (1000, 2000),
    "sparse-x10": (10_000, 2000),
}
_N_NEW, _N_CLASSES = 1000, 4


def _clusters(n_rows, n_columns):
    """Four overlapping groups on a curved surface of five dimensions, with noise."""
    generator = np.random.default_rng(n_columns)
    classes = generator.integers(_N_CLASSES, size=n_rows)
    factors = 2.5 * np.eye(5)[classes] + generator.normal(size=(n_rows, 5))
    waves = np.sin(factors @ generator.normal(scale=0.3, size=(5, n_columns)) + np.arange(n_columns))
    return waves + generator.normal(scale=0.2, size=waves.shape), classes


def _documents(n_rows, n_columns):
    """Twenty words to a row by Zipf's law. In a third of them, each group has its own order of words."""
    generator = np.random.default_rng(n_columns)
    classes = generator.integers(_N_CLASSES, size=n_rows)
    words = (n_columns ** generator.random((n_rows, 20))).astype(int) - 1
    words[:, :7] = (words[:, :7] + (classes[:, None] + 1) * n_columns // 5) % n_columns
    cells = np.ones(words.size), (np.arange(n_rows).repeat(20), words.ravel())
    return sparse.csr_matrix(cells, (n_rows, n_columns)), classes


def _inputs(takes_sparse=True):
    for name, (n_rows, n_columns) in _SHAPES.items():
        if fnmatch.fnmatch(name, sweep.INPUTS) and (takes_sparse or "sparse" not in name):
            X, classes = (_documents if "sparse" in name else _clusters)(n_rows + _N_NEW, n_columns)
            yield f"{name} {n_rows:,} x {n_columns:,}", X[:n_rows], X[n_rows:], np.split(classes, [n_rows])


def _measured(models, training, verb, new, quality):
    """The time that counts is that of the fit and the new rows together, since some peers fit lazily."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        fits = sweep.best_times(*(partial(model.fit, *training) for model in models.values()))
        calls = []
        for place, (name, model) in enumerate(models.items()):
            file, apply = Path(folder, str(place)), getattr(model, verb)
            save, load = (
                (model.save, lowdim.load) if name == "lowdim" else (partial(joblib.dump, model), joblib.load)
            )
            calls.append(
                [partial(apply, new), partial(apply, new[:1]), partial(save, file), partial(load, file)]
            )
        times = np.transpose([sweep.best_times(*works) for works in zip(*calls, strict=True)])
        results = []
        for (name, model), fit, own in zip(models.items(), fits, times, strict=True):
            steps = zip(("fit", f"{_N_NEW:,} rows", "one row", "save", "load"), [fit, *own], strict=True)
            figures = ", ".join(f"{step} {1000 * seconds:,.1f} ms" for step, seconds in steps)
            judged = quality(getattr(model, verb)(new))
            results.append(Result(name, fit + own[0], None, f"{figures}; {judged}", name != "lowdim"))
    return results


@case("jobs-anomalies")
def anomalies():
    for title, X, new, _ in _inputs():
        # A tenth of the new rows get half of their cells from other rows.
        is_odd, cells = np.arange(_N_NEW) < _N_NEW // 10, new.toarray() if sparse.issparse(new) else new
        cells[is_odd, ::2] = cells[-is_odd.sum() :, ::2]
        models = {"lowdim": lowdim.AnomalyDetector(), "IsolationForest": IsolationForest(random_state=0)}

        def quality(scores, is_odd=is_odd):
            return f"ROC-AUC {roc_auc_score(is_odd, -scores):.3f}"

        new = sparse.csr_matrix(cells) if sparse.issparse(X) else cells
        yield title, _measured(models, [X], "score_samples", new, quality)


@case("jobs-impute")
def impute():
    import_module("lowdim.jobs.imputing.masking")  # loading torch is not timed

    for title, X, truth, _ in _inputs(takes_sparse=False):
        generator = np.random.default_rng(0)
        X, new = (np.where(generator.random(each.shape) < 0.1, np.nan, each) for each in (X, truth))
        new[0, 0] = np.nan
        models = {"lowdim": lowdim.Imputer(), "KNNImputer": KNNImputer()}
        if X.shape[1] < 100:  # it takes minutes on the others
            models["IterativeImputer"] = IterativeImputer()

        def quality(filled, truth=truth, gaps=np.isnan(new)):  # noqa: B008
            return f"RMSE {np.sqrt(np.mean((filled - truth)[gaps] ** 2)):.4f}"

        yield title, _measured(models, [X], "transform", new, quality)


@case("jobs-classify")
def classify():
    for title, X, new, (classes, truth) in _inputs():
        few = np.where(np.arange(len(classes)) < 40, classes, -1)
        models = {"lowdim": lowdim.FewLabelClassifier(), "LabelSpreading": LabelSpreading("knn", alpha=0.9)}

        def quality(found, truth=truth):
            return f"accuracy {np.mean(found == truth):.1%}"

        yield title, _measured(models, [X, few], "predict", new, quality)


@case("jobs-commands")
def commands():
    for title, X, _, (classes, _) in _inputs(takes_sparse=False):
        table = pd.DataFrame(X.round(4)).add_prefix("x")
        table = table.mask(np.random.default_rng(0).random(X.shape) < 0.02)
        table["kind"] = np.where(np.arange(len(X)) < 40, np.array(list("abcd"))[classes], "")
        results = []
        with tempfile.TemporaryDirectory() as folder:
            data, output, model = (Path(folder, name) for name in ("in.csv", "out.csv", "job.lowdim"))
            table.to_csv(data, index=False)
            for job, option in (("anomalies", "--exclude"), ("impute", "--exclude"), ("classify", "--label")):
                fit = timed(partial(command, job, data, "-o", output, option, "kind", "--save", model))[0]
                again = timed(partial(command, job, data, "-o", output, "--model", model))[0]
                results.append(Result(f"lowdim {job}", fit, None, f"with --model {again:.2f} s"))
        yield title, results
