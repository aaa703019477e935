import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.cli.main import main


@pytest.fixture
def vectors(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X := (rng.normal(size=(300, 16)) @ rng.normal(size=(16, 32)) / 25).astype("f4"))
    return X


def run_command(command):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(command.split())


def fit_compressor(options):
    run_command(f"compress x.npy --dim 8 --set max_epochs=2 -o stored.npy --save m.lowdim {options}")
    return np.load("stored.npy")


@pytest.mark.parametrize(("metric", "dtype"), [("l2", "int8"), ("cosine", "int8"), ("dot", "float16")])
def test_saved_model_remembers_dtype(vectors, metric, dtype):
    stored = fit_compressor(f"--metric {metric} --dtype {dtype}")
    run_command("compress x.npy --model m.lowdim -o queries.npy")
    for queries in (np.load("queries.npy"), lowdim.load("m.lowdim").estimator.compress(vectors)):
        assert_array_equal(queries, stored, strict=True)
        assert queries.dtype == dtype


@pytest.mark.parametrize("hidden", [0, 16])
def test_float_queries_have_the_scale_of_stored_int8_vectors(vectors, hidden):
    stored = fit_compressor(f"--metric l2 --dtype int8 --set hidden={hidden}")
    run_command("compress x.npy --model m.lowdim --dtype float32 -o queries.npy")
    run_command("encode m.lowdim x.npy -o codes.npy")
    for name in ("queries.npy", "codes.npy"):
        assert_allclose(np.load(name), stored, atol=0.501)
    model = lowdim.load("m.lowdim")
    assert_allclose(model.decode(stored.astype("f4")), model.denoise(vectors), atol=0.01)


def test_int8_output_of_a_float_model_names_its_scale(vectors, capsys):
    fit_compressor("--metric l2")
    run_command("compress x.npy --model m.lowdim --dtype int8 -o queries.npy")
    assert "compare them only with other int8 vectors" in capsys.readouterr().err


@pytest.mark.parametrize("n_copied", [60, 300])
def test_copies_do_not_change_the_recall(vectors, capsys, n_copied):
    recalls = []
    for X in (vectors, np.vstack([vectors, *[vectors[:n_copied]] * 9])):
        np.save("x.npy", X)
        fit_compressor("--json")
        recalls.append([row["recall"] for row in json.loads(capsys.readouterr().out)["recall_at_10"]])
    assert_allclose(*recalls, atol=0.01)
