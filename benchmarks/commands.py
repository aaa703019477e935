"""The command line, timed as whole processes."""

import compileall
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, race, timed, watched


def python(*arguments):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


command = partial(python, "-m", "lowdim")


@case("start-up")
def start_up():
    compileall.compile_dir(Path(lowdim.__file__).parent, quiet=1)  # as installing a wheel does
    with tempfile.TemporaryDirectory() as name:
        folder, X = Path(name), np.random.default_rng(0).normal(size=(100, 20))
        np.save(folder / "rows.npy", X)
        pd.DataFrame(X).add_prefix("x").to_csv(folder / "rows.csv", index=False)
        runs = {
            "lowdim --help": partial(command, "--help"),
            "import sklearn": partial(python, "-c", "import sklearn"),
        }
        for rows in ("rows.npy", "rows.csv"):
            lowdim.fit(folder / rows, "pca", 3).save(folder / f"{rows}.lowdim")
            arguments = (folder / f"{rows}.lowdim", folder / rows, "-o", folder / "codes.parquet")
            runs[f"lowdim encode {rows}"] = partial(command, "encode", *arguments)
        times = np.min([[timed(run)[0] for run in runs.values()] for _ in range(7)], axis=0)
    beyond = ["", "", *(f"{seconds - times[1]:.2f} s beyond scikit-learn" for seconds in times[2:])]
    yield (
        "100 rows with PCA",
        [Result(name, seconds, None, note) for name, seconds, note in zip(runs, times, beyond, strict=True)],
    )


_PIPELINE = """
import sys, joblib, pandas as pd
step, table, model, output = sys.argv[1:]
table = pd.read_csv(table)
if step == "fit":
    from sklearn import compose, decomposition, pipeline, preprocessing
    numbers = list(table.select_dtypes("number"))
    labels = preprocessing.OneHotEncoder(sparse_output=False, handle_unknown="ignore")
    columns = compose.make_column_transformer((preprocessing.StandardScaler(), numbers), remainder=labels)
    joblib.dump(pipeline.make_pipeline(columns, decomposition.PCA(8)).fit(table), model)
else:
    pd.DataFrame(joblib.load(model).transform(table)).to_csv(output, index=False)
"""


def _census(n_rows, path):
    adult = pd.read_csv(datasets.path("tables/adult-train.csv"), header=None).add_prefix("column ")
    adult.sample(n_rows, replace=n_rows > len(adult), random_state=0).to_csv(path, index=False)


@case("commands-script")
def beside_a_script():
    compileall.compile_dir(Path(lowdim.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        table, model, pickled, codes = (Path(name, each) for each in ("t.csv", "m.lowdim", "m.pkl", "c.csv"))
        steps = {
            "fit": (table, "--method=pca", "--dim=8", "-o", model),
            "encode": (model, table, "-o", codes),
        }
        for n_rows in (200, 300_000):
            _census(n_rows, table)
            for step, arguments in steps.items():
                runs = (
                    partial(command, step, *arguments),
                    partial(python, "-c", _PIPELINE, step, table, pickled, codes),
                )
                ours, theirs = np.min([[timed(run)[0] for run in runs] for _ in range(2)], axis=0)
                results = [Result("lowdim", ours, None, ""), Result("scikit-learn", theirs, None, "", True)]
                yield f"{step}: {n_rows:,} rows of adult as CSV, and PCA to 8", results


@case("commands-default")
def with_no_options():
    with tempfile.TemporaryDirectory() as name:
        table, model = Path(name, "t.csv"), Path(name, "m.lowdim")
        for n_rows in (200, 300_000):
            _census(n_rows, table)
            seconds, megabytes, printed = watched(partial(command, "fit", table, "-o", model, "--json"), 0.1)
            found = json.loads(printed)
            shares = ", ".join(
                f"{each['method']} {each['variance_explained']:.1%}" for each in found["trials"]
            )
            quality = f"{found['method']} at {found['n_components']} ({shares})"
            yield f"{n_rows:,} rows of adult", [Result("lowdim fit", seconds, megabytes, quality)]


@case("model-long")
def long_rows():
    generator = np.random.default_rng(0)
    X = (generator.normal(size=(200_000, 10)) @ generator.normal(size=(10, 100))).astype(np.float32)
    X += generator.standard_normal(X.shape, np.float32)
    fits = {
        "lowdim.fit": partial(lowdim.fit, X, "pca", 10),
        "lowdim.PCA": partial(lowdim.PCA(10).fit, X),
        "scikit-learn": partial(PCA(10).fit, X),
    }
    yield "200,000 x 100 to 10; only the first gives a held-out figure", race(fits, lambda _: "")


@case("main-job")
def main_job():
    train, test = (datasets.path(f"mnist/{part}-images-idx3-ubyte.gz") for part in ("train", "t10k"))
    with tempfile.TemporaryDirectory() as name:
        model, report, codes, back = (
            Path(name, file) for file in ("m.lowdim", "m.html", "c.parquet", "back.npy")
        )
        steps = {
            "fit": (train, "--dim", 30, "-o", model, "--report", report),
            "encode": (model, test, "-o", codes),
            "decode": (model, codes, "-o", back),
        }
        measured = [
            watched(partial(command, step, *given, "--json"), interval=0.1) for step, given in steps.items()
        ]
        error = ((np.load(back).reshape(-1, 784) / 255 - datasets.mnist()[1]) ** 2).sum(axis=1).mean()
    notes = [f"kept the {json.loads(measured[0][2])['method']}", "", f"{error:.3f} per test image"]
    yield (
        "MNIST to 30",
        [
            Result(f"lowdim {step}", *figures[:2], note)
            for step, figures, note in zip(steps, measured, notes, strict=True)
        ],
    )
