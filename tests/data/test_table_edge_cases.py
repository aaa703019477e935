"""Empty rows, absent keys, trailing free text, workbook details and dictionary columns."""

import datetime
import json
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import lowdim
from lowdim.data.options import ReadOptions
from lowdim.data.read import delimited
from lowdim.data.read.opening import open_data

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

X = np.arange(24) * 1.25 + 0.25
FRAME = pd.DataFrame({"x": X, "y": np.sin(X).round(3)})
EMPTY_ROWS = [0, 5, 6, 22]
SPARSE_FRAME = FRAME.drop(EMPTY_ROWS).reindex(FRAME.index)
READERS = {
    ".csv": pd.read_csv,
    ".xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
    ".parquet": pd.read_parquet,
    ".jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.fixture(scope="module")
def imputer():
    return lowdim.Imputer().fit(FRAME)


def save_workbook(path, rows, other_sheets=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for name, row in other_sheets:
        workbook.create_sheet(name).append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize("output_suffix", READERS)
@pytest.mark.parametrize("input_suffix", [".csv", ".xlsx"])
def test_empty_rows_keep_their_indices(imputer, tmp_path, input_suffix, output_suffix):
    source, output = tmp_path / f"in{input_suffix}", tmp_path / f"out{output_suffix}"
    (SPARSE_FRAME.to_csv if input_suffix == ".csv" else SPARSE_FRAME.to_excel)(source, index=False)
    imputer.write(source, output)
    pd.testing.assert_frame_equal(READERS[output_suffix](output), SPARSE_FRAME)


def test_empty_rows_keep_their_indices_across_batches_and_files(imputer, csv, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1)
    frame = pd.concat([SPARSE_FRAME] * 30, ignore_index=True)
    for name in ("in1.csv", "in2.csv"):
        csv(frame.to_csv(index=False) + ",\n,\n", name)
    assert len(list(open_data(tmp_path / "in1.csv", ReadOptions()).batches())) > 2
    imputer.write(tmp_path / "in*.csv", tmp_path / "out.csv")
    expected = pd.concat([frame, frame], ignore_index=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected)


def test_empty_row_in_a_column_of_mixed_types(imputer, tmp_path):
    rows = [("x", "y", "code"), *((x, y, "a" if x > 9 else 7) for x, y in FRAME.values.tolist())]
    rows.insert(4, (None, None, None))
    imputer.write(save_workbook(tmp_path / "in.xlsx", rows), tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values) == rows
    imputer.write(tmp_path / "in.xlsx", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[4] == ",,"


@pytest.mark.parametrize("header", ["x", ' "x"'], ids=["arrow", "python"])
@pytest.mark.parametrize("empty_line", ["", '""'])
def test_empty_line_of_a_single_column_is_a_row_without_results(csv, tmp_path, header, empty_line):
    lines = [empty_line if np.isnan(x) else str(x) for x in SPARSE_FRAME.x]
    source = csv("\n".join([header, *lines, "", ""]))
    lowdim.AnomalyDetector().fit(FRAME[["x"]]).write(source, tmp_path / "out.csv")
    output = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_series_equal(output.x, SPARSE_FRAME.x)
    assert np.flatnonzero(output.anomaly_score.isna()).tolist() == EMPTY_ROWS


@pytest.mark.parametrize(
    ("comment", "last_cell", "is_data"),
    [
        ("the room was clean", "I did not answer any of the other questions.", True),
        ("the room was clean", "Source: guest survey", False),
        ("clean", "All figures are rounded to two decimals.", False),
    ],
)
def test_last_sentence_is_data_in_a_column_of_free_text(csv, comment, last_cell, is_data):
    frame = pd.concat([pd.Series(["ok", comment] * 12, name="comment"), FRAME], axis=1)
    table = open_data(csv(frame.to_csv(index=False) + last_cell + ",,\n"), ReadOptions())
    assert table.head["comment"].to_pylist() == [*frame.comment, *[last_cell] * is_data]


def test_workbook_output_warns_about_other_sheets(imputer, tmp_path):
    rows = [["x", "y"], *FRAME.values.tolist()]
    source = save_workbook(tmp_path / "in.xlsx", rows, [("Notes", ["draft"]), ("Unused", [])])
    with pytest.warns(lowdim.DataWarning, match=r"not copied: 'Notes'\.$"):
        imputer.write(source, tmp_path / "out.xlsx")
    with warnings.catch_warnings(action="error"):
        imputer.write(source, tmp_path / "out.parquet")
        imputer.write(tmp_path / "out.xlsx", tmp_path / "again.xlsx")
    assert b"Notes" not in (tmp_path / "out.parquet").read_bytes()


def test_duration_cells_decode_to_duration_cells(tmp_path):
    rows = [(datetime.timedelta(hours=20 + index), datetime.time(index * 7 % 24, 5)) for index in range(20)]
    source = save_workbook(tmp_path / "in.xlsx", [("worked", "start"), *rows])
    lowdim.fit(source, "pca", 2).save(tmp_path / "model.lowdim")
    model = lowdim.load(tmp_path / "model.lowdim")
    for name in ("out.xlsx", "out.csv"):
        model.decode(model.encode(source), output=tmp_path / name)
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1:] == rows
    assert pd.read_csv(tmp_path / "out.csv").iloc[7].tolist() == ["27:00:00", "01:05:00"]


@pytest.mark.parametrize(
    "dictionary",
    [
        pa.array([(1, 2, 3), (2, 3, 4)], pa.month_day_nano_interval()),
        pa.array(pd.arrays.IntervalArray.from_breaks([0, 1, 2])),
        pa.array([[1], [2, 3]]),
        pa.array([1, 2], pa.duration("s")),
    ],
    ids=["interval", "pandas interval", "list", "duration"],
)
def test_dictionary_of_unparsable_values_is_passed_through(dictionary):
    table = pa.table(FRAME).append_column("extra", pa.DictionaryArray.from_arrays([0, 1] * 12, dictionary))
    model = lowdim.fit(table, "pca", 2)
    assert model.decode(model.encode(table))["extra"].to_pylist() == table["extra"].to_pylist()


@pytest.mark.parametrize("name", ["in.jsonl", "in.json"])
def test_absent_keys_stay_absent_and_nulls_stay_null(imputer, csv, tmp_path, name):
    records = [
        {**({"note": "null"} if index % 3 == 0 else {}), **row, "tag": None if index % 2 else "a"}
        for index, row in enumerate(FRAME.to_dict("records"))
    ]
    records[-1]["extra"] = {"tag": None, "note": None}
    text = json.dumps(records) if name == "in.json" else "\n".join(map(json.dumps, records))
    imputer.write(csv(text, name), tmp_path / "out.jsonl")
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == records


def test_absent_key_of_a_fitted_column_is_imputed(imputer, csv, tmp_path):
    imputer.write(csv('{"x": 1.5}\n{"x": 2.5, "y": 0.5}\n', "in.jsonl"), tmp_path / "out.jsonl")
    assert pd.read_json(tmp_path / "out.jsonl", lines=True).y.notna().all()


def test_header_cells_keep_their_types(imputer, tmp_path):
    header = ("x", "y", "name", "unit", 2024, "2025", datetime.datetime(2024, 3, 1))
    rows = [header, *((x, y, "a", "b", x, y, x) for x, y in FRAME.values.tolist())]
    imputer.write(save_workbook(tmp_path / "in.xlsx", rows), tmp_path / "out.xlsx", header=True)
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values) == rows


def test_empty_object_stays_empty(csv, tmp_path):
    model = lowdim.AnomalyDetector().fit(FRAME)
    source = csv('{"x": 1.5, "y": 0.5}\n{}\n', "in.jsonl")
    model.write(source, tmp_path / "out.jsonl")
    last_record = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[1])
    assert list(last_record) == ["anomaly_score", "is_anomaly", "reasons"]
