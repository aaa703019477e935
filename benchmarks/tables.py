"""Real tables and count matrices, and the speed of reading."""

import tempfile
from functools import partial
from pathlib import Path
from timeit import timeit

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn import decomposition
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import lowdim
from benchmarks import datasets
from benchmarks.commands import command
from benchmarks.harness import Result, case, race, watched
from lowdim.core.progress import Progress
from lowdim.data.codecs.choosing import fit_codec, open_rows
from lowdim.data.options import ColumnOptions, ReadOptions
from tests.forms import FORMS, codes_of

_HEADERLESS = ("adult-train.csv", "adult-test.csv", "horse-colic.csv", "auto_imports.csv", "crx.data")
SAMPLE_TABLES = (*_HEADERLESS, "penguins.csv", "penguins_raw.csv", "titanic.csv")
_CELL_LINES = ("sc_celseq2", "sc_dropseq", "sc_celseq2_5cl_p1", "sc_celseq2_5cl_p2", "sc_celseq2_5cl_p3")


def load_table(name):
    settings = {"header": None, "na_values": "?", "skipinitialspace": True} if name in _HEADERLESS else {}
    return pd.read_csv(datasets.path(f"tables/{name}"), **settings)


@case("tables-round-trip")
def round_trip():
    results = []
    for name in SAMPLE_TABLES:
        path, frame = datasets.path(f"tables/{name}"), load_table(name)
        for method in ("pca", "autoencoder"):
            seconds, megabytes, model = watched(partial(lowdim.fit, path, method), interval=0.1)
            back = model.decode(model.encode(path)).to_pandas()
            has_names = name in _HEADERLESS or list(back.columns) == list(frame.columns)
            kinds = [[dtype.kind in "iuf" for dtype in table.dtypes] for table in (frame, back)]
            same = "same" if has_names and back.shape == frame.shape and kinds[0] == kinds[1] else "DIFFERENT"
            quality = f"{model.n_components} codes explain {model.summary.trials[0].variance_explained:.0%}"
            results.append(
                Result(f"{name}, {method}", seconds, megabytes, f"{quality}; {same} columns and types")
            )
    yield "as published, with no options", results


@case("tables-forms")
def forms():
    results = []
    for name in SAMPLE_TABLES:
        clean, differing = codes_of(datasets.path(f"tables/{name}")), []
        frame = load_table(name).rename(
            columns=lambda label: label if isinstance(label, str) else f"field {label}"
        )
        for form, save in FORMS.items():
            with tempfile.TemporaryDirectory() as folder:
                codes = codes_of(save(frame, Path(folder)))
            if codes.shape != clean.shape or not np.allclose(codes, clean, atol=1e-8):
                differing.append(form)
        quality = f"{len(FORMS) - len(differing)} of {len(FORMS)} forms give the same codes {differing or ''}"
        results.append(Result(name, None, None, quality))
    yield "each form fitted and encoded afresh", results


@case("tables-adult")
def adult():
    train, test = (datasets.path(f"tables/adult-{part}.csv") for part in ("train", "test"))
    labels, results = load_table("adult-test.csv").select_dtypes(exclude="number"), []
    labels[14] = labels[14].str.rstrip(".")
    for method in ("autoencoder", "pca"):
        seconds, megabytes, model = watched(partial(lowdim.fit, train, method, 8), interval=0.1)
        back = model.decode(model.encode(test)).to_pandas().set_axis(range(15), axis=1)[labels.columns]
        n_wrong = ((back != labels) & labels.notna()).sum().sum()
        quality = f"{n_wrong:,} of {labels.count().sum():,} category cells wrong"
        results.append(
            Result(method, seconds, megabytes, f"{quality}, {model.variance_explained(test):.1%} explained")
        )
    yield "8 codes, on the test file", results


