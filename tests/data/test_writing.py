import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
from numpy.testing import assert_allclose

import lowdim
from lowdim import DataWarning, InputError
from lowdim.data.datasets import Chunk
from lowdim.data.write.files import write
from tests.forms import orders

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
RUNS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=x", " =y"]
HARMLESS = ["-5", "+", "007", "NA", "a=b", "<r><t>x</t></r>", 'two\nlines, "quoted"', "https://example.org"]
TEXT = RUNS + HARMLESS


@pytest.fixture
def risky(rng):
    frame = pd.DataFrame(
        {"=name": TEXT, "x": rng.normal(size=len(TEXT)) - 9, "y": rng.normal(size=len(TEXT))}
    )
    return lowdim.fit(frame, "pca", 2), frame


def read_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False, sep="\t" if path.suffix == ".tsv" else ",")


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz"])
def test_formulas_are_guarded_and_numbers_are_not(risky, tmp_path, name):
    model, frame = risky
    with pytest.warns(DataWarning, match="leading ' on 7 text cells.*--raw"):
        model.decode(model.encode(frame), tmp_path / name)
    written = read_text(tmp_path / name)
    assert list(written["'=name"]) == ["'" + cell for cell in RUNS] + HARMLESS
    assert_allclose(written.x.astype(float), frame.x)
    model.decode(model.encode(frame), tmp_path / name, raw=True)
    assert list(read_text(tmp_path / name)["=name"]) == TEXT


def test_workbooks_hold_text_as_text(risky, tmp_path):
    model, frame = risky
    model.encode(frame, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *TEXT]]


@pytest.mark.parametrize("extension", ["csv", "tsv.gz", "parquet", "jsonl", "xlsx"])
def test_text_survives_any_file_of_codes(risky, tmp_path, extension):
    model, frame = risky
    model.encode(frame, tmp_path / f"codes.{extension}")
    pd.testing.assert_frame_equal(model.decode(tmp_path / f"codes.{extension}").to_pandas(), frame)


@pytest.mark.parametrize("extension", ["csv", "parquet", "jsonl", "xlsx"])
def test_a_decoded_file_reads_as_the_table(tmp_path, extension):
    orders().dropna().to_csv(tmp_path / "in.csv", index=False)
    model = lowdim.fit(tmp_path / "in.csv", "pca", 8)
    codes = model.encode(tmp_path / "in.csv")
    assert model.decode(codes, tmp_path / f"back.{extension}") == 78
    pd.testing.assert_frame_equal(model.encode(tmp_path / f"back.{extension}").to_pandas(), codes.to_pandas())


def test_identifiers_keep_their_zeros_even_if_those_come_late(tmp_path, rng):
    frame = pd.DataFrame({"id": np.arange(30).astype(str), "x": rng.normal(size=30)})
    frame.to_csv(tmp_path / "in.csv", index=False)
    model = lowdim.fit(tmp_path / "in.csv", "pca", 1)
    assert model.encode(tmp_path / "in.csv")["id"].to_pylist() == list(range(30))
    frame.replace({"29": "0029"}).to_csv(tmp_path / "in.csv", index=False)
    assert model.encode(tmp_path / "in.csv")["id"].to_pylist()[-2:] == ["28", "0029"]


def test_arrays_are_written_in_their_shape(tmp_path, rng):
    images = rng.normal(size=(70_000, 2, 2)).astype("f4")
    model = lowdim.fit(images, "pca", 4)
    for part, half in enumerate(np.split(images, 2)):
        model.encode(half, tmp_path / f"codes-{part}.npy")
    for name in ("back.npy", "back.npz", "back.mtx"):
        model.decode(tmp_path / "codes-*.npy", tmp_path / name)
    assert_allclose(np.load(tmp_path / "back.npy"), images, atol=1e-5)
    with np.load(tmp_path / "back.npz") as archive:
        assert_allclose(archive["X"], images, atol=1e-5)
    assert_allclose(scipy.io.mmread(tmp_path / "back.mtx"), images.reshape(-1, 4), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "message"), [("out.npy", "not numbers. Write Parquet"), ("out.doc", "End it in one of")]
)
def test_a_format_that_cannot_hold_the_result_is_refused(risky, tmp_path, name, message):
    model, frame = risky
    with pytest.raises(InputError, match=message):
        model.decode(model.encode(frame), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_json_lines_hold_each_kind_of_cell(tmp_path):
    columns = {
        'a "key"': ["\u00e9\n\\", None, ""],
        "whole": [2**62, None, -1],
        "float": [3.0, 1e21, 0.1 + 0.2],
        "gappy": [np.nan, None, 2.0],
        "flag": [True, None, False],
        "list": [[1, 2], None, []],
    }
    write([Chunk(pa.table(columns).slice(start, 2)) for start in (0, 2)], tmp_path / "out.jsonl")
    expected = pa.table(columns | {"gappy": [None, None, 2.0]}).to_pylist()
    lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in expected]
    assert (tmp_path / "out.jsonl").read_text("utf-8") == "".join(lines)


@pytest.mark.parametrize("step", ["encode", "decode", "denoise"])
def test_an_input_is_never_replaced(tmp_path, rng, step):
    np.save(tmp_path / "rows.npy", X := rng.normal(size=(9, 2)))
    with pytest.raises(InputError, match="would replace an input"):
        getattr(lowdim.fit(X, "pca", 2), step)(tmp_path / "*.npy", tmp_path / "rows.npy")
    assert_allclose(np.load(tmp_path / "rows.npy"), X)
