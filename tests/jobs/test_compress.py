import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import lowdim
from lowdim.cli.main import main
from lowdim.solvers.neighbours import nearest


def neighbours(queries, stored, metric):
    queries, stored = queries.astype(float), stored.astype(float)
    far = (
        -queries @ stored.T
        if metric == "dot"
        else cdist(queries, stored, {"l2": "euclidean"}.get(metric, metric))
    )
    return np.argsort(far, axis=1)[:, :10]


def recall(shorten, X, metric):
    queries, stored = X[:200], X[200:]
    true, found = neighbours(queries, stored, metric), neighbours(shorten(queries), shorten(stored), metric)
    return np.mean([len({*ours} & {*theirs}) for ours, theirs in zip(true, found, strict=True)]) / 10


def topics(n_rows=1400):
    """Clusters that each vary in a plane of their own, which no one projection shows."""
    generator = np.random.default_rng(0)
    own = generator.integers(12, size=n_rows)
    planes = generator.normal(size=(12, 2, 32))[own]
    return generator.normal(size=(12, 32))[own] + 0.3 * np.einsum(
        "ia,iab->ib", generator.normal(size=(n_rows, 2)), planes
    )


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_the_search_is_exact(metric, rng):
    X = rng.normal(size=(300, 9)) + 3
    assert_array_equal(nearest(X[:40], X, 10, metric)[0], neighbours(X[:40], X, metric))


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_training_keeps_more_neighbours_than_the_projection(metric):
    X = topics()
    start, linear, network = (
        lowdim.Compressor(3, metric=metric, hidden=hidden, max_epochs=epochs).fit(X[200:])
        for hidden, epochs in ((0, 0), (0, 4), (64, 8))
    )
    figures = [recall(each.transform, X, metric) for each in (start, linear, network)]
    assert figures[0] + 0.02 < figures[1] < figures[2] - 0.02
    assert network.recall_ == pytest.approx(figures[2], abs=0.08)
    assert_allclose(linear.transform(X), X @ linear.components_.T - linear.offset_, atol=1e-9)
    assert recall(lambda rows: network.compress(rows, "float16"), X, metric) > figures[2] - 0.01


def test_offset_vectors_keep_their_dot_products(rng):
    X = rng.normal(size=(1400, 8)) @ rng.normal(size=(8, 40)) + 0.05 * rng.normal(size=(1400, 40)) + 5
    compressor = lowdim.Compressor(9, metric="dot", max_epochs=1).fit(X[200:])
    assert (
        recall(compressor.transform, X, "dot") > 0.95 > 0.5 > recall(lowdim.PCA(9).fit(X).transform, X, "dot")
    )


def test_cosine_codes_ignore_length_and_are_stored_for_a_dot_product():
    X = topics(600)
    compressor = lowdim.Compressor(8, hidden=16, max_epochs=8).fit(X)
    assert compressor.hidden_ == 16
    stored = compressor.compress(X)
    assert_allclose(compressor.compress(X * np.geomspace(1e-9, 1e9, 600)[:, None]), stored, atol=1e-6)
    assert_allclose(np.linalg.norm(stored, axis=1), 1, atol=1e-6)
    small = compressor.compress(X, "int8")
    assert (small.dtype, abs(small).max()) == (np.int8, 127)
    assert_allclose(small / compressor.int8_scale_, stored, atol=0.51 / compressor.int8_scale_)


def test_codes_that_float16_cannot_hold_are_refused():
    for unit in (1e6, 1e-9):
        X = topics(40) * unit
        with pytest.raises(lowdim.InputError, match="do not fit in float16"):
            lowdim.Compressor(4, metric="l2").fit(X).compress(X, "float16")


def run(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(["compress", *map(str, arguments)])
    return ending.value.code


@pytest.mark.parametrize(("dtype", "suffix"), [("int8", "npy"), ("float16", "parquet"), ("float16", "csv")])
def test_the_command_measures_writes_and_applies_again(dtype, suffix, tmp_path, capsys):
    X, output, saved = topics(600).astype(np.float32), tmp_path / f"short.{suffix}", tmp_path / "map.lowdim"
    source = tmp_path / ("v.npy" if suffix == "npy" else "v.parquet")
    np.save(source, X) if suffix == "npy" else pd.DataFrame(
        {"id": [f"d{at}" for at in range(600)], "vector": list(X)}
    ).to_parquet(source)
    assert (
        run(
            source,
            "--dim=8",
            "-o",
            output,
            f"--dtype={dtype}",
            "--save",
            saved,
            "--set=max_epochs=3",
            "--json",
        )
        == 0
    )
    figures = {
        (row["method"], row["n_bytes"]): row["recall"]
        for row in json.loads(capsys.readouterr().out)["recall_at_10"]
    }
    assert set(figures) == {(name, size) for name in ("lowdim", "PCA", "truncation") for size in (32, 16, 8)}
    assert figures["lowdim", 32] > figures["truncation", 32]
    expected = lowdim.load(saved).estimator.compress(X, dtype)
    if suffix == "npy":
        assert np.load(output).dtype == dtype
        assert_array_equal(np.load(output), expected)
    else:
        written = getattr(pd, f"read_{suffix}")(output)
        assert written["id"][7] == "d7"
        assert_array_equal(written.iloc[:, 1:].astype(dtype), expected)
    assert run(source, "--model", saved, "-o", tmp_path / f"again.{suffix}", f"--dtype={dtype}") == 0
    assert (tmp_path / f"again.{suffix}").read_bytes() == output.read_bytes()


def test_the_command_refuses_what_is_not_vectors(tmp_path, capsys):
    pd.DataFrame({"a": range(99), "b": ["x", "y", "z"] * 33, "c": np.sin(range(99))}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert run(tmp_path / "t.csv", "-o", tmp_path / "out.npy") == 1
    assert "Vectors must be all numbers" in capsys.readouterr().err