@case("tables-cell-lines")
def cell_lines():
    for name in _CELL_LINES:
        path = datasets.path(f"sc_mixology/{name}.count.csv.gz")
        lines = pd.read_csv(datasets.path(f"sc_mixology/{name}.metadata.csv.gz"))[
            "cell_line_demuxlet"
        ].to_numpy(str)

        def quality(codes, lines=lines):
            folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=10, random_state=0)
            return (
                f"5-NN accuracy {cross_val_score(KNeighborsClassifier(), codes, lines, cv=folds).mean():.4f}"
            )

        def by_hand(path=path):
            counts = pd.read_csv(path, index_col=0).T.to_numpy(float)
            logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
            return decomposition.PCA(10, svd_solver="arpack", random_state=0).fit_transform(logs)

        def ours(method, path=path):
            return lowdim.fit(path, method, 10, transpose=True).encode(path).to_pandas().filter(like="code_")

        results = []
        runs = {f"lowdim, {method}": partial(ours, method) for method in ("pca", "autoencoder")}
        for label, run in (runs | {"log-normalised PCA": by_hand}).items():
            seconds, megabytes, codes = watched(run, interval=0.1)
            results.append(Result(label, seconds, megabytes, quality(codes)))
        yield f"{name}, 10 codes", results


def _write_gigabyte(path, n_rows=200_000):
    generator = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < 10**9:
            columns = {f"x{index}": generator.normal(size=n_rows).round(5) for index in range(12)}
            columns |= {f"n{index}": generator.integers(100_000, size=n_rows) for index in range(4)}
            columns |= {
                f"c{index}": generator.choice(["red", "green", "blue", "other"], n_rows) for index in range(4)
            }
            options = pyarrow.csv.WriteOptions(include_header=not file.tell(), quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


@case("tables-gigabyte")
def gigabyte():
    with tempfile.TemporaryDirectory() as name:
        path, model, codes = (Path(name, file) for file in ("big.csv", "big.lowdim", "codes.parquet"))
        _write_gigabyte(path)

        def ours():
            return fit_codec(
                open_rows(path, ReadOptions()), ColumnOptions(), ReadOptions(), Progress("", False)
            )[1].shape[0]

        contenders = {
            "lowdim, to the numbers that a fit takes": ours,
            "PyArrow read_csv": lambda: len(pyarrow.csv.read_csv(path)),
        }
        results = race(contenders, lambda n_rows: f"{n_rows:,} rows", rounds=2)
        steps = {
            "fit": (path, "--method", "pca", "--dim", 8, "-o", model),
            "encode": (model, path, "-o", codes),
        }
        for step, arguments in steps.items():
            seconds, megabytes, _ = watched(partial(command, step, *arguments), interval=0.1)
            results.append(Result(f"lowdim {step}, as a process", seconds, megabytes, ""))
    yield "1 GB of 16 number and 4 category columns", results


def _mixed_frame(n_rows, n_numbers, n_categories):
    generator = np.random.default_rng(1)
    hidden = generator.normal(size=(n_rows, 8))
    numbers = hidden @ generator.normal(size=(8, n_numbers)) + generator.normal(size=(n_rows, n_numbers))
    numbers[:, ::4] = np.exp(numbers[:, ::4] / 3)
    labels = np.array(["red", "green", "blue", "other"], object)
    return pd.DataFrame(
        {f"x{at}": column for at, column in enumerate(numbers.round(5).T)}
        | {f"c{at}": labels[np.digitize(hidden[:, at % 8], [-1, 0, 1])] for at in range(n_categories)}
    )


def _by_hand(frame):
    """scikit-learn's usual pipeline, told the kind of each column."""
    labels = [name for name in frame if name.startswith("c")]
    steps = [
        ("numbers", StandardScaler(), [name for name in frame if name.startswith("x")]),
        ("labels", OneHotEncoder(sparse_output=False), labels),
    ]
    return make_pipeline(ColumnTransformer(steps), decomposition.PCA(8, random_state=0)).fit(frame)


def _decoded_by_hand(pipeline, codes):
    view, columns = pipeline[1].inverse_transform(codes), pipeline[0]
    parts = (
        pd.DataFrame(step.inverse_transform(view[:, columns.output_indices_[name]]), columns=names)
        for name, step, names in columns.transformers_
    )
    return pd.concat(parts, axis=1)


def table_steps(frame, folder):
    """By name, each step in lowdim and in pandas with scikit-learn."""
    csv, lines, ours, theirs = (folder / name for name in ("in.csv", "in.jsonl", "m.lowdim", "m.joblib"))
    frame.to_csv(csv, index=False)
    frame.to_json(lines, orient="records", lines=True)
    model, pipeline, row = lowdim.fit(frame, "pca", 8), _by_hand(frame), frame[:1]
    codes, array = model.encode(frame), pipeline.transform(frame)
    return {
        "fit a frame": (lambda: lowdim.fit(frame, "pca", 8), lambda: _by_hand(frame)),
        "fit a CSV": (lambda: lowdim.fit(csv, "pca", 8), lambda: _by_hand(pd.read_csv(csv))),
        "encode a frame": (lambda: model.encode(frame), lambda: pipeline.transform(frame)),
        "encode one row": (lambda: model.encode(row), lambda: pipeline.transform(row)),
        "encode a CSV": (lambda: model.encode(csv), lambda: pipeline.transform(pd.read_csv(csv))),
        "encode JSON Lines": (
            lambda: model.encode(lines),
            lambda: pipeline.transform(pd.read_json(lines, lines=True)),
        ),
        "decode to a frame": (lambda: model.decode(codes), lambda: _decoded_by_hand(pipeline, array)),
        "decode one row": (lambda: model.decode(codes[:1]), lambda: _decoded_by_hand(pipeline, array[:1])),
        "decode to a CSV": (
            lambda: model.decode(codes, folder / "out.csv"),
            lambda: _decoded_by_hand(pipeline, array).to_csv(folder / "out.csv", index=False),
        ),
        "decode to JSON Lines": (
            lambda: model.decode(codes, folder / "out.jsonl"),
            lambda: _decoded_by_hand(pipeline, array).to_json(
                folder / "out.jsonl", orient="records", lines=True, double_precision=15
            ),
        ),
        "save": (lambda: model.save(ours), lambda: joblib.dump(pipeline, theirs)),
        "load": (lambda: lowdim.load(ours), lambda: joblib.load(theirs)),
    }


def _in_turn(steps, peer):
    for step, pair in steps.items():
        best = [min(times) for times in zip(*_rounds(pair), strict=True)]
        yield Result(step, best[0], None, f"{peer} {best[1]:.4g} s; ratio {best[1] / best[0]:.2f}")


def _rounds(pair):
    """The seconds of both, at least twice and for at least half a second."""
    rounds = []
    while len(rounds) < 2 or sum(map(sum, rounds)) < 0.5:
        rounds.append([timeit(work, number=1) for work in pair])
    return rounds


@case("tables-speed")
def speed():
    for shape in ((200, 12, 4), (50_000, 12, 4), (300, 2000, 40)):
        with tempfile.TemporaryDirectory() as folder:
            results = list(_in_turn(table_steps(_mixed_frame(*shape), Path(folder)), "by hand"))
        yield "{:,} rows of {:,} numbers and {} categories, to 8 codes".format(*shape), results


@case("model-file")
def model_file():
    for n_columns in (100, 200_000):
        pca = lowdim.PCA(50).fit(np.random.default_rng(0).random((60, n_columns), np.float32))
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = Path(folder, "pca.lowdim"), Path(folder, "pca.joblib")
            steps = {
                "save": (partial(pca.save, ours), partial(joblib.dump, pca, theirs)),
                "load": (partial(lowdim.load, ours), partial(joblib.load, theirs)),
            }
            yield f"a PCA of 50 x {n_columns:,}", list(_in_turn(steps, "joblib"))
